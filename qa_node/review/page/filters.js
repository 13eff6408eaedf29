// The one query over the studies. Every count on the page is made by it, and so is the list that the count leads to.

const MAX_SITE_COLUMNS = 8;
const OTHER_SITES = " others"; // no site's name begins with a space

// The sites that the overview shows one by one. If there are too many, those with the fewest failures count as one.
const SITE_COLUMNS = DATA.sites.map(({ site }) => [site, site]);
if (SITE_COLUMNS.length > MAX_SITE_COLUMNS) {
  const failures = ([site]) => BY_SITE.get(site).filter((study) => study.verdict !== "pass").length;
  const others = SITE_COLUMNS.sort((a, b) => failures(b) - failures(a)).splice(MAX_SITE_COLUMNS - 1);
  SITE_COLUMNS.push([OTHER_SITES, `${others.length} other sites`]);
}

// The codes of all "findings" or "notes" as options, the most frequent first.
function codeOptions(kind) {
  const groups = [...grouped(STUDIES, (study) => codesOf(study[kind]))];
  return groups.sort((a, b) => b[1].length - a[1].length).map(([code]) => [code, words(code)]);
}

// `options` lists [value, label] for a filter that has a control. `test` tells whether a study has a value.
const FILTERS = {
  verdict: {
    options: [...Object.entries(VERDICTS), ["repairable", "Repairable"]],
    test: (study, value) => (value === "repairable" ? study.repairable.length > 0 : study.verdict === value),
  },
  site: {
    options: [...new Map([...DATA.sites.map(({ site }) => [site, site]), ...SITE_COLUMNS])],
    test: ({ site }, value) => (value === OTHER_SITES ? !SITE_COLUMNS.some(([each]) => each === site) : site === value),
  },
  finding: {
    options: codeOptions("findings"),
    test: (study, code) => study.findings.some((each) => each.code === code),
  },
  note: { options: codeOptions("notes"), test: (study, code) => study.notes.some((each) => each.code === code) },
  category: { options: Object.entries(CATEGORIES), test: (study, value) => study.category === value },
  decision: {
    options: Object.entries({ due: "To review", ...STATUSES }),
    test: (study, value) => (value === "due" ? isDue(study) : statusOf(study) === value),
  },
  export: {
    options: DATA.served && Object.entries({ kept: "Will be exported", left_out: "Left out" }),
    test: (study, value) => standings[study.id]?.kept === (value === "kept"),
  },
  deviation: { test: (study, key) => DEVIATING_IDS.get(key)?.has(study.id) },
  search: {
    test: (study, text) => `${study.id} ${study.source ?? ""}`.toLowerCase().includes(text.trim().toLowerCase()),
  },
};
const DEVIATING_IDS = new Map(DATA.deviations.map(({ key, studies }) => [key, new Set(studies)]));

// The studies that pass all `filters`, worst first. `filters` has values by the names in FILTERS.
function matching(filters) {
  const chosen = Object.keys(FILTERS).filter((name) => filters[name]);
  return STUDIES.filter((study) => chosen.every((name) => FILTERS[name].test(study, filters[name])));
}

// A button that counts the matching studies, and lists them in the gallery. `label` takes their number, and returns
// the button's content, or false for no button.
function countLink(filters, label = count, className = "link") {
  const content = label(matching(filters).length);
  return content && button(content, () => showOnly(filters), { class: `${className} count once` });
}
