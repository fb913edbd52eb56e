// The classification page's maps: any slice, with one class highlighted or none.

const { shape, colors, labelled, maps } = JSON.parse(document.getElementById("data").textContent);
const canvases = document.querySelectorAll(".maps canvas");
const buttons = document.querySelectorAll(".legend button");
const slider = document.getElementById("slice");
const FADED = 36; // of 255: the opacity of the classes that are not highlighted

let highlighted = null;
let latest = null;

async function inflate(text) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

function rgba(id) {
  const channels = colors[id].match(/\w\w/g).map((digits) => Number.parseInt(digits, 16));
  return [...channels, highlighted === null || id === highlighted ? 255 : FADED];
}

function paint(canvas, { ids, step }, plane) {
  canvas.height = Math.ceil(shape[1] / step);
  canvas.width = Math.ceil(shape[2] / step);
  const table = new Uint32Array(Uint8Array.from([0, 0, 0, 0, ...ids.flatMap(rgba)]).buffer);
  const pixels = new Uint32Array(plane).map((value) => table[value]);
  const image = new ImageData(new Uint8ClampedArray(pixels.buffer), canvas.width);
  canvas.getContext("2d").putImageData(image, 0, 0);
}

async function show() {
  const z = slider.valueAsNumber;
  const wanted = Promise.all(maps.map((map) => inflate(map.slices[z])));
  latest = wanted;
  const planes = await wanted;
  if (latest !== wanted) return;
  for (const [i, map] of maps.entries()) paint(canvases[i], map, planes[i]);
  for (const button of buttons) button.setAttribute("aria-pressed", Number(button.value) === highlighted);
  document.getElementById("slice-number").textContent = z;
  document.getElementById("slice-labels").textContent = labelled[z].toLocaleString("en");
}

slider.oninput = show;
for (const button of buttons) {
  button.onclick = () => {
    highlighted = Number(button.value) === highlighted ? null : Number(button.value);
    show();
  };
}

await show();
document.body.dataset.ready = "";
