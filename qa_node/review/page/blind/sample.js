// The data of the blind page (see server/blind.py), and what the viewer needs of the page around it.

const DATA = JSON.parse(byId("data").textContent);
const STUDIES = DATA.studies; // only their ids, in random order
let position = 0; // of the open study

const words = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
const neighbour = (step) => STUDIES[position + step];
const storedPictures = (study, message) => el("div", { class: "pictures none" }, el("p", {}, message));
const showReview = () => {}; // here the buttons do not depend on the image that is shown
