// Giving one class to an example: all that the page knows of what a label is.
// Another kind of task brings a class like `OneClass`, and an entry in `FORMS`.

import { fill, h, isOwnKey, kbd, percent, toast } from "./dom.js";

const KEYS = "1234567890";
const MOST_SHOWN = 200;
const fold = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().replace(/[\s_-]+/g, " ").trim();

class OneClass {
  #connection;
  #onChoose;
  #offer = {};
  #options = [];
  #active = 0;
  #drawn = null;

  static spell(job, value) {
    if (value === null) return "Skipped";
    return job.classes.find((each) => each.value === value)?.name ?? "…";
  }

  /** `onChoose` is given the value, or null for a skip. */
  constructor(connection, onChoose) {
    this.#connection = connection;
    this.#onChoose = onChoose;
    this.search = h("input", {
      type: "text",
      "aria-label": "Find or add a class",
      maxlength: 200,
      autocomplete: "off",
      autocapitalize: "off",
      spellcheck: "false",
      oninput: () => this.#draw(),
    });
    this.list = h("div.options", { role: "group", "aria-label": "Classes" });
    this.element = h("div.choices", null, this.search, this.list);
  }

  /** `offer` has an `id`, the `likeliest` values, and perhaps a `preset` for Enter, with its `remark`
   * or `confidence`, and a `suggested` value. */
  show(offer) {
    if (offer.id !== this.#offer.id) this.#clear();
    this.#offer = offer;
    const names = this.#connection.job.classes.map(({ value, name }) => [value, name]);
    const state = JSON.stringify([offer, names]);
    if (state !== this.#drawn) this.#draw();
    this.#drawn = state;
  }

  /** Returns whether the key was used. */
  onKey(event) {
    const { key } = event;
    if (event.target === this.search) return this.#onSearchKey(key);
    if (isOwnKey(event)) return false;
    if (key === "Enter") return this.#acceptPreset();
    if (key.length !== 1 || key === " ") return false;
    // By its place too, since some layouts need Shift for a digit.
    const digit = KEYS.includes(key) ? key : !/\p{L}/u.test(key) && key !== "/" && event.code.match(/^Digit(\d)$/)?.[1];
    if (digit) {
      this.#options[KEYS.indexOf(digit)]?.choose();
      return true;
    }
    this.search.focus(); // the letter lands in it
    return key === "/";
  }

  #onSearchKey(key) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[key];
    if (key === "Escape") this.#clear();
    else if (key === "Enter" && !this.search.value.trim()) this.#acceptPreset();
    else if (key === "Enter" && this.#active >= 0) this.#options[this.#active].choose();
    else if (key === "Enter" || step) this.#activate(this.#active + (step ?? 1));
    else return false;
    return true;
  }

  #acceptPreset() {
    if (this.#offer.preset !== undefined) this.#choose(this.#offer.preset);
    return true;
  }

  #choose(value) {
    this.#clear();
    this.#onChoose(value);
  }

  async #add(name) {
    const { id } = this.#offer;
    try {
      await this.#connection.changeClasses("add", [name]);
      const added = this.#connection.job.classes.findLast((each) => each.name === name);
      if (id === this.#offer.id) this.#choose(added.value);
    } catch (error) {
      toast(error.message);
    }
  }

  #clear() {
    this.search.blur();
    if (!this.search.value) return;
    this.search.value = "";
    this.#draw();
  }

  /** A few classes keep their keys. Of many, the likeliest come first. */
  #ordered(query) {
    const { classes } = this.#connection.job;
    const likeliest = classes.length > KEYS.length ? (this.#offer.likeliest ?? []) : [];
    const words = query.split(" ");
    const place = ({ value, name }) => {
      const rank = likeliest.includes(value) ? likeliest.indexOf(value) : likeliest.length;
      const fit = !query || fold(name) === query ? 0 : fold(name).startsWith(query) ? 1 : 2;
      return fit * (likeliest.length + 1) + rank;
    };
    return classes
      .filter(({ name }) => !query || words.every((word) => fold(name).includes(word)))
      .map((each) => ({ ...each, place: place(each) }))
      .sort((a, b) => a.place - b.place)
      .slice(0, MOST_SHOWN);
  }

  #draw() {
    const { classes } = this.#connection.job;
    const typed = this.search.value.trim();
    const { preset, remark, confidence, suggested } = this.#offer;
    const found = this.#ordered(fold(typed));
    this.#options = found.map(({ value, name }, at) => ({
      choose: () => this.#choose(value),
      isPreset: value === preset,
      parts: [
        !typed && at < KEYS.length ? kbd(KEYS[at]) : h("span.no-key"),
        h("span.name", { dir: "auto" }, name),
        value === preset && h("span.remark", null, remark ?? (confidence == null ? "guess" : percent(confidence))),
        value === suggested && h("span.remark.doubt", null, "perhaps"),
        value === preset && !typed && kbd("Enter"),
      ],
    }));
    if (typed && !found.some(({ name }) => name.toLowerCase() === typed.toLowerCase())) {
      const parts = [h("span.no-key", null, "+"), h("span.name", null, `Add the class “${typed}”`)];
      this.#options.push({ choose: () => this.#add(typed), parts });
    }
    const buttons = this.#options.map(({ choose, isPreset, parts }) =>
      h(isPreset && !typed ? "button.option.preset" : "button.option", { onclick: choose }, parts),
    );
    const hint = classes.length < 2 && !typed && h("p.note", null,
      "Type a class's name and press Enter. The model starts to learn once there are two classes.");
    fill(this.list, buttons, hint).scrollTop = 0;
    this.search.placeholder = classes.length ? "Type to find or add a class" : "Name the first class";
    // A slip of the finger must not make a class, so that takes a second Enter.
    this.#active = -1;
    if (typed && (found.length || classes.length < 2)) this.#activate(0);
  }

  #activate(at) {
    this.#active = Math.min(Math.max(at, 0), this.#options.length - 1);
    [...this.list.children].forEach((option, place) => option.classList.toggle("active", place === this.#active));
    this.list.children[this.#active]?.scrollIntoView({ block: "nearest" });
  }
}

const FORMS = { classification: OneClass };

export const formOf = (job) => FORMS[job.task];
export const spell = (job, value) => formOf(job).spell(job, value);
