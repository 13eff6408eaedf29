// The first screen: how many passed, what went wrong, and where.

function tiles() {
  const tile = (filters, label, remark) => {
    const parts = (number) => {
      const small = el("small", {}, remark ?? percent(number, STUDIES.length));
      return (number > 0 || !remark) && [el("b", {}, count(number)), el("span", {}, label), small];
    };
    return countLink(filters, parts, `tile ${filters.verdict ?? ""}`);
  };
  return [
    Object.entries(VERDICTS).map(([verdict, label]) => tile({ verdict }, label)),
    tile({ verdict: "repairable" }, "Repairable", "probably"),
    tile({ note: "duplicate" }, "Duplicates", `in ${counted(DATA.duplicates.length, "set", "sets")}`),
    tile({ note: "leak" }, "Leaked", "between splits"),
    tile({ note: "protocol_deviation" }, "Off protocol", "for their site"),
  ];
}

const siteNumber = (index) => el("span", { class: "site-number" }, String(index + 1));

function findingsBySite() {
  const totals = SITE_COLUMNS.map(([site]) => matching({ site }).length);
  const rows = FILTERS.finding.options.map(([finding, label]) => {
    const kind = matching({ finding })[0].verdict;
    const cells = SITE_COLUMNS.map(([site], index) => {
      // The larger the share of the site's studies, the stronger the colour.
      const style = (number) => `--share:${Math.min(12 + 60 * Math.sqrt(number / totals[index]), 55)}%`;
      const cell = (number) => number > 0 && el("span", { class: `cell ${kind}`, style: style(number) }, count(number));
      return countLink({ site, finding }, cell) || muted("·");
    });
    const name = linkButton([el("i", { class: `dot ${kind}` }), label], () => showOnly({ finding }));
    return [name, countLink({ finding }), ...cells];
  });
  // A long name is cut short, so each column also has the number that the site has in the table beside it.
  const heads = SITE_COLUMNS.map(([, label], index) =>
    el("span", { title: label }, siteNumber(index), el("span", { class: "name" }, label)),
  );
  const nothing = DATA.trends.length ? "No single study has a finding. See the lasting shifts above." : "Nothing.";
  return rows.length ? table(["Finding", "All", ...heads], rows, "matrix") : nothing;
}

function verdictsBySite() {
  const rows = SITE_COLUMNS.map(([site, label], index) => {
    const parts = Object.entries(VERDICTS).map(([verdict, name]) => {
      const number = matching({ site, verdict }).length;
      return number > 0 && el("i", { class: verdict, style: `flex:${number}`, title: `${name}: ${number}` });
    });
    const passed = percent(matching({ site, verdict: "pass" }).length, matching({ site }).length);
    const name = linkButton(label, () => showOnly({ site }));
    return [siteNumber(index), name, countLink({ site }), el("div", { class: "bar" }, parts), passed];
  });
  return table(["", "Site", "Studies", "", "Passed"], rows, "where");
}

function showOverview() {
  const box = (heading, content) => el("div", { class: "box" }, el("h3", {}, heading), content);
  const about = `${counted(DATA.sites.length, "site", "sites")} · model ${DATA.model.name} · ${DATA.made}`;
  fill(
    byId("overview"),
    el("h2", { class: "headline" }, countLink({ verdict: "pass" }), " of ", countLink({}, studiesText), " passed"),
    el("p", { class: "muted" }, about),
    el("div", { class: "tiles" }, tiles()),
    trendRemarks(),
    DATA.remarks.map((remark) => el("p", { class: "remark" }, remark)),
    el("div", { class: "columns" }, box("What went wrong", findingsBySite()), box("Where", verdictsBySite())),
  );
}
