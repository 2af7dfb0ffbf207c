"""Models whose parameters ``fully_shard`` has spread over the ranks."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn


def sharded_layers(module: nn.Module) -> list[Any]:
    kind = getattr(sys.modules.get("torch.distributed.fsdp"), "FSDPModule", ())
    return [layer for layer in module.modules() if isinstance(layer, kind)]


def reshard(module: nn.Module) -> None:
    """A pass without gradients leaves whole copies in the place of the outermost parameters."""
    for layer in sharded_layers(module):
        layer.reshard()


@contextmanager
def interruptible(module: nn.Module) -> Iterator[None]:
    """Let a pass be left at the head, although a sharded layer expects to see its end."""
    roots: list[Any] = []

    def enter(layer: Any, _: tuple) -> None:
        if layer in roots:
            layer.reset_iter_state()
        elif not any(layer in root.modules() for root in roots):
            roots.append(layer)

    with ExitStack() as hooks:
        for layer in sharded_layers(module):
            hooks.enter_context(layer.register_forward_pre_hook(enter, prepend=True))
        yield
    for root in roots:
        root.reset_iter_state()


def whole(value: Any) -> Tensor:
    """A parameter with every rank's part. Every rank must call it."""
    return value.full_tensor() if hasattr(value, "placements") else value


def local(value: Any) -> Tensor:
    """This rank's part of a parameter, not copied."""
    return value.to_local() if hasattr(value, "placements") else value


def sharded_like(like: Any, value: Tensor) -> Tensor:
    """The inverse of ``whole``."""
    if not hasattr(like, "placements"):
        return value
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(value.to(like.device), like.device_mesh, like.placements)
