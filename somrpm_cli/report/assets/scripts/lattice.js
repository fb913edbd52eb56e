// The SOM's grid, with a cell for each neuron.

import { ALL_NEURONS, NEURONS, NO_VALUE, extent, map } from "./data.js";
import { css, html, pointIn, svg } from "./dom.js";
import { SHAPES } from "./regions.js";
import { lookUp, sheet } from "./render.js";

const ROW_SPACING = map.hexagonal ? Math.sqrt(3) / 2 : 1;
const CELL = map.hexagonal
  ? [0, 1, 2, 3, 4, 5].map((i) => [Math.sin, Math.cos].map((part) => part((i * Math.PI) / 3) / Math.sqrt(3)))
  : [[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]];
const CELL_TOP = map.hexagonal ? 1 / Math.sqrt(3) : 0.5;
const GRID_WIDTH = map.size + (map.hexagonal ? 0.5 : 0);
const GRID_HEIGHT = (map.size - 1) * ROW_SPACING + 2 * CELL_TOP;
const LATTICE_PIXELS = 640;
const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
const KEYS_HINT = "Grid of neurons. Arrow keys move, Enter selects, and Shift with Enter adds to the last selection.";

function cellCenter(neuron) {
  const row = Math.floor(neuron / map.size);
  return [(neuron % map.size) + 0.5 + (map.hexagonal ? (row % 2) / 2 : 0), CELL_TOP + row * ROW_SPACING];
}

function cellCorners(neuron) {
  const [x, y] = cellCenter(neuron);
  return CELL.map(([right, down]) => [x + right, y + down]);
}

/** The border of some cells: those edges that no two of them share. */
export function borderPath(neurons) {
  const edges = new Set();
  for (const neuron of neurons) {
    const corners = cellCorners(neuron).map((corner) => corner.map((at) => Math.abs(at).toFixed(3)).join(","));
    corners.forEach((corner, i) => {
      const edge = `M${[corner, corners.at(i - 1)].sort().join("L")}`;
      if (!edges.delete(edge)) edges.add(edge);
    });
  }
  return [...edges].join("");
}

/** The neuron of each pixel of a lattice's canvas. Painting through it leaves no seams. */
const latticeCells = (() => {
  const rows = Math.round((LATTICE_PIXELS * GRID_HEIGHT) / GRID_WIDTH);
  const cells = new Uint16Array(rows * LATTICE_PIXELS).fill(NO_VALUE);
  const scale = LATTICE_PIXELS / GRID_WIDTH;
  for (const neuron of ALL_NEURONS) {
    const corners = cellCorners(neuron).map(([x, y]) => [y * scale - 0.5, x * scale - 0.5]);
    const [top, bottom] = extent(corners.map(([row]) => row));
    for (let row = Math.max(0, Math.floor(top)); row <= bottom; row++) {
      for (const [from, to] of SHAPES.polygon.columns(corners, row)) {
        const start = row * LATTICE_PIXELS;
        cells.fill(neuron, start + Math.ceil(from - 1e-6), start + Math.floor(to + 1e-6) + 1);
      }
    }
  }
  return { cells, rows, cols: LATTICE_PIXELS };
})();

function neuronAt(place) {
  const { cells, rows, cols } = latticeCells;
  const [col, row] = place.map(Math.floor);
  const neuron = col >= 0 && col < cols && row >= 0 && row < rows ? cells[row * cols + col] : NO_VALUE;
  return neuron === NO_VALUE ? null : neuron;
}

function neuronsAlong([x0, y0], [x1, y1]) {
  const steps = Math.ceil(Math.hypot(x1 - x0, y1 - y0)) || 1;
  const at = (_, step) => neuronAt([x0 + ((x1 - x0) * step) / steps, y0 + ((y1 - y0) * step) / steps]);
  return Array.from({ length: steps + 1 }, at).filter((neuron) => neuron !== null);
}

/** The grid is a torus, so a step over an edge comes back at the opposite one. */
function neighbor(neuron, [down, right]) {
  const wrapped = (at) => (at + map.size) % map.size;
  return wrapped(Math.floor(neuron / map.size) + down) * map.size + wrapped((neuron % map.size) + right);
}

