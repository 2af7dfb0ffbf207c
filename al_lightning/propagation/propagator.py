"""Combines the sources into one opinion, once or round after round."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from al_lightning.interpolation.distances import BLOCK
from al_lightning.propagation import sources
from al_lightning.propagation.graph import MAX_NODES
from al_lightning.propagation.prior import check_prior, prior_opinions
from al_lightning.propagation.pseudo_labels import PseudoLabels, most_confident
from al_lightning.propagation.sources import Labels, Source
from al_lightning.propagation.sphere import sample
from al_lightning.propagation.views import Views
from al_lightning.propagation.weights import fit_weights
from al_lightning.selectors.base import full_precision
from al_lightning.selectors.pool import Pool

MAX_INPUT_SIZE = 3072  # numbers in an example's input, up to which it is worth a view of its own
_JUDGED = 256  # labels that test the sources
_SPREAD_CLASSES = 256  # with more, spreading would cost most of the time and add little
_BENEFIT_OF_DOUBT = 1.0  # log-odds, before any label, that the sources beat guessing
_USUAL = {
    "features": 2.0,
    "model": 1.0,
    "smoothed": 3.0,
    "spread": 4.0,
    "counts": 0.3,
    "prior": 0.4,
}


def propagate(pool: Pool, *, prior: Tensor | None = None) -> Tensor:
    """Return ``[N, K]`` class probabilities for every row of the pool, on its device.

    The labels are spread over a graph of nearest neighbours. The graph, a regression on the
    features, the pool's logits and the prior each count for as much as they help to predict labels
    that are held out. A labelled row keeps its label.

    Args:
        pool: The features, the labels so far, and the model's logits if there are any.
        prior: ``[N, K]`` probabilities from a zero-shot model, an LLM or rules. A row of NaN says
            nothing.

    >>> line = torch.cat([torch.linspace(0, 4, 40), torch.linspace(5, 6, 20)]).unsqueeze(1)
    >>> pool = Pool(line, labeled=[10, 50], labels=[0, 1], num_classes=2)
    >>> propagate(pool).argmax(dim=1).bincount()
    tensor([40, 20])
    """
    if not isinstance(pool, Pool):
        raise TypeError(
            f"`propagate` takes a Pool, got a {type(pool).__name__}. Make one with "
            "`Pool(features, labeled=rows, labels=classes, num_classes=...)`."
        )
    prior = check_prior(prior, size=len(pool), num_classes=pool.num_classes)
    return Propagator(prior=prior).probabilities(pool)


class Opinion(NamedTuple):
    """A weighted sum of sources."""

    sources: dict[str, Source]
    weights: dict[str, float]
    zeros: Tensor  # [K]
    is_trusted: bool

    def logits(self, rows: Tensor) -> Tensor:
        total = self.zeros.repeat(len(rows), 1)
        for name, source in self.sources.items():
            total.add_(source.scores(rows), alpha=self.weights[name])
        return total

    def blocks(self, rows: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        for block in rows.split(max(1, BLOCK // max(512, len(self.zeros)))):
            yield block, self.logits(block)

    def table(self, size: int) -> Tensor:
        """The logits of the whole pool."""
        table = self.zeros.new_empty(size, len(self.zeros))
        for block, logits in self.blocks(torch.arange(size, device=table.device)):
            table[block] = logits
        return table


class Propagator:
    """Propagation for a loop of rounds: ``guide`` before a query, ``pseudo_labels`` after it.

    Both take the pool as the last model embedded it, and each row's index in the data set.

    A model, and features that it has learnt, know the labels that they were trained on, so leaving
    one out tests nothing. Each label therefore tests the sources once, as it arrives, and those
    scores are remembered. Features that training leaves unchanged need no such care.
    """

    def __init__(self, *, prior: Tensor | None = None, pseudo_labels: bool = True) -> None:
        self._prior, self._serves = prior, pseudo_labels
        self._views = Views()
        nothing = torch.empty(0, dtype=torch.long)
        self._trained_on: Tensor | None = None
        self._guesses = nothing.int()  # by index in the data set
        self._tested = nothing  # indices, newest first
        self._tests: dict[str, Tensor] = {}  # by source, [tested, K]

    def add_view(self, features: Tensor) -> None:
        """Add features that no label has shaped, with a row for each example of the data set."""
        with full_precision(features.device):
            self._views.add(features)

    def probabilities(self, pool: Pool) -> Tensor:
        """For a pool on its own, whose features are taken to be frozen."""
        indices = torch.arange(len(pool), device=pool.features.device)
        with full_precision(pool.features.device):
            table = self._opinion(pool, indices, frozen=True).table(len(pool))
            for block in table.split(max(1, BLOCK // pool.num_classes)):
                block.copy_(block.softmax(dim=1))
            table[pool.labeled] = 0.0
            table[pool.labeled, pool.labels] = 1.0
        return table

    def guide(self, pool: Pool, indices: Tensor) -> Pool:
        """Return the pool as the selector should see it."""
        indices = torch.as_tensor(indices).to(pool.features.device)
        self._trained_on = indices[pool.labeled].cpu()
        with full_precision(pool.features.device):
            logits = self._opinion(pool, indices).table(len(pool))
            top, guesses = logits.max(dim=1)
            guesses[top == logits.amin(dim=1)] = -1
        self._guesses = torch.full((int(indices.max()) + 1,), -1, dtype=torch.int32)
        self._guesses[indices.cpu()] = guesses.cpu().int()
        return Pool(
            pool.features,
            labeled=pool.labeled,
            labels=pool.labels,
            num_classes=pool.num_classes,
            logits=logits if self._serves else pool.logits,
            pending=pool.pending,
        )

    def predicted(self, indices: Tensor) -> Tensor:
        """Return the classes that the last ``guide`` expected, and −1 where it had no opinion."""
        indices = torch.as_tensor(indices, dtype=torch.long).cpu()
        guesses = torch.cat([self._guesses.long(), torch.tensor([-1])])
        return guesses[indices.clamp(max=len(self._guesses))]

    def pseudo_labels(self, pool: Pool, indices: Tensor) -> PseudoLabels:
        """Return the unlabelled examples to train on, from the pool with its new labels."""
        indices, rows = torch.as_tensor(indices).to(pool.features.device), pool.unlabeled
        if not self._serves or len(rows) == 0:
            return PseudoLabels.none()
        rows = rows[sample(len(rows), MAX_NODES, rows.device)]
        with full_precision(pool.features.device):
            opinion = self._opinion(pool, indices)
            if not opinion.is_trusted or (self._prior is None and len(pool.labels.unique()) < 2):
                return PseudoLabels.none()
            best = [logits.softmax(dim=1).topk(2) for _, logits in opinion.blocks(rows)]
        classes = torch.cat([top.indices[:, 0] for top in best])
        margins = torch.cat([top.values[:, 0] - top.values[:, 1] for top in best])
        return most_confident(indices[rows].cpu(), classes.cpu(), margins.cpu())

    def state_dict(self) -> dict[str, Any]:
        return {
            "trained_on": self._trained_on,
            "guesses": self._guesses,
            "tested": self._tested,
            "tests": dict(self._tests),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._trained_on = None if state["trained_on"] is None else state["trained_on"].cpu()
        self._guesses, self._tested = state["guesses"].cpu(), state["tested"].cpu()
        self._tests = {name: scores.cpu() for name, scores in state["tests"].items()}

    def _opinion(self, pool: Pool, indices: Tensor, *, frozen: bool = False) -> Opinion:
        zeros = pool.features.new_zeros(pool.num_classes, dtype=pool.dtype)
        if len(pool.labeled) == 0 and self._prior is None:
            return Opinion({}, {}, zeros, False)
        own, others, is_fixed = self._views.place(pool.features, indices)
        is_learnt = not (frozen or is_fixed or pool.logits is None)
        labels = self._labels(pool, indices, is_learnt)
        found: dict[str, Source] = {}
        if len(labels.rows):
            found["features"] = sources.feature_regression(pool, labels)
            if pool.logits is not None:
                found["model"] = sources.model_opinion(pool, labels, found["features"])
            for name, view in {"own": own, **others}.items():
                found[f"smoothed {name}"] = sources.smoothed_regression(view, labels)
                if len(labels.classes.unique()) <= _SPREAD_CLASSES:
                    found[f"spread {name}"] = sources.spreading(view, labels)

        # A class's only label can't be predicted without itself, which says nothing of a source.
        classes = labels.classes[: labels.judged]
        has_peer = (labels.classes.bincount()[classes] > 1).unsqueeze(1)
        tests = {name: source.held_out * has_peer for name, source in found.items()}
        found["counts"] = sources.class_counts(labels, pool.dtype)
        tests["counts"] = found["counts"].held_out
        if self._prior is not None:
            pair = prior_opinions(self._prior, indices, own, labels)
            for name, source in zip(("prior given", "prior smoothed"), pair, strict=True):
                found[name], tests[name] = source, source.held_out
        if is_learnt or pool.logits is None:
            self._remember(indices[labels.rows[: labels.judged]], tests)
        if is_learnt:
            tests, classes = self._recall(pool, indices, list(found))
        elif "model" in tests:  # it has seen the labels, so the regression stands in for it
            tests["model"] = tests["features"]

        usual = torch.tensor([_USUAL[name.split()[0]] for name in found])
        on_graph = torch.tensor([name.startswith(("smoothed", "spread")) for name in found])
        usual[on_graph] /= 1 + len(others)
        held_out = torch.stack([tests[name].cpu().double() for name in found], dim=1)
        fit = fit_weights(held_out, classes, usual)
        blind = fit_weights(tests["counts"][:, None], classes, torch.tensor([_USUAL["counts"]]))
        weights = dict(zip(found, fit.weights.tolist(), strict=True))
        return Opinion(found, weights, zeros, fit.loss < blind.loss + _BENEFIT_OF_DOUBT)

    def _labels(self, pool: Pool, indices: Tensor, is_learnt: bool) -> Labels:
        """Shuffle the labels, so that the first few stand for all. Those that can judge lead."""
        own = indices[pool.labeled].cpu()
        is_known = (
            torch.isin(own, own if self._trained_on is None else self._trained_on) & is_learnt
        )
        order = (own * 2654435761 % 2**32 + is_known * 2**32).argsort().to(indices.device)
        judged = min(int((~is_known).sum()), _JUDGED)
        return Labels(pool.labeled[order], pool.labels[order], judged, pool.num_classes)

    def _remember(self, indices: Tensor, tests: dict[str, Tensor]) -> None:
        """Keep the first rows of each source's scores, which belong to ``indices``."""
        new = (~torch.isin(indices.cpu(), self._tested)).nonzero()[:, 0]
        classes = next(iter(tests.values())).shape[1]
        kept = {}
        for name in {**self._tests, **tests}:
            fresh = (
                tests[name].cpu().float()[new] if name in tests else torch.zeros(len(new), classes)
            )
            earlier = self._tests.get(name)
            if earlier is None or earlier.shape[1] != classes:
                earlier = torch.zeros(len(self._tested), classes)
            kept[name] = torch.cat([fresh, earlier])[:_JUDGED]
        self._tests, self._tested = kept, torch.cat([indices.cpu()[new], self._tested])[:_JUDGED]

    def _recall(
        self, pool: Pool, indices: Tensor, names: list[str]
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Return the remembered scores, with the labels as they are now."""
        tested, labeled = (self._tested[:, None] == indices[pool.labeled].cpu()).nonzero().T
        return {name: self._tests[name][tested] for name in names}, pool.labels.cpu()[labeled]
