"""How large each entry of a point is, and how far the point is from each constraint."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.floats import SMALLEST
from structgraph.modeling.discrete import Components, used_edges
from structgraph.modeling.model import BaseModel, Model, Placed
from structgraph.modeling.terms import Auxiliaries

FEASIBLE = 1e-5  # the relative violation up to which a point counts as feasible
SMALLEST_NODE = 1e-4  # of the largest, where nothing keeps a node's entries from vanishing


def overall_size(model: Model, x: Array) -> float:
    """The largest entry. The nearest matrix may be zero, so there the data counts too."""
    of_data = model.from_losses(lambda loss: loss.data_node_sizes())
    largest = max(model.space.node_sizes(x).max(), np.abs(model.space.weights(x)).max(initial=0))
    return float(max(largest, 0.0 if of_data is None else of_data.max())) or 1.0


def node_sizes(model: Model, x: Array) -> Array:
    """What each node's entries are measured against. A small column counts as a large one does."""
    space = model.space
    sizes = space.node_sizes(x)
    if not model.has_log_det:
        is_kept = np.zeros(len(sizes), dtype=bool)
        for placed in model.placed:
            is_kept |= placed.term.keeps_nodes
        may_vanish = ~is_kept[space.positions]
        sizes = np.maximum(sizes, SMALLEST_NODE * overall_size(model, x) * may_vanish)
        of_data = model.from_losses(lambda loss: loss.data_node_sizes())
        if of_data is not None:
            sizes = np.maximum(sizes, of_data)
    return np.asarray(np.maximum(sizes, SMALLEST))


def entry_sizes(model: Model, x: Array) -> Array:
    """The size of each entry of x.

    Between weakly joined clusters, a log-det feels a weight that is small beside the degrees. So
    such a weight is measured against one over its effective resistance.
    """
    space = model.space
    sizes = space.units(np.sqrt(node_sizes(model, x)))
    if not (space.counts_components and model.has_log_det) or space.edges.heads is not None:
        return sizes
    weights = space.clipped(x)
    pieces, index = space.restrict(space.edges.joins(used_edges(space, weights).components))
    slope = pieces.log_det_slope(weights[index])
    if slope is not None:
        sizes[index] /= np.maximum(sizes[index] * -slope.gradient, 1.0)
    return sizes


class Point:
    """A model's x and auxiliary variables. Sizes are worked out when they are first needed."""

    def __init__(self, model: BaseModel, x: Array, auxiliaries: Auxiliaries | None = None) -> None:
        self.model = model
        self.x = x
        self.auxiliaries = model.best_auxiliaries(x, auxiliaries)

    @cached_property
    def values(self) -> list[float]:
        """What each of the model's placed terms adds to the objective."""
        return [placed.value(self.x, self.auxiliaries) for placed in self.model.placed]

    @property
    def objective(self) -> float:
        """The declared objective."""
        return float(sum(self.values))

    @cached_property
    def scale(self) -> float:
        """What a gap is measured against."""
        return self.model.objective_scale(self.x, self.auxiliaries)

    @cached_property
    def sizes(self) -> Array:
        """The size of each entry of x."""
        parts = self.model.space.split(self.x)
        return np.concatenate(list(map(entry_sizes, self.model.members, parts)))

    def violations(self, tol: float = FEASIBLE) -> list["Violation"]:
        """How far the point is from each constraint, those of the spaces included."""
        return [
            self._violation(placed, tol) for placed in self.model.placed if placed.is_constraint
        ]

    def _violation(self, placed: Placed, tol: float) -> "Violation":
        term = placed.term.with_auxiliaries(self.auxiliaries)
        x = self.x[placed.columns]
        if isinstance(term, Components) and self.model.members[placed.member or 0].has_log_det:
            difference = float(abs(used_edges(placed.space, x).n_components - term.k))
            return Violation(placed, difference, np.inf if difference else 0.0)
        absolute = term.violation(placed.space, x)
        if absolute == 0 and (term.has_atoms or term.cvx_statements):
            return Violation(placed, 0.0, 0.0)
        relative = term.relative_violation(placed.space, x, lambda: self.sizes[placed.columns], tol)
        return Violation(placed, absolute, np.inf if np.isnan(relative) else relative)


class Violation(NamedTuple):
    """How far a point is from a constraint: in the caller's units, and for its size."""

    constraint: Placed
    absolute: float
    relative: float


def worst(violations: list[Violation]) -> float:
    """The largest relative violation."""
    return max((violation.relative for violation in violations), default=0.0)
