// The picture by keyboard.

import { picture } from "./data.js";

const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
const PANS = { w: [0, 40], s: [0, -40], a: [40, 0], d: [-40, 0] };
const LONG_STEP = 10;

/** Call the action that `actionsFor(event)` holds for each key pressed in an element. Shortcuts stay the browser's. */
export function onKeys(element, actionsFor) {
  element.addEventListener("keydown", (event) => {
    const action = actionsFor(event)[event.key.length === 1 ? event.key.toLowerCase() : event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  });
}

const mapValues = (object, change) => Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value)]));

/** Actions for the arrow keys: each calls `move` with [down, right], which Shift makes longer. */
export const arrowActions = ({ shiftKey }, move) =>
  mapValues(ARROWS, (way) => () => move(way.map((step) => step * (shiftKey ? LONG_STEP : 1))));

export function listenToKeys(viewer, stepSlice) {
  const { canvas } = viewer;
  const zoom = (factor) => () => viewer.zoom(factor, viewer.point(viewer.cursor));
  onKeys(canvas, (event) => {
    const actions = {
      ...arrowActions(event, (by) => viewer.moveCursor(by)),
      ...mapValues(PANS, (by) => () => viewer.pan(by)),
      "+": zoom(2), "=": zoom(2), "-": zoom(0.5), 0: () => viewer.fit(),
      Enter: () => viewer.useTool(event), " ": () => viewer.useTool(event),
      ...picture.depth > 1 && { PageUp: () => stepSlice(-1), PageDown: () => stepSlice(1) },
    };
    return mapValues(actions, (action) => () => {
      viewer.showsCursor = true;
      action();
    });
  });
  canvas.onfocus = () => {
    if (!canvas.matches(":focus-visible") || viewer.pointers.size) return;
    viewer.showsCursor = true;
    viewer.moveCursor([0, 0]);
  };
  canvas.onblur = () => {
    viewer.showsCursor = false;
    viewer.draw();
  };
  // A listener, as an `onkeydown` handler that returns false would cancel the key.
  document.addEventListener("keydown", ({ key }) => {
    if (key === "Escape") viewer.setTool(viewer.tool);
  });
}
