// The review page. Its address holds the list's filters and the open slide, so that Back and a reload keep the place.
import { Drafts } from "./drafts.js";
import { setUpExport } from "./export_dialog.js";
import { byId, fileName, hasModifier, isTyping, request, session, showText } from "./requests.js";
import { signIn, signOut, takeSecret, whoIsSignedIn } from "./sign_in.js";
import { SlideView } from "./slide_view.js";
import { summaryOf } from "./verdict_form.js";
import { counted } from "./verdict_words.js";
import { Worklist, addressOf } from "./worklist.js";

const { element } = Page;
const reporting = (action) => (...values) => action(...values).catch((error) => showText("problem", error.message));

// The order is fixed while slides are open, or each verdict would reshuffle a list of slides to do.
let order = [];
let key = null;
let place = "";

const hasSecret = takeSecret();
onhashchange = () => takeSecret();
const { has_accounts: hasAccounts, notice } = await request("GET", "sign-in");
byId("not-a-device").textContent = notice;
// Whoever opens the link is asked for their name, even if another is signed in on this browser.
session.user = (!hasSecret && await whoIsSignedIn()) || await signIn(hasAccounts);
for (const name of document.querySelectorAll(".reader")) name.textContent = session.user;
byId("signed-in").hidden = false;

const worklist = new Worklist((query) => history.replaceState(null, "", (place = addressOf(query))));
await worklist.refresh().catch((error) => {
  showText("problem", `${error.message} Load this page again.`);
  throw error;
});
const drafts = new Drafts(worklist.cohort.id, session.user);
const slideView = new SlideView(drafts);

async function follow(isFresh = false) {
  const state = new URLSearchParams((place = location.hash).slice(1));
  const wasInList = !key;
  key = state.get("slide")?.replace(/[^\w.-]/g, "") || null;
  state.delete("slide");
  showText("problem", "");
  [byId("list-view").hidden, byId("slide-view").hidden] = [Boolean(key), !key];
  document.title = `${worklist.cohort.name}: review`;
  if (wasInList || !key || !order.includes(key)) {
    worklist.query = String(state);
    order = key ? worklist.keysWith(key) : [];
  }
  if (!key) {
    slideView.close();
    await drafts.sendAll();
    return isFresh || worklist.refresh();
  }
  const at = order.indexOf(key);
  byId("position").textContent = `${(at + 1).toLocaleString("en")} of ${order.length.toLocaleString("en")}`;
  byId("previous-slide").disabled = at === 0;
  byId("next-slide").firstChild.textContent = at + 1 < order.length ? "Next " : "Finish ";
  return slideView.open(key, order[at + 1]);
}

/** Steps between slides leave no history, so that Back goes to the list. */
function go(toKey) {
  history[key && toKey ? "replaceState" : "pushState"](null, "", addressOf(worklist.query, toKey));
  reporting(follow)();
}

function onKey(event) {
  if (byId("signed-in").hidden || hasModifier(event)) return;
  if (event.key === "Escape" && event.target === byId("note")) return slideView.viewer.focus();
  const pressed = event.key.toLowerCase();
  if (isTyping(event) || pressed === "shift" || (pressed === "enter" && event.target.closest?.("a, button"))) return;
  // A key that is held down gives no verdicts: 3 would become 3+3.
  if (key && !event.repeat && slideView.form.takeKey(pressed)) return event.preventDefault();
  const button = key ? { n: "next-slide", enter: "next-slide", p: "previous-slide", l: "to-list" }[pressed] : pressed === "enter" && "continue";
  if (!button) return;
  event.preventDefault();
  if (!(event.repeat && pressed === "enter")) byId(button).click();
}

function discard(own) {
  drafts.discard(own);
  if (own === key) go(key);
}

function showUnsaved() {
  const line = ([own, { slide, opinion, problem, mayPass, rival }]) => element("p", {},
    "Not saved: ", element("a", { href: addressOf(worklist.query, own) }, fileName(slide)), `. ${problem}`,
    mayPass ? " It is kept in this browser, and sent as soon as it can be." : "",
    mayPass || rival ? "" : ` You entered: ${summaryOf(opinion)}.`,
    mayPass || rival ? "" : element("button", { onclick: () => discard(own) }, "Discard"));
  const lines = drafts.troubled.map(line);
  // Left alone while it says the same, since each new try would take the link from under the pointer.
  if (byId("unsaved").textContent !== lines.map((one) => one.textContent).join("")) byId("unsaved").replaceChildren(...lines);
  byId("unsaved").hidden = !lines.length;
}

async function signInAgain() {
  if (byId("signed-in").hidden) return;
  byId("export").close();
  showText("kept-work", drafts.size ? `What ${session.user} entered for ${counted(drafts.size, "slide")} is kept, and is saved when they sign in.` : "");
  if (await signIn(hasAccounts) !== session.user) return leave();
  byId("signed-in").hidden = false;
  await drafts.sendAll();
  await follow();
}

/** Starts the page anew, for another reader. Unsaved work stays in the browser under its own reader's name. */
function leave() {
  onbeforeunload = null;
  location.reload();
}

const step = (by) => go(order[order.indexOf(key) + by]);
byId("next-slide").onclick = () => step(1);
byId("previous-slide").onclick = () => step(-1);
byId("to-list").onclick = () => go(null);
byId("continue").onclick = () => worklist.nextToDo && go(worklist.nextToDo);
byId("sign-out").onclick = reporting(async () => {
  await drafts.sendAll();
  if (drafts.size && !confirm(`Your changes to ${counted(drafts.size, "slide")} are not saved, and stay in this browser. Sign out?`)) return;
  await signOut();
  leave();
});
// After a click the keys go on working as before, and Enter does not press that button again.
byId("slide-view").addEventListener("click", (event) => event.detail && event.target.closest("button") && slideView.viewer.focus());
// Before the viewer's, for which the + of a typed score would be a zoom.
document.addEventListener("keydown", onKey, { capture: true });
document.addEventListener("visibilitychange", () => {
  if (byId("signed-in").hidden) return;
  if (document.hidden) drafts.sendAll();
  else (key ? request("GET", "session") : worklist.refresh()).catch(() => {});
});
drafts.addEventListener("change", showUnsaved);
session.addEventListener("ended", reporting(signInAgain));
onhashchange = () => reporting(takeSecret(place) ? signInAgain : follow)();
onbeforeunload = (event) => void (drafts.size && event.preventDefault());
setUpExport(drafts, worklist.cohort.name);
reporting(follow)(!drafts.size);
