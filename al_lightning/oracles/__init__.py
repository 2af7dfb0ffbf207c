"""Where answers come from: a function, files, or a simulation. Nothing here imports torch."""

from al_lightning.oracles.base import Oracle, Question

__all__ = ["Oracle", "Question"]
