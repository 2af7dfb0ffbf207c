"""Time `KernelMaxiMin` against scikit-activeml, and as each size grows."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from al_lightning.selectors import KernelMaxiMin, Pool
from benchmarks.harness import arguments, markdown_table, median_seconds, one_thread, timed

_PRODUCTS = (torch.ops.aten.mm, torch.ops.aten.addmm, torch.ops.aten.addmm_)


class Case(NamedTuple):
    size: int = 60_000
    dimensions: int = 128
    classes: int = 10
    labels: int = 1_000
    picks: int = 100


CASES = {
    "base": Case(),
    "pool of 1,000,000": Case(size=1_000_000),
    "10,000 labels": Case(labels=10_000),
    "1,000 picks": Case(picks=1_000),
    "no labels": Case(labels=0),
    "2,048 features, 1,000 classes": Case(dimensions=2_048, classes=1_000),
}


def mixture(case: Case, device: str = "cpu") -> tuple[Tensor, Tensor, Tensor]:
    """Features, classes and logits of overlapping Gaussians, built with no large temporary."""
    torch.manual_seed(0)
    centres = torch.randn(case.classes, case.dimensions) * (6 / case.dimensions) ** 0.5
    features = torch.randn(case.size, case.dimensions)
    classes = torch.randint(case.classes, (case.size,))
    for block, which in zip(features.split(1024), classes.split(1024), strict=True):
        block += centres[which]
    return features.to(device), classes.to(device), (features @ centres.T).to(device)


def select(case: Case, data: tuple[Tensor, Tensor, Tensor], score: str = "damped") -> Tensor:
    """Build the pool, with its check that every number is finite, and pick from it."""
    features, classes, logits = data
    rows = torch.arange(case.labels, device=features.device)
    pool = Pool(
        features, labeled=rows, labels=classes[rows], num_classes=case.classes, logits=logits
    )
    generator = torch.Generator(features.device).manual_seed(0)
    return KernelMaxiMin(score=score).select(pool, case.picks, generator=generator)


def peers(case: Case, data: tuple[Tensor, Tensor, Tensor]) -> dict[str, Callable[[], object]]:
    """scikit-activeml's queries, with the classifier fitted beforehand."""
    from skactiveml.classifier import SklearnClassifier
    from skactiveml.pool import Badge, CoreSet
    from sklearn.linear_model import LogisticRegression

    x, y = data[0].cpu().numpy(), data[1].cpu().numpy().astype(float)
    y[case.labels :] = np.nan
    model = SklearnClassifier(LogisticRegression(), classes=np.arange(case.classes)).fit(x, y)
    return {
        "Badge": partial(
            Badge(random_state=0).query, x, y, model, fit_clf=False, batch_size=case.picks
        ),
        "CoreSet": partial(CoreSet(random_state=0).query, x, y, batch_size=case.picks),
    }


class Products(TorchDispatchMode):
    """Counts the operations in matrix-matrix products, and the time that they take."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self.device, self.operations, self.seconds = device, 0, 0.0

    def __torch_dispatch__(
        self, func: Any, types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        job = partial(func, *args, **kwargs or {})
        if func.overloadpacket not in _PRODUCTS or len(args[-2]) == 1:
            return job()
        self.operations += 2 * args[-2].numel() * args[-1].shape[1]
        result, seconds = timed(job, self.device)
        self.seconds += seconds
        return result


def main() -> None:
    parser = arguments(__doc__, cases=CASES)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-peers", action="store_true")
    args = parser.parse_args()
    one_thread()
    median = partial(median_seconds, repeats=args.repeats, device=args.device)
    data = mixture(CASES["base"], args.device)
    base = partial(select, CASES["base"], data)
    base()  # warms up
    rows = []
    for name, job in ({} if args.no_peers else peers(CASES["base"], data)).items():
        theirs, ours = timed(job)[1], median(base)
        rows.append([name, f"{theirs:.2f}", f"{ours:.2f}", f"{theirs / ours:.1f}"])
    print(markdown_table(["Peer", "Its seconds", "Our seconds", "Ratio"], rows), end="\n\n")

    square = torch.randn(2048, 2048, device=args.device)
    peak = 2 * 2048**3 / median(lambda: square @ square)
    rows = []
    for name in args.cases:
        case = CASES[name]
        job = partial(select, case, mixture(case, args.device))
        took, unit = median(job), median(base)
        with Products(args.device) as products:
            job()
        shares = (f"{products.operations / span / peak:.0%}" for span in (products.seconds, took))
        ratio = 1 if case == CASES["base"] else took / unit
        rows.append([name, f"{took:.2f}", f"{ratio:.1f}", *shares])
    header = ["Case", "Seconds", "Times the base", "Rate in products", "Rate overall"]
    print(markdown_table(header, rows))
    print(f"\nA 2048 × 2048 float32 product runs at {peak / 1e9:.0f} GFLOP/s.")


if __name__ == "__main__":
    main()
