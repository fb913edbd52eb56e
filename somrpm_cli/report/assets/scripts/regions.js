// Selections, by the rules of `somrpm roi`. Whole coordinates are the centers of pixels.

import { ALL_NEURONS, MARKED, NEURONS, extent, fine, hits, map, meanSpectrum, picture, pixelCounts, sum } from "./data.js";
import { counted } from "./dom.js";

/** The columns at which a row crosses a polygon's edges, in order. */
function crossings(corners, row) {
  const found = [];
  corners.forEach(([row0, col0], i) => {
    const [row1, col1] = corners[(i + 1) % corners.length];
    if (row0 > row !== row1 > row) found.push(col0 + ((row - row0) * (col1 - col0)) / (row1 - row0));
  });
  return found.sort((a, b) => a - b);
}

/** Shift a polygon by hundredths until no pixel's center is on an edge, where programs disagree. */
export function clearOfCenters(corners) {
  const [top, bottom] = extent(corners.map(([row]) => row));
  for (let shift = 0; ; shift++) {
    const moved = corners.map(([row, col]) => [row, Number((col + shift / (shift < 20 ? 100 : 1e6)).toFixed(6))]);
    let clear = true;
    for (let row = Math.ceil(top); row <= bottom && clear; row++) {
      clear = crossings(moved, row).every((col) => Math.abs(col - Math.round(col)) > 1e-9);
    }
    if (clear) return moved;
  }
}

/** For each kind of shape: which columns of a row it holds, and its outline. */
export const SHAPES = {
  rect: {
    columns: ([top, left, bottom, right], row) => (row >= top && row < bottom ? [[left, right - 1]] : []),
    trace: (path, [top, left, bottom, right]) => path.rect(left - 0.5, top - 0.5, right - left, bottom - top),
  },
  circle: {
    columns([centerRow, centerCol, radius], row) {
      const half = Math.sqrt(radius ** 2 - (row - centerRow) ** 2);
      return half >= 0 ? [[centerCol - half, centerCol + half]] : [];
    },
    trace: (path, [row, col, radius]) => path.arc(col, row, radius, 0, 2 * Math.PI),
  },
  polygon: {
    columns: (corners, row) => crossings(corners, row).flatMap((col, i, all) => (i % 2 ? [[all[i - 1], col]] : [])),
    trace(path, corners) {
      for (const [row, col] of corners) path.lineTo(col, row);
      path.closePath();
    },
  },
};

/** Call `visit` with the place, in its slice of the neuron layer, of each pixel in a shape. */
export function eachPixelOf({ kind, values }, visit) {
  for (let row = 0; row < fine.rows; row++) {
    for (const [from, to] of SHAPES[kind].columns(values, row * fine.step)) {
      const last = Math.min(fine.cols - 1, Math.floor(to / fine.step));
      for (let col = Math.max(0, Math.ceil(from / fine.step)); col <= last; col++) visit(row * fine.cols + col);
    }
  }
}

function mostUsed(counts, share) {
  const order = ALL_NEURONS.filter((neuron) => counts[neuron]).sort((a, b) => counts[b] - counts[a]);
  const total = sum(counts);
  let covered = 0;
  return order.filter((neuron) => {
    const needed = covered / total < share;
    covered += counts[neuron];
    return needed;
  });
}

function grownOnRing(neurons, distance) {
  if (!distance) return neurons;
  const gap = (a, b, axis) => map.ring[3 * a + axis] - map.ring[3 * b + axis];
  const near = (a, b) => gap(a, b, 0) ** 2 + gap(a, b, 1) ** 2 + gap(a, b, 2) ** 2 <= distance ** 2;
  return ALL_NEURONS.filter((neuron) => neurons.some((seed) => near(neuron, seed)));
}

