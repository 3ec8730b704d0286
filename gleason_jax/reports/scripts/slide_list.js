// Only one page of rows is ever in the document, so the cohort's size hardly matters.
const PAGE_ROWS = 100;
const OTHER_OUTCOMES = ["no_tissue", "other_stain", "failed"];

const outcome = (slide) => slide.grade ?? slide.status;
const fileName = (slide) => slide.slide.split(/[\\/]/).pop();
// As `name_key` in Python, by which two spellings are one case.
const folded = (text) => text.normalize("NFKC").toUpperCase().toLowerCase().trim().replace(/\s+/g, " ");
const collator = new Intl.Collator(undefined, { numeric: true });

/** In order of importance: a narrow list leaves out the last ones. */
function usualColumns({ slides, grades }, link, caseLink) {
  const namesakes = new Map();
  for (const slide of slides) namesakes.set(fileName(slide), namesakes.has(fileName(slide)));
  const shortName = (slide) => (namesakes.get(fileName(slide)) ? slide.slide : fileName(slide));
  const linked = (href, text, title) => element(href ? "a" : "span", { href, title }, text);
  const rank = (grade) => (grade ? grades.indexOf(grade) : null);
  const number = (title, key, hint, tier) => ({
    title, hint, tier, isNumber: true, value: (slide) => slide[key], show: (slide) => slide.texts[key] ?? "",
  });
  return {
    slide: { title: "Slide", value: shortName, show: (slide) => linked(link(slide), shortName(slide), slide.slide) },
    case: {
      title: "Case",
      isEmpty: !slides.some((slide) => slide.case),
      value: (slide) => slide.case || null,
      show: (slide) => (slide.case ? linked(caseLink(slide), slide.case, slide.case) : ""),
    },
    grade: { title: "Grade", value: (slide) => rank(slide.grade), show: (slide) => badge(outcome(slide)) },
    score: { title: "Score", tier: 1, value: (slide) => slide.grade_group, show: (slide) => slide.gleason_score ?? "" },
    flags: {
      title: "Flags",
      value: (slide) => Object.keys(slide.flags).length,
      show: (slide) => element("span", { className: "soft" }, ...Object.entries(slide.flags).map(
        ([flag, reason]) => element("span", { className: "flag", title: reason }, words(flag))), slide.message),
    },
    p: number("Probability", "p", "Of this grade, if the cells were called rightly", 2),
    margin: number("Lead", "margin", "Over the next likeliest grade, in percentage points", 2),
    piece: {
      title: "Highest piece",
      hint: "The highest grade that a piece of tissue gets alone. A fragment can be above its core",
      tier: 3,
      value: (slide) => rank(slide.highest_piece_grade),
      show: (slide) => slide.highest_piece_grade ?? "",
    },
    tissue: number("Tissue mm²", "tissue_mm2", "", 3),
    tumor: number("Tumor", "tumor_pct", "Of the tissue", 2),
    gp4: number("GP4", "gp4_pct", "Of the tumor", 3),
    gp5: number("GP5", "gp5_pct", "Of the tumor", 3),
  };
}

/**
 * A cohort as a table that sorts, filters and pages. Its whole state is `query`, in the form of an address's
 * parameters, and `rows` is every slide that passes, in the order shown.
 */
class SlideList {
  rows = [];
  #slides;
  #columns;
  #filters;
  #onChange;
  #state = {};
  #inputs;
  #parts;

