"""Have release 1 write one small file of each stored format into ``release_1/``.

The files are committed, and are never written again by later code. From the project's root:

    git worktree add ../release-1 c813811
    PYTHONPATH=../release-1 python tests/releases/make_release_1.py
    PYTHONPATH=../release-1 python tests/releases/public_api.py release_1

All data here is synthetic. The tests import this module to rebuild the data and the backbones.
"""

import contextlib
import csv
import dataclasses
import io
import json
import pickle
import shlex
import shutil
import struct
import tempfile
import zlib
from pathlib import Path

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from PIL import Image
from torch import nn
from torch.utils.data import TensorDataset

import al_lightning as al
from al_lightning import selectors
from al_lightning.cli import main

FOLDER = Path(__file__).resolve().parent / "release_1"
CLASSES = ["cat", "dog", "éléphant"]
SIZE = 40
IDS = [f"{index:03d}/é" for index in range(SIZE)]
STEPS = 6  # per round
WORDS = ["purr meow whiskers", "bark woof fetch", "trunk tusk ivory"]
TEXTS = [f'{WORDS[index % 3]}, "no. {index}"' for index in range(SIZE)]
PHOTOS = [f"photos/day {index % 2}/{index:02d}.png" for index in range(21)]

_OWN = "data.classes=classes.txt data.backbone=net query_size=6 trainer.max_steps=20"
RUNS = {
    "csv_run": f"run data=csv data.path=texts.csv {_OWN} output_dir=out",
    "folder_run": f"run data=folder data.path=photos data.image_size=32 {_OWN} output_dir=out",
    "simulated_run": "run data.noise_rate=0.2 query_size=5 trainer.max_steps=20 output_dir=out",
}


def noise(seed, *shape):
    """NumPy promises that ``RandomState`` gives the same numbers in every release."""
    return torch.from_numpy(np.random.RandomState(seed).standard_normal(shape)).float()


def blobs():
    """Example i is of class i % 3."""
    targets = torch.arange(SIZE) % 3
    return TensorDataset(3 * torch.eye(3)[targets] + noise(0, SIZE, 3), targets)


class Net(LightningModule):
    """Notes the first weight before each step, and the labels that it trains on."""

    def __init__(self, seed=0):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 3))
        for parameter in self.parameters():
            parameter.data = noise(seed, *parameter.shape) / 3
        self.weights, self.trained_on = [], {}

    def forward(self, x):
        return self.layers(x)

    def training_step(self, batch, _):
        x, y = batch
        self.weights.append(self.layers[0].weight[0, 0].item())
        indices = torch.cdist(x, blobs().tensors[0]).argmin(dim=1)
        self.trained_on.update(zip(indices.tolist(), y.tolist(), strict=True))
        loss = nn.functional.cross_entropy(self(x), y)
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.9)


class Labeller:
    """Answers rightly. In the calls with these numbers, it skips the first example or hangs up."""

    def __init__(self, *, skips=None, hangs_up=None):
        self.calls, self._skips, self._hangs_up = [], skips, hangs_up

    def __call__(self, indices):
        number, labels = len(self.calls), [index % 3 for index in indices]
        self.calls.append(indices)
        if number == self._hangs_up:
            raise ConnectionError
        return [None, *labels[1:]] if number == self._skips else labels


def data_module(train=None, **options):
    return al.ActiveDataModule(blobs() if train is None else train, batch_size=2, **options)


def fit(learning, data, net=None, *, callbacks=(), ckpt_path=None):
    Trainer(
        accelerator="cpu",
        max_steps=STEPS,
        callbacks=[learning, *callbacks],
        logger=False,
        enable_checkpointing=bool(callbacks),
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(net or Net(), datamodule=data, ckpt_path=ckpt_path)


def command(line):
    """Run ``al-lightning`` in this process, and return what it prints."""
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding="utf-8")) as printed:
        main(shlex.split(line))
    printed.flush()
    return printed.buffer.getvalue().decode("utf-8-sig")


