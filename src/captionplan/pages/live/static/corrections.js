// The captions that a person types. None is replaced unseen, and none is dropped before the server has it.
//
// A photo has `correction`, its text here; `known`, what this tab has seen stored or has sent; `fault`, why it is
// not saved; `theirs`, a stored caption that this tab had not seen; and `offers`, the texts that one click brings in.

import {call} from "./api.js";
import {make} from "./elements.js";

const PAUSE = 400, RETRY = 3000, PATIENCE = 10000, MOST_KNOWN = 10;
const DRAFT = "captionplan draft", TAB = Math.random();
const byId = id => document.getElementById(id);
const button = (text, onclick) => make("button", {type: "button", onclick}, text);

// A browser may forbid storage. Drafts then last as long as the page.
const drafts = (() => { try { return localStorage ?? {}; } catch { return {}; } })();
const draftKey = photo => `${DRAFT} ${photo.id} ${TAB}`;

export class Corrections {
  // `page` gives `photos`, `remember(photo, undo)`, `open(photo)` and `mark(photo)`.
  constructor(page) {
    this.page = page;
    this.field = byId("correction");
    this.unsaved = new Set();
    this.queue = Promise.resolve();

    this.field.oninput = () => this.set(this.photo, this.field.value);
    this.field.onblur = () => this.save();
    addEventListener("focus", () => this.refresh());
    addEventListener("beforeunload", event => [...this.unsaved].some(photo => photo.fault) && event.preventDefault());
    // A phone may end a hidden page with no further event.
    const leave = () => this.unsaved.forEach(photo => this.send(photo, {keepalive: true}));
    addEventListener("pagehide", leave);
    document.addEventListener("visibilitychange", () => document.hidden && leave());
  }

  // Takes in a photo from the server, with any draft of it that a closed page left behind.
  enter(photo) {
    Object.assign(photo, {known: [photo.correction], theirs: null, offers: new Map()});
    const key = Object.keys(drafts).find(own => own.startsWith(`${DRAFT} ${photo.id} `));
    if (!key) return;
    const {correction, known} = JSON.parse(drafts[key]);
    delete drafts[key];
    photo.known = known;
    this.set(photo, correction);
  }

  open(photo) {
    this.photo = photo;
    this.justSaved = null;
    this.show();
    this.save();
  }

  set(photo, text) {
    photo.correction = text;
    this.unsaved.add(photo);
    this.saveIn(PAUSE);
    this.show();
    this.keepDraft(photo);
  }

  keepDraft(photo) {
    try {
      drafts[draftKey(photo)] = JSON.stringify(photo, ["correction", "known"]);
    } catch {}  // storage that is full must not stop a save
  }

  // A model's caption goes in at once, unless it would replace what a person wrote.
  keep(caption) {
    const photo = this.photo, before = photo.correction.trim();
    if (before && before !== photo.kept && before !== caption) {
      photo.offers.set(caption, "Yours is still here. The model wrote");
      this.show();
    } else {
      this.replace(photo, photo.kept = caption);
    }
    this.field.focus();
    byId("correcting").scrollIntoView({block: "nearest"});
  }

  replace(photo, text) {
    const before = photo.correction;
    this.page.remember(photo, () => photo.correction === text && this.swap(photo, before));  // not once it is rewritten
    this.swap(photo, text);
  }

  swap(photo, text) {
    if (photo.correction.trim()) photo.offers.set(photo.correction, "Before");
    photo.offers.delete(text);
    this.set(photo, text);
    this.save();
  }

  settle(photo, keepsMine) {
    const theirs = photo.theirs;
    Object.assign(photo, {known: [theirs], theirs: null, fault: null});
    if (!keepsMine) return this.replace(photo, theirs);
    if (theirs) photo.offers.set(theirs, "Before");
    this.set(photo, photo.correction);
  }

