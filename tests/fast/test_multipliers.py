"""Users' affine constraints on a Laplacian's likelihood, which go to Newton's method."""

import numpy as np
import pytest

import structgraph as sg
from tests import oracle

X = oracle.clustered_samples(14, groups=3)
S = oracle.covariance(X)


def constraint(acts_on, cvx):
    return type("Affine", (sg.Constraint,), {"acts_on": acts_on, "cvx": lambda _, v: cvx(v)})()


def cases(unit):
    odd = np.arange(14) % 2
    return {
        "cap": [constraint("weights", lambda w: [w <= 0.1 * unit])],
        "floor": [constraint("weights", lambda w: [w[::5] >= 0.2 * unit])],
        "forbidden": [constraint("weights", lambda w: [w[:9] == 0])],
        "ties": [constraint("weights", lambda w: [w[:20] == w[20:40]])],
        "cut": [constraint("matrix", lambda L: [odd @ L @ odd <= 0.5 * unit])],
        "overlapping rows": [constraint("degrees", lambda d: [d[1:] == d[:-1]])],
        "with degrees": [constraint("weights", lambda w: [w <= 0.2 * unit]), sg.Degree(unit)],
        "with a budget": [
            constraint("weights", lambda w: [w <= 0.1 * unit]),
            sg.OffDiagonalBudget(6 * unit),
        ],
    }


@pytest.mark.parametrize("name", cases(1))
@pytest.mark.parametrize("scale", [1.0, 1e-4])
def test_against_the_reference(name, scale):
    problem = sg.Problem(sg.Laplacian(), sg.Gaussian(scale * S), cases(1 / scale)[name])
    fit = problem.solve()
    assert "augmented Lagrangian" in problem.explain()
    assert name == "overlapping rows" or fit.n_iter < 15, "ADMM had to take over"
    sg.verify(lambda _: fit, problem).check()


@pytest.mark.parametrize("name", ["cap", "floor", "forbidden"])
def test_bounds_on_single_weights_hold_exactly(name):
    fit = sg.Problem(sg.Laplacian(), sg.Gaussian(S), cases(1.0)[name]).solve()
    assert fit.violations["Affine"] == 0


def test_a_cap_far_below_the_free_weights():
    fit = sg.Problem(sg.Laplacian(), sg.Gaussian(1e-4 * S), cases(1.0)["cap"]).solve()
    assert fit.edges().weight.to_numpy() == pytest.approx(np.full(91, 0.1))


def test_a_cap_bounds_the_edge_between_copies():
    loss = sg.Gaussian.from_samples(np.c_[X[:, :1], X[:, :-1]])
    assert sg.Problem(sg.Laplacian(), loss, cases(1.0)["cap"]).solve().laplacian[0, 1] == -0.1


def test_rows_that_contradict():
    terms = [*cases(1.0)["cap"], constraint("degrees", lambda d: [d[0] >= 2])]
    with pytest.raises(sg.InfeasibleError):
        sg.Problem(sg.Laplacian(), sg.Gaussian(S), terms).solve()
