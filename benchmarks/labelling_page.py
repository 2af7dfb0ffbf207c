"""`al-lightning label` with simulated people in Chromium: how long they wait, and what kills lose.

The command runs with its defaults, on features that are computed beforehand. It needs Linux.
"""

import csv
import json
import os
import random
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from playwright.sync_api import Browser, Page, sync_playwright

from al_lightning.labels.ledger import Ledger
from benchmarks import harness
from benchmarks.data import CACHE, ROOT

TEXTS = 100_000
_IN_A_ROUND = "Training", "Measuring the model"
_QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
_QUIET += ["--disable-component-update", "--disable-sync"]

# Runs in each page. A wait ends when the frame with the next example, picture and all, is drawn.
_WATCH = """
const seen = (window.seen = { waits: [], emptyMs: [], sent: {}, acknowledged: {} });
const current = () => document.querySelector(".stage .id")?.textContent;
let pressed, shown, emptySince;
addEventListener("keydown", ({ timeStamp }) => {
  pressed = { at: timeStamp, activity: document.getElementById("activity").textContent };
}, true);
new MutationObserver(async () => {
  const [before, press] = [shown, pressed];
  if ((shown = current()) === before) return;
  if (!shown) return (emptySince = performance.now());
  if (emptySince) seen.emptyMs.push(performance.now() - emptySince);
  const isFirst = !before && !emptySince;
  emptySince = null;
  if (isFirst) return;
  await document.querySelector(".stage img")?.decode().catch(() => {});
  requestAnimationFrame(() => setTimeout(() =>
    seen.waits.push([performance.now() - press.at, press.activity])));
}).observe(document, { childList: true, subtree: true });
const send = fetch;
window.fetch = async (path, options) => {
  const replies = (options?.body && JSON.parse(options.body).replies) || [];
  for (const reply of replies) seen.sent[reply.key] = reply;
  const response = await send(path, options);
  if (response.ok) for (const reply of replies) seen.acknowledged[reply.key] = reply;
  return response;
};
window.look = () => [current(), Array.from(
  document.querySelectorAll(".option:nth-child(-n+10) .name"), (name) => name.textContent)];
"""


