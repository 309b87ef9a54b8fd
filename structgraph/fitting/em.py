"""Expectation-maximization in an estimator, for heavy tails and for gaps.

The M-step takes the mean and the scale of the weighted and filled rows, and fits a Gaussian model
to their correlations. A penalty therefore means what it does on complete Gaussian samples. The
Student-t likelihood would let it shrink the whole matrix instead.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np

from structgraph._util.arrays import read_only
from structgraph._util.driver import Monitor, Progress, Status
from structgraph.api.problem import Problem
from structgraph.api.result import Result
from structgraph.fitting import core
from structgraph.fitting.expectations import Expectations, Settings
from structgraph.fitting.fits import Fit
from structgraph.fitting.tails import nu_of_kurtosis
from structgraph.linalg.anderson import Anderson
from structgraph.linalg.dense import correlation
from structgraph.preparing.data import Data, gaussian_loss
from structgraph.preparing.moments import pairwise_correlations
from structgraph.preparing.table import Table
from structgraph.variables.precision import Precision

MAX_ROUNDS = 1000  # unless the estimator has a max_iter
MEMORY = 5  # rounds that Anderson acceleration extrapolates from
LEAD = 0.05  # each fit is solved this much better than the weights have settled
LOOSEST_TOL = 1e-2  # of the first fits, whose weights are about to change
SETTLED = 0.05  # while the weights move more than this, they may lead to a poor local optimum
FRESH_ROUNDS = 4  # fresh fits that are not convex could swap between optima for ever
COMPLETION_TOL = 1e-5  # far below the sampling error of what is filled in
INVERSE_TOL = 1e-8  # well below that, so that the rounds do not stall on it
LEAST_SHRINKAGE = 1e-4  # keeps the covariance definite if some columns are copies


class MStep(Protocol):
    """The Gaussian fit. If `is_settled`, it goes on from the previous one and keeps its support."""

    def __call__(
        self, data: Data, previous: core.AnyResult | None, tol: float, is_settled: bool, /
    ) -> Fit: ...


def fit_by_em(
    m_step: MStep,
    data: Data,
    settings: Settings,
    monitor: Monitor,
    start: core.AnyResult | None = None,
    start_data: Data | None = None,
) -> Fit:
    """Alternate expectations and fits until they settle. The start was fitted to `start_data`."""
    expectations = Expectations(data, settings)
    anderson = Anderson(MEMORY)
    accepted: Fit | None = None

    def rounds() -> Iterator[Progress]:
        nonlocal accepted
        state = expectations.first_state(start_data)
        safe_state = state  # where a round with no extrapolation leads
        previous = start
        residual = np.inf
        is_settled = False
        while True:
            expected = expectations.expected(state)
            tol = max(monitor.tol, min(LOOSEST_TOL, LEAD * residual))
            fit = m_step(expected.data, previous, tol, is_settled)
            next_state = expectations.next_state(expected, fit.result)
            change = expectations.distance(next_state - state)
            if not anderson.accept(change):
                state = safe_state
                continue
            accepted = fit
            safe_state = next_state
            residual = max(change, fit.result.residual)
            yield Progress(residual)
            if not fit.result.status.solved:
                return
            # A non-convex fit starts afresh until the weights are about right, and then stays put.
            if fit.problem.is_convex or change < SETTLED or len(monitor.history) >= FRESH_ROUNDS:
                is_settled = True
            if is_settled:
                previous = fit.result
            state = anderson.propose(state, safe_state) if change < SETTLED else safe_state
            if not expectations.is_valid(state):
                state = safe_state
                anderson.reset()

    status = monitor.run(rounds(), MAX_ROUNDS).status
    assert accepted is not None
    result = _with_record(accepted.result, status, expectations.nu, monitor)
    return replace(accepted, result=result)


def _with_record(result: Result, status: Status, nu: float | None, monitor: Monitor) -> Result:
    """The last fit, with the history of the rounds in place of its own."""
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


def _shrinkage(table: Table) -> float:
    """The share by which each round shrinks the correlations.

    The best shrinkage is the noise's part in their squares (Schaefer and Strimmer). Each round
    shrinks again what the last one filled in, so it takes less of that the more gaps there are.
    """
    overlaps = table.evidence.overlaps
    assert overlaps is not None
    C = pairwise_correlations(table)
    pairs = np.triu(~np.isnan(C), 1)
    squares = C[pairs] ** 2
    noise = ((1 - squares) ** 2 / overlaps[pairs]).sum()
    if noise >= squares.sum():
        return 1.0
    overall = noise / squares.sum()
    coverage = 1 / np.mean(table.evidence.n_rows / overlaps[pairs])
    return max(float(overall * coverage / (1 - overall + overall * coverage)), LEAST_SHRINKAGE)


def _fit_unstructured(
    shrinkage: float, data: Data, previous: core.AnyResult | None, tol: float, is_settled: bool
) -> Fit:
    """Shrink the covariance towards its diagonal."""
    S = (1 - shrinkage) * data.covariance + shrinkage * np.diag(data.covariance.diagonal())
    problem = Problem(Precision(), gaussian_loss(data.nodes, S=S))
    return Fit(data, problem, core.solve(problem, "fast", "auto", Monitor(INVERSE_TOL)))


def completed(data: Data, settings: Settings, deadline: float) -> Data:
    """Fill in the gaps under a covariance of no structure, which every estimator starts from.

    It is shrunk, so that it exists for any number of rows.
    """
    m_step = partial(_fit_unstructured, _shrinkage(data.table))
    monitor = Monitor(COMPLETION_TOL, deadline=deadline)
    fit = fit_by_em(m_step, data, settings._replace(refills=True), monitor)
    return replace(fit.data, weights=None)


def robustly_weighted(data: Data, settings: Settings) -> Data:
    """The data as EM first weighs it, so that wild rows spoil no choice before the fit."""
    if settings.nu is None or data.weights is not None:
        return data
    expectations = Expectations(data, settings)
    return expectations.expected(expectations.first_state(None)).data


def tamed(data: Data, settings: Settings) -> Data:
    """The data with any heavy tails weighed, even without nu. A wild row passes for a factor."""
    rows = data.table.rows
    if settings.nu is None and rows is not None and (data.Z is not None or data.completion):
        settings = settings._replace(nu=nu_of_kurtosis(rows, correlation(data.covariance)[0]))
    return robustly_weighted(data, settings)
