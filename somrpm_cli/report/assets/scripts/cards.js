// A card for each selection: its settings, its command and its download.

import { downloadSpectra } from "./csv.js";
import { picture } from "./data.js";
import { byId, css } from "./dom.js";

export class Card {
  constructor(selection, changed, remove) {
    this.selection = selection;
    this.element = byId("card").content.firstElementChild.cloneNode(true);
    this.part(".swatch").style.background = css(selection.rgb);
    this.part(".name").textContent = selection.name;
    this.element.oninput = ({ target }) => {
      if (!target.checkValidity()) return;
      const setting = { shown: "shown", mode: "mode", "top-p": "topP", distance: "distance" }[target.className];
      selection[setting] = { checkbox: target.checked, number: target.valueAsNumber }[target.type] ?? target.value;
      selection.update();
      changed();
    };
    this.part(".remove").onclick = remove;
    this.part(".download").onclick = () => downloadSpectra([selection], `region-${selection.name}.csv`);
    this.part(".copy").onclick = () => {
      // Unlike navigator.clipboard, this works on a page served over plain HTTP too.
      getSelection().selectAllChildren(this.part(".command"));
      document.execCommand("copy");
    };
  }

  part(selector) {
    return this.element.querySelector(selector);
  }

  refresh() {
    const { shape, mode, summary, command, z } = this.selection;
    const kinds = { rect: "Rectangle", circle: "Circle", polygon: "Polygon" };
    const origin = shape ? `${kinds[shape.kind]}${picture.depth > 1 ? ` on slice ${z}` : ""}: ` : "";
    this.part(".summary").textContent = origin + summary;
    this.part(".command").textContent = command;
    this.part(".mode").parentNode.hidden = !shape;
    this.part(".top-p").parentNode.hidden = !shape || mode !== "similar";
    this.part(".distance").parentNode.hidden = mode !== "similar";
  }
}
