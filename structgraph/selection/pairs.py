"""Test every pair of nodes for an edge."""

from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit
from sklearn.base import BaseEstimator

from structgraph._util import inputs
from structgraph._util.arrays import Array, Nodes
from structgraph._util.errors import DataWarning, InputError, SizeError
from structgraph._util.floats import EPS
from structgraph._util.threads import threads_for
from structgraph.estimators.lasso import GraphicalLasso
from structgraph.estimators.warning import warn_caller
from structgraph.linalg.dense import cholesky
from structgraph.preparing.data import Data
from structgraph.preparing.evidence import evidence_of
from structgraph.preparing.memory import MOST_CLASSES, without_class_means
from structgraph.preparing.moments import from_answers
from structgraph.preparing.noise import q_values
from structgraph.preparing.polychoric import polychoric
from structgraph.preparing.reading import TableLike, read_rows
from structgraph.preparing.recipe import CORRELATIONS
from structgraph.preparing.suspicions import informative_gaps, suspicions
from structgraph.preparing.table import Table
from structgraph.selection.batches import batch_count, batch_inflation
from structgraph.selection.draws import filled_tables, normal_scores, standardised, unit_columns
from structgraph.selection.partials import CollinearError, neighbourhoods, partials, residuals

N_PARTS = 50  # of the rows, each left out once; a standard error is then known to a tenth
N_DRAWS = 20  # of the gaps; the mean of so many has at most 5% more variance than that of all
MOST_COLUMNS = 3000  # whose 4.5 million pairs take about a gigabyte
MOST_POLYCHORIC = 300  # columns, whose pairs are all fitted again for each part of the rows
MOST_WITH_GAPS = 300  # columns, each of which is regressed on the others in every sweep
BEYOND_CHANCE = 2.0  # standard errors
FISHER = 3  # the samples that the variance of Fisher's transform loses, beside the controls
# Fewer degrees of freedom mean that nothing is known, which the variance says by itself.
FEWEST_DEGREES = 1.0


class _Estimates(NamedTuple):
    """Fisher's transform for each pair, its variance, and that variance's degrees of freedom."""

    values: Array
    variances: Array
    degrees: Array


def _degrees(n_samples: Array | float, n_controls: Array | float) -> Array:
    """One over the variance of Fisher's transform, for normal samples."""
    return np.asarray(np.maximum(n_samples - n_controls - FISHER, EPS))


def _tail_factors(ratios: Array, n_rows: int) -> Array:
    """By how much heavy tails multiply each variance, from the jackknife's ratio to the normal one.

    In normal rows that ratio has the variance 8 / n. A pair within that noise takes their mean.
    """
    chance = 1 + BEYOND_CHANCE * np.sqrt(8 / n_rows)
    return np.where(ratios > chance, ratios, np.clip(ratios.mean(), 1.0, chance))


def _of_covariance(data: Data) -> _Estimates:
    assert data.n_samples is not None
    C = data.covariance
    found = partials(C, neighbourhoods(C, np.full(len(C), data.n_samples)))
    degrees = _degrees(data.n_samples, found.n_controls)
    return _Estimates(found.values, 1 / degrees, degrees)


def _whole_tables(table: Table, data: Data, use_ranks: bool, seed: int) -> list[Array]:
    """The rows, or several draws of them if they have gaps or have lost their level."""
    assert table.rows is not None
    rng = np.random.default_rng(seed)
    recode = normal_scores if use_ranks else standardised
    has_gaps = np.isnan(table.rows).any()
    if data.table.level is not None:
        if has_gaps:
            raise InputError("Rows that sum to a constant cannot be tested with gaps. Drop those.")
        assert data.completion is not None
        rows, unseen = data.completion
        levels = rng.standard_normal((N_DRAWS, len(rows), 1))
        return [recode(rows + level * np.sqrt(unseen.diagonal())) for level in levels]
    rows = standardised(recode(table.rows))
    return list(islice(filled_tables(rows, rng), N_DRAWS)) if has_gaps else [rows]


