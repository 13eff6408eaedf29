// The keyboard. A key decides only about a study that the user is looking at, and never while the user types.

const STEPS = { arrowright: 1, j: 1, arrowleft: -1, k: -1 };
const DECIDING_KEYS = { a: accept, r: reject, u: undo, n: startNote };

function studyAction(key) {
  if (key in STEPS) return () => moveBy(STEPS[key]);
  return key in DECIDING_KEYS && (() => DECIDING_KEYS[key](currentStudy()));
}

// Only the note takes text. So the keys go on working while one of the viewer's controls has the focus.
function actionInStudy(key) {
  if (document.activeElement === byId("note"))
    return ["enter", "escape"].includes(key) && (() => byId("study").focus());
  return key === "escape" ? closeStudy : studyAction(key) || (DATA.served && viewerAction(key));
}

function isInSight(node) {
  const { top, bottom } = node.getBoundingClientRect();
  return top + bottom > 0 && top + bottom < 2 * innerHeight;
}

function actionInGallery(key) {
  const focused = document.activeElement;
  if (focused.matches("input, select")) return key === "enter" && focused.closest("#filters") && focusCurrentCard;
  // After a click on "Keep this one", it is that choice which the user wants to undo.
  if (key === "u" && focused.matches(".copy .actions button") && isInSight(focused))
    return () => undo(STUDY_BY_ID.get(focused.closest(".copy").dataset.id));
  if (!currentStudy()) return null;
  const isAtCard = isInSight(currentCard()) && !focused.matches("button:not(.card), summary");
  if (key === "enter") return isAtCard && (() => openStudy(currentStudy()));
  // If the current card is out of sight, or the user is busy elsewhere, the first press only shows the card.
  return key in DECIDING_KEYS && !isAtCard ? focusCurrentCard : studyAction(key);
}

function actionFor(key) {
  if (place.view === "summary") return key === "escape" && closeSummary;
  return openedStudy ? actionInStudy(key) : actionInGallery(key);
}
