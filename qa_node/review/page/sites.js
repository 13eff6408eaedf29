// For each site: its scores, how much it differs from the other sites, and its protocol deviations.

const SCORE_BINS = 20;

// Heights go by the square root, so that a few flags show beside many passes.
function scoreHistogram(studies) {
  const [width, threshold] = [200, DATA.settings.score_threshold];
  const bins = Array(SCORE_BINS).fill(0);
  for (const { score } of studies) {
    if (score !== null) bins[Math.min(Math.floor(score * SCORE_BINS), SCORE_BINS - 1)] += 1;
  }
  const tallest = Math.max(...bins, 1);
  const bars = bins.map((number, bin) => {
    const [from, to] = [bin / SCORE_BINS, (bin + 1) / SCORE_BINS];
    const height = 40 * Math.sqrt(number / tallest);
    const title = svg("title", {}, `${twoDecimals(from)} to ${twoDecimals(to)}: ${number}`);
    const shape = { x: width * from, y: 42 - height, width: width / SCORE_BINS - 1, height };
    return svg("rect", { ...shape, class: to > threshold ? "flag" : "pass" }, title);
  });
  const labels = [0, 0.5, 1].map((score) =>
    svg("text", { x: 3 + (width - 6) * score, y: 54, "text-anchor": "middle" }, String(score)),
  );
  const axes = svg("path", { d: `M0 42.5H${width}M${width * (threshold ?? 0)} 0V45`, class: "axis" });
  return svg("svg", { width, height: 56, role: "img", "aria-label": "Scores" }, bars, axes, labels);
}

const DEVIATIONS_BY_SITE = grouped(DATA.deviations, (deviation) => [deviation.site]);

function showSites() {
  const deviationLink = ({ key, text }) =>
    el(
      "div",
      {},
      countLink({ deviation: key }, (number) => `${text} (${studiesText(number)})`),
    );
  const rows = DATA.sites.map((site) => [
    countLink({ site: site.site }, (number) => [el("b", {}, site.site), el("small", {}, studiesText(number))]),
    scoreHistogram(BY_SITE.get(site.site)),
    twoDecimals(site.external_auroc),
    DEVIATIONS_BY_SITE.get(site.site)?.map(deviationLink) ?? muted("None"),
  ]);
  const method =
    "External AUROC is how well a site's passing studies can be told from the other sites' by their look: 0.5 is not " +
    "at all, and 1 is always. It changes no verdict.";
  const heads = ["Site", "Scores", "External AUROC", "Protocol deviations"];
  const box = el("div", { class: "box" }, table(heads, rows, "sites"), el("p", { class: "muted" }, method));
  fill(byId("sites"), el("h2", {}, "Sites"), box);
}
