"""Guess the size of a model's solution, since SCS is accurate only on numbers near 1.

A poor guess makes the reference slow or inconclusive. It does not change the problem.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph.modeling.constraints import DegreeBounds, OffDiagonalBudget
from structgraph.modeling.losses import Nearest, Trace
from structgraph.modeling.model import Model
from structgraph.modeling.penalties import L1, LogDegree, SquaredFrobenius
from structgraph.modeling.point import node_sizes

COPIES = 1e-13  # of two variances: a cost that is only their rounding


class Units(NamedTuple):
    """The size of each entry of x, of the diagonal at each node, and of the objective."""

    of_x: Array
    of_nodes: Array
    objective: float = 1.0

    @property
    def typical(self) -> float:
        """One size for all of x."""
        return float(np.median(self.of_x))


def literal_units(model: Model) -> Units:
    """The caller's own."""
    return Units(np.ones(model.space.size), np.ones(len(model.space.nodes)))


@dataclass
class _LoneEdge:
    """A lone edge minimises ``a w^2 / 2 + c w - b log w``, between `low` and `high`."""

    c: Array
    b: float
    a: float = 0.0
    low: float = 0.0
    high: float = np.inf

    def weights(self) -> Array:
        """The minimiser for each edge, without the bounds."""
        with np.errstate(divide="ignore", invalid="ignore"):
            root = np.sqrt(self.c**2 + 4 * self.a * self.b)
            if_rewarded = (root - self.c) / (2 * np.float64(self.a))
            return np.asarray(np.where(self.c > 0, 2 * self.b / (self.c + root), if_rewarded))


def _lone_edge(model: Model) -> _LoneEdge:
    edges = model.space.edges
    edge = _LoneEdge(np.zeros(len(edges)), float(model.has_log_det))
    for term, weight, space, _, _ in model.placed:
        if isinstance(term, Nearest):
            edge.a += 8 * weight * term.weight
            edge.c -= 2 * weight * term.weight * edges.distances(term.L0)
        elif isinstance(term, Trace):
            distances = edges.distances(term.S)
            distances[distances < COPIES * edges.end_sums(term.S.diagonal())] = 0.0
            edge.c += weight * distances
        elif isinstance(term, L1):
            edge.c += 2 * space.entries(term.alpha)
        elif isinstance(term, SquaredFrobenius):
            edge.a += 4 * term.alpha
        elif isinstance(term, LogDegree):
            edge.b += 2 * term.alpha
        elif isinstance(term, DegreeBounds):
            edge.low = max(edge.low, np.max(term.low))
            edge.high = min(edge.high, np.max(term.high))
        elif isinstance(term, OffDiagonalBudget):
            edge.high = min(edge.high, term.rho or np.inf)
    return edge


def _of_edges_alone(model: Model) -> Units:
    edge = _lone_edge(model)
    w = edge.weights()
    is_known = np.isfinite(w) & (w > 0)
    typical = np.median(w[is_known]) if is_known.any() else edge.low or 1.0
    typical = float(np.clip(typical, edge.low, edge.high))
    if edge.low > 0 or not model.has_log_det:
        w = np.full(len(w), typical)
    else:
        w = np.where(is_known, np.minimum(w, edge.high), typical)
    on_nodes = model.space.edges.symmetric(w).max(axis=1)
    size = edge.a * typical**2 / 8 + edge.b / 2 + float(np.median(np.abs(edge.c))) * typical
    return Units(
        w, np.where(on_nodes > 0, on_nodes, typical), 1.0 if model.has_log_det else size or 1.0
    )


def _with_users_terms(model: Model, units: Units) -> Units:
    """Without a log-det, users' terms may be what sets the objective's size."""
    if model.has_log_det or not model.has_user_terms:
        return units
    probe = model.space.clipped(units.of_x * np.random.default_rng(0).normal(size=len(units.of_x)))
    terms = [p for p in model.placed if not any(s.auxiliaries for s in p.term.cvx_statements)]
    with np.errstate(all="ignore"):
        changes = np.abs([p.value(probe, {}) - p.value(0 * probe, {}) for p in terms])
    size = float(changes[np.isfinite(changes)].sum()) / len(probe)
    return units._replace(objective=size or units.objective)


def natural_units(model: Model) -> Units:
    """The units in which to state a convex model."""
    space = model.space
    if not space.entries_per_node:
        return _with_users_terms(model, _of_edges_alone(model))
    diagonal = model.from_losses(lambda loss: loss.likely_diagonal())
    if diagonal is None:
        diagonal = np.ones(len(space.nodes))
    size = model.loss.weight * diagonal[0] ** 2 if isinstance(model.loss, Nearest) else 1.0
    return _with_users_terms(model, Units(space.units(np.sqrt(diagonal)), diagonal, size))


def units_at(model: Model, x: Array, scale: float) -> Units:
    """The units that a rough answer shows, where the objective has this scale."""
    sizes = node_sizes(model, x)
    if not (model.has_log_det and model.space.entries_per_node):
        sizes = np.full(len(sizes), np.median(sizes))
    return _with_users_terms(
        model, Units(model.space.units(np.sqrt(sizes)), sizes, scale / len(sizes))
    )
