// Blind rating: one study after the other. A rater sees her own ratings, and nobody else's.
// STUDIES holds only their ids, in random order (see server/blind.py).

const NOTE_SEPARATOR = "; "; // between the fault and the free text
let position = 0; // of the open study
let rater = "";
let ratings = {}; // "accept" or "reject", by study id
let notes = {}; // by study id. A study can have a note before it has a rating.
let isSaving = false;
let lastRequest = Promise.resolve(); // each waits for the one before, so that the last rating is stored last

// What the viewer needs of the page around it. Here the buttons do not depend on the image that is shown.
const neighbour = (step) => STUDIES[position + step];
const storedPictures = (study, message) => el("div", { class: "pictures none" }, el("p", {}, message));
const showReview = () => {};

function show(newPosition) {
  if (!STUDIES[newPosition]) return;
  position = newPosition;
  const parts = (notes[STUDIES[position].id] ?? "").split(NOTE_SEPARATOR);
  byId("fault").value = DATA.faults.includes(parts[0]) ? parts.shift() : "";
  byId("note").value = parts.join(NOTE_SEPARATOR);
  byId("study").focus();
  showProgress();
  openViewer(STUDIES[position]);
}

function showProgress() {
  const rated = Object.keys(ratings).length;
  const end = rated === STUDIES.length ? ". That is all, thank you. You can close this page." : "";
  fill(byId("study-title"), `Study ${position + 1} of ${STUDIES.length}`);
  fill(byId("rated"), `${rated} rated${end}`);
  for (const decision of ["accept", "reject"])
    byId(decision).setAttribute("aria-pressed", ratings[STUDIES[position].id] === decision);
}

const showTrouble = (text) => fill(document.querySelector(".unsaved"), text);

// The position of the next study without a rating, from `start` on and then from the beginning; or undefined.
const nextUnrated = (start) =>
  STUDIES.map((_, step) => (start + step) % STUDIES.length).find((index) => !ratings[STUDIES[index].id]);

// Saves the note, with a decision or with "". Resolves to whether the server has stored it.
async function save(decision) {
  const { id } = STUDIES[position];
  notes[id] = [byId("fault").value, byId("note").value.trim()].filter(Boolean).join(NOTE_SEPARATOR);
  const row = { id, decision, note: notes[id], rater };
  try {
    const send = () => post("ratings", row, inTime());
    await (lastRequest = lastRequest.then(send, send));
  } catch (error) {
    showTrouble(`This ${decision ? "rating" : "note"} was not saved. ${error.message}`);
    return false;
  }
  if (decision) ratings[id] = decision;
  showTrouble("");
  showProgress();
  return true;
}

// A second press must not rate the next study before its images have been seen.
async function rate(decision) {
  if (isSaving || (viewer.isLoading && !viewer.series)) return;
  isSaving = true;
  if (await save(decision)) show(nextUnrated(position));
  isSaving = false;
}

// The name is asked at every start, since raters may take turns at one computer.
async function askRater() {
  const text = "You see the images, and nothing of what qa-node found. Each rating is saved at once.";
  const name = await ask({ title: "Who is rating?", text, confirm: "Start", field: "Your name" });
  if (!name) return rater || askRater();
  try {
    [{ ratings, notes }, rater] = [await getJson("ratings", { rater: name }), name];
  } catch (error) {
    return showTrouble(error.message);
  }
  fill(byId("rater"), rater);
  show(nextUnrated(0) ?? 0);
}

const RATING_KEYS = {
  a: () => rate("accept"),
  r: () => rate("reject"),
  arrowleft: () => show(position - 1),
  arrowright: () => show(position + 1),
};

function actionFor(key) {
  const leave = ["enter", "escape"].includes(key) && (() => byId("study").focus());
  const isTyping = document.activeElement === byId("note");
  return isTyping || key === "escape" ? leave : (RATING_KEYS[key] ?? viewerAction(key));
}

const faultOptions = DATA.faults.map((fault) => el("option", { value: fault }, words(fault)));
fill(byId("fault"), el("option", { value: "" }, "Name the fault, if you wish"), faultOptions);
for (const id of ["fault", "note"]) byId(id).addEventListener("change", () => save(""));
for (const [id, key] of Object.entries({ accept: "a", reject: "r", previous: "arrowleft", next: "arrowright" }))
  byId(id).addEventListener("click", RATING_KEYS[key]);
byId("rater").addEventListener("click", askRater);
listenToKeys(actionFor, RATING_KEYS);
ignoreSecondClicks();
byId("study").showModal();
askRater();
