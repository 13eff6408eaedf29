// The first screen: how many passed, what went wrong, and where.

const SITES_ACROSS = 8;
const link = (filters, ...content) => el("button", { class: "link", click: () => showOnly(filters) }, content);

function tile(kind, filters, number, label, remark) {
  const parts = [el("b", {}, count(number)), el("span", {}, label), el("small", {}, remark)];
  return el("button", { class: `tile ${kind}`, click: () => showOnly(filters) }, parts);
}

function verdictBar(tally) {
  const parts = Object.keys(VERDICTS).map((verdict) => {
    const title = `${VERDICTS[verdict]}: ${tally[verdict]}`;
    return tally[verdict] > 0 && el("i", { class: verdict, style: `flex:${tally[verdict]}`, title });
  });
  return el("div", { class: "bar" }, parts);
}

function findingsBySite(sites) {
  const rows = [...BY_FINDING].map(([finding, studies]) => {
    const own = grouped(studies, (study) => [study.site]);
    const kind = studies[0].verdict;
    const cells = sites.map(({ site, studies: all }) => {
      const found = sizeOf(own, site);
      if (!found) return el("span", { class: "muted" }, "·");
      const style = `--share:${Math.min(12 + 60 * Math.sqrt(found / all), 55)}%`;
      return el("span", { class: `cell ${kind}`, style }, link({ site, finding }, count(found)));
    });
    return [link({ finding }, el("i", { class: `dot ${kind}` }), words(finding)), count(studies.length), ...cells];
  });
  return table(["Finding", "All", ...sites.map(({ site }) => site)], rows, "matrix");
}

function showOverview() {
  const tiles = Object.entries(VERDICTS).map(([verdict, label]) => {
    const number = sizeOf(BY_VERDICT, verdict);
    return tile(verdict, { verdict }, number, label, percent(number, STUDIES.length));
  });
  const across = (code, label, remark) => tile("", { finding: code }, sizeOf(BY_NOTE, code), label, remark);
  tiles.push(across("duplicate", "Duplicates", `in ${counted(DATA.duplicates.length, "set", "sets")}`));
  if (DATA.leaks.length) tiles.push(across("leak", "Leaked", "between splits"));
  tiles.push(across("protocol_deviation", "Off protocol", "for their site"));
  const worst = DATA.sites.toSorted((a, b) => b.studies - b.pass - (a.studies - a.pass)).slice(0, SITES_ACROSS);
  const sites = DATA.sites.filter((site) => worst.includes(site));
  const where = sites.map((site) => [
    link({ site: site.site }, site.site),
    count(site.studies),
    verdictBar(site),
    percent(site.pass, site.studies),
  ]);
  const passed = `${count(sizeOf(BY_VERDICT, "pass"))} of ${counted(STUDIES.length, "study", "studies")} passed`;
  fill(
    byId("overview"),
    el("h2", { class: "headline" }, passed),
    el("p", { class: "muted" }, `${counted(DATA.sites.length, "site", "sites")} · model ${DATA.model.name} · ${DATA.made}`),
    el("div", { class: "tiles" }, tiles),
    DATA.remarks.map((remark) => el("p", { class: "remark" }, remark)),
    el(
      "div",
      { class: "columns" },
      el("div", { class: "box" }, el("h3", {}, "What went wrong"), BY_FINDING.size ? findingsBySite(sites) : "Nothing."),
      el(
        "div",
        { class: "box" },
        el("h3", {}, "Where", sites.length < DATA.sites.length && el("small", {}, "the sites with most findings")),
        table(["Site", "Studies", "", "Passed"], where, "where"),
      ),
    ),
  );
}
