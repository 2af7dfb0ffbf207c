"""A linear model and decision trees, averaged. It is plain arrays, and is fitted elsewhere."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

_LEAST_CHANCE = 1e-4


class LinearAndTrees(nn.Module):
    """Both parts give a chance for each class, or a number for each output.

    Args:
        link: ``"softmax"`` or ``"sigmoid"`` for chances, which leave as logits, or ``"identity"``.

    Attributes:
        roots: Each tree's first node. The nodes of all trees are numbered together.
        successors: ``[nodes, 2]``. The second is taken where the input's ``column`` is above the
            ``threshold``. A leaf leads to itself, and ``values`` has its share of the mean.
        share: Of the linear part in the mean.
        sharpness: A factor on the outputs.
    """

    roots: Tensor
    column: Tensor
    threshold: Tensor
    successors: Tensor
    values: Tensor
    share: Tensor
    sharpness: Tensor

    def __init__(self, size: int, width: int, link: str) -> None:
        super().__init__()
        self.linear, self.link, self._depth = nn.Linear(size, width), link, 0
        for name in ("roots", "column"):
            self.register_buffer(name, torch.zeros(1, dtype=torch.long))
        self.register_buffer("successors", torch.zeros(1, 2, dtype=torch.long))
        self.register_buffer("threshold", torch.zeros(1))
        self.register_buffer("values", torch.zeros(1, width))
        for name in ("share", "sharpness"):
            self.register_buffer(name, torch.ones(()))
        self.register_load_state_dict_pre_hook(LinearAndTrees._make_room)

    def forward(self, inputs: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, enabled=False):
            nodes, linear = self.roots.expand(inputs.shape[0], -1), self.linear(inputs)
        for _ in range(self._depth):
            is_above = inputs.gather(1, self.column[nodes]) > self.threshold[nodes]
            nodes = self.successors.flatten()[2 * nodes + is_above.long()]
        linear = linear if self.link == "identity" else linear.sigmoid()
        return self.outputs(self.share * linear + self.values[nodes].sum(dim=1))

    def outputs(self, means: Tensor) -> Tensor:
        if self.link == "identity":
            return means
        chances = means.clamp(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
        logits = chances.log() if self.link == "softmax" else chances.log() - (1 - chances).log()
        return self.sharpness * logits

    def _make_room(self, state: Mapping[str, Tensor], prefix: str, *_: Any) -> None:
        """Each fit has other trees."""
        for name, own in list(self.named_buffers()):
            if (new := state.get(prefix + name)) is not None:
                setattr(self, name, own.new_empty(new.shape))
        if (successors := state.get(prefix + "successors")) is not None:
            nodes, self._depth = state[prefix + "roots"].unique(), 0
            while self._depth < len(successors) and not nodes.equal(
                deeper := successors[nodes].unique()
            ):
                nodes, self._depth = deeper, self._depth + 1
