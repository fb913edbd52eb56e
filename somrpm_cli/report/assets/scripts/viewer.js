// The picture: pan, zoom, hover, and drawing of shapes.

import { clamp, extent, fine, picture } from "./data.js";
import { pointIn } from "./dom.js";
import { blankContext, paintCursor, paintCuts, paintOutlines, paintScaleBar, paintSheets } from "./painting.js";
import { clearOfCenters, eachPixelOf } from "./regions.js";

export const CLICK_SLACK = 4; // CSS pixels that a pointer may move in a click
const CORNER_SLACK = 9;

const SIDES = [picture.rows, picture.cols];

const nearestPixel = (place) => place.map((at, i) => clamp(Math.round(at), 0, SIDES[i] - 1));
const nearestCorner = (place) => place.map((at) => Math.floor(at) + 0.5);
const isInside = (place) => place.every((at, i) => at >= -0.5 && at <= SIDES[i] - 0.5);
const shownPixel = (place) => nearestPixel(place).map((at) => at - (at % fine.step));
const apart = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

/** The part of a dragged rectangle that lies in the scene, or null. */
function rectBetween(from, to) {
  const [[top, bottom], [left, right]] = SIDES.map((side, i) => {
    const [low, high] = extent([from[i], to[i]].map(Math.round));
    return [Math.max(0, low), Math.min(side, high + 1)];
  });
  return top < bottom && left < right ? { kind: "rect", values: [top, left, bottom, right] } : null;
}

function circleBetween(from, to) {
  const center = nearestPixel(from);
  const radius = Math.max(0.5, Number(apart(center, to).toFixed(1)));
  return isInside(from) ? { kind: "circle", values: [...center, radius] } : null;
}

const DRAGGED = { rect: rectBetween, circle: circleBetween };

/** A point is [x, y] in CSS pixels of the canvas; a place is [row, col] in the scene, with fractions. */
export class Viewer {
  /**
   * `marks` is a canvas that lies over `canvas`.
   * `listeners` has hover(pixel or null), pick(pixel, event), drawn(shape) and cursorMoved().
   */
  constructor(canvas, marks, listeners) {
    Object.assign(this, { canvas, marks, listeners, sheets: [], outlines: [], tool: "pick", corners: [] });
    this.cursor = shownPixel(SIDES.map((side) => Math.floor(side / 2)));
    this.pointers = new Map();
    this.fitted = true;
    this.fit();
    new ResizeObserver(() => (this.fitted ? this.fit() : this.draw())).observe(canvas);
    canvas.onpointerdown = (event) => this.press(event);
    canvas.onpointermove = (event) => this.move(event);
    canvas.onpointerup = (event) => this.release(event);
    canvas.onpointercancel = () => this.setTool(this.tool);
    canvas.onpointerleave = (event) => {
      if (event.pointerType === "mouse") listeners.hover(null);
    };
    canvas.onwheel = (event) => {
      event.preventDefault();
      const pixels = event.deltaMode ? 30 * event.deltaY : event.deltaY;
      this.zoom(Math.exp(-clamp(pixels, -200, 200) / 400), pointIn(canvas, event));
    };
  }

  get size() {
    const { width, height } = this.canvas.getBoundingClientRect();
    return [width, height];
  }

  get fitScale() {
    return Math.min(this.size[0] / picture.cols, this.size[1] / picture.rows);
  }

  fit() {
    this.fitted = true;
    this.scale = this.fitScale;
    this.origin = [picture.cols, picture.rows].map((count, i) => (this.size[i] - count * this.scale) / 2);
    this.draw();
  }

  zoom(factor, center = this.size.map((length) => length / 2)) {
    const scale = clamp(this.scale * factor, this.fitScale / 2, Math.max(80, 2 * this.fitScale));
    this.origin = this.origin.map((at, i) => center[i] - ((center[i] - at) * scale) / this.scale);
    this.scale = scale;
    this.pan([0, 0]);
  }

  /** Some of the picture always stays in sight. */
  pan(by) {
    const lengths = [picture.cols * this.scale, picture.rows * this.scale];
    this.origin = this.origin.map((at, i) => clamp(at + by[i], 20 - lengths[i], this.size[i] - 20));
    this.fitted = false;
    this.draw();
  }

  setTool(tool) {
    Object.assign(this, { tool, corners: [], anchor: null, draft: null, gesture: null });
    this.pointers.clear();
    this.draw();
  }

  place([x, y]) {
    return [(y - this.origin[1]) / this.scale - 0.5, (x - this.origin[0]) / this.scale - 0.5];
  }

  point(place) {
    return place.toReversed().map((at, i) => this.origin[i] + (at + 0.5) * this.scale);
  }

  /** The pixel that is shown under a point, or null. */
  pixel(point) {
    return isInside(this.place(point)) ? shownPixel(this.place(point)) : null;
  }

  /** The cursor is where keys act, and where a volume is cut for its side views. */
  setCursor(place) {
    this.cursor = shownPixel(place);
    this.draw();
    this.listeners.cursorMoved();
  }

