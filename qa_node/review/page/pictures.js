// A study's stored picture. It is one JPEG that holds the panels DATA.panels side by side.

const PANEL = { pre: 0, post: 1, subtraction: 2, mip: 3, heat: 4 };

// One panel of the picture. A study without a picture gets the reason in its place.
function panel(study, index) {
  if (!study.picture) {
    const reason = (study.findings[0] ?? study.notes[0])?.message ?? "No picture";
    return el("div", { class: `panel empty ${study.verdict}` }, el("span", {}, reason));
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
    const caption = explanations[index] ? term(name, explanations[index]) : name;
    return el("figure", {}, image, el("figcaption", {}, caption, remarkOn(index)));
  });
  const kind = study.picture ? "pictures" : "pictures none";
  return el("div", { class: kind }, study.picture && figures, el("p", {}, remark));
}
