"""Whole runs on MNIST with `candidates=10000`, against release 0.1.0 on the whole pool.

The small CNN is compared with that release's stored runs. With ``--release``, a checkout of it,
the two releases also run `al-lightning run data=mnist` in turns.
"""

import csv
import gzip
import os
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks import callback_labels
from benchmarks.data import ROOT
from benchmarks.harness import (
    RESULTS,
    Figures,
    Results,
    arguments,
    markdown_table,
    mean_and_error,
    one_thread,
    paired_gain,
)
from benchmarks.turns import seconds_in_turns

CANDIDATES = 10_000


def small(job: str, seed: int) -> Figures:
    torch.set_flush_denormal(True)
    protocol, method = callback_labels.PROTOCOLS[job], callback_labels.OURS
    stored = Results(RESULTS / "callback_labels.jsonl")
    return {
        "whole": stored.stored(protocol=job, method=method, seed=seed)["accuracy"],
        "candidates": callback_labels.curve(protocol, method, seed, "cpu", candidates=CANDIDATES),
    }


def command(release: Path, job: str, seed: int) -> Figures:
    """The seconds are those of the whole process, imports included."""

    def run(checkout: Path, name: str, *options: str) -> None:
        os.chdir(folder)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        line = f"-m al_lightning run data=mnist seed={seed} output_dir={name}".split()
        variables = {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"}
        os.execve(sys.executable, [sys.executable, *line, *options], os.environ | variables)

    def accuracy(name: str) -> list[float]:
        rows = csv.DictReader(Path(folder, name, "rounds.csv").read_text("utf-8-sig").splitlines())
        return [round(100 * float(row["test_acc"]), 2) for row in rows]

    with tempfile.TemporaryDirectory() as folder:
        (raw := Path(folder, "data", "MNIST", "raw")).mkdir(parents=True)
        for path in (ROOT / "mnist").glob("*.gz"):
            (raw / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
        options = f"candidates={CANDIDATES}", "pseudo_labels=false"
        seconds = seconds_in_turns(
            partial(run, release.resolve(), "whole"),
            partial(run, Path(__file__).parents[1], "candidates", *options),
        )
        return {"seconds": seconds} | {name: accuracy(name) for name in ("whole", "candidates")}


def row(name: str, runs: list[Figures]) -> list[object]:
    whole, part = (np.array([run[key] for run in runs]) for key in ("whole", "candidates"))
    cells: list[object] = [name, len(runs)]
    for old, new in ((whole.mean(axis=1), part.mean(axis=1)), (whole[:, -1], part[:, -1])):
        cells += [mean_and_error(old), paired_gain(new, old)]
    return cells


def main() -> None:
    parser = arguments(__doc__, results="candidates_mnist", seeds=range(5))
    parser.add_argument("--release", type=Path, help="a checkout of release 0.1.0")
    args = parser.parse_args()
    one_thread()
    results = Results(args.results, redo=args.redo)
    rows = [row("Small CNN", [results.run(small, job="small", seed=s) for s in args.seeds])]
    if args.release:
        measure = partial(command, args.release)
        runs = [results.run(measure, job="command", seed=seed) for seed in args.seeds]
        rows.append(row("The command", runs))
        old, new = np.transpose([run["seconds"] for run in runs])
        print(
            f"The command takes {statistics.fmean(new):.0f} CPU seconds, and release 0.1.0 "
            f"{mean_and_error(old / new, digits=2)} times as long."
        )
    print(markdown_table(["", "Seeds", "Mean over rounds", "Change", "Last round", "Change"], rows))


if __name__ == "__main__":
    main()
