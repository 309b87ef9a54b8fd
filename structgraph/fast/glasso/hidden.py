"""The likelihood of a sparse part A, with the low-rank part Z minimised out.

Let ``T = S - beta I`` and ``A = L L'``, and let ``L' T L`` have the eigenvalues lambda and the
eigenvectors V. The best Z is ``L V Diag(1 - 1 / lambda) V' L'`` over the eigenvalues above 1, as in
factor analysis. What is left is smooth and convex in A. It is also well conditioned, since Z has
taken the strong factors.

If ``T = F F'`` for a thin F, the eigenvalues that are not zero are those of the small ``F' A F``.
"""

import numpy as np
from scipy.linalg import blas, eigh, lapack

from structgraph._util.arrays import Array, symmetrise
from structgraph._util.floats import LONG_ROUNDING
from structgraph.fast.glasso.products import sampled, sandwich, times
from structgraph.linalg.conjugate_gradients import Product
from structgraph.linalg.dense import cholesky, inverse, log_determinant
from structgraph.linalg.edges import Edges

SINGLE_PRECISION_RANGE = 1e3  # of A's diagonal, up to which float32 serves for the Hessian


def thin_factor(T: Array) -> Array | None:
    """An F with fewer than half as many columns as rows for which ``T = F F'``, if there is one."""
    rounding = LONG_ROUNDING * np.abs(T.diagonal()).max()
    triangle, pivots, rank, _ = lapack.dpstrf(T, tol=rounding, lower=True)
    if 2 * rank >= len(T):
        return None
    F = np.empty((len(T), rank))
    F[pivots - 1] = np.tril(triangle[:, :rank])
    return F if np.abs(T - F @ F.T).max() <= rounding else None


class HiddenLogDet:
    """``min_Z -log det(A - Z) - tr(T Z)`` at one A. `value` is infinite unless A is definite.

    `F` is T's `thin_factor`. With one, `values` and `V` leave out the eigenvalues that are zero.
    """

    def __init__(self, T: Array, F: Array | None, edges: Edges, x: Array) -> None:
        self.value = np.inf
        self.largest = float(x[len(edges) :].max())
        self.A = edges.symmetric(x[: len(edges)], x[len(edges) :])
        L = cholesky(self.A.copy())
        if L is None:
            return
        self.L = L
        if F is None:
            LT = blas.dtrmm(1.0, L, T.T, lower=True, trans_a=True)
            LTL = blas.dtrmm(1.0, L, LT, side=1, lower=True, overwrite_b=True)
            self.values, self.V = eigh(LTL, driver="evd", overwrite_a=True, check_finite=False)
        else:
            vectors, roots, _ = np.linalg.svd(L.T @ F, full_matrices=False)
            self.values = roots[::-1] ** 2
            self.V = vectors[:, ::-1]
        self.split = int(np.searchsorted(self.values, 1.0, side="right"))
        top = self.values[self.split :]
        self.value = -log_determinant(L) - float((top - 1 - np.log(top)).sum())

    def low_rank(self) -> Array:
        """The best Z."""
        B = self.L @ (self.V[:, self.split :] * np.sqrt(1 - 1 / self.values[self.split :]))
        return symmetrise(B @ B.T)

    def covariance(self, edges: Edges) -> Array:
        """The inverse of ``A - Z`` on the edges, and then on the diagonal."""
        Q = blas.dtrsm(1.0, self.L, self.V, lower=True, trans_a=True)
        self.rest = Q[:, : self.split]
        self.factors = Q[:, self.split :]
        if self._is_whole:
            self.P = self.rest @ self.rest.T
        else:
            self.P = inverse(self.L.copy(order="F")) - self.factors @ self.factors.T
        W = self.P + (self.factors * self.values[self.split :]) @ self.factors.T
        return np.append(edges.entries(W), W.diagonal())

    @property
    def _is_whole(self) -> bool:
        return len(self.values) == len(self.A)

    def hessian(self, edges: Edges) -> tuple[Product, Product]:
        """Minus the derivative of `covariance` along a direction, and about its inverse."""
        dtype = np.float32 if self.largest < SINGLE_PRECISION_RANGE else np.float64
        low = self.values[: self.split, None]
        top = self.values[self.split :]
        # An eigenvalue of zero has the weight 1, which P supplies for those that are left out.
        of_zero = 0.0 if self._is_whole else 1.0
        weights = np.ascontiguousarray(top * (1 - low) / (top - low) - of_zero, dtype)
        P = np.ascontiguousarray(self.P, dtype)
        rest = np.ascontiguousarray(self.rest, dtype)
        factors = np.ascontiguousarray(self.factors, dtype)

        def product(v: Array) -> Array:
            v = v.astype(dtype)
            moved = times(edges, v, factors)
            F = rest @ (weights * (rest.T @ moved))
            if of_zero:
                F += P @ moved
            across = sampled(edges, F, factors) + sampled(edges, factors, F)
            return np.asarray(sandwich(edges, v, P) + across)

        A = self.A.astype(dtype)
        return product, lambda r: sandwich(edges, r.astype(dtype), A)
