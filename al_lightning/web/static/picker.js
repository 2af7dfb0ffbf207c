// The list of classes, with its number keys and its search, from which editors let people pick.

import { fill, h, isOwnKey, kbd, toast } from "./dom.js";

const KEYS = "1234567890";
const MOST_SHOWN = 200;
const fold = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().replace(/[\s_-]+/g, " ").trim();

export const TOO_FEW_CLASSES = "The model starts to learn once there are classes to tell apart.";

export class Picker {
  #connection;
  #editor;
  #example = null;
  #likeliest = [];
  #options = [];
  #active = 0;
  #drawn = null;

  /** `editor` has `pick(value)`, `confirm()` for Enter, and `mark(value)`, which gives a class's
   * button its `attributes` and the `remarks` after its name. */
  constructor(connection, editor) {
    this.#connection = connection;
    this.#editor = editor;
    this.search = h("input", {
      type: "text",
      "aria-label": "Find or add a class",
      maxlength: 200,
      autocomplete: "off",
      autocapitalize: "off",
      spellcheck: "false",
      oninput: () => this.draw(),
    });
    this.list = h("div.options", { role: "group", "aria-label": "Classes" });
  }

  show(example, likeliest) {
    const { classes } = this.#connection.job;
    const names = JSON.stringify([classes.map(({ value, name }) => [value, name]), likeliest]);
    if (example === this.#example && names === this.#drawn) return;
    if (example !== this.#example) this.#clear();
    [this.#example, this.#likeliest, this.#drawn] = [example, likeliest, names];
    this.draw();
    this.list.scrollTop = 0;
  }

  /** Returns whether the key was used. */
  onKey(event) {
    const { key } = event;
    if (event.target === this.search) return this.#onSearchKey(key);
    if (isOwnKey(event)) return false;
    if (key === "Enter") {
      this.#editor.confirm();
      return true;
    }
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

  draw() {
    const { classes, lacks_classes: isLacking } = this.#connection.job;
    const typed = this.search.value.trim();
    const found = this.#ordered(fold(typed));
    this.#options = found.map(({ value, name }, at) => {
      const { attributes, remarks } = this.#editor.mark(value);
      const key = !typed && at < KEYS.length ? kbd(KEYS[at]) : h("span.no-key");
      return { choose: () => this.#pick(value), attributes, parts: [key, h("span.name", { dir: "auto" }, name), remarks] };
    });
    if (typed && !found.some(({ name }) => name.toLowerCase() === typed.toLowerCase())) {
      const parts = [h("span.no-key", null, "+"), h("span.name", null, `Add the class “${typed}”`)];
      this.#options.push({ choose: () => this.#add(typed), parts });
    }
    const focused = [...this.list.children].indexOf(document.activeElement);
    const wasFocused = document.activeElement.matches(":focus-visible"); // by the keyboard
    const buttons = this.#options.map(({ choose, attributes, parts }) => h("button.option", { ...attributes, onclick: choose }, parts));
    const hint = isLacking && !typed && h("p.note", null, `Type a class's name and press Enter. ${TOO_FEW_CLASSES}`);
    fill(this.list, buttons, hint).classList.toggle("searching", Boolean(typed));
    if (wasFocused) buttons[focused]?.focus();
    this.search.placeholder = classes.length ? "Type to find or add a class" : "Name the first class";
    // A slip of the finger must not make a class, so that takes a second Enter.
    this.#active = -1;
    if (typed && (found.length || isLacking)) this.#activate(0);
  }

  #onSearchKey(key) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[key];
    if (key === "Escape") {
      this.#clear();
      this.draw();
    } else if (key === "Enter" && !this.search.value.trim()) this.#editor.confirm();
    else if (key === "Enter" && this.#active >= 0) this.#options[this.#active].choose();
    else if (key === "Enter" || step) this.#activate(this.#active + (step ?? 1));
    else return false;
    return true;
  }

  #pick(value) {
    this.#clear();
    this.#editor.pick(value);
    if (this.list.matches(".searching")) this.draw(); // unless the next example has done so
  }

  async #add(name) {
    const example = this.#example;
    try {
      await this.#connection.changeClasses("add", [name]);
      const added = this.#connection.job.classes.findLast((each) => each.name === name);
      if (example === this.#example) this.#pick(added.value);
    } catch (error) {
      toast(error.message);
    }
  }

  #clear() {
    this.search.blur();
    this.search.value = "";
  }

  /** A few classes keep their keys. Of many, the likeliest come first. */
  #ordered(query) {
    const { classes } = this.#connection.job;
    const likeliest = classes.length > KEYS.length ? this.#likeliest : [];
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

  #activate(at) {
    this.#active = Math.min(Math.max(at, 0), this.#options.length - 1);
    [...this.list.children].forEach((option, place) => option.classList.toggle("active", place === this.#active));
    this.list.children[this.#active]?.scrollIntoView({ block: "nearest" });
  }
}
