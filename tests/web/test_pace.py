import pytest

from al_lightning.oracles.base import Backlog
from al_lightning.web.pace import Pace


def simulate(rate, training, choosing, *, answers=600):
    """The round loop on a clock of its own. Returns the queue's length after every step."""
    pace, now, chosen, trained, lengths = Pace(), 0.0, 0, 0, []
    start = None
    while (done := 0 if start is None else int((now - start) * rate)) < answers:
        lengths += [chosen - done] * (start is not None)
        backlog = Backlog(chosen - done, done - trained, 20)
        if count := pace.demand(backlog, needed=3, answers=done, now=now):
            now += choosing
            start = now if start is None else start
            lengths += [chosen - int((now - start) * rate)] * bool(chosen)
            chosen += count
        elif backlog.fresh >= 20:
            pace.begin_training(now)
            now, trained = now + training, done
        else:
            now += 0.5
    return lengths, trained


@pytest.mark.parametrize(
    ("rate", "training", "choosing"), [(1, 24, 3), (1, 2, 0.2), (0.1, 30, 5), (1.5, 10, 4)]
)
def test_the_queue_never_runs_dry_and_training_goes_on(rate, training, choosing):
    lengths, trained = simulate(rate, training, choosing)
    assert min(lengths) > 0
    assert trained > 500


def test_quick_rounds_keep_the_queue_short():
    lengths, _ = simulate(1, 2, 0.2)
    assert max(lengths[len(lengths) // 2 :]) <= 20
