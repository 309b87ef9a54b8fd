"""What a back end returns."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Status
from structgraph._util.errors import UnboundedError
from structgraph.linalg.edges import Edges

DualsByName = Mapping[Any, Any]


def usable_dual(duals: DualsByName, name: str, length: int) -> Array | None:
    """The dual of a name, unless there is none that could be this problem's."""
    dual = np.array(duals.get(name, ()), dtype=float)
    return dual if dual.shape == (length,) and np.isfinite(dual).all() else None


class Cleared(NamedTuple):
    """No pair outside `edges` gains by being an edge, at prices of the nodes from `floors` up.

    That is a fact about some signals with their weights, whatever the other terms are.
    """

    edges: Edges
    signals: tuple[tuple[Array, float], ...]
    floors: Array

    def is_about(self, edges: Edges, signals: tuple[tuple[Array, float], ...]) -> bool:
        """Whether it was found for these very edges and signals."""
        mine, theirs = ([(id(X), weight) for X, weight in own] for own in (self.signals, signals))
        return edges is self.edges and mine == theirs


@dataclass(frozen=True, eq=False)
class Solution:
    """A point of a space, and how far it can be trusted.

    Attributes
    ----------
    duals
        The multiplier of each atom, under the name of its map. That of ``"degrees"`` belongs to
        the bounds, and is positive at an upper one. An engine may leave out those that follow from
        the point: a smooth atom's, and those on single entries. `canonical.duals` fills them in.
    memory
        Whatever else the solver that made it can use to start the next solve.
    auxiliaries
        The variables beside the graph: the caller's own, and those of the canonical form.
    has_remainders
        Whether the concave penalties were minimised themselves, and not only their tangents.
    cleared
        What the screening of a smooth graph has found, which spares its proof another pass.
    """

    x: Array
    status: Status = Status.MAX_ITER
    residual: float = np.inf
    duals: DualsByName = field(default_factory=dict)
    memory: Any = None
    auxiliaries: Mapping[Hashable, Array] = field(default_factory=dict)
    has_remainders: bool = False
    cleared: Cleared | None = None

    def degree_duals(self, n_nodes: int) -> Array:
        """The multipliers of the bounds on the degrees, which are zero if there are none."""
        return np.asarray(self.duals["degrees"]) if "degrees" in self.duals else np.zeros(n_nodes)

    def reordered(self, index: Array, order: Array, prefix: str = "") -> "Solution":
        """The same point, given where its entries and its nodes come from.

        In a product, `order` is that of the member whose maps' names start with `prefix`. Users'
        terms see the declared order anyway.
        """
        duals = dict(self.duals)
        if (name := f"{prefix}degrees") in duals:
            duals[name] = duals[name][order]
        for name in f"{prefix}matrix", f"{prefix}low_rank":
            if name in duals:
                square = duals[name].reshape(len(order), -1)
                duals[name] = square[np.ix_(order, order)].ravel()
        return replace(self, x=self.x[index], duals=duals)


class RunawayError(UnboundedError):
    """An iterate has gone `far` beyond any size that the data suggests.

    The declared terms must bear out that the objective has fallen there. If they do not, the solver
    has only lost its way, and `best` is its answer.
    """

    def __init__(self, far: Solution, best: Solution) -> None:
        super().__init__()
        self.far = far
        self.best = best
