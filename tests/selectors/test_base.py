"""How any selector is run: its scores, its limits and its precision."""

import contextlib
from types import SimpleNamespace

import pytest
import torch
from torch.overrides import TorchFunctionMode

from al_lightning.selectors import KernelMaxiMin, Margin, Picks, Pool, ReLUMaxiMin, RobustActive
from al_lightning.selectors.base import full_precision, scored_picks

LOGITS = torch.tensor([[9.0, 0], [0, 9], [2, 0], [0, 0], [1, 0]])
POOL = Pool(LOGITS, labeled=[0, 1], labels=[0, 1], num_classes=2, logits=LOGITS)
backends = torch.backends
HAS_NEW_API = hasattr(backends, "fp32_precision")


class Reversed(Margin):
    def select(self, pool, count, *, generator=None):
        return super().select(pool, count, generator=generator).flip(0)


class Rescored(Reversed):
    def select_with_scores(self, pool, count, *, generator=None):
        return Picks([2, 4], [7.0, 6.0])


class Proxy:
    def __getattr__(self, name):
        return getattr(Margin(), name)


def patched():
    selector = Margin()
    selector.select = lambda pool, count, generator: [4, 2]
    return selector


@pytest.mark.parametrize(
    ("selector", "rows", "scores"),
    [
        (Margin(), [3, 4], [1.0, 0.5379]),
        (Proxy(), [3, 4], [1.0, 0.5379]),
        (Reversed(), [4, 3], [torch.nan] * 2),
        (Rescored(), [2, 4], [7.0, 6.0]),
        (patched(), [4, 2], [torch.nan] * 2),
        (SimpleNamespace(select_with_scores=Rescored().select_with_scores), [2, 4], [7.0, 6.0]),
    ],
    ids=["ours", "proxy", "select", "both", "instance", "scores only"],
)
def test_the_method_that_was_defined_last_makes_the_picks(selector, rows, scores):
    picks = scored_picks(selector, POOL, 2, None)
    assert picks.rows.tolist() == rows
    assert picks.scores.tolist() == pytest.approx(scores, abs=1e-4, nan_ok=True)


def test_a_users_selector_may_use_autograd():
    def select(pool, count, generator):
        x = pool.features[:, 0].clone().requires_grad_()
        return torch.autograd.grad(x.square().sum(), x)[0].topk(3).indices[1:]

    assert scored_picks(SimpleNamespace(select=select), POOL, 2, None).rows.tolist() == [2, 4]


@pytest.mark.parametrize(
    ("selector", "labels", "query_size", "pool_size", "message"),
    [
        (KernelMaxiMin(score="norm"), 10_001, 100, 20_000, "up to 10,000 labels.*got 10,001"),
        (KernelMaxiMin(score="data"), 30_000, 100, 20_000, "up to 10,000 labels.*got 20,000"),
        (KernelMaxiMin(score="norm"), 11_000, 100, 10_000, None),
        (KernelMaxiMin(), 11_000, 100, 20_000, None),
        (ReLUMaxiMin(score="norm"), 30_000, 10_001, 50_000, "up to 10,000 labels.*got 10,001"),
        (ReLUMaxiMin(score="norm"), 30_000, 10_000, 50_000, None),
        (RobustActive(), 1000, 501, 2000, "at most 500 examples at a time, got 501"),
        (RobustActive(), 500, 501, 2000, None),
        (RobustActive(), 1000, 600, 600, None),
        (Margin(), 10**9, 10**9, 10**9, None),
    ],
    ids=str,
)
def test_limits_are_known_before_the_run(selector, labels, query_size, pool_size, message):
    with pytest.raises(ValueError, match=message) if message else contextlib.nullcontext():
        selector.check_limits(labels=labels, query_size=query_size, pool_size=pool_size)


