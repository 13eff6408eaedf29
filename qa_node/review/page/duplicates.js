// Studies that show the same scan, side by side, and the choice of the one to keep.

const SETS_PER_PAGE = 6;
const COPY_SETS = DATA.duplicates.map((ids) => ids.map((id) => STUDY_BY_ID.get(id)));

const copiesOf = (study) => COPY_SETS.find((copies) => copies.includes(study)) ?? [study];

// If the reviewers disagree about these copies, the choice settles that.
function chooseCopy(chosen) {
  const settles = copiesOf(chosen).some((copy) => copyStatusOf(copy) === "disputed");
  for (const copy of copiesOf(chosen)) {
    record(copy, { decision: copy === chosen ? "accept" : "reject", applies_to: "duplicate", settles });
  }
}

function takeBackChoice(study) {
  for (const copy of copiesOf(study)) record(copy, { decision: "undo", applies_to: "duplicate" });
}

function copyCard(study) {
  const panels = [study.pair ? PANEL.post : PANEL.subtraction, PANEL.mip].map((index) => panel(study, index));
  const voxel = ["pixel_mm", "slice_mm"]
    .filter((name) => name in study.protocol)
    .map((name) => parameterText(name, study.protocol[name]));
  return el(
    "div",
    { class: "copy", "data-id": study.id },
    button(panels, () => openStudy(study), { class: "pair once", "aria-label": `Open ${study.id}` }),
    el("div", { class: "line" }, studyLink(study), badge(study.verdict)),
    el("div", {}, [study.site, study.date].filter(Boolean).join(" · ")),
    voxel.length === 2 && el("small", {}, `Pixels of ${voxel[0]}, slices ${voxel[1]} apart`),
    study.source && el("small", { class: "id" }, study.source),
    el("div", { class: "choice" }),
  );
}

function showDuplicates(first = 0) {
  const total = COPY_SETS.length;
  const sets = COPY_SETS.slice(first, first + SETS_PER_PAGE).map((copies) =>
    el("div", { class: "box copies" }, copies.map(copyCard)),
  );
  const turn = (label, to) => button(label, () => showDuplicates(to), { disabled: to < 0 || to >= total });
  const range = `Sets ${count(first + 1)} to ${count(first + sets.length)} of ${count(total)}`;
  fill(
    byId("duplicates"),
    el(
      "h2",
      {},
      "Duplicates",
      el("small", {}, "each set shows one scan; if you choose none, export keeps the first that passes"),
    ),
    sets,
    total > SETS_PER_PAGE &&
      el(
        "div",
        { class: "pager" },
        turn("Previous", first - SETS_PER_PAGE),
        range,
        turn("Next", first + SETS_PER_PAGE),
      ),
  );
  byId("duplicates").hidden = total === 0;
  showCopyChoices();
}

function showCopyChoices() {
  for (const node of document.querySelectorAll(".copy")) {
    const study = STUDY_BY_ID.get(node.dataset.id);
    const status = copyStatusOf(study);
    const isOwnChoice = status === "accept" && ownDecision(study, "duplicate")?.decision === "accept";
    const action = isOwnChoice
      ? button("Take back", () => takeBackChoice(study), { class: "once" })
      : button(status === "disputed" ? "Settle: keep this one" : "Keep this one", () => chooseCopy(study), {
          class: "once",
        });
    fill(
      node.querySelector(".choice"),
      action,
      status === "accept" && el("span", { class: "stamp accept" }, "Chosen"),
      stampsOf(study),
    );
  }
}

// Closes the study, and scrolls to its set.
function showCopiesOf(study) {
  const index = COPY_SETS.indexOf(copiesOf(study));
  closeStudy();
  showDuplicates(Math.max(index - (index % SETS_PER_PAGE), 0));
  document.querySelector(`.copy[data-id="${study.id}"]`)?.scrollIntoView({ block: "center" });
}
