// A card for each selection: its name, its settings, its command and its download.

import { commandOf, folderOf } from "./command.js";
import { downloadSpectra } from "./csv.js";
import { picture } from "./data.js";
import { byId, css } from "./dom.js";
import { LONGEST_NAME, SETTING_FITS } from "./regions.js";

const KINDS = { rect: "Rectangle", circle: "Circle", polygon: "Polygon" };
const COPIED_MILLISECONDS = 2500;

const fieldValue = (field) => ({ checkbox: field.checked, number: field.valueAsNumber })[field.type] ?? field.value.trim();

export class Card {
  /** `changed(amend)` follows each edit; `amend` says that it goes on with the one before. */
  constructor(selection, changed, remove) {
    this.selection = selection;
    this.element = byId("card").content.firstElementChild.cloneNode(true);
    this.part(".swatch").style.background = css(selection.rgb);
    Object.assign(this.part(".name"), { placeholder: selection.letter, maxLength: LONGEST_NAME });

    const edit = (field) => {
      const [{ setting }, value] = [field.dataset, fieldValue(field)];
      const fits = SETTING_FITS[setting]?.(value) ?? true;
      field.ariaInvalid = String(!fits);
      this.edited = field;
      if (!fits || value === selection[setting]) return;
      selection.change({ [setting]: value });
      changed(this.amending);
      this.amending = true;
    };
    this.element.oninput = ({ target }) => edit(target);
    this.element.onchange = () => this.endEdit();
    this.element.addEventListener("focusout", () => this.endEdit());
    for (const button of this.element.querySelectorAll("[data-steps]")) {
      button.onclick = () => {
        const field = button.parentNode.querySelector("input");
        field[button.dataset.steps]();
        edit(field);
        this.endEdit();
      };
    }
    this.part(".remove").onclick = remove;
    this.part(".download").onclick = () => downloadSpectra([selection], `${folderOf(selection)}.csv`);
    this.part(".copy").onclick = () => this.copyCommand();
  }

  part(selector) {
    return this.element.querySelector(selector);
  }

  /** A field that was left with no fit value goes back to the one in force. */
  endEdit() {
    this.edited = null;
    this.amending = false;
    this.showSettings();
  }

  copyCommand() {
    const button = this.part(".copy");
    // Unlike navigator.clipboard, this works on a page served over plain HTTP too.
    getSelection().selectAllChildren(this.part(".command"));
    button.textContent = document.execCommand("copy") ? "Copied ✓" : "Not copied: copy the marked text";
    clearTimeout(this.copyTimer);
    this.copyTimer = setTimeout(() => { button.textContent = "Copy"; }, COPIED_MILLISECONDS);
  }

  showSettings() {
    for (const field of this.element.querySelectorAll("[data-setting]")) {
      if (field === this.edited) continue;
      const value = this.selection[field.dataset.setting];
      if (fieldValue(field) !== value) field[field.type === "checkbox" ? "checked" : "value"] = value;
      field.ariaInvalid = "false";
    }
  }

  refresh() {
    const { name, shape, mode, summary, z, isEstimate } = this.selection;
    const origin = shape ? `${KINDS[shape.kind]}${picture.depth > 1 ? ` on slice ${z}` : ""}: ` : "";
    this.element.ariaLabel = `Selection ${name}`;
    this.part(".printed-name").textContent = name;
    this.part(".summary").textContent = origin + summary;
    // Text that is set anew would lose its marking for a copy.
    if (this.part(".command").textContent !== commandOf(this.selection)) {
      this.part(".command").textContent = commandOf(this.selection);
      this.part(".copy").textContent = "Copy";
    }
    this.part(".mode").parentNode.hidden = !shape;
    this.part(".whole-scene").hidden = !shape || isEstimate;
    this.part(".estimate").hidden = !isEstimate;
    this.part(".top-p").closest(".setting").hidden = !shape || mode !== "similar";
    this.part(".distance").closest(".setting").hidden = mode !== "similar";
    this.showSettings();
  }
}
