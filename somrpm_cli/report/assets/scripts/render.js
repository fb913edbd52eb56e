// Layers become sheets: canvases of one cut through the scene, which the viewer stacks.
//
// A cut is a slice's number, or else `{ row }` or `{ col }` for a side view. The sheets of a side
// view have one line for each slice, the first on top, and one column for each `step` pixels.

import {
  MARKED, NEURONS, NO_VALUE, bandImage, bandMeans, coarse, data, decodeDistance, extent, fine, picture, spectra, sum,
} from "./data.js";
import { css, html, keyed, neuronColor, rampBar, rampColor, short } from "./dom.js";
import { eachPixelOf } from "./regions.js";
import { state } from "./state.js";

const ALIKE_COLOR = [255, 176, 0];
const FAR_COLOR = [255, 64, 200];
const STAGE_COLOR = [21, 24, 29];

export const word = ([red, green, blue], alpha = 255) => (alpha << 24) | (blue << 16) | (green << 8) | red;
const VEIL = word(STAGE_COLOR, 140);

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

const isSlice = (cut) => typeof cut === "number";

/** The size of a cut's sheet, and `index`, which gives the place of one of its pixels in any layer. */
function frame(cut, sampling) {
  const { step, rows, cols } = sampling;
  if (isSlice(cut)) return { step, rows, cols, index: (y, x, layer) => layer.index(cut, y * step, x * step) };
  return "row" in cut
    ? { step, rows: picture.depth, cols, index: (z, x, layer) => layer.index(z, cut.row, x * step) }
    : { step, rows: picture.depth, cols: rows, index: (z, x, layer) => layer.index(z, x * step, cut.col) };
}

/** A layer's values at the pixels of a cut's sheet. `own` is the layer's sampling, if that differs. */
function valuesIn(cut, layer, sampling, own = sampling) {
  if (isSlice(cut) && own.step === sampling.step) return layer.subarray(own.start(cut), own.start(cut + 1));
  const { rows, cols, index } = frame(cut, sampling);
  const values = new layer.constructor(rows * cols);
  for (let y = 0, i = 0; y < rows; y++) {
    for (let x = 0; x < cols; x++, i++) values[i] = layer[index(y, x, own)];
  }
  return values;
}

const neuronsIn = (cut) => valuesIn(cut, picture.layers.neurons, fine);

const neuronSheet = (cut, colorOf, layer = picture.layers.neurons) =>
  sheet(frame(cut, fine), (pixels) => lookUp(pixels, valuesIn(cut, layer, fine), NEURONS, colorOf));

function distanceSheet(cut, colorOf) {
  const codes = valuesIn(cut, picture.layers.distance, coarse);
  return sheet(frame(cut, coarse), (pixels) => lookUp(pixels, codes, NO_VALUE, (code) => colorOf(decodeDistance(code))));
}

/** For layers of bytes, which have no code for an invalid pixel. `colorAt` takes a place in the sheet. */
function byteSheet(cut, colorAt) {
  const neurons = valuesIn(cut, picture.layers.neurons, coarse, fine);
  return sheet(frame(cut, coarse), (pixels) => {
    for (let i = 0; i < pixels.length; i++) if (neurons[i] !== NO_VALUE) pixels[i] = colorAt(i);
  });
}

function colorSheet(cut, layer) {
  const [red, green, blue] = [0, 1, 2].map((i) => valuesIn(cut, layer.subarray((i * layer.length) / 3), coarse));
  return byteSheet(cut, (i) => (255 << 24) | (blue[i] << 16) | (green[i] << 8) | red[i]);
}

const STRIPES = [word([0, 0, 0]), word([255, 255, 255])];
const HAS_MARKS = picture.layers.neurons.includes(MARKED);

/** The stripes over marked pixels, as a list of one sheet or none. */
function markSheets(cut) {
  if (!HAS_MARKS) return [];
  const [neurons, size, shift] = [neuronsIn(cut), frame(cut, fine), isSlice(cut) ? cut : 0];
  return [sheet(size, (pixels) => {
    for (let y = 0, i = 0; y < size.rows; y++) {
      for (let x = 0; x < size.cols; x++, i++) {
        if (neurons[i] === MARKED) pixels[i] = STRIPES[Math.floor((shift + y + x) / picture.stripeWidth) % 2];
      }
    }
  })];
}

const RAMP_WORDS = Array.from({ length: 256 }, (_, i) => word(rampColor(i / 255)));

