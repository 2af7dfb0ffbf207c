"""Starting each round as a fit of its own would start: weights, optimizers and callbacks."""

import copy
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer, callbacks
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from al_lightning.callbacks import lightning_internals as internals
from al_lightning.callbacks.checkpoint import Progress
from al_lightning.callbacks.trainer_control import RoundLimits
from al_lightning.features import sharding
from al_lightning.features.tracing import overridden
from al_lightning.robust import RobustLoss

_WEIGHT_AVERAGING: Any = getattr(callbacks, "WeightAveraging", ())  # new in Lightning 2.6
_AVERAGERS = (callbacks.StochasticWeightAveraging, _WEIGHT_AVERAGING)
# These act at given epochs or steps, so they see a Trainer that counts from the round's start.
_SCHEDULED = (
    *_AVERAGERS,
    callbacks.BaseFinetuning,
    callbacks.GradientAccumulationScheduler,
    callbacks.ModelPruning,
)
_TIMED_HOOKS = (
    "on_train_epoch_start",
    "on_train_batch_end",
    "on_validation_epoch_end",
    "on_train_epoch_end",
)
_ROUND_HOOKS = {"on_train_start": "on_round_start", "on_train_end": "on_round_end"}


class RoundReset:
    """Keeps one round's state out of the next, for the module and for Lightning's own callbacks.

    Attributes:
        progress: The current round, once there is one. Until then, callbacks see the real Trainer.
    """

    def __init__(self, trainer: Trainer, limits: RoundLimits) -> None:
        self._trainer, self._limits = trainer, limits
        self._precision_state: dict[str, Any] = {}
        self._switches: dict[Any, bool] = {}
        self._others_files: set[str] = set()
        self._finished: set[Callback] = set()
        self.progress: Progress | None = None

    def install(self, cleanup: ExitStack) -> None:
        """Call from ``setup``, before any callback has looked at the Trainer's limits."""
        for callback in self._all(_SCHEDULED):
            hooks: dict[str, Any] = dict.fromkeys(_TIMED_HOOKS, self._on_round_time)
            hooks |= {"on_fit_start": self._on_fit_start, "on_train_end": self._on_train_end}
            for name, wrapper in hooks.items():
                hook = partial(wrapper, callback, getattr(callback, name))
                cleanup.enter_context(overridden(callback, name, hook))
        link = self._trainer.datamodule.al_link  # type: ignore[attr-defined]
        for finder in self._all(callbacks.LearningRateFinder):
            if link.oracle is not None and not link.snapshot().training_labels():
                internals.keep_learning_rate(finder, cleanup)
                _warn(
                    "There are no labels yet, and a search on made-up ones means nothing, so the "
                    "learning rate stays as it is. Search again once some are in the store."
                )

    def start(self, cleanup: ExitStack) -> None:
        """Note how things stand before this fit has trained, but after a checkpoint has loaded."""
        trainer, module = self._trainer, self._trainer.lightning_module
        self._precision_state = dict(trainer.precision_plugin.state_dict())
        self._switches = _switches(module)
        for saver in self._all(callbacks.ModelCheckpoint):
            self._others_files |= {*saver.best_k_models, saver.best_model_path}
        remove = partial(self._remove_own_checkpoint, trainer.strategy.remove_checkpoint)
        cleanup.enter_context(overridden(trainer.strategy, "remove_checkpoint", remove))
        for finder in self._all((callbacks.LearningRateFinder, callbacks.BatchSizeFinder)):
            _warn(
                f"{type(finder).__name__} searches once, before the first round, and not in each."
            )
        for hook, own in _ROUND_HOOKS.items():
            if any(hook in vars(each) for each in self._all(callbacks.LambdaCallback)):
                _warn(
                    f"LambdaCallback's `{hook}` runs once for the whole fit. For each round, write "
                    f"a Callback with `{own}`."
                )
            if is_overridden(hook, module) and not hasattr(module, own):
                _warn(
                    f"{type(module).__name__}.{hook} runs once for the whole fit. Whatever should "
                    f"happen in each round, such as resetting a best score, belongs in `{own}`."
                )

    def resume(self) -> None:
        """Mend what Lightning's callbacks don't restore from a checkpoint by themselves."""
        assert self.progress is not None
        trainer = self._trainer
        for averager in self._all(_WEIGHT_AVERAGING):
            steps = trainer.global_step - self.progress.first_step
            internals.resume_weight_averaging(averager, steps)
        if self._all(callbacks.BaseFinetuning):
            added = [group for each in trainer.optimizers for group in each.param_groups[1:]]
            unfrozen = {parameter for group in added for parameter in group["params"]}
            for layer in trainer.lightning_module.modules():
                if unfrozen & set(layer.parameters(recurse=False)):
                    callbacks.BaseFinetuning.make_trainable(layer)

    def resize_optimizers(self) -> None:
        """Build them again for the real loader, with the groups that a checkpoint had added."""
        trainer = self._trainer
        is_loaded = trainer.ckpt_path and not trainer.strategy.lightning_restore_optimizer
        states = [each.state_dict() for each in trainer.optimizers] if is_loaded else []
        self._rebuild_optimizers()
        for optimizer, state in zip(trainer.optimizers, states, strict=False):
            optimizer.load_state_dict(state)
        for finetuning in self._all(callbacks.BaseFinetuning) if self._trainer.ckpt_path else ():
            finetuning.load_state_dict(finetuning.state_dict())
            finetuning.on_fit_start(self._trainer, self._trainer.lightning_module)

    def _rebuild_optimizers(self) -> None:
        """New optimizers and schedulers, sized for one round, and the first gradient scaler."""
        trainer = self._trainer
        trainer.lightning_module.zero_grad()
        trainer.strategy.setup_optimizers(trainer)
        if self._precision_state:
            trainer.precision_plugin.load_state_dict(self._precision_state)

    def begin_round(self, weights: dict[str, Any] | None) -> None:
        """Undo the last round. Without ``weights``, the module keeps those that it has learnt."""
        trainer, module = self._trainer, self._trainer.lightning_module
        sharding.reshard(module)
        for pruner in self._all(callbacks.ModelPruning):
            pruner.make_pruning_permanent(module)
        for finetuning in self._all(callbacks.BaseFinetuning):
            internals.restart_finetuning(finetuning)
            _set_switches(self._switches)
        if weights is not None:
            self._check_switches(weights)
            _restore_weights(module, weights)
        self._limits.as_given()  # so that `estimated_stepping_batches` is of one round
        self._rebuild_optimizers()
        self._finished.clear()
        for pruner in self._all(callbacks.ModelPruning):
            pruner.setup(trainer, module, "fit")  # training has changed its copy of the weights
        for averager in self._all(_WEIGHT_AVERAGING):
            internals.restart_weight_averaging(averager, module)
        for swa in self._all(callbacks.StochasticWeightAveraging):
            internals.restart_swa(swa)
        for detector in self._all(callbacks.SpikeDetection):
            detector.running_mean.reset()
            detector.last_val = 0.0
        for monitor in self._all(callbacks.ThroughputMonitor):
            monitor.on_train_start(trainer, module)
        self._forget_scores()

    def finish_round(self) -> bool:
        """Put averaged weights in place. Returns whether validation has yet to see them."""
        trainer = self._trainer
        for averager in self._all(_AVERAGERS):
            averager.on_train_end(
                _View(trainer, current_epoch=self._epochs()), trainer.lightning_module
            )
            self._finished.add(averager)
        return bool(self._all(callbacks.StochasticWeightAveraging))

    def _all(self, kinds: Any) -> list[Any]:
        return [each for each in internals.callbacks(self._trainer) if isinstance(each, kinds)]

    def _epochs(self) -> int:
        return internals.position(self._trainer).epochs

    def _on_round_time(self, callback: Callback, hook: Callable, trainer: Any, *args: Any) -> None:
        if self.progress is None:
            return hook(trainer, *args)
        limit = self._limits.max_epochs + self._limits.extra_epochs
        view = _View(
            trainer,
            current_epoch=trainer.current_epoch - self.progress.first_epoch,
            global_step=trainer.global_step - self.progress.first_step,
            max_epochs=limit,
            fit_loop=_View(trainer.fit_loop, max_epochs=limit),
        )
        if isinstance(callback, callbacks.ModelPruning):  # it asks the module for the epoch
            args = (_View(args[0], current_epoch=view.current_epoch), *args[1:])
        return hook(view, *args)

    def _on_fit_start(self, _: Callback, hook: Callable, trainer: Any, *args: Any) -> None:
        limit = self._limits.max_epochs
        loop = _View(trainer.fit_loop, max_epochs=limit)
        hook(_View(trainer, max_epochs=limit, fit_loop=loop), *args)
        self._limits.extra_epochs += loop.max_epochs - limit  # SWA's, to recompute BatchNorm

    def _on_train_end(self, callback: Callback, hook: Callable, trainer: Any, *args: Any) -> None:
        is_over = self.progress is not None and self.progress.finished
        if callback not in self._finished and not (is_over and isinstance(callback, _AVERAGERS)):
            self._on_round_time(callback, hook, trainer, *args)

    def _forget_scores(self) -> None:
        """Drop the last round's metrics, and the best values that this round would have to beat."""
        trainer = self._trainer
        trainer.callback_metrics.clear()
        trainer.progress_bar_metrics.clear()
        for stopper in trainer.early_stopping_callbacks:
            stopper.wait_count, stopper.best_score = 0, _worst(stopper.mode)
        for saver in self._all(callbacks.ModelCheckpoint):
            # This fit's files stay, with the worst score, until better ones take their place.
            own = [path for path in saver.best_k_models if path not in self._others_files]
            own = own if saver.save_top_k > 0 else []
            saver.best_k_models = dict.fromkeys(own, _worst(saver.mode))
            saver.kth_best_model_path = own[0] if own else ""
            saver.kth_value, saver.best_model_score = _worst(saver.mode), None

    def _remove_own_checkpoint(self, remove: Callable[[Any], None], path: Any) -> None:
        if str(path) not in self._others_files:
            remove(path)

    def _check_switches(self, weights: dict[str, Any]) -> None:
        """A layer that learnt and was then frozen must learn again, or it would stay untrained."""
        changed = []
        for name, parameter in self._trainer.lightning_module.named_parameters():
            if self._switches.get(parameter, parameter.requires_grad) != parameter.requires_grad:
                changed.append(name)
                now = sharding.whole(parameter.detach()).cpu()
                parameter.requires_grad |= not torch.equal(now, weights.get(name, now))
        if changed:
            _warn(
                f"`requires_grad` of {changed[0]} was changed during a round. `current_epoch` "
                "keeps counting across rounds, so later ones may not do the same. Use a "
                "BaseFinetuning callback, or count epochs from the module's `on_round_start`."
            )


