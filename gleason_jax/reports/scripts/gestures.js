// A finger wobbles this far in a tap.
const TAP_PX = 6;
const NOTCH_ZOOM = 1.4;
// Wheel events closer together than this belong to one swipe.
const SWIPE_GAP_MS = 250;

/**
 * Turns a mouse, a trackpad, a pen and fingers into calls of `on`. Points are in CSS pixels from the stage's corner.
 * `on.startStroke(point)` says whether it takes the pointer for drawing.
 */
function listenForGestures(stage, on) {
  const pointers = new Map();
  let tapAt = null;
  let isStroke = false;
  const pointOf = (event) => {
    const { left, top } = stage.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  };
  const grip = () => {
    const [first, second = first] = pointers.values();
    return { middle: first.map((value, axis) => (value + second[axis]) / 2), spread: distanceBetween(first, second) };
  };

  stage.addEventListener("pointerdown", (event) => {
    if (event.isPrimary) pointers.clear();
    stage.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, pointOf(event));
    const isPlain = pointers.size === 1 && event.button === 0;
    // A second finger means that the first was the start of a pinch.
    if (isStroke) on.cancelStroke();
    tapAt = isPlain ? pointOf(event) : null;
    isStroke = isPlain && on.startStroke(tapAt);
  });
  stage.addEventListener("pointermove", (event) => {
    const point = pointOf(event);
    if (!pointers.has(event.pointerId)) return on.hover(point);
    if (tapAt && distanceBetween(tapAt, point) <= TAP_PX) return;
    tapAt = null;
    if (isStroke) return on.extendStroke(point);
    const before = grip();
    pointers.set(event.pointerId, point);
    const after = grip();
    on.pan(after.middle[0] - before.middle[0], after.middle[1] - before.middle[1]);
    if (before.spread && after.spread) on.zoom(after.spread / before.spread, after.middle, false);
  });
  for (const type of ["pointerup", "pointercancel"]) {
    stage.addEventListener(type, (event) => {
      if (!pointers.delete(event.pointerId)) return;
      const isFinished = type === "pointerup";
      if (isStroke) (isFinished && !tapAt ? on.endStroke : on.cancelStroke)();
      if (isFinished && tapAt) on.tap(tapAt);
      [tapAt, isStroke] = [null, false];
    });
  }
  stage.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && on.hover(null));
  stage.addEventListener("dblclick", (event) => on.zoom(event.shiftKey ? 0.5 : 2, pointOf(event), true));
  stage.addEventListener("contextmenu", (event) => event.preventDefault());

  let swipedAt = -Infinity;
  stage.addEventListener("wheel", (event) => {
    event.preventDefault();
    if (event.timeStamp - swipedAt > SWIPE_GAP_MS && isWheelNotch(event)) {
      const notches = clamp(Math.abs(event.wheelDeltaY / 120) || 1, 1, 3);
      return on.zoom(NOTCH_ZOOM ** (-Math.sign(event.deltaY) * notches), pointOf(event), true);
    }
    swipedAt = event.timeStamp;
    // Browsers report a pinch on a trackpad as scrolling with Ctrl.
    if (event.ctrlKey || event.metaKey) on.zoom(Math.exp(-clamp(event.deltaY, -30, 30) / 100), pointOf(event), false);
    else on.pan(-event.deltaX, -event.deltaY);
  }, { passive: false });

  // Safari has events of its own for that pinch. It sends them for fingers too, which are dealt with above.
  let pinched = 1;
  for (const type of ["gesturestart", "gesturechange"]) {
    stage.addEventListener(type, (event) => {
      event.preventDefault();
      if (type === "gesturechange" && !pointers.size) on.zoom(event.scale / pinched, pointOf(event), false);
      pinched = event.scale;
    });
  }
}

const distanceBetween = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

/** No browser says which device scrolled. A wheel turns by whole lines or notches, and only up and down. */
function isWheelNotch(event) {
  // Firefox counts in lines only if the mode is read first.
  if (event.deltaMode !== WheelEvent.DOM_DELTA_PIXEL) return true;
  // Chromium scales a notch of 120 with the page's zoom.
  const isWhole = (delta) => Math.abs(delta) > 100 && Math.abs(delta - 120 * Math.round(delta / 120)) < devicePixelRatio;
  return event.deltaX === 0 && (isWhole(event.wheelDeltaY) || isWhole(event.wheelDeltaY * devicePixelRatio));
}