function bandSheets(cut) {
  if (state.band === null) return [];
  const image = bandImage(state.band);
  if (image) {
    const codes = valuesIn(cut, image.codes, coarse);
    return [byteSheet(cut, (i) => RAMP_WORDS[codes[i]])];
  }
  const means = bandMeans(state.band);
  const [low, high] = extent(means);
  const colorOf = (neuron) => (Number.isNaN(means[neuron]) ? 0 : word(rampColor((means[neuron] - low) / (high - low))));
  return [neuronSheet(cut, colorOf), ...markSheets(cut)];
}

function bandLegend() {
  const { band } = state;
  if (band === null) return ["Choose a band in the spectrum to see its image."];
  const position = short(spectra.positions[band], 7);
  const place = spectra.sticks ? `m/z ${position}` : `${position} ${spectra.unit ?? ""}`.trim();
  const name = spectra.names?.[band] || `Band ${spectra.numbers[band]}`;
  const title = spectra.unit === null || name.includes(`(${position} `) ? name : `${name} (${place})`;
  const image = bandImage(band);
  const [low, high] = (image ? [image.low, image.high] : extent(bandMeans(band))).map((value) => short(value, 3));
  return image
    ? [`${title}, as measured: ${low} `, rampBar(), ` ${high} or more`]
    : [`${title}, estimated from the neurons' means: ${low} `, rampBar(), ` ${high}`];
}

/** For each view: its sheets from the bottom up, and its legend. */
export const VIEWS = {
  similarity: {
    sheets: (cut, palette) => [
      palette.shaded
        ? colorSheet(cut, picture.layers.shaded)
        : neuronSheet(cut, (neuron) => word(neuronColor(palette, neuron))),
      ...markSheets(cut),
    ],
    legend: () => [],
  },
  ...(picture.layers.measured && {
    measured: {
      sheets: (cut, palette) => [
        neuronSheet(cut, (neuron) => word(neuronColor(palette, neuron)), picture.layers.measured),
        ...markSheets(cut),
      ],
      legend: () => ["As measured, with no neighbours averaged in"],
    },
  }),
  band: { sheets: bandSheets, legend: bandLegend },
  distance: {
    sheets: (cut) => [
      distanceSheet(cut, (distance) => RAMP_WORDS[Math.min(255, Math.round((255 * distance) / picture.distanceTop))]),
    ],
    legend: () => ["Distance to the neuron: 0 ", rampBar(), ` ${short(picture.distanceTop, 3)} or more`],
  },
  falseColor: {
    sheets: (cut) => [colorSheet(cut, picture.layers.falseColor)],
    legend: () => data.falseColorBands.map((label, i) => keyed(["#e33", "#2b2", "#36f"][i], label)),
  },
  hidden: {
    sheets(cut, palette) {
      const alike = new Set(palette.alike);
      const gray = (neuron) => Array(3).fill(30 + Math.round(sum(neuronColor(palette, neuron)) / 9));
      return [
        neuronSheet(cut, (neuron) => word(alike.has(neuron) ? ALIKE_COLOR : gray(neuron))),
        distanceSheet(cut, (distance) => (distance > data.farDistance ? word(FAR_COLOR) : 0)),
      ];
    },
    legend: () => [
      keyed(css(ALIKE_COLOR), "coloured like a very different neuron"),
      keyed(css(FAR_COLOR), "far from its own neuron"),
    ],
  },
};

/** Call `visit` with the place, in a cut's sheet, of each pixel that was drawn around. */
function eachDrawnPixel(cut, { shape, z }, visit) {
  if (isSlice(cut)) {
    if (cut === z) eachPixelOf(shape, visit);
    return;
  }
  const { cols, index } = frame(cut, fine);
  const places = new Map(Array.from({ length: cols }, (_, x) => [index(0, x, fine), z * cols + x]));
  eachPixelOf(shape, (at) => places.has(at) && visit(places.get(at)));
}

/** Dim all that is not selected; with `tint`, also show each selection in its color. */
export function veilSheet(cut, selections, tint) {
  const lit = (selection) => (tint ? word(selection.rgb) : 0);
  const colors = new Uint32Array(NEURONS).fill(VEIL);
  for (const selection of selections) {
    if (!selection.onlyDrawn) for (const neuron of selection.neurons) colors[neuron] = lit(selection);
  }
  const neurons = neuronsIn(cut);
  return sheet(frame(cut, fine), (pixels) => {
    lookUp(pixels, neurons, NEURONS, (neuron) => colors[neuron]);
    for (const selection of selections.filter((each) => each.onlyDrawn)) {
      const color = lit(selection);
      eachDrawnPixel(cut, selection, (at) => { if (neurons[at] < MARKED) pixels[at] = color; });
    }
  });
}
