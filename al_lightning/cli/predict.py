"""``al-lightning predict``: a saved model's label for each new example, a piece at a time."""

import argparse
import codecs
import itertools
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm

from al_lightning._files import clear_unfinished, write_whole
from al_lightning.formats import conll
from al_lightning.formats.tables import table_bytes
from al_lightning.labels.files.typed import spelt_tags
from al_lightning.models.saved_model import SavedModel, read_model
from al_lightning.sources import source_for
from al_lightning.sources.base import Piece
from al_lightning.tasks import TASKS, Task
from al_lightning.tasks.networks import outputs_of


def predict(options: argparse.Namespace) -> None:
    saved, model = read_model(options.model), SavedModel(options.model)
    columns = {key: getattr(options, key) for key in ("text_column", "id_column", "decimal")}
    source, task = source_for(saved, options.input, **columns), TASKS[model.task].of(model.classes)
    pieces = source.pieces(task, options.device)
    if (first := next(pieces, None)) is None:
        raise ValueError(f"{options.input} holds no example that can be read.")
    every, column = itertools.chain([first], pieces), "file" if source.shows_files else "text"
    clear_unfinished(options.output.parent, options.output.name)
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
            values, chances = task.decide(outputs_of(model, inputs))
            if is_conll:
                content = conll.conll_bytes(
                    zip(ids, shown, (spelt_tags(task, v) for v in values), strict=True)
                )
            else:
                spelt = map(task.spell, values), (round(chance or 0, 4) for chance in chances)
                cells: Any = spelt if task.has_classes else zip(*values, strict=True)
                content = table_bytes(header, zip(ids, *cells, shown, strict=True), ids=ids)
            body.write(content.removeprefix(codecs.BOM_UTF8).removeprefix(head))
            count, is_ascii = count + len(ids), is_ascii and (is_conll or content.isascii())
            bar.update(len(ids))
        body.seek(0)
        blocks = iter(partial(body.read, 1 << 20), b"")
        write_whole(path, itertools.chain([head if is_ascii else codecs.BOM_UTF8 + head], blocks))
    return count
