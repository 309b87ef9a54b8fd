"""Each term's value and each operator, against the formulas."""

import numpy as np
import pytest
from scipy.integrate import quad

import structgraph as sg
from structgraph.linalg.edges import Edges
from structgraph.variables.laplacian import LaplacianSpace
from structgraph.variables.precision import PrecisionSpace
from tests import oracle

X = oracle.clustered_samples(8)
S = oracle.covariance(X)


def integral(slope):
    return lambda A: sum(quad(slope, 0, abs(a), epsabs=1e-12)[0] for a in oracle.off_diagonal(A))


def spike_slab(A):
    def prior(t):
        return 0.3 / 2.0 * np.exp(-abs(t) / 1.0) + 0.7 / 0.2 * np.exp(-abs(t) / 0.1)

    return -np.log(prior(oracle.off_diagonal(A)) / prior(0)).sum() / 50


@pytest.mark.parametrize(
    ("penalty", "formula"),
    [
        (sg.L1(0.1), lambda A: 0.1 * np.abs(oracle.off_diagonal(A)).sum()),
        (sg.L1(S**2 * (1 - np.eye(len(S)))), lambda A: np.abs(oracle.off_diagonal(S**2 * A)).sum()),
        (sg.LogPenalty(0.02, 0.1), integral(lambda t: 0.02 / (0.1 + t))),
        (sg.MCP(0.1, 3), integral(lambda t: max(0.1 - t / 3, 0))),
        (sg.SCAD(0.1, 3.7), integral(lambda t: 0.1 if t < 0.1 else max(0.37 - t, 0) / 2.7)),
        (sg.SpikeSlab(0.1, 1.0, 0.3, n=50), spike_slab),
        (sg.SquaredFrobenius(0.2), lambda A: 0.2 * (oracle.off_diagonal(A) ** 2).sum()),
        (sg.LogDegree(0.3), lambda A: -0.3 * np.log(A.diagonal()).sum()),
        (sg.KyFan(3, 0.7), lambda A: 0.7 * np.linalg.eigvalsh(A)[:3].sum()),
    ],
    ids=lambda value: type(value).__name__,
)
def test_the_fit_minimises_the_stated_objective(penalty, formula):
    def objective(L):
        return (S * L).sum() - oracle.log_gdet(L, 1) + formula(L)

    fit = sg.Problem(sg.Laplacian(), sg.Gaussian(S) + penalty).solve()
    assert fit.objective == pytest.approx(objective(fit.laplacian), abs=1e-7)
    for factor in 0.99, 1.01:
        assert objective(factor * fit.laplacian) > fit.objective


def test_losses():
    degree = [sg.Degree(1.0)]
    fit = sg.Problem(sg.Laplacian(), sg.StudentT(X, 3), degree).solve()
    energies = np.diag(X @ fit.laplacian @ X.T)
    misfit = (8 - 1 + 3) * np.log1p(energies / 3).mean()
    assert fit.objective == pytest.approx(misfit - oracle.log_gdet(fit.laplacian, 1))
    smooth = sg.Problem(sg.Laplacian(), sg.Smoothness(X), degree).solve()
    assert smooth.objective == pytest.approx(np.trace(X @ smooth.laplacian @ X.T) / len(X))
    near = sg.Problem(sg.Laplacian(), sg.Nearest(2 * fit.laplacian), degree).solve()
    assert near.objective == pytest.approx(((near.laplacian - 2 * fit.laplacian) ** 2).sum())


def test_spectral():
    fit = sg.Problem(sg.Laplacian(), sg.Gaussian(S) + sg.Spectral(2, 20.0, 0.5, 2.0)).solve()
    d = np.linalg.eigvalsh(fit.laplacian)
    lam = np.clip((d[2:] + np.sqrt(d[2:] ** 2 + 4 / 20)) / 2, 0.5, 2.0)
    distance = (d[:2] ** 2).sum() + ((d[2:] - lam) ** 2).sum()
    assert fit.objective == pytest.approx(
        (S * fit.laplacian).sum() - np.log(lam).sum() + 10 * distance
    )
    assert d[1] < 0.1 < 0.4 < d[2] < d[-1] < 2.1


@pytest.mark.parametrize(
    "edges",
    [
        Edges.complete(6),
        Edges.across(np.array([1, 0, 0, 1, 0, 0], dtype=bool)),
        Edges.of_mask(np.triu(sg.lattice(2, 3))),
        Edges.of_mask(np.triu(sg.lattice(300))),
    ],
)
def test_operators_and_their_adjoints(edges):
    rng, p = np.random.default_rng(0), edges.n_nodes
    w, y, Z = rng.random(len(edges)), rng.normal(size=p), rng.normal(size=(9, p))
    L = edges.laplacian(w)
    assert (L * (Z.T @ Z)).sum() == pytest.approx(w @ edges.distances(Z.T @ Z))
    assert edges.degrees(w) @ y == pytest.approx(w @ edges.end_sums(y))
    assert edges.sample_costs(Z) == pytest.approx(edges.distances(Z.T @ Z))
    assert edges.energies(w, Z) == pytest.approx(np.diag(Z @ L @ Z.T))
    graph = LaplacianSpace(tuple(range(p)), edges)
    assert graph.log_gdet(w) == pytest.approx(oracle.log_gdet(L, 1))
    assert graph.view("weights", w) == pytest.approx(-L[np.triu_indices(p, 1)])
    for space in graph, PrecisionSpace(graph.nodes, edges):
        x = rng.random(space.size)
        for view in "weights", "degrees", "matrix":
            np.testing.assert_allclose(space.operator(view) @ x, space.view(view, x).ravel())