def test_the_relu_head_outlasts_more_labels_of_one_class_than_the_papers_scores_take():
    features = torch.randn(10_010, 3, generator=torch.Generator().manual_seed(0))
    pool = Pool(features, labeled=range(10_000), labels=[0] * 10_000, num_classes=2)
    assert ReLUMaxiMin(score="norm").select(pool, 2).min() >= 10_000


# Precision


def new_settings():
    if not HAS_NEW_API:
        return ()
    return backends, backends.cudnn, backends.cuda.matmul, backends.mkldnn.matmul


def old_setting():
    with contextlib.suppress(RuntimeError):  # torch's answer once the newer API disagrees
        return torch.get_float32_matmul_precision()


def readings():
    return old_setting(), *(each.fp32_precision for each in new_settings())


def reset():
    torch.set_float32_matmul_precision("highest")
    for each in new_settings():
        each.fp32_precision = "none"


def readings_as_parents_change():
    """These tell a setting that was made from one that is inherited."""
    seen = [readings()]
    for parent in new_settings()[:2]:
        for value in ("ieee", "tf32"):
            parent.fp32_precision = value
            seen.append(readings())
    return seen


def new_api(**values):
    def apply():
        if not HAS_NEW_API:
            pytest.skip("fp32_precision came with torch 2.9")
        settings = dict(zip(["generic", "cudnn", "cuda", "cpu"], new_settings(), strict=True))
        for name, value in values.items():
            settings[name].fp32_precision = value

    return apply


WAYS = {
    "default": lambda: None,
    "high": lambda: torch.set_float32_matmul_precision("high"),
    "medium": lambda: torch.set_float32_matmul_precision("medium"),
    "allow_tf32": lambda: setattr(backends.cuda.matmul, "allow_tf32", True),
    "generic": new_api(generic="tf32"),
    "all of cuda": new_api(cudnn="tf32"),
    "cuda": new_api(cuda="tf32"),
    "cpu": new_api(cpu="bf16"),
    "parent and child": new_api(generic="tf32", cuda="tf32"),
    "mixed": lambda: (torch.set_float32_matmul_precision("high"), new_api(cpu="bf16")()),
}


@pytest.fixture
def _default_precision_after():
    yield
    reset()


@pytest.mark.usefixtures("_default_precision_after")
@pytest.mark.parametrize("way", WAYS)
def test_reduced_precision_is_off_inside_and_restored_exactly_after_an_error(way):
    reset()
    WAYS[way]()
    expected = readings_as_parents_change()
    reset()
    WAYS[way]()
    with contextlib.suppress(KeyError), full_precision(torch.device("cpu")):
        assert old_setting() == "highest"
        assert not backends.cuda.matmul.allow_tf32
        assert set(readings()[3:]) <= {"ieee", "none"}
        raise KeyError
    assert readings_as_parents_change() == expected


class PrecisionOfProducts(TorchFunctionMode):
    def __init__(self):
        self.seen = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if "mm" in function.__name__ or "matmul" in function.__name__:
            self.seen.add((old_setting(), torch.is_autocast_enabled("cpu")))
        return function(*args, **kwargs or {})


@pytest.mark.usefixtures("_default_precision_after", "short_fits")
@pytest.mark.parametrize(
    "call",
    [
        lambda: KernelMaxiMin().select(POOL, 2),
        lambda: KernelMaxiMin().scores(POOL),
        lambda: ReLUMaxiMin().scores(POOL),
        lambda: scored_picks(
            SimpleNamespace(select=lambda *_, **__: (LOGITS @ LOGITS.T).argmax(0)), POOL, 5, None
        ),
    ],
    ids=["select", "kernel scores", "relu scores", "a user's selector"],
)
def test_every_product_is_in_full_precision(call):
    torch.set_float32_matmul_precision("medium")
    with torch.autocast("cpu"), PrecisionOfProducts() as products:
        call()
    assert products.seen == {("highest", False)}
    assert torch.get_float32_matmul_precision() == "medium"
