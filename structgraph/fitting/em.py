"""Expectation-maximization in an estimator, for heavy tails and for gaps.

The E-step weighs each row, and fills in the conditional moments of what it lacks. The M-step takes
the mean and the scale of those, and fits a Gaussian model to their correlations. A penalty
therefore means what it does on whole Gaussian samples. The Student-t likelihood would let it shrink
the whole matrix instead.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from structgraph._util.arrays import Array, read_only, symmetrise
from structgraph._util.driver import Monitor, Progress, Status
from structgraph._util.errors import InputError
from structgraph._util.inputs import check_number
from structgraph.api.backends import Backend
from structgraph.api.problem import Problem
from structgraph.api.result import Result
from structgraph.fitting.fits import Fit
from structgraph.fitting.tails import NORMAL_QUARTILE, robust_spread, row_weights
from structgraph.linalg.anderson import Anderson
from structgraph.linalg.conditioning import conditional
from structgraph.linalg.dense import cholesky, correlation
from structgraph.modeling.losses import Gaussian
from structgraph.modeling.terms import build
from structgraph.modeling.variables import Precision
from structgraph.outer.tails import FIRST_NU, estimate_nu
from structgraph.preparing.data import Completion, Data

MAX_ROUNDS = 1000
MEMORY = 5
LEAD = 0.05  # each fit is solved this much better than the weights have settled
LOOSE = 1e-2
SETTLED = 0.05  # while the weights move more than this, they may lead to a poor local optimum
FRESH_ROUNDS = 4
# In weighted standard deviations, which Student-t data all but never passes. A row's weight alone
# leaves one wild cell a share of about p / n of its column's variance.
WILD = 5.0
LEAST_SPREAD = 0.5  # of the robust one; the weights could otherwise shrink a rare answer to nothing
# Of a row's first weight. The few rows in which two rare answers differ would otherwise vanish.
LEAST_WEIGHT = 0.05
COMPLETION_TOL = 1e-5
LEAST_SHRINKAGE = 1e-4


class Settings(NamedTuple):
    """An estimator's `nu`, and whether it centres and standardises.

    It `refills` if the fitted model gives the conditional moments. A model that cannot express
    every covariance would fill the gaps with its own error, so under it they stay as `completed`
    left them.
    """

    nu: Any
    centre: bool
    standardize: bool
    refills: bool


class _Expectations:
    """The loop's state is the logarithm of each row's weight and of each column's spread.

    With gaps, it goes on with the values filled in and the mean conditional covariance.
    """

    def __init__(self, data: Data, settings: Settings) -> None:
        if data.table.rows is None or (data.Z is None and data.completion is None):
            raise InputError(
                'nu weighs whole samples, so it cannot go with covariance="precomputed" or with '
                'missing="pairwise". For gaps, use missing="em".'
            )
        self.data, self.rows = data, data.table.rows
        nu, self.centre, self.standardize, self.refills = settings
        self.estimates_nu = isinstance(nu, str) and nu == "auto"
        if nu is not None and not self.estimates_nu:
            check_number(nu, 'nu, if it is not "auto",', strict=True)
        self.nu, self.gaps = FIRST_NU if self.estimates_nu else nu, np.isnan(self.rows)
        self.seen, given = (~self.gaps).sum(axis=1), data.table.weights
        self.counts = np.ones(len(self.rows)) if given is None else given / given.mean()
        self.first_weights, self.unit = np.ones(len(self.rows)), np.nanstd(self.rows, axis=0)
        if nu is not None:
            self.unit, energies = data.memo.recall("robust", self._robust)
            self.first_weights = row_weights(energies, self.seen, self.nu, self.counts)

    def _robust(self) -> tuple[Array, Array]:
        deviations = self.rows - (np.nanmedian(self.rows, axis=0) if self.centre else 0.0)
        spread = robust_spread(deviations) / NORMAL_QUARTILE
        return spread, np.nansum((deviations / spread) ** 2, axis=1)

    def _state(self, weights: Array, spread: Array, completion: Completion | None) -> Array:
        logs = np.log(np.r_[weights, spread])
        if completion is None:
            return np.asarray(logs)
        covariance = completion.covariance / np.outer(self.unit, self.unit)
        return np.concatenate([logs, (completion.rows / self.unit)[self.gaps], covariance.ravel()])

    def first_state(self, start: Data | None) -> Array:
        """Go on from an earlier fit, or weigh each row by its distance from the medians."""
        if start is None or start.weights is None:
            return self._state(self.first_weights, self.unit, self.data.completion)
        spread = self.expected(self._state(start.weights, self.unit, start.completion))[1]
        return self._state(start.weights, spread, start.completion)

    def distance(self, change: Array) -> float:
        """The root mean square of the change in the logarithms, or in the values filled in."""
        n, p = self.rows.shape
        parts = np.split(change, np.cumsum([n + p, self.gaps.sum()]))
        sizes = (n + p, max(len(parts[1]), 1), p)
        return float(
            max(np.sqrt(part @ part / size) for part, size in zip(parts, sizes, strict=True))
        )

    def _completion(self, state: Array) -> Completion | None:
        if self.data.completion is None:
            return None
        p, rows = len(self.unit), self.rows.copy()
        filled, covariance = np.split(state[len(rows) + p :], [self.gaps.sum()])
        rows[self.gaps] = filled * self.unit[np.nonzero(self.gaps)[1]]
        return Completion(
            rows, symmetrise(covariance.reshape(p, p)) * np.outer(self.unit, self.unit)
        )

    def is_valid(self, state: Array) -> bool:
        """Extrapolation could make the conditional covariance indefinite."""
        p = len(self.unit)
        return self.data.completion is None or (
            cholesky(state[-p * p :].reshape(p, p) + 1e-12 * np.eye(p)) is not None
        )

    def expected(self, state: Array) -> tuple[Data, Array]:
        """The data under a state, and each column's new spread."""
        weights, spread = np.split(np.exp(state[: sum(self.rows.shape)]), [len(self.rows)])
        weights, completion = weights / (weights * self.counts).mean(), self._completion(state)
        rows = self.rows if completion is None else completion.rows
        location = (weights * self.counts) @ rows / len(weights) * self.centre
        Z = (rows - location) * np.sqrt(weights)[:, None]
        if self.nu is not None:
            np.clip(Z, -WILD * spread, WILD * spread, out=Z)
        if self.data.table.weights is not None:
            Z *= np.sqrt(self.counts)[:, None]
        unseen = 0.0 if completion is None else completion.covariance.diagonal()
        own = np.sqrt(np.einsum("ti,ti->i", Z, Z) / len(Z) + unseen)
        spread = (
            own if self.nu is None else np.maximum(own, LEAST_SPREAD * NORMAL_QUARTILE * self.unit)
        )
        scale = spread if self.standardize else np.ones(len(spread))
        factor = spread / own / scale
        Z *= factor
        data = replace(
            self.data, location=location, scale=scale, weights=weights, completion=completion
        )
        if completion is None:
            return replace(data, Z=read_only(Z)), spread
        S = Z.T @ Z / len(Z) + completion.covariance * np.outer(factor, factor)
        return replace(data, S=read_only(S)), spread

    def next_state(self, data: Data, spread: Array, result: Result) -> Array:
        """Fill in and weigh each row under a fit."""
        space, completion, weights = result._space, data.completion, self.first_weights
        Z = ((self.rows if completion is None else completion.rows) - data.location) / data.scale
        if completion is not None and self.refills:
            Z, _, covariance = conditional(result.precision, Z, self.gaps, self.counts / len(Z))
            units = np.outer(data.scale, data.scale)
            completion = Completion(Z * data.scale + data.location, covariance * units)
        if self.nu is not None:
            energies = space.energies(Z, result._solution.x)
            ranks = np.maximum(self.seen - space.nullity, 1)
            if self.estimates_nu and energies.any():
                self.nu = estimate_nu(energies, ranks, self.counts)
            weights = np.maximum(
                row_weights(energies, ranks, self.nu, self.counts), LEAST_WEIGHT * weights
            )
        return self._state(weights, spread, completion)


