"""Frozen features of every benchmark data set, computed once and kept on disk.

The data folder (see ``data.py``) must also hold ``trec/`` and ``agnews/``, each with
``train.csv.gz`` and ``test.csv.gz``, and ``cifar10n/cifar10n.npz``.
"""

import csv
import gzip
import json
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate, normalize

from benchmarks.data import MINILM, RESNET, ROOT, Splits, cached
from benchmarks.pools import SOURCES

_TOKENS = 64  # longer texts are cut
_SIDE = 96  # CIFAR-10 is enlarged to this many pixels


def load(name: str) -> Splits:
    """``"trec"``, ``"agnews"``, ``"cifar10n"`` or a source of ``pools.py``, with true labels."""
    own = {"trec": partial(_texts, name), "agnews": partial(_texts, name), "cifar10n": _cifar10n}
    return cached(name, own[name]) if name in own else SOURCES[name]()


def human_labels(name: str) -> Tensor:
    """The crowd's labels of the training examples: one each for AG News, three for CIFAR-10N."""
    if name == "cifar10n":
        return torch.from_numpy(np.load(ROOT / name / "cifar10n.npz")["human_labels"])
    names = class_names(name)
    return torch.tensor([[names.index(row["human_label"])] for row in table(name, "train")])


def class_names(name: str) -> list[str]:
    """The classes of a set of texts, in the order of their numbers."""
    if name == "clinc150":
        data = json.loads((ROOT / name / "data_full.json").read_text(encoding="utf-8"))
        return sorted({intent for _, intent in data["train"]})
    return sorted({row["label"] for row in table(name, "train")})


@cache
def name_features(name: str) -> Tensor:
    """Each class's name, embedded as the texts are."""
    names = [text.replace("_", " ") for text in class_names(name)]
    return minilm(names)


def table(name: str, split: str) -> list[dict[str, str]]:
    with gzip.open(ROOT / name / f"{split}.csv.gz", "rt", encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def _texts(name: str) -> Splits:
    names, parts = class_names(name), []
    for rows in (table(name, "train"), table(name, "test")):
        parts.append(minilm([row["text"] for row in rows]))
        parts.append(torch.tensor([names.index(row["label"]) for row in rows]))
    return Splits(*parts)


@torch.no_grad()
def minilm(texts: list[str]) -> Tensor:
    from transformers import AutoModel, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(MINILM), AutoModel.from_pretrained(MINILM)
    tokenize = partial(tokenizer, truncation=True, max_length=_TOKENS)
    lengths = torch.tensor([len(ids) for ids in tokenize(texts)["input_ids"]])
    features = torch.empty(len(texts), model.config.hidden_size)
    for rows in lengths.argsort().split(32):  # texts of like length need little padding
        batch = tokenize([texts[row] for row in rows], padding=True, return_tensors="pt")
        tokens = model(**batch).last_hidden_state * batch["attention_mask"].unsqueeze(2)
        features[rows] = normalize(tokens.sum(dim=1))
    return features


@torch.no_grad()
def _cifar10n() -> Splits:
    import timm

    model = timm.create_model(f"hf-hub:{RESNET}", pretrained=True, num_classes=0).eval()
    mean, std = (torch.tensor(model.pretrained_cfg[k]).view(3, 1, 1) for k in ("mean", "std"))
    data, parts = np.load(ROOT / "cifar10n" / "cifar10n.npz"), []
    for split in ("train", "test"):
        batches = torch.from_numpy(data[f"{split}_images"]).permute(0, 3, 1, 2).split(50)
        enlarged = (interpolate(batch / 255, _SIDE, mode="bilinear") for batch in batches)
        parts.append(torch.cat([model((batch - mean) / std) for batch in enlarged]))
        parts.append(torch.from_numpy(data[f"{split}_labels"]))
    return Splits(*parts)
