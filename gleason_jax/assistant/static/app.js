import { bars, byId, choices, element, patchCard, percent } from "./elements.js";

let session = null;
let shown = null;
let isEdited = false;
// Offered for the next patch, which still has to be confirmed.
let lastMpp = "";

async function call(method, path, body) {
  const isFile = body instanceof Blob;
  const response = await fetch(`/api/${path}`, {
    method,
    headers: body ? { "Content-Type": isFile ? "application/octet-stream" : "application/json" } : {},
    body: isFile ? body : body && JSON.stringify(body),
  }).catch(() => {
    throw new Error("The server does not answer. What you entered is still here; try again.");
  });
  if (response.status === 401) showSignIn();
  if (!response.ok) throw new Error((await response.json().catch(() => ({}))).detail ?? response.statusText);
  return response.status === 204 ? null : response.json();
}

function reporting(action) {
  return async (event) => {
    event?.preventDefault();
    byId("problem").hidden = true;
    try {
      await action(event);
    } catch (error) {
      Object.assign(byId("problem"), { textContent: error.message, hidden: false });
    }
  };
}

// The desk is only hidden, so that what was typed survives a session that runs out.
function showSignIn() {
  byId("signing-in").hidden = false;
  byId("desk").hidden = byId("account").hidden = true;
}

async function showDesk() {
  const before = session;
  session = await call("GET", "session");
  if (before && before.user !== session.user) return location.replace("/");
  byId("user").textContent = session.user;
  Object.assign(byId("notice"), { textContent: session.notice, hidden: !session.notice });
  byId("signing-in").hidden = true;
  byId("desk").hidden = byId("account").hidden = false;
  if (!shown) await openCase();
}

async function listCases() {
  byId("cases").replaceChildren(...(await call("GET", "cases")).map((one) => element(
    "a", { href: `#${one.id}`, ariaCurrent: one.id === shown?.id ? "page" : null },
    element("span", {}, one.name), element("span", { className: "soft" }, one.diagnosis ?? "open"))));
}

async function openCase() {
  const id = Number(location.hash.slice(1));
  if (shown && id === shown.id) return;
  if (isEdited && !confirm("Your conclusion is not saved. Leave this case?")) return void (location.hash = shown.id);
  [shown, isEdited] = [null, false];
  byId("waiting").replaceChildren();
  byId("case").hidden = true;
  byId("no-case").hidden = false;
  try {
    if (id) show(await call("GET", `cases/${id}`), true);
  } finally {
    await listCases();
  }
}

function show(one, isOpening = false) {
  // An answer can arrive after the reader has gone on to another case.
  if (one.id !== Number(location.hash.slice(1))) return;
  shown = one;
  const { prediction, feedback, patches } = one;
  byId("no-case").hidden = true;
  byId("case").hidden = false;
  byId("case-name").textContent = one.name;
  byId("case-model").textContent = `Model ${one.model}`;
  byId("first").hidden = !(one.blind && patches.length);
  byId("verdict").hidden = !prediction;
  byId("patch-list").hidden = !patches.length;
  byId("map-key").hidden = byId("opacity-control").hidden = one.blind;
  byId("patches").replaceChildren(...patches.map((patch, index) => {
    const path = `cases/${one.id}/patches/${patch.id}`;
    const remove = reporting(async () => confirm("Remove this patch?") && show(await call("DELETE", path)));
    return patchCard(patch, index + 1, `/api/${path}`, prediction?.call, remove);
  }));
  if (isOpening) {
    byId("first-choices").replaceChildren(...choices("first", one.classes));
    byId("agree-choices").replaceChildren(...choices("agrees", ["Yes", "No"], feedback && (feedback.agrees ? "Yes" : "No")));
    byId("final-choices").replaceChildren(...choices("diagnosis", one.classes, feedback?.diagnosis));
    byId("feedback").elements.comment.value = feedback?.comment ?? "";
  }
  if (prediction) showVerdict(one);
}

function showVerdict({ prediction, feedback, first_diagnosis: first }) {
  const votes = Object.entries(prediction.votes).map(([name, count]) => `${count} for ${name}`).join(", ");
  byId("call").textContent = `${prediction.call}, ${percent(prediction.probabilities[prediction.call])}`;
  byId("case-bars").replaceChildren(...bars(prediction.probabilities));
  Object.assign(byId("disagreement"), { hidden: !prediction.patches_disagree, textContent: `The patches disagree: ${votes}.` });
  const differs = first !== prediction.call;
  Object.assign(byId("first-answer"), {
    hidden: !first,
    className: differs ? "notice" : "soft",
    textContent: `Your own first diagnosis was ${first}.${differs ? " The model differs, and it can be wrong." : ""}`,
  });
  const isStale = feedback && JSON.stringify(feedback.prediction) !== JSON.stringify(prediction);
  const saved = feedback ? `Saved ${new Date(1000 * feedback.saved).toLocaleString()}${isStale ? ", before the patches changed" : ""}.` : "";
  byId("saved").textContent = isEdited ? "Not saved yet." : saved;
}

