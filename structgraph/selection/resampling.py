"""What survives resampling: the edges, their weights and the clusters."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr
from sklearn.base import clone

from structgraph._util.arrays import Array
from structgraph._util.driver import Ending
from structgraph._util.errors import InputError, UnboundedError
from structgraph._util.inputs import check_count, check_number, check_share, check_size
from structgraph._util.parallel import run_chains
from structgraph.api.result import Result, warn_if_early
from structgraph.estimators.base import GraphEstimator
from structgraph.estimators.warning import ConvergenceWarning
from structgraph.fitting import core
from structgraph.preparing.evidence import evidence_of
from structgraph.preparing.noise import q_values
from structgraph.preparing.reading import TableLike
from structgraph.preparing.table import TooFewColumnsError
from structgraph.selection.refit import Refit, as_frame, refit

MEMORIES = 3  # in a run of rows; the bootstrap then misses about a sixth of the variance
FEWEST_BLOCKS = 5  # with fewer, the resamples are too much alike


def bootstrap_rows(n: int, block_length: int, rng: np.random.Generator) -> Array:
    """The circular block bootstrap: runs of consecutive rows, from uniform starts."""
    starts = rng.integers(n, size=math.ceil(n / block_length))
    blocks = starts[:, None] + np.arange(block_length)
    return np.asarray(blocks.ravel()[:n] % n)


def _block_length(rows: Array) -> int:
    """A run keeps most of the variance that memory adds, if it is several times as long."""
    evidence = evidence_of(rows, None)
    if not evidence.has_memory:
        return 1
    return max(min(round(MEMORIES * evidence.mean_inflation), len(rows) // FEWEST_BLOCKS), 1)


def refit_without_copies(estimator: GraphEstimator, rows: pd.DataFrame) -> Refit:
    """Two rare answers can coincide in a resample. The second is then left out."""
    while True:
        try:
            return refit(estimator, rows)
        except UnboundedError as error:
            if not error.copies:
                raise
            rows = rows.copy()
            rows.iloc[:, list(rows.columns).index(error.copies[1])] = 0.0


def fixed_at_choice(
    estimator: GraphEstimator, X: TableLike
) -> tuple[GraphEstimator, GraphEstimator]:
    """A copy that is fitted on X, and an unfitted one that takes the values which it chose."""
    fitted = clone(estimator).set_params(progress=False).fit(X)
    chosen = {name: path.chosen for name, path in fitted.selection_.items()}
    return fitted, clone(estimator)._fixed_at(chosen)


class _Reading(NamedTuple):
    """What was read from the fit to a resample, if it had one, and how its solves ended."""

    values: Array | None
    endings: list[Ending]


@dataclass(frozen=True, eq=False)
class _Resampler:
    """Fits resamples of the rows. It is what a worker is sent, so it holds no fit."""

    estimator: GraphEstimator
    frame: pd.DataFrame
    block_length: int
    seed: int

    @property
    def n_blocks(self) -> int:
        return math.ceil(len(self.frame) / self.block_length)

    def read_one(self, read: Callable[[Refit], Array], number: int, _: object) -> _Reading:
        rng = np.random.default_rng([self.seed, number])
        rows = bootstrap_rows(len(self.frame), self.block_length, rng)
        try:
            fit = refit_without_copies(self.estimator, self.frame.iloc[rows])
        except TooFewColumnsError:
            return _Reading(None, [])
        return _Reading(read(fit), fit.endings)


class _Bootstrap:
    """The fit on all the rows, and resamples that are fitted at the values that it chose."""

    def __init__(
        self,
        estimator: GraphEstimator,
        X: TableLike,
        n_resamples: int,
        block_length: int | None,
        seed: int,
    ) -> None:
        check_count(n_resamples, "n_resamples")
        frame = as_frame(estimator, X)
        if block_length is None:
            block_length = _block_length(frame.to_numpy())
        check_count(block_length, "block_length")
        if block_length >= len(frame):
            raise InputError(f"block_length = {block_length} must be below the {len(frame)} rows.")
        fitted, tuned = fixed_at_choice(estimator, X)
        if estimator.missing == "drop":
            frame = frame.dropna()
        self.result: Result = fitted.result_
        self.n_resamples = n_resamples
        self.resampler = _Resampler(tuned, frame, block_length, seed)

    def run(
        self, read: Callable[[Refit], Array], n_jobs: int | None, progress: bool | str
    ) -> list[_Reading]:
        """Fit each resample, and `read` it in its worker."""
        work = partial(self.resampler.read_one, read)
        return run_chains(work, range(self.n_resamples), 1, n_jobs, progress)


def edge_weights(sources: Array, targets: Array, fit: Refit) -> Array:
    """The weights of some edges, which are zero where the fit left out either end."""
    weights = np.zeros(len(sources))
    has_both = fit.kept[sources] & fit.kept[targets]
    if has_both.any():
        positions = np.cumsum(fit.kept) - 1
        adjacency = fit.estimator.adjacency_
        weights[has_both] = adjacency[positions[sources[has_both]], positions[targets[has_both]]]
    return weights


def _p_values(weights: Array, resampled: Array, n_blocks: int) -> Array:
    """Student's test of each weight, whose error is its distance from those of the resamples."""
    errors = np.sqrt(((resampled - weights) ** 2).mean(axis=0))
    ratios = np.abs(weights) / np.maximum(errors, np.finfo(float).eps * np.abs(weights))
    return np.asarray(2 * stdtr(min(len(resampled), n_blocks - 1), -ratios))


