"""Pretrained networks from Hugging Face that turn images and texts into features."""

import importlib.util
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from al_lightning.features.images import open_image

BATCH_SIZE = 32
_DECODED_SIDE = 512
_MOST_TOKENS = 256


class Backbone:
    """Loads its weights on first use.

    Args:
        kind: ``"image"`` for a timm model, ``"text"`` for a transformers one.
        name: Its name on Hugging Face, or a folder that holds it.
        image_size: The side to which images are scaled. By default, the one it was trained on.
    """

    def __init__(self, kind: str, name: str, image_size: int | None = None) -> None:
        self.kind, self.name, self.image_size = kind, name, image_size
        self._device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

    def read(self, example: Any) -> Any:
        """A text or an image path, made ready for ``embed``. Bad images raise ValueError."""
        if self.kind == "text":
            return example
        image = open_image(example, at_least=max(self.image_size or 0, _DECODED_SIDE))
        return self._loaded[1](image)

    @torch.no_grad()
    def embed(self, batch: list[Any]) -> Tensor:
        model, prepare = self._loaded
        if self.kind == "image":
            images = torch.stack(batch).to(self._device, memory_format=torch.channels_last)
            return model(images).float().cpu()
        longest = min(prepare.model_max_length, _MOST_TOKENS)
        tokens = prepare(
            batch, padding=True, truncation=True, max_length=longest, return_tensors="pt"
        ).to(self._device)
        states = model(**tokens).last_hidden_state * tokens["attention_mask"].unsqueeze(2)
        return torch.nn.functional.normalize(states.float().sum(dim=1)).cpu()

    def features_of(self, examples: Sequence[Any]) -> Tensor:
        starts = range(0, len(examples), BATCH_SIZE)
        batches = (examples[start : start + BATCH_SIZE] for start in starts)
        return torch.cat([self.embed(list(map(self.read, batch))) for batch in batches])

    @cached_property
    def _loaded(self) -> tuple[torch.nn.Module, Any]:
        package = "timm" if self.kind == "image" else "transformers"
        if importlib.util.find_spec(package) is None:
            raise ImportError(
                f"A pretrained backbone needs {package}. Install al-lightning with its extra "
                "`pretrained`: in a clone, `pip install '.[pretrained]'`."
            )
        try:
            model, prepare = self._image_model() if self.kind == "image" else self._text_model()
        except (OSError, ValueError, RuntimeError, KeyError) as error:
            raise OSError(
                f"The backbone {self.name!r} can't be loaded. Set `data.backbone` to a {package} "
                f"model on Hugging Face, or to a folder that holds one. {error}"
            ) from error
        return model.eval().to(self._device), prepare

    def _image_model(self) -> tuple[torch.nn.Module, Any]:
        import timm.data

        source = "local-dir" if Path(self.name).is_dir() else "hf-hub"
        model = timm.create_model(f"{source}:{self.name}", pretrained=True, num_classes=0)
        config = timm.data.resolve_model_data_config(model)
        if self.image_size is not None:
            config["input_size"] = (3, self.image_size, self.image_size)
        return model, timm.data.create_transform(**config)

    def _text_model(self) -> tuple[torch.nn.Module, Any]:
        from transformers import AutoModel, AutoTokenizer

        return AutoModel.from_pretrained(self.name), AutoTokenizer.from_pretrained(self.name)
