"""Sparsity penalties that are concave in each entry's size, so that a tangent lies above them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import squareform
from scipy.special import expit

from structgraph._util import inputs
from structgraph._util.arrays import Array
from structgraph._util.errors import InputError
from structgraph.modeling.penalties import L1, EdgePenalty, upper_triangle
from structgraph.modeling.spaces import OnEdges, Space
from structgraph.modeling.terms import Penalty, Term

TYPICAL_PARTIAL_CORRELATION = 0.1


@dataclass(frozen=True, eq=False)
class Tangent(L1):
    """The weighted `L1` that touches a concave `penalty` at a point."""

    penalty: "Concave"

    has_atoms = True


class Concave(Penalty):
    """The sum of ``height(|A_ij|)`` over both triangles. Its surrogate is a weighted `L1`."""

    def height(self, size: Array, alpha: Any) -> Array:
        """The penalty on entries of this size."""
        raise NotImplementedError

    def slope(self, size: Array, alpha: Any) -> Array:
        """The derivative of `height`."""
        raise NotImplementedError

    def first_size(self, space: Space, variances: Array | None) -> Array | None:
        """The sizes to take the first tangent at, or None to start without the penalty.

        A precision starts from the lasso, which exists for a singular S. On a Laplacian the
        lasso is denser than no penalty at all.
        """
        return None if space.counts_components else np.zeros(len(space.edges))

    def surrogate(self, at: Array) -> list[Term]:
        return [L1(squareform(self.slope(np.abs(at), upper_triangle(self.alpha))))]

    def _tangent(self, space: Space, size: Array) -> Tangent:
        slopes = self.slope(size, space.entries(self.alpha))
        return Tangent(OnEdges(space.declared_edges, slopes), self)

    def first_surrogate(self, space: Space, variances: Array | None) -> list[Term]:
        size = self.first_size(space, variances)
        return [] if size is None else [self._tangent(space, size)]

    def majorize(self, space: Space, at: Array) -> list[Term]:
        return [self._tangent(space, np.abs(space.weights(at)))]

    def evaluate(self, space: Space, x: Array) -> float:
        alpha = space.entries(self.alpha)
        return 2 * float(self.height(np.abs(space.weights(x)), alpha).sum())


@dataclass(frozen=True, eq=False)
class LogPenalty(EdgePenalty, Concave):
    """``alpha sum_{i != j} log(1 + |A_ij| / eps)``, the book's stand-in for counting edges."""

    eps: float = 1e-3

    def __post_init__(self) -> None:
        super().__post_init__()
        inputs.check_number(self.eps, "LogPenalty's eps", strict=True)

    def formula(self) -> str:
        return f"sum_(i!=j) {self.alpha_text} log(1 + |A_ij| / {self.eps:g})"

    def height(self, size: Array, alpha: Any) -> Array:
        return np.asarray(alpha * np.log1p(size / self.eps))

    def slope(self, size: Array, alpha: Any) -> Array:
        return np.asarray(alpha / (self.eps + size))

    def first_size(self, space: Space, variances: Array | None) -> Array | None:
        # The tangent at zero is so steep that it would remove every edge, for good.
        if space.counts_components and np.min(self.alpha) <= 0.5:
            return None  # above 1/2 the penalty bounds even a copied column, so it cannot wait
        if variances is None or not space.is_linear:
            return np.full(len(space.edges), TYPICAL_PARTIAL_CORRELATION)
        scale = np.sqrt(variances)
        typical = 1.0 if space.counts_components else TYPICAL_PARTIAL_CORRELATION
        return np.asarray(typical / (scale[space.edges.head] * scale[space.edges.tail]))


