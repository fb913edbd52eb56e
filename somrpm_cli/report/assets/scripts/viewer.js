// The picture: pan, zoom, hover, and drawing of shapes.

import { clamp, extent, fine, picture } from "./data.js";
import { css, pointIn } from "./dom.js";
import { SHAPES, clearOfCenters } from "./regions.js";

export const CLICK_SLACK = 4; // CSS pixels that a pointer may move in a click
const CORNER_SLACK = 9;

export class Viewer {
  /** `listeners` has hover(pixel or null), pick(pixel, event) and drawn(shape). */
  constructor(canvas, listeners) {
    Object.assign(this, { canvas, listeners, sheets: [], outlines: [], tool: "pick", corners: [] });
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
    Object.assign(this, { tool, corners: [], draft: null, gesture: null });
    this.pointers.clear();
    this.draw();
  }

  /** Row and column under a point, with fractions. */
  place([x, y]) {
    return [(y - this.origin[1]) / this.scale - 0.5, (x - this.origin[0]) / this.scale - 0.5];
  }

  nearestPixel(point) {
    return this.place(point).map((at, i) => clamp(Math.round(at), 0, [picture.rows, picture.cols][i] - 1));
  }

  nearestCorner(point) {
    return this.place(point).map((at, i) => clamp(Math.floor(at), -1, [picture.rows, picture.cols][i] - 1) + 0.5);
  }

  /** The pixel that is shown under a point, or null. */
  pixel(point) {
    const pixel = this.nearestPixel(point);
    const inside = this.place(point).every((at, i) => Math.abs(at - pixel[i]) <= 0.5);
    return inside ? pixel.map((at) => at - (at % fine.step)) : null;
  }

  draggedShape(from, to) {
    const [row, col] = this.nearestPixel(from);
    if (this.tool === "circle") {
      const radius = Math.hypot(this.place(to)[0] - row, this.place(to)[1] - col);
      return { kind: "circle", values: [row, col, Math.max(0.5, Number(radius.toFixed(1)))] };
    }
    const [[top, bottom], [left, right]] = this.nearestPixel(to).map((at, i) => extent([at, [row, col][i]]));
    return { kind: "rect", values: [top, left, bottom + 1, right + 1] };
  }

  press(event) {
    if (event.button > 1) return;
    this.canvas.setPointerCapture(event.pointerId);
    const point = pointIn(this.canvas, event);
    this.pointers.set(event.pointerId, point);
    const pinching = this.pointers.size > 1;
    const shaping = !pinching && event.button === 0 && ["rect", "circle"].includes(this.tool);
    this.gesture = { from: point, moved: pinching || event.button === 1, shaping };
    this.draft = null;
    this.listeners.hover(this.pixel(point));
  }

  move(event) {
    const point = pointIn(this.canvas, event);
    const last = this.pointers.get(event.pointerId);
    const apart = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
    if (last && (this.gesture.moved ||= apart(point, this.gesture.from) > CLICK_SLACK)) {
      const [, other] = [...this.pointers].find(([id]) => id !== event.pointerId) ?? [];
      this.pointers.set(event.pointerId, point);
      if (other) this.zoom(apart(point, other) / apart(last, other) || 1, other);
      else if (this.gesture.shaping) this.draft = this.draggedShape(this.gesture.from, point);
      else this.pan([point[0] - last[0], point[1] - last[1]]);
    }
    if (this.corners.length) this.draft = { kind: "polygon", values: [...this.corners, this.nearestCorner(point)] };
    if (this.draft) this.draw();
    this.listeners.hover(this.pixel(point));
  }

  release(event) {
    if (!this.pointers.delete(event.pointerId)) return;
    const point = pointIn(this.canvas, event);
    if (this.gesture.shaping && this.draft) this.finish(this.draft);
    else if (this.gesture.moved) return;
    else if (this.tool === "polygon") this.addCorner(point);
    else if (this.tool === "pick" && this.pixel(point)) this.listeners.pick(this.pixel(point), event);
  }

  /** A click on the first corner, or a second one on the last, closes the polygon. */
  addCorner(point) {
    const corner = this.nearestCorner(point);
    const near = ([row, col]) => Math.hypot(row - corner[0], col - corner[1]) * this.scale < CORNER_SLACK;
    if (this.corners.length >= 3 && (near(this.corners[0]) || near(this.corners.at(-1)))) {
      this.finish({ kind: "polygon", values: clearOfCenters(this.corners) });
    } else {
      this.corners.push(corner);
      this.draft = { kind: "polygon", values: this.corners };
      this.draw();
    }
  }

  finish(shape) {
    this.setTool(this.tool);
    this.listeners.drawn(shape);
  }

  draw() {
    const ratio = devicePixelRatio;
    [this.canvas.width, this.canvas.height] = this.size.map((length) => Math.round(length * ratio));
    const context = this.canvas.getContext("2d");
    context.setTransform(ratio * this.scale, 0, 0, ratio * this.scale, ...this.origin.map((at) => at * ratio));
    for (const { canvas, step } of this.sheets) {
      context.imageSmoothingEnabled = ratio * this.scale * step < 1;
      context.drawImage(canvas, 0, 0, picture.cols / step, picture.rows / step, 0, 0, picture.cols, picture.rows);
    }
    context.translate(0.5, 0.5);
    const corners = this.corners.map((corner) => ({ kind: "circle", values: [...corner, 3 / this.scale] }));
    const drafts = [this.draft ?? [], corners].flat().map((shape) => ({ shape, rgb: [0, 0, 0] }));
    for (const { shape, rgb } of [...this.outlines, ...drafts]) {
      const path = new Path2D();
      SHAPES[shape.kind].trace(path, shape.values);
      for (const [width, color] of [[4, "#fff"], [2, css(rgb)]]) {
        Object.assign(context, { lineWidth: width / this.scale, strokeStyle: color, lineJoin: "round" });
        context.stroke(path);
      }
    }
  }
}
