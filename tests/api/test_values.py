"""Problems and results are values: a copy, in any process, means what the original does."""

import copy
import pickle
import subprocess
import sys

import cvxpy as cp
import joblib
import numpy as np
import pytest

import structgraph as sg
from tests import oracle

S = oracle.covariance(oracle.clustered_samples(6))


class Cap(sg.Constraint):
    def __init__(self, cap):
        self.cap = cap

    def cvx(self, w):
        return [w <= self.cap]


def with_everything(cap=0.3):
    G = sg.Laplacian(nodes=6)
    level = cp.Variable(name="level")
    weight = cp.Parameter(nonneg=True, value=0.2)
    objective = sg.Gaussian(S) + weight * cp.norm1(G.degrees - level) + cp.norm(G.weights, 3)
    return sg.Problem(G, objective, [cp.cumsum(G.degrees) <= np.arange(1, 7), G.weights <= cap])


def joint():
    G, H = sg.Precision(nodes=6), sg.Precision(nodes=6)
    problems = [sg.Problem(G, sg.Gaussian(S)), sg.Problem(H, sg.Gaussian(S**2))]
    return sg.Joint(problems, 0.2 * cp.norm(G.weights - H.weights), [H.weights >= -0.2])


def summary(problem):
    fit = problem.solve()
    return fit.objective, fit.gap < 1e-4


COPIES = [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]


@pytest.mark.parametrize("copied", COPIES, ids=["deepcopy", "pickle"])
@pytest.mark.parametrize("build", [with_everything, joint])
def test_a_copy_solves_and_proves_alike(build, copied):
    problem = build()
    fit = problem.solve()
    for backend in "fast", "reference":
        assert copied(problem).solve(backend).objective == pytest.approx(fit.objective, abs=1e-5)
    assert copied(fit).gap == pytest.approx(fit.gap, abs=1e-9)
    assert sg.verify(lambda _: copied(fit), copied(problem)).verdict == "agree"


@pytest.mark.parametrize("copied", COPIES, ids=["deepcopy", "pickle"])
def test_a_copied_result_knows_the_callers_objects(copied):
    G, level = sg.Laplacian(nodes=6), cp.Variable()
    bound = G.degrees <= level
    fit = sg.Problem(G, sg.Gaussian(S) + 2 * level, [bound]).solve()
    assert copied(fit).value(level) == fit.value(level) > 0
    np.testing.assert_allclose(copied(fit).dual(bound), fit.dual(bound))


FRESH = """
import pickle, sys, cvxpy as cp
others = [cp.Variable() for _ in range(int(sys.argv[1]))]
problems, fit = pickle.load(sys.stdin.buffer)
values = [p.solve(backend).objective for p in problems for backend in ("fast", "reference")]
print(*values, fit.gap)
"""


def test_in_a_fresh_process_where_cvxpys_ids_are_used_again():
    problems = [with_everything(), joint()]
    fits = [problem.solve() for problem in problems]
    run = subprocess.run(
        [sys.executable, "-c", FRESH, "3"],
        input=pickle.dumps((problems, fits[0])),
        capture_output=True,
        check=True,
    )
    *values, gap = map(float, run.stdout.split())
    np.testing.assert_allclose(values, np.repeat([fit.objective for fit in fits], 2), atol=1e-5)
    assert gap < 1e-4


def test_in_joblibs_processes():
    problems = [with_everything(cap) for cap in (0.1, 0.2, 0.3)]
    fits = joblib.Parallel(2)(joblib.delayed(problem.solve)() for problem in problems)
    for problem, fit in zip(problems, fits, strict=True):
        assert (fit.objective, fit.gap < 1e-4) == pytest.approx(summary(problem))


def test_in_dasks_processes():
    dask = pytest.importorskip("dask")
    problems = [with_everything(), joint()]
    tasks = [dask.delayed(sg.Problem.solve)(problem) for problem in problems]
    fits = dask.compute(*tasks, scheduler="processes", num_workers=1)
    for problem, fit in zip(problems, fits, strict=True):
        assert (fit.objective, fit.gap < 1e-4) == pytest.approx(summary(problem))


@pytest.mark.parametrize("in_a_class", [False, True])
def test_a_later_change_to_a_parameter_does_not_reach_a_result(in_a_class):
    G, cap = sg.Laplacian(nodes=6), cp.Parameter(value=0.2)
    bound = Cap(cap) if in_a_class else G.weights <= cap
    problem = sg.Problem(G, sg.Gaussian(S), [bound])
    fit, twin = problem.solve(), problem.solve()
    expected = (twin.gap, twin.dual(bound).sum(), twin.value(2 * cap))
    cap.value = 0.05
    later = problem.solve()
    assert later.objective > fit.objective + 0.1
    assert (fit.gap, fit.dual(bound).sum(), fit.value(2 * cap)) == pytest.approx(expected, abs=1e-4)
    assert fit.value(cap) == 0.2 and later.value(cap) == 0.05
    assert not sg.certify(problem, fit).feasible


def test_a_change_that_no_copy_can_hold_off_gives_no_proof():
    weight = cp.Parameter(nonneg=True, value=0.1)

    class Lasso(sg.Penalty):
        def cvx(self, w):
            return weight * cp.norm1(w)

        def prox(self, v, step):
            return v - np.clip(v, -step * weight.value, step * weight.value)

    fit = sg.Problem(sg.Precision(), sg.Gaussian(S) + Lasso()).solve()
    weight.value = 0.5
    with pytest.raises(sg.InputError, match="changed"):
        _ = fit.lower_bound


def test_a_copy_tells_constraints_apart_that_read_alike():
    G, H = sg.Precision(nodes=6), sg.Precision(nodes=6)
    bounds = [cp.norm(G.weights) <= 0.2, cp.norm(H.weights) <= 0.2]
    problems = [sg.Problem(G, sg.Gaussian(S)), sg.Problem(H, sg.Gaussian(S**2))]
    fit = sg.Joint(problems, None, bounds).solve()
    copied = pickle.loads(pickle.dumps(fit))
    assert [copied.dual(bound) for bound in bounds] == [fit.dual(bound) for bound in bounds]
    assert fit.dual(bounds[0]) != pytest.approx(fit.dual(bounds[1]), rel=0.01)


def test_a_result_describes_its_nodes():
    table = sg.Problem(sg.Precision(), sg.Gaussian([[1.0, 0.6], [0.6, 1.0]])).solve().node_table()
    assert table["predictability"].tolist() == pytest.approx([0.36, 0.36], abs=1e-5)
