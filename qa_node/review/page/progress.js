// How far the review has come: the count in the header, the warning about unsaved decisions, and the disagreements.

function showProgress() {
  const byStatus = grouped(STUDIES, (study) => [statusOf(study)]);
  // A study that passed needs no review, unless its review has lapsed or is disputed.
  const due = STUDIES.filter((study) => study.verdict !== "pass" || ["lapsed", "disputed"].includes(statusOf(study)));
  const done = due.filter(isDecided).length;
  const others = STUDIES.filter(isDecided).length - done;
  const openPoints = [
    ["lapsed", "lapsed", "lapsed"],
    ["disputed", "disagreement", "disagreements"],
  ].map(([status, one, many]) => {
    const number = sizeOf(byStatus, status);
    return (
      number > 0 &&
      button(counted(number, one, many), () => showOnly({ decision: status }), { class: `chip ${status}` })
    );
  });
  const text = `Reviewed ${count(done)} of ${count(due.length)}${others ? `, and ${count(others)} that passed` : ""}`;
  fill(byId("progress"), el("span", {}, text), openPoints);
  for (const node of document.querySelectorAll(".unsaved")) {
    node.textContent = unsavedText();
    node.hidden = !node.textContent;
  }
}

// What the user must know about decisions that are not stored with the results. Empty if there are none.
function unsavedText() {
  const notSaved = (number) => `${counted(number, "change is", "changes are")} not saved`;
  const where = storageWorks
    ? "The browser keeps a copy."
    : "The browser cannot keep a copy, so do not close the page.";
  if (DATA.served) {
    if (!server.trouble) return "";
    const advice = `${notSaved(UNSAVED.size)}. ${where} Start qa-node review again, or export the decisions.`;
    return `${server.trouble} ${UNSAVED.size ? advice : ""}`;
  }
  const notExported = [...UNSAVED.values()].filter((each) => !each.exported).length;
  if (notExported) return `${notSaved(notExported)} with the results. ${where} Export the decisions when you are done.`;
  return UNSAVED.size
    ? "Exported. Give decisions.csv to qa-node with --decisions, or save it in the results folder."
    : "";
}

// The decisions in force on a study, one for each reviewer and subject.
function opinionsOn(study) {
  const subjects = [...sidesOf(study).map(bearingOn), ["duplicate"]];
  const all = subjects.flatMap((appliesTo) => opinions(historyOf(study), appliesTo));
  return [...new Set(all)].filter((each) => holdsFor(each, study.fingerprint));
}

// Who decided what, followed by a note.
function decisionLine(decision, note) {
  const what = el("span", { class: `toned ${decision.decision}` }, decisionText(decision));
  return [el("b", {}, reviewerText(decision)), ": ", what, note && [" ", el("q", {}, note)]];
}

function opinionList(study) {
  const notes = currentNotes(historyOf(study));
  return opinionsOn(study).map((each) => el("div", {}, decisionLine(each, notes.get(each.reviewer))));
}

function showDisagreements() {
  const disputed = STUDIES.filter((study) => statusOf(study) === "disputed");
  const findings = (study) => codesOf(study.findings).map(words).join(", ") || "None";
  const rows = disputed.map((study) => [studyLink(study), study.site, findings(study), opinionList(study)]);
  const heading = el("h2", {}, "Disagreements", el("small", {}, "export leaves these out until they are settled"));
  fill(
    byId("disagreements"),
    heading,
    el("div", { class: "box" }, table(["Study", "Site", "Findings", "Reviewers"], rows)),
  );
  byId("disagreements").hidden = disputed.length === 0;
}
