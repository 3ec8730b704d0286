"use strict";
// The picture's unit is one cell.
const byId = (id) => document.getElementById(id);
const viewer = byId("viewer");
const view = viewer.viewBox.baseVal;
const whole = { x: view.x, y: view.y, width: view.width, height: view.height };
const classes = viewer.dataset.classes.split(",");
const percentages = atob(viewer.dataset.percentages);
const SCALE_BARS_MM = [10, 5, 2, 1, 0.5, 0.2, 0.1, 0.05];

const pointAt = (event) => new DOMPoint(event.clientX, event.clientY).matrixTransform(viewer.getScreenCTM().inverse());

function show(box) {
  Object.assign(view, box);
  const cellPx = viewer.getScreenCTM().a;
  const mmPx = (cellPx * 1000) / viewer.dataset.cellUm;
  const mm = SCALE_BARS_MM.find((length) => length * mmPx <= 170) ?? SCALE_BARS_MM.at(-1);
  byId("scale").style.width = `${mm * mmPx}px`;
  byId("scale").textContent = `${mm} mm`;
  viewer.style.setProperty("--label", `${13 / cellPx}px`);
}

function zoom(factor, center = { x: view.x + view.width / 2, y: view.y + view.height / 2 }) {
  const side = Math.max(view.width, view.height);
  const shrink = Math.min(Math.max(side / factor, 3), 2 * Math.max(whole.width, whole.height)) / side;
  show({
    x: center.x - (center.x - view.x) * shrink,
    y: center.y - (center.y - view.y) * shrink,
    width: view.width * shrink,
    height: view.height * shrink,
  });
}

function describe(point) {
  const [column, row] = [Math.floor(point.x) - whole.x, Math.floor(point.y) - whole.y];
  const isInside = column >= 0 && column < whole.width && row >= 0 && row < whole.height;
  const values = classes.map((_, n) => isInside && percentages.charCodeAt((row * whole.width + column) * classes.length + n));
  byId("pointed").textContent = values.some(Boolean) ? classes.map((name, n) => `${name} ${values[n]}%`).join(", ") : "No tissue here";
}

let grabbed = null;
viewer.onpointerdown = (event) => {
  grabbed = pointAt(event);
  viewer.setPointerCapture(event.pointerId);
};
viewer.onlostpointercapture = () => (grabbed = null);
viewer.onpointermove = (event) => {
  const point = pointAt(event);
  if (grabbed) show({ x: view.x + grabbed.x - point.x, y: view.y + grabbed.y - point.y });
  else describe(point);
};
viewer.addEventListener("wheel", (event) => {
  event.preventDefault();
  zoom(event.deltaY < 0 ? 1.2 : 1 / 1.2, pointAt(event));
}, { passive: false });
byId("closer").onclick = () => zoom(1.5);
byId("farther").onclick = () => zoom(1 / 1.5);
byId("fit").onclick = () => show(whole);
new ResizeObserver(() => show({})).observe(viewer);

function applyControls() {
  const opacity = byId("opacity").value / 100;
  byId("overlay").setAttribute("fill-opacity", opacity);
  byId("overlay").setAttribute("stroke-opacity", Math.min(1, 2 * opacity));
  for (const toggle of document.querySelectorAll("[data-layer]")) {
    byId(`layer-${toggle.dataset.layer}`).style.display = toggle.checked ? "" : "none";
  }
}
document.querySelector(".controls").oninput = applyControls;
// A browser restores the controls when it comes back to the page.
window.onpageshow = applyControls;
applyControls();
