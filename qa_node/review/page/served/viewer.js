// The viewer: which image of the open study is shown, and how. review/server/images.py describes what the server sends.

const FLICKER_MS = 450;
const MAX_ZOOM = 16;

const viewer = {
  study: null,
  names: [], // of the study's series
  first: 0, // the number of the series that it opens with
  repaired: [], // the numbers of the series that show it before and after its repair
  number: 0, // of the series that is shown
  series: null, // volumes on one grid, such as the phases and their subtraction
  image: null, // one of series.images
  point: [0.5, 0.5, 0.5], // through which all three planes pass; from 0 to 1 along each axis
  zoom: 1,
  pan: [0, 0], // in CSS pixels
  windows: new Map(), // see currentWindow()
  isMip: false,
  flicker: null, // the timer, while it runs
  // These two stay as they are from one study to the next.
  showsTissues: false,
  showsHeat: true,
  onlyHeatMap: null, // if one finding's map was asked for
  panes: [true, false, false].map(makePane), // the large one comes first
  message: "", // what the viewer is doing, or why it could not
  isRepairing: false,
  needsLoading: false,
  isLoading: false,
};

const largePane = () => viewer.panes[0];
const imageOfRole = (role) => viewer.series.images.find((image) => image.role === role);

function closeViewer() {
  stopFlicker();
  Object.assign(viewer, { study: null, series: null, message: "", isRepairing: false });
}

// The stored pictures show at once, and stay if the images cannot be read.
function openViewer(study) {
  closeViewer();
  Object.assign(viewer, { study, needsLoading: true });
  fill(byId("study-images"), storedPictures(study, "Reading the images …"));
  loadViewer();
}

// The server reads one study at a time for this page, so studies that the user only passes are never read.
// After the open study it reads the two next to it, so that they open at once.
async function loadViewer() {
  if (viewer.isLoading) return;
  viewer.isLoading = true;
  while (viewer.study && viewer.needsLoading) {
    viewer.needsLoading = false;
    await showFirstSeries(viewer.study);
    for (const step of [1, -1]) {
      const isUserWaiting = viewer.needsLoading || !viewer.study;
      if (!isUserWaiting && neighbour(step)) await request(`studies/${neighbour(step).id}/series`).catch(() => {});
    }
  }
  viewer.isLoading = false;
}

async function showFirstSeries(study) {
  try {
    const { names, first, repaired } = await getJson(`studies/${study.id}/series`);
    if (viewer.study !== study) return;
    Object.assign(viewer, { names, first, repaired });
    await showSeries(first);
  } catch (error) {
    if (viewer.study === study) fill(byId("study-images"), storedPictures(study, error.message));
  }
}

// Shows one series of the open study, where the server says: at its first finding, or in a breast.
async function showSeries(number) {
  const study = viewer.study;
  const series = await getJson(`studies/${study.id}/series/${number}`);
  if (viewer.study !== study) return;
  Object.assign(viewer, { number, series, isMip: false, message: "" });
  resetView();
  setPlanes(series.plane);
  layOutViewer();
  showView(series.start, null);
}

// `view` names an image, and a point in it.
function showView({ image, point }, onlyHeatMap) {
  stopFlicker();
  Object.assign(viewer, { image: viewer.series.images[image], point: [...point], onlyHeatMap });
  drawViewer();
}

// Goes to another series. The place stays the same, if both have one grid and neither was turned.
async function chooseSeries(number) {
  const { study, series, point } = viewer;
  if (viewer.isRepairing) return drawViewer();
  viewer.isRepairing = viewer.repaired.includes(number);
  viewer.message = viewer.isRepairing ? "Repairing …" : "";
  drawViewer();
  const failure = await showSeries(number).catch((error) => error);
  if (viewer.study !== study) return;
  Object.assign(viewer, { isRepairing: false, message: failure?.message ?? "" });
  const isTurned = series.is_turned || viewer.series.is_turned;
  if (String(viewer.series.size) === String(series.size) && !isTurned && !failure) viewer.point = point;
  drawViewer();
}

