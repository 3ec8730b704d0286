const NO_CELL = 255;
// Smaller cells would be all outline.
const SMALLEST_OUTLINED_PX = 7;
const FAR_CELL_PX = 16;
const FILM_STRENGTH = 0.65;
const PLAIN_TISSUE = "#e2b4d2";

const bytesOf = (base64) => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));

/** The heatmap, as `viewer_data.py` gives it. Classes and reasons are decided there; this only shows them. */
class Cells {
  #sheets = new Map();

  constructor(data, classes) {
    Object.assign(this, { origin: data.origin_px, pitch: data.pitch_px, counts: data.counts, reasons: data.reasons });
    this.classes = classes;
    this.calls = bytesOf(data.calls);
    this.percents = bytesOf(data.percents);
    let graded = 0;
    this.numbers = Int32Array.from(this.calls, (call) => (call === NO_CELL ? -1 : graded++));
    this.suspicious = data.suspicious;
    this.suspiciousPlaces = new Set(data.suspicious.map(([column, row]) => this.#place(column, row)));
  }

  #place(column, row) {
    return column >= 0 && column < this.counts[0] && row >= 0 && row < this.counts[1] ? row * this.counts[0] + column : -1;
  }

  #classOf(column, row) {
    const call = this.calls[this.#place(column, row)] ?? NO_CELL;
    return call === NO_CELL ? -1 : Math.floor(call / this.classes.length);
  }

  #box(column, row, columns = 1, rows = 1) {
    const [width, height] = this.pitch;
    return [this.origin[0] + column * width, this.origin[1] + row * height, columns * width, rows * height];
  }

  at(x, y) {
    const [column, row] = [x, y].map((value, axis) => Math.floor((value - this.origin[axis]) / this.pitch[axis]));
    if (this.#classOf(column, row) < 0) return null;
    const place = this.#place(column, row);
    const start = this.numbers[place] * this.classes.length;
    return {
      label: this.classes[this.#classOf(column, row)].label,
      percents: Object.fromEntries(this.classes.map(({ label }, n) => [label, this.percents[start + n]])),
      reason: this.reasons[this.calls[place]],
      isSuspicious: this.suspiciousPlaces.has(place),
      box: this.#box(column, row),
    };
  }

  /**
   * `colors` has an entry for each class, which is null if it is hidden. From afar the cells are painted over, so
   * that no focus is missed. Closer up the paint gives way to a thinner film, which keeps nuclei dark.
   */
  tint(pen, camera, colors, opacity) {
    const closeness = clamp(Math.log2(this.#cellPx(camera) / FAR_CELL_PX) / 2, 0, 1);
    this.#fill(pen, camera, colors, opacity * (1 - closeness), "source-over");
    this.#fill(pen, camera, colors, opacity * closeness * FILM_STRENGTH, "multiply");
  }

  /** Stands in for the pixels where there are none. */
  fillPlain(pen, camera) {
    this.#fill(pen, camera, this.classes.map(() => PLAIN_TISSUE), 1, "source-over");
  }

  #cellPx(camera) {
    return this.pitch[0] * camera.mpp[0] * camera.scale;
  }

  #fill(pen, camera, colors, globalAlpha, globalCompositeOperation) {
    const [[left, right], [top, bottom]] = gridUnder(camera.box, this.origin, this.pitch, this.counts);
    if (left === right || top === bottom || !globalAlpha) return;
    const part = [left, top, right - left, bottom - top];
    pen.save();
    Object.assign(pen, { globalAlpha, globalCompositeOperation, imageSmoothingEnabled: false });
    pen.drawImage(this.#sheet(colors), ...part, ...camera.deviceBox(this.#box(...part)));
    pen.restore();
  }

  outline(pen, camera, colors, opacity) {
    if (this.#cellPx(camera) < SMALLEST_OUTLINED_PX) return;
    const [[left, right], [top, bottom]] = gridUnder(camera.box, this.origin, this.pitch, this.counts);
    const paths = colors.map(() => new Path2D());
    for (let row = top; row < bottom; row++) {
      for (let column = left; column < right; column++) {
        const own = this.#classOf(column, row);
        if (colors[own]) this.#addEdges(paths[own], camera, column, row, (x, y) => this.#classOf(x, y) === own);
      }
    }
    pen.save();
    Object.assign(pen, { globalAlpha: opacity, lineWidth: 1.5 * devicePixelRatio });
    paths.forEach((path, n) => colors[n] && Object.assign(pen, { strokeStyle: colors[n] }).stroke(path));
    pen.restore();
  }

  outlineSuspicious(pen, camera) {
    const path = new Path2D();
    const isInside = (x, y) => this.suspiciousPlaces.has(this.#place(x, y));
    for (const [column, row] of this.suspicious) this.#addEdges(path, camera, column, row, isInside);
    Object.assign(pen, { strokeStyle: "#d55e00", lineWidth: 2 * devicePixelRatio }).stroke(path);
  }

  #addEdges(path, camera, column, row, isInside) {
    const open = [[0, -1], [1, 0], [0, 1], [-1, 0]].map(([right, down]) => !isInside(column + right, row + down));
    if (!open.includes(true)) return;
    const [x, y, width, height] = camera.deviceBox(this.#box(column, row));
    path.moveTo(x, y);
    [[x + width, y], [x + width, y + height], [x, y + height], [x, y]].forEach(
      (corner, side) => (open[side] ? path.lineTo(...corner) : path.moveTo(...corner)));
  }

  /** A picture with one pixel for each cell, so that a frame costs the same however many there are. */
  #sheet(colors) {
    if (!this.#sheets.has(String(colors))) {
      const sheet = element("canvas", { width: this.counts[0], height: this.counts[1] });
      const pixels = new ImageData(...this.counts);
      const rgba = colors.map((color) => color && [1, 3, 5].map((at) => parseInt(color.slice(at, at + 2), 16)).concat(255));
      this.calls.forEach((call, place) => {
        const color = rgba[Math.floor(call / this.classes.length)];
        if (color) pixels.data.set(color, 4 * place);
      });
      sheet.getContext("2d").putImageData(pixels, 0, 0);
      this.#sheets.set(String(colors), sheet);
    }
    return this.#sheets.get(String(colors));
  }
}
