// The printable record for an audit file: data, model, settings, thresholds and decisions.

function summarySection(heading, heads, rows) {
  return [el("h3", {}, heading), rows.length ? table(heads, rows) : el("p", {}, "None.")];
}

const idText = (text) => el("span", { class: "id" }, text);

function dataAndSettings() {
  const settingText = (value) => (value === null || value.length === 0 ? "none" : JSON.stringify(value));
  const limited = Object.entries(DATA.measurements).filter(([, { limit }]) => limit);
  return [
    summarySection("Data and model", null, [
      ["Studies", count(STUDIES.length)],
      ...Object.entries(VERDICTS).map(([verdict, label]) => [label, count(matching({ verdict }).length)]),
      ["Digest of the data", idText(DATA.digest)],
      ["Model", `${DATA.model.name}, on ${DATA.model.device}`],
      ["Digest of the model", idText(DATA.model.digest)],
    ]),
    summarySection("Settings and thresholds", null, [
      ...Object.entries(DATA.settings).map(([name, value]) => [words(name), settingText(value)]),
      ...limited.map(([, { title, unit, limit_text }]) => [unit ? `${title} (${unit})` : title, limit_text]),
    ]),
    DATA.remarks.map((remark) => el("p", {}, remark)),
  ];
}

function cohortSummary() {
  const siteRow = (site) => [
    site.site,
    ...[site.studies, site.pass, site.flag, site.not_assessed].map(count),
    twoDecimals(site.external_auroc),
    (DEVIATIONS_BY_SITE.get(site.site) ?? [])
      .map(({ text, studies }) => `${text} (${studiesText(studies.length)})`)
      .join("; "),
  ];
  const copyText = (study) => (isSetAside(study) ? `${study.id} (set aside)` : study.id);
  const siteHeads = ["Site", "Studies", ...Object.values(VERDICTS), "External AUROC", "Protocol deviations"];
  const findingRows = FILTERS.finding.options.map(([finding, label]) => [label, count(matching({ finding }).length)]);
  const copyRows = COPY_SETS.map((copies) => [idText(copies.map(copyText).join(", "))]);
  const leakRow = (leak) => [leak.studies.join(", "), leak.splits.join(", "), words(leak.cause)];
  return [
    summarySection("Sites", siteHeads, DATA.sites.map(siteRow)),
    DATA.trends.length > 0 &&
      summarySection(
        "Lasting shifts",
        null,
        DATA.trends.map((trend) => [scannerName(trend), trend.text]),
      ),
    summarySection("Findings", null, findingRows),
    summarySection("Duplicates", null, copyRows),
    DATA.leaks.length > 0 && summarySection("Leaks", null, DATA.leaks.map(leakRow)),
  ];
}

function reviewSummary() {
  const studyRow = (study) => [
    [idText(study.id), el("small", {}, study.site)],
    [VERDICTS[study.verdict], el("small", {}, codesOf(study.findings).map(words).join(", "))],
    standingOf(study),
    el(
      "ul",
      { class: "history" },
      rowsInEffect(study).map((row) => decisionLine(study, row)),
    ),
  ];
  const listed = STUDIES.filter((study) => study.verdict !== "pass" || rowsInEffect(study).length);
  const tally = FILTERS.decision.options
    .map(([decision, label]) => [label, matching({ decision }).length, decision])
    .filter(([, number, decision]) => decision === "due" || (number && decision !== "none"));
  const heads = ["Study", "Verdict", "Standing", "Decisions and notes"];
  return [
    summarySection(
      "Decisions",
      null,
      tally.map(([label, number]) => [label, count(number)]),
    ),
    summarySection("Studies that did not pass, or were reviewed", heads, listed.map(studyRow)),
  ];
}

let scrollBeforeSummary = 0;

function openSummary() {
  scrollBeforeSummary = scrollY;
  goTo({ ...place, view: "summary" });
  scrollTo(0, 0);
}

function closeSummary() {
  goTo({ ...place, view: "" });
  scrollTo(0, scrollBeforeSummary);
}

function showSummary() {
  const actions = [button("Print", () => print(), { class: "primary" }), button("Back", closeSummary)];
  const when = `Results of ${DATA.made}, and decisions as of ${localTime(Date.now())}.`;
  fill(
    byId("summary"),
    el("div", { class: "actions" }, actions),
    el("h2", {}, "Quality audit of a breast DCE-MRI data set"),
    el("p", {}, `qa-node ${DATA.version}. ${when} Technical quality assurance, not diagnosis.`),
    dataAndSettings(),
    cohortSummary(),
    reviewSummary(),
    el("p", { class: "signature" }, "Reviewer, date and signature"),
  );
}
