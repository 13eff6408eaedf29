// Requests to the server of `qa-node review` (see review/server/app.py), and the saving of decisions there.
// The files in this folder are part of the served page only.

const POLL_MS = 2000;
const SAVE_TIMEOUT_MS = 5000;
const MAX_DECISIONS_PER_REQUEST = 20; // a request that outlasts the page may have 64 kB

const server = {
  token: new URLSearchParams(location.search).get("token"),
  trouble: "", // why decisions cannot be saved at present
  decisionsRead: DATA.decisions.length,
};

// The server answers only requests that carry the token of the address that it printed.
const withToken = (path, query = {}) => `${path}?${new URLSearchParams({ ...query, token: server.token })}`;

// Resolves to the response. If that is a refusal, or there is none, it throws an Error with a sentence to show.
async function request(path, query = {}, options = {}) {
  const response = await fetch(withToken(path, query), options).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

const getJson = async (...parts) => (await request(...parts)).json();
const inTime = () => ({ signal: AbortSignal.timeout(SAVE_TIMEOUT_MS) });

// With `keepalive`, the browser sends it even while the page closes.
const post = (path, content, options) =>
  request(path, {}, { method: "POST", body: JSON.stringify(content), keepalive: true, ...options });

// Calls `work` now, and again POLL_MS after each call has ended.
async function repeat(work) {
  await work();
  setTimeout(() => repeat(work), POLL_MS);
}

// Sends the unsaved decisions. Then it fetches all that are new, with the standings that follow from them.
// Sending a decision twice does no harm: the server stores it once.
async function synchronise() {
  const troubleBefore = server.trouble;
  try {
    const unsaved = [...UNSAVED.values()];
    while (unsaved.length) await post("decisions", unsaved.splice(-MAX_DECISIONS_PER_REQUEST), inTime());
    const answer = await getJson("review", { skip: server.decisionsRead, results: DATA.results }, inTime());
    server.trouble = "";
    if (answer.total > server.decisionsRead) {
      [server.decisionsRead, standings] = [answer.total, { ...standings, ...answer.standings }];
      addSavedDecisions(answer.decisions);
      showDecisions();
    }
  } catch (error) {
    server.trouble = error.message;
  }
  if (server.trouble !== troubleBefore) showProgress();
}

// A server that was started again has a new token. Its page hands that to the older tabs of the same results folder.
function keepInStep() {
  const tabs = new BroadcastChannel(`qa-node:${DATA.folder}`);
  tabs.postMessage(server.token);
  tabs.onmessage = ({ data }) => {
    server.token = data;
    history.replaceState(history.state, "", withToken("") + location.hash);
  };
  repeat(synchronise);
  addEventListener("beforeunload", (event) => server.trouble && UNSAVED.size && event.preventDefault());
}
