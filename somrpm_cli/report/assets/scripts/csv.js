// Selections' spectra as a table to download.

import { ALL_NEURONS, hits, meanSpectrum, spectra } from "./data.js";
import { download } from "./download.js";

/** As tables.py does, keep a spreadsheet from taking text for a formula. */
function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${(/^(\s*[=+\-@]|[\t\r])/.test(value) ? "'" : "") + value.replaceAll('"', '""')}"`;
}

/** A row for each band: the selections' mean spectra, and that of all other pixels. */
function spectraCsv(selections) {
  const taken = (neuron) => Math.max(0, ...selections.map((selection) => selection.counts[neuron]));
  const rest = meanSpectrum(ALL_NEURONS, hits.map((count, neuron) => Math.max(0, count - taken(neuron))));
  const figures = (spectrum) => Array.from(spectrum ?? [], (value) => Number(value.toPrecision(7)));
  const columns = [["band", spectra.numbers]];
  if (spectra.unit !== null) columns.push([spectra.unit || "position", spectra.positions]);
  if (spectra.names) columns.push(["name", spectra.names]);
  selections.forEach(({ label, letter, spectrum }, i) => {
    const repeated = selections.some((other, j) => j !== i && other.label === label);
    columns.push([`${label} (mean${repeated ? ` of ${letter}` : ""})`, figures(spectrum)]);
  });
  const estimated = selections.some((selection) => selection.isEstimate) ? ", estimated" : "";
  columns.push([`rest: all other pixels${estimated} (mean)`, figures(rest)]);
  const rows = Array.from(spectra.numbers, (_, band) => columns.map(([, values]) => values[band]));
  return [columns.map(([title]) => title), ...rows].map((row) => `${row.map(csvCell).join(",")}\r\n`).join("");
}

export function downloadSpectra(selections, name) {
  // The byte order mark tells Excel that the text is UTF-8.
  download(new Blob(["\ufeff", spectraCsv(selections)], { type: "text/csv" }), name);
}
