// The bands that tell two sets of pixels apart, as markers.py ranks them, from the neurons' means.

import { ALL_NEURONS, clamp, meanSpectrum, spectra, sum } from "./data.js";

const { scales, variances, ignored, joined, parents, hasPeaks, leastFold, chanceErrors, most } = spectra.markers;
const SAMPLED_NEURONS = 128;
const MOST_CANDIDATES = 300;

/** A set of pixels: its normalized mean, and neurons spread evenly over its pixels. */
function sideOf(counts) {
  const pixels = sum(counts);
  const scaled = Float64Array.from(counts, (count, neuron) => count * scales[neuron]);
  const factor = sum(scaled) / pixels;
  const mean = meanSpectrum(ALL_NEURONS, scaled)?.map((value) => value * factor);
  const sample = [];
  let covered = 0;
  for (const neuron of ALL_NEURONS.filter((each) => scaled[each])) {
    covered += counts[neuron];
    const spectrum = () => meanSpectrum([neuron]).map((value) => value * scales[neuron]);
    while (sample.length + 0.5 < (covered / pixels) * SAMPLED_NEURONS) sample.push(spectrum());
  }
  return { pixels, mean, sample };
}

/** The chance that a pixel of one side is higher than one of the other, each scattered about its neuron. */
function areaUnderCurve(own, other, band) {
  const [ours, theirs] = [own, other].map(({ sample }) => Float64Array.from(sample, (spectrum) => spectrum[band]));
  let wins = 0;
  for (const a of ours) {
    for (const b of theirs) {
      // Noise grows with a peak's height. The logistic curve stands in for the normal one.
      const variance = variances[band] * (hasPeaks ? Math.abs(a) + Math.abs(b) : 2);
      wins += a === b ? 0.5 : 1 / (1 + Math.exp((-1.7 * (a - b)) / Math.sqrt(variance)));
    }
  }
  return wins / (ours.length * theirs.length);
}

/** Each hill and hollow of a difference, the largest first. As `_features` of markers.py. */
function featuresOf(difference) {
  const heights = difference.map(Math.abs);
  const free = Array.from(heights, (height, band) => height > 0 && !ignored[band]);
  const linked = (band) => joined[band] && Math.sign(difference[band]) === Math.sign(difference[band + 1]);
  const end = (apex, step) => {
    let [at, valley] = [apex, apex];
    while (linked(Math.min(at, at + step)) && free[at + step]) {
      at += step;
      if (heights[at] <= heights[valley]) valley = at;
      else if (heights[at] > 2 * heights[valley]) return valley;
    }
    return at;
  };
  const features = [];
  for (const band of [...heights.keys()].sort((a, b) => heights[b] - heights[a])) {
    if (!free[band]) continue;
    const [first, last] = [end(band, -1), end(band, 1)];
    free.fill(false, first, last + 1);
    features.push({ band, first, last });
  }
  return features;
}

/** Move each isotope into the row of its ion's first peak, if that differs in the same way. */
function folded(markers) {
  return markers.filter(({ band, higher }) => {
    const ion = markers.find((other) =>
      other.band !== band && other.higher === higher && other.first <= parents[band] && parents[band] <= other.last);
    ion?.isotopes.push(band);
    return !ion;
  });
}

/** Compare two sets of pixels, given as counts for each neuron. Null if either is empty. */
export function compare(ownCounts, otherCounts) {
  const [own, other] = [sideOf(ownCounts), sideOf(otherCounts)];
  if (!own.mean || !other.mean) return null;
  const difference = own.mean.map((value, band) => value - other.mean[band]);
  const error = Math.sqrt((own.pixels + other.pixels + 1) / (12 * own.pixels * other.pixels));
  const overNoise = ({ band }) => difference[band] ** 2 / (variances[band] * (hasPeaks ? own.mean[band] + other.mean[band] : 1));
  const markers = featuresOf(difference)
    .sort((a, b) => overNoise(b) - overNoise(a))
    .slice(0, MOST_CANDIDATES)
    .map((feature) => {
      const { band } = feature;
      const [auc, higher] = [areaUnderCurve(own, other, band), difference[band] > 0];
      const ratio = own.mean[band] >= 0 && other.mean[band] >= 0 ? own.mean[band] / other.mean[band] : NaN;
      const fold = clamp(Math.abs(Math.log2(ratio)) || 0, 0, 16);
      return { ...feature, auc, higher, ratio, fold, strength: higher ? auc - 0.5 : 0.5 - auc, isotopes: [] };
    })
    .filter(({ strength, fold, ratio }) => strength >= Math.min(chanceErrors * error, 0.49) && !(hasPeaks && ratio >= 0 && fold < leastFold))
    .sort((a, b) => b.strength.toFixed(4) - a.strength.toFixed(4) || b.fold - a.fold);
  const rows = spectra.sticks ? folded(markers) : markers;
  // A material only adds peaks, so those that are lower come after its own.
  const side = (higher, count) => rows.filter((marker) => marker.higher === higher).slice(0, count);
  return { difference, markers: hasPeaks ? [...side(true, most), ...side(false, most / 2)] : rows.slice(0, most) };
}
