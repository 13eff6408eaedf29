// The dialog that shows one study: its images on the left, its facts on the right, and the decision below.

const OFFLINE_REMARK = "The command “qa-node review” shows all of a study's images.";

let openedStudy = null;

function openStudy(study) {
  if (study !== openedStudy) goTo({ ...place, at: study.id, view: "study" });
}

function closeStudy() {
  goTo({ ...place, view: "" });
  returnToCard();
}

const studyLink = (study) => button(study.id, () => openStudy(study), { class: "link id once" });

function hideStudy() {
  if (!openedStudy) return;
  saveNote();
  openedStudy = null;
  if (DATA.served) closeViewer();
  // Closing gives the focus back to the card that opened the dialog, and that would become the current one.
  byId("cards").inert = true;
  byId("study").close();
  byId("cards").inert = false;
}

function showStudy(study) {
  if (study === openedStudy) return;
  saveNote();
  openedStudy = study;
  if (!byId("study").open) byId("study").showModal();
  for (const id of ["study-node", "study-review", "last-action"]) fill(byId(id));
  patch(byId("study-head"), studyHead(study));
  fill(byId("study-facts"), studyFacts(study));
  byId("study-side").scrollTop = 0;
  if (DATA.served) openViewer(study);
  else
    fill(byId("study-images"), storedPictures(study, `${study.picture ? "" : "It has no picture. "}${OFFLINE_REMARK}`));
  showReview(study);
  byId("study").focus();
}

function studyHead(study) {
  const step = (label, name, by) => button(label, () => moveBy(by), { "aria-label": name, disabled: !neighbour(by) });
  const about = [study.name, study.site, study.date].filter(Boolean).join(" · ");
  return [
    badge(study.verdict),
    el("h2", { id: "study-title", class: "id" }, study.id),
    el("span", { class: "grow", title: about }, about),
    muted(neighbour(0) && `${count(gallery.cursor + 1)} of ${count(gallery.studies.length)}`),
    step("←", "Previous study", -1),
    step("→", "Next study", 1),
    button("Close", closeStudy, { class: "once" }),
  ];
}
