// A volume seen from the side, cut through the picture's cursor.

import { clamp, fine, picture } from "./data.js";
import { byId, pointIn } from "./dom.js";
import { blankContext, paintDashes, strokeEdged } from "./painting.js";
import { arrowActions, onKeys } from "./picture_keys.js";
import { currentSlice } from "./state.js";

const USUAL_HEIGHT = 120;
const TALLEST = 1000;
/** Each slice has whole pixels of the screen to itself, so that a layer of one slice shows. */
const HEIGHT = Math.min(TALLEST, picture.depth * Math.ceil(USUAL_HEIGHT / picture.depth));

/** `along` is the axis of a place, [row, col], that runs across the view. */
const AXES = {
  xz: { along: 1, length: picture.cols, cutAt: ([row]) => ({ row }), title: ([row]) => `xz, at row ${row}` },
  yz: { along: 0, length: picture.rows, cutAt: ([, col]) => ({ col }), title: ([, col]) => `yz, at column ${col}` },
};

export class SideView {
  /** `sheetsOf(cut)` gives what the picture would show there. */
  constructor(name, viewer, sheetsOf, goToSlice) {
    const canvas = byId(name);
    Object.assign(this, AXES[name], { name, canvas, viewer, sheetsOf });
    canvas.style.height = `${HEIGHT}px`;
    const goTo = (z, across) => {
      viewer.setCursor(viewer.cursor.with(this.along, across));
      goToSlice(clamp(z, 0, picture.depth - 1));
    };
    const goToPointer = (event) => {
      const [x, y] = pointIn(canvas, event);
      goTo(Math.floor((y * picture.depth) / HEIGHT), Math.floor((x * this.length) / canvas.clientWidth));
    };
    canvas.onpointerup = (event) => {
      if (event.button === 0) goToPointer(event);
    };
    canvas.onpointermove = (event) => {
      if (event.buttons === 1 && event.pointerType === "mouse") goToPointer(event);
    };
    onKeys(canvas, (event) =>
      arrowActions(event, ([down, right]) => goTo(currentSlice() + down, viewer.cursor[this.along] + right * fine.step)));
    new ResizeObserver(() => this.show()).observe(canvas);
  }

  show() {
    const { cursor } = this.viewer;
    const width = this.canvas.clientWidth;
    byId(`${this.name}-title`).textContent = this.title(cursor);
    const context = blankContext(this.canvas, [width, HEIGHT]);
    context.imageSmoothingEnabled = false;
    for (const { canvas, step } of this.sheetsOf(this.cutAt(cursor))) {
      context.drawImage(canvas, 0, 0, this.length / step, picture.depth, 0, 0, width, HEIGHT);
    }
    paintDashes(context, `M${((cursor[this.along] + 0.5) * width) / this.length},0V${HEIGHT}`);
    // Arrowheads, as a line across would hide the very slice that it marks.
    const y = ((currentSlice() + 0.5) * HEIGHT) / picture.depth;
    const arrows = new Path2D(`M0,${y - 5}l9,5l-9,5zM${width},${y - 5}l-9,5l9,5z`);
    strokeEdged(context, arrows, "#000", 1);
    context.fill(arrows);
  }
}
