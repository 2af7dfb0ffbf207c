"""A backbone and its head as one network, which goes on from a head on frozen features."""

import copy
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

from al_lightning.models.backbone import Backbone
from al_lightning.models.learner import Learner
from al_lightning.tasks import Task
from al_lightning.tasks.base import Example, Target
from al_lightning.tasks.networks import outputs_of

BATCH_SIZE = 16
_FEWEST_STEPS, _USUAL_STEPS, _FEWEST_EPOCHS, _MOST_EPOCHS = 40, 200, 3, 6
_SMALL = 11_000_000  # trained weights. With more, the rate falls with their square root
_WARM_UP = 0.1  # of the steps


class _Method(NamedTuple):
    """How a kind of backbone is trained.

    Attributes:
        trained: The share of its weights that are trained, from the last layer down.
        halves: Whether only half of each weight's change is ever kept.
    """

    lr: float
    head_lr: float
    trained: float = 1.0
    halves: bool = False


_FOR_TEXTS, _FOR_BATCH_NORM = _Method(1e-4, 1e-3), _Method(1e-4, 1e-4)
_FOR_OTHER_IMAGES = _Method(1e-5, 1e-4, trained=1 / 3, halves=True)  # a ViT soon forgets


def _method_for(backbone: Backbone) -> _Method:
    if backbone.kind != "image":
        return _FOR_TEXTS
    has_batch_norm = any(hasattr(own, "running_mean") for own in backbone.encoder.modules())
    return _FOR_BATCH_NORM if has_batch_norm else _FOR_OTHER_IMAGES


def finetune_steps(labels: int, batch_size: int = BATCH_SIZE) -> int:
    """For how many steps so many labels are trained on.

    >>> [finetune_steps(labels) for labels in (20, 300, 1000, 10_000)]
    [40, 114, 200, 1875]
    """
    epoch = math.ceil(labels / batch_size)
    return max(_FEWEST_STEPS, _FEWEST_EPOCHS * epoch, min(_MOST_EPOCHS * epoch, _USUAL_STEPS))


class Finetuner(nn.Module):
    """Changes the weights of ``backbone``, and those of a copy of ``frozen``'s network.

    A fresh head would send random gradients into the backbone, and undo what that knows. The
    backbone stays in eval mode, since a few labels are too few for BatchNorm's statistics.

    Args:
        example: Any that the backbone can read. It shows which weights the features depend on.
    """

    def __init__(self, backbone: Backbone, frozen: Learner, task: Task, example: str) -> None:
        super().__init__()
        self.backbone, self.encoder, self._task = backbone, backbone.encoder, task
        self.network, self.objective = copy.deepcopy((frozen.network, frozen.objective))
        self.objective.loosen(self.network)
        self._method = _method_for(backbone)
        trained = self._worth_training(example)
        self.encoder.requires_grad_(False)
        for parameter in trained:
            parameter.requires_grad_(True)
        every, self.is_halved = (*trained, *self.network.parameters()), False
        self._starts = [(own, own.detach().to("cpu", copy=True)) for own in every]

    def loss(self, examples: Sequence[str], targets: Sequence[Target]) -> Tensor:
        """Of a batch of texts or of image paths."""
        pairs = [
            (own, self._task.encode(target, Example(input=own)))
            for own, target in zip(self._features(examples), targets, strict=True)
        ]
        batch = (part.to(self.backbone.device) for part in self.objective.collate(pairs))
        return self.objective(self.network.train(), *batch)

    def optimizer(self, steps: int, lr: float | None) -> tuple[torch.optim.Optimizer, LambdaLR]:
        """The rate rises to ``lr``, by default one that suits the backbone, and falls to 0."""
        trained = list(self.backbone_weights().values())
        if lr is None:
            lr = self._method.lr * min(1, math.sqrt(_SMALL / sum(map(torch.numel, trained))))
        head: dict[str, Any] = {"params": self.network.parameters(), "lr": self._method.head_lr}
        optimizer = torch.optim.AdamW([{"params": trained}, head], lr, fused=True)
        rise = math.ceil(_WARM_UP * steps)
        return optimizer, LambdaLR(
            optimizer, lambda step: min((step + 1) / rise, (steps - step) / (steps - rise + 1))
        )

    def finish(self) -> None:
        """After training, which may have left everything on the CPU."""
        self.zero_grad()
        self.encoder.to(self.backbone.device)
        self.network.cpu().eval()
        if self._method.halves:
            self.halve()

    @torch.no_grad()
    def halve(self) -> None:
        """Take the weights halfway back to their start, unless that has been done."""
        for parameter, start in [] if self.is_halved else self._starts:
            parameter.lerp_(start.to(parameter.device), 0.5)
        self.is_halved = True

    def settle(self, measure: Callable[[], float], frozen: float) -> float:
        """Its metric, as ``measure`` gives it. Unless that beats ``frozen``, it is halved first."""
        found = measure()
        if self.is_halved or (found < frozen if self._task.lower_is_better else found > frozen):
            return found
        self.halve()
        return measure()

    @torch.no_grad()
    def outputs(self, examples: Sequence[str]) -> Any:
        """As the saved model will give them."""
        return outputs_of(self.network, self.backbone.features_of(examples))

    def backbone_weights(self) -> dict[str, nn.Parameter]:
        """Those that are trained."""
        return {name: own for name, own in self.encoder.named_parameters() if own.requires_grad}

    def _features(self, examples: Sequence[str]) -> Any:
        batch = list(map(self.backbone.read, examples))
        if self.backbone.kind == "image":
            return self.encoder(batch)
        is_words = self.backbone.kind == "words"
        return self.encoder.words(batch) if is_words else self.encoder.with_gradients(batch)

    @torch.enable_grad()
    def _worth_training(self, example: str) -> list[nn.Parameter]:
        """No embedding tables, as the words that no label has would be left behind."""
        tables = {id(own.weight) for own in self.encoder.modules() if isinstance(own, nn.Embedding)}
        weights = [
            own.requires_grad_() for own in self.encoder.parameters() if id(own) not in tables
        ]
        found = torch.autograd.grad(self._features([example])[0].sum(), weights, allow_unused=True)
        used = [own for own, gradient in zip(weights, found, strict=True) if gradient is not None]
        ends = list(itertools.accumulate(map(torch.numel, used)))
        first = (1 - self._method.trained) * ends[-1]
        return [own for own, end in zip(used, ends, strict=True) if end > first]
