"""One vector for each image: from a model of timm or of transformers, CLIP and its like too.

Each encoder has ``features``, for a batch of pixels, and the ``framing`` that gives those.
"""

import inspect
import warnings
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch.utils.data import default_collate

from al_lightning.models.framing import Framing
from al_lightning.models.hub import ModelFiles

_WARPED_FROM = 384  # pixels, from which ConvNeXt's processor, which ResNets use too, crops nothing


def has_text_tower(files: ModelFiles) -> bool:
    return {"text_config", "vision_config"} <= files.json("config.json").keys()


def is_timm(files: ModelFiles) -> bool:
    config = files.json("config.json")
    return "architecture" in config and not has_text_tower(files)


class TimmEncoder(nn.Module):
    """The features that a timm model gives its classifier."""

    def __init__(self, files: ModelFiles, size: int | None) -> None:
        import timm.data

        super().__init__()
        name = (
            f"hf-hub:{files.source}@{files.commit}" if files.commit else f"local-dir:{files.source}"
        )
        self.model: Any = timm.create_model(name, pretrained=True, num_classes=0).eval()
        config = timm.data.resolve_model_data_config(self.model)
        if size is not None and not _takes(self.model, size):
            patch = getattr(getattr(self.model, "patch_embed", None), "patch_size", 1)
            size = _in_whole_patches(size, patch if isinstance(patch, int) else max(patch))
            try:  # timm fits a transformer's position embeddings to `img_size` as it loads them
                self.model = timm.create_model(name, pretrained=True, num_classes=0, img_size=size)
                fits = _takes(self.model.eval(), size)
            except (AssertionError, RuntimeError, TypeError, ValueError):
                fits = False
            if not fits:
                raise ValueError(
                    f"It takes no images of {size} × {size} pixels. Leave `data.image_size` out, "
                    f"for the {config['input_size'][1]} that it was trained on."
                )
        if size is not None:
            config["input_size"] = (3, size, size)
        self.prepare, crop = timm.data.create_transform(**config), config["input_size"][1:]
        resize = [int(side / config["crop_pct"]) for side in crop]
        is_squashed = config["crop_mode"] == "squash"
        resample = Image.Resampling[config["interpolation"].upper()]
        self.framing = Framing(
            resize if is_squashed else min(resize), crop, resample, config["mean"], config["std"]
        )

    def features(self, pixels: Tensor) -> Tensor:
        return self.model(pixels)

    def forward(self, batch: list[Tensor]) -> Tensor:
        device = next(self.parameters()).device
        # On MPS, some layers fail on channels-last input or give wrong numbers.
        layout = torch.contiguous_format if device.type == "mps" else torch.channels_last
        return self.model(torch.stack(batch).to(device, memory_format=layout))


class TransformersEncoder(nn.Module):
    """The pooled features of any image model of transformers."""

    def __init__(self, files: ModelFiles, size: int | None) -> None:
        from transformers import AutoImageProcessor, AutoModel
        from transformers.utils import logging

        super().__init__()
        verbosity = logging.get_verbosity()
        logging.set_verbosity_error()  # it would list the classifier's weights as unexpected
        try:
            self.model, loaded = AutoModel.from_pretrained(
                files.source, output_loading_info=True, dtype=torch.float32, **files.options
            )
        finally:
            logging.set_verbosity(verbosity)
        takes, config = inspect.signature(self.model.forward).parameters, self.model.config
        if "pixel_values" not in takes:
            raise ValueError("It takes no images.")
        lacking = sorted(loaded["missing_keys"])
        self._has_pooler = not any(key.startswith("pooler.") for key in lacking)
        if lacking := [key for key in lacking if not key.startswith(("pooler.", "layernorm."))]:
            raise ValueError(f"Its files lack the weights {lacking!s:.200}.")
        if hasattr(config, "mask_ratio"):  # a masked autoencoder would hide random patches
            config.mask_ratio = 0.0
        if size is not None and isinstance(patch := getattr(config, "patch_size", 1), int):
            size = _in_whole_patches(size, patch)
        processor = AutoImageProcessor.from_pretrained(files.source, **files.options)
        self.framing = _framing(processor, size)
        self._options = dict.fromkeys({"interpolate_pos_encoding"} & takes.keys(), size is not None)
        with torch.no_grad():
            self.eval().features(torch.zeros(1, 3, *self.framing.crop))

    def prepare(self, image: Image.Image) -> Tensor:
        return torch.from_numpy(self.framing.pixels(image))

    def forward(self, batch: list[Tensor]) -> Tensor:
        return self.features(torch.stack(batch).to(self.model.device))

    def features(self, pixels: Tensor) -> Tensor:
        output = self.model(pixel_values=pixels, **self._options)
        if self._has_pooler and (pooled := output.get("pooler_output")) is not None:
            return pooled.flatten(1)
        if (states := output.last_hidden_state).ndim == 4:
            return states.mean(dim=(2, 3))
        has_class_token = hasattr(getattr(self.model, "embeddings", None), "cls_token")
        return states[:, 0] if has_class_token else states.mean(dim=1)


