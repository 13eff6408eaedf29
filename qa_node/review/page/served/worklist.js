// The node's worklist. It updates by itself, and its buttons call the functions of the commands of the same names.

const worklist = { statuses: new Map(), latestRequest: 0 };

function startWorklist() {
  byId("worklist").hidden = false;
  byId("worklist-show").addEventListener("change", (event) => goTo({ ...place, show: event.target.value }));
  byId("worklist-find").addEventListener("input", (event) => adjustPlace({ find: event.target.value }));
  showWorklist(DATA.worklist);
  repeat(updateWorklist);
}

async function updateWorklist() {
  const number = ++worklist.latestRequest;
  const query = { show: place.show ?? "", find: place.find ?? "", open: openedStudy?.id ?? "" };
  for (const name of ["show", "find"]) showValue(byId(`worklist-${name}`), place[name]);
  try {
    const answer = await getJson("worklist", query, inTime());
    if (number === worklist.latestRequest) showWorklist(answer);
  } catch (error) {
    patch(byId("node-state"), el("span", { class: "badge flag" }, `Out of date. ${error.message}`));
  }
}

function showWorklist({ state, studies, total, finished, open }) {
  worklist.statuses = new Map([...studies, open].filter(Boolean).map((status) => [status.id, status]));
  const update = linkButton("Update the overview", () => location.reload());
  const kind = state === "stopped" ? "flag" : "pass";
  patch(
    byId("node-state"),
    el("span", { class: `badge ${kind}` }, `The node is ${state}`),
    finished > STUDIES.length && update,
  );
  const heads = ["Received", "Accession", "State", "Verdict", "Report", "Routes", ""];
  const rows = table(heads, studies.map(worklistRow), "worklist");
  studies.forEach((status, index) => (rows.tBodies[0].rows[index].dataset.study = status.id));
  const more =
    total > studies.length && el("p", { class: "muted" }, `The newest ${studies.length} of ${count(total)}.`);
  patch(byId("worklist-rows"), total ? rows : "No study.", more);
  if (open?.id === openedStudy?.id && open) {
    const heading = el("h3", {}, `Accession number ${open.accession || "unknown"}`, el("small", {}, words(open.state)));
    const remark = open.actions.includes("release") && muted("Accepting it does not send it. Release does.");
    patch(byId("study-node"), heading, routesOf(open), remark, actionsOf(open, false));
  }
}

const withDetail = (text, detail) => el("div", {}, text, detail && el("small", {}, detail));

const routesOf = ({ routes, releases }) => [
  routes.map(({ route, state, reason }) => withDetail(el("span", { class: state }, `${route}: ${state}`), reason)),
  releases.map(({ by, reason, at }) => withDetail(null, `Released by ${by} on ${localTime(at)}: ${reason}`)),
];

function actionsOf({ id, actions, verdict, has_images }, mayView) {
  const view = mayView && (verdict || has_images) && button("View", () => withMessage(() => viewFromWorklist(id)));
  const buttons = actions.map((action) => button(words(action), () => act(action, worklist.statuses.get(id))));
  return el("div", { class: "actions once" }, view, buttons);
}

function worklistRow(status) {
  const delivery = status.delivery === "kept" ? "Not sent" : status.delivery && words(status.delivery);
  return [
    withDetail(status.received_at ? localTime(status.received_at) : "–", status.scanner || status.sender),
    withDetail(status.accession || "–", el("span", { class: "id" }, status.id)),
    withDetail(el("span", { class: status.state }, words(status.state)), status.reason),
    status.verdict ? withDetail(badge(status.verdict), [...new Set(status.findings)].map(words).join(", ")) : "–",
    withDetail(delivery || "–", status.delivery_error),
    status.routes.length ? routesOf(status) : "–",
    actionsOf(status, true),
  ];
}

// Does `work`, and shows the sentence that it returns, or the reason why it failed.
async function withMessage(work) {
  const [text, kind] = await work().then(
    (sentence) => [sentence, ""],
    (error) => [error.message, "toned flag"],
  );
  fill(byId(openedStudy ? "last-action" : "worklist-message"), el("span", { class: kind }, text));
}

// A release names the faults of `status`, which the dialog shows. The node refuses it if there are others by then.
async function act(action, status) {
  if (action === "release" && !hasOwnName()) await askReviewer();
  if (action === "release" && !hasOwnName()) return;
  const despite = status.faults.length ? `, despite: ${status.faults.join("; ")}` : "";
  const question = {
    release: {
      text: `Its images will be sent${despite}. This is recorded with your name, ${reviewer}.`,
      field: "Reason",
      maxlength: DATA.max_reason,
    },
    discard: { text: "Its images will be deleted from the node. This cannot be taken back." },
  }[action];
  const title = `${words(action)} ${status.accession || status.id}?`;
  const reason = question ? await ask({ title, confirm: words(action), ...question }) : "";
  if (reason === null) return;
  const sent = { by: reviewer, reason, seen: status.seen };
  await withMessage(async () => (await post(`worklist/${status.id}/${action}`, sent)).text());
  updateWorklist();
}

// The study may have arrived, or been assessed again, since the page was loaded. So it is fetched anew.
async function viewFromWorklist(id) {
  const { study, standing } = await getJson(`studies/${id}`);
  if (!STUDIES.length && worklist.statuses.get(id).verdict) {
    history.pushState({ top: scrollY }, "", `#at=${id}&view=study`);
    return location.reload(); // the page of an empty node has no limits and no totals
  }
  const known = STUDY_BY_ID.get(id) ?? {};
  // Only the comparison of all studies gives notes such as "duplicate", so an unchanged study stays as it is.
  const isUnchanged = known.fingerprint === study.fingerprint && known.score === study.score;
  STUDY_BY_ID.set(id, Object.assign(known, isUnchanged ? {} : study));
  standings[id] = standing;
  addUnsavedDecisions(browserDecisions());
  sliceCache.clear();
  openStudy(known);
}
