// A pane is a canvas that shows one plane of the viewer's image, with its overlays, and takes the mouse.
// The viewer has one large pane and two small ones. They all pass through `viewer.point`.

const WHEEL_PIXELS_PER_SLICE = 40; // a touchpad sends many small steps, and a wheel one large one
const DRAG_FROM_PIXELS = 4; // less is a click

function makePane(isLarge) {
  const canvas = el("canvas");
  const edges = Object.fromEntries(
    ["left", "right", "top", "bottom"].map((edge) => [edge, el("span", { class: `edge ${edge}` })]),
  );
  const caption = el("span", { class: "caption" });
  const node = el("div", { class: isLarge ? "pane large" : "pane" }, canvas, Object.values(edges), caption);
  const pane = {
    isLarge,
    node,
    canvas,
    edges,
    caption,
    planeName: "axial",
    isDrawing: false,
    isStale: false,
    wheel: 0,
  };
  canvas.addEventListener("pointerdown", (event) => onPointerDown(pane, event));
  canvas.addEventListener("wheel", (event) => onWheel(pane, event), { passive: false });
  canvas.addEventListener("contextmenu", (event) => event.preventDefault());
  return pane;
}

// Where the slice lies on the canvas, in CSS pixels. Only the large pane is zoomed and panned.
function sliceBox(pane) {
  const { across, down } = PLANES[pane.planeName];
  const { clientWidth, clientHeight } = pane.canvas;
  const [widthMm, heightMm] = [across, down].map((axis) => viewer.series.size[axis] * viewer.series.spacing_mm[axis]);
  const [zoom, [panX, panY]] = pane.isLarge ? [viewer.zoom, viewer.pan] : [1, [0, 0]];
  const pixelsPerMm = zoom * Math.min(clientWidth / widthMm, clientHeight / heightMm);
  const [width, height] = [widthMm * pixelsPerMm, heightMm * pixelsPerMm];
  return { left: (clientWidth - width) / 2 + panX, top: (clientHeight - height) / 2 + panY, width, height };
}

// Draws the pane. While a slice is on its way, further calls only ask for one more drawing, of the newest state.
async function drawPane(pane) {
  pane.isStale = true;
  if (pane.isDrawing) return;
  pane.isDrawing = true;
  while (pane.isStale && viewer.series) {
    pane.isStale = false;
    const series = viewer.series;
    try {
      const drawing = await prepareDrawing(pane);
      if (viewer.series === series && pane.planeName === drawing.planeName) finishDrawing(pane, drawing);
    } catch (error) {
      if (viewer.series === series) showPaneError(pane, error.message);
    }
  }
  pane.isDrawing = false;
}

// Fetches and paints the layers of the pane: the image first, then its overlays.
async function prepareDrawing(pane) {
  const { series, image, point } = viewer;
  const planeName = pane.planeName;
  const plane = PLANES[planeName];
  const isMip = viewer.isMip && pane.isLarge;
  const indexIn = (volume) => (isMip ? "mip" : indexAt(point[plane.through], volume.size[plane.through]));
  const sliceOf = (volume) => fetchSlice(volume, plane, indexIn(volume));
  const paintImage = ([slice, ranges]) => paintGrey(slice, isMip ? ranges.mip : ranges.slice);
  const layers = await Promise.all([
    Promise.all([sliceOf(image), currentWindow()]).then(paintImage),
    ...(viewer.showsTissues && series.tissues && !isMip ? [sliceOf(series.tissues).then(paintTissues)] : []),
    ...(viewer.showsHeat ? chosenHeatMaps() : []).map((heatMap) => sliceOf(heatMap).then(paintHeat)),
  ]);
  const position = isMip ? "MIP" : `${indexIn(image) + 1} of ${image.size[plane.through]}`;
  const side = planeName === "sagittal" && !isMip ? sideAtPoint() : null;
  const view = side ? `${planeName}, ${side}` : planeName;
  const caption = pane.isLarge ? `${image.name} · ${view} · ${position}` : words(view);
  if (pane.isLarge && !isMip) fetchNearbySlices(plane, indexIn(image));
  return { planeName, layers, caption };
}

