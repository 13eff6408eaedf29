// The filters and the cards. Only one page of cards exists at a time, which keeps a large cohort quick.

const CARDS_PER_PAGE = 36;
const MIN_PIXELS_IN_VIEW = 120; // with less of the cards on the screen, the user is looking at something else

// `options` lists [value, label], and `of` returns the values that a study matches.
const FILTERS = {
  verdict: { label: "Verdict", options: Object.entries(VERDICTS), of: (study) => [study.verdict] },
  site: { label: "Site", options: DATA.sites.map(({ site }) => [site, site]), of: (study) => [study.site] },
  finding: {
    label: "Finding or note",
    options: [...new Set([...BY_FINDING.keys(), ...BY_NOTE.keys()])].map((code) => [code, words(code)]),
    of: (study) => codesOf([...study.findings, ...study.notes]),
  },
  repair: {
    label: "Repair",
    options: [
      ["likely", "Probably repairable"],
      ["none", "Not repairable"],
    ],
    of: (study) => (study.repairable.length ? ["likely"] : study.findings.length ? ["none"] : []),
  },
  category: { label: "Category", options: Object.entries(CATEGORIES), of: (study) => [study.category] },
  decision: { label: "Decision", options: Object.entries(STATUSES), of: (study) => [statusOf(study)] },
};

const gallery = {
  selection: null, // the filters and the order for which `studies` was made
  studies: [], // A decision does not change this list, so that no card moves while the user works through it.
  cursor: 0, // the index of the current study
  firstOnPage: null,
};

const currentStudy = () => gallery.studies[gallery.cursor];
const currentCard = () => byId("cards").children[gallery.cursor - gallery.firstOnPage];
const sortedBy = () => (Object.hasOwn(DATA.measurements, place.sort ?? "") ? place.sort : "");
const chosenDeviation = () => DATA.deviations.find((each) => each.key === place.deviation);

// The part of a place that decides which studies the gallery lists, as one text.
function selectionOf(somePlace) {
  return JSON.stringify([...Object.keys(FILTERS), "search", "deviation", "sort"].map((name) => somePlace[name] ?? ""));
}

function makeFilterControls() {
  const choose = (name) => (value) => goTo({ ...place, [name]: value, at: "" });
  const filters = Object.entries(FILTERS).map(([name, { label, options }]) =>
    el("label", {}, label, select([["", "All"], ...options], choose(name), { id: `filter-${name}` })),
  );
  const orders = [["", "Worst first"], ...Object.entries(DATA.measurements).map(([name, { title }]) => [name, title])];
  const input = (event) => adjustPlace({ search: event.target.value, at: "" });
  fill(
    byId("filters"),
    filters,
    el("label", {}, "Sort by", select(orders, choose("sort"), { id: "filter-sort" })),
    el(
      "label",
      {},
      DATA.served ? "Id or folder" : "Study id",
      el("input", { id: "filter-search", type: "search", input }),
    ),
    button("Clear", () => showOnly({})),
  );
}

// Replaces all filters, and scrolls to the gallery.
function showOnly(filters) {
  gallery.selection = null;
  goTo(filters);
  byId("gallery").scrollIntoView();
  currentCard()?.focus({ preventScroll: true });
}

function selectedStudies() {
  const text = (place.search ?? "").trim().toLowerCase();
  const chosen = Object.keys(FILTERS).filter((name) => place[name]);
  const deviating = chosenDeviation() && new Set(chosenDeviation().studies);
  const studies = STUDIES.filter(
    (study) =>
      chosen.every((name) => FILTERS[name].of(study).includes(place[name])) &&
      (!deviating || deviating.has(study.id)) &&
      (study.id.includes(text) || study.source?.toLowerCase().includes(text)),
  );
  const name = sortedBy();
  if (!name) return studies;
  const measured = studies.map((study) => [study, worstValue(study, name)]).filter(([, value]) => value !== null);
  measured.sort((a, b) => (isHigherWorse(name) ? b[1] - a[1] : a[1] - b[1]));
  return [...measured.map(([study]) => study), ...studies.filter((study) => worstValue(study, name) === null)];
}

