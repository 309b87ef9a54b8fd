"""Follow concave penalties within the sweeps, rather than solve one weighted lasso after another.

Each round moves the lasso's weights to the penalties' slopes, and sweeps once or twice. Edges near
the bend of a penalty drift for many rounds, so the sizes at which the slopes are taken have
momentum.
"""

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor
from structgraph._util.floats import TINY
from structgraph.canonical.form import Form
from structgraph.fast.glasso.block import Block

ROUGH = 0.25  # with a variance that is explained this far, one sweep leaves the precision too rough
# While the weights move this much, they choose the local optimum: solve each lasso closely.
EARLY = 0.04
EARLY_SWEEPS = 6
MOMENTUM = 0.9  # the most; Nesterov's would rise to 1, and amplify the sweeps' errors
RECHECK = 0.3  # the change falls by this factor between two measurements of the residual


class Reweighted:
    """A block whose bounds follow its precision. `edge` holds each pair's place in the form.

    Attributes
    ----------
    i, j
        The tracked pairs, which are those that have been edges.
    sizes, ahead
        Their last absolute entries, and those entries with momentum, where the slopes were taken.
    moved
        How far the weights last moved, over how far they have moved in all.
    """

    def __init__(self, block: Block, form: Form, edge: Array, scale: Array, is_early: bool) -> None:
        self.block = block
        self.form = form
        self.edge = edge
        self.scale = scale
        self.is_tracked = np.eye(len(edge), dtype=bool)
        self.i, self.j = np.zeros((2, 0), dtype=np.intp)
        self.sizes = np.zeros(0)
        self.ahead = np.zeros(0)
        self.age = 0
        self.moved = np.inf if is_early else 0.0
        self.is_rough = False
        self.check_below = block.tol
        self.residual = np.inf

    def _track(self) -> None:
        """Add the pairs that have become edges."""
        p = len(self.edge)
        i, j = np.divmod(np.flatnonzero((self.block.B != 0) & ~self.is_tracked), p)
        i, j = np.divmod(np.unique(np.minimum(i, j) * p + np.maximum(i, j)), p)
        self.is_tracked[i, j] = self.is_tracked[j, i] = True
        self.i = np.append(self.i, i)
        self.j = np.append(self.j, j)
        self.sizes = np.append(self.sizes, np.zeros(len(i)))
        self.ahead = np.append(self.ahead, np.zeros(len(i)))

    def _radius(self, sizes: Array) -> Array:
        """The lasso's weights where the tracked entries have these sizes."""
        edges = self.edge[self.i, self.j]
        units = self.scale[self.i] * self.scale[self.j]
        slopes = (term.select(edges).gradient(sizes / units) for term in self.form.remainders)
        return np.asarray((self.form.l1[edges] + sum(slopes) / 2) / units)

    def _look_ahead(self, is_early: bool) -> None:
        """Read the sizes off the columns, and add momentum unless that has overshot."""
        B = self.block.B
        i = self.i
        j = self.j
        unexplained = self.block.unexplained()
        self.is_rough |= bool(unexplained.min() < ROUGH)
        sizes = np.abs(B[i, j] / unexplained[i] + B[j, i] / unexplained[j]) / 2
        change = sizes - self.sizes
        restarts = is_early or (sizes - self.ahead) @ change < 0
        self.age = 0 if restarts else self.age + 1
        momentum = min(self.age / (self.age + 3), MOMENTUM)
        self.ahead = np.where(sizes > 0, np.maximum(sizes + momentum * change, 0), 0.0)
        self.sizes = sizes

    def _reweigh(self, is_early: bool) -> float:
        """Move the bounds, and return the furthest that any moved."""
        self._track()
        self._look_ahead(is_early)
        block = self.block
        i = self.i
        j = self.j
        radius = self._radius(self.ahead)
        C = block.C[i, j]
        moves = np.abs(C - block.lower[i, j] - radius)
        upper = np.where(np.isinf(block.upper[i, j]), np.inf, C + radius)
        block.lower[i, j] = block.lower[j, i] = C - radius
        block.upper[i, j] = block.upper[j, i] = upper
        spared = self._radius(np.zeros(len(i))) - radius
        self.moved = float(moves.sum() / (spared.sum() + TINY))
        return float(moves.max(initial=0))

    def _measure(self) -> None:
        """The residual is the lasso's, or the lag of its weights behind the penalties' slopes."""
        block = self.block
        block.residual = np.inf
        block.evaluate_columns()
        if block.theta is not None and block.residual < np.inf:
            self._track()
            radius = block.C[self.i, self.j] - block.lower[self.i, self.j]
            lag = np.abs(radius - self._radius(np.abs(block.theta[self.i, self.j])))
            self.residual = max(block.residual, float(lag.max(initial=0)))

    def sweep(self, monitor: Monitor) -> float:
        """Take one round, and return the best estimate of the residual."""
        block = self.block
        is_early = self.moved > EARLY
        furthest = 0.0
        if block.W is not None and not block.inflation:
            furthest = self._reweigh(is_early)
        n_sweeps = 2 if self.is_rough else 1
        for _ in range(EARLY_SWEEPS if is_early else n_sweeps):
            change = block.update(monitor)
        estimate = max(change, furthest)
        if estimate > self.check_below:
            return max(estimate, 2 * block.tol)  # only a measured residual may end the solve
        self.check_below = RECHECK * estimate
        self._measure()
        return self.residual
