// Layers become sheets: canvases of one slice, which the viewer stacks.

import { MARKED, NEURONS, NO_VALUE, coarse, data, decodeDistance, fine, picture, sum } from "./data.js";
import { css, html, keyed, neuronColor, rampBar, rampColor, short } from "./dom.js";
import { eachPixelOf } from "./regions.js";

const ALIKE_COLOR = [255, 176, 0];
const FAR_COLOR = [255, 64, 200];
const STAGE_COLOR = [21, 24, 29];

export const word = ([red, green, blue], alpha = 255) => (alpha << 24) | (blue << 16) | (green << 8) | red;
const VEIL = word(STAGE_COLOR, 205);

export function sheet(sampling, fill) {
  const image = new ImageData(sampling.cols, sampling.rows);
  fill(new Uint32Array(image.data.buffer));
  const canvas = html("canvas", { width: sampling.cols, height: sampling.rows });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return { canvas, step: sampling.step };
}

/** Fill pixels from a 16-bit layer, through a table in which invalid pixels stay clear. */
export function lookUp(pixels, codes, count, colorOf) {
  const table = new Uint32Array(NO_VALUE + 1);
  for (let code = 0; code < count; code++) table[code] = colorOf(code);
  for (let i = 0; i < pixels.length; i++) pixels[i] = table[codes[i]];
}

const neuronsIn = (z) => picture.layers.neurons.subarray(fine.start(z));
const distancesIn = (z) => picture.layers.distance.subarray(coarse.start(z));

const neuronSheet = (z, colorOf) => sheet(fine, (pixels) => lookUp(pixels, neuronsIn(z), NEURONS, colorOf));

const distanceSheet = (z, colorOf) =>
  sheet(coarse, (pixels) => lookUp(pixels, distancesIn(z), NO_VALUE, (code) => colorOf(decodeDistance(code))));

function colorSheet(z, layer) {
  const [red, green, blue] = [0, 1, 2].map((i) => layer.subarray((i * layer.length) / 3 + coarse.start(z)));
  return sheet(coarse, (pixels) => {
    for (let row = 0, i = 0; row < coarse.rows; row++) {
      for (let col = 0; col < coarse.cols; col++, i++) {
        const neuron = picture.layers.neurons[fine.index(z, row * coarse.step, col * coarse.step)];
        if (neuron !== NO_VALUE) pixels[i] = (255 << 24) | (blue[i] << 16) | (green[i] << 8) | red[i];
      }
    }
  });
}

const STRIPES = [word([0, 0, 0]), word([255, 255, 255])];
const HAS_MARKS = picture.layers.neurons.includes(MARKED);

/** The stripes over marked pixels, as a list of one sheet or none. */
function markSheets(z) {
  if (!HAS_MARKS) return [];
  const neurons = neuronsIn(z);
  return [sheet(fine, (pixels) => {
    for (let row = 0, i = 0; row < fine.rows; row++) {
      for (let col = 0; col < fine.cols; col++, i++) {
        if (neurons[i] === MARKED) pixels[i] = STRIPES[Math.floor((z + row + col) / picture.stripeWidth) % 2];
      }
    }
  })];
}

const RAMP_WORDS = Array.from({ length: 256 }, (_, i) => word(rampColor(i / 255)));

/** For each view: its sheets from the bottom up, and its legend. */
export const VIEWS = {
  similarity: {
    sheets: (z, palette) => [
      palette.shaded
        ? colorSheet(z, picture.layers.shaded)
        : neuronSheet(z, (neuron) => word(neuronColor(palette, neuron))),
      ...markSheets(z),
    ],
    legend: () => [],
  },
  distance: {
    sheets: (z) => [
      distanceSheet(z, (distance) => RAMP_WORDS[Math.min(255, Math.round((255 * distance) / picture.distanceTop))]),
    ],
    legend: () => ["Distance to the neuron: 0 ", rampBar(), ` ${short(picture.distanceTop, 3)} or more`],
  },
  falseColor: {
    sheets: (z) => [colorSheet(z, picture.layers.falseColor)],
    legend: () => data.falseColorBands.map((label, i) => keyed(["#e33", "#2b2", "#36f"][i], label)),
  },
  hidden: {
    sheets(z, palette) {
      const alike = new Set(palette.alike);
      const gray = (neuron) => Array(3).fill(30 + Math.round(sum(neuronColor(palette, neuron)) / 9));
      return [
        neuronSheet(z, (neuron) => word(alike.has(neuron) ? ALIKE_COLOR : gray(neuron))),
        distanceSheet(z, (distance) => (distance > data.farDistance ? word(FAR_COLOR) : 0)),
      ];
    },
    legend: () => [
      keyed(css(ALIKE_COLOR), "coloured like a very different neuron"),
      keyed(css(FAR_COLOR), "far from its own neuron"),
    ],
  },
};

/** Dim all that is not selected; with `tint`, also show each selection in its color. */
export function veilSheet(z, selections, tint) {
  const lit = (selection) => (tint ? word(selection.rgb) : 0);
  const colors = new Uint32Array(NEURONS).fill(VEIL);
  for (const selection of selections) {
    if (!selection.onlyDrawn) for (const neuron of selection.neurons) colors[neuron] = lit(selection);
  }
  const neurons = neuronsIn(z);
  return sheet(fine, (pixels) => {
    lookUp(pixels, neurons, NEURONS, (neuron) => colors[neuron]);
    for (const selection of selections.filter((each) => each.onlyDrawn && each.z === z)) {
      const color = lit(selection);
      eachPixelOf(selection.shape, (at) => { if (neurons[at] < MARKED) pixels[at] = color; });
    }
  });
}
