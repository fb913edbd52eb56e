// A plot as SVG. Its looks are attributes, so that a saved file needs no style sheet.

import { clamp, extent } from "./data.js";
import { short, svg } from "./dom.js";

const MARGIN = { right: 14, top: 8, bottom: 40 };
const LETTER = 6.5; // about the widest that a digit is
const LINE = 16;
const DASHES = "5 4";

function ticks([low, high], wanted, whole) {
  const rough = Math.max((high - low) / wanted, whole ? 1 : 0);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / step);
  const count = Math.floor(high / step + 1e-9) - first + 1;
  return Array.from({ length: count }, (_, i) => (first + i) * step);
}

export function padded([low, high], share) {
  if (low > high) return [0, 1];
  const flat = high - low <= 1e-9 * Math.abs(high);
  const room = flat ? Math.abs(high) / 20 || 1 : (high - low) * share;
  return [low - room, high + room];
}

// XML has no place for control characters.
const text = (x, y, anchor, words, more = {}) =>
  svg("text", { x, y, "text-anchor": anchor, fill: "currentColor", ...more }, words.replaceAll(/\p{Cc}/gu, " "));
const rule = (d, opacity = 0.18) => svg("path", { d, stroke: "currentColor", "stroke-opacity": opacity });
const stroked = (d, { color, dashed }, more = {}) => svg("path", {
  d, fill: "none", stroke: color, "stroke-width": 1.6, "stroke-linejoin": "round", "stroke-linecap": "round",
  ...(dashed && { "stroke-dasharray": DASHES }), ...more,
});

/** A sample of a series' line, for a legend. */
export const lineKey = (series) => svg("svg", { width: 24, height: 10, class: "line-key" }, stroked("M1,5H23", series, { "stroke-width": 2 }));

/** Where values lie in a plot of some size, and the elements that show them. */
export class Drawing {
  constructor({ axis, series, yLabel, labels, zoomed }, width, height) {
    const { x, sticks, fromZero } = axis;
    Object.assign(this, { axis, series, yLabel, labels, width, height });
    this.xRange = zoomed ?? padded(extent(x), sticks || fromZero ? 0.02 : 0);
    this.inSight = [...x.keys()].filter((i) => x[i] >= this.xRange[0] && x[i] <= this.xRange[1]);
    const ends = series.flatMap(({ y }) => extent(this.inSight.map((i) => y[i])));
    this.yRange = padded(extent([sticks || fromZero ? 0 : NaN, ...ends]), labels.length ? 0.14 : 0.04);
    this.yTicks = ticks(this.yRange, Math.max(3, height / 45), false);
    this.left = (yLabel ? 26 : 10) + LETTER * Math.max(5, ...this.yTicks.map((tick) => short(tick, 10).length));
    this.right = Math.max(width - MARGIN.right, this.left + 1);
    this.bottom = Math.max(height - MARGIN.bottom, MARGIN.top + 1);
  }

  toX(value) {
    const [low, high] = this.xRange;
    return clamp(this.left + ((value - low) / (high - low)) * (this.right - this.left), -1e6, 1e6);
  }

  toY(value) {
    const [low, high] = this.yRange;
    return clamp(this.bottom - ((value - low) / (high - low)) * (this.bottom - MARGIN.top), -1e6, 1e6);
  }

  position(across) {
    const [low, high] = this.xRange;
    return low + ((across - this.left) / (this.right - this.left)) * (high - low);
  }

  /** The index at a point. Of sticks that stand close, it is the one that reaches the point. */
  indexAt([across, up]) {
    const gap = (i) => {
      const aside = Math.abs(this.toX(this.axis.x[i]) - across);
      if (!this.axis.sticks) return aside;
      const [top, foot] = extent([0, ...this.series.map(({ y }) => y[i])].map((value) => this.toY(value)));
      return aside + Math.min(4, Math.abs(up - clamp(up, top, foot)) / 4);
    };
    const gaps = this.inSight.map(gap);
    return this.inSight[gaps.indexOf(extent(gaps)[0])] ?? null;
  }

  path(values) {
    const { x, runs, sticks } = this.axis;
    const base = this.toY(0).toFixed(1);
    let d = "";
    let joined = false;
    values.forEach((value, i) => {
      const [across, up] = [this.toX(x[i]).toFixed(1), this.toY(value).toFixed(1)];
      const continues = joined && runs?.[i] === runs?.[i - 1];
      joined = Number.isFinite(value);
      if (!joined) return;
      if (sticks) d += `M${across},${base}V${up}`;
      else d += continues ? `L${across},${up}` : `M${across},${up}h0`;
    });
    return d;
  }

