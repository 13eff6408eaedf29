// Decisions: kept in the browser, merged with those that came with the page, and exported as CSV.

const STORAGE = `qa-node:${DATA.key}:`;
const DECISIONS = new Map(DATA.decisions.map((decision) => [decision.id, decision]));
const FIELDS = ["format", "id", "decision", "note", "decided_at", "fingerprint"];

function withStorage(action) {
  try {
    action(localStorage);
  } catch {
    byId("warning").hidden = false;
  }
}

function loadDecisions() {
  withStorage((storage) => {
    for (const key of Object.keys(storage).filter((each) => each.startsWith(STORAGE))) {
      const stored = JSON.parse(storage.getItem(key));
      if (stored.decided_at > (DECISIONS.get(stored.id)?.decided_at ?? "")) DECISIONS.set(stored.id, stored);
    }
  });
}

function isStale(study) {
  const known = DECISIONS.get(study.id);
  return Boolean(known?.decision && known.fingerprint && known.fingerprint !== study.fingerprint);
}

const decisionOf = (study) => (isStale(study) ? "" : (DECISIONS.get(study.id)?.decision ?? ""));
const noteOf = (study) => DECISIONS.get(study.id)?.note ?? "";
const DECIDED = { accept: "Accepted", reject: "Rejected", "": "Undecided" };

function record(study, change) {
  const known = DECISIONS.get(study.id) ?? { decision: "", note: "", fingerprint: study.fingerprint };
  const time = Math.max(Date.now(), (Date.parse(known.decided_at) || 0) + 1);
  const entry = { ...known, ...change, format: DATA.decisionFormat, id: study.id };
  entry.decided_at = new Date(time).toISOString();
  DECISIONS.set(study.id, entry);
  withStorage((storage) => storage.setItem(STORAGE + study.id, JSON.stringify(entry)));
  showProgress();
}

function showProgress() {
  const due = STUDIES.filter((study) => study.verdict !== "pass");
  const [done, all] = [due, STUDIES].map((studies) => studies.filter(decisionOf).length);
  const more = all > done ? `, and ${count(all - done)} that passed` : "";
  byId("progress").textContent = `Reviewed ${count(done)} of ${count(due.length)}${more}`;
}

function exportDecisions() {
  // A leading apostrophe keeps a spreadsheet from running a note as a formula.
  const cell = (value) => `"${String(value).replace(/^(?=\s*[=+\-@])/, "'").replaceAll('"', '""')}"`;
  const rows = [...DECISIONS.values()].map((each) => ({ ...each, format: DATA.decisionFormat }));
  const lines = [FIELDS, ...rows.map((row) => FIELDS.map((name) => cell(row[name])))].map((row) => `${row}\r\n`);
  const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  el("a", { href, download: "decisions.csv" }).click();
}
