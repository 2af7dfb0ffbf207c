import logging

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from al_lightning import MaxiMinSelection
from al_lightning.interpolation import relu
from al_lightning.interpolation.relu_tangent import TangentKernel
from al_lightning.selectors import Pool, ReLUMaxiMin
from al_lightning.selectors.maximin import relu_search
from al_lightning.selectors.maximin.relu_search import HeadSearch
from al_lightning.selectors.maximin.relu_space import HeadSpace
from al_lightning.selectors.maximin.uncertainty_weights import UncertaintyWeights
from tests.interpolation.rounding import last_bit_changed
from tests.kit import Run

all_scores = pytest.mark.parametrize("score", ["damped", "data", "norm"])
LINE = torch.arange(101, dtype=torch.float64)[:, None] / 100


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def clusters(size=60, dimensions=8, classes=3):
    labels = torch.arange(size) % classes
    centres = torch.randn(classes, dimensions, generator=seeded(1))
    return centres[labels] + 0.7 * torch.randn(size, dimensions, generator=seeded(2)), labels


def pool_of(features, labels, labeled=12, **options):
    options.setdefault("num_classes", max(2, int(labels.max()) + 1))
    return Pool(features, labeled=range(labeled), labels=labels[:labeled], **options)


def picks(pool, count, **options):
    """The selector's rows, checked to be distinct, unlabelled and as many as were asked for."""
    rows = ReLUMaxiMin(**options).select(pool, count, generator=seeded()).tolist()
    assert len(rows) == len(set(rows) & set(pool.unlabeled.tolist())) == count
    return rows


def fitted(pool):
    space = HeadSpace(pool, normalize=True, generator=seeded())
    base = relu.fit(space.fitted, space.targets, width=256, schedule=relu.USUAL, generator=seeded())
    return space, base


def forbidden(*args, **kwargs):
    raise AssertionError("the head was refitted")


@pytest.fixture(scope="module")
def head():
    features, labels = clusters(40)
    logits = torch.randn(40, 3, generator=seeded(3))
    return fitted(pool_of(features.double(), labels, logits=logits.double()))


def dense_batch(space, base, score, rows, count, measured=None):
    """Greedy picks among ``rows``, with all of C in memory and rewritten after each pick."""
    pool = space.pool
    points = space.points(pool.unlabeled)
    sites = TangentKernel(base.heads, space.labeled, unit=score == "damped").sites(points)
    c = sites.covariance(sites)
    first = c.diagonal().clone()
    miss = torch.cdist(base.heads(points)[0], space.codes).amin(dim=1)
    g, w = (each[pool.unlabeled] for each in UncertaintyWeights.of(pool))

    def screen(c):
        if score == "norm":
            return miss**2 * c.diagonal() / first**2
        if score == "data":
            return miss**2 * c.square().mean(dim=1) / first**2
        return g * (c.square() @ (g * w) - g * w * c.diagonal() ** 2) / c.diagonal()

    slots = (rows - len(pool.labeled)).tolist()
    factor = torch.ones(len(slots)) if measured is None else measured / screen(c)[slots]
    batch = {}
    for _ in range(count):
        values = dict(zip(slots, (factor * screen(c)[slots]).tolist(), strict=True))
        pick = max(values.keys() - batch.keys(), key=values.get)
        batch[pick] = values[pick]
        c = c - c[pick].outer(c[pick]) / c[pick, pick]
    return pool.unlabeled[list(batch)], torch.tensor(list(batch.values()), dtype=c.dtype)


@all_scores
def test_the_screen_and_its_batch_equal_the_dense_formulas(head, score):
    search = HeadSearch(*head, score, seeded())
    rows, values = dense_batch(*head, score, head[0].pool.unlabeled, 8)
    assert_close(tuple(search.pick(8, refit=False)), (rows, values))
    assert_close(search.screen_scores(rows[:1]), values[:1])


@all_scores
def test_a_refitted_batch_reranks_a_shortlist_three_times_its_size(head, score):
    search = HeadSearch(*head, score, seeded())
    shortlist, _ = dense_batch(*head, score, head[0].pool.unlabeled, 9)
    expected = dense_batch(*head, score, shortlist, 3, search.refit_scores(shortlist))
    assert_close(tuple(search.pick(3, refit=True)), expected)


