// The keyboard. A key decides only about a study that the user is looking at, and never while the user types.

const MOVING_KEYS = {
  arrowright: () => moveBy(1),
  arrowleft: () => moveBy(-1),
  j: () => moveBy(1),
  k: () => moveBy(-1),
};
const DECIDING_KEYS = {
  a: () => decide("accept"),
  r: () => decide("reject"),
  u: undo,
  n: startNote,
};

function isInView(node) {
  const { top, bottom } = node.getBoundingClientRect();
  const middle = (top + bottom) / 2;
  return middle > 0 && middle < innerHeight;
}

// Enter leaves a control, and so does Esc in the open study. Every other key belongs to the control.
function actionInControl(key) {
  if (openedStudy) return key === "enter" || key === "escape" ? () => byId("study").focus() : null;
  return key === "enter" && document.activeElement.closest("#filters") ? focusCurrentCard : null;
}

function actionInStudy(key) {
  if (key === "escape") return closeStudy;
  return MOVING_KEYS[key] ?? DECIDING_KEYS[key] ?? (DATA.served ? viewerAction(key) : null);
}

function actionInGallery(key) {
  const focused = document.activeElement;
  const isOnOtherControl = focused.matches("button:not(.card), a, summary");
  if (!currentStudy()) return null;
  if (key === "enter") return isOnOtherControl ? null : () => openStudy(currentStudy());
  if (!DECIDING_KEYS[key]) return MOVING_KEYS[key];
  // If the current card is out of sight, or the user is busy elsewhere, the first press only shows the card.
  return isInView(currentCard()) && !isOnOtherControl ? DECIDING_KEYS[key] : focusCurrentCard;
}

function actionFor(key) {
  if (byId("question").open) return null;
  if (place.view === "summary") return key === "escape" ? () => goTo({ ...place, view: "" }) : null;
  if (document.activeElement.matches("input, select")) return actionInControl(key);
  return openedStudy ? actionInStudy(key) : actionInGallery(key);
}

function onKey(event) {
  const key = event.key?.toLowerCase();
  const action = !(event.ctrlKey || event.metaKey || event.altKey || event.isComposing) && actionFor(key);
  if (!action) return;
  event.preventDefault();
  // A key that is held down must not decide about one study after another.
  if (!(event.repeat && key in DECIDING_KEYS)) action();
}
