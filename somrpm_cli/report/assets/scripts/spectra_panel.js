// The plot of mean spectra.

import { bandPlot } from "./band_plot.js";
import { ALL_NEURONS, meanSpectrum } from "./data.js";
import { byId, css } from "./dom.js";
import { on, shownSelections, state } from "./state.js";

const scene = { name: "scene", label: "Whole scene", color: "#a4acb9", y: meanSpectrum(ALL_NEURONS) ?? [] };
const show = bandPlot(byId("spectra"), byId("plot-readout"), "Mean spectra");

function showSpectra() {
  const selections = shownSelections().map(({ name, label, isEstimate, rgb, spectrum }) =>
    ({ name, label: isEstimate ? `${label} (dashed)` : label, dashed: isEstimate, color: css(rgb), y: spectrum ?? [] }));
  // The neuron's row is always in the legend, or the page would move under the pointer.
  const neuron = {
    name: `neuron ${state.hovered}`,
    label: `Neuron ${state.hovered ?? "under the pointer"}`,
    color: "var(--ink)",
    y: meanSpectrum([state.hovered]) ?? [],
  };
  show([scene, ...selections, neuron], "mean, in the cube's units");
}

on("selections", showSpectra);
on("hover", showSpectra);
