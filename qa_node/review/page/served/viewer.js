// The viewer: which image of the open study is shown, and how. review/images.py describes what the server sends.

const FLICKER_MS = 450;
const MAX_ZOOM = 16;
// These faults show best on a phase itself, and all others on the subtraction.
const SEEN_ON_PHASE = {
  pre: ["contrast_in_pre"],
  post: [
    "fat_suppression_failure",
    "signal_loss",
    "metal_artefact",
    "ghosting",
    "wrap_around",
    "stripes",
    "low_snr",
    "implant",
    "mastectomy",
    "wrong_crop",
    "wrong_orientation",
    "wrong_anatomy",
    "breast_not_visible",
  ],
};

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
  needsLoading: false,
  isLoading: false,
};

const largePane = () => viewer.panes[0];
const imageOfRole = (role) => viewer.series.images.find((image) => image.role === role);

function closeViewer() {
  stopFlicker();
  Object.assign(viewer, { study: null, series: null });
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
      const neighbour = gallery.studies[gallery.cursor + step];
      const isUserWaiting = viewer.needsLoading || !viewer.study;
      if (neighbour && !isUserWaiting) await request(`studies/${neighbour.id}/series`).catch(() => {});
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

// Shows one series of the open study, at its first finding.
async function showSeries(number) {
  const study = viewer.study;
  const series = await getJson(`studies/${study.id}/series/${number}`);
  if (viewer.study !== study) return;
  stopFlicker();
  Object.assign(viewer, { number, series, point: [...series.point], isMip: false, onlyHeatMap: null });
  resetView();
  setPlanes(series.plane);
  const finding = study.findings.find((each) => heatMapOf(each)) ?? study.findings[0];
  viewer.image = imageFor(finding);
  if (finding && heatMapOf(finding)) viewer.point = [...heatMapOf(finding).point];
  layOutViewer();
  drawViewer();
}

// Goes to the repaired study, or back. The place stays the same, if both series have one grid.
async function toggleRepair() {
  const { study, series, point, number, first, repaired } = viewer;
  if (!repaired.length) return;
  const isShown = repaired.includes(number);
  if (!isShown) showPaneError(largePane(), "Repairing …");
  await showSeries(isShown ? first : (repaired[first] ?? repaired[0])).catch((error) => {
    if (viewer.study === study) showPaneError(largePane(), error.message);
  });
  const hasChanged = viewer.study === study && viewer.series !== series;
  if (hasChanged && String(viewer.series.size) === String(series.size)) {
    viewer.point = point;
    drawViewer();
  }
}

function heatMapOf({ code, side }) {
  return viewer.series.heat_maps.find((each) => each.code === code && (each.side ?? null) === (side ?? null));
}

// Those of all findings, unless one was asked for. That of a minor fault is shown only if it is asked for.
function chosenHeatMaps() {
  return viewer.onlyHeatMap ? [viewer.onlyHeatMap] : viewer.study.findings.map(heatMapOf).filter(Boolean);
}

// The image on which a finding shows best.
function imageFor(finding) {
  const named = finding?.phase && viewer.series.images.find((image) => image.phase === finding.phase);
  const role = Object.keys(SEEN_ON_PHASE).find((each) => SEEN_ON_PHASE[each].includes(finding?.code));
  return named || imageOfRole(role) || imageOfRole("subtraction") || viewer.series.images[0];
}

// Goes to the place of one finding, and shows its heat map alone.
function showFinding(finding) {
  stopFlicker();
  const heatMap = heatMapOf(finding);
  Object.assign(viewer, { image: imageFor(finding), point: [...heatMap.point], showsHeat: true, onlyHeatMap: heatMap });
  drawViewer();
}

function drawViewer() {
  showViewerControls();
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
  const { role } = viewer.image;
  if (imageOfRole("before") && ["before", "subtraction"].includes(role))
    return [imageOfRole("before"), imageOfRole("subtraction")];
  return [imageOfRole("pre"), role === "later_post" ? viewer.image : imageOfRole("post")];
}

// Alternates between the pre-contrast phase and the later phase that is shown, or else the first one.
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
