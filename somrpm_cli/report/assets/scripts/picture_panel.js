// The picture, its tools, and what lies under the pointer.

import { showBandChoice } from "./band_choice.js";
import { MARKED, NO_VALUE, coarse, decodeDistance, fine, picture, pixelCounts } from "./data.js";
import { byId, css, grouped, html, keyed, neuronColor, short } from "./dom.js";
import { mapCoordinates } from "./ground.js";
import { savePicture } from "./picture_file.js";
import { listenToKeys } from "./picture_keys.js";
import { VIEWS, veilSheet } from "./render.js";
import { addSelection, pickNeurons, selectOnly } from "./selections_panel.js";
import { SideView } from "./side_views.js";
import { announce, currentPalette, currentSlice, hover, on, palettes, shownSelections, state } from "./state.js";
import { Viewer } from "./viewer.js";

const HINTS = {
  pick: "Drag to pan, scroll or pinch to zoom, click or tap to select a pixel's neuron.",
  rect: "Drag from corner to corner.",
  circle: "Drag out from the centre.",
  polygon: "Click each corner, then the first one again. Esc or the Polygon button starts afresh.",
};

let sliceSheets = [];
let measured = false;
const codeAt = ([row, col]) => picture.layers.neurons[fine.index(currentSlice(), row, col)];

function neuronAt(pixel) {
  return codeAt(pixel) < MARKED ? codeAt(pixel) : null;
}

function showReadout() {
  const { hovered: neuron, pixel } = state;
  const code = pixel && neuron !== null ? picture.layers.distance[coarse.index(currentSlice(), ...pixel)] : NO_VALUE;
  byId("at-place").textContent = pixel ? pixel.join(", ") : "–";
  if (mapCoordinates) byId("at-map").textContent = pixel ? mapCoordinates.at(pixel) : "–";
  const lack = pixel ? (codeAt(pixel) === MARKED ? "novel" : "no data") : "–";
  byId("at-neuron").replaceChildren(
    neuron === null ? lack : keyed(css(neuronColor(currentPalette(), neuron)), neuron));
  byId("at-hits").textContent = neuron === null ? "–" : grouped(pixelCounts[neuron]);
  byId("at-distance").textContent =
    code === NO_VALUE ? "–" : (coarse.step > 1 ? "up to " : "") + short(decodeDistance(code), 3);
}

function currentView() {
  const name = byId("view").value;
  return VIEWS[name === "similarity" && measured ? "measured" : name];
}

const viewSheets = (cut) => currentView().sheets(cut, currentPalette());
const veilSheets = (cut) => (shownSelections().length ? [veilSheet(cut, shownSelections(), byId("tint").checked)] : []);

function showSides() {
  for (const side of sides) side.show();
}

function showVeil() {
  const z = currentSlice();
  viewer.sheets = [...sliceSheets, ...veilSheets(z)];
  viewer.outlines = shownSelections().filter((selection) => selection.shape && selection.z === z);
  viewer.draw();
  showSides();
}

function showView() {
  const [name, view] = [byId("view").value, currentView()];
  showBandChoice(name === "band");
  byId("palette-choice").hidden = name === "band";
  for (const button of byId("flip").children) button.ariaPressed = String(VIEWS[button.dataset.view] === view);
  sliceSheets = viewSheets(currentSlice());
  byId("legend").replaceChildren(...view.legend());
  byId("slice-number").textContent = currentSlice();
  showVeil();
}

function goToSlice(z) {
  if (z === currentSlice()) return;
  byId("slice").value = z;
  byId("slice").dispatchEvent(new Event("input", { bubbles: true }));
}

function save() {
  const view = byId("view").selectedOptions[0].text + (currentView() === VIEWS.measured ? ", as measured" : "");
  const title = [document.querySelector("h1").textContent, view, ...(picture.depth > 1 ? [`slice ${currentSlice()}`] : [])];
  const keys = shownSelections().map(({ name, rgb }) => keyed(css(rgb), name));
  const legends = [html("p", {}, title.join(" · ")), byId("legend")];
  if (keys.length) legends.push(html("p", {}, "Selections, with the rest dimmed:", ...keys));
  savePicture(viewer, legends, `${title.join("-").replace(/[^\p{L}\p{N}]+/gu, "-").toLowerCase()}.png`);
}

function chooseTool(tool) {
  for (const button of byId("tools").children) button.setAttribute("aria-pressed", button.dataset.tool === tool);
  byId("hint").textContent = HINTS[tool];
  viewer.setTool(tool);
}

/** Go up to the picture, in some view and with only these neurons shown as selected. */
export function jumpTo(view, neurons) {
  byId("view").value = view;
  measured = false;
  byId("tint").checked ||= neurons.length > 1; // their own colors would not tell them apart
  showView();
  selectOnly(neurons);
  scrollTo(0, 0);
}

const viewer = new Viewer(byId("picture"), byId("picture-marks"), {
  hover: (pixel) => hover(pixel && neuronAt(pixel), pixel),
  pick: (pixel, event) => neuronAt(pixel) !== null && pickNeurons([neuronAt(pixel)], event),
  drawn: (shape) => addSelection({ shape, z: currentSlice() }),
  cursorMoved: showSides,
});
const sides = (picture.depth > 1 ? ["xz", "yz"] : []).map((name) =>
  new SideView(name, viewer, (cut) => [...viewSheets(cut), ...veilSheets(cut)], goToSlice));

if (mapCoordinates) {
  byId("at-place").parentNode.after(html("div", {}, html("dt", {}, mapCoordinates.title), html("dd", { id: "at-map" })));
  if (mapCoordinates.system) byId("readout").after(html("p", { class: "caption" }, mapCoordinates.system));
}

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
byId("save-picture").onclick = save;
byId("flip").hidden = !VIEWS.measured;
byId("flip").onclick = ({ target }) => {
  if (!target.dataset.view) return;
  measured = target.dataset.view === "measured";
  byId("view").value = "similarity";
  showView();
};
byId("picture").addEventListener("keyup", () => { byId("picture-help").open = true; }, { once: true });
listenToKeys(viewer, (steps) => goToSlice(currentSlice() + steps));

on("palette", showView);
on("band", () => {
  if (state.band !== null) byId("view").value = "band";
  else if (byId("view").value === "band") byId("view").value = "similarity";
  showView();
});
on("selections", showVeil);
on("hover", showReadout);
chooseTool("pick");
