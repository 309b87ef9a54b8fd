"""The method of multipliers on ADMM's blocks, with Newton's method in place of its one sweep.

ADMM crawls where a problem is ill-conditioned, as when a user's term holds some directions at a
size far from the data's. Newton's method does not feel that. Each round minimises over x

    cost'x + sum_k envelope_k(A_k x + y_k / weight_k) + damping |x - last x|^2 / 2,

where a block's Moreau envelope has the gradient ``weight (v - prox v)``, which is its next
multiplier, and the Hessian ``weight (I - J)``, with J the Jacobian of the prox (Li, Sun and Toh).
A log-det needs no envelope, and enters as it is. The systems are solved densely, so this is for
small problems.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve

from structgraph._util.arrays import Array
from structgraph._util.driver import Progress
from structgraph._util.floats import EPS, LONG_ROUNDING
from structgraph.canonical.atoms import LogDet, as_square
from structgraph.canonical.jacobians import has_jacobian
from structgraph.fast.admm.blocks import Block, Blocks, EntryBlock
from structgraph.fast.admm.iteration import MARGIN, BaseIteration, Stack, State
from structgraph.linalg.dense import cholesky
from structgraph.linalg.line_search import search_by_slope

MOST_ENTRIES = 4_000_000  # of the blocks' operators as dense arrays
# A solve forms some hundreds of Hessians, which BLAS does far faster than ADMM's sparse products.
OVERHEAD = 300
FLOPS_PER_ITERATION = 150_000
MAX_ROUNDS = 60
MAX_STEPS = 50  # in a round
INEXACT = 0.1  # the error that a round may leave in the multipliers, over their change
PROGRESS = 0.1  # a block's weight grows unless its error falls to this share in a round
GROWTH = 10.0
MAX_WEIGHT = 1e13  # past this, rounding in x would decide the multipliers
DAMPING = 1e-3  # at first, and then times the residual


def _shape(blocks: Blocks) -> tuple[int, int]:
    """The numbers of rows and of columns of all the blocks' operators."""
    n = len(blocks.cost)
    return n + sum(block.operator.shape[0] for block in blocks.others), n


def cost_in_iterations(blocks: Blocks) -> int:
    """About how many iterations of ADMM take as long as a whole solve by this method."""
    n_rows, n = _shape(blocks)
    return OVERHEAD + n_rows * n**2 // FLOPS_PER_ITERATION


def suits(blocks: Blocks) -> bool:
    """Whether a problem is small enough, and all its atoms have a Jacobian."""
    n_rows, n = _shape(blocks)
    are_known = all(isinstance(atom, LogDet) or has_jacobian(atom) for atom, _ in blocks.form.parts)
    return are_known and n * n_rows <= MOST_ENTRIES


def _log_det(block: Block | EntryBlock) -> LogDet | None:
    atom = block.atoms[0] if isinstance(block, Block) else None
    return atom if isinstance(atom, LogDet) else None


def _start(blocks: Blocks) -> Array:
    """A rescaled x within the domain of every log-det."""
    form = blocks.form
    x = np.zeros(len(blocks.cost))
    for member, graph in enumerate(form.members):
        if graph.log_det is not None:
            x[form.space.columns(member)] = graph.space.inward()
    return x


class _Point(NamedTuple):
    """x, each block's input, its prox and its next multipliers, and the round's gradient."""

    x: Array
    v: Array
    z: Array
    multipliers: Array
    gradient: Array