// Makes the gallery show `place`.
function showGallery() {
  if (gallery.selection !== selectionOf(place)) {
    Object.assign(gallery, { selection: selectionOf(place), studies: selectedStudies(), firstOnPage: null });
    for (const name of [...Object.keys(FILTERS), "sort", "search"]) {
      const control = byId(`filter-${name}`);
      if (control.value !== (place[name] ?? "")) control.value = place[name] ?? "";
    }
    forgetLastDecision();
  }
  const index = gallery.studies.findIndex((study) => study.id === place.at);
  // An open study is listed even if the filters exclude it.
  if (index < 0 && place.view === "study" && STUDY_BY_ID.has(place.at)) {
    Object.assign(gallery, { studies: [STUDY_BY_ID.get(place.at), ...gallery.studies], firstOnPage: null });
  }
  gallery.cursor = Math.max(index, 0);
  const first = gallery.cursor - (gallery.cursor % CARDS_PER_PAGE);
  if (first !== gallery.firstOnPage) showCards(first);
  byId("cards").querySelector("[aria-current]")?.removeAttribute("aria-current");
  currentCard()?.setAttribute("aria-current", "true");
}

function showCards(first) {
  const total = gallery.studies.length;
  const onPage = gallery.studies.slice(first, first + CARDS_PER_PAGE);
  gallery.firstOnPage = first;
  fill(byId("cards"), onPage.map(card));
  showStamps();
  const deviation = chosenDeviation() && [
    ` · ${chosenDeviation().site}: ${deviationText(chosenDeviation())} `,
    linkButton("Remove this filter", () => goTo({ ...place, deviation: "" })),
  ];
  fill(byId("matches"), total ? studiesText(total) : "No study matches.", deviation);
  const turn = (label, to) => {
    const click = () => {
      moveTo(gallery.studies[to]);
      byId("gallery").scrollIntoView();
    };
    return button(label, click, { disabled: to < 0 || to >= total });
  };
  const range = `${count(first + 1)} to ${count(first + onPage.length)} of ${count(total)}`;
  const pager = [turn("Previous", first - CARDS_PER_PAGE), range, turn("Next", first + CARDS_PER_PAGE)];
  fill(byId("pager"), total > CARDS_PER_PAGE && pager);
}

function card(study) {
  const codes =
    codesOf(study.findings.length ? study.findings : study.notes)
      .map(words)
      .join(", ") || "No finding";
  const value = sortedBy() && worstValue(study, sortedBy());
  const figure = sortedBy()
    ? el(
        "b",
        { class: `toned ${value === null ? "" : levelOf(sortedBy(), value)}` },
        value === null ? "–" : measurementText(sortedBy(), value),
      )
    : el("b", { title: "Score" }, twoDecimals(study.score));
  const repairable = study.repairable.length > 0 && el("span", { class: "badge" }, "Repairable");
  // The card that has the focus is the current one, whether the focus came by Tab or by the arrow keys.
  const focus = ({ target }) => {
    if (target.matches(":focus-visible")) target.scrollIntoView({ block: "nearest" }); // Tab may show only its edge
    if (study === currentStudy() || place.view) return;
    forgetLastDecision();
    adjustPlace({ at: study.id });
  };
  return el(
    "button",
    { class: "card once", "data-id": study.id, click: () => openStudy(study), focus },
    panel(study, mostTellingPanel(study)),
    el("span", { class: "stamps" }),
    el("span", { class: "line" }, el("span", {}, badge(study.verdict), " ", repairable), figure),
    el("span", { class: study.findings.length ? "what" : "what muted", title: codes }, codes),
    el("small", {}, study.site),
    el("small", { class: "id" }, study.id),
  );
}

function stampsOf(study) {
  const status = statusOf(study);
  return [
    status !== "none" && el("span", { class: `stamp ${status}` }, STATUSES[status]),
    copyStatusOf(study) === "reject" && el("span", { class: "stamp" }, "Copy not kept"),
  ];
}

function showStamps() {
  for (const node of byId("cards").children)
    fill(node.querySelector(".stamps"), stampsOf(STUDY_BY_ID.get(node.dataset.id)));
}

function focusCurrentCard() {
  currentCard()?.focus({ preventScroll: true });
  currentCard()?.scrollIntoView({ block: "nearest" });
}

// After a study is closed. If it was opened from elsewhere, such as the worklist, the page stays there.
function returnToCard() {
  const { top, bottom } = byId("cards").getBoundingClientRect();
  if (top < innerHeight - MIN_PIXELS_IN_VIEW && bottom > MIN_PIXELS_IN_VIEW) focusCurrentCard();
}

// Makes a study of the gallery the current one.
function moveTo(study) {
  forgetLastDecision();
  adjustPlace({ at: study.id });
  if (!place.view) focusCurrentCard();
}

function moveBy(step) {
  moveTo(gallery.studies[gallery.cursor + step] ?? currentStudy());
}