// A patch waits here until its pixel size is given or confirmed.
function addWaiting(file) {
  const caseId = shown.id;
  const field = element("input", { value: lastMpp, inputMode: "decimal", required: true, ariaLabel: "µm per pixel" });
  const picture = element("img", { src: URL.createObjectURL(file), alt: "" });
  const [size, problem] = [element("span", { className: "soft" }), element("span", { role: "alert" })];
  const send = element("button", { className: "main" }, "Confirm and analyze");
  const mpp = () => Number(field.value.replace(",", "."));
  const close = () => {
    URL.revokeObjectURL(picture.src);
    form.remove();
  };
  const form = element("form", {}, picture, element("label", {}, field, "µm per pixel"), size, send,
    element("button", { type: "button", onclick: close }, "Discard"), problem);
  picture.onload = field.oninput = () => {
    const [width, height] = [picture.naturalWidth, picture.naturalHeight].map((side) => Math.round(side * mpp()));
    size.textContent = width ? `so ${width} × ${height} µm` : "about 0.25 at 40×, 0.5 at 20× and 1 at 10×";
  };
  form.onsubmit = async (event) => {
    event.preventDefault();
    send.disabled = true;
    try {
      if (!(mpp() > 0)) throw new Error("The pixel size must be a number, such as 0.5.");
      if (file.size > session.max_upload_bytes) throw new Error(`The file is over ${session.max_upload_bytes / 1e6} MB.`);
      show(await call("POST", `cases/${caseId}/patches?mpp=${mpp()}`, file));
      lastMpp = field.value;
      close();
      const next = [...byId("waiting").querySelectorAll("input")];
      for (const other of next.filter((one) => !one.value)) Object.assign(other, { value: lastMpp }).oninput();
      next[0]?.focus();
    } catch (error) {
      problem.textContent = error.message;
      send.disabled = false;
    }
  };
  byId("waiting").append(form);
  byId("waiting").querySelector("input").focus();
}

function takeFiles(files) {
  if (!shown) throw new Error("Start or choose a case first.");
  [...files].forEach(addWaiting);
}

byId("sign-in").onsubmit = reporting(async ({ target }) => {
  await call("POST", "session", Object.fromEntries(new FormData(target)));
  target.reset();
  await showDesk();
});
byId("sign-out").onclick = reporting(async () => {
  await call("DELETE", "session");
  location.replace("/");
});
byId("new-case").onsubmit = reporting(async ({ target: { elements } }) => {
  const made = await call("POST", "cases", { name: elements.name.value, blind: elements.blind.checked });
  elements.name.value = "";
  location.hash = made.id;
});
byId("delete-case").onclick = reporting(async () => {
  if (!confirm(`Delete ${shown.name}, with its patches and your feedback?`)) return;
  await call("DELETE", `cases/${shown.id}`);
  isEdited = false;
  location.hash = "";
});
const reveal = async (diagnosis) => show(await call("PUT", `cases/${shown.id}/first-diagnosis`, { diagnosis }));
byId("first-form").onsubmit = reporting(({ target }) => reveal(target.elements.first.value));
byId("skip").onclick = reporting(() => reveal(null));
byId("feedback").oninput = () => {
  isEdited = true;
  byId("saved").textContent = "Not saved yet.";
};
byId("feedback").onsubmit = reporting(async ({ target: { elements } }) => {
  const feedback = { agrees: elements.agrees.value === "Yes", diagnosis: elements.diagnosis.value, comment: elements.comment.value };
  const saved = await call("PUT", `cases/${shown.id}/feedback`, feedback);
  isEdited = false;
  show(saved);
  await listCases();
});
byId("opacity").oninput = ({ target }) => document.body.style.setProperty("--map-opacity", target.value / 100);
byId("files").onchange = reporting(({ target }) => {
  takeFiles(target.files);
  target.value = "";
});
document.ondragover = document.ondragleave = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
};
document.ondrop = reporting((event) => {
  document.body.classList.remove("dragging");
  takeFiles(event.dataTransfer.files);
});
document.addEventListener("paste", (event) => {
  if (event.clipboardData.files.length) reporting(() => takeFiles(event.clipboardData.files))(event);
});
window.onhashchange = reporting(openCase);
window.onbeforeunload = (event) => void (isEdited && event.preventDefault());
showDesk().catch((error) => byId("signing-in").hidden && reporting(() => Promise.reject(error))());
