"""The user's files: one class for each kind of data. Importing this loads no torch."""

from pathlib import Path
from typing import Any

from al_lightning.sources.base import Source
from al_lightning.sources.embeddings import Embeddings
from al_lightning.sources.folder import ImageFolder
from al_lightning.sources.table import TableRows
from al_lightning.sources.texts import Texts

SOURCES: dict[str, type[Source]] = {
    kind.name: kind for kind in (ImageFolder, Texts, TableRows, Embeddings)
}


def source_for(model: dict[str, Any], path: Path, **columns: str | None) -> Source:
    """Reads ``path`` as the data of ``model``, the content of a model file, was read."""
    backbone = model["backbone"]
    name = "table" if model["encoding"] else "embeddings"
    if backbone:
        name = "folder" if backbone["kind"] == "image" else "csv"
    kind = SOURCES[name]
    is_array = path.suffix.lower() == ".npy"
    if name != "folder" and (is_array != (name == "embeddings") or path.is_dir()):
        wanted = "an .npy file" if name == "embeddings" else "a CSV or Parquet file"
        raise ValueError(f"This model takes {wanted}, like the data that it was trained on.")
    columns["text_column"] = columns.get("text_column") or model["text_column"]
    given = {key: own for key, own in columns.items() if own and hasattr(kind, key)}
    source = kind(path=str(path), **given)
    source.reading = {key: own for key, own in model.items() if own is not None}
    return source
