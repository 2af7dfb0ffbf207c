"""What `ActiveDataModule.wrap` takes over from a data module that the user already has."""

import warnings
from array import array
from collections.abc import Iterable, Sequence, Sized
from typing import Any, cast

import numpy as np
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor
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
)
_WORKER_SETTINGS = ("timeout", "multiprocessing_context", "prefetch_factor", "persistent_workers")
_INDEX_LISTS = (list, tuple, range, np.ndarray, Tensor)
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
    with isolate_rng(include_cuda=False):
        split = _split(_sampler(loader), loader.dataset)
    return loader.dataset, array("q", sorted({int(index) for index in split}))


def _split(sampler: Any, dataset: Any) -> Iterable[int]:
    """The only indices that ``sampler`` gives, if it has such. The rest may be for validation."""
    if isinstance(sampler, data.WeightedRandomSampler):
        weights = sampler.weights
        return () if len(weights) == len(dataset) and weights.all() else weights.nonzero()[:, 0]
    if isinstance(sampler, data.SubsetRandomSampler):
        return sampler.indices
    if isinstance(sampler, _INDEX_LISTS):
        return sampler
    # One that follows the epoch or the rank gives other indices at other times.
    is_fixed = not any(hasattr(sampler, name) for name in ("set_epoch", "rank", "num_replicas"))
    if not (is_fixed and isinstance(sampler, Sized) and len(sampler) < len(dataset)):
        return ()
    first, second = (sorted(np.hstack([*cast(Any, sampler)]).tolist()) for _ in range(2))
    return first if first == second and len(set(first)) == len(first) < len(dataset) else ()


def batch_size_of(loader: data.DataLoader) -> int:
    if (batch_size := getattr(loader.batch_sampler, "batch_size", None)) is None:
        raise ValueError(
            "The training loader has no batch size of its own. Pass `batch_size` to `wrap`."
        )
    return batch_size


def options_of(loader: data.DataLoader, given: dict[str, Any]) -> dict[str, Any]:
    """The loader's settings, under those that were ``given`` to `wrap`."""
    sampler = _sampler(loader)
    if not isinstance(sampler, _UNIFORM_SAMPLERS + _INDEX_LISTS):
        warnings.warn(
            f"The training loader's {type(sampler).__name__} was built for the whole data set, "
            "so the labelled examples are shuffled uniformly instead.",
            stacklevel=2,
        )
    settings = {name: getattr(loader, name) for name in _LOADER_SETTINGS}
    settings["drop_last"] = getattr(loader.batch_sampler, "drop_last", False)
    in_order = isinstance(sampler, data.SequentialSampler)
    settings["shuffle"] = getattr(sampler, "shuffle", not in_order)
    if given.get("num_workers") == 0:
        settings = {name: v for name, v in settings.items() if name not in _WORKER_SETTINGS}
    return settings | given


def _sampler(loader: data.DataLoader) -> Any:
    return getattr(loader.batch_sampler, "sampler", loader.batch_sampler)
