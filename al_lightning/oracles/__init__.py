"""Where answers come from: a function, files, or a simulation. Nothing here imports torch."""

from al_lightning.oracles.base import Answer, Oracle, Question

__all__ = ["Answer", "Oracle", "Question"]
