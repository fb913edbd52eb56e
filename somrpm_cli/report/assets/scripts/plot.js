// Lines or sticks over one axis. Dragging along it zooms in, and a double click out.

import { clamp, extent } from "./data.js";
import { filled, pointIn, short, svg } from "./dom.js";
import { CLICK_SLACK } from "./viewer.js";

const MARGIN = { right: 14, top: 8, bottom: 34 };

function ticks([low, high], wanted, whole) {
  const rough = Math.max((high - low) / wanted, whole ? 1 : 0);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / step);
  const count = Math.floor(high / step + 1e-9) - first + 1;
  return Array.from({ length: count }, (_, i) => (first + i) * step);
}

function padded([low, high], share) {
  if (low > high) return [0, 1];
  const flat = high - low <= 1e-9 * Math.abs(high);
  const room = flat ? Math.abs(high) / 20 || 1 : (high - low) * share;
  return [low - room, high + room];
}

export class Plot {
  /** `axis` has sorted positions `x`, a `label`, and perhaps `runs`, `sticks` and `whole`. */
  constructor(element, axis, onPoint = () => {}) {
    Object.assign(this, { element, axis, series: [], zoomed: null });
    this.sweep = svg("rect", { class: "sweep", height: "100%" });
    new ResizeObserver(() => this.draw()).observe(element);

    let from = null;
    const across = (event) => pointIn(element, event)[0];
    const stop = () => {
      from = null;
      this.sweep.removeAttribute("width");
    };
    element.onpointerdown = (event) => {
      element.setPointerCapture(event.pointerId);
      from = across(event);
    };
    element.onpointermove = (event) => {
      const at = across(event);
      if (from !== null) filled(this.sweep, { x: Math.min(from, at), width: Math.abs(at - from) }, []);
      const gap = (i) => Math.abs(axis.x[i] - this.position(at));
      onPoint(axis.x.reduce((best, _, i) => (gap(i) < gap(best) ? i : best), 0));
    };
    element.onpointerup = (event) => {
      if (from !== null && Math.abs(across(event) - from) > CLICK_SLACK) {
        this.zoomed = padded(extent([from, across(event)].map((at) => this.position(at))), 0);
        this.draw();
      }
      stop();
    };
    element.onpointercancel = stop;
    element.onpointerleave = () => onPoint(null);
    element.ondblclick = () => {
      this.zoomed = null;
      this.draw();
    };
  }

  /** Each series has a `name`, a CSS `color` and values `y`. */
  show(series) {
    this.series = series;
    this.draw();
  }

  path(values, toX, toY, shift) {
    const { x, runs, sticks } = this.axis;
    const base = toY(0).toFixed(1);
    let d = "";
    let joined = false;
    values.forEach((value, i) => {
      const [across, up] = [toX(x[i]) + shift, toY(value)].map((at) => clamp(at, -1e6, 1e6).toFixed(1));
      const continues = joined && runs?.[i] === runs?.[i - 1];
      joined = Number.isFinite(value);
      if (!joined) return;
      if (sticks) d += `M${across},${base}V${up}`;
      else d += continues ? `L${across},${up}` : `M${across},${up}h0`;
    });
    return d;
  }

  draw() {
    const { x, label, sticks, whole } = this.axis;
    const { clientWidth: width, clientHeight: height } = this.element;
    const xRange = this.zoomed ?? padded(extent(x), sticks ? 0.02 : 0);
    const inSight = (_, i) => x[i] >= xRange[0] && x[i] <= xRange[1];
    const yRange = padded(extent([sticks ? 0 : NaN, ...this.series.flatMap(({ y }) => extent(y.filter(inSight)))]), 0.04);
    const yTicks = ticks(yRange, Math.max(3, height / 45), false);
    const left = 10 + 7 * Math.max(5, ...yTicks.map((tick) => short(tick, 10).length));
    const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
    if (right <= left || bottom <= MARGIN.top) return;
    const toX = (value) => left + ((value - xRange[0]) / (xRange[1] - xRange[0])) * (right - left);
    const toY = (value) => bottom - ((value - yRange[0]) / (yRange[1] - yRange[0])) * (bottom - MARGIN.top);
    this.position = (at) => xRange[0] + ((at - left) / (right - left)) * (xRange[1] - xRange[0]);

    const text = (x, y, anchor, words) => svg("text", { x, y, "text-anchor": anchor }, words);
    const rule = (d) => svg("path", { class: "rule", d });
    const area = { x: left - 2, y: 0, width: right - left + 4, height: bottom };
    // Sticks of several series stand side by side, or the tallest would hide the rest.
    const lines = this.series.map(({ name, color, y }, i) =>
      svg("path", { class: "series", "data-name": name, style: `stroke:${color}`, d: this.path(y, toX, toY, sticks ? 1.6 * i : 0) }));
    this.element.replaceChildren(svg(
      "svg", {},
      ...yTicks.flatMap((tick) => [rule(`M${left},${toY(tick)}H${right}`), text(left - 6, toY(tick) + 4, "end", short(tick, 10))]),
      ...ticks(xRange, Math.max(3, width / 80), whole).flatMap((tick) =>
        [rule(`M${toX(tick)},${MARGIN.top}V${bottom}`), text(toX(tick), bottom + 14, "middle", short(tick, 10))]),
      text((left + right) / 2, height - 4, "middle", label),
      svg("svg", { ...area, viewBox: Object.values(area).join(" ") }, ...lines),
      this.sweep,
    ));
  }
}
