"""Paths, resamples, windows and backtests."""

import pickle
from dataclasses import replace

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.covariance import EmpiricalCovariance
from sklearn.model_selection import KFold

import structgraph as sg
from structgraph import datasets
from structgraph.fast import newton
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
    assert list(table) == ["source", "target", "weight", "stability"]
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


@pytest.mark.parametrize("estimator", [sg.AttractiveGraph(nu=4), sg.KComponentGraph(3)])
def test_heavy_tails_and_components_start_warm_too(estimator):
    first, second = sg.rolling(estimator, RETURNS[:210], 200, 10)
    warm, cold = (
        np.abs(clone(estimator).fit(RETURNS[10:210], start=start).adjacency_ - second.adjacency_)
        for start in (first.result_, None)
    )
    assert warm.max() < 1e-3 * cold.max()


@pytest.mark.parametrize(
    "estimator",
    [
        sg.GFA(3),
        sg.LaplacianGraph(0.01),
        sg.LaplacianGraph(constraints=sg.KyFan(5, 5.0)),
        sg.LaplacianGraph(constraints=sg.Spectral(5, 10.0)),
        sg.LaplacianGraph(nu=4, constraints=sg.Tree()),
        sg.LaplacianGraph(nu=4, constraints=sg.MaxNeighbors(3)),
        sg.BipartiteGraph(nu=4),
    ],
)
def test_an_earlier_window_does_not_hold_a_fit_in_its_local_optimum(estimator):
    returns, _ = datasets.sector_returns(20, 2, 180)
    for number, fit in enumerate(sg.rolling(estimator, returns, 80, 25)):
        fresh = clone(estimator).fit(returns[25 * number :][:80])
        assert fit.result_.objective == pytest.approx(fresh.result_.objective, abs=1e-4)


def test_a_warm_search_tries_the_same_merges_in_fewer_steps(monkeypatch):
    returns, _ = datasets.sector_returns(60, 2, 420)  # too few sectors, so merges are close calls
    first = sg.KComponentGraph(5).fit(returns[:400]).result_
    steps, minimise = [], newton.minimise_quadratic
    monkeypatch.setattr(newton, "minimise_quadratic", lambda *a: steps.append(1) or minimise(*a))

    def moved(start):
        steps.clear()
        return sg.KComponentGraph(5).fit(returns[20:], start=start).result_, len(steps)

    fit, count = moved(pickle.loads(pickle.dumps(first)))
    forgetful, more = moved(replace(first, _merges={}))
    assert count < more
    assert np.array_equal(fit.labels, forgetful.labels)
    assert fit.objective == pytest.approx(forgetful.objective, abs=1e-6)


def test_merges_from_other_edges_or_another_order_do_not_spoil_a_start():
    returns, _ = datasets.sector_returns(30, 2, 300)
    first = sg.KComponentGraph(4).fit(returns).result_
    assert first._merges
    allowed = ~np.eye(30, dtype=bool)
    allowed[0, 29] = allowed[29, 0] = False
    assert first.laplacian[0, 29] == 0
    for X, terms in (returns.iloc[:, ::-1], ()), (returns, sg.Support(allowed)):
        fit = sg.KComponentGraph(4, constraints=terms).fit(X, start=first)
        assert fit.result_.objective == pytest.approx(first.objective, abs=1e-6)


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
    for newest_first in RETURNS[::-1], RETURNS[::-1].rename(index=str):
        with pytest.raises(sg.InputError, match="future"):
            sg.backtest(sg.AttractiveGraph(), newest_first)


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


def test_a_tuned_fit_is_the_graph_that_was_judged():
    fit = sg.LaplacianGraph("auto").fit(datasets.modular_graph(40, 4, 0.3, 0.02).sample(150))
    judged = fit.selection_["alpha"].table.n_edges[fit.alpha_]
    assert abs(len(fit.result_.edges()) - judged) <= 1  # the search is less exact than the fit
