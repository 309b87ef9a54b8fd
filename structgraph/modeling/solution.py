"""What a back end returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Status


@dataclass(frozen=True, eq=False)
class Solution:
    """A point of a space, and how far it can be trusted.

    Attributes
    ----------
    duals
        The multipliers of the degree bounds, positive at an upper bound.
    other_duals
        Further multipliers by name; see `structgraph.canonical.duals`.
    auxiliaries
        The further variables that users' `cvx` have been lowered with.
    memory
        Whatever else the solver that made it can use to start the next solve.
    members
        For several graphs, each one's own part. ``other_duals["coupling"]`` is then the coupling's
        subgradient, with a row for each edge and a column for each graph.
    has_remainders
        Whether the concave penalties were minimised themselves, and not only their tangents.
    """

    x: Array
    status: Status = Status.MAX_ITER
    residual: float = np.inf
    duals: Array | None = None
    memory: Any = None
    has_remainders: bool = False
    other_duals: Mapping[str, Any] = field(default_factory=dict)
    auxiliaries: Array | None = None
    members: tuple["Solution", ...] = ()

    def reordered(self, index: Array, order: Array) -> "Solution":
        """The same point, given where its entries and its nodes come from."""
        duals = None if self.duals is None else self.duals[order]
        others = dict(self.other_duals)  # users' terms see the declared order anyway
        if "matrix" in others:
            others["matrix"] = (
                others["matrix"].reshape(len(order), -1)[np.ix_(order, order)].ravel()
            )
        return replace(self, x=self.x[index], duals=duals, other_duals=others)
