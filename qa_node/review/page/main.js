// Starts the page.

function showNavigation() {
  const sections = [...document.querySelectorAll("section[data-title]:not([hidden])")];
  fill(
    document.querySelector("nav"),
    sections.map((section) => linkButton(section.dataset.title, () => section.scrollIntoView())),
  );
}

function listen() {
  ignoreSecondClicks();
  addEventListener("keydown", onKey);
  addEventListener("popstate", onBackOrForward);
  addEventListener("beforeprint", showSummary);
  addEventListener("pagehide", saveNote);
  addEventListener("storage", () => {
    addBrowserDecisions(); // from another tab
    showDecisions();
  });
  byId("note").addEventListener("change", saveNote);
  byId("study").addEventListener("cancel", closeStudy);
  byId("reviewer").addEventListener("click", askReviewer);
  byId("export").addEventListener("click", exportDecisions);
  byId("show-summary").addEventListener("click", () => {
    goTo({ ...place, view: "summary" });
    scrollTo(0, 0);
  });
}

history.scrollRestoration = "manual"; // the address tells the place
convertDecisionsOfFormat1();
addSavedDecisions(DATA.decisions);
addBrowserDecisions();
byId("export").classList.toggle("primary", !DATA.served); // the served page saves by itself
if (DATA.served) keepDecisionsInStep();
if (DATA.has_worklist) startWorklist();
showOverview();
makeFilterControls();
showDuplicates();
showSites();
showMap();
showNavigation();
showGallery();
if (location.hash.length > 1) {
  byId("gallery").scrollIntoView();
  focusCurrentCard();
}
loadReviewer();
showPlace();
showDecisions();
if (DATA.served && !hasOwnName()) askReviewer();
listen();
