// One model's view of one photo: its caption, and the controls that steer it.

import {call} from "./api.js";
import {box, branch, chip, colour, make} from "./elements.js";
import {pointable, reorderable} from "./gestures.js";

const UNSTEERED = {plan: [], ban: [], phrases: []}, OTHERS = 4;
// An answer that comes late must not take the keys from someone who has begun to type.
const focus = element => document.activeElement.matches("textarea, input") || element.focus({preventScroll: true});
const steerings = new Map();  // by photo and model, so that going through a folder and back loses no edit
const chosen = new WeakMap();  // by steering, the caption that was shown beside one of the other plans

export class Panel {
  // `page` gives `models`, `remember(undo)` and `keep(caption)`.
  constructor(page, model) {
    this.page = page;
    this.element = document.getElementById("panel").content.firstElementChild.cloneNode(true);
    this.queue = Promise.resolve();
    this.waiting = 0;

    this.offer(model);
    this.part(".model").onchange = this.part(".retry").onclick = () => this.open(this.photo);
    this.part(".keep").onclick = () => this.written && page.keep(this.written.cased);
    this.part(".reset").onclick = () => this.edit(() => UNSTEERED);
    this.onEntry(".add-step", text => ({plan: [...this.written.plan, text]}));
    this.onEntry(".add-phrase", text => ({phrases: [...new Set([...this.steering.phrases.length ? this.steering.phrases : this.usedPhrases(), text])]}));
    this.onEntry(".add-ban", text => this.banning(text.toLowerCase()));
    reorderable(this.part(".plan"), (from, to) => this.move(from, to), place => this.remove(place));
    pointable(this.part(".frame"), (at, to) => this.model.takes_plan && this.addAt(at, to));
  }

  offer(model) {
    this.part(".model").replaceChildren(...this.page.models.map(own => new Option(own.name, own.name, false, own.name === model)));
  }

  part(selector) { return this.element.querySelector(selector); }
  get model() { return this.page.models.find(own => own.name === this.part(".model").value); }
  get about() { return {photo: this.photo.id, model: this.model.name}; }
  get key() { return JSON.stringify(this.about); }
  get steering() { return steerings.get(this.key) ?? UNSTEERED; }

  open(photo) {
    const frame = this.part(".frame"), {takes_plan, takes_phrases} = this.model;
    this.photo = photo;
    this.written = this.othersFor = null;
    Object.assign(this.part("img"), {src: `api/photos/${photo.id}`, alt: photo.name});
    for (const part of this.element.querySelectorAll(".when-plan")) part.hidden = !takes_plan;
    this.part(".when-phrases").hidden = !takes_phrases;
    this.part(".others-title").textContent = takes_plan ? "Other plans" : "Other captions";
    if (takes_plan) frame.tabIndex = 0; else frame.removeAttribute("tabindex");
    for (const name of ["boxes", "plan", "phrases", "tree", "bans", "others", "nearby", "notices"]) {
      this.part(`.${name}`).replaceChildren();
    }
    this.part(".caption").textContent = "Reading the photo…";
    this.inTurn(() => this.write(this.steering));
  }

  // Edits run one after another, each on the result of the last. Those for a photo that was left are dropped.
  inTurn(work) {
    const key = this.key;
    this.element.setAttribute("aria-busy", ++this.waiting > 0);
    this.queue = this.queue.then(() => key === this.key && work()).catch(error => {
      if (key !== this.key) return;
      if (!this.written) this.part(".caption").textContent = "";
      this.part(".retry").hidden = Boolean(this.written);
      this.notify([error.message]);
    }).then(() => this.element.setAttribute("aria-busy", --this.waiting > 0));
  }

  edit(change, after) {
    this.inTurn(async () => {
      if (!this.written && !await this.write(this.steering)) return;
      const {key, steering: before, written: shown, notices, photo} = this, {caption, ...changed} = await change() ?? {};
      if (!Object.keys(changed).length || key !== this.key) return;
      if (caption) this.show({...before, ...changed}, caption, []);
      else if (!await this.write({...before, ...changed})) return;
      if (caption) chosen.set(this.steering, caption);
      this.page.remember(photo, () => {
        steerings.set(key, before);
        this.inTurn(() => key === this.key && this.show(before, shown, notices));
      });
      after?.();
    });
  }

  async write(steering) {
    const key = this.key, {captions, notices} = chosen.has(steering) ? {captions: [chosen.get(steering)], notices: []} :
      await call("POST", "captions", {...this.about, ...steering});
    if (key === this.key) this.show(steering, captions[0], notices);
    return key === this.key;
  }

  onEntry(selector, change) {
    this.part(selector).onsubmit = event => {
      event.preventDefault();
      const field = event.target.querySelector("input"), text = field.value.trim();
      field.value = "";
      if (text) this.edit(() => change(text));
    };
  }

  usedPhrases() { return this.written.phrases.filter(phrase => phrase.used).map(phrase => phrase.text); }

