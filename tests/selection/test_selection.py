"""Paths, resamples, windows and backtests."""

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.covariance import EmpiricalCovariance
from sklearn.model_selection import KFold

import structgraph as sg
from structgraph import datasets
from structgraph.selection.resampling import bootstrap_rows

RETURNS, _ = datasets.sector_returns(12, 3, 300)


def test_a_path_spans_the_range_and_matches_cold_fits():
    path = sg.path(sg.GraphicalLasso(), RETURNS)
    assert len(path.results) == 20
    assert path.table.n_edges.iloc[0] == 0 < 40 < path.table.n_edges.iloc[-1]
    for alpha, warm in zip(path.table.index, path.results, strict=True):
        cold = sg.GraphicalLasso(alpha).fit(RETURNS).result_
        np.testing.assert_allclose(warm.precision, cold.precision, atol=1e-4)


def test_true_edges_are_stable_and_false_ones_are_not():
    truth = datasets.grid_graph(3, 4)
    table = sg.edge_stability(
        sg.LaplacianGraph(standardize=False), truth.sample(1000), 30, block_length=5
    )
    true = truth.support[table.source, table.target]
    assert list(table) == ["source", "target", "weight", "stability", "low", "high", "q_value"]
    assert table.stability[true].min() == 1
    assert table.stability[~true].mean() < 0.85


def test_blocks_keep_runs_of_rows():
    rows = bootstrap_rows(23, 5, np.random.default_rng(0))
    assert len(rows) == 23
    assert (np.diff(rows[:20].reshape(4, 5)) % 23 == 1).all()


@pytest.mark.parametrize(
    "estimator", [sg.LaplacianGraph(), sg.KComponentGraph(3), sg.LaplacianGraph(0.01)]
)
def test_windows_never_see_the_future(estimator):
    spoiled = RETURNS.copy()
    spoiled.iloc[200:] = spoiled.iloc[200:, ::-1].to_numpy()
    fits, others = (sg.rolling(estimator, data, 100, 20) for data in (RETURNS, spoiled))
    assert list(fits.index) == list(RETURNS.index[99::20])
    same = [np.array_equal(a.laplacian_, b.laplacian_) for a, b in zip(fits, others, strict=True)]
    assert same == [True] * 6 + [False] * 5
    np.testing.assert_allclose(
        fits.iloc[3].laplacian_, estimator.fit(RETURNS[60:160]).laplacian_, atol=1e-4
    )


def test_windows_start_warm():
    fits = sg.rolling(sg.LaplacianGraph(), RETURNS, 200, 2)
    assert np.mean([fit.n_iter_ for fit in fits.iloc[1:10]]) < fits.iloc[0].n_iter_ - 1


@pytest.mark.parametrize(
    "estimator",
    [
        sg.GFA(3),
        sg.GFA(2, nu=4),
        sg.KComponentGraph(5),
        sg.KComponentGraph(nu=4, alpha=0.01),
        sg.GraphicalLasso(0.4, relax=0.2, nu=4),
        sg.GraphicalLasso(),
        sg.LaplacianGraph(0.01),
        sg.LaplacianGraph(n_neighbors=3, nu=4),
        sg.LatentGraphicalLasso(0.1, rank=2),
        sg.LaplacianGraph(constraints=sg.KyFan(5, 5.0)),
        sg.LaplacianGraph(constraints=sg.Spectral(5, 10.0)),
        sg.LaplacianGraph(nu=4, constraints=sg.Tree()),
        sg.LaplacianGraph(nu=4, constraints=sg.MaxNeighbors(3)),
        sg.BipartiteGraph(nu=4),
    ],
)
def test_a_window_equals_a_fresh_fit(estimator):
    returns, _ = datasets.sector_returns(20, 2, 180)
    for number, fit in enumerate(sg.rolling(estimator, returns, 80, 25)):
        fresh = clone(estimator).fit(returns[25 * number :][:80])
        np.testing.assert_allclose(fit.result_.matrix, fresh.result_.matrix, atol=1e-4)


@pytest.mark.parametrize(
    "estimator",
    [
        sg.LaplacianGraph(),
        sg.KComponentGraph(4),
        sg.GFA(2),
        sg.GraphicalLasso(relax=0.2),
        sg.AttractiveGraph(nu=4),
    ],
    ids=repr,
)
def test_a_point_of_a_path_equals_a_fresh_fit(estimator):
    returns, _ = datasets.sector_returns(24, 3, 100)
    path = sg.path(estimator, returns, 6)
    for value, point in zip(path.table.index, path.results, strict=True):
        fresh = clone(estimator).set_params(**{path.parameter: value}).fit(returns)
        np.testing.assert_allclose(point.matrix, fresh.result_.matrix, atol=1e-4)


