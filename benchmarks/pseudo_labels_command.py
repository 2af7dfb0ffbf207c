"""Test accuracy of ``al-lightning run``, with ``pseudo_labels`` and without.

These are the command's own jobs: its CNN on all of MNIST, and its linear head on 3,000 frozen
features. That head draws on the pool even without pseudo-labels, so it is a strong rival.
"""

import contextlib
import csv
import io
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import normalize

from al_lightning.cli.inputs import Inputs
from al_lightning.cli.job import fit, job_messages
from al_lightning.cli.run import for_each_job
from al_lightning.tasks import Classification
from al_lightning.tasks.classes import numbered
from benchmarks import embedded
from benchmarks.data import images
from benchmarks.harness import Results, arguments, one_thread
from benchmarks.pools import POOL_SIZE
from benchmarks.pseudo_labels import SEEDS, gain_table


class Job(NamedTuple):
    source: str
    model: str
    query_size: int
    rounds: int = 3
    has_names: bool = False
    pool_size: int = POOL_SIZE


JOBS = {
    "clinc150-names": Job("clinc150", "linear", 20, 1, has_names=True),
    "trec-names": Job("trec", "linear", 20, has_names=True),
    "cifar10n": Job("cifar10n", "linear", 20),
    "mnist": Job("mnist", "cnn", 20, 5, pool_size=60_000),
}


def inputs_of(job: Job, seed: int) -> Inputs:
    if job.model == "cnn":
        x, y, test_x, test_y = images(job.source)
    else:
        x, y, test_x, test_y = embedded.load(job.source)
        x, test_x = normalize(x), normalize(test_x)
    generator = torch.Generator().manual_seed(seed)
    rows = torch.randperm(len(x), generator=generator)[: job.pool_size]
    task = Classification.of(numbered(int(y.max()) + 1))
    inputs = Inputs(x[rows], task, y[rows], (test_x, test_y.tolist()))
    if job.has_names:
        inputs.names = lambda _: embedded.name_features(job.source)
    return inputs


def measure(job: str, pseudo_labels: bool, seed: int) -> dict[str, list[float]]:
    spec = JOBS[job]
    inputs = inputs_of(spec, seed)
    with tempfile.TemporaryDirectory() as folder:
        overrides = (
            f"model={spec.model} query_size={spec.query_size} seed={seed} logger=none "
            f"budget={spec.query_size * spec.rounds} pseudo_labels={pseudo_labels} "
            f"output_dir={folder}/out trainer.enable_progress_bar=false"
        )
        with job_messages(), contextlib.redirect_stdout(io.StringIO()):
            for_each_job("run", overrides.split(), lambda job: fit(job, inputs, oracle=None))
        rounds = Path(folder, "out", "rounds.csv").read_text(encoding="utf-8-sig").splitlines()
    return {"accuracy": [round(100 * float(row["test_acc"]), 2) for row in csv.DictReader(rounds)]}


def main() -> None:
    args = arguments(__doc__, results="pseudo_labels_command", seeds=SEEDS, jobs=JOBS).parse_args()
    one_thread()
    torch.set_flush_denormal(True)
    results = Results(args.results, redo=args.redo)

    def curves(job: str, on: bool) -> np.ndarray:
        runs = (results.run(measure, job=job, pseudo_labels=on, seed=seed) for seed in args.seeds)
        return np.array([run["accuracy"] for run in runs])

    pairs = {
        job: (JOBS[job].query_size, curves(job, True), curves(job, False)) for job in args.jobs
    }
    print(gain_table(pairs))


if __name__ == "__main__":
    main()
