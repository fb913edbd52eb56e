// The page's state, and the links between its parts.

const HINTS = {
  pick: "Drag to pan, scroll or pinch to zoom, click to select a pixel's neuron.",
  rect: "Drag from corner to corner.",
  circle: "Drag out from the centre.",
  polygon: "Click each corner, then the first one again. Esc cancels.",
};

const [mainPalette] = data.palettes;
const shadedPalettes = picture.layers.shaded ? [{ ...mainPalette, name: `${mainPalette.name}, shaded`, shaded: true }] : [];
const palettes = [...shadedPalettes, ...data.palettes];
const sceneMean = meanSpectrum(ALL_NEURONS);
const state = { cards: [], made: 0, hovered: null, viewSheets: [] };

const currentPalette = () => palettes[byId("palette").selectedIndex];
const currentSlice = () => byId("slice").valueAsNumber;
const shownSelections = () => state.cards.map((card) => card.selection).filter((selection) => selection.shown);

const codeAt = ([row, col]) => picture.layers.neurons[fine.index(currentSlice(), row, col)];

function neuronAt(pixel) {
  return codeAt(pixel) < MARKED ? codeAt(pixel) : null;
}

function addSelection(origin) {
  const card = new Card(new Selection(state.made++, origin), showSelections, () => removeCards([card]));
  state.cards.push(card);
  byId("selections").prepend(card.element);
  showSelections();
}

function removeCards(cards) {
  for (const card of cards) card.element.remove();
  state.cards = state.cards.filter((card) => !cards.includes(card));
  if (!state.cards.length) state.made = 0;
  showSelections();
}

/** Picking the same neurons again lets go of them. */
function pickNeurons(neurons, event) {
  const last = state.cards.at(-1)?.selection;
  const same = state.cards.filter(({ selection }) => String(selection.picked) === String(neurons));
  if (event.shiftKey && last && !last.shape) {
    last.picked = [...new Set([...last.picked, ...neurons])];
    last.update();
    showSelections();
  } else if (same.length) {
    removeCards(same);
  } else {
    addSelection({ picked: neurons });
  }
}

function hover(neuron, pixel) {
  const code = pixel && neuron !== null ? picture.layers.distance[coarse.index(currentSlice(), ...pixel)] : NO_VALUE;
  byId("at-place").textContent = pixel ? pixel.join(", ") : "–";
  const lack = pixel ? (codeAt(pixel) === MARKED ? "novel" : "no data") : "–";
  byId("at-neuron").replaceChildren(
    neuron === null ? lack : keyed(css(neuronColor(currentPalette(), neuron)), neuron));
  byId("at-hits").textContent = neuron === null ? "–" : grouped(hits[neuron]);
  byId("at-distance").textContent =
    code === NO_VALUE ? "–" : (coarse.step > 1 ? "up to " : "") + short(decodeDistance(code), 3);
  if (neuron === state.hovered) return;
  state.hovered = neuron;
  for (const lattice of lattices) lattice.point(neuron);
  showSpectra();
}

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

function showVeil() {
  const [z, selections] = [currentSlice(), shownSelections()];
  viewer.sheets = [...state.viewSheets, ...(selections.length ? [veilSheet(z, selections, byId("tint").checked)] : [])];
  viewer.outlines = selections.filter((selection) => selection.shape && selection.z === z);
  viewer.draw();
}

function showColorSom() {
  const chosen = new Set(shownSelections().flatMap((selection) => selection.neurons));
  const alpha = (neuron) => (!chosen.size || chosen.has(neuron) ? 255 : 110);
  const palette = currentPalette();
  colorSom.render((neuron) => word(neuronColor(palette, neuron), alpha(neuron)));
}

function showSelections() {
  for (const card of state.cards) card.refresh();
  byId("no-selection").hidden = state.cards.length > 0;
  byId("clear").disabled = byId("download-all").disabled = !state.cards.length;
  const borders = shownSelections().map(({ neurons, rgb }) => ({ d: borderPath(neurons), rgb }));
  for (const lattice of lattices) lattice.mark(borders);
  showColorSom();
  showVeil();
  showSpectra();
}

function showView() {
  const view = VIEWS[byId("view").value];
  state.viewSheets = view.sheets(currentSlice(), currentPalette());
  byId("legend").replaceChildren(...view.legend());
  byId("slice-number").textContent = currentSlice();
  showVeil();
}

/** Go up to the picture, in some view and with only these neurons shown as selected. */
function jumpTo(view, neurons) {
  for (const card of state.cards) card.part(".shown").checked = card.selection.shown = false;
  for (const neuron of neurons) addSelection({ picked: [neuron] });
  byId("view").value = view;
  byId("tint").checked ||= neurons.length > 1; // their own colors would not tell them apart
  showView();
  showSelections();
  scrollTo(0, 0);
}

function showPalette() {
  showHiddenDifferences(currentPalette(), (neurons) => jumpTo("similarity", neurons));
  showColorSom();
  showView();
}

function chooseTool(tool) {
  for (const button of byId("tools").children) button.setAttribute("aria-pressed", button.dataset.tool === tool);
  byId("hint").textContent = HINTS[tool];
  viewer.setTool(tool);
}

const latticeListeners = { hoverNeuron: (neuron) => hover(neuron, null), pickNeurons };
const colorSom = new Lattice(latticeListeners);
const lattices = [colorSom, ...showMaps(latticeListeners)];
const viewer = new Viewer(byId("picture"), {
  hover: (pixel) => hover(pixel && neuronAt(pixel), pixel),
  pick: (pixel, event) => neuronAt(pixel) !== null && pickNeurons([neuronAt(pixel)], event),
  drawn: (shape) => addSelection({ shape, z: currentSlice() }),
});
const spectraPlot = new Plot(byId("spectra"), {
  x: spectra.positions, label: spectra.axisTitle, runs: spectra.runs, sticks: spectra.sticks, whole: spectra.unit === null,
}, showBand);

byId("som").append(colorSom.element);
byId("palette").append(...palettes.map(({ name }) => html("option", {}, name)));
byId("slice").value = Math.floor(picture.depth / 2);
byId("palette").onchange = showPalette;
byId("view").onchange = byId("slice").oninput = showView;
byId("tint").onchange = showVeil;
byId("tools").onclick = ({ target }) => {
  if (target.dataset.tool) chooseTool(target.dataset.tool);
};
byId("zoom-in").onclick = () => viewer.zoom(2);
byId("zoom-out").onclick = () => viewer.zoom(0.5);
byId("zoom-fit").onclick = () => viewer.fit();
byId("clear").onclick = () => removeCards(state.cards);
byId("download-all").onclick = () => downloadSpectra(state.cards.map((card) => card.selection), "regions.csv");
byId("show-hidden").onclick = () => jumpTo("hidden", []);
// A listener, as an `onkeydown` handler that returns false would cancel the key.
document.addEventListener("keydown", ({ key }) => {
  if (key === "Escape") viewer.setTool(viewer.tool);
});

chooseTool("pick");
showPalette();
showSelections();
showCurves();
showBand(null);
hover(null, null);
document.body.dataset.ready = "";