  constructor(container, cohort, { query = "", onChange = () => {}, link = () => "", caseLink = () => "", columns = {}, filters = {} } = {}) {
    const { slides, grades } = cohort;
    const { slide, case: ofCase, grade, score, ...others } = usualColumns(cohort, link, caseLink);
    const flags = [...new Set(slides.flatMap((one) => Object.keys(one.flags)))].sort();
    this.#slides = slides;
    this.#onChange = onChange;
    this.#columns = new Map(Object.entries({ slide, case: ofCase, grade, score, ...columns, ...others }).filter(([, column]) => !column.isEmpty));
    this.#filters = Object.entries({
      flag: {
        title: "Flag",
        options: { any: "any flag", ...Object.fromEntries(flags.map((flag) => [flag, words(flag)])) },
        matches: (one, flag) => (flag === "any" ? Object.keys(one.flags).length > 0 : Object.hasOwn(one.flags, flag)),
      },
      ...filters,
    });
    this.#build(container, [...grades, ...OTHER_OUTCOMES.filter((name) => slides.some((one) => outcome(one) === name))]);
    this.query = query;
  }

  get query() {
    return String(new URLSearchParams(Object.entries(this.#state).filter(([, value]) => value)));
  }

  set query(query) {
    this.#state = Object.fromEntries(new URLSearchParams(query));
    for (const [name, input] of Object.entries(this.#inputs)) {
      input.value = this.#state[name] ?? "";
      // An old address can ask for a flag that no slide has any more.
      this.#state[name] = input.value;
    }
    this.render();
  }

  render() {
    const { tally, table, shown, previous, next } = this.#parts;
    const matching = this.#matching();
    this.rows = this.#sorted(matching.filter((slide) => !this.#state.outcome || outcome(slide) === this.#state.outcome));
    for (const button of tally.children) {
      button.firstChild.textContent = matching.filter((slide) => outcome(slide) === button.value).length.toLocaleString("en");
      button.ariaPressed = button.value === this.#state.outcome;
    }
    for (const heading of table.tHead.rows[0].cells) {
      const direction = this.#state.descending ? "descending" : "ascending";
      heading.ariaSort = heading.firstChild.value === this.#state.sort ? direction : null;
    }
    const start = PAGE_ROWS * this.#page;
    const page = this.rows.slice(start, start + PAGE_ROWS);
    table.tBodies[0].replaceChildren(...page.map((slide) => element("tr", {}, ...[...this.#columns].map(
      ([key, column]) => element("td", { className: columnClasses(key, column) }, column.show(slide))))));
    const [first, last, all] = [start + 1, start + page.length, this.rows.length].map((n) => n.toLocaleString("en"));
    shown.textContent = page.length ? `${first} to ${last} of ${all}` : "No slide matches";
    previous.disabled = start === 0;
    next.disabled = start + PAGE_ROWS >= this.rows.length;
  }

  get #page() {
    return clamp(parseInt(this.#state.page) || 0, 0, Math.max(Math.ceil(this.rows.length / PAGE_ROWS) - 1, 0));
  }

  #change(changes) {
    Object.assign(this.#state, { page: "" }, changes);
    // First, so that links can depend on it.
    this.#onChange(this.query);
    this.render();
  }

  #matching() {
    const [text, name] = [this.#state.text, this.#state.case].map(folded);
    // A case's whole name means that case alone: P1 is not P10.
    const isWhole = name && this.#slides.some((slide) => folded(slide.case) === name);
    const chosen = this.#filters.filter(([key]) => this.#state[key]);
    return this.#slides.filter((slide) => (!text || folded(slide.slide).includes(text))
      && (!name || (isWhole ? folded(slide.case) === name : folded(slide.case).includes(name)))
      && chosen.every(([key, filter]) => filter.matches(slide, this.#state[key])));
  }

  #sorted(rows) {
    const column = this.#columns.get(this.#state.sort);
    if (!column) return rows;
    const sign = this.#state.descending ? -1 : 1;
    const compare = (a, b) => (typeof a === "string" ? collator.compare(a, b) : a - b);
    // Rows without a value come last in either direction.
    return rows.map((row) => [column.value(row) ?? null, row])
      .sort(([a], [b]) => (a === null || b === null ? (a === null) - (b === null) : sign * compare(a, b)))
      .map(([, row]) => row);
  }

  #build(container, outcomes) {
    const button = (properties, ...children) => element("button", { type: "button", ...properties }, ...children);
    const tally = element("div", { id: "tally", role: "group", ariaLabel: "Show only one grade" }, ...outcomes.map((value) => button(
      { value, onclick: () => this.#change({ outcome: this.#state.outcome === value ? "" : value }) }, element("b", {}), badge(value))));
    const headings = [...this.#columns].map(([value, column]) => {
      const onclick = () => this.#change({ sort: value, descending: this.#state.sort === value && !this.#state.descending ? "1" : "" });
      return element("th", { className: columnClasses(value, column) }, button({ value, onclick, title: column.hint ?? "" }, column.title));
    });
    const table = element("table", { id: "slides" }, element("thead", {}, element("tr", {}, ...headings)), element("tbody", {}));
    const choice = ({ options }) => element("select", {}, ...Object.entries({ "": "all slides", ...options }).map(
      ([value, text]) => element("option", { value }, text)));
    const fields = [
      ["text", "Slide", element("input", { type: "search", placeholder: "Part of its path", size: 16 })],
      ["case", "Case", element("input", { type: "search", placeholder: "Its name, or part", size: 14 })],
      ...this.#filters.map(([key, filter]) => [key, filter.title, choice(filter)]),
    ];
    for (const [id, , input] of fields) Object.assign(input, { id, oninput: () => this.#change({ [id]: input.value }) });
    this.#inputs = Object.fromEntries(fields.map(([id, , input]) => [id, input]));
    const turn = (id, text, step) => button({ id, onclick: () => this.#change({ page: String(this.#page + step || "") }) }, text);
    const [previous, next] = [turn("previous", "Previous", -1), turn("next", "Next", 1)];
    const shown = element("span", { id: "shown", className: "soft", ariaLive: "polite" });
    const controls = element("div", { className: "controls" },
      ...fields.map(([, title, input]) => element("label", {}, title, input)),
      button({ id: "doubtful", title: "Close calls come first", onclick: () => this.#change({ sort: "margin", descending: "" }) }, "Most doubtful first"),
      element("span", { className: "buttons push" }, shown, previous, next));
    this.#parts = { tally, table, shown, previous, next };
    container.append(tally, element("section", { className: "slide-list" }, controls, table));
  }
}

const columnClasses = (key, { isNumber, tier }) => [`of-${key}`, isNumber && "number", tier && `tier-${tier}`].filter(Boolean).join(" ");
