"""Have release 2 write small files of each stored format, for every task, into ``release_2/``.

The files are committed, and are never written again by later code. From the project's root:

    git worktree add ../release-2 b624f65
    PYTHONPATH=../release-2 python tests/releases/make_release_2.py
    PYTHONPATH=../release-2 python tests/releases/public_api.py release_2

All data here is synthetic, and so are the annotators. The tests import this module to rebuild the
data and the backbones, and to go on with each job just as release 2 did.
"""

import contextlib
import csv
import hashlib
import json
import re
import shutil
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from huggingface_hub import constants
from lightning.pytorch import LightningModule
from lightning.pytorch.callbacks import ModelCheckpoint
from PIL import Image
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional as F
from torch.utils.data import TensorDataset

import al_lightning as al
from al_lightning import selectors
from tests.releases.make_release_1 import (
    CLASSES,
    STEPS,
    WORDS,
    command,
    fit,
    noise,
    read_rows,
    write_backbone,
    write_rows,
)

FOLDER = Path(__file__).resolve().parent / "release_2"
SIZE = 36
COMMIT = "2" * 40
TAGS = ["O", "B-pet", "I-pet"]

# Each run's data file, and its other settings.
RUNS = {
    "texts": ("texts.csv", "data=csv data.backbone=tiny/texts data.labels=start.csv audit=3"),
    "photos": ("photos", "data=folder data.backbone=tiny/images task=multilabel audit=3"),
    "semicolons": ("plants.csv", "data=table task=regression audit=3"),
    "prices": ("prices.csv", "data=table relabel=true"),
    "embeddings": ("vectors.npy", "data=embeddings data.labels=start.csv"),
    "tags": ("words.conll", "data=csv data.backbone=tiny/texts task=tagging"),
}
# The names that a run's first answers use, and how its classes change after them.
CHANGES = {
    "texts": (
        {"dog": "puppy", "éléphant": "tusker"},
        ["merge puppy dog", "rename tusker éléphant", "add bird"],
    ),
    "photos": ({"cat": "tom", "dog": "puppy"}, ["merge puppy dog", "rename tom cat", "add bird"]),
    "semicolons": ({}, ["rename mass weight"]),
    "tags": ({}, ["add B-toy I-toy"]),
}
# Each checkpoint's task, and its callback's settings.
FITS = {
    "classification": ("classification", {"audit": 3}),
    "robust": ("classification", {}),
    "pseudo_labels": ("classification", {"pseudo_labels": True, "candidates": 16}),
    **{task: (task, {}) for task in ("multilabel", "regression", "tagging", "segmentation")},
}
WITH_STORES = "classification", "pseudo_labels"  # the others' checkpoints stand alone


def number_in(shown):
    """Whatever people see of an example ends in its number."""
    return int(re.findall(r"\d+", shown)[-1])


def shown_in(row):
    return row.get("text") or row["file"]


def truth(name, number):
    """An example's label, as someone types it."""
    kind = number % 3
    return {
        "photos": ["cat", "cat|dog", "none"][kind],
        "semicolons": f"{number - 4},5|{100 * kind}",
        "tags": ["B-pet I-pet O O", "O B-pet O O", "O O O O"][kind],
    }.get(name, CLASSES[kind])


def run(name, budget, more=""):
    path, settings = RUNS[name]
    size = " data.image_size=32" * (name == "photos")
    command(
        f"run data.path={path} {settings}{size} {more} budget={budget} query_size=5 "
        "trainer.max_steps=20 logger=none output_dir=out"
    )


def open_rows(folder="out/labels", which=-1):
    """The latest query's file, and its rows."""
    query = sorted(Path(folder).glob("round-???.csv"))[which]
    return query, read_rows(query)


def answer(name, rows=slice(None), *, skip=0, which=-1):
    """Fill in the empty ones of these rows of the latest query rightly, but skip the first."""
    query, every = open_rows(which=which)
    for at, row in enumerate(row for row in every[rows] if not row["label"]):
        row["label"] = "skip" if at < skip else truth(name, number_in(shown_in(row)))
    write_rows(query, every)


def store_contents(store):
    """All that the command tells of a store."""
    counts = "Examples|Labelled|Skipped|Waiting|Corrections|Rounds"
    status = command(f"labels status {store}")
    contents = {
        "status": dict(re.findall(rf"(?m)^({counts}): +(\d+)", status)),
        "classes": command(f"labels classes {store}").splitlines(),
    }
    for name, flag in (("labels", ""), ("answers", "--history")):
        contents[name] = list(csv.DictReader(command(f"labels export {store} {flag}").splitlines()))
    contents["labels"] = {row["id"]: row["label"] for row in contents["labels"]}
    return contents


