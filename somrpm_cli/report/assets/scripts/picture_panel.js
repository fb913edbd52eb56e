// The picture, its tools, and what lies under the pointer.

import { MARKED, NO_VALUE, coarse, decodeDistance, fine, hits, picture } from "./data.js";
import { byId, css, grouped, html, keyed, neuronColor, short } from "./dom.js";
import { VIEWS, veilSheet } from "./render.js";
import { addSelection, pickNeurons, selectOnly } from "./selections_panel.js";
import { announce, currentPalette, currentSlice, hover, on, palettes, shownSelections, state } from "./state.js";
import { Viewer } from "./viewer.js";

const HINTS = {
  pick: "Drag to pan, scroll or pinch to zoom, click to select a pixel's neuron.",
  rect: "Drag from corner to corner.",
  circle: "Drag out from the centre.",
  polygon: "Click each corner, then the first one again. Esc cancels.",
};

let viewSheets = [];
const codeAt = ([row, col]) => picture.layers.neurons[fine.index(currentSlice(), row, col)];

function neuronAt(pixel) {
  return codeAt(pixel) < MARKED ? codeAt(pixel) : null;
}

function showReadout() {
  const { hovered: neuron, pixel } = state;
  const code = pixel && neuron !== null ? picture.layers.distance[coarse.index(currentSlice(), ...pixel)] : NO_VALUE;
  byId("at-place").textContent = pixel ? pixel.join(", ") : "–";
  const lack = pixel ? (codeAt(pixel) === MARKED ? "novel" : "no data") : "–";
  byId("at-neuron").replaceChildren(
    neuron === null ? lack : keyed(css(neuronColor(currentPalette(), neuron)), neuron));
  byId("at-hits").textContent = neuron === null ? "–" : grouped(hits[neuron]);
  byId("at-distance").textContent =
    code === NO_VALUE ? "–" : (coarse.step > 1 ? "up to " : "") + short(decodeDistance(code), 3);
}

function showVeil() {
  const [z, selections] = [currentSlice(), shownSelections()];
  viewer.sheets = [...viewSheets, ...(selections.length ? [veilSheet(z, selections, byId("tint").checked)] : [])];
  viewer.outlines = selections.filter((selection) => selection.shape && selection.z === z);
  viewer.draw();
}

function showView() {
  const view = VIEWS[byId("view").value];
  viewSheets = view.sheets(currentSlice(), currentPalette());
  byId("legend").replaceChildren(...view.legend());
  byId("slice-number").textContent = currentSlice();
  showVeil();
}

function chooseTool(tool) {
  for (const button of byId("tools").children) button.setAttribute("aria-pressed", button.dataset.tool === tool);
  byId("hint").textContent = HINTS[tool];
  viewer.setTool(tool);
}

/** Go up to the picture, in some view and with only these neurons shown as selected. */
export function jumpTo(view, neurons) {
  byId("view").value = view;
  byId("tint").checked ||= neurons.length > 1; // their own colors would not tell them apart
  showView();
  selectOnly(neurons);
  scrollTo(0, 0);
}

const viewer = new Viewer(byId("picture"), {
  hover: (pixel) => hover(pixel && neuronAt(pixel), pixel),
  pick: (pixel, event) => neuronAt(pixel) !== null && pickNeurons([neuronAt(pixel)], event),
  drawn: (shape) => addSelection({ shape, z: currentSlice() }),
});

byId("palette").append(...palettes.map(({ name }) => html("option", {}, name)));
byId("slice").value = Math.floor(picture.depth / 2);
byId("palette").onchange = () => announce("palette");
byId("view").onchange = byId("slice").oninput = showView;
byId("tint").onchange = showVeil;
byId("tools").onclick = ({ target }) => {
  if (target.dataset.tool) chooseTool(target.dataset.tool);
};
byId("zoom-in").onclick = () => viewer.zoom(2);
byId("zoom-out").onclick = () => viewer.zoom(0.5);
byId("zoom-fit").onclick = () => viewer.fit();
// A listener, as an `onkeydown` handler that returns false would cancel the key.
document.addEventListener("keydown", ({ key }) => {
  if (key === "Escape") viewer.setTool(viewer.tool);
});

on("palette", showView);
on("selections", showVeil);
on("hover", showReadout);
chooseTool("pick");
