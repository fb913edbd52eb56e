// A volume's curves against depth: how much of each slice a selection fills, and the chosen band.

import { bandLabel } from "./band_plot.js";
import { ALL_NEURONS, MARKED, fine, meanSpectrum, picture, spectra } from "./data.js";
import { byId, css } from "./dom.js";
import { Plot } from "./plot.js";
import { Readout } from "./readout.js";
import { eachPixelOf } from "./regions.js";
import { on, shownSelections, state } from "./state.js";

const slices = Array.from({ length: Math.ceil(picture.depth / picture.sliceStep) }, (_, i) => i * picture.sliceStep);

/** For each slice, the mean over its pixels of a value that each neuron has. With a shape, over those in it. */
function profile(values, shape) {
  const places = [];
  if (shape) eachPixelOf(shape, (at) => places.push(at));
  return slices.map((z) => {
    const slice = picture.layers.neurons.subarray(fine.start(z), fine.start(z) + fine.size);
    let [total, pixels] = [0, 0];
    for (const neuron of shape ? places.map((at) => slice[at]) : slice) {
      if (neuron >= MARKED) continue;
      total += values[neuron];
      pixels++;
    }
    return total / pixels;
  });
}

function depthPlot(id, title) {
  const readout = new Readout(byId(`${id}-readout`), (i) => `Slice ${slices[i]}`, "Slice");
  const plot = new Plot(byId(id), { x: slices, label: "slice", whole: true, fromZero: true }, {
    title,
    onPoint: (i) => readout.read(i),
    onChoose(i) {
      readout.read(i);
      byId("slice").value = slices[i];
      byId("slice").dispatchEvent(new Event("input", { bubbles: true }));
    },
  });
  byId("slice").addEventListener("input", ({ target }) => plot.choose(slices.indexOf(target.valueAsNumber)));
  return (series, yLabel) => {
    byId(id).parentElement.hidden = !series.length;
    readout.show(series);
    plot.show(series, yLabel);
  };
}

function shareSeries({ name, rgb, counts, onlyDrawn, shape }) {
  const label = onlyDrawn ? `${name}: pixels like the drawn ones, within its outline` : `${name}: its pixels, in the whole slice`;
  return { name, label, color: css(rgb), y: profile(counts.map((count) => (count ? 100 : 0)), onlyDrawn && shape) };
}

function bandSeries(band) {
  const values = ALL_NEURONS.map((neuron) => meanSpectrum([neuron])?.[band] ?? 0);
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
