"""ADMM's iteration on rescaled blocks.

It runs in Douglas-Rachford form on ``v_k = A_k x + u_k``, where Anderson acceleration applies.
Each block has its own weight, which follows how its multiplier moves against its iterate.
See "ADMM" in docs/maths/general.md.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve

from structgraph._util.arrays import Array
from structgraph._util.driver import Progress
from structgraph._util.errors import CONFLICT, InfeasibleError
from structgraph.fast.admm.blocks import Block, Blocks, EntryBlock
from structgraph.linalg import storage
from structgraph.linalg.anderson import Anderson
from structgraph.linalg.quasi_definite import quasi_definite_solver

MEMORY = 12
MARGIN = 0.2  # residuals bound the error in the matrix only up to the conditioning
SMALLEST_POINT = 1e-3  # in its units: the primal residual of a smaller one is absolute

# The weights
FIRST_STEP = 5.0  # the longest, in the units of x
WEIGHT_RANGE = 1e5  # either way from 1
WEIGHT_SPREAD = 15.0  # an idle or a fixed block would otherwise run off alone
LONGEST_MOVE = 1e2  # of a weight's target, in one change
DAMPING = 0.7  # the power of that move which is taken, since the targets are noisy
LEAST_MOVE = 1.5  # a smaller change is not worth a new factorisation, and Anderson's past
FIRST_CHECK = 10  # iterations; later checks are a quarter of the iterations so far apart
STILL = 1e-100  # the move of a block that has not moved

# Infeasibility
STUCK = 1e-4  # a primal residual above this, which changes by less than this share, is tested
FAR = 1e4  # times the size of z: a prox from this far along a direction gives the support function


class State(NamedTuple):
    """Every block's point and multipliers in turn, and each block's weight."""

    z: Array
    multipliers: Array
    weights: Array


def _row_solver(B: sparse.csr_array, inverse: Array, weights: Array) -> Callable[[Array], Array]:
    """Factor ``B Diag(inverse) B' + Diag(1 / weights)``, without forming it if it is large."""
    rows, columns = B.shape
    if np.bincount(B.indices).max(initial=0) <= 1:  # rows that share no column are orthogonal
        entries = B.power(2) @ inverse + 1 / weights
        return lambda rhs: rhs / entries
    if storage.factors_rows_densely(rows, B.nnz):
        diagonal = sparse.diags_array(1 / weights)
        system = (B @ sparse.diags_array(inverse) @ B.T + diagonal).toarray()
        factor = cho_factor(system, check_finite=False)
        return lambda rhs: cho_solve(factor, rhs, check_finite=False)
    solve = quasi_definite_solver(1 / weights, B, 1 / inverse)  # it is a Schur complement of this
    return lambda rhs: solve(np.append(rhs, np.zeros(columns)))[:rows]


def _is_direct(blocks: Blocks) -> bool:
    """Whether the least squares is diagonal, so that it can apply the entries' prox itself."""
    if blocks.form.tail.size or not blocks.others:
        return False
    reached = np.zeros(len(blocks.cost), dtype=bool)
    for block in blocks.others:
        if np.diff(block.operator.indptr).max(initial=0) > 1:
            return False
        reached[block.operator.indices] = True
    return bool(reached.all()) and all(
        graph.space.entries_per_node for graph in blocks.form.members
    )


