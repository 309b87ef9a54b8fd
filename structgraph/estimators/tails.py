"""Heavy tails in an estimator: reweight the samples, their mean and their scale together.

Each round fits a Gaussian model to the weighted correlations, so a penalty means what it does
without heavy tails. The Student-t likelihood would let it shrink the whole matrix instead.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from structgraph._util.arrays import Array, read_only
from structgraph._util.driver import Monitor, Progress, Status
from structgraph._util.errors import InputError
from structgraph._util.inputs import check_number
from structgraph.api.result import Result
from structgraph.estimators.data import Data
from structgraph.estimators.fits import Fit
from structgraph.linalg.anderson import Anderson
from structgraph.outer.tails import FIRST_NU, estimate_nu

MAX_ROUNDS = 300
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
NORMAL_QUARTILE = 0.6745


def _robust_spread(deviations: Array) -> Array:
    """The median absolute deviation, in a form that stays positive when most values are tied."""
    sizes = np.sort(np.abs(deviations), axis=0)
    untied = (sizes > 0).sum(axis=0)
    middle = sizes[len(sizes) - 1 - untied // 2, np.arange(sizes.shape[1])]
    return np.asarray(middle * np.sqrt(untied / len(sizes)))


def _weights(energies: Array, rank: int, nu: float) -> Array:
    """``(rank + nu) / (nu + t * energy)``, at the scale t for which they average 1."""
    energies = energies * rank / (np.median(energies[energies > 0]) if energies.any() else 1.0)
    t = 1.0
    for _ in range(50):  # Newton's method in log t
        weights = (rank + nu) / (nu + t * energies)
        slope = (weights**2 * t * energies).mean() / (rank + nu)
        step = np.clip((weights.mean() - 1) / (slope + 1e-300), -1, 1)
        if abs(step) < 1e-12:
            break
        t *= np.exp(step)
    return np.asarray(weights / weights.mean())


class _Weighting:
    """The state of the loop is the logarithm of each row's weight, then of each column's spread."""

    def __init__(self, data: Data, nu: Any, centre: bool, standardize: bool) -> None:
        if data.Z is None or data.table.rows is None:
            raise InputError(
                'nu weighs whole samples, so it cannot go with covariance="precomputed" '
                'or with missing="pairwise".'
            )
        self.estimates_nu = isinstance(nu, str) and nu == "auto"
        if not self.estimates_nu:
            check_number(nu, 'nu, if it is not "auto",', strict=True)
        self.nu = FIRST_NU if self.estimates_nu else nu
        self.data, self.rows, self.centre, self.standardize = (
            data,
            data.table.rows,
            centre,
            standardize,
        )
        if "robust" not in data.memo:
            deviations = self.rows - (np.median(self.rows, axis=0) if centre else 0.0)
            spread = _robust_spread(deviations)
            data.memo["robust"] = spread, ((deviations / spread * NORMAL_QUARTILE) ** 2).sum(axis=1)
        self.robust_spread, energies = data.memo["robust"]
        self.first_weights = _weights(energies, self.rows.shape[1], self.nu)

    def first_state(self) -> Array:
        """Weigh each row by its distance from the medians."""
        return np.asarray(np.log(np.r_[self.first_weights, self.robust_spread / NORMAL_QUARTILE]))

    def weighted(self, state: Array) -> tuple[Data, Array]:
        """The data under these weights, and each column's new spread."""
        weights, spread = np.split(np.exp(state), [len(self.rows)])
        weights = weights / weights.mean()
        location = weights @ self.rows / len(weights) * self.centre
        Z = (self.rows - location) * np.sqrt(weights)[:, None]
        np.clip(Z, -WILD * spread, WILD * spread, out=Z)
        own = np.sqrt(np.einsum("ti,ti->i", Z, Z) / len(Z))
        spread = np.maximum(own, LEAST_SPREAD * self.robust_spread)
        scale = spread if self.standardize else np.ones(len(spread))
        Z *= spread / own / scale
        changes = {"location": location, "scale": scale, "Z": read_only(Z), "weights": weights}
        return replace(self.data, **changes), spread

    def next_state(self, data: Data, spread: Array, result: Result) -> Array:
        """Weigh each row by its energy under a fit."""
        space = result._space
        energies = space.energies((self.rows - data.location) / data.scale, result._solution.x)
        rank = len(space.nodes) - space.nullity
        if self.estimates_nu and energies.any():
            self.nu = estimate_nu(energies, rank)
        weights = np.maximum(_weights(energies, rank, self.nu), LEAST_WEIGHT * self.first_weights)
        return np.asarray(np.log(np.r_[weights, spread]))


def fit_heavy_tails(
    solve: Callable[[Data, Result | None, float, bool], Fit],
    data: Data,
    start: Result | None,
    weights: Array | None,
    monitor: Monitor,
    *,
    nu: Any,
    centre: bool,
    standardize: bool,
) -> Fit:
    """Alternate weights and fits until the weights stay. `weights` are those of the start.

    ``solve(data, start, tol, keep_support)`` is the Gaussian fit.
    """
    weighting, anderson = _Weighting(data, nu, centre, standardize), Anderson(MEMORY)
    state, n = weighting.first_state(), len(weighting.rows)
    if weights is not None:
        state[:n] = np.log(weights)
        state[n:] = np.log(weighting.weighted(state)[1])
    fits: list[Fit] = []

    def rounds() -> Iterator[Progress]:
        at = image = state
        residual, settled, previous = np.inf, False, start
        while True:
            weighted, spread = weighting.weighted(at)
            fit = solve(weighted, previous, max(monitor.tol, min(LOOSE, LEAD * residual)), settled)
            found = weighting.next_state(weighted, spread, fit.result)
            change = float(np.sqrt(np.mean((found - at) ** 2)))
            if not anderson.accept(change):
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

    status = monitor.run(rounds(), MAX_ROUNDS).status
    return replace(fits[0], result=_with_record(fits[0].result, status, weighting.nu, monitor))


def _with_record(result: Result, status: Status, nu: float, monitor: Monitor) -> Result:
    residuals = read_only(np.array([residual for _, residual, _ in monitor.history]))
    return replace(
        result,
        status=result.status if status in (Status.OPTIMAL, Status.STALLED) else status,
        residual=float(residuals[-1]),
        n_iter=len(residuals),
        history=result.history[-1:],
        residual_history=residuals,
        nu=nu,
    )