class _View:
    """An object with some attributes replaced. Setting one of those changes only the view."""

    def __init__(self, target: Any, **replaced: Any) -> None:
        vars(self).update(replaced, _target=target)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._target, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            vars(self)[name] = value
        else:
            setattr(self._target, name, value)


def copy_weights(module: nn.Module) -> dict[str, Any]:
    """The module's whole state, on the CPU. Lazy layers that have not run yet have none."""
    return {
        name: sharding.whole(value.detach()).to("cpu", copy=True)
        if isinstance(value, Tensor)
        else copy.deepcopy(value)
        for name, value in module.state_dict().items()
        if not is_lazy(value)
    }


@contextmanager
def weights_in_place(module: nn.Module, weights: dict[str, Any] | None) -> Iterator[bool]:
    """Give the module other ``weights`` for a while, if there are any, and say so."""
    if not weights:
        yield False
        return
    state = {k: v for k, v in module.state_dict().items() if isinstance(weights.get(k), Tensor)}
    own = {name: sharding.local(value).to("cpu", copy=True) for name, value in state.items()}
    try:
        for name, value in state.items():
            value.copy_(sharding.sharded_like(value, weights[name]))
        yield True
    finally:
        for name, value in state.items():
            sharding.local(value).copy_(own[name])


def weights_checksum(module: nn.Module) -> list[float]:
    sharding.reshard(module)
    known = (parameter for parameter in module.parameters() if not is_lazy(parameter))
    return [float(sharding.whole(each.detach().sum()).nan_to_num()) for each in known]


