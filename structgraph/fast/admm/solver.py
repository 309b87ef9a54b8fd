"""ADMM with a block per atom, for any mix of atoms that have a prox.

It runs in Douglas-Rachford form on ``v_k = A_k x + u_k``, where Anderson acceleration applies.
Each block has its own weight, which follows how its multiplier moves against its iterate.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse.linalg import splu

from structgraph._util.arrays import Array
from structgraph._util.driver import Ending, Monitor, Progress
from structgraph._util.errors import CONFLICT, InfeasibleError, UnboundedError
from structgraph.canonical.atoms import Atom
from structgraph.canonical.form import Form
from structgraph.fast.admm.blocks import Block, Blocks
from structgraph.fast.engine import Engine
from structgraph.linalg.anderson import Anderson
from structgraph.modeling.solution import Solution

MAX_ITER, MAX_ROUGH_ITER = 20_000, 2_000
MEMORY = 12
WEIGHT_RANGE = 1e5  # either way from 1
WEIGHT_SPREAD = 15.0  # an idle or a fixed block would otherwise run off alone
MARGIN = 0.2  # residuals bound the error in the matrix only up to the conditioning
DENSE_ROWS = 500
RUNAWAY = 1e12
FAR = 1e4  # times the size of z: a prox from this far along a direction gives the support function


class _Memory(NamedTuple):
    z: Array
    multipliers: Array
    weights: Array


def _row_solver(B: sparse.csr_array, inverse: Array, weights: Array) -> Callable[[Array], Array]:
    """Factor ``B Diag(inverse) B' + Diag(1 / weights)``, without forming it if it is large."""
    (rows, columns), own = B.shape, sparse.diags_array(1 / weights)
    if rows <= DENSE_ROWS or rows**2 <= 10 * B.nnz:
        factor = cho_factor(
            (B @ sparse.diags_array(inverse) @ B.T + own).toarray(), check_finite=False
        )
        return lambda rhs: cho_solve(factor, rhs, check_finite=False)
    # It is a Schur complement of this quasi-definite matrix, which needs no pivoting. Taking the
    # sparsest rows first leaves the few dense ones, such as the degrees, to the end.
    whole = sparse.block_array([[own, B], [B.T, sparse.diags_array(-1 / inverse)]], format="csr")
    order = np.argsort(np.diff(whole.indptr), kind="stable")
    lu = splu(whole[order][:, order].tocsc(), "NATURAL", diag_pivot_thresh=0.0)
    back = np.argsort(order)[:rows]
    return lambda rhs: lu.solve(np.append(rhs, np.zeros(columns))[order])[back]


