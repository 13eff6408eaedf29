// The decisions that the page knows, and the recording of new ones. Each has the columns of decisions.csv.
//
// What the decisions of several reviewers add up to is worked out in Python alone, and comes as `standings`.
// A new decision is "unsaved" until it is stored with the results. The served page sends it to the server at once.
// In the offline page, the user exports it. Meanwhile the browser keeps it.

const NO_FINGERPRINT = "none"; // in a decision on a study that has none yet, so that it lapses when the study gets one
const WITHHELD = "[withheld]"; // in place of each note, in the page that is shared
const HISTORIES = new Map(); // each study's decisions, oldest first, by its id
const SAVED_KEYS = new Set();
const UNSAVED = new Map(); // by keyOf()

let standings = DATA.standings; // by study id; see page_data.py
let reviewer = "";

const historyOf = (study) => HISTORIES.get(study.id) ?? [];
const isSamePerson = (a, b) => a.toLowerCase() === b.toLowerCase();
const isOwn = (decision) => isSamePerson(decision.reviewer, reviewer);
const isUnsaved = (decision) => decision !== undefined && UNSAVED.has(keyOf(decision));
const isOfOtherImages = (decision, study) => !["", study.fingerprint || NO_FINGERPRINT].includes(decision.fingerprint);

// The row with which its reviewer has undone a decision or a note, if any.
const revertOf = (row) =>
  historyOf(row).find((each) => each.applies_to === row.decided_at && isSamePerson(each.reviewer, row.reviewer));

const actionsOn = (study) => historyOf(study).filter((each) => each.decision !== "revert");
const rowsInEffect = (study) => actionsOn(study).filter((each) => !revertOf(each));

// The newest decision whose `applies_to` is in the list, and which passes `test`.
function newestDecision(study, appliesTo, test = () => true) {
  const fits = (each) => each.decision && appliesTo.includes(each.applies_to) && !isOfOtherImages(each, study);
  return rowsInEffect(study).findLast((each) => fits(each) && test(each));
}

// Whether Python's word on the study is out of date. In the offline page, an undo makes it hold again. The server may
// have got the action and not yet its undo, so the served page waits until both are saved.
function isPending(study) {
  if (DATA.served) return historyOf(study).some((each) => each.decision && isUnsaved(each));
  return actionsOn(study).some((each) => each.decision && isUnsaved(each) !== isUnsaved(revertOf(each)));
}

// "Rejected the left breast", for example.
function decisionText({ decision, applies_to, settles, note }) {
  if (!decision) return note ? "Wrote a note" : "Removed a note";
  if (applies_to === "duplicate") {
    return { accept: "Chose this copy", reject: "Chose another copy" }[decision] ?? "Took back the choice of a copy";
  }
  const verbs = {
    accept: "Accepted",
    repair: "Chose the repair of",
    reject: "Rejected",
    undo: "Took back a decision on",
  };
  const subject = applies_to ? `${applies_to} breast` : "study";
  return `${verbs[decision]} the ${subject}${settles ? ", which settles a disagreement" : ""}`;
}

function addToHistory(decision) {
  const others = historyOf(decision).filter((each) => keyOf(each) !== keyOf(decision));
  const oldestFirst = (a, b) => Date.parse(a.decided_at) - Date.parse(b.decided_at);
  HISTORIES.set(decision.id, [...others, decision].sort(oldestFirst));
}

// Takes in decisions that are stored with the results. The browser need not keep those any longer.
function addSavedDecisions(decisions) {
  for (const decision of decisions) {
    addToHistory(decision);
    SAVED_KEYS.add(keyOf(decision));
    UNSAVED.delete(keyOf(decision));
  }
  changeBrowserDecisions((all) => all.filter((each) => !SAVED_KEYS.has(keyOf(each))));
}

function addUnsavedDecisions(decisions) {
  for (const decision of decisions) {
    if (!STUDY_BY_ID.has(decision.id) || SAVED_KEYS.has(keyOf(decision))) continue;
    addToHistory(decision);
    UNSAVED.set(keyOf(decision), decision);
  }
}

