"""``al-lightning predict``: a saved model's label for each new example, a piece at a time."""

import argparse
import codecs
import itertools
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from tqdm.auto import tqdm

from al_lightning._files import write_whole
from al_lightning.cli import embeddings, rows, table
from al_lightning.cli.image_folder import list_images
from al_lightning.cli.text_table import text_id
from al_lightning.features.cache import BATCH_SIZE, readable
from al_lightning.features.stored import StoredRows
from al_lightning.labels.files import conll
from al_lightning.labels.files.tables import table_bytes
from al_lightning.models.backbone import Backbone
from al_lightning.models.networks import outputs_of
from al_lightning.models.saved_model import SavedModel, decided, read_model
from al_lightning.models.table_encoding import Cells, encode, warn_of_strange_columns
from al_lightning.tasks import TASKS, Task
from al_lightning.tasks.classes import Classes

_AT_ONCE = 1024


class Piece(NamedTuple):
    ids: Sequence[str]
    shown: Sequence[str]
    inputs: Any  # a tensor, or one for the words of each text


def predict(options: argparse.Namespace) -> None:
    saved, model = read_model(options.model), SavedModel(options.model)
    column, pieces = _pieces(saved, options)
    if (first := next(pieces, None)) is None:
        raise ValueError(f"{options.input} holds no example that can be read.")
    every, task = itertools.chain([first], pieces), TASKS[model.task].of(model.classes)
    count = write_predictions(options.output, every, model.network, task, column)
    print(f"Wrote {count} predictions to {options.output}")


@torch.no_grad()
def write_predictions(
    path: Path,
    pieces: Iterable[Piece],
    model: Callable[[Tensor], Tensor],
    task: Task,
    column: str,
) -> int:
    """Returns how many there are. ``column``, "file" or "text", names what is shown of each."""
    task = task.with_classes(Classes.named(task.classes.names))  # so that values are numbers
    columns = ["prediction", "confidence"] if task.has_classes else task.classes.names
    header = "id", *(columns if len(columns) > 1 else ["prediction"]), column
    is_conll, count, is_ascii = path.suffix.lower() in conll.SUFFIXES, 0, True
    if is_conll and task.item != "token":
        raise ValueError(
            f"A CoNLL file holds tags, and this is {task.name}. Give `-o` a .csv file."
        )
    head = b"" if is_conll else table_bytes(header, [])
    # The output is touched only once all of the input has been read without a fault.
    with tempfile.TemporaryFile() as body, tqdm(unit=" examples", leave=False, disable=None) as bar:
        for ids, shown, inputs in pieces:
            values, chances = decided(task.name, outputs_of(model, inputs))
            if is_conll:
                content = conll.conll_bytes(task, zip(ids, shown, values, strict=True))
            else:
                spelt = map(task.spell, values), (round(chance, 4) for chance in chances)
                cells: Any = spelt if task.has_classes else zip(*values, strict=True)
                content = table_bytes(header, zip(ids, *cells, shown, strict=True), ids=ids)
            body.write(content.removeprefix(codecs.BOM_UTF8).removeprefix(head))
            count, is_ascii = count + len(ids), is_ascii and (is_conll or content.isascii())
            bar.update(len(ids))
        body.seek(0)
        blocks = iter(partial(body.read, 1 << 20), b"")
        write_whole(path, itertools.chain([head if is_ascii else codecs.BOM_UTF8 + head], blocks))
    return count


def _pieces(saved: dict[str, Any], options: argparse.Namespace) -> tuple[str, Iterator[Piece]]:
    path = options.input
    backbone = saved["backbone"] and Backbone(**saved["backbone"], device=options.device)
    if backbone and backbone.kind == "image":
        return "file", _images(backbone, path)
    if not backbone and not saved["encoding"]:
        wanted, fits = "an .npy file", path.suffix.lower() == ".npy"
    else:
        wanted, fits = "a CSV or Parquet file", path.is_file() and path.suffix.lower() != ".npy"
    if not fits:
        raise ValueError(f"This model takes {wanted}, like the data that it was trained on.")
    if backbone:
        return "text", _texts(backbone, path, saved, options)
    return "text", _table(path, saved, options) if saved["encoding"] else _array(
        path, saved["shape"]
    )


def _images(backbone: Backbone, folder: Path) -> Iterator[Piece]:
    ids, files, _ = ([folder.name], [str(folder)], {}) if folder.is_file() else list_images(folder)
    for start in range(0, len(ids), BATCH_SIZE):
        if batch := readable(backbone, dict(enumerate(files[start : start + BATCH_SIZE], start))):
            inputs = backbone.embed(list(batch.values()))
            yield Piece([ids[at] for at in batch], [files[at] for at in batch], inputs)


def _texts(
    backbone: Backbone, path: Path, saved: dict[str, Any], options: argparse.Namespace
) -> Iterator[Piece]:
    name = rows.column_name(options.text_column or saved["text_column"] or "text")
    empty, first_empty = 0, None
    for cells in rows.pieces(path, needed=[name], used=[_id_column(saved, options)]):
        rows.check_columns(cells, "--text-column", name)
        texts = [cell.replace("\r\n", "\n").strip() for cell in cells.columns[name]]
        ids = _ids(cells, saved, options) or list(map(text_id, texts))
        kept = list(readable(backbone, {at: text for at, text in enumerate(texts) if text}))
        if "" in texts:
            empty += texts.count("")
            first_empty = first_empty or cells.rows[texts.index("")]
        for start in range(0, len(kept), _AT_ONCE):
            part = [texts[at] for at in kept[start : start + _AT_ONCE]]
            yield Piece(
                [ids[at] for at in kept[start : start + _AT_ONCE]], part, backbone.features_of(part)
            )
    if empty:
        message = f"{path}: {empty} rows without text are left out, the first in row {first_empty}."
        warnings.warn(message, stacklevel=2)


def _table(path: Path, saved: dict[str, Any], options: argparse.Namespace) -> Iterator[Piece]:
    keys = [_id_column(saved, options), *saved["label_columns"]]
    names = [entry["name"] for entry in saved["encoding"]]
    for count, every in enumerate(rows.pieces(path, needed=names, used=keys)):
        cells, inputs = table.without(every, keys), encode(saved["encoding"], every)
        if count == 0:
            warn_of_strange_columns(saved["encoding"], every)
        ids = _ids(every, saved, options) or table.content_ids(cells)
        yield Piece(ids, table.row_texts(cells), torch.from_numpy(inputs))


def _array(path: Path, shape: list[int]) -> Iterator[Piece]:
    array = StoredRows.of_npy(path)
    if (found := list(array.shape[1:])) != shape:
        raise ValueError(f"{path} has rows of the shape {found}, and this model takes {shape}.")
    for start in range(0, len(array), _AT_ONCE):
        numbers = range(start, min(start + _AT_ONCE, len(array)))
        shown = embeddings.row_names(path, numbers)
        yield Piece(list(map(str, numbers)), shown, array[start : start + _AT_ONCE])


def _id_column(saved: dict[str, Any], options: argparse.Namespace) -> str:
    return rows.column_name(options.id_column or saved["id_column"] or "id")


def _ids(cells: Cells, saved: dict[str, Any], options: argparse.Namespace) -> list[str]:
    """The file's own ids, or none."""
    name = _id_column(saved, options)
    if options.id_column:
        rows.check_columns(cells, "--id-column", name)
    return [cell.strip() for cell in cells.columns.get(name, ())]
