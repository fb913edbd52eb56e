// A volume's curves against depth: how much of each slice a selection fills, and the chosen band.

import { bandLabel } from "./band_plot.js";
import { EXACT_SLICE_COUNTS, bandMeans, countsInSlice, fine, picture, spectra } from "./data.js";
import { byId, css } from "./dom.js";
import { Plot } from "./plot.js";
import { Readout } from "./readout.js";
import { Selection, eachPixelOf } from "./regions.js";
import { on, shownSelections, state } from "./state.js";

const slices = Array.from({ length: picture.depth }, (_, z) => z);

/** For each slice, the mean over its pixels of a value that each neuron has. With a shape, over those in it. */
function profile(values, shape) {
  const places = [];
  if (shape) eachPixelOf(shape, (at) => places.push(at));
  return slices.map((z) => {
    let [total, pixels] = [0, 0];
    const add = (count, neuron) => {
      if (!Number.isFinite(values[neuron])) return;
      total += count * values[neuron];
      pixels += count;
    };
    if (!shape) countsInSlice(z).forEach(add);
    for (const at of places) add(1, picture.layers.neurons[fine.start(z) + at]);
    return total / pixels;
  });
}

function depthPlot(id, title) {
  const readout = new Readout(byId(`${id}-readout`), (z) => `Slice ${z}`, "Slice");
  const plot = new Plot(byId(id), { x: slices, label: "slice", whole: true, fromZero: true }, {
    title,
    onPoint: (z) => readout.read(z),
    onChoose(z) {
      readout.read(z);
      byId("slice").value = z;
      byId("slice").dispatchEvent(new Event("input", { bubbles: true }));
    },
  });
  byId("slice").addEventListener("input", ({ target }) => plot.choose(target.valueAsNumber));
  return (series, yLabel) => {
    byId(id).parentElement.hidden = !series.length;
    readout.show(series);
    plot.show(series, yLabel);
  };
}

function shareSeries({ name, rgb, counts, onlyDrawn, shape, z }) {
  // A few drawn pixels meet only some of their material's neurons.
  const material = onlyDrawn ? new Selection(0, { shape, z }).counts : counts;
  const dashed = onlyDrawn ? fine.step > 1 : !EXACT_SLICE_COUNTS;
  const what = onlyDrawn ? "the drawn material, within its outline" : "its pixels, in the whole slice";
  const label = `${name}: ${what}${dashed ? ", estimated from the reduced picture (dashed)" : ""}`;
  return { name, label, dashed, color: css(rgb), y: profile(material.map((count) => (count ? 100 : 0)), onlyDrawn && shape) };
}

function bandSeries(band) {
  const values = bandMeans(band);
  const series = (name, where, color, shape) => ({
    name, color, dashed: true, y: profile(values, shape),
    label: `${where}: ${spectra.axisTitle} ${bandLabel(band)}, estimated from the neurons (dashed)`,
  });
  const drawn = shownSelections().filter(({ shape }) => shape);
  return [series("scene", "Whole slice", "#a4acb9"), ...drawn.map(({ name, rgb, shape }) => series(name, `Within ${name}'s outline`, css(rgb), shape))];
}

if (picture.depth > 1) {
  const showShares = depthPlot("depth-shares", "Selections against depth");
  const showBand = depthPlot("depth-band", "Band against depth");
  const followBand = () => showBand(state.band === null ? [] : bandSeries(state.band), "mean, in the cube's units");
  on("selections", () => showShares(shownSelections().map(shareSeries), "% of the pixels"));
  on("selections", followBand);
  on("band", followBand);
}
