// What is known about one study: findings, notes, requirements, measurements, series, protocol and grades.

const GRADES = {
  protocol: "How far the protocol or the modality is from the expected one",
  anatomy: "How far the anatomy is from the expected one",
  orientation: "How far the orientation or the field of view is from the expected one",
  extent: "How much of the image is affected: 1 is a part, and 2 is all of it",
};

function studyFacts(study) {
  const findings = study.findings.map((finding) => statement(finding, study.verdict));
  const notes = study.notes.map((note) => statement(note, note.measurement ? "minor" : ""));
  return [
    el("h3", {}, "Findings"),
    findings.length ? findings : el("p", {}, "None."),
    repairRemark(study),
    notes.length > 0 && [el("h3", {}, "Notes", el("small", {}, "they change no verdict")), notes],
    requirementTable(study),
    measurementList(study),
    study.series.length > 0 && [el("h3", {}, "Series"), seriesTable(study)],
    protocolList(study),
    study.breasts.length > 0 && gradeTable(study),
    el("h3", {}, "Source"),
    sourceList(study),
  ];
}

function repairRemark({ repairable }) {
  if (!repairable.length) return null;
  const kinds = repairable.map((kind) => words(kind).toLowerCase()).join(", ");
  const next = DATA.served ? linkButton("Show the repair", toggleRepair) : "qa-node review shows the repair.";
  return el("p", { class: "remark", id: "repair-remark" }, `It can probably be repaired (${kinds}). `, next);
}

// A finding or a note. The ids of other studies in its message become links.
function statement(item, kind) {
  const where = [item.side, item.phase].filter(Boolean).join(", ");
  const message = item.message.split(/\b([a-z][0-9a-f]{15}(?:_left|_right)?)\b/);
  const linked = message.map((part) => (STUDY_BY_ID.has(part) ? studyLink(STUDY_BY_ID.get(part)) : part));
  const action = item.code === "duplicate" ? linkButton("Compare the copies", () => showCopiesOf(openedStudy)) : null;
  return el(
    "div",
    { class: `statement ${kind}` },
    el("b", {}, words(item.code), where && ` (${where})`),
    el("span", { class: "show-finding" }), // the viewer puts a button here
    el("div", {}, linked, " ", action),
  );
}

function requirementTable(study) {
  if (!study.requirements.length) return null;
  const rows = study.requirements.map(({ title, required, measured, met }) => {
    const [kind, text] = met === null ? ["", "Unknown"] : met ? ["pass", "Met"] : ["flag", "Not met"];
    return [title, required, measured, el("span", { class: `badge ${kind}` }, text)];
  });
  const heading = el("h3", {}, "Protocol requirements", el("small", {}, "unknown: the headers do not tell"));
  return [heading, table(["", "Required", "Measured", ""], rows, "requirements")];
}

function gradeTable(study) {
  const row = (label, explanation, cellOf) => [[label, el("small", {}, explanation)], ...breastsOf(study).map(cellOf)];
  const pValue = "The share of normal patients who look at least as unusual";
  const category = "From the sum of the grades: 0 is in distribution, 1 to 2 near, 3 to 4 medium-far, and more is far";
  const hasPValue = study.breasts.some((breast) => breast.p_value !== null);
  const rows = [
    row("Score", "From 0 to 1. A breast with a finding scores 0.5 or more", (breast) => twoDecimals(breast.score)),
    hasPValue && row("p", pValue, (breast) => breast.p_value?.toPrecision(2) ?? "–"),
    ...Object.entries(GRADES).map(([name, text]) => row(words(name), text, (breast) => breast.grades[name] ?? "–")),
    row("Category", category, (breast) => CATEGORIES[breast.category] ?? "Undetermined"),
  ];
  const heads = ["", ...breastsOf(study).map((breast) => words(breast.side ?? "unknown side"))];
  return [
    el("h3", {}, "Grades", el("small", {}, "each from 0 (as expected) to 2")),
    table(heads, rows.filter(Boolean), "grades"),
  ];
}

function seriesTable(study) {
  const rows = study.series.map((series) => [
    el(series.is_used ? "b" : "span", {}, words(series.role)),
    series.number ?? "",
    [series.description, el("small", {}, series.reason)],
    series.volumes ? `${series.volumes} × ${series.slices ?? "?"}` : "",
  ]);
  return table(["Role", "No.", "Description, and why", term("Size", "Volumes × slices")], rows, "series");
}

function protocolList(study) {
  const facts = Object.entries(study.protocol).map(([label, text]) => el("span", {}, el("small", {}, label), text));
  return facts.length > 0 && [el("h3", {}, "Protocol"), el("div", { class: "facts" }, facts)];
}

function sourceList(study) {
  if (!DATA.served)
    return el("p", { class: "muted" }, "Paths may hold names, so they are left out here. Find this id in results.csv.");
  const line = (label, text) => text && el("p", {}, el("small", {}, label), el("span", { class: "id" }, text));
  return el("div", { class: "source" }, line("Folder or file", study.source), line("Study UID", study.study_uid));
}
