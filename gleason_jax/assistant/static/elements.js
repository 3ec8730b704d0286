// Building the page's parts. Text is only ever added as text.
export const byId = (id) => document.getElementById(id);
export const percent = (p) => (p > 0.995 ? ">99%" : p < 0.005 ? "<1%" : `${Math.round(100 * p)}%`);
const TINT = [0, 230, 118];

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A fresh copy of a blank part of the page. It takes the blank's place, and leaves with all that was put into it.
export class Part {
  constructor(blank) {
    this.root = blank.cloneNode(true);
  }

  byId(id) {
    return this.root.querySelector(`#${id}`);
  }
}

export function showProblem(message) {
  Object.assign(byId("problem"), { textContent: message, hidden: !message });
}

// Makes an event handler that shows the action's error at the top of the page, if it is still wanted by then.
export function reporting(action, isWanted = () => true) {
  return async (event) => {
    event?.preventDefault();
    showProblem("");
    try {
      await action(event);
    } catch (error) {
      if (isWanted()) showProblem(error.message);
    }
  };
}

export function choices(name, values) {
  return values.map((value) => element("label", {},
    element("input", { type: "radio", name, value, required: true }), ` ${value}`));
}

export function bars(probabilities) {
  return Object.entries(probabilities).flatMap(([name, p]) => {
    const fill = element("i");
    fill.style.width = `${100 * p}%`;
    return [element("span", {}, name), element("span", { className: "bar" }, fill), element("span", { className: "number" }, percent(p))];
  });
}

// One canvas pixel for each of the map's values. The browser smooths it as it stretches it over the patch.
function mapCanvas(rows, [width, height]) {
  const canvas = element("canvas", { width: rows[0].length, height: rows.length });
  const pixels = Uint8ClampedArray.from(rows.flat().flatMap((value) => [...TINT, 255 * value]));
  canvas.getContext("2d").putImageData(new ImageData(pixels, canvas.width), 0, 0);
  Object.assign(canvas.style, { width: `${100 * width}%`, height: `${100 * height}%` });
  return canvas;
}

export function patchCard(patch, number, src, caseCall, onRemove) {
  const panel = (caption, className, ...layers) => element("figure", { className },
    element("div", { className: "picture" }, element("img", { src, alt: `Patch ${number}` }), ...layers),
    element("figcaption", {}, caption));
  const { result } = patch;
  const maps = Object.entries(result?.maps ?? {}).map(([name, rows]) => panel(
    `${name} ${percent(result.probabilities[name])}`, name === result.call ? "lead" : "", mapCanvas(rows, result.map_extent)));
  const isOdd = result && result.call !== caseCall;
  return element("div", { className: "patch" },
    element("div", { className: "controls" },
      element("b", {}, `Patch ${number}${result ? `: ${result.call}` : ""}`),
      isOdd ? element("span", { className: "flag" }, "differs from the case") : "",
      element("button", { className: "push", onclick: onRemove }, "Remove")),
    element("div", { className: "panels" }, panel(`${patch.mpp} µm per pixel`, ""), ...maps));
}
