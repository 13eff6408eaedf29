// Studies that show the same scan, side by side, and the choice of the one to keep.

const SETS_PER_PAGE = 6;
const COPY_SETS = DATA.duplicates.map((ids) => ids.map((id) => STUDY_BY_ID.get(id)));

let firstSetShown = null;

const copiesOf = (study) => COPY_SETS.find((copies) => copies.includes(study)) ?? [study];

function copyCard(study) {
  const panels = [study.pair ? PANEL.post : PANEL.subtraction, PANEL.mip].map((index) => panel(study, index));
  const voxel = ["Pixel size", "Slice spacing"].filter((label) => label in study.protocol);
  const keep = button(study.verdict === "pass" ? "Keep this one" : "Accept and keep this one", () => chooseCopy(study));
  return el(
    "div",
    { class: "copy", "data-id": study.id },
    button(panels, () => openStudy(study), { class: "pair once", "aria-label": `Open ${study.id}` }),
    el("div", { class: "line" }, studyLink(study), badge(study.verdict)),
    el("div", {}, [study.site, study.date, ...codesOf(study.findings).map(words)].filter(Boolean).join(" · ")),
    el("small", {}, voxel.map((label) => `${label} ${study.protocol[label]}`).join(" · ")),
    study.source && el("small", { class: "id" }, study.source),
    el(
      "div",
      { class: "actions once" },
      keep,
      button("Undo", () => undo(study)),
    ),
    el("div", { class: "standing" }, standingOf(study)),
  );
}

function showDuplicates() {
  const first = Number(place.sets) || 0;
  if (first === firstSetShown) return;
  firstSetShown = first;
  const sets = COPY_SETS.slice(first, first + SETS_PER_PAGE);
  const turner = pager(first, SETS_PER_PAGE, COPY_SETS.length, (sets) => goTo({ ...place, sets }));
  fill(
    byId("copy-sets"),
    sets.map((copies) => el("div", { class: "box copies" }, copies.map(copyCard))),
    turner,
  );
  byId("duplicates").hidden = COPY_SETS.length === 0;
}

// Closes the study, and scrolls to its set.
function showCopiesOf(study) {
  const index = Math.max(COPY_SETS.indexOf(copiesOf(study)), 0);
  goTo({ ...place, view: "", sets: index - (index % SETS_PER_PAGE) });
  document.querySelector(`.copy[data-id="${study.id}"]`)?.scrollIntoView({ block: "center" });
}
