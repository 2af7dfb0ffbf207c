"""A class for each pixel. Values and targets hold the mask compressed, until it is trained on.

Settings: ``ignore`` is the number that the loss ignores, ``foreground`` the one that the data set
writes for the second of two classes, and ``size`` that of the masks, if they share one.
"""

from __future__ import annotations

import base64
import io
import os
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from typing_extensions import override

from al_lightning.tasks.arrays import as_numpy, holds_many, like, shape_of
from al_lightning.tasks.base import AsTarget, Example, Guess, Interval, ModelFacts, Outputs, Task
from al_lightning.tasks.classification import as_logits
from al_lightning.tasks.spelling import SKIP_WORDS, loose

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor

    from al_lightning.selectors import Pool

_VOID = -1  # an ignored pixel, in the arrays here
_USUAL_VOIDS = (255, -100, -1)
_MOST_CLASSES = 2**15 - 1
_GRID = 64  # the pool pass looks at up to about this many rows and columns
_IMAGES = 4  # summarised at a time, so that no copy of a whole batch is made


class Mask(NamedTuple):
    """``numbers`` gives the class number of each identity, or is empty where the two are equal."""

    shape: tuple[int, ...]
    pixels: str
    numbers: tuple[int, ...] = ()

    def array(self) -> np.ndarray:
        import numpy as np

        content = zlib.decompress(base64.b64decode(self.pixels))
        identities = np.frombuffer(content, "<i2").reshape(self.shape).astype(np.int64)
        return np.array([*self.numbers, _VOID])[identities] if self.numbers else identities


