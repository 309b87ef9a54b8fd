"""ADMM with a block per term, for any mix of terms that have a projection or a prox.

It runs in Douglas-Rachford form on ``v_k = A_k x + u_k``, where Anderson acceleration applies.
Each block has its own weight, which follows how its multiplier moves against its iterate.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse.linalg import splu

from structgraph.acceleration import Anderson
from structgraph.arrays import Array
from structgraph.errors import InfeasibleError, UnboundedError
from structgraph.fast.affine import CONFLICT, AffineForms
from structgraph.fast.blocks import Splitting
from structgraph.monitor import Monitor, Status
from structgraph.step import GraphStep, PrecisionStep, Solution, Step

DESCRIPTION = "ADMM with a block per term, adaptive weights and Anderson acceleration"
REASON = "No specialised solver takes this mix of terms."
MAX_ITER = 20_000
MEMORY = 12
WEIGHT_RANGE = 1e5  # either way from 1
WEIGHT_SPREAD = 15.0  # an idle or a fixed block would otherwise run off alone
MARGIN = 0.2  # residuals bound the error in the matrix only up to the conditioning
DENSE_ROWS = 3000
RUNAWAY = 1e12
FAR = 1e4  # times the size of z: a prox from this far along a direction gives the support function


def accepts(step: Step) -> bool:
    """Any step over a matrix."""
    return isinstance(step, GraphStep | PrecisionStep)


class _Memory(NamedTuple):
    z: Array
    multipliers: Array
    weights: Array


class _Stack:
    """All blocks as one operator, and the least-squares solve that joins them."""

    def __init__(self, splitting: Splitting) -> None:
        self.blocks, self.cost = splitting.blocks, splitting.cost
        # If no row mixes entries, the solve is diagonal and can apply the first block itself.
        self.first, *others = self.blocks
        self.direct = isinstance(splitting.step, PrecisionStep) and all(
            np.diff(block.operator.indptr).max() <= 1 for block in others
        )
        self.blocks = others if self.direct else self.blocks
        self.A = sparse.vstack([block.operator for block in self.blocks], format="csr")
        self.At = self.A.T.tocsr()
        self.sizes = np.array([block.operator.shape[0] for block in self.blocks])
        ends = np.cumsum(self.sizes)
        self.slices = [slice(end - size, end) for end, size in zip(ends, self.sizes, strict=True)]
        self.wide = np.diff(self.A.indptr) > 1
        self.B = self.A[self.wide]
        self.Bt, self.squares = self.B.T.tocsr(), self.At.multiply(self.At).tocsr()

    def weigh(self, weights: Array) -> None:
        """Factor ``A' Diag(weights) A``: a diagonal, plus the few rows that mix entries."""
        self.weights, self.row_weights = weights, np.repeat(weights, self.sizes)
        self.root = np.sqrt(self.row_weights)
        self.inverse = 1 / (self.squares @ np.where(self.wide, 0.0, self.row_weights))
        self.solve_rows: Callable[[Array], Array] | None = None
        if self.wide.any():
            small = self.B @ sparse.diags_array(self.inverse) @ self.Bt
            small = small + sparse.diags_array(1 / self.row_weights[self.wide])
            if small.shape[0] > DENSE_ROWS:
                self.solve_rows = splu(small.tocsc()).solve
            else:
                factor = cho_factor(small.toarray(), check_finite=False)
                self.solve_rows = lambda rhs: cho_solve(factor, rhs, check_finite=False)

    def iterate(self, v: Array) -> tuple[Array, Array, Array]:
        """Return z, x and the disagreement ``A x - z``."""
        parts = zip(self.blocks, self.slices, self.weights, strict=True)
        z = np.concatenate([block.prox(v[rows], weight) for block, rows, weight in parts])
        x = self.inverse * (self.At @ (self.row_weights * (2 * z - v)) - self.cost)
        if self.solve_rows is not None:
            x -= self.inverse * (self.Bt @ self.solve_rows(self.B @ x))
        if self.direct:
            m = self.first.operator.shape[0]
            x[:m] = self.first.prox(x[:m], 1 / self.inverse[:m])
        return z, x, self.A @ x - z

    def separates(self, z: Array, gap: Array) -> bool:
        """Whether the gap is Farkas's certificate that the blocks' sets do not meet.

        It must be normal to each set at z, and orthogonal to every ``A x`` that may still move.
        """
        far = z + FAR * gap * (1 + np.abs(z).max()) / np.abs(gap).max()
        parts = zip(self.blocks, self.slices, self.weights, strict=True)
        back = np.concatenate(
            [block.prox(far[rows], FAR * weight) for block, rows, weight in parts]
        )
        y = self.row_weights * gap
        tilt = np.abs(self.At @ y) @ (1 + np.abs(self.inverse * (self.At @ (self.row_weights * z))))
        return bool(y @ (back - z) + tilt * (not self.direct) < 0.5 * (y @ gap))

    def norms(self, values: Array) -> Array:
        return np.array([np.linalg.norm(values[rows]) for rows in self.slices])

    def residuals(self, z: Array, x: Array, gap: Array, multipliers: Array) -> tuple[float, float]:
        """The relative primal residual, and the worst of the dual ones."""
        primal = np.abs(gap).max() / max(np.abs(z).max(), 1e-3)
        imbalance = self.At @ (self.row_weights * gap)
        dual = np.abs(imbalance).max() / max(np.median(np.abs(self.cost)), 1.0)
        # What the two do to the objective; this also exposes an entry that is still growing.
        effect = (np.abs(imbalance) @ np.abs(x) + abs(multipliers @ gap)) / np.sqrt(2 * len(x))
        return float(primal), float(max(dual, effect))