def test_a_start_in_another_order_or_on_other_edges():
    returns, _ = datasets.sector_returns(30, 2, 300)
    terms = [sg.Components(4), sg.Degree(1.0)]
    first = sg.Problem(sg.Laplacian(), sg.Gaussian(returns.corr()), terms).solve()
    allowed = ~np.eye(30, dtype=bool)
    allowed[0, 29] = allowed[29, 0] = False
    assert first.laplacian[0, 29] == 0
    for X, more in (returns.iloc[:, ::-1], []), (returns, [sg.Support(allowed)]):
        fit = sg.Problem(sg.Laplacian(), sg.Gaussian(X.corr()), terms + more).solve(start=first)
        assert fit.objective == pytest.approx(first.objective, abs=1e-6)


def test_the_backtest_by_hand():
    found = sg.backtest(EmpiricalCovariance(), RETURNS[:105], window=60, hold=20)
    earned = []
    for end in 60, 80, 100:
        weights = np.linalg.solve(RETURNS[end - 60 : end].cov(), np.ones(12))
        earned.append(RETURNS[end : min(end + 20, 105)] @ (weights / weights.sum()))
    pd.testing.assert_series_equal(found.returns, pd.concat(earned), check_freq=False)
    assert found.volatility() == pytest.approx(pd.concat(earned).std() * 252**0.5)
    assert list(found.weights.index) == list(RETURNS.index[[60, 80, 100]])


def test_backtests_that_make_no_sense_are_refused():
    with pytest.raises(sg.UnsupportedError, match="0/0"):
        sg.backtest(sg.KComponentGraph(), RETURNS)
    with pytest.raises(sg.InputError, match="too long"):
        sg.backtest(sg.AttractiveGraph(), RETURNS, window=300)


DAYS = RETURNS.index
TIME_INDEXES = {
    "datetime": DAYS,
    "zoned": DAYS.tz_localize("Asia/Tokyo"),
    "text": DAYS.astype(str),
    "day first": DAYS.strftime("%d/%m/%Y"),
    "date objects": pd.Index(DAYS.date),
    "categorical": pd.CategoricalIndex(DAYS),
    "weeks": pd.period_range("2015-01-05", periods=300, freq="W"),
    "quarters": pd.period_range("1940", periods=300, freq="Q"),
    "elapsed": DAYS - DAYS[0],
    "first level": pd.MultiIndex.from_arrays([DAYS, ["close"] * 300]),
    "second level": pd.MultiIndex.from_arrays([["close"] * 300, DAYS.to_period("D")]),
}


@pytest.mark.parametrize("kind", TIME_INDEXES)
def test_rows_newest_first_are_refused_under_any_time_index(kind):
    frame = RETURNS.set_axis(TIME_INDEXES[kind])
    assert list(sg.rolling(sg.LaplacianGraph(), frame, 200, 50).index) == list(frame.index[199::50])
    assert len(sg.backtest(sg.AttractiveGraph(), frame, 200, 50).returns) == 100
    for run in sg.rolling, sg.backtest:
        with pytest.raises(sg.InputError, match="future"):
            run(sg.AttractiveGraph(), frame.iloc[::-1], 200, 50)


def test_many_early_stops_give_one_warning():
    with pytest.warns(sg.ConvergenceWarning, match="of 11 solves") as caught:
        sg.rolling(sg.LaplacianGraph(max_iter=1), RETURNS, 100, 20)
    assert len(caught) == 1


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_fold_that_stops_early_is_reported_though_the_final_fit_converges(n_jobs):
    independent = np.random.default_rng(0).standard_normal((40, 12))
    estimator = sg.GraphicalLasso(max_iter=2, n_jobs=n_jobs)
    with pytest.warns(sg.ConvergenceWarning, match=r"\d+ of \d+ solves") as caught:
        estimator.fit(independent)
    assert estimator.result_.status.solved
    assert len(caught) == 1


def test_every_rank_is_judged_on_the_same_folds():
    X = datasets.factor_graph(18, 3).sample(300)
    splits = list(KFold(3, shuffle=True, random_state=0).split(X))
    listed, once = (sg.GFA(cv=cv).fit(X).selection_["rank"].table for cv in (splits, iter(splits)))
    assert len(listed) > 1
    pd.testing.assert_frame_equal(listed, once)


def everything(n_jobs):
    return [
        sg.path(sg.LaplacianGraph(), RETURNS, 25, n_jobs=n_jobs).table.to_numpy(),
        sg.GraphicalLasso(criterion="cv", n_jobs=n_jobs)
        .fit(RETURNS[:60])
        .selection_["alpha"]
        .table,
        sg.edge_stability(sg.KComponentGraph(3), RETURNS, 6, n_jobs=n_jobs).stability,
        sg.backtest(sg.GFA(2), RETURNS, hold=10, n_jobs=n_jobs).returns,
    ]


def test_results_do_not_depend_on_the_workers():
    assert all(map(np.array_equal, everything(1), everything(2)))


@pytest.mark.filterwarnings("default")  # Dask's own deprecations are not under test
def test_on_a_dask_cluster():
    from dask.distributed import Client, LocalCluster

    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            **options,
        ) as cluster,
        Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        found = everything(-1)
        used = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(used.values()) > 0
    assert all(map(np.array_equal, everything(1), found))