def _node_labels(fit: Refit) -> Array:
    """Each column's cluster, or -1 if the fit left it out."""
    labels = np.full(len(fit.kept), -1)
    labels[fit.kept] = fit.estimator.node_labels_
    return labels


def edge_stability(
    estimator: GraphEstimator,
    X: TableLike,
    n_resamples: int = 100,
    *,
    block_length: int | None = None,
    min_weight: float = 0.0,
    confidence: float = 0.95,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | str = "auto",
) -> pd.DataFrame:
    """The edge table of the fit on X, with each edge's stability and an interval for its weight.

    Parameters that are chosen from the data are chosen once, on all of X. Each resample is fitted
    from scratch, since a warm start would favour the edges under test. A column that is constant
    in a resample is left out of that fit, so its edges count as not kept.

    Parameters
    ----------
    estimator
        Any estimator of one graph. It is not changed.
    X
        Samples in rows.
    n_resamples
        The number of bootstrap fits.
    block_length
        Resample runs of this many rows. By default it is 1, or a few times the rows' memory.
    min_weight
        An edge counts only at this size or above.
    confidence
        The level of the intervals.
    seed
        For the resamples.
    n_jobs, progress
        Workers, and whether to show a bar. The result does not depend on `n_jobs`.

    Returns
    -------
    DataFrame
        With columns source, target, weight, stability, low, high and q_value. The stability is the
        share of bootstrap fits that keep the edge. It is no test, since resamples repeat the noise
        of their sample. The interval is between percentiles of their weights, which count as zero
        where the edge is lost. It shows the weight's sampling error, and not the shrinkage of a
        penalty, so under a strong one it misses the true weight. Of the edges whose q-value is
        below some level, about that share at most are chance.
    """
    check_number(min_weight, "min_weight")
    check_share(confidence, "confidence")
    bootstrap = _Bootstrap(estimator, X, n_resamples, block_length, seed)
    sources, targets = core.edge_ends(bootstrap.result, min_weight)
    readings = bootstrap.run(partial(edge_weights, sources, targets), n_jobs, progress)
    endings = [ending for reading in readings for ending in reading.endings]
    warn_if_early(endings, estimator.tol, category=ConvergenceWarning)
    weights = np.zeros((n_resamples, len(sources)))
    for number, reading in enumerate(readings):
        if reading.values is not None:
            weights[number] = reading.values
    levels = [(1 - confidence) / 2, (1 + confidence) / 2]
    low, high = np.quantile(weights, levels, axis=0, method="weibull")
    is_kept = (weights != 0) & (np.abs(weights) >= min_weight)
    edges = bootstrap.result.edges(min_weight)
    p_values = _p_values(edges["weight"].to_numpy(), weights, bootstrap.resampler.n_blocks)
    n_pairs = math.comb(len(bootstrap.result.nodes), 2)
    return edges.assign(
        stability=is_kept.mean(axis=0), low=low, high=high, q_value=q_values(p_values, n_pairs)
    )


def cluster_stability(
    estimator: GraphEstimator,
    X: TableLike,
    n_resamples: int = 100,
    *,
    block_length: int | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | str = "auto",
) -> pd.DataFrame:
    """For each pair of nodes, the share of bootstrap fits in which they are in the same cluster.

    A cluster is a connected component, so the estimator is usually a `KComponentGraph`. The options
    are those of `edge_stability`. A pair counts only in the fits that have both of its columns.

    Examples
    --------
    >>> import structgraph as sg
    >>> returns, _ = sg.datasets.sector_returns(9, 3)
    >>> sg.cluster_stability(sg.KComponentGraph(3), returns, 5).loc["A0", ["A1", "B3"]].tolist()
    [1.0, 0.0]
    """
    bootstrap = _Bootstrap(estimator, X, n_resamples, block_length, seed)
    names = bootstrap.resampler.frame.columns
    check_size(len(names))
    readings = bootstrap.run(_node_labels, n_jobs, progress)
    endings = [ending for reading in readings for ending in reading.endings]
    warn_if_early(endings, estimator.tol, category=ConvergenceWarning)
    n_present = np.zeros((len(names), len(names)))
    n_together = np.zeros_like(n_present)
    for labels, _ in readings:
        if labels is not None:
            has_both = np.outer(labels >= 0, labels >= 0)
            n_present += has_both
            n_together += has_both & (labels[:, None] == labels)
    return pd.DataFrame(n_together / np.where(n_present > 0, n_present, np.nan), names, names)
