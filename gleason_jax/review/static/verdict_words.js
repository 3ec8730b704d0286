// How a verdict reads, in the list and beside the slide.
const { element } = Page;

export const SCORES = ["benign", "3+3", "3+4", "4+3", "4+4", "3+5", "5+3", "4+5", "5+4", "5+5", "undecided"];
export const isEmpty = ({ score, note, regions }) => !score && !note && !regions.length;
export const when = (verdict) => new Date(1000 * verdict.time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const callText = ({ score, status }) => score ?? status.replaceAll("_", " ");
export const counted = (count, thing) => `${count.toLocaleString("en")} ${thing}${count === 1 ? "" : "s"}`;

export function readersDisagree(verdicts) {
  return new Set(verdicts.map((one) => one.counted_score).filter((score) => score && score !== "undecided")).size > 1;
}

export const chip = (text, kind = "") => element("span", { className: `flag ${kind}` }, text);

/** What is worth knowing of one verdict at a glance. */
export function chipsOf(verdict) {
  if (verdict.is_of_other_file) return [chip("of an earlier file")];
  if (!verdict.counted_score) return [chip("unfinished")];
  const difference = { "other score": "differs" }[verdict.difference] ?? verdict.difference;
  return [
    difference && chip(difference, difference === "missed cancer" ? "alarm" : ""),
    !difference && verdict.action === "confirmed" && chip("confirmed", "calm"),
    verdict.has_model_changed && chip("model changed"),
  ].filter(Boolean);
}
