"""From an embedded pool to the questions of a query."""

import math

import torch

from al_lightning.callbacks.embedding import Embedding
from al_lightning.selectors import Pool, Selector
from al_lightning.selectors.base import scored_picks

Pick = tuple[int, float | None, int | None, float | None]  # index, score, guess, confidence


def pick(
    selector: Selector,
    embedding: Embedding,
    indices: list[int],
    labels: dict[int, int],
    *,
    num_classes: int,
    count: int,
    seed: int,
) -> list[Pick]:
    """Choose ``count`` of ``indices``, which are ascending and are the rows of ``embedding``."""
    rows = torch.searchsorted(torch.tensor(indices), torch.tensor(list(labels), dtype=torch.long))
    pool = Pool(
        embedding.features,
        labeled=rows,
        labels=list(labels.values()),
        num_classes=num_classes,
        logits=embedding.logits,
    )
    generator = torch.Generator().manual_seed(seed)
    chosen, scores = (part.tolist() for part in scored_picks(selector, pool, count, generator))
    is_open = [
        type(row) is int and 0 <= row < len(indices) and indices[row] not in labels
        for row in chosen
    ]
    if len(chosen) != count or not all(is_open) or len(set(chosen)) != count:
        raise ValueError(
            f"{type(selector).__name__}.select must return {count} distinct unlabelled rows of the "
            f"pool, but returned {chosen!r:.300}. No label was bought for them."
        )
    guesses = confidences = [None] * count
    if labels and pool.logits is not None:  # an untrained model's guess would only mislead
        confidences, guesses = (
            part.tolist() for part in pool.logits[chosen].float().softmax(dim=1).max(dim=1)
        )
    return [
        (indices[row], score if math.isfinite(score) else None, guess, confidence)
        for row, score, guess, confidence in zip(chosen, scores, guesses, confidences, strict=True)
    ]
