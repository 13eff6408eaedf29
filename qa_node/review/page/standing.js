// Where the review of a study stands. cohort/standing.py has the same rules, and a test compares the two.
//
// A `history` lists a study's decisions, oldest first. Each has the columns of decisions.csv.
// A standing is "accept", "reject", "disputed", "lapsed" (the images have changed since) or "none".

// The values of `applies_to` that bear on one breast. If its side is unknown, either side does.
const bearingOn = (side) => ["", ...(side ? [side] : ["left", "right"])];

const breastStanding = (history, fingerprint, side) => standingOf(opinions(history, bearingOn(side)), fingerprint);

// "accept" if the study was chosen from among its duplicates, and "reject" if another of them was.
const copyStanding = (history, fingerprint) => standingOf(opinions(history, ["duplicate"]), fingerprint);

const NO_FINGERPRINT = "none"; // in a decision on a study that has none yet, so that it lapses when the study gets one
const holdsFor = (decision, fingerprint) => ["", fingerprint || NO_FINGERPRINT].includes(decision.fingerprint);
const oldestFirst = (a, b) => Date.parse(a.decided_at) - Date.parse(b.decided_at);

// For each reviewer, the newest decision that was neither taken back nor overruled.
function opinions(history, appliesTo) {
  const inForce = new Map();
  for (const each of history) {
    if (!each.decision || !appliesTo.includes(each.applies_to)) continue;
    const key = `${each.applies_to} ${each.reviewer}`;
    const earlier = inForce.get(key);
    inForce.delete(key);
    if (each.decision !== "undo") inForce.set(key, each);
    // Without a name, nothing shows that the same person takes the rejection back.
    else if (earlier?.decision === "reject" && !each.reviewer) inForce.set(key, earlier);
  }
  const byReviewer = new Map();
  for (const each of [...inForce.values()].sort(oldestFirst)) {
    if (each.settles) byReviewer.clear();
    byReviewer.set(each.reviewer, each);
  }
  return [...byReviewer.values()];
}

function standingOf(decisions, fingerprint) {
  const said = new Set(decisions.filter((each) => holdsFor(each, fingerprint)).map((each) => each.decision));
  if (said.size === 2) return "disputed";
  if (said.size === 1) return [...said][0];
  return decisions.length ? "lapsed" : "none";
}

// A Map from each reviewer to the newest note. An empty note with no decision removes the one before it.
function currentNotes(history) {
  const newest = new Map(
    history.filter((each) => each.note || !each.decision).map((each) => [each.reviewer, each.note]),
  );
  return new Map([...newest].filter(([, note]) => note));
}
