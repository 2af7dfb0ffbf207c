"""How reading answers, resuming a run and building the report grow with the number of labels."""

import contextlib
import csv
import io
import json
import shutil
import tempfile
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import TensorDataset

from al_lightning import ActiveDataModule, ActiveLearning, AwaitingLabels, FileOracle
from al_lightning.cli import main as command
from al_lightning.selectors import Random
from benchmarks.convnets import Learner, quiet_trainer
from benchmarks.harness import arguments, markdown_table, one_thread, timed
from benchmarks.labelling_walk import write_csv

CLASSES = [f"intent {number}" for number in range(100)]
QUERY_SIZE, TEXT = 100, "how long is the flight to the coast, and what does it cost"
HEADER = ("id", "label", "text")
Work = Callable[[], object]  # each function below writes its files, and returns the work to time


def answers(count: int) -> list[tuple[str, str, str]]:
    return [(f"ticket-{index}", CLASSES[index % 100], TEXT) for index in range(count)]


def fit(count: int) -> int:
    """Ask for every example at once, and train one step if they are answered."""
    data = ActiveDataModule(
        TensorDataset(torch.ones(count, 1), torch.zeros(count).long()),
        oracle=FileOracle("labels", texts=[TEXT] * count),
        ids=(f"ticket-{index}" for index in range(count)),
        classes=CLASSES,
        labeled=range(count),
        query_batch_size=4096,
    )
    learning = ActiveLearning(Random(), budget=count, query_size=QUERY_SIZE)
    model = Learner(nn.Sequential(nn.Linear(1, len(CLASSES))), nn.CrossEntropyLoss(), 0.1)
    with contextlib.suppress(AwaitingLabels):
        quiet_trainer(learning, "cpu", 1).fit(model, datamodule=data)
    return len(data.labels)


def csv_files(count: int) -> list[str]:
    rows, names = answers(count), []
    for start in range(0, count, QUERY_SIZE):
        names.append(f"{start}.csv")
        write_csv(Path(names[-1]), HEADER, rows[start : start + QUERY_SIZE])
    return names


def import_csv(count: int) -> Work:
    fit(count)
    files = csv_files(count)
    return lambda: command(["labels", "import", "labels", *files])


def import_label_studio(count: int) -> Work:
    fit(count)
    export = [{"al_id": i, "label": label, "annotation_id": i} for i, label, _ in answers(count)]
    Path("export.json").write_text(json.dumps(export))
    return lambda: command(["labels", "import", "labels", "export.json"])


def resume(count: int) -> Work:
    fit(count)
    write_csv(Path("labels/round-000.csv"), HEADER, answers(count))

    def work() -> None:
        assert fit(count) == count

    return work


def report(count: int) -> Work:
    """Every label is a pick that the page shows. ``docs/formats.md`` describes the files."""
    rounds = []
    Path("examples").mkdir()
    for n in range(count // QUERY_SIZE):
        sizes = {"labeled": QUERY_SIZE * (n + 1), "queried": QUERY_SIZE}
        rounds.append({"round": n, **sizes, "metrics": {"test_acc": n / (n + 9)}})
        shown = {"guess": None, "text": TEXT, "image": None}
        picks = [{"id": f"{n}-{name}", "label": name, **shown} for name in CLASSES]
        examples = {"version": 1, "picks": picks, "suspects": picks[:20]}
        Path(f"examples/round-{n:03d}.json").write_text(json.dumps(examples))
    run = {
        "version": 1,
        "settings": {"selector": {"_target_": "Random"}, "seed": 0},
        "class_counts": dict.fromkeys(CLASSES, count // 100),
        "rounds": rounds,
    }
    Path("run.json").write_text(json.dumps(run))
    return lambda: command(["report", "."])


def csv_alone(count: int) -> Work:
    files = csv_files(count)
    return lambda: [list(csv.DictReader(Path(name).read_text().splitlines())) for name in files]


def python_peak(work: Work) -> int:
    """Python's own allocations. The resident size would hide a small job in freed memory."""
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def measure(prepare: Callable[[int], Work], count: int, repeats: int) -> tuple[float, int]:
    """The least seconds and the peak memory, each time on a fresh copy of the files."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        (original := Path(folder, "original")).mkdir()
        with contextlib.chdir(original):
            work = prepare(count)
        figures = []
        for turn, probe in enumerate([lambda job: timed(job)[1]] * repeats + [python_peak]):
            with contextlib.chdir(shutil.copytree(original, Path(folder, str(turn)))):
                figures.append(probe(work))
    return min(figures[:-1]), figures[-1]


def main() -> None:
    steps = (import_csv, import_label_studio, resume, report, csv_alone)
    jobs = {step.__name__: step for step in steps}
    parser = arguments(__doc__, steps=jobs)
    parser.add_argument("--sizes", nargs=2, type=int, default=[10_000, 100_000])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    one_thread()
    rows = []
    for name in options.steps:
        figures = (measure(jobs[name], size, options.repeats) for size in options.sizes)
        (small, least), (large, most) = figures
        growth = f"{large / small:.1f}×", f"{most / least:.1f}×"
        rows.append([name, f"{small:.2f}", f"{large:.2f}", f"{most / 1e6:.0f}", *growth])
    header = [
        "Step",
        *(f"Seconds, {size:,}" for size in options.sizes),
        f"MB, {options.sizes[1]:,}",
    ]
    print(markdown_table([*header, "Time grows", "Memory grows"], rows))


if __name__ == "__main__":
    main()
