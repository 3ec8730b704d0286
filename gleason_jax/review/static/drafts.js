// What a reader has entered and the server has not yet stored. It is kept in the browser until then, and sent again.
import { request } from "./requests.js";

const TYPING_PAUSE_MS = 400;
const RETRY_MS = 2000;
const newId = () => crypto.randomUUID();

/**
 * A draft is {slide, opinion, id, after}. `after` has the id of the stored verdict that it replaces, and those of its
 * own earlier forms whose answers never came. Events: "change", and "stored" {key, verdicts}.
 */
export class Drafts extends EventTarget {
  #drafts = new Map();
  #prefix;
  #tab = newId();

  /** Takes over what closed tabs have left for this reader and results folder. */
  constructor(folderId, user) {
    super();
    this.#prefix = `gleason-jax review: ${folderId}: ${encodeURIComponent(user)}: `;
    for (const name of Object.keys(localStorage).filter((one) => one.startsWith(this.#prefix))) {
      const { key, ...draft } = JSON.parse(localStorage.getItem(name));
      if (this.#drafts.has(key)) continue;
      this.#drafts.set(key, draft);
      this.#keep(key);
      localStorage.removeItem(name);
    }
    this.sendAll();
  }

  get size() {
    return this.#drafts.size;
  }

  /** A draft that is not on its way has a `problem`, and `rival` is the stored verdict that it would overwrite. */
  get(key) {
    return this.#drafts.get(key);
  }

  get troubled() {
    return [...this.#drafts].filter(([, draft]) => draft.problem);
  }

  /** `storedId` is that of the reader's verdict which the page shows, if there is one. */
  enter(key, slide, opinion, storedId, isTyping = false) {
    if (!this.#drafts.has(key)) this.#drafts.set(key, { slide, after: storedId ? [storedId] : [] });
    const draft = Object.assign(this.#drafts.get(key), { opinion, id: newId() });
    this.#keep(key);
    clearTimeout(draft.timer);
    if (isTyping) draft.timer = setTimeout(() => this.#send(key), TYPING_PAUSE_MS);
    else this.#send(key);
    this.#changed();
  }

  /** The reader has seen the rival, and `opinion` is to take its place. */
  overrule(key, opinion) {
    const draft = this.#drafts.get(key);
    Object.assign(draft, { after: [draft.rival.id], rival: null, problem: "" });
    this.enter(key, draft.slide, opinion);
  }

  discard(key) {
    clearTimeout(this.#drafts.get(key)?.timer);
    this.#drafts.delete(key);
    localStorage.removeItem(this.#name(key));
    this.#changed();
  }

  /** Ends when each draft has been stored or refused. */
  sendAll() {
    return Promise.all([...this.#drafts.keys()].map((key) => this.#send(key)));
  }

  /** One request at a time for a slide, so that they arrive in order. */
  #send(key) {
    const draft = this.#drafts.get(key);
    if (draft) draft.sending = (draft.sending ?? Promise.resolve()).then(() => this.#attempt(key, draft));
    return draft?.sending;
  }

  async #attempt(key, draft) {
    if (this.#drafts.get(key) !== draft || draft.rival) return;
    clearTimeout(draft.timer);
    const { id, opinion, after } = draft;
    draft.after = [...new Set([...after, id])];
    this.#keep(key);
    try {
      const { verdicts } = await request("PUT", `slides/${key}/verdict`, { ...opinion, id, after });
      Object.assign(draft, { after: [verdicts.find((one) => one.is_mine).id], problem: "" });
      this.dispatchEvent(new CustomEvent("stored", { detail: { key, verdicts } }));
      if (draft.id === id) this.discard(key);
    } catch (error) {
      Object.assign(draft, { problem: error.message, rival: error.answer?.verdicts?.find((one) => one.is_mine) });
      if (draft.rival) this.dispatchEvent(new CustomEvent("stored", { detail: { key, verdicts: error.answer.verdicts } }));
      Object.assign(draft, { mayPass: [0, 401].includes(error.status) || error.status >= 500, isOfOtherFile: error.status === 410 });
      // After a 401 it is sent when the reader has signed in again.
      if (draft.mayPass && error.status !== 401) draft.timer = setTimeout(() => this.#send(key), RETRY_MS);
    }
    this.#changed();
  }

  #name(key) {
    return `${this.#prefix}${key}: ${this.#tab}`;
  }

  #keep(key) {
    const { slide, opinion, id, after } = this.#drafts.get(key);
    try {
      localStorage.setItem(this.#name(key), JSON.stringify({ key, slide, opinion, id, after }));
    } catch {
      // The browser's store is full. The draft is still in this tab, which asks before it closes.
    }
  }

  #changed() {
    this.dispatchEvent(new Event("change"));
  }
}
