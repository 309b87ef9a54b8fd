"""The E-step: weigh each row, and fill in the conditional moments of what it lacks.

Its state is one vector, so that the rounds can be extrapolated. That holds the logarithm of each
row's weight and of each column's spread. With gaps, it goes on with the values that are filled in
and their mean conditional covariance, both in units of the columns' first spreads.
"""

from collections.abc import Iterator
from dataclasses import replace
from numbers import Real
from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array, read_only, symmetrise
from structgraph._util.errors import InputError
from structgraph._util.inputs import check_number
from structgraph.api.result import Result
from structgraph.fitting import core
from structgraph.fitting.density import IndefiniteError
from structgraph.fitting.tails import NORMAL_QUARTILE, least_nu, robust_spread, row_weights
from structgraph.linalg.conditioning import conditional
from structgraph.linalg.dense import cholesky
from structgraph.outer.tails import FIRST_NU, estimate_nu
from structgraph.preparing.data import Completion, Data
from structgraph.preparing.moments import mean_squares

# In weighted standard deviations, which Student-t data all but never passes. A row's weight alone
# leaves one wild cell a share of about p / n of its column's variance.
WILD = 5.0
LEAST_SPREAD = 0.5  # of the robust one; the weights could otherwise shrink a rare answer to nothing
# Of a row's first weight. The few rows in which two rare answers differ would otherwise vanish.
LEAST_WEIGHT = 0.05
ROUNDING = 1e-12  # lets a semidefinite matrix pass for a definite one


class Settings(NamedTuple):
    """An estimator's `nu`, and whether it centres and standardises.

    It `refills` if the fitted model gives the conditional moments. A model that cannot express
    every covariance would fill the gaps with its own error, so under it they stay as they are.
    """

    nu: float | str | None
    centre: bool
    standardize: bool
    refills: bool

    def fills_in(self, data: Data) -> bool:
        """Whether each fit fills in the data's gaps again. With a lost level they too stay."""
        return self.refills and data.completion is not None and data.table.level is None

    def needs_em(self, data: Data) -> bool:
        """Whether the rows are still to be weighed, or filled in."""
        return data.weights is None and (self.nu is not None or self.fills_in(data))


class Expected(NamedTuple):
    """The data under a state, and each column's new spread."""

    data: Data
    spread: Array


class _Parts(NamedTuple):
    """A state, or a change in one, cut into its parts."""

    logarithms: Array
    filled: Array
    covariance: Array


class _Robust(NamedTuple):
    """Each column's robust spread, and in those units each row's distance from the medians."""

    spread: Array
    energies: Array


def _first_nu(nu: float | str | None) -> float | None:
    if nu is None:
        return None
    if isinstance(nu, str) and nu == "auto":
        return FIRST_NU
    check_number(nu, 'nu, if it is not "auto",', strict=True)
    assert not isinstance(nu, str)
    return nu


def _counts(data: Data) -> Array:
    """The caller's weights of the rows, which average 1."""
    assert data.table.rows is not None
    given = data.table.weights
    return np.ones(len(data.table.rows)) if given is None else given / given.mean()


def _least_nu(data: Data) -> float:
    rows = data.table.rows
    if rows is None:
        return 0.0
    return data.memo.recall("least nu", lambda: least_nu(rows, _counts(data)))


def raised_nu(nu: float | str | None, data: Data) -> Iterator[str]:
    """A message, if the fit will use a higher nu than it was given."""
    if isinstance(nu, Real) and 0 < nu < _least_nu(data):
        yield (
            f"So many rows give the same answers that a fit with nu = {nu:g} would shrink onto "
            f"them, so nu = {_least_nu(data):.3g} is used. Answers on a scale seldom need nu."
        )


