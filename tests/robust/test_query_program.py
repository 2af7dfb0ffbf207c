from itertools import product

import cvxpy
import numpy as np
import pytest

from al_lightning.robust import saddle
from al_lightning.robust.kernels import gaussian
from al_lightning.robust.query_program import Point, QueryProgram, solve_with_scs
from al_lightning.robust.saddle import solve_with_nesterov, solve_with_tseng
from al_lightning.robust.solvers import SolverError
from tests.robust.problems import blobs, primal_svm, root

FIRST_ORDER = [solve_with_tseng, solve_with_nesterov]


def program_for(labeled, candidates, batch, seed=0, **options):
    x, y = blobs(labeled + candidates, seed, flips=1)
    return QueryProgram(gaussian(x, x, 0.1), y[:labeled], batch, **options)


def whole_point(program, guesses, query):
    """Every candidate has the label guessed for it, except that one is queried."""
    q = np.eye(len(guesses))[query]
    z = np.concatenate([program.y, guesses * (1 - q), q, [1]])
    return Point(np.outer(z, z), np.zeros(program.size), np.zeros(program.order))


def violation(program, point):
    """By how much the point breaks the worst of eq. 62-71."""
    (Z, p, _), known, n = point, len(program.y), program.size
    a, z, q = Z.diagonal()[:n], Z[:n, -1], Z[n:-1, -1]
    equal = [
        a + p + np.append(np.zeros(known), q) - 1,
        program.y * z[:known] - a[:known],
        Z.diagonal()[n:-1] - q,
        [q.sum() - program.batch, Z[-1, -1] - 1],
    ]
    budgets = [p.sum() - program.budget, p[:known].sum() - program.label_budget]
    below = [abs(z) - a, -p, -np.linalg.eigvalsh(Z), budgets]
    return max(abs(np.concatenate(equal)).max(), np.concatenate(below).max())


@pytest.mark.parametrize("query", range(3))
def test_at_a_whole_point_the_objective_is_the_primal_hinge(query):
    program, guesses = program_for(4, 3, 1, seed=query, lam=0.5), np.array([1.0, -1, -1])
    features, kept = root(program.gram)[:7], np.arange(7) != 4 + query
    labels = np.append(program.y, guesses)
    expected, _ = primal_svm(features[kept], labels[kept], lam=0.5, queried=features[~kept])
    assert program.objective(whole_point(program, guesses, query)) == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_the_program_bounds_every_query_and_labelling_from_below(seed):
    program = program_for(4, 4, 1, seed)
    choices = product(product([-1.0, 1.0], repeat=4), range(4))
    best = min(program.objective(whole_point(program, np.array(y), q)) for y, q in choices)
    assert 0.5 * best < program.objective(solve_with_scs(program)) <= best + 1e-3


def test_scs_minimises_the_maximum_that_we_recompute(monkeypatch):
    values, solve = [], cvxpy.Problem.solve
    monkeypatch.setattr(cvxpy.Problem, "solve", lambda *a, **k: values.append(solve(*a, **k)))
    program = program_for(6, 8, 2)
    point = solve_with_scs(program)
    assert program.objective(point) == pytest.approx(values[0], rel=1e-3)
    assert program.queries(point).sum() == pytest.approx(2, abs=1e-3)
    assert violation(program, point) < 1e-3


@pytest.mark.parametrize(("size", "seed"), [((6, 8, 2), 1), ((8, 10, 3), 3)])
def test_tseng_and_nesterov_come_within_half_a_percent_of_scs(size, seed):
    program = program_for(*size, seed)
    reference = program.objective(solve_with_scs(program))
    for solve in FIRST_ORDER:
        point = solve(program)
        assert program.objective(point) == pytest.approx(reference, rel=0.005)
        assert violation(program, point) < 1e-3


def test_a_warm_start_is_semidefinite_and_keeps_what_it_is_given():
    program = program_for(8, 10, 3, seed=3)
    assert violation(program, program.cold_start()) < 1e-12
    solved, sources = solve_with_nesterov(program), np.arange(program.order)
    for kept, given in zip(program.warm_start(solved, sources), solved, strict=True):
        np.testing.assert_array_equal(kept, given)
    sources[[0, 7, 15]] = -1
    start = program.warm_start(solved, sources)
    assert np.linalg.eigvalsh(start.Z).min() > -1e-3
    again = solve_with_nesterov(program, start)
    assert program.objective(again) == pytest.approx(program.objective(solved), rel=0.005)


@pytest.mark.parametrize("solve", FIRST_ORDER)
def test_running_out_of_iterations_is_an_error(solve, monkeypatch):
    monkeypatch.setattr(saddle, "MAX_ITERATIONS", 40)
    with pytest.raises(SolverError, match="did not converge in 40"):
        solve(program_for(4, 6, 1))


def test_a_large_program_is_refused():
    with pytest.raises(ValueError, match=r"at most 200, got 202.*RobustActive"):
        program_for(2, 100, 1)