function toggleRepair() {
  const { series, number, first, repaired } = viewer;
  if (series && repaired.length) chooseSeries(repaired.includes(number) ? first : (repaired[first] ?? repaired[0]));
}

// Those of all findings, unless one was asked for. That of a minor fault is shown only if it is asked for.
function chosenHeatMaps() {
  return viewer.onlyHeatMap ? [viewer.onlyHeatMap] : viewer.series.heat_maps.filter((each) => each.is_major);
}

function drawViewer() {
  showViewerControls();
  showReview(viewer.study);
  viewer.panes.forEach(drawPane);
}

// The large pane gets this plane, and the small ones the two others.
function setPlanes(largePlane) {
  const names = [largePlane, ...Object.keys(PLANES).filter((name) => name !== largePlane)];
  viewer.panes.forEach((pane, index) => (pane.planeName = names[index]));
  Object.assign(viewer, { zoom: 1, pan: [0, 0] });
}

function resetView() {
  Object.assign(viewer, { zoom: 1, pan: [0, 0], windows: new Map() });
}

function sliceIndex(pane = largePane()) {
  const axis = PLANES[pane.planeName].through;
  return indexAt(viewer.point[axis], viewer.series.size[axis]);
}

function goToSlice(index, pane = largePane()) {
  const axis = PLANES[pane.planeName].through;
  const slices = viewer.series.size[axis];
  viewer.point[axis] = (Math.min(Math.max(index, 0), slices - 1) + 0.5) / slices;
  viewer.isMip = false;
  drawViewer();
}

const stepSlice = (step, pane = largePane()) => goToSlice(sliceIndex(pane) + step, pane);

// `fixed` is the point that stays where it is, in CSS pixels from the middle of the large pane.
function zoomBy(factor, fixed = [0, 0]) {
  const zoom = Math.min(Math.max(viewer.zoom * factor, 1), MAX_ZOOM);
  const pan = viewer.pan.map((offset, axis) => fixed[axis] + ((offset - fixed[axis]) * zoom) / viewer.zoom);
  Object.assign(viewer, { zoom, pan: zoom === 1 ? [0, 0] : pan });
  drawPane(largePane());
}

function panBy(right, down) {
  viewer.pan = [viewer.pan[0] + right, viewer.pan[1] + down];
  drawPane(largePane());
}

// Resolves to the window of the image that is shown. Its `slice` and its `mip` each hold the values that are shown as
// black and as white. Several images can share one window.
function currentWindow() {
  const { path } = viewer.series.images[viewer.image.window_of] ?? viewer.image;
  if (!viewer.windows.has(path)) viewer.windows.set(path, getJson(`${path}/window`));
  return viewer.windows.get(path);
}

// A drag to the right widens the window, and a drag down darkens the image.
async function changeWindow(right, down) {
  const ranges = await currentWindow();
  const kind = viewer.isMip ? "mip" : "slice";
  const [low, high] = ranges[kind];
  const width = (high - low) * Math.exp(right / 200);
  const centre = (low + high) / 2 + ((high - low) * down) / 300;
  ranges[kind] = [centre - width / 2, centre + width / 2];
  viewer.panes.forEach(drawPane);
}

function stopFlicker() {
  clearInterval(viewer.flicker);
  viewer.flicker = null;
}

function flickerPair() {
  const { role, phase } = viewer.image;
  if (imageOfRole("before") && ["before", "subtraction"].includes(role))
    return [imageOfRole("before"), imageOfRole("subtraction")];
  const later = viewer.series.images.find((image) => image.role === "later_post" && image.phase === phase);
  return [imageOfRole("pre"), later ?? imageOfRole("post")];
}

// Alternates between the pre-contrast phase and the later phase of the image shown, or else the first one.
// On a repaired subtraction, it alternates between before and after the repair.
function toggleFlicker() {
  const pair = flickerPair();
  if (viewer.flicker || !pair.every(Boolean)) return stopFlicker();
  const swap = () => {
    viewer.image = viewer.image === pair[0] ? pair[1] : pair[0];
    drawViewer();
  };
  viewer.flicker = setInterval(swap, FLICKER_MS);
  swap();
}
