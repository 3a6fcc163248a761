// What concerns all the photos: finding the unsure captions, teaching the model, and saving every caption.

import {call} from "./api.js";

const PAUSE = 1000, MANY = 20;
const byId = id => document.getElementById(id);
const pause = () => new Promise(resolve => setTimeout(resolve, PAUSE));

export class Album {
  // `page` gives `photos`, `saveCorrections()`, `putFirst(ids)` and `adopt(model)`.
  constructor(page) {
    this.page = page;
    byId("unsure-first").checked = page.photos.length > MANY;
    byId("unsure-first").onchange = () => this.survey();
    byId("teach").onclick = async () => await page.saveCorrections() && this.follow("POST");
    byId("cancel").onclick = () => call("DELETE", "teaching").catch(error => byId("lesson").textContent = error.message);
    for (const button of document.querySelectorAll("[data-form]")) button.onclick = () => this.save(button.dataset.form);
    this.survey();
    this.follow("GET");
  }

  // It tells whether every photo has been captioned.
  survey() {
    const isWanted = () => this.saving || byId("unsure-first").checked;
    return this.surveying ??= (async () => {
      while (isWanted()) {
        const {done, photos, unsure} = await call("POST", "review");
        byId("surveyed").textContent = `${done} of ${photos} captioned, and ${unsure.length} unsure.`;
        if (byId("unsure-first").checked) this.page.putFirst(new Set(unsure));
        if (done === photos) return true;
        await pause();
      }
    })().catch(error => void (byId("surveyed").textContent = error.message)).finally(() => this.surveying = null);
  }

  async save(form) {
    const tell = text => byId("exported").textContent = text;
    if (this.saving) return;
    this.saving = true;
    tell("");
    try {
      if (!await this.page.saveCorrections()) return;
      tell("Captioning the rest first…");
      if (!await this.survey()) return tell("Nothing was saved, since the server did not answer. Try again.");
      if (form === "csv") {
        Object.assign(document.createElement("a"), {href: "api/captions.csv", download: "captions.csv"}).click();
        return tell("");
      }
      const {written, kept, waiting, faults} = await call("POST", `sidecars/${form}`);
      tell(`Saved ${written}.${kept ? ` ${kept} had a caption already, and keep it.` : ""}${waiting ? ` ${waiting} cannot be read.` : ""} ${faults.slice(0, 5).join(" ")}`.trim());
    } catch (error) {
      tell(error.message);
    } finally {
      this.saving = false;
    }
  }

  async follow(method) {
    try {
      for (let watched = false; ; watched = true, method = "GET") {
        const {state, message, model} = await call(method, "teaching"), isRunning = state === "running";
        const hadFocus = ["teach", "cancel"].includes(document.activeElement.id);
        byId("lesson").textContent = message;
        [byId("teach").hidden, byId("cancel").hidden] = [isRunning, !isRunning];
        if (hadFocus) byId(isRunning ? "cancel" : "teach").focus({preventScroll: true});
        if (watched && model) await this.page.adopt(model).then(() => this.survey());
        if (!isRunning) return;
        await pause();
      }
    } catch (error) {
      byId("lesson").textContent = error.message;
      [byId("teach").hidden, byId("cancel").hidden] = [false, true];
    }
  }
}
