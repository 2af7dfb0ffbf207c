"""The callbacks that run every round of active learning inside one `Trainer.fit`."""

from al_lightning.callbacks.active_learning import ActiveLearning, MaxiMinSelection
from al_lightning.job.history import Round

__all__ = ["ActiveLearning", "MaxiMinSelection", "Round"]
