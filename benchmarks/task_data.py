"""The data sets of the other tasks: tables as they are, texts and images as frozen features.

The data folder (see ``data.py``) must also hold ``nlupp-hotels/``, ``power-plant/`` and
``protein/`` with ``all.csv.gz``, ``goemotions/`` with ``train.csv.gz`` and ``test.csv.gz``,
``wnut17/`` and ``snips-slots/`` with ``train.conll.gz`` and ``test.conll.gz``, and
``camvid/camvid.npz``.
"""

import csv
import gzip
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate, normalize
from torch.nn.utils.rnn import pad_sequence

from benchmarks.data import MINILM, RESNET, ROOT, Splits, cached

_TEXTS, _TEST_TEXTS = 4000, 2000  # the most that are embedded of a set
_COMPONENTS = 128  # principal components kept of a word's or a pixel's features
Sentence = list[list[str]]  # each word, with its tag


def multilabel(name: str) -> Splits:
    """MiniLM embeddings and multi-hot targets. Five of NLU++'s 20 folds are its test set."""

    def compute() -> Splits:
        if name == "goemotions":
            train, test = _rows(name, "train")[:_TEXTS], _rows(name, "test")[:_TEST_TEXTS]
        else:
            rows = _rows(name, "all")
            train, test = ([r for r in rows if (int(r["fold"]) < 15) == t] for t in (True, False))
        names = sorted({label for row in train for label in row["labels"].split("|")} - {""})
        parts = []
        for rows in (train, test):
            words = _word_features([row["text"].split() for row in rows], pooled=True)
            hot = [[label in row["labels"].split("|") for label in names] for row in rows]
            parts += [normalize(torch.stack(words)), torch.tensor(hot).float()]
        return Splits(*parts)

    return cached(name, compute)


def regression(name: str) -> Splits:
    """Standardised columns and targets. A fixed fifth, of at most 4,000 rows, is the test set."""
    table = torch.tensor([[*map(float, row.values())] for row in _rows(name, "all")])
    table = (table - table.mean(dim=0)) / table.std(dim=0)
    table[:, :-1] = 5 * (table[:, :-1] / 5).tanh()  # reins in outliers, as bmdal_reg does
    table = table[torch.randperm(len(table), generator=torch.Generator().manual_seed(0))]
    size = min(len(table) // 5, 4000)
    return Splits(table[size:, :-1], table[size:, -1:], table[:size, :-1], table[:size, -1:])


def tagging(name: str) -> Splits:
    """MiniLM's features of each word's first piece, and the tags, padded with −100."""

    def compute() -> Splits:
        tags, splits = tag_names(name), [sentences(name, split) for split in ("train", "test")]
        words = [_word_features([[word for word, _ in s] for s in split]) for split in splits]
        project, parts = _projection(torch.cat(words[0])), []
        for split, features in zip(splits, words, strict=True):
            numbers = [torch.tensor([tags.index(tag) for _, tag in s]) for s in split]
            parts.append(pad_sequence(list(map(project, features)), batch_first=True))
            parts.append(pad_sequence(numbers, batch_first=True, padding_value=-100))
        return Splits(*parts)

    return cached(name, compute)


def segmentation(name: str) -> Splits:
    """ResNet-18's first three stages at an eighth of the size, and masks that ignore 11."""

    @torch.no_grad()
    def compute() -> Splits:
        import timm

        options = {"features_only": True, "out_indices": (1, 2, 3)}
        model = timm.create_model(f"hf-hub:{RESNET}", pretrained=True, **options).eval()
        mean, std = (torch.tensor(model.pretrained_cfg[k]).view(3, 1, 1) for k in ("mean", "std"))
        data, maps = np.load(ROOT / name / f"{name}.npz"), []
        for split in ("train", "test"):
            images = torch.from_numpy(data[f"{split}_images"]).permute(0, 3, 1, 2) / 255
            stages = zip(*map(model, ((images - mean) / std).split(32)), strict=True)
            sized = [interpolate(torch.cat(s), (12, 16), mode="bilinear") for s in stages]
            maps.append(torch.cat([s / s.std() for s in sized], dim=1).movedim(1, -1))
        project = _projection(maps[0].flatten(0, 2))
        masks = (torch.from_numpy(data[f"{split}_masks"]) for split in ("train", "test"))
        return Splits(*(x for m, y in zip(maps, masks, strict=True) for x in (project(m), y)))

    return cached(name, compute)


@cache
def sentences(name: str, split: str) -> list[Sentence]:
    text = gzip.decompress((ROOT / name / f"{split}.conll.gz").read_bytes()).decode()
    blocks = [block for block in text.split("\n\n") if block.strip()]
    return [[line.split("\t") for line in block.strip("\n").split("\n")] for block in blocks][
        :_TEXTS
    ]


def tag_names(name: str) -> list[str]:
    return sorted(
        {tag for split in ("train", "test") for s in sentences(name, split) for _, tag in s}
    )


def _rows(name: str, split: str) -> list[dict[str, str]]:
    with gzip.open(ROOT / name / f"{split}.csv.gz", "rt", encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@torch.no_grad()
def _word_features(texts: list[list[str]], *, pooled: bool = False) -> list[Tensor]:
    """For each text, a row for each word or the sum over its pieces. Long words lose their ends."""
    from transformers import AutoModel, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(MINILM), AutoModel.from_pretrained(MINILM)
    texts = [[word[:14] for word in text] for text in texts]
    lengths = torch.tensor(list(map(len, tokenizer(texts, is_split_into_words=True)["input_ids"])))
    found = {}
    for rows in lengths.argsort().split(32):
        some = [texts[row] for row in rows]
        batch = tokenizer(some, is_split_into_words=True, padding=True, return_tensors="pt")
        pieces = model(**batch).last_hidden_state * batch["attention_mask"].unsqueeze(2)
        for at, row in enumerate(rows.tolist()):
            owners = batch.word_ids(at)
            firsts = [owners.index(w) if w in owners else 0 for w in range(len(some[at]))]
            found[row] = pieces[at].sum(dim=0) if pooled else pieces[at, firsts]
    return [found[row] for row in range(len(texts))]


def _projection(points: Tensor):
    """Onto the leading principal components, scaled to a typical length of 1."""
    mean = points.mean(dim=0)
    values, axes = torch.linalg.eigh(points.T.cov())
    axes = axes[:, -_COMPONENTS:] / values[-_COMPONENTS:].sum().sqrt()
    return lambda rows: (rows - mean) @ axes
