"""Frozen features, each computed once and kept in an SQLite file."""

import hashlib
import sqlite3
import warnings
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from al_lightning.models.backbone import BATCH_SIZE, Backbone

_VERSION = 1  # part of every key: raise it when the features of an example change


def cached_features(backbone: Backbone, examples: list[str], cache: Path) -> dict[int, Tensor]:
    """The features of each text or image file, by position. Unreadable files are left out."""
    cache.parent.mkdir(parents=True, exist_ok=True)
    keys = [_key(backbone, example) for example in examples]
    try:
        with closing(sqlite3.connect(cache, timeout=60)) as db:
            db.execute("PRAGMA synchronous = OFF")
            db.execute("CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, vector BLOB)")
            known = {key for (key,) in db.execute("SELECT key FROM features")}
            missing = {k: x for k, x in zip(keys, examples, strict=True) if k not in known}
            _compute(backbone, missing, db)
            query = "SELECT vector FROM features WHERE key = ?"
            rows = (db.execute(query, [key]).fetchone() for key in keys)
            return {
                position: torch.from_numpy(np.frombuffer(row[0], "<f4").astype(np.float32))
                for position, row in enumerate(rows)
                if row is not None
            }
    except sqlite3.DatabaseError as error:
        raise OSError(
            f"The feature cache {cache} can't be used ({error}). It holds no labels, so delete it, "
            "or set `data.cache` to another path."
        ) from error


def _compute(backbone: Backbone, missing: dict[bytes, str], db: sqlite3.Connection) -> None:
    keys = sorted(missing, key=lambda key: len(missing[key]))  # alike lengths need less padding
    starts = range(0, len(keys), BATCH_SIZE)
    for start in tqdm(starts, "Computing features", leave=False, unit="batch", disable=not keys):
        batch = {}
        for key in keys[start : start + BATCH_SIZE]:
            try:
                batch[key] = backbone.read(missing[key])
            except ValueError as fault:
                warnings.warn(f"{missing[key]} is left out: {fault}.", stacklevel=2)
        vectors = backbone.embed(list(batch.values())).numpy().astype("<f4") if batch else ()
        with db:  # batch by batch, so that an interrupted pass goes on where it stopped
            rows = zip(batch, (vector.tobytes() for vector in vectors), strict=True)
            db.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", rows)


def _key(backbone: Backbone, example: str) -> bytes:
    stamp: object = example
    if backbone.kind == "image" and (path := Path(example)).exists():
        status = path.stat()
        stamp = str(path.resolve()), status.st_size, status.st_mtime_ns
    return hashlib.sha256(
        ascii((_VERSION, backbone.name, backbone.image_size, stamp)).encode()
    ).digest()
