"""``-log gdet`` at one point of a space, as Newton's method needs it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.floats import TINY
from structgraph.fast.glasso.newton import LogDet as PrecisionPoint
from structgraph.fast.glasso.selected import SelectedLogDet
from structgraph.fast.glasso.whole import WholeLogDet
from structgraph.fast.laplacian.log_det import (
    DenseLogDet,
    log_det_derivatives,
    metric_parts,
    unsigned,
)
from structgraph.fast.laplacian.metric import NODE_TOLERANCE, precondition
from structgraph.linalg.box_quadratic import Preconditioner
from structgraph.linalg.conjugate_gradients import Product
from structgraph.linalg.determinant import factor_laplacian
from structgraph.linalg.edges import Edges
from structgraph.modeling.spaces import Space
from structgraph.variables.generalized_laplacian import GeneralizedLaplacianSpace
from structgraph.variables.laplacian import LaplacianSpace
from structgraph.variables.precision import PrecisionSpace
from structgraph.variables.symmetric import SymmetricSpace


def on_edges_and_degrees(edges: Edges, h: Array, s: Array, added: Array) -> Preconditioner:
    """The inverse of ``Diag(h) + D' Diag(s + added) D`` on a face, where D sums to degrees.

    What is added magnifies the error of the nodes' system, which is solved that much closer.
    """
    head, tail = unsigned(edges)
    inverse_h = 1 / h
    inverse_s = 1 / np.maximum(s + added, TINY)
    give = edges.degrees(inverse_h)
    tolerance = NODE_TOLERANCE / (1 + float((added * give / (1 + s * give)).max()))
    unused = np.zeros(len(s))
    return lambda free: partial(
        precondition, head[free], tail[free], inverse_h[free], inverse_s, unused, tolerance
    )


class LogDetAt(ABC):
    """`value` is infinite where the matrix is singular."""

    value: float

    @property
    @abstractmethod
    def gradient(self) -> Array:
        """The gradient in every entry of the space."""

    @property
    @abstractmethod
    def curvature(self) -> Array:
        """One over the square of each entry's size, as the log-det feels it."""

    @abstractmethod
    def hessian(self, index: Array) -> Product:
        """The Hessian on some entries. Its products may be in float32."""

    def exact_hessian(self, index: Array) -> Product:
        """The same in float64, for a few products that correct the others."""
        return self.hessian(index)


class OfLaplacian(LogDetAt):
    """For weights on some allowed edges."""

    def __init__(self, allowed: Edges, shift: Array | None, x: Array) -> None:
        self.allowed = allowed
        used = np.flatnonzero(x)
        self.factor = factor_laplacian(allowed, allowed.select(used), x[used], shift)
        self.value = -self.factor.log_gdet

    @cached_property
    def gradient(self) -> Array:
        self.derivatives = log_det_derivatives(self.factor, self.allowed)
        return -self.derivatives.resistances

    @cached_property
    def curvature(self) -> Array:
        return self.gradient**2

    def hessian(self, index: Array) -> Product:
        return self.derivatives.hessian(self.allowed.select(index), -self.gradient[index])

    def exact_hessian(self, index: Array) -> Product:
        if not isinstance(self.derivatives, DenseLogDet):
            return self.hessian(index)
        sigma = self.derivatives.sigma
        edges = self.allowed.select(index)
        return lambda v: edges.distances(sigma @ edges.laplacian(v) @ sigma)

    def metric(self, index: Array) -> tuple[Edges, Array, Array]:
        """Some edges, and the h and s that stand for the Hessian on them."""
        edges = self.allowed.select(index)
        return edges, *metric_parts(edges, self.factor.degrees, -self.gradient[index])


class OfPrecision(LogDetAt):
    """For entries on some allowed edges, and then on the diagonal."""

    def __init__(self, allowed: Edges, x: Array) -> None:
        self.allowed = allowed
        self.diagonal = x[len(allowed) :]
        used = np.flatnonzero(x[: len(allowed)])
        entries = np.append(x[used], self.diagonal)
        kind = partial(SelectedLogDet, allowed) if allowed.is_sparse else WholeLogDet
        self.point: PrecisionPoint = kind(allowed.select(used), entries)
        self.value = self.point.value

    @cached_property
    def gradient(self) -> Array:
        gradient = -self.point.covariance(self.allowed)
        gradient[: len(self.allowed)] *= 2
        return gradient

    @cached_property
    def curvature(self) -> Array:
        d = self.diagonal
        return np.append(2 / (d[self.allowed.head] * d[self.allowed.tail]), d**-2.0)

    def hessian(self, index: Array) -> Product:
        m = len(index) - len(self.diagonal)
        product, inverse = self.point.hessian(self.allowed.select(index[:m]))
        copies = np.where(np.arange(len(index)) < m, 2.0, 1.0)
        self.inverse: Product = lambda r: inverse(r / copies)
        return lambda v: copies * product(v)

    def exact_hessian(self, index: Array) -> Product:
        if not isinstance(self.point, WholeLogDet):
            return self.hessian(index)
        W = self.point.W
        m = len(index) - len(W)
        edges = self.allowed.select(index[:m])

        def product(v: Array) -> Array:
            image = W @ edges.symmetric(v[:m], v[m:]) @ W
            return np.append(2 * edges.entries(image), image.diagonal())

        return product


class OfAnySpace(LogDetAt):
    """For any kind of matrix, from its whole inverse."""

    def __init__(self, space: Space, x: Array) -> None:
        self.space = space
        self.x = x
        self.value = -space.log_gdet(x)

    @cached_property
    def _inverse(self) -> Array:
        A = self.space.loss_matrix(self.x)
        return np.linalg.inv(A + self.space.null_space(np.abs(A.diagonal()) + TINY))

    @cached_property
    def gradient(self) -> Array:
        return -self.space.matrix_cost(self._inverse)

    @cached_property
    def curvature(self) -> Array:
        slope = self.space.log_det_slope(self.x)
        assert slope is not None
        return slope.curvature

    def hessian(self, index: Array) -> Product:
        space = self.space
        W = self._inverse
        return lambda v: space.matrix_cost(W @ space.loss_matrix(space.embed(index, v)) @ W)[index]


def _grounded(space: Space) -> Edges:
    """A self-loop is an edge to one further node, which changes gdet only by a constant factor."""
    edges = space.edges
    p = edges.n_nodes
    return Edges(p + 1, np.append(edges.head, np.arange(p)), np.append(edges.tail, np.full(p, p)))


SPACES = (LaplacianSpace, GeneralizedLaplacianSpace, PrecisionSpace, SymmetricSpace)


def log_det_on(space: Space, shift: Array | None) -> Callable[[Array], LogDetAt]:
    """A function that gives the log-det at any x. Only the `SPACES` have a fast one."""
    if type(space) not in SPACES:
        return partial(OfAnySpace, space)
    if type(space) is LaplacianSpace:
        return partial(OfLaplacian, space.edges, shift)
    if type(space) is GeneralizedLaplacianSpace:
        return partial(OfLaplacian, _grounded(space), None)
    return partial(OfPrecision, space.edges)