def predicted(name):
    command(f"predict out {RUNS[name][0]} -o all.csv")
    rows = read_rows("all.csv")
    Path("all.csv").unlink()
    return rows


def model_inputs(name):
    """Examples as `SavedModel` takes them."""
    return {
        "texts": [text(number) for number in range(3)],
        "photos": [photo(number) for number in range(3)],
        "semicolons": [{"Länge": 1234.5, "Boden": "Sand", "Tag": "2024-03-01", "no": 3}],
        "prices": [price_row(number) for number in (1, 2, 7)],
        "embeddings": vectors()[:3],
        "tags": [" ".join(words(number)) for number in range(3)],
    }[name]


def model_outputs(name):
    model, inputs = al.SavedModel("out/model.pt"), model_inputs(name)
    found = {"classes": model.classes, "task": model.task, "predictions": model.predict(inputs)}
    if model.task != "regression":
        found["probabilities"] = [row.tolist() for row in model.probabilities(inputs)]
    return found


def text(number):
    return f'{WORDS[number % 3].title()} {WORDS[number // 3 % 3].split()[0]}, "é" no. {number}'


def words(number):
    return [*WORDS[number % 3].split(), str(number)]


def photo(number):
    return f"photos/{'ab'[number % 2]} é/{number:02d}.png"


def vectors():
    return (3 * torch.eye(4)[torch.arange(SIZE) % 3] + noise(3, SIZE, 4)).numpy()


def price_row(number):
    return {
        "Price": f"{1000 * (number % 3) + 234.5 + number:,}",
        "fee": "" if number % 7 == 0 else f"${12 + number % 4}",
        "rate": "NA" if number == 5 else f"{5 + number % 3}%",
        "balance": f"({number}.25)" if number % 2 else f"{number}.50",
        "day": f"2024-{1 + number % 12:02d}-15",
        "shop": [" North", "north ", "SOUTH", "?"][number % 4],
        "no": str(number),
    }


def _write_data(name):
    numbers, classes = range(SIZE), CLASSES
    if name == "texts":
        write_rows("texts.csv", [{"text": f" {text(number)}"} for number in [*numbers, 4]])
        first = hashlib.sha256(text(0).encode()).hexdigest()[:16]
        write_rows("start.csv", [{"id": f"t{first}", "label": "cat"}])
        classes = ["cat", "puppy", "dog", "tusker"]
    elif name == "photos":
        for number in numbers:
            Path(photo(number)).parent.mkdir(parents=True, exist_ok=True)
            pixels = (60 + 120 * torch.eye(3)[number % 3] + 10 * noise(number, 4, 4, 3)).numpy()
            deep = (10 * pixels[..., 0]).astype(np.uint16)
            Image.fromarray(deep if number == 1 else pixels.astype(np.uint8)).save(photo(number))
        classes = ["tom", "puppy", "dog"]
    elif name == "semicolons":
        lines = ["Länge;Boden;Tag;height;mass;no"]
        for number in [*numbers, 2, 2, 9]:
            length = "" if number == 6 else f"{1 + number % 3}.{number:03d},5"
            soil, day = ["Sand", "Lehm", "Ton"][number % 3], f"{1 + number % 28:02d}.03.2024"
            known = truth(name, number).replace("|", ";") if number in (0, 1) else ";"
            lines.append(f"{length};{soil};{day};{known};{number}")
        Path("plants.csv").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
        classes = ["height", "mass"]
    elif name == "prices":
        rows = [
            {"label": truth(name, n + (n == 4)) * (n < 7)} | price_row(n)
            for n in [*numbers, 8, 8, 11]
        ]
        write_rows("prices.csv", rows)
    elif name == "embeddings":
        np.save("vectors.npy", vectors())
        write_rows("start.csv", [{"id": 7, "label": "dog"}, {"id": 20, "label": "skip"}])
    else:
        blocks = []
        for number in numbers:
            tags = truth(name, number).split() if number < 2 else [""] * 4
            blocks.append("\n".join(map("{}\t{}".format, words(number), tags)))
        Path("words.conll").write_text("\n\n".join(blocks) + "\n")
        classes = TAGS
    Path("classes.txt").write_text("\n".join(classes), encoding="utf-8")


