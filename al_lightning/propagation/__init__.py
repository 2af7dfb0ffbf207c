"""Spreading a few labels over the unlabelled pool."""

from al_lightning.propagation.propagator import propagate

__all__ = ["propagate"]
