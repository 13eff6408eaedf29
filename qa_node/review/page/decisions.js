// All decisions that the page knows, and the making of a new one.
//
// A new decision is "unsaved" until it is stored with the results. The served page sends it to the server at once.
// In the offline page, the user exports it. Meanwhile the browser keeps it.

const HISTORIES = new Map(); // each study's decisions, oldest first, by its id
const KNOWN_KEYS = new Set();
const SAVED_KEYS = new Set();
const UNSAVED = new Map(); // by keyOf()

const STATUSES = {
  accept: "Accepted",
  reject: "Rejected",
  mixed: "One breast accepted",
  partly: "One breast undecided",
  disputed: "Disagreement",
  lapsed: "Lapsed",
  none: "Undecided",
};

let reviewer = "";

const historyOf = (study) => HISTORIES.get(study.id) ?? [];
const sidesOf = (study) => (study.breasts.length ? study.breasts.map((breast) => breast.side) : [null]);
const copyStatusOf = (study) => copyStanding(historyOf(study), study.fingerprint);
const isDecided = (study) => ["accept", "reject", "mixed"].includes(statusOf(study));
const reviewerText = (decision) => decision.reviewer || "Unnamed reviewer";

// One of STATUSES, for the study as a whole.
function statusOf(study) {
  if (!HISTORIES.has(study.id)) return "none";
  const standings = new Set(sidesOf(study).map((side) => breastStanding(historyOf(study), study.fingerprint, side)));
  if (standings.has("disputed") || copyStatusOf(study) === "disputed") return "disputed";
  if (standings.has("lapsed")) return "lapsed";
  if (standings.size === 1) return [...standings][0];
  return standings.has("none") ? "partly" : "mixed";
}

// "Rejected the left breast", for example.
function decisionText({ decision, applies_to, settles }) {
  if (!decision) return "Wrote a note";
  if (applies_to === "duplicate") {
    return { accept: "Chose this copy", reject: "Chose another copy", undo: "Took back the choice of a copy" }[
      decision
    ];
  }
  const verb = { accept: "Accepted", reject: "Rejected", undo: "Took back the decision on" }[decision];
  return `${verb} the ${applies_to ? `${applies_to} breast` : "study"}${settles ? ", which settled a disagreement" : ""}`;
}

function addToHistory(decision) {
  if (KNOWN_KEYS.has(keyOf(decision))) return;
  KNOWN_KEYS.add(keyOf(decision));
  HISTORIES.set(decision.id, [...historyOf(decision), decision].sort(oldestFirst));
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

// Takes in what an earlier visit, or another tab, has left in the browser.
function addBrowserDecisions() {
  for (const decision of browserDecisions()) {
    if (!STUDY_BY_ID.has(decision.id) || SAVED_KEYS.has(keyOf(decision))) continue;
    addToHistory(decision);
    UNSAVED.set(keyOf(decision), decision);
  }
}

// Records what the reviewer has done. `fields` may hold `decision`, `applies_to`, `note` and `settles`.
function record(study, fields) {
  // It must be the newest in the history, even if another reviewer's clock is ahead.
  const newestMs = Date.parse(historyOf(study).at(-1)?.decided_at) || 0;
  const decided_at = new Date(Math.max(Date.now(), newestMs + 1)).toISOString();
  const blank = { decision: "", applies_to: "", note: "", settles: false };
  const fingerprint = study.fingerprint || NO_FINGERPRINT;
  const decision = { id: study.id, fingerprint, reviewer, decided_at, ...blank, ...fields };
  addToHistory(decision);
  UNSAVED.set(keyOf(decision), decision);
  changeBrowserDecisions((all) => [...all, decision]);
  if (DATA.served) sendUnsaved();
  showDecisions();
}

// The reviewer's own decision on "" (the whole study), "left", "right" or "duplicate". Undefined if there is none.
function ownDecision(study, appliesTo) {
  return opinions(
    historyOf(study).filter((each) => each.reviewer === reviewer),
    [appliesTo],
  )[0];
}

// Shows again all that depends on the decisions.
function showDecisions() {
  showProgress();
  showStamps();
  showDisagreements();
  showCopyChoices();
  if (openedStudy) showReview(openedStudy);
}

// Until the user gives a name, each browser has its own. So two unnamed reviewers do not overwrite each other.
function loadReviewer() {
  setReviewer(recall("reviewer")[0] ?? `Reviewer ${Math.floor(1000 + 9000 * Math.random())}`);
}

const hasOwnName = () => !/^Reviewer \d{4}$/.test(reviewer);

function setReviewer(name) {
  reviewer = name;
  remember("reviewer", name);
  byId("reviewer").textContent = name;
}

async function askReviewer() {
  const text = "Your decisions are stored under this name, so that they can be told from other reviewers'.";
  const name = await ask({ title: "Who is reviewing?", text, field: "Name or initials", confirm: "Continue" });
  if (name) setReviewer(name);
  if (openedStudy) showNote(openedStudy);
  showDecisions();
}

// Saves all decisions on these studies as decisions.csv.
function exportDecisions() {
  const columns = [
    "format",
    "id",
    "decision",
    "note",
    "decided_at",
    "fingerprint",
    "reviewer",
    "applies_to",
    "settles",
  ];
  // A leading apostrophe keeps a spreadsheet from running a cell as a formula.
  const cell = (value) =>
    `"${String(value)
      .replace(/^(?=\s*[=+\-@])/, "'")
      .replaceAll('"', '""')}"`;
  const rows = STUDIES.flatMap(historyOf).map((each) => ({ ...each, format: DATA.decision_format }));
  const lines = [columns, ...rows.map((row) => columns.map((name) => cell(row[name])))].map(
    (row) => `${row.join(",")}\r\n`,
  );
  const file = new Blob(["\ufeff", ...lines], { type: "text/csv" }); // the first character tells Excel that it is UTF-8
  el("a", { href: URL.createObjectURL(file), download: "decisions.csv" }).click();
  for (const decision of UNSAVED.values()) decision.exported = true;
  changeBrowserDecisions((all) => all.map((each) => UNSAVED.get(keyOf(each)) ?? each));
  showProgress();
}
