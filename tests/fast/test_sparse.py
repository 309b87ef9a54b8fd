"""Large sparse problems give the dense methods' answers, without a p x p array."""

import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from scipy.signal import lfilter
from scipy.sparse.linalg import splu
from threadpoolctl import threadpool_limits

import structgraph as sg
from structgraph.certificates.bound import shows_conflict
from structgraph.fast.glasso.selected import SelectedLogDet
from structgraph.linalg import storage
from structgraph.linalg.edges import Edges
from structgraph.linalg.ordering import minimum_degree
from structgraph.modeling.point import Point


def chain(p, n, seed=0):
    return lfilter([0.866], [1, -0.5], np.random.default_rng(seed).standard_normal((n, p)), axis=1)


@pytest.mark.parametrize("seed", range(3))
def test_the_sparse_factor_is_the_dense_one(seed):
    rng, p = np.random.default_rng(seed), 150
    mask = np.triu(rng.random((p, p)) < 0.02, 1)
    edges = Edges.of_matrix(mask | mask.T)
    entries = rng.standard_normal(len(edges))
    diagonal = edges.degrees(np.abs(entries)) + 0.1
    A, factor = (
        edges.symmetric(entries, diagonal),
        edges.sparse_factor(edges, np.r_[entries, diagonal]),
    )
    inverse = np.linalg.inv(A)
    assert factor.log_det == pytest.approx(np.linalg.slogdet(A)[1])
    expected = np.r_[edges.entries(inverse), inverse.diagonal()]
    np.testing.assert_allclose(factor.selected_inverse()[factor.places], expected, atol=1e-10)
    found = np.zeros((p, p))
    for rows, columns, block in factor.inverse_blocks():
        found[np.ix_(rows, columns)] = block
        found[np.ix_(columns, rows)] = block.T
    np.testing.assert_allclose(found, inverse, atol=1e-10)


@pytest.mark.parametrize(
    ("variable", "objective", "constraints"),
    [
        (sg.Laplacian, sg.Gaussian.from_samples, []),
        (sg.Laplacian, sg.Gaussian.from_samples, [sg.Degree(1.0)]),
        (sg.Laplacian, lambda X: sg.StudentT(X, 5), []),
        (sg.Precision, sg.Gaussian.from_samples, []),
        (sg.Precision, lambda X: sg.Gaussian.from_samples(X) + sg.L1(0.05), [sg.Attractive()]),
    ],
)
def test_a_sparse_support_gives_the_dense_answer(variable, objective, constraints, monkeypatch):
    def declare():
        support = sg.Support(sg.lattice(26, 26))
        return sg.Problem(variable(), objective(chain(676, 300)), [support, *constraints])

    fit = (problem := declare()).solve()
    assert problem._model.space.edges.is_sparse
    assert fit.step_gap < 1e-6
    np.testing.assert_array_equal(fit.to_sparse().toarray(), fit.matrix)
    monkeypatch.setattr(Edges, "is_sparse", False)
    np.testing.assert_allclose(fit.matrix, declare().solve().matrix, atol=2e-4)


@pytest.mark.parametrize("constraints", [[], [sg.Attractive()]])
def test_the_screened_lasso_is_the_dense_one(constraints, monkeypatch):
    def declare():
        loss = sg.Gaussian.from_samples(chain(1500, 300))
        return sg.Problem(sg.Precision(), loss + sg.L1(0.3), constraints)

    monkeypatch.setattr(storage, "SWEEP_SECONDS", 1.0)
    fit = (problem := declare()).solve()
    assert problem._declared.model.is_screened
    assert sg.certify(problem, fit.matrix).gap < 1e-5
    monkeypatch.setattr(storage, "LARGE", 10_000)
    np.testing.assert_allclose(fit.matrix, declare().solve().matrix, atol=1e-5)


@pytest.mark.parametrize(
    "estimator", [sg.GraphicalLasso(0.35), sg.LaplacianGraph(n_neighbors=2)], ids=repr
)
def test_an_estimator_finds_a_long_chain_without_a_dense_matrix(estimator):
    p, X = 10_500, chain(10_500, 400)
    tracemalloc.start()
    estimator.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * p * p
    assert sparse.issparse(estimator.get_precision())
    assert np.count_nonzero(estimator.adjacency_.diagonal(1)) > 0.99 * p
    assert estimator.adjacency_.nnz < 2.1 * p


def test_a_large_lasso_that_would_fill_in_is_refused():
    loss = sg.Gaussian.from_samples(chain(10_500, 60))
    with pytest.raises(sg.InputError, match="fills in"):
        sg.Problem(sg.Precision(), loss + sg.L1(0.05)).solve()


def test_a_large_answer_is_not_made_dense_to_be_checked():
    p, loss = 10_500, sg.Gaussian.from_samples(chain(10_500, 20))
    problem = sg.Problem(sg.Laplacian(), loss, [sg.Support(sg.lattice(p))])
    with pytest.raises(sg.InputError, match="gap"):
        sg.certify(problem, sparse.eye_array(p))


