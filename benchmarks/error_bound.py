"""What `max_error` saves against PAC labelling, whether its bound holds, and what it costs in time.

The data folder (see ``data.py``) must also hold ``stance/all.csv.gz`` and ``misinfo/all.csv.gz``.
"""

import csv
import statistics
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

from al_lightning import ActiveDataModule, LabelingJob, MaxiMinSelection
from al_lightning.job import review
from al_lightning.selectors import Margin, Random
from benchmarks import convnets, embedded
from benchmarks.data import Splits, cached, clinc150
from benchmarks.harness import (
    Results,
    arguments,
    markdown_table,
    mean_and_error,
    one_thread,
    paired_gain,
    timed,
)

MAX_ERROR, RISK = 0.05, 0.05
WITH_LLM = "stance", "misinfo"
HOSTILE = "digits", "overconfident", "confidently wrong prior", "copies", "shuffled labels"
_SMALL, _PAC_SAMPLE = 800, 500


class Labelled(NamedTuple):
    features: np.ndarray
    truth: np.ndarray
    prior: np.ndarray | None = None


@cache
def load(name: str) -> Labelled:
    if name == "clinc150":
        return Labelled(*(part.numpy() for part in clinc150()[:2]))
    rows = embedded.table(name, "all")
    names, texts = sorted({row["label"] for row in rows}), sorted({row["text"] for row in rows})
    nothing = [torch.empty(0)] * 3
    features = cached(name, lambda: Splits(embedded.minilm(texts), *nothing))[0].numpy()
    truth, said = (np.array([names.index(r[key]) for r in rows]) for key in ("label", "llm_label"))
    stated = np.array([float(row["llm_confidence"]) for row in rows])
    return Labelled(
        features[np.searchsorted(texts, [row["text"] for row in rows])],
        truth,
        as_prior(said, stated, len(names)),
    )


def as_prior(said: np.ndarray, stated: np.ndarray, classes: int) -> np.ndarray:
    """As the command reads `label` and `confidence`."""
    top = 1 / classes + (1 - 1 / classes) * stated.clip(0.01)[:, None]
    return np.where(np.eye(classes)[said], top, (1 - top) / (classes - 1))


def exported(export: Callable[[Path], None]) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        export(path := Path(folder, "dataset.csv"))
        with path.open(encoding="utf-8-sig") as file:
            return np.array([int(row["label"]) for row in csv.DictReader(file)])


def outcome(export: Callable[[Path], None], answers: int, truth: np.ndarray) -> dict[str, float]:
    error = 100 * float((exported(export) != truth).mean())
    return {"saved": 100 - 100 * answers / len(truth), "error": error}


def new_job(pool: Labelled, seed: int, **options: Any) -> LabelingJob:
    classes = list(range(pool.truth.max() + 1))
    options |= {"classes": classes, "store": ":memory:", "seed": seed, "prior": pool.prior}
    return LabelingJob(pool.features, **options)


def answer(job: LabelingJob, pool: Labelled, count: int, **model: Any) -> bool:
    questions = job.ask(count, **model)
    job.tell({question.index: int(pool.truth[question.index]) for question in questions})
    return bool(questions)


def savings(name: str, seed: int) -> dict[str, float]:
    """With every default, and queries that grow as the callback's do."""
    job = new_job(pool := load(name), seed, max_error=MAX_ERROR)
    while answer(job, pool, max(20, int(0.15 * len(job.labels)))):
        pass
    return outcome(job.export, len(job.labels), pool.truth)


def pac_labelling(name: str, seed: int) -> dict[str, float]:
    """Candès, Ilyas and Zrnic (arXiv 2506.10908), with a uniform sample and a betting bound.

    The LLM keeps the most of its surest labels whose errors that sample bounds by the goal.
    """
    (_, truth, prior), generator = load(name), np.random.default_rng(seed)
    assert prior is not None
    size = len(truth)
    ranks = np.lexsort((generator.random(size), -prior.max(axis=1))).argsort()
    wrong, sample = prior.argmax(axis=1) != truth, generator.integers(size, size=_PAC_SAMPLE)
    kept = 0
    while kept < size and _bets_reject(wrong[sample] & (ranks[sample] <= kept)):
        kept += 1
    unasked = (ranks < kept) & ~np.isin(np.arange(size), sample)
    return {"saved": 100 * unasked.mean(), "error": 100 * (unasked & wrong).mean()}


def _bets_reject(losses: np.ndarray) -> bool:
    """Whether a mean of MAX_ERROR or more is ruled out (Waudby-Smith and Ramdas, 2024)."""
    steps = np.arange(2, len(losses) + 2)
    means = (0.5 + losses.cumsum()) / steps
    variances = np.append(0.25, (0.25 + np.square(losses - means).cumsum()) / steps)[:-1]
    bets = np.sqrt(2 * np.log(1 / RISK) / (len(losses) * variances)).clip(
        max=0.75 / (1 - MAX_ERROR)
    )
    return bool(np.log1p(bets * (MAX_ERROR - losses)).cumsum().max() >= np.log(1 / RISK))


def head_start(name: str, seed: int) -> dict[str, float]:
    """The percent of errors among the unanswered examples, less the LLM's own on the same ones."""
    pool, found = load(name), {}
    assert pool.prior is not None
    job = new_job(pool, seed)
    for count in (20, 40, 140):
        answer(job, pool, count)
        rest = np.setdiff1d(np.arange(len(pool.truth)), list(job.labels))
        ours, theirs = exported(job.export) != pool.truth, pool.prior.argmax(axis=1) != pool.truth
        found[str(len(job.labels))] = 100 * (ours[rest].mean() - theirs[rest].mean())
    return found