@contextlib.contextmanager
def hub(folder):
    """Stand in for Hugging Face with a cache of two tiny models, whose weights are fixed."""
    folder = Path(folder).absolute()
    if not folder.exists():
        folder.mkdir()
        with contextlib.chdir(folder):
            for name, kind in (("texts", "csv_run"), ("images", "folder_run")):
                write_backbone(kind)
                if name == "texts":
                    _write_sentence_files(Path("net"))
                shutil.move("net", f"models--tiny--{name}/snapshots/{COMMIT}")
                (refs := Path(f"models--tiny--{name}/refs")).mkdir()
                (refs / "main").write_text(COMMIT)
    with patch.multiple(constants, HF_HUB_CACHE=str(folder), HF_HUB_OFFLINE=True):
        yield


def _write_sentence_files(folder):
    """A prompt that isn't pooled, a length, two poolings and a dense layer."""
    paths = {"Transformer": "", "Pooling": "1_Pooling", "Dense": "2_Dense", "Normalize": "3_Norm"}
    pooling = {"pooling_mode_max_tokens": True, "pooling_mode_mean_tokens": True}
    files = {
        "modules.json": [
            {"idx": at, "name": str(at), "path": path, "type": f"sentence_transformers.models.{n}"}
            for at, (n, path) in enumerate(paths.items())
        ],
        "1_Pooling/config.json": {"word_embedding_dimension": 16, "include_prompt": False}
        | pooling,
        "2_Dense/config.json": {"in_features": 32, "out_features": 12, "bias": False}
        | {"activation_function": "torch.nn.modules.activation.Tanh"},
        "sentence_bert_config.json": {"max_seq_length": 9, "do_lower_case": True},
        "config_sentence_transformers.json": {"prompts": {"classification": "fetch "}},
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    save_file({"linear.weight": noise(4, 12, 32) / 6}, folder / "2_Dense/model.safetensors")


def _export(file, annotations):
    """A Label Studio export of (row, results by tag, further fields)."""
    tasks = []
    for row, results, fields in annotations:
        number = number_in(shown_in(row))
        result = [
            {"from_name": tag, "to_name": "text", "type": kind, "value": value}
            for tag, kind, value in results
        ]
        annotation = {
            "id": 100 + number,
            "unique_id": f"00000000-0000-4000-8000-{number:012d}",
            "completed_by": {"id": 1, "email": "first@example.org"},
            "result": result,
            "was_cancelled": False,
            "lead_time": 2.5,
            "created_at": "2025-01-01T10:00:00Z",
            "updated_at": "2025-01-01T10:00:00Z",
        }
        data = {"al_id": row["id"], "text": shown_in(row)}
        tasks.append({"id": number, "data": data, "annotations": [annotation | fields]})
    Path("out/labels", file).write_text(json.dumps(tasks, indent=1))


def _results(name, row, shift=0):
    """What Label Studio makes of the row's true label or, with a shift, of a wrong one."""
    label = truth(name, number_in(shown_in(row)) + shift)
    if name == "semicolons":
        numbers = map(float, label.replace(",", ".").split("|"))
        return [(f"label_{at}", "number", {"number": x}) for at, x in enumerate(numbers)]
    if name == "tags":
        pairs = zip(re.finditer(r"\S+", row["text"]), label.split(), strict=True)
        spans = [word.span() for word, tag in pairs if tag != "O"]
        span = spans and {"start": spans[0][0], "end": spans[-1][1], "labels": ["pet"]}
        return [("label", "labels", span)] * bool(spans)
    return [("label", "choices", {"choices": label.split("|")})] * (label != "none")


def _studio_round(name, budget):
    """Three annotations are stored. Then one is edited, and one is rejected and typed anew."""
    first, second, third, *_ = open_rows()[1]
    kept = (first, _results(name, first), {})
    wrong = [(row, _results(name, row, 1), {}) for row in (second, third)]
    _export("export-1.json", [kept, *wrong])
    run(name, budget)
    later = {"updated_at": "2025-01-02T10:00:00Z"}
    edited = second, _results(name, second), later
    rejected = third, _results(name, third, 1), later | {"last_action": "rejected"}
    _export("export-2.json", [kept, edited, rejected])
    run(name, budget)
    answer(name, slice(2, None))


def _voted_round(name):
    """Three annotators each have a copy of the query. The last errs twice, and once in a tie."""
    query, rows = open_rows()
    for who in "abc":
        votes = []
        for at, row in enumerate(rows):
            label = truth(name, number_in(shown_in(row)) + (who == "c" and at < 2))
            votes.append(row | {"label": label, "annotator": f"annotator {who}"})
        write_rows(query.with_stem(f"{query.stem}-{who}"), votes[who == "b" :])


def _conll_round(name):
    query, rows = open_rows()
    blocks = []
    for row in rows:
        tags = truth(name, number_in(row["text"])).split()
        lines = map("{}\t{}".format, row["text"].split(), tags)
        blocks.append("\n".join([f"# id = {row['id']}", *lines]))
    query.with_suffix(".conll").write_text("\n\n".join(blocks) + "\n")


def budget_of(name):
    return 60 if name == "prices" else 30  # with second opinions, it counts answers


def _job(name):
    """Its last query is half filled in, and not yet read."""
    _write_data(name)
    budget = budget_of(name)
    run(name, budget, "data.classes=classes.txt")
    answer(name, skip=2)
    answer(name, which=0)  # the audit has a query of its own
    former, changes = CHANGES.get(name, ({}, []))
    for query in sorted(Path("out/labels").glob("round-???.csv")):
        rows = read_rows(query)
        for row in rows:
            row["label"] = "|".join(former.get(label, label) for label in row["label"].split("|"))
        write_rows(query, rows)
    run(name, budget)
    for change in changes:
        command(f"labels classes out {change}")
    command(f"labels reopen out '{rows[0]['id']}'")
    _studio_round(name, budget)
    run(name, budget)
    if name == "tags":
        _conll_round(name)
    else:
        _voted_round(name)
    wrong = truth(name, number_in(shown_in(rows[-1])) + 1)
    command(f"labels correct out '{rows[-1]['id']}' '{wrong}'")
    run(name, budget)
    if name == "prices":  # this query has second opinions
        answer(name)
        run(name, budget)
    answer(name, slice(2))
    if name != "texts":
        Path("out/features.db").unlink(missing_ok=True)  # some keys depend on where files lay
    Path("out/learning_curve.png").unlink(missing_ok=True)  # large, and never read
    state = {"store": store_contents("out"), "model": model_outputs(name), "all": predicted(name)}
    with _in_a_copy():
        state["later"] = go_on(name)
    return state


def go_on(name):
    """Answer the rest of the open query, and run with a budget that allows for one more."""
    answer(name)
    run(name, budget_of(name) + 4)
    return {
        "store": store_contents("out"),
        "rest": {row["id"]: number_in(shown_in(row)) for row in read_rows("out/predictions.csv")},
        "labeled": [row["labeled"] for row in read_rows("out/rounds.csv")],
    }


@contextlib.contextmanager
def _in_a_copy():
    with tempfile.TemporaryDirectory() as copy:
        shutil.copytree(Path.cwd(), copy, dirs_exist_ok=True)
        with contextlib.chdir(copy):
            yield


def examples(task):
    """Inputs that give away their targets."""
    places = {"tagging": (4,), "segmentation": (8, 8)}.get(task, ())
    classes = noise(5, SIZE, *places, 3).argmax(dim=-1) if places else torch.arange(SIZE) % 3
    x = 3 * torch.eye(3)[classes] + noise(6, SIZE, *places, 3)
    if task == "segmentation":
        return x.movedim(-1, 1), classes
    return x, {"multilabel": (x > 1).float(), "regression": (2 * x).round() / 4}.get(task, classes)


class Net(LightningModule):
    """Notes its first weight before each step. ``loss`` is among its hyperparameters."""

    def __init__(self, task, loss=None, seed=0):
        super().__init__()
        self.save_hyperparameters("task", "loss", logger=False)
        layer = (lambda *sizes: nn.Conv2d(*sizes, 1)) if task == "segmentation" else nn.Linear
        self.layers, self.loss = nn.Sequential(layer(3, 8), nn.Tanh(), layer(8, 3)), loss
        for parameter in self.parameters():
            parameter.data = noise(seed, *parameter.shape) / 3
        self.weights = []

    def forward(self, x):
        return self.layers(x)

    def training_step(self, batch, _):
        x, y = batch
        self.weights.append(self.layers[0].weight.flatten()[0].item())
        losses = {"multilabel": F.binary_cross_entropy_with_logits, "regression": F.mse_loss}
        task = self.hparams.task
        outputs = self(x).movedim(-1, 1) if task == "tagging" else self(x)
        return (self.loss or losses.get(task, F.cross_entropy))(outputs, y)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.9)


