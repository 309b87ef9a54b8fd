"""A Laplacian step's objective, and its derivatives at a point."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from structgraph.arrays import Array
from structgraph.determinant import LaplacianFactor
from structgraph.fast.barrier import DenseBarrier, SchurBarrier, barrier, unsigned
from structgraph.fast.bending import Bending
from structgraph.fast.jit import kernel
from structgraph.fast.metric import Metric
from structgraph.fast.start import bound_violation, solver_bounds
from structgraph.fast.walls import Walls
from structgraph.operators import Edges
from structgraph.step import GraphStep


@kernel
def _scan(
    head: Array,
    tail: Array,
    x: Array,
    cost: Array,
    resistances: Array,
    stiffness: float,
    node_slope: Array,
    node_size: Array,
    cost_share: float,
) -> tuple[Array, float]:
    """Return how hard each zero weight wants to grow, and the residual.

    Both are gradients over the size of their own terms: ``(c_e - R_e) / R_e`` for the likelihood.
    """
    pull, residual = np.zeros(len(x)), 0.0
    for e in range(len(x)):
        i, j = head[e], tail[e]
        slope = cost[e] - resistances[e] + stiffness * x[e] + node_slope[i] + node_slope[j]
        if slope < 0 or x[e] > 0:
            size = resistances[e] + stiffness * x[e] + node_size[i] + node_size[j]
            relative = abs(slope) / (size + cost_share * abs(cost[e]) + 1e-300)
            residual = max(residual, relative)
            pull[e] = relative if x[e] == 0 else 0.0
    return pull, residual


def bound_residual(step: GraphStep, degrees: Array, prices: Array) -> float:
    """Errors in the degree bounds, and prices on bounds that are not reached."""
    residual = bound_violation(step, degrees)
    priced = (prices != 0) & (step.low < step.high)
    if priced.any():
        bound = np.where(prices > 0, step.high, step.low)[priced]
        gap = np.abs(np.minimum(bound, 2 * degrees[priced]) - degrees[priced])
        residual = max(residual, float((gap / (degrees[priced] + 1e-300)).max()))
    return residual


class Point(NamedTuple):
    """The objective at some weights, and what its derivatives there need."""

    value: float
    size: float  # of the objective's terms, which sets its rounding error
    degrees: Array
    factor: LaplacianFactor | None


class Objective:
    """``cost'w + stiffness |w|^2/2 + closeness |d|^2 - log_degree sum log d - log gdet L``."""

    def __init__(self, step: GraphStep, walls: Walls | None) -> None:
        self.step, self.edges, self.walls = step, step.space.edges, walls
        self.slopes = self.cost = step.linear_cost()
        self.stiffness = 2 * step.ridge + 4 * step.closeness
        self.bending = Bending(step.bends if step.log_det else (), self.cost)
        self.cost_floor = 0.0 if step.log_det else 1e-9 * float(np.abs(self.cost).max())

    def at(self, index: Array, edges: Edges, w: Array) -> Point:
        """Evaluate weights on the edges at `index`. All others are zero."""
        step, factor, cost = self.step, None, self.cost[index]
        extras = self.bending.values(index, w) + (
            [self.walls.value(index, w)] if self.walls else []
        )
        value, size = float(cost @ w) + sum(extras), float(np.abs(cost) @ w) + sum(map(abs, extras))
        if step.log_det:
            factor = LaplacianFactor(edges, w, self.edges.pieces, step.anchor)
            degrees = factor.degrees
            value, size = value - factor.log_gdet, size + abs(factor.log_gdet) + len(degrees)
        else:
            degrees = edges.degrees(w)
        if self.stiffness:
            value += self.stiffness / 2 * float(w @ w) + step.closeness * float(degrees @ degrees)
        if step.log_degree:
            logs = float(np.log(degrees).sum()) if degrees.min() > 0 else -np.inf
            value, size = value - step.log_degree * logs, size + step.log_degree * abs(logs)
        return Point(value, size, degrees, factor)

    def follow(self, index: Array | slice, w: Array) -> None:
        """Set `slopes`: each edge's cost, plus the slopes of any bends and walls at w."""
        self.bending.follow(index, w)
        self.slopes = self.bending.slopes
        if self.walls:
            self.slopes = self.slopes + self.walls.forces(index, w) @ self.walls.rows

    def node_terms(self, degrees: Array) -> tuple[Array, Array, Array]:
        """The slope in each degree, the size of its terms, and its derivative."""
        push = 2 * self.step.closeness * degrees
        curvature = np.full(len(degrees), 2.0 * self.step.closeness)
        if not self.step.log_degree:
            return push, push, curvature
        pull = self.step.log_degree / degrees
        return push - pull, push + pull, curvature + pull / degrees


class Derivatives:
    """The objective's derivatives at one point."""

    def __init__(self, objective: Objective, point: Point, damping: float) -> None:
        self.objective, self.degrees, self.damping = objective, point.degrees, damping
        self.barrier: DenseBarrier | SchurBarrier | None = None
        if point.factor is None:
            self.resistances = np.zeros(len(objective.edges))
        else:
            self.barrier = barrier(point.factor, objective.edges)
            self.resistances = self.barrier.resistances
        self.slope, self.size, self.curvature = objective.node_terms(point.degrees)

    def scan(self, x: Array, prices: Array) -> tuple[Array, float]:
        objective, size = self.objective, self.size
        if self.barrier is None:
            size = size + np.abs(prices) + objective.cost_floor
        return _scan(
            *unsigned(objective.edges), x, objective.slopes, self.resistances,
            objective.stiffness, self.slope + prices, size, float(self.barrier is None),
        )  # fmt: skip

    def gradient(self, index: Array, edges: Edges, w: Array, prices: Array) -> Array:
        on_edges = self.objective.slopes[index] - self.resistances[index]
        return np.asarray(
            on_edges + self.objective.stiffness * w + edges.end_sums(self.slope + prices)
        )

    def metric(self, index: Array, edges: Edges) -> Metric:
        step, on_edges = self.objective.step, self.objective.stiffness + self.damping
        if self.barrier is None:
            h, s = np.full(len(edges), on_edges), self.curvature + 1e-3 * on_edges
        else:
            # If Sigma were Diag(v), the Hessian would be Diag(2 v_i v_j) + D' Diag(v^2) D.
            v = 1 / np.where(self.degrees > 0, self.degrees, 1.0)
            head, tail, squares = v[edges.head], v[edges.tail], self.resistances[index] ** 2
            own = np.maximum(squares - head**2 - tail**2, np.minimum(head * tail, squares))
            h, s = on_edges + np.maximum(own, 1e-4 * squares), self.curvature + v**2
        return Metric(*unsigned(edges), 1 / h, 1 / s, *solver_bounds(step))

    def hessian(self, index: Array, edges: Edges) -> Callable[[Array], Array]:
        on_edges, on_nodes = self.objective.stiffness + self.damping, self.curvature

        def plain(v: Array) -> Array:
            return on_edges * v + edges.end_sums(on_nodes * edges.degrees(v))

        if self.barrier is None:
            return plain
        of_barrier = self.barrier.hessian(edges, self.resistances[index])
        return (lambda v: of_barrier(v) + plain(v)) if on_edges or on_nodes.any() else of_barrier