class Segmentation(Task):
    name, metric, item = "segmentation", "miou", "pixel"
    expected = "a mask of class numbers, the path of a PNG file of one"
    label_keys = ("mask", "masks", "segmentation", "annotation")

    def mask(self, value: dict[str, Any]) -> np.ndarray:
        """The class number of each pixel, with the number that the loss ignores for the rest."""
        return self._with_void(self.target(value).array(), self.settings.get("ignore"))

    def png(self, value: dict[str, Any]) -> bytes:
        """A file that ``parse`` reads back as ``value``."""
        from PIL import Image

        # With two classes, 255 could be taken for white, which is the second.
        pixels, count = self.target(value).array(), len(self.classes)
        is_small = count <= 255 and not (count == 2 and _VOID in pixels)
        pixels = self._with_void(pixels, 255 if is_small else 2**16 - 1)
        image = Image.fromarray(pixels.astype("u1" if is_small else "u2"))
        image.save(content := io.BytesIO(), "PNG")
        return content.getvalue()

    @override
    def parse(self, label: Any) -> dict[str, Any]:
        label = label.target if isinstance(label, AsTarget) else label
        return self.value(_opened(label) if isinstance(label, str | os.PathLike) else label)

    @override
    def read(self, cell: str) -> dict[str, Any] | None:
        return None if loose(cell) in SKIP_WORDS else self.parse(cell)

    @override
    def spell(self, value: dict[str, Any] | None) -> str:
        """Only a summary, since no cell can hold a mask."""
        if value is None:
            return self.skip_word
        names = (self.classes.names[self.classes.number(c)] for c in self.classes_in(value))
        return f"{value['shape'][0]}×{value['shape'][1]} mask: {', '.join(names)}"

    @override
    def target(self, value: dict[str, Any]) -> Mask:
        classes, numbers = self.classes, []
        if classes.identities != list(range(len(classes))) or classes.former:
            known = {*classes.identities, *classes.former.values()}
            numbers = [classes.number(c) if c in known else _VOID for c in range(max(known) + 1)]
        return Mask(tuple(value["shape"]), value["pixels"], tuple(numbers))

    @override
    def value(self, target: Any) -> dict[str, Any]:
        import numpy as np

        numbers = self._numbers(target.array() if isinstance(target, Mask) else _as_grid(target))
        if self.classes:
            numbers = np.array([*self.classes.identities, _VOID])[numbers]
        pixels = base64.b64encode(zlib.compress(numbers.astype("<i2").tobytes())).decode()
        used = np.flatnonzero(np.bincount(numbers[numbers >= 0])).tolist()
        return {"shape": list(numbers.shape), "pixels": pixels, "classes": used}

    @override
    def fitted(self, value: dict[str, Any], example: Example) -> dict[str, Any]:
        _check_size(value["shape"], _size(example) or self.settings.get("size"))
        return value

    @override
    def classes_in(self, value: dict[str, Any]) -> list[int]:
        return sorted({self.classes.identity(self.classes.number(c)) for c in value["classes"]})

    @override
    def for_model(self, model: ModelFacts) -> Self:
        import numpy as np

        task, ignore = super().for_model(model), model.loss().ignore_index
        masks = [as_numpy(own) for own in model.own_targets if holds_many(own)]
        count, sizes = len(task.classes), {_size(Example(mask)) for mask in masks}
        seen = {number for mask in masks for number in np.unique(mask).tolist()}
        is_white = count == 2 and ignore != 255 and seen == {0, 255}
        if ignore is None and model.width != 1 and not is_white:
            ignore = next((n for n in (*_USUAL_VOIDS, count) if n in seen), None)
        size = sizes.pop() if len(sizes) == 1 else None
        return task.with_settings(ignore=ignore, foreground=255 if is_white else 1, size=size)

    @override
    def decode(self, example: Example) -> dict[str, Any]:
        return self.value(example.own)

    @override
    def encode(self, target: Mask | None, example: Example, *, keep_type: bool = True) -> Any:
        import numpy as np

        own, size = example.own if holds_many(example.own) else None, _size(example)
        if target is None:
            return like(own, np.zeros(size or (1, 1), dtype=np.int64))
        _check_size(target.shape, size)
        pixels = target.array()
        pixels[pixels == 1] = self.settings.get("foreground", 1)
        return like(own, self._with_void(pixels, self.settings.get("ignore")))

    @override
    def published(self, target: Mask, example: Callable[[], Example]) -> np.ndarray:
        return self._with_void(target.array(), self.settings.get("ignore"))

    @override
    def summarize(
        self, features: Tensor, outputs: Tensor, where: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        import torch
        from torch.nn.functional import interpolate

        from al_lightning.selectors.task_pool import summarize_items

        grid = tuple(min(side, _GRID) for side in features.shape[2:])

        def pixels(maps: Tensor) -> Tensor:
            maps = maps if maps.shape[2:] == grid else interpolate(maps, grid, mode="nearest-exact")
            return maps.flatten(2).transpose(1, 2)

        rows = []
        for maps, scores in zip(features.split(_IMAGES), outputs.split(_IMAGES), strict=True):
            logits = pixels(as_logits(scores))
            every_pixel = logits.new_ones(logits.shape[:2]).bool()
            rows.append(summarize_items(pixels(maps), logits, every_pixel, by_doubt=False))
        means, figures = map(torch.cat, zip(*rows, strict=True))
        return means, figures

    @override
    def predictions(self, outputs: Tensor, where: Tensor | None) -> list[Tensor]:
        from torch.nn.functional import interpolate

        size = (outputs if where is None else where).shape[-2:]
        enlarged = (interpolate(each.float(), size, mode="bilinear") for each in outputs.split(1))
        return [as_logits(logits).argmax(dim=1)[0].short().cpu() for logits in enlarged]

    @override
    def pool(
        self,
        features: Tensor,
        outputs: Tensor | None,
        labeled: Sequence[int],
        targets: Sequence[Any],
        **options: Any,
    ) -> Pool:
        from al_lightning.selectors.task_pool import TaskPool, pixel_uncertainty

        uncertainty = None if outputs is None else pixel_uncertainty(outputs)
        return TaskPool(self.name, features, labeled, uncertainty, len(self.classes), **options)

    @override
    def guesses(self, outputs: Sequence[Tensor]) -> list[Guess]:
        return [Guess()] * len(outputs)  # a mask with each question would double the store

    @override
    def estimate(
        self,
        outputs: Outputs,
        audit: Mapping[int, Mask],
        others: Mapping[int, Mask],
        *,
        pool_size: int | None = None,
    ) -> Interval | None:
        from al_lightning.quality.metrics import estimate_miou

        pairs = zip(outputs(list(audit)), audit.values(), strict=True)
        # A batch pads its images at the bottom and on the right.
        cropped = ((own.numpy()[: m.shape[0], : m.shape[1]], m.array()) for own, m in pairs)
        return estimate_miou(cropped, len(self.classes))

    @override
    def _agreed(self, targets: list[Mask]) -> Mask:
        import numpy as np

        masks = np.stack([mask.array() for mask in targets if mask.shape == targets[0].shape])
        support = np.stack([(masks == mask).sum(axis=0) for mask in masks])
        return self.target(self.value(np.take_along_axis(masks, support.argmax(0)[None], 0)[0]))

    def _numbers(self, pixels: np.ndarray) -> np.ndarray:
        """Check a mask's numbers, and give its ignored pixels one mark."""
        import numpy as np

        count, ignore = len(self.classes) or _MOST_CLASSES, self.settings.get("ignore")
        seen = set(np.unique(pixels).tolist())
        if count == 2 and ignore != 255 and seen <= {0, 255}:  # black and white
            return (pixels > 0).astype(np.int64)
        can_ignore = ignore is not None or not self.settings
        voids = {*_USUAL_VOIDS, 2**16 - 1, ignore} if can_ignore else set()
        if odd := sorted(n for n in seen - voids if not (n == n // 1 and 0 <= n < count)):
            cure = f", or {255 if ignore is None else ignore} to ignore a pixel" * can_ignore
            raise ValueError(
                f"the mask holds {odd[0]}, which is not a class. Use class numbers from 0 to "
                f"{count - 1}{cure}"
            )
        numbers = pixels.astype(np.int64)
        return np.where((numbers >= 0) & (numbers < count), numbers, _VOID)

    @staticmethod
    def _with_void(pixels: np.ndarray, void: int | None) -> np.ndarray:
        pixels[pixels == _VOID] = 255 if void is None else void
        return pixels


def _opened(path: str | os.PathLike[str]) -> Any:
    from PIL import Image

    try:
        with Image.open(path, formats=["PNG"]) as image:
            return image.copy()
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"{str(path)!r:.200} can't be read as a PNG mask ({error})") from None


def _as_grid(mask: Any) -> np.ndarray:
    """A palette's indices are the class numbers. Grey may be saved as three equal channels."""
    import numpy as np

    try:
        pixels = as_numpy(mask)
    except ValueError:  # rows of several lengths
        pixels = np.empty(0)
    if hasattr(mask, "getbands") and pixels.ndim == 3:
        colours = pixels[..., : 1 if mask.mode == "LA" else 3]
        if (colours != colours[..., :1]).any():
            raise ValueError("the mask is in colour. Save class numbers, as grey or with a palette")
        pixels = pixels[..., 0]
    if pixels.ndim == 3 and 1 in (pixels.shape[0], pixels.shape[2]):
        pixels = pixels[0] if pixels.shape[0] == 1 else pixels[..., 0]
    if pixels.ndim != 2 or pixels.dtype.kind not in "biuf" or pixels.size == 0:
        raise ValueError(f"a mask must be rows of class numbers, and not of shape {pixels.shape}")
    return pixels.astype(np.int64) if pixels.dtype.kind == "b" else pixels


def _size(example: Example) -> tuple[int, ...] | None:
    """The rows and columns of the data set's own mask or, lacking one, of the image."""
    shape = shape_of(example.own if holds_many(example.own) else example.input)
    channels_last = len(shape) == 3 and shape[2] <= 4 < shape[0]
    return None if len(shape) < 2 else shape[:2] if channels_last else shape[-2:]


def _check_size(given: Sequence[int], wanted: Sequence[int] | None) -> None:
    if wanted is not None and tuple(given) != tuple(wanted):
        raise ValueError(
            f"the mask has the size {given[0]}×{given[1]}, and must have {wanted[0]}×{wanted[1]} "
            "(rows×columns), as in the data set"
        )