def prepared(job: str) -> Path:
    """A folder with the job's features, table and classes, and its true labels."""
    folder = CACHE / f"page-{job}"
    if not (folder / "truth.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        column, shown, features, truth = _images(folder) if job == "images" else _texts()
        np.save(folder / "features.npy", features)
        with (folder / "table.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("id", column), *enumerate(shown)])
        (folder / "classes.txt").write_text("\n".join(sorted(set(truth))), encoding="utf-8")
        (folder / "truth.json").write_text(json.dumps(truth), encoding="utf-8")
    return folder


def _images(folder: Path) -> tuple[str, list[str], np.ndarray, list[str]]:
    from benchmarks.embedded import load

    data = np.load(ROOT / "cifar10n" / "cifar10n.npz")
    files = [f"{at}.png" for at in range(len(data["train_labels"]))]
    for file, image in zip(files, data["train_images"], strict=True):
        Image.fromarray(image).save(folder / file)
    truth = data["classes"][data["train_labels"]].tolist()
    return "file", files, load("cifar10n").train_x.numpy(), truth


def _texts() -> tuple[str, list[str], np.ndarray, list[str]]:
    """Synthetic: two of CLINC150's queries of one intent, and the mean of their features."""
    from benchmarks.embedded import load

    rows = json.loads((ROOT / "clinc150" / "data_full.json").read_text(encoding="utf-8"))["train"]
    x, y = (tensor.numpy() for tensor in load("clinc150")[:2])
    by_intent = np.argsort(y, kind="stable").reshape(y.max() + 1, -1)
    pairs = np.concatenate([row[np.transpose(np.triu_indices(len(row), 1))] for row in by_intent])
    pairs = np.random.default_rng(0).permutation(pairs)[:TEXTS]
    features = x[pairs[:, 0]] + x[pairs[:, 1]]
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    texts = [f"{rows[first][0]}. {rows[second][0]}" for first, second in pairs]
    return "text", texts, features, [rows[first][1] for first in pairs[:, 0]]


class Command:
    """``al-lightning label`` with ``overrides``, and with ``output`` as its folder."""

    def __init__(self, overrides: list[str], output: Path) -> None:
        self._overrides, self._output = [*overrides, f"output_dir={output}"], output
        self.store = output / "labels" / "labels.db"

    def start(self) -> None:
        command = [sys.executable, "-u", "-m", "al_lightning", "label", *self._overrides]
        log = self._output / "log.txt"
        with log.open("w") as file:
            self.process = subprocess.Popen(
                [*command, "page.open_browser=false"], stdout=file, stderr=file
            )
        while not (link := re.search(r"http://\S+/\s", log.read_text())):
            if self.process.poll() is not None:
                raise RuntimeError(log.read_text())
            time.sleep(0.05)
        self.url = link[0].strip()

    def kill(self, *, whole: bool) -> bool:
        """SIGKILL for the server, and perhaps for the command. Returns whether there was one."""
        listed = Path(f"/proc/{self.process.pid}/task").glob("*/children")
        children = [int(pid) for file in listed for pid in file.read_text().split()]
        if whole:
            self.process.kill()
            self.process.wait()
        for pid in children:
            os.kill(pid, signal.SIGKILL)
        return bool(children)


def overrides_and_truth(job: str, budget: int) -> tuple[list[str], list[str]]:
    folder = prepared(job)
    files = {"path": "features.npy", "table": "table.csv", "classes": "classes.txt"}
    overrides = [f"data.{key}={folder / name}" for key, name in files.items()]
    truth = json.loads((folder / "truth.json").read_text(encoding="utf-8"))
    return ["data=embeddings", *overrides, f"budget={budget}"], truth


@contextmanager
def running(overrides: list[str]) -> Iterator[tuple[Command, Browser]]:
    with ExitStack() as stack:
        command = Command(overrides, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        driver = stack.enter_context(sync_playwright())
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=_QUIET)
        command.start()
        stack.callback(command.kill, whole=True)
        yield command, browser


def sign_in(browser: Browser, url: str, name: str) -> Page:
    page = browser.new_page(viewport={"width": 1280, "height": 760})
    page.set_default_timeout(300_000)
    page.add_init_script(_WATCH)
    page.goto(url)
    page.get_by_label("Your name", exact=True).fill(name)
    page.keyboard.press("Enter")
    return page


def answer(page: Page, truth: list[str]) -> bool:
    """Give the true class, by its key or else by its name. Returns whether there was a question."""
    id_, keyed = page.evaluate("look()")
    if id_ is None:
        return False
    if (name := truth[int(id_)]) in keyed:
        page.keyboard.press(str((keyed.index(name) + 1) % 10))
    else:
        page.keyboard.press("/")
        page.keyboard.insert_text(name)
        page.keyboard.press("Enter")
    return True


def waiting(job: str, answers: int) -> harness.Figures:
    overrides, truth = overrides_and_truth(job, answers)
    with running(overrides) as (command, browser):
        started = time.monotonic()
        page = sign_in(browser, command.url, "one")
        page.wait_for_selector(".stage .id")
        first = due = time.monotonic()
        devtools, loads = page.context.new_cdp_session(page), []
        devtools.send("Performance.enable", {"timeDomain": "threadTicks"})
        for _ in range(answers):
            time.sleep(max((due := due + 1) - time.monotonic(), 0))
            while not answer(page, truth):
                page.wait_for_selector(".stage .id")
                due = time.monotonic()
            loads.append(os.getloadavg()[0])
        _until_saved(page)
        seen = page.evaluate("seen")
        spent = {m["name"]: m["value"] for m in devtools.send("Performance.getMetrics")["metrics"]}
        with Ledger.of_store(command.store, "read") as stored:
            timings = stored.metadata().timings
    training = [ms for ms, activity in seen["waits"] if activity in _IN_A_ROUND]
    return {
        "stored": len(stored.values()),
        "rounds": len(stored.records.rounds),
        "first_question_s": first - started,
        "all_ms": _percentiles([ms for ms, _ in seen["waits"]]),
        "training_ms": _percentiles(training),
        "presses_in_training": len(training),
        "empty_ms": seen["emptyMs"],
        "page_cpu_ms": 1000 * spent["TaskDuration"] / answers,
        "load": statistics.fmean(loads),
    } | {f"{step}_s": max(seconds) for step, seconds in timings.items()}


def killing(people: int, kills: int, of_command: int) -> harness.Figures:
    """Everyone answers each second, and the server is killed two to four seconds after its last."""
    chance = random.Random(0)
    overrides, truth = overrides_and_truth("images", 5000)
    with running(overrides) as (command, browser):
        pages = [sign_in(browser, command.url, f"person {n}") for n in range(people)]
        pages[0].wait_for_selector(".stage .id")
        wholly = set(chance.sample(range(kills), of_command))
        for kill in range(kills + 1):
            left = chance.randrange(2 * people, 4 * people)  # answers, so that no kill is idle
            while left > 0:
                due = time.monotonic() + 1 / people
                pages.append(pages.pop(0))
                left -= answer(pages[0], truth)
                time.sleep(max(due - time.monotonic(), 0) * (left > 0))
            while kill < kills and not command.kill(whole=kill in wholly):
                time.sleep(0.05)
            if kill in wholly:
                command.start()
        for page in pages:
            _until_saved(page)
        seen = [page.evaluate("seen") for page in pages]
        with Ledger.of_store(command.store, "read") as stored:
            rows = stored.records.answers
    kept = {(row.key, row.id, row.value, row.annotator) for row in rows}

    def replies(which: str) -> set[Any]:
        every = (reply for each in seen for reply in each[which].values())
        return {tuple(map(reply.get, ("key", "id", "value", "annotator"))) for reply in every}

    return {
        "given": len(replies("sent")),
        "acknowledged": len(replies("acknowledged")),
        "stored": len(rows),
        "lost": len(replies("sent") - kept),
        "doubled": sum(count - 1 for count in Counter(row.id for row in rows).values()),
    }


def _until_saved(page: Page) -> None:
    page.wait_for_selector("#saving[data-state=saved]")


def _percentiles(values: list[float]) -> list[float]:
    return np.percentile(values, [50, 95, 100]).round(1).tolist()


def main() -> None:
    parser = harness.arguments(
        __doc__, results="labelling_page", parts=["images", "texts", "kills"]
    )
    parser.add_argument("--answers", type=int, default=500)
    options = parser.parse_args()
    results = harness.Results(options.results, redo=options.redo)
    for part in options.parts:
        if part == "kills":
            figures = results.run(killing, people=10, kills=20, of_command=2)
        else:
            figures = results.run(waiting, job=part, answers=options.answers)
        print(harness.markdown_table([part, ""], figures.items()), end="\n\n")


if __name__ == "__main__":
    main()
