"""One vector for each image: from a timm model, or from CLIP and its like in transformers."""

import warnings
from functools import cached_property
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch.utils.data import default_collate

from al_lightning.models.hub import ModelFiles


def has_text_tower(files: ModelFiles) -> bool:
    return {"text_config", "vision_config"} <= files.json("config.json").keys()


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
        self.prepare = timm.data.create_transform(**config)

    def forward(self, batch: list[Tensor]) -> Tensor:
        device = next(self.parameters()).device
        # On MPS, some layers fail on channels-last input or give wrong numbers.
        layout = torch.contiguous_format if device.type == "mps" else torch.channels_last
        return self.model(torch.stack(batch).to(device, memory_format=layout))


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

    def prepare(self, image: Image.Image) -> dict[str, Tensor]:
        inputs = self.processor(images=image, return_tensors="pt", **self.sizes)
        return {name: value[0] for name, value in inputs.items()}

    def forward(self, batch: list[dict[str, Tensor]]) -> Tensor:
        inputs = {name: x.to(self.model.device) for name, x in default_collate(batch).items()}
        resized = {"interpolate_pos_encoding": True} if self.sizes else {}
        return normalize(self.model.get_image_features(**inputs, **resized).pooler_output)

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