class Stack:
    """All blocks as one operator A, and the least squares that joins them."""

    def __init__(self, blocks: Blocks, may_be_direct: bool = True) -> None:
        self.cost = blocks.cost
        self.entries = blocks.entries
        self.is_direct = may_be_direct and _is_direct(blocks)
        self.blocks: list[Block | EntryBlock] = [*blocks.others]
        if not self.is_direct:
            self.blocks.insert(0, blocks.entries)
        self.A = sparse.vstack([block.operator for block in self.blocks], format="csr")
        self.At = self.A.T.tocsr()
        self.sizes = np.array([block.operator.shape[0] for block in self.blocks])
        ends = np.cumsum(self.sizes)
        self.slices = [slice(end - size, end) for end, size in zip(ends, self.sizes, strict=True)]
        self.squares = self.At.multiply(self.At).tocsr()
        self.mixes = np.diff(self.A.indptr) > 1
        self.B = self.A[self.mixes]
        self.Bt = self.B.T.tocsr()

    def first_weights(self) -> Array:
        """The first step is about the cost over the weight, and must not overshoot the units."""
        return np.full(len(self.blocks), max(np.abs(self.cost).max() / FIRST_STEP, 1.0))

    def weigh(self, weights: Array) -> None:
        """Factor ``A' Diag(weights) A``: a diagonal, plus the few rows B that mix entries."""
        self.weights = weights
        self.row_weights = np.repeat(weights, self.sizes)
        self.root = np.sqrt(self.row_weights)
        self.inverse = 1 / (self.squares @ np.where(self.mixes, 0.0, self.row_weights))
        self.solve_rows: Callable[[Array], Array] | None = None
        if self.mixes.any():
            self.solve_rows = _row_solver(self.B, self.inverse, self.row_weights[self.mixes])

    def prox(self, v: Array, shortening: float = 1.0) -> Array:
        """Every block's prox, at the step that its weight sets."""
        parts = zip(self.blocks, self.slices, self.weights * shortening, strict=True)
        return np.concatenate([block.prox(v[rows], 1 / weight) for block, rows, weight in parts])

    def iterate(self, v: Array) -> tuple[Array, Array, Array]:
        """Return z, x and the mismatch ``A x - z``."""
        z = self.prox(v)
        x = self.inverse * (self.At @ (self.row_weights * (2 * z - v)) - self.cost)
        if self.solve_rows is not None:
            x -= self.inverse * (self.Bt @ self.solve_rows(self.B @ x))
        if self.is_direct:
            x = self.entries.prox(x, self.inverse)
        return z, x, self.A @ x - z

    def separates(self, z: Array, mismatch: Array) -> bool:
        """Whether the mismatch is Farkas's certificate that the blocks' sets do not meet.

        It must be normal to each set at z, and orthogonal to every ``A x`` that may still move.
        """
        far = z + FAR * mismatch * (1 + np.abs(z).max()) / np.abs(mismatch).max()
        y = self.row_weights * mismatch
        rise = y @ (self.prox(far, FAR) - z)
        if not self.is_direct:
            x = self.inverse * (self.At @ (self.row_weights * z))
            rise += np.abs(self.At @ y) @ (1 + np.abs(x))
        return bool(rise < (y @ mismatch) / 2)

    def norms(self, values: Array) -> Array:
        """The norm of each block's part."""
        return np.array([np.linalg.norm(values[rows]) for rows in self.slices])

    def balanced(self, multipliers: list[Array]) -> Array:
        """Every block's multipliers, from those of the others. The entries' balance the rest."""
        y = np.zeros(self.A.shape[0])
        y[len(y) - sum(map(len, multipliers)) :] = np.concatenate([[], *multipliers])
        if not self.is_direct:
            y[self.slices[0]] = -(self.cost + self.At @ y)
        return y

    @staticmethod
    def size_of(z: Array) -> float:
        """What the primal residual is relative to."""
        return max(float(np.abs(z).max()), SMALLEST_POINT)

    def dual_residual(self, x: Array, imbalance: Array, of_mismatch: float = 0.0) -> float:
        """The size of what the multipliers leave of the cost, or its effect on the objective.

        The effect also exposes an entry that is still growing. `of_mismatch` adds to it.
        """
        relative = imbalance.max() / max(np.median(np.abs(self.cost)), 1.0)
        return float(max(relative, (imbalance @ np.abs(x) + of_mismatch) / np.sqrt(2 * len(x))))

    def residuals(
        self, z: Array, x: Array, mismatch: Array, multipliers: Array
    ) -> tuple[float, float]:
        """The relative primal residual, and the dual one."""
        imbalance = np.abs(self.At @ (self.row_weights * mismatch))
        primal = float(np.abs(mismatch).max()) / self.size_of(z)
        return primal, self.dual_residual(x, imbalance, abs(float(multipliers @ mismatch)))

    def adapted_weights(self, now: State, before: State, size: float) -> Array:
        """Move each weight towards ``|change in multiplier| / |change in z|``, near the others."""
        weights = self.weights
        dual = self.norms(now.multipliers - before.multipliers) + STILL
        primal = self.norms(now.z - before.z) + STILL
        balance = np.sqrt((dual**2 / weights).sum() / (primal**2 * weights).sum())
        common = np.exp(np.log(weights).mean()) * balance
        wanted = np.clip(dual / primal, common / WEIGHT_SPREAD, common * WEIGHT_SPREAD)
        factor = np.clip(wanted / weights, 1 / LONGEST_MOVE, LONGEST_MOVE) ** DAMPING
        lowest = 1 / max(WEIGHT_RANGE, size)  # so that an x without a limit grows geometrically
        return np.asarray(np.clip(weights * factor, lowest, WEIGHT_RANGE))