  saveIn(delay) {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.save(), delay);
  }

  // In order, so that an earlier draft cannot replace a later one. It tells whether all is saved.
  save() {
    return this.queue = this.queue.then(async () => {
      for (const photo of [...this.unsaved]) await this.send(photo, {signal: AbortSignal.timeout(PATIENCE)});
      return !this.unsaved.size;
    });
  }

  async send(photo, options) {
    if (photo.theirs !== null) return;
    const caption = photo.correction, replaces = photo.known;
    // The server may store it though its answer is lost, or comes after the page has closed.
    photo.known = [...new Set([replaces[0], ...replaces.slice(-MOST_KNOWN), caption])];
    this.keepDraft(photo);
    try {
      await call("PUT", `photos/${photo.id}/correction`, {caption, replaces}, options);
      photo.fault = null;
      photo.known = photo.known.slice(Math.max(photo.known.indexOf(caption), 0));
      if (photo.correction === caption) {
        photo.known = [caption];
        this.unsaved.delete(photo);
        delete drafts[draftKey(photo)];
        this.justSaved = photo;
      }
      this.page.mark(photo);
    } catch (error) {
      if (!this.unsaved.has(photo)) return;  // a later draft overtook it
      photo.theirs = error.stored ?? null;
      photo.fault = photo.theirs === null ? error.message : "It was changed elsewhere, such as in another tab.";
      if (photo.theirs === null) this.saveIn(RETRY);
    }
    this.show();
  }

  // Brings in what other tabs have saved.
  refresh() {
    this.queue = this.queue.then(async () => {
      const listed = await call("GET", "photos", undefined, {signal: AbortSignal.timeout(PATIENCE)}).catch(() => []);
      const stored = new Map(listed.map(own => [own.id, own.correction]));
      for (const photo of this.page.photos) {
        const text = stored.get(photo.id);
        if (text === undefined || this.unsaved.has(photo) || text === photo.correction.trim().replace(/\s+/g, " ")) continue;
        if (photo.correction.trim()) photo.offers.set(photo.correction, "Before");
        Object.assign(photo, {correction: text, known: [text]});
        this.page.mark(photo);
      }
      this.show();
    });
  }

  show() {
    const photo = this.photo, failed = [...this.unsaved].filter(own => own.fault);
    if (!photo) return;
    if (this.field.value !== photo.correction) this.field.value = photo.correction;
    // Beside the field too, since a phone's keyboard can push the top of the page out of sight.
    const isSaved = this.justSaved === photo && !this.unsaved.has(photo) && photo.correction.trim();
    byId("saved").textContent = failed.length ? `Not saved: ${failed.map(own => own.name).join(", ")}` : isSaved ? "Saved." : "";
    byId("saved").className = failed.length ? "failed" : "";
    redraw(byId("unsaved"), failed.map(own => [own.id, own.fault, own.theirs, own === photo]), () => failed.map(own => this.failure(own)));
    redraw(byId("offers"), [photo.id, ...photo.offers], () => [...photo.offers].map(([text, why]) =>
      make("li", {className: "row"}, make("span", {}, `${why}: “${text}”`), button("Use this instead", () => this.replace(photo, text)))));
  }

  failure(photo) {
    const told = `The caption of ${photo.name} is not saved. ${photo.fault}`, isOpen = photo === this.photo;
    const remedies = !isOpen ? [button("Show it", () => this.page.open(photo))] :
      photo.theirs === null ? [button("Try again", () => this.save())] :
      [button("Keep mine", () => this.settle(photo, true)), button("Keep the other", () => this.settle(photo, false))];
    return make("li", {className: "row"}, make("span", {}, told, photo.theirs === null ? "" : ` There it is “${photo.theirs}”.`), ...remedies);
  }
}

// Only if it differs, or a button could vanish under the finger.
function redraw(element, state, children) {
  if (element.drawn !== (element.drawn = JSON.stringify(state))) element.replaceChildren(...children());
}
