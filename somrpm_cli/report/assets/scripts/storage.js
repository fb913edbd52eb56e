// Each run's selections, kept in the browser over a reload.

import { NEURONS, data, picture } from "./data.js";
import { LONGEST_NAME, SETTING_FITS, Selection } from "./regions.js";

const KEY = `somrpm selections ${data.runId}`;

const isIndex = (value, count) => Number.isInteger(value) && value >= 0 && value < count;
const areNumbers = (values, count) => Array.isArray(values) && values.length === count && values.every(Number.isFinite);

function isShape({ kind, values }) {
  if (kind === "polygon") return values.length >= 3 && values.every((corner) => areNumbers(corner, 2));
  return (kind === "rect" && areNumbers(values, 4)) || (kind === "circle" && areNumbers(values, 3) && values[2] > 0);
}

function isSound({ number, shape, z, picked, givenName, mode, topP, distance, shown }) {
  const origin = !shape
    ? mode === "similar" && topP === 1
    : isShape(shape) && !picked.length && ["material", "similar", "selection"].includes(mode);
  return origin && isIndex(number, 1e6) && isIndex(z, picture.depth)
    && picked.every((neuron) => isIndex(neuron, NEURONS))
    && typeof givenName === "string" && givenName.length <= LONGEST_NAME && typeof shown === "boolean"
    && SETTING_FITS.topP(topP) && SETTING_FITS.distance(distance);
}

/** None where storage is denied, or holds anything but selections of this run. */
export function storedSelections() {
  try {
    return JSON.parse(localStorage.getItem(KEY))
      .filter(isSound)
      .map((record) => new Selection(record.number, record))
      .filter((selection) => selection.pixels);
  } catch {
    return [];
  }
}

/** Return whether the browser took them. */
export function storeSelections(selections) {
  try {
    if (selections.length) localStorage.setItem(KEY, JSON.stringify(selections.map((selection) => selection.record)));
    else localStorage.removeItem(KEY);
    return true;
  } catch {
    return false;
  }
}
