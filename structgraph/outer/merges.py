"""The graphs that a search found on pairs of merged components, kept as starts for the next.

Much of a search goes on solving merges that it then rejects. From the two components' own graphs
that takes as long as from nothing, but a fit on similar data tries the same merges.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from structgraph.arrays import Array
from structgraph.spaces import Space
from structgraph.step import Solution


class _Graph(NamedTuple):
    used: Array
    weights: Array
    prices: Array


@dataclass(frozen=True, eq=False)
class Merges:
    """This solve's merges, and those of the solve that it started from."""

    own: dict[tuple[int, bytes], _Graph] = field(default_factory=dict)
    inherited: dict[tuple[int, bytes], _Graph] = field(default_factory=dict)

    def keep(self, space: Space, members: Array, x: Array, prices: Array) -> None:
        """Remember the graph on the flagged nodes."""
        used = np.flatnonzero(x)
        used = used[members[space.edges.head[used]]]
        self.own[space.size, members.tobytes()] = _Graph(used, x[used], prices)

    def recall(self, space: Space, members: Array) -> Solution | None:
        """The last graph on the flagged nodes, if there is one."""
        key = space.size, members.tobytes()
        graph = self.own.get(key) or self.inherited.get(key)
        if graph is None:
            return None
        return Solution(space.embed(graph.used, graph.weights), prices=graph.prices)
