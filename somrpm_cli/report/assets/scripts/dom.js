// Small helpers for elements, numbers and colors. Text reaches the page only as text nodes.

import { clamp } from "./data.js";

export const byId = (id) => document.getElementById(id);

export function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Where an event happened, in CSS pixels from an element's corner. */
export function pointIn(element, event) {
  const box = element.getBoundingClientRect();
  return [event.clientX - box.left, event.clientY - box.top];
}

export function short(value, digits = 4) {
  const rounded = Number(value.toPrecision(digits));
  const size = Math.abs(rounded);
  return size && (size >= 1e7 || size < 1e-4) ? rounded.toExponential() : String(rounded);
}

export const grouped = (count) => Math.round(count).toLocaleString("en");
export const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;

export const css = ([red, green, blue]) => `rgb(${red},${green},${blue})`;
export const swatch = (color) => html("span", { class: "swatch", style: `background:${color}` });
export const keyed = (color, text) => html("span", {}, swatch(color), ` ${text}`);
export const neuronColor = (palette, neuron) => palette.rgb.subarray(3 * neuron, 3 * neuron + 3);

const RAMP = [[68, 1, 84], [65, 68, 135], [42, 120, 142], [34, 168, 132], [122, 209, 81], [253, 231, 37]];

/** Viridis, from 0 to 1. */
export function rampColor(share) {
  const place = clamp(share || 0, 0, 1) * (RAMP.length - 1);
  const stop = Math.min(Math.floor(place), RAMP.length - 2);
  return RAMP[stop].map((low, i) => Math.round(low + (place - stop) * (RAMP[stop + 1][i] - low)));
}

export const rampBar = () => html("span", { class: "ramp", style: `background:linear-gradient(90deg,${RAMP.map(css)})` });
