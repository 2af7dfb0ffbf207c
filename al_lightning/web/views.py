"""What the page shows of a job, as JSON."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

from al_lightning.labels.ledger import Ledger
from al_lightning.labels.records import CORRECTION, QuestionRecord
from al_lightning.labels.store import LabelStore
from al_lightning.tasks.base import Value
from al_lightning.web.forms import Form, form_of
from al_lightning.web.leases import shows_guess

Json = dict[str, Any]
LISTS = ("answers", "suspects", "disputes", "revisit")
PAGE_SIZE = 48
_MOST_CHARACTERS = 20_000
_LEAST_SUSPICION = 0.3  # a round always names some labels, also when all look right


def example(store: LabelStore, form: Form, id_: str) -> Json:
    text, file, image = store.shown(id_)
    extra = form.example(text)
    if text is not None and len(text) > _MOST_CHARACTERS:
        text = f"{text[:_MOST_CHARACTERS]}… ({len(text) - _MOST_CHARACTERS:,} more characters)"
    return {"id": id_, "text": text, "image": bool(file or image)} | extra


def question(job: Ledger, store: LabelStore, record: QuestionRecord) -> Json:
    form = form_of(job.task)
    shown = example(store, form, record.id) | {"purpose": record.purpose, "likeliest": []}
    if not shows_guess(record):
        return shown
    likeliest = list(map(form.to_page, (record.guess, *(record.ranking or ()))))
    return shown | {"guess": likeliest[0], "confidence": record.confidence, "likeliest": likeliest}


def summary(job: Ledger, facts: Json) -> Json:
    """What every view shows: the classes, and how far the job has come."""
    task, form, values = job.task, form_of(job.task), job.values()
    labels = [value for value in values.values() if value is not None]
    counts = Counter(identity for value in labels for identity in form.classes_in(value))
    curve = _curve(job)
    return {
        "task": task.name,
        "data_changes": len(job.records.data_changes),
        "editor": form.settings(),
        "has_classes": task.has_classes,
        "lacks_classes": task.has_classes and len(task.classes) < task.fewest_classes,
        "classes": [
            {"value": identity, "name": name, "count": counts[identity]}
            for identity, name in form.classes().items()
        ],
        "labeled": len(labels),
        "skipped": len(values) - len(labels),
        "budget": facts.get("settings", {}).get("budget"),
        "pool": facts.get("size"),
        "metric": curve["metric"],
        "latest": curve["points"][-1] if curve["points"] else None,
        "lists": {name: len(_listed(job, name, facts, values)) for name in LISTS[1:]},
    }


def progress(job: Ledger) -> Json:
    curve, values = _curve(job), job.values()
    return curve | {
        "rounds": len(job.records.rounds),
        "forecast": _forecast(job, curve),
        "audited": sum(values.get(id_) is not None for id_ in job.records.audit),
        "annotators": [annotator._asdict() for annotator in job.annotators()],
        "changes": list(_class_history(job)),
    }


def listing(
    job: Ledger, store: LabelStore, name: str, *, search: str, label: str, offset: int
) -> Json:
    """One page of a list of answered examples.

    Args:
        search: Words that must all be in an example's id, text, label or annotators' names.
        label: A class's identity, ``"skip"``, or nothing for any.
    """
    task, values, standing = job.task, job.values(), job.records.standing
    form = form_of(task)
    listed, words = _listed(job, name, store.facts(), values), search.casefold().split()

    def matches(id_: str) -> bool:
        value = values[id_]
        held = ["skip"] if value is None else map(str, form.classes_in(value))
        if label and label not in held:
            return False
        if not words:
            return True
        names = (row.annotator or "" for row in standing[id_])
        text = "\n".join([id_, store.shown(id_).text or "", task.spell(value), *names]).casefold()
        return all(word in text for word in words)

    with store.transaction(write=False):
        ids = list(filter(matches, listed))
    rows = [
        example(store, form, id_)
        | {
            "value": form.to_page(values[id_]),
            "suggested": form.to_page(listed[id_]),
            "votes": [
                {"annotator": row.annotator, "value": form.to_page(row.value), "kind": row.kind}
                for row in standing[id_]
            ],
        }
        for id_ in ids[offset : offset + PAGE_SIZE]
    ]
    return {"total": len(ids), "rows": rows}


def _listed(job: Ledger, name: str, facts: Json, values: Json) -> dict[str, Value]:
    """A list's ids in order, each with the value that the model suggests, if it does."""
    records = job.records
    if name == "answers":
        return dict.fromkeys(row.id for row in reversed(records.answers) if row.id in values)
    if name == "disputes":
        return dict.fromkeys(job.tally().disputed)
    if name == "revisit":
        return _for_new_classes(job, facts, values)
    suspects = records.rounds[max(records.rounds)].suspects if records.rounds else []
    labeled = (value for value in values.values() if value is not None)
    counts = Counter(map(job.task.target, labeled if suspects else ()))
    return {
        id_: guess
        for id_, chance, guess in suspects
        if chance >= _LEAST_SUSPICION
        and values.get(id_) is not None
        and counts[job.task.target(values[id_])] > 1  # nothing can vouch for a class's only label
        and job.task.target(guess) != job.task.target(values[id_])
        and all(row.kind != CORRECTION for row in records.standing[id_])
    }


