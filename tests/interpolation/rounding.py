"""What another processor would do to a result."""

import torch


def last_bit_changed(values, seed=0):
    """Move each value to the next float up or down, at random."""
    is_up = torch.rand(values.shape, generator=torch.Generator().manual_seed(seed)) < 0.5
    return values.nextafter(torch.where(is_up, torch.inf, -torch.inf).to(values))
