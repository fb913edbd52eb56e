// The list of selections, and the ways to add to it.

import { Card } from "./cards.js";
import { downloadSpectra } from "./csv.js";
import { byId } from "./dom.js";
import { Selection } from "./regions.js";
import { announce, on, state } from "./state.js";

let cards = [];
let made = 0;

function changed() {
  state.selections = cards.map((card) => card.selection);
  announce("selections");
}

export function addSelection(origin) {
  const card = new Card(new Selection(made++, origin), changed, () => removeCards([card]));
  cards.push(card);
  byId("selections").prepend(card.element);
  changed();
}

function removeCards(gone) {
  for (const card of gone) card.element.remove();
  cards = cards.filter((card) => !gone.includes(card));
  if (!cards.length) made = 0;
  changed();
}

/** Picking the same neurons again lets go of them. */
export function pickNeurons(neurons, event) {
  const last = cards.at(-1)?.selection;
  const same = cards.filter(({ selection }) => String(selection.picked) === String(neurons));
  if (event.shiftKey && last && !last.shape) {
    last.picked = [...new Set([...last.picked, ...neurons])];
    last.update();
    changed();
  } else if (same.length) {
    removeCards(same);
  } else {
    addSelection({ picked: neurons });
  }
}

/** Hide the other selections, and make one of each of these neurons. */
export function selectOnly(neurons) {
  for (const card of cards) card.part(".shown").checked = card.selection.shown = false;
  for (const neuron of neurons) addSelection({ picked: [neuron] });
  changed();
}

on("selections", () => {
  for (const card of cards) card.refresh();
  byId("no-selection").hidden = cards.length > 0;
  byId("clear").disabled = byId("download-all").disabled = !cards.length;
});
byId("clear").onclick = () => removeCards(cards);
byId("download-all").onclick = () => downloadSpectra(state.selections, "regions.csv");
