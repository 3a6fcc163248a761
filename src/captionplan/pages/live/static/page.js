// The page around the panels: going through photos, adding them, and undo.

import {Album} from "./album.js";
import {call} from "./api.js";
import {Corrections} from "./corrections.js";
import {Panel} from "./panel.js";

const MOST_MEGABYTES = 50;  // as in guard.py. A browser cannot read a refusal that comes while it is sending
const byId = id => document.getElementById(id);
const field = byId("correction"), list = byId("photos");
const complain = (...faults) => byId("refused").textContent = faults.join("\n");

const [{models, named, finetune}, photos] = await Promise.all([call("GET", "models"), call("GET", "photos")]).catch(error => {
  complain(error.message);
  throw error;
});
const undos = [], panels = [];
let photo = null, keys = 0;

const page = {
  models,
  photos,
  open,
  remember(where, undo) {
    undos.push([where, undo]);
    byId("undo").disabled = false;
  },
  keep: caption => corrections.keep(caption),
  mark(where) {
    list.options[photos.indexOf(where)].text = title(where, photos.indexOf(where));
    countCorrections();
  },
  saveCorrections: () => corrections.save(),
  // Among those after the open photo, so that Next leads to them and nothing moves behind a person.
  putFirst(unsure) {
    const start = photos.indexOf(photo) + 1, rest = photos.slice(start);
    const rank = own => unsure.has(own.id) && !own.correction.trim() ? 0 : 1;
    const sorted = rest.toSorted((one, other) => rank(one) - rank(other));
    if (sorted.every((own, place) => own === rest[place]) && photos.every(own => Boolean(own.unsure) === unsure.has(own.id))) return;
    sorted.forEach((own, place) => photos[start + place] = own);
    for (const own of photos) own.unsure = unsure.has(own.id);
    listPhotos();
  },
  async adopt(model) {
    models.splice(0, models.length, ...(await call("GET", "models")).models);
    byId("second").append(new Option(model, model));
    panels.forEach((panel, place) => panel.offer(place ? panel.part(".model").value : model));
    if (photo) panels[0].open(photo);
  },
};
const corrections = new Corrections(page);

function undo() {
  if (!undos.length) return;
  const [where, act] = undos.pop();
  byId("undo").disabled = !undos.length;
  act();
  if (where !== photo) open(where);
}

function open(next) {
  photo = next;
  byId("empty").hidden = Boolean(photo);
  document.querySelector("main").hidden = document.querySelector("nav").hidden = !photo;
  if (!photo) return;
  history.replaceState(null, "", `#${photo.id}`);
  list.value = photo.id;
  corrections.open(photo);
  byId("previous").disabled = photo === photos[0];
  byId("next").disabled = photo === photos.at(-1);
  for (const panel of panels) panel.open(photo);
}

const step = by => photos[photos.indexOf(photo) + by] && open(photos[photos.indexOf(photo) + by]);
const title = (own, place) => `${place + 1} of ${photos.length}: ${own.name}${own.correction.trim() ? " ✓" : own.unsure ? " (unsure)" : ""}`;

function listPhotos() {
  const options = new DocumentFragment();
  photos.forEach((own, place) => options.append(new Option(title(own, place), own.id)));
  list.replaceChildren(options);
  list.value = photo?.id;
  countCorrections();
}

function countCorrections() {
  const count = photos.filter(own => own.correction.trim()).length;
  byId("download").textContent = `Download CSV (${count} caption${count === 1 ? "" : "s"})`;
}

async function add(files) {
  const faults = [], keysBefore = keys;
  let first = null;
  for (const file of files) {
    try {
      if (file.size > MOST_MEGABYTES * 1e6) throw new Error(`${file.name} is over ${MOST_MEGABYTES} MB. Make a smaller copy, and add that.`);
      const added = await call("POST", `photos?name=${encodeURIComponent(file.name)}`, file);
      if (!photos.some(own => own.id === added.id)) {
        photos.push(added);
        corrections.enter(added);
      }
      listPhotos();
      // Not under someone who has gone on typing, or the rest would be this photo's caption.
      if (!first && (!photo || keys === keysBefore)) open(first = photos.find(own => own.id === added.id));
    } catch (error) {
      faults.push(error.message);
    }
  }
  complain(...faults);
}

function setPanel(place, model) {
  panels.splice(place, 1)[0]?.element.remove();
  if (!model) return;
  panels.push(new Panel(page, model));
  byId("panels").append(panels[place].element);
  if (photo) panels[place].open(photo);
}

byId("previous").onclick = () => step(-1);
byId("next").onclick = () => step(1);
list.onchange = () => open(photos[list.selectedIndex]);
byId("undo").onclick = undo;
byId("choose").onclick = () => byId("files").click();
byId("files").onchange = async ({target}) => {
  await add([...target.files]);
  target.value = "";
};
byId("second").append(...models.map(model => new Option(model.name, model.name)));
byId("second").onchange = ({target}) => setPanel(1, target.value);
byId("panels").addEventListener("change", ({target}) => {
  if (target === panels[1]?.part(".model")) byId("second").value = target.value;
});

field.addEventListener("input", () => keys++);
field.onkeydown = event => {
  if (event.key !== "Enter" || event.isComposing) return;
  event.preventDefault();
  if (!event.repeat) byId("correcting").requestSubmit();
};
// At once, and not when the server answers, since the next keys are meant for the next photo.
byId("correcting").onsubmit = event => {
  event.preventDefault();
  corrections.save();
  step(1);
};
byId("finetune").textContent = finetune;
byId("download").onclick = async event => {
  event.preventDefault();
  if (!await corrections.save()) return;
  Object.assign(document.createElement("a"), {href: event.target.href, download: "corrections.csv"}).click();
  byId("finetune").textContent = await call("GET", "models").then(own => own.finetune, () => finetune);
};

addEventListener("keydown", event => {
  const isTyping = event.target.matches?.("textarea") || (event.target.matches?.("input") && event.target.value);
  if (event.key !== "z" || !(event.ctrlKey || event.metaKey) || isTyping) return;
  event.preventDefault();
  undo();
});
for (const name of ["dragover", "dragleave", "drop"]) {
  addEventListener(name, event => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dropping", name === "dragover");
    if (name === "drop") add([...event.dataTransfer.files]);
  });
}

for (const own of photos) corrections.enter(own);
setPanel(0, models[0].name);
if (named > 1) setPanel(1, byId("second").value = models[1].name);
listPhotos();
open(photos.find(own => `#${own.id}` === location.hash) ?? photos[0]);
new Album(page);
