"""The canonical form, and what engines and searches ask of it."""

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self, TypeVar

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph._util.floats import TINY
from structgraph.canonical.atoms import (
    Atom,
    Box,
    ConcaveRemainder,
    L1Ball,
    LogDet,
    NegativeLog,
    Norm1,
    Quadratic,
)
from structgraph.canonical.maps import DEGREES, EDGES, MATRIX, Map, on_graph
from structgraph.modeling.product import ProductSpace
from structgraph.modeling.spaces import Space
from structgraph.modeling.terms import Auxiliaries

Kind = TypeVar("Kind", bound=Atom)


class Part(NamedTuple):
    """An atom on a linear map of x."""

    atom: Atom
    map: Map


@dataclass(frozen=True, eq=False)
class Tail:
    """The auxiliary variables, which follow the space's entries in x.

    Each variable has the matrix that gives its entries from its own part of the tail.
    """

    fillings: dict[Hashable, sparse.csr_array] = field(default_factory=dict)

    @cached_property
    def places(self) -> dict[Hashable, slice]:
        """Where each variable stands in the tail."""
        places = {}
        start = 0
        for key, filling in self.fillings.items():
            places[key] = slice(start, start + filling.shape[1])
            start += filling.shape[1]
        return places

    @property
    def size(self) -> int:
        """The tail's length."""
        return sum(filling.shape[1] for filling in self.fillings.values())

    def appended(self, x: Array, values: Auxiliaries) -> Array:
        """x with the tail for some values. A variable that has none is zero."""
        if not self.fillings:
            return x
        tail = np.zeros(self.size)
        for key, filling in self.fillings.items():
            if key in values and len(values[key]) == filling.shape[0]:
                tail[self.places[key]] = filling.T @ values[key] / filling.sum(axis=0)
        return np.append(x, tail)

    def values(self, x: Array) -> dict[Hashable, Array]:
        """Undo `appended`."""
        tail = x[len(x) - self.size :]
        return {key: filling @ tail[self.places[key]] for key, filling in self.fillings.items()}


def merged(parts: Iterable[Part]) -> tuple[Part, ...]:
    """The parts, with each merged into any earlier one of its kind on the same map."""
    held: list[Part] = []
    places: dict[tuple[type, Map], int] = {}
    for atom, map_ in parts:
        place = places.get((type(atom), map_))
        both = None if place is None else held[place].atom.merged(atom)
        if place is None or both is None:
            places[type(atom), map_] = len(held)
            held.append(Part(atom, map_))
        else:
            held[place] = Part(both, map_)
    return tuple(held)


