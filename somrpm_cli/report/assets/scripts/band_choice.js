// The list from which a band's image is chosen.

import { bandLabel } from "./band_plot.js";
import { bandImage, spectra } from "./data.js";
import { byId, html } from "./dom.js";
import { announce, state } from "./state.js";

const list = byId("band");

function bandOption(band) {
  // The number comes first, so that typing it finds the band.
  const more = spectra.unit === null ? [] : [spectra.unit, spectra.names?.[band]];
  return html("option", { value: band }, [bandLabel(band), ...more].join(" ").trim());
}

function fillList() {
  const bands = [...spectra.numbers.keys()];
  const groups = [
    ["True images", bands.filter(bandImage)],
    ["Estimated from the neurons", bands.filter((band) => !bandImage(band))],
  ];
  for (const [label, members] of groups.filter(([, each]) => each.length)) {
    const group = list.appendChild(html("optgroup", { label }));
    for (const band of members) group.append(bandOption(band));
  }
}

function chooseListedBand() {
  state.band = Number(list.value);
  announce("band");
}

/** The list may be long, so it is filled when it is first shown. Then its first band is chosen, if none is. */
export function showBandChoice(shown) {
  byId("band-choice").hidden = !shown;
  if (!shown) return;
  if (!list.length) fillList();
  if (state.band === null) chooseListedBand();
  else list.value = state.band;
}

list.onchange = chooseListedBand;
