"""Each structure is recovered from samples of a planted graph."""

import tracemalloc

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import structgraph as sg
from structgraph import datasets, metrics
from tests import oracle


def fit_to(truth, n, penalty=None, constraints=(), variable=None, seed=0):
    loss = sg.Gaussian.from_samples(truth.sample(n, seed=seed))
    objective = loss if penalty is None else loss + penalty
    return sg.Problem(variable or sg.Laplacian(), objective, constraints).solve()


@pytest.mark.parametrize(
    "make", [datasets.tree_graph, datasets.grid_graph, datasets.bipartite_graph]
)
def test_log_penalty_finds_the_exact_support(make):
    truths = [make(seed=seed) for seed in range(10)]
    fits = [fit_to(t, 6400, sg.LogPenalty(0.002, 1e-3), seed=s) for s, t in enumerate(truths)]
    assert len(truths[0].matrix) == 64
    assert np.mean(list(map(metrics.edge_f1, truths, fits))) >= 0.95


@pytest.mark.parametrize("penalty", [sg.MCP(0.05), sg.SCAD(0.05)])
def test_folded_penalties_on_a_grid(penalty):
    truth = datasets.grid_graph(5, 5)
    plain = metrics.edge_f1(truth, fit_to(truth, 2500))
    assert metrics.edge_f1(truth, fit_to(truth, 2500, penalty)) >= 0.95 > plain


def test_l1_makes_a_laplacian_denser_and_explain_says_so():
    truth = datasets.grid_graph(5, 5)
    assert len(fit_to(truth, 2500, sg.L1(1.0)).edges()) > len(fit_to(truth, 2500).edges())
    assert "denser" in sg.Problem(sg.Laplacian(), sg.Gaussian(np.eye(3)) + sg.L1(1)).explain()


def test_tree():
    truth = datasets.tree_graph(40)
    fit = fit_to(truth, 2000, constraints=[sg.Tree()])
    assert metrics.edge_f1(truth, fit) == 1
    assert metrics.relative_error(truth, fit) < 0.06


def test_grid_with_known_support():
    truth = datasets.grid_graph(5, 6)
    fit = fit_to(truth, 3000, constraints=[sg.Support(sg.lattice(5, 6))])
    assert metrics.edge_f1(truth, fit) == 1
    assert metrics.relative_error(truth, fit) < 0.06


@pytest.mark.parametrize("degrees", [sg.Degree(4.0), sg.DegreeRange(3.9, 4.1)])
def test_regular_graph(degrees):
    truth = datasets.regular_graph(30, 4)
    fit = fit_to(truth, 1500, constraints=[degrees, sg.MaxNeighbors(4)])
    assert metrics.edge_f1(truth, fit) == 1
    assert np.abs(fit.laplacian.diagonal() - 4).max() <= 0.1 + 1e-6


@pytest.mark.parametrize("m", [2, 3, 5])
def test_max_neighbors_holds_exactly(m):
    loss = sg.Gaussian.from_samples(oracle.clustered_samples(31))
    for variable, more in (
        (sg.Laplacian(), []),
        (sg.Laplacian(), [sg.Degree(1)]),
        (sg.Precision(), []),
    ):
        fit = sg.Problem(variable, loss, [sg.MaxNeighbors(m), *more]).solve()
        assert (fit.adjacency != 0).sum(axis=1).max() == m
        assert isinstance(variable, sg.Precision) or fit.labels.max() == 0


def test_ky_fan_sharpens_communities_and_stays_connected():
    truth = datasets.modular_graph(36, 3, between=0.05)
    plain, soft = fit_to(truth, 200), fit_to(truth, 200, sg.KyFan(3, 2.0))
    assert soft.labels.max() == 0
    assert metrics.modularity(soft, truth.labels) > metrics.modularity(plain, truth.labels) + 0.02


def test_spectral_finds_components():
    returns, sectors = datasets.sector_returns(24, 3)
    fit = sg.Problem(sg.Laplacian(), sg.Gaussian(returns.corr()) + sg.Spectral(3, 100.0)).solve()
    assert adjusted_rand_score(sectors, fit.labels) == 1


@pytest.mark.parametrize(
    ("penalty", "constraints"),
    [
        (sg.LogDegree(1.0) + sg.SquaredFrobenius(0.3), []),
        (sg.SquaredFrobenius(0.1), [sg.Degree(1.0)]),
    ],
)
def test_smooth_signals(penalty, constraints):
    truth = datasets.regular_graph(24, 2)
    fit = sg.Problem(
        sg.Laplacian(), sg.Smoothness(truth.sample(2000)) + penalty, constraints
    ).solve()
    assert metrics.edge_f1(truth, fit, threshold=0.1) >= 0.95


@pytest.mark.parametrize("seed", range(3))
def test_bipartite_sides_are_learned(seed):
    truth = datasets.bipartite_graph(18, 10, 0.25, seed=seed)
    learned = fit_to(truth, 300, variable=sg.Bipartite())
    known = fit_to(truth, 300, variable=sg.Bipartite(truth.labels == 0))
    assert adjusted_rand_score(truth.labels, learned.left) == 1
    assert learned.objective == pytest.approx(known.objective)
    assert np.array_equal(known.biadjacency, -known.laplacian[:18, 18:])
    assert metrics.relative_error(truth, known) < 0.2


