// Plots over the bands, on which a band can be read and chosen.

import { clamp, spectra } from "./data.js";
import { short } from "./dom.js";
import { Plot } from "./plot.js";
import { Readout } from "./readout.js";
import { announce, on, state } from "./state.js";

/** A band's place without its unit, to about a hundredth of the way to its neighbors. */
export function bandLabel(band) {
  if (spectra.unit === null) return spectra.names?.[band] || String(spectra.numbers[band]);
  const { positions } = spectra;
  const gap = Math.min(...[band - 1, band + 1].map((other) => Math.abs(positions[other] - positions[band]) || Infinity));
  return short(positions[band], clamp(3 + Math.ceil(Math.log10(Math.abs(positions[band]) / gap)), 4, 8));
}

function bandTitle(band) {
  const position = spectra.unit === null ? "" : `${short(spectra.positions[band], 8)} ${spectra.unit}`;
  return [`Band ${spectra.numbers[band]}`, position, spectra.names?.[band]].filter(Boolean).join(", ");
}

const longestTitle = Array.from(spectra.numbers, (_, band) => bandTitle(band)).reduce((a, b) => (b.length > a.length ? b : a));

export function chooseBand(band) {
  state.band = band;
  announce("band");
}

/** Return a function that shows series, as `Plot.show` does, and their legend. */
export function bandPlot(element, readoutElement, title) {
  const readout = new Readout(readoutElement, bandTitle, longestTitle);
  const axis = { x: spectra.positions, label: spectra.axisTitle, runs: spectra.runs, sticks: spectra.sticks, whole: spectra.unit === null };
  const plot = new Plot(element, axis, { title, onPoint: (band) => readout.read(band ?? state.band), onChoose: chooseBand });
  on("band", () => {
    plot.choose(state.band);
    readout.read(state.band);
  });
  plot.draw();
  return (series, ...more) => {
    readout.show(series);
    plot.show(series.filter(({ y }) => y.length), ...more);
  };
}
