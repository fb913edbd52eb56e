// A plot's legend, with each line's value at one place. Its size does not follow those values.

import { html, short } from "./dom.js";
import { lineKey } from "./plot_drawing.js";

export class Readout {
  series = [];
  index = null;

  /** `titleOf` names an index. Room is kept for the `longest` such name. */
  constructor(element, titleOf, longest) {
    this.titleOf = titleOf;
    this.title = html("span", { class: "place" });
    this.rows = html("tbody");
    const room = html("span", { "aria-hidden": true, "data-longest": longest });
    element.append(html("p", { "aria-live": "polite" }, this.title, room), html("table", {}, this.rows));
  }

  show(series) {
    this.series = series;
    this.rows.replaceChildren(...series.map((one) =>
      html("tr", {}, html("td", {}, lineKey(one), one.label), html("td", { class: "number" }))));
    this.read(this.index);
  }

  /** With no index the last values stay, so that they can be copied. */
  read(index) {
    this.index = index ?? this.index;
    if (this.index === null) return;
    this.title.textContent = this.titleOf(this.index);
    this.series.forEach(({ y }, row) => {
      this.rows.rows[row].cells[1].textContent = Number.isFinite(y[this.index]) ? short(y[this.index]) : "–";
    });
  }
}
