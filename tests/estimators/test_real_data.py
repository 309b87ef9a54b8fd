"""Results on real prices. They skip where the data is absent."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import structgraph as sg
from tests import oracle

pytestmark = pytest.mark.filterwarnings("ignore:One value holds")  # as real returns sometimes do


def test_three_sectors_from_raw_returns(log_returns, sectors):
    returns = log_returns("stocks471").loc["2016":"2018-12-31"]
    chosen = sectors.reindex(returns.columns).isin(["Industrials", "Consumer Staples", "Energy"])
    fit = sg.KComponentGraph().fit(returns.loc[:, chosen])
    assert (chosen.sum(), fit.n_components_) == (118, 3)
    assert adjusted_rand_score(sectors[list(fit.result_.nodes)], fit.node_labels_) >= 0.9


@pytest.mark.parametrize(("n_components", "least"), [(11, 0.58), ("auto", 0.5)])
@pytest.mark.parametrize("days", [slice(None), slice(500)], ids=["all", "first 500"])
def test_eleven_sectors(log_returns, sectors, n_components, least, days):
    returns = log_returns("stocks471").iloc[days]
    truth, fit = sectors.reindex(returns.columns), sg.KComponentGraph(n_components).fit(returns)
    assert adjusted_rand_score(truth.dropna(), fit.node_labels_[truth.notna()]) >= least


def test_heavy_tails_give_sector_sized_clusters(log_returns):
    labels = sg.KComponentGraph(3, nu=4).fit(log_returns("stocks82")).node_labels_
    assert np.bincount(labels).min() >= 20


def test_stocks_join_their_own_sectors_fund(log_returns, sectors):
    returns = log_returns("stocks_and_funds341")
    stocks = returns.columns[:-8]
    fit = sg.BipartiteGraph(stocks, n_components=8, nu=4).fit(returns)
    funds = {
        "XLP": "Consumer Staples", "XLE": "Energy", "XLF": "Financials", "XLV": "Health Care",
        "XLI": "Industrials", "XLB": "Materials", "XLRE": "Real Estate", "XLU": "Utilities",
    }  # fmt: skip
    joined = returns.columns[-8:][fit.biadjacency_.argmax(axis=1)].map(funds)
    assert (joined == sectors[stocks]).mean() >= 0.96


@pytest.mark.parametrize(
    "estimator",
    [
        sg.LaplacianGraph(),
        sg.KComponentGraph(11),
        sg.GraphicalLasso(0.1),
        sg.AttractiveGraph(),
        sg.GFA(2),
    ],
    ids=repr,
)
def test_the_correlations_of_471_stocks(log_returns, estimator):
    fit = (
        estimator.set_params(covariance="precomputed").fit(log_returns("stocks471").corr()).result_
    )
    assert fit.status.solved
    oracle.assert_valid(fit)
