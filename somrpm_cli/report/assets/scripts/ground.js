// Lengths and coordinates on the ground or the sample.

import { data } from "./data.js";
import { counted, short } from "./dom.js";

const { pixelSize, transform, crs, unit, geographic } = data.place;
const LENGTH_UNITS = [["km", 1e3], ["m", 1], ["mm", 1e-3], ["µm", 1e-6], ["nm", 1e-9]];

/** The greatest of 1, 2, 5, 10, 20 and so on, or of their tenths, that is no more than `most`. */
function roundBelow(most) {
  const power = 10 ** Math.floor(Math.log10(most));
  return power * ([5, 2].find((digit) => digit * power <= most) ?? 1);
}

function lengthLabel(meters) {
  const [name, size] = LENGTH_UNITS.find(([, each]) => meters > 0.99 * each) ?? LENGTH_UNITS.at(-1);
  const [across, down] = pixelSize;
  return `${short(meters / size)} ${name}${Math.abs(down / across - 1) > 0.02 ? " across" : ""}`;
}

/** A round length along a row of about `most` pixels or fewer: its `pixels` and its `label`. */
export function scaleBar(most) {
  if (!pixelSize && !transform) {
    const pixels = roundBelow(Math.max(1, most));
    return { pixels, label: counted(pixels, "pixel") };
  }
  const size = pixelSize?.[0] ?? Math.hypot(transform[0], transform[3]);
  const length = roundBelow(most * size);
  return { pixels: length / size, label: pixelSize ? lengthLabel(length) : `${short(length)} map units` };
}

/** The coordinates of a pixel's center, to a hundredth of a pixel or finer. */
function coordinatesAt([row, col]) {
  const [a, b, c, d, e, f] = transform;
  const decimals = Math.max(0, 2 - Math.floor(Math.log10(Math.min(Math.hypot(a, d), Math.hypot(b, e)) || 1)));
  return [[a, b, c], [d, e, f]].map(([across, down, start]) => (across * (col + 0.5) + down * (row + 0.5) + start).toFixed(decimals)).join(", ");
}

/** Null for a scene that lies on no map. */
export const mapCoordinates = transform && {
  title: geographic ? "Lon, lat" : "Map x, y",
  system: crs && `${crs} (${unit})`,
  at: coordinatesAt,
};
