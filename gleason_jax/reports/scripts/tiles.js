// A decoded tile takes 1 MB. More are kept only if the view itself needs more.
const KEPT_PICTURES = 192;
// A browser opens six connections to a server, and the page needs one for all else.
const LOADS_AT_ONCE = 5;
// A level serves until one of its pixels covers this many of the screen's.
const SHARP_ENOUGH = 1.25;

/** Pictures by their address. Only what is wanted now is loaded, and what was wanted longest ago is forgotten first. */
class Pictures {
  #settled = new Map();
  #loading = new Map();
  #wanted = [];
  #onSettled;

  constructor(onSettled) {
    this.#onSettled = onSettled;
  }

  get count() {
    return this.#settled.size;
  }

  /** The picture, or null if it failed, or undefined if that is not known yet. */
  get(url) {
    return this.#settled.get(url);
  }

  /** The most urgent comes first. */
  want(urls) {
    this.#wanted = urls;
    // Or the slow tiles of a view that was left would hold up this one.
    for (const [url, image] of this.#loading) {
      if (!urls.includes(url) && this.#loading.delete(url)) image.removeAttribute("src");
    }
    for (const url of urls) {
      const picture = this.#settled.get(url);
      if (this.#settled.delete(url)) this.#settled.set(url, picture);
    }
    this.#load();
  }

  forgetFailures() {
    for (const [url, picture] of this.#settled) if (!picture) this.#settled.delete(url);
  }

  #load() {
    for (const url of this.#wanted) {
      if (this.#loading.size >= LOADS_AT_ONCE) return;
      if (this.#settled.has(url) || this.#loading.has(url)) continue;
      const image = new Image();
      this.#loading.set(url, image);
      // Not decoded ahead: Chromium would decode it again for the canvas.
      image.onload = () => this.#settle(url, image, image);
      image.onerror = () => this.#settle(url, image, null);
      image.src = url;
    }
  }

  #settle(url, image, picture) {
    if (this.#loading.get(url) !== image) return;
    this.#loading.delete(url);
    this.#settled.set(url, picture);
    for (const old of this.#settled.keys()) {
      if (this.#settled.size <= Math.max(KEPT_PICTURES, this.#wanted.length + LOADS_AT_ONCE)) break;
      this.#settled.delete(old);
    }
    this.#load();
    this.#onSettled(url, picture);
  }
}

/** A slide's pixels: a pyramid of tiles over a small picture of its tissue. Either can be missing. */
class Tissue {
  constructor({ tiles, picture, box }) {
    this.tiles = tiles;
    this.backdrop = picture && box ? [{ url: picture, box }] : [];
  }

  /** The coarsest level that is sharp. */
  #levelFor(camera) {
    const onScreen = (step) => Math.max(...step.map((side, axis) => side * camera.mpp[axis])) * camera.scale * devicePixelRatio;
    return Math.max(this.tiles.steps.findLastIndex((step) => onScreen(step) <= SHARP_ENOUGH), 0);
  }

  #tilesOf(level, camera) {
    const pitch = this.tiles.steps[level].map((step) => step * this.tiles.tile_px);
    const counts = pitch.map((side, axis) => Math.ceil(this.tiles.size_px[axis] / side));
    const [columns, rows] = gridUnder(camera.box, [0, 0], pitch, counts);
    const found = [];
    for (let row = rows[0]; row < rows[1]; row++) {
      for (let column = columns[0]; column < columns[1]; column++) {
        const url = this.tiles.url(level, column, row);
        if (url) found.push({ url, box: [column * pitch[0], row * pitch[1], ...pitch] });
      }
    }
    return found;
  }

  /** The tiles that make this view sharp, from the middle outward. */
  sharpTiles(camera) {
    const distance = ({ box: [x, y, width, height] }) => Math.hypot(x + width / 2 - camera.x, y + height / 2 - camera.y);
    return this.tiles ? this.#tilesOf(this.#levelFor(camera), camera).sort((a, b) => distance(a) - distance(b)) : [];
  }

  urlsFor(camera) {
    return [...this.backdrop, ...this.sharpTiles(camera)].map(({ url }) => url);
  }

  draw(pen, camera, pictures) {
    const sharp = this.sharpTiles(camera);
    const layers = [sharp];
    if (sharp.some(({ url }) => pictures.get(url) === undefined)) {
      const own = this.#levelFor(camera);
      for (let level = Math.max(own - 1, 0); level < this.tiles.steps.length; level++) {
        if (level !== own) layers.push(this.#tilesOf(level, camera));
      }
    }
    // The best comes first, and nothing is painted twice: without a graphics card, each layer would cost a frame.
    pen.save();
    for (const { url, box } of [...layers.flat(), ...this.backdrop].filter((one) => pictures.get(one.url))) {
      const place = camera.deviceBox(box);
      pen.drawImage(pictures.get(url), ...place);
      const around = new Path2D();
      around.rect(0, 0, pen.canvas.width, pen.canvas.height);
      around.rect(...place);
      pen.clip(around, "evenodd");
    }
    pen.restore();
    // Without a mark, tissue that failed to load would pass for glass.
    for (const { url, box } of sharp) if (pictures.get(url) === null) crossOut(pen, camera.deviceBox(box));
  }
}

function crossOut(pen, [x, y, width, height]) {
  Object.assign(pen, { fillStyle: "rgb(120 130 145 / 35%)", strokeStyle: "#5b6675", lineWidth: devicePixelRatio });
  pen.fillRect(x, y, width, height);
  pen.stroke(new Path2D(`M${x} ${y}l${width} ${height}m0 ${-height}l${-width} ${height}`));
}
