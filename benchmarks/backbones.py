"""Image backbones on TrashNet: the time to embed it, and the test accuracy from 150 labels.

The data folder (see ``data.py``) must hold ``trashnet/trashnet.tar``, with
``{train,test}/CLASS/*.jpg``.

python -m benchmarks.backbones [NAME[@SIZE] ...]
"""

import sys
import tarfile
import time
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from al_lightning import LabelingJob
from al_lightning.models.backbone import Backbone
from benchmarks.data import CACHE, RESNET, ROOT, Splits, cached

CANDIDATES = RESNET, "timm/convnext_atto.d2_in1k", "facebook/dinov2-small@112"
CANDIDATES += ("facebook/dinov2-small@140",)
_LABELS, _QUERY, _TIMED = 150, 20, 96


def photos(split: str) -> list[Path]:
    if not (folder := CACHE / "trashnet").exists():
        with tarfile.open(ROOT / "trashnet/trashnet.tar") as archive:
            archive.extractall(folder, filter="data")
    return sorted(folder.glob(f"{split}/*/*.jpg"))


def embedded(backbone: Backbone) -> Splits:
    parts = []
    for files in (photos("train"), photos("test")):
        classes = np.unique([file.parent.name for file in files], return_inverse=True)[1]
        parts += [backbone.features_of(list(map(str, files))), torch.from_numpy(classes)]
    return Splits(*parts)


def ours(data: Splits, seed: int) -> float:
    job = LabelingJob(data.train_x, classes=range(6), store=":memory:", budget=_LABELS, seed=seed)
    while questions := job.ask(_QUERY):
        job.tell({question.index: int(data.train_y[question.index]) for question in questions})
    return float((job.probabilities(data.test_x).argmax(dim=1) == data.test_y).float().mean())


def at_random(data: Splits, seed: int) -> float:
    rows = np.random.default_rng(seed).permutation(len(data.train_y))[:_LABELS]
    model = LogisticRegression(max_iter=1000).fit(data.train_x[rows], data.train_y[rows])
    return model.score(data.test_x, data.test_y)


def main(candidates: list[str]) -> None:
    torch.set_num_threads(1)
    for candidate in candidates:
        name, _, size = candidate.partition("@")
        backbone = Backbone("image", name, int(size) if size else None, levels={}, device="cpu")
        files = list(map(str, photos("test")))
        backbone.features_of(files[:2])
        started = time.process_time()
        backbone.features_of(files[:_TIMED])
        cells = [candidate, f"{1000 * (time.process_time() - started) / _TIMED:.0f} ms"]
        data = cached(f"trashnet-{Path(candidate).name}", lambda own=backbone: embedded(own))
        for method in (ours, at_random):
            scores = 100 * np.array([method(data, seed) for seed in range(5)])
            cells.append(f"{scores.mean():.1f} ± {scores.std(ddof=1) / 5**0.5:.1f}")
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or list(CANDIDATES))
