"""Each baseline against a slow, literal reading of its paper."""

import pytest
import torch
from torch.nn.functional import normalize, one_hot

from al_lightning.selectors import Badge, CoreSet, Entropy, Pool, TypiClust, UHerding, diversity

BASELINES = [Badge, CoreSet, Entropy, TypiClust, UHerding]


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=seeded(seed), dtype=torch.float64)


def make_pool(x, labels, logits=True):
    rows = torch.arange(labels)
    logits = 2 * noise(len(x), 3, seed=1) if logits else None
    return Pool(x, labeled=rows, labels=rows % 3, num_classes=3, logits=logits)


def test_entropy_ranks_by_entropy():
    pool = make_pool(noise(80, 4), 5)
    entropy = torch.distributions.Categorical(logits=pool.logits[5:]).entropy()
    assert torch.equal(Entropy().select(pool, 10), 5 + entropy.topk(10).indices)


@pytest.mark.parametrize("offset", [0, 1e3])
def test_core_set_takes_the_farthest_each_time(offset):
    x, rows = (noise(80, 6) + offset).float(), list(range(5))
    for pick in CoreSet().select(make_pool(x, 5), 20).tolist():
        assert pick == torch.cdist(x.double(), x[rows].double()).amin(dim=1).argmax()
        rows.append(pick)


def test_badge_draws_by_squared_distance_between_gradients():
    pool = make_pool(noise(9, 4), 3)
    p = pool.logits[3:].softmax(dim=1)
    gradients = ((p - one_hot(p.argmax(dim=1), 3))[:, :, None] * pool.features[3:, None]).flatten(1)
    first = gradients.norm(dim=1).argmax()
    squares = (gradients - gradients[first]).square().sum(dim=1)
    picks = torch.stack([Badge().select(pool, 2, generator=seeded(s)) for s in range(5000)]) - 3
    assert (picks[:, 0] == first).all()
    shares = picks[:, 1].bincount(minlength=6).double() / len(picks)
    torch.testing.assert_close(shares, squares / squares.sum(), atol=0.025, rtol=0)  # 3.5 σ


@pytest.mark.parametrize("labels", [0, 6])
def test_u_herding_maximises_weighted_coverage(labels):
    pool = make_pool(noise(90, 4), labels)
    x, rows = normalize(pool.features), list(range(labels))
    radius = torch.pdist(x[:labels]).min() if labels else 1.0
    k = (-(torch.cdist(x, x) / radius).square()).exp()
    g = 1 + pool.logits.softmax(dim=1).topk(2).values.diff()[:, 0] if labels else x.new_ones(90)
    for pick in UHerding().select(pool, 15).tolist():
        coverage = torch.stack([k[[*rows, u]].amax(dim=0) @ g for u in range(90)])
        torch.testing.assert_close(coverage[pick], coverage.max())
        rows.append(pick)


def test_u_herding_draws_fresh_samples_for_a_large_batch():
    picks = UHerding(reference_size=8).select(make_pool(noise(60, 4), 5), 50)
    assert len(set(picks.tolist()) - set(range(5))) == 50


def test_typi_clust_takes_the_densest_of_the_largest_unlabelled_clusters():
    cluster = torch.arange(4).repeat_interleave(torch.tensor([50, 20, 40, 30]))
    x = 50 * torch.eye(4)[cluster] + noise(140, 4)
    spread = torch.cdist(x, x).topk(6, largest=False).values.sum(dim=1)
    expected = [int(spread.where(cluster == c, torch.inf).argmin()) for c in (2, 3, 1)]
    picks = TypiClust(neighbors=5).select(make_pool(x, 1), 3, generator=seeded())
    assert picks.tolist() == expected


def test_typi_clust_evens_out_the_labels_past_its_cap(monkeypatch):
    monkeypatch.setattr(diversity, "_MOST_CLUSTERS", 2)
    cluster = torch.arange(2).repeat_interleave(20)
    pool = make_pool(50 * torch.eye(2)[cluster] + noise(40, 2), 4)
    assert cluster[TypiClust().select(pool, 8, generator=seeded())].bincount().tolist() == [2, 6]


@pytest.mark.parametrize("baseline", BASELINES)
@pytest.mark.parametrize("labels", [0, 1, 5])
@pytest.mark.parametrize("logits", [True, False])
@pytest.mark.parametrize(
    "x",
    [torch.ones(12, 6), torch.zeros(12, 6).half(), torch.eye(12, 6), 1e25 * torch.eye(6)],
    ids=["identical", "zero", "some-zero", "huge"],
)
def test_degenerate_pools(baseline, labels, logits, x):
    pool = make_pool(x, labels, logits)
    assert sorted(baseline().select(pool, 99).tolist()) == pool.unlabeled.tolist()


@pytest.mark.parametrize("baseline", [Badge, CoreSet, TypiClust, UHerding])
def test_no_pair_of_copies_while_others_remain(baseline):
    pool = make_pool(noise(40, 8).repeat(2, 1), 0)
    assert len((baseline().select(pool, 40, generator=seeded()) % 40).unique()) == 40


@pytest.mark.parametrize(
    ("baseline", "name"), [(TypiClust, "neighbors"), (UHerding, "reference_size")]
)
def test_bad_options_are_named(baseline, name):
    with pytest.raises(ValueError, match=name):
        baseline(**{name: 0})
