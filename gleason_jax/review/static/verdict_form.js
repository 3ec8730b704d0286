// The reader's score, note and regions for the slide on show. Every change goes to the drafts at once.
import { byId, showText } from "./requests.js";
import { RegionTools } from "./region_tools.js";
import { SCORES, callText, chipsOf, counted, isEmpty, when } from "./verdict_words.js";

const { element } = Page;
const KEYS = { benign: "0", undecided: "U" };

export class VerdictForm {
  #slide = null;
  #opinion = null;
  #earlier = [];
  // The first pattern of a score that is being typed.
  #begun = "";
  #drafts;
  #regions;

  constructor(viewer, drafts) {
    this.#drafts = drafts;
    this.#regions = new RegionTools(viewer, (regions) => this.#change({ regions }));
    byId("scores").append(...SCORES.toSorted().map((value) => element("button", { value, onclick: () => this.#score(value) },
      `${value[0].toUpperCase()}${value.slice(1)} `, KEYS[value] ? element("kbd", {}, KEYS[value]) : "")));
    byId("confirm").onclick = () => this.#score(this.#slide.call.score);
    byId("undo").onclick = () => this.#undo();
    byId("withdraw").onclick = () => this.#change({ score: null, note: "", regions: [] });
    byId("note").oninput = () => this.#enter({ ...this.#opinion, note: byId("note").value.toWellFormed() }, true);
    byId("note").onchange = () => drafts.sendAll();
    byId("keep-mine").onclick = () => this.#settle(true);
    byId("take-stored").onclick = () => this.#settle(false);
    drafts.addEventListener("change", () => this.#slide && this.#showState());
    drafts.addEventListener("stored", ({ detail }) => detail.key === this.#slide?.key && this.#showVerdicts(detail.verdicts));
  }

  /** With null, there is no slide to give a verdict on. */
  open(slide) {
    [this.#slide, this.#earlier, this.#begun] = [slide, [], ""];
    byId("verdict").inert = !slide;
    this.#regions.open(slide);
    if (!slide) return;
    const blank = { score: null, note: "", regions: [], shown: slide.call, content: slide.content };
    const draft = this.#drafts.get(slide.key)?.opinion;
    this.#opinion = draft ?? (this.#stored && !this.#stored.is_of_other_file ? opinionOf(this.#stored) : blank);
    // Of what was entered on a file that has been replaced since, only the words can be kept.
    if (draft && this.#drafts.get(slide.key).isOfOtherFile) this.#enter({ ...blank, note: draft.note });
    this.#show();
    this.#showVerdicts(slide.verdicts);
  }

  /** Says whether the key was one of the form's. */
  takeKey(key) {
    if (!this.#slide) return false;
    const begun = this.#begun;
    if (begun && key === "+") return true;
    this.#begun = "";
    const action = this.#regions.actionFor(key) ?? {
      ...Object.fromEntries([..."345"].map((digit) => [digit, () => (begun ? this.#score(`${begun}+${digit}`) : (this.#begun = digit))])),
      0: () => this.#score("benign"),
      u: () => this.#score("undecided"),
      c: () => byId("confirm").click(),
      z: () => this.#undo(),
      e: () => byId("note").focus(),
    }[key];
    action?.();
    this.#showScore();
    return Boolean(action);
  }

  get #stored() {
    return this.#slide.verdicts.find((one) => one.is_mine);
  }

  #score(score) {
    this.#begun = "";
    this.#change({ score, shown: this.#slide.call });
  }

  #change(changes) {
    this.#earlier.push(Object.fromEntries(Object.keys(changes).map((name) => [name, this.#opinion[name]])));
    this.#enter({ ...this.#opinion, ...changes, content: this.#slide.content || this.#opinion.content });
  }

  #undo() {
    if (!this.#earlier.length) return;
    const { note = "", ...changes } = this.#earlier.pop();
    this.#enter({ ...this.#opinion, ...changes, note: bothNotes(note, this.#opinion.note) });
  }

  #enter(opinion, isTyping = false) {
    this.#opinion = opinion;
    this.#drafts.enter(this.#slide.key, this.#slide.slide, opinion, this.#stored?.id, isTyping);
    if (isTyping) this.#showScore();
    else this.#show();
  }

  /** Whichever verdict stands, it keeps both notes. */
  #settle(keepsMine) {
    const rival = opinionOf(this.#drafts.get(this.#slide.key).rival);
    this.#opinion = { ...(keepsMine ? this.#opinion : rival), note: bothNotes(rival.note, this.#opinion.note) };
    this.#earlier = [];
    this.#drafts.overrule(this.#slide.key, this.#opinion);
    this.#show();
  }

  #show() {
    if (byId("note").value !== this.#opinion.note) byId("note").value = this.#opinion.note;
    this.#regions.own = this.#opinion.regions;
    this.#showScore();
    this.#showState();
  }

  #showScore() {
    const [{ score, shown }, { call }] = [this.#opinion, this.#slide];
    for (const button of byId("scores").children) {
      button.ariaPressed = button.value === score;
      button.classList.toggle("begun", button.value.startsWith(`${this.#begun}+`));
    }
    byId("confirm-text").textContent = call.score ? `Confirm the model's ${call.score}` : "The model gave no grade";
    Object.assign(byId("confirm"), { disabled: !call.score, ariaPressed: Boolean(score) && score === call.score && score === shown.score });
    byId("undo").disabled = !this.#earlier.length;
    byId("withdraw").disabled = isEmpty(this.#opinion);
    const [text, isAlarm] = this.#remark();
    Object.assign(byId("verdict-remark"), { textContent: text, className: isAlarm ? "alarm" : "" });
  }

  #remark() {
    const [{ score, shown, regions }, { call }] = [this.#opinion, this.#slide];
    if (this.#begun) return [`${this.#begun}+… Now type the second pattern: 3, 4 or 5.`];
    if (score === "benign" && regions.some(({ label }) => label !== "non-tumor")) {
      return ["Benign, but with tumor outlined. This does not count until you change one or the other.", true];
    }
    if (!score) return ["Or choose a score. To type one, press its two patterns: 3 then 4 is 3+4."];
    if (score === "undecided") return ["The slide is exported without a grade. Say why in the note."];
    const done = !shown.score ? `You graded it ${score}.` : shown.score === score ? `You confirmed ${score}.` : `You corrected ${shown.score} to ${score}.`;
    return shown.score === call.score ? [done] : [`${done} The model has changed since, and now says ${callText(call)}.`, score !== call.score];
  }

  #showState() {
    const [draft, stored] = [this.#drafts.get(this.#slide.key), this.#stored];
    const isSaved = stored && !isEmpty(stored) && !stored.is_of_other_file;
    const [state, text] = draft?.problem ? ["unsaved", "Not saved"] : draft ? ["saving", "Saving…"] : isSaved ? ["saved", "Saved"] : ["none", ""];
    Object.assign(byId("save-state"), { textContent: text, title: isSaved ? when(stored) : "" }).dataset.state = state;
    byId("conflict").hidden = !draft?.rival;
    if (draft?.rival) showText("conflict-text", `In another tab or browser, you saved: ${summaryOf(draft.rival)}. Both notes will be kept.`);
  }

  #showVerdicts(verdicts) {
    this.#slide.verdicts = verdicts;
    const others = verdicts.filter((one) => !isEmpty(one) && (!one.is_mine || one.is_of_other_file));
    byId("others").hidden = !others.length;
    byId("other-verdicts").replaceChildren(...others.map((one) => element("p", {},
      `${one.reader}: `, element("b", {}, one.score ?? ""), " ", ...chipsOf(one),
      element("span", { className: "soft" }, when(one)), one.note && `\n${one.note}`)));
    this.#regions.others = others.filter((one) => !one.is_of_other_file);
  }
}

const opinionOf = ({ score, note, regions, shown, content }) => ({ score, note, regions, shown, content });
const bothNotes = (first, second) => (second.includes(first) ? second : first.includes(second) ? first : `${first}\n${second}`);

export function summaryOf({ score, note, regions }) {
  return [score ?? "no score", regions.length && counted(regions.length, "region"), note && `“${note}”`].filter(Boolean).join(", ");
}
