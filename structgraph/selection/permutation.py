"""Test whether the graphs of several groups differ, and where, by shuffling their rows."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.stats import rankdata

from structgraph._util.arrays import Array, Nodes
from structgraph._util.driver import Ending
from structgraph._util.errors import InputError
from structgraph._util.floats import EPS
from structgraph._util.inputs import LARGE, check_count
from structgraph._util.parallel import run_chains
from structgraph.api.result import warn_if_early
from structgraph.estimators.base import GraphEstimator
from structgraph.estimators.warning import ConvergenceWarning
from structgraph.preparing.groups import GroupedTables, read_groups
from structgraph.preparing.noise import q_values
from structgraph.selection.batches import variance_ratio
from structgraph.selection.pairs import check_testable, pair_names
from structgraph.selection.resampling import edge_weights, fixed_at_choice, refit_without_copies
from structgraph.selection.shuffling import Blocks, aligned_groups, blocks_of


@dataclass(frozen=True, eq=False)
class GroupTest:
    """Whether some groups' graphs differ, and where.

    Attributes
    ----------
    p_value
        For the hypothesis that all the groups have the same graph.
    edges
        A row for each pair, with source, target, difference, p_value and q_value. The difference is
        the second group's weight less the first's, or the range of the weights of more groups. A
        p-value counts the shuffles of its own pair. A q-value counts those of all the pairs, and is
        never below the overall p-value. Of the pairs whose q-value is below some level, about that
        share at most do not differ.
    weights
        The same rows, with each group's weight in a column.
    block_length
        The consecutive rows that were moved together.
    """

    p_value: float
    edges: pd.DataFrame = field(repr=False)
    weights: pd.DataFrame = field(repr=False)
    block_length: int


class _Distances(NamedTuple):
    """How far apart the groups' weights are for each pair, and how the solves ended."""

    values: sparse.coo_array
    endings: list[Ending]


def _weights(
    estimator: GraphEstimator, tables: list[Array], nodes: Nodes
) -> tuple[Array, list[Ending]]:
    """A row of weights for each table, with a column for each pair."""
    columns = pd.Index(nodes, tupleize_cols=False)
    fits = [refit_without_copies(estimator, pd.DataFrame(rows, columns=columns)) for rows in tables]
    sources, targets = np.triu_indices(len(nodes), 1)
    weights = np.array([edge_weights(sources, targets, fit) for fit in fits])
    return weights, [ending for fit in fits for ending in fit.endings]


@dataclass(frozen=True, eq=False)
class _Shuffler:
    """Fits the groups with their blocks shuffled. It is what a worker is sent."""

    estimator: GraphEstimator
    blocks: Blocks
    nodes: Nodes
    seed: int

    def distances(self, number: int, _: object) -> _Distances:
        """The standard deviation of each pair's weights, over that which the groups' noise implies.

        Shuffling spreads one group's noise over all of them, so only such a studentised statistic
        keeps its law (Chung and Romano). Shuffle 0 leaves the blocks in place.
        """
        order = np.arange(len(self.blocks.positions))
        if number:
            np.random.default_rng([self.seed, number]).shuffle(order)
        tables = self.blocks.dealt(order)
        weights, endings = _weights(self.estimator, tables, self.nodes)
        shares = self.blocks.n_blocks / self.blocks.n_blocks.sum()
        weights = weights - weights[0]  # so that equal weights give exactly 0
        spreads = np.sqrt(shares @ (weights - shares @ weights) ** 2)
        has_heavy_tails = self.estimator._recipe.has_heavy_tails
        noises = [variance_ratio(rows, self.blocks.length, has_heavy_tails) for rows in tables]
        error = np.sqrt(max((1 - shares) @ noises, EPS))
        return _Distances(sparse.coo_array(spreads[None] / error), endings)


def _scores(distances: sparse.csr_array) -> sparse.csr_array:
    """Each distance over its usual size in the shuffles, of which the true groups are one.

    A pair that is seldom an edge has almost no usual size, and would score highly whenever it is
    one. So each variance has that of the typical edge added to it (Tusher, Tibshirani and Chu).
    """
    variances = distances.power(2).mean(axis=0)
    if not variances.any():
        return distances
    typical = variances @ variances / variances.sum()
    return sparse.csr_array(distances.multiply(1 / np.sqrt(variances + typical)))


