"""Sparsity penalties that are concave in each entry's size, so that a tangent lies above them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.spatial.distance import squareform
from scipy.special import expit

from structgraph import inputs
from structgraph.arrays import Array
from structgraph.errors import InputError
from structgraph.spaces import FactorSpace, Space
from structgraph.step import Bend, GraphStep, PrecisionStep, Step
from structgraph.terms.base import Penalty, Term
from structgraph.terms.penalties import L1, EdgePenalty, upper_triangle

TYPICAL_PARTIAL_CORRELATION = 0.1


class Concave(Penalty):
    """The sum of ``height(|A_ij|)`` over both triangles. Its surrogate is a weighted `L1`."""

    def height(self, size: Array, alpha: Any) -> Array:
        """The penalty on entries of this size."""
        raise NotImplementedError

    def slope(self, size: Array, alpha: Any) -> Array:
        """The derivative of `height`."""
        raise NotImplementedError

    def first_size(self, step: Step) -> Array | None:
        """The sizes to take the first tangent at, or None to start without the penalty.

        A precision starts from the lasso, which exists for a singular S. On a Laplacian the
        lasso is denser than no penalty at all.
        """
        return np.zeros(len(step.space.edges)) if isinstance(step, PrecisionStep) else None

    def surrogate(self, at: Array) -> list[Term]:
        return [L1(squareform(self.slope(np.abs(at), upper_triangle(self.alpha))))]

    def fold(self, step: Step, at: Array | None) -> Step:
        size = self.first_size(step) if at is None else np.abs(step.space.weights(at))
        if size is None:
            return step
        return step.with_l1(self.slope(size, step.space.entries(self.alpha)))

    def bend(self, step: Step, at: Array) -> Step:
        """Fold the tangent at a point, and say how the penalty departs from it."""
        alpha = step.space.entries(self.alpha)
        bend = Bend(self, alpha, self.slope(np.abs(step.space.weights(at)), alpha))
        return replace(step.with_l1(bend.tangent), bends=(*step.bends, bend))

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

    def first_size(self, step: Step) -> Array | None:
        # The tangent at zero is so steep that it would remove every edge, for good.
        edges = step.space.edges
        if isinstance(step, GraphStep):  # above 1/2 the penalty bounds even a copied column
            return step.weight_scale(step.linear_cost()) if np.min(self.alpha) > 0.5 else None
        assert isinstance(step, PrecisionStep)
        if step.covariance is None or isinstance(step.space, FactorSpace):
            return np.full(len(edges), TYPICAL_PARTIAL_CORRELATION)
        scale = np.sqrt(step.covariance.diagonal())
        return np.asarray(TYPICAL_PARTIAL_CORRELATION / (scale[edges.head] * scale[edges.tail]))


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
        bend = np.maximum(capped - alpha, 0.0) ** 2 / (2 * (self.gamma - 1))
        return np.asarray(alpha * capped - bend)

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
