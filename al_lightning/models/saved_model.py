"""The model file that each round of the command leaves. ``docs/formats.md`` describes it."""

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from al_lightning._checks import check_version
from al_lightning._files import write_whole
from al_lightning.models.backbone import Backbone
from al_lightning.models.networks import network

FORMAT_VERSION = 1


class SavedModel:
    """The ``model.pt`` of an ``al-lightning run``, ready to classify new examples.

    Attributes:
        classes: The class names, in the order of the probabilities.
        network: The trained layers. For a folder or a CSV file, they take the backbone's features.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        saved = torch.load(path, map_location="cpu", weights_only=True)
        check_version(f"The model {path}", saved["version"], FORMAT_VERSION)
        self.classes: list[str] = saved["classes"]
        self.network = network(saved["network"], saved["shape"], len(self.classes)).eval()
        self.network.load_state_dict(saved["weights"])
        self._backbone = saved["backbone"] and Backbone(**saved["backbone"])

    @torch.no_grad()
    def probabilities(self, examples: Sequence[Any] | Tensor) -> Tensor:
        """``[N, K]`` for image paths, texts or, after a simulation, a batch of images in [0, 1]."""
        if isinstance(examples, str | os.PathLike):
            raise TypeError(f"Pass a list of examples, such as [{examples!r}].")
        if len(examples) == 0:
            return torch.empty(0, len(self.classes))
        inputs = self._backbone.features_of(list(examples)) if self._backbone else examples
        return self.network(torch.as_tensor(inputs, dtype=torch.float32)).softmax(dim=1)

    def predict(self, examples: Sequence[Any] | Tensor) -> list[str]:
        """The likeliest class name of each example."""
        return [self.classes[row] for row in self.probabilities(examples).argmax(dim=1).tolist()]


def save_model(
    path: Path,
    name: str,
    trained: nn.Module,
    *,
    classes: list[str],
    shape: Sequence[int],
    backbone: dict[str, Any] | None,
) -> None:
    saved = {
        "version": FORMAT_VERSION,
        "classes": classes,
        "network": name,
        "shape": list(shape),
        "weights": {key: value.cpu() for key, value in trained.state_dict().items()},
        "backbone": backbone,
    }
    torch.save(saved, content := io.BytesIO())
    write_whole(path, content.getvalue())
