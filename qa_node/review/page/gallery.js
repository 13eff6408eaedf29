// The gallery's controls and cards. Only one page of cards exists at a time, which keeps a large cohort quick.

const CARDS_PER_PAGE = 36;
const MIN_PIXELS_IN_VIEW = 120; // with less of the cards on the screen, the user is looking at something else
const SELECTING = [...Object.keys(FILTERS), "sort"]; // the parts of a place that decide what the gallery lists

const gallery = {
  selection: null, // the filters and the order for which `studies` was made
  studies: [], // A decision does not change this list, so that no card moves while the user works through it.
  cursor: 0, // the index of the current card
  firstOnPage: null,
};

// The open study, which need not be in the gallery, or else that of the current card.
const currentStudy = () => (place.view === "study" && STUDY_BY_ID.get(place.at)) || gallery.studies[gallery.cursor];
const currentCard = () => byId("cards").children[gallery.cursor - gallery.firstOnPage];
const sortedBy = () => (Object.hasOwn(DATA.measurements, place.sort ?? "") ? place.sort : "");
const selectionOf = (somePlace) => JSON.stringify(SELECTING.map((name) => somePlace[name] || ""));

// The study that is `step` cards from the current study. There is none if that is not in the gallery.
const neighbour = (step) =>
  gallery.studies[gallery.cursor] === currentStudy() && gallery.studies[gallery.cursor + step];

function makeFilterControls() {
  const list = (name, options) => {
    const change = (value) => goTo({ ...place, [name]: value, at: "" });
    return el("label", {}, words(name), select(options, change, { id: `filter-${name}` }));
  };
  const input = (event) => adjustPlace({ search: event.target.value, at: "" });
  fill(
    byId("filters"),
    Object.entries(FILTERS).map(([name, { options }]) => options && list(name, [["", "All"], ...options])),
    list("sort", [["", "Worst first"], ...Object.entries(DATA.measurements).map(([name, { title }]) => [name, title])]),
    el("label", {}, DATA.served ? "Id or folder" : "Id", el("input", { id: "filter-search", type: "search", input })),
    button("Clear", () => showOnly({})),
  );
}

// Replaces all filters, and scrolls to the gallery.
function showOnly(filters) {
  gallery.selection = null;
  goTo({ sets: place.sets, show: place.show, find: place.find, ...filters });
  byId("gallery").scrollIntoView();
  currentCard()?.focus({ preventScroll: true });
}

function selectedStudies() {
  const [studies, name] = [matching(place), sortedBy()];
  if (!name) return studies;
  const sign = isHigherWorse(name) ? -1 : 1;
  const ranks = new Map(studies.map((study) => [study, sign * (worstValue(study, name) ?? sign * Number.MAX_VALUE)]));
  return studies.sort((a, b) => ranks.get(a) - ranks.get(b));
}

// Makes the gallery show `place`.
function showGallery() {
  if (gallery.selection !== selectionOf(place)) {
    Object.assign(gallery, { selection: selectionOf(place), studies: selectedStudies(), firstOnPage: null });
    for (const name of SELECTING) showValue(byId(`filter-${name}`), place[name]);
  }
  const index = gallery.studies.findIndex((study) => study.id === place.at);
  gallery.cursor = Math.max(index, 0);
  const first = gallery.cursor - (gallery.cursor % CARDS_PER_PAGE);
  if (first !== gallery.firstOnPage) showCards(first);
  for (const node of byId("cards").children) node.ariaCurrent = node === currentCard() ? "true" : null;
}

function showCards(first) {
  const total = gallery.studies.length;
  gallery.firstOnPage = first;
  fill(byId("cards"), gallery.studies.slice(first, first + CARDS_PER_PAGE).map(card));
  const deviation = DATA.deviations.find((each) => each.key === place.deviation);
  const remove = linkButton("Remove this filter", () => goTo({ ...place, deviation: "" }));
  fill(byId("matches"), studiesText(total), deviation && [` · ${deviation.site}: ${deviation.text} `, remove]);
  const turn = (to) => {
    moveTo(gallery.studies[to]);
    byId("gallery").scrollIntoView();
  };
  fill(byId("pager"), pager(first, CARDS_PER_PAGE, total, turn));
}

function card(study) {
  const codes = codesOf(study.findings.length ? study.findings : study.notes).map(words);
  const value = sortedBy() ? worstValue(study, sortedBy()) : null;
  const figure =
    value === null
      ? el("b", { title: "Score" }, twoDecimals(sortedBy() ? null : study.score))
      : el("b", { class: `toned ${levelOf(sortedBy(), value)}` }, measurementText(sortedBy(), value));
  // The card that has the focus is the current one, whether the focus came by Tab or by the arrow keys.
  const focus = ({ target }) => {
    if (target.matches(":focus-visible")) target.scrollIntoView({ block: "nearest" }); // Tab may show only its edge
    if (study !== currentStudy() && !place.view) adjustPlace({ at: study.id });
  };
  return el(
    "button",
    { class: "card once", "data-id": study.id, click: () => openStudy(study), focus },
    panel(study, PANEL[study.card_panel]),
    study.repairable.length > 0 && el("span", { class: "badge repairable" }, "Repairable"),
    el("span", { class: "line" }, badge(study.verdict), figure),
    el(
      "span",
      { class: study.findings.length ? "what" : "what muted", title: codes },
      codes.join(", ") || "No finding",
    ),
    el("small", {}, study.site),
    el("small", { class: "id" }, study.id),
    el("span", { class: "standing" }, standingOf(study)),
  );
}

function focusCurrentCard() {
  currentCard()?.focus({ preventScroll: true });
  currentCard()?.scrollIntoView({ block: "nearest" });
}

// After a study is closed. If it was opened from elsewhere, such as the worklist, the page stays there.
function returnToCard() {
  const { top, bottom } = byId("cards").getBoundingClientRect();
  const isInView = top < innerHeight - MIN_PIXELS_IN_VIEW && bottom > MIN_PIXELS_IN_VIEW;
  if (isInView && currentStudy()?.id === place.at) focusCurrentCard();
}

// Makes a study of the gallery the current one.
function moveTo(study) {
  adjustPlace({ at: study.id });
  if (!place.view) focusCurrentCard();
}

const moveBy = (step) => moveTo(neighbour(step) || currentStudy());