class Labeller:
    """Answers rightly, but hangs up in the call with that number."""

    def __init__(self, task, hangs_up=None):
        self.calls, self._targets, self._hangs_up = [], examples(task)[1], hangs_up

    def __call__(self, indices):
        self.calls.append(indices)
        if len(self.calls) - 1 == self._hangs_up:
            raise ConnectionError
        return [self._targets[index].numpy() for index in indices]


def fit_task(name, budget, *, oracle, store=None, seed=None, callbacks=(), ckpt_path=None):
    """Without ``seed``, the initial weights differ too, so both must come from a checkpoint."""
    task, options = FITS[name]
    classes = TAGS if task == "tagging" else CLASSES
    train = TensorDataset(*examples(task))
    data = al.ActiveDataModule(
        train, task=task, batch_size=2, oracle=oracle, store=store, classes=classes
    )
    net = Net(task, al.RobustLoss(base="ce") if name == "robust" else None, int(seed is None))
    learning = al.ActiveLearning(
        selectors.Random(), budget=budget, query_size=4, seed=seed, **options
    )
    with contextlib.suppress(ConnectionError, al.AwaitingLabels):
        fit(learning, data, net, callbacks=callbacks, ckpt_path=ckpt_path)
    return net, data, learning


def labels_of(data):
    return [[index, np.asarray(label).tolist()] for index, label in data.labels.items()]


