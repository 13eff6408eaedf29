// The data that came with the page (see page_data.py), and the words and numbers in which it is shown.

const DATA = JSON.parse(byId("data").textContent);
const STUDIES = DATA.studies; // worst first
const STUDY_BY_ID = new Map(STUDIES.map((study) => [study.id, study]));

const VERDICTS = { pass: "Pass", flag: "Flagged", not_assessed: "Not assessed" };
const CATEGORIES = { far_ood: "Far", medium_far_ood: "Medium-far", near_ood: "Near", id: "In distribution" };
const SPECIAL_WORDING = {
  no_dce: "No contrast pair",
  unexplained: "Unexplained anomaly",
  misregistration: "Motion between phases",
  leak: "Leak between splits",
  low_snr: "Too noisy",
  contrast_in_pre: "Contrast agent in the first phase",
};

// "wrong_crop" becomes "Wrong crop".
const words = (code) => SPECIAL_WORDING[code] ?? code[0].toUpperCase() + code.slice(1).replaceAll("_", " ");
const count = (number) => number.toLocaleString("en");
const counted = (number, one, many) => `${count(number)} ${number === 1 ? one : many}`;
const studiesText = (number) => counted(number, "study", "studies");
const percent = (part, whole) => `${((100 * part) / (whole || 1)).toFixed(1).replace(/\.0$/, "")} %`;
const twoDecimals = (value) => (value === null ? "–" : value.toFixed(2));
const threeDigits = (value) => String(Number(Number(value.toPrecision(3)).toFixed(3))); // and three decimals at most
const localTime = (time) => new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });
const badge = (verdict) => el("span", { class: `badge ${verdict}` }, VERDICTS[verdict]);

// A study's breasts in the order in which an axial image shows them: the right one first.
const breastsOf = (study) => study.breasts.toSorted((a, b) => (b.side === "right") - (a.side === "right"));

// The codes of some findings or notes, each once.
const codesOf = (items) => [...new Set(items.map((item) => item.code))];

// A Map from each key to the items that have it. `keysOf` returns a list, so an item can be in several groups.
function grouped(items, keysOf) {
  const groups = new Map();
  for (const item of items) {
    for (const key of keysOf(item)) {
      if (!groups.has(key)) groups.set(key, []);
      groups.get(key).push(item);
    }
  }
  return groups;
}

const BY_SITE = grouped(STUDIES, (study) => [study.site]);
