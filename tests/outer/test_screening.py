"""A smooth graph that is solved among neighbours is the one over all pairs, with a true gap."""

import pickle
import tracemalloc
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform
from sklearn.neighbors import kneighbors_graph

import structgraph as sg
from structgraph._util.driver import Monitor
from structgraph.api.backends import Backend
from structgraph.api.bounds import bound_at, close_solution
from structgraph.linalg import near_pairs, storage
from structgraph.linalg.edges import Edges
from structgraph.linalg.near_pairs import Points
from structgraph.outer.screening import smooth

P = 200
NORMAL = np.random.default_rng(0).standard_normal((12, P))
UNEVEN = np.r_[P / 4, np.random.default_rng(1).uniform(0.2, 3, P - 1)]
G = sg.Laplacian(nodes=P)
RIDGE = sg.SquaredFrobenius(0.5)

SIGNALS = {
    "normal": NORMAL,
    "hub": 3 * NORMAL * np.where(np.arange(P) == 7, 1e-3, 1),
    "copies": NORMAL[:, np.arange(P) % 7],
    "outliers": NORMAL * np.where(np.arange(P) < 3, 1e3, 1),
    "far clusters": NORMAL[:2] + 3e3 * (np.arange(P) % 3),
    "sorted line": np.sort(NORMAL[:1]) * [[30], [10]],
    "dense": NORMAL / 10,
}


class NearTwo(sg.Penalty):
    acts_on = "degrees"

    def value(self, d):
        return float(((d - 2) ** 2).sum())

    def prox(self, v, step):
        return (v + 4 * step) / (1 + 2 * step)


MODELS = {
    "logs": (sg.LogDegree(1.0) + RIDGE, []),
    "logs and a lasso": (sg.LogDegree(1.0) + sg.L1(0.1), []),
    "two sets of signals": (0.3 * sg.Smoothness(NORMAL[:5] ** 2) + sg.LogDegree(2.0) + RIDGE, []),
    "equal degrees": (RIDGE, [sg.Degree(1.0)]),
    "a matching": (0, [sg.Degree(1.0)]),
    "uneven degrees": (RIDGE, [sg.Degree(UNEVEN)]),
    "a range": (RIDGE + sg.L1(0.05), [sg.DegreeRange(1, 2)]),
    "a budget": (sg.LogDegree(1.0) + RIDGE, [sg.OffDiagonalBudget(P / 2)]),
    "Dong's": (RIDGE + cp.sum_squares(G.degrees), [cp.sum(G.degrees) == P]),
    "uneven in CVXPY": (RIDGE, [G.degrees == UNEVEN]),
    "a heavy pair": (RIDGE, [G.degrees[0] + G.degrees[99] >= 150, G.degrees[1:99] <= 0.5]),
    "a reward": (RIDGE + cp.sum(cp.huber(G.degrees - 3)) - 0.2 * cp.sum(G.degrees), []),
    "a prox": (RIDGE + NearTwo(), []),
}


def declared(model, signals="normal", screened=True):
    terms, constraints = MODELS[model]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(storage, "LARGE", 100 if screened else 1000)
        problem = sg.Problem(G, sg.Smoothness(SIGNALS[signals]) + terms, constraints)
    assert problem._declared.model.is_screened == screened
    return problem


@pytest.fixture(autouse=True)
def few_candidates(monkeypatch):
    """So that small graphs take several rounds, with full heaps and several blocks."""
    monkeypatch.setattr(smooth, "NEIGHBOURS", 3)
    monkeypatch.setattr(smooth, "FEWEST_ADMITTED", 4)
    monkeypatch.setattr(near_pairs, "ROWS", 48)
    monkeypatch.setattr(near_pairs, "COLUMNS", 64)


@pytest.mark.parametrize(
    ("model", "signals"),
    [(model, "normal") for model in MODELS]
    + [
        (model, signals)
        for model in ("logs", "logs and a lasso", "a range", "equal degrees", "a matching")
        for signals in list(SIGNALS)[1:]
    ],
)
def test_the_answer_is_that_over_all_pairs(model, signals):
    fit = declared(model, signals).solve()
    whole = declared(model, signals, screened=False).solve(tol=1e-7)
    tolerance = 1e-5 * max(abs(whole.objective), P)
    assert fit.status == whole.status == "optimal"
    assert fit.objective == pytest.approx(whole.objective, abs=tolerance)
    assert fit.gap < tolerance
    assert fit.lower_bound <= whole.objective + 1e-3 * tolerance


@pytest.mark.parametrize("model", ["logs", "logs and a lasso", "a range", "Dong's", "a budget"])
def test_withheld_edges_show_in_the_gap(model, monkeypatch):
    optimum = declared(model, screened=False).solve().objective
    monkeypatch.setattr(smooth, "NEIGHBOURS", 1)
    monkeypatch.setattr(smooth, "widening", lambda model, _: smooth.Widening(model.space.edges))
    fit = declared(model).solve()
    assert fit.objective > optimum + 1e-2
    assert fit.lower_bound <= optimum


