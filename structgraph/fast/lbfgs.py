"""Limited-memory BFGS that keeps its curvature pairs while the objective drifts.

SciPy's starts afresh at every call, and an augmented Lagrangian makes hundreds of short ones.
"""

from collections.abc import Callable

import numpy as np

from structgraph.arrays import Array
from structgraph.fast.jit import kernel

MEMORY = 20


@kernel
def _direction(steps: Array, changes: Array, count: int, gradient: Array) -> Array:
    """The two-loop recursion over a ring of pairs, each scaled so that ``s'y = 1``."""
    depth, n = steps.shape
    out, mix = gradient.copy(), np.zeros(depth)
    held, scale = min(count, depth), 0.2
    for age in range(held):
        slot, total = (count - 1 - age) % depth, 0.0
        for i in range(n):
            total += steps[slot, i] * out[i]
        mix[slot] = total
        for i in range(n):
            out[i] -= total * changes[slot, i]
    if held:
        total = 0.0
        for i in range(n):
            total += changes[(count - 1) % depth, i] ** 2
        scale = 1 / total
    for i in range(n):
        out[i] *= -scale
    for age in range(held - 1, -1, -1):
        slot = (count - 1 - age) % depth
        total = mix[slot]
        for i in range(n):
            total += changes[slot, i] * out[i]
        for i in range(n):
            out[i] -= total * steps[slot, i]
    return out


class QuasiNewton:
    """Holds the point, and the value and gradient there."""

    def __init__(self, function: Callable[[Array], tuple[float, Array]], x: Array) -> None:
        self.function, self.x = function, x
        self.steps, self.changes = np.zeros((2, MEMORY, len(x)))
        self.count = 0
        self.refresh()

    def refresh(self) -> None:
        """Evaluate again, since the function has changed."""
        self.value, self.gradient = self.function(self.x)

    def advance(self) -> None:
        """Take one descent step. The function's last call is at the new point."""
        step = _direction(self.steps, self.changes, self.count, self.gradient)
        if (longest := np.abs(step).max()) > 1:
            step /= longest
        shortened = False
        for _ in range(30):
            slope, x = float(step @ self.gradient), self.x + step
            value, gradient = self.function(x)
            rise = value - self.value
            if not rise <= 1e-4 * slope + 1e-14 * abs(self.value):
                step *= min(max(slope / (2 * (slope - rise)), 0.1), 0.5) if rise < np.inf else 0.1
                shortened = True
            elif shortened or step @ gradient >= 0.9 * slope or np.abs(step).max() > 0.25:
                break
            else:  # still as steep: Wolfe's condition keeps the curvature pairs useful
                step *= 4
        change = gradient - self.gradient
        if (curvature := float(step @ change)) > 1e-10 * float(change @ change):
            slot, self.count = self.count % MEMORY, self.count + 1
            np.multiply(step, curvature**-0.5, out=self.steps[slot])
            np.multiply(change, curvature**-0.5, out=self.changes[slot])
        else:
            self.count = 0
        self.x, self.value, self.gradient = x, value, gradient
