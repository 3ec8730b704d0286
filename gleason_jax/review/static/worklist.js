// The list of slides, with what has been said of each.
import { byId, request } from "./requests.js";
import { SCORES, chip, chipsOf, counted, readersDisagree } from "./verdict_words.js";

const { element } = Page;
const isDone = (verdicts) => verdicts.some((one) => one.is_mine && one.counted_score);
const some = (test) => (verdicts) => verdicts.some(test);
const FILTERS = {
  todo: ["to do by me", (verdicts) => !isDone(verdicts)],
  unread: ["to do by anyone", (verdicts) => !verdicts.some((one) => one.counted_score)],
  done: ["done by me", isDone],
  disagree: ["disagree with the model", some((one) => one.difference)],
  missed: ["missed cancers", some((one) => one.difference === "missed cancer")],
  readers: ["readers disagree", readersDisagree],
  changed: ["model changed since", some((one) => one.has_model_changed)],
  open: ["undecided or unfinished", some((one) => (one.counted_score ?? "undecided") === "undecided")],
  notes: ["with a note", some((one) => one.has_note)],
  regions: ["with regions", some((one) => one.region_count)],
};

export class Worklist {
  /** What the server says of the folder, and its slides. */
  cohort = null;
  #list = null;
  #verdicts = {};
  #pinned = null;
  #onChange;

  constructor(onChange) {
    this.#onChange = onChange;
  }

  /** Fetches the verdicts, and the slides too if they have changed. */
  async refresh() {
    const first = this.cohort ? null : request("GET", "slides");
    const [{ version, verdicts }, fetched] = await Promise.all([request("GET", "verdicts"), first]);
    this.#verdicts = verdicts;
    if (fetched || version !== this.cohort.version) this.#build(fetched ?? await request("GET", "slides"));
    else this.#list.render();
    this.#showProgress();
  }

  get query() {
    return this.#list.query;
  }

  set query(query) {
    this.#list.query = query;
  }

  /** The keys in the list's order. `key` stays among them even if its verdict has taken it out of the filter. */
  keysWith(key) {
    this.#pinned = key;
    this.#list.render();
    this.#pinned = null;
    const keys = this.#list.rows.map((slide) => slide.key);
    return keys.includes(key) ? keys : [key, ...keys];
  }

  /** The first in the list that is not done, or else its first. */
  get nextToDo() {
    const { rows } = this.#list;
    return (rows.find((slide) => !isDone(this.#of(slide))) ?? rows[0])?.key;
  }

  #of(slide) {
    return this.#verdicts[slide.key] ?? [];
  }

  #build(cohort) {
    const query = this.#list?.query ?? "";
    this.cohort = cohort;
    byId("folder").textContent = cohort.name;
    byId("notices").replaceChildren(...cohort.notices.map((text) => element("p", { className: "notice" }, text)));
    byId("list").replaceChildren();
    const rank = (slide) => SCORES.indexOf((this.#of(slide).find((one) => one.is_mine) ?? this.#of(slide)[0])?.counted_score);
    this.#list = new SlideList(byId("list"), cohort, {
      query,
      onChange: this.#onChange,
      link: (slide) => addressOf(this.#list?.query ?? query, slide.key),
      caseLink: caseAddress,
      columns: { verdict: { title: "Verdict", value: (slide) => (rank(slide) < 0 ? null : rank(slide)), show: (slide) => this.#cell(slide) } },
      filters: {
        review: {
          title: "Verdict",
          options: Object.fromEntries(Object.entries(FILTERS).map(([name, [text]]) => [name, text])),
          matches: (slide, name) => slide.key === this.#pinned || FILTERS[name][1](this.#of(slide)),
        },
      },
    });
  }

  #cell(slide) {
    const verdicts = this.#of(slide);
    const [mine, others] = [true, false].map((isMine) => verdicts.filter((one) => one.is_mine === isMine));
    const extras = (one) => [one.has_note && "note", one.region_count && counted(one.region_count, "region")].filter(Boolean).join(", ");
    return element("span", {},
      ...mine.flatMap((one) => [element("b", {}, one.counted_score ?? ""), ...chipsOf(one), element("span", { className: "soft" }, extras(one))]),
      ...others.map((one) => element("small", {}, `${one.reader}: ${one.counted_score ?? ""} `, ...chipsOf(one))),
      readersDisagree(verdicts) ? chip("readers disagree") : "");
  }

  #showProgress() {
    const { slides } = this.cohort;
    const count = (name) => slides.filter((slide) => FILTERS[name][1](this.#of(slide))).length;
    Object.assign(byId("progress"), { max: slides.length || 1, value: count("done") });
    const links = [["disagree", "Disagree with the model"], ["missed", "Missed cancers"], ["readers", "Readers disagree"], ["changed", "Model changed since"]];
    byId("progress-text").replaceChildren(`You have done ${count("done").toLocaleString("en")} of ${counted(slides.length, "slide")}.`,
      ...links.filter(([name]) => count(name)).flatMap(([name, text]) => [
        " ", element("a", { href: `#review=${name}` }, `${text}: ${count(name).toLocaleString("en")}`), "."]));
  }
}

export const caseAddress = (slide) => `#${new URLSearchParams({ case: slide.case })}`;

export function addressOf(query, key) {
  return `#${[query, key && `slide=${key}`].filter(Boolean).join("&")}`;
}
