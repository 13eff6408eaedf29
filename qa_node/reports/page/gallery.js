// The filters and the cards. Only one page of cards exists at a time.

const PAGE_SIZE = 36;
const FILTERS = {
  verdict: { label: "Verdict", options: Object.entries(VERDICTS), of: (study) => [study.verdict] },
  site: { label: "Site", options: DATA.sites.map(({ site }) => [site, site]), of: (study) => [study.site] },
  finding: {
    label: "Finding or note",
    options: [...BY_FINDING.keys(), ...BY_NOTE.keys()].map((code) => [code, words(code)]),
    of: (study) => codesOf([...study.findings, ...study.notes]),
  },
  category: { label: "Category", options: Object.entries(CATEGORIES), of: (study) => [study.category] },
  decision: {
    label: "Decision",
    options: Object.entries(DECIDED).map(([decision, text]) => [decision || "none", text]),
    of: (study) => [decisionOf(study) || "none"],
  },
};
const gallery = { shown: STUDIES, cursor: 0 };

function showFilters() {
  const selects = Object.entries(FILTERS).map(([name, { label, options }]) => {
    const choices = [["", "All"], ...options].map(([value, text]) => el("option", { value }, text));
    const change = (event) => {
      event.target.blur();
      applyFilters();
    };
    return el("label", {}, label, el("select", { id: `filter-${name}`, change }, choices));
  });
  const search = el("label", {}, "Study id", el("input", { id: "search", type: "search", input: applyFilters }));
  fill(byId("filters"), selects, search, el("button", { click: () => showOnly({}) }, "Clear"));
}

function showOnly(filters) {
  for (const name in FILTERS) byId(`filter-${name}`).value = filters[name] ?? "";
  byId("search").value = "";
  applyFilters();
  byId("gallery").scrollIntoView();
  document.activeElement.blur();
}

function applyFilters() {
  const text = byId("search").value.trim().toLowerCase();
  const chosen = Object.entries(FILTERS).map(([name, filter]) => [filter, byId(`filter-${name}`).value]);
  const matches = (study) => chosen.every(([filter, value]) => !value || filter.of(study).includes(value));
  gallery.shown = STUDIES.filter((study) => study.id.includes(text) && matches(study));
  gallery.cursor = 0;
  showCards();
}

// The panel that shows most: the MIP of a normal study, the outline of a misplaced one, the heat of a local fault.
function telling(study) {
  const has = (test) => study.breasts.some((breast) => test(breast.grades));
  if (study.verdict !== "flag") return 3;
  if (has((grades) => grades.orientation && !grades.protocol)) return study.pair ? 1 : 3;
  return has((grades) => grades.extent === 1) ? 4 : 2;
}

function card(study, index) {
  const codes = codesOf(study.findings.length ? study.findings : study.notes);
  const decision = decisionOf(study);
  const image = study.picture
    ? panel(study, telling(study))
    : el("div", { class: `panel empty ${study.verdict}` }, el("span", {}, study.findings[0]?.message ?? "No picture"));
  return el(
    "button",
    { class: "card", "data-id": study.id, "aria-current": index === gallery.cursor && "true", click: () => openAt(index) },
    image,
    decision ? el("span", { class: `stamp ${decision}` }, DECIDED[decision]) : null,
    el("span", { class: "line" }, badge(study.verdict), el("b", {}, fixed(study.score))),
    el("span", { class: study.findings.length ? "what" : "what muted" }, codes.map(words).join(", ") || "No finding"),
    el("small", {}, study.site),
    el("small", { class: "id" }, study.id),
  );
}

function showCards() {
  const { shown, cursor } = gallery;
  const start = cursor - (cursor % PAGE_SIZE);
  const page = shown.slice(start, start + PAGE_SIZE);
  fill(byId("cards"), page.map((study, index) => card(study, start + index)));
  byId("matches").textContent = shown.length ? counted(shown.length, "study", "studies") : "No study matches.";
  const turn = (label, to) => {
    const click = () => {
      moveTo(to);
      byId("gallery").scrollIntoView();
    };
    return el("button", { disabled: to < 0 || to >= shown.length, click }, label);
  };
  const range = `${count(start + 1)} to ${count(start + page.length)} of ${count(shown.length)}`;
  fill(byId("pager"), shown.length > PAGE_SIZE && [turn("Previous", start - PAGE_SIZE), range, turn("Next", start + PAGE_SIZE)]);
}

function moveTo(index) {
  gallery.cursor = Math.max(0, Math.min(index, gallery.shown.length - 1));
  showCards();
  document.querySelector(".card[aria-current]")?.scrollIntoView({ block: "nearest" });
  if (byId("study").open) showStudy();
}

function decide(decision) {
  const study = gallery.shown[gallery.cursor];
  record(study, { decision, fingerprint: study.fingerprint });
  moveTo(gallery.cursor + (decision ? 1 : 0));
}
