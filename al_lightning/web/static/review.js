// Earlier answers: finding and correcting them, and going through those in doubt.

import { request } from "./connection.js";
import { exampleElement, fill, h, isOwnKey, kbd, moveFocus, notice, number, plural, same, toast } from "./dom.js";
import { editorOf, spell } from "./editors.js";

const LISTS = {
  answers: ["All answers", "The newest come first. Choose one to correct it."],
  suspects: ["Suspects", "The model doubts these labels. Change each, or keep it and it won't come back."],
  disputes: ["Disputes", "People disagree about these. Your choice settles each."],
  revisit: ["Another look", "A class was added after these were labelled or skipped, and may fit them."],
};

export class ReviewView {
  #connection;
  #list = "answers";
  #rows = [];
  #at = null; // the row in the dialog
  #edited = null; // a copy of it, so that the editor starts afresh each time
  #loads = 0;
  #isStale = false;
  #drawn = null;

  constructor(connection) {
    this.#connection = connection;
    let typing;
    const searchSoon = () => {
      clearTimeout(typing);
      typing = setTimeout(() => this.#load(), 200);
    };
    this.tabs = Object.keys(LISTS).map((list) => h("button", { "data-list": list, onclick: () => this.#open(list) }));
    this.search = h("input", {
      type: "search", placeholder: "Search", title: "By text, id, class or person", "aria-label": "Search", oninput: searchSoon,
    });
    this.filter = h("select", { "aria-label": "Only this class", onchange: () => this.#load() });
    this.about = h("p.note");
    this.cards = h("div.tiles");
    this.end = h("div.more");
    this.editor = new (editorOf(connection.job))(connection, (value) => this.#correct(value));
    this.stage = h("section.stage");
    this.dialog = h("dialog.large", { "aria-label": "Correct an answer", tabindex: -1, onclose: () => this.#closed() },
      h("div.workspace", { "data-layout": "one" }, this.stage,
        h("section.side", null, this.editor.element,
          h("div.actions", null,
            h("button", { onclick: () => this.#correct(null) }, "Mark as skipped"),
            h("button", { onclick: () => this.dialog.close() }, "Close", kbd("Esc"))),
          h("p.last.keys", null, "↑ and ↓ move on without a change."))));
    this.element = h("div.page", null,
      h("div.toolbar", null, h("div.segments", null, this.tabs), this.search, this.filter),
      this.about, this.cards, this.end, this.dialog);
  }

  enter(list) {
    const { lists } = this.#connection.job;
    this.#open(list in LISTS ? list : lists.revisit ? "revisit" : this.#list);
  }

  leave() {
    this.dialog.close();
  }

  update() {
    const { job, unsaved } = this.#connection;
    for (const tab of this.tabs) {
      const { list } = tab.dataset;
      const count = job.lists[list];
      tab.hidden = list !== this.#list && list !== "answers" && !count;
      tab.setAttribute("aria-pressed", list === this.#list);
      if (tab.dataset.count !== String(count)) fill(tab, LISTS[list][0], count > 0 && h("span.badge", null, number(count)));
      tab.dataset.count = count;
    }
    const classes = job.has_classes ? job.classes.map(({ value, name }) => [value, name]) : [];
    const options = [["", "Any label"], ...classes, ["skip", "Skipped"]];
    if (this.#drawn !== JSON.stringify(options)) {
      this.#drawn = JSON.stringify(options);
      const chosen = this.filter.value;
      fill(this.filter, options.map(([value, name]) => h("option", { value, selected: String(value) === chosen }, name)));
    }
    if (this.dialog.open) this.#offer();
    else if (this.#isStale && !unsaved) this.#load();
  }

  onKey(event) {
    if (!this.dialog.open) return !isOwnKey(event) && moveFocus(event, [...this.cards.children]);
    if (this.editor.onKey(event)) return true;
    const step = !isOwnKey(event) && { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[event.key];
    if (step && this.#rows[this.#at + step]) this.#edit(this.#at + step);
    return Boolean(step);
  }

  #open(list) {
    this.#list = list;
    this.#rows = [];
    fill(this.cards);
    this.#isStale = true;
    this.update();
  }

  async #load(offset = 0) {
    this.#isStale = false;
    const load = ++this.#loads;
    const query = { list: this.#list, search: this.search.value, label: this.filter.value, offset };
    try {
      const { total, rows } = await request(`examples?${new URLSearchParams(query)}`);
      if (load !== this.#loads || this.dialog.open) return;
      const earlier = this.#rows.slice(0, offset);
      this.#rows = [...earlier, ...rows.filter((row) => !earlier.some(({ id }) => id === row.id))];
      this.about.textContent = total ? `${plural(total, "example")}. ${LISTS[this.#list][1]}` : "";
      const next = offset + rows.length;
      fill(this.end,
        !total && notice(query.search || query.label ? "Nothing matches" : "Nothing here yet"),
        next < total && h("button", { onclick: () => this.#load(next) }, "Show more"));
      const focused = [...this.cards.children].indexOf(document.activeElement);
      fill(this.cards, this.#rows.map((row, at) => this.#card(row, at))).children[focused]?.focus();
    } catch (error) {
      toast(error.message);
    }
  }

  #card(row, at) {
    const { job } = this.#connection;
    return h("button.tile.answered", { title: row.id, onclick: () => this.#edit(at) },
      editorOf(job).preview?.(job, row) ?? exampleElement(row, "small", job.status.layout),
      h(row.value === null ? "b.skipped" : "b", { dir: "auto" }, spell(job, row.value)),
      h(row.suggested === null ? "small" : "small.doubt", { dir: "auto" }, this.#remark(row, this.#list === "disputes")));
  }

  #remark(row, inFull) {
    const { job } = this.#connection;
    const doubt = row.suggested === null ? [] : [`Perhaps ${spell(job, row.suggested)}`];
    if (!inFull) return doubt[0] ?? row.votes.at(-1).annotator ?? "";
    const votes = row.votes.map(({ annotator, value, kind }) =>
      `${annotator ?? "Unnamed"}${kind === "correction" ? " (correction)" : ""}: ${spell(job, value)}`);
    return [...votes, ...doubt].join(" · ");
  }

  #edit(at) {
    this.#at = at;
    const row = (this.#edited = { ...this.#rows[at] });
    fill(this.stage, this.editor.stage ?? exampleElement(row, "large", this.#connection.job.status.layout),
      h("footer", null, h("span.id", { dir: "auto" }, row.id), h("span.purpose", { dir: "auto" }, this.#remark(row, true))));
    if (!this.dialog.open) this.dialog.showModal();
    this.#offer();
    this.dialog.focus();
  }

  #offer() {
    const { value, suggested, votes } = this.#edited;
    const likeliest = [value, suggested, ...votes.map((vote) => vote.value)].filter((each) => each !== null);
    this.editor.show({ example: this.#edited, likeliest, suggested, earlier: value });
  }

  /** Keeping a label is stored as a correction too, which confirms it. */
  #correct(value) {
    const row = this.#rows[this.#at];
    const { annotator } = this.#connection;
    if (!same(value, row.value) || this.#list !== "answers") {
      Object.assign(row, { value, suggested: null, votes: [...row.votes, { annotator, value, kind: "correction" }] });
      this.cards.children[this.#at].replaceWith(this.#card(row, this.#at));
      this.#connection.send([{ id: row.id, kind: "correction", value }]);
    }
    if (this.#list !== "answers" && this.#at + 1 < this.#rows.length) this.#edit(this.#at + 1);
    else this.dialog.close();
  }

  #closed() {
    this.cards.children[this.#at]?.focus();
    this.#isStale = this.#list !== "answers";
    this.update();
  }
}
