"use strict";
// Only one page of rows is ever in the document, so the cohort's size hardly matters.
const PAGE_ROWS = 100;
const byId = (id) => document.getElementById(id);
const { slides, grades } = JSON.parse(byId("data").textContent);
const outcomes = [...grades, "no_tissue", "other_stain", "failed"];
const outcome = (slide) => slide.grade ?? slide.status;
const words = (name) => name.replaceAll("_", " ");
const collator = new Intl.Collator(undefined, { numeric: true });

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function badge(name) {
  const made = element("span", { className: "grade" }, words(name));
  made.dataset.grade = name;
  return made;
}

const fileName = (slide) => slide.slide.split(/[\\/]/).pop();
const nameCounts = new Map();
for (const slide of slides) nameCounts.set(fileName(slide), (nameCounts.get(fileName(slide)) ?? 0) + 1);
const shortName = (slide) => (nameCounts.get(fileName(slide)) > 1 ? slide.slide : fileName(slide));

const number = (title, key, digits, hint) => ({
  title, hint, isNumber: true, value: (slide) => slide[key], show: (slide) => slide[key]?.toFixed(digits) ?? "",
});
const columns = {
  slide: {
    title: "Slide",
    value: shortName,
    show: (slide) => element(slide.page ? "a" : "span", { href: slide.page, title: slide.slide }, shortName(slide)),
  },
  case: {
    title: "Case",
    value: (slide) => slide.case || null,
    show: (slide) => (slide.case ? element("a", { href: slide.case_page }, slide.case) : ""),
  },
  grade: {
    title: "Grade",
    value: (slide) => (slide.grade ? grades.indexOf(slide.grade) : null),
    show: (slide) => badge(outcome(slide)),
  },
  score: { title: "Score", value: (slide) => slide.grade_group ?? null, show: (slide) => slide.gleason_score ?? "" },
  flags: {
    title: "Flags",
    value: (slide) => Object.keys(slide.flags).length,
    show: (slide) => element("span", { className: "soft" }, slide.message, ...Object.entries(slide.flags).map(
      ([flag, reason]) => element("span", { className: "flag", title: reason }, words(flag)))),
  },
  p: number("Probability", "p", 2, "Of this grade"),
  margin: number("Lead", "margin", 2, "Over the next likeliest grade"),
  piece: {
    title: "Highest piece",
    hint: "The highest grade that a piece of tissue gets alone. A fragment can be above its core",
    value: (slide) => (slide.highest_piece_grade ? grades.indexOf(slide.highest_piece_grade) : null),
    show: (slide) => slide.highest_piece_grade ?? "",
  },
  tissue: number("Tissue mm²", "tissue_mm2", 1),
  tumor: number("Tumor %", "tumor_pct", 0, "Of the tissue"),
  gp4: number("GP4 %", "gp4_pct", 0, "Of the tumor"),
  gp5: number("GP5 %", "gp5_pct", 0, "Of the tumor"),
};

// The state lives in the address, so that Back from a slide's page returns to the same rows.
const state = { text: "", case: "", flag: "", outcome: "", sort: "", descending: "", page: "0" };
Object.assign(state, Object.fromEntries(new URLSearchParams(location.hash.slice(1))));

function change(changes) {
  Object.assign(state, { page: "0" }, changes);
  history.replaceState(null, "", "#" + new URLSearchParams(Object.entries(state).filter(([, value]) => value)));
  render();
}

function matches(slide) {
  const has = (text, part) => text.toLowerCase().includes(part.trim().toLowerCase());
  const flags = Object.keys(slide.flags);
  return has(slide.slide, state.text) && has(slide.case, state.case)
    && (!state.flag || (state.flag === "any" ? flags.length > 0 : flags.includes(state.flag)));
}

function sorted(rows) {
  if (!Object.hasOwn(columns, state.sort)) return rows;
  const sign = state.descending ? -1 : 1;
  const compare = (a, b) => (typeof a === "string" ? collator.compare(a, b) : a - b);
  // Rows without a value come last in either direction.
  return rows.map((row) => [columns[state.sort].value(row), row])
    .sort(([a], [b]) => (a === null || b === null ? (a === null) - (b === null) : sign * compare(a, b)))
    .map(([, row]) => row);
}

function render() {
  const matching = slides.filter(matches);
  const rows = sorted(matching.filter((slide) => !state.outcome || outcome(slide) === state.outcome));
  const start = PAGE_ROWS * (Number(state.page) || 0);
  const shown = rows.slice(start, start + PAGE_ROWS);
  for (const button of byId("tally").children) {
    button.firstChild.textContent = matching.filter((slide) => outcome(slide) === button.value).length.toLocaleString("en");
    button.ariaPressed = button.value === state.outcome;
  }
  for (const heading of byId("slides").tHead.rows[0].cells) {
    heading.ariaSort = heading.firstChild.value !== state.sort ? null : state.descending ? "descending" : "ascending";
  }
  byId("slides").tBodies[0].replaceChildren(...shown.map((slide) => element("tr", {}, ...Object.values(columns).map(
    (column) => element("td", { className: column.isNumber ? "number" : "" }, column.show(slide))))));
  const [first, last, all] = [start + 1, start + shown.length, rows.length].map((n) => n.toLocaleString("en"));
  byId("shown").textContent = shown.length ? `${first} to ${last} of ${all}` : "No slide matches";
  byId("previous").disabled = start === 0;
  byId("next").disabled = start + PAGE_ROWS >= rows.length;
}

const present = new Set(slides.map(outcome));
for (const value of outcomes.filter((name) => grades.includes(name) || present.has(name))) {
  const onclick = () => change({ outcome: state.outcome === value ? "" : value });
  byId("tally").append(element("button", { value, onclick }, element("b", {}), badge(value)));
}
for (const [value, column] of Object.entries(columns)) {
  const onclick = () => change({ sort: value, descending: state.sort === value && !state.descending ? "1" : "" });
  const button = element("button", { value, onclick, title: column.hint ?? "" }, column.title);
  byId("slides").tHead.rows[0].append(element("th", { className: column.isNumber ? "number" : "" }, button));
}
for (const value of [...new Set(slides.flatMap((slide) => Object.keys(slide.flags)))].sort()) {
  byId("flag").append(element("option", { value }, words(value)));
}
for (const name of ["text", "case", "flag"]) {
  byId(name).value = state[name];
  byId(name).oninput = () => change({ [name]: byId(name).value });
}
byId("doubtful").onclick = () => change({ sort: "margin", descending: "" });
byId("previous").onclick = () => change({ page: String(Number(state.page) - 1) });
byId("next").onclick = () => change({ page: String(Number(state.page) + 1) });
render();
