// Starts the page.

function showNavigation() {
  const sections = [...document.querySelectorAll("section[data-title]:not([hidden])")];
  const links = sections.map((section) => linkButton(section.dataset.title, () => section.scrollIntoView()));
  fill(document.querySelector("nav"), links);
}

function listen() {
  ignoreSecondClicks();
  listenToDecisions();
  listenToKeys(actionFor, DECIDING_KEYS);
  addEventListener("popstate", onBackOrForward);
  addEventListener("scrollend", writeAddressSoon);
  addEventListener("beforeprint", showSummary);
  addEventListener("storage", () => {
    addUnsavedDecisions(browserDecisions()); // from another tab
    showDecisions();
  });
  byId("study").addEventListener("cancel", closeStudy);
  byId("reviewer").addEventListener("click", askReviewer);
  byId("export").addEventListener("click", exportDecisions);
  byId("show-summary").addEventListener("click", openSummary);
}

convertDecisionsOfFormat1();
addSavedDecisions(DATA.decisions);
addUnsavedDecisions(browserDecisions());
setReviewer();
byId("export").classList.toggle("primary", !DATA.served); // the served page saves by itself
if (DATA.served) keepInStep();
if (DATA.worklist) startWorklist();
showOverview();
makeFilterControls();
showSites();
showTrends();
showPlace();
showNavigation();
showDecisions();
if (history.state) scrollTo(history.state);
else if (location.hash.length > 1) {
  byId("gallery").scrollIntoView();
  returnToCard();
}
if (DATA.served && !hasOwnName()) askReviewer();
listen();
