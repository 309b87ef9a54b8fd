"""Let Newton's method descend concave penalties themselves, rather than one tangent at a time.

Their curvature is negative, and outweighs the log-det's on an edge that is about to vanish. Each
edge therefore counts only as much of it as the metric has there, and less after a poor step.
"""

import numpy as np

from structgraph._util.arrays import Array
from structgraph.canonical.atoms import ConcaveRemainder
from structgraph.fast.laplacian.metric import Metric
from structgraph.linalg.conjugate_gradients import Product

# Above this residual, long steps would remove edges that reweighting keeps, true ones too.
STEEP = 0.1
SETTLED = 1e-2  # below this residual few edges are vanishing, and the true curvature is safe
# Shares of the metric that the penalties may cancel, before and after that
USUAL_SHARE = 0.9
SETTLED_SHARE = 2.0
METRIC_FLOOR = 0.3  # the share of it that is always kept, so that it stays definite
# Factors on the trust after a poor step and a good one. It is lost faster than it is regained.
RETREAT = 0.3
RECOVERY = 2.0
TYPICAL = 0.97  # the quantile of the edges' residuals that stands for them all


def typical_residual(w: Array, gradient: Array, resistances: Array) -> float:
    """The residual on all but a few edges. A vanishing edge's is large however near the end is."""
    relative = np.sort(np.abs(gradient / resistances)[w > 0])
    return float(relative[int(TYPICAL * len(relative))])


class ConcaveTerms:
    """The concave remainders of one form, and how far their curvature is trusted."""

    def __init__(self, remainders: tuple[ConcaveRemainder, ...]) -> None:
        self.remainders = remainders
        self.trust = 1.0

    def on(self, index: Array | slice) -> list[ConcaveRemainder]:
        """The remainders on some of the edges; a slice stands for all."""
        if isinstance(index, slice):
            return list(self.remainders)
        return [remainder.select(index) for remainder in self.remainders]

    def add_to(
        self, hessian: Product, metric: Metric, index: Array, w: Array, residual: float
    ) -> tuple[Product, Metric, Array]:
        """Take the penalties' concavity off the Hessian and the metric, and return it too."""
        share = self.trust * (USUAL_SHARE if residual > SETTLED else SETTLED_SHARE)
        concavity = -sum(remainder.curvature(w) for remainder in self.on(index))
        taken = np.minimum(concavity, share / metric.inverse_h) * (STEEP / max(residual, STEEP))
        inverse_h = metric.inverse_h / np.maximum(1 - taken * metric.inverse_h, METRIC_FLOOR)
        return lambda v: hessian(v) - taken * v, metric._replace(inverse_h=inverse_h), taken

    def learn(self, success: bool) -> None:
        """Adapt to whether the last step was taken in full."""
        self.trust = min(RECOVERY * self.trust, 1.0) if success else RETREAT * self.trust
