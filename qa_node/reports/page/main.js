// The keyboard, and the start.

const KEYS = {
  arrowright: () => moveTo(gallery.cursor + 1),
  arrowleft: () => moveTo(gallery.cursor - 1),
  j: () => moveTo(gallery.cursor + 1),
  k: () => moveTo(gallery.cursor - 1),
  enter: () => openAt(gallery.cursor),
  a: () => decide("accept"),
  r: () => decide("reject"),
  u: () => decide(""),
  n: () => {
    openAt(gallery.cursor);
    byId("note").focus();
    byId("note").setSelectionRange(500, 500);
  },
};

function isInView(node) {
  const { top, bottom } = node.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

function onKey(event) {
  const key = event.key.toLowerCase();
  if (event.target.matches("input, select")) {
    if (key === "enter" || (key === "escape" && event.target.id === "note")) {
      event.preventDefault();
      byId("study").open ? byId("study").focus() : event.target.blur();
    }
    return;
  }
  const isOthers = event.ctrlKey || event.metaKey || event.altKey || (key === "enter" && event.target.matches("button, a"));
  if (isOthers || !Object.hasOwn(KEYS, key) || !gallery.shown.length || document.body.matches(".summary")) return;
  event.preventDefault();
  if (!"aru".includes(key)) return KEYS[key]();
  // Neither a held key nor a stray one decides about a study that nobody has seen.
  if (event.repeat) return;
  byId("study").open || isInView(document.querySelector(".card[aria-current]")) ? KEYS[key]() : moveTo(gallery.cursor);
}

loadDecisions();
showProgress();
showOverview();
showFilters();
showCards();
showSites();
showMap();
addEventListener("keydown", onKey);
addEventListener("beforeprint", showSummary);
addEventListener("storage", () => {
  loadDecisions();
  showProgress();
  showCards();
});
byId("study").addEventListener("close", () => document.activeElement.blur());
byId("export").addEventListener("click", exportDecisions);
byId("show-summary").addEventListener("click", () => {
  showSummary();
  document.body.classList.add("summary");
  scrollTo(0, 0);
});