def scattered(p, per_node, seed=0):
    edges = Edges(p, *np.random.default_rng(seed).integers(0, p, (2, per_node * p)))
    return Edges.union(edges.select(edges.head != edges.tail))


def with_hubs(p, count):
    hubs = Edges(p, np.repeat(np.arange(count), p - count), np.tile(np.arange(count, p), count))
    return Edges.union(hubs, Edges(p, np.arange(p - 1), np.arange(1, p)))


@pytest.mark.parametrize(
    "edges", [Edges.of_matrix(sg.lattice(12, 12, 5)), scattered(600, 2), with_hubs(600, 2)]
)
def test_the_order_fills_in_as_little_as_superlu_s(edges):
    A = sparse.csc_array(edges.laplacian(np.ones(len(edges))) + np.eye(edges.n_nodes))
    order = np.argsort(edges.elimination.number)
    assert np.array_equal(np.sort(edges.elimination.number), np.arange(edges.n_nodes))
    ours = splu(A[order][:, order], "NATURAL", diag_pivot_thresh=0).L.nnz
    assert ours < 1.1 * splu(A, "MMD_AT_PLUS_A", diag_pivot_thresh=0).L.nnz


def test_the_ordering_stops_only_once_the_limit_is_sure_to_be_passed():
    edges = scattered(600, 3)
    pattern = edges.adjacency(np.ones(len(edges)))
    rows = pattern.indptr.astype(np.intp), pattern.indices.astype(np.intp)
    order = minimum_degree(*rows, np.inf, np.inf)
    A = edges.laplacian(np.ones(len(edges))) + np.eye(600)
    columns = np.count_nonzero(np.linalg.cholesky(A[np.ix_(order, order)]), axis=0)
    entries, longest = float(columns.sum()), float(columns.max())
    assert len(minimum_degree(*rows, entries, longest)) == 600
    assert len(minimum_degree(*rows, entries / 2, np.inf)) < 500
    assert len(minimum_degree(*rows, np.inf, longest - 1)) < 500


def test_a_product_beside_a_hub_is_the_dense_one():
    edges, rng = with_hubs(400, 2), np.random.default_rng(0)
    x = np.r_[rng.uniform(-1, 1, len(edges)), np.full(400, 400.0)]
    v = rng.standard_normal(len(x))
    log_det = SelectedLogDet(edges, edges, x)
    log_det.covariance(edges)
    A, D = (edges.symmetric(z[:-400], z[-400:]) for z in (x, v))
    expected = np.r_[edges.entries(A @ D @ A), (A @ D @ A).diagonal()]
    np.testing.assert_allclose(log_det.hessian(edges)[1](v), expected, atol=1e-7)


@pytest.mark.parametrize(("count", "alpha"), [(1, 0.0), (2, 0.0), (1, 0.05)])
def test_hubs_cost_a_precision_only_a_few_steps(count, alpha):
    X, edges = chain(1200, 200), with_hubs(1200, count)
    X[:, count:] += X[:, :count] @ np.random.default_rng(1).uniform(0.3, 0.6, (count, 1200 - count))
    support = sg.Support(edges.adjacency(np.ones(len(edges))))
    fit = sg.Problem(sg.Precision(), sg.Gaussian.from_samples(X) + sg.L1(alpha), [support]).solve()
    assert fit.n_iter < 20 and fit.gap < 1e-5


def test_threads_do_not_change_a_laplacian():
    loss, fits = sg.Gaussian.from_samples(chain(1500, 100)), []
    for threads in 1, 2:
        with threadpool_limits(threads):
            fits.append(sg.Problem(sg.Laplacian(), loss).solve())
    np.testing.assert_allclose(fits[0].matrix, fits[1].matrix, atol=1e-6)


GRID = sg.Laplacian(nodes=400)


@pytest.mark.parametrize(
    "constraints",
    [
        lambda bound: [GRID.degrees >= 1, cp.sum(GRID.degrees) <= 400 * bound],
        lambda bound: [GRID.degrees >= 1, cp.norm(GRID.degrees) <= 20 * bound],
        lambda bound: [GRID.degrees[21] >= 4, GRID.weights <= bound],
    ],
)
def test_a_conflict_is_found_on_a_graph_too_large_for_admm(constraints, monkeypatch):
    def solve(bound):
        loss, support = sg.Gaussian.from_samples(chain(400, 50)), sg.Support(sg.lattice(20, 20))
        return sg.Problem(GRID, loss, [support, *constraints(bound)]).solve_quietly()

    monkeypatch.setattr(storage, "MAX_NODES", 100)
    with pytest.raises(sg.InfeasibleError):
        solve(0.9)
    feasible = solve(1.1)
    assert feasible.status == "optimal"
    proof = feasible._proof
    point = Point(proof.fitted, proof.solution.x / 2, proof.solution.auxiliaries)
    assert not shows_conflict(point, {name: 1e6 * y for name, y in proof.solution.duals.items()})