  banning(text) {
    const stem = word => word.replace(/e?s$|e$/, ""), stems = new Set(text.split(/[\s,]+/).map(stem));
    const isFree = words => !words.toLowerCase().split(" ").some(word => stems.has(stem(word)));
    const plan = this.steering.plan.length ? this.written.plan.filter(step => isFree(step.label)) : [];
    return {ban: [...new Set([...this.steering.ban, text])], plan, phrases: this.steering.phrases.filter(isFree)};
  }

  // A step is found by its label, since an earlier edit may yet move it.
  rearrange(place, change, after) {
    const {label} = this.written.plan[place];
    let landed = 0;
    this.edit(() => {
      const plan = [...this.written.plan], from = plan[place]?.label === label ? place : plan.findIndex(step => step.label === label);
      if (from < 0) return null;
      landed = change(plan, from, plan.splice(from, 1)[0]);
      return {plan};
    }, () => {
      focus(this.part(".plan").children[landed] ?? this.part(".add-step input"));
      after?.(label);
    });
  }

  move(place, to) {
    this.rearrange(place, (plan, from, step) => {
      const landing = Math.min(Math.max(from + to - place, 0), plan.length);
      plan.splice(landing, 0, step);
      return landing;
    });
  }

  remove(place) {
    this.rearrange(place, (plan, from) => Math.max(Math.min(from, plan.length - 1), 0), label => {
      if (!` ${this.written.caption} `.includes(` ${label} `)) return;
      this.part(".nearby").replaceChildren(make("small", {}, `The model still says “${label}” of its own accord.`),
        make("button", {onclick: () => this.edit(() => this.banning(label))}, `Ban “${label}”`));
    });
  }

  addAt([x, y], to) {
    let others = [];
    this.edit(async () => {
      const taken = new Set([...this.written.plan.map(step => step.label), ...this.steering.ban]);
      const things = (await call("POST", "things", {...this.about, x, y, to})).filter(step => !taken.has(step.label));
      if (!things.length) throw new Error("The model sees nothing else there. Type a word instead.");
      others = [...new Map(things.map(step => [step.label, step])).values()].slice(1, 5);
      return {plan: [...this.written.plan, things[0]]};
    }, () => others.length && this.part(".nearby").replaceChildren(make("small", {}, "Or, in its place:"), ...others.map(step =>
      make("button", {onclick: () => this.edit(() => ({plan: [...this.written.plan.slice(0, -1), step]}))}, step.label))));
  }

  notify(notices) { this.part(".notices").replaceChildren(...notices.map(text => make("li", {}, text))); }

  show(steering, written, notices) {
    steerings.set(this.key, steering);
    Object.assign(this, {written, notices});
    this.part(".retry").hidden = true;
    this.notify(written.unsure ? ["The model is unsure of this caption.", ...notices] : notices);
    this.part(".reset").disabled = Object.values(steering).every(list => !list.length);
    this.part(".whose").textContent = steering.plan.length ? "yours" : "the model's own";
    this.part(".nearby").replaceChildren();
    this.part(".caption").replaceChildren(...written.pieces.flatMap(({text, step}, place) =>
      [place ? " " : "", step === null ? text : make("b", {className: colour(step)}, text)]));
    this.part(".boxes").replaceChildren(...written.plan.flatMap((step, ...rest) => step.box ? box(step, ...rest) : []));
    this.part(".plan").replaceChildren(...written.plan.map((step, place) => {
      const chance = step.confidence === null ? "" : make("small", {}, `${Math.round(100 * step.confidence)}%`);
      const item = chip([make("span", {}, step.label), chance], step.label, () => this.remove(place));
      return Object.assign(item, {className: colour(place), tabIndex: 0});
    }));
    this.part(".phrases").replaceChildren(...written.phrases.map(({text, probability, used}) => {
      const parts = [make("span", {className: used ? "used" : ""}, text), make("small", {}, probability?.toFixed(2) ?? "typed")];
      return chip(parts, text, () => this.edit(() => steering.phrases.length ?
        {phrases: this.written.phrases.map(own => own.text).filter(own => own !== text)} : this.banning(text)));
    }));
    this.part(".tree").replaceChildren(written.tree ? branch(written.tree) : "");
    this.part(".bans").replaceChildren(...steering.ban.map(text => chip([text], `the ban on ${text}`, () =>
      this.edit(() => ({ban: this.steering.ban.filter(own => own !== text)}), () => focus(this.part(".add-ban input"))))));
    this.offerOthers(steering.ban);
  }

  async offerOthers(ban) {
    const wanted = JSON.stringify([this.key, ban]);
    if (wanted === this.othersFor) return;
    this.othersFor = wanted;
    const {captions = []} = await call("POST", "captions", {...this.about, ban, count: OTHERS}).catch(() => ({}));
    if (wanted !== this.othersFor) return;
    if (!captions.length) this.othersFor = null;  // so that the next edit asks again
    this.part(".others").replaceChildren(...captions.slice(1).map(other => {
      const outline = make("small", {}, other.plan.map(step => step.label).join(" › "));
      const onclick = () => other.plan.length ? this.edit(() => ({plan: other.plan, caption: other})) : this.page.keep(other.cased);
      return make("li", {}, make("button", {onclick}, other.caption, outline));
    }));
  }
}
