"""What a report shows of a run: from its label store, or from the files that the command leaves.

``docs/formats.md`` describes those.
"""

import base64
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from al_lightning._checks import check_version
from al_lightning._files import write_whole
from al_lightning.formats.tables import table_bytes
from al_lightning.labels.ledger import MOST_PICTURES, Ledger
from al_lightning.labels.store import STORE_NAME
from al_lightning.labels.votes import Annotator
from al_lightning.report.summary import class_counts, ranges, readable
from al_lightning.tasks import TASKS

FORMAT_VERSION = 1
_LONGEST_TEXT = 500
_NAME = "run.json"


class Row(NamedTuple):
    round: int
    labeled: int
    queried: int
    metrics: dict[str, float]


class Example(NamedTuple):
    """A pick or a suspect. ``image`` is a WebP thumbnail in base 64."""

    id: str
    label: str
    guess: str | None
    text: str | None
    image: str | None


class Run(NamedTuple):
    """``examples`` has each round's picks and suspects, unless they are in files in ``folder``."""

    folder: Path
    settings: dict[str, Any]
    class_counts: dict[str, int]
    rounds: list[Row]
    examples: dict[int, list[list[Example]]] | None = None
    annotators: Sequence[Annotator] = ()
    disputes: Sequence[Sequence[Any]] = ()  # id, label, text, and each vote's annotator and label
    task: str = "classification"
    ranges: dict[str, list[float]] | None = None  # of each output: lowest, median and highest

    @property
    def metric_names(self) -> list[str]:
        return sorted({name for row in self.rounds for name in row.metrics})


def run_of(job: Ledger, folder: Path, settings: dict[str, Any], last_round: int) -> Run:
    task, values = job.task, job.values(last_round).items()
    labels = [value for id_, value in values if value is not None and id_ in job.ids]
    rounds = [
        Row(number, row.labeled, len(job.picks(number)), row.metrics)
        for number, row in sorted(job.records.rounds.items())
        if number <= last_round
    ]
    disputes = []
    for id_, value, votes in job.disputes()[:MOST_PICTURES]:
        text = job.shown(id_).text or ""
        sides = [(name, readable(task, vote, text)) for name, vote in votes]
        disputes.append((id_, readable(task, value, text), text[:_LONGEST_TEXT], sides))
    counts, spread = class_counts(task, labels), ranges(task, labels)
    return Run(
        folder, settings, counts, rounds, None, job.annotators(), disputes, task.name, spread
    )


def examples_of(job: Ledger, round_: int) -> list[list[Example]]:
    """A round's picks, and its suspects."""
    task = job.task

    def spans(spelt: str, text: str | None) -> str:
        return readable(task, task.read(spelt), text) if task.item == "token" else spelt

    return [
        [
            Example(
                id_,
                spans(label, text),
                guess and spans(guess, text),
                text and text[:_LONGEST_TEXT],
                base64.b64encode(image).decode() if image else None,
            )
            for id_, _, label, guess in rows
            for text, _, image in [job.shown(id_, thumbnail=True)]
        ]
        for rows in job.picks_and_suspects(round_, most=MOST_PICTURES)
    ]


def write(run: Run) -> None:
    """Write ``run.json`` for the report, and ``rounds.csv`` for everyone else."""
    _dump(
        run.folder / _NAME,
        settings=run.settings,
        class_counts=run.class_counts,
        rounds=[row._asdict() for row in run.rounds],
        annotators=run.annotators,
        disputes=run.disputes,
        task=run.task,
        ranges=run.ranges,
    )
    names = list(dict.fromkeys([f"test_{TASKS[run.task].metric}", *run.metric_names]))
    rows = [(row.round, row.labeled, *map(row.metrics.get, names)) for row in run.rounds]
    write_whole(run.folder / "rounds.csv", table_bytes(["round", "labeled", *names], rows))


def write_examples(
    folder: Path, round_: int, picks: list[Example], suspects: list[Example]
) -> None:
    _dump(
        _examples_path(folder, round_),
        picks=[example._asdict() for example in picks],
        suspects=[example._asdict() for example in suspects],
    )


def read_examples(run: Run, round_: int) -> list[list[Example]]:
    """A round's picks and suspects, or none if their file has been deleted."""
    if run.examples is not None:
        return run.examples[round_]
    path = _examples_path(run.folder, round_)
    saved = _load(path) if path.exists() else {"picks": [], "suspects": []}
    return [[Example(**row) for row in saved[kind]] for kind in ("picks", "suspects")]


def find(places: Iterable[Path]) -> list[Run]:
    """The runs of the command in or below each place or, lacking any, those of its label stores."""
    runs: dict[Path, Run] = {}
    for place in places:
        paths = [place / _NAME] if (place / _NAME).exists() else sorted(place.rglob(_NAME))
        found = {path: _from_files(path) for path in paths}
        if not found:
            stores = [*place.rglob(STORE_NAME), *place.rglob("labels-*.db"), *place.glob("*.db")]
            stores = [place] if place.is_file() else [s for s in stores if s.name != "features.db"]
            found = {path: run for path in sorted(set(stores)) if (run := _from_store(path)).rounds}
        if not found:
            raise FileNotFoundError(
                f"{place} holds no {_NAME}, and no label store with a trained round. Give the "
                "`output_dir` of an `al-lightning run`, or the `store` of your own script. A "
                "simulation has a store only if you pass one."
            )
        runs |= {path.resolve(): run for path, run in found.items()}
    return list(runs.values())


def _from_files(path: Path) -> Run:
    saved = _load(path)
    rounds = [Row(**row) for row in saved["rounds"]]
    annotators = [Annotator(*row) for row in saved.get("annotators", ())]
    return Run(
        path.parent,
        saved["settings"],
        saved["class_counts"],
        rounds,
        None,
        annotators,
        saved.get("disputes", ()),
        saved.get("task", "classification"),
        saved.get("ranges"),
    )


def _from_store(path: Path) -> Run:
    with Ledger.of_store(path, "read") as job:
        assert job.store is not None
        unknown = {"selector": {"name": "Unrecorded selector"}, "seed": None}  # as in version 1
        rounds = job.records.rounds
        run = run_of(job, path, job.store.facts().get("settings", unknown), max(rounds, default=0))
        return run._replace(examples={number: examples_of(job, number) for number in rounds})


def _examples_path(folder: Path, round_: int) -> Path:
    return folder / "examples" / f"round-{round_:03d}.json"


def _dump(path: Path, **content: Any) -> None:
    write_whole(path, json.dumps({"version": FORMAT_VERSION, **content}).encode())


def _load(path: Path) -> dict[str, Any]:
    try:
        saved = json.loads(path.read_bytes())
        version = saved["version"]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(
            f"{path} is damaged, or was not written by al-lightning. Run its job again, or leave "
            "its folder out."
        ) from error
    check_version(str(path), version, FORMAT_VERSION)
    return saved
