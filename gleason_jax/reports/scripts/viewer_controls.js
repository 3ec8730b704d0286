const SCALE_BAR_PX = 150;
const LABELS = "labels";
const VIEWER_HINT = `The model classifies cells: squares of ${CELL_UM} µm. Point at one, or tap it, for its probabilities.`;
const VIEWER_HELP = [
  ["Move", "Drag, swipe with two fingers on a trackpad, or click the slide and use the arrow keys"],
  ["Zoom", "Wheel, pinch, double click, or + and -"],
  ["F", "Fit the tissue"],
  ["T, Shift+T", "Next and previous tumor region"],
  ["H", "Hide or show the heatmap"],
];

/** The viewer's elements. It fills them, and leaves all decisions to the viewer. */
class ViewerControls {
  constructor(container) {
    const button = (name, text, title) => element("button", { type: "button", className: name, title, ariaLabel: title }, text);
    // Without `autocomplete`, a browser that goes Back would put old values in the inputs.
    const toggle = (name, ...shown) => {
      const box = element("input", { type: "checkbox", autocomplete: "off" });
      box.dataset.layer = name;
      return element("label", {}, box, ...shown, name);
    };
    const swatch = (color) => {
      const made = element("span", { className: "swatch" });
      made.style.background = color;
      return made;
    };
    this.opacity = element("input", { type: "range", className: "opacity", autocomplete: "off" });
    this.buttons = {
      hide: button("hide", "Hide", "Hide the heatmap (H)"),
      previous: button("previous-region", "‹", "Previous tumor region (Shift+T)"),
      next: button("next-region", "Next tumor ›", "Next tumor region (T)"),
      closer: button("closer", "+", "Zoom in (+)"),
      farther: button("farther", "−", "Zoom out (-)"),
      fit: button("fit", "Fit", "Fit the tissue (F)"),
      help: button("help", "?", "Gestures and keys"),
      retry: element("button", { type: "button" }, "Try again"),
    };
    const { hide, previous, next, closer, farther, fit, help, retry } = this.buttons;
    this.toolbar = element("div", { className: "controls" },
      ...CLASSES.map(({ label, color }) => toggle(label, swatch(color))), toggle(LABELS),
      element("span", { className: "buttons" }, element("label", {}, "Opacity", this.opacity), hide),
      element("span", { className: "buttons push" }, previous, next));
    this.toggles = [...this.toolbar.querySelectorAll("[data-layer]")];
    this.canvas = element("canvas", { tabIndex: 0, role: "img", ariaLabel: "The tissue, with each cell's pattern" });
    this.scale = element("div", { className: "scale" });
    this.message = element("p", { className: "message", role: "status", hidden: true });
    this.failure = element("p", { className: "failure", role: "alert", hidden: true }, "Part of the picture did not load. ", retry);
    this.help = element("dl", { hidden: true }, ...VIEWER_HELP.flatMap(([what, how]) => [element("dt", {}, what), element("dd", {}, how)]));
    help.onclick = () => (help.ariaExpanded = !(this.help.hidden = !this.help.hidden));
    this.pointed = element("p", { className: "pointed soft", ariaLive: "polite" });
    const notes = element("div", { className: "notes" }, this.message, this.failure, this.help);
    const zoom = element("div", { className: "zoom" }, closer, farther, fit, help);
    container.classList.add("viewer");
    container.append(this.toolbar, element("div", { className: "stage" }, this.canvas, notes, zoom, this.scale), this.pointed);
  }

  get settings() {
    return { hidden: this.toggles.filter((box) => !box.checked).map((box) => box.dataset.layer), opacity: Number(this.opacity.value) };
  }

  set settings({ hidden, opacity }) {
    for (const box of this.toggles) box.checked = !hidden.includes(box.dataset.layer);
    this.opacity.value = opacity;
  }

  /** The longest bar of 1, 2 or 5 times a power of ten that fits. */
  showScale(pxPerUm) {
    const power = 10 ** Math.floor(Math.log10(SCALE_BAR_PX / pxPerUm));
    const um = power * ([5, 2].find((factor) => factor * power * pxPerUm <= SCALE_BAR_PX) ?? 1);
    this.scale.style.width = `${um * pxPerUm}px`;
    this.scale.textContent = um < 1000 ? `${um} µm` : `${um / 1000} mm`;
  }

  describe(cell) {
    if (!cell) return this.pointed.replaceChildren("No cell was graded here.");
    const figures = Object.entries(cell.percents).map(([label, percent]) => `${label} ${probability(percent)}`).join(", ");
    const remarks = [`${figures}.`, cell.reason, cell.isSuspicious && "Outlined as suspicious: it looks like tumor."];
    this.pointed.replaceChildren(element("b", {}, `Called ${cell.label}`), ": ", remarks.filter(Boolean).join(" "));
  }
}
