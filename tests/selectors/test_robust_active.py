import pytest
import torch

from al_lightning.robust import saddle
from al_lightning.selectors import Pool, RobustActive, robust_active
from al_lightning.selectors.robust_active import first_dense


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def clusters(size, classes=2, seed=0):
    """Row i belongs to class i mod ``classes``, whose centres lie on a circle of radius 2."""
    angles = 2 * torch.pi * torch.arange(size) / classes
    noise = torch.randn(size, 2, generator=seeded(seed), dtype=torch.float64)
    return 2 * torch.stack([angles.cos(), angles.sin()], dim=1) + noise


def pool_of(x, labeled, classes=2, **options):
    rows = torch.arange(labeled)
    return Pool(x, labeled=rows, labels=rows % classes, num_classes=classes, **options)


def pick(pool, count, **options):
    return RobustActive(**options).select(pool, count, generator=seeded()).tolist()


@pytest.mark.parametrize("seed", range(2))
def test_only_the_filter_keeps_outliers_out(seed):
    x = clusters(24, seed=seed)
    x[-2:] = torch.tensor([[0.0, 9], [0, -9]])
    assert set(pick(pool_of(x, 8), 2, density_filter=False)) == {22, 23}
    assert not set(pick(pool_of(x, 8), 2)) & {22, 23}


@pytest.mark.parametrize("solver", ["scs", "tseng", "nesterov"])
def test_each_solver_picks_distinct_unlabelled_rows_among_many_classes(solver, monkeypatch):
    monkeypatch.setattr(saddle, "TOLERANCE", 2e-3)
    picks = RobustActive(solver=solver).select_with_scores(
        pool_of(clusters(21, 3), 6, 3), 4, generator=seeded()
    )
    assert len(set(picks.rows.tolist()) - set(range(6))) == 4
    assert picks.scores.tolist() == sorted(picks.scores.tolist(), reverse=True)
    assert 0 < picks.scores[-1] <= picks.scores[0] < 1.001


def test_the_batch_is_shared_among_pairs_of_classes_in_proportion():
    logits = torch.tensor([[1.0, 1, 0]] * 15 + [[0.0, 1, 1]] * 3)  # 12 and 3 unlabelled rows
    picks = pick(pool_of(clusters(18, 3), 3, 3, logits=logits), 5, density_filter=False)
    assert sum(row >= 15 for row in picks) == 1


def test_a_large_share_is_solved_in_parts(monkeypatch):
    monkeypatch.setattr(robust_active, "PICKS", 2)
    monkeypatch.setattr(robust_active, "CANDIDATES", 4)
    assert len(set(pick(pool_of(clusters(30), 4), 5)) - set(range(4))) == 5


@pytest.mark.parametrize("labeled", [0, 1])
def test_it_starts_with_fewer_than_two_classes(labeled):
    assert len(set(pick(pool_of(clusters(30), labeled), 5)) - set(range(labeled))) == 5


def test_identical_examples_can_be_picked():
    assert len(set(pick(pool_of(torch.ones(10, 3), 2), 3)) - {0, 1}) == 3


def test_a_warm_start_reuses_the_last_solution(monkeypatch):
    monkeypatch.setattr(saddle, "TOLERANCE", 2e-3)
    starts = []

    def solve(program, start):
        starts.append(start)
        return saddle.solve_with_nesterov(program, start)

    monkeypatch.setitem(robust_active._FIRST_ORDER, "nesterov", solve)
    selector, x = RobustActive(solver="nesterov", warm_start=True), clusters(12)
    selector.select(pool_of(x, 4), 1, generator=seeded())
    selector.select(pool_of(x, 5), 1, generator=seeded())
    assert starts[0] is None
    assert starts[1].alpha.any()


def test_a_failed_solver_warns_and_leaves_the_smallest_gaps(monkeypatch):
    monkeypatch.setattr(saddle, "MAX_ITERATIONS", 50)
    logits = torch.stack([torch.zeros(14), torch.arange(14.0)], dim=1)
    pool = pool_of(clusters(14), 4, logits=logits)
    with pytest.warns(RuntimeWarning, match="did not converge.*smallest gaps"):
        assert pick(pool, 2, solver="tseng", density_filter=False) == [4, 5]


def test_bad_requests_are_refused():
    with pytest.raises(ValueError, match=r"at most 500.*KernelMaxiMin"):
        pick(pool_of(clusters(600), 4), 501)
    with pytest.raises(ValueError, match="Choose one of 'scs'"):
        RobustActive(solver="mosek")
    with pytest.raises(ValueError, match="`warm_start` needs"):
        RobustActive(warm_start=True)


def test_the_filter_follows_its_definition():
    x = clusters(200) ** 3
    radii, ranked = torch.cdist(x, x).sort().values[:, 5], torch.randperm(200, generator=seeded())
    dense = ranked[radii[ranked] <= 2 * radii.median()]
    assert 50 < len(dense) < 180

    def kept(most, least):
        return first_dense(pool_of(x, 0), ranked, most=most, least=least, generator=seeded())

    assert torch.equal(kept(50, 1), dense[:50])
    assert torch.equal(kept(200, 1), dense)
    assert radii[kept(200, 190)].max() == radii.sort().values[189]