def test_refit_scores_follow_equations_4_to_8_over_every_label(head):
    space, base = head
    rows, points = space.pool.unlabeled[:4], space.points(space.pool.unlabeled)
    g, w = (each[space.pool.unlabeled] for each in UncertaintyWeights.of(space.pool))
    control, expected = relu.control(base), []
    for u in range(4):
        (fits,) = relu.refits(base, points[u].expand(3, -1), space.codes, stack=3)
        least, easiest = fits.norm().min(dim=0)
        change = (fits.heads(points)[easiest] - control.heads(points)[0]).square().sum(dim=1)
        damped = g[u] * ((g * w) @ change - g[u] * w[u] * change[u])
        expected.append(
            torch.stack([(least - control.norm()[0]) / space.scale, change.mean(), damped])
        )
    for score, values in zip(["norm", "data", "damped"], torch.stack(expected).T, strict=True):
        assert_close(HeadSearch(space, base, score, seeded()).refit_scores(rows), values)


@all_scores
def test_a_score_does_not_depend_on_what_is_refitted_with_it(head, score):
    search, rows = HeadSearch(*head, score, seeded()), head[0].pool.unlabeled[:7]
    together = search.refit_scores(rows)
    assert_close(search.refit_scores(rows.flip(0)).flip(0), together)
    assert_close(search.refit_scores(rows[2:3]), together[2:3])


@all_scores
def test_scores_and_picks_do_not_depend_on_the_last_bit_of_the_features(shared_fits, score):
    features, labels = clusters(24)
    first, second = (
        ReLUMaxiMin(score=score).select_with_scores(pool_of(x, labels), 4, generator=seeded())
        for x in (features, last_bit_changed(features))
    )
    assert_close(first, second, rtol=2e-3, atol=0)


def test_the_last_rows_of_a_pool_are_refitted_though_nothing_is_left_for_them_to_change(head):
    search, rows = HeadSearch(*head, "damped", seeded()), head[0].pool.unlabeled
    search._weights[1:] = 0  # so the one row that counts scores 0, as do all once it is picked
    assert sorted(search._shortlist(rows, len(rows)).tolist()) == rows.tolist()


@pytest.mark.parametrize("refit", [True, False])
def test_the_first_pick_has_the_best_score(shared_fits, refit):
    pool = pool_of(*clusters(24))
    scores = ReLUMaxiMin(refit=refit).scores(pool, generator=seeded())
    assert scores[:12].isneginf().all()
    assert (scores[12:] > 0).all()
    assert picks(pool, 4, refit=refit)[0] == scores.argmax()


def test_damped_goes_where_the_network_is_unsure(short_fits):
    features, labels = clusters()
    for unsure in range(3):
        logits = 10.0 * torch.eye(3)[labels] * (labels != unsure)[:, None]
        rows = picks(pool_of(features, labels, logits=logits), 5, refit=False)
        assert (labels[rows] == unsure).all()


@pytest.mark.parametrize(("dimensions", "classes"), [(8, 3), (1, 2)], ids=["head", "spline"])
def test_an_overconfident_network_gives_the_same_scores(short_fits, dimensions, classes):
    features, labels = clusters(60, dimensions, classes)
    logits, selector = torch.randn(60, classes, generator=seeded()), ReLUMaxiMin(refit=False)
    mild, hot = (selector.scores(pool_of(features, labels, logits=t * logits)) for t in (1, 64))
    assert mild.max() > 0
    assert_close(hot, mild)


def test_a_generator_repeats_the_picks_under_inference_mode_and_autocast():
    pool, state = pool_of(*clusters()), torch.get_rng_state()
    expected = picks(pool, 3)
    with torch.inference_mode(), torch.autocast("cpu"):
        assert picks(pool_of(*clusters()), 3) == expected
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(pool.features, clusters()[0])


@pytest.mark.parametrize("normalize", [True, False])
def test_the_unit_of_the_features_does_not_matter(short_fits, normalize):
    features, labels = clusters()
    batches = [
        picks(pool_of(features * unit, labels), 5, normalize=normalize, refit=False)
        for unit in (1, 2.0**-100, 2.0**100)
    ]
    assert batches[0] == batches[1] == batches[2]


def test_wide_features_are_projected_on_their_principal_axes():
    spread = torch.cat([torch.linspace(3, 1, 64), torch.full((236,), 0.05)])
    features = torch.randn(400, 300, generator=seeded()) * spread + 5
    space = HeadSpace(pool_of(features, torch.arange(400) % 2), normalize=False, generator=seeded())
    points, centred = space.points(torch.arange(400)), features - features.mean(dim=0)
    assert float(points.square().sum(dim=1).mean()) == pytest.approx(1, abs=1e-4)
    expected = torch.linalg.svdvals(centred)[:64]
    assert_close(torch.linalg.svdvals(points * space.scale), expected, rtol=1e-3, atol=0)


