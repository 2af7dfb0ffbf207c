import subprocess
import sys

import numpy as np
import pytest
import torch

from al_lightning.quality import annotators, consensus
from al_lightning.quality.annotators import Skills
from al_lightning.quality.votes import Votes
from tests.quality.crowds import blobs, votes_by

TRUTH = np.arange(600) % 4
MIXED = [0.95, 0.8, 0.6, 0.4, 0.25]


def accuracy(result, truth=TRUTH):
    return np.mean(result.probabilities.argmax(axis=1) == truth)


def bayes(votes, matrices):
    """The posterior of someone who knows every annotator's confusion matrix."""
    joint = np.ones((votes[:, 0].max() + 1, matrices.shape[1]))
    for example, annotator, label in votes:
        joint[example] *= matrices[annotator, :, label]
    return joint / joint.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("skills_only", [False, True])
def test_it_finds_what_one_who_knew_the_annotators_would(skills_only, monkeypatch):
    if skills_only:
        monkeypatch.setattr(annotators, "_MAX_CELLS", 0)
    votes = votes_by(MIXED, TRUTH, 4)
    matrices = np.array([np.where(np.eye(4), right, (1 - right) / 3) for right in MIXED])
    result, best = consensus(votes, num_classes=4), bayes(votes, matrices)
    assert np.abs(result.probabilities - best).mean() < 0.025
    assert accuracy(result) > np.mean(best.argmax(axis=1) == TRUTH) - 0.01
    assert result.reliability == pytest.approx(MIXED, abs=0.06)


def test_the_skill_model_agrees_with_its_matrices():
    random = np.random.default_rng(0)
    votes = votes_by(MIXED, TRUTH[:20], 4)
    skills = Skills(random.random(5), random.dirichlet(np.ones(4), 5))
    table = Votes.of(votes, 4)
    found = annotators.posterior_(table, skills.log_likelihoods(table), 0)
    assert found == pytest.approx(bayes(votes, skills.matrices()), abs=1e-5)


def test_someone_who_always_swaps_two_classes_is_read_backwards():
    votes = votes_by([0.7, 0.7, 0.7, 1], TRUTH, 4)
    votes[3::4, 2] = np.array([1, 0, 2, 3])[votes[3::4, 2]]
    assert accuracy(consensus(votes, num_classes=4)) > 0.97


def test_lone_votes_stand_even_for_a_rare_class():
    labels = np.array([0] * 300 + [1, 2, 2])
    votes = np.stack([np.arange(303), np.arange(303) % 7, labels], axis=1)
    assert accuracy(consensus(votes, num_classes=5), labels) == 1


@pytest.mark.parametrize("seed", range(20))
def test_any_table_gives_probabilities_that_ignore_order_and_numbering(seed):
    random = np.random.default_rng(seed)
    limits = random.integers([1, 1, 2], [12, 6, 6])
    votes, classes = random.integers(limits, size=(random.integers(1, 40), 3)), int(limits[2])
    result = consensus(votes, num_classes=classes)
    assert result.probabilities.sum(axis=1) == pytest.approx(1, abs=1e-5)
    assert ((result.reliability > 0) & (result.reliability <= 1)).all()
    moved = random.permutation(votes) * [2, 3, -1] + [0, 0, classes - 1]
    again = consensus(moved, num_classes=classes)
    assert again.probabilities[::2, ::-1] == pytest.approx(result.probabilities, abs=1e-3)
    assert again.reliability[::3] == pytest.approx(result.reliability, abs=1e-3)


def test_known_classes_overrule_votes_and_grade_the_voters():
    truth = TRUTH[:60] % 2
    votes = votes_by([1, 0, 0], truth, 2)
    assert accuracy(consensus(votes, num_classes=2), truth) == 0
    result = consensus(votes, num_classes=2, known={**dict(enumerate(truth[:40])), 60: 1})
    assert (result.probabilities[:40] == np.eye(2)[truth[:40]]).all()
    assert accuracy(result, [*truth, 1]) == 1
    assert result.reliability.argmax() == 0


def test_features_settle_disputes_and_speak_for_examples_without_votes():
    features, truth = blobs(400, 4)
    votes = votes_by([0.75, 0.75], truth[:300], 4)
    alone = accuracy(consensus(votes, num_classes=4), truth[:300])
    right = consensus(votes, num_classes=4, features=features).probabilities.argmax(1) == truth
    assert right[:300].mean() > alone + 0.15
    assert right[300:].mean() > 0.9


def test_useless_features_do_no_harm():
    noise = np.random.default_rng(1).standard_normal((600, 20))
    for crowd in (MIXED, [0.8]):
        votes = votes_by(crowd, TRUTH, 4)
        with_noise = accuracy(consensus(votes, num_classes=4, features=noise))
        assert with_noise > accuracy(consensus(votes, num_classes=4)) - 0.01


def test_the_features_of_a_few_examples_overrule_no_majority():
    truth = np.arange(6) % 3
    labels = np.stack([truth, truth, (truth + 1) % 3], axis=1).ravel()
    votes = np.stack([np.arange(18) // 3, np.arange(18), labels], axis=1)
    for features in np.random.default_rng(0).standard_normal((30, 6, 4)):
        assert accuracy(consensus(votes, num_classes=3, features=features), truth) == 1


def test_tensors_come_back_as_tensors():
    votes, features = [[0, 0, 1], [2, 1, 0]], [[0.0], [1], [1]]
    plain = consensus(votes, num_classes=2, features=features)
    for given in ((torch.tensor(votes), features), (votes, torch.tensor(features).bfloat16())):
        result = consensus(given[0], num_classes=2, features=given[1])
        for tensor, array in zip(result, plain, strict=True):
            torch.testing.assert_close(tensor, torch.from_numpy(array))


def test_no_votes_say_nothing():
    assert consensus([], num_classes=3).probabilities.shape == (0, 3)
    assert (consensus([], num_classes=2, features=np.eye(3)).probabilities == 0.5).all()
    fixed = consensus([], num_classes=2, features=np.eye(3), known={1: 0})
    assert fixed.probabilities[1].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("votes", "options", "message"),
    [
        ([[0, 0]], {}, "columns example, annotator, class"),
        ([[0, 0, 0.5]], {}, "must hold integers"),
        ([[0, 0, 3]], {}, "the class 3, which must lie in 0 to 2"),
        ([[0, 0, -1]], {}, "leave out the rows that have no answer"),
        ([[0, -1, 0]], {}, "the annotator -1"),
        ([[10**12, 0, 0]], {}, "Number the examples from 0"),
        ([[0, 10**12, 0]], {}, "Number the annotators from 0"),
        ([[2, 0, 0]], {"features": np.eye(2)}, "the example 2, which must lie in 0 to 1"),
        ([[0, 0, 0]], {"features": np.ones(2)}, "a row of numbers per example"),
        ([[0, 0, 0]], {"features": [[0], [np.nan]]}, "example 1 hold NaN"),
        ([[0, 0, 0]], {"known": {0: 3}}, "`known` holds the class 3"),
    ],
)
def test_bad_input_is_named(votes, options, message):
    with pytest.raises(ValueError, match=message):
        consensus(votes, num_classes=3, **options)


def test_it_needs_no_torch():
    script = (
        "import sys; sys.modules['torch'] = None\n"
        "from al_lightning.quality import audit, consensus\n"
        "print(consensus([[0, 0, 1]], num_classes=2).probabilities.argmax())"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "1\n", result.stderr
