// What the keys A, R, U and N and their buttons do, and the part of an open study that shows its review.
// Each acts on the study on the screen, and none moves on to another.

const sidesOf = (study) => (study.breasts.length ? study.breasts.map((breast) => breast.side) : [null]);
const onBreast = (study, side, test) => newestDecision(study, side ? ["", side] : ["", "left", "right"], test);
const ownChoice = (study, side) => onBreast(study, side, isOwn)?.decision;
const shownRepair = () => DATA.served && viewer.series?.sound_sides;

// The row that gives these sides a decision, in a list. That is empty if the reviewer has just decided so.
function rowsFor(study, decision, sides, isSettling = false) {
  const ownNewest = (side) => [onBreast(study, side)].find((each) => each && isOwn(each));
  const changed = sides.filter((side) => isSettling || ownNewest(side)?.decision !== decision);
  if (!changed.length) return [];
  const applies_to = changed.length < sidesOf(study).length ? changed[0] : "";
  // A reviewer who has settled a disagreement can change the decision without opening it again.
  const settles = isSettling || changed.every((side) => ownNewest(side)?.settles === true);
  return [{ study, decision, applies_to, settles }];
}

// To accept a study leaves out a single breast that the reviewer has rejected.
function sidesToAccept(study) {
  const sides = sidesOf(study).filter((side) => ownChoice(study, side) !== "reject");
  return sides.length ? sides : sidesOf(study);
}

function tell(study, text) {
  byId("last-action").textContent = byId("last-card-action").textContent = `${study.id}: ${text}.`;
}

function decide(study, rows) {
  saveNote();
  if (rows.length) record(rows);
  const own = rows.filter((row) => row.study === study);
  tell(study, own.map(decisionText).join(". ") || "You have decided that already");
}

// It accepts what the viewer shows: the images as they are, or those of `sides` that pass after the repair.
function accept(study, sides = sidesToAccept(study), isSettling = false) {
  if (openedStudy && byId("accept").disabled) return;
  const sound = shownRepair();
  if (!sound) {
    const repaired = sidesOf(study).find((side, at) => !sides.includes(side) && opinionsOn(study)[at] === "repair");
    if (repaired) return tell(study, `Not accepted as it is: the repair of the ${repaired} breast changes both`);
    return decide(study, rowsFor(study, "accept", sides, isSettling));
  }
  const faulty = sidesOf(study).filter((side) => side && !sound.includes(side));
  const passing = sides.filter((side) => !faulty.includes(side));
  if (!passing.length) return tell(study, `Not accepted: the ${sides[0]} breast does not pass after the repair`);
  decide(study, [...rowsFor(study, "reject", faulty, isSettling), ...rowsFor(study, "repair", passing, isSettling)]);
}

function reject(study, sides = sidesOf(study), isSettling = false) {
  decide(study, rowsFor(study, "reject", sides, isSettling));
}

// Accepts one of several duplicates, and sets the others aside. The newest choice counts, whoever made it.
function chooseCopy(study) {
  const choice = copiesOf(study).map((copy) => {
    return { study: copy, decision: copy === study ? "accept" : "reject", applies_to: "duplicate", settles: true };
  });
  const sides = sidesToAccept(study).filter((side) => ownChoice(study, side) !== "repair");
  decide(study, [...rowsFor(study, "accept", sides), ...choice]);
}

// Reverts the reviewer's last action on this study. The choice of a copy has rows on the other copies too.
function undo(study) {
  saveNote();
  const last = rowsInEffect(study).findLast(isOwn);
  if (!last) return tell(study, "You have nothing to undo here");
  const isOfAction = (each) => isOwn(each) && each.decided_at === last.decided_at;
  const studies = copiesOf(study).filter((copy) => historyOf(copy).some(isOfAction));
  record(studies.map((copy) => ({ study: copy, decision: "revert", applies_to: last.decided_at })));
  tell(study, `Undid “${decisionText(last)}”`);
}

function startNote(study) {
  openStudy(study);
  byId("note").focus();
  byId("note").selectionStart = byId("note").value.length;
}