def _of_rows(table: Table, tables: list[Array]) -> _Estimates:
    """Start from the variance of normal rows, and add what memory, tails and gaps each cost."""
    assert table.rows is not None
    n, p = table.rows.shape
    ends = np.triu_indices(p, 1)
    gaps = np.isnan(table.rows)
    columns = np.where(gaps, np.nan, tables[0])
    evidence = evidence_of(columns, None)
    if table.evidence.order.is_sorted:  # ranks and draws can hide the key
        evidence = table.evidence
    Z = unit_columns(tables[0])
    C = Z.T @ Z
    neighbours = neighbourhoods(C, (~gaps).sum(axis=0) / evidence.mean_inflation)
    found = partials(C, neighbours, Z)

    # A regression takes slow swings out of its residuals, and a fast factor hides them in columns.
    inflation = evidence.inflation(*ends)
    if not evidence.order.is_sorted:
        left = np.where(gaps, np.nan, residuals(C, neighbours, Z))
        starts = evidence.order.class_starts
        if 1 < len(starts) < MOST_CLASSES:  # their steps are no memory, in residuals or in blocks
            columns = np.where(gaps, np.nan, without_class_means(columns, starts))
            left = np.where(gaps, np.nan, without_class_means(left, starts))
        inflation = np.maximum(inflation, evidence_of(left, None).inflation(*ends))
        # Bartlett's formula is for normal series, and is too small for runs of one subject's rows.
        mean = inflation.mean()
        if mean > 1:
            measured = max(batch_inflation(rows, n / mean) for rows in (columns, left))
            inflation = inflation * max(measured / mean, 1.0)
    normal = 1 / _degrees(n, found.n_controls)
    tails = _tail_factors(found.variances / normal, n)
    degrees = _degrees(n / inflation, found.n_controls)
    variances = tails / degrees
    degrees /= tails**2  # a variance that comes from a few large rows is itself uncertain
    if len(tables) == 1:
        return _Estimates(found.values, variances, degrees)

    # Rubin's rules, with the degrees of freedom of Barnard and Rubin.
    draws = np.array([partials(np.corrcoef(rows.T), neighbours).values for rows in tables])
    added = (1 + 1 / len(draws)) * draws.var(axis=0, ddof=1) / normal
    lost = added / (1 + added)
    degrees = 1 / (lost**2 / (len(draws) - 1) + (1 + added) / degrees)
    # The draws know nothing of an edge that is too weak to be chosen, so they cannot vouch for it.
    least = 1 / _degrees(evidence.of_pairs(*ends), 0)
    return _Estimates(draws.mean(axis=0), np.maximum(variances * (1 + added), least), degrees)


def _parts(table: Table, seed: int) -> list[Array]:
    """Divide the rows for a jackknife: in runs if they have memory, and else at random."""
    assert table.rows is not None
    n = len(table.rows)
    if table.evidence.has_memory:
        n_parts = min(batch_count(table.evidence.n_independent), N_PARTS)
        return np.array_split(np.arange(n), n_parts)
    return np.array_split(np.random.default_rng(seed).permutation(n), min(N_PARTS, n))


def _polychoric_partials(scores: Array, unpaired: Array | None) -> Array:
    p = scores.shape[1]
    present = (~np.isnan(scores)).astype(float)
    C = polychoric(scores, None, present.T @ present).correlations
    if unpaired is not None or np.isnan(C).any() or cholesky(C.copy()) is None:
        raise InputError(
            "These answers are too few for polychoric partial correlations: with or without a few "
            "of the rows, some pair has no correlation, or the matrix is not positive definite. "
            "Drop the rarest items and any that repeat others, or use edge_stability."
        )
    return partials(C, ~np.eye(p, dtype=bool)).values


def _of_answers(table: Table, seed: int) -> _Estimates:
    """Every polychoric correlation's error reaches a partial one, so a jackknife follows them all.

    It cannot see the rows that an empty cell might have had, so a pair's count bounds it below.
    """
    assert table.rows is not None
    scores = table.rows
    p = scores.shape[1]
    values = _polychoric_partials(scores, table.unpaired)
    parts = _parts(table, seed)
    without = [_polychoric_partials(np.delete(scores, part, axis=0), None) for part in parts]
    variances = (len(parts) - 1) * np.var(without, axis=0)
    least = 1 / _degrees(table.evidence.of_pairs(*np.triu_indices(p, 1)), 0)
    return _Estimates(values, np.maximum(variances, least), np.full(len(values), len(parts) - 1))


def _as_table(estimates: _Estimates, nodes: Nodes, confidence: float) -> pd.DataFrame:
    """The sinh of the transform's error has Student's law (Kraemer), as in the usual t-test."""
    values = estimates.values
    errors = np.sqrt(estimates.variances)
    degrees = np.maximum(estimates.degrees, FEWEST_DEGREES)
    margins = np.arcsinh(stdtrit(degrees, (1 + confidence) / 2) * errors)
    p_values = 2 * stdtr(degrees, -np.abs(np.sinh(values)) / errors)
    return pair_names(nodes).assign(
        estimate=np.tanh(values),
        low=np.tanh(values - margins),
        high=np.tanh(values + margins),
        p_value=p_values,
        q_value=q_values(p_values, len(p_values)),
    )


