"""From rows that can be used to a loss: centre and standardise."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from structgraph._util import inputs
from structgraph._util.arrays import Array, Nodes, read_only
from structgraph._util.errors import InputError
from structgraph.linalg.dense import correlation
from structgraph.modeling.losses import Gaussian
from structgraph.modeling.terms import DataLoss, build
from structgraph.preparing.recoding import copula_correlation
from structgraph.preparing.table import Table, fewest_shared_rows


class Completion(NamedTuple):
    """The rows with their gaps filled in, and the mean covariance of what that leaves out."""

    rows: Array
    covariance: Array


@dataclass(frozen=True, eq=False)
class Data:
    """Centred and scaled samples `Z`, or their covariance `S` where there are no whole samples.

    `unpaired` flags the pairs of nodes that share too few rows to have a correlation. With heavy
    tails, each row of Z has been multiplied by the root of its entry in `weights`. Under
    ``missing="em"``, S comes from the `completion`, which is in the caller's units.
    """

    table: Table
    location: Array
    scale: Array
    n_samples: int | None
    Z: Array | None = None
    S: Array | None = None
    unpaired: Array | None = None
    weights: Array | None = None
    completion: Completion | None = None
    memo: dict[Any, Any] = field(default_factory=dict, init=False)  # work that fits can share

    @property
    def nodes(self) -> Nodes:
        """The columns that are fitted."""
        return self.table.nodes

    @cached_property
    def covariance(self) -> Array:
        """The covariance of the scaled data."""
        if self.Z is None:
            assert self.S is not None
            return self.S
        inputs.check_size(len(self.nodes), len(self.Z))
        return read_only(self.Z.T @ self.Z / len(self.Z))

    @cached_property
    def typical_variance(self) -> float:
        """The median variance of the scaled data."""
        Z = self.Z
        variances = self.covariance.diagonal() if Z is None else (Z**2).mean(axis=0)
        return float(np.median(variances))

    def reversed(self, signs: Array) -> "Data":
        """The same data with each column multiplied by its sign."""
        table, both, completion = self.table, np.outer(signs, signs), self.completion
        rows = None if table.rows is None else table.rows * signs
        return replace(
            self,
            table=replace(table, rows=rows, recoding=table.recoding._replace(signs=signs)),
            location=self.location * signs,
            Z=None if self.Z is None else read_only(self.Z * signs),
            S=None if self.S is None else read_only(self.S * both),
            completion=completion
            and Completion(completion.rows * signs, completion.covariance * both),
        )

    @property
    def is_large(self) -> bool:
        """Whether the samples stand for the covariance, which is formed only if it is needed."""
        return self.Z is not None and len(self.nodes) > inputs.LARGE

    @cached_property
    def _loss_of_samples(self) -> DataLoss:
        return build(Gaussian, X=self.Z, nodes=self.nodes)  # type: ignore[no-any-return]

    def loss(self, *, keep_samples: bool = False) -> DataLoss:
        """The likelihood. With `keep_samples` it avoids the p x p covariance if it can."""
        if self.is_large or (keep_samples and self.Z is not None):
            return self._loss_of_samples
        return build(Gaussian, _covariance=self.covariance, nodes=self.nodes)  # type: ignore[no-any-return]

    def largest_covariances(self) -> Array:
        """The sizes of the covariances, largest first. Of very many, only the first."""
        p = len(self.nodes)
        inputs.check_enough_samples(p, self.n_samples)
        values = (
            self.loss().large_pairs().values
            if self.is_large
            else self.covariance[np.triu_indices(p, 1)]
        )
        return np.sort(np.abs(values))[::-1]


def from_samples(table: Table, centre: bool, standardize: bool, fill: bool = False) -> Data:
    """Centre and scale a table's rows. Gaps take their column's mean if they are to be filled."""
    values, p, weights = table.rows, len(table.nodes), table.weights
    assert values is not None
    gaps, n = np.isnan(values), len(values)
    shares = np.full(n, 1 / n) if weights is None else weights / weights.sum()
    if weights is not None:  # whole numbers count rows, and others give Kish's effective number
        n = round(weights.sum() if (weights == weights.round()).all() else 1 / (shares @ shares))
    whole = not gaps.any()
    Z, seen = (values, 1.0) if whole else (np.nan_to_num(values), shares @ ~gaps)
    location = (values.mean(axis=0) if whole and weights is None else shares @ Z / seen) * centre
    Z = Z - location if whole else (Z - location) * ~gaps
    if weights is not None:
        Z *= np.sqrt(shares * len(Z))[:, None]
    spread = np.sqrt(np.einsum("ti,ti->i", Z, Z) / len(Z) / seen)
    scale = spread if standardize else np.ones(p)
    if whole:
        Z /= scale
        return Data(table, location, scale, n, Z=read_only(Z))
    inputs.check_size(p, len(values))
    if fill:
        first = Completion(np.where(gaps, location, values), np.diag((1 - seen) * spread**2))
        return Data(table, location, scale, n, completion=first)
    if not centre or weights is not None:
        raise InputError(
            'missing="pairwise" always centres, and takes only whole numbers as weights. '
            'Use missing="em".'
        )
    C = pd.DataFrame(values).corr(min_periods=fewest_shared_rows(n)).to_numpy()
    return _of_pairs(table, location, scale, C * np.outer(spread / scale, spread / scale))


def _of_pairs(table: Table, location: Array, scale: Array, S: Array) -> Data:
    assert table.rows is not None
    unpaired = np.isnan(S) if np.isnan(S).any() else None
    return Data(
        table, location, scale, len(table.rows), S=read_only(np.nan_to_num(S)), unpaired=unpaired
    )


def from_ranks(table: Table, method: str) -> Data:
    """The Gaussian copula of a table whose rows are normal scores."""
    assert table.rows is not None
    inputs.check_size(p := len(table.nodes), n := len(table.rows))
    return _of_pairs(
        table,
        np.zeros(p),
        np.ones(p),
        copula_correlation(table.rows, method, fewest_shared_rows(n)),
    )


def from_covariance(X: Any, standardize: bool, n_samples: int | None) -> Data:
    """Prepare a precomputed covariance."""
    if n_samples is not None:
        inputs.check_count(n_samples, "n_samples", 2)
    S, nodes = inputs.as_covariance(X, "The precomputed covariance")
    S, scale = correlation(S) if standardize else (S, np.ones(len(S)))
    return Data(
        Table(nodes, np.ones(len(S), dtype=bool), None), np.zeros(len(S)), scale, n_samples, S=S
    )
