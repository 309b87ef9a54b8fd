"""Late listings, suspensions and rare answers."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import clone
from sklearn.covariance import LedoitWolf

import structgraph as sg
from structgraph import datasets

RETURNS, _ = datasets.sector_returns(12, 3, 400)
NAMES = list(RETURNS)
PANEL = RETURNS.copy()
PANEL.iloc[:150, 7], PANEL.iloc[100:200, 2], PANEL.iloc[330:, 10] = np.nan, 0.0, np.nan
MASK = pd.DataFrame(~np.eye(12, k=3, dtype=bool) & ~np.eye(12, k=-3, dtype=bool), NAMES, NAMES)
ESTIMATORS = [
    sg.LaplacianGraph(degree=np.linspace(1, 2, 12)),
    sg.KComponentGraph(3, constraints=sg.Support(MASK)),
    sg.BipartiteGraph(np.arange(12) % 4 > 0, degree=np.linspace(1, 2, 9)),
    sg.GraphicalLasso((0.1 + 0.1 * MASK.to_numpy()) * (1 - np.eye(len(MASK))), relax=0.5),
    sg.AttractiveGraph(nu=4),
    sg.GFA(2),
]
each_estimator = pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda e: type(e).__name__)
tuned = pytest.mark.parametrize(
    "estimator",
    [sg.GraphicalLasso(), sg.LaplacianGraph("auto", criterion="cv"), sg.GFA(2, "auto")],
    ids=repr,
)
any_warning = pytest.mark.filterwarnings("ignore::structgraph.GridEdgeWarning")


def rare_answers():
    X = (RETURNS[:200].to_numpy() > 0).astype(float)
    X[:, 5], X[:, 6] = np.isin(np.arange(200), [0, 1, 2]), np.isin(np.arange(200), [0, 1, 90])
    return X


@each_estimator
def test_windows_use_the_columns_that_they_have(estimator):
    fits = sg.rolling(estimator, PANEL, 80, 100)
    absent = [set(NAMES) - set(fit.result_.nodes) for fit in fits]
    assert absent == [{"B7"}, {"B7", "A2"}, set(), {"C10"}]
    assert np.isfinite(fits.iloc[1].score(PANEL[180:]))


def test_what_is_given_for_each_node_follows_the_columns_that_are_left():
    window, kept = PANEL[100:180], ~np.isin(range(12), [2, 7])
    fits = [sg.rolling(estimator, window, 80).iloc[0] for estimator in ESTIMATORS[:4]]
    left = np.arange(12) % 4 > 0
    fresh = [
        sg.LaplacianGraph(degree=np.linspace(1, 2, 12)[kept]),
        sg.KComponentGraph(3, constraints=sg.Support(MASK.loc[kept, kept])),
        sg.BipartiteGraph(left[kept], degree=np.linspace(1, 2, 9)[kept[left]]),
        sg.GraphicalLasso((0.1 + 0.1 * MASK.loc[kept, kept]) * (1 - np.eye(10)), relax=0.5),
    ]
    for found, estimator in zip(fits, fresh, strict=True):
        expected = estimator.fit(window.loc[:, kept]).result_.matrix
        np.testing.assert_allclose(found.result_.matrix, expected, atol=1e-6)


@pytest.mark.parametrize(("missing", "listed"), [("raise", 0), ("drop", 1), ("pairwise", 2)])
def test_missing_decides_how_short_a_history_may_be(missing, listed):
    fits = sg.rolling(sg.GraphicalLasso(0.2, missing=missing), PANEL[90:210], 80, 40)
    assert sum("B7" in fit.result_.nodes for fit in fits) == listed


@pytest.mark.parametrize("estimator", [sg.GraphicalLasso(0.2), LedoitWolf()], ids=repr)
def test_a_backtest_holds_only_what_it_could_fit(estimator):
    found = sg.backtest(estimator, PANEL, window=60, hold=20)
    held = found.weights.set_axis(range(60, 400, 20)) != 0
    assert held.B7.tolist() == [end >= 210 for end in held.index]
    assert held.A2.tolist() == [not 160 <= end <= 200 for end in held.index]
    assert held.C10.tolist() == [end <= 330 for end in held.index]
    assert found.weights.sum(axis=1).to_numpy() == pytest.approx(1)
    assert found.returns.iloc[275] == pytest.approx(
        PANEL.iloc[335].fillna(0) @ found.weights.iloc[13]
    )


@pytest.mark.parametrize("nu", [None, 4])
def test_a_row_with_gaps_scores_its_marginal_density(nu):
    seen = ~np.isin(range(12), [0, 4, 5, 6, 7])  # one node of a cluster, and all of another
    test = RETURNS[300:].where(np.tile(seen, (100, 1)))
    lasso = sg.GraphicalLasso(0.1, nu=nu).fit(RETURNS[:300])
    centred = (test - lasso.location_).loc[:, seen]
    law = stats.multivariate_t(shape=lasso.scatter_[np.ix_(seen, seen)], df=nu or np.inf)
    assert lasso.score(test) == pytest.approx(law.logpdf(centred).mean())

    graph = sg.KComponentGraph(3, nu=nu).fit(RETURNS[:300])
    A = graph.laplacian_ / np.outer(graph.scale_, graph.scale_)
    A = (
        A[seen][:, seen]
        - A[seen][:, ~seen] @ np.linalg.pinv(A[~seen][:, ~seen]) @ A[~seen][:, seen]
    )
    values, vectors = np.linalg.eigh(A)
    law = stats.multivariate_t(shape=np.diag(1 / values[2:]), df=nu or np.inf)
    projected = (test - graph.location_).loc[:, seen] @ vectors[:, 2:]
    assert graph.score(test) == pytest.approx(law.logpdf(projected).mean())


@any_warning
@tuned
def test_a_search_goes_on_past_a_late_listing(estimator):
    late = RETURNS.copy()
    late.iloc[:340, 3] = np.nan
    fitted = clone(estimator).set_params(missing="pairwise").fit(late)
    assert fitted.adjacency_[[3]].nnz and np.isfinite(fitted.score(late[:300]))


@any_warning
@tuned
@pytest.mark.parametrize("nu", [None, 4])
def test_a_search_goes_on_past_rare_answers(estimator, nu):
    fitted = clone(estimator).set_params(nu=nu).fit(rare_answers())
    assert fitted.result_.status.solved
    assert fitted.scale_[5] > 0.4 * rare_answers()[:, 5].std()


@pytest.mark.parametrize("estimator", [sg.GraphicalLasso(0.1), sg.LaplacianGraph()], ids=repr)
def test_a_bootstrap_goes_on_past_rare_answers(estimator):
    table = sg.edge_stability(estimator, rare_answers(), 40).set_index(["source", "target"])
    assert table.stability.max() == 1
    assert 0.3 < table.stability[5, 6] < 1


def test_dropping_most_rows_is_said():
    late = RETURNS.copy()
    late.iloc[:340, 3] = np.nan
    with pytest.warns(sg.DataWarning, match="only 60 of the 400 rows.*'A3'"):
        sg.LaplacianGraph(missing="drop").fit(late)


@pytest.mark.parametrize("kind", [sg.KComponentGraph, sg.AttractiveGraph])
def test_columns_that_never_overlap_get_no_edge(kind):
    apart = RETURNS.copy()
    apart.iloc[:200, 0], apart.iloc[202:, 1] = np.nan, np.nan
    with pytest.warns(sg.DataWarning, match=r"\('A0', 'A1'\).*no edge"):
        W = kind(missing="pairwise").fit(apart).adjacency_
    assert W[0, 1] == 0 < min(W[0, 2], W[1, 2])


def test_a_window_with_nothing_to_fit_is_named():
    holed = RETURNS.copy()
    holed.iloc[90, 1:] = np.nan
    with pytest.raises(sg.InputError, match=r'ends at 2020-05-19.*missing="em"'):
        sg.rolling(sg.LaplacianGraph(), holed, 50, 50)