class BaseIteration(ABC):
    """The state of one solve, in the rescaled variables."""

    stack: Stack
    x: Array
    state: State
    is_at_check = False  # whether the iterate is worth a closer look

    @abstractmethod
    def iterations(self) -> Iterator[Progress]:
        """Iterate, for as long as there is hope."""

    def point(self) -> Array:
        """x with the entries' zeros and signs."""
        return self.x if self.stack.is_direct else self.state.z[self.stack.slices[0]]

    def of_others(self, values: Array) -> list[Array]:
        """Split values for every block's rows among the blocks other than the entries'."""
        slices = self.stack.slices if self.stack.is_direct else self.stack.slices[1:]
        return [values[rows] for rows in slices]

    def other_weights(self) -> Array:
        """The weight of each of those blocks."""
        return self.state.weights if self.stack.is_direct else self.state.weights[1:]


class Iteration(BaseIteration):
    """ADMM itself."""

    def __init__(
        self,
        blocks: Blocks,
        x: Array | None,
        multipliers: list[Array] | None,
        weights: Array | None,
    ) -> None:
        self.stack = stack = Stack(blocks)
        if weights is None or len(weights) != len(stack.blocks):
            weights = stack.first_weights()
        stack.weigh(weights)
        self.x = np.zeros(len(stack.cost)) if x is None else x
        y = np.zeros(stack.A.shape[0])
        if multipliers is not None:
            y = stack.balanced(multipliers)
        elif x is None and stack.is_direct:  # the multipliers must balance the cost
            y = -stack.row_weights * (stack.A @ (stack.inverse * stack.cost))
        self.state = State(stack.A @ self.x, y, weights)

    def iterations(self) -> Iterator[Progress]:
        """Iterate, and now and then adapt the weights and test for infeasibility."""
        stack = self.stack
        anderson = Anderson(MEMORY)
        checked = self.state
        v = image = self.state.z + self.state.multipliers / stack.row_weights
        count = 0
        next_check = FIRST_CHECK
        last_primal = np.inf
        while True:
            z, x, mismatch = stack.iterate(v)
            if not anderson.accept(float(np.linalg.norm(stack.root * mismatch))):
                v = image
                continue
            self.x = x
            self.state = State(z, stack.row_weights * (v - z), stack.weights)
            primal, dual = stack.residuals(z, x, mismatch, self.state.multipliers)
            count += 1
            self.is_at_check = count > next_check
            yield Progress(max(primal, dual) / MARGIN)
            image = v + mismatch
            if self.is_at_check:
                is_stuck = abs(primal - last_primal) < STUCK * primal and primal > STUCK
                if (
                    is_stuck
                    and stack.weights.max() == WEIGHT_RANGE
                    and stack.separates(z, mismatch)
                ):
                    raise InfeasibleError(CONFLICT)
                weights = stack.adapted_weights(self.state, checked, float(np.abs(x).max()))
                checked = self.state
                next_check = count + FIRST_CHECK - 1 + count // 4
                last_primal = primal
                if np.abs(np.log(weights / stack.weights)).max() > np.log(LEAST_MOVE):
                    stack.weigh(weights)
                    v = z + self.state.multipliers / stack.row_weights
                    anderson.reset()
                    continue
            v = anderson.propose(stack.root * v, stack.root * image) / stack.root
