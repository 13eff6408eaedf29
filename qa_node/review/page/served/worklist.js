// The node's worklist. It updates by itself, and its buttons do what the commands of the same names do.

// What each action asks before it is done. An action that is not listed here asks nothing.
const CONFIRMATIONS = {
  release: {
    text: "Its images will be sent to the routes, although it did not pass. Your name and reason are recorded.",
    field: "Reason",
  },
  discard: { text: "Its images will be deleted from the node. This cannot be taken back." },
};

const worklist = { query: { show: "all", search: "" }, shown: "", latestRequest: 0 };

function startWorklist() {
  const change = (fields) => {
    Object.assign(worklist.query, fields);
    updateWorklist();
  };
  const kinds = [
    ["all", "All"],
    ["attention", "Those that need attention"],
  ];
  const search = el("input", {
    id: "worklist-search",
    type: "search",
    input: (event) => change({ search: event.target.value }),
  });
  fill(
    byId("worklist"),
    el("h2", {}, "Worklist", el("small", {}, "newest first; it updates by itself")),
    el(
      "div",
      { class: "filters" },
      el(
        "label",
        {},
        "Studies",
        select(kinds, (show) => change({ show }), { id: "worklist-show" }),
      ),
      el("label", {}, "Accession number or id", search),
      el("span", { id: "worklist-message", role: "status" }),
    ),
    el("div", { id: "worklist-rows", class: "box" }),
  );
  byId("worklist").hidden = false;
  repeat(updateWorklist);
}

async function updateWorklist() {
  const number = ++worklist.latestRequest;
  try {
    const answer = await getJson("worklist", worklist.query);
    // Drawing the same rows again would take the focus from their buttons.
    if (number !== worklist.latestRequest || JSON.stringify(answer) === worklist.shown) return;
    worklist.shown = JSON.stringify(answer);
    const heads = ["Received", "Scanner", "Accession", "State", "Verdict", "Report", "Routes", ""];
    const more =
      answer.total > answer.studies.length &&
      el("p", { class: "muted" }, `The newest ${answer.studies.length} of ${count(answer.total)}.`);
    fill(
      byId("worklist-rows"),
      answer.total ? table(heads, answer.studies.map(worklistRow), "worklist") : "No study.",
      more,
    );
  } catch (error) {
    worklist.shown = "";
    fill(byId("worklist-rows"), `The worklist cannot be read. ${error.message}`);
  }
}

const deliveryText = (delivery) => (delivery === "kept" ? "Not sent" : words(delivery));

function worklistRow(status) {
  const withDetail = (text, detail) => [text, detail && el("small", {}, detail)];
  const route = ({ route: name, state, reason }) => el("div", {}, withDetail(`${name}: ${state}`, reason));
  const release = ({ by, reason }) => el("small", {}, `Released by ${by}: ${reason}`);
  const actions = status.actions.map((action) => button(words(action), () => act(action, status), { class: "once" }));
  const view =
    (status.verdict || status.has_images) && button("View", () => viewFromWorklist(status), { class: "once" });
  return [
    status.received_at ? localTime(status.received_at) : "–",
    status.scanner || status.sender,
    withDetail(status.accession || "–", el("span", { class: "id" }, status.id)),
    withDetail(words(status.state), status.reason),
    status.verdict ? withDetail(badge(status.verdict), [...new Set(status.findings)].map(words).join(", ")) : "–",
    status.delivery ? withDetail(deliveryText(status.delivery), status.delivery_error) : "–",
    status.routes.length ? [status.routes.map(route), status.releases.map(release)] : "–",
    el("div", { class: "actions" }, view, actions),
  ];
}

// Does `work`, and shows the sentence that it returns, or the reason why it failed.
async function withMessage(work) {
  try {
    fill(byId("worklist-message"), await work());
  } catch (error) {
    fill(byId("worklist-message"), el("span", { class: "toned flag" }, error.message));
  }
}

async function act(action, status) {
  const name = status.accession || status.id;
  const question = CONFIRMATIONS[action];
  const reason = question ? await ask({ title: `${words(action)} ${name}?`, confirm: words(action), ...question }) : "";
  if (reason === null) return;
  await withMessage(async () => {
    await postJson(`worklist/${status.id}/${action}`, { by: reviewer, reason });
    return `${words(action)} of ${name}: the node has taken it on.`;
  });
  updateWorklist();
}

// The study may have arrived, or been assessed again, since the page was loaded. So it is fetched anew.
function viewFromWorklist(status) {
  withMessage(async () => {
    const fresh = { ...(await getJson(`studies/${status.id}`)), site: status.site ?? status.sender };
    if (!STUDY_BY_ID.has(fresh.id)) {
      STUDY_BY_ID.set(fresh.id, fresh);
      STUDIES.unshift(fresh);
    }
    const study = STUDY_BY_ID.get(fresh.id);
    // Only the comparison of all studies gives a place on the map, and notes such as "duplicate".
    const isUnchanged = study.fingerprint === fresh.fingerprint && study.score === fresh.score;
    if (!isUnchanged) Object.assign(study, fresh);
    sliceCache.clear();
    gallery.selection = null;
    openStudy(study);
    showDecisions();
  });
}
