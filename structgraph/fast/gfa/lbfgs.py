"""Limited-memory BFGS that keeps its curvature pairs while the objective drifts.

SciPy's starts afresh at every call, and an augmented Lagrangian makes hundreds of short ones.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.jit import kernel
from structgraph.linalg.line_search import line_search

FEWEST, MOST = 24, 100  # pairs, held in float32
RESCALE = 4  # steps between two estimates of the preconditioner's scale
FIRST_REFRESH, REFRESH = 15, 60  # steps between two preconditioners, which double up to the latter


@kernel
def _newest_first(steps: Array, changes: Array, count: int, out: Array, mix: Array) -> None:
    """The first loop of the recursion, over a ring of pairs that are scaled so that ``s'y = 1``."""
    depth, n = steps.shape
    for age in range(min(count, depth)):
        slot, total = (count - 1 - age) % depth, np.float32(0)
        for i in range(n):
            total += steps[slot, i] * out[i]
        mix[slot] = total
        for i in range(n):
            out[i] -= total * changes[slot, i]


@kernel
def _oldest_first(steps: Array, changes: Array, count: int, out: Array, mix: Array) -> None:
    depth, n = steps.shape
    for age in range(min(count, depth) - 1, -1, -1):
        slot = (count - 1 - age) % depth
        total = mix[slot]
        for i in range(n):
            total += changes[slot, i] * out[i]
        for i in range(n):
            out[i] -= total * steps[slot, i]


class Function(Protocol):
    """What is minimised."""

    def __call__(self, x: Array) -> tuple[float, Array]:
        """The value and the gradient."""

    def inverse_curvature(self) -> Callable[[Array], Array]:
        """A definite map that stands for the inverse Hessian at the last point."""


class QuasiNewton:
    """Holds the point, and the value and gradient there."""

    def __init__(self, function: Function, x: Array, budget: float) -> None:
        """It keeps about as many pairs as hold `budget` numbers."""
        self.depth, self.scale = int(np.clip(budget / len(x), FEWEST, MOST)), 0.5
        self.function, self.x = function, x
        self.steps, self.changes = np.zeros((2, self.depth, len(x)), np.float32)
        self.count, self.shelf_life, self.interval = 0, 0, FIRST_REFRESH
        self.refresh()

    def refresh(self) -> None:
        """Evaluate again, since the function has changed."""
        self.value, self.gradient = self.function(self.x)

    def _direction(self) -> Array:
        pairs, mix = (self.steps, self.changes, self.count), np.zeros(self.depth, np.float32)
        _newest_first(*pairs, out := self.gradient.astype(np.float32), mix)
        if self.count and (self.count < RESCALE or not self.shelf_life % RESCALE):
            last = self.changes[(self.count - 1) % self.depth]
            self.scale = 1 / float(last @ self.inverse(last))
        _oldest_first(*pairs, direction := -self.scale * self.inverse(out), mix)
        return direction.astype(float)

    def advance(self) -> None:
        """Take one descent step. The function's last call is at the new point."""
        if not self.shelf_life:
            self.inverse, self.shelf_life = self.function.inverse_curvature(), self.interval
            self.interval = min(2 * self.interval, REFRESH)
        self.shelf_life -= 1
        step = self._direction()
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
            slot, self.count = self.count % self.depth, self.count + 1
            np.multiply(step, curvature**-0.5, out=self.steps[slot])
            np.multiply(change, curvature**-0.5, out=self.changes[slot])
        else:
            self.count = 0
        self.x, self.value, self.gradient = self.x + step, value, gradient