def pair_names(nodes: Nodes) -> pd.DataFrame:
    """The source and the target of each pair, in the order of the upper triangle."""
    names = pd.Index(nodes, tupleize_cols=False)
    sources, targets = np.triu_indices(len(nodes), 1)
    return pd.DataFrame({"source": names[sources], "target": names[targets]})


def check_testable(values: Array, most_columns: int) -> None:
    """Refuse a table with too many pairs, or with too many columns to fill."""
    p = values.shape[1]
    if p > most_columns:
        raise SizeError(
            f"X has {p:,} columns, and at most {most_columns:,} can be tested. Choose among them "
            "without looking at their correlations, for example by variance."
        )
    gaps = np.isnan(values)
    n_with_gaps = gaps[~gaps.all(axis=1)].any(axis=0).sum()
    if n_with_gaps > MOST_WITH_GAPS:
        raise SizeError(f"X has gaps in {n_with_gaps} columns, and the limit is {MOST_WITH_GAPS}.")


def edge_tests(
    X: TableLike,
    *,
    confidence: float = 0.95,
    correlation: str = "pearson",
    covariance: str | None = None,
    n_samples: int | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Estimate each pair's partial correlation without shrinkage, and test whether it is zero.

    Memory in the rows, heavy tails and gaps are found in X and allowed for. With fewer than two
    independent samples to a node, the graph is assumed to be sparse.

    Parameters
    ----------
    X
        Samples in rows, with NaN for gaps. It may have 3,000 columns, and gaps in 300 of them.
    confidence
        The level of the intervals.
    correlation
        ``"pearson"``, or ``"spearman"`` or ``"kendall"`` for the partial correlations of the
        Gaussian copula. Both of those test the normal scores of the ranks. ``"polychoric"``
        tests the normal values behind ordered answers, and needs many more rows than columns,
        of which there may be 300.
    covariance, n_samples
        ``"precomputed"`` if X is the covariance of so many independent, normal samples.
    seed
        For the draws that fill any gaps, or that divide the rows for polychoric correlations.

    Returns
    -------
    DataFrame
        A row for each pair, with source, target, estimate, low, high, p_value and q_value. Of the
        pairs whose q-value is below some level, about that share at most have no edge.

    Examples
    --------
    >>> import numpy as np
    >>> import structgraph as sg
    >>> X = np.random.default_rng(0).standard_normal((500, 4)).cumsum(axis=1)
    >>> sg.edge_tests(X).query("q_value < 0.01")[["source", "target"]].to_numpy().tolist()
    [[0, 1], [1, 2], [2, 3]]
    """
    inputs.check_share(confidence, "confidence")
    inputs.check_count(seed, "seed", 0)
    inputs.check_choice(correlation, "correlation", CORRELATIONS)
    inputs.check_choice(covariance, "covariance", (None, "precomputed"))
    if (covariance is None) != (n_samples is None):
        raise InputError('covariance="precomputed" and n_samples must be given together.')
    use_ranks = correlation != "pearson"
    if covariance and use_ranks:
        raise InputError("Rank and polychoric correlations need samples, not a covariance.")
    if isinstance(X, BaseEstimator):
        raise InputError("edge_tests takes the table of samples, and needs no estimator.")
    values, nodes = read_rows(X)
    check_testable(values, MOST_POLYCHORIC if correlation == "polychoric" else MOST_COLUMNS)
    reader = GraphicalLasso(covariance=covariance, n_samples=n_samples, missing="pairwise")
    try:
        with threads_for(len(nodes)):
            if covariance:
                data = reader._read(X, np.inf)
                return _as_table(_of_covariance(data), data.nodes, confidence)
            if len(values) <= FISHER:
                raise InputError(f"X has {len(values)} rows, and a test needs more than {FISHER}.")
            table = replace(reader._recipe.table(values, nodes), weights=None)  # copies count once
            data = reader._prepare(table, np.inf)
            for message in suspicions(X, values, data, "pairwise", is_robust=use_ranks):
                warn_caller(message, DataWarning)
            if correlation == "polychoric":
                for message in informative_gaps(table):
                    warn_caller(message, DataWarning)
                estimates = _of_answers(from_answers(table).table, seed)
            else:
                estimates = _of_rows(table, _whole_tables(table, data, use_ranks, seed))
    except CollinearError as error:
        names = inputs.listing(nodes[position] for position in error.positions)
        other_cause = " Or else the covariance is not positive definite." if covariance else ""
        raise InputError(
            f"Columns {names} are linear combinations of each other, so they have no partial "
            f"correlations. Drop one of them.{other_cause}"
        ) from None
    return _as_table(estimates, nodes, confidence)