def read_rows(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_rows(path, rows):
    with Path(path).open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def answer(query, *, skip=0, leave=0):
    """Fill in a query's open rows rightly, but skip the first ones and leave the last ones."""
    rows = read_rows(query)
    for number, row in enumerate([row for row in rows if not row["label"]][: -leave or None]):
        index = TEXTS.index(row["text"]) if "text" in row else PHOTOS.index(row["file"])
        row["label"] = "skip" if number < skip else CLASSES[index % 3]
    write_rows(query, rows)


def store_contents(store):
    """All that the command tells of a store."""
    lines = command(f"labels status {store}").splitlines()
    status = [line.split(":") for line in lines[1:] if not line.startswith("Task:")][:6]
    contents = {"status": {name: value.strip() for name, value in status}}
    for name, flag in (("labels", ""), ("answers", "--history"), ("suspects", "--suspects")):
        contents[name] = list(csv.DictReader(command(f"labels export {store} {flag}").splitlines()))
    return contents


def write_backbone(run):
    """Write the tiny network of fixed random weights that a run's `data.backbone` names."""
    {"csv_run": _write_text_backbone, "folder_run": _write_image_backbone}[run]()


def _write_examples(run):
    Path("classes.txt").write_text("\n".join(CLASSES), encoding="utf-8")
    if run == "csv_run":
        write_rows("texts.csv", [{"text": text} for text in TEXTS])
        return
    for index, photo in enumerate(PHOTOS):
        Path(photo).parent.mkdir(parents=True, exist_ok=True)
        pixels = 60 + 120 * torch.eye(3)[index % 3] + 10 * noise(index, 4, 4, 3)
        Image.fromarray(pixels.byte().numpy()).save(photo)


def _with_fixed_weights(model):
    for name, parameter in model.named_parameters():
        if parameter.ndim > 1:
            values = noise(zlib.crc32(name.encode()), *parameter.shape)
            parameter.data = values / parameter[0].numel() ** 0.5
    return model


def _write_text_backbone():
    from transformers import BertConfig, BertModel, BertTokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *" ".join(WORDS).split()]
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    model = BertModel(BertConfig(vocab_size=len(words), num_hidden_layers=1, **sizes))
    _with_fixed_weights(model).save_pretrained("net")
    Path("net/vocab.txt").write_text("\n".join(words))
    BertTokenizer.from_pretrained("net").save_pretrained("net")


def _write_image_backbone():
    import timm
    from timm.models._hub import save_for_hf

    model = _with_fixed_weights(timm.create_model("test_resnet"))
    save_for_hf(model, "net", safe_serialization=True)


def model_inputs(name):
    images = {"simulated_run": 8, "cnn_model": 16}
    if name in images:
        return noise(1, 4, 1, images[name], images[name]).sigmoid()
    return {"csv_run": TEXTS, "folder_run": PHOTOS}[name][:4]


def loss_batch(seed, size):
    """Logits of a good network, and labels of which a fifth are wrong."""
    truth = torch.arange(size) % 3
    logits = 4 * torch.eye(3)[truth] + noise(seed, size, 3)
    return logits.requires_grad_(), torch.where(torch.arange(size) % 5 == 0, (truth + 1) % 3, truth)


def history(learning):
    return [dataclasses.asdict(record) for record in learning.history]


def _correct_one(store):
    """Give the first labelled example a wrong class, and return its id and that class."""
    row = next(row for row in store_contents(store)["labels"] if row["label"] != "skip")
    names = CLASSES if row["label"] in CLASSES else ["0", "1", "2"]
    label = (names.index(row["label"]) + 1) % 3
    command(f"labels correct {store} {shlex.quote(row['id'])} {label}")
    return row["id"], label


def _state(store, learning, data, **more):
    return {
        "store": store_contents(store),
        "labels": list(data.labels.items()),
        "skipped": data.skipped_indices,
        "history": history(learning),
        **more,
    }


def _store(**options):
    """Two starting labels, a skip, a correction, and a query that the oracle never answered."""
    oracle = Labeller(skips=0, hangs_up=3)
    data = data_module(oracle=oracle, store="labels.db", labeled={0: 0, 1: 1}, **options)
    learning = al.MaxiMinSelection(budget=20, query_size=4, seed=0)
    with contextlib.suppress(ConnectionError):
        fit(learning, data)
    _correct_one("labels.db")
    reopened = data_module(store="labels.db", **options)
    return _state("labels.db", learning, reopened, pending=oracle.calls[-1])


def _checkpoints():
    """Both are of round 1. The store, which the run named itself, has gone on to round 3."""
    oracle, net = Labeller(skips=0, hangs_up=4), Net()
    data = data_module(oracle=oracle, classes=CLASSES)
    learning = al.ActiveLearning(selectors.Random(), budget=20, query_size=4, seed=1234)
    each_step = ModelCheckpoint("all", "{step}", every_n_train_steps=1, save_top_k=-1)
    with contextlib.suppress(ConnectionError):
        fit(learning, data, net, callbacks=[each_step])
    _keep_checkpoint(f"all/step={STEPS + 3}.ckpt", "mid_round.ckpt", data.store)
    shutil.rmtree("all")
    data.store.rename("labels.db")
    Path(f"{data.store}.lock").unlink()
    state = _state("labels.db", learning, data, calls=oracle.calls, weights=net.weights)

    # The same run again, up to the end of round 1, where the usual checkpoint of an epoch is taken.
    data = data_module(oracle=Labeller(skips=0), classes=CLASSES, store="all/labels.db")
    learning = al.ActiveLearning(selectors.Random(), budget=7, query_size=4, seed=1234)
    fit(learning, data, callbacks=[ModelCheckpoint("all", "end")])
    _keep_checkpoint("all/end.ckpt", "round_end.ckpt", data.store)
    shutil.rmtree("all")
    return state


