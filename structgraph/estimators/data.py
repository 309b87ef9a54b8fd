"""From rows that can be used to a loss: centre and standardise."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from structgraph._util import inputs
from structgraph._util.arrays import Array, Nodes, read_only
from structgraph._util.errors import InputError
from structgraph.estimators.table import Table, fewest_shared_rows
from structgraph.linalg.dense import correlation
from structgraph.modeling.losses import Gaussian
from structgraph.modeling.terms import DataLoss, build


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

    def loss(self, *, keep_samples: bool = False) -> DataLoss:
        """The likelihood. With `keep_samples` it avoids the p x p covariance if it can."""
        if keep_samples and self.Z is not None:
            return build(Gaussian, X=self.Z, nodes=self.nodes)  # type: ignore[no-any-return]
        return build(Gaussian, _covariance=self.covariance, nodes=self.nodes)  # type: ignore[no-any-return]


def from_samples(table: Table, centre: bool, standardize: bool, fill: bool = False) -> Data:
    """Centre and scale a table's rows. Gaps take their column's mean if they are to be filled."""
    import pandas as pd

    values, p = table.rows, len(table.nodes)
    assert values is not None
    whole = not np.isnan(values).any()
    mean = np.mean if whole else np.nanmean
    location = mean(values, axis=0) if centre else np.zeros(p)
    Z = values - location
    spread = np.sqrt(np.einsum("ti,ti->i", Z, Z) / len(Z) if whole else mean(Z**2, axis=0))
    scale = spread if standardize else np.ones(p)
    if whole:
        Z /= scale
        return Data(table, location, scale, len(Z), Z=read_only(Z))
    inputs.check_size(p, len(values))
    if fill:
        gaps = np.isnan(values)
        first = Completion(np.where(gaps, location, values), np.diag(gaps.mean(axis=0) * spread**2))
        return Data(table, location, scale, len(Z), completion=first)
    if not centre:
        raise InputError('missing="pairwise" always centres: leave assume_centered as False.')
    C = pd.DataFrame(values).corr(min_periods=fewest_shared_rows(len(values))).to_numpy()
    unpaired = np.isnan(C)
    S = np.nan_to_num(C) * np.outer(spread / scale, spread / scale)
    return Data(
        table,
        location,
        scale,
        len(Z),
        S=read_only(S),
        unpaired=unpaired if unpaired.any() else None,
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
