// The user's place in the page is kept in the address, after the "#". So Back and reload return to it.
// The history's state holds how far the page is scrolled, which Firefox would not restore by itself.
//
// `place` holds each filter of the gallery by its name, and:
//   sort   the measurement by which the gallery is sorted
//   at     the id of the current study
//   view   "study" while that study is open, or "summary"
//   sets   the index of the first set of duplicates that is shown
//   show, find   the filters of the worklist

const MIN_MS_BETWEEN_WRITES = 100; // browsers refuse to change the address much more often

const readAddress = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

let place = readAddress();
let lastWriteMs = -Infinity;
let pendingWrite = null;

const addressOfPlace = () => `#${new URLSearchParams(Object.entries(place).filter(([, value]) => value))}`;

function writeAddress() {
  clearTimeout(pendingWrite);
  pendingWrite = null;
  lastWriteMs = performance.now();
  history.replaceState({ top: scrollY }, "", addressOfPlace());
}

function writeAddressSoon() {
  if (performance.now() - lastWriteMs >= MIN_MS_BETWEEN_WRITES) writeAddress();
  else pendingWrite ??= setTimeout(writeAddress, MIN_MS_BETWEEN_WRITES);
}

// Goes to a new place. Back returns to the present one.
function goTo(newPlace) {
  writeAddress();
  place = newPlace;
  history.pushState({ top: scrollY }, "", addressOfPlace());
  showPlace();
}

// Changes the present place. This is for small steps, such as to the next study, which Back should skip.
function adjustPlace(change) {
  place = { ...place, ...change };
  writeAddressSoon();
  showPlace();
}

function onBackOrForward({ state }) {
  clearTimeout(pendingWrite);
  pendingWrite = null;
  const left = place;
  place = readAddress();
  // Back from an open study leads to that study's card, even if another study was opened first.
  const staysAtStudy = left.view === "study" && !place.view && selectionOf(left) === selectionOf(place);
  adjustPlace(staysAtStudy ? { at: left.at } : {});
  setTimeout(() => {
    if (state) scrollTo(state);
    if (staysAtStudy) returnToCard();
  });
}

// Makes the page show `place`.
function showPlace() {
  showGallery();
  showDuplicates();
  if (place.view === "study" && STUDY_BY_ID.has(place.at)) showStudy(currentStudy());
  else hideStudy();
  if (DATA.worklist) updateWorklist();
  if (place.view === "summary") showSummary();
  document.body.classList.toggle("summary", place.view === "summary");
}
