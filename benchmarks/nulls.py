"""How often each estimator finds structure in data that has none."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from harness import header, row
from scipy.signal import lfilter
from sklearn.base import BaseEstimator, clone

import structgraph as sg

N_ROWS = 300
N_COLUMNS = 20
PERSISTENCE = 0.9
BURN_IN = 100
TAILS = 4  # degrees of freedom
SCATTERED_GAPS = 0.1
SHORT_COLUMN = 40  # rows, which a fifth of the columns have
FALSE_DISCOVERIES = 0.05


# The kinds of row. Each takes the matrix that turns independent columns into the null's own.


def independent(rng, mixing):
    return rng.standard_normal((N_ROWS, len(mixing))) @ mixing


def with_memory(rng, mixing):
    shocks = rng.standard_normal((BURN_IN + N_ROWS, len(mixing))) @ mixing
    return lfilter([1], [1, -PERSISTENCE], shocks, axis=0)[BURN_IN:]


def with_gaps(rng, mixing):
    X = independent(rng, mixing)
    gaps = rng.random(X.shape) < SCATTERED_GAPS
    for column in range(0, X.shape[1], 5):
        gaps[:, column] = rng.permutation(N_ROWS) >= SHORT_COLUMN
    return np.where(gaps, np.nan, X)


def summing_to_zero(rng, mixing):
    X = independent(rng, mixing)
    return X - X.mean(axis=1, keepdims=True)


def binary(rng, mixing):
    X = independent(rng, mixing)
    return (X / X.std(axis=0) > rng.uniform(-1.3, 1.3, X.shape[1])).astype(float)


def heavy_tailed(rng, mixing):
    return independent(rng, mixing) / np.sqrt(rng.chisquare(TAILS, (N_ROWS, 1)) / TAILS)


ROWS = {
    "Independent": independent,
    "Memory": with_memory,
    "Gaps, EM": with_gaps,
    "Gaps, pairwise": with_gaps,
    "Sum to zero": summing_to_zero,
    "Binary": binary,
    "Heavy tails": heavy_tailed,
}


# What the columns have in common, which is never what an estimator is asked to find.


def nothing(rng):
    return np.diag(rng.uniform(0.7, 1.4, N_COLUMNS))


def one_factor(rng):
    loadings = rng.uniform(0.35, 0.85, N_COLUMNS)
    return np.vstack([loadings, np.diag(np.sqrt(1 - loadings**2))])


def a_plane(rng):
    return np.diag(rng.uniform(0.7, 1.4, 2))


def a_chain(rng):
    """A random walk along the columns, whose precision and Laplacian both join only neighbours."""
    return np.triu(np.ones((N_COLUMNS, N_COLUMNS)))


def a_weak_chain(rng):
    lags = np.abs(np.subtract.outer(np.arange(N_COLUMNS), np.arange(N_COLUMNS)))
    return np.linalg.cholesky(0.5**lags).T


# What is false in a fit.


def edges(model, X, rng):
    return model.fit(X).adjacency_.nnz // 2


def edges_off_the_chain(model, X, rng):
    return np.count_nonzero(np.triu(model.fit(X).adjacency_.toarray(), 2))


def factors(model, X, rng):
    return model.fit(X).rank_


def further_factors(model, X, rng):
    return max(factors(model, X, rng) - 1, 0)


def further_components(model, X, rng):
    return model.fit(X).n_components_ - 1


def further_clusters(model, X, rng):
    return model.fit(X).n_clusters_ - 1


def changes(model, X, rng):
    """The groups are drawn by lot, in runs of rows so that a series stays one."""
    groups = rng.permutation(np.arange(10) % 2).repeat(N_ROWS // 10)
    return len(model.fit(X, groups=groups).changes())


def trusted_edges(model, X, rng):
    return int((sg.edge_stability(model, X, 30).q_value <= FALSE_DISCOVERIES).sum())


class Null(NamedTuple):
    """An estimator, with columns in which all that `count` finds is false."""

    estimator: BaseEstimator
    finding: str
    columns: Callable
    count: Callable
    without: tuple[str, ...] = ()


MISSING = {"Gaps, EM": "em", "Gaps, pairwise": "pairwise"}
SMOOTH = sg.LaplacianGraph("auto", standardize=False)
TWO_SIDES = sg.BipartiteGraph(range(0, N_COLUMNS, 2), n_components="auto")
NO_WHOLE_ROWS = ("Gaps, pairwise",)
NO_CHAIN = ("Binary",)
NO_BLOB = (*MISSING, "Memory", "Binary")  # which it refuses, a path, and four corners
NULLS = [
    Null(sg.GraphicalLasso(), "Edges", nothing, edges),
    Null(sg.GraphicalLasso(criterion="ebic"), "Edges", nothing, edges),
    Null(sg.GraphicalLasso(criterion="ebic", nu=TAILS), "Edges", nothing, edges, NO_WHOLE_ROWS),
    Null(sg.AttractiveGraph("auto"), "Edges", nothing, edges),
    Null(sg.LatentGraphicalLasso(), "Edges", nothing, edges),
    Null(sg.LatentGraphicalLasso(), "Factors", nothing, factors),
    Null(sg.LatentGraphicalLasso(), "Factors beyond the one", one_factor, further_factors),
    Null(sg.GFA(), "Factors", nothing, factors),
    Null(SMOOTH, "Edges off a chain", a_chain, edges_off_the_chain, NO_CHAIN),
    Null(sg.AttractiveGraph(), "Edges with a low `q_value`", nothing, trusted_edges),
    Null(sg.JointGraph(), "Changes between lots", a_weak_chain, changes),
    Null(sg.JointGraph(coupling="fused"), "Changes between lots", a_weak_chain, changes),
    Null(sg.KComponentGraph(), "Clusters", nothing, further_components),
    Null(sg.KComponentGraph(), "Clusters under one factor", one_factor, further_components),
    Null(TWO_SIDES, "Clusters under one factor", one_factor, further_components),
    Null(sg.GraphClustering(), "Clusters in one blob", nothing, further_clusters, tuple(MISSING)),
    Null(sg.GraphClustering(), "Clusters in a flat blob", a_plane, further_clusters, NO_BLOB),
]


def for_rows(estimator, kind):
    model = clone(estimator)
    if kind not in MISSING:
        return model
    if isinstance(model, sg.JointGraph):
        return model.set_params(estimator=sg.GraphicalLasso(missing=MISSING[kind]))
    return model.set_params(missing=MISSING[kind])


def rate(null, kind, draws, seed):
    """The share of draws with anything false, and in brackets the mean number of such things."""
    if kind in null.without:
        return ""
    counts = []
    for draw in range(draws):
        rng = np.random.default_rng([seed, draw])
        X = ROWS[kind](rng, null.columns(rng))
        counts.append(null.count(for_rows(null.estimator, kind), X, rng))
    return f"{np.mean(np.array(counts) > 0):.0%} ({np.mean(counts):.1f})"


def run(args):
    warnings.simplefilter("ignore")
    header("Estimator", "What would be false", *ROWS)
    for null in NULLS:
        if not args.only or type(null.estimator).__name__ in args.only:
            rates = [rate(null, kind, args.draws, args.seed) for kind in ROWS]
            row(f"`{null.estimator}`", null.finding, *rates)
