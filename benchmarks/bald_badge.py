"""`Bald` against baal's on 5,000 MNIST images, and `Badge` against scikit-activeml's."""

import contextlib
import copy
import io
import statistics
from functools import partial
from unittest.mock import patch

import numpy as np
import torch
from baal.active.heuristics import BALD
from baal.bayesian.caching_utils import MCCachingModule
from baal.bayesian.dropout import patch_module
from baal.modelwrapper import ModelWrapper, TrainingArgs
from scipy.stats import spearmanr
from torch import Tensor, nn
from torch.utils.data import TensorDataset

from al_lightning import ActiveDataModule, ActiveLearning
from al_lightning.job.pool_view import PoolView
from al_lightning.selectors import Badge, Bald, Pool, Random
from benchmarks import selection_speed
from benchmarks.convnets import Learner, batchbald_cnn, mnist, quiet_trainer, small_cnn
from benchmarks.harness import (
    Results,
    arguments,
    markdown_table,
    mean_and_error,
    median_seconds,
    one_thread,
    paired_gain,
    timed,
)

SIZE, PASSES, BATCH_SIZE = 5_000, 20, 128


def dropout_in_head() -> nn.Sequential:
    *body, head = small_cnn()
    return nn.Sequential(*body, nn.Dropout(), head)


class Tested(Learner):
    def round_metrics(self) -> dict[str, float]:
        x, y = (part[:4000] for part in mnist()[1].tensors)
        with torch.no_grad():
            right = self.eval()(x).argmax(dim=1) == y
        self.train()
        return {"accuracy": 100 * float(right.float().mean())}


def baal_scores(model: nn.Module, images: TensorDataset, *, caching: bool) -> np.ndarray:
    """With ``caching``, baal's own way of not running unchanged layers again."""
    model = patch_module(copy.deepcopy(model))
    options = TrainingArgs(batch_size=BATCH_SIZE, workers=0, replicate_in_memory=not caching)
    wrapper = ModelWrapper(MCCachingModule(model) if caching else model, options)
    return BALD().get_uncertainties(wrapper.predict_on_dataset(images, PASSES, verbose=False))


class BaalBald:
    def __init__(self, model: nn.Module, images: TensorDataset) -> None:
        self._scores = partial(baal_scores, model, images, caching=True)

    def select(self, pool: Pool, count: int, *, generator: torch.Generator | None = None) -> Tensor:
        if len(pool.labeled) == 0:
            return Random().select(pool, count, generator=generator)
        return pool.unlabeled[torch.from_numpy(self._scores())[pool.unlabeled].topk(count).indices]


def first_images(size: int) -> TensorDataset:
    return TensorDataset(*(part[:size] for part in mnist()[0].tensors))


def fit(layers: nn.Sequential, images: TensorDataset, selection: ActiveLearning) -> None:
    data = ActiveDataModule(images, batch_size=32, query_batch_size=BATCH_SIZE)
    model = Tested(layers, nn.CrossEntropyLoss(), 2e-3)
    quiet_trainer(selection, "cpu", 120).fit(model, datamodule=data)


def accuracy(peer: bool, seed: int) -> dict[str, list[float]]:
    torch.manual_seed(seed)
    layers, images = dropout_in_head(), first_images(SIZE)
    selector = BaalBald(layers, images) if peer else Bald(dropout_passes=PASSES)
    fit(layers, images, selection := ActiveLearning(selector, budget=250, query_size=50, seed=seed))
    return {"accuracy": [record.metrics["accuracy"] for record in selection.history]}


def bald_speed(layers: nn.Sequential, images: TensorDataset) -> list[str]:
    """Our pass over the pool after one round, and baal's with the same weights."""
    for_selection, row = PoolView.for_selection, []

    def compared(view: PoolView, count: int) -> object:
        result, ours = timed(lambda: for_selection(view, count))
        if view.trained_on:
            (first, plain), (second, cached) = (
                timed(partial(baal_scores, layers, images, caching=on)) for on in (False, True)
            )
            row.extend([f"{ours:.2f}", f"{plain / ours:.1f}", f"{cached / ours:.1f}"])
            for scores in (result[0].disagreement[:, 0], second):
                row.append(f"{spearmanr(scores, first).statistic:.3f}")
        return result

    with patch.object(PoolView, "for_selection", compared):
        selector = Bald(dropout_passes=PASSES)
        fit(layers, images, ActiveLearning(selector, budget=101, query_size=100, seed=0))
    return row


def badge_speed() -> str:
    case = selection_speed.Case()
    features, classes, logits = data = selection_speed.mixture(case)
    rows = torch.arange(case.labels)
    options = {"labeled": rows, "labels": classes[rows], "num_classes": case.classes}
    ours = median_seconds(
        lambda: Badge().select(Pool(features, logits=logits, **options), case.picks), 3
    )
    theirs = timed(selection_speed.peers(case, data)["Badge"])[1]
    return f"Badge takes {ours:.2f} s, and scikit-activeml's {theirs / ours:.1f} times as long."


def main() -> None:
    args = arguments(__doc__, results="bald", seeds=range(5)).parse_args()
    one_thread()
    torch.set_flush_denormal(True)
    results = Results(args.results, redo=args.redo)
    with contextlib.redirect_stdout(io.StringIO()):
        torch.manual_seed(0)
        rows = [
            ["In the head", *bald_speed(dropout_in_head(), first_images(SIZE))],
            ["After each layer", *bald_speed(batchbald_cnn(), first_images(SIZE // 10))],
        ]
        ours, theirs = (
            [
                statistics.fmean(results.run(accuracy, peer=p, seed=s)["accuracy"])
                for s in args.seeds
            ]
            for p in (False, True)
        )
    header = ["Dropout", "Our seconds", "baal, times that", "With its cache"]
    print(markdown_table([*header, "Rank correlation with baal", "Of baal with itself"], rows))
    print(f"Accuracy is {mean_and_error(ours)}, {paired_gain(ours, theirs)} against baal's.")
    print(badge_speed())


if __name__ == "__main__":
    main()
