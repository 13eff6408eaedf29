// One study: its pictures, findings and series, and the decision.

const USED = new Set(["pre", "post", "dynamic"]);

function openAt(index) {
  if (!byId("study").open) byId("study").showModal();
  moveTo(index);
}

function openStudy(study) {
  if (!gallery.shown.includes(study)) showOnly({});
  openAt(gallery.shown.indexOf(study));
}

function pictures(study) {
  const figures = DATA.panels.map((name, index) => {
    const absent = el("div", { class: "panel empty" }, el("span", {}, "Only a subtraction was supplied."));
    const faint = index === 4 && study.verdict === "pass" ? " (below the threshold)" : "";
    return el("figure", {}, index < 2 && !study.pair ? absent : panel(study, index), el("figcaption", {}, name + faint));
  });
  return el("div", { class: "pictures" }, figures);
}

function statement({ code, side, message }, kind) {
  const linked = message.split(/(s[0-9a-f]{15}(?:_left|_right)?)/).map((part) => {
    const other = BY_ID.get(part);
    return other ? el("button", { class: "link id", click: () => openStudy(other) }, part) : part;
  });
  return el("p", { class: `statement ${kind}` }, el("b", {}, words(code), side ? ` (${side})` : "", ". "), linked);
}

function breastTable(study) {
  const rows = study.breasts.map((breast) => [
    words(breast.side ?? "unknown side"),
    fixed(breast.score),
    breast.p_value?.toPrecision(2) ?? "–",
    ...Object.values(breast.grades).map((grade) => grade ?? "–"),
    CATEGORIES[breast.category] ?? "Undetermined",
  ]);
  return table(["Breast", "Score", "p", "Protocol", "Anatomy", "Orientation", "Extent", "Category"], rows);
}

function seriesTable(study) {
  const rows = study.series.map(([number, description, role, volumes, slices, reason]) => [
    number ?? "",
    description,
    el(USED.has(role) ? "b" : "span", {}, words(role)),
    volumes ? `${volumes}\u00a0×\u00a0${slices}` : "",
    reason,
  ]);
  return table(["No.", "Description", "Role", "Slices", "Why"], rows);
}

function decisionBar(study) {
  const choice = (decision, key, label) => {
    const pressed = String(decision !== "" && decision === decisionOf(study));
    return el("button", { class: decision, "aria-pressed": pressed, click: () => decide(decision) }, el("kbd", {}, key), label);
  };
  const input = (event) => record(study, { note: event.target.value });
  const note = el("input", { id: "note", value: noteOf(study), maxlength: 500, "aria-label": "Note", input });
  note.placeholder = "Note (N), with no patient's name";
  return el("div", { class: "decision" }, choice("accept", "A", "Accept"), choice("reject", "R", "Reject"), choice("", "U", "Undo"), note);
}

function showStudy() {
  const { shown, cursor } = gallery;
  const study = shown[cursor];
  const step = (label, name, by) =>
    el("button", { "aria-label": name, disabled: !shown[cursor + by], click: () => moveTo(cursor + by) }, label);
  const protocol = Object.keys(DATA.parameters)
    .filter((name) => name in study.protocol)
    .map((name) => el("span", {}, el("small", {}, DATA.parameters[name][0]), parameterText(name, study.protocol[name])));
  const where = el("small", {}, "Paths may hold names, so they are left out here. Find this id in results.csv.");
  fill(
    byId("study"),
    el(
      "div",
      { class: "title" },
      badge(study.verdict),
      el("h2", { id: "study-title", class: "id" }, study.id),
      el("span", { class: "muted grow" }, study.site),
      el("span", { class: "muted" }, `${count(cursor + 1)} of ${count(shown.length)}`),
      step("←", "Previous study", -1),
      step("→", "Next study", 1),
      el("button", { click: () => byId("study").close() }, "Close"),
    ),
    study.picture && pictures(study),
    decisionBar(study),
    isStale(study) && el("p", { class: "remark" }, "Its images have changed since it was reviewed. Decide again."),
    el(
      "div",
      { class: "columns even" },
      el(
        "div",
        {},
        el("h3", {}, "Findings"),
        study.findings.length ? study.findings.map((each) => statement(each, study.verdict)) : el("p", {}, "None."),
        study.notes.map((each) => statement(each, "")),
        study.breasts.length > 0 && breastTable(study),
      ),
      el("div", {}, el("h3", {}, "Series"), seriesTable(study), el("div", { class: "facts" }, protocol), where),
    ),
  );
  byId("study").focus();
}
