// Answering questions: one at a time, or a grid of those that share a guess.

import { exampleElement, fill, h, isOwnKey, kbd, moveFocus, notice, number, percent, plural, same, toast } from "./dom.js";
import { editorOf, spell } from "./editors.js";

const IDLE_MS = 5 * 60 * 1000;
const SETTLE_MS = 400; // keys are ignored for this long after a new grid or an unforeseen example
const UNSEEN_PIXELS = 40;
const PURPOSES = {
  audit: "This measures the model, so no guess is shown.",
  check: "This is a spot check of the model, so no guess is shown.",
  relabel: "Someone else has answered this one. Give your own opinion.",
};

export class LabelView {
  #connection;
  #view;
  #done = []; // what undo takes back: {questions, value}
  #elements = new WeakMap();
  #wrong = new Set();
  #shown = [];
  #shownAt = 0;
  #deafUntil = 0;
  #drawn = null;
  #idleTimer = null;
  #paused = false;

  /** `view` is "one" or "grid". */
  constructor(connection, view) {
    this.#connection = connection;
    this.#view = view;
    this.editor = new (editorOf(connection.job))(connection, (value) => this.#answer(value));
    this.stage = h("section.stage.card", { "aria-label": "The example", "aria-live": "polite" });
    this.last = h("p.last");
    this.skip = h("button", { onclick: () => this.#answer(null) }, "Skip", kbd("Space"));
    this.undo = h("button", { onclick: () => this.#undo() }, "Undo", kbd("⌫"));
    this.side = h("section.side", { "aria-label": "Your answer" });
    this.element = h("div.workspace", { onpointerdown: () => this.#wake() }, this.stage, this.side);
  }

  enter() {
    this.#shown = [];
    this.#wake();
  }

  leave() {
    clearTimeout(this.#idleTimer);
    this.#done = []; // in another view, these answers may be corrected
    this.#connection.setView("none");
  }

  update() {
    const { job, queue, fault } = this.#connection;
    const { shown, isGrid } = this.#current();
    if (this.#shown.some((question) => !queue.includes(question)) && !this.#paused) {
      this.#deafUntil = performance.now() + SETTLE_MS;
      toast("That example went to someone else while this page was away.");
    }
    if (shown[0] !== this.#shown[0]) this.#shownAt = performance.now();
    this.#shown = shown;
    if (!isGrid) queue.slice(0, 4).forEach((question) => this.#example(question, "large"));

    const waiting = !shown.length && [job.status, job.open, job.labeled, job.reason, job.lists, fault, this.#paused];
    const name = isGrid && spell(job, shown[0].guess);
    const state = JSON.stringify([shown.map(({ id }) => id), name, waiting, Boolean(fault)]);
    if (state !== this.#drawn) {
      this.#drawn = state;
      if (isGrid) this.#drawGrid(shown, name);
      else if (shown.length) this.#drawOne(shown[0]);
      else this.#lay("empty", this.#waiting());
    }
    if (shown.length && !isGrid) {
      const { guess, confidence, likeliest, isWrong, earlier } = shown[0];
      this.editor.show({ example: shown[0], likeliest, confidence, earlier, guess: isWrong ? undefined : guess });
    }
    const last = this.#done.at(-1);
    const many = last?.questions.length > 1 ? `${last.questions.length} × ` : "";
    this.undo.disabled = !last;
    fill(this.last, last && ["Last: ", h("b", { dir: "auto" }, many + spell(job, last.value))]);
  }

  onKey(event) {
    if (this.#paused && event.key !== "Tab" && !isOwnKey(event)) {
      this.#wake();
      return true;
    }
    this.#wake();
    const { shown, isGrid } = this.#current();
    if (isGrid && moveFocus(event, [...this.stage.querySelectorAll(".tile")])) return true;
    const isOnTile = event.target.matches(".tile");
    if (shown.length && !isGrid && this.editor.onKey(event)) return true;
    if (isOwnKey(event) && !(isOnTile && event.key === "Enter")) return false;
    if (event.key === "Backspace") this.#undo();
    else if (event.key === "Enter" && isGrid) this.#acceptGrid();
    else if (event.key === " " && !isGrid) this.#answer(null);
    else return false;
    return true;
  }

  #current() {
    const { queue } = this.#connection;
    const fits = (question) => "guess" in question && !question.isWrong;
    const isGrid = this.#view === "grid" && queue.length > 0 && fits(queue[0]);
    const shares = (question) => fits(question) && same(question.guess, queue[0].guess);
    return { isGrid, shown: isGrid ? queue.filter(shares) : queue.slice(0, 1) };
  }

  /** Pictures load when their element is made, which is before their turn. */
  #example(question, size) {
    const made = this.#elements.get(question) ?? {};
    this.#elements.set(question, made);
    if (!made[size] || made[size].querySelector(".unreadable")) {
      made[size] = exampleElement(question, size, this.#connection.job.status.layout);
    }
    return made[size];
  }

  #lay(layout, ...stage) {
    fill(this.stage, stage);
    if (layout === this.element.dataset.layout) return;
    this.element.dataset.layout = layout;
    const isOne = layout === "one";
    const actions = h("div.actions", null, isOne && this.skip, this.undo);
    fill(this.side, isOne && this.editor.element, actions, this.last);
  }

  #drawOne(question) {
    const unguessed = this.#view === "grid" && "No guess for this one yet, so no grid.";
    const remark = question.isWrong ? "You marked this one. What is it?" : (PURPOSES[question.purpose] ?? unguessed);
    const caption = h("footer", null, h("span.id", { dir: "auto" }, question.id), remark && h("span.purpose", null, remark));
    this.#lay("one", this.editor.stage ?? this.#example(question, "large"), caption);
  }

  #drawGrid(questions, name) {
    const label = h("span");
    const count = () => {
      const right = questions.filter(({ id }) => !this.#wrong.has(id)).length;
      label.textContent = right ? `Accept ${right}` : "Label them one by one";
    };
    const tiles = questions.map((question) => {
      const toggle = ({ currentTarget }) => {
        if (!this.#wrong.delete(question.id)) this.#wrong.add(question.id);
        currentTarget.setAttribute("aria-pressed", this.#wrong.has(question.id));
        count();
      };
      const pressed = String(this.#wrong.has(question.id));
      return h("button.tile", { "aria-pressed": pressed, title: question.id, onclick: toggle },
        this.#example(question, "small"));
    });
    count();
    const heading = h("div.grid-head", null,
      h("div", null,
        h("h2", null, questions.length > 1 ? "Are these all " : "Is this ", h("b", { dir: "auto" }, name), "?"),
        h("p.note", null, "Click the wrong ones", h("span.keys", null, ", or use the arrows and Space"),
          ". You label those next.")),
      h("button.primary", { onclick: () => this.#acceptGrid() }, label, kbd("Enter")));
    const onscroll = ({ target }) => (target.dataset.seen = Math.max(target.dataset.seen ?? 0, target.scrollTop));
    this.#lay("grid", heading, h("div.tiles", { onscroll }, tiles));
    this.#deafUntil = performance.now() + SETTLE_MS;
  }

  #waiting() {
    const { job, fault } = this.#connection;
    const { activity, share, ending } = job.status;
    const note = (...text) => h("p.note", null, ...text);
    if (this.#paused) return notice("Paused", note("Your questions went back to the queue. Press a key or tap to go on."));
    if (fault) return notice("Waiting for the server", note("Labelling goes on here as soon as it is back."));
    if (ending || job.reason) {
      const toReview = Object.values(job.lists).some(Boolean);
      return notice(`${plural(job.labeled, "label")} in all`,
        note(ending ?? `${job.reason} The model is training.`),
        h("div.actions", null,
          h("a.button.primary", { href: "#progress" }, job.max_error === null ? "See how good the model is" : "See the result"),
          toReview && h("a.button", { href: "#review" }, "Review doubtful labels")));
    }
    if (job.open && !activity) {
      return notice("Nothing for you just now",
        note(`Open questions: ${number(job.open)}. They are with other people, or need someone else's opinion.`));
    }
    return notice(activity ?? "Choosing the next questions",
      h("progress", { value: share ?? false, "aria-label": "Progress" }),
      note(share == null ? "The next example appears here by itself." : `${percent(share)} done`),
      job.lacks_classes && h("a.button", { href: "#classes" }, "Make the classes meanwhile"));
  }

  #answer(value) {
    if (this.#shown.length) this.#send(this.#shown.slice(0, 1), value);
  }

  #acceptGrid() {
    const tiles = this.stage.querySelector(".tiles");
    const seen = Math.max(Number(tiles.dataset.seen ?? 0), tiles.scrollTop) + tiles.clientHeight;
    if (seen < tiles.scrollHeight - UNSEEN_PIXELS) {
      tiles.scrollTop = seen - tiles.clientHeight / 4; // nothing is accepted unseen
      return;
    }
    const right = this.#shown.filter(({ id }) => !this.#wrong.has(id));
    this.#send(right, this.#shown[0].guess, this.#shown.filter((each) => !right.includes(each)));
  }

  #send(questions, value, wrong = []) {
    const connection = this.#connection;
    if (performance.now() < this.#deafUntil) return;
    const duration = (performance.now() - this.#shownAt) / 1000 / this.#shown.length;
    wrong.forEach((question) => (question.isWrong = true));
    connection.queue = connection.queue.filter((question) => !questions.includes(question));
    if (questions.length) this.#done.push({ questions, value });
    this.#done = this.#done.slice(-100);
    this.#shown = [];
    this.#wrong.clear();
    connection.send(questions.map(({ id }) => ({ id, kind: "answer", value, duration })));
  }

  #undo() {
    const connection = this.#connection;
    const last = this.#done.pop();
    if (!last) return;
    const earlier = last.questions.length === 1 && Array.isArray(last.value) ? last.value : undefined; // it took work
    connection.queue = [...last.questions.map((question) => ({ ...question, earlier })), ...connection.queue];
    connection.send(last.questions.map(({ id }) => ({ id, kind: "withdrawal", value: null })));
  }

  /** Someone who has walked away must not keep their questions. */
  #wake() {
    const pause = (isPaused) => {
      this.#paused = isPaused;
      this.#connection.setView(isPaused ? "none" : this.#view);
    };
    pause(false);
    clearTimeout(this.#idleTimer);
    this.#idleTimer = setTimeout(() => {
      pause(true);
      this.update();
    }, IDLE_MS);
  }
}