def _for_new_classes(job: Ledger, facts: Json, values: Json) -> dict[str, Value]:
    """The skips and the likeliest labels that nobody has looked at since a class was added.

    Where an example may hold several classes, any earlier label may lack the new one.
    """
    records, classes, form = job.records, job.task.classes, form_of(job.task)
    added = [
        change
        for change in classes.changes
        if change.action == "add" and change.identity in classes.identities
        if records.answers and change.time > records.answers[0].time
    ]
    if not added:
        return {}
    last_seen = {id_: rows[-1].time for id_, rows in records.standing.items()}
    found: dict[str, Value] = {
        id_: None
        for id_, value in values.items()
        if (value is None or not job.task.has_one_class) and last_seen[id_] <= added[-1].time
    }
    for change in reversed(added):
        for id_ in facts.get("lookalikes", {}).get(str(change.identity), ()):
            is_older = id_ in values and last_seen[id_] <= change.time
            if is_older and form.to_page(values[id_]) != change.identity:
                found.setdefault(id_, change.identity)
    return found


def _curve(job: Ledger) -> Json:
    """Each round's value of the task's metric, from the most telling source that there is."""
    rounds = [record for _, record in sorted(job.records.rounds.items())]
    for source in ("test", "estimated", "val"):
        metric = f"{source}_{job.task.metric}"
        points = [
            {
                "labeled": record.labeled,
                "value": record.metrics[metric],
                "low": record.metrics.get(f"{metric}_low"),
                "high": record.metrics.get(f"{metric}_high"),
            }
            for record in rounds
            if math.isfinite(record.metrics.get(metric, math.nan))
        ]
        if points:
            return {"metric": {"source": source, "name": job.task.metric}, "points": points}
    return {"metric": None, "points": []}


def _forecast(job: Ledger, curve: Json) -> Json | None:
    if not (job.task.has_one_class and (points := curve["points"])):
        return None
    from al_lightning.quality.audit import Estimate  # SciPy would slow the server's start
    from al_lightning.quality.forecast import forecast

    last = points[-1]
    result = forecast(
        [(point["labeled"], point["value"]) for point in points],
        num_classes=len(job.task.classes),
        estimate=None
        if last["low"] is None
        else Estimate(last["value"], last["low"], last["high"], right=0, audited=0),
    )
    return None if result is None else result._asdict()


def _class_history(job: Ledger) -> Iterator[Json]:
    names: dict[int | None, str] = {}
    for action, identity, name, into, time in job.task.classes.changes:
        other = names.get(identity if action == "rename" else into)
        yield {"action": action, "name": name, "other": other, "time": time}
        names[identity] = name
