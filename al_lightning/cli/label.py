"""``al-lightning label``: the labelling page, with the fits of ``run`` going on behind it."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from omegaconf import II, DictConfig, OmegaConf
from typing_extensions import override

from al_lightning.cli import schema
from al_lightning.cli.components import check_components, component
from al_lightning.cli.own_data import OwnData, read_own_data
from al_lightning.cli.run import Settings, for_each_job
from al_lightning.labels.ids import Ids
from al_lightning.labels.ledger import Ledger
from al_lightning.labels.records import QuestionRecord, Shown
from al_lightning.labels.store import STORE_NAME, LabelStore, LabelStoreError
from al_lightning.oracles.base import Backlog, Oracle
from al_lightning.web.oracle import BrowserOracle
from al_lightning.web.process import PageServer

if TYPE_CHECKING:
    from al_lightning.cli.inputs import Inputs

_AUDIT_SHARE, _LARGEST_AUDIT = 0.25, 200
_POLL_SECONDS = 0.25
_QUIET_SECONDS = 5.0  # without a correction, before the model is trained on the latest ones
_FIRST_SAMPLE = 4096  # examples to choose from, while there are no classes


@dataclass
class Page:
    host: str = "127.0.0.1"
    port: int | None = None
    open_browser: bool = True


@dataclass
class Config(schema.Config):
    page: Page = field(default_factory=Page)
    audit: int = II("default_audit:")
    stop: schema.Stop = field(default_factory=lambda: schema.Stop(monitor=II("default_monitor:")))


def label(overrides: list[str]) -> None:
    OmegaConf.register_new_resolver("default_audit", _default_audit, replace=True)
    OmegaConf.register_new_resolver("default_monitor", _default_monitor, replace=True)
    for_each_job("label", overrides, _label, config=Config)


def _default_audit(*, _root_: DictConfig) -> int:
    has_test = OmegaConf.select(_root_, "data.test")
    return 0 if has_test else _audit_of(_root_.budget)


def _audit_of(labels: int) -> int:
    return min(int(_AUDIT_SHARE * labels), _LARGEST_AUDIT)


def _default_monitor(*, _root_: DictConfig) -> str:
    return "test_acc" if OmegaConf.select(_root_, "data.test") else "estimated_acc"


class _ClassesChanged(Exception):
    """Ends a fit before it can tell the user to run again, since the command does that itself."""


class _People(BrowserOracle):
    @override
    def collect(self, questions: Any) -> dict[int, Any]:
        if self._running.job.task.classes.identities != self._running.classes:
            raise _ClassesChanged
        return super().collect(questions)

    @override
    def ending(self, job: Ledger, classes: list[int]) -> str | None:
        """Whether another fit follows is for the command to say."""
        return None


class _Nobody(Oracle):
    """For training on corrections, once the questions have ended."""

    def __init__(self, people: BrowserOracle) -> None:
        self.store, self.texts, self.files = people.store, people.texts, people.files

    @override
    def collect(self, questions: Any) -> dict[int, Any]:
        return {}

    @override
    def demand(self, backlog: Backlog) -> int:
        return 0


def _label(settings: Settings) -> None:
    _check(settings)
    data = read_own_data(settings)
    people = _People(data.folder / STORE_NAME, **settings["page"])
    check_components(settings, data)
    size = len(data.pool.ids)
    if settings["audit"] == _audit_of(settings["budget"]) > _audit_of(size):
        settings["audit"] = _audit_of(size)
        print(f"There are only {size} examples, so the audit takes {settings['audit']}.")
    with LabelStore(people.store, "train") as store:  # refused, if another run is training
        job = Ledger(type(data.task)(), Ids(0), store=store)
        with job.changing():
            job.add(class_changes=data.task.classes.changes[len(job.records.class_changes) :])
    try:
        with people, LabelStore(people.store, "write") as store:
            _work(settings, data, people, Ledger(type(data.task)(), Ids(0), store=store))
    except (KeyboardInterrupt, SystemExit) as stop:  # Lightning turns the first into the second
        if not any(isinstance(each, KeyboardInterrupt) for each in (stop, stop.__context__)):
            raise
    print(f"\nEvery answer is in {people.store}. Run the same command to go on.")


def _check(settings: Settings) -> None:
    if "path" not in settings["data"]:
        raise ValueError(
            "Say what to label, as in `data=folder data.path=photos`. The kinds of data are "
            "folder, csv, table and embeddings."
        )
    trainer = settings["trainer"]
    devices = (
        len(trainer["devices"]) if isinstance(trainer["devices"], list) else trainer["devices"]
    )
    if (devices, trainer["num_nodes"], trainer["strategy"]) != (1, 1, "auto"):
        raise ValueError(
            "`label` trains on one device. Leave out `trainer.devices`, `trainer.num_nodes` and "
            "`trainer.strategy`, or use `BrowserOracle` with a Trainer of your own."
        )


def _work(settings: Settings, data: OwnData, people: BrowserOracle, job: Ledger) -> None:
    """Fit again whenever the classes or the labels have changed, until the user stops this."""
    page = people.page
    assert page is not None
    page.tell(
        title=Path(settings["data"]["path"]).expanduser().resolve().name,
        layout="table" if settings["data"]["name"] == "table" else None,
        activity="Loading the model",
        facts={"task": job.task.name, "settings": {"budget": settings["budget"]}},
    )
    from al_lightning.cli.job import fit, job_messages, prepare  # the page is up by now

    def progress(done: int, total: int) -> None:
        page.tell(activity="Reading the examples", share=round(done / max(total, 1), 2))

    with job_messages():
        inputs = prepare(settings, data, progress)
        people.texts, people.files = inputs.texts, inputs.files
        job.ids = Ids(len(inputs.pool), inputs.ids)
        levels = inputs.reading.get("backbone", {}).get("levels")
        page.tell(levels=levels, activity="Choosing the first questions", share=None)
        if len(data.task.classes) < data.task.fewest_classes:
            _ask_until_there_are_classes(settings, inputs, job, page)
        oracle: Oracle = people
        while True:
            job.refresh()
            classes, seen = job.task.classes, len(job.records.answers)
            try:
                fit(settings, inputs, oracle=oracle, classes=classes)
            except _ClassesChanged:
                print("The classes have changed, so the next round trains a new model.")
            except LabelStoreError:  # the classes may have changed before the fit could begin
                job.refresh()
                if job.task.classes.names == classes.names:
                    raise
            job.refresh()
            if oracle is people and job.task.classes.identities != classes.identities:
                continue
            ending = f"The model is trained and saved. {_why_no_more(settings, job)}"
            page.tell(ending=ending, activity=None, share=None)
            if oracle is people:
                oracle, seen = _Nobody(people), _trained_on(job)
                print(f"Results are in {settings['output_dir']}. To close the page, press Ctrl-C.")
            _wait_for_changes(job, seen, classes.names)
            page.tell(activity="Training")
            # Correcting a skip may have made more labels than the budget has.
            settings = settings | {"budget": max(settings["budget"], len(job.labels()))}


def _why_no_more(settings: Settings, job: Ledger) -> str:
    if not len(job.unlabeled()):
        return "No example is left."
    votes = sum(map(len, job.tally().votes.values())) if settings["relabel"] else 0
    if max(len(job.labels()), votes) >= settings["budget"]:
        return "For more questions, run again with a larger budget."
    return "The run has met its rule for stopping. For more questions, run again without it."


def _ask_until_there_are_classes(
    settings: Settings, inputs: Inputs, job: Ledger, page: PageServer
) -> None:
    """People need to see examples to name the classes, and no fit can start without them."""
    assert job.store is not None
    ids = job.ids
    job.open()
    while True:
        job.refresh()
        taken = [ids.index(id_) for id_ in job.records.known_ids() if id_ in ids]
        has_classes = len(job.task.classes) >= job.task.fewest_classes
        room = min(
            settings["budget"] - len(job.labels()) - len(job.pending()), ids.size - len(taken)
        )
        count = min(settings["query_size"], room - settings["audit"])
        if count > 0 and len(job.pending()) <= (0 if has_classes else page.needed):
            rows = _first_picks(settings, inputs, taken, count)
            texts, files, query = inputs.texts, inputs.files, job.next_query()
            with job.changing():
                job.pose([QuestionRecord(ids[row], query, 0) for row in rows])
                shown = {
                    ids[r]: Shown(texts[r] if texts else None, files[r] if files else None)
                    for r in rows
                }
                job.store.note_shown(shown)
        if has_classes:
            return
        page.tell(activity=None)
        time.sleep(_POLL_SECONDS)


def _first_picks(settings: Settings, inputs: Inputs, taken: list[int], count: int) -> list[int]:
    import torch

    from al_lightning.selectors import Pool
    from al_lightning.selectors.base import scored_picks

    generator = torch.Generator().manual_seed(settings["seed"])
    order = torch.randperm(len(inputs.pool), generator=generator)
    rows = list(dict.fromkeys([*taken, *order[: len(taken) + count + _FIRST_SAMPLE].tolist()]))
    features: Any = inputs.pool[rows]
    if inputs.task.is_dense:
        features = torch.stack([words.mean(dim=0) for words in features])
    pool = Pool(features, num_classes=2, pending=range(len(taken)))
    picks = scored_picks(component(settings["selector"]), pool, count, generator)
    return [rows[row] for row in picks.rows.tolist()]


def _trained_on(job: Ledger) -> int:
    """How many of the answers had come when the last round began."""
    last = max(job.records.rounds, default=-1)
    return sum(answer.round <= last for answer in job.records.answers)


def _wait_for_changes(job: Ledger, answers: int, names: list[str]) -> None:
    """Return once the job is no longer as it was, and people have paused."""
    before = latest = answers, names
    since = time.monotonic()
    while latest == before or time.monotonic() - since < _QUIET_SECONDS:
        time.sleep(_POLL_SECONDS)
        job.refresh()
        if (now := (len(job.records.answers), job.task.classes.names)) != latest:
            latest, since = now, time.monotonic()
