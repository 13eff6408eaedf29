"use strict";
// The one way to make elements. Text is never parsed as markup, so no text from a scan can run as code.
//
// Browsers load no JavaScript modules from a file, so review/html.py joins the page's files into one script.
// Each file can use the top-level names of all the others. main.js starts the page.

const byId = (id) => document.getElementById(id);

// An attribute whose value is a function is an event listener. One whose value is false is left out.
function setAttributes(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== false) node.setAttribute(name, value);
  }
  return node;
}

// Replaces the node's content. Children are elements, texts or lists of them; null, undefined and false are left out.
function fill(node, ...children) {
  const present = (child) => child !== null && child !== undefined && child !== false;
  node.replaceChildren(...children.flat(Infinity).filter(present));
  return node;
}

// Like fill(), but it keeps each element that has not changed. So a button keeps its focus, and a click on it is not
// lost. A button that is kept also keeps its listener, which therefore must not depend on what has changed.
function patch(node, ...children) {
  const comparable = (each) => each.cloneNode(each.nodeName === "BUTTON");
  const wanted = [...fill(document.createElement("div"), children).childNodes];
  const unused = [...node.childNodes];
  wanted.forEach((child, index) => {
    const at = unused.findIndex((old) => comparable(old).isEqualNode(comparable(child)));
    if (at < 0) return node.insertBefore(child, node.childNodes[index] ?? null);
    const passed = unused.splice(0, at + 1);
    if (!passed[at].isEqualNode(child)) patch(passed[at], [...child.childNodes]);
    for (const old of passed.slice(0, at)) old.remove();
  });
  for (const old of unused) old.remove();
}

// el("a", { href: "#" }, "text") makes an HTML element, and svg() an SVG element.
const el = (tag, attributes = {}, ...children) =>
  fill(setAttributes(document.createElement(tag), attributes), children);
const svg = (tag, attributes = {}, ...children) =>
  fill(setAttributes(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes), children);

const button = (label, click, attributes = {}) => el("button", { type: "button", click, ...attributes }, label);
const linkButton = (label, click) => button(label, click, { class: "link" });
const muted = (...children) => el("span", { class: "muted" }, children);

// A word that is explained when the pointer rests on it.
const term = (word, explanation) => el("abbr", { title: explanation }, word);

// `heads` may be null. Each row is a list of cells.
function table(heads, rows, className = false) {
  const row = (tag) => (cells) =>
    el(
      "tr",
      {},
      cells.map((cell) => el(tag, {}, cell)),
    );
  const head = heads && el("thead", {}, row("th")(heads));
  return el("table", { class: className }, head, el("tbody", {}, rows.map(row("td"))));
}

// `options` is a list of [value, label].
function select(options, change, attributes = {}) {
  const choices = options.map(([value, label]) => el("option", { value }, label));
  return el("select", { change: (event) => change(event.target.value), ...attributes }, choices);
}

// Setting the value that a field has already would move its cursor.
function showValue(control, value = "") {
  if (control && control.value !== value) control.value = value;
}

// "Previous" and "Next", if there is more than one page. `turn` takes the index of the new page's first item.
function pager(first, perPage, total, turn) {
  const step = (label, to) => button(label, () => turn(to), { disabled: to < 0 || to >= total });
  const range = `${count(first + 1)} to ${count(Math.min(first + perPage, total))} of ${count(total)}`;
  return (
    total > perPage &&
    el("div", { class: "pager" }, step("Previous", first - perPage), range, step("Next", first + perPage))
  );
}

// Asks in a dialog. With `field`, the user must type an answer. Resolves to the answer, or to null if cancelled.
function ask({ title, text, confirm, field = null, maxlength = 100 }) {
  const dialog = byId("question");
  const input = el("input", { id: "answer", required: "", pattern: ".*\\S.*", maxlength, autofocus: "" });
  const cancel = button("Cancel", () => dialog.close());
  const actions = el("div", { class: "actions" }, cancel, el("button", { class: "primary", value: "yes" }, confirm));
  const label = field && el("label", {}, field, input);
  fill(dialog, el("form", { method: "dialog" }, el("h2", {}, title), el("p", {}, text), label, actions));
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue ? input.value.trim() : null), { once: true });
  });
}

// The second click of a double-click must not land on whatever the first one has brought under the pointer.
// This drops it, if the first click was on an element of the class "once".
function ignoreSecondClicks() {
  let firstWasOnce = false;
  const onMouse = (event) => {
    if (event.detail <= 1) firstWasOnce = event.target.closest(".once") !== null;
    if (event.detail <= 1 || !firstWasOnce) return;
    event.stopPropagation();
    event.preventDefault();
  };
  for (const kind of ["mousedown", "click"]) addEventListener(kind, onMouse, { capture: true });
  addEventListener("keydown", () => (firstWasOnce = false));
}

// `actionFor` takes a key in lower case, and returns its function if it has one. A key of `deciding` that is held down
// acts only once. No key acts while a question is open.
function listenToKeys(actionFor, deciding) {
  addEventListener("keydown", (event) => {
    const key = event.key?.toLowerCase();
    const isBusy = event.ctrlKey || event.metaKey || event.altKey || event.isComposing || byId("question").open;
    const action = !isBusy && actionFor(key);
    if (!action) return;
    event.preventDefault();
    if (!(event.repeat && key in deciding)) action();
  });
}
