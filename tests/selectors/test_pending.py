"""Rows that were asked about and not yet answered count as earlier picks of the batch."""

import pickle

import pytest
import torch

from al_lightning.interpolation import relu
from al_lightning.selectors import (
    Badge,
    CoreSet,
    KernelMaxiMin,
    Pool,
    ReLUMaxiMin,
    TypiClust,
    UHerding,
)

SCORES = ("damped", "data", "norm")
KERNELS = [KernelMaxiMin(score=score) for score in SCORES]
HEADS = [ReLUMaxiMin(score=score, refit=refit) for score in SCORES for refit in (False, True)]
GROUP = torch.arange(60) % 6
pytestmark = pytest.mark.usefixtures("shared_fits")


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def groups(labeled, pending, spread=0.02):
    """Six tight groups of ten, of which the first two hold the labels."""
    features = torch.eye(6)[GROUP] + spread * torch.randn(60, 6, generator=seeded())
    return Pool(
        features.double(),
        labeled=range(labeled),
        labels=range(labeled),
        num_classes=2,
        logits=torch.zeros(60, 2),
        pending=pending,
    )


def test_a_pool_keeps_each_pending_row_once_and_out_of_the_unlabelled():
    pool = Pool(torch.eye(6), labeled=[3], labels=[0], num_classes=2, pending=[5, 3, 1, 5])
    assert pool.pending.tolist() == [1, 5]
    assert pool.taken.tolist() == [3, 1, 5]
    assert pool.unlabeled.tolist() == [0, 2, 4]
    assert pickle.loads(pickle.dumps(pool)).pending.tolist() == [1, 5]
    with pytest.raises(ValueError, match="`pending` holds 6, but must lie in 0 to 5"):
        Pool(torch.eye(6), num_classes=2, pending=[6])


@pytest.mark.parametrize("labeled", [0, 2])
@pytest.mark.parametrize(
    "selector", [KERNELS[0], *HEADS[:2], CoreSet(), Badge(), TypiClust(), UHerding()], ids=repr
)
def test_picks_go_to_the_groups_with_no_label_and_no_pending_row(selector, labeled):
    for free in ({2, 3}, {4, 5}):
        pool = groups(labeled, [row for row in range(labeled, 6) if row not in free], spread=0.001)
        if isinstance(selector, Badge) and labeled:  # which ignores where the labels are
            pool = groups(labeled, [6, 7, *pool.pending.tolist()], spread=0.001)
        assert set(GROUP[selector.select(pool, 2, generator=seeded())].tolist()) == free


@pytest.mark.parametrize("selector", [KERNELS[2], *HEADS[4:], CoreSet()], ids=repr)
def test_a_batch_goes_on_as_if_it_had_not_been_cut(selector):
    """These scores have no sum over the unlabelled rows, which a pending row would leave."""
    whole = selector.select_with_scores(groups(2, [], 0.3), 4, generator=seeded())
    pool = groups(2, whole.rows[:1], 0.3)
    rest = selector.select_with_scores(pool, 3, generator=seeded())
    assert rest.rows.tolist() == whole.rows[1:].tolist()
    torch.testing.assert_close(rest.scores, whole.scores[1:], rtol=0.01, atol=0, equal_nan=True)


@pytest.mark.parametrize("selector", KERNELS + HEADS, ids=repr)
def test_scores_fall_beside_a_pending_row_and_are_those_of_the_first_pick(selector, monkeypatch):
    monkeypatch.setattr(relu, "USUAL", relu.USUAL._replace(refit_steps=10))
    before, after = (selector.scores(groups(2, rows), generator=seeded()) for rows in ([], [2]))
    assert after[2] == -torch.inf
    beside = torch.arange(8, 60, 6)
    lead = [(each[beside] - each[beside + 1]).mean() for each in (before, after)]  # over group 3
    assert lead[1] < lead[0] - 0.05 * before[beside].mean()
    rows, scores = selector.select_with_scores(groups(2, [2]), 1, generator=seeded())
    torch.testing.assert_close(scores, after[rows], rtol=1e-3, atol=0)


@pytest.mark.parametrize("score", SCORES)
def test_a_line_skips_the_boundary_and_the_ends_that_are_pending(score):
    line, selector = torch.arange(101.0)[:, None], ReLUMaxiMin(score=score)
    pool = Pool(line, labeled=[0, 30, 64, 100], labels=[0, 1, 0, 1], num_classes=2, pending=[47])
    assert sorted(selector.select(pool, 2, generator=seeded()).tolist()) == [15, 82]
    assert selector.scores(pool)[46] < selector.scores(pool)[15] / 4
    assert selector.select(Pool(line, num_classes=2, pending=[0, 100]), 1).tolist() == [50]


def test_pending_rows_count_towards_the_limit_of_the_papers_scores():
    pool = Pool(torch.ones(10_005, 1), num_classes=2, pending=range(10_000))
    with pytest.raises(ValueError, match=r"up to 10,000 labels.*got 10,001"):
        KERNELS[2].select(pool, 1)