function storedNote(study) {
  const note = rowsInEffect(study).findLast((each) => isOwn(each) && (each.note || !each.decision))?.note ?? "";
  return note === WITHHELD ? "" : note;
}

let isNoteEdited = false;

function saveNote() {
  if (!isNoteEdited) return;
  isNoteEdited = false;
  const note = byId("note").value.trim();
  if (note !== storedNote(openedStudy)) record([{ study: openedStudy, note }]);
}

// The button of one breast rejects it, or accepts it again.
const choiceFor = (study, side) => (ownChoice(study, side) === "reject" ? "accept" : "reject");

function listenToDecisions() {
  const onClick = (id, action) => byId(id).addEventListener("click", () => action(openedStudy));
  for (const [id, action] of Object.entries({ accept, reject, undo })) onClick(id, action);
  for (const side of ["right", "left"]) {
    onClick(side, (study) => ({ accept, reject })[choiceFor(study, side)](study, [side]));
  }
  byId("note").addEventListener("input", () => (isNoteEdited = true));
  // Saving a note adds to the history, which moves what lies below it. So that waits until a click has ended.
  for (const kind of ["click", "keyup"])
    addEventListener(kind, () => document.activeElement !== byId("note") && saveNote());
  for (const kind of ["blur", "pagehide"]) addEventListener(kind, saveNote);
}

// The buttons and the note stay the same elements, so that no click is lost and the focus stays.
function showDecisionControls(study) {
  const choices = sidesOf(study).map((side) => ownChoice(study, side));
  const acceptance = shownRepair() ? "repair" : "accept";
  const label = shownRepair() ? "Use the repair" : study.repairable.length ? "Accept as it is" : "Accept";
  patch(byId("accept").lastChild, label);
  byId("accept").disabled = Boolean(DATA.served && viewer.isRepairing);
  byId("accept").ariaPressed = choices.includes(acceptance);
  byId("reject").ariaPressed = choices.every((choice) => choice === "reject");
  for (const side of ["right", "left"]) {
    patch(byId(side), `${words(choiceFor(study, side))} ${side} breast`);
    byId(side).hidden = study.breasts.length < 2;
  }
  if (!isNoteEdited && byId("note").value.trim() !== storedNote(study)) byId("note").value = storedNote(study);
}

function disagreement(study) {
  const sides = sidesOf(study).filter((side, index) => opinionsOn(study)[index] === "disputed");
  const applies_to = sides.length < sidesOf(study).length ? sides[0] : "";
  const settle = (label, action) =>
    button(label, () => action(study, sides, true), { class: `once toned ${action.name}`, "data-side": applies_to });
  const text = `The reviewers disagree${applies_to ? ` about the ${applies_to} breast` : ""}.`;
  const asItIs = study.repairable.length ? "Settle as accepted, unrepaired" : "Settle as accepted";
  const acceptance = settle(shownRepair() ? "Settle with the repair" : asItIs, accept);
  const buttons = el("div", { class: "actions" }, acceptance, settle("Settle as rejected", reject));
  return sides.length > 0 && el("div", { class: "remark disputed" }, text, buttons);
}

// Who did what and when, with the note.
function decisionLine(study, row) {
  const what = el("span", { class: `toned ${row.decision}` }, decisionText(row));
  const remark = revertOf(row) ? " (undone)" : row.decision && isOfOtherImages(row, study) && " (of other images)";
  const line = [el("b", {}, row.reviewer || "Unnamed reviewer"), ": ", what, row.note && [" ", el("q", {}, row.note)]];
  return el(
    "li",
    {},
    el("time", {}, localTime(row.decided_at)),
    revertOf(row) ? el("s", {}, line) : line,
    muted(remark),
  );
}

function showReview(study) {
  showDecisionControls(study);
  patch(byId("study-standing"), standingOf(study));
  const lapsed = el("p", { class: "remark lapsed" }, "Its images have changed since it was reviewed. Decide again.");
  const history = actionsOn(study).map((row) => decisionLine(study, row));
  patch(
    byId("study-review"),
    disagreement(study),
    statusOf(study) === "lapsed" && lapsed,
    history.length > 0 && [el("h3", {}, "Review"), el("ul", { class: "history" }, history.toReversed())],
  );
}