def _keep_checkpoint(source, target, store):
    """Copy it with relative paths, so that it names no folder of the machine that wrote it."""

    def relative(value):
        if isinstance(value, str):
            value = value.replace(str(store.resolve()), "labels.db")
            return value.replace(f"{Path.cwd()}/", "")
        if type(value) is dict:
            return {relative(key): relative(item) for key, item in value.items()}
        return value

    torch.save(relative(torch.load(source, weights_only=True)), target)


def _query_folder():
    """One query is answered and stored. Half of the next is filled in, and not yet read."""

    def run():
        data = data_module(oracle=al.FileOracle("queries", texts=TEXTS), classes=CLASSES)
        learning = al.MaxiMinSelection(budget=12, query_size=4, seed=0)
        with contextlib.suppress(al.AwaitingLabels):
            fit(learning, data)
        return learning, data

    run()
    answer("queries/round-000.csv")
    learning, data = run()
    answer("queries/round-001.csv", leave=2)
    return _state("queries", learning, data)


def _predictions(name, path):
    model, inputs = al.SavedModel(path), model_inputs(name)
    return {
        "classes": model.classes,
        "probabilities": model.probabilities(inputs).tolist(),
        "predictions": model.predict(inputs),
    }


def _own_run(name):
    """Two rounds are trained, with a skip, and a label corrected since. A query is half done."""
    _write_examples(name)
    write_backbone(name)
    line = f"{RUNS[name]} budget=17"
    command(line)
    answer("out/labels/round-000.csv", skip=1)
    command(line)
    answer("out/labels/round-001.csv")
    command(line)
    answer("out/labels/round-002.csv", leave=2)
    _correct_one("out")
    state = {"store": store_contents("out"), **_predictions(name, "out/model.pt")}
    shutil.rmtree("net")
    if name == "folder_run":
        Path("out/features.db").unlink()  # its keys depend on where the photos lay
    return state


def _simulated_run():
    command(f"{RUNS['simulated_run']} budget=10")
    Path("out/learning_curve.png").unlink()  # large, and never read
    return _predictions("simulated_run", "out/model.pt")


def _cnn_model():
    (raw := Path("data/MNIST/raw")).mkdir(parents=True)
    labels = np.arange(SIZE, dtype=np.uint8) % 10
    images = (255 * noise(2, SIZE, 16, 16).sigmoid()).byte().numpy()
    for split in ("train", "t10k"):
        for stem, array in (("images-idx3", images), ("labels-idx1", labels)):
            header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
            (raw / f"{split}-{stem}-ubyte").write_bytes(header + array.tobytes())
    command("run data=mnist data.download=false budget=20 trainer.max_steps=40 output_dir=data")
    Path("data/model.pt").rename("model.pt")
    shutil.rmtree("data")
    return _predictions("cnn_model", "model.pt")


def _robust_loss():
    loss = al.RobustLoss()
    loss(*loss_batch(0, 300))
    torch.save(loss.state_dict(), "state.pt")
    Path("loss.pickle").write_bytes(pickle.dumps(loss))  # as among a checkpoint's hyperparameters
    return {"rate": loss.estimated_noise_rate, "next_loss": loss(*loss_batch(1, 30)).item()}


def make():
    makers = {
        "store_with_ids": lambda: _store(ids=IDS, classes=CLASSES),
        "store_without_ids": _store,
        "checkpoints": _checkpoints,
        "query_folder": _query_folder,
        "csv_run": lambda: _own_run("csv_run"),
        "folder_run": lambda: _own_run("folder_run"),
        "simulated_run": _simulated_run,
        "cnn_model": _cnn_model,
        "robust_loss": _robust_loss,
    }
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        expected = {}
        for name, maker in makers.items():
            Path(name).mkdir()
            with contextlib.chdir(name):
                expected[name] = maker()
        for name in makers:
            shutil.rmtree(FOLDER / name, ignore_errors=True)
            shutil.copytree(name, FOLDER / name)
    text = json.dumps(expected, indent=1, ensure_ascii=False)
    (FOLDER / "expected.json").write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    if Path(al.__file__).is_relative_to(FOLDER.parents[2] / "al_lightning"):
        raise SystemExit("This is today's code. Put a checkout of c813811 on PYTHONPATH.")
    make()
