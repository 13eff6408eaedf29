// A study's stored picture. It is one JPEG that holds the panels DATA.panels side by side.

const PANEL = { pre: 0, post: 1, subtraction: 2, mip: 3, heat: 4 };

// One panel of the picture. A study without a picture gets the reason in its place.
function panel(study, index) {
  if (!study.picture) {
    return el(
      "div",
      { class: `panel empty ${study.verdict}` },
      el("span", {}, (study.findings[0] ?? study.notes[0])?.message ?? "No picture"),
    );
  }
  const missing = DATA.served ? "The picture is gone." : "Keep the folder “pictures” beside this page to see it.";
  const image = el("img", {
    src: DATA.served ? withToken(study.picture) : study.picture,
    alt: DATA.panels[index],
    style: `width:${100 * DATA.panels.length}%;margin-left:${-100 * index}%`,
    error: () => fill(frame, el("span", {}, missing)),
  });
  const frame = el("div", { class: "panel" }, image);
  return frame;
}

// The panel that shows most: the MIP of a normal study, the outline of a misplaced one, the heat of a local fault.
function mostTellingPanel(study) {
  const anyBreast = (test) => study.breasts.some((breast) => test(breast.grades));
  if (study.verdict !== "flag") return PANEL.mip;
  if (anyBreast((grades) => grades.orientation && !grades.protocol)) return study.pair ? PANEL.post : PANEL.mip;
  return anyBreast((grades) => grades.extent === 1) ? PANEL.heat : PANEL.subtraction;
}

// All panels, with their names, and `remark` beside them.
function storedPictures(study, remark) {
  const explanations = {
    [PANEL.mip]: "Maximum intensity projection: the brightest value of the subtraction through all slices",
    [PANEL.heat]: "Where the findings lie, through all slices, drawn over the MIP",
  };
  const remarkOn = (index) => index === PANEL.heat && study.verdict === "pass" && " (no finding)";
  const figures = DATA.panels.map((name, index) => {
    const isAbsent = index <= PANEL.post && !study.pair;
    const image = isAbsent
      ? el("div", { class: "panel" }, el("span", {}, "Only a subtraction was supplied."))
      : panel(study, index);
    return el(
      "figure",
      {},
      image,
      el("figcaption", {}, explanations[index] ? term(name, explanations[index]) : name, remarkOn(index)),
    );
  });
  return el(
    "div",
    { class: study.picture ? "pictures" : "pictures none" },
    study.picture && figures,
    el("p", {}, remark),
  );
}
