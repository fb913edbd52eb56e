// The view as a PNG file, with its legend and scale bar.

import { picture } from "./data.js";
import { html } from "./dom.js";
import { download } from "./download.js";
import { blankContext, paintOutlines, paintScaleBar, paintSheets } from "./painting.js";

const RATIO = 2; // pixels of the file for each unit of the layout
const LEAST_LENGTH = 800; // of the picture's longer side
const LEAST_WIDTH = 400;
const MARGIN = 8;
const LINE = 22;

/** A legend's words, swatches and ramps, in order. */
function piecesOf(node) {
  if (node.nodeType === Node.TEXT_NODE) return node.data.match(/\S+/g)?.map((text) => ({ text })) ?? [];
  if (!node.matches(".swatch, .ramp")) return [...node.childNodes].flatMap(piecesOf);
  const colors = node.style.background.match(/rgba?\([^)]*\)/g);
  return [{ colors, width: node.matches(".ramp") ? 120 : 12 }];
}

/** Give each piece of the legends its place. Each legend starts a line. */
function laidOut(legends, context, room) {
  let y = 0;
  return legends.flatMap((legend) => {
    let x = Infinity;
    return piecesOf(legend).map((piece) => {
      const width = piece.width ?? context.measureText(piece.text).width;
      if (piece.colors) x += 6;
      if (x + width > room) [x, y] = [0, y + LINE];
      const placed = { ...piece, x, y };
      x += width + 4;
      return placed;
    });
  });
}

function paintPiece(context, { text, colors, width, x, y }) {
  if (text) {
    Object.assign(context, { fillStyle: "#000" }).fillText(text, x, y);
    return;
  }
  context.fillStyle = context.createLinearGradient(x, 0, x + width, 0);
  for (const [i, color] of colors.entries()) context.fillStyle.addColorStop(i / (colors.length - 1 || 1), color);
  context.fillRect(x, y - 7, width, 12);
}

/** Frame the pixels that are in sight, so that each becomes a whole square of the file's pixels. */
function frameOf({ origin, scale, size }, step) {
  const spans = [picture.cols, picture.rows].map((side, i) =>
    [Math.max(0, Math.floor(-origin[i] / scale)), Math.min(side, Math.ceil((size[i] - origin[i]) / scale))]);
  const counts = spans.map(([first, end]) => end - first);
  const enlarged = Math.ceil((RATIO * LEAST_LENGTH * step) / Math.max(...counts)) / step / RATIO;
  return { scale: enlarged, origin: spans.map(([first]) => -first * enlarged), size: counts.map((count) => count * enlarged) };
}

/** `legends` are elements; their text, swatches and ramps go below the picture. */
export function savePicture(viewer, legends, name) {
  const frame = frameOf(viewer, Math.min(...viewer.sheets.map(({ step }) => step)));
  const canvas = html("canvas");
  const [width, height] = [Math.max(LEAST_WIDTH, frame.size[0]), frame.size[1]];
  const pieces = laidOut(legends, blankContext(canvas, [1, 1]), width - 2 * MARGIN);
  const barBottom = height + MARGIN + 20;
  const fullHeight = barBottom + pieces.at(-1).y + LINE;
  const context = blankContext(canvas, [width, fullHeight], RATIO);
  Object.assign(context, { fillStyle: "#fff" }).fillRect(0, 0, width, fullHeight);

  context.save();
  context.rect(0, 0, ...frame.size);
  context.clip();
  Object.assign(context, { fillStyle: getComputedStyle(viewer.canvas).backgroundColor }).fill();
  paintSheets(context, frame, viewer.sheets);
  paintOutlines(context, frame, viewer.outlines);
  context.restore();

  paintScaleBar(context, frame.scale, frame.size[0], [MARGIN, barBottom]);
  context.translate(MARGIN, barBottom);
  for (const piece of pieces) paintPiece(context, piece);
  canvas.toBlob((blob) => download(blob, name));
}
