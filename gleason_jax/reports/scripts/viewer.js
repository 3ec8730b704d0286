const GLIDE_MS = 140;
const FIT_MARGIN_PX = 20;
const ARROWS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

/**
 * A slide under its heatmap, on a canvas. All coordinates are level-0 pixels, and a box is [x, y, width, height].
 * Events: "sharp", "tileerror" {url}, "tap" {x, y, region}, "drawn" {ring}, "settings".
 */
class SlideViewer extends EventTarget {
  #controls;
  #pictures = new Pictures((url, picture) => this.#onPicture(url, picture));
  #settings;
  #slide = {};
  #tissue = new Tissue({});
  #cells = null;
  #nextSlide = null;
  // The view on the screen glides to the goal. Tiles are fetched for the goal alone.
  #camera = new Camera();
  #goal = new Camera();
  #glide = null;
  #isFitted = true;
  #isBare = false;
  #isDrawing = false;
  #frame = 0;
  #stop = -1;
  #regions = [];
  #stroke = null;
  #pointedCell = null;

  constructor(container) {
    super();
    const { canvas, toolbar, buttons, toggles, opacity } = (this.#controls = new ViewerControls(container));
    this.toolbar = toolbar;
    this.#controls.settings = this.#settings = storedSettings();
    for (const input of [...toggles, opacity]) {
      input.oninput = () => {
        this.settings = { ...this.#controls.settings, changed: Date.now() };
        this.#setBare(false);
      };
    }
    buttons.hide.onclick = () => this.#setBare(!this.#isBare);
    buttons.previous.onclick = () => this.nextRegion(-1);
    buttons.next.onclick = () => this.nextRegion(1);
    buttons.closer.onclick = () => this.zoom(2);
    buttons.farther.onclick = () => this.zoom(0.5);
    buttons.fit.onclick = () => this.fit();
    buttons.retry.onclick = () => {
      this.#pictures.forgetFailures();
      this.#redraw();
    };
    listenForGestures(canvas, {
      pan: (right, down) => this.#moveTo(this.#camera.panned(right, down), false),
      zoom: (factor, around, glides) => this.#zoom(factor, around, glides),
      hover: (point) => this.#point(point),
      tap: (point) => this.#tap(point),
      startStroke: (point) => Boolean((this.#stroke = this.#isDrawing ? [this.#camera.toSlide(...point)] : null)),
      extendStroke: (point) => this.#extendStroke(point),
      endStroke: () => this.#endStroke(true),
      cancelStroke: () => this.#endStroke(false),
    });
    document.addEventListener("keydown", (event) => this.#onKey(event));
    new ResizeObserver(() => this.#resize()).observe(canvas);
    this.#watchDensity();
    this.open({});
  }

  /** `slide` is what `viewer_data` gives, with `picture`, `tiles` and `message`. Any part may be missing. */
  open(slide) {
    this.#slide = slide;
    this.#tissue = new Tissue(slide);
    this.#cells = slide.cells ? new Cells(slide.cells, CLASSES) : null;
    [this.#nextSlide, this.#stroke, this.#stop, this.#regions] = [null, null, -1, []];
    const { buttons, scale, canvas } = this.#controls;
    buttons.next.disabled = buttons.previous.disabled = !slide.stops?.length;
    scale.hidden = !slide.mpp || !homeOf(slide);
    this.say(slide.message ?? "");
    // Left on, the next slide would seem to have no tumor.
    this.#setBare(false);
    this.#point(null);
    this.#pictures.forgetFailures();
    this.#goal = this.#goal.with({ mpp: slide.mpp ?? [1, 1], width: canvas.clientWidth, height: canvas.clientHeight });
    this.fit(false);
    this.#pictures.want(this.#tissue.urlsFor(this.#goal));
  }

  /** Fetches another slide's first view whenever this one is sharp. */
  preload(slide) {
    this.#nextSlide = slide;
    this.#redraw();
  }

  say(text) {
    Object.assign(this.#controls.message, { textContent: text, hidden: !text });
  }

  focus() {
    this.#controls.canvas.focus({ preventScroll: true });
  }

  get settings() {
    return this.#settings;
  }

  /** Of two pages' settings, those that were changed last hold. */
  set settings(settings) {
    if (settings.changed < this.#settings.changed) return;
    storeSettings((this.#controls.settings = this.#settings = settings));
    this.#emit("settings");
    this.#redraw();
  }

  get view() {
    return this.#goal.box;
  }

  set view(box) {
    this.#moveTo(this.#goal.showing(box), false);
  }

  get drawing() {
    return this.#isDrawing;
  }

  set drawing(isDrawing) {
    this.#isDrawing = this.#controls.canvas.classList.toggle("drawing", Boolean(isDrawing));
    this.#endStroke(false);
  }

  /** How many pictures are in memory. */
  get heldPictures() {
    return this.#pictures.count;
  }

  fit(glides = true) {
    this.#moveTo(firstView(this.#slide, this.#goal), glides);
    this.#isFitted = true;
  }

  show(box) {
    this.#moveTo(this.#goal.showing(box, FIT_MARGIN_PX), true);
  }

  zoom(factor) {
    this.#zoom(factor, [this.#goal.width / 2, this.#goal.height / 2], true);
  }

  nextRegion(direction = 1) {
    const { stops } = this.#slide;
    if (!stops?.length) return this.#controls.pointed.replaceChildren("The model found no tumor region on this slide.");
    this.#stop = (Math.max(this.#stop, direction < 0 ? 0 : -1) + direction + stops.length) % stops.length;
    this.show(stops[this.#stop].box);
    this.#pointedCell = null;
    this.#controls.pointed.replaceChildren(stops[this.#stop].text);
  }

  toSlide(clientX, clientY) {
    const { left, top } = this.#controls.canvas.getBoundingClientRect();
    return this.#camera.toSlide(clientX - left, clientY - top);
  }

  toClient(x, y) {
    const { left, top } = this.#controls.canvas.getBoundingClientRect();
    return this.#camera.toStage(x, y).map((value, axis) => value + [left, top][axis]);
  }

  cellAt(x, y) {
    return this.#cells?.at(x, y) ?? null;
  }

  /** Each is {rings, color, label, selected}. */
  setRegions(regions) {
    this.#regions = regions;
    this.#redraw();
  }

  regionAt(x, y) {
    return this.#regions.findLast(({ rings }) => encloses(rings, x, y)) ?? null;
  }

  #emit(type, detail) {
    this.dispatchEvent(new CustomEvent(type, { detail }));
  }

  #zoom(factor, around, glides) {
    const from = glides ? this.#goal : this.#camera;
    this.#moveTo(from.scaled(clamp(from.scale * factor, ...scaleRange(this.#slide, from)), around), glides);
  }

  #moveTo(camera, glides) {
    this.#isFitted = false;
    this.#goal = withinSlide(this.#slide, camera);
    const isCalm = matchMedia("(prefers-reduced-motion: reduce)").matches;
    this.#glide = glides && !isCalm ? { from: this.#camera, since: performance.now() } : null;
    if (!this.#glide) this.#camera = this.#goal;
    this.#redraw();
  }

  #resize() {
    const { clientWidth: width, clientHeight: height } = this.#controls.canvas;
    this.#camera = this.#goal = this.#goal.with({ width, height });
    this.#glide = null;
    if (this.#isFitted) this.fit(false);
    // At once, or the old picture would be stretched for a frame.
    this.#draw();
  }

  /** A window that moves to another screen keeps its size in CSS pixels. */
  #watchDensity() {
    matchMedia(`(resolution: ${devicePixelRatio}dppx)`).addEventListener("change", () => {
      this.#redraw();
      this.#watchDensity();
    }, { once: true });
  }

  #setBare(isBare) {
    this.#controls.buttons.hide.ariaPressed = this.#isBare = isBare;
    this.#redraw();
  }

  #point(point) {
    const cell = point && this.cellAt(...this.#camera.toSlide(...point));
    const isSame = String(cell?.box) === String(this.#pointedCell?.box);
    if (cell && isSame) return;
    this.#pointedCell = cell;
    if (point && this.#cells) this.#controls.describe(cell);
    else this.#controls.pointed.replaceChildren(this.#cells ? VIEWER_HINT : "");
    if (!isSame) this.#redraw();
  }

  #tap(point) {
    const [x, y] = this.#camera.toSlide(...point);
    this.#point(point);
    this.#emit("tap", { x, y, region: this.regionAt(x, y) });
  }

  #extendStroke(point) {
    if (!this.#stroke || distanceBetween(this.#camera.toStage(...this.#stroke.at(-1)), point) < 3) return;
    this.#stroke.push(this.#camera.toSlide(...point));
    this.#redraw();
  }

  #endStroke(isKept) {
    const ring = this.#stroke;
    this.#stroke = null;
    this.#redraw();
    if (isKept && ring?.length >= 3) this.#emit("drawn", { ring });
  }

  #onKey(event) {
    const { canvas } = this.#controls;
    const isTyping = event.target.closest?.("textarea, select, [contenteditable], dialog, input:not([type=checkbox], [type=radio], [type=range])");
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented || !canvas.clientWidth) return;
    const action = {
      "+": () => this.zoom(2),
      "=": () => this.zoom(2),
      "-": () => this.zoom(0.5),
      f: () => this.fit(),
      t: () => this.nextRegion(event.shiftKey ? -1 : 1),
      h: () => this.#setBare(!this.#isBare),
      escape: this.#stroke && (() => this.#endStroke(false)),
    }[event.key?.toLowerCase()];
    // The arrows are needed to scroll a long page, and by a slider.
    const isPageStill = document.documentElement.scrollHeight <= innerHeight && !event.target.matches?.("[type=radio], [type=range]");
    if (action) action();
    else if (event.key in ARROWS && (event.target === canvas || isPageStill)) this.#nudge(...ARROWS[event.key]);
    else return;
    event.preventDefault();
  }

  /** Without a pointer, the cell that is described is the one in the middle. */
  #nudge(right, down) {
    const step = Math.min(this.#goal.width, this.#goal.height) / 4;
    this.#moveTo(this.#goal.panned(right * step, down * step), true);
    this.#point(this.#camera.toStage(this.#goal.x, this.#goal.y));
  }

  #onPicture(url, picture) {
    if (!picture && this.#tissue.urlsFor(this.#goal).includes(url)) this.#emit("tileerror", { url });
    this.#redraw();
  }

  #redraw() {
    this.#controls.canvas.dataset.sharp = false;
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      this.#draw();
    });
  }

  #draw() {
    if (!this.#goal.width || !this.#goal.height) return;
    if (this.#glide) {
      const done = Math.min((performance.now() - this.#glide.since) / GLIDE_MS, 1);
      this.#camera = done < 1 ? this.#glide.from.toward(this.#goal, 1 - (1 - done) ** 2) : this.#goal;
      if (done === 1) this.#glide = null;
    }
    const needed = this.#tissue.urlsFor(this.#goal);
    const isLoaded = needed.every((url) => this.#pictures.get(url) !== undefined);
    const next = isLoaded && this.#nextSlide;
    this.#pictures.want(next ? [...needed, ...new Tissue(next).urlsFor(firstView(next, this.#goal))] : needed);
    this.#paint();
    const { canvas, failure } = this.#controls;
    failure.hidden = !needed.some((url) => this.#pictures.get(url) === null);
    this.#controls.showScale(this.#camera.scale);
    if (this.#glide) return this.#redraw();
    canvas.dataset.sharp = isLoaded && failure.hidden;
    if (isLoaded && failure.hidden) this.#emit("sharp");
  }

  #paint() {
    const [{ canvas }, camera, cells, { hidden, opacity }] = [this.#controls, this.#camera, this.#cells, this.#settings];
    const [width, height] = [camera.width, camera.height].map((side) => Math.round(side * devicePixelRatio));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const pen = canvas.getContext("2d", { alpha: false });
    Object.assign(pen, { fillStyle: "white" }).fillRect(0, 0, width, height);
    if (!this.#slide.picture && !this.#slide.tiles) cells?.fillPlain(pen, camera);
    this.#tissue.draw(pen, camera, this.#pictures);
    if (!this.#isBare) {
      const colors = CLASSES.map(({ label, color }) => (hidden.includes(label) ? null : color));
      cells?.tint(pen, camera, colors, opacity / 100);
      cells?.outline(pen, camera, colors, Math.min(opacity / 15, 1));
      if (!hidden.includes(LABELS)) for (const label of this.#slide.labels ?? []) drawLabel(pen, camera, label);
      cells?.outlineSuspicious(pen, camera);
      if (this.#pointedCell) drawBox(pen, camera, this.#pointedCell.box, 1);
    }
    for (const region of this.#regions) drawRegion(pen, camera, region);
    if (this.#stroke) drawRegion(pen, camera, { rings: [this.#stroke] }, false);
  }
}

/** What "Fit" shows: the tissue, or else the whole slide. */
const homeOf = (slide) => slide.box ?? (slide.tiles && [0, 0, ...slide.tiles.size_px]);
const extentOf = (slide) => (slide.tiles ? [0, 0, ...slide.tiles.size_px] : slide.box ?? [0, 0, 1, 1]);

function firstView(slide, stage) {
  return withinSlide(slide, stage.with({ mpp: slide.mpp ?? [1, 1] }).showing(homeOf(slide) ?? [0, 0, 1, 1], FIT_MARGIN_PX));
}

/** From half the whole slide's size, to where the finest pixels are doubled or a µm takes two of the screen's. */
function scaleRange(slide, camera) {
  const finestUm = slide.tiles ? slide.tiles.steps[0][0] * camera.mpp[0] : Infinity;
  const closest = Math.max(2 / finestUm, 2);
  return [Math.min(camera.showing(extentOf(slide)).scale / 2, closest), closest];
}

function withinSlide(slide, camera) {
  const [x, y, width, height] = extentOf(slide);
  const scale = clamp(camera.scale, ...scaleRange(slide, camera));
  return camera.with({ x: clamp(camera.x, x, x + width), y: clamp(camera.y, y, y + height), scale });
}
