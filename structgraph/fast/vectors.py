"""GFA's two small steps: Lemma 1 for (7), and Newton's method for (9)."""

import numpy as np
from scipy.linalg import cho_solve

from structgraph.arrays import cholesky, correlation
from structgraph.errors import UnboundedError
from structgraph.monitor import Monitor, Status
from structgraph.spaces import coupled_eigenvalues
from structgraph.step import DiagonalStep, EigenvalueStep, Solution, Step

DESCRIPTION = "Lemma 1 for the eigenvalues, or Newton's method for the diagonal"
REASON = "The step is over a vector."
MAX_ITER = 200


def accepts(step: Step) -> bool:
    """Steps (7) and (9)."""
    return isinstance(step, EigenvalueStep | DiagonalStep)


def solve(
    step: EigenvalueStep | DiagonalStep, start: Solution | None, monitor: Monitor
) -> Solution:
    """The residual of (9) is ``alpha_i (Gamma alpha)_i - 1``."""
    if isinstance(step, EigenvalueStep):
        return Solution(coupled_eigenvalues(step.b, step.tau), Status.OPTIMAL, 0.0)
    gamma, scale = correlation(step.gamma)
    alpha = np.ones(len(scale)) if start is None else start.x * scale
    while True:
        excess = alpha * (gamma @ alpha) - 1
        residual = float(np.abs(excess).max())
        if status := monitor.verdict(residual, MAX_ITER):
            return Solution(alpha / scale, status, residual)
        factor = cholesky(gamma * np.outer(alpha, alpha) + np.eye(len(alpha)))
        if factor is None:
            raise UnboundedError("The problem has no solution: the covariance is too indefinite.")
        relative = cho_solve((factor, True), -excess, check_finite=False)
        # Damping by the Newton decrement keeps alpha positive, and always descends.
        decrement = np.sqrt(abs(relative @ excess))
        alpha = alpha * (1 + relative / (1 + decrement * (decrement > 0.25)))
        monitor.record(step.value(alpha / scale), residual)
