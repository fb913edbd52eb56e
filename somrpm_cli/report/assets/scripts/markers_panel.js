// What sets a selection apart: a difference plot, and the list of markers.

import { bandLabel, bandPlot, chooseBand } from "./band_plot.js";
import { extent, hits, spectra } from "./data.js";
import { byId, css, html, short } from "./dom.js";
import { compare } from "./markers.js";
import { on, state } from "./state.js";

const LABELED_PEAKS = 8;
const show = bandPlot(byId("difference"), byId("difference-readout"), "Difference");
const [ownMenu, otherMenu] = [byId("markers-of"), byId("markers-against")];
let listed = [];

function sizeOf({ ratio, higher }) {
  if (ratio >= 1000 || ratio <= 0.001) return higher ? "over 1,000 ×" : "under 0.001 ×";
  if (Number.isNaN(ratio)) return higher ? "higher" : "lower";
  return ratio >= 2 || ratio <= 0.5 ? `${short(ratio, 2)} ×` : `${higher ? "+" : "−"}${short(100 * Math.abs(ratio - 1), 2)}%`;
}

function markerRow(marker) {
  const { band, first, last, isotopes, auc, higher } = marker;
  const button = html("button", { "data-band": band, "aria-pressed": band === state.band }, bandLabel(band));
  button.onclick = ({ pointerType }) => {
    chooseBand(band);
    // The keyboard's focus must stay in sight, so only a pointer goes up to the image.
    if (pointerType && byId("picture").getBoundingClientRect().bottom < 100) byId("picture").scrollIntoView();
  };
  const notes = [
    spectra.unit !== null && spectra.names?.[band],
    first < last && `${bandLabel(first)} to ${bandLabel(last)}`,
    isotopes.length && `isotopes ${isotopes.toSorted((a, b) => a - b).map(bandLabel).join(", ")}`,
  ];
  return html(
    "tr", { class: higher ? "higher" : "lower" },
    html("td", {}, button),
    html("td", { class: "number" }, `${sizeOf(marker)} ${higher ? "▲" : "▼"}`),
    html("td", { class: "number" }, auc.toFixed(2)),
    html("td", { class: "caption" }, notes.filter(Boolean).join("; ")),
  );
}

function showMarkers() {
  const [own, other] = [listed[ownMenu.selectedIndex], listed[otherMenu.selectedIndex - 1]];
  const against = other ? other.name : "the rest";
  const found = own && own !== other && compare(own.counts, other?.counts ?? hits.map((count, neuron) => Math.max(0, count - own.counts[neuron])));
  let note = "";
  if (!own) note = "Select something to see which bands set it apart.";
  else if (own === other) note = "Choose two different selections.";
  else if (!found) note = "One side has no pixels, so there is nothing to compare.";
  else if (!found.markers.length) note = `No band sets ${own.name} apart from ${against}.`;
  byId("markers-note").textContent = note;
  byId("markers-menus").hidden = !own;
  byId("markers-found").hidden = !found;
  byId("markers").replaceChildren(...(found ? found.markers.map(markerRow) : []));
  if (!found) return;
  const dashed = own.isEstimate || other?.isEstimate;
  const label = `${own.label}, minus ${other?.label ?? against}${dashed ? " (dashed)" : ""}`;
  const best = [true, false].flatMap((side) => found.markers.filter(({ higher }) => higher === side).slice(0, LABELED_PEAKS));
  const extremes = extent(found.difference).filter(Boolean).map((value) => found.difference.indexOf(value));
  show(
    [{ name: "difference", label, dashed, color: css(own.rgb), y: found.difference }],
    spectra.markers.byTotal ? "difference, % of the total signal" : "difference, in the cube's units",
    [...best.map(({ band }) => band), ...extremes].map((band) => ({ index: band, words: bandLabel(band).slice(0, 24) })),
  );
}

/** A new selection is shown at once; otherwise the menus keep their choices. */
function listSelections() {
  const { selections } = state;
  const own = selections.findLast((selection) => !listed.includes(selection)) ?? listed[ownMenu.selectedIndex];
  const other = listed[otherMenu.selectedIndex - 1];
  listed = [...selections];
  const options = () => listed.map(({ name }) => html("option", {}, name));
  ownMenu.replaceChildren(...options());
  otherMenu.replaceChildren(html("option", {}, "the rest"), ...options());
  ownMenu.selectedIndex = listed.includes(own) ? listed.indexOf(own) : listed.length - 1;
  otherMenu.selectedIndex = other === listed[ownMenu.selectedIndex] ? 0 : listed.indexOf(other) + 1;
  showMarkers();
}

byId("marker-axis").textContent = spectra.axisTitle;
ownMenu.onchange = otherMenu.onchange = showMarkers;
on("selections", listSelections);
on("band", () => {
  for (const button of byId("markers").querySelectorAll("button")) {
    button.setAttribute("aria-pressed", Number(button.dataset.band) === state.band);
  }
});
