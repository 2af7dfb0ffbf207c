"""A machine's labels, trusted as far as the answers bear them out.

One logistic regression weighs a few sources. Before any answer it follows the machine, and the
more so the surer the machine says that it is.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, one_hot

from al_lightning.numerics.logistic import minimize

_DISTILLED_RIDGE, _RESIDUAL_RIDGE = 3.0, 1.0  # for features whose mean squared length is 1
_CONFUSION, _BIAS = 0.4, 0.3  # prior deviations of what one class's label says of another class
_EARLY = 10  # answers, at which the sources that use features get half of their usual weight
_STEPS = 30


class TrustedPrior:
    """Gives logits for examples from their features, their rows of the prior and a model's logits.

    The features must not have been shaped by the labels.

    Args:
        features: Of a sample of the pool, with its rows of the ``prior``, where NaN says nothing.
        has_one_class: Otherwise each class is a question of its own.
    """

    def __init__(self, features: Tensor, prior: Tensor, *, has_one_class: bool) -> None:
        self._has_one_class, self._mean = has_one_class, features.mean(dim=0)
        self._scale = float((features - self._mean).square().sum(dim=1).mean().sqrt()) or 1.0
        speaks = _speaks(prior)
        said, strength = self._said(prior[speaks])
        self._strengths = strength.flatten().sort().values
        self._usual = said.sum(dim=0) / max(len(said), 1)
        x = self._standardized(features[speaks])
        self._distilled = _ridge(x, said - self._usual, _DISTILLED_RIDGE)[0]
        self._logits: Callable[..., Tensor] | None = None

    @torch.inference_mode(False)
    def fit(self, features: Tensor, prior: Tensor, held_out: Tensor, answers: Tensor) -> None:
        """``held_out`` has a model's logits from before it saw each answer, or zeros.

        ``answers`` is one-hot or multi-hot.
        """
        x, classes = self._standardized(features), answers.shape[1]
        prior, held_out, answers = prior.clone(), held_out.clone(), answers.clone()  # for autograd
        unit = max(1.0, math.log(classes)) if self._has_one_class else 1.0
        share = len(x) / (len(x) + _EARLY)
        # Each source's weight is normal before any answer, with this mean and deviation.
        beliefs = {
            "label": (unit, 0.5 * unit),
            "confidence": (2.0, 1.0),
            "odds": (0.0, 0.2),
            "distilled": (share, unit),
            "constant": (0.0, 1.0),
        }
        sources, said = self._sources(x, prior)
        first = self._logistic(sources, said, answers, beliefs)(sources, said)
        errors = answers - (first.softmax(dim=1) if self._has_one_class else first.sigmoid())
        weights, left_out = _ridge(x, errors, _RESIDUAL_RIDGE)
        beliefs |= {"residual": (1.5 * unit * share, 1.5 * unit**2), "model": (0.0, 0.7)}
        sources |= {"residual": left_out, "model": held_out}
        final = self._logistic(sources, said, answers, beliefs)

        def logits(x: Tensor, prior: Tensor, outputs: Tensor) -> Tensor:
            sources, said = self._sources(x, prior)
            return final(sources | {"residual": x @ weights, "model": outputs}, said)

        self._logits = logits

    def __call__(self, features: Tensor, prior: Tensor, outputs: Tensor) -> Tensor:
        assert self._logits is not None
        return self._logits(self._standardized(features), prior, outputs)

    def _standardized(self, features: Tensor) -> Tensor:
        return (features - self._mean) / self._scale

    def _said(self, prior: Tensor) -> tuple[Tensor, Tensor]:
        """The machine's label, one-hot or as ±1 for each class, and how sure it says that it is."""
        if not self._has_one_class:
            return (prior > 0.5) * 2.0 - 1, (prior - 0.5).abs()
        top, classes = prior.max(dim=1, keepdim=True)
        return one_hot(classes[:, 0], prior.shape[1]).float(), top / prior.sum(dim=1, keepdim=True)

    def _sources(self, x: Tensor, prior: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """Where the machine says nothing, its labels for similar examples stand in."""
        speaks, prior = _speaks(prior)[:, None], prior.nan_to_num(0.5)
        (said, strength), distilled = self._said(prior), x @ self._distilled
        # Only the order of stated confidences means anything, and many of them tie.
        ends = (torch.searchsorted(self._strengths, strength, side=s) for s in ("left", "right"))
        rank = (torch.add(*ends) / (2 * max(len(self._strengths), 1))).where(speaks, 0.5)
        said = said.where(speaks, distilled + self._usual)
        floor = 0.01 / prior.shape[1]
        odds = (prior + floor).log() if self._has_one_class else prior.logit(0.01)
        sources = {"label": said, "confidence": said * rank, "odds": odds, "distilled": distilled}
        return sources | {"constant": torch.ones_like(said)}, said

    def _logistic(
        self,
        sources: Mapping[str, Tensor],
        said: Tensor,
        answers: Tensor,
        beliefs: Mapping[str, tuple[float, float]],
    ) -> Callable[[Mapping[str, Tensor], Tensor], Tensor]:
        """The posterior's mode. Every parameter is scaled to be standard normal beforehand."""
        (means, deviations), classes = torch.tensor([*beliefs.values()]).T, answers.shape[1]
        misfit = cross_entropy if self._has_one_class else binary_cross_entropy_with_logits
        sizes = len(means), classes * classes, classes

        def logits(free: Tensor, sources: Mapping[str, Tensor], said: Tensor) -> Tensor:
            shift, confusion, bias = free.split(sizes)
            total = _CONFUSION * said.clamp(min=0) @ confusion.view(classes, -1) + _BIAS * bias
            for name, weight in zip(beliefs, means + deviations * shift, strict=True):
                total = total + weight * sources[name]
            return total

        def loss(free: Tensor) -> tuple[Tensor, Tensor]:
            with torch.enable_grad():
                value = misfit(
                    logits(free.requires_grad_(), sources, said), answers, reduction="sum"
                )
                value = value + free.square().sum() / 2
                return value.detach(), torch.autograd.grad(value, free)[0]

        start = torch.zeros(sum(sizes))
        return partial(logits, minimize(loss, start, maxiter=_STEPS) if len(answers) else start)


def _speaks(prior: Tensor) -> Tensor:
    return ~prior.isnan().any(dim=1)


def _ridge(x: Tensor, targets: Tensor, penalty: float) -> tuple[Tensor, Tensor]:
    """The weights, and what each row would be given if it were left out."""
    solved = torch.linalg.solve(x.T @ x + penalty * torch.eye(x.shape[1]), x.T)
    weights, leverage = solved @ targets, (x * solved.T).sum(dim=1, keepdim=True)
    return weights, (x @ weights - leverage * targets) / (1 - leverage)