let lastRecordMs = 0;

// Records one action of the reviewer. Each row has `study`, and may have `decision`, `applies_to`, `note` and
// `settles`. The rows share one time, by which Undo knows them.
function record(rows) {
  // It must be the newest in each history, even if another reviewer's clock is ahead.
  const newestMs = rows.map(({ study }) => Date.parse(historyOf(study).at(-1)?.decided_at) || 0);
  lastRecordMs = Math.max(Date.now(), Math.max(lastRecordMs, ...newestMs) + 1);
  const common = { decision: "", applies_to: "", note: "", settles: false, reviewer };
  const decisions = rows.map(({ study, ...fields }) => ({
    id: study.id,
    fingerprint: study.fingerprint || NO_FINGERPRINT,
    decided_at: new Date(lastRecordMs).toISOString(),
    ...common,
    ...fields,
  }));
  addUnsavedDecisions(decisions);
  changeBrowserDecisions((all) => [...all, ...decisions]);
  if (DATA.served) synchronise();
  showDecisions();
}

// Shows again all that depends on the decisions.
function showDecisions() {
  showProgress();
  for (const node of document.querySelectorAll("[data-id] .standing")) {
    patch(node, standingOf(STUDY_BY_ID.get(node.closest("[data-id]").dataset.id)));
  }
  if (openedStudy) showReview(openedStudy);
}

// Until the user gives a name, each browser has its own. So two unnamed reviewers do not overwrite each other.
function setReviewer(name = recall("reviewer")[0] ?? `Reviewer ${Math.floor(1000 + 9000 * Math.random())}`) {
  reviewer = name;
  remember("reviewer", name);
  byId("reviewer").textContent = name;
}

const hasOwnName = () => !/^Reviewer \d{4}$/.test(reviewer);

// Puts `name` on what the reviewer has decided without one, so that it can still be undone or changed.
// A study stays as it is if one of those decisions has left the browser.
function signDecisions(name) {
  const isOnlyHere = (each) => isUnsaved(each) && !each.exported;
  const ownByStudy = [...HISTORIES.values()].map((history) => history.filter(isOwn));
  const signable = ownByStudy.filter((own) => own.every(isOnlyHere)).flat();
  const unsigned = new Map(signable.map((each) => [keyOf(each), each]));
  for (const [key, decision] of unsigned) {
    UNSAVED.delete(key);
    decision.reviewer = name;
    UNSAVED.set(keyOf(decision), decision);
  }
  changeBrowserDecisions((all) => all.map((each) => unsigned.get(keyOf(each)) ?? each));
}

async function askReviewer() {
  const text = "Your decisions are stored under this name, so that they can be told from other reviewers'.";
  const name = await ask({ title: "Who is reviewing?", text, field: "Name or initials", confirm: "Continue" });
  if (name && !hasOwnName() && !DATA.served) signDecisions(name);
  if (name) setReviewer(name);
  showDecisions();
}

// Saves all decisions on these studies as decisions.csv.
function exportDecisions() {
  // A leading apostrophe keeps a spreadsheet from running a cell as a formula.
  const cell = (value) => `"${`${value}`.replace(/^(?=\s*[=+\-@])/, "'").replaceAll('"', '""')}"`;
  const decisions = [...STUDY_BY_ID.values()].flatMap(historyOf);
  const rows = decisions.map((each) => [DATA.decision_format, ...DATA.decision_columns.map((name) => each[name])]);
  const lines = [["format", ...DATA.decision_columns], ...rows.map((row) => row.map(cell))].map((row) => `${row}\r\n`);
  const file = new Blob(["\ufeff", ...lines], { type: "text/csv" }); // the first character tells Excel that it is UTF-8
  el("a", { href: URL.createObjectURL(file), download: "decisions.csv" }).click();
  for (const decision of UNSAVED.values()) decision.exported = true;
  changeBrowserDecisions((all) => all.map((each) => UNSAVED.get(keyOf(each)) ?? each));
  showProgress();
}
