// The first screen: how many passed, what went wrong, and where.

const MAX_SITE_COLUMNS = 8;

// Content that filters the gallery when it is clicked.
const filterLink = (filters, ...content) => linkButton(content, () => showOnly(filters));

function tile(kind, filters, number, label, remark) {
  const parts = [el("b", {}, count(number)), el("span", {}, label), el("small", {}, remark)];
  return button(parts, () => showOnly(filters), { class: `tile once ${kind}` });
}

function tiles() {
  const ofVerdict = ([verdict, label]) => {
    const number = sizeOf(BY_VERDICT, verdict);
    return tile(verdict, { verdict }, number, label, percent(number, STUDIES.length));
  };
  const ofNote = (code, label, remark) => tile("", { finding: code }, sizeOf(BY_NOTE, code), label, remark);
  const repairable = STUDIES.filter((study) => study.repairable.length).length;
  return [
    Object.entries(VERDICTS).map(ofVerdict),
    repairable > 0 && tile("", { repair: "likely" }, repairable, "Repairable", "probably, with --repair"),
    ofNote("duplicate", "Duplicates", `in ${counted(DATA.duplicates.length, "set", "sets")}`),
    DATA.leaks.length > 0 && ofNote("leak", "Leaked", "between splits"),
    ofNote("protocol_deviation", "Off protocol", "for their site"),
  ];
}

// The sites as both tables show them. If there are too many, those with the fewest findings are added up as one.
// Each has `label`, `studies`, and `site`, which is empty for the sum.
function siteColumns() {
  const columns = DATA.sites.map(({ site }) => ({ site, label: site, studies: BY_SITE.get(site) }));
  if (columns.length <= MAX_SITE_COLUMNS) return columns;
  const failures = (column) => column.studies.filter((study) => study.verdict !== "pass").length;
  const worstFirst = columns.toSorted((a, b) => failures(b) - failures(a));
  const others = worstFirst.slice(MAX_SITE_COLUMNS - 1);
  const sum = { site: "", label: `${others.length} other sites`, studies: others.flatMap((column) => column.studies) };
  return [...worstFirst.slice(0, MAX_SITE_COLUMNS - 1), sum];
}

function findingsBySite(columns) {
  const tallies = columns.map((column) => grouped(column.studies, (study) => codesOf(study.findings)));
  const rows = [...BY_FINDING].map(([finding, studies]) => {
    const kind = studies[0].verdict;
    const cells = columns.map((column, index) => {
      const found = sizeOf(tallies[index], finding);
      if (!found) return muted("·");
      // The larger the share of the site's studies, the stronger the colour.
      const style = `--share:${Math.min(12 + 60 * Math.sqrt(found / column.studies.length), 55)}%`;
      const number = column.site ? filterLink({ site: column.site, finding }, count(found)) : count(found);
      return el("span", { class: `cell ${kind}`, style }, number);
    });
    return [
      filterLink({ finding }, el("i", { class: `dot ${kind}` }), words(finding)),
      count(studies.length),
      ...cells,
    ];
  });
  // A long name is cut short, so each column also has the number that the site has in the table beside it.
  const heads = columns.map(({ site, label }, index) =>
    el("span", { title: label }, siteNumber(index), el("span", { class: "name" }, site || "Others")),
  );
  return table(["Finding", "All", ...heads], rows, "matrix");
}

const siteNumber = (index) => el("span", { class: "site-number" }, String(index + 1));

function verdictsBySite(columns) {
  const rows = columns.map(({ site, label, studies }, index) => {
    const tally = grouped(studies, (study) => [study.verdict]);
    const parts = Object.keys(VERDICTS)
      .filter((verdict) => tally.has(verdict))
      .map((verdict) => {
        const number = sizeOf(tally, verdict);
        return el("i", { class: verdict, style: `flex:${number}`, title: `${VERDICTS[verdict]}: ${number}` });
      });
    const name = site ? filterLink({ site }, label) : label;
    return [
      siteNumber(index),
      name,
      count(studies.length),
      el("div", { class: "bar" }, parts),
      percent(sizeOf(tally, "pass"), studies.length),
    ];
  });
  return table(["", "Site", "Studies", "", "Passed"], rows, "where");
}

function showOverview() {
  const columns = siteColumns();
  const box = (heading, content) => el("div", { class: "box" }, el("h3", {}, heading), content);
  fill(
    byId("overview"),
    el("h2", { class: "headline" }, `${count(sizeOf(BY_VERDICT, "pass"))} of ${studiesText(STUDIES.length)} passed`),
    el(
      "p",
      { class: "muted" },
      `${counted(DATA.sites.length, "site", "sites")} · model ${DATA.model.name} · ${DATA.made}`,
    ),
    el("div", { class: "tiles" }, tiles()),
    DATA.remarks.map((remark) => el("p", { class: "remark" }, remark)),
    el(
      "div",
      { class: "columns" },
      box("What went wrong", BY_FINDING.size ? findingsBySite(columns) : "Nothing."),
      box("Where", verdictsBySite(columns)),
    ),
  );
}
