"""A user's term is certified if it is right, and named if it is wrong."""

import cvxpy as cp
import numpy as np
import pytest

import structgraph as sg
from tests import oracle

S = oracle.covariance(oracle.clustered_samples(6))


def term(base, acts_on="weights", **methods):
    methods = {name: staticmethod(method) for name, method in methods.items()}
    return type("Mine", (base,), {"acts_on": acts_on, **methods})()


def declared(mine, variable=None, scale=1.0):
    loss, variable = sg.Gaussian(S / scale), variable or sg.Laplacian()
    if isinstance(mine, sg.Penalty):
        return sg.Problem(variable, loss + mine)
    return sg.Problem(variable, loss, [mine])


def ball(radius):
    return lambda w: w * radius / max(np.linalg.norm(w), radius)


def in_ball(w):
    return [cp.norm(w) <= 0.5]


def shrink(factor):
    return lambda v, step: np.sign(v) * np.maximum(np.abs(v) - factor * step, 0)


def within_a_band(d):
    level = cp.Variable()
    return [d >= level, d <= 1.02 * level]


WRONG = {
    "too large": term(sg.Constraint, cvx=in_ball, project=ball(5.0)),
    "a little large": term(sg.Constraint, cvx=in_ball, project=ball(0.501)),
    "too small": term(sg.Constraint, cvx=in_ball, project=ball(0.4)),
    "not nearest": term(
        sg.Constraint,
        cvx=lambda w: [cp.norm1(w) <= 1],
        project=lambda w: w / max(np.abs(w).sum(), 1),
    ),
    "not convex": term(sg.Constraint, project=lambda w: w * (w >= np.sort(w)[-7])),
    "doubled": term(sg.Penalty, cvx=lambda w: 0.3 * cp.norm1(w), prox=shrink(0.6)),
    "halved": term(sg.Penalty, cvx=lambda w: 0.3 * cp.norm1(w), prox=shrink(0.15)),
    "wrong value": term(
        sg.Penalty, cvx=lambda w: 0.3 * cp.norm1(w), prox=shrink(0.3), value=lambda w: w.sum()
    ),
    "hard threshold": term(
        sg.Penalty,
        value=lambda w: 0.01 * np.count_nonzero(w),
        prox=lambda v, step: v * (v**2 > 0.02 * step),
    ),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_projection_or_prox_is_named(name):
    with pytest.raises(sg.InputError, match=r"Mine\.(project|prox|value)\(\)"):
        declared(WRONG[name]).solve(max_iter=500)


RIGHT = {
    "cap": lambda s: term(sg.Constraint, cvx=lambda w: [w <= 0.3 * s]),
    "sum": lambda s: term(sg.Constraint, cvx=lambda w: [cp.sum(w[:5]) == 0.4 * s]),
    "projection": lambda s: term(sg.Constraint, project=ball(0.5 * s)),
    "prox": lambda s: term(sg.Penalty, value=lambda w: np.abs(w).sum() / s, prox=shrink(1 / s)),
    "second order": lambda s: term(sg.Constraint, cvx=lambda w: [cp.norm(w) <= 0.5 * s]),
    "semidefinite": lambda s: term(sg.Constraint, "matrix", cvx=lambda A: [A << s * np.eye(6)]),
    "exponential": lambda s: term(sg.Penalty, "degrees", cvx=lambda d: cp.log_sum_exp(d / s)),
    "square": lambda s: term(sg.Penalty, cvx=lambda w: cp.sum_squares(w / s)),
    "auxiliary set": lambda s: term(sg.Constraint, "degrees", cvx=within_a_band),
    "auxiliary penalty": lambda s: term(
        sg.Penalty, "degrees", cvx=lambda d: 0.2 / s * cp.norm1(d - cp.Variable())
    ),
}


@pytest.mark.parametrize("scale", [1.0, 1e-8, 1e8])
@pytest.mark.parametrize("name", RIGHT)
def test_a_right_term_is_certified(name, scale):
    problem = declared(mine := RIGHT[name](scale), scale=scale)
    fit = problem.solve("reference" if hasattr(mine, "cvx") else "fast", tol=1e-7)
    free = sg.Problem(sg.Laplacian(), problem.loss).solve()
    assert fit.objective > free.objective + 1e-4  # the term is active
    assert fit.gap <= 1e-5
    proof = sg.certify(problem, fit.laplacian)
    assert proof.feasible
    assert proof.lower_bound == pytest.approx(fit.objective, abs=1e-5)
    assert proof.lower_bound <= fit.objective + 1e-6
    assert sg.verify(lambda _: free, problem).verdict == "disagree"


def test_an_auxiliary_variable_takes_its_best_value():
    problem = declared(RIGHT["auxiliary penalty"](1.0))
    L = (free := sg.Problem(sg.Laplacian(), problem.loss).solve()).laplacian
    spread = np.abs(L.diagonal() - np.median(L.diagonal())).sum()
    assert problem.evaluate(L) == pytest.approx(free.objective + 0.2 * spread, abs=1e-7)


def test_terms_may_share_an_auxiliary_variable():
    level = cp.Variable()
    penalty = term(sg.Penalty, "degrees", cvx=lambda d: cp.norm1(d - level))
    bound = term(sg.Constraint, "degrees", cvx=lambda d: [d <= level])
    problem = sg.Problem(sg.Laplacian(), sg.Gaussian(S) + penalty, [bound])
    G = sg.Laplacian(nodes=len(S))
    spread = len(S) * cp.max(G.degrees) - cp.sum(G.degrees)
    expected = sg.Problem(G, sg.Gaussian(S) + spread).solve().objective
    for backend in "fast", "reference":
        assert problem.solve(backend).objective == pytest.approx(expected, abs=1e-5)


def test_an_asymmetric_prox_converges():
    def by_rows(V, step):
        return V * np.maximum(1 - 0.2 * step / np.linalg.norm(V, axis=1, keepdims=True), 0)

    mine = term(sg.Penalty, "matrix", cvx=lambda A: 0.2 * cp.sum(cp.norm(A, axis=1)), prox=by_rows)
    problem = declared(mine, sg.Precision())
    assert problem.solve().objective == pytest.approx(
        problem.solve("reference").objective, abs=1e-6
    )
