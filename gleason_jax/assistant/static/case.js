// The open case: its patches, the model's answer, and the reader's own.
import { Conclusion } from "./conclusion.js";
import { bars, choices, keepInOrder, Part, percent } from "./elements.js";
import { patchCard } from "./patch.js";
import { Waiting } from "./waiting.js";

export class CaseView extends Part {
  // The case as the server last gave it.
  shown = null;
  #desk;
  #conclusion;
  #waiting;
  // By all that a card shows, so that one which has not changed keeps its picture and its chosen map.
  #cards = new Map();
  #lastRequest = Promise.resolve();
  #isRevealing = false;

  constructor(blank, desk, id) {
    super(blank);
    this.id = id;
    this.#desk = desk;
    this.#conclusion = new Conclusion(this, () => desk.noteChange());
    this.#waiting = new Waiting(this, desk);
    this.byId("feedback").onsubmit = desk.reporting(() => this.#save());
    this.byId("first-form").oninput = () => desk.noteChange();
    this.byId("first-form").onsubmit = desk.reporting(() => this.#reveal(this.#firstChoice));
    this.byId("skip").onclick = desk.reporting(() => this.#skip());
    this.byId("rename").onclick = this.byId("cancel-rename").onclick = () => this.#toggleRenaming();
    this.byId("renaming").onsubmit = desk.reporting(({ target }) => this.#rename(target.elements.name.value));
    this.byId("delete-case").onclick = desk.reporting(
      () => confirm(`Delete ${this.shown.name}, with its patches and your feedback?`) && desk.deleteCase(this));
    this.byId("opacity").oninput = ({ target }) => this.root.style.setProperty("--map-opacity", target.value / 100);
    this.byId("files").onchange = desk.reporting(({ target }) => {
      this.takeFiles(target.files);
      target.value = "";
    });
  }

  get isUnsaved() {
    return this.#conclusion.isEdited || this.#waiting.hasUnsent || Boolean(this.#firstChoice);
  }

  // Why no diagnosis can be saved now, if so.
  get obstacle() {
    if (!this.#waiting.isEmpty) return "First confirm or discard the patches that wait.";
    return this.shown.patches.length ? "" : "Add a patch to change the conclusion.";
  }

  refresh() {
    return this.send("GET", "");
  }

  takeFiles(files) {
    // The first pixel size's field takes the focus, unless the reader has gone to another by then.
    document.activeElement.blur();
    for (const file of [...files]) this.#waiting.upload(file);
  }

  pictureOf(patchId) {
    return `/api/cases/${this.id}/patches/${patchId}`;
  }

  // Shows the case that the server answers with. Requests go one at a time, so that no older answer follows a newer one.
  send(method, path, body, onAccepted = () => {}) {
    const answered = this.#lastRequest.then(async () => {
      const one = await this.#desk.request(method, `cases/${this.id}${path}`, body);
      onAccepted(one);
      this.#show(one);
    });
    this.#lastRequest = answered.catch(() => {});
    return answered;
  }

  noteChange() {
    this.byId("first-obstacle").textContent = this.obstacle;
    this.byId("save-first").disabled = this.byId("skip").disabled = this.#isRevealing || Boolean(this.obstacle);
    this.#conclusion.show(this.shown);
  }

  get #firstChoice() {
    return this.shown?.blind ? this.byId("first-form").elements.first.value : "";
  }

  // Sends a reader's answer with what it rests on. If another tab has changed that, the case is shown as it now is.
  async #answer(path, answer, onAccepted) {
    const { patches } = this.shown;
    const seen = { patches: patches.map(({ id }) => id), mpps: patches.map(({ mpp }) => mpp), saved: this.#conclusion.basedOn };
    try {
      await this.send("PUT", path, { ...answer, seen }, onAccepted);
    } catch (error) {
      if (error.status === 409) await this.refresh();
      throw error;
    }
  }

  async #reveal(diagnosis) {
    this.#isRevealing = true;
    this.noteChange();
    try {
      await this.#answer("/first-diagnosis", { diagnosis });
    } finally {
      this.#isRevealing = false;
      this.noteChange();
    }
  }

  async #skip() {
    const question = `You chose ${this.#firstChoice}. Show the model without saving it? It cannot be given later.`;
    if (!this.#firstChoice || confirm(question)) await this.#reveal(null);
  }

  async #save() {
    await this.#conclusion.save((answer, onAccepted) => this.#answer("/feedback", answer, onAccepted));
    await this.#desk.listCases();
  }

  #toggleRenaming() {
    const form = this.byId("renaming");
    form.hidden = !form.hidden;
    Object.assign(form.elements.name, { value: this.shown.name }).select();
  }

  async #rename(name) {
    await this.send("PATCH", "", { name });
    this.byId("renaming").hidden = true;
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
    this.#cards = new Map(patches.map((patch, index) => {
      const key = JSON.stringify([patch.id, patch.mpp, patch.result?.probabilities, index, prediction?.call]);
      return [key, this.#cards.get(key) ?? patchCard(patch, index + 1, prediction?.call, this, this.#desk)];
    }));
    keepInOrder(this.byId("patches"), [...this.#cards.values()]);
    this.#waiting.show(one.waiting);
    if (prediction) this.#showVerdict(prediction);
    this.#showFirstAnswer(one);
    this.noteChange();
  }

  #showVerdict(prediction) {
    const { call, probabilities, gleason_score: score } = prediction;
    const votes = Object.entries(prediction.votes).map(([name, count]) => `${count} for ${name}`).join(", ");
    this.byId("call").textContent = `${call}, ${percent(probabilities[call])}`;
    this.byId("score").textContent = score ? `Gleason ${score}, Grade Group ${prediction.grade_group}, by the number of tumor patches of each pattern.` : "";
    this.byId("case-bars").replaceChildren(...bars(probabilities));
    this.byId("bars-key").textContent = score ? `The mean over the ${call} patches. GP is Gleason pattern.` : "The mean over all patches.";
    Object.assign(this.byId("disagreement"), { hidden: !prediction.patches_disagree, textContent: `The patches disagree: ${votes}.` });
  }

  #showFirstAnswer({ prediction, first_diagnosis: first }) {
    const differs = prediction && first !== prediction.call;
    Object.assign(this.byId("first-answer"), {
      hidden: !first,
      className: differs ? "notice" : "soft",
      textContent: `Your own first diagnosis was ${first}.${differs ? " The model differs, and it can be wrong." : ""}`,
    });
  }
}
