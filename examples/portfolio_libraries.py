"""Give a graph's covariance to PyPortfolioOpt and skfolio, and check the weights that they return.

Both libraries must be installed. Installing skfolio damages CVXPY: docs/index.md has the repair.
"""

import numpy as np
import pandas as pd
from pypfopt import EfficientFrontier
from skfolio.moments import BaseCovariance
from skfolio.optimization import MeanRisk
from skfolio.prior import EmpiricalPrior

import structgraph as sg

ALPHA = 0.2
TRADING_DAYS = 252
# Both libraries forbid short positions by default. These bounds are too wide to bind, so the
# weights have a closed form to be checked against.
LEAST, MOST = -1.0, 1.0
TOLERANCE = 1e-3  # of a weight, for the libraries' iterative solvers


class GraphCovariance(BaseCovariance):
    """The graphical lasso as one of skfolio's covariance estimators."""

    def __init__(self, alpha=ALPHA):
        super().__init__()
        self.alpha = alpha

    def fit(self, X, y=None):
        self._set_covariance(sg.GraphicalLasso(self.alpha).fit(X).covariance_)
        return self


def by_pyportfolioopt(returns):
    daily = sg.GraphicalLasso(ALPHA).fit(returns).covariance_
    yearly = pd.DataFrame(TRADING_DAYS * daily, returns.columns, returns.columns)
    weights = EfficientFrontier(None, yearly, weight_bounds=(LEAST, MOST)).min_volatility()
    return pd.Series(weights)


def by_skfolio(returns):
    prior = EmpiricalPrior(covariance_estimator=GraphCovariance())
    portfolio = MeanRisk(prior_estimator=prior, min_weights=LEAST, max_weights=MOST).fit(returns)
    return pd.Series(portfolio.weights_, returns.columns)


def by_formula(returns):
    """The minimum-variance weights are proportional to the precision's row sums."""
    sums = sg.GraphicalLasso(ALPHA).fit(returns).precision_.sum(axis=1)
    return pd.Series(sums / sums.sum(), returns.columns)


returns, _ = sg.datasets.sector_returns(n_stocks=30, n_days=750)
expected = by_formula(returns)
weights = pd.DataFrame(
    {"PyPortfolioOpt": by_pyportfolioopt(returns), "skfolio": by_skfolio(returns)}
).loc[returns.columns]
print(weights.assign(formula=expected).round(4))

for library, found in weights.items():
    assert np.isclose(found.to_numpy().sum(), 1), f"{library}'s weights do not sum to one"
    assert np.allclose(found, expected, rtol=0, atol=TOLERANCE), f"{library} has other weights"
print("Both libraries give the minimum-variance portfolio of the graph's covariance.")
