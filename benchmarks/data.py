"""The benchmarks' data sets, read from disk.

``AL_LIGHTNING_DATA`` names a folder that holds ``mnist/`` (the four gzipped IDX files) and
``clinc150/data_full.json``. Fashion-MNIST is read from ``fashion-mnist/`` there, or from Debian's
package ``dataset-fashion-mnist``. ``AL_LIGHTNING_CACHE`` names the folder that keeps features.
"""

import gzip
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

ROOT = Path(os.environ.get("AL_LIGHTNING_DATA", Path(__file__).parents[2] / "shared" / "data"))
CACHE = Path(os.environ.get("AL_LIGHTNING_CACHE", Path(__file__).parent / "cache"))
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
RESNET = "timm/resnet18.a1_in1k"


class Splits(NamedTuple):
    train_x: Tensor
    train_y: Tensor
    test_x: Tensor
    test_y: Tensor


def images(name: str) -> Splits:
    """``"mnist"`` or ``"fashion-mnist"``, as ``[N, 1, 28, 28]`` in [0, 1]."""
    folder = ROOT / name if (ROOT / name).is_dir() else Path("/usr/share/datasets") / name

    def read(stem: str, header: int) -> Tensor:
        content = bytearray(gzip.decompress((folder / f"{stem}-ubyte.gz").read_bytes()))
        return torch.frombuffer(content, dtype=torch.uint8, offset=header)

    parts = []
    for split in ("train", "t10k"):
        parts.append(read(f"{split}-images-idx3", 16).view(-1, 1, 28, 28) / 255)
        parts.append(read(f"{split}-labels-idx1", 8).long())
    return Splits(*parts)


def components(name: str, dimensions: int = 64) -> Splits:
    """The images' leading principal components, fitted on the training images."""

    def compute() -> Splits:
        data = images(name)
        train, test = data.train_x.flatten(1), data.test_x.flatten(1)
        mean = train.mean(dim=0)
        axes = torch.linalg.eigh(train.T.cov()).eigenvectors.flip(1)[:, :dimensions]
        return data._replace(train_x=(train - mean) @ axes, test_x=(test - mean) @ axes)

    return cached(f"{name}-pca{dimensions}", compute)


def clinc150() -> Splits:
    """CLINC150's 15,000 and 4,500 queries, as unit-length MiniLM embeddings."""

    def compute() -> Splits:
        from transformers import AutoModel, AutoTokenizer

        tokenizer, model = AutoTokenizer.from_pretrained(MINILM), AutoModel.from_pretrained(MINILM)

        @torch.no_grad()
        def encode(texts: list[str]) -> Tensor:
            batch = tokenizer(texts, padding=True, return_tensors="pt")
            tokens = model(**batch).last_hidden_state * batch["attention_mask"].unsqueeze(2)
            return torch.nn.functional.normalize(tokens.sum(dim=1))

        data = json.loads((ROOT / "clinc150" / "data_full.json").read_text(encoding="utf-8"))
        intents = sorted({intent for _, intent in data["train"]})
        parts = []
        for split in ("train", "test"):
            texts = [text for text, _ in data[split]]
            parts.append(torch.cat([encode(texts[i : i + 50]) for i in range(0, len(texts), 50)]))
            parts.append(torch.tensor([intents.index(intent) for _, intent in data[split]]))
        return Splits(*parts)

    return cached("clinc150-minilm", compute)


def fashion_resnet(train: int = 6_000, test: int = 3_000, side: int = 96) -> Splits:
    """Fashion-MNIST's first images, enlarged and embedded by a ResNet-18 trained on ImageNet."""

    def compute() -> Splits:
        import timm

        model = timm.create_model(f"hf-hub:{RESNET}", pretrained=True, num_classes=0).eval()
        mean, std = (torch.tensor(model.pretrained_cfg[k]).view(3, 1, 1) for k in ("mean", "std"))

        @torch.no_grad()
        def encode(batch: Tensor) -> Tensor:
            batch = (torch.nn.functional.interpolate(batch, side, mode="bilinear") - mean) / std
            return model(batch.contiguous(memory_format=torch.channels_last))

        data = images("fashion-mnist")
        train_x, test_x = (
            torch.cat([encode(batch) for batch in x.split(50)])
            for x in (data.train_x[:train], data.test_x[:test])
        )
        return Splits(train_x, data.train_y[:train], test_x, data.test_y[:test])

    return cached(f"fashion-mnist-resnet18-{train}-{test}-{side}", compute)


def cached(name: str, compute: Callable[[], Splits]) -> Splits:
    """Compute the splits once, and keep them in ``CACHE``."""
    path = CACHE / f"{name}.pt"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        torch.save(tuple(compute()), partial)
        partial.replace(path)
    return Splits(*torch.load(path))
