// Fetches slices from the server, and turns their values into coloured pixels.
//
// Every volume has three axes: 0 runs to the patient's left, 1 to the back, and 2 to the head.

// For each plane: the axes that run across and down its slices and through them, and the letters on its edges.
// Axial slices are seen from the feet, coronal ones from the front, and sagittal ones from the left.
const PLANES = {
  axial: { across: 0, down: 1, through: 2, edges: { left: "R", right: "L", top: "A", bottom: "P" } },
  coronal: { across: 0, down: 2, through: 1, edges: { left: "R", right: "L", top: "H", bottom: "F" } },
  sagittal: { across: 1, down: 2, through: 0, edges: { left: "A", right: "P", top: "H", bottom: "F" } },
};
const HEAD_AXIS = 2; // it runs up the screen, against the rows

const TISSUE_COLOURS = [
  [80, 160, 255],
  [90, 210, 140],
  [255, 215, 70],
  [235, 110, 235],
  [255, 140, 70],
  [255, 80, 90],
  [90, 225, 225],
  [120, 130, 150],
];
const TISSUE_OPACITY = 0.35;
const HEAT_COLOUR = [255, 64, 0];
const HEAT_OPACITY = 0.55;

const CACHED_SLICES = 120;
const sliceCache = new Map(); // from a path to a promise of its values; the one used last comes last

// The index, among `count` voxels, at a position from 0 to 1.
const indexAt = (position, count) => Math.min(Math.max(Math.floor(position * count), 0), count - 1);

// Resolves to { values, width, height }. `volume` has `path` and `size`; `index` is a number, or "mip".
async function fetchSlice(volume, plane, index) {
  const path = `${volume.path}/${plane.through}/${index}`;
  const promise = sliceCache.get(path) ?? request(path).then((response) => response.arrayBuffer());
  sliceCache.delete(path);
  sliceCache.set(path, promise);
  if (sliceCache.size > CACHED_SLICES) sliceCache.delete(sliceCache.keys().next().value);
  try {
    return {
      values: new Float32Array(await promise),
      width: volume.size[plane.across],
      height: volume.size[plane.down],
    };
  } catch (error) {
    sliceCache.delete(path);
    throw error;
  }
}

// A canvas with one pixel for each value. `colour(value, pixels, at)` writes red, green, blue and opacity at `at`.
function paint({ values, width, height }, colour) {
  const image = new ImageData(width, height);
  const pixels = image.data;
  for (let index = 0; index < values.length; index++) colour(values[index], pixels, 4 * index);
  const canvas = el("canvas", { width, height });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

// `low` becomes black, and `high` white.
function paintGrey(slice, [low, high]) {
  const scale = 255 / (high - low);
  return paint(slice, (value, pixels, at) => {
    pixels[at] = pixels[at + 1] = pixels[at + 2] = (value - low) * scale;
    pixels[at + 3] = 255;
  });
}

// Label 0 is air, and has no colour.
const tissueColour = (label) => TISSUE_COLOURS[(label - 1) % TISSUE_COLOURS.length];

function paintTissues(slice) {
  return paint(slice, (label, pixels, at) => {
    if (label === 0) return;
    pixels.set(tissueColour(label), at);
    pixels[at + 3] = 255 * TISSUE_OPACITY;
  });
}

// Heat runs from 0 to 255.
function paintHeat(slice) {
  return paint(slice, (heat, pixels, at) => {
    pixels.set(HEAT_COLOUR, at);
    pixels[at + 3] = heat * HEAT_OPACITY;
  });
}
