// One user's part of the page: their list of cases, and the case that is open.
import { request } from "./api.js";
import { CaseView } from "./case.js";
import { element, Part, reporting } from "./elements.js";

// Each tab with unsaved work holds this lock, so that any tab can tell.
const UNSAVED = "unsaved work";

const stateOf = (summary) => summary.diagnosis ?? "open";
// Without letter case and accents.
const searchable = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();

export async function isUnsavedInAnyTab() {
  return (await navigator.locks.query()).held.some(({ name }) => name === UNSAVED);
}

export class Desk extends Part {
  #view = null;
  #blankCase = this.byId("case");
  #onSessionEnd;
  #releaseLock = null;
  #cases = [];

  constructor(blank, session, onSessionEnd) {
    super(blank);
    this.user = session.user;
    this.maxUploadBytes = session.max_upload_bytes;
    // Offered for the next patch, which still has to be confirmed.
    this.lastMpp = "";
    this.#onSessionEnd = onSessionEnd;
    this.root.hidden = false;
    Object.assign(this.byId("notice"), { textContent: session.notice, hidden: !session.notice });
    this.byId("new-case").onsubmit = this.reporting(({ target }) => this.#startCase(target.elements));
    this.byId("search").oninput = () => this.#showCases();
    this.byId("download").onclick = this.reporting(() => this.#download());
  }

  get isUnsaved() {
    return Boolean(this.#view?.isUnsaved);
  }

  // Like `reporting`, but silent once the desk has left the page.
  reporting(action) {
    return reporting(action, () => this.root.isConnected);
  }

  async request(method, path, body) {
    try {
      return await request(method, path, body, this.user);
    } catch (error) {
      if (error.status === 401 && this.root.isConnected) this.#onSessionEnd();
      throw error;
    }
  }

  // Opens the case whose number follows the # in the address.
  followAddress = this.reporting(async () => {
    const id = Number(location.hash.slice(1));
    try {
      if (id === this.#view?.id) return await this.#view.refresh();
      if (this.isUnsaved && !confirm("You have work in this case that is not saved. Leave it?")) {
        return history.replaceState(null, "", `#${this.#view.id}`);
      }
      this.close();
      if (!id) return;
      this.#view = new CaseView(this.#blankCase, this, id);
      this.#blankCase.replaceWith(this.#view.root);
      await this.#view.refresh();
    } finally {
      await this.listCases();
    }
  });

  // Closes the open case, and gives up its unsaved work.
  close() {
    this.#view?.root.replaceWith(this.#blankCase);
    this.#view = null;
    this.noteChange();
  }

  noteChange() {
    this.byId("no-case").hidden = Boolean(this.#view?.shown);
    if (!this.isUnsaved) {
      this.#releaseLock?.();
      this.#releaseLock = null;
    } else if (!this.#releaseLock) {
      const released = new Promise((resolve) => (this.#releaseLock = resolve));
      navigator.locks.request(UNSAVED, { mode: "shared" }, () => released);
    }
  }

  async listCases() {
    this.#cases = await this.request("GET", "cases");
    this.#showCases();
  }

  #showCases() {
    const words = searchable(this.byId("search").value).split(/\s+/);
    const found = this.#cases.filter((one) => words.every((word) => searchable(`${one.name} ${stateOf(one)}`).includes(word)));
    this.byId("cases").replaceChildren(...found.map((one) => element(
      "a", { href: `#${one.id}`, ariaCurrent: one.id === this.#view?.id ? "page" : null, title: `Started ${new Date(1000 * one.created).toLocaleString()}` },
      element("span", {}, one.name), element("span", { className: "soft" }, stateOf(one)))));
    this.byId("none-found").textContent = found.length ? "" : this.#cases.length ? "No case matches." : "None yet.";
  }

  takeFiles(files) {
    if (!this.#view?.shown) throw new Error("Start or choose a case first.");
    this.#view.takeFiles(files);
  }

  async deleteCase(view) {
    await this.request("DELETE", `cases/${view.id}`);
    if (view === this.#view) {
      this.close();
      if (this.root.isConnected) history.replaceState(null, "", "/");
    }
    await this.listCases();
  }

  async #startCase({ name, blind }) {
    const typed = name.value;
    const made = await this.request("POST", "cases", { name: typed, blind: blind.checked });
    if (name.value === typed) name.value = "";
    this.byId("search").value = "";
    if (this.root.isConnected) location.hash = made.id;
  }

  async #download() {
    const table = await this.request("GET", "feedback.csv");
    if (!this.root.isConnected) return;
    // Swedish writes dates as ISO 8601 does.
    const link = element("a", { href: URL.createObjectURL(table), download: `feedback-${new Date().toLocaleDateString("sv")}.csv` });
    link.click();
    URL.revokeObjectURL(link.href);
  }
}
