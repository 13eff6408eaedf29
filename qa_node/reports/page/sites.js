// Each site's scores, its distance from the others, its drift and protocol; and the map.

const BINS = 20;
const COLOURS = ["#3b6fd4", "#e0a010", "#1b9e8a", "#9a5fc9", "#6cb6e8", "#8a6a45", "#e283b8", "#77902a", "#7c8594"];
const COLOUR_OF = new Map(DATA.sites.map(({ site }, index) => [site, COLOURS[index % COLOURS.length]]));

// Heights go by the square root, so that a few flags show beside many passes.
function histogram(studies) {
  const bins = Array(BINS).fill(0);
  for (const { score } of studies) if (score !== null) bins[Math.min(Math.floor(score * BINS), BINS - 1)] += 1;
  const top = Math.sqrt(Math.max(...bins, 1));
  const bars = bins.map((number, bin) => {
    const height = (40 * Math.sqrt(number)) / top;
    const title = svg("title", {}, `${fixed(bin / BINS)} to ${fixed((bin + 1) / BINS)}: ${number}`);
    const kind = (bin + 1) / BINS > DATA.settings.score_threshold ? "flag" : "pass";
    return svg("rect", { x: 12.5 * bin, y: 42 - height, width: 11.5, height, class: kind }, title);
  });
  const labels = [0, 0.5, 1].map((at) => svg("text", { x: 3 + 244 * at, y: 54, "text-anchor": "middle" }, String(at)));
  const axes = svg("path", { d: `M0 42.5H250M${250 * DATA.settings.score_threshold} 0V45`, class: "axis" });
  return svg("svg", { viewBox: "0 0 250 56", width: 250, role: "img", "aria-label": "Scores" }, bars, axes, labels);
}

function timeline({ periods }) {
  if (periods.length < 2) return el("span", { class: "muted" }, "Too few dates");
  const width = 220 / periods.length;
  const bars = periods.map(({ period, studies, pass, auroc, drift }, index) => {
    const height = 40 * (auroc ?? 0.5);
    const distance = auroc === null ? "the baseline, or too few to compare" : `AUROC ${fixed(auroc)} against the baseline`;
    const title = svg("title", {}, `${period}: ${pass} of ${studies} passed; ${distance}`);
    const kind = drift ? "not_assessed" : auroc === null ? "faint" : "plain";
    return svg("rect", { x: width * index, y: 42 - height, width: width * 0.85, height, class: kind }, title);
  });
  const labels = [
    svg("text", { x: 0, y: 54 }, periods[0].period),
    svg("text", { x: 220, y: 54, "text-anchor": "end" }, periods.at(-1).period),
  ];
  const drifted = periods.find(({ drift }) => drift);
  return [
    svg("svg", { viewBox: "0 0 220 56", width: 220, role: "img", "aria-label": "Drift" }, bars, labels),
    drifted ? el("small", { class: "drift" }, `Looks different, first in ${drifted.period}`) : null,
  ];
}

function deviationText({ parameter, value, usual, studies, first, last }) {
  const when = first === null ? "" : first === last ? `, ${first}` : `, ${first} to ${last}`;
  const [found, expected] = [value, usual].map((each) => parameterText(parameter, each));
  return `${DATA.parameters[parameter][0]} ${found}, usually ${expected} (${counted(studies, "study", "studies")}${when})`;
}

function showSites() {
  const rows = DATA.sites.map((site) => [
    [link({ site: site.site }, el("b", {}, site.site)), el("small", {}, counted(site.studies, "study", "studies"))],
    histogram(BY_SITE.get(site.site)),
    fixed(site.external_auroc),
    timeline(site),
    site.deviations.length
      ? site.deviations.map((each) => el("div", {}, link({ site: site.site, finding: "protocol_deviation" }, deviationText(each))))
      : el("span", { class: "muted" }, "None"),
  ]);
  const method =
    "External AUROC is how well a site's passing studies can be told from the other sites' by their look: 0.5 is not " +
    "at all, and 1 is always. Drift is the same for each period against the site's first studies. Neither changes a verdict.";
  const heads = ["Site", "Scores", "External AUROC", "Drift", "Protocol deviations"];
  const box = el("div", { class: "box" }, table(heads, rows, "sites"), el("p", { class: "muted" }, method));
  fill(byId("sites"), el("h2", {}, "Sites"), box);
}

function showMap() {
  const placed = STUDIES.filter((study) => study.place).toReversed();
  const scale = (axis, size) => {
    const values = placed.map((study) => study.place[axis]).sort((a, b) => a - b);
    return (study) => 12 + ((size - 24) * (study.place[axis] - values[0])) / (values.at(-1) - values[0] || 1);
  };
  const [x, y, radius] = [scale(0, 1100), scale(1, 440), placed.length > 400 ? 2.6 : 5];
  const dots = placed.map((study) => {
    const flagged = study.verdict === "flag";
    const place = { cx: x(study), cy: y(study), r: radius + (flagged ? 1.5 : 0), fill: COLOUR_OF.get(study.site) };
    const title = svg("title", {}, [study.id, study.site, ...codesOf(study.findings).map(words)].join(" · "));
    return svg("circle", { ...place, class: flagged && "ringed", click: () => openStudy(study) }, title);
  });
  const legend = DATA.sites.map(({ site }) =>
    el("span", {}, el("i", { class: "dot", style: `background:${COLOUR_OF.get(site)}` }), site),
  );
  const map = [
    el("div", { class: "legend" }, legend, el("span", {}, el("i", { class: "dot ringed" }), "Flagged")),
    svg("svg", { viewBox: "0 0 1100 440", role: "img", "aria-label": "Map of the cohort" }, dots),
  ];
  const heading = el("h2", {}, "Map ", el("small", {}, "studies that look alike lie close; click one to open it"));
  fill(byId("map"), heading, el("div", { class: "box" }, placed.length ? map : "A map needs three assessed studies."));
}
