// The `somrpm roi` command that exports a selection, and the name of its folder.

import { data, picture } from "./data.js";

/** To PowerShell, a comma outside quotes is an operator. */
const list = (numbers) => `"${numbers.join(",")}"`;

function selectingOptions({ shape, z, picked, mode, topP, distance }) {
  const words = [];
  if (shape) {
    words.push(`--${shape.kind}`, list(shape.values.flat()));
    if (picture.depth > 1) words.push(`--slice z=${z}`);
    words.push("--mode", mode);
  } else {
    words.push("--neurons", list(picked.toSorted((a, b) => a - b)));
  }
  if (mode === "similar" && topP < 1) words.push("--top-p", topP);
  if (mode === "similar" && distance) words.push("--distance", distance);
  return words.join(" ");
}

/** FNV-1a, folded to 48 bits. `crypto.subtle` is lacking on a page served over plain HTTP. */
function digest(text) {
  let hash = 0xcbf29ce484222325n;
  for (const byte of new TextEncoder().encode(text)) hash = BigInt.asUintN(64, (hash ^ BigInt(byte)) * 0x100000001b3n);
  return BigInt.asUintN(48, hash ^ (hash >> 16n)).toString(16).padStart(12, "0");
}

/** It follows from what is selected, so no two regions share it. Of a name it keeps what no shell acts on. */
export function folderOf(selection) {
  const words = selection.givenName.match(/[\p{L}\p{M}\p{N}]+/gu) ?? [];
  return ["region", ...words, digest(`${data.runId} ${selectingOptions(selection)}`)].join("-");
}

/** The name goes inside any quotes, as PowerShell ends a word where they close. */
const inRunFolder = (name) => data.runFolder.replace(/["']?$/, (quote) => `/${name}${quote}`);

export const commandOf = (selection) =>
  `somrpm roi ${data.runFolder} -o ${inRunFolder(folderOf(selection))} ${selectingOptions(selection)}`;
