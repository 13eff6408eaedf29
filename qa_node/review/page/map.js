// The map of the cohort: one dot for each study, coloured by its site. Studies that look alike lie close.

const MAP = { width: 1100, height: 440, margin: 12 };
const SITE_COLOURS = ["#3b6fd4", "#e0a010", "#1b9e8a", "#9a5fc9", "#6cb6e8", "#8a6a45", "#e283b8", "#77902a"];
const OTHER_SITES_COLOUR = "#9aa3b0";

// A function from a study to its coordinate along one axis, which spreads `studies` over `length` pixels.
function mapScale(studies, axis, length) {
  const values = studies.map((study) => study.place[axis]).sort((a, b) => a - b);
  const [lowest, range] = [values[0], values.at(-1) - values[0] || 1];
  return (study) => MAP.margin + ((length - 2 * MAP.margin) * (study.place[axis] - lowest)) / range;
}

function showMap() {
  const placed = STUDIES.filter((study) => study.place).toReversed(); // so that the worst are drawn on top
  const columns = SITE_COLUMNS.map(([site, label], index) => {
    return { site, label, colour: site === OTHER_SITES ? OTHER_SITES_COLOUR : SITE_COLOURS[index] };
  });
  const colourOf = (study) => columns.find(({ site }) => site === study.site)?.colour ?? OTHER_SITES_COLOUR;
  const [x, y] = [mapScale(placed, 0, MAP.width), mapScale(placed, 1, MAP.height)];
  const radius = placed.length > 400 ? 2.6 : 5;
  const dots = placed.map((study) => {
    const flagged = study.verdict === "flag";
    const title = svg("title", {}, [study.id, study.site, ...codesOf(study.findings).map(words)].join(" · "));
    const shape = { cx: x(study), cy: y(study), r: flagged ? radius + 1.5 : radius, fill: colourOf(study) };
    return svg("circle", { ...shape, class: flagged ? "once ringed" : "once", click: () => openStudy(study) }, title);
  });
  const legend = columns.map(({ label, colour }) =>
    el("span", {}, el("i", { class: "dot", style: `background:${colour}` }), label),
  );
  const map = [
    el("div", { class: "legend" }, legend, el("span", {}, el("i", { class: "dot ringed" }), "Flagged")),
    svg("svg", { viewBox: `0 0 ${MAP.width} ${MAP.height}`, role: "img", "aria-label": "Map of the cohort" }, dots),
  ];
  const heading = el("h2", {}, "Map", el("small", {}, "studies that look alike lie close; click one to open it"));
  fill(byId("map"), heading, el("div", { class: "box" }, placed.length ? map : "A map needs three assessed studies."));
}
