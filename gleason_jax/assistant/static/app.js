// Who is signed in. All that a user sees or types lives in their desk, which is in the page only while their session
// stands. A late answer can only write into the desk that asked for it, so it never reaches the next user.
import { Refusal, request } from "./api.js";
import { Desk, isUnsavedInAnyTab } from "./desk.js";
import { byId, reporting, showProblem } from "./elements.js";

const CHECK_EVERY_MS = 30_000;
const blankDesk = byId("desk");
// Carries the name of who has signed in, or null for a sign-out.
const otherTabs = new BroadcastChannel("session");
// Out of the page, a desk is kept only for its unsaved work, until its user comes back or another signs in.
let desk = null;
let lastUser = null;
let sessionEnds = Infinity;
// Counts changes of session, so that an answer from before one is not believed.
let changes = 0;

function showSignIn() {
  changes++;
  if (desk?.root.isConnected) {
    desk.root.replaceWith(blankDesk);
    showProblem("");
  }
  byId("user").textContent = "";
  byId("account").hidden = true;
  byId("kept").hidden = !desk?.isUnsaved;
  byId("signing-in").hidden = false;
}

function forgetDesk() {
  desk?.close();
  showSignIn();
  desk = null;
}

async function showDesk(session) {
  changes++;
  if (desk?.user !== session.user) {
    forgetDesk();
    if (lastUser && lastUser !== session.user) history.replaceState(null, "", "/");
    desk = new Desk(blankDesk, session, lockAndCheck);
  }
  lastUser = session.user;
  sessionEnds = Date.now() + 1000 * session.seconds_left;
  if (desk.root.isConnected) return;
  byId("sign-in").reset();
  byId("user").textContent = session.user;
  byId("account").hidden = false;
  byId("signing-in").hidden = true;
  blankDesk.replaceWith(desk.root);
  await desk.followAddress();
}

// Null if nobody is signed in.
function fetchSession() {
  return request("GET", "session").catch((error) => (error.status === 401 ? null : Promise.reject(error)));
}

// A tab never passes to another user by itself: its owner could come back and take it for their own.
async function checkSession() {
  if (!desk) return;
  if (Date.now() > sessionEnds) showSignIn();
  const before = changes;
  const session = await fetchSession().catch(() => undefined);
  if (session === undefined || changes !== before) return;
  if (session?.user === desk.user) await showDesk(session);
  else if (!session && desk.isUnsaved) showSignIn();
  else forgetDesk();
}

function lockAndCheck() {
  showSignIn();
  return checkSession();
}

async function enter() {
  const before = changes;
  const session = await fetchSession();
  if (changes !== before) return enter();
  if (session) await showDesk(session);
  else showSignIn();
}

byId("sign-in").onsubmit = reporting(async ({ target }) => {
  const credentials = Object.fromEntries(new FormData(target));
  target.elements.password.value = "";
  await request("POST", "session", credentials);
  otherTabs.postMessage(credentials.name.trim());
  await enter();
});
byId("sign-out").onclick = reporting(async () => {
  const { user, isUnsaved } = desk;
  const where = isUnsaved ? "" : " in another tab";
  if ((isUnsaved || await isUnsavedInAnyTab()) && !confirm(`You have work${where} that is not saved. Sign out all the same?`)) return;
  await request("DELETE", "session", undefined, user).catch((error) => {
    if (error.status === 401) return;
    throw new Error(`You are still signed in. ${error instanceof Refusal ? error.message : "The server does not answer."}`);
  });
  forgetDesk();
  history.replaceState(null, "", "/");
  otherTabs.postMessage(null);
});
otherTabs.onmessage = ({ data: user }) => (user === desk?.user ? checkSession() : lockAndCheck());

// A session also ends by its age, or when its account is changed on the server.
setInterval(checkSession, CHECK_EVERY_MS);
window.onfocus = document.onvisibilitychange = () => document.hidden || checkSession();
// The back and forward buttons can bring a page back as it was left, so it is left without its desk.
window.onpagehide = showSignIn;
window.onpageshow = ({ persisted }) => persisted && checkSession();
window.onbeforeunload = (event) => void (desk?.isUnsaved && event.preventDefault());
window.onhashchange = () => desk?.root.isConnected && desk.followAddress();

// By the second click of a double click, another control may have moved under the pointer.
document.addEventListener("click", (event) => {
  if (event.detail < 2 || !event.target.closest("button, a, label:has([type=radio], [type=file]), .patch > .picture")) return;
  event.preventDefault();
  event.stopPropagation();
}, { capture: true });

function takeFiles(files) {
  if (desk?.root.isConnected) desk.takeFiles(files);
}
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
reporting(enter)();
