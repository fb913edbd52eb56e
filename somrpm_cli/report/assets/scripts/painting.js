// What is painted on the picture's canvases, on the screen and in a saved file alike.
// A `frame` has the `scale` of one pixel of the scene, the `origin` of its corner, and its own `size`.

import { clamp, extent, picture } from "./data.js";
import { css } from "./dom.js";
import { scaleBar } from "./ground.js";
import { SHAPES } from "./regions.js";

const FONT = "13px system-ui, sans-serif";
const LABEL_HEIGHT = 18;
const WIDEST_LABEL = 240;

/** Clear a canvas, and return a context that draws on it in CSS pixels. */
export function blankContext(canvas, size, ratio = devicePixelRatio) {
  [canvas.width, canvas.height] = size.map((length) => Math.round(length * ratio));
  const context = canvas.getContext("2d");
  context.scale(ratio, ratio);
  return Object.assign(context, { font: FONT, textBaseline: "middle", lineJoin: "round" });
}

export function paintSheets(context, { scale, origin }, sheets) {
  for (const { canvas, step } of sheets) {
    context.imageSmoothingEnabled = context.getTransform().a * scale * step < 1;
    const [cols, rows] = [picture.cols, picture.rows];
    context.drawImage(canvas, 0, 0, cols / step, rows / step, ...origin, cols * scale, rows * scale);
  }
}

/** A line with a white edge, which shows on any color. */
export function strokeEdged(context, path, color, width = 2) {
  for (const [lineWidth, strokeStyle] of [[width + 2, "#fff"], [width, color]]) {
    Object.assign(context, { lineWidth, strokeStyle }).stroke(path);
  }
}

const OUTER_CORNERS = {
  rect: ([top, left, bottom, right]) => [[top - 0.5, left - 0.5], [bottom - 0.5, right - 0.5]],
  circle: ([row, col, radius]) => [[row - radius, col - radius], [row + radius, col + radius]],
  polygon: (corners) => corners,
};

/** Write a name above the middle of its outline, or as near to that as is in sight. */
function paintName(context, { scale, origin, size }, { shape, name, rgb }) {
  const corners = OUTER_CORNERS[shape.kind](shape.values);
  const spans = origin.map((start, i) => extent(corners.map((corner) => start + (corner[1 - i] + 0.5) * scale)));
  if (spans.some(([low, high], i) => high < 0 || low > size[i])) return;
  const [[left, right], [top]] = spans;
  const width = Math.min(WIDEST_LABEL, context.measureText(name).width) + 10;
  const x = clamp((left + right - width) / 2, 0, size[0] - width);
  const y = Math.max(0, top - LABEL_HEIGHT - 3);
  const box = new Path2D();
  box.rect(x, y, width, LABEL_HEIGHT);
  Object.assign(context, { fillStyle: "#fff" }).fill(box);
  Object.assign(context, { strokeStyle: css(rgb), lineWidth: 2 }).stroke(box);
  Object.assign(context, { fillStyle: "#000" }).fillText(name, x + 5, y + LABEL_HEIGHT / 2 + 1, WIDEST_LABEL);
}

export function paintOutlines(context, frame, outlines) {
  const toCanvas = new DOMMatrix().translate(...frame.origin).scale(frame.scale).translate(0.5, 0.5);
  for (const { shape, rgb } of outlines) {
    const [inScene, path] = [new Path2D(), new Path2D()];
    SHAPES[shape.kind].trace(inScene, shape.values);
    path.addPath(inScene, toCanvas);
    strokeEdged(context, path, css(rgb));
  }
  for (const outline of outlines) if (outline.name) paintName(context, frame, outline);
}

export function paintDashes(context, lines) {
  const path = new Path2D(lines);
  Object.assign(context, { lineWidth: 1, strokeStyle: "#0008" }).stroke(path);
  context.setLineDash([4, 4]);
  Object.assign(context, { strokeStyle: "#fff" }).stroke(path);
  context.setLineDash([]);
}

/** Mark the row and the column along which a volume is cut. */
export function paintCuts(context, { scale, origin: [left, top] }, [row, col]) {
  const [x, y] = [left + (col + 0.5) * scale, top + (row + 0.5) * scale];
  paintDashes(context, `M${left},${y}h${picture.cols * scale}M${x},${top}v${picture.rows * scale}`);
}

export function paintCursor(context, [x, y], pixelWidth) {
  const half = Math.max(4, pixelWidth / 2);
  const path = new Path2D(`M${x - half},${y}h-9M${x + half},${y}h9M${x},${y - half}v-9M${x},${y + half}v9`);
  path.rect(x - half, y - half, 2 * half, 2 * half);
  strokeEdged(context, path, "#000");
}

/** `room` is the width of the view, and the last argument the bar's lower left corner. */
export function paintScaleBar(context, scale, room, [left, bottom]) {
  const { pixels, label } = scaleBar(Math.min(picture.cols, room / scale) / 4);
  const length = pixels * scale;
  context.fillStyle = "#000b";
  context.fillRect(left, bottom - 20, length + context.measureText(label).width + 18, 20);
  context.fillStyle = "#fff";
  context.fillRect(left + 6, bottom - 12, length, 4);
  context.fillText(label, left + length + 12, bottom - 9);
}