def _restore_weights(module: LightningModule, weights: dict[str, Any]) -> None:
    state = module.state_dict()
    own = {
        name: sharding.sharded_like(state.get(name), value)
        if isinstance(value, Tensor)
        else copy.deepcopy(value)
        for name, value in weights.items()
    }
    if lost := module.load_state_dict(own, strict=False).unexpected_keys:
        _warn(
            f"The module no longer has {lost[0]}, so that part is not reset between rounds. "
            "Change its layers in `__init__` or `setup`, and not during training."
        )
    for loss in module.modules():
        if isinstance(loss, RobustLoss):
            loss.reset()


def _switches(module: nn.Module) -> dict[Any, bool]:
    """What freezing changes: which parameters learn, and which BatchNorm layers keep statistics."""
    layers = (layer for layer in module.modules() if hasattr(layer, "track_running_stats"))
    tracking: dict[Any, Any] = {layer: layer.track_running_stats for layer in layers}
    return tracking | {parameter: parameter.requires_grad for parameter in module.parameters()}


def _set_switches(switches: dict[Any, bool]) -> None:
    for part, value in switches.items():
        setattr(part, "requires_grad" if isinstance(part, Tensor) else "track_running_stats", value)


def _worst(mode: str) -> Tensor:
    return torch.tensor(torch.inf if mode == "min" else -torch.inf)


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=3)
