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
  b: () => toggleRepair(),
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
  const buttons = images.slice(0, IMAGES_AS_BUTTONS).map((image, index) =>
    toggleButton(
      image.name,
      `Key ${index + 1}`,
      () => chooseImage(image),
      () => viewer.image === image,
    ),
  );
  const others = images.map((image, index) => [index, image.name]).slice(IMAGES_AS_BUTTONS);
  const choose = (index) => chooseImage(images[index]);
  const list =
    others.length > 0 && select([["", "More"], ...others], choose, { id: "more-images", "aria-label": "More images" });
  return el("span", { class: "group" }, buttons, list);
}

function seriesList() {
  const choose = (number) => showSeries(Number(number)).catch((error) => showPaneError(largePane(), error.message));
  const list = select([...viewer.names.entries()], choose, { id: "series-list", "aria-label": "Series" });
  list.value = viewer.number;
  return viewer.names.length > 1 && list;
}

function toolbar() {
  const { series } = viewer;
  const planes = Object.keys(PLANES).map((name) =>
    toggleButton(
      words(name),
      "Key P",
      thenDraw(() => setPlanes(name)),
      () => largePane().planeName === name,
    ),
  );
  const modes = [
    toggleButton(
      "Flicker",
      "Alternate between pre- and post-contrast, which shows motion. Key F",
      VIEWER_KEYS.f,
      () => viewer.flicker !== null,
      (imageOfRole("pre") ?? imageOfRole("before")) !== undefined,
    ),
    toggleButton(
      "MIP",
      "Maximum intensity projection: the brightest value through all slices. Key M",
      VIEWER_KEYS.m,
      () => viewer.isMip,
    ),
    toggleButton(
      "Tissues",
      "The tissue map on which the measurements rest. Key T",
      VIEWER_KEYS.t,
      () => viewer.showsTissues,
      series.tissues !== null,
    ),
    toggleButton(
      "Heat",
      "Where the findings lie. Key H",
      VIEWER_KEYS.h,
      () => viewer.showsHeat && chosenHeatMaps().length > 0,
      series.heat_maps.length > 0,
    ),
    viewer.repaired.length > 0 &&
      toggleButton("Repair", "Before and after its repair. Key B", VIEWER_KEYS.b, () =>
        viewer.repaired.includes(viewer.number),
      ),
  ];
  return el(
    "div",
    { class: "toolbar" },
    imageControls(),
    el("span", { class: "group" }, planes),
    el("span", { class: "group" }, modes),
  );
}

function bottomBar() {
  const input = (event) => goToSlice(event.target.valueAsNumber);
  // After a drag the slider gives the focus back, so that the keys work again.
  const pointerup = () => byId("study").focus();
  const zoom = [
    button("−", VIEWER_KEYS["-"], { "aria-label": "Zoom out" }),
    button("+", VIEWER_KEYS["+"], { "aria-label": "Zoom in" }),
    button("Reset", VIEWER_KEYS[0], { title: "Zoom, position and window. Key 0" }),
  ];
  const slider = el("input", { id: "slice", type: "range", min: 0, "aria-label": "Slice", input, pointerup });
  return el("div", { class: "toolbar" }, seriesList(), slider, el("span", { class: "group" }, zoom));
}

function tissueLegend() {
  const entry = ([label, name]) =>
    el("span", {}, el("i", { class: "dot", style: `background:rgb(${tissueColour(label)})` }), words(name));
  return el("span", { id: "tissue-legend" }, Object.entries(viewer.series.tissues?.names ?? {}).map(entry));
}

// Puts the viewer in the place of the stored pictures.
function layOutViewer() {
  const { series, study } = viewer;
  const help = el(
    "span",
    { id: "viewer-help" },
    "Wheel or ↑ ↓: slices · Drag: window · Shift + drag: pan · Ctrl + wheel: zoom · Click: move the other planes",
  );
  for (const pane of viewer.panes) showPaneError(pane, ""); // they still hold the last study
  fill(
    byId("study-images"),
    el(
      "div",
      { class: "viewer" },
      toolbar(),
      series.remark && el("p", { class: "remark" }, series.remark),
      el(
        "div",
        { class: "panes" },
        viewer.panes.map((pane) => pane.node),
      ),
      bottomBar(),
      el("small", {}, help, tissueLegend()),
    ),
  );
  const places = byId("study-facts").querySelectorAll(".show-finding");
  [...study.findings, ...study.notes].forEach((item, index) => {
    fill(places[index], heatMapOf(item) && linkButton("Show", () => showFinding(item)));
  });
  if (!document.activeElement.closest("dialog[open]")) byId("study").focus();
}

function showViewerControls() {
  const { series, image } = viewer;
  for (const node of byId("study-images").querySelectorAll(".toggle"))
    node.setAttribute("aria-pressed", node.isOn() && !node.disabled);
  const index = series.images.indexOf(image);
  if (byId("more-images")) byId("more-images").value = index < IMAGES_AS_BUTTONS ? "" : index;
  byId("slice").max = series.size[PLANES[largePane().planeName].through] - 1;
  byId("slice").value = sliceIndex();
  byId("viewer-help").hidden = viewer.showsTissues && series.tissues !== null;
  byId("tissue-legend").hidden = !byId("viewer-help").hidden;
}

addEventListener("resize", () => viewer.series && drawViewer());
