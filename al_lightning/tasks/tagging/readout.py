"""A tagger's head gives a row for each token."""

import torch
from torch import Tensor
from typing_extensions import override

from al_lightning.tasks.readout import Readout


class TokenReadout(Readout):
    dimensions, class_axis, may_decode = 3, 2, True
    form = "two tensors [examples, tokens, ...] with an entry"

    @override
    def fault(self, logits: Tensor, size: int) -> str | None:
        if logits.ndim == 3 and len(logits) == size:
            return None
        return f"its last nn.Linear gives {list(logits.shape)}, not [examples, tokens, tags]"

    @override
    def labeled_items(self, outputs: Tensor, marks: list[Tensor]) -> Tensor:
        where = torch.ones_like(outputs[..., 0], dtype=torch.bool)
        for mark in marks:  # a packed sequence comes back without the padding at its end
            if mark.ndim == 2 and mark.shape[1] >= where.shape[1]:
                where &= mark[:, : where.shape[1]].to(where.device)
        return where
