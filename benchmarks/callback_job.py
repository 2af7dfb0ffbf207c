"""Where the time of `al-lightning run data=mnist` goes, with W&B offline."""

import gzip
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

from al_lightning.callbacks.embedding import Embedder

from al_lightning.callbacks import buying, rounds
from al_lightning.cli import job, recording
from al_lightning.cli import main as command
from benchmarks.data import ROOT
from benchmarks.harness import markdown_table

# The innermost part that is running gets the time. A pass is named by its progress bar.
PARTS = [
    (job, "simulated_task", "Loading the data"),
    (job.Trainer, "fit", "Training"),
    (Embedder, "__call__", None),
    (buying, "pick", "Selecting"),
    (rounds, "log_round", "Logging to W&B"),
    (recording.RecordedLearning, "_write_round", "Writing the run's files"),
    (recording.RecordedLearning, "on_train_end", "Writing the run's files"),
]


def main() -> None:
    seconds: Counter[str] = Counter()

    def timed(function: Callable[..., Any], part: str | None) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            start = time.process_time() - seconds.total()
            result = function(*arguments, **options)
            seconds[part or arguments[2]] += time.process_time() - seconds.total() - start
            return result

        return call

    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        (raw := Path(folder, "MNIST", "raw")).mkdir(parents=True)
        for path in (ROOT / "mnist").glob("*.gz"):
            (raw / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
        for owner, name, part in PARTS:
            stack.enter_context(patch.object(owner, name, timed(getattr(owner, name), part)))
        line = f"run data=mnist data.root={folder} logger=wandb logger.offline=true"
        timed(command, "Other")([*line.split(), f"output_dir={folder}/out"])
    rows = [(p, f"{t:.1f}", f"{t / seconds.total():.0%}") for p, t in seconds.most_common()]
    print(markdown_table(["Part", "CPU seconds", "Share"], rows))


if __name__ == "__main__":
    main()
