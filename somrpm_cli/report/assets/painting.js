// Layers become sheets: canvases of one slice, which the viewer stacks.

const ALIKE_COLOUR = [255, 176, 0];
const FAR_COLOUR = [255, 64, 200];
const STAGE_COLOUR = [21, 24, 29];

const word = ([red, green, blue], alpha = 255) => (alpha << 24) | (blue << 16) | (green << 8) | red;
const VEIL = word(STAGE_COLOUR, 205);

function sheet(sampling, fill) {
  const image = new ImageData(sampling.cols, sampling.rows);
  fill(new Uint32Array(image.data.buffer));
  const canvas = html("canvas", { width: sampling.cols, height: sampling.rows });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return { canvas, step: sampling.step };
}

/** Fill pixels from a 16-bit layer, through a table in which invalid pixels stay clear. */
function lookUp(pixels, codes, count, colourOf) {
  const table = new Uint32Array(NO_VALUE + 1);
  for (let code = 0; code < count; code++) table[code] = colourOf(code);
  for (let i = 0; i < pixels.length; i++) pixels[i] = table[codes[i]];
}

const neuronsIn = (z) => picture.layers.neurons.subarray(fine.start(z));
const distancesIn = (z) => picture.layers.distance.subarray(coarse.start(z));

const neuronSheet = (z, colourOf) => sheet(fine, (pixels) => lookUp(pixels, neuronsIn(z), NEURONS, colourOf));

const distanceSheet = (z, colourOf) =>
  sheet(coarse, (pixels) => lookUp(pixels, distancesIn(z), NO_VALUE, (code) => colourOf(decodeDistance(code))));

function colourSheet(z, layer) {
  const [red, green, blue] = [0, 1, 2].map((i) => layer.subarray((i * layer.length) / 3 + coarse.start(z)));
  return sheet(coarse, (pixels) => {
    for (let row = 0, i = 0; row < coarse.rows; row++) {
      for (let col = 0; col < coarse.cols; col++, i++) {
        const neuron = picture.layers.neurons[fine.index(z, row * coarse.step, col * coarse.step)];
        if (neuron !== NO_VALUE) pixels[i] = (255 << 24) | (blue[i] << 16) | (green[i] << 8) | red[i];
      }
    }
  });
}

const RAMP_WORDS = Array.from({ length: 256 }, (_, i) => word(rampColour(i / 255)));

/** For each view: its sheets from the bottom up, and its legend. */
const VIEWS = {
  similarity: {
    sheets: (z, palette) => [
      palette.shaded
        ? colourSheet(z, picture.layers.shaded)
        : neuronSheet(z, (neuron) => word(neuronColour(palette, neuron))),
    ],
    legend: () => [],
  },
  distance: {
    sheets: (z) => [
      distanceSheet(z, (distance) => RAMP_WORDS[Math.min(255, Math.round((255 * distance) / picture.distanceTop))]),
    ],
    legend: () => ["Distance to the neuron: 0 ", rampBar(), ` ${short(picture.distanceTop, 3)} or more`],
  },
  falseColour: {
    sheets: (z) => [colourSheet(z, picture.layers.falseColour)],
    legend: () => data.falseColourBands.map((label, i) => keyed(["#e33", "#2b2", "#36f"][i], label)),
  },
  hidden: {
    sheets(z, palette) {
      const alike = new Set(palette.alike);
      const grey = (neuron) => Array(3).fill(30 + Math.round(sum(neuronColour(palette, neuron)) / 9));
      return [
        neuronSheet(z, (neuron) => word(alike.has(neuron) ? ALIKE_COLOUR : grey(neuron))),
        distanceSheet(z, (distance) => (distance > data.farDistance ? word(FAR_COLOUR) : 0)),
      ];
    },
    legend: () => [
      keyed(css(ALIKE_COLOUR), "coloured like a very different neuron"),
      keyed(css(FAR_COLOUR), "far from its own neuron"),
    ],
  },
};

/** Dim all that is not selected; with `tint`, also paint each selection in its colour. */
function veilSheet(z, selections, tint) {
  const lit = (selection) => (tint ? word(selection.rgb) : 0);
  const colours = new Uint32Array(NEURONS).fill(VEIL);
  for (const selection of selections) {
    if (!selection.onlyDrawn) for (const neuron of selection.neurons) colours[neuron] = lit(selection);
  }
  const neurons = neuronsIn(z);
  return sheet(fine, (pixels) => {
    lookUp(pixels, neurons, NEURONS, (neuron) => colours[neuron]);
    for (const selection of selections.filter((each) => each.onlyDrawn && each.z === z)) {
      const colour = lit(selection);
      eachPixelOf(selection.shape, (at) => { if (neurons[at] !== NO_VALUE) pixels[at] = colour; });
    }
  });
}
