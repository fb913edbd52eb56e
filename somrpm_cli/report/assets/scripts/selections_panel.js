// The list of selections, the ways to add to it, and undo.

import { Card } from "./cards.js";
import { downloadSpectra } from "./csv.js";
import { pixelCounts } from "./data.js";
import { byId } from "./dom.js";
import { History } from "./history.js";
import { Selection } from "./regions.js";
import { announce, on, state } from "./state.js";
import { storeSelections, storedSelections } from "./storage.js";

const TOLD_MILLISECONDS = 4000;

const cards = new Map();
const snapshot = () => state.selections.map((selection) => [selection, selection.record]);

state.selections = storedSelections();
const edits = new History(snapshot());
let toldTimer;

function tell(text) {
  byId("selection-status").textContent = text;
  clearTimeout(toldTimer);
  toldTimer = setTimeout(() => byId("selection-status").replaceChildren(), TOLD_MILLISECONDS);
}

function publish() {
  byId("not-kept").hidden = storeSelections(state.selections);
  announce("selections");
}

function changed(amend = false) {
  edits.record(snapshot(), amend);
  publish();
}

/** `steps` is -1 to undo, and 1 to redo. */
function travel(steps) {
  if (!edits.canMove(steps)) return;
  edits.move(steps);
  for (const [selection, record] of edits.current) selection.change(record);
  state.selections = edits.current.map(([selection]) => selection);
  publish();
}

function newSelection(origin) {
  return new Selection(Math.max(-1, ...state.selections.map(({ number }) => number)) + 1, origin);
}

export function addSelection(origin) {
  const selection = newSelection(origin);
  if (!selection.pixels) {
    tell("Nothing was selected: the drawing holds no coloured pixel.");
    return;
  }
  state.selections = [...state.selections, selection];
  changed();
}

function removeSelections(gone) {
  state.selections = state.selections.filter((selection) => !gone.includes(selection));
  changed();
}

/** Picking the same neurons again lets go of them. */
export function pickNeurons(neurons, event) {
  const last = state.selections.at(-1);
  const same = state.selections.filter(({ picked }) => !new Set(picked).symmetricDifference(new Set(neurons)).size);
  if (!neurons.some((neuron) => pixelCounts[neuron])) {
    tell(`Nothing was selected: ${neurons.length > 1 ? "these neurons have" : `neuron ${neurons} has`} no pixels.`);
  } else if ((event.shiftKey || byId("add-to-last").checked) && last && !last.shape) {
    const picked = [...new Set([...last.picked, ...neurons])];
    if (picked.length === last.picked.length && last.shown) return;
    last.change({ picked, shown: true });
    changed();
  } else if (same.length) {
    removeSelections(same);
  } else {
    addSelection({ picked: neurons });
  }
}

/** Hide the other selections, and make one of each of these neurons. */
export function selectOnly(neurons) {
  if (!neurons.length && !state.selections.some(({ shown }) => shown)) return;
  for (const selection of state.selections) selection.change({ shown: false });
  for (const neuron of neurons.filter((each) => pixelCounts[each])) {
    state.selections = [...state.selections, newSelection({ picked: [neuron] })];
  }
  changed();
}

/** The newest comes first. Cards that stay are not moved, which would take the focus from them. */
function showCards() {
  for (const [selection, card] of cards) {
    if (state.selections.includes(selection)) continue;
    card.element.remove();
    cards.delete(selection);
  }
  let older = null;
  for (const selection of state.selections) {
    if (!cards.has(selection)) {
      cards.set(selection, new Card(selection, changed, () => removeSelections([selection])));
      byId("selections").insertBefore(cards.get(selection).element, older);
    }
    cards.get(selection).refresh();
    older = cards.get(selection).element;
  }
}

on("selections", () => {
  const focused = document.activeElement;
  showCards();
  byId("no-selection").hidden = cards.size > 0;
  byId("clear").disabled = byId("download-all").disabled = !cards.size;
  byId("undo").disabled = !edits.canMove(-1);
  byId("redo").disabled = !edits.canMove(1);
  // A keyboard keeps its place when the control that it was on goes.
  if (focused.disabled || !focused.isConnected) byId(edits.canMove(-1) ? "undo" : "redo").focus({ preventScroll: true });
});
byId("undo").onclick = () => travel(-1);
byId("redo").onclick = () => travel(1);
byId("clear").onclick = () => removeSelections(state.selections);
byId("download-all").onclick = () => downloadSpectra(state.selections, "regions.csv");
document.addEventListener("keydown", (event) => {
  const steps = { z: event.shiftKey ? 1 : -1, y: 1 }[event.key?.toLowerCase()];
  // While a field is being typed in, these keys are its own.
  if (!steps || !(event.ctrlKey || event.metaKey) || event.altKey || [...cards.values()].some((card) => card.edited)) return;
  event.preventDefault();
  travel(steps);
});
