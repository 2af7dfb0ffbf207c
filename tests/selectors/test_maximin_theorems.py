"""The claims of Karzand and Nowak (arXiv 1905.12782), under the paper's numbers."""

import math
from functools import partial

import numpy as np
import pytest
import torch

from al_lightning.interpolation.kernel import KernelInterpolant, LaplaceKernel
from al_lightning.selectors import KernelMaxiMin, Pool, Random, ReLUMaxiMin

pytestmark = pytest.mark.usefixtures("shared_fits")
both_scores = pytest.mark.parametrize("score", ["norm", "data"])
LINE = torch.arange(2001, dtype=torch.float64)[:, None] / 2000


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def kernel(score, bandwidth, **options):
    return KernelMaxiMin(score=score, bandwidth=bandwidth, normalize=False, **options)


def on_the_line(labels):
    return Pool(LINE, labeled=list(labels), labels=list(labels.values()), num_classes=2)


def in_the_plane(points, labels, others):
    features = torch.cat([torch.tensor(points).float(), others])
    return Pool(features, labeled=range(len(points)), labels=labels, num_classes=2)


def grid(xs, ys):
    return torch.cartesian_prod(torch.linspace(*xs), torch.linspace(*ys))


def first_pick(selector, pool):
    return pool.features[selector.select(pool, 1, generator=seeded())][0].tolist()


def interpolant(bandwidth, points, labels):
    return KernelInterpolant(LaplaceKernel(bandwidth), points, labels, num_classes=2, ridge=0)


@both_scores
def test_theorems_2_and_3_peak_between_opposite_labels_and_vanish_between_equal_ones(score):
    rng = np.random.default_rng(0)
    for _ in range(20):
        rows = np.sort(4 * rng.choice(501, 6, replace=False))
        labels = rng.integers(2, size=6)
        scores = ReLUMaxiMin(score=score).scores(on_the_line(dict(zip(rows, labels, strict=True))))
        for left, right, differ in zip(rows[:-1], rows[1:], np.diff(labels), strict=True):
            between = scores[left + 1 : right]
            if differ:
                assert left + 1 + between.argmax() == (left + right) // 2
                assert between.min() > 0
            else:
                assert (between == 0).all()


def test_theorems_2_and_3_have_the_values_of_their_proofs():
    pool = on_the_line({0: 1, 2000: 0})
    norm, data = (ReLUMaxiMin(score=s).scores(pool)[[500, 1000]].tolist() for s in ("norm", "data"))
    assert norm == pytest.approx([4 / 3, 4], abs=1e-9)
    assert data == pytest.approx([1 / 12, 1 / 3], abs=1e-3)


@pytest.mark.parametrize(("score", "row"), [("norm", 100), ("data", 1500)])
def test_theorems_2_and_3_prefer_the_narrow_and_the_wide_pair(score, row):
    pool = on_the_line({0: 1, 200: 0, 1000: 0, 2000: 1})
    assert ReLUMaxiMin(score=score).select(pool, 1).tolist() == [row]


def finds_thresholds(selector, predict, k, size, seed, spare=0):
    """Whether k (log₂ N + 2) + ``spare`` labels, the two ends among them, classify all N points."""
    x = torch.linspace(0, 1, size, dtype=torch.float64)
    jitter = (torch.rand(k, generator=seeded(seed), dtype=x.dtype) - 0.5) / 2
    y = torch.searchsorted((torch.arange(1, k + 1) + jitter) / (k + 1), x) % 2
    rows, generator = torch.tensor([0, size - 1]), seeded(seed)
    while len(rows) <= k * (math.log2(size) + 2) + spare:
        if torch.equal(predict(x, rows.sort().values, y), y):
            return True
        pool = Pool(x[:, None], labeled=rows, labels=y[rows], num_classes=2)
        rows = torch.cat([rows, selector.select(pool, 1, generator=generator)])
    return False


def by_spline(x, rows, y):
    return torch.from_numpy(np.interp(x.numpy(), x[rows].numpy(), y[rows].numpy()) > 0.5).long()


def by_kernel(x, rows, y, bandwidth=0.1):
    return interpolant(bandwidth, x[rows, None], y[rows])(x[:, None]).argmax(dim=1)


@both_scores
@pytest.mark.parametrize(("k", "size"), [(4, 1000), (8, 1000), (2, 8000)])
def test_corollary_1_the_relu_head_finds_k_thresholds_in_k_log_n_labels(score, k, size):
    selector = ReLUMaxiMin(score=score)
    assert all(finds_thresholds(selector, by_spline, k, size, seed) for seed in range(3))


@both_scores
@pytest.mark.parametrize(("k", "size", "h"), [(8, 250, 0.1), (4, 1000, 0.1), (2, 1000, 1.0)])
def test_corollary_2_the_kernel_finds_k_thresholds_in_k_log_n_labels(score, k, size, h):
    selector, predict = kernel(score, h), partial(by_kernel, bandwidth=h)
    assert all(finds_thresholds(selector, predict, k, size, seed) for seed in range(2))


def test_data_spends_more_labels_on_pieces_much_wider_than_the_bandwidth():
    assert finds_thresholds(kernel("norm", 0.1), by_kernel, 2, 1000, 0)
    assert not finds_thresholds(kernel("data", 0.1), by_kernel, 2, 1000, 0)
    assert finds_thresholds(kernel("data", 0.1), by_kernel, 2, 1000, 0, spare=1 / 0.1)


@pytest.mark.parametrize("predict", [by_spline, by_kernel])
def test_random_labels_miss_that_bound(predict):
    assert not any(finds_thresholds(Random(), predict, 4, 1000, seed) for seed in range(3))


