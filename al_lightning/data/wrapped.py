"""What `ActiveDataModule.wrap` takes over from a data module that the user already has."""

import warnings
from array import array
from collections.abc import Sequence
from typing import Any

from torch.utils import data

HOOKS = (
    "val_dataloader",
    "test_dataloader",
    "predict_dataloader",
    "on_before_batch_transfer",
    "transfer_batch_to_device",
    "on_after_batch_transfer",
    "teardown",
    "on_exception",
    "state_dict",
    "load_state_dict",
)
_LOADER_SETTINGS = (
    "num_workers",
    "collate_fn",
    "pin_memory",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "prefetch_factor",
    "persistent_workers",
    "in_order",
    "drop_last",
)
_WORKER_SETTINGS = ("timeout", "multiprocessing_context", "prefetch_factor", "persistent_workers")
_UNIFORM_SAMPLERS = (
    data.SequentialSampler,
    data.RandomSampler,
    data.SubsetRandomSampler,
    data.DistributedSampler,
)


def data_set_of(loader: Any) -> tuple[Any, Sequence[int]]:
    """The training loader's data set, and the indices that it is limited to, if it is."""
    if not isinstance(loader, data.DataLoader):
        raise TypeError(
            f"`wrap` needs `train_dataloader()` to return one DataLoader, got "
            f"{type(loader).__name__}. Pass the data set to `ActiveDataModule` instead."
        )
    # A sampler over some indices is a split: the rest may be the validation set.
    sampler = _sampler(loader)
    split = sampler.indices if isinstance(sampler, data.SubsetRandomSampler) else ()
    return loader.dataset, array("q", sorted({int(index) for index in split}))


def batch_size_of(loader: data.DataLoader) -> int:
    if (batch_size := getattr(loader.batch_sampler, "batch_size", None)) is None:
        raise ValueError(
            "The training loader has no batch size of its own. Pass `batch_size` to `wrap`."
        )
    return batch_size


def options_of(loader: data.DataLoader, given: dict[str, Any]) -> dict[str, Any]:
    """The loader's settings, under those that were ``given`` to `wrap`."""
    sampler = _sampler(loader)
    if not isinstance(sampler, _UNIFORM_SAMPLERS):
        warnings.warn(
            f"The training loader's {type(sampler).__name__} was built for the whole data set, "
            "so the labelled examples are shuffled uniformly instead.",
            stacklevel=2,
        )
    settings = {name: getattr(loader, name) for name in _LOADER_SETTINGS}
    in_order = isinstance(sampler, data.SequentialSampler)
    settings["shuffle"] = getattr(sampler, "shuffle", not in_order)
    if given.get("num_workers") == 0:
        settings = {name: v for name, v in settings.items() if name not in _WORKER_SETTINGS}
    return settings | given


def _sampler(loader: data.DataLoader) -> Any:
    return getattr(loader.batch_sampler, "sampler", loader.batch_sampler)
