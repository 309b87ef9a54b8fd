"""The GFA paper's two baselines, tuned as it says, and one more, each with a `precision_`."""

import warnings

import numpy as np
from sklearn.base import BaseEstimator

import structgraph as sg


def quiet_fit(estimator, X, **options):
    """Earnings days make wild values in most windows, and the baselines take them as they are."""
    with warnings.catch_warnings(action="ignore", category=sg.DataWarning):
        return estimator.fit(X, **options)


class IsolatingLasso(BaseEstimator):
    """The graphical lasso at the smallest penalty that isolates a node."""

    def fit(self, X):
        sizes = np.abs(np.corrcoef(X.T) - np.eye(X.shape[1]))
        fitted = quiet_fit(sg.GraphicalLasso(sizes.max(axis=1).min() + 1e-9), X)
        self.precision_ = fitted.precision_
        return self


class Bagus(BaseEstimator):
    """BAGUS with its two scales chosen by BIC. An edge needs a posterior probability of 1/2."""

    def fit(self, X):
        n, p = X.shape
        best, self.supports_ = np.inf, []
        for v0 in np.array([0.4, 1.0, 2.0, 4.0]) / np.sqrt(n * np.log(p)):
            for ratio in 3, 10:
                prior = sg.SpikeSlab(v0, ratio * v0, n=n)
                fitted = quiet_fit(sg.GraphicalLasso(0.0, constraints=[prior], tol=1e-4), X)
                bic = -2 * n * fitted.score(X) + np.log(n) * fitted.adjacency_.nnz / 2
                sizes = np.abs(fitted.result_.precision)
                self.supports_.append((sizes > 0) & (prior.inclusion(sizes) >= 0.5))
                if bic < best:
                    best, self.precision_ = bic, fitted.precision_
                    self.support_ = self.supports_[-1]
        return self


class LatestPeriod(BaseEstimator):
    """Split the window into periods, fuse their graphs, and keep the last one's precision."""

    def __init__(self, alpha=0.2, beta=0.5, periods=2):
        self.alpha, self.beta, self.periods = alpha, beta, periods

    def fit(self, X):
        groups = np.arange(len(X)) * self.periods // len(X)
        joint = sg.JointGraph(sg.GraphicalLasso(self.alpha, tol=1e-4), "fused", self.beta)
        self.precision_ = (
            quiet_fit(joint, X, groups=groups).estimators_[self.periods - 1].precision_
        )
        return self
