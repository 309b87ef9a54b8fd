"""Limited-memory BFGS that keeps its curvature pairs while the objective drifts.

SciPy's starts afresh at every call, and an augmented Lagrangian makes hundreds of short ones.
"""

from typing import Protocol

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.floats import ROUNDING
from structgraph._util.jit import kernel
from structgraph.linalg.conjugate_gradients import Product
from structgraph.linalg.line_search import ANY_GAIN, line_search

# Pairs, held in float32. A small problem can afford more, and an ill-conditioned one needs them.
FEWEST = 24
MOST = 100
RESCALE = 4  # steps between two estimates of the preconditioner's scale
# Steps between two preconditioners, which double as the point settles
FIRST_REFRESH = 15
REFRESH = 60
WOLFE = 0.9  # of the slope: a step that leaves more gives a pair that says little
LONGEST_TO_EXTEND = 0.25  # in any one entry, so that a lengthened step stays within 1
LEAST_CURVATURE = 1e-10  # s'y over y'y, below which a pair would spoil the recursion


@kernel
def _newest_first(steps: Array, changes: Array, count: int, out: Array, mix: Array) -> None:
    """The first loop of the recursion, over a ring of pairs that are scaled so that ``s'y = 1``."""
    depth, n = steps.shape
    for age in range(min(count, depth)):
        slot = (count - 1 - age) % depth
        total = np.float32(0)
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

    def inverse_curvature(self) -> Product:
        """A definite map that stands for the inverse Hessian at the last point."""


class QuasiNewton:
    """Holds the point, and the value and gradient there."""

    def __init__(self, function: Function, x: Array, budget: float) -> None:
        """It keeps about as many pairs as hold `budget` numbers."""
        self.function = function
        self.x = x
        self.depth = int(np.clip(budget / len(x), FEWEST, MOST))
        self.steps, self.changes = np.zeros((2, self.depth, len(x)), np.float32)
        self.count = 0
        self.scale = 0.5
        self.shelf_life = 0  # steps that the preconditioner has left
        self.interval = FIRST_REFRESH
        self.refresh()

    def refresh(self) -> None:
        """Evaluate again, since the function has changed."""
        self.value, self.gradient = self.function(self.x)

    def _direction(self) -> Array:
        mix = np.zeros(self.depth, np.float32)
        remainder = self.gradient.astype(np.float32)
        _newest_first(self.steps, self.changes, self.count, remainder, mix)
        if self.count and (self.count < RESCALE or not self.shelf_life % RESCALE):
            last = self.changes[(self.count - 1) % self.depth]
            self.scale = 1 / float(last @ self.inverse(last))
        direction = -self.scale * self.inverse(remainder)
        _oldest_first(self.steps, self.changes, self.count, direction, mix)
        return direction.astype(float)

    def advance(self) -> None:
        """Take one descent step. The function's last call is at the new point."""
        if not self.shelf_life:
            self.inverse = self.function.inverse_curvature()
            self.shelf_life = self.interval
            self.interval = min(2 * self.interval, REFRESH)
        self.shelf_life -= 1
        step = self._direction()
        longest = np.abs(step).max()
        if longest > 1:
            step /= longest
            longest = 1.0
        slope = float(step @ self.gradient)
        value = self.value
        gradient = self.gradient

        def rise(t: float) -> float:
            nonlocal value, gradient
            value, gradient = self.function(self.x + t * step)
            return value - self.value

        def is_too_short(t: float) -> bool:
            return bool(step @ gradient < WOLFE * slope and t * longest <= LONGEST_TO_EXTEND)

        rounding = ROUNDING * abs(self.value)
        step *= line_search(rise, slope, rounding, sufficient=ANY_GAIN, is_too_short=is_too_short)
        change = gradient - self.gradient
        curvature = float(step @ change)
        if curvature > LEAST_CURVATURE * float(change @ change):
            slot = self.count % self.depth
            np.multiply(step, curvature**-0.5, out=self.steps[slot])
            np.multiply(change, curvature**-0.5, out=self.changes[slot])
            self.count += 1
        else:
            self.count = 0
        self.x = self.x + step
        self.value = value
        self.gradient = gradient