class TwoTowerEncoder(nn.Module):
    """Puts images and texts in one space, at unit length."""

    def __init__(self, files: ModelFiles, size: int | None) -> None:
        from transformers import AutoImageProcessor, AutoModel

        super().__init__()
        self.files, self.model = files, AutoModel.from_pretrained(files.source, **files.options)
        self.processor = AutoImageProcessor.from_pretrained(files.source, **files.options)
        self.sizes: dict[str, Any] = {}
        if size is not None:
            size = _in_whole_patches(size, self.model.config.vision_config.patch_size)
            square = {"height": size, "width": size}
            crops = getattr(self.processor, "do_center_crop", False)
            cropped = {"size": {"shortest_edge": size}, "crop_size": square}
            self.sizes = cropped if crops else {"size": square}
        self._size = size

    def prepare(self, image: Image.Image) -> dict[str, Tensor]:
        inputs = self.processor(images=image, return_tensors="pt", **self.sizes)
        return {name: value[0] for name, value in inputs.items()}

    @property
    def framing(self) -> Framing:
        return _framing(self.processor, self._size, has_margin=False)

    def forward(self, batch: list[dict[str, Tensor]]) -> Tensor:
        inputs = {name: x.to(self.model.device) for name, x in default_collate(batch).items()}
        return self.features(**inputs)

    def features(self, pixel_values: Tensor, **others: Tensor) -> Tensor:
        resized = {"interpolate_pos_encoding": True} if self.sizes else {}
        output = self.model.get_image_features(pixel_values=pixel_values, **others, **resized)
        return normalize(output.pooler_output)

    def embed_texts(self, texts: list[str]) -> Tensor:
        if self.model.config.model_type.startswith("siglip"):  # SigLIP 2's tokenizer keeps capitals
            texts = [text.lower() for text in texts]
        # SigLIP reads the last position, so it was trained on texts padded to the full length.
        length = self.model.config.text_config.max_position_embeddings
        tokens = self._tokenizer(
            texts, padding="max_length", truncation=True, max_length=length, return_tensors="pt"
        ).to(self.model.device)
        tokens.pop("token_type_ids", None)
        return normalize(self.model.get_text_features(**tokens).pooler_output)

    @cached_property
    def _tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        return AutoTokenizer.from_pretrained(self.files.source, **self.files.options)


def _framing(processor: Any, side: int | None, *, has_margin: bool = True) -> Framing:
    """As the processor does it, but always to one size, which is ``side`` if that is given."""
    size = processor.size or {}
    resize = size.get("shortest_edge") or [size.get("height"), size.get("width")]
    crop = [resize] * 2 if isinstance(resize, int) else resize
    if None in crop:
        raise ValueError("Its image processor names no size.")
    if getattr(processor, "do_center_crop", False) and processor.crop_size:
        crop = [processor.crop_size["height"], processor.crop_size["width"]]
    elif isinstance(resize, int) and (share := getattr(processor, "crop_pct", None)):
        resize = int(resize / share) if resize < _WARPED_FROM else crop
    if side is not None:
        longer = round(side * np.min(resize) / min(crop)) if has_margin else side
        resize, crop = longer if isinstance(resize, int) else [longer] * 2, [side] * 2
    mean, std = np.zeros(3), np.ones(3)
    if processor.do_normalize:
        mean, std = mean + processor.image_mean, std * processor.image_std
    unit = 255 * (processor.rescale_factor if processor.do_rescale else 1)
    return Framing(resize, crop, processor.resample, list(mean / unit), list(std / unit))


@torch.no_grad()
def _takes(model: nn.Module, size: int) -> bool:
    try:
        model(torch.zeros(1, 3, size, size))
    except (AssertionError, RuntimeError, ValueError):
        return False
    return True


def _in_whole_patches(size: int, patch: int) -> int:
    """A transformer would drop the pixels past its last whole patch."""
    whole = max(1, round(size / patch)) * patch
    if whole != size:
        warnings.warn(
            f"`data.image_size={size}` is rounded to {whole}, as the backbone cuts images into "
            f"patches of {patch} pixels.",
            stacklevel=2,
        )
    return whole