@dataclass(frozen=True, eq=False)
class MCP(EdgePenalty, Concave):
    """The minimax concave penalty: its slope falls from `alpha` to 0 at ``gamma alpha``."""

    gamma: float = 3.0

    def __post_init__(self) -> None:
        super().__post_init__()
        inputs.check_number(self.gamma, "MCP's gamma", strict=True)

    def formula(self) -> str:
        return f"sum_(i!=j) mcp(|A_ij|; {self.alpha_text}, {self.gamma:g})"

    def height(self, size: Array, alpha: Any) -> Array:
        capped = np.minimum(size, self.gamma * alpha)
        return np.asarray(alpha * capped - capped**2 / (2 * self.gamma))

    def slope(self, size: Array, alpha: Any) -> Array:
        return np.asarray(np.maximum(alpha - size / self.gamma, 0.0))


@dataclass(frozen=True, eq=False)
class SCAD(EdgePenalty, Concave):
    """The SCAD penalty: its slope is `alpha` up to `alpha`, then falls to 0 at ``gamma alpha``."""

    gamma: float = 3.7

    def __post_init__(self) -> None:
        super().__post_init__()
        inputs.check_number(self.gamma, "SCAD's gamma", 1.0, strict=True)

    def formula(self) -> str:
        return f"sum_(i!=j) scad(|A_ij|; {self.alpha_text}, {self.gamma:g})"

    def height(self, size: Array, alpha: Any) -> Array:
        capped = np.minimum(size, self.gamma * alpha)
        deficit = np.maximum(capped - alpha, 0.0) ** 2 / (2 * (self.gamma - 1))
        return np.asarray(alpha * capped - deficit)

    def slope(self, size: Array, alpha: Any) -> Array:
        return np.asarray(np.clip((self.gamma * alpha - size) / (self.gamma - 1), 0.0, alpha))


@dataclass(frozen=True)
class SpikeSlab(Concave):
    """The spike-and-slab lasso penalty of BAGUS (Gan, Narisetty and Liang).

    Each off-diagonal entry t costs ``-log(pi(t) / pi(0)) / n``, where the prior pi mixes a Laplace
    slab of scale `v1`, with probability `eta`, and a Laplace spike of scale `v0`.

    Parameters
    ----------
    v0, v1
        The two scales. `v1` is ten times `v0` by default.
    eta
        The prior probability of an edge.
    n
        The number of samples. `Gaussian` is a loss per sample, so this makes the objective
        proportional to BAGUS's negative log-posterior. The diagonal is not penalised.
    """

    v0: float
    v1: float | None = None
    eta: float = 0.5
    n: float = 1

    alpha = 1.0
    is_entrywise = True

    def __post_init__(self) -> None:
        inputs.check_number(self.v0, "SpikeSlab's v0", strict=True)
        inputs.check_number(self.slab, "SpikeSlab's v1", self.v0)
        inputs.check_number(self.eta, "SpikeSlab's eta", strict=True)
        inputs.check_number(self.n, "SpikeSlab's n", strict=True)
        if self.eta >= 1:
            raise InputError(f"SpikeSlab's eta is a probability below 1, not {self.eta!r}.")

    @property
    def slab(self) -> float:
        """The scale of the slab."""
        return 10 * self.v0 if self.v1 is None else self.v1

    def formula(self) -> str:
        return f"sum_(i!=j) spike_slab(|A_ij|; {self.v0:g}, {self.slab:g}, {self.eta:g})/{self.n:g}"

    def _log_densities(self, size: Array | float) -> tuple[Array, Array]:
        slab = np.log(self.eta / self.slab) - size / self.slab
        return slab, np.log((1 - self.eta) / self.v0) - size / self.v0

    def inclusion(self, size: Array) -> Array:
        """The posterior probability that an entry of this size is an edge."""
        slab, spike = self._log_densities(size)
        return np.asarray(expit(slab - spike))

    def height(self, size: Array, alpha: Any) -> Array:
        at_zero = np.logaddexp(*self._log_densities(0.0))
        return np.asarray((at_zero - np.logaddexp(*self._log_densities(size))) / self.n)

    def slope(self, size: Array, alpha: Any) -> Array:
        included = self.inclusion(size)
        return np.asarray((included / self.slab + (1 - included) / self.v0) / self.n)