class _Stack:
    """All blocks as one operator, and the least-squares solve that joins them."""

    def __init__(self, blocks: list[Block], cost: Array, plain: bool) -> None:
        self.blocks, self.cost = blocks, cost
        # If no row mixes entries, the solve is diagonal and can apply the first block itself.
        self.first, *others = self.blocks
        self.direct = plain
        self.direct &= bool(others) and all(np.diff(b.operator.indptr).max() <= 1 for b in others)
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
            self.solve_rows = _row_solver(self.B, self.inverse, self.row_weights[self.wide])

    def iterate(self, v: Array) -> tuple[Array, Array, Array]:
        """Return z, x and the disagreement ``A x - z``."""
        parts = zip(self.blocks, self.slices, self.weights, strict=True)
        z = np.concatenate([block.prox(v[rows], 1 / weight) for block, rows, weight in parts])
        x = self.inverse * (self.At @ (self.row_weights * (2 * z - v)) - self.cost)
        if self.solve_rows is not None:
            x -= self.inverse * (self.Bt @ self.solve_rows(self.B @ x))
        if self.direct:
            x = self.first.prox(x, self.inverse)
        return z, x, self.A @ x - z

    def separates(self, z: Array, gap: Array) -> bool:
        """Whether the gap is Farkas's certificate that the blocks' sets do not meet.

        It must be normal to each set at z, and orthogonal to every ``A x`` that may still move.
        """
        far = z + FAR * gap * (1 + np.abs(z).max()) / np.abs(gap).max()
        parts = zip(self.blocks, self.slices, self.weights, strict=True)
        back = np.concatenate(
            [block.prox(far[rows], 1 / (FAR * weight)) for block, rows, weight in parts]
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


def _adapted(stack: _Stack, now: _Memory, before: _Memory, size: float) -> Array:
    """Move each weight towards ``|change in multiplier| / |change in z|``, near a common level."""
    weights = stack.weights
    dual = stack.norms(now.multipliers - before.multipliers) + 1e-100
    primal = stack.norms(now.z - before.z) + 1e-100
    balance = np.sqrt((dual**2 / weights).sum() / (primal**2 * weights).sum())
    common = np.exp(np.log(weights).mean()) * balance
    wanted = np.clip(dual / primal, common / WEIGHT_SPREAD, common * WEIGHT_SPREAD)
    factor = np.clip(wanted / weights, 1e-2, 1e2) ** 0.7
    lowest = 1 / max(WEIGHT_RANGE, size)  # so that an x without a limit grows geometrically
    return np.asarray(np.clip(weights * factor, lowest, WEIGHT_RANGE))


class Iteration:
    """The state of one solve, in the rescaled variables.

    x is `plain` if it holds precisions alone, with no auxiliary variable.
    """

    def __init__(
        self, blocks: list[Block], cost: Array, plain: bool, start: Array | None, memory: Any
    ) -> None:
        self.stack = stack = _Stack(blocks, cost, plain)
        rows, n_blocks = stack.A.shape[0], len(stack.blocks)
        self.x = np.zeros(len(cost)) if start is None else start
        self.state = _Memory(stack.A @ self.x, np.zeros(rows), np.ones(n_blocks))
        if isinstance(memory, _Memory) and (len(memory.z), len(memory.weights)) == (rows, n_blocks):
            self.state = memory
        stack.weigh(self.state.weights)
        if start is None and stack.direct:  # the multipliers must balance the cost
            self.state = self.state._replace(multipliers=-stack.A @ (stack.inverse * stack.cost))

    def iterations(self) -> Iterator[Progress]:
        """Iterate, and now and then adapt the weights and test for infeasibility."""
        stack, anderson, checked = self.stack, Anderson(MEMORY), self.state
        v = image = self.state.z + self.state.multipliers / stack.row_weights
        count, next_check, last_primal = 0, 10, np.inf
        while True:
            z, x, gap = stack.iterate(v)
            if not anderson.accept(float(np.linalg.norm(stack.root * gap))):
                v = image
                continue
            self.x, self.state = x, _Memory(z, stack.row_weights * (v - z), stack.weights)
            if np.abs(x).max() > RUNAWAY:
                raise UnboundedError("The problem has no solution: the matrix grows without limit.")
            primal, dual = stack.residuals(z, x, gap, self.state.multipliers)
            yield Progress(max(primal, dual) / MARGIN)
            image, count = v + gap, count + 1
            if count > next_check:
                stuck = abs(primal - last_primal) < 1e-4 * primal and primal > 1e-4
                if stuck and stack.weights.max() == WEIGHT_RANGE and stack.separates(z, gap):
                    raise InfeasibleError(CONFLICT)
                weights = _adapted(stack, self.state, checked, float(np.abs(x).max()))
                checked, next_check, last_primal = self.state, count + 9 + count // 4, primal
                if np.abs(np.log(weights / stack.weights)).max() > np.log(1.5):
                    stack.weigh(weights)
                    v = z + self.state.multipliers / stack.row_weights
                    anderson.reset()
                    continue
            v = anderson.propose(stack.root * v, stack.root * image) / stack.root

    def run(self, monitor: Monitor) -> Ending:
        """Iterate to the monitor's tolerance."""
        return monitor.run(self.iterations(), MAX_ITER if monitor.tol < 1e-2 else MAX_ROUGH_ITER)

    def point(self) -> tuple[Array, list[tuple[Array, Array]]]:
        """x with the first block's zeros and signs, and each later block's z and multipliers."""
        states = [(self.state.z[rows], self.state.multipliers[rows]) for rows in self.stack.slices]
        return (self.x, states) if self.stack.direct else (states[0][0], states[1:])


def solve(form: Form, start: Solution | None, monitor: Monitor) -> Solution:
    """Solve to the monitor's tolerance. Constraints hold to that tolerance too."""
    scaled, plain = Blocks(form), not form.is_laplacian and len(form.cost) == form.space.size
    x, memory = (None, None) if start is None else (start.x / scaled.unit, start.memory)
    iteration = Iteration(scaled.blocks, scaled.cost, plain, x, memory)
    ending = iteration.run(monitor)
    return replace(scaled.solution(*iteration.point(), ending), memory=iteration.state)


ENGINE = Engine(
    "ADMM with a block per term, adaptive weights and Anderson acceleration. "
    "No specialised solver takes this mix of terms.",
    solve,
    takes=None,
    suits=lambda form: all(type(atom).prox is not Atom.prox for atom, _ in form.parts),
)
