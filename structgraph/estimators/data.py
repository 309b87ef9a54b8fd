"""From data as users hold it to a loss: drop empty rows, centre and standardise."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils import check_array

from structgraph import inputs
from structgraph.arrays import Array, Nodes, correlation, read_only
from structgraph.errors import InputError
from structgraph.outer.tails import log_density
from structgraph.result import Result
from structgraph.spaces import FactorSpace
from structgraph.terms.base import Loss, build
from structgraph.terms.losses import Gaussian, StudentT


@dataclass(frozen=True, eq=False)
class Data:
    """Centred and scaled samples `Z`, or their covariance `S` where there are no whole samples."""

    nodes: Nodes
    location: Array
    scale: Array
    n_samples: int | None
    Z: Array | None = None
    S: Array | None = None

    @cached_property
    def covariance(self) -> Array:
        """The covariance of the scaled data."""
        if self.Z is None:
            assert self.S is not None
            return self.S
        inputs.check_size(len(self.nodes), len(self.Z))
        return read_only(self.Z.T @ self.Z / len(self.Z))

    def loss(self, nu: Any, *, keep_samples: bool = False) -> Loss:
        """The likelihood. With `keep_samples` it avoids the p x p covariance if it can."""
        if nu is not None:
            if self.Z is None:
                raise InputError(
                    'nu weighs whole samples, so it cannot go with covariance="precomputed" '
                    'or with missing="pairwise".'
                )
            return StudentT(self.Z, nu).evolve(nodes=self.nodes)  # type: ignore[no-any-return]
        if keep_samples and self.Z is not None:
            return build(Gaussian, X=self.Z, nodes=self.nodes)  # type: ignore[no-any-return]
        return build(Gaussian, _covariance=self.covariance, nodes=self.nodes)  # type: ignore[no-any-return]


def read_rows(X: Any, min_samples: int = 2) -> tuple[Array, Nodes]:
    """Convert samples, in which NaN may remain."""
    if not hasattr(X, "columns") and not np.ma.isMaskedArray(X):
        try:
            X = check_array(
                X, ensure_all_finite=False, ensure_min_samples=min_samples, ensure_min_features=2
            )
        except ValueError as error:
            raise InputError(str(error)) from error
    return inputs.as_table(X, "X")


def usable_rows(values: Array, nodes: Nodes, missing: str, drop_zero_rows: bool) -> Array:
    """Drop the rows that say nothing, and treat other gaps as `missing` directs."""
    inputs.check_choice(missing, "missing", ("raise", "drop", "pairwise"))
    gaps = np.isnan(values)
    if gaps.any():
        if gaps.all(axis=0).any():
            raise InputError(f"Columns {inputs.flagged(nodes, gaps.all(axis=0))} are all NaN.")
        values = values[~(gaps.any(axis=1) if missing == "drop" else gaps.all(axis=1))]
    known = np.where(np.isnan(values), 0.0, values) if missing == "pairwise" else values
    inputs.check_finite(known, nodes, "X")
    return values[values.any(axis=1)] if drop_zero_rows else values


def _pairwise_correlation(values: Array, nodes: Nodes) -> Array:
    import pandas as pd

    inputs.check_size(len(nodes), len(values))
    C: Array = pd.DataFrame(values).corr().to_numpy()
    if np.isnan(C).any():
        i, j = np.argwhere(np.isnan(C))[0]
        raise InputError(
            f"Columns {nodes[i]!r} and {nodes[j]!r} share too few rows to have a correlation. "
            "Drop one of them."
        )
    return C


def pairwise_moments(Z: Array) -> Array:
    """The mean of each product over the rows that have it, or 0 if none does."""
    known, present = np.nan_to_num(Z), (~np.isnan(Z)).astype(float)
    return np.asarray(known.T @ known / np.maximum(present.T @ present, 1))


def from_samples(values: Array, nodes: Nodes, centre: bool, standardize: bool) -> Data:
    """Prepare rows that `usable_rows` has passed."""
    if min(values.shape) < 2:
        raise InputError(
            f"X has {len(values)} sample(s) to use and {len(nodes)} feature(s), "
            "but at least 2 of each are needed."
        )
    whole = not np.isnan(values).any()
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    inputs.check_varies(~(high - low > 1e-15 * np.maximum(-low, high)), nodes)
    mean = np.mean if whole else np.nanmean
    location = mean(values, axis=0) if centre else np.zeros(len(nodes))
    Z = values - location
    spread = np.sqrt(np.einsum("ti,ti->i", Z, Z) / len(Z) if whole else mean(Z**2, axis=0))
    scale = spread if standardize else np.ones(len(nodes))
    if whole:
        Z /= scale
        return Data(nodes, location, scale, len(Z), Z=read_only(Z))
    if not centre:
        raise InputError('missing="pairwise" always centres: leave assume_centered as False.')
    S = _pairwise_correlation(values, nodes) * np.outer(spread / scale, spread / scale)
    return Data(nodes, location, scale, len(Z), S=read_only(S))


def from_covariance(X: Any, standardize: bool, n_samples: int | None) -> Data:
    """Prepare a precomputed covariance."""
    if n_samples is not None:
        inputs.check_count(n_samples, "n_samples", 2)
    S, nodes = inputs.as_covariance(X, "The precomputed covariance")
    S, scale = correlation(S) if standardize else (S, np.ones(len(S)))
    return Data(nodes, np.zeros(len(S)), scale, n_samples, S=S)


def warn_if_covariance(values: Array) -> None:
    """Samples are never square and symmetric by chance."""
    square = values.shape[0] == values.shape[1] and len(values) > 2
    if square and np.allclose(values, values.T, rtol=1e-5, atol=0) and values.diagonal().min() > 0:
        warnings.warn(
            "X is square and symmetric, but is being read as samples. If it is a covariance or a "
            'correlation matrix, set covariance="precomputed".',
            stacklevel=4,
        )


def log_likelihood(result: Result, Z: Array | None, S: Array | None = None) -> float:
    """The mean log density of scaled samples, or of any with this covariance, under a fit."""
    space, x = result._space, result._solution.x
    if isinstance(space, FactorSpace):
        log_gdet = float(np.linalg.slogdet(result.precision)[1])
    else:
        log_gdet = space.log_gdet(x)
    if Z is None:
        assert S is not None
        energies = np.array([space.trace(S, x)])
    else:
        energies = space.energies(Z, x)
    rank = len(space.nodes) - space.nullity
    return float(log_density(energies, rank, result.nu).mean() + log_gdet / 2)
