"""The model file that each round of the command leaves. ``docs/formats.md`` describes it."""

import io
import os
import pickle
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from al_lightning._checks import check_version
from al_lightning._files import write_whole
from al_lightning.models.backbone import Backbone
from al_lightning.models.networks import network
from al_lightning.models.table_encoding import Cells, Encoding, encode

FORMAT_VERSION = 2
_OPTIONAL = dict.fromkeys(("backbone", "encoding", "text_column", "id_column", "label_column"))


class SavedModel:
    """The ``model.pt`` of an ``al-lightning run``, ready to classify new examples.

    Args:
        path: The file.
        device: Where its backbone runs. By default, on a GPU if there is one.

    Attributes:
        classes: The class names, in the order of the probabilities.
        network: The trained layers. For your own data, they take its features.
    """

    _encoding: Encoding | None = None

    def __init__(
        self, path: str | os.PathLike[str], *, device: str | torch.device | None = None
    ) -> None:
        saved = read_model(Path(path))
        self.classes: list[str] = saved["classes"]
        self.network = network(saved["network"], saved["shape"], len(self.classes)).eval()
        self.network.load_state_dict(saved["weights"])
        self._backbone = saved["backbone"] and Backbone(**saved["backbone"], device=device)
        self._encoding = saved["encoding"]

    @torch.no_grad()
    def probabilities(self, examples: Sequence[Any] | Tensor) -> Tensor:
        """``[N, K]`` for examples of the kind that the model was trained on.

        These are image paths, texts, a table's rows as dicts, embeddings as an array or, after a
        simulation, a batch of images in [0, 1].
        """
        if isinstance(examples, str | os.PathLike | Mapping):
            raise TypeError(f"Pass a list of examples, such as [{examples!r}].")
        if len(examples) == 0:
            return torch.empty(0, len(self.classes))
        inputs: Any = examples
        if self._backbone:
            inputs = self._backbone.features_of(list(examples))
        elif self._encoding:
            inputs = encode(self._encoding, _cells(examples))
        return self.network(torch.as_tensor(inputs, dtype=torch.float32)).softmax(dim=1)

    def predict(self, examples: Sequence[Any] | Tensor) -> list[str]:
        """The likeliest class name of each example."""
        return [self.classes[row] for row in self.probabilities(examples).argmax(dim=1).tolist()]


def read_model(path: Path) -> dict[str, Any]:
    """The content of a model file, of any version up to today's."""
    try:
        saved = torch.load(io.BytesIO(path.read_bytes()), map_location="cpu", weights_only=True)
    except (EOFError, LookupError, RuntimeError, ValueError, pickle.UnpicklingError):
        saved = None
    if not isinstance(saved, dict) or "version" not in saved:
        raise ValueError(
            f"{path} is not a model file, or is damaged. `al-lightning run` leaves one as model.pt."
        )
    check_version(f"The model {path}", saved["version"], FORMAT_VERSION)
    return _OPTIONAL | saved


def save_model(
    path: Path,
    name: str,
    trained: nn.Module,
    *,
    classes: list[str],
    shape: Sequence[int],
    **reading: Any,
) -> None:
    """``reading`` says how a file's examples become inputs, under the keys of the format."""
    saved = {
        "version": FORMAT_VERSION,
        "classes": classes,
        "network": name,
        "shape": list(shape),
        "weights": {key: value.cpu() for key, value in trained.state_dict().items()},
    }
    torch.save(saved | reading, content := io.BytesIO())
    write_whole(path, content.getvalue())


def _cells(rows: Any) -> Cells:
    rows = rows.to_dict("records") if hasattr(rows, "to_dict") else rows  # a pandas DataFrame
    if not all(isinstance(row, Mapping) for row in rows):
        raise TypeError("This model is of a table. Pass each row as a dict from column to value.")
    columns = {
        str(key).strip().casefold(): [str(row.get(key)) for row in rows]
        for key in set().union(*rows)
    }
    return Cells(columns, "The list of rows", range(len(rows)))
