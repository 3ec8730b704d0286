// Patches that do not count yet: files on their way to the server, and those that wait there for their pixel size.
import { button, element, keepInOrder } from "./elements.js";
import { PixelSizeForm } from "./pixel-size.js";

export class Waiting {
  #view;
  #desk;
  // By the patch's id.
  #rows = new Map();
  // The rows of files that the server has neither taken nor refused.
  #unsent = new Set();

  constructor(view, desk) {
    this.#view = view;
    this.#desk = desk;
    view.byId("confirm-all").onclick = desk.reporting(() => this.#confirmAll());
  }

  get hasUnsent() {
    return this.#unsent.size > 0;
  }

  get isEmpty() {
    return !this.hasUnsent && !this.#rows.size;
  }

  upload(file) {
    const state = element("span");
    const forget = (isShown) => {
      this.#unsent.delete(row);
      if (!isShown) row.remove();
      this.#view.noteChange();
    };
    const send = async () => {
      Object.assign(state, { textContent: "Uploading…", role: "status" });
      again.hidden = dismiss.hidden = true;
      try {
        await this.#view.send("POST", `/patches?${new URLSearchParams({ file_name: file.name.slice(-255) })}`, file);
        forget(false);
        this.#focusFirst();
      } catch (error) {
        Object.assign(state, { textContent: error.message, role: "alert" });
        dismiss.hidden = false;
        again.hidden = error.status < 500 && error.status !== 401;
        if (again.hidden) forget(true);
      }
    };
    const [again, dismiss] = [button("Try again", send), button("Dismiss", () => forget(false))];
    const row = element("div", { className: "controls" }, element("b", {}, file.name), state, again, dismiss);
    this.#view.byId("uploads").append(row);
    if (file.size > this.#desk.maxUploadBytes) {
      again.hidden = true;
      Object.assign(state, { textContent: `The file is over ${this.#desk.maxUploadBytes / 1e6} MB.`, role: "alert" });
      return;
    }
    this.#unsent.add(row);
    this.#view.noteChange();
    send();
  }

  show(patches) {
    this.#rows = new Map(patches.map((patch) => [patch.id, this.#rows.get(patch.id) ?? this.#row(patch)]));
    keepInOrder(this.#view.byId("waiting"), [...this.#rows.values()].map(({ root }) => root));
    this.#view.byId("confirm-all").hidden = patches.length < 2;
  }

  #row({ id, file_name: name, stated_mpp: stated }) {
    const picture = element("img", { src: this.#view.pictureOf(id), alt: "" });
    const discard = button("Discard", this.#desk.reporting(() => this.#view.send("DELETE", `/patches/${id}`)));
    const size = new PixelSizeForm(picture, stated ? Number(stated.toPrecision(4)) : this.#desk.lastMpp, async (mpp) => {
      await this.#view.send("PATCH", `/patches/${id}`, { mpp });
      if (!stated) this.#offer((this.#desk.lastMpp = size.field.value));
      this.#focusFirst();
    }, discard);
    if (!stated) size.field.onchange = () => this.#offer(size.field.value);
    const source = element("span", { className: "soft" }, stated ? " The file states its pixel size." : "");
    return { size, root: element("div", {}, picture, element("div", {}, element("b", {}, name), source, size.form)) };
  }

  #offer(typed) {
    for (const { size } of this.#rows.values()) if (!size.field.value) size.fill(typed);
  }

  #confirmAll() {
    return Promise.all([...this.#rows.values()].map(({ size }) => size.send()));
  }

  // Never away from a field that the reader is typing in.
  #focusFirst() {
    const field = document.activeElement;
    if (!(field.matches("textarea, input:not([type=file])") && field.checkVisibility())) this.#view.byId("waiting").querySelector("input")?.focus();
  }
}
