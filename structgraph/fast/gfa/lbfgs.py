"""Limited-memory BFGS that keeps its curvature pairs while the objective drifts.

SciPy's starts afresh at every call, and an augmented Lagrangian makes hundreds of short ones.
"""

from typing import Protocol

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.jit import kernel
from structgraph.linalg.line_search import line_search

MEMORY = 100  # pairs, held in float32
REFRESH = 30  # steps between two preconditioners, or twice the size of a block if that is more


@kernel
def _precondition(blocks: Array, vector: Array) -> Array:
    count, size, _ = blocks.shape
    out = np.zeros(len(vector))
    for n in range(count):
        block, part = blocks[n], vector[n * size : (n + 1) * size]
        for i in range(size):
            total = 0.0
            for j in range(size):
                total += block[i, j] * part[j]
            out[n * size + i] = total
    return out


@kernel
def _direction(steps: Array, changes: Array, count: int, gradient: Array, blocks: Array) -> Array:
    """The two-loop recursion over a ring of pairs, each scaled so that ``s'y = 1``."""
    depth, n = steps.shape
    out, mix = gradient.astype(np.float32), np.zeros(depth, np.float32)
    held, scale = min(count, depth), 0.5
    for age in range(held):
        slot, total = (count - 1 - age) % depth, np.float32(0)
        for i in range(n):
            total += steps[slot, i] * out[i]
        mix[slot] = total
        for i in range(n):
            out[i] -= total * changes[slot, i]
    if held:
        last, size = changes[(count - 1) % depth], 0.0
        scaled = _precondition(blocks, last)
        for i in range(n):
            size += last[i] * scaled[i]
        scale = 1 / size
    scaled = _precondition(blocks, out)
    for i in range(n):
        out[i] = -scale * scaled[i]
    for age in range(held - 1, -1, -1):
        slot = (count - 1 - age) % depth
        total = mix[slot]
        for i in range(n):
            total += changes[slot, i] * out[i]
        for i in range(n):
            out[i] -= total * steps[slot, i]
    return out.astype(np.float64)


class Function(Protocol):
    """What is minimised."""

    def __call__(self, x: Array) -> tuple[float, Array]:
        """The value and the gradient."""

    def inverse_curvature(self) -> Array:
        """A stack of definite blocks, which stand for the inverse Hessian at the last point."""


class QuasiNewton:
    """Holds the point, and the value and gradient there."""

    def __init__(self, function: Function, x: Array) -> None:
        self.function, self.x = function, x
        self.steps, self.changes = np.zeros((2, MEMORY, len(x)), np.float32)
        self.count = self.shelf_life = 0
        self.refresh()

    def refresh(self) -> None:
        """Evaluate again, since the function has changed."""
        self.value, self.gradient = self.function(self.x)

    def advance(self) -> None:
        """Take one descent step. The function's last call is at the new point."""
        if not self.shelf_life:
            self.blocks = self.function.inverse_curvature()
            self.shelf_life = max(REFRESH, 2 * self.blocks.shape[1])
        self.shelf_life -= 1
        step = _direction(self.steps, self.changes, self.count, self.gradient, self.blocks)
        if (longest := np.abs(step).max()) > 1:
            step /= longest
        slope, (value, gradient) = float(step @ self.gradient), (self.value, self.gradient)

        def rise(t: float) -> float:
            nonlocal value, gradient
            value, gradient = self.function(self.x + t * step)
            return value - self.value

        def is_too_short(t: float) -> bool:  # Wolfe's condition keeps the curvature pairs useful
            return bool(step @ gradient < 0.9 * slope and t * min(longest, 1) <= 0.25)

        rounding = 1e-14 * abs(self.value)
        step *= line_search(rise, slope, rounding, sufficient=1e-4, is_too_short=is_too_short)
        change = gradient - self.gradient
        if (curvature := float(step @ change)) > 1e-10 * float(change @ change):
            slot, self.count = self.count % MEMORY, self.count + 1
            np.multiply(step, curvature**-0.5, out=self.steps[slot])
            np.multiply(change, curvature**-0.5, out=self.changes[slot])
        else:
            self.count = 0
        self.x, self.value, self.gradient = self.x + step, value, gradient
