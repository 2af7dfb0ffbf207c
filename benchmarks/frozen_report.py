"""Writes the results of `frozen_features` into the docs, as tables and curves."""

import re
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.harness import markdown_table, mean_and_error, paired_gain
from benchmarks.pools import TASKS

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks" / "selection.md"
OURS = "KernelMaxiMin"
BASELINES = ("Entropy", "CoreSet", "Badge", "TypiClust")
BASELINE_TASKS = ("mnist-small", "fashion-small", "resnet-small", "mnist-rare")

Curves = dict[tuple[str, str], list[list[float]]]  # (pool, selector) to [seed][round]


def write(curves: Curves, peers: list[str]) -> None:
    """Replace the page's table, redraw its picture, and print the tables that it leaves out."""
    table = f"<!-- lead -->\n{_lead(curves, peers)}\n<!-- /lead -->"
    text = re.sub("(?s)<!-- lead -->.*<!-- /lead -->", table, PAGE.read_text(encoding="utf-8"))
    PAGE.write_text(text, encoding="utf-8")
    _figure(curves, peers).savefig(PAGE.parents[1] / "figures" / "selection-curves.png", dpi=80)
    print(_accuracy(curves, peers), "Our baselines less scikit-activeml's:", sep="\n\n")
    print(_baselines(curves))


def _means(curves: Curves, task: str, name: str) -> list[float]:
    """Each seed's mean over the rounds."""
    return np.mean(curves[task, name], axis=1).tolist()


def _labels(task: str) -> np.ndarray:
    return TASKS[task].batch * np.arange(1, TASKS[task].rounds + 1)


def _labels_to_match_random(curves: Curves, task: str) -> str:
    """The first round in which our mean curve reaches the end of random's."""
    reached = np.mean(curves[task, OURS], axis=0) >= np.mean(curves[task, "Random"], axis=0)[-1]
    labels = _labels(task)
    return f"{labels[reached][0]:,} of {labels[-1]:,}" if reached.any() else "not reached"


def _lead(curves: Curves, peers: list[str]) -> str:
    rows, leads = [], []
    for task, (_, rounds, batch, _) in TASKS.items():
        best = max(peers, key=lambda name: sum(_means(curves, task, name)))
        ours, theirs = _means(curves, task, OURS), _means(curves, task, best)
        leads.append(np.subtract(ours, theirs))
        lead = paired_gain(ours, theirs)
        rows.append(
            [
                task,
                f"{rounds} × {batch}",
                mean_and_error(ours),
                f"{best}, {np.mean(theirs):.1f}",
                f"**{lead}**" if leads[-1].mean() < 0 else lead,
                _labels_to_match_random(curves, task),
            ]
        )
    is_hard = np.array([bool(task.flaws) for task in TASKS.values()])
    for name, kept in (("plain", ~is_hard), ("hard", is_hard), ("all", slice(None))):
        lead = mean_and_error(np.array(leads)[kept].mean(axis=0).tolist(), sign="+")
        rows.append([f"Mean, {name} pools", "", "", "", lead, ""])
    header = ["Pool", "Rounds × batch", OURS, "Best peer", "Lead", "Labels to match random"]
    return markdown_table(header, rows)


def _accuracy(curves: Curves, peers: list[str]) -> str:
    names = [OURS, *peers]
    means = {task: [np.mean(curves[task, name]) for name in names] for task in TASKS}
    means["Mean"] = np.mean(list(means.values()), axis=0).tolist()
    rows = [[task, *(f"{mean:.1f}" for mean in row)] for task, row in means.items()]
    return markdown_table(["Pool", *names], rows)


def _baselines(curves: Curves) -> str:
    def gain(task: str, ours: str, theirs: str) -> str:
        return paired_gain(_means(curves, task, ours), _means(curves, task, theirs))

    pairs = {name: (f"our {name}", name) for name in BASELINES}
    pairs["UHerding, against MaxHerding"] = ("UHerding", "MaxHerding")
    rows = [[row, *(gain(task, *pair) for task in BASELINE_TASKS)] for row, pair in pairs.items()]
    return markdown_table(["Selector", *BASELINE_TASKS], rows)


def _figure(curves: Curves, peers: list[str]) -> Figure:
    figure = Figure(figsize=(12, 18), layout="constrained")
    for axes, task in zip(figure.subplots(-(-len(TASKS) // 3), 3).flat, TASKS, strict=False):
        for name in [*peers, OURS]:
            style = {"color": "black", "linewidth": 2.5} if name == OURS else {"linewidth": 1.2}
            axes.plot(_labels(task), np.mean(curves[task, name], axis=0), label=name, **style)
        axes.set(title=task, xlabel="Labels", ylabel="Test accuracy, %")
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=9)
    return figure
