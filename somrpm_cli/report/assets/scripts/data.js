// The page's data, and what follows from it alone.

const ARRAY_TYPES = {
  uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array,
  float32: Float32Array, float64: Float64Array,
};

function fromBase64(text) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = letters.charCodeAt(i);
  return bytes;
}

async function inflate(piece) {
  const stream = new Response(fromBase64(piece)).body.pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

/** Undo `pack` of page_data.py. */
async function unpackArray({ packed, pieces }) {
  const Type = ARRAY_TYPES[packed];
  const width = Type.BYTES_PER_ELEMENT;
  const parts = await Promise.all(pieces.map(inflate));
  const bytes = new Uint8Array(sum(parts.map((part) => part.length)));
  let at = 0;
  let plane = 0;
  for (const part of parts) {
    for (let i = 0; i < part.length; i++) {
      bytes[at] = part[i];
      at += width;
      if (at >= bytes.length) at = ++plane;
    }
  }
  return new Type(bytes.buffer);
}

async function unpack(value) {
  if (value === null || typeof value !== "object") return value;
  if (value.packed) return unpackArray(value);
  await Promise.all(Object.keys(value).map(async (key) => { value[key] = await unpack(value[key]); }));
  return value;
}

export function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}

/** The least and the greatest of the finite values. */
export function extent(values) {
  let low = Infinity;
  let high = -Infinity;
  for (const value of values) {
    if (!Number.isFinite(value)) continue;
    low = Math.min(low, value);
    high = Math.max(high, value);
  }
  return [low, high];
}

export const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

/**
 * `data.place` has `pixelSize` ([across, down]) and `sliceSpacing` in meters, and a `transform`
 * [a, b, c, d, e, f] with its `crs`, `unit` and `geographic`: x = a col + b row + c and
 * y = d col + e row + f, from the first pixel's outer corner. What is unknown is null.
 */
export const data = await unpack(JSON.parse(document.getElementById("data").textContent));
export const { picture, map, spectra, hits, pixelCounts } = data; // unlike `hits`, the last counts spikes
export const NEURONS = map.size ** 2;
export const NO_VALUE = 65535;
export const MARKED = 65534; // in place of a neuron: far beyond all training pixels
export const ALL_NEURONS = [...hits.keys()];

/** A layer holds one value for each `step` x `step` pixels of every slice. */
class Sampling {
  constructor(step) {
    this.step = step;
    this.rows = Math.ceil(picture.rows / step);
    this.cols = Math.ceil(picture.cols / step);
    this.size = this.rows * this.cols;
  }

  start(z) {
    return z * this.size;
  }

  index(z, row, col) {
    return this.start(z) + Math.floor(row / this.step) * this.cols + Math.floor(col / this.step);
  }
}
export const fine = new Sampling(picture.step);
export const coarse = new Sampling(picture.coarseStep);

/** Whether `countsInSlice` is exact. Otherwise it is scaled up from the reduced picture. */
export const EXACT_SLICE_COUNTS = fine.step === 1 || data.sliceCounts !== null;

/** Each neuron's pixels in one slice, spikes included. */
export function countsInSlice(z) {
  if (data.sliceCounts) return data.sliceCounts.subarray(z * NEURONS, (z + 1) * NEURONS);
  const counts = new Float64Array(NEURONS);
  for (const neuron of picture.layers.neurons.subarray(fine.start(z), fine.start(z + 1))) {
    if (neuron < MARKED) counts[neuron] += fine.step ** 2;
  }
  return counts;
}

/** The true image of a shown band, if the page has it: `codes` run from 0 at `low` to 255 at `high`. */
export const bandImage = (band) => data.bandImages.find(({ number }) => number === spectra.numbers[band]);

export const decodeDistance = (code) => picture.distanceUnit * (2 ** (code / picture.codesPerDoubling) - 1);

const spectrumRows = new Map(ALL_NEURONS.filter((neuron) => hits[neuron]).map((neuron, row) => [neuron, row]));

/** Each neuron's mean in a shown band; NaN if it has no pixels. */
export const bandMeans = (band) => ALL_NEURONS.map((neuron) => spectra.values[spectrumRows.get(neuron) * spectra.shownBands + band] ?? NaN);

/** The mean of the neurons' spectra, each counted so often; null if none has pixels. */
export function meanSpectrum(neurons, counts = hits) {
  const bands = spectra.shownBands;
  const total = new Float64Array(bands);
  let pixels = 0;
  for (const neuron of neurons) {
    if (!spectrumRows.has(neuron) || !counts[neuron]) continue;
    const start = spectrumRows.get(neuron) * bands;
    for (let band = 0; band < bands; band++) total[band] += counts[neuron] * spectra.values[start + band];
    pixels += counts[neuron];
  }
  return pixels ? total.map((value) => value / pixels) : null;
}