def test_one_withheld_edge_shows_in_the_bound_despite_earlier_passes():
    fit = declared("logs").solve()
    model, solution = fit._proof.fitted, fit._proof.solution
    is_kept = np.arange(len(solution.x)) != np.argsort(solution.x)[-50]
    without = replace(model.restrict(is_kept)[0], is_screened=False)
    found = close_solution(without, None, 1e-9)
    assert bound_at(without, found).value > fit.objective + 1e-3
    found = replace(found, cleared=solution.cleared)
    assert bound_at(replace(without, is_screened=True), found).value <= fit.objective


@pytest.mark.parametrize("signals", SIGNALS)
@pytest.mark.parametrize("count", [2, 1000])
def test_no_pair_that_is_left_out_is_negative_at_the_floors(signals, count):
    rng, points = np.random.default_rng(2), SIGNALS[signals].T
    lengths = squareform(pdist(points, "sqeuclidean"))
    prices = -np.sort(lengths, axis=1)[:, 10] / 2  # so that many pairs are at zero exactly
    searched = rng.random(P) < 0.6
    known = Points(points).neighbours(2)
    edges, floors = Points(points).gainful_pairs(prices * (1 + 1e-12), searched, known, count)
    is_listed = Edges.union(known, edges).symmetric(np.ones(len(Edges.union(known, edges))), 1) > 0
    is_left = ~is_listed & (searched | searched[:, None])
    assert (lengths + floors + floors[:, None])[is_left].min() >= 0
    assert not np.isin(edges.keys(), known.keys()).any()
    assert is_left.mean() > 0.5
    if count > P:
        np.testing.assert_array_equal(floors, prices * (1 + 1e-12))


def test_the_gap_needs_no_further_pass_even_in_another_process(monkeypatch):
    fit = pickle.loads(pickle.dumps(declared("logs").solve()))
    monkeypatch.setattr(Points, "_search", None)
    assert fit.gap < 1e-5


def test_limits_starts_duals_and_the_reference_work_as_on_all_pairs():
    problem, whole = declared("equal degrees"), declared("equal degrees", screened=False)
    fit, expected = problem.solve(), whole.solve()
    early = problem.solve_quietly(max_iter=1)
    assert early.status == "max_iter" and early.lower_bound <= expected.objective + 1e-6
    np.testing.assert_allclose(problem.solve(start=early).matrix, expected.matrix, atol=1e-5)
    degree = MODELS["equal degrees"][1][0]
    np.testing.assert_allclose(fit.dual(degree), expected.dual(degree), atol=1e-4)
    assert sg.certify(problem, fit).gap < 1e-4
    assert problem.solve_quietly("reference", max_iter=1)._space.edges.is_complete
    assert f"{P * (P - 1) // 2} possible edges" in problem.explain()


def test_the_order_of_the_nodes_in_a_solve_changes_nothing():
    problem = declared("a reward")
    fit = problem._solve(Backend("fast", "auto"), Monitor(1e-6), None, canonical=True)
    assert fit._order is not None and fit.gap < 1e-4
    np.testing.assert_allclose(fit.matrix, problem.solve().matrix, atol=1e-4)


def test_degrees_that_no_graph_has_are_refused(monkeypatch):
    monkeypatch.setattr(storage, "LARGE", 100)
    degrees = np.r_[P, np.ones(P - 1)]
    for constraint in sg.Degree(degrees), G.degrees == degrees:
        with pytest.raises(sg.InfeasibleError):
            sg.Problem(G, sg.Smoothness(NORMAL) + RIDGE, [constraint]).solve()


def test_too_many_edges_are_refused(monkeypatch):
    monkeypatch.setattr(storage, "MAX_NODES", 100)
    monkeypatch.setattr(storage, "MOST_EDGES", 10 * P)
    with pytest.raises(sg.InputError, match="sparser"):
        declared("logs", "dense").solve()


def test_a_large_graph_needs_neither_a_dense_matrix_nor_a_factor(monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr(Edges, "elimination", None)
    p = 10_500
    X = 2 * np.random.default_rng(0).standard_normal((10, p))
    objective = sg.Smoothness(X) + sg.LogDegree(1.0) + RIDGE
    tracemalloc.start()
    fit = sg.Problem(sg.Laplacian(), objective).solve()
    gap = fit.gap
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.status == "optimal" and gap < 1e-6 * p and peak < p * p

    mask = kneighbors_graph(X.T, 5, n_jobs=1)
    near = sg.Problem(sg.Laplacian(), objective, [sg.Support(mask + mask.T)]).solve()
    assert near.gap < 1e-6 * p and near.objective > fit.objective
