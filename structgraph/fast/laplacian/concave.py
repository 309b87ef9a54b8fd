"""Let Newton's method descend concave penalties themselves, rather than one tangent at a time.

Their curvature is negative, and outweighs the log-det's on an edge that is about to vanish. Each
edge therefore counts only as much of it as the metric has there, and less after a poor step.
"""

from typing import Any

import numpy as np

from structgraph._util.arrays import Array
from structgraph.canonical.atoms import ConcaveRemainder
from structgraph.fast.laplacian.metric import Metric
from structgraph.fast.laplacian.quadratic import Hessian

# Above this residual, long steps would remove edges that reweighting keeps, true ones too.
STEEP = 0.1
SETTLED = 1e-2  # below this residual few edges are vanishing, and the true curvature is safe
USUAL_SHARE, SETTLED_SHARE = 0.9, 2.0  # of the metric, that the penalties may cancel
RETREAT, RECOVERY = 0.3, 2.0
METRIC_FLOOR = 0.3
TYPICAL = 0.97


def typical_residual(w: Array, gradient: Array, resistances: Array) -> float:
    """The residual on all but a few edges. A vanishing edge's is large however near the end is."""
    relative = np.sort(np.abs(gradient / resistances)[w > 0])
    return float(relative[int(TYPICAL * len(relative))])


class ConcaveTerms:
    """The concave remainders of one form, and how far their curvature is trusted."""

    def __init__(self, remainders: tuple[ConcaveRemainder, ...]) -> None:
        self.remainders, self.trust = remainders, 1.0

    def on(self, index: Any) -> list[ConcaveRemainder]:
        """The remainders on some of the edges."""
        return [remainder.select(index) for remainder in self.remainders]

    def add_to(
        self, hessian: Hessian, metric: Metric, index: Array, w: Array, residual: float
    ) -> tuple[Hessian, Metric, Array]:
        """Take the penalties' concavity off the Hessian and the metric, and return it too."""
        share = self.trust * (USUAL_SHARE if residual > SETTLED else SETTLED_SHARE)
        concavity = -sum(remainder.curvature(w) for remainder in self.on(index))
        taken = np.minimum(concavity, share / metric.inverse_h) * (STEEP / max(residual, STEEP))
        inverse_h = metric.inverse_h / np.maximum(1 - taken * metric.inverse_h, METRIC_FLOOR)
        return lambda v: hessian(v) - taken * v, metric._replace(inverse_h=inverse_h), taken

    def learn(self, success: bool) -> None:
        """Adapt to whether the last step was taken in full."""
        self.trust = min(RECOVERY * self.trust, 1.0) if success else RETREAT * self.trust
