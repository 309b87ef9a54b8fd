"""The canonical form, and what engines and searches ask of it."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from structgraph._util.arrays import Array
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
from structgraph.canonical.maps import DEGREES, EDGES, MATRIX, Map
from structgraph.modeling.spaces import LaplacianSpace, Space

Kind = TypeVar("Kind", bound=Atom)


class Part(NamedTuple):
    """An atom on a linear map of x."""

    atom: Atom
    map: Map


@dataclass(frozen=True, eq=False)
class Form:
    """Minimise ``cost'x + sum(atom(map(x)) for each part)``, up to a constant.

    x holds a matrix of `space`, and then any auxiliary variables. An engine may ignore the
    `remainders`, which are on the edges, or add them all and find a stationary point of the sum.
    In the same way, `whole` may hold the problem with a `Spectral` itself, not its surrogate.
    """

    space: Space
    cost: Array
    parts: tuple[Part, ...] = ()
    remainders: tuple[ConcaveRemainder, ...] = ()
    whole: "Form | None" = None

    def plus(self, parts: Iterable[Part], cost: Array | None = None) -> "Form":
        """Add parts, each merged with any of its kind on the same map, and a linear term."""
        held = list(self.parts)
        for new in parts:
            for position, (atom, map_) in enumerate(held):
                alike = map_ is new.map and type(atom) is type(new.atom)
                if alike and (both := atom.merged(new.atom)) is not None:
                    held[position] = Part(both, map_)
                    break
            else:
                held.append(new)
        return replace(
            self, cost=self.cost if cost is None else self.cost + cost, parts=tuple(held)
        )

    def without(self, kind: type[Atom]) -> "Form":
        """Leave out the atoms of one kind."""
        return replace(self, parts=tuple(p for p in self.parts if not isinstance(p.atom, kind)))

    def on(self, map_: Map) -> list[Atom]:
        """The atoms on one map."""
        return [part.atom for part in self.parts if part.map is map_]

    def find(self, kind: type[Kind], map_: Map) -> Kind | None:
        """The atom of a kind on a map, if there is one."""
        return next((atom for atom in self.on(map_) if isinstance(atom, kind)), None)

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
        if len(self.cost) > self.space.size:
            index = np.r_[index, self.space.size : len(self.cost)]
        kept = {EDGES: edges, DEGREES: members}
        parts = (
            Part(atom if (some := kept.get(m)) is None else atom.select(some), m.on_columns(index))
            for atom, m in self.parts
        )
        remainders = (remainder.select(edges) for remainder in self.remainders)
        return Form(space, self.cost[index], tuple(parts), tuple(remainders))

    def value(self, x: Array) -> float:
        """The objective, up to a constant."""
        total = float(self.cost @ x)
        for atom, map_ in self.parts:
            if atom is self.log_det:
                total -= self.space.log_gdet(x[: self.space.size], atom.shift)
            elif type(atom).value is not Atom.value:
                total += atom.value(map_.apply(self.space, x))
        return total

    # The parameters of the common atoms, with neutral values where an atom is absent

    @property
    def is_laplacian(self) -> bool:
        """Whether x holds a Laplacian's weights."""
        return isinstance(self.space, LaplacianSpace)

    @cached_property
    def log_det(self) -> LogDet | None:
        """The log-det of the matrix."""
        return self.find(LogDet, MATRIX)

    @cached_property
    def has_user_terms(self) -> bool:
        """Whether any atom is on a map that the library does not know by name."""
        return any(type(part.map) is not Map for part in self.parts)

    @cached_property
    def budget(self) -> float:
        """The bound on ``sum_{i != j} |A_ij|``."""
        ball = self.find(L1Ball, EDGES)
        return np.inf if ball is None else 2 * ball.radius

    @property
    def separates(self) -> bool:
        """Whether the graph's components can be solved apart."""
        shifted = self.log_det is not None and self.log_det.shift is not None
        return not (self.has_user_terms or self.budget < np.inf or shifted)

    def curvature(self, map_: Map) -> float:
        """The weight of the quadratic on a map."""
        return 0.0 if (atom := self.find(Quadratic, map_)) is None else float(atom.weight)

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
        return 0.0 if (atom := self.find(NegativeLog, DEGREES)) is None else atom.weight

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
        both_sides = self.space.edges.heads is not None and bool(self.low.any())
        return np.asarray((self.low > 0) | (self.log_degree > 0 or both_sides))

    def weight_scale(self, cost: Array) -> Array:
        """For each cost, the weight that a Laplacian's lone edge would take with free degrees."""
        a = self.curvature(EDGES) + 2 * self.curvature(DEGREES)
        b = bool(self.log_det) + 2 * self.log_degree
        if a:  # the positive root of a w^2 + cost w = b
            larger = (np.abs(cost) + np.sqrt(cost**2 + 4 * a * b)) / 2
            scale = np.where(cost <= 0, larger / a, b / np.maximum(larger, 1e-300))
        else:
            scale = b / np.where(cost > 0, cost, np.inf)
        if not scale.all():
            typical = np.median(scale[scale > 0]) if scale.any() else (self.low.max() or 1.0)
            scale = np.where(scale > 0, scale, typical)
        return np.asarray(np.minimum(scale, self.high.max()) if self.bounds_degrees else scale)

    def offset(self, scale: float = 1.0) -> Array | float:
        """What the log-det adds to the matrix to make it definite, of about this size."""
        edges = self.space.edges
        if not self.is_laplacian or self.log_det is None:
            return 0.0
        if self.log_det.shift is None:
            same = edges.joins_nodes()
            return np.asarray(scale * same / same.sum(axis=1))
        F = edges.on_all_nodes(self.log_det.shift)
        return F @ F.T
