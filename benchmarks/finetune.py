"""`al-lightning finetune` against a frozen head and SetFit, on the same random labels.

It trains as the command does with a test set, but reports a result that would be refused too. The
data folder must hold what ``embedded.py``, ``task_data.py`` and ``backbones.py`` say of these sets.

python -m benchmarks.finetune [--sets trec ...] [--seeds 0 ...] [--methods ours] [--stored]
"""

import json
import tempfile
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch

from al_lightning.cli.finetune_trainer import Training, train
from al_lightning.cli.job import job_messages
from al_lightning.features.cache import cached_features
from al_lightning.models.backbone import Backbone
from al_lightning.models.finetune import Finetuner, finetune_steps
from al_lightning.models.learner import Learner
from al_lightning.tasks import TASKS, Task
from al_lightning.tasks.networks import outputs_of
from benchmarks import backbones, embedded, harness, task_data
from benchmarks.data import CACHE, MINILM, ROOT, cached

LABELS = {"trec": 300, "agnews": 100, "clinc150": 450, "goemotions": 300, "snips-slots": 200}
LABELS |= {"trashnet": 150}
ONE_CLASS_TEXTS = "trec", "agnews", "clinc150"
_TESTED = 1000  # random examples of the test set, at most
_SMALL_POOL = 1000  # where the frozen head takes no more from the pool than its mean and spread


class Data(NamedTuple):
    """``pool`` and ``test`` hold pairs of an example and its target."""

    task: Task
    backbone: dict[str, Any]
    pool: list[tuple[str, Any]]
    test: list[tuple[str, Any]]
    features: Any
    test_features: Any


def _pairs(name: str, split: str) -> list[tuple[str, str]]:
    """Each example with its label, as a person would type that."""
    if name == "trashnet":
        return [(str(file), file.parent.name) for file in backbones.photos(split)]
    if name == "clinc150":
        return json.loads((ROOT / name / "data_full.json").read_bytes())[split]
    if name == "snips-slots":
        return [
            tuple(map(" ".join, zip(*s, strict=True))) for s in task_data.sentences(name, split)
        ]
    return [(row["text"], row.get("label") or row["labels"]) for row in embedded.table(name, split)]


