"""Newton's method for Laplacians under a built-in coupling."""

import numpy as np
import pytest

import structgraph as sg
from structgraph.fast import dispatch
from structgraph.fast.lagrangian import solver
from tests import oracle

P = 8
CHAIN = np.abs(np.subtract.outer(np.arange(P), np.arange(P))) <= 2
PROBLEMS = [
    lambda X: sg.Problem(sg.Laplacian(), sg.Gaussian.from_samples(X)),
    lambda X: sg.Problem(sg.Laplacian(), 3 * sg.Gaussian.from_samples(X) + sg.L1(0.1)),
    lambda X: sg.Problem(sg.Laplacian(nodes=range(P, 0, -1)), sg.Gaussian.from_samples(X)),
    lambda X: sg.Problem(sg.Laplacian(), sg.Gaussian.from_samples(X), [sg.Support(CHAIN)]),
    lambda X: sg.Problem(sg.GeneralizedLaplacian(), sg.Gaussian.from_samples(X)),
    lambda X: sg.Problem(sg.Bipartite([0, 2, 5]), sg.Gaussian.from_samples(X)),
    lambda X: sg.Problem(
        sg.Laplacian(), sg.Smoothness(X) + sg.LogDegree(1.0) + sg.SquaredFrobenius(0.2)
    ),
]


@pytest.mark.parametrize("coupling", [sg.Fused, sg.Group])
@pytest.mark.parametrize("seed", range(8))
def test_unlike_graphs_agree_with_the_reference(coupling, seed, monkeypatch):
    monkeypatch.setattr(solver, "FEWEST_ENTRIES", 0)
    monkeypatch.setattr(dispatch, "ENGINES", (solver.ENGINE,))
    rng = np.random.default_rng(seed)
    parts = np.split(oracle.clustered_samples(P, 90) + rng.normal(size=(90, P)) / 3, 3)
    problems = [PROBLEMS[rng.integers(len(PROBLEMS))](X) for X in parts]
    joint = sg.Joint(problems, coupling(10 ** rng.uniform(-2, 0)))
    fits = joint.solve()
    assert fits.status == "optimal"
    assert 0 <= fits.gap < 1e-5
    for fit, reference in zip(fits, joint.solve("reference"), strict=True):
        np.testing.assert_allclose(fit.matrix, reference.matrix, atol=2e-3)


def periods(unit=1.0, rules=()):
    parts = np.split(unit * oracle.clustered_samples(40, 300), 3)
    return [sg.Problem(sg.Laplacian(), sg.Gaussian.from_samples(X), rules) for X in parts]


@pytest.mark.parametrize("unit", [1e-4, 1.0, 1e4])
def test_a_strong_coupling_ties_the_graphs_exactly_in_few_steps(unit):
    fits = sg.Joint(periods(unit), sg.Fused(10 * unit**2)).solve()
    assert fits.n_iter < 15
    assert fits.changes().empty
    pooled = sg.Gaussian.from_samples(unit * oracle.clustered_samples(40, 300))
    expected = sg.Problem(sg.Laplacian(), pooled).solve().matrix
    np.testing.assert_allclose(fits[0].matrix * unit**2, expected * unit**2, atol=1e-4)


def test_bounded_degrees_are_left_to_admm():
    assert "Newton's method within" in sg.Joint(periods(), sg.Fused(0.1)).explain()
    bounded = sg.Joint(periods(rules=[sg.Degree(1.0)]), sg.Fused(0.1))
    assert "Newton's method within" not in bounded.explain()
