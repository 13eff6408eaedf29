// What the browser keeps: the reviewer's name, and the decisions that are not yet stored with the results.
//
// No key holds the page's path, so the decisions stay when the results folder is renamed. Firefox, however, gives
// each file its own localStorage. It shares cookies between files, so a page that is opened from a file also keeps
// a copy in cookies. Other browsers ignore those.

const USES_COOKIES = location.protocol === "file:";
const COOKIE_LENGTH = 3800; // a cookie holds 4096 bytes
const COOKIE_SECONDS = 400 * 24 * 3600; // the longest that browsers allow
const DECISIONS_IN_COOKIES = 1000; // the newest ones; Firefox keeps 180 cookies

let storageWorks = true;

// The values stored under `name`: none, one, or one from each of the two places.
function recall(name) {
  const values = [];
  for (const read of [() => localStorage.getItem(`qa-node:${name}`), () => readCookies(name)]) {
    try {
      values.push(JSON.parse(read() || "null"));
    } catch {
      // The user has blocked this kind of storage, or the browser has dropped a part of it.
    }
  }
  return values.filter((value) => value !== null);
}

function remember(name, value, valueForCookies = value) {
  try {
    localStorage.setItem(`qa-node:${name}`, JSON.stringify(value));
    if (USES_COOKIES) writeCookies(name, JSON.stringify(valueForCookies));
  } catch {
    storageWorks = false;
  }
}

// A long text is spread over numbered cookies. This returns their values, in order.
function cookieParts(name) {
  const cookies = new Map(USES_COOKIES ? document.cookie.split("; ").map((cookie) => cookie.split("=")) : []);
  const parts = [];
  while (cookies.has(`qa-node-${name}-${parts.length}`)) parts.push(cookies.get(`qa-node-${name}-${parts.length}`));
  return parts;
}

const readCookies = (name) => decodeURIComponent(cookieParts(name).join(""));

function writeCookies(name, text) {
  const encoded = encodeURIComponent(text);
  const oldParts = cookieParts(name);
  for (let number = 0; number < Math.max(oldParts.length, encoded.length / COOKIE_LENGTH); number++) {
    const part = encoded.slice(number * COOKIE_LENGTH, (number + 1) * COOKIE_LENGTH);
    if (part === oldParts[number]) continue;
    document.cookie = `qa-node-${name}-${number}=${part}; path=/; samesite=strict; max-age=${part ? COOKIE_SECONDS : 0}`;
  }
}

// No two decisions have the same key.
const keyOf = (each) => [each.id, each.applies_to, each.decided_at, each.decision, each.reviewer].join(" ");

// The decisions in the browser, of all cohorts. One that has been exported has `exported: true`.
function browserDecisions() {
  const decisions = recall("decisions").flat();
  return [...new Map(decisions.map((each) => [keyOf(each), each])).values()];
}

// `change` takes the list of those decisions, and returns the new list.
function changeBrowserDecisions(change) {
  const decisions = change(browserDecisions());
  remember("decisions", decisions, decisions.slice(-DECISIONS_IN_COOKIES));
}

// Pages of format 1 stored one item for each study, under an id that the study no longer has. The fingerprint of the
// images finds the study. This converts those items, once.
function convertDecisionsOfFormat1() {
  const byFingerprint = grouped(STUDIES, (study) => [study.fingerprint]);
  let items = [];
  try {
    items = Object.entries(localStorage).filter(([key]) => /^qa-node:s[0-9a-f]{15}:/.test(key));
  } catch {
    storageWorks = false;
  }
  for (const [key, text] of items) {
    const { decision, note, decided_at, fingerprint } = JSON.parse(text);
    if (byFingerprint.get(fingerprint)?.length !== 1) continue;
    const [{ id }] = byFingerprint.get(fingerprint);
    const row = { id, decision: decision || "undo", note, decided_at, fingerprint, reviewer: "", applies_to: "" };
    changeBrowserDecisions((all) => [...all, { ...row, settles: false }]);
    if (storageWorks) localStorage.removeItem(key);
  }
}