class NewtonIteration(BaseIteration):
    """Starts afresh, so that it owes nothing to where ADMM has come to."""

    def __init__(self, blocks: Blocks, tol: float) -> None:
        self.tol = tol
        self.goal = PROGRESS * MARGIN * tol
        self.stack = Stack(blocks, may_be_direct=False)
        self.A = self.stack.A.toarray()
        self.x = _start(blocks)
        weights = self.stack.first_weights()
        self.state = State(self.A @ self.x, np.zeros(len(self.A)), weights)
        has_envelope = [_log_det(block) is None for block in self.stack.blocks]
        self.has_envelope = np.repeat(has_envelope, self.stack.sizes)
        self._begin_round(weights, DAMPING)

    def _begin_round(self, weights: Array, damping: float) -> None:
        self.stack.weights = weights
        self.row_weights = np.repeat(weights, self.stack.sizes)
        self.shift = self.state.multipliers / self.row_weights
        self.centre = self.x
        self.damping = damping

    def _at(self, x: Array) -> _Point:
        """Outside a log-det's domain, the gradient is not a number."""
        stack = self.stack
        z = self.A @ x
        v = z + self.shift
        multipliers = np.zeros(len(v))
        for block, rows, weight in zip(stack.blocks, stack.slices, stack.weights, strict=True):
            if (log_det := _log_det(block)) is None:
                z[rows] = block.prox(v[rows], 1 / weight)
                multipliers[rows] = weight * (v[rows] - z[rows])
            else:
                multipliers[rows] = log_det.gradient(z[rows])
        gradient = self.stack.cost + multipliers @ self.A + self.damping * (x - self.centre)
        return _Point(x, v, z, multipliers, gradient)

    def _direction(self, point: _Point) -> Array:
        stack = self.stack
        hessian = np.zeros((len(point.x), len(point.x)))
        for block, rows, weight in zip(stack.blocks, stack.slices, stack.weights, strict=True):
            A = self.A[rows]
            if (log_det := _log_det(block)) is None:
                hessian += weight * A.T @ block.complement(point.v[rows], 1 / weight)(A)
            else:
                slope = as_square(point.multipliers[rows])
                images = slope @ A.T.reshape(-1, *slope.shape) @ slope
                hessian += images.reshape(A.T.shape) @ A / log_det.weight
        ridge = self.damping + EPS * hessian.diagonal()
        while (factor := cholesky(hessian + np.diag(ridge))) is None:
            ridge *= GROWTH  # rounding has left it indefinite
        return np.asarray(-cho_solve((factor, True), point.gradient, check_finite=False))

    def _along(self, point: _Point, direction: Array) -> _Point:
        found = point

        def slope(t: float) -> float:
            nonlocal found
            found = self._at(point.x + t * direction)
            return float(found.gradient @ direction)

        search_by_slope(slope, float(point.gradient @ direction))
        return found

    def _errors(self, point: _Point) -> Array:
        """How far each block is from its own point: for its size, and as the objective feels it."""
        mismatch = self.A @ point.x - point.z
        relative = np.abs(mismatch) / self.stack.size_of(point.z)
        effects = np.abs(point.multipliers * mismatch) / np.sqrt(2 * len(point.x))
        return np.array(
            [max(relative[rows].max(), effects[rows].sum()) for rows in self.stack.slices]
        )

    def _imbalance(self, point: _Point) -> float:
        """What the multipliers leave of the cost, beyond what rounding in x puts into them."""
        sizes = np.abs(self.A)
        is_active = (point.multipliers != 0) & self.has_envelope
        of_rows = sizes @ np.abs(point.x) + np.abs(point.v)
        rounding = EPS * (self.row_weights * is_active * of_rows) @ sizes
        left = np.abs(self.stack.cost + point.multipliers @ self.A)
        return self.stack.dual_residual(point.x, np.maximum(left - rounding, 0.0))

    def _next_weights(self, errors: Array, previous: Array) -> Array:
        """A higher weight speeds a block up, but puts more rounding into its multipliers."""
        is_slow = errors > np.maximum(PROGRESS * np.maximum(previous, errors.max()), self.goal)
        factors = np.where(is_slow, GROWTH, 1 / GROWTH if errors.max() < self.goal else 1.0)
        return np.asarray(np.minimum(self.stack.weights * factors, MAX_WEIGHT))

    def iterations(self) -> Iterator[Progress]:
        """Report after each step of Newton's method."""
        previous = np.full(len(self.stack.blocks), np.inf)
        for _ in range(MAX_ROUNDS):
            point = self._at(self.x)
            if not np.isfinite(point.gradient).all():
                return
            for _ in range(MAX_STEPS):
                direction = self._direction(point)
                decrement = -point.gradient @ direction
                point = self._along(point, direction)
                self.x = point.x
                self.state = State(point.z, point.multipliers, self.stack.weights)
                errors = self._errors(point)
                residual = max(errors.max(), self._imbalance(point))
                yield Progress(residual / MARGIN)
                if residual <= MARGIN * self.tol:  # that has not been enough for some steep term
                    self.goal = min(self.goal, PROGRESS * errors.max())
                change = self.row_weights @ (self.A @ point.x - point.z) ** 2
                change += self.damping * np.sum((point.x - self.centre) ** 2)
                is_still = np.abs(direction).max() <= LONG_ROUNDING * np.abs(point.x).max()
                if decrement <= INEXACT**2 * max(change, self.goal**2) or is_still:
                    break
            weights = self._next_weights(errors, previous)
            self._begin_round(weights, min(self.damping, DAMPING * residual))
            previous = errors
