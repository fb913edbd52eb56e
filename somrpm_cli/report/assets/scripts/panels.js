// The panels below the picture: hidden differences, maps and curves.

import { ALL_NEURONS, data, extent, hits, map, sum } from "./data.js";
import { byId, counted, css, grouped, html, neuronColor, rampBar, rampColor, short, swatch } from "./dom.js";
import { Lattice } from "./lattice.js";
import { Plot } from "./plot.js";
import { word } from "./render.js";

const LISTED_NEURONS = 6;

function shareOfScene(pixels) {
  return `${counted(pixels, "pixel")} (${short((100 * pixels) / (sum(hits) || 1), 2)}%)`;
}

/** List the worst cases under a palette. `select` makes a selection of each neuron it is given. */
export function showHiddenDifferences(palette, select) {
  const finding = (neurons, text, action) => {
    const button = html("button", {}, action);
    button.onclick = () => select(neurons);
    return html("li", {}, ...neurons.map((neuron) => swatch(css(neuronColor(palette, neuron)))), text, button);
  };
  const alikePixels = sum(Array.from(palette.alike, (neuron) => hits[neuron]));
  byId("alike-summary").textContent = palette.alike.length
    ? `With ${palette.name}: ${counted(palette.alike.length, "neuron")}, ${shareOfScene(alikePixels)}.`
    : `With ${palette.name}: none.`;
  byId("alike").replaceChildren(...palette.pairs.map(({ neurons, deltaE, ratio }) =>
    finding(neurons, `Neurons ${neurons.join(" and ")}: ΔE ${deltaE.toFixed(1)}, at ${ratio.toFixed(1)} × the typical difference`, "Compare")));

  const far = data.farPixels;
  const worst = ALL_NEURONS.filter((neuron) => far[neuron]).sort((a, b) => far[b] - far[a]);
  byId("far-summary").textContent =
    `Further than ${short(data.farDistance, 3)} from their neuron: ${worst.length ? shareOfScene(sum(far)) : "none"}.`;
  byId("far").replaceChildren(...worst.slice(0, LISTED_NEURONS).map((neuron) =>
    finding([neuron], `Neuron ${neuron}: ${counted(far[neuron], "pixel")}`, "Select")));
}

/** Add the U-matrix, the hits and the component planes, and return their lattices. */
export function showMaps(listeners) {
  const tiles = [
    { title: "U-matrix", values: map.uMatrix },
    { title: "Hit histogram (log scale)", values: hits.map((count) => count || NaN), transform: Math.log, label: grouped },
    ...map.planes,
  ];
  return tiles.map(({ title, values, transform = (value) => value, label = (value) => short(value, 3) }) => {
    const ends = extent(values);
    const [low, high] = ends.map((value) => transform(value));
    const lattice = new Lattice(listeners);
    lattice.render((neuron) =>
      Number.isNaN(values[neuron]) ? word([128, 128, 128], 50) : word(rampColor((transform(values[neuron]) - low) / (high - low))));
    const scale = html("div", { class: "scale caption" }, label(ends[0]), rampBar(), label(ends[1]));
    byId("maps").append(html("figure", {}, html("figcaption", {}, title), lattice.element, scale));
    return lattice;
  });
}

export function showCurves() {
  for (const { title, along, x, y } of map.curves) {
    const element = html("div", { class: "plot" });
    byId("curves").append(html("figure", {}, html("figcaption", {}, title), element));
    new Plot(element, { x, label: along, whole: true }).show([{ name: title, color: "var(--accent)", y }]);
  }
}
