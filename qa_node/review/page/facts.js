// What is known about one study: findings, notes, requirements, measurements, series, protocol and grades.

const GRADES = {
  protocol: "How far the protocol or the modality is from the expected one",
  anatomy: "How far the anatomy is from the expected one",
  orientation: "How far the orientation or the field of view is from the expected one",
  extent: "How much of the image is affected: 1 is a part, and 2 is all of it",
};

function studyFacts(study) {
  const byCode = (items) => [...grouped(items, (item) => [item.code]).values()];
  const findings = byCode(study.findings).map((items) => statement(study, items, study.verdict));
  const notes = byCode(study.notes).map((items) => statement(study, items, items[0].measurement ? "minor" : ""));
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
  const show = () => shownRepair() || toggleRepair();
  const next = DATA.served ? linkButton("Show the repair", show) : "qa-node review shows the repair.";
  return el("p", { class: "remark", id: "repair-remark" }, `It can probably be repaired (${kinds}). `, next);
}

// The ids of other studies in the text become links.
function withLinks(text) {
  const parts = text.split(/\b([a-z][0-9a-f]{15}(?:_left|_right)?)\b/);
  return parts.map((part) => (STUDY_BY_ID.has(part) ? studyLink(STUDY_BY_ID.get(part)) : part));
}

const sentencesOf = (item) => item.message.split(/(?<=\.) (?=[A-Z])/);

// The findings or the notes of one code. There may be one for each side and phase, so what they all say is said once.
function statement(study, items, kind) {
  const [first] = items;
  const common = sentencesOf(first).filter((sentence) => items.every((item) => sentencesOf(item).includes(sentence)));
  // The viewer puts a button here.
  const showSlot = (item) =>
    el("span", { class: "show-finding", "data-index": [...study.findings, ...study.notes].indexOf(item) });
  const line = (item) => {
    const own = sentencesOf(item).filter((sentence) => !common.includes(sentence));
    return el("li", {}, showSlot(item), item.side && el("b", {}, `${words(item.side)}. `), withLinks(own.join(" ")));
  };
  const isSingle = items.length === 1;
  const action = first.code === "duplicate" ? linkButton("Compare the copies", () => showCopiesOf(study)) : null;
  return el(
    "div",
    { class: `statement ${kind}` },
    isSingle && showSlot(first),
    el("b", {}, words(first.code), isSingle && first.side && ` (${first.side})`),
    el("div", {}, withLinks(common.join(" ")), " ", action),
    !isSingle && el("ul", {}, items.map(line)),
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
