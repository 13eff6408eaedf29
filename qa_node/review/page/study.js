// The dialog that shows one study: its images on the left, its facts on the right, and the decision below.

const OFFLINE_REMARK = "The command “qa-node review” shows all of a study's images.";

let openedStudy = null;

function openStudy(study) {
  forgetLastDecision();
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
  fill(byId("study-head"), studyHead(study));
  fill(byId("study-facts"), studyFacts(study));
  byId("study-side").scrollTop = 0;
  showNote(study);
  showReview(study);
  if (DATA.served) openViewer(study);
  else
    fill(
      byId("study-images"),
      storedPictures(study, study.picture ? OFFLINE_REMARK : `It has no picture. ${OFFLINE_REMARK}`),
    );
  byId("study").focus();
}

function studyHead(study) {
  const { studies, cursor } = gallery;
  const step = (label, name, by) =>
    button(label, () => moveBy(by), { "aria-label": name, disabled: !studies[cursor + by] });
  const about = [study.site, study.date].filter(Boolean).join(" · ");
  return [
    badge(study.verdict),
    el("h2", { id: "study-title", class: "id" }, study.id),
    el("span", { class: "muted grow", title: about }, about),
    muted(`${count(cursor + 1)} of ${count(studies.length)}`),
    step("←", "Previous study", -1),
    step("→", "Next study", 1),
    button("Close", closeStudy, { class: "once" }),
  ];
}