def fit_by_em(
    solve: Callable[[Data, Result | None, float, bool], Fit],
    data: Data,
    settings: Settings,
    monitor: Monitor,
    start: Result | None = None,
    start_data: Data | None = None,
) -> Fit:
    """Alternate expectations and fits until they settle. The start was fitted to `start_data`.

    ``solve(data, start, tol, keep_support)`` is the Gaussian fit.
    """
    expectations, anderson = _Expectations(data, settings), Anderson(MEMORY)
    fits: list[Fit] = []

    def rounds() -> Iterator[Progress]:
        at = image = expectations.first_state(start_data)
        residual, settled, previous = np.inf, False, start
        while True:
            expected, spread = expectations.expected(at)
            fit = solve(expected, previous, max(monitor.tol, min(LOOSE, LEAD * residual)), settled)
            found = expectations.next_state(expected, spread, fit.result)
            if not anderson.accept(change := expectations.distance(found - at)):
                at = image
                continue
            fits[:], image, residual = [fit], found, max(change, fit.result.residual)
            yield Progress(residual)
            if not fit.result.status.solved:
                return
            # A non-convex fit starts afresh until the weights are about right, and then stays put.
            settled = settled or fit.problem.is_convex or change < SETTLED
            settled = settled or len(monitor.history) >= FRESH_ROUNDS
            previous = fit.result if settled else start
            at = anderson.propose(at, image) if change < SETTLED else image
            if not expectations.is_valid(at):
                at = image
                anderson.reset()

    status = monitor.run(rounds(), MAX_ROUNDS).status
    return replace(fits[0], result=_with_record(fits[0].result, status, expectations.nu, monitor))


def completed(data: Data, settings: Settings, deadline: float) -> Data:
    """Fill in the gaps under a covariance of no structure, which every estimator starts from.

    It is shrunk towards its diagonal by the rule of Chen, Wiesel, Eldar and Hero, so that it exists
    for any number of rows.
    """

    def solve(data: Data, *_: Any) -> Fit:
        (C, scale), p = correlation(data.covariance), len(data.nodes)
        squares, n = float(np.vdot(C, C)), float(data.n_samples or 0)
        share = np.clip((squares + p**2) / ((n + 1) * (squares - p) + 1e-300), LEAST_SHRINKAGE, 1.0)
        S = ((1 - share) * C + share * np.eye(p)) * np.outer(scale, scale)
        problem = Problem(Precision(), build(Gaussian, _covariance=S, nodes=data.nodes))
        return Fit(data, problem, problem._solve(Backend("fast", "auto"), Monitor(1e-8), None))

    fit = fit_by_em(
        solve, data, settings._replace(refills=True), Monitor(COMPLETION_TOL, deadline=deadline)
    )
    return replace(fit.data, weights=None)


def _with_record(result: Result, status: Status, nu: float | None, monitor: Monitor) -> Result:
    residuals = read_only(np.array([residual for _, residual, _ in monitor.history]))
    return replace(
        result,
        status=result.status if status in (Status.OPTIMAL, Status.STALLED) else status,
        residual=float(residuals[-1]),
        n_iter=len(residuals),
        history=result.history[-1:],
        time_history=result.time_history[-1:],
        residual_history=residuals,
        nu=nu,
    )
