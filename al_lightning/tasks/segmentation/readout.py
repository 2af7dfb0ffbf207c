"""A segmenter's head is a convolution, whose maps may be enlarged, or added to other heads'."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn.functional import interpolate
from typing_extensions import override

from al_lightning.tasks.readout import READINGS, Readout, close


class PixelReadout(Readout):
    head_layers, head_name = (nn.Conv2d, nn.ConvTranspose2d), "convolution"
    no_head = "no convolution runs in it"
    dimensions, form = 4, "two tensors [examples, ..., rows, columns] with an entry"

    @override
    def choose_head(
        self, outputs: Sequence[Tensor], judged: Sequence[Tensor], result: Tensor | None
    ) -> int | None:
        """The last one that gives the prediction, since an auxiliary head may run after it."""
        if result is None:
            return None
        channels = _as_maps(result).shape[1]
        ranks = [
            (self.is_reading(result, maps), maps.shape[1] == channels, at)
            for at, maps in enumerate(outputs)
        ]
        return max(ranks)[-1]

    @override
    def fault(self, logits: Tensor, size: int) -> None:
        return None

    @override
    def is_reading(self, value: Tensor, logits: Tensor) -> bool:
        if (value := _as_maps(value)).ndim != 4:
            return close(value, logits)
        ways = ("bilinear", False), ("bilinear", True), ("nearest", None)
        sized = (
            interpolate(logits.float(), value.shape[2:], None, *way).movedim(1, -1) for way in ways
        )
        return any(close(value.movedim(1, -1), read(each)) for each in sized for read in READINGS)

    @override
    def replaces_logits(self, result: Tensor, logits: Tensor) -> bool:
        return _as_maps(result).shape[:2] == logits.shape[:2]

    @override
    def as_outputs(self, result: Tensor, logits: Tensor) -> Tensor:
        return _as_maps(result)

    @override
    def labeled_items(self, outputs: Tensor, marks: list[Tensor]) -> Tensor | None:
        return next((mark for mark in marks if mark.ndim > 2), None)


def _as_maps(result: Tensor) -> Tensor:
    """A single channel may have been squeezed out."""
    return result.unsqueeze(1) if result.ndim == 3 else result
