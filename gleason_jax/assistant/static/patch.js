// An analyzed patch: its picture, and each class's map to lay over it, as a card and enlarged.
import { button, element, percent } from "./elements.js";
import { PixelSizeForm } from "./pixel-size.js";

const TINT = [0, 230, 118];
const SCALE_BARS_UM = [1000, 500, 200, 100, 50, 20, 10, 5, 2];

// One canvas pixel for each of the map's values. The browser smooths it as it stretches it over the patch.
function mapCanvas({ maps, map_extent: [width, height] }, name) {
  const rows = maps[name];
  const canvas = element("canvas", { width: rows[0].length, height: rows.length });
  const pixels = Uint8ClampedArray.from(rows.flat().flatMap((value) => [...TINT, 255 * value]));
  canvas.getContext("2d").putImageData(new ImageData(pixels, canvas.width), 0, 0);
  Object.assign(canvas.style, { width: `${100 * width}%`, height: `${100 * height}%` });
  return canvas;
}

class Picture {
  #patch;
  #zoom = 1;
  #map = element("div");
  #bar = element("span");
  choices = element("div", { className: "map-choices", role: "group", ariaLabel: "Map" });

  constructor(patch, title, src, shownClass) {
    this.#patch = patch;
    this.image = element("img", { src, alt: title, draggable: false, onload: () => this.zoom(this.#zoom) });
    this.root = element("div", { className: "picture" }, this.image, this.#map, element("div", { className: "scale-bar" }, this.#bar));
    for (const [name, p] of Object.entries(patch.result?.probabilities ?? {})) {
      const small = element("span", { className: "picture" }, element("img", { src, alt: "" }), mapCanvas(patch.result, name));
      const onclick = () => this.showMap(name === this.shownClass ? "" : name);
      this.choices.append(element("button", { value: name, onclick }, small, `${name} ${percent(p)}`));
    }
    this.showMap(shownClass);
  }

  showMap(name) {
    this.shownClass = name;
    this.#map.replaceChildren(name ? mapCanvas(this.#patch.result, name) : "");
    for (const choice of this.choices.children) choice.ariaPressed = choice.value === name;
  }

  zoom(factor) {
    this.#zoom = factor;
    const { naturalWidth, naturalHeight } = this.image;
    if (!naturalWidth) return;
    this.root.style.setProperty("--zoom", factor);
    this.root.style.setProperty("--aspect", naturalWidth / naturalHeight);
    const widthUm = naturalWidth * this.#patch.mpp;
    const barUm = SCALE_BARS_UM.find((um) => um <= widthUm / factor / 3);
    this.#bar.textContent = `${barUm} µm`;
    this.#bar.style.width = `${100 * barUm / widthUm}%`;
  }
}

function enlarge(dialog, title, picture) {
  const frame = element("div", { className: "frame", tabIndex: 0 }, picture.root);
  const zoom = element("input", { type: "range", min: 1, max: 8, step: 0.25, value: 1 });
  zoom.oninput = () => {
    const x = (frame.scrollLeft + frame.clientWidth / 2) / frame.scrollWidth;
    const y = (frame.scrollTop + frame.clientHeight / 2) / frame.scrollHeight;
    picture.zoom(zoom.valueAsNumber);
    frame.scrollTo(x * frame.scrollWidth - frame.clientWidth / 2, y * frame.scrollHeight - frame.clientHeight / 2);
  };
  // A finger scrolls by itself.
  picture.root.onpointermove = ({ pointerType, buttons, movementX, movementY }) => {
    if (pointerType === "mouse" && buttons) frame.scrollBy(-movementX, -movementY);
  };
  const close = Object.assign(button("Close", () => dialog.close()), { className: "push" });
  dialog.replaceChildren(
    element("div", { className: "controls" }, element("b", {}, title), picture.choices, element("label", {}, "Zoom", zoom), close), frame);
  dialog.showModal();
}

export function patchCard(patch, number, caseCall, view, desk) {
  const { id, result, mpp } = patch;
  const title = `Patch ${number}${result ? `: ${result.call}` : ""}`;
  const picture = new Picture(patch, title, view.pictureOf(id), "");
  picture.root.onclick = () => enlarge(view.byId("enlarged"), title, new Picture(patch, title, view.pictureOf(id), picture.shownClass));
  const showSizeForm = (isShown) => {
    size.form.hidden = !isShown;
    size.fill(mpp);
    size.field.select();
  };
  const size = new PixelSizeForm(picture.image, mpp, async (corrected) => {
    await view.send("PATCH", `/patches/${id}`, { mpp: corrected });
    showSizeForm(false);
  }, button("Cancel", () => showSizeForm(false)));
  size.form.hidden = true;
  const remove = desk.reporting(() => confirm(`Remove patch ${number}?`) && view.send("DELETE", `/patches/${id}`));
  return element("div", { className: "patch" },
    element("div", { className: "controls" },
      element("b", {}, title),
      result && result.call !== caseCall ? element("span", { className: "flag" }, "differs from the case") : "",
      element("span", { className: "push" }, button("Enlarge", picture.root.onclick), " ", button("Remove", remove))),
    picture.root,
    picture.choices,
    element("p", { className: "soft" }, patch.file_name && `${patch.file_name}, `, `${mpp} µm per pixel. `,
      Object.assign(button("Correct the pixel size", () => showSizeForm(true)), { className: "link" })),
    size.form);
}
