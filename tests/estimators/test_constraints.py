"""An estimator's `constraints`, as a function of the graph."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import KFold

import structgraph as sg

X, _ = sg.datasets.sector_returns(9, 3, 240)
S = X.corr().to_numpy()
OFF = 1 - np.eye(9)
LATE = X.assign(A1=X.A1[130:])  # the first windows lack a column
FIRST_WINDOW = X[:120].drop(columns="A1")
MASK = pd.DataFrame(np.abs(np.subtract.outer(range(9), range(9))) < 4, X.columns, X.columns)


def capped(G):
    return cp.abs(G.weights) <= 0.3


def first_window(estimator, **options):
    return sg.rolling(estimator, LATE, 120, 120, **options).iloc[0]


def assert_same(first, second, atol=1e-4):
    np.testing.assert_allclose(first.result_.matrix, second.result_.matrix, atol=atol)


def test_constraints_penalties_and_terms_together_match_cvxpy():
    def rules(G):
        level = cp.Variable()
        evenness = 0.1 * cp.norm1(cp.diag(G.matrix) - level)
        return [G.weights >= -0.4, [sg.Attractive()], evenness + sg.SquaredFrobenius(0.01)]

    A = cp.Variable((9, 9), symmetric=True)
    edges = cp.multiply(OFF, A)
    penalty = 0.05 * cp.sum(cp.abs(edges)) + 0.01 * cp.sum_squares(edges)
    penalty += 0.1 * cp.norm1(cp.diag(A) - cp.Variable())
    bounds = [cp.upper_tri(A) >= -0.4, cp.upper_tri(A) <= 0]
    objective = cp.Minimize(cp.trace(S @ A) - cp.log_det(A) + penalty)
    cp.Problem(objective, bounds).solve(solver="SCS", eps=1e-9)
    assert A.value.min() == pytest.approx(-0.4, abs=1e-6)
    for units in 1, np.geomspace(0.01, 100, 9):  # G is on the standardised scale
        fitted = sg.GraphicalLasso(0.05, constraints=rules).fit(X * units)
        np.testing.assert_allclose(fitted.result_.matrix, A.value, atol=1e-4)


@pytest.mark.parametrize(
    ("estimator", "variable", "terms"),
    [
        (sg.AttractiveGraph(), sg.Precision(nodes=9), [sg.Attractive()]),
        (sg.LatentGraphicalLasso(0.0, 2.0), sg.LatentPrecision(2.0, nodes=9), []),
        (sg.GFA(2, 18.0), sg.FactorPrecision(2, nodes=9), [sg.OffDiagonalBudget(18.0)]),
        (sg.LaplacianGraph(), sg.Laplacian(nodes=9), []),
        (sg.BipartiteGraph(), sg.Bipartite(nodes=9), []),
        (
            sg.BipartiteGraph(np.arange(9) % 2 == 0),
            sg.Bipartite(np.arange(9) % 2 == 0, nodes=9),
            [sg.Degree(1.0)],
        ),
    ],
    ids=["attractive", "latent", "gfa", "laplacian", "learned sides", "given sides"],
)
def test_each_estimator_solves_the_problem_with_the_constraint(estimator, variable, terms):
    expected = sg.Problem(variable, sg.Gaussian(S), [*terms, capped(variable)]).solve()
    assert np.abs(expected.value(variable.weights)).max() == pytest.approx(0.3, abs=1e-5)
    fitted = clone(estimator).set_params(constraints=capped).fit(X)
    np.testing.assert_allclose(fitted.result_.matrix, expected.matrix, atol=2e-3)


def test_clusters_keep_to_the_constraints():
    free = sg.KComponentGraph(3).fit(X)
    assert free.adjacency_[0, 1] > 0.4
    weak = sg.KComponentGraph(3, constraints=lambda G: G.matrix[0, 1] >= -0.2).fit(X)
    # A cluster of three with degrees of 1 has only weights of 0.5, so the clusters must change.
    assert weak.node_labels_.tolist() != free.node_labels_.tolist()
    assert weak.node_labels_.max() == 2
    assert weak.adjacency_[0, 1] <= 0.2 + 1e-5
    weak.set_params(degree=None).fit(X)
    assert weak.node_labels_.tolist() == free.node_labels_.tolist()
    assert weak.adjacency_[0, 1] == pytest.approx(0.2, abs=1e-5)

    thirds = np.arange(9) % 3
    masked = sg.KComponentGraph(3, constraints=lambda G: sg.Support(thirds[:, None] == thirds))
    assert masked.fit(X).node_labels_.tolist() == thirds.tolist()


def test_a_degree_term_from_a_function_replaces_the_default():
    fitted = sg.KComponentGraph(3, constraints=lambda G: sg.Degree(2.0)).fit(X)
    np.testing.assert_allclose(fitted.laplacian_.diagonal(), 2, atol=1e-5)


def test_folds_are_fitted_under_the_constraint():
    model = sg.GraphicalLasso(relax=1, constraints=capped, cv=KFold(2))
    table = model.fit(X[:60]).selection_["alpha"].table
    fixed = sg.GraphicalLasso(model.alpha_, constraints=capped)
    scores = [fixed.fit(X[:30]).score(X[30:60]), fixed.fit(X[30:60]).score(X[:30])]
    assert table.cv_loss[model.alpha_] == pytest.approx(-np.mean(scores), abs=5e-3)


def test_a_path_with_auxiliary_variables_equals_fresh_fits():
    model = sg.GraphicalLasso(constraints=lambda G: 0.2 * cp.norm1(G.degrees - cp.Variable()))
    path = sg.path(model, X, [0.3, 0.1, 0.03])
    for alpha, result in zip(path.table.index, path.results, strict=True):
        fresh = clone(model).set_params(alpha=alpha).fit(X)
        np.testing.assert_allclose(result.matrix, fresh.result_.matrix, atol=1e-4)


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_the_graph_has_the_nodes_of_its_window(n_jobs):
    def by_name(G):
        return G.matrix[G.nodes.index("B3"), G.nodes.index("C8")] == -0.25

    fits = sg.rolling(sg.GraphicalLasso(0.1, constraints=by_name), LATE, 100, 140, n_jobs=n_jobs)
    assert [len(fit.result_.nodes) for fit in fits] == [8, 9]
    assert fits.iloc[0].result_.matrix[2, 7] == pytest.approx(-0.25, abs=1e-5)
    assert fits.iloc[1].result_.matrix[3, 8] == pytest.approx(-0.25, abs=1e-5)


@pytest.mark.parametrize(
    "mask_for",
    [
        lambda G: MASK,
        lambda G: MASK.to_numpy(),
        lambda G: MASK.loc[G.nodes, G.nodes],
        lambda G: MASK.loc[G.nodes, G.nodes].to_numpy(),
    ],
    ids=["all, named", "all", "own, named", "own"],
)
@pytest.mark.parametrize("estimator", [sg.GraphicalLasso(0.02), sg.KComponentGraph(2)])
def test_a_mask_may_be_over_all_the_columns_or_the_fits_own(estimator, mask_for):
    model = clone(estimator).set_params(constraints=lambda G: sg.Support(mask_for(G)))
    kept = FIRST_WINDOW.columns
    expected = clone(estimator).set_params(constraints=sg.Support(MASK.loc[kept, kept]))
    assert_same(first_window(model), expected.fit(FIRST_WINDOW))


def test_a_bipartite_graph_knows_its_sides_in_a_window():
    left = ["A0", "A1", "B3", "C6"]
    degrees = pd.Series([1.0, 2.0, 3.0, 4.0], left)
    model = sg.BipartiteGraph(
        left, constraints=lambda G: [sg.Degree(degrees), G.degrees[~G.left] >= 1.5]
    )
    B = first_window(model).biadjacency_
    np.testing.assert_allclose(B.sum(axis=1), [1, 3, 4], atol=1e-5)
    assert B.sum(axis=0).min() == pytest.approx(1.5, abs=1e-5)


def test_resamples_that_lose_a_column():
    sizes = set()

    def rules(G):
        sizes.add(G.n_nodes)
        return G.weights <= np.full(G.weights.shape, 0.2)

    rare = X[:40].assign(A1=np.eye(40)[0])
    model = sg.LaplacianGraph(signs="keep", constraints=rules)
    with pytest.warns(sg.DataWarning):
        edges = sg.edge_stability(model, rare, 8)
    assert sizes == {8, 9}
    assert edges.high.max() == pytest.approx(0.2, abs=1e-5)


@pytest.mark.parametrize("options", [{"nu": 4}, {"missing": "em"}, {"missing": "pairwise"}])
def test_with_tails_and_gaps(options):
    rows = X.mask(np.random.default_rng(0).random(X.shape) < 0.1) if "missing" in options else X
    fitted = sg.GraphicalLasso(0.05, constraints=lambda G: G.weights <= 0, **options).fit(rows)
    expected = sg.GraphicalLasso(0.05, constraints=sg.Attractive(), **options).fit(rows)
    assert_same(fitted, expected)


def test_inside_a_joint_whose_groups_have_different_columns():
    tables = {"early": FIRST_WINDOW, "late": X[120:]}
    joint = sg.JointGraph(sg.GraphicalLasso(0.05, constraints=capped), "fused", 0.02).fit(tables)
    problems = []
    for table in tables.values():
        G = sg.Precision(nodes=table.columns)
        problems.append(sg.Problem(G, sg.Gaussian(table.corr()) + sg.L1(0.05), [capped(G)]))
    for found, expected in zip(
        joint.result_, sg.Joint(problems, sg.Fused(0.02)).solve(), strict=True
    ):
        order = [found.nodes.index(node) for node in expected.nodes]
        assert expected.matrix.min() == pytest.approx(-0.3, abs=1e-5)
        np.testing.assert_allclose(found.matrix[np.ix_(order, order)], expected.matrix, atol=1e-3)


OTHER = sg.Precision(nodes=9)


@pytest.mark.parametrize(
    "constraints",
    [
        OTHER.weights >= 0,
        [sg.Attractive(), OTHER.weights >= 0],
        cp.norm1(OTHER.weights),
        sg.L1(0.1) + cp.norm1(OTHER.weights),
        sg.Attractive,
        [capped],
        MASK,
        lambda G: None,
        lambda G: [True],
    ],
)
@pytest.mark.parametrize("kind", [sg.GraphicalLasso, sg.KComponentGraph])
def test_anything_else_is_shown_the_function_form(kind, constraints):
    with pytest.raises(sg.InputError, match=r"constraints=lambda G: \["):
        kind(constraints=constraints).fit(X)


def test_an_impossible_constraint_is_reported_from_a_search():
    with pytest.raises(sg.InfeasibleError):
        sg.GraphicalLasso(constraints=lambda G: [G.weights >= 1, G.weights <= 0]).fit(X)
