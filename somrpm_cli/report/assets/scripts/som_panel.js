// The color SOM, and the marks that all maps of the grid share.

import { byId, neuronColor } from "./dom.js";
import { Lattice, borderPath } from "./lattice.js";
import { showMaps } from "./panels.js";
import { word } from "./render.js";
import { pickNeurons } from "./selections_panel.js";
import { currentPalette, hover, on, shownSelections, state } from "./state.js";

const latticeListeners = { hoverNeuron: (neuron) => hover(neuron, null), pickNeurons };
const colorSom = new Lattice(latticeListeners);
const lattices = [colorSom, ...showMaps(latticeListeners)];

function showColorSom() {
  const chosen = new Set(shownSelections().flatMap((selection) => selection.neurons));
  const alpha = (neuron) => (!chosen.size || chosen.has(neuron) ? 255 : 110);
  const palette = currentPalette();
  colorSom.render((neuron) => word(neuronColor(palette, neuron), alpha(neuron)));
}

byId("som").append(colorSom.element);
on("palette", showColorSom);
on("selections", () => {
  const borders = shownSelections().map(({ neurons, rgb }) => ({ d: borderPath(neurons), rgb }));
  for (const lattice of lattices) lattice.mark(borders);
  showColorSom();
});
on("hover", () => {
  for (const lattice of lattices) lattice.point(state.hovered);
});
