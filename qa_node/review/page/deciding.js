// What the keys A, R, U and N and their buttons do, and the part of an open study that shows its review.

// The decision that was just made. A decision moves on to the next study, yet U and N must still act on it.
let lastDecision = null;

function forgetLastDecision() {
  lastDecision = null;
  fill(byId("last-decision"));
}

// Accepts or rejects the current study, and moves on. With a `side`, it decides about that breast, and stays.
function decide(decision, side = "") {
  const study = currentStudy();
  record(study, { decision, applies_to: side });
  if (!side) moveBy(1);
  lastDecision = { study, side };
  const text = decisionText({ decision, applies_to: side });
  fill(byId("last-decision"), study === currentStudy() ? `${text}.` : `${text} before this one.`);
}

// Takes back the decision that was just made, or else all of the reviewer's own decisions on the current study.
function undo() {
  const study = lastDecision?.study ?? currentStudy();
  const subjects = lastDecision ? [lastDecision.side] : ["", "left", "right"];
  const own = subjects.filter((appliesTo) => ownDecision(study, appliesTo));
  for (const applies_to of own) record(study, { decision: "undo", applies_to });
  moveTo(study);
  fill(byId("last-decision"), own.length ? "Taken back." : "You have no decision here to take back.");
}

function startNote() {
  openStudy(lastDecision?.study ?? currentStudy());
  const input = byId("note");
  input.focus();
  input.setSelectionRange(input.value.length, input.value.length);
}

let noteAsStored = ""; // what the field held before the user typed

function showNote(study) {
  byId("note").value = currentNotes(historyOf(study)).get(reviewer) ?? "";
  noteAsStored = byId("note").value;
}

function saveNote() {
  const note = byId("note").value.trim();
  if (!openedStudy || note === noteAsStored.trim()) return;
  noteAsStored = note;
  record(openedStudy, { note });
}

// A button of the open study. It gives the focus back, so that Enter or the space bar does not press it again.
function decisionButton(label, action, attributes = {}) {
  const click = () => {
    byId("study").focus();
    action();
  };
  return button(label, click, { ...attributes, class: `once ${attributes.class ?? ""}` });
}

function decisionButtons(study) {
  const choice = (label, decision, side, title) => {
    const own = historyOf(study).filter((each) => each.reviewer === reviewer);
    const sides = side ? [side] : sidesOf(study);
    const pressed = sides.every((each) => breastStanding(own, study.fingerprint, each) === decision);
    const attributes = { class: decision, "aria-pressed": String(pressed), "aria-label": title, title };
    return decisionButton(label, () => decide(decision, side), attributes);
  };
  const oneBreast = (side) => {
    const buttons = [
      choice("✓", "accept", side, `Accept the ${side} breast`),
      choice("✕", "reject", side, `Reject the ${side} breast`),
    ];
    return el("span", { class: "one-breast" }, words(side), buttons);
  };
  return [
    choice([el("kbd", {}, "A"), "Accept"], "accept", "", "Accept"),
    choice([el("kbd", {}, "R"), "Reject"], "reject", "", "Reject"),
    decisionButton([el("kbd", {}, "U"), "Undo"], undo, { "aria-label": "Undo" }),
    study.breasts.length === 2 && breastsOf(study).map((breast) => oneBreast(breast.side)),
  ];
}

// For each breast on which the reviewers disagree: buttons that overrule the decisions so far.
function settleButtons(study) {
  const disputed = sidesOf(study).filter(
    (side) => breastStanding(historyOf(study), study.fingerprint, side) === "disputed",
  );
  if (!disputed.length) return null;
  const applies_to = disputed.length < study.breasts.length ? disputed[0] : "";
  const settle = (decision, label) =>
    decisionButton(label, () => record(study, { decision, applies_to, settles: true }), { class: decision });
  return el(
    "div",
    { class: "actions" },
    settle("accept", "Settle as accepted"),
    settle("reject", "Settle as rejected"),
  );
}

function reviewRemarks(study) {
  const remark = (kind, ...content) => el("div", { class: `remark ${kind}` }, content);
  const remarks = [];
  if (statusOf(study) === "lapsed") {
    const text = "Its images have changed since it was reviewed. Export leaves it out until you decide again.";
    remarks.push(remark("lapsed", text));
  }
  if (statusOf(study) === "disputed") {
    const text = "The reviewers disagree. Export leaves it out until that is settled.";
    const compare = copyStatusOf(study) === "disputed" && linkButton("Compare the copies", () => showCopiesOf(study));
    remarks.push(remark("disputed", text, opinionList(study), settleButtons(study), compare));
  }
  if (copyStatusOf(study) === "reject") {
    const takeBack = ownDecision(study, "duplicate") && linkButton("Take back", () => takeBackChoice(study));
    remarks.push(remark("", "Another copy of this scan was chosen. ", takeBack));
  }
  return remarks;
}

// All decisions on the study, the newest first.
function historyList(study) {
  if (!historyOf(study).length) return null;
  const item = (each) => {
    const lapsed = each.decision && !holdsFor(each, study.fingerprint) && muted(" (of other images)");
    return el("li", {}, el("time", {}, localTime(each.decided_at)), decisionLine(each, each.note), lapsed);
  };
  return [
    el("h3", {}, "Review", el("small", {}, STATUSES[statusOf(study)])),
    el("ul", { class: "history" }, historyOf(study).toReversed().map(item)),
  ];
}

function showReview(study) {
  fill(byId("decision-buttons"), decisionButtons(study));
  fill(byId("study-review"), reviewRemarks(study), historyList(study));
}