def hostile(name: str, generator: np.random.Generator) -> Labelled:
    """Small pools, made from real ones. The faults are synthetic."""
    x, y = load_digits(return_X_y=True)
    rows = generator.permutation(len(y))[:_SMALL]
    if name == "copies":
        rows = np.append(rows[: _SMALL // 2], generator.choice(rows[:40], _SMALL // 2))
    if name == "overconfident":
        return Labelled(*(part[rows] for part in load("misinfo")[:2]))
    x, y = x[rows] / 16, y[rows]
    if name == "confidently wrong prior":
        is_wrong = generator.random(len(y)) < 0.12
        stated = np.where(is_wrong, 1.0, generator.uniform(0.5, 1, len(y)))
        return Labelled(x, y, as_prior((y + is_wrong) % 10, stated, 10))
    return Labelled(x, generator.permutation(y) if name == "shuffled labels" else y)


def validity(name: str, seed: int) -> dict[str, float]:
    """The model is the nearest mean, which is quick, often wrong and far too sure."""
    pool = hostile(name, np.random.default_rng(seed))
    job = new_job(pool, seed, max_error=MAX_ERROR, selector=Margin())
    x, hot = pool.features - pool.features.mean(axis=0), np.eye(pool.truth.max() + 1)[pool.truth]

    def outputs() -> np.ndarray:
        rows = list(job.labels)
        means = hot[rows].T @ x[rows] / (hot[rows].sum(axis=0)[:, None] + 1e-9)
        return 50 * (x @ means.T - np.square(means).sum(axis=1) / 2)

    with patch.object(review, "suspects", lambda *_: []):  # they play no part, and take most time
        while answer(job, pool, 100, outputs=outputs()):
            pass
    return outcome(job.export, len(job.labels), pool.truth)


class Shifted(convnets.Learner):
    """Trains on images that are moved by up to two pixels, at a rate that falls to 0."""

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        parts = (
            part.roll(torch.randint(-2, 3, (2,)).tolist(), (2, 3)) for part in batch[0].chunk(4)
        )
        return super().training_step([torch.cat([*parts]), batch[1]])

    def configure_optimizers(self) -> Any:
        optimizer, steps = super().configure_optimizers(), self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, int(steps))
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def mnist(seed: int, steps: int) -> dict[str, float]:
    train = convnets.mnist()[0]
    torch.manual_seed(seed)
    model = Shifted(convnets.small_cnn(), nn.CrossEntropyLoss(), 5e-3)
    data, selection = ActiveDataModule(train), MaxiMinSelection(max_error=0.02, seed=seed)
    convnets.quiet_trainer(selection, "cpu", steps).fit(model, datamodule=data)
    return outcome(selection.export, len(data.labels), train.tensors[1].numpy())


def speed(size: int) -> dict[str, float]:
    """The slowest `ask` and `tell` after the first, on synthetic outputs with 3% errors."""
    generator = np.random.default_rng(0)
    truth = generator.integers(10, size=size)
    outputs = 4 * (4 * np.eye(10)[truth] + generator.normal(size=(size, 10))).astype("f4")
    pool, found = Labelled(outputs, truth), {}
    for name, options in {"plain": {"budget": 400}, "bound": {"max_error": MAX_ERROR}}.items():
        job, seconds = new_job(pool, 0, selector=Random(), **options), []
        while (result := timed(lambda job=job: answer(job, pool, 100, outputs=outputs)))[0]:
            seconds.append(result[1])
        found |= {f"{name} first": seconds[0], f"{name} slowest": max(seconds[1:])}
    return found


def main() -> None:
    parts = "savings", "head-start", "validity", "mnist", "speed"
    pools = (*WITH_LLM, "clinc150")
    parser = arguments(
        __doc__, results="error_bound", seeds=range(100, 105), parts=parts, pools=pools
    )
    options = parser.parse_args()
    one_thread()
    results, rows = Results(options.results, redo=options.redo), list[Any]()

    def runs(measure: Callable[..., Any], seeds: Any = options.seeds, **own: Any) -> dict[str, Any]:
        def figures(part: str, **settings: Any) -> Any:
            return measure(**settings)

        found = [results.run(figures, part=measure.__name__, seed=seed, **own) for seed in seeds]
        return {key: [run[key] for run in found] for key in found[0]}

    for name in options.pools if "savings" in options.parts else ():
        ours = runs(savings, name=name)
        rows.append([name, *map(mean_and_error, ours.values()), "", "", ""])
        if name in WITH_LLM:
            theirs = runs(pac_labelling, name=name)
            gain = paired_gain(ours["saved"], theirs["saved"])
            rows[-1][3:] = *map(mean_and_error, theirs.values()), gain
    if "mnist" in options.parts:
        rows.append(
            [
                "MNIST",
                *map(mean_and_error, runs(mnist, options.seeds[:3], steps=1000).values()),
                "",
                "",
                "",
            ]
        )
    print(markdown_table(["Pool", "Saved", "Error", "PAC: saved", "PAC: error", "Gain"], rows))
    for name in WITH_LLM if "head-start" in options.parts else ():
        found = runs(head_start, name=name)
        print(name, {answers: mean_and_error(own, sign="+") for answers, own in found.items()})
    for name in HOSTILE if "validity" in options.parts else ():
        found = runs(validity, range(200), name=name)
        over = sum(error > 100 * MAX_ERROR + 1e-9 for error in found["error"])
        print(name, f"{over} of 200 over", {k: statistics.fmean(v) for k, v in found.items()})
    if "speed" in options.parts:
        print(results.run(speed, size=1_000_000))


if __name__ == "__main__":
    main()