/** As `material` of region_growing.py: the neurons whose neighborhood is commoner in the drawing. */
function materialOf(drawn) {
  const { points, usual, reach, enrichment, majority, leastKept } = map.materials;
  const dimensions = points.length / NEURONS;
  const touched = ALL_NEURONS.filter((neuron) => drawn[neuron]);
  if (!touched.length) return [];
  const total = sum(drawn);
  const near = (a, b) => {
    let squares = 0;
    for (let k = 0; k < dimensions && squares <= reach ** 2; k++) {
      squares += (points[a * dimensions + k] - points[b * dimensions + k]) ** 2;
    }
    return squares <= reach ** 2;
  };
  const shares = ALL_NEURONS.map((a) => sum(touched.map((b) => (near(a, b) ? drawn[b] : 0))) / total);
  const enriched = shares.map((share, neuron) => share / usual[neuron]);
  let covered = 0;
  const enough = touched
    .toSorted((a, b) => enriched[b] - enriched[a])
    .find((neuron) => (covered += drawn[neuron]) >= leastKept * total);
  const least = Math.min(enrichment, enriched[enough]);
  return ALL_NEURONS.filter((neuron) => enriched[neuron] >= least || shares[neuron] > majority);
}

const SELECTION_COLORS = [
  [230, 97, 0], [26, 133, 255], [0, 168, 107], [212, 17, 89],
  [148, 103, 235], [201, 162, 0], [0, 170, 190], [166, 97, 66],
];

export const LONGEST_NAME = 60;
export const SETTING_FITS = {
  topP: (value) => Number.isFinite(value) && value > 0 && value <= 1,
  distance: (value) => Number.isFinite(value) && value >= 0 && value <= 1,
};

/** A drawn shape (`shape` and its slice `z`), or else `picked` neurons. */
export class Selection {
  constructor(number, {
    shape = null, z = 0, picked = [], mode = shape ? "material" : "similar", topP = 1, distance = 0, givenName = "", shown = true,
  }) {
    Object.assign(this, { number, shape, z, picked, mode, topP, distance, givenName, shown });
    this.letter = String.fromCharCode(65 + (number % 26)) + (Math.floor(number / 26) || "");
    this.rgb = SELECTION_COLORS[number % SELECTION_COLORS.length];
    if (shape) {
      this.drawn = new Float64Array(NEURONS);
      const slice = picture.layers.neurons.subarray(fine.start(z));
      eachPixelOf(shape, (at) => { if (slice[at] < MARKED) this.drawn[slice[at]] += fine.step ** 2; });
    }
    this.update();
  }

  /** All that it takes to make this selection again. */
  get record() {
    const { number, shape, z, picked, mode, topP, distance, givenName, shown } = this;
    return { number, shape, z, picked, mode, topP, distance, givenName, shown };
  }

  change(settings) {
    const before = this.record;
    Object.assign(this, settings);
    if (["picked", "mode", "topP", "distance"].some((setting) => this[setting] !== before[setting])) this.update();
  }

  get name() {
    return this.givenName || this.letter;
  }

  get onlyDrawn() {
    return this.mode === "selection";
  }

  /** The page has only each neuron's mean spectrum, which some of its pixels can be far from. */
  get isEstimate() {
    return this.onlyDrawn;
  }

  /** `pixels` counts spikes, as the command does. `counts` weighs each neuron in the spectrum. */
  update() {
    if (this.mode === "similar") {
      this.neurons = grownOnRing(this.shape ? mostUsed(this.drawn, this.topP) : this.picked, this.distance);
    } else {
      this.neurons = this.onlyDrawn ? mostUsed(this.drawn, 1) : materialOf(this.drawn);
    }
    this.counts = new Float64Array(NEURONS);
    for (const neuron of this.neurons) this.counts[neuron] = (this.onlyDrawn ? this.drawn : hits)[neuron];
    this.pixels = sum(this.neurons.map((neuron) => (this.onlyDrawn ? this.drawn : pixelCounts)[neuron]));
    this.spectrum = meanSpectrum(this.neurons, this.counts);
  }

  get size() {
    return (this.shape && fine.step > 1 ? "about " : "") + counted(this.pixels, "pixel");
  }

  /** The name, and which pixels the spectrum is the mean of. */
  get label() {
    if (this.isEstimate) return `${this.name}: drawn pixels, estimated`;
    const neurons = this.neurons.length === 1 ? `neuron ${this.neurons}` : counted(this.neurons.length, "neuron");
    return `${this.name}: ${this.mode === "material" ? "whole material" : `all of ${neurons}`}, ${this.size}`;
  }

  get summary() {
    return `${this.size} of ${counted(this.neurons.length, "neuron")}${this.isEstimate ? "; spectrum estimated" : ""}`;
  }
}
