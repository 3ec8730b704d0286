// Relabelling regions: by drawing around tissue, or by clicking one of the model's regions.
import { byId, request } from "./requests.js";

const { element } = Page;
const LABELS = { 0: "non-tumor", 3: "GP3", 4: "GP4", 5: "GP5" };
// Shown with its surroundings, a region fills this share of the view.
const SHOWN_SHARE = 0.6;

export class RegionTools {
  #slide = null;
  #own = [];
  #others = [];
  #pen = "GP3";
  #viewer;
  #onChange;

  /** `onChange` gets the reader's regions, each as {label, rings}. */
  constructor(viewer, onChange) {
    [this.#viewer, this.#onChange] = [viewer, onChange];
    byId("draw").onclick = () => this.#setDrawing(!viewer.drawing);
    viewer.addEventListener("drawn", ({ detail }) => this.#add([detail.ring.map((point) => point.map((px) => Math.round(10 * px) / 10))]));
    viewer.addEventListener("tap", ({ detail }) => viewer.drawing && this.#relabelAt(detail));
  }

  open(slide) {
    [this.#slide, this.#own, this.#others] = [slide, [], []];
    // Left on, the next slide's score would be typed into the pens.
    this.#setDrawing(false);
    if (slide) byId("draw").disabled = !slide.tiles && !slide.viewer.box;
  }

  set own(regions) {
    this.#own = regions;
    const replaced = (number, ...by) => this.#onChange(this.#own.toSpliced(number, 1, ...by));
    byId("regions").replaceChildren(...regions.map((region, number) => element("li", {},
      this.#swatch(region.label),
      element("select", { ariaLabel: `Label of region ${number + 1}`, onchange: ({ target }) => replaced(number, { ...region, label: target.value }) },
        ...Object.values(LABELS).map((label) => element("option", { selected: label === region.label }, label))),
      element("button", { className: "push", onclick: () => this.#viewer.show(boxAround(region.rings)) }, "Show"),
      element("button", { onclick: () => replaced(number) }, "Remove"))));
    this.#outline();
  }

  set others(verdicts) {
    this.#others = verdicts.flatMap(({ reader, regions }) => regions.map((region) => ({ ...region, reader })));
    this.#outline();
  }

  actionFor(key) {
    if (key === "r") return () => byId("draw").click();
    if (!this.#viewer.drawing) return null;
    if (key === "escape") return () => this.#setDrawing(false);
    return LABELS[key] && (() => this.#choosePen(LABELS[key]));
  }

  #setDrawing(isDrawing) {
    this.#viewer.drawing = byId("draw").ariaPressed = isDrawing;
    byId("drawing").hidden = !isDrawing;
    if (isDrawing) this.#choosePen(this.#pen);
  }

  #choosePen(chosen) {
    this.#pen = chosen;
    byId("pens").replaceChildren(...Object.entries(LABELS).map(([key, label]) => element("button",
      { value: label, title: `Key ${key}`, ariaPressed: label === chosen, onclick: () => this.#choosePen(label) }, this.#swatch(label), label)));
  }

  #swatch(label) {
    const swatch = element("span", { className: "swatch" });
    swatch.style.background = this.#slide.colors[label];
    return swatch;
  }

  #add(rings, label = this.#pen) {
    if (!this.#slide) return;
    // A double click finds one region twice.
    this.#onChange([...this.#own.filter((region) => String(region.rings) !== String(rings)), { label, rings }]);
  }

  async #relabelAt({ x, y, region }) {
    const [slide, label] = [this.#slide, this.#pen];
    if (region && !region.reader) return this.#add(region.rings);
    try {
      const { rings } = await request("GET", `slides/${slide.key}/region?x=${x}&y=${y}`);
      if (rings.length && this.#slide === slide) this.#add(rings, label);
    } catch (error) {
      this.#viewer.say(error.message);
    }
  }

  /** The smallest comes last, since it wins where regions overlap. */
  #outline() {
    const area = ({ rings }) => boxAround(rings).slice(2).reduce((width, height) => width * height);
    this.#viewer.setRegions([...this.#others, ...this.#own.toSorted((a, b) => area(b) - area(a))].map((region) => ({
      ...region, color: this.#slide.colors[region.label], label: region.reader ? `${region.label} (${region.reader})` : region.label,
    })));
  }
}

function boxAround(rings) {
  const [[left, width], [top, height]] = [0, 1].map((axis) => {
    const values = rings.flat().map((point) => point[axis]);
    const [low, high] = [Math.min, Math.max].map((extreme) => values.reduce((a, b) => extreme(a, b)));
    const side = Math.max(high - low, 1) / SHOWN_SHARE;
    return [(low + high - side) / 2, side];
  });
  return [left, top, width, height];
}
