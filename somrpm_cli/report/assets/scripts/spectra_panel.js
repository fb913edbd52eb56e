// The plot of mean spectra.

import { ALL_NEURONS, meanSpectrum, spectra } from "./data.js";
import { byId, css, keyed, short } from "./dom.js";
import { Plot } from "./plot.js";
import { on, shownSelections, state } from "./state.js";

const sceneMean = meanSpectrum(ALL_NEURONS);

function showSpectra() {
  const series = [
    { name: "scene", color: "#a4acb9", y: sceneMean },
    ...shownSelections().map(({ name, rgb, spectrum }) => ({ name, color: css(rgb), y: spectrum })),
    { name: `neuron ${state.hovered}`, color: "var(--ink)", y: meanSpectrum([state.hovered]) },
  ].filter(({ y }) => y);
  byId("plot-legend").replaceChildren(...series.map(({ name, color }) => keyed(color, name)));
  spectraPlot.show(series);
}

function showBand(band) {
  let text = "In the cube's own units. Drag to zoom in, double-click to zoom out.";
  if (band !== null) {
    const position = spectra.unit === null ? "" : `${short(spectra.positions[band], 8)} ${spectra.unit}`;
    const title = [`Band ${spectra.numbers[band]}`, position, spectra.names?.[band]].filter(Boolean).join(", ");
    text = `${title}: ${spectraPlot.series.map(({ name, y }) => `${name} ${short(y[band])}`).join(", ")}`;
  }
  byId("plot-readout").textContent = text;
}

const spectraPlot = new Plot(byId("spectra"), {
  x: spectra.positions, label: spectra.axisTitle, runs: spectra.runs, sticks: spectra.sticks, whole: spectra.unit === null,
}, showBand);

on("selections", showSpectra);
on("hover", showSpectra);
showBand(null);