// A sagittal slice has no left and right edge, so its caption tells the side, if that is known.
function sideAtPoint() {
  const { sides, has_directions } = viewer.series;
  if (sides.length < 2) return sides[0];
  if (!has_directions) return null;
  return viewer.point[0] < 0.5 ? "right" : "left";
}

// So that the next step of the wheel is there at once.
function fetchNearbySlices(plane, index) {
  const nearby = [1, -1, 2, -2]
    .map((step) => index + step)
    .filter((each) => each >= 0 && each < viewer.image.size[plane.through]);
  for (const each of nearby) fetchSlice(viewer.image, plane, each).catch(() => {}); // it is reported when it is shown
}

// Empties the canvas, and returns its context, which then takes CSS pixels.
function clearedContext({ canvas }) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

function finishDrawing(pane, { layers, caption }) {
  const plane = PLANES[pane.planeName];
  const box = sliceBox(pane);
  const context = clearedContext(pane);
  // From here on, both coordinates run from 0 to 1 along the volume's axes.
  const [height, top] = plane.down === HEAD_AXIS ? [-box.height, box.top + box.height] : [box.height, box.top];
  context.transform(box.width, 0, 0, height, box.left, top);
  for (const layer of layers) context.drawImage(layer, 0, 0, 1, 1);
  // Thin lines show where the other two planes lie. The large pane has them at its edges only.
  const [x, y] = [viewer.point[plane.across], viewer.point[plane.down]];
  context.fillStyle = "#7fd0ffb0";
  const length = pane.isLarge ? 0.02 : 0.5;
  for (const from of [0, 1 - length]) {
    context.fillRect(x, from, 1 / box.width, length);
    context.fillRect(from, y, length, 1 / box.height);
  }
  for (const [edge, node] of Object.entries(pane.edges))
    node.textContent = viewer.series.has_directions ? plane.edges[edge] : "?";
  pane.caption.textContent = caption;
}

function showPaneError(pane, message) {
  clearedContext(pane);
  pane.caption.textContent = pane.isLarge ? message : "";
}

// The wheel moves through the slices. With Ctrl, or a pinch on a touchpad, it zooms.
function onWheel(pane, event) {
  event.preventDefault();
  if (event.ctrlKey || event.metaKey) {
    const { left, top, width, height } = pane.canvas.getBoundingClientRect();
    const pointer = [event.clientX - left - width / 2, event.clientY - top - height / 2];
    return zoomBy(event.deltaY < 0 ? 1.1 : 1 / 1.1, pane.isLarge ? pointer : [0, 0]);
  }
  pane.wheel += event.deltaY;
  if (Math.abs(pane.wheel) < WHEEL_PIXELS_PER_SLICE) return;
  stepSlice(-Math.sign(pane.wheel), pane);
  pane.wheel = 0;
}

// A click moves the point through which all planes pass. In the large pane, a drag changes the window. With Shift,
// or with another button than the left one, it pans.
function onPointerDown(pane, down) {
  const { canvas } = pane;
  let last = down;
  let isDrag = false;
  canvas.setPointerCapture(down.pointerId);
  canvas.onpointermove = (event) => {
    const [right, downwards] = [event.clientX - last.clientX, event.clientY - last.clientY];
    isDrag ||= Math.hypot(right, downwards) >= DRAG_FROM_PIXELS;
    if (!isDrag) return;
    last = event;
    if (!pane.isLarge) movePointTo(pane, event);
    else if (down.shiftKey || down.button !== 0) panBy(right, downwards);
    else changeWindow(right, downwards);
  };
  canvas.onlostpointercapture = () => {
    canvas.onpointermove = null;
    if (!isDrag && down.button === 0) movePointTo(pane, down);
  };
}

function movePointTo(pane, { clientX, clientY }) {
  const plane = PLANES[pane.planeName];
  const [canvas, box] = [pane.canvas.getBoundingClientRect(), sliceBox(pane)];
  const inside = (position) => Math.min(Math.max(position, 0), 1);
  const fromTop = inside((clientY - canvas.top - box.top) / box.height);
  viewer.point[plane.across] = inside((clientX - canvas.left - box.left) / box.width);
  viewer.point[plane.down] = plane.down === HEAD_AXIS ? 1 - fromTop : fromTop;
  drawViewer();
}
