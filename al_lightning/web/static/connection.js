// The link to the server: an outbox that outlives the page, and the queue of questions.
//
// A reply is kept in localStorage, under a random key, until the server has it on disk. The server
// stores each key once, so a reply may be sent any number of times.

const POLL_MS = 1000;
const EAGER_POLL_MS = 250;
const TIMEOUT_MS = 8000;
const MOST_REPLIES = 200;
const OUTBOX = `outbox:${location.pathname}:`;

function randomKey() {
  const words = crypto.getRandomValues(new Uint32Array(4));
  return Array.from(words, (word) => word.toString(16).padStart(8, "0")).join("");
}

/** Browsers may refuse storage. The page then works from memory. */
function stored(action) {
  try {
    return action();
  } catch {
    return null;
  }
}

/** GET, or POST if there is a body. An error has the server's message, if that was reached. */
export async function request(path, body, options) {
  const post = body && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const response = await fetch(path, { ...post, signal, ...options }).catch(() => {
    throw new Error("The server can't be reached.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** Emits "change" when `job`, `queue` or `fault` may differ, and "refused" with a reason. */
export class Connection extends EventTarget {
  job = null; // the server's summary
  queue = [];
  fault = null;
  annotator = stored(() => localStorage.getItem("annotator"));
  #view = "none";
  #session = randomKey();
  #previous = stored(() => sessionStorage.getItem("session"));
  #outbox = [];
  #order = 0;
  #timer = null;
  #busy = false;
  #again = false;

  start() {
    stored(() => sessionStorage.setItem("session", this.#session));
    const keys = stored(() => Object.keys(localStorage)) ?? [];
    this.#outbox = keys
      .filter((key) => key.startsWith(OUTBOX))
      .map((key) => JSON.parse(localStorage.getItem(key)))
      .filter(Boolean)
      .sort((a, b) => a.order - b.order);
    addEventListener("pagehide", () => {
      const farewell = { ...this.#visit(), view: "none", holding: [] };
      request("sync", farewell, { keepalive: true }).catch(() => {});
    });
    addEventListener("online", () => this.sync());
    this.sync();
  }

  get unsaved() {
    return this.#outbox.length;
  }

  signIn(name) {
    this.annotator = name;
    stored(() => localStorage.setItem("annotator", name));
  }

  /** "one", "grid" or "none". The questions of the last view go back to the server. */
  setView(view) {
    if (view === this.#view) return;
    this.#view = view;
    this.queue = [];
    this.sync();
  }

  /** Each reply has an `id`, a `kind`, a `value` and perhaps a `duration`. */
  send(replies) {
    for (const fields of replies) {
      this.#order = Math.max(this.#order + 1, Date.now());
      const reply = { ...fields, annotator: this.annotator, key: randomKey(), order: this.#order };
      reply.data_changes = this.job.data_changes; // by the time it arrives, its id may have moved
      stored(() => localStorage.setItem(OUTBOX + reply.key, JSON.stringify(reply)));
      this.#outbox.push(reply);
    }
    this.sync();
    this.#emit("change");
  }

  async changeClasses(action, names) {
    this.job = { ...this.job, ...(await request("classes", { action, names })) };
    this.#emit("change");
  }

  async sync() {
    if (this.#busy) {
      this.#again = true;
      return;
    }
    clearTimeout(this.#timer);
    this.#busy = true;
    this.#again = false;
    const visit = this.#visit();
    try {
      this.#take(visit, await request("sync", visit));
      this.fault = null;
    } catch (error) {
      this.fault = error.message;
    }
    this.#busy = false;
    const isWaiting = this.#view !== "none" && !this.queue.length && !this.job?.status.ending;
    const pause = isWaiting && !this.fault ? EAGER_POLL_MS : POLL_MS;
    if (!this.fault && (this.#again || this.unsaved)) this.sync();
    else this.#timer = setTimeout(() => this.sync(), pause);
    this.#emit("change");
  }

  #visit() {
    return {
      session: this.#session,
      previous: this.#previous,
      annotator: this.annotator,
      // Questions are asked for only along with the last replies, or those would be asked again.
      view: this.unsaved > MOST_REPLIES ? "none" : this.#view,
      holding: this.queue.map((question) => question.id),
      replies: this.#outbox.slice(0, MOST_REPLIES),
    };
  }

  #take(visit, { refused, kept, questions, ...job }) {
    this.job = job;
    this.#previous = null;
    for (const reply of this.#outbox.splice(0, visit.replies.length)) {
      stored(() => localStorage.removeItem(OUTBOX + reply.key));
    }
    refused.forEach((reason) => this.#emit("refused", reason));
    if (visit.view !== this.#view) return;
    // People went on answering and undoing while the request was under way.
    this.queue = this.queue.filter(({ id }) => kept.includes(id) || !visit.holding.includes(id));
    const known = new Set([...this.queue, ...this.#outbox].map(({ id }) => id));
    this.queue.push(...questions.filter(({ id }) => !known.has(id)));
  }

  #emit(name, detail) {
    this.dispatchEvent(new CustomEvent(name, { detail }));
  }
}