def _overall_p_value(scores: sparse.csr_array) -> float:
    """The largest score shows one change, and the sum of squares many. The rarer of them counts."""
    summaries = [scores.max(axis=1).toarray().ravel(), scores.power(2).sum(axis=1)]
    rarer, other = np.sort(rankdata(np.negative(summaries), "max", axis=1), axis=0)
    is_as_rare = (rarer < rarer[0]) | (rarer == rarer[0]) & (other <= other[0])
    return float(is_as_rare.mean())


def _p_values(scores: sparse.csr_array) -> Array:
    observed = scores[[0]].toarray()[0]
    are_as_large = scores.data >= observed[scores.indices]
    counts = np.bincount(scores.indices, are_as_large, len(observed))
    return np.where(observed > 0, counts / scores.shape[0], 1.0)


def _pooled_p_values(scores: sparse.csr_array) -> Array:
    """The share of all the pairs' scores, in all the shuffles, that are as large as each pair's.

    On average over the pairs they are p-values, which is all that a false discovery rate needs.
    """
    observed = scores[[0]].toarray()[0]
    counts = scores.nnz - np.searchsorted(np.sort(scores.data), observed)
    return np.where(observed > 0, counts / np.prod(scores.shape), 1.0)


def group_test(
    estimator: GraphEstimator,
    X: GroupedTables,
    groups: ArrayLike | None = None,
    n_permutations: int = 200,
    random_state: int = 0,
    *,
    block_length: int | None = None,
    n_jobs: int | None = None,
    progress: bool | str = "auto",
) -> GroupTest:
    """Test whether two or more groups have different graphs, and in which pairs.

    Each group is centred and scaled as the estimator would do it, and its graph is compared with
    those of shuffled groups. Parameters that are chosen from the data are chosen once, on the rows
    of all the groups together, so the choice favours no way of dividing them.

    Parameters
    ----------
    estimator
        Any estimator of one graph. It is not changed.
    X, groups
        Samples in rows with a label for each, or a list or a dictionary of tables. There may be
        1,000 columns, and gaps in 300 of them.
    n_permutations
        The number of shuffles. The least p-value is one over one more than this.
    random_state
        The seed of the shuffles.
    block_length
        Move runs of this many rows together, such as the repeated measurements of one subject. By
        default it is 1, or a few times the rows' memory, with some rows left out between the runs.
        Groups whose memories differ are instead thinned to rows that are about independent.
    n_jobs, progress
        Workers, and whether to show a bar. The result does not depend on `n_jobs`.
    """
    if not isinstance(estimator, GraphEstimator):
        raise InputError(
            "group_test needs an estimator of one graph, such as GraphicalLasso, "
            f"not {type(estimator).__name__}."
        )
    if estimator.covariance is not None:
        raise InputError('Shuffling rows needs samples, not covariance="precomputed".')
    check_count(n_permutations, "n_permutations")
    check_count(random_state, "random_state", 0)
    if block_length is not None:
        check_count(block_length, "block_length")
    read = read_groups(X, groups)
    if len(read.by_label) < 2:
        raise InputError("group_test needs at least two groups.")
    tables = aligned_groups(read, estimator._recipe)
    pooled = np.vstack(list(tables.values()))
    check_testable(pooled, LARGE)
    blocks = blocks_of(tables, block_length, np.random.default_rng(random_state))

    columns = pd.Index(read.columns, tupleize_cols=False)
    _, tuned = fixed_at_choice(estimator, pd.DataFrame(pooled, columns=columns))
    weights, endings = _weights(tuned, list(tables.values()), read.columns)
    shuffler = _Shuffler(tuned, blocks, read.columns, random_state)
    shuffles = run_chains(shuffler.distances, range(n_permutations + 1), 1, n_jobs, progress)
    endings += [ending for shuffle in shuffles for ending in shuffle.endings]
    warn_if_early(endings, estimator.tol, category=ConvergenceWarning)

    scores = _scores(sparse.vstack([shuffle.values for shuffle in shuffles], format="csr"))
    p_value = _overall_p_value(scores)
    # Listing no pair unless the graphs differ can only lower the share of false discoveries.
    gated = np.maximum(q_values(_pooled_p_values(scores), scores.shape[1]), p_value)
    edges = pair_names(read.columns).assign(
        difference=weights[1] - weights[0] if len(weights) == 2 else np.ptp(weights, axis=0),
        p_value=_p_values(scores),
        q_value=gated,
    )
    by_group = pd.DataFrame(weights.T, columns=pd.Index(list(tables), tupleize_cols=False))
    return GroupTest(p_value, edges, by_group, blocks.length)