def test_it_works_through_the_callback(short_fits):
    run = Run(selection=MaxiMinSelection(budget=12, query_size=6, head="relu", seed=0)).fit()
    assert run.counts == [6, 12]
    assert len(set(run.data.labeled_indices)) == 12


@pytest.mark.gpu
@all_scores
def test_a_gpu_gives_the_scores_of_the_cpu(score):
    features, labels = clusters(30)
    on_cpu, on_gpu = (pool_of(features.double().to(d), labels) for d in ("cpu", "cuda"))
    selector = ReLUMaxiMin(score=score)
    expected, scores = selector.scores(on_cpu)[12:], selector.scores(on_gpu)[12:]
    assert_close(scores, expected.cuda(), rtol=0.2, atol=0.05 * float(expected.max()))
    rows = selector.select(on_gpu, 5, generator=torch.Generator("cuda").manual_seed(0))
    assert rows.is_cuda
    assert len(rows.unique()) == 5


# On a line


def test_a_line_starts_with_its_ends_and_then_fills_the_widest_gaps():
    assert picks(Pool(LINE, num_classes=2), 3, score="norm") == [0, 100, 50]


@all_scores
def test_a_batch_on_a_line_visits_every_boundary(score):
    pool = Pool(LINE, labeled=[0, 30, 64, 100], labels=[0, 1, 0, 1], num_classes=2)
    assert sorted(picks(pool, 3, score=score)) == [15, 47, 82]


# Fallbacks


@pytest.mark.parametrize(
    ("labeled", "message"), [(0, "Nothing is labelled"), (5, "Only one class is labelled")]
)
@all_scores
def test_without_two_classes_the_kernel_picks_and_says_so(score, labeled, message, caplog):
    centre = torch.arange(60) // 20
    features = torch.eye(3)[centre] + 0.01 * torch.randn(60, 3, generator=seeded())
    pool = pool_of(features, centre, labeled)
    assert {1, 2} <= set(centre[picks(pool, 3, score=score)].tolist())
    assert f"{message} so far, so ReLUMaxiMin leaves this round to KernelMaxiMin" in caplog.text
    assert ReLUMaxiMin(score=score).scores(pool)[labeled:].isfinite().all()


def test_a_failed_fit_is_retried_then_warned_of_and_not_refitted(monkeypatch):
    schedules, fit = [], relu.fit

    def noting_fit(*args, schedule, **options):
        schedules.append(schedule)
        return fit(*args, schedule=schedule, **options)

    monkeypatch.setattr(relu, "fit", noting_fit)
    monkeypatch.setattr(relu, "refits", forbidden)
    with pytest.warns(RuntimeWarning, match="failed to interpolate.*Raise `width`"):
        picks(pool_of(*clusters()), 5, width=1)
    assert schedules == [relu.USUAL, relu.STIFF]


@pytest.mark.parametrize(
    ("labeled", "count", "message"),
    [(501, 5, "at most 500 labels and has 501"), (12, 600, "at most 512 picks and has 600")],
)
def test_too_much_to_refit_is_logged(short_fits, monkeypatch, caplog, labeled, count, message):
    monkeypatch.setattr(relu, "refits", forbidden)
    pool = pool_of(*clusters(700), labeled)
    quiet = picks(pool, count, refit=False)
    assert not caplog.records
    assert picks(pool, count) == quiet
    assert [record.levelno for record in caplog.records] == [logging.WARNING]
    assert message in caplog.text


def test_a_batch_that_outlasts_the_scores_is_filled_with_the_farthest_points(short_fits):
    # One neuron's tangent kernel has a rank of at most 11, which 20 picks use up.
    selector, pool = ReLUMaxiMin(width=1, refit=False), pool_of(*clusters(), 3)
    rows, scores = selector.select_with_scores(pool, 20, generator=seeded())
    found = int((scores > 0).sum())
    assert 0 < found < 20
    points = HeadSpace(pool, normalize=True, generator=seeded()).points(torch.arange(60))
    for turn in range(found, 20):
        known = points[torch.cat([pool.labeled, rows[:turn]])]
        assert rows[turn] == torch.cdist(points, known).amin(dim=1).argmax()


# Bad input


