"use strict";
// The data, its wording, and the one way to make elements. Text is never parsed as markup.

const DATA = JSON.parse(document.getElementById("data").textContent);
const STUDIES = DATA.studies;
const BY_ID = new Map(STUDIES.map((study) => [study.id, study]));

const VERDICTS = { pass: "Pass", flag: "Flagged", not_assessed: "Not assessed" };
const CATEGORIES = { far_ood: "Far", medium_far_ood: "Medium-far", near_ood: "Near", id: "In distribution" };
const WORDING = {
  no_dce: "No contrast pair",
  unexplained: "Unlike the others",
  misregistration: "Motion between phases",
  leak: "Leak between splits",
};

const byId = (id) => document.getElementById(id);
const words = (code) => WORDING[code] ?? code[0].toUpperCase() + code.slice(1).replaceAll("_", " ");
const count = (n) => n.toLocaleString("en");
const counted = (n, one, many) => `${count(n)} ${n === 1 ? one : many}`;
const percent = (n, all) => `${((100 * n) / (all || 1)).toFixed(1).replace(/\.0$/, "")} %`;
const fixed = (value) => (value === null ? "–" : value.toFixed(2));
const codesOf = (items) => [...new Set(items.map((item) => item.code))];

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== false) node.setAttribute(name, value);
  }
  for (const child of children.flat(3)) if (child !== null && child !== false) node.append(child);
  return node;
}
const el = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function fill(node, ...children) {
  node.replaceChildren();
  filled(node, {}, children);
}

function table(heads, rows, kind = false) {
  const row = (tag) => (cells) => el("tr", {}, cells.map((cell) => el(tag, {}, cell)));
  return el("table", { class: kind }, heads && el("thead", {}, row("th")(heads)), el("tbody", {}, rows.map(row("td"))));
}

function grouped(items, keysOf) {
  const groups = new Map();
  for (const item of items) {
    for (const key of keysOf(item)) (groups.get(key) ?? groups.set(key, []).get(key)).push(item);
  }
  return groups;
}

const largestFirst = (groups) => new Map([...groups].sort((a, b) => b[1].length - a[1].length));
const BY_SITE = grouped(STUDIES, (study) => [study.site]);
const BY_VERDICT = grouped(STUDIES, (study) => [study.verdict]);
const BY_FINDING = largestFirst(grouped(STUDIES, (study) => codesOf(study.findings)));
const BY_NOTE = largestFirst(grouped(STUDIES, (study) => codesOf(study.notes)));
const sizeOf = (groups, key) => groups.get(key)?.length ?? 0;

const badge = (verdict) => el("span", { class: `badge ${verdict}` }, VERDICTS[verdict]);

function parameterText(name, value) {
  return typeof value === "string" ? value : `${+value.toPrecision(4)}${DATA.parameters[name][1]}`;
}

// A study's picture holds its panels side by side.
function panel(study, index) {
  const style = `width:${100 * DATA.panels.length}%;margin-left:${-100 * index}%`;
  const alt = DATA.panels[index];
  const error = () => fill(frame, el("span", {}, "Keep the folder “pictures” beside this page to see it."));
  const frame = el("div", { class: "panel" }, el("img", { src: study.picture, style, alt, error }));
  return frame;
}
