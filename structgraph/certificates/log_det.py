"""The tangent of ``-log gdet`` at a point, and the minorants near it."""

from dataclasses import dataclass

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.inputs import LARGE
from structgraph.linalg.dense import cholesky, inverse, log_determinant
from structgraph.linalg.determinant import resistances
from structgraph.modeling.spaces import LaplacianSpace, Space

SMALL_TILT = 1e-7  # a height per node below which the cheap bound on it will do


@dataclass(frozen=True, eq=False)
class LogDetTangent:
    """The gradient in x, and about the second derivative in each edge."""

    space: Space
    x: Array
    slope: Array
    curvature: Array

    @classmethod
    def at(cls, space: Space, x: Array) -> "LogDetTangent | None":
        """The tangent, or None where the matrix is singular."""
        edges = space.edges
        if isinstance(space, LaplacianSpace):
            R = resistances(edges, x)
            return None if R is None else cls(space, x, -R, R**2)
        if edges.is_sparse:
            if np.isnan((factored := edges.sparse_factor(edges, x)).log_det):
                return None
            covariance = factored.selected_inverse()[factored.places]
        elif (factor := cholesky(space.matrix(x))) is None:
            return None
        else:
            covariance = space.vector(inverse(factor))
        variances = space.diagonal(covariance)
        slope = -np.append(2 * space.weights(covariance), variances)
        return cls(space, x, slope, 2 * variances[edges.head] * variances[edges.tail])

    def height_if_tilted(self, tilt: Array) -> float:
        """The height at x above the highest minorant whose slope is ``self.slope - tilt``.

        With E the symmetric matrix for which ``tr(E A) = tilt'x``, that height is the sum of
        ``e - log(1 + e)`` over the eigenvalues e of E A.
        """
        space, edges, p = self.space, self.space.edges, len(self.space.nodes)
        diagonal, m = space.diagonal(self.x), len(edges)
        size = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
        beside = size[edges.head] * size[edges.tail]
        # Both matrices are balanced by A's diagonal, which leaves those eigenvalues as they are.
        if isinstance(space, LaplacianSpace):
            off, on, top = -tilt * beside / 2, np.zeros(p), 2.0
        else:
            off, on = tilt[:m] * beside / 2, tilt[m:] * diagonal
            top = 1 + float(edges.degrees(np.abs(self.x[:m]) / beside).max())  # Gershgorin
        norm = top * float(np.sqrt(2 * off @ off + on @ on))
        if norm**2 < min(SMALL_TILT * p, 0.25):
            return float(-norm - np.log1p(-norm))
        if edges.is_sparse and p > LARGE:
            return float(-norm - np.log1p(-norm)) if norm < 1 else np.inf
        values, vectors = np.linalg.eigh(space.matrix(self.x) / np.outer(size, size))
        root = vectors * np.sqrt(np.maximum(values, 0.0))
        product = root.T @ edges.symmetric(off, on) @ root
        factor = cholesky(np.eye(p) + product) if np.isfinite(product).all() else None
        return np.inf if factor is None else float(product.trace()) - log_determinant(factor)