  /** A dot on each of these values of a series. Small ones would only thicken the base line. */
  dots({ y, color }, indices, size, leastHeight = 0) {
    const d = indices
      .filter((i) => Math.abs(this.toY(y[i]) - this.toY(0)) >= leastHeight)
      .map((i) => `M${this.toX(this.axis.x[i]).toFixed(1)},${this.toY(y[i]).toFixed(1)}h0`);
    return stroked(d.join(""), { color }, { "stroke-width": size });
  }

  /** A line through one index, with a dot on each series. */
  mark(index, name) {
    if (!this.inSight.includes(index)) return [];
    const line = rule(`M${this.toX(this.axis.x[index]).toFixed(1)},${MARGIN.top}V${this.bottom}`, 0.6);
    return [svg("g", { class: name }, line, ...this.series.map((series) => this.dots(series, [index], 7)))];
  }

  /** The first series' labels, less those that would lie on an earlier one. */
  peakLabels() {
    const placed = [];
    for (const { index, words } of this.labels.filter((label) => this.inSight.includes(label.index))) {
      const [value, half] = [this.series[0].y[index], (LETTER * words.length) / 2];
      const x = clamp(this.toX(this.axis.x[index]), this.left + half, this.width - half);
      const y = this.toY(value) + (value < 0 ? 13 : -5);
      const covers = (other) => Math.abs(other.x - x) < other.half + half && Math.abs(other.y - y) < 11;
      if (!placed.some(covers)) placed.push({ x, y, half, words });
    }
    return placed.map(({ x, y, words }) => text(x, y, "middle", words, { class: "peak", "font-weight": 600 }));
  }

  elements() {
    const { left, right, bottom, series, axis } = this;
    const area = { x: left - 2, y: 0, width: right - left + 4, height: bottom };
    // Sticks share their true place, so a dot shows the tip of one that a taller one covers.
    const tips = axis.sticks && series.length > 1 ? series.map((one) => this.dots(one, this.inSight, 4, 6)) : [];
    const middle = (MARGIN.top + bottom) / 2;
    return [
      ...this.yTicks.flatMap((tick) =>
        [rule(`M${left},${this.toY(tick)}H${right}`, tick ? 0.18 : 0.5), text(left - 6, this.toY(tick) + 4, "end", short(tick, 10))]),
      ...ticks(this.xRange, Math.max(3, this.width / 80), axis.whole).flatMap((tick) =>
        [rule(`M${this.toX(tick)},${MARGIN.top}V${bottom}`), text(this.toX(tick), bottom + 14, "middle", short(tick, 10))]),
      text((left + right) / 2, this.height - 8, "middle", axis.label),
      text(12, middle, "middle", this.yLabel, { transform: `rotate(-90 12 ${middle})` }),
      svg("svg", { ...area, viewBox: Object.values(area).join(" ") },
        ...series.map((one) => stroked(this.path(one.y), one, { class: "series", "data-name": one.name })), ...tips),
      ...this.peakLabels(),
    ];
  }

  /** The text of a file: the plot on white, over its legend. */
  file(title) {
    const fits = new RegExp(`.{1,${Math.floor((this.width - 70) / LETTER)}}(?:\\s|$)|.{1,80}`, "gsu");
    let y = this.height;
    const legend = this.series.flatMap((one) => [
      stroked(`M20,${y + LINE - 4}h24`, one),
      ...(one.label ?? one.name).match(fits).map((line) => text(52, (y += LINE), "start", line.trim())),
    ]);
    const size = { width: this.width, height: y + LINE };
    const root = svg(
      "svg", { ...size, viewBox: `0 0 ${size.width} ${size.height}`, color: "#1b2028", "font-family": "Arial, sans-serif", "font-size": 11 },
      svg("title", {}, title), svg("rect", { ...size, fill: "#fff" }), ...this.elements(), ...legend,
    );
    const pageStyle = getComputedStyle(document.body);
    for (const path of root.querySelectorAll("[stroke^=var]")) {
      path.setAttribute("stroke", pageStyle.getPropertyValue(path.getAttribute("stroke").slice("var(".length, -1)));
    }
    return new XMLSerializer().serializeToString(root);
  }
}
