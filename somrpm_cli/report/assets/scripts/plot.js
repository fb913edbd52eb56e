// A plot on the page: pointing, choosing, zooming and saving, by pointer, touch and key.

import { clamp, extent } from "./data.js";
import { filled, html, pointIn, svg } from "./dom.js";
import { download } from "./download.js";
import { Drawing, padded } from "./plot_drawing.js";

const DRAG_PIXELS = 8;
const DOUBLE_CLICK_MS = 300;
const SAVED_SIZE = [720, 360];
const STEPS = { ArrowLeft: -1, ArrowRight: 1, PageDown: -10, PageUp: 10, Home: -Infinity, End: Infinity };
const ZOOMS = { "+": 0.5, "=": 0.5, "-": 2, 0: Infinity };

export class Plot {
  series = [];
  labels = [];
  yLabel = "";
  zoomed = null;
  pointed = null;
  chosen = null;

  /**
   * `axis` has sorted positions `x`, a `label`, and perhaps `runs`, `sticks`, `whole` and `fromZero`.
   * `onPoint` and `onChoose` are told an index of `x`; the first is told null when nothing is pointed at.
   */
  constructor(element, axis, { title = "", onPoint = () => {}, onChoose = () => {} } = {}) {
    Object.assign(this, { element, axis, title, onPoint, onChoose });
    this.marks = svg("g");
    this.sweep = svg("rect", { class: "sweep", height: "100%" });
    this.surface = svg("svg", {
      tabindex: 0, role: "application",
      "aria-label": `${title || "Plot"}. Arrow keys move, Enter chooses, plus and minus zoom.`,
    });
    this.zoomOut = html("button", { class: "zoom-out", hidden: "" }, "Zoom out");
    this.zoomOut.onclick = () => {
      this.zoomTo(null);
      this.surface.focus();
    };
    const save = html("button", { class: "save-plot" }, "Save SVG");
    save.onclick = () => this.save();
    element.append(this.surface, this.zoomOut, save);
    this.followPointer();
    this.surface.addEventListener("keydown", (event) => this.press(event));
    this.surface.onblur = () => this.point(null);
    new ResizeObserver(() => this.draw()).observe(element);
  }

  followPointer() {
    const { surface } = this;
    let from = null;
    let waiting;
    const stop = () => {
      from = null;
      this.sweep.removeAttribute("width");
    };
    surface.onpointerdown = (event) => {
      if (event.button) return;
      surface.setPointerCapture(event.pointerId);
      [from] = pointIn(surface, event);
    };
    surface.onpointermove = (event) => {
      const at = pointIn(surface, event);
      if (from !== null) filled(this.sweep, { x: Math.min(from, at[0]), width: Math.abs(at[0] - from) }, []);
      this.point(this.drawing.indexAt(at));
    };
    surface.onpointerup = (event) => {
      if (from === null) return;
      const at = pointIn(surface, event);
      const index = this.drawing.indexAt(at);
      if (Math.abs(at[0] - from) > DRAG_PIXELS) {
        this.zoomTo(padded(extent([from, at[0]].map((across) => this.drawing.position(across))), 0));
      } else if (index !== null && this.zoomed) {
        clearTimeout(waiting); // a double click zooms out, and chooses nothing
        waiting = setTimeout(() => this.onChoose(index), DOUBLE_CLICK_MS);
      } else if (index !== null) {
        this.onChoose(index);
      }
      stop();
    };
    surface.onpointercancel = stop;
    surface.onpointerleave = () => this.point(null);
    surface.ondblclick = () => {
      clearTimeout(waiting);
      this.zoomTo(null);
    };
  }

  press(event) {
    const { key } = event;
    const { x } = this.axis;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const current = this.pointed ?? this.chosen;
    const index = clamp((current ?? -1) + (STEPS[key] ?? 0), 0, x.length - 1);
    const [low, high] = this.drawing.xRange;
    if (key === "Enter" || key === " ") {
      this.onChoose(index);
    } else if (key in ZOOMS || key in STEPS) {
      const half = ((high - low) / 2) * (ZOOMS[key] ?? 1);
      const whole = 2 * half >= x.at(-1) - x[0];
      if (key in ZOOMS || x[index] < low || x[index] > high) this.zoomTo(whole ? null : padded([x[index] - half, x[index] + half], 0));
      this.point(index);
    } else {
      return;
    }
    event.preventDefault();
    event.stopPropagation();
  }

  /**
   * Each series has a `name`, a CSS `color`, values `y`, and perhaps a fuller `label` and `dashed`.
   * Each of `labels` puts `words` at an `index` of the first series.
   */
  show(series, yLabel = "", labels = []) {
    Object.assign(this, { series, yLabel, labels });
    this.draw();
  }

  zoomTo(range) {
    this.zoomed = range;
    this.zoomOut.hidden = !range;
    this.draw();
  }

  point(index) {
    this.pointed = index;
    this.drawMarks();
    this.onPoint(index);
  }

  choose(index) {
    this.chosen = index;
    this.drawMarks();
  }

  drawMarks() {
    this.marks.replaceChildren(...this.drawing.mark(this.chosen, "chosen"), ...this.drawing.mark(this.pointed, "pointed"));
  }

  draw() {
    const { clientWidth: width, clientHeight: height } = this.element;
    this.drawing = new Drawing(this, width, height);
    this.surface.setAttribute("viewBox", `0 0 ${width} ${height}`);
    this.surface.replaceChildren(...this.drawing.elements(), this.marks, this.sweep);
    this.drawMarks();
  }

  save() {
    const title = this.title || this.series[0].name;
    const name = `${title.toLowerCase().replaceAll(/\W+/g, "-")}.svg`;
    download(new Blob([new Drawing(this, ...SAVED_SIZE).file(title)], { type: "image/svg+xml" }), name);
  }
}
