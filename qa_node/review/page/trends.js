// Each scanner over time: its lasting shifts for the first screen, and its charts by month.

const CHART = { width: 190, height: 60, left: 34 };
const ALWAYS_CHARTED = ["side_signal_ratio", "snr", "motion_mm"];
const LINE_COLOURS = { left: "var(--accent)", right: "var(--pass)", scan: "var(--ink)" };
const TRENDS_ON_FIRST_SCREEN = 4;

const scannerName = ({ site, scanner, coil }) =>
  [...new Set([site, scanner, coil && `coil ${coil}`].filter(Boolean))].join(", ");

// Those that still last and are for the worse come first.
function trendRemarks() {
  const trends = DATA.trends.toSorted((a, b) => b.is_warning - a.is_warning);
  const remark = (trend) =>
    el(
      "p",
      { class: trend.is_warning ? "remark trend flag" : "remark trend" },
      el("b", {}, `Lasting shift at ${scannerName(trend)}: `),
      `${trend.text}. `,
      linkButton("See the charts", () => byId("trends").scrollIntoView()),
    );
  const rest = trends.length - TRENDS_ON_FIRST_SCREEN;
  return [
    trends.slice(0, TRENDS_ON_FIRST_SCREEN).map(remark),
    rest > 0 && el("p", { class: "remark" }, `Further shifts under Trends: ${rest}.`),
  ];
}

// `valuesOf` takes a month, and returns its value for each side. The axis includes 0, so that small changes look small.
function monthChart(title, months, valuesOf, isShifted = false) {
  const points = months.flatMap((month, index) =>
    Object.entries(valuesOf(month) ?? {}).map(([side, value]) => ({ month, index, side, value })),
  );
  if (!points.length) return null;
  const values = points.map(({ value }) => value);
  const [low, high] = [Math.min(0, ...values), Math.max(0, ...values) || 1];
  const x = (index) => CHART.left + ((CHART.width - CHART.left) * (index + 0.5)) / months.length;
  const y = (value) => 4 + ((CHART.height - 4) * (high - value)) / (high - low);
  const dot = ({ month, index, side, value }) =>
    svg("circle", { cx: x(index), cy: y(value), r: 2.5 }, svg("title", {}, `${month.first}, ${side}: ${value}`));
  const lines = [...grouped(points, ({ side }) => [side])].map(([side, own]) => {
    const line = svg("polyline", {
      points: own.map(({ index, value }) => [x(index), y(value)]).join(" "),
      fill: "none",
    });
    return svg("g", { style: `stroke:${LINE_COLOURS[side]};fill:${LINE_COLOURS[side]}` }, line, own.map(dot));
  });
  const label = (text, x, y, anchor = "end") => svg("text", { x, y, "text-anchor": anchor }, text);
  const chart = svg(
    "svg",
    { width: CHART.width, height: CHART.height + 16, role: "img", "aria-label": title },
    svg("path", { d: `M${CHART.left} 0V${CHART.height}H${CHART.width}`, class: "axis", fill: "none" }),
    [low, high].map((value) => label(threeDigits(value), CHART.left - 3, y(value) + 3)),
    label(months[0].first, CHART.left, CHART.height + 13, "start"),
    label(months.at(-1).last, CHART.width, CHART.height + 13),
    lines,
  );
  return el("figure", {}, el("figcaption", { class: isShifted && "flag toned" }, title), chart);
}

function scannerBox(scanner) {
  const trends = DATA.trends.filter((trend) => scannerName(trend) === scannerName(scanner));
  const shifted = trends.map((trend) => trend.measurement);
  const chart = (name) => {
    const { title, unit } = DATA.measurements[name];
    const medians = (month) => month.medians[name];
    return monthChart(unit ? `${title} (${unit})` : title, scanner.months, medians, shifted.includes(name));
  };
  const first = [...new Set([...shifted, ...ALWAYS_CHARTED])];
  const others = [...new Set(scanner.months.flatMap((month) => Object.keys(month.medians)))];
  const flagged = monthChart("Flagged (%)", scanner.months, ({ flag, studies }) => ({
    scan: Math.round((100 * flag) / studies),
  }));
  const more = el("div", { class: "charts" }, others.filter((name) => !first.includes(name)).map(chart));
  return el(
    "div",
    { class: "box" },
    el("h3", {}, scannerName(scanner), el("small", {}, studiesText(scanner.studies))),
    trends.length ? trends.map((trend) => el("p", {}, `${trend.text}.`)) : el("p", {}, "No lasting shift was found."),
    el("div", { class: "charts" }, first.map(chart), flagged),
    el("details", { class: "more" }, el("summary", {}, "More measurements"), more),
  );
}

function showTrends() {
  const scanners = DATA.scanners.filter((scanner) => scanner.months.length);
  const key = ["left", "right"].map((side) => [
    el("i", { class: "dot", style: `margin-left:12px;background:${LINE_COLOURS[side]}` }),
    `${side} breast`,
  ]);
  byId("trends").hidden = !scanners.length;
  fill(byId("trends"), el("h2", {}, "Trends", el("small", {}, "medians by month", key)), scanners.map(scannerBox));
}
