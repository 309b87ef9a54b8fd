"""The product of several graphs' spaces."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from structgraph._util.arrays import Array, Nodes
from structgraph.linalg.edges import Edges
from structgraph.modeling.spaces import Space

TIED = 1e-9  # relative: a solver leaves rounding, at most, between entries that it has tied


@dataclass(frozen=True, eq=False)
class ProductSpace:
    """x holds the x of each member in turn.

    `nodes` has every member's nodes. A member may lack some, and may hold its own in any order.
    """

    nodes: Nodes
    members: tuple[Space, ...]

    @cached_property
    def ends(self) -> Array:
        """Where each member's x begins, and last where they all end."""
        return np.cumsum([0, *(member.size for member in self.members)])

    @property
    def size(self) -> int:
        """The length of x."""
        return int(self.ends[-1])

    @property
    def width(self) -> int:
        """The order of the largest matrix that a solve factors."""
        return max(member.width for member in self.members)

    def columns(self, member: int) -> slice:
        """Where a member's entries stand in x."""
        return slice(int(self.ends[member]), int(self.ends[member + 1]))

    def split(self, x: Array) -> list[Array]:
        """Each member's x."""
        return np.split(x[: self.size], self.ends[1:-1])

    def _paired(self, x: Array) -> list[tuple[Space, Array]]:
        return list(zip(self.members, self.split(x), strict=True))

    def clipped(self, x: Array) -> Array:
        """x with the signs that the domains ask for."""
        return np.concatenate([member.clipped(part) for member, part in self._paired(x)])

    def admits(self, x: Array) -> bool:
        """Whether every member admits its part."""
        return all(member.admits(part) for member, part in self._paired(x))

    def movement(self, before: Array, after: Array) -> float:
        """The largest of the members' relative changes."""
        pairs = zip(self._paired(before), self.split(after), strict=True)
        return max(member.movement(old, new) for (member, old), new in pairs)

    likelihood_movement = movement

    # The edges of all the members, side by side

    @cached_property
    def numbers(self) -> list[Array]:
        """For each member, the position of each of its nodes among `nodes`."""
        position = {node: i for i, node in enumerate(self.nodes)}
        return [np.array([position[node] for node in member.nodes]) for member in self.members]

    @cached_property
    def _keys(self) -> list[Array]:
        p = len(self.nodes)
        return [
            Edges(p, numbers[member.edges.head], numbers[member.edges.tail]).keys()
            for member, numbers in zip(self.members, self.numbers, strict=True)
        ]

    @cached_property
    def _are_alike(self) -> bool:
        first = self._keys[0]
        is_sorted = bool((np.diff(first) > 0).all())
        return is_sorted and all(np.array_equal(keys, first) for keys in self._keys)

    @cached_property
    def union(self) -> Edges:
        """The edges that any member allows."""
        keys = self._keys[0] if self._are_alike else np.unique(np.concatenate(self._keys))
        return Edges.of_keys(len(self.nodes), keys)

    @cached_property
    def rows(self) -> list[Array]:
        """For each member, where each of its edges stands in `union`."""
        if self._are_alike:
            return [np.arange(len(self.union))] * len(self.members)
        return [np.searchsorted(self.union.keys(), keys) for keys in self._keys]

    @cached_property
    def signs(self) -> Array:
        """What makes each member's edges comparable to the first's, as entries of the matrices."""
        signs = np.array([member.off_diagonal_sign for member in self.members])
        return np.asarray(signs * signs[0])

    @cached_property
    def has_pair(self) -> Array:
        """For each edge of the union and each member, whether the member has both of its nodes."""
        has_node = np.zeros((len(self.nodes), len(self.members)), dtype=bool)
        for k, numbers in enumerate(self.numbers):
            has_node[numbers, k] = True
        return np.asarray(has_node[self.union.head] & has_node[self.union.tail])

    def table(self, values: Sequence[Array | float], absent: float = 0.0) -> Array:
        """Put values on each member's edges in a table, with a row for each edge of the union."""
        table = np.full((len(self.union), len(self.members)), absent)
        for k, rows in enumerate(self.rows):
            given = np.asarray(values[k])
            table[rows, k] = given[: len(rows)] if given.ndim else given
        return table

    def entries(self, x: Array) -> Array:
        """The table of the edges' entries, with comparable signs."""
        return np.asarray(self.table(self.split(x)) * self.signs)

    def with_ties(self, x: Array, error: float = 0.0) -> Array:
        """Make the entries equal that differ from one graph to the next by rounding and `error`."""
        x = x.copy()
        columns = self.table_columns()
        entries = self.entries(x)
        for k in range(1, len(self.members)):
            before = entries[:, k - 1]
            is_close = np.abs(entries[:, k] - before) <= error + TIED * np.abs(before)
            is_tied = is_close & (entries[:, k] != 0) & (before != 0)
            entries[is_tied, k] = before[is_tied]
            x[columns[is_tied, k]] = self.signs[k] * before[is_tied]
        return x

    def table_columns(self) -> Array:
        """Where each entry of a table stands in x, or -1 if its member lacks the edge."""
        starts = zip(self.ends, self.rows, strict=False)
        columns = [start + np.arange(len(rows)) for start, rows in starts]
        return self.table(columns, -1).astype(np.intp)


AnySpace = Space | ProductSpace


def member_prefix(space: AnySpace, member: int) -> str:
    """What the names of a member's maps start with."""
    return f"graph {member}: " if len(space.members) > 1 else ""
