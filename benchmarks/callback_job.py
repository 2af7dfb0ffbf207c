"""Where the time of `al-lightning run data=mnist` goes, with W&B offline."""

import gzip
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

from al_lightning.callbacks import job_client
from al_lightning.callbacks.model import DistributedModel
from al_lightning.cli import job, recording
from al_lightning.cli import main as command
from al_lightning.job import selection
from benchmarks.data import ROOT
from benchmarks.harness import arguments, markdown_table, timed

# The innermost part that is running gets the time. A pass is named by its progress bar.
PARTS = [
    (job, "simulated_inputs", "Loading the data"),
    (job.Trainer, "fit", "Training"),
    (DistributedModel, "embed", None),
    (DistributedModel, "embed_untrained", None),
    (recording.RunRecorder, "round_metrics", "Testing"),
    (selection, "scored_picks", "Selecting"),
    (job_client, "log_round", "Logging to W&B"),
    (recording.RunRecorder, "on_round_end", "Writing the run's files"),
    (recording.RunRecorder, "on_train_end", "Writing the run's files"),
]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("overrides", nargs="*", help="more of them for the run, as budget=40")
    overrides = parser.parse_args().overrides
    seconds: Counter[str] = Counter()

    def counted(function: Callable[..., Any], part: str | None) -> Callable[..., Any]:
        def call(*values: Any, **options: Any) -> Any:
            before = seconds.total()
            result, took = timed(lambda: function(*values, **options))
            seconds[part or values[2]] += took - (seconds.total() - before)
            return result

        return call

    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        (raw := Path(folder, "MNIST", "raw")).mkdir(parents=True)
        for path in (ROOT / "mnist").glob("*.gz"):
            (raw / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
        for owner, name, part in PARTS:
            stack.enter_context(patch.object(owner, name, counted(getattr(owner, name), part)))
        line = f"run data=mnist data.root={folder} logger=wandb logger.offline=true"
        counted(command, "Other")([*line.split(), f"output_dir={folder}/out", *overrides])
    rows = [(p, f"{t:.1f}", f"{t / seconds.total():.0%}") for p, t in seconds.most_common()]
    print(markdown_table(["Part", "CPU seconds", "Share"], rows))


if __name__ == "__main__":
    main()
