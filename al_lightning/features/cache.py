"""Frozen features, each computed once and kept in an SQLite file."""

import hashlib
import sqlite3
import warnings
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

BATCH_SIZE = 32
_VERSION = 2  # part of every key: raise it when the features of an example change

Progress = Callable[[int, int], None]  # told how many examples are done, and of how many


class Encoder(Protocol):
    """Turns texts, or the paths of image files if ``kind`` is ``"image"``, into vectors."""

    kind: str

    def identity(self) -> object:
        """Everything on which the features depend, other than the example."""

    def read(self, example: str) -> Any:
        """The example, made ready for ``embed``. A ValueError leaves it out."""

    def embed(self, batch: list[Any]) -> Tensor: ...


def cached_features(
    encoder: Encoder, examples: Sequence[str], cache: Path, progress: Progress | None = None
) -> tuple[list[int], Tensor]:
    """The positions of the examples that can be read, and their features as ``[n, d]``."""
    cache.parent.mkdir(parents=True, exist_ok=True)
    identity = ascii((_VERSION, encoder.identity()))
    stamps = map(file_stamp, map(Path, examples)) if encoder.kind == "image" else examples
    keys = [hashlib.sha256(f"{identity}{stamp!a}".encode()).digest() for stamp in stamps]
    try:
        with closing(sqlite3.connect(cache, timeout=60)) as db:
            db.execute("PRAGMA synchronous = OFF")
            db.execute("CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, vector BLOB)")
            known = {key for (key,) in db.execute("SELECT key FROM features")}
            missing = {k: x for k, x in zip(keys, examples, strict=True) if k not in known}
            if missing:
                _compute(encoder, missing, db, progress)
            positions, content = [], bytearray()
            for position, key in enumerate(keys):
                for (vector,) in db.execute("SELECT vector FROM features WHERE key = ?", [key]):
                    positions.append(position)
                    content += vector
    except sqlite3.DatabaseError as error:
        raise OSError(
            f"The feature cache {cache} can't be used ({error}). It holds no labels, so delete it, "
            "or set `data.cache` to another path."
        ) from error
    values = torch.from_numpy(np.frombuffer(content, "<f4").astype(np.float32, copy=False))
    return positions, values.view(len(positions), -1 if positions else 0)


def readable(encoder: Encoder, examples: dict[Any, str]) -> dict[Any, Any]:
    """Read the examples, under their keys. Those that can't be read are named and left out."""
    batch = {}
    for key, example in examples.items():
        try:
            batch[key] = encoder.read(example)
        except ValueError as fault:
            warnings.warn(f"{example} is left out: {fault}.", stacklevel=2)
    return batch


def file_stamp(path: Path) -> object:
    """Changes when the file does."""
    if not path.exists():
        return str(path)
    status = path.stat()
    return str(path.resolve()), status.st_size, status.st_mtime_ns


def _compute(
    encoder: Encoder, missing: dict[bytes, str], db: sqlite3.Connection, progress: Progress | None
) -> None:
    keys = sorted(missing, key=lambda key: len(missing[key]))  # alike lengths need less padding
    starts = range(0, len(keys), BATCH_SIZE)
    # With disable=None there is a bar only on a terminal.
    for start in tqdm(starts, "Computing features", leave=False, unit="batch", disable=None):
        batch = readable(encoder, {key: missing[key] for key in keys[start : start + BATCH_SIZE]})
        vectors = encoder.embed(list(batch.values())).numpy().astype("<f4") if batch else ()
        with db:  # batch by batch, so that an interrupted pass goes on where it stopped
            rows = zip(batch, (vector.tobytes() for vector in vectors), strict=True)
            db.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", rows)
        if progress is not None:
            progress(min(start + BATCH_SIZE, len(keys)), len(keys))
