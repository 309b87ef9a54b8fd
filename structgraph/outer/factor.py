"""GFA's Algorithm 2: block coordinate descent over M, lambda, Psi and U."""

from dataclasses import replace

import numpy as np

from structgraph.acceleration import Anderson
from structgraph.arrays import Array, Nodes, correlation, leading_eigenpairs, symmetrise
from structgraph.monitor import Monitor, Status
from structgraph.operators import Edges
from structgraph.spaces import FactorSpace, PrecisionSpace, coupled_eigenvalues
from structgraph.step import DiagonalStep, EigenvalueStep, PrecisionStep, Solution, SolveStep

MAX_ROUNDS = 20_000
PLAIN_ROUNDS = 20  # before extrapolation begins: the first rounds decide the basin
MEMORY = 10
START_RIDGE = 0.05  # keeps the first M finite for a singular S


def leading_loadings(C: Array, rank: int) -> Array:
    """B such that ``B B' + I`` is the largest part of the regularised inverse of a correlation."""
    negated, vectors = leading_eigenpairs(-C, rank)
    sizes = np.maximum(1 / (np.maximum(-negated, 0) + START_RIDGE) - 1, 0.1)
    return np.asarray(vectors * np.sqrt(sizes))


def first_factors(step: PrecisionStep) -> Solution:
    """The start of every method: the leading loadings, scaled into the budget."""
    space = step.space
    assert isinstance(space, FactorSpace) and step.covariance is not None
    C, scale = correlation(step.covariance)
    B = leading_loadings(C, space.rank)
    x = space.pack(B @ B.T, 1 / scale)
    share = min(1.0, max(step.budget, 1e-2) / (2 * np.abs(space.weights(x)).sum() + 1e-300))
    space.low_rank(x)[:] *= share
    return Solution(x, memory=B * np.sqrt(share))


def in_units(step: PrecisionStep, start: Solution) -> Solution:
    """Keep a start's M, but not a Psi that is worse than none, as one in other units would be."""
    space = step.space
    assert isinstance(space, FactorSpace) and step.covariance is not None
    plain, M = step.covariance.diagonal() ** -0.5, space.matrix(start.x)
    value = _diagonal_step(space.nodes, step.covariance, M).value
    if value(space.scales(start.x)) <= value(plain):
        return start
    return replace(start, x=np.append(space.low_rank(start.x), plain))


def _diagonal_step(nodes: Nodes, S: Array, M: Array) -> DiagonalStep:
    space = PrecisionSpace(nodes, Edges.none(len(M)))
    return DiagonalStep(space=space, gamma=S * (M + np.eye(len(M))))


class Blocks:
    """The three convex steps at a point, with U and lambda at their best for its M."""

    def __init__(self, step: PrecisionStep, x: Array) -> None:
        assert isinstance(step.space, FactorSpace) and step.covariance is not None
        self.step, self.space, self.S = step, step.space, step.covariance
        self.alpha = self.space.scales(x)
        top, self.U = leading_eigenpairs(self.space.matrix(x), self.space.rank)
        self.eigenvalues = coupled_eigenvalues(top, self.space.tau)

    def omega(self) -> Array:
        """The matrix that (5) projects."""
        pull = self.S * np.outer(self.alpha, self.alpha) / self.space.tau
        return symmetrise((self.U * self.eigenvalues) @ self.U.T - pull)

    def low_rank_step(self) -> PrecisionStep:
        """Step (5), with whatever else acts on M."""
        bare = replace(self.step, space=self.space.low_rank_space, covariance=None, log_det=False)
        return bare.pulled_to(self.omega(), self.space.tau / 2)

    def eigenvalue_step(self, M: Array) -> EigenvalueStep:
        """Step (7), where ``b = diag(U' M U)``."""
        space = PrecisionSpace(tuple(range(self.space.rank)), Edges.none(self.space.rank))
        return EigenvalueStep(
            space=space, b=((M @ self.U) * self.U).sum(axis=0), tau=self.space.tau
        )

    def diagonal_step(self, M: Array) -> DiagonalStep:
        """Step (9), where ``Gamma = S o (M + I)``."""
        return _diagonal_step(self.space.nodes, self.S, M)


def descend_blocks(
    step: PrecisionStep, solve: SolveStep, start: Solution, monitor: Monitor, plain: bool
) -> Solution:
    """Run Algorithm 2. The M-step is a projected gradient step, so its length is the residual."""
    space = step.space
    assert isinstance(space, FactorSpace)
    tol, anderson = 0.1 * monitor.tol, Anderson(MEMORY)
    at = x = start.x
    low_rank, value, carried, failures = Solution(space.low_rank(x)), np.inf, None, 0
    while True:
        blocks = Blocks(step, at)
        if carried is not None:  # the paper's order leaves lambda as the old U made it
            blocks.eigenvalues = carried
        found = solve(blocks.low_rank_step(), low_rank, monitor.inner(tol))
        M = space.low_rank_space.matrix(found.x)
        if not found.status.solved:
            M -= min(np.linalg.eigvalsh(M)[0], 0.0) * np.eye(len(M))
        eigenvalues = solve(blocks.eigenvalue_step(M), None, monitor.inner(tol))
        alpha = solve(blocks.diagonal_step(M), Solution(space.scales(x)), monitor.inner(tol))
        new = space.pack(M, alpha.x)
        new_value = step.value(new)
        if at is not x and not new_value <= value + 1e-9 * len(M):
            at = x
            anderson.reset()
            continue
        residual = max(
            space.movement(at, new), found.residual, eigenvalues.residual, alpha.residual
        )
        low_rank, x, value = found, new, new_value
        monitor.record(value, residual)
        failures = 0 if found.status.solved and alpha.status.solved else failures + 1
        status = monitor.verdict(residual, MAX_ROUNDS) or (Status.STALLED if failures > 2 else None)
        if status:
            return Solution(x, status, residual)
        if plain or len(monitor.history) < PLAIN_ROUNDS:
            at, carried = x, eigenvalues.x
        else:
            unit = np.r_[np.ones(len(found.x)), blocks.S.diagonal() ** -0.5]
            image = x / unit
            proposal = anderson.propose(at / unit, image)
            usable = proposal is not image and space.scales(proposal).min() > 0
            at, carried = proposal * unit if usable else x, None
