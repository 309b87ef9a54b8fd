"""GFA's start, and its Algorithm 2: block coordinate descent over M, lambda, Psi and U."""

from dataclasses import replace

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor
from structgraph.linalg.anderson import Anderson
from structgraph.linalg.dense import correlation, leading_eigenpairs
from structgraph.modeling.constraints import OffDiagonalBudget
from structgraph.modeling.majorize import FactorBlocks, diagonal_step
from structgraph.modeling.model import Model
from structgraph.modeling.solution import Solution
from structgraph.modeling.spaces import FactorSpace
from structgraph.outer.majorize import Majorization
from structgraph.outer.subproblem import Solve, Subproblem

FIRST_ROUNDS = 20  # before extrapolation begins, since they decide the basin
START_RIDGE = 0.05  # keeps the first M finite for a singular S


def leading_loadings(C: Array, rank: int) -> Array:
    """B such that ``B B' + I`` is the largest part of the regularised inverse of a correlation."""
    negated, vectors = leading_eigenpairs(-C, rank)
    sizes = np.maximum(1 / (np.maximum(-negated, 0) + START_RIDGE) - 1, 0.1)
    return np.asarray(vectors * np.sqrt(sizes))


def factor_start(model: Model, given: Solution | None) -> Solution:
    """The start of every method: the leading loadings, scaled into the budget.

    Of a given start, keep M, but not a Psi that is worse than none, as one in other units would be.
    """
    space, S = model.space, model.loss.S
    assert isinstance(space, FactorSpace)
    alpha = 1 / np.sqrt(S.diagonal())
    if given is not None:
        value = diagonal_step(space.nodes, S, space.matrix(given.x)).objective
        better = value(space.scales(given.x)) <= value(alpha)
        return given if better else replace(given, x=np.append(space.low_rank(given.x), alpha))
    B = leading_loadings(correlation(S)[0], space.rank)
    x = space.pack(B @ B.T, alpha)
    budget = min((t.rho for t in model.terms if isinstance(t, OffDiagonalBudget)), default=np.inf)
    share = min(1.0, max(budget, 1e-2) / (2 * np.abs(space.weights(x)).sum() + 1e-300))
    space.low_rank(x)[:] *= share
    return Solution(x, memory=B * np.sqrt(share))


class BlockDescent(Majorization):
    """Algorithm 2. Its step in M is a projected gradient step, whose length is the residual."""

    max_rounds = 20_000

    def __init__(
        self, model: Model, solve: Solve, start: Solution, monitor: Monitor, bcd: bool
    ) -> None:
        super().__init__(model, start, monitor, Anderson(10))
        assert isinstance(model.space, FactorSpace)
        self.space, self.solve, self.bcd = model.space, solve, bcd
        self.low_rank = Solution(self.space.low_rank(start.x))
        self.lambdas: Array | None = None

    def _block(self, model: Model, start: Solution | None) -> Solution:
        return self.solve(Subproblem.of(model), start, self.monitor.inner(0.1 * self.monitor.tol))

    def minimise(self, at: Array) -> Solution:
        space, blocks = self.space, FactorBlocks(self.model, at)
        if self.lambdas is not None and (self.bcd or len(self.monitor.history) < FIRST_ROUNDS):
            blocks.lambdas = self.lambdas  # the paper's order leaves them as the old U made them
        self.low_rank = low_rank = self._block(blocks.low_rank(), self.low_rank)
        M = space.low_rank_space.matrix(low_rank.x)
        if not low_rank.status.solved:
            M -= min(np.linalg.eigvalsh(M)[0], 0.0) * np.eye(len(M))
        lambdas = self._block(blocks.eigenvalues(M), None)
        alpha = self._block(blocks.diagonal(M), Solution(space.scales(self.current.x)))
        x, self.lambdas = space.pack(M, alpha.x), lambdas.x
        residual = max(space.movement(at, x), low_rank.residual, lambdas.residual, alpha.residual)
        return Solution(x, alpha.status if low_rank.status.solved else low_rank.status, residual)

    def next_point(self, at: Array, previous: Solution) -> Array:
        x = self.current.x
        if self.bcd or len(self.monitor.history) < FIRST_ROUNDS:
            return x
        unit = np.r_[np.ones(len(self.low_rank.x)), self.model.loss.S.diagonal() ** -0.5]
        point = unit * self.anderson.propose(at / unit, x / unit)
        return np.asarray(point) if self.space.scales(point).min() > 0 else x