@dataclass(frozen=True, eq=False)
class Form:
    """Minimise ``constant + cost'x + sum(atom(map(x)) for each part)``.

    Attributes
    ----------
    space
        What x starts with. Only the `JointForm` has a product here.
    tail, tail_cost
        The auxiliary variables that x goes on with, and their own cost.
    has_user_terms
        Whether any part comes from a term that is not built in.
    remainders
        Atoms on the edges. An engine may ignore them, or add them all and find a stationary point.
    whole
        In the same way, the problem with a `Spectral` itself and not its surrogate.
    """

    space: Space
    cost: Array
    parts: tuple[Part, ...] = ()
    constant: float = 0.0
    tail: Tail = field(default_factory=Tail)
    tail_cost: Array = field(default_factory=lambda: np.zeros(0))
    has_user_terms: bool = False
    remainders: tuple[ConcaveRemainder, ...] = ()
    whole: "Form | None" = None

    @property
    def members(self) -> tuple["Form", ...]:
        """Each graph's own atoms."""
        return (self,)

    @property
    def full_cost(self) -> Array:
        """The cost of x with its tail."""
        return np.append(self.cost, self.tail_cost)

    def plus(self, parts: Iterable[Part], cost: Array | None = None) -> Self:
        """Add parts, and a linear term."""
        total = self.cost if cost is None else self.cost + cost
        return replace(self, cost=total, parts=merged([*self.parts, *parts]))

    def without(self, kind: type[Atom]) -> Self:
        """Leave out the atoms of one kind."""
        return replace(self, parts=tuple(p for p in self.parts if not isinstance(p.atom, kind)))

    def on(self, map_: Map) -> list[Atom]:
        """The atoms on one map."""
        return [part.atom for part in self.parts if part.map is map_]

    def find(self, kind: type[Kind], map_: Map) -> Kind | None:
        """The atom of a kind on a map, if there is one."""
        for atom, its_map in self.parts:
            if its_map is map_ and isinstance(atom, kind):
                return atom
        return None

    def has_only(self, allowed: Collection[tuple[type[Atom], Map | type[Map]]]) -> bool:
        """Whether every part is of an allowed kind, on an allowed map or kind of map."""
        pairs = ((type(atom), m if type(m) is Map else type(m)) for atom, m in self.parts)
        return all(pair in allowed for pair in pairs)

    def restrict(self, allowed: Array) -> tuple["Form", Array]:
        """The form with only the flagged edges, and the index in x of what remains."""
        space, index = self.space.restrict(allowed)
        return self._on_subspace(space, index, None), index

    def within(self, members: Array) -> tuple["Form", Array]:
        """A Laplacian's form on the flagged nodes alone, and the index in x of its edges."""
        space, index = self.space.within(members)
        return self._on_subspace(space, index, members), index

    def _on_subspace(self, space: Space, index: Array, members: Array | None) -> "Form":
        edges = index[: len(space.edges)]
        columns = index
        if self.tail.size:
            columns = np.append(index, self.space.size + np.arange(self.tail.size))
        parts = []
        for atom, map_ in self.parts:
            if map_ is EDGES:
                atom = atom.select(edges)
            elif map_ is DEGREES and members is not None:
                atom = atom.select(members)
            parts.append(Part(atom, map_.on_columns(columns)))
        return replace(
            self,
            space=space,
            cost=self.cost[index],
            parts=tuple(parts),
            remainders=tuple(remainder.select(edges) for remainder in self.remainders),
            whole=None,
        )

    def values(self, x: Array, auxiliaries: Auxiliaries) -> list[float]:
        """The summands of the objective, without any log-det."""
        extended = self.tail.appended(x, auxiliaries)
        values = [self.constant, float(self.cost @ x), float(self.tail_cost @ extended[len(x) :])]
        for atom, map_ in self.parts:
            if not (atom.is_set or isinstance(atom, LogDet)):
                values.append(atom.value(map_.apply(self.space, extended)))
        return values

    def value(self, x: Array, auxiliaries: Auxiliaries | None = None) -> float:
        """One graph's objective. A part of a form keeps the constant of the whole."""
        total = sum(self.values(x, auxiliaries or {}))
        return total if self.log_det is None else total - self.space.log_gdet(x, self.log_det.shift)

    # The parameters of the common atoms, with neutral values where an atom is absent

    @cached_property
    def log_det(self) -> LogDet | None:
        """The log-det of the matrix."""
        return self.find(LogDet, MATRIX)

    @cached_property
    def has_rows(self) -> bool:
        """Whether any atom is on a map that engines do not know by name."""
        return any(type(on_graph(part.map)[0]) is not Map for part in self.parts)

    @cached_property
    def budget(self) -> float:
        """The bound on ``sum_{i != j} |A_ij|``."""
        ball = self.find(L1Ball, EDGES)
        return np.inf if ball is None else 2 * ball.radius

    def scale_into_budgets(self, x: Array) -> None:
        """Scale each graph's edges in place, so that its budget holds exactly."""
        for member, graph in enumerate(self.members):
            weights = graph.space.weights(x[self.space.columns(member)])
            weights *= min(graph.budget / (2 * np.abs(weights).sum() or 1.0), 1.0)

    @property
    def separates(self) -> bool:
        """Whether the graph's components can be solved apart."""
        is_shifted = self.log_det is not None and self.log_det.shift is not None
        return not (self.has_user_terms or self.budget < np.inf or is_shifted)

    def curvature(self, map_: Map) -> float:
        """The weight of the quadratic on a map."""
        atom = self.find(Quadratic, map_)
        return 0.0 if atom is None else float(atom.weight)

    @cached_property
    def edge_bounds(self) -> Box:
        """The bounds on each edge's entry."""
        return self.find(Box, EDGES) or Box(-np.inf, np.inf)

    @cached_property
    def l1(self) -> Array:
        """The lasso's weight on each entry, counting the two triangles apart."""
        atom = self.find(Norm1, EDGES)
        return np.broadcast_to(0.0 if atom is None else atom.weights / 2, len(self.space.edges))

    @cached_property
    def log_degree(self) -> float:
        """The weight of ``-sum(log(degrees))``."""
        atom = self.find(NegativeLog, DEGREES)
        return 0.0 if atom is None else atom.weight

    @cached_property
    def low(self) -> Array:
        """The lower bound on each degree."""
        box = self.find(Box, DEGREES)
        return np.zeros(len(self.space.nodes)) if box is None else np.asarray(box.low)

    @cached_property
    def high(self) -> Array:
        """The upper bound on each degree."""
        box = self.find(Box, DEGREES)
        return np.full(len(self.space.nodes), np.inf) if box is None else np.asarray(box.high)

    @cached_property
    def bounds_degrees(self) -> bool:
        """Whether any degree is constrained."""
        return bool(self.low.any() or np.isfinite(self.high).any())

    @cached_property
    def needs_edges(self) -> Array:
        """Flag the nodes that may not be isolated."""
        on_both_sides = self.space.edges.heads is not None and bool(self.low.any())
        return np.asarray((self.low > 0) | (self.log_degree > 0 or on_both_sides))

    @property
    def stays_connected(self) -> bool:
        """Whether a log-det forbids the graph to split."""
        is_barred = self.log_det is not None and self.log_det.shift is None
        return is_barred and self.space.counts_components

    def weight_scale(self, cost: Array) -> Array:
        """For each cost, the weight that a Laplacian's lone edge would take with free degrees."""
        a = self.curvature(EDGES) + 2 * self.curvature(DEGREES)
        b = (0.0 if self.log_det is None else self.log_det.weight) + 2 * self.log_degree
        if a:  # the positive root of a w^2 + cost w = b
            larger = (np.abs(cost) + np.sqrt(cost**2 + 4 * a * b)) / 2
            scale = np.where(cost <= 0, larger / a, b / np.maximum(larger, TINY))
        else:
            scale = b / np.where(cost > 0, cost, np.inf)
        if not scale.all():
            typical = np.median(scale[scale > 0]) if scale.any() else (self.low.max() or 1.0)
            scale = np.where(scale > 0, scale, typical)
        return np.asarray(np.minimum(scale, self.high.max()) if self.bounds_degrees else scale)

    def offset(self, scale: float = 1.0) -> Array | float:
        """What the log-det adds to the matrix to make it definite, of about this size."""
        if self.log_det is None:
            return 0.0
        if self.log_det.shift is None:
            return self.space.null_space(np.full(len(self.space.nodes), scale))
        F = self.space.edges.on_all_nodes(self.log_det.shift)
        return F @ F.T


@dataclass(frozen=True, eq=False)
class JointForm(Form):
    """A form on a product. `graphs` has each member's own atoms again, on its own space."""

    space: ProductSpace  # type: ignore[assignment]
    graphs: tuple[Form, ...] = ()

    @property
    def members(self) -> tuple[Form, ...]:
        return self.graphs