class Expectations:
    """Turns a state into data to fit, and that fit into the next state. `nu` is its latest."""

    def __init__(self, data: Data, settings: Settings) -> None:
        if data.table.rows is None or (data.Z is None and data.completion is None):
            raise InputError(
                'nu weighs whole samples, so it cannot go with covariance="precomputed" or with '
                'missing="pairwise". For gaps, use missing="em".'
            )
        self.data = data
        self.settings = settings
        self.nu = _first_nu(settings.nu)
        self.rows = data.table.rows
        self.gaps = np.isnan(self.rows)
        self.n_present = (~self.gaps).sum(axis=1)
        self.counts = _counts(data)
        if self.nu is None:
            self.unit: Array = np.nanstd(self.rows, axis=0)
            self.first_weights: Array = np.ones(len(self.rows))
        else:
            self.nu = max(self.nu, _least_nu(data))
            robust = data.memo.recall("robust", self._measure_robustly)
            self.unit = robust.spread
            self.first_weights = row_weights(robust.energies, self.n_present, self.nu, self.counts)

    def _measure_robustly(self) -> _Robust:
        medians = np.nanmedian(self.rows, axis=0) if self.settings.centre else 0.0
        deviations = self.rows - medians
        spread = robust_spread(deviations) / NORMAL_QUARTILE
        return _Robust(spread, np.nansum((deviations / spread) ** 2, axis=1))

    # The state as a vector

    def _state(self, weights: Array, spread: Array, completion: Completion | None) -> Array:
        logarithms: Array = np.log(np.concatenate([weights, spread]))
        if completion is None:
            return logarithms
        filled = (completion.rows / self.unit)[self.gaps]
        covariance = completion.covariance / np.outer(self.unit, self.unit)
        return np.concatenate([logarithms, filled, covariance.ravel()])

    def _parts(self, state: Array) -> _Parts:
        n, p = self.rows.shape
        return _Parts(*np.split(state, [n + p, n + p + self.gaps.sum()]))

    def _completion(self, parts: _Parts) -> Completion | None:
        if self.data.completion is None:
            return None
        p = len(self.unit)
        _, gap_columns = np.nonzero(self.gaps)
        rows = self.data.completion.rows.copy()
        rows[self.gaps] = parts.filled * self.unit[gap_columns]
        covariance = symmetrise(parts.covariance.reshape(p, p)) * np.outer(self.unit, self.unit)
        return Completion(rows, covariance)

    def distance(self, change: Array) -> float:
        """The largest root mean square of a part's change. A covariance's is taken by row."""
        logarithms, filled, covariance = self._parts(change)
        mean_square = max(
            logarithms @ logarithms / len(logarithms),
            filled @ filled / max(len(filled), 1),
            covariance @ covariance / len(self.unit),
        )
        return float(np.sqrt(mean_square))

    def is_valid(self, state: Array) -> bool:
        """Extrapolation could make the conditional covariance indefinite."""
        if self.data.completion is None:
            return True
        p = len(self.unit)
        covariance = self._parts(state).covariance.reshape(p, p)
        return cholesky(covariance + ROUNDING * np.eye(p)) is not None

    # The steps

    def first_state(self, start: Data | None) -> Array:
        """Go on from an earlier fit, or weigh each row by its distance from the medians."""
        if start is None or start.weights is None:
            return self._state(self.first_weights, self.unit, self.data.completion)
        spread = self.expected(self._state(start.weights, self.unit, start.completion)).spread
        return self._state(start.weights, spread, start.completion)

    def expected(self, state: Array) -> Expected:
        """Centre and scale the rows, as a state weighs them and fills them in."""
        n, p = self.rows.shape
        parts = self._parts(state)
        weights, old_spread = np.split(np.exp(parts.logarithms), [n])
        weights = weights / (weights * self.counts).mean()
        completion = self._completion(parts)
        rows = self.rows if completion is None else completion.rows

        location = (weights * self.counts) @ rows / n if self.settings.centre else np.zeros(p)
        Z = (rows - location) * np.sqrt(weights)[:, None]
        if self.nu is not None:
            np.clip(Z, -WILD * old_spread, WILD * old_spread, out=Z)
        if self.data.table.weights is not None:
            Z *= np.sqrt(self.counts)[:, None]

        lost_variances = 0.0 if completion is None else completion.covariance.diagonal()
        measured = np.sqrt(mean_squares(Z) + lost_variances)
        spread = measured
        if self.nu is not None:
            spread = np.maximum(measured, LEAST_SPREAD * NORMAL_QUARTILE * self.unit)
        scale = spread if self.settings.standardize else np.ones(p)
        factor = spread / measured / scale
        Z *= factor

        data = replace(
            self.data, location=location, scale=scale, weights=weights, completion=completion
        )
        if completion is None:
            return Expected(replace(data, Z=read_only(Z)), spread)
        S = Z.T @ Z / n + completion.covariance * np.outer(factor, factor)
        return Expected(replace(data, S=read_only(S)), spread)

    def next_state(self, expected: Expected, result: Result) -> Array:
        """Fill in and weigh each row under the fit to the expected data."""
        data = expected.data
        completion = data.completion
        rows = self.rows if completion is None else completion.rows
        Z = (rows - data.location) / data.scale
        if completion is not None and self.settings.fills_in(self.data):
            Z, _, covariance = conditional(result.precision, Z, self.gaps, self.counts / len(Z))
            units = np.outer(data.scale, data.scale)
            completion = Completion(Z * data.scale + data.location, covariance * units)
        return self._state(self._weights(Z, result), expected.spread, completion)

    def _weights(self, Z: Array, result: Result) -> Array:
        if self.nu is None:
            return self.first_weights
        if not (core.is_surely_semidefinite(result) or core.FittedMatrix(result).is_definite):
            if not result.status.solved:  # the rounds end here, with a warning of their own
                return self.first_weights
            raise IndefiniteError.instead_of(
                "weigh the rows by", 'leave nu as None, and use correlation="kendall" against tails'
            )
        energies = core.energies(result, Z)
        # A gap filled with its conditional mean adds no energy, so it adds no dimension.
        nullity = core.nullity(result) if self.data.table.level is None else 1
        dimensions = np.maximum(self.n_present - nullity, 1)
        if self.settings.nu == "auto" and energies.any():
            estimate = estimate_nu(energies, dimensions, self.counts)
            self.nu = max(estimate, _least_nu(self.data))
        weights = row_weights(energies, dimensions, self.nu, self.counts)
        return np.asarray(np.maximum(weights, LEAST_WEIGHT * self.first_weights))