export class Lattice {
  /** `listeners` has hoverNeuron(neuron or null) and pickNeurons(neurons, event). */
  constructor(listeners) {
    this.marks = svg("g");
    this.brush = svg("path", { stroke: "#fff", "stroke-width": 3 });
    this.pointer = svg("path", { style: "stroke:var(--ink)", "stroke-width": 2 });
    const overlay = svg("svg", { viewBox: `0 0 ${GRID_WIDTH} ${GRID_HEIGHT}` }, this.marks, this.brush, this.pointer);
    this.element = html("div", { class: "lattice", tabindex: 0, role: "application", "aria-label": KEYS_HINT }, html("canvas"), overlay);
    this.cursor = 0;
    this.listenToPointer(listeners);
    this.listenToKeys(listeners);
  }

  listenToPointer({ hoverNeuron, pickNeurons }) {
    let stroke = null;
    const follow = (event) => {
      if (stroke?.pointerId === event.pointerId) {
        // A quick drag comes as few events, so all cells between them are brushed.
        for (const each of [...(event.getCoalescedEvents?.() ?? []), event]) {
          const place = this.placeOf(each);
          for (const neuron of neuronsAlong(stroke.place, place)) stroke.neurons.add(neuron);
          stroke.place = place;
        }
        this.brush.setAttribute("d", borderPath(stroke.neurons));
      }
      hoverNeuron(neuronAt(this.placeOf(event)));
    };
    const stop = () => {
      stroke = null;
      this.brush.removeAttribute("d");
    };
    this.element.onpointerdown = (event) => {
      if (event.button || !event.isPrimary) return;
      this.element.setPointerCapture(event.pointerId);
      stroke = { pointerId: event.pointerId, place: this.placeOf(event), neurons: new Set() };
      follow(event);
    };
    this.element.onpointermove = follow;
    this.element.onpointerup = (event) => {
      if (stroke?.pointerId !== event.pointerId) return;
      follow(event);
      if (stroke.neurons.size) pickNeurons([...stroke.neurons], event);
      stop();
    };
    this.element.onpointercancel = stop;
    this.element.onpointerleave = (event) => {
      if (event.pointerType === "mouse") hoverNeuron(null);
    };
  }

  listenToKeys({ hoverNeuron, pickNeurons }) {
    this.element.onfocus = () => {
      if (this.element.matches(":focus-visible")) hoverNeuron(this.cursor);
    };
    this.element.onkeydown = (event) => {
      if (event.ctrlKey || event.metaKey || event.altKey) return;
      const picks = event.key === "Enter" || event.key === " ";
      if (!picks && !ARROWS[event.key]) return;
      event.preventDefault();
      hoverNeuron(picks ? this.cursor : neighbor(this.cursor, ARROWS[event.key]));
      if (picks && !event.repeat) pickNeurons([this.cursor], event);
    };
  }

  /** Where an event happened, in pixels of the canvas. */
  placeOf(event) {
    const { width } = this.element.getBoundingClientRect();
    return pointIn(this.element, event).map((at) => (at * latticeCells.cols) / width);
  }

  /** `colorOf` gives a neuron's color as `word` does. */
  render(colorOf) {
    const { canvas } = sheet(latticeCells, (pixels) => lookUp(pixels, latticeCells.cells, NEURONS, colorOf));
    this.element.firstChild.replaceWith(canvas);
  }

  /** Each border has a path `d` and a color `rgb`. */
  mark(borders) {
    const stroked = (d, stroke, width) => svg("path", { d, stroke, "stroke-width": width, "stroke-linecap": "round" });
    this.marks.replaceChildren(...borders.flatMap(({ d, rgb }) => [stroked(d, "#fff", 4), stroked(d, css(rgb), 2)]));
  }

  point(neuron) {
    this.cursor = neuron ?? this.cursor;
    this.pointer.setAttribute("d", neuron === null ? "" : borderPath([neuron]));
  }
}
