"""Each refusal of a problem with no solution starts exactly where the solutions end."""

import numpy as np
import pytest

import structgraph as sg
from structgraph._util.errors import UnboundedError
from tests import oracle

X = oracle.clustered_samples(6)
LOSS = sg.Gaussian(oracle.covariance(X))
PAIRS = np.kron(np.eye(3), [[1, -1], [-1, 1]])


def test_a_likelihood_needs_enough_neighbours_to_join_its_components():
    with pytest.raises(sg.InfeasibleError, match="too few edges to join 6 nodes into 2"):
        sg.Problem(sg.Laplacian(), LOSS, [sg.MaxNeighbors(1), sg.Components(2)])
    problem = sg.Problem(sg.Laplacian(), LOSS, [sg.MaxNeighbors(1), sg.Components(3)])
    assert sg.certify(problem, PAIRS).feasible


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("p", "k", "more"),
    [(6, 3, []), (9, 6, []), (8, 4, [sg.Degree(1.0)]), (12, 6, [sg.Support(sg.lattice(3, 4))])],
)
def test_one_neighbour_each_makes_components_of_pairs(p, k, more, seed):
    X = np.random.default_rng(seed).standard_normal((30, p))
    constraints = [sg.MaxNeighbors(1), sg.Components(k), *more]
    problem = sg.Problem(sg.Laplacian(), sg.Gaussian.from_samples(X), constraints)
    fit = problem.solve()
    assert len(fit.edges()) == p - k and sg.certify(problem, fit).feasible


@pytest.mark.parametrize("seed", range(4))
def test_pairs_may_be_more_than_the_components_without_a_likelihood(seed):
    loss = sg.Smoothness(np.random.default_rng(seed).standard_normal((30, 8)))
    constraints = [sg.MaxNeighbors(1), sg.Components(3), sg.Degree(1.0)]
    fit = sg.Problem(sg.Laplacian(), loss + sg.SquaredFrobenius(1.0), constraints).solve()
    assert np.bincount(fit.labels).tolist() == [2] * 4


def test_a_graph_without_a_likelihood_may_fall_into_pairs():
    fit = sg.Problem(sg.Laplacian(), sg.Nearest(PAIRS), [sg.MaxNeighbors(1)]).solve()
    np.testing.assert_allclose(fit.matrix, PAIRS, atol=1e-6)


@pytest.mark.parametrize("objective", [LOSS, sg.Smoothness(X) + sg.LogDegree(1.0)])
def test_a_logarithm_needs_some_budget(objective):
    with pytest.raises(sg.InfeasibleError, match="budget of 0 is too small"):
        sg.Problem(sg.Laplacian(), objective, [sg.OffDiagonalBudget(0.0)])


def test_the_budget_must_cover_the_degrees():
    with pytest.raises(sg.InfeasibleError, match="too small"):
        sg.Problem(sg.Laplacian(), LOSS, [sg.Degree(2.0), sg.OffDiagonalBudget(11.99)])
    fit = sg.Problem(sg.Laplacian(), LOSS, [sg.Degree(2.0), sg.OffDiagonalBudget(12.0)]).solve()
    np.testing.assert_allclose(fit.matrix.diagonal(), 2, atol=1e-5)


def test_a_log_degree_may_not_outweigh_the_tails():
    with pytest.raises(UnboundedError, match=r"below nu / p = 0\.5\."):
        sg.Problem(sg.Laplacian(), sg.StudentT(X, 3.0) + sg.LogDegree(0.5))
    assert not sg.Problem(sg.Laplacian(), sg.StudentT(X, 3.0) + sg.LogDegree(0.49)).is_convex


def test_the_share_of_zero_rows_that_the_tails_bear():
    """It is nu / (nu + p), here a third of the 36 rows."""

    def declare(n_zero):
        rows = X * (np.arange(len(X)) >= n_zero)[:, None]
        return sg.Problem(sg.Precision(), sg.StudentT(rows, 3.0))

    with pytest.raises(UnboundedError, match=r"12 of the 36 rows.*33\.3%"):
        declare(12)
    assert not declare(11).is_convex


def test_a_bound_on_a_forbidden_edge_is_a_conflict_only_if_zero_breaks_it():
    G = sg.Laplacian(nodes=6)
    support = sg.Support(sg.lattice(2, 3))
    with pytest.raises(sg.InfeasibleError):
        sg.Problem(G, LOSS, [support, -G.matrix[0, 5] >= 1e-3]).solve()
    fit = sg.Problem(G, LOSS, [support, -G.matrix[0, 5] <= 1e-3]).solve()
    assert fit.objective == pytest.approx(sg.Problem(G, LOSS, [support]).solve().objective)


def test_a_node_with_no_edge_is_refused_only_if_it_needs_a_degree():
    mask = np.ones((6, 6), dtype=bool)
    mask[5] = mask[:, 5] = False
    support = sg.Support(mask, allow_isolated=True)
    with pytest.raises(sg.InfeasibleError, match=r"5.* need a positive degree"):
        sg.Problem(sg.Laplacian(), sg.Smoothness(X), [support, sg.Degree(1.0)])
    low = np.array([1.0, 1, 1, 1, 1, 0])
    fit = sg.Problem(sg.Laplacian(), LOSS, [support, sg.DegreeRange(low, 1.0)]).solve()
    np.testing.assert_allclose(fit.matrix.diagonal(), low, atol=1e-5)
