// The open case: its patches, the model's answer, and the reader's own.
import { Conclusion } from "./conclusion.js";
import { bars, choices, Part, patchCard, percent } from "./elements.js";
import { waitingPatch } from "./waiting.js";

export class CaseView extends Part {
  // The case as the server last gave it.
  shown = null;
  #desk;
  #conclusion;
  #lastRequest = Promise.resolve();

  constructor(blank, desk, id) {
    super(blank);
    this.id = id;
    this.#desk = desk;
    this.#conclusion = new Conclusion(this, () => desk.noteChange());
    this.byId("feedback").onsubmit = desk.reporting(() => this.#save());
    this.byId("first-form").onsubmit = desk.reporting(({ target }) => this.#reveal(target.elements.first.value));
    this.byId("skip").onclick = desk.reporting(() => this.#reveal(null));
    this.byId("delete-case").onclick = desk.reporting(
      () => confirm(`Delete ${this.shown.name}, with its patches and your feedback?`) && desk.deleteCase(this));
    this.byId("opacity").oninput = ({ target }) => this.root.style.setProperty("--map-opacity", target.value / 100);
    this.byId("files").onchange = desk.reporting(({ target }) => {
      this.takeFiles(target.files);
      target.value = "";
    });
  }

  get isUnsaved() {
    return this.#conclusion.isEdited || this.byId("waiting").hasChildNodes();
  }

  refresh() {
    return this.#request("GET", "");
  }

  takeFiles(files) {
    const upload = (file, mpp) => this.#request("POST", `/patches?mpp=${mpp}`, file);
    this.byId("waiting").append(...[...files].map((file) => waitingPatch(file, this.#desk, upload)));
    this.byId("waiting").querySelector("input")?.focus();
    this.#desk.noteChange();
  }

  discardWaiting() {
    for (const form of [...this.byId("waiting").children]) form.reset();
  }

  // Requests go one at a time, so that an older answer is never shown over a newer one.
  #request(method, path, body, onAccepted = () => {}) {
    const answered = this.#lastRequest.then(async () => {
      const one = await this.#desk.request(method, `cases/${this.id}${path}`, body);
      onAccepted(one);
      this.#show(one);
    });
    this.#lastRequest = answered.catch(() => {});
    return answered;
  }

  // Sends a reader's answer with what it rests on. If another tab has changed that, the case is shown as it now is.
  async #answer(path, answer, onAccepted) {
    const seen = { patches: this.shown.patches.map(({ id }) => id), saved: this.#conclusion.basedOn };
    try {
      await this.#request("PUT", path, { ...answer, seen }, onAccepted);
    } catch (error) {
      if (error.status === 409) await this.refresh();
      throw error;
    }
  }

  #reveal(diagnosis) {
    return this.#answer("/first-diagnosis", { diagnosis });
  }

  async #save() {
    await this.#conclusion.save((answer, onAccepted) => this.#answer("/feedback", answer, onAccepted));
    await this.#desk.listCases();
  }

  #show(one) {
    const { prediction, patches } = one;
    if (!this.shown) this.byId("first-choices").replaceChildren(...choices("first", one.classes));
    this.shown = one;
    this.root.hidden = false;
    this.byId("case-name").textContent = one.name;
    this.byId("case-model").textContent = `Model ${one.model}`;
    this.byId("first").hidden = !(one.blind && patches.length);
    this.byId("verdict").hidden = !prediction;
    this.byId("patch-list").hidden = !patches.length;
    this.byId("map-key").hidden = this.byId("opacity-control").hidden = one.blind;
    this.byId("patches").replaceChildren(...patches.map((patch, index) => {
      const path = `/patches/${patch.id}`;
      const remove = this.#desk.reporting(() => confirm("Remove this patch?") && this.#request("DELETE", path));
      return patchCard(patch, index + 1, `/api/cases/${one.id}${path}`, prediction?.call, remove);
    }));
    if (prediction) this.#showVerdict(one);
    this.#conclusion.show(one);
  }

  #showVerdict({ prediction, first_diagnosis: first }) {
    const { call, probabilities, gleason_score: score } = prediction;
    const votes = Object.entries(prediction.votes).map(([name, count]) => `${count} for ${name}`).join(", ");
    this.byId("call").textContent = `${call}, ${percent(probabilities[call])}`;
    this.byId("score").textContent = score ? `Gleason ${score}, Grade Group ${prediction.grade_group}, by the number of tumor patches of each pattern.` : "";
    this.byId("case-bars").replaceChildren(...bars(probabilities));
    this.byId("bars-key").textContent = score ? `The mean over the ${call} patches.` : "The mean over all patches.";
    Object.assign(this.byId("disagreement"), { hidden: !prediction.patches_disagree, textContent: `The patches disagree: ${votes}.` });
    const differs = first !== call;
    Object.assign(this.byId("first-answer"), {
      hidden: !first,
      className: differs ? "notice" : "soft",
      textContent: `Your own first diagnosis was ${first}.${differs ? " The model differs, and it can be wrong." : ""}`,
    });
  }
}