def test_a_conflicting_copy_is_merged_and_barely_moves_the_norm():
    features, labels = clusters(60, 16, 4)
    _, clean = fitted(pool_of(features, labels, 60))
    features, labels = torch.cat([features[:1], features]), torch.cat([labels[1:2], labels])
    space, merged = fitted(pool_of(features, labels, 61))
    copy = (space.fitted - space.points(torch.tensor([0]))).norm(dim=1) < 1e-4
    assert_close(space.targets[copy], space.codes[:2].mean(dim=0, keepdim=True))
    assert merged.worst_residual() < 0.05
    assert float(merged.norm()) == pytest.approx(float(clean.norm()), rel=0.25)


@pytest.mark.filterwarnings("error")
@all_scores
def test_conflicting_copies_give_valid_picks_and_are_not_asked_for_again(shared_fits, score):
    features, labels = clusters(30)
    features[[1, 2, 20]] = features[0].clone()
    pool = pool_of(features, labels)
    assert 20 not in picks(pool, 2, score=score)
    assert ReLUMaxiMin(score=score, refit=False).scores(pool)[20] == 0


@pytest.mark.parametrize("noise", [0, 1e-6], ids=["copies", "near-copies"])
@pytest.mark.parametrize(("score", "refit"), [("damped", True), ("data", False), ("norm", False)])
def test_a_pool_that_holds_everything_twice_gives_no_pair(shared_fits, score, refit, noise):
    features, labels = clusters(50)
    twice = torch.cat([features, features + noise * torch.randn(50, 8, generator=seeded())])
    rows = torch.tensor(picks(pool_of(twice, labels), 10, score=score, refit=refit)) % 50
    assert len(rows.unique()) == 10
    assert rows.min() >= 12


@all_scores
def test_a_pool_of_nothing_but_copies_of_the_labels_still_gives_picks(short_fits, score):
    features, labels = clusters(6)
    assert min(picks(pool_of(features.repeat(3, 1), labels, 6), 8, score=score)) >= 6


@all_scores
@pytest.mark.parametrize("value", [0.0, 3.0])
@pytest.mark.parametrize(("dimensions", "classes"), [(1, 2), (1, 3), (2, 2), (8, 3), (100, 3)])
def test_constant_features_give_valid_picks(score, value, dimensions, classes, caplog):
    pool = pool_of(torch.full((30, dimensions), value), torch.arange(30) % classes)
    picks(pool, 5, score=score)
    assert ReLUMaxiMin(score=score).scores(pool)[12:].isfinite().all()
    on_a_line = (dimensions, classes) == (1, 2)
    assert ("don't tell the labelled classes apart" in caplog.text) != on_a_line


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.uint8])
def test_narrow_types_are_computed_in_float32(short_fits, dtype):
    features, labels = clusters()
    features = (10 * features).abs().to(dtype)
    narrow, wide = (pool_of(x, labels) for x in (features, features.float()))
    assert picks(narrow, 5, refit=False) == picks(wide, 5, refit=False)


class LargestTensor(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if isinstance(result, torch.Tensor):
            self.elements = max(self.elements, result.numel())
        return result


def test_thousands_of_labels_meet_a_fit_and_matrices_of_fixed_size(short_fits, monkeypatch, caplog):
    sizes, fit = [], relu.fit

    def noting_fit(points, targets, **options):
        sizes.append(targets.unique(dim=0, return_counts=True)[1].sort().values.tolist())
        return fit(points, targets, **options)

    monkeypatch.setattr(relu, "fit", noting_fit)
    monkeypatch.setattr(relu_search, "_CONDITIONED_LABELS", 1500)
    features, labels = clusters(9000)
    with LargestTensor() as largest:
        picks(pool_of(features, labels * (torch.arange(9000) < 600), 8800), 10)
    assert sizes == [[200, 200, 600]]  # the rare classes are kept whole
    assert largest.elements <= relu_search._CONDITIONED_LABELS**2
    assert "at most 500 labels and has 8,800" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"width": 0}, "`width` must be a whole number of at least 1, got 0"),
        ({"width": 2.5}, "`width` must be a whole number"),
        ({"width": 10**9}, "`width` can be at most 8,192"),
        ({"score": "hardest"}, "Choose one of 'damped', 'data', 'norm'"),
        ({"refit": "no"}, "`refit` 'no'. Choose one of True, False"),
        ({"normalize": None}, "`normalize` None. Choose one of True, False"),
    ],
)
def test_an_impossible_option_gets_a_clear_error(options, message):
    with pytest.raises(ValueError, match=message):
        ReLUMaxiMin(**options)