def test_learned_sides_are_exact_on_data_that_has_none():
    fit = sg.Problem(sg.Bipartite(), sg.Gaussian.from_samples(oracle.clustered_samples(15))).solve()
    assert not fit.adjacency.toarray()[fit.left[:, None] == fit.left].any()
    assert fit.labels.max() == 0


def hubs(n_left, n_right, n, seed=0):
    rng = np.random.default_rng(seed)
    right, homes = rng.normal(size=(n, n_right)), np.arange(n_left) % n_right
    return np.c_[right[:, homes] + rng.normal(size=(n, n_left)), right], homes


@pytest.mark.parametrize("k", [2, 4])
def test_bipartite_components(k):
    X, homes = hubs(24, 4, 200)
    problem = sg.Problem(
        sg.Bipartite(range(24)), sg.Gaussian.from_samples(X), [sg.Degree(1), sg.Components(k)]
    )
    fit = problem.solve()
    assert fit.labels.max() + 1 == k
    assert np.array_equal(fit.biadjacency.argmax(axis=1), homes)
    assert fit.biadjacency.sum(axis=1) == pytest.approx(1)


def test_a_tall_bipartite_fit_forms_no_square_matrix():
    sg.BipartiteGraph(range(9)).fit(hubs(9, 3, 30)[0])  # compiling is not what is measured
    X, homes = hubs(4000, 5, 60)
    tracemalloc.start()
    fit = sg.BipartiteGraph(range(4000)).fit(X).result_
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000**2
    assert (fit.biadjacency.argmax(axis=1) == homes).mean() > 0.99


@pytest.mark.parametrize(
    ("variable", "truth"),
    [
        (sg.Laplacian(), datasets.grid_graph(4, 4)),
        (sg.Bipartite(range(10)), datasets.bipartite_graph(10, 6, 0.3)),
        (sg.Precision(), datasets.factor_graph(12, 2)),
        (sg.FactorPrecision(2), datasets.factor_graph(12, 2)),
    ],
)
def test_heavy_tails(variable, truth):
    X = truth.sample(3000, nu=3)
    gaussian = sg.Problem(variable, sg.Gaussian.from_samples(X))
    gaussian, student = (
        gaussian.solve_quietly(),
        sg.Problem(variable, sg.StudentT(X, "auto")).solve(),
    )

    def shape_error(fit):
        return metrics.relative_error(truth, fit.matrix * truth.matrix.trace() / fit.matrix.trace())

    assert student.nu == pytest.approx(3, rel=0.15)
    assert shape_error(student) < min(0.1, shape_error(gaussian))


def test_datasets_are_seeded_and_have_their_structure():
    assert np.array_equal(datasets.tree_graph(seed=3).matrix, datasets.tree_graph(seed=3).matrix)
    assert datasets.tree_graph(30).support.sum() == 2 * 29
    assert oracle.n_components(datasets.k_component_graph(30, 4).matrix) == 4
    assert oracle.n_components(datasets.modular_graph(30, 4).matrix) == 1
    assert oracle.n_components(datasets.bipartite_graph(3, 9, 0.0).matrix) == 1
    assert oracle.n_components(datasets.factor_graph(20, 4).matrix) == 4
    assert oracle.n_components(datasets.factor_graph(20, 4, connected=True).matrix) == 1
    assert set(datasets.regular_graph(20, 6).support.sum(axis=1)) == {6}
    assert set(sg.lattice(4, 5, periodic=True).sum(axis=1)) == {4}
    truth = datasets.grid_graph(2, 3)
    np.testing.assert_allclose(
        oracle.covariance(truth.sample(100_000)), np.linalg.pinv(truth.matrix), atol=0.02
    )


def test_metrics():
    pairs = np.kron(np.eye(2), [[0, 1], [1, 0]])
    assert metrics.modularity(pairs, ["a", "a", "b", "b"]) == pytest.approx(0.5)
    assert metrics.relative_error(pairs, 1.5 * pairs) == pytest.approx(0.5)
    assert metrics.edge_f1(pairs, np.ones((4, 4))) == pytest.approx(0.5)
    assert metrics.edge_f1(pairs, pairs + 0.01, threshold=0.1) == 1


@pytest.mark.parametrize("loss", [sg.Nearest, lambda L: sg.Gaussian(np.linalg.pinv(L))])
def test_exact_data_gives_the_exact_support(loss):
    truth = datasets.modular_graph(30, 3)
    assert metrics.edge_f1(truth, sg.Problem(sg.Laplacian(), loss(truth.matrix)).solve()) == 1


def test_k_component_graph():
    truth = datasets.k_component_graph(36, 3)
    fit = fit_to(truth, 3600, sg.LogPenalty(0.002), [sg.Components(3)])
    assert adjusted_rand_score(truth.labels, fit.labels) == 1
    assert metrics.edge_f1(truth, fit) >= 0.95
