"""`Spectral` under a likelihood, as a smooth function of the weights for Newton's method.

With U and Lambda at their best, it is ``beta/2 lambda^2`` on the k smallest eigenvalues of L. On
the others it is ``-log mu + beta/2 (lambda - mu)^2``, where mu is the best entry of Lambda. The
Hessian on those is near a log-det's, and the rest of it involves only the k lowest eigenvectors.
"""

import numpy as np
from scipy.linalg import eigh

from structgraph._util.arrays import Array
from structgraph.fast.laplacian.log_det import DenseLogDet, distances
from structgraph.linalg.conjugate_gradients import Product
from structgraph.linalg.edges import Edges
from structgraph.linalg.projections import prox_of_minus_log
from structgraph.modeling.spectral import Spectral

SMALLEST_GAP = 0.02  # between eigenvalues k and k + 1, relative to the latter's entry of Lambda


class Spectrum:
    """The term at some weights. `log_gdet` is minus its value, as for a factor."""

    def __init__(self, term: Spectral, edges: Edges, weights: Array) -> None:
        self.k = term.k
        self.beta = term.beta
        self.degrees = edges.degrees(weights)
        L = edges.symmetric(-weights, self.degrees)
        self.values, self.U = eigh(L.T, driver="evd", overwrite_a=True, check_finite=False)
        low, rest = np.split(self.values, [self.k])
        self.mu = prox_of_minus_log(rest, 1 / self.beta)
        misfit = low @ low + (rest - self.mu) @ (rest - self.mu)
        self.log_gdet = float(np.log(self.mu).sum() - self.beta / 2 * misfit)


class SpectralDerivatives:
    """`resistances` is minus the gradient on the larger eigenvalues, and `pull` that on the others.

    The term is concave in how the two sets of eigenvectors turn into each other. Only the share
    `trust` of that curvature is used.
    """

    def __init__(self, spectrum: Spectrum, edges: Edges, trust: float) -> None:
        self.spectrum = spectrum
        self.trust = trust
        k = spectrum.k
        self.low = spectrum.U[:, :k]
        self.rest = spectrum.U[:, k:]
        half = self.rest * spectrum.mu**-0.5
        self.resistances = distances(half @ half.T, edges)
        slopes = spectrum.beta * spectrum.values[:k]
        self.pull = distances((self.low * slopes) @ self.low.T, edges)

    def hessian(self, edges: Edges, resistances: Array) -> Product:
        """The Hessian on some edges, as a function of the direction."""
        mu = self.spectrum.mu[:, None]
        beta = self.spectrum.beta
        low, rest = np.split(self.spectrum.values, [self.spectrum.k])
        single = self.rest.astype(np.float32)
        half = single * ((mu.T**2 + 1 / beta) ** -0.25).astype(np.float32)
        on_rest = DenseLogDet((half @ half.T).astype(float), edges).hessian(edges, resistances)
        gaps = np.maximum(rest[:, None] - low, SMALLEST_GAP * mu)
        turning = (-self.trust * (1 / mu + beta * low) / gaps).astype(np.float32)
        across = self.low[edges.head] - self.low[edges.tail]
        B = edges.signed_incidence()

        def product(v: Array) -> Array:
            moved = B @ (v[:, None] * across)
            F = single @ (turning * (single.T @ moved.astype(np.float32)))
            F = 2 * F + beta * self.low @ (self.low.T @ moved)
            return np.asarray(on_rest(v) + np.einsum("ek,ek->e", B.T @ F, across))

        return product
