// Signing in, with an account or with the secret of the server's link.
import { byId, request, session, showText } from "./requests.js";

const LAST_NAME = "gleason-jax review: name";
const LOOK_AGAIN_MS = 2000;
const form = byId("sign-in-form");
let secret = null;

/** Takes the secret out of the address, and puts `place` there. */
export function takeSecret(place = "") {
  const found = new URLSearchParams(location.hash.slice(1)).get("secret");
  if (!found) return false;
  secret = found;
  history.replaceState(null, "", place || location.pathname);
  if (!byId("sign-in").hidden) showForm(false);
  return true;
}

export const whoIsSignedIn = () => request("GET", "session", null, null).then(({ user }) => user, () => null);

function showForm(hasAccounts) {
  form.hidden = !hasAccounts && !secret;
  byId("needs-link").hidden = !form.hidden;
  byId("name-hint").hidden = hasAccounts;
  byId("password-field").hidden = !hasAccounts;
  form.reader.value ||= session.user ?? (hasAccounts ? "" : localStorage.getItem(LAST_NAME) ?? "");
  form.reader.select();
  form.reader.focus();
}

/** Hides the rest of the page until someone has signed in, here or in another tab, and gives their name. */
export async function signIn(hasAccounts) {
  [byId("signed-in").hidden, byId("sign-in").hidden] = [true, false];
  showForm(hasAccounts);
  const before = whoIsSignedIn();
  let looking;
  const user = await new Promise((resolve) => {
    looking = setInterval(async () => {
      const found = await whoIsSignedIn();
      if (found && found !== await before) resolve(found);
    }, LOOK_AGAIN_MS);
    form.onsubmit = async (event) => {
      event.preventDefault();
      try {
        await request("POST", "session", { name: form.reader.value, password: hasAccounts ? form.password.value : secret }, null);
        resolve((await request("GET", "session", null, null)).user);
      } catch (error) {
        if (error.status === 401 && !hasAccounts) {
          secret = null;
          showForm(false);
        }
        showText("sign-in-problem", error.message);
      }
    };
  });
  clearInterval(looking);
  form.onsubmit = (event) => event.preventDefault();
  form.reset();
  // Or whoever comes to this tab after the session has ended could start another.
  secret = null;
  showText("sign-in-problem", "");
  if (!hasAccounts) localStorage.setItem(LAST_NAME, user);
  byId("sign-in").hidden = true;
  return user;
}

export async function signOut() {
  await request("DELETE", "session");
  localStorage.removeItem(LAST_NAME);
}
