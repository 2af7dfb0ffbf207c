// The frame of the page: the name, the tabs, the keys, and the state of the connection.
//
// A view has an `element` and `update()`, and may have `enter(argument)`, `leave()` and `onKey(event)`.

import { ClassesView } from "./classes.js";
import { Connection } from "./connection.js";
import { bound, byId, number, plural, toast } from "./dom.js";
import { editorOf } from "./editors.js";
import { LabelView } from "./label.js";
import { ProgressView, measure } from "./progress.js";
import { ReviewView } from "./review.js";

const connection = new Connection();
const signIn = byId("sign-in");
let views = null;
let view = null;
let task = null; // that the views were made for

function route() {
  const { job, annotator } = connection;
  if (!job || !annotator) return;
  if (job.task !== task) {
    task = job.task;
    views = new Map([
      ["label", new LabelView(connection, "one")],
      editorOf(job).hasGrid && ["grid", new LabelView(connection, "grid")],
      ["review", new ReviewView(connection)],
      ["progress", new ProgressView(connection)],
      job.has_classes && ["classes", new ClassesView(connection)],
    ].filter(Boolean));
  }
  const [wanted, argument] = location.hash.slice(1).split("/");
  const name = views.has(wanted) ? wanted : "label";
  for (const link of document.querySelectorAll("nav a")) {
    link.hidden = !views.has(link.hash.slice(1));
    link.setAttribute("aria-current", link.hash === `#${name}` ? "page" : "false");
  }
  view?.leave?.();
  view = views.get(name);
  byId("view").replaceChildren(view.element);
  document.activeElement.blur(); // or Enter would follow the tab's link again
  view.enter?.(argument);
  view.update();
}

function say(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

function drawFrame() {
  const { job, fault, unsaved, annotator } = connection;
  const state = fault ? "offline" : unsaved ? "saving" : "saved";
  byId("saving").dataset.state = state;
  say("saving", { offline: "Offline", saving: "Saving…", saved: "Saved" }[state]);
  say("name", annotator ?? "");
  byId("cut-off").hidden = !fault;
  const held = unsaved
    ? `${plural(unsaved, "answer")} not saved yet. This browser keeps ${unsaved === 1 ? "it" : "them"} and tries again.`
    : "Every answer is saved.";
  say("cut-off", fault ? `${fault} ${held}` : "");
  if (!job) return;
  const { status, latest, spent, budget } = job;
  say("title", status.title ?? "al-lightning");
  document.title = status.title ? `${status.title} · al-lightning` : "al-lightning";
  const unit = job.counts_answers ? "answer" : "label";
  say("count", budget ? `${number(spent)} of ${plural(budget, unit)}` : plural(spent, unit));
  const end = Math.min(budget ?? Infinity, spent + (job.to_go ?? Infinity));
  byId("budget").value = end ? spent / end : 0;
  const { title, format, range } = measure(job.metric);
  const interval = latest?.low == null ? "" : ` (${range(latest)})`;
  const toGo = job.to_go ? `About ${plural(job.to_go, "answer")} to go` : "";
  say("measure", job.to_go === 0 ? `At most ${bound(job.error_bound)} wrong` : toGo || (latest ? `${title} ${format(latest.value)}${interval}` : ""));
  say("activity", (!fault && status.activity) || "");
  const toReview = job.lists.disputes + job.lists.revisit + job.lists.suspects;
  byId("to-review").hidden = !toReview;
  say("to-review", number(toReview));
}

function askName() {
  signIn.querySelector("input").value = connection.annotator ?? "";
  signIn.showModal();
}

connection.addEventListener("change", () => {
  drawFrame();
  if (view && connection.job.task === task) view.update();
  else route();
});
connection.addEventListener("refused", ({ detail }) => toast(detail));
addEventListener("hashchange", route);
addEventListener("beforeunload", (event) => connection.fault && connection.unsaved && event.preventDefault());

addEventListener("keydown", (event) => {
  const isShortcut = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
  if (signIn.open || isShortcut || event.isComposing) return;
  // A key that is held down must not label one example after another.
  const mayRepeat = /^(Arrow|Page|Tab)/.test(event.key) || (event.target.matches("input") && event.key !== "Enter");
  if ((event.repeat && !mayRepeat) || view?.onKey?.(event)) event.preventDefault();
});
// After a click, Enter and Space are the page's keys again, and don't press that button once more.
addEventListener("click", ({ detail, target }) => detail && target.closest("button, nav a")?.blur());

byId("name").addEventListener("click", askName);
signIn.addEventListener("close", () => connection.annotator || askName());
signIn.addEventListener("submit", (event) => {
  event.preventDefault();
  connection.signIn(signIn.querySelector("input").value.trim());
  signIn.close();
  drawFrame();
  route();
});

connection.start();
if (!connection.annotator) askName();