def _checkpoints(name):
    """They are of round 1. The store has gone on to round 2, and to a query with no answer."""
    task = FITS[name][0]
    oracle = Labeller(task, hangs_up=3)
    each_step = ModelCheckpoint("all", "{step}", every_n_train_steps=1, save_top_k=-1)
    net, data, _ = fit_task(
        name, 30, oracle=oracle, store="labels.db", seed=7, callbacks=[each_step]
    )
    _keep_checkpoint(f"all/step={STEPS + 3}.ckpt", "mid_round.ckpt", data.store)
    state = {"store": store_contents("labels.db"), "labels": labels_of(data)}
    state |= {"calls": oracle.calls, "weights": net.weights[: 2 * STEPS]}

    # The same run again, up to the end of round 1, where the usual checkpoint of an epoch is taken.
    budget, last = len(oracle.calls[0] + oracle.calls[1]), [ModelCheckpoint("all", "end")]
    data = fit_task(
        name, budget, oracle=Labeller(task), store="all/labels.db", seed=7, callbacks=last
    )[1]
    _keep_checkpoint("all/end.ckpt", "round_end.ckpt", data.store)
    shutil.rmtree("all")
    if name not in WITH_STORES:
        Path("labels.db").unlink()
    return state


def _keep_checkpoint(source, target, store):
    """Copy it with relative paths, so that it names no folder of the machine that wrote it."""

    def relative(value):
        if isinstance(value, str):
            return value.replace(str(store.resolve()), "labels.db").replace(f"{Path.cwd()}/", "")
        if type(value) is dict:
            return {relative(key): relative(item) for key, item in value.items()}
        return value

    torch.save(relative(torch.load(source, weights_only=False)), target)


def draw_masks(rows, annotator=""):
    """Save the true masks, with a corner left out, for these rows of the latest query."""
    for row in open_rows("queries")[1][rows]:
        mask = examples("segmentation")[1][int(row["id"])].byte().numpy()
        mask[0, 0] = 255
        path = Path("queries/masks", annotator, Path(row["mask"]).name)
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(mask).save(path)


def fit_masks(budget):
    return fit_task("segmentation", budget, oracle=al.FileOracle("queries"), seed=7)[1]


def _masks():
    """One query is answered, in part by two annotators. Half of the next is drawn, and unread."""
    fit_masks(12)
    draw_masks(slice(2))
    for who in "ab":
        draw_masks(slice(2, None), f"annotator {who}")
    data = fit_masks(12)
    draw_masks(slice(2))
    state = {"store": store_contents("queries"), "labels": labels_of(data)}
    with _in_a_copy():
        draw_masks(slice(2, None))
        state["later"] = {"labels": labels_of(fit_masks(12)), "store": store_contents("queries")}
    return state


def make():
    makers = {name: lambda name=name: _job(name) for name in RUNS} | {"masks": _masks}
    makers |= {f"checkpoints/{name}": lambda name=name: _checkpoints(name) for name in FITS}
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), hub("hub"):
        expected = {}
        for name, maker in makers.items():
            Path(name).mkdir(parents=True)
            with contextlib.chdir(name):
                expected[name] = maker()
        for name in makers:
            shutil.rmtree(FOLDER / name, ignore_errors=True)
            shutil.copytree(name, FOLDER / name, ignore=shutil.ignore_patterns("*.lock"))
    for name, state in expected.items():
        content = json.dumps(state, ensure_ascii=False)
        (FOLDER / name / "expected.json").write_text(content + "\n", encoding="utf-8")


if __name__ == "__main__":
    if Path(al.__file__).is_relative_to(FOLDER.parents[2] / "al_lightning"):
        raise SystemExit("This is today's code. Put a checkout of b624f65 on PYTHONPATH.")
    make()
