"""Follow concave penalties within the sweeps, rather than solve one weighted lasso after another.

Each round moves the lasso's weights to the penalties' slopes, and sweeps once or twice. Edges near
the bend of a penalty drift for many rounds, so the sizes at which the slopes are taken have
momentum.
"""

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor
from structgraph.canonical.form import Form
from structgraph.fast.glasso.block import Block

ROUGH = 0.25  # with a variance that is explained this far, one sweep leaves the precision too rough
# While the weights move this much, they choose the local optimum: solve each lasso closely.
EARLY, EARLY_SWEEPS = 0.04, 6
MOMENTUM = 0.9
RECHECK = 0.3  # the change falls by this factor between two measurements of the residual


class Reweighted:
    """A block whose bounds follow its precision. `edge` holds each pair's place in the form."""

    def __init__(self, block: Block, form: Form, edge: Array, scale: Array, is_early: bool) -> None:
        self.block, self.form, self.edge, self.scale = block, form, edge, scale
        self.is_tracked = np.eye(len(edge), dtype=bool)
        self.i, self.j = np.zeros((2, 0), dtype=np.intp)
        self.previous = self.at = np.zeros(0)
        self.age, self.check_below, self.residual = 0, block.tol, np.inf
        self.moved, self.is_rough = np.inf if is_early else 0.0, False

    def _track(self) -> None:
        """Add the pairs that have become edges."""
        i, j = np.divmod(np.flatnonzero((self.block.B != 0) & ~self.is_tracked), len(self.edge))
        keys = np.unique(np.minimum(i, j) * len(self.edge) + np.maximum(i, j))
        i, j = np.divmod(keys, len(self.edge))
        self.is_tracked[i, j] = self.is_tracked[j, i] = True
        self.i, self.j = np.append(self.i, i), np.append(self.j, j)
        self.previous, self.at = (np.pad(v, (0, len(i))) for v in (self.previous, self.at))

    def _radius(self, sizes: Array) -> Array:
        """The lasso's weights where the tracked entries have these sizes."""
        edges, units = self.edge[self.i, self.j], self.scale[self.i] * self.scale[self.j]
        slopes = (own.select(edges).gradient(sizes / units) for own in self.form.remainders)
        return np.asarray((self.form.l1[edges] + sum(slopes) / 2) / units)

    def _reweigh(self, is_early: bool) -> Array:
        """Move the bounds, and return how far each moved."""
        block = self.block
        assert block.W is not None
        self._track()
        i, j, unexplained = self.i, self.j, 1 - np.einsum("ij,ij->i", block.B, block.W)
        self.is_rough |= bool(unexplained.min() < ROUGH)
        sizes = np.abs(block.B[i, j] / unexplained[i] + block.B[j, i] / unexplained[j]) / 2
        change = sizes - self.previous
        self.age = 0 if is_early or (sizes - self.at) @ change < 0 else self.age + 1
        self.at = np.maximum(sizes + min(self.age / (self.age + 3), MOMENTUM) * change, 0) * (
            sizes > 0
        )
        radius, C, self.previous = self._radius(self.at), block.C[i, j], sizes
        moved = np.abs(C - block.lower[i, j] - radius)
        block.lower[i, j] = block.lower[j, i] = C - radius
        block.upper[i, j] = block.upper[j, i] = np.where(
            np.isinf(block.upper[i, j]), np.inf, C + radius
        )
        return np.asarray(moved)

    def sweep(self, monitor: Monitor) -> float:
        """Take one round, and return the best estimate of the residual."""
        block, is_early, moved = self.block, self.moved > EARLY, np.zeros(0)
        if block.W is not None and not block.inflation:
            moved = self._reweigh(is_early)
            spared = self._radius(0 * self.at) - self._radius(self.at)
            self.moved = float(moved.sum() / (spared.sum() + 1e-300))
        for _ in range(EARLY_SWEEPS if is_early else 1 + self.is_rough):
            change = block.update(monitor, 0.0)
        estimate = max(change, float(moved.max(initial=0)))
        if estimate > self.check_below:
            return max(estimate, 2 * block.tol)
        self.check_below, block.residual = RECHECK * estimate, np.inf
        block.evaluate_columns()
        if block.residual < np.inf:
            self._track()
            sizes = np.abs(block.theta[self.i, self.j])
            lag = np.abs(
                block.C[self.i, self.j] - block.lower[self.i, self.j] - self._radius(sizes)
            )
            self.residual = max(block.residual, float(lag.max(initial=0)))
        return self.residual
