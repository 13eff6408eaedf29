// The viewer's buttons and keys.

const IMAGES_AS_BUTTONS = 3; // the others are in a list

// An action that changes the viewer, and then draws it.
const thenDraw = (change) => () => {
  change();
  drawViewer();
};

function chooseImage(image) {
  stopFlicker();
  viewer.image = image ?? viewer.image;
  drawViewer();
}

function nextPlane() {
  const names = Object.keys(PLANES);
  setPlanes(names[(names.indexOf(largePane().planeName) + 1) % names.length]);
}

function toggleHeat() {
  const isShown = viewer.showsHeat && chosenHeatMaps().length > 0;
  Object.assign(viewer, { showsHeat: !isShown, onlyHeatMap: null });
  // A study with minor faults only has no finding's map, so it shows that of its first note.
  if (!chosenHeatMaps().length && !isShown) viewer.onlyHeatMap = viewer.series.heat_maps[0] ?? null;
}

const VIEWER_KEYS = {
  arrowup: () => stepSlice(1),
  arrowdown: () => stepSlice(-1),
  pageup: () => stepSlice(10),
  pagedown: () => stepSlice(-10),
  p: thenDraw(nextPlane),
  f: thenDraw(toggleFlicker),
  m: thenDraw(() => (viewer.isMip = !viewer.isMip)),
  t: thenDraw(() => (viewer.showsTissues = !viewer.showsTissues)),
  h: thenDraw(toggleHeat),
  b: toggleRepair,
  "+": () => zoomBy(1.25),
  "=": () => zoomBy(1.25),
  "-": () => zoomBy(1 / 1.25),
  0: thenDraw(resetView),
};

function viewerAction(key) {
  if (!viewer.series) return null;
  return /^[1-9]$/.test(key) ? () => chooseImage(viewer.series.images[key - 1]) : VIEWER_KEYS[key];
}

// A button that shows whether it is on. showViewerControls() calls its `isOn`.
function toggleButton(label, title, action, isOn, isAvailable = true) {
  return Object.assign(button(label, action, { title, class: "toggle", disabled: !isAvailable }), { isOn });
}

function imageControls() {
  const { images } = viewer.series;
  const buttons = images.slice(0, IMAGES_AS_BUTTONS).map((image, index) => {
    const choose = () => chooseImage(image);
    return toggleButton(image.name, `Key ${index + 1}`, choose, () => viewer.image === image);
  });
  const others = images.map((image, index) => [index, image.name]).slice(IMAGES_AS_BUTTONS);
  const choose = (index) => chooseImage(images[index]);
  const list = select([["", "More"], ...others], choose, { id: "more-images", "aria-label": "More images" });
  return el("span", { class: "group" }, buttons, others.length > 0 && list);
}

function toolbar() {
  const { series, repaired } = viewer;
  const planes = Object.keys(PLANES).map((name) => {
    const choose = thenDraw(() => setPlanes(name));
    return toggleButton(words(name), "Key P", choose, () => largePane().planeName === name);
  });
  const mode = (label, key, title, ...rest) =>
    toggleButton(label, `${title}. Key ${key.toUpperCase()}`, VIEWER_KEYS[key], ...rest);
  const canFlicker = Boolean(imageOfRole("pre") ?? imageOfRole("before"));
  const isHeatShown = () => viewer.showsHeat && chosenHeatMaps().length > 0;
  const modes = [
    mode("Flicker", "f", "Alternate between two images, which shows motion", () => viewer.flicker !== null, canFlicker),
    mode("MIP", "m", "Maximum intensity projection: the brightest value through all slices", () => viewer.isMip),
    mode("Tissues", "t", "The map on which the measurements rest", () => viewer.showsTissues, series.tissues !== null),
    mode("Heat", "h", "Where the findings lie", isHeatShown, series.heat_maps.length > 0),
    repaired.length > 0 && mode("Repair", "b", "Before and after its repair", () => repaired.includes(viewer.number)),
  ];
  const groups = [planes, modes].map((buttons) => el("span", { class: "group" }, buttons));
  return el("div", { class: "toolbar" }, imageControls(), groups);
}

function bottomBar() {
  const choose = (number) => chooseSeries(Number(number));
  const list = select([...viewer.names.entries()], choose, { id: "series-list", "aria-label": "Series" });
  const input = (event) => goToSlice(event.target.valueAsNumber);
  const slider = el("input", { id: "slice", type: "range", min: 0, "aria-label": "Slice", input });
  const zoom = [
    button("−", VIEWER_KEYS["-"], { "aria-label": "Zoom out" }),
    button("+", VIEWER_KEYS["+"], { "aria-label": "Zoom in" }),
    button("Reset", VIEWER_KEYS[0], { title: "Zoom, position and window. Key 0" }),
  ];
  return el("div", { class: "toolbar" }, list, slider, el("span", { class: "group" }, zoom));
}

function tissueLegend() {
  const entry = ([label, name]) =>
    el("span", {}, el("i", { class: "dot", style: `background:rgb(${tissueColour(label)})` }), words(name));
  return el("span", { id: "tissue-legend" }, Object.entries(viewer.series.tissues?.names ?? {}).map(entry));
}

// Puts the viewer in the place of the stored pictures.
function layOutViewer() {
  const mouse =
    "Wheel or ↑ ↓: slices · Drag: window · Shift + drag: pan · Ctrl + wheel: zoom · Click: move the other planes";
  const help = el("small", {}, el("span", { id: "viewer-help" }, mouse), tissueLegend());
  const panes = viewer.panes.map((pane) => pane.node);
  for (const pane of viewer.panes) showPaneError(pane, ""); // they still hold the last study
  const parts = [toolbar(), el("p", { class: "remark", role: "status" }), el("div", { class: "panes" }, panes)];
  fill(byId("study-images"), el("div", { class: "viewer" }, parts, bottomBar(), help));
  document.querySelectorAll(".show-finding").forEach((node) => {
    const view = viewer.series.views[node.dataset.index];
    const show = () => {
      viewer.showsHeat = true;
      showView(view, viewer.series.heat_maps[view.heat_map]);
    };
    fill(node, view && linkButton("Show", show));
  });
  if (!document.activeElement.closest("dialog[open]")) byId("study").focus();
}

function showViewerControls() {
  const { series, image } = viewer;
  for (const node of byId("study-images").querySelectorAll(".toggle"))
    node.setAttribute("aria-pressed", node.isOn() && !node.disabled);
  const index = series.images.indexOf(image);
  showValue(byId("more-images"), index < IMAGES_AS_BUTTONS ? "" : String(index));
  showValue(byId("series-list"), String(viewer.number));
  patch(document.querySelector(".viewer .remark"), viewer.message || series.remark);
  byId("slice").max = series.size[PLANES[largePane().planeName].through] - 1;
  byId("slice").value = sliceIndex();
  byId("viewer-help").hidden = viewer.showsTissues && series.tissues !== null;
  byId("tissue-legend").hidden = !byId("viewer-help").hidden;
}

addEventListener("resize", () => viewer.series && drawViewer());
