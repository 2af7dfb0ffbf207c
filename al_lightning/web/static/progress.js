// How far the job has come, how good the model is, and who has done what.

import { request } from "./connection.js";
import { fill, h, number, percent, plural } from "./dom.js";

const RELOAD_MS = 3000;
export const METRICS = { estimated: "Estimated accuracy", test: "Test accuracy", val: "Validation accuracy" };
export const range = ({ low, high }) => `${Math.round(100 * low)}–${percent(high)}`;

export class ProgressView {
  element = h("div.page.dashboard");
  #connection;
  #loadedAt = -Infinity;
  #drawn = null;

  constructor(connection) {
    this.#connection = connection;
  }

  enter() {
    this.#loadedAt = -Infinity;
  }

  async update() {
    if (performance.now() - this.#loadedAt < RELOAD_MS) return;
    this.#loadedAt = performance.now();
    const progress = await request("progress").catch(() => null); // the banner tells of a fault
    const { job } = this.#connection;
    const width = this.element.clientWidth;
    const state = JSON.stringify([progress, job.classes, job.skipped, job.budget, width]);
    if (!progress || state === this.#drawn) return;
    this.#drawn = state;
    const plot = h("div.plot");
    fill(this.element, figures(job, progress),
      section("Learning curve", plot), section("Labels per class", balance(job.classes)),
      progress.annotators.length > 0 && h("section.card.wide", null, h("h2", null, "People"), people(progress.annotators)));
    fill(plot, progress.points.length
      ? curve(progress, plot.clientWidth)
      : h("p.note", null, "The curve begins once a round has been measured."));
  }
}

const section = (title, content) => h("section.card", null, h("h2", null, title), content);

function figures(job, { points, metric, forecast, audited, rounds }) {
  const figure = (title, value, note) =>
    h("section.card.figure", null, h("h2", null, title), h("b", null, value), h("p.note", null, note));
  const last = points.at(-1);
  const accuracy = !last
    ? "It takes a trained round, and either a test set or an audit."
    : last.low === null
      ? `After training on ${plural(last.labeled, "label")}.`
      : `${range(last)} with 95% confidence, from ${plural(audited, "random example")} kept out of training.`;
  return h("div.figures.wide", null,
    figure("Labels", [number(job.labeled), job.budget !== null && h("small", null, ` of ${number(job.budget)}`)],
      `${number(job.skipped)} skipped · ${plural(rounds, "round")}${job.pool ? ` · ${plural(job.pool, "example")}` : ""}`),
    figure(METRICS[metric] ?? "Accuracy", last ? percent(last.value) : "–", accuracy),
    forecast && figure("With twice the labels", range(forecast), `A forecast for ${number(forecast.labels)} training labels.`));
}

function balance(classes) {
  const most = Math.max(1, ...classes.map(({ count }) => count));
  const rows = [...classes].sort((a, b) => b.count - a.count).map(({ name, count }) =>
    h("li", null, h("span.name", { dir: "auto", title: name }, name),
      h("progress", { value: count, max: most, "aria-hidden": "true" }), h("span", null, number(count))));
  return h("ul.balance", { tabindex: classes.length > 10 && 0 }, rows);
}

function people(annotators) {
  const cells = (tag, values) => h("tr", null, values.map((value) => h(tag, { dir: "auto" }, value)));
  return h("table", null,
    h("thead", null, cells("th", ["Name", "Answers", "Agreement", "Seconds each"])),
    h("tbody", null, annotators.map(({ name, answers, agreement, seconds }) =>
      cells("td", [name ?? "Unnamed", number(answers), agreement === null ? "–" : percent(agreement), seconds?.toFixed(1) ?? "–"]))));
}

function ticks(low, high, count) {
  const power = 10 ** Math.floor(Math.log10((high - low) / count));
  const step = Math.max(1, [1, 2, 5, 10].map((factor) => factor * power).find((size) => size * count >= high - low));
  const first = Math.floor(low / step);
  return Array.from({ length: Math.ceil(high / step) - first + 1 }, (_, at) => (first + at) * step);
}

function curve({ points, forecast, metric }, width) {
  const [height, left, right, top, bottom] = [280, 42, 18, 10, 44];
  const last = points.at(-1);
  const levels = [...points, forecast ?? {}].flatMap(({ value, low, high }) => [value, low, high]).filter(Number.isFinite);
  const [lowest, highest] = [100 * Math.min(...levels), 100 * Math.max(...levels)];
  const ys = ticks(Math.max(lowest - 2, 0), highest > 100 ? highest : Math.min(highest + 2, 100), 5);
  const xs = ticks(0, forecast?.labels ?? Math.max(1, ...points.map(({ labeled }) => labeled)), width < 420 ? 4 : 6);
  const x = (labels) => left + ((width - left - right) * labels) / xs.at(-1);
  const y = (share) => top + ((height - top - bottom) * (ys.at(-1) - 100 * share)) / (ys.at(-1) - ys[0]);
  const through = (pairs) => `M${pairs.map(([labels, share]) => `${x(labels)},${y(share)}`).join("L")}`;
  const along = (key) => points.filter((point) => point[key] !== null).map((point) => [point.labeled, point[key]]);
  const description = `${METRICS[metric]}: ${percent(last.value)} at ${plural(last.labeled, "label")}`;
  return h("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": description },
    ys.map((level) => [
      h("line.rule", { x1: left, x2: width - right, y1: y(level / 100), y2: y(level / 100) }),
      h("text", { x: left - 8, y: y(level / 100) + 4, "text-anchor": "end" }, `${level}%`)]),
    xs.map((labels) => h("text", { x: x(labels), y: height - bottom + 18, "text-anchor": "middle" }, number(labels))),
    h("text", { x: (left + width - right) / 2, y: height - 4, "text-anchor": "middle" }, "Training labels"),
    last.low !== null && h("path.band", { d: `${through([...along("high"), ...along("low").reverse()])}Z` }),
    forecast && h("path.forecast", {
      d: `${through([[last.labeled, last.value], [forecast.labels, forecast.high], [forecast.labels, forecast.low]])}Z`,
    }, h("title", null, `Forecast: ${range(forecast)}`)),
    h("path.curve", { d: through(along("value")) }),
    points.map(({ labeled, value }) => h("circle", { cx: x(labeled), cy: y(value), r: points.length > 30 ? 2 : 3.5 },
      h("title", null, `${plural(labeled, "label")}: ${percent(value)}`))));
}