def _adapted(stack: _Stack, now: _Memory, before: _Memory) -> Array:
    """Move each weight towards ``|change in multiplier| / |change in z|``, near a common level."""
    weights = stack.weights
    dual = stack.norms(now.multipliers - before.multipliers) + 1e-100
    primal = stack.norms(now.z - before.z) + 1e-100
    balance = np.sqrt((dual**2 / weights).sum() / (primal**2 * weights).sum())
    common = np.exp(np.log(weights).mean()) * balance
    wanted = np.clip(dual / primal, common / WEIGHT_SPREAD, common * WEIGHT_SPREAD)
    factor = np.clip(wanted / weights, 1e-2, 1e2) ** 0.7
    return np.asarray(np.clip(weights * factor, 1 / WEIGHT_RANGE, WEIGHT_RANGE))


def _point(splitting: Splitting, stack: _Stack, z: Array, x: Array) -> Array:
    """The step's x, with the zeros and signs that the blocks have settled on."""
    step, x = splitting.step, x.copy()
    weights = step.space.weights(x)
    if not stack.direct:
        weights[:] = z[stack.slices[0]]
    for block, rows in zip(stack.blocks, stack.slices, strict=True):
        if block.entries is not None:
            weights[z[rows][block.entries] == 0] = 0.0
    x *= splitting.unit
    if (spent := 2 * np.abs(weights).sum()) > step.budget:
        weights *= step.budget / spent
    return x


def solve(
    step: GraphStep | PrecisionStep, start: Solution | None, monitor: Monitor, forms: AffineForms
) -> Solution:
    """Solve to the monitor's tolerance. Constraints hold to that tolerance too."""
    splitting = Splitting(step, forms)
    stack, anderson = _Stack(splitting), Anderson(MEMORY)
    rows, n_blocks = stack.A.shape[0], len(stack.blocks)
    first = np.zeros(step.space.size) if start is None else start.x / splitting.unit
    state = _Memory(stack.A @ first, np.zeros(rows), np.ones(n_blocks))
    if start and isinstance(start.memory, _Memory) and start.memory.z.shape == (rows,):
        state = start.memory if len(start.memory.weights) == n_blocks else state
    stack.weigh(state.weights)
    if start is None and stack.direct:  # the multipliers must balance the cost
        state = state._replace(multipliers=-stack.A @ (stack.inverse * stack.cost))
    v = state.z + state.multipliers / stack.row_weights
    fallback, last_norm, next_check, last_primal = None, np.inf, 10, np.inf
    while True:
        z, x, gap = stack.iterate(v)
        norm = float(np.linalg.norm(stack.root * gap))
        if fallback is not None and not norm <= last_norm:  # the extrapolation failed
            v, fallback = fallback, None
            anderson.reset()
            continue
        now = _Memory(z, stack.row_weights * (v - z), stack.weights)
        primal, dual = stack.residuals(z, x, gap, now.multipliers)
        residual, count = max(primal, dual) / MARGIN, len(monitor.history)
        monitor.record(np.nan, residual)
        if np.abs(x).max() > RUNAWAY:
            raise UnboundedError("The problem has no solution: the matrix grows without limit.")
        if status := monitor.verdict(residual, MAX_ITER):
            break
        image, last_norm = v + gap, norm
        if count >= next_check:
            stuck = abs(primal - last_primal) < 1e-4 * primal and primal > 1e-4
            stuck = stuck and stack.weights.max() == WEIGHT_RANGE
            if step.general and stuck and stack.separates(z, gap):
                raise InfeasibleError(CONFLICT)
            weights = _adapted(stack, now, state)
            state, next_check, last_primal = now, count + 10 + count // 4, primal
            if np.abs(np.log(weights / stack.weights)).max() > np.log(1.5):
                stack.weigh(weights)
                v, fallback = z + now.multipliers / stack.row_weights, None
                anderson.reset()
                continue
        scaled = stack.root * image
        proposal = anderson.propose(stack.root * v, scaled)
        v, fallback = (image, None) if proposal is scaled else (proposal / stack.root, image)

    point = _point(splitting, stack, z, x)
    if step.log_det and (inside := step.space.definite(point, splitting.unit)) is not point:
        point, status = inside, Status.STALLED if status.solved else status
    prices = None
    if splitting.degree_block is not None:
        prices = now.multipliers[stack.slices[splitting.degree_block]]
        prices = prices * splitting.size / splitting.typical
    return Solution(point, status, residual, prices, now)