@cache
def load(name: str) -> Data:
    pool, test = _pairs(name, "train"), _pairs(name, "test")
    kind = {"goemotions": "multilabel", "snips-slots": "tagging"}.get(name, "classification")
    names = {own for _, label in pool + test for own in label.split("|")}
    task = TASKS[kind].of(task_data.tag_names(name) if kind == "tagging" else sorted(names))
    tested = np.random.default_rng(0).permutation(len(test))[:_TESTED].tolist()
    test = [test[at] for at in tested]
    backbone = {"kind": "words" if task.needs_text else "text", "name": MINILM}
    backbone |= {"recipe": {"max_tokens": 64}, "device": "cpu"}  # as in `embedded.py`
    if name == "trashnet":
        backbone = {"kind": "image", "name": "facebook/dinov2-small", "image_size": 140}
        backbone |= {"levels": {}, "device": "cpu"}
        splits = cached(
            "trashnet-dinov2-small@140", lambda: backbones.embedded(Backbone(**backbone))
        )
        features = [splits.train_x, splits.test_x[tested]]
    elif name in ONE_CLASS_TEXTS:
        features = [embedded.load(name).train_x, embedded.load(name).test_x[tested]]
    else:
        pool, encoder = pool[:: len(pool) // _SMALL_POOL], Backbone(**backbone)
        features = [
            cached_features(encoder, [text for text, _ in part], CACHE / "features.db")[1]
            for part in (pool, test)
        ]
    pool, test = ([(x, task.target(task.read(y))) for x, y in part] for part in (pool, test))
    return Data(task, backbone, pool, test, features[0], features[1][:])


def _drawn(name: str, seed: int) -> list[int]:
    return np.random.default_rng(seed).permutation(len(load(name).pool))[: LABELS[name]].tolist()


def ours(name: str, seed: int) -> harness.Figures:
    data, rows = load(name), _drawn(name, seed)
    examples, targets = zip(*data.test, strict=True)
    frozen, backbone = Learner(data.features, data.task), Backbone(**data.backbone)
    backbone.features_of(examples[:1])  # loads it

    def fit() -> Finetuner:
        frozen.fit({row: data.pool[row][1] for row in rows}, [], seed=seed)
        model = Finetuner(backbone, frozen, data.task, examples[0])
        with job_messages():
            train(model, [data.pool[row] for row in rows], Training(seed=seed, has_bar=False))
        return model

    model, seconds = harness.timed(fit)
    with torch.no_grad():
        before = data.task.score(outputs_of(frozen, data.test_features), targets)
    scores = []

    def measure() -> float:
        scores.append(100 * data.task.score(model.outputs(examples), targets))
        return scores[-1]

    after = model.settle(measure, 100 * before)
    first = {"before_halving": scores[0]} if len(scores) > 1 else {}
    return {"frozen": 100 * before, "score": after, "seconds": seconds} | first


def setfit(name: str, seed: int) -> harness.Figures:
    """For as many steps as ours, each of twice the texts. Its default is every pair, in hours."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    data, model = load(name), SetFitModel.from_pretrained(MINILM, device="cpu")
    texts, labels = zip(*(data.pool[row] for row in _drawn(name, seed)), strict=True)
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"report_to": "none", "save_strategy": "no", "show_progress_bar": False}
        options = TrainingArguments(
            folder, max_steps=finetune_steps(len(texts)), seed=seed, **quiet
        )
        model.model_body.max_seq_length = data.backbone["recipe"]["max_tokens"]
        labeled = Dataset.from_dict({"text": texts, "label": labels})
        seconds = harness.timed(Trainer(model, options, train_dataset=labeled).train)[1]
    texts, labels = zip(*data.test, strict=True)
    right = np.asarray(model.predict(list(texts))) == labels
    return {"score": 100 * float(right.mean()), "seconds": seconds}


METHODS = {"ours": ours, "setfit": setfit}


def _measure(method: str, name: str, seed: int) -> harness.Figures:
    return METHODS[method](name, seed)


def main() -> None:
    parser = harness.arguments(
        __doc__, results="finetune", seeds=range(5), sets=LABELS, methods=METHODS
    )
    parser.add_argument("--stored", action="store_true", help="only print the stored runs")
    options = parser.parse_args()
    results = harness.Results(options.results, redo=options.redo)
    harness.one_thread()

    def runs(method: str, name: str) -> dict[int, harness.Figures]:
        found = {}
        for seed in options.seeds:
            settings = {"method": method, "name": name, "seed": seed}
            if method in options.methods and not options.stored:
                results.run(_measure, **settings)
            if figures := results.stored(**settings):
                found[seed] = figures
        return found

    def mean(some: dict[int, harness.Figures], key: str, digits: int = 1) -> str:
        return f"{np.mean([own[key] for own in some.values()]):.{digits}f}"

    gains, peers = [], []
    for name in options.sets:
        if own := runs("ours", name):
            after, before = ([run[key] for run in own.values()] for key in ("score", "frozen"))
            gain, worst = harness.paired_gain(after, before), min(np.subtract(after, before))
            figures = mean(own, "frozen"), mean(own, "score"), gain, f"{worst:+.1f}"
            gains.append([name, LABELS[name], len(own), *figures, mean(own, "seconds", 0)])
        peer = runs("setfit", name) if name in ONE_CLASS_TEXTS else {}
        if seeds := own.keys() & peer.keys():
            both = [{seed: some[seed] for seed in seeds} for some in (own, peer)]
            scores = [mean(some, "score") for some in both]
            peers.append([name, len(seeds), *scores, *(mean(some, "seconds", 0) for some in both)])
    header = "Set", "Labels", "Seeds", "Frozen", "Finetuned", "Gain", "Worst seed", "Seconds"
    print(harness.markdown_table(header, gains), end="\n\n")
    header = "Set", "Seeds", "Finetuned", "SetFit", "Our seconds", "SetFit's seconds"
    print(harness.markdown_table(header, peers))


if __name__ == "__main__":
    main()
