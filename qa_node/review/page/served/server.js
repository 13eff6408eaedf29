// Requests to the server of `qa-node review` (see review/app.py), and the saving of decisions there.
// The files in this folder are part of the served page only.

const POLL_MS = 2000;
const MAX_DECISIONS_PER_REQUEST = 20;
const TOKEN = new URLSearchParams(location.search).get("token");

const server = {
  trouble: "", // why decisions cannot be saved at present
  decisionsRead: DATA.decisions.length,
};

// The server answers only requests that carry the token of the address that it printed.
const withToken = (path, query = {}) => `${path}?${new URLSearchParams({ ...query, token: TOKEN })}`;

// Resolves to the response. If that is a refusal, or there is none, it throws an Error with a sentence to show.
async function request(path, query = {}, options = {}) {
  const response = await fetch(withToken(path, query), options).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

const getJson = async (path, query) => (await request(path, query)).json();

// With `keepalive`, the browser sends it even while the page closes.
const postJson = (path, content) =>
  request(path, {}, { method: "POST", body: JSON.stringify(content), keepalive: true });

// Calls `work` now, and again POLL_MS after each call has ended.
async function repeat(work) {
  await work();
  setTimeout(() => repeat(work), POLL_MS);
}

function setTrouble(trouble) {
  server.trouble = trouble;
  showProgress();
}

// Sending a decision twice does no harm: the server stores it once.
async function sendUnsaved() {
  try {
    while (UNSAVED.size) {
      const decisions = [...UNSAVED.values()].slice(-MAX_DECISIONS_PER_REQUEST);
      await postJson("decisions", decisions);
      addSavedDecisions(decisions);
    }
    if (server.trouble) setTrouble("");
  } catch (error) {
    setTrouble(error.message);
  }
}

// Fetches other reviewers' decisions, and sends again those of ours that did not arrive.
function keepDecisionsInStep() {
  repeat(async () => {
    try {
      const decisions = await getJson("decisions", { skip: server.decisionsRead });
      server.decisionsRead += decisions.length;
      const areNew = decisions.some((each) => !KNOWN_KEYS.has(keyOf(each)));
      if (decisions.length) addSavedDecisions(decisions);
      if (areNew) showDecisions();
      await sendUnsaved();
    } catch (error) {
      setTrouble(error.message);
    }
  });
  addEventListener("beforeunload", (event) => server.trouble && UNSAVED.size && event.preventDefault());
}
