// A study's measurements, each beside its limits and the values of the study's site.

const MEASUREMENTS_IN_VIEW = 6; // and all that are past a limit; the others are folded away
const STRIP = { width: 130, height: 26, bins: 26 };

// The study's values of one measurement: one for each breast in which it could be measured.
function valuesOf(study, name) {
  return study.breasts.map((breast) => breast.measurements[name] ?? null).filter((value) => value !== null);
}

const isHigherWorse = (name) => DATA.measurements[name].higher_is_worse;

// The value of the worse breast, or null.
function worstValue(study, name) {
  const values = valuesOf(study, name);
  if (!values.length) return null;
  return isHigherWorse(name) ? Math.max(...values) : Math.min(...values);
}

function measurementText(name, value) {
  return `${threeDigits(value)}\u00a0${DATA.measurements[name].unit}`.trim();
}

// "major" or "minor" if the value reaches that limit, and otherwise "".
function levelOf(name, value) {
  const limit = DATA.measurements[name].limit ?? {};
  const isPast = (level) =>
    Number.isFinite(limit[level]) && (isHigherWorse(name) ? value >= limit[level] : value <= limit[level]);
  return ["major", "minor"].find(isPast) ?? "";
}

// The limits that the profile sets, as a list of [level, value].
function limitsOf(name) {
  const limit = DATA.measurements[name].limit ?? {};
  return ["minor", "major"].map((level) => [level, limit[level]]).filter(([, value]) => Number.isFinite(value));
}

const sortedSiteValues = new Map(); // computed when they are first needed

function siteValues(site, name) {
  const key = `${name} ${site}`;
  if (!sortedSiteValues.has(key)) {
    const values = (BY_SITE.get(site) ?? []).flatMap((study) => valuesOf(study, name));
    sortedSiteValues.set(key, Float64Array.from(values).sort());
  }
  return sortedSiteValues.get(key);
}

const quantile = (sorted, share) => sorted[Math.round(share * (sorted.length - 1))];

// A small chart: the site's values as grey bars, the ranges past the limits in colour, and a dot for each breast.
function strip(study, name) {
  const site = siteValues(study.site, name);
  const own = valuesOf(study, name);
  const usual = site.length ? [quantile(site, 0.02), quantile(site, 0.98)] : [];
  const inView = [...own, ...usual, ...limitsOf(name).map(([, value]) => value)];
  const [lowest, highest] = [Math.min(...inView), Math.max(...inView)];
  const margin = 0.12 * (highest - lowest || Math.abs(highest) || 1);
  const xOf = (value) => (STRIP.width * (value - lowest + margin)) / (highest - lowest + 2 * margin);
  const baseline = STRIP.height - 6;

  const zones = limitsOf(name).map(([level, value]) => {
    const [from, to] = isHigherWorse(name) ? [xOf(value), STRIP.width] : [0, xOf(value)];
    return svg("rect", { class: `zone ${level}`, x: from, width: to - from, height: baseline });
  });
  const binWidth = STRIP.width / STRIP.bins;
  const bins = grouped(site, (value) => [Math.min(Math.max(Math.floor(xOf(value) / binWidth), 0), STRIP.bins - 1)]);
  const tallest = Math.max(4, ...[...bins.values()].map((values) => values.length));
  const bars = [...bins].map(([bin, values]) => {
    const height = baseline * Math.sqrt(values.length / tallest);
    return svg("rect", { class: "plain", x: bin * binWidth, y: baseline - height, width: binWidth - 1, height });
  });
  const axis = svg("path", { class: "axis", d: `M0 ${baseline}H${STRIP.width}` });
  const dots = own.map((value) =>
    svg("circle", { class: `value ${levelOf(name, value)}`, cx: xOf(value), cy: baseline, r: 4 }),
  );
  const frame = { width: STRIP.width, height: STRIP.height, role: "img", "aria-label": "The site's values" };
  return svg("svg", frame, zones, bars, axis, dots);
}

// One measurement. It opens to show what it means, why it has its limits, and why a value is missing.
function measurementRow(study, breasts, name) {
  const { title, unit, explanation, limit, limit_text } = DATA.measurements[name];
  const cells = breasts.map(({ measurements }) => {
    const value = measurements[name] ?? null;
    return value === null ? muted("–") : el("span", { class: `toned ${levelOf(name, value)}` }, threeDigits(value));
  });
  const reasons = [...new Set(breasts.map((breast) => breast.not_measured[name]).filter(Boolean))];
  const site = siteValues(study.site, name);
  const chart = valuesOf(study, name).length ? strip(study, name) : el("small", {}, "not measured");
  const label = el("span", {}, title, unit && muted(` (${unit})`), el("small", {}, limit_text));
  const median = site.length > 0 && measurementText(name, quantile(site, 0.5));
  const sort = linkButton("Sort the gallery by it", () => showOnly({ sort: name }));
  return el(
    "details",
    { class: "measurement", "data-name": name },
    el("summary", {}, label, cells, chart),
    el("p", {}, explanation, " ", limit?.reason),
    reasons.map((reason) => el("p", {}, `Not measured: ${reason}`)),
    el(
      "p",
      {},
      median && `The median of this site's ${counted(site.length, "breast", "breasts")} is ${median}. `,
      sort,
    ),
  );
}

let areAllMeasurementsShown = false; // it stays from one study to the next

// All measurements of a study: those past a limit first, and those that could not be made last.
function measurementList(study) {
  const breasts = breastsOf(study);
  const rank = (name) => {
    const value = worstValue(study, name);
    return value === null ? 3 : ["major", "minor", ""].indexOf(levelOf(name, value));
  };
  const names = Object.keys(DATA.measurements).filter((name) => breasts.some((breast) => name in breast.measurements));
  if (!names.length) return null;
  const sides = breasts.map((breast) => el("span", {}, words(breast.side ?? "breast")));
  const legend = term(
    "Within its site",
    "Grey bars: all breasts of this site. Amber: past the minor limit, which gives a note. Red: past the major limit, which gives a finding. Dots: this study.",
  );
  const rows = names.toSorted((a, b) => rank(a) - rank(b)).map((name) => measurementRow(study, breasts, name));
  const inView = Math.max(MEASUREMENTS_IN_VIEW, names.filter((name) => rank(name) < 2).length);
  const toggle = (event) => (areAllMeasurementsShown = event.target.open);
  const summary = el("summary", {}, `${rows.length - inView} more`);
  const others = el(
    "details",
    { class: "more", open: areAllMeasurementsShown && "", toggle },
    summary,
    rows.slice(inView),
  );
  return [
    el("h3", {}, "Measurements", el("small", {}, "click one for its meaning")),
    el(
      "div",
      { class: "measurements", style: `--breasts:${breasts.length}` },
      el("div", { class: "heads" }, el("span"), sides, legend),
      rows.slice(0, inView),
      rows.length > inView && others,
    ),
  ];
}
