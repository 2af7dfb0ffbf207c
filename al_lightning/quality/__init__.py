"""How good the labels are, and how good the model is without a test set."""

from al_lightning.quality.aggregation import Consensus, consensus
from al_lightning.quality.suspects import suspicion

__all__ = ["Consensus", "consensus", "suspicion"]
