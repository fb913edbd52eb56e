// Start the panels.

import { byId } from "./dom.js";
import { showCurves, showHiddenDifferences } from "./panels.js";
import { jumpTo } from "./picture_panel.js";
import { announce, currentPalette, hover, on } from "./state.js";
import "./depth_panel.js";
import "./markers_panel.js";
import "./som_panel.js";
import "./spectra_panel.js";

on("palette", () => showHiddenDifferences(currentPalette(), (neurons) => jumpTo("similarity", neurons)));
byId("show-hidden").onclick = () => jumpTo("hidden", []);

announce("palette");
announce("selections");
showCurves();
hover(null, null);
document.body.dataset.ready = "";
