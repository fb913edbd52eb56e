// What the panels share. A panel changes it, and announces a topic to which the others listen.

import { data, picture } from "./data.js";
import { byId } from "./dom.js";

const [mainPalette] = data.palettes;
const shadedPalettes = picture.layers.shaded ? [{ ...mainPalette, name: `${mainPalette.name}, shaded`, shaded: true }] : [];
export const palettes = [...shadedPalettes, ...data.palettes];
export const state = { selections: [], hovered: null, pixel: null, band: null };

const listeners = { selections: [], hover: [], palette: [], band: [] };

export function on(topic, listener) {
  listeners[topic].push(listener);
}

export function announce(topic) {
  for (const listener of listeners[topic]) listener();
}

export const currentPalette = () => palettes[byId("palette").selectedIndex];
export const currentSlice = () => byId("slice").valueAsNumber;
export const shownSelections = () => state.selections.filter((selection) => selection.shown);

export function hover(neuron, pixel) {
  Object.assign(state, { hovered: neuron, pixel });
  announce("hover");
}
