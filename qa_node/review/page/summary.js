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
      ...Object.entries(VERDICTS).map(([verdict, label]) => [label, count(sizeOf(BY_VERDICT, verdict))]),
      ["Digest of the data", idText(DATA.digest)],
      ["Model", `${DATA.model.name}, on ${DATA.model.device}`],
      ["Digest of the model", idText(DATA.model.digest)],
    ]),
    summarySection("Settings and thresholds", null, [
      ...Object.entries(DATA.settings).map(([name, value]) => [words(name), settingText(value)]),
      ...limited.map(([name, { title, unit }]) => [unit ? `${title} (${unit})` : title, limitText(name)]),
    ]),
    DATA.remarks.map((remark) => el("p", {}, remark)),
  ];
}

function cohortSummary() {
  const siteRow = (site) => [
    site.site,
    ...[site.studies, site.pass, site.flag, site.not_assessed].map(count),
    twoDecimals(site.external_auroc),
    (DEVIATIONS_BY_SITE.get(site.site) ?? []).map(deviationText).join("; "),
  ];
  const copyText = (study) => (copyStatusOf(study) === "accept" ? `${study.id} (chosen)` : study.id);
  const leakRow = (leak) => [leak.studies.join(", "), leak.splits.join(", "), words(leak.cause)];
  return [
    summarySection(
      "Sites",
      ["Site", "Studies", ...Object.values(VERDICTS), "External AUROC", "Protocol deviations"],
      DATA.sites.map(siteRow),
    ),
    summarySection(
      "Findings",
      null,
      [...BY_FINDING].map(([code, studies]) => [words(code), count(studies.length)]),
    ),
    summarySection(
      "Duplicates",
      null,
      COPY_SETS.map((copies) => [idText(copies.map(copyText).join(", "))]),
    ),
    DATA.leaks.length > 0 && summarySection("Leaks", null, DATA.leaks.map(leakRow)),
  ];
}

function reviewSummary() {
  const listed = STUDIES.filter((study) => study.verdict !== "pass" || historyOf(study).length);
  const byStatus = grouped(listed, (study) => [statusOf(study)]);
  const studyRow = (study) => [
    idText(study.id),
    study.site,
    VERDICTS[study.verdict],
    codesOf(study.findings).map(words).join(", "),
    STATUSES[statusOf(study)],
    opinionsOn(study).map((each) =>
      el("div", {}, `${reviewerText(each)}, ${each.decided_at.slice(0, 10)}: ${decisionText(each)}`),
    ),
    [...currentNotes(historyOf(study)).values()].join("; "),
  ];
  const heads = ["Study", "Site", "Verdict", "Findings", "Decision", "By", "Note"];
  const tally = Object.keys(STATUSES).filter((status) => byStatus.has(status));
  return [
    summarySection(
      "Decisions",
      null,
      tally.map((status) => [STATUSES[status], count(sizeOf(byStatus, status))]),
    ),
    summarySection("Studies that did not pass, or were reviewed", heads, listed.map(studyRow)),
  ];
}

function showSummary() {
  const back = button("Back", () => goTo({ ...place, view: "" }));
  fill(
    byId("summary"),
    el(
      "div",
      { class: "actions" },
      button("Print", () => print(), { class: "primary" }),
      back,
    ),
    el("h2", {}, "Quality audit of a breast DCE-MRI data set"),
    el("p", {}, `Written by qa-node ${DATA.version} on ${DATA.made}. Technical quality assurance, not diagnosis.`),
    dataAndSettings(),
    cohortSummary(),
    reviewSummary(),
    el("p", { class: "signature" }, "Reviewer, date and signature"),
  );
}