def test_proposition_1_the_easiest_label_is_the_predicted_one():
    points, labels = torch.randn(30, 2, generator=seeded()).double(), torch.arange(10) % 2
    predicted = interpolant(1.0, points[:10], labels)(points).argmax(dim=1)
    pool = Pool(points, labeled=range(10), labels=labels, num_classes=2)
    scores = kernel("norm", 1.0, ridge=0).scores(pool)
    for u in range(10, 30):
        known = points[[*range(10), u]]
        fits = [interpolant(1.0, known, torch.tensor([*labels, label])) for label in (0, 1)]
        least, easiest = torch.stack([f.squared_norm for f in fits]).min(dim=0)
        assert easiest == predicted[u]
        assert float(scores[u]) == pytest.approx(math.sqrt(least))


@pytest.mark.parametrize("bandwidth", [0.05, 0.3, 2.0])
def test_proposition_2_ranks_the_midpoints(bandwidth):
    rows = [0, 100, 400, 1000, 1200]
    pool = on_the_line(dict(zip(rows, [1, 0, 1, 1, 1], strict=True)))
    scores = kernel("norm", bandwidth, ridge=0).scores(pool)
    middles = [50, 250, 700, 1100]  # opposite and narrow, opposite and wide, equal and wide, ...
    for left, middle, right in zip(rows[:-1], middles, rows[1:], strict=True):
        assert left + scores[left:right].argmax() == middle
    assert (scores[middles].diff() < 0).all()


def test_proposition_3_the_best_score_is_where_the_interpolant_is_zero():
    pool = on_the_line({0: 1, 700: 1, 2000: 0})
    f = interpolant(0.1, LINE[pool.labeled], pool.labels)(LINE)[:, 0]
    assert kernel("norm", 0.1).scores(pool).argmax() == f.abs().argmin()


def balls(radii, gap, p, seed):
    """Points spread evenly over ℓp discs that are at least ``gap`` apart, and the disc of each."""
    square = 2 * torch.rand(int(40 * len(radii)), 2, generator=seeded(seed)).double() - 1
    centres = grid((0, 3, 4), (0, 3, 4)) * (gap + 2 * max(radii))
    discs = [max(radii) * square[square.norm(p, dim=1) * max(radii) <= r] for r in radii]
    sizes = torch.tensor([len(disc) for disc in discs])
    disc = torch.arange(len(radii)).repeat_interleave(sizes)
    return torch.cat(discs) + centres[disc], disc


@pytest.mark.parametrize("seed", range(3))
def test_theorem_4_the_first_label_is_in_the_largest_cluster(seed):
    radii = [0.3, 0.4, 0.5, 0.35]  # at most h / 2
    points, disc = balls(radii, 1.01 * (math.log(4) - math.log(1 - 0.8**2)) / 2, 2, seed)
    pick = kernel("data", 1.0).select(Pool(points, num_classes=2), 1, generator=seeded(seed))
    assert disc[pick] == 2


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("batch", [1, 6])
def test_theorem_5_every_cluster_gets_one_label_first(p, batch):
    points, disc = balls([0.033] * 6, 12 * 0.1 * math.log(12), p, 0)
    rows, generator = disc[:0], seeded()
    while len(rows) < 6:
        pool = Pool(points, labeled=rows, labels=disc[rows] % 2, num_classes=2)
        rows = torch.cat([rows, kernel("data", 0.1, p=p).select(pool, batch, generator=generator)])
    assert sorted(disc[rows].tolist()) == list(range(6))


@both_scores
def test_the_trained_network_bisects_too(score):
    # A second, constant feature keeps the spline out of it.
    ends = [[-2, 0], [-1, 0], [1, 0], [2, 0]]
    pool = in_the_plane(ends, [1, 1, 0, 0], grid((-0.8, 0.8, 9), (0, 0, 1)))
    selector = ReLUMaxiMin(score=score, normalize=False)
    assert first_pick(selector, pool) == pytest.approx([0, 0], abs=1e-6)


def mirrored_pairs():
    points = [[-0.25, 0.6], [-0.8, -0.6], [0.25, 0.6], [0.8, -0.6]]
    return in_the_plane(points, [0, 0, 1, 1], grid((-1, 1, 9), (-1, 1, 9)))


def test_figure_3_both_scores_pick_on_the_boundary_and_norm_nearer_the_close_pair():
    norm, data = (first_pick(kernel(score, 1.0), mirrored_pairs()) for score in ("norm", "data"))
    assert norm == [0, 0.5]
    assert data[0] == 0
    assert data[1] < 0.5


@both_scores
def test_figure_10_both_scores_pick_on_the_boundary_beside_the_close_pair(score):
    x, y = first_pick(ReLUMaxiMin(score=score, normalize=False), mirrored_pairs())
    assert x == 0
    assert y in (0.5, 0.75)


@both_scores
@pytest.mark.parametrize("head", ["kernel", "relu"])
def test_figures_4_and_11_only_data_goes_where_the_pool_is(head, score):
    few, many = grid((-0.1, 0.1, 3), (0.8, 0.8, 1)), grid((-0.4, 0.4, 9), (-0.7, -0.3, 5))
    points = [[0, 1], [0, 0.6], [0, 0], [0, -1]]
    pool = in_the_plane(points, [1, 0, 0, 1], torch.cat([few, many]))
    selector = kernel(score, 1.0) if head == "kernel" else ReLUMaxiMin(score=score, normalize=False)
    x, y = first_pick(selector, pool)
    if score == "norm":
        assert [x, y] == pytest.approx([0, 0.8], abs=1e-6)
    else:
        assert y < 0
