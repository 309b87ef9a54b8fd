"""Give rows that sum to a constant their level back, as a value that is missing.

Their covariance is singular, and the constant sum would join every pair of nodes. The level is
known only through a model, so EM finds it under a sparse one, once for all the later fits.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array, read_only, symmetrise
from structgraph._util.driver import Monitor, Progress
from structgraph.api.problem import Problem
from structgraph.fitting import core
from structgraph.fitting.em import robustly_weighted
from structgraph.fitting.expectations import Settings
from structgraph.linalg.dense import correlation
from structgraph.modeling.penalties import L1
from structgraph.preparing.data import Completion, Data, gaussian_loss
from structgraph.preparing.noise import distance_from_definite
from structgraph.variables.precision import Precision

SETTLED = 0.02  # of the largest correlation of noise, which is the change at which the rounds end
MAX_ROUNDS = 100
LASSO_TOL = 1e-4  # well below that change


class _Level(NamedTuple):
    """The law of the level, given a centred row z.

    ``z + (slopes' z) direction`` is the whole row's mean, and the level has this `variance`.
    """

    direction: Array
    slopes: Array
    variance: float

    @classmethod
    def under(cls, precision: Array, direction: Array) -> "_Level":
        pull = precision @ direction
        variance = 1 / float(direction @ pull)
        return cls(direction, -variance * pull, variance)

    def added_to_rows(self, centred: Array) -> Array:
        return np.asarray(centred + np.outer(centred @ self.slopes, self.direction))

    def added_to_covariance(self, S: Array) -> Array:
        explained = self.added_to_rows(self.added_to_rows(S).T)
        return symmetrise(explained + self.variance * np.outer(self.direction, self.direction))


def _in_callers_units(data: Data) -> Array:
    return np.asarray(data.covariance * np.outer(data.scale, data.scale))


def _level_under_lasso(data: Data, direction: Array, deadline: float) -> _Level:
    """The penalty is the largest correlation of noise, so that few edges are false."""
    S = _in_callers_units(data)
    chance = np.sqrt(np.log(len(S)) / data.assumed_samples)
    is_pairwise = data.Z is None and data.completion is None
    level = _Level.under(np.diag(1 / S.diagonal()), direction)
    monitor = Monitor(SETTLED * chance, deadline=deadline)

    def rounds() -> Iterator[Progress]:
        nonlocal level
        C, scale = correlation(level.added_to_covariance(S))
        result = None
        while True:
            penalty = chance + (distance_from_definite(C) if is_pairwise else 0.0)
            problem = Problem(Precision(), gaussian_loss(data.nodes, S=C) + L1(penalty))
            result = core.solve(problem, "fast", "auto", monitor.inner(LASSO_TOL), result)
            level = _Level.under(result.precision / np.outer(scale, scale), direction)
            previous = C
            C, scale = correlation(level.added_to_covariance(S))
            yield Progress(float(np.abs(C - previous).max()))

    monitor.run(rounds(), MAX_ROUNDS)
    return level


def _completion(data: Data, level: _Level) -> Completion | None:
    """The whole rows, for heavy tails to weigh. Pairwise correlations have none."""
    if data.completion is not None:
        rows, unseen = data.completion
    elif data.Z is not None and data.table.rows is not None:
        rows = data.table.rows
        unseen = np.zeros_like(data.covariance)
    else:
        return None
    whole_rows = level.added_to_rows(rows - data.location) + data.location
    return Completion(whole_rows, level.added_to_covariance(unseen))


def with_level(data: Data, direction: Array, settings: Settings, deadline: float) -> Data:
    """The data as it would be with each row's level, which adds to it along a direction."""
    level = _level_under_lasso(robustly_weighted(data, settings), direction, deadline)
    S = level.added_to_covariance(_in_callers_units(data))
    scale = data.scale
    if settings.standardize or data.table.recoding.margins is not None:
        S, scale = correlation(S)
    return replace(
        data,
        table=replace(data.table, level=direction),
        scale=scale,
        Z=None,
        S=read_only(S),
        completion=_completion(data, level),
    )
