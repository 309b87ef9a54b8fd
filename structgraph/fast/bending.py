"""Let Newton's method descend concave penalties themselves, rather than one tangent at a time.

Their curvature is negative, and outweighs the log-det's on an edge that is about to vanish. Each
edge therefore counts only as much of it as the metric has there, and less after a poor step.
"""

from collections.abc import Callable

import numpy as np

from structgraph.arrays import Array
from structgraph.fast.metric import Metric
from structgraph.step import Bend

# Above this residual, long steps would remove edges that plain reweighting keeps, true ones too.
STEEP = 0.1
SETTLED = 1e-2  # below this residual few edges are vanishing, and the true curvature is safe
USUAL_SHARE, SETTLED_SHARE = 0.9, 2.0  # of the metric, that the penalties may cancel
RETREAT, RECOVERY = 0.3, 2.0
METRIC_FLOOR = 0.3
BULK = 0.97


def bulk_residual(w: Array, gradient: Array, resistances: Array) -> float:
    """The residual on all but a few edges. A vanishing edge's is large however near the end is."""
    relative = np.sort(np.abs(gradient / resistances)[w > 0])
    return float(relative[int(BULK * len(relative))])


class Bending:
    """The bends of one step, and how far their curvature is trusted."""

    def __init__(self, bends: tuple[Bend, ...], cost: Array) -> None:
        self.bends, self.cost, self.trust = bends, cost, 1.0
        self.slopes = cost.copy() if bends else cost

    def values(self, index: Array, w: Array) -> list[float]:
        """What each bend adds to the objective."""
        return [bend.select(index).value(w) for bend in self.bends]

    def follow(self, index: Array | slice, w: Array) -> None:
        """Update `slopes`: each edge's cost, with the penalties' tangents at its weight."""
        if self.bends:
            turns = (bend.select(index).slope(w) for bend in self.bends)
            self.slopes[index] = sum(turns, self.cost[index])

    def soften(
        self,
        hessian: Callable[[Array], Array],
        metric: Metric,
        index: Array,
        w: Array,
        residual: float,
    ) -> tuple[Callable[[Array], Array], Metric, Array]:
        """Take the penalties' curvature off the Hessian and the metric, and return it too."""
        share = self.trust * (USUAL_SHARE if residual > SETTLED else SETTLED_SHARE)
        softening = sum(bend.select(index).softening(w) for bend in self.bends)
        taken = np.minimum(softening, share / metric.ease)
        taken *= STEEP / max(residual, STEEP)
        ease = metric.ease / np.maximum(1 - taken * metric.ease, METRIC_FLOOR)
        return lambda v: hessian(v) - taken * v, metric._replace(ease=ease), taken

    def learn(self, success: bool) -> None:
        """Adapt to whether the last step was taken in full."""
        self.trust = min(RECOVERY * self.trust, 1.0) if success else RETREAT * self.trust
