// The record for an audit file: data, model, settings, thresholds and decisions.

function showSummary() {
  const section = (heading, heads, rows) => [el("h3", {}, heading), rows.length ? table(heads, rows) : el("p", {}, "None.")];
  const decided = grouped(STUDIES, (study) => [decisionOf(study)]);
  const open = STUDIES.filter((study) => study.verdict !== "pass" && !decisionOf(study));
  const listed = STUDIES.filter((study) => study.verdict !== "pass" || decisionOf(study) || noteOf(study));
  const setting = (value) => (value === null || value.length === 0 ? "none" : JSON.stringify(value));
  const tally = (site) => [site.studies, site.pass, site.flag, site.not_assessed].map(count);
  const close = () => document.body.classList.remove("summary");
  fill(
    byId("summary"),
    el("div", { class: "actions" }, el("button", { class: "primary", click: () => print() }, "Print"), el("button", { click: close }, "Back")),
    el("h2", {}, "Quality audit of a breast DCE-MRI data set"),
    el("p", {}, `Written by qa-node ${DATA.version} on ${DATA.made}. Technical quality assurance, not diagnosis.`),
    section("Data and model", null, [
      ["Studies", count(STUDIES.length)],
      ...Object.entries(VERDICTS).map(([verdict, label]) => [label, count(sizeOf(BY_VERDICT, verdict))]),
      ["Digest of the data", el("span", { class: "id" }, DATA.digest)],
      ["Model", `${DATA.model.name}, on ${DATA.model.device}`],
      ["Digest of the model", el("span", { class: "id" }, DATA.model.digest)],
    ]),
    section("Settings and thresholds", null, Object.entries(DATA.settings).map(([name, value]) => [words(name), setting(value)])),
    DATA.remarks.map((remark) => el("p", {}, remark)),
    section(
      "Sites",
      ["Site", "Studies", ...Object.values(VERDICTS), "External AUROC", "Protocol deviations"],
      DATA.sites.map((site) => [site.site, ...tally(site), fixed(site.external_auroc), site.deviations.map(deviationText).join("; ")]),
    ),
    section("Findings", null, [...BY_FINDING].map(([code, studies]) => [words(code), count(studies.length)])),
    section("Duplicates", null, DATA.duplicates.map((group) => [el("span", { class: "id" }, group.join(", "))])),
    DATA.leaks.length > 0 &&
      section("Leaks", null, DATA.leaks.map((leak) => [leak.studies.join(", "), leak.splits.join(", "), words(leak.cause)])),
    section("Decisions", null, [
      ["Accepted", count(sizeOf(decided, "accept"))],
      ["Rejected", count(sizeOf(decided, "reject"))],
      ["Did not pass, and undecided", count(open.length)],
    ]),
    section(
      "Studies that did not pass, or were reviewed",
      ["Study", "Site", "Verdict", "Findings", "Decision", "Day", "Note"],
      listed.map((study) => [
        el("span", { class: "id" }, study.id),
        study.site,
        VERDICTS[study.verdict],
        codesOf(study.findings).map(words).join(", "),
        DECIDED[decisionOf(study)],
        DECISIONS.get(study.id)?.decided_at.slice(0, 10) ?? "",
        noteOf(study),
      ]),
    ),
    el("p", { class: "signature" }, "Reviewer, date and signature"),
  );
}
