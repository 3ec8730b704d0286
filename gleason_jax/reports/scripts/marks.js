// What is drawn over the heatmap: labels, boxes and a reader's regions.
const INK = "#1c2430";

function drawText(pen, text, x, y, textAlign) {
  const font = `600 ${13 * devicePixelRatio}px system-ui, sans-serif`;
  Object.assign(pen, { font, textAlign, fillStyle: INK, strokeStyle: "white", lineWidth: 4 * devicePixelRatio, lineJoin: "round" });
  pen.strokeText(text, x, y);
  pen.fillText(text, x, y);
}

/** A line with a white edge, which shows on any stain. */
function drawLine(pen, path, color, width) {
  Object.assign(pen, { strokeStyle: "white", lineWidth: (width + 1.5) * devicePixelRatio, lineJoin: "round" }).stroke(path);
  Object.assign(pen, { strokeStyle: color, lineWidth: width * devicePixelRatio }).stroke(path);
}

function drawBox(pen, camera, box, width) {
  const path = new Path2D();
  path.rect(...camera.deviceBox(box));
  drawLine(pen, path, INK, width);
}

/** Text stays off the tissue: to the right of a framed box, and to the left of any other. */
function drawLabel(pen, camera, { box, text, is_framed: isFramed }) {
  const [x, y, width] = camera.deviceBox(box);
  const [gap, down] = [6 * devicePixelRatio, 10 * devicePixelRatio];
  if (isFramed) drawBox(pen, camera, box, 1.25);
  drawText(pen, text, isFramed ? x + width + gap : x - gap, y + down, isFramed ? "left" : "right");
}

function drawRegion(pen, camera, { rings, color = INK, label, selected }, isClosed = true) {
  const path = new Path2D();
  const onCanvas = (point) => camera.toStage(...point).map((value) => value * devicePixelRatio);
  for (const ring of rings.filter((points) => points.length)) {
    path.moveTo(...onCanvas(ring[0]));
    for (const point of ring) path.lineTo(...onCanvas(point));
    if (isClosed) path.closePath();
  }
  drawLine(pen, path, color, selected ? 4.5 : 2.5);
  if (!label || !rings[0]?.length) return;
  const [x, y] = onCanvas(rings[0].reduce((highest, point) => (point[1] < highest[1] ? point : highest)));
  drawText(pen, label, x, y - 6 * devicePixelRatio, "center");
}

/** By the even-odd rule, so that a hole is outside. */
function encloses(rings, x, y) {
  let isInside = false;
  for (const ring of rings) {
    ring.forEach(([x1, y1], n) => {
      const [x0, y0] = ring.at(n - 1);
      if (y0 > y !== y1 > y && x < x0 + ((y - y0) * (x1 - x0)) / (y1 - y0)) isInside = !isInside;
    });
  }
  return isInside;
}