  /** Move the cursor by so many of the pixels that are shown, and keep it in sight. */
  moveCursor(by) {
    const cursor = shownPixel(this.cursor.map((at, i) => at + by[i] * fine.step));
    const beyond = this.point(cursor).map((at, i) => clamp(at, 20, this.size[i] - 20) - at);
    if (!this.fitted) this.pan(beyond);
    this.sketchTo(cursor);
    this.setCursor(cursor);
    this.listeners.hover(cursor);
  }

  /** Do at the cursor what the tool does. A rectangle or a circle takes two of these. */
  useTool(event) {
    if (this.tool === "pick") this.listeners.pick(this.cursor, event);
    else if (this.tool === "polygon") this.addCorner(this.cursor, 0);
    else if (this.anchor) this.finish(this.draft);
    else this.anchor = this.cursor;
    this.moveCursor([0, 0]);
  }

  /** Stretch the shape that is being drawn, if there is one, to a place. */
  sketchTo(place) {
    if (this.anchor) this.draft = DRAGGED[this.tool](this.anchor, place);
    else if (this.corners.length) this.draft = { kind: "polygon", values: [...this.corners, nearestCorner(place)] };
  }

  press(event) {
    if (event.button > 1) return;
    this.canvas.setPointerCapture(event.pointerId);
    const point = pointIn(this.canvas, event);
    this.pointers.set(event.pointerId, point);
    const pinching = this.pointers.size > 1;
    const shaping = !pinching && event.button === 0 && this.tool in DRAGGED;
    this.gesture = { from: point, moved: pinching || event.button === 1, shaping };
    Object.assign(this, { anchor: null, draft: null, showsCursor: false });
    this.draw();
    this.listeners.hover(this.pixel(point));
  }

  move(event) {
    const point = pointIn(this.canvas, event);
    const last = this.pointers.get(event.pointerId);
    if (last && (this.gesture.moved ||= apart(point, this.gesture.from) > CLICK_SLACK)) {
      const [, other] = [...this.pointers].find(([id]) => id !== event.pointerId) ?? [];
      this.pointers.set(event.pointerId, point);
      if (other) this.zoom(apart(point, other) / apart(last, other) || 1, other);
      else if (this.gesture.shaping) this.anchor ??= this.place(this.gesture.from);
      else this.pan([point[0] - last[0], point[1] - last[1]]);
    }
    this.sketchTo(this.place(point));
    if (this.anchor || this.draft) this.draw();
    this.listeners.hover(this.pixel(point));
  }

  release(event) {
    if (!this.pointers.delete(event.pointerId)) return;
    const point = pointIn(this.canvas, event);
    const pixel = this.pixel(point);
    if (this.anchor) this.finish(this.draft);
    if (!this.gesture || this.gesture.moved) return;
    if (pixel) this.setCursor(pixel);
    if (this.tool === "polygon") this.addCorner(this.place(point), CORNER_SLACK * (event.pointerType === "touch" ? 2 : 1));
    else if (this.tool === "pick" && pixel) this.listeners.pick(pixel, event);
  }

  /** A corner within `slack` of the first or the last one closes the polygon. */
  addCorner(place, slack) {
    const corner = nearestCorner(place);
    const near = (other) => apart(other, corner) * this.scale <= slack;
    if (this.corners.length >= 3 && (near(this.corners[0]) || near(this.corners.at(-1)))) {
      this.finish({ kind: "polygon", values: clearOfCenters(this.corners) });
    } else {
      this.corners.push(corner);
      this.draft = { kind: "polygon", values: this.corners };
      this.draw();
    }
  }

  /** A shape that holds no pixel, as one in the margin, comes to nothing. */
  finish(shape) {
    this.setTool(this.tool);
    let pixels = 0;
    if (shape) eachPixelOf(shape, () => pixels++);
    if (pixels) this.listeners.drawn(shape);
  }

  draw() {
    // A finger scrolls the page, unless it has a shape to draw or a part of the picture to bring into sight.
    const enlarged = this.scale > 1.001 * this.fitScale;
    this.canvas.style.touchAction = enlarged || this.tool in DRAGGED ? "none" : "pan-y";
    paintSheets(blankContext(this.canvas, this.size), this, this.sheets);
    const context = blankContext(this.marks, this.size);
    if (picture.depth > 1) paintCuts(context, this, this.cursor);
    const corners = this.corners.map((corner) => ({ kind: "circle", values: [...corner, 3 / this.scale] }));
    const drafts = [this.draft ?? [], corners].flat().map((shape) => ({ shape, rgb: [0, 0, 0] }));
    paintOutlines(context, this, [...this.outlines, ...drafts]);
    paintScaleBar(context, this.scale, this.size[0], [8, this.size[1] - 8]);
    if (this.showsCursor) paintCursor(context, this.point(this.cursor), this.scale * fine.step);
  }
}
