// How each study stands, how far the review has come, and the warning about unsaved decisions.

const STATUSES = {
  accept: "Accepted",
  repair: "Repair chosen",
  reject: "Rejected",
  mixed: "One breast rejected",
  partly: "One breast accepted",
  disputed: "Disagreement",
  lapsed: "Lapsed",
  none: "Undecided",
};

// Python's word for each breast. While that is out of date, it is the newest decision that was recorded.
function opinionsOn(study) {
  if (!isPending(study)) return standings[study.id]?.breasts ?? ["none"];
  return sidesOf(study).map((side) => onBreast(study, side)?.decision.replace("undo", "none") ?? "none");
}

// One of STATUSES, for the study as a whole.
function statusOf(study) {
  const opinions = new Set(opinionsOn(study));
  if (opinions.size === 1) return [...opinions][0];
  return ["disputed", "lapsed"].find((each) => opinions.has(each)) ?? (opinions.has("reject") ? "mixed" : "partly");
}

// A study that passed needs no review, nor does a copy that was set aside.
const isSetAside = (study) => newestDecision(study, ["duplicate"])?.decision === "reject";
const isDue = (study) =>
  ["lapsed", "disputed"].includes(statusOf(study)) ||
  (statusOf(study) === "none" && study.verdict !== "pass" && !isSetAside(study));

// The stamp of its review and, on the served page, what `export` will do with it.
function standingOf(study) {
  const status = statusOf(study);
  const stamp = status !== "none" ? STATUSES[status] : isSetAside(study) && "Another copy chosen";
  const { fate, kept, hint } = isPending(study) ? { fate: "Not saved yet" } : (standings[study.id] ?? {});
  const fateLine = el("span", { class: kept ? "fate toned pass" : "fate" }, fate, hint && el("small", {}, hint));
  return [stamp && el("span", { class: `stamp ${status}` }, stamp), DATA.served && fateLine];
}

function showProgress() {
  const chip = (filters, label, kind) =>
    countLink(filters, (number) => (number > 0 || !kind) && `${count(number)} ${label}`, `chip ${kind ?? ""}`);
  patch(
    byId("progress"),
    chip({ decision: "due" }, "to review"),
    chip({ decision: "lapsed" }, "lapsed", "lapsed"),
    chip({ decision: "disputed" }, "disputed", "disputed"),
    DATA.served && chip({ export: "kept" }, "to export"),
  );
  for (const node of document.querySelectorAll(".unsaved")) patch(node, unsavedText() || null);
}

// What the user must know about decisions that are not stored with the results. Empty if there are none.
function unsavedText() {
  const notSaved = (number) => `${counted(number, "change is", "changes are")} not saved`;
  const where = storageWorks ? "The browser keeps a copy." : "The browser cannot keep a copy, so keep the page open.";
  if (DATA.served) {
    const advice = `${notSaved(UNSAVED.size)}. ${where} Start qa-node review again, or export the decisions.`;
    return server.trouble && `${server.trouble} ${UNSAVED.size ? advice : ""}`;
  }
  const notExported = [...UNSAVED.values()].filter((each) => !each.exported).length;
  if (notExported) return `${notSaved(notExported)} with the results. ${where} Export the decisions when you are done.`;
  return UNSAVED.size && "Exported. Give decisions.csv to qa-node with --decisions, or save it in the results folder.";
}
