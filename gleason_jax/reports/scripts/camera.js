/** Which part of a slide is on the stage. Slide points are in level-0 pixels, and stage points in CSS pixels. */
class Camera {
  constructor({ x = 0, y = 0, scale = 1, mpp = [1, 1], width = 0, height = 0 } = {}) {
    // The slide's point in the middle, and CSS pixels to the µm: a slide's own pixels need not be square.
    Object.assign(this, { x, y, scale, mpp, width, height });
  }

  with(changes) {
    return new Camera({ ...this, ...changes });
  }

  toStage(x, y) {
    return [
      (x - this.x) * this.mpp[0] * this.scale + this.width / 2,
      (y - this.y) * this.mpp[1] * this.scale + this.height / 2,
    ];
  }

  toSlide(x, y) {
    return [
      (x - this.width / 2) / (this.mpp[0] * this.scale) + this.x,
      (y - this.height / 2) / (this.mpp[1] * this.scale) + this.y,
    ];
  }

  /** [x, y, width, height] of what is in view. */
  get box() {
    return [...this.toSlide(0, 0), this.width / (this.mpp[0] * this.scale), this.height / (this.mpp[1] * this.scale)];
  }

  showing([x, y, width, height], margin = 0) {
    const room = (side) => Math.max(side - 2 * margin, side / 2, 1);
    const scale = Math.min(room(this.width) / (width * this.mpp[0]), room(this.height) / (height * this.mpp[1]));
    return this.with({ x: x + width / 2, y: y + height / 2, scale });
  }

  panned(right, down) {
    const [x, y] = this.toSlide(this.width / 2 - right, this.height / 2 - down);
    return this.with({ x, y });
  }

  /** At another scale, with the same tissue under the stage's point `around`. */
  scaled(scale, around) {
    const [x, y] = this.toSlide(...around);
    const kept = this.scale / scale;
    return this.with({ x: x + (this.x - x) * kept, y: y + (this.y - y) * kept, scale });
  }

  /** Part of the way to `goal`. Widths change as positions do, so that the point zoomed around stands still. */
  toward(goal, share) {
    const mix = (from, to) => from + (to - from) * share;
    return goal.with({ x: mix(this.x, goal.x), y: mix(this.y, goal.y), scale: 1 / mix(1 / this.scale, 1 / goal.scale) });
  }

  /** A slide's box in whole device pixels, so that neighbors meet without a seam. */
  deviceBox([x, y, width, height]) {
    const [left, top, right, bottom] = [...this.toStage(x, y), ...this.toStage(x + width, y + height)].map(
      (value) => Math.round(value * devicePixelRatio));
    return [left, top, right - left, bottom - top];
  }
}

/** The [start, stop) of the columns and of the rows of a grid that a box touches. */
function gridUnder(box, origin, pitch, counts) {
  return [0, 1].map((axis) => {
    const start = (box[axis] - origin[axis]) / pitch[axis];
    return [Math.floor(start), Math.ceil(start + box[axis + 2] / pitch[axis])].map((end) => clamp(end, 0, counts[axis]));
  });
}
