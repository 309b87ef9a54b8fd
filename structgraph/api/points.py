"""Read a result or a matrix as a point of a problem's space."""

from dataclasses import replace
from typing import Any

import numpy as np

from structgraph._util import inputs
from structgraph._util.errors import InputError
from structgraph.api.result import Result
from structgraph.modeling.solution import Solution
from structgraph.modeling.spaces import FactorSpace, LaplacianSpace, Space


def _same_edges(first: Space, second: Space) -> bool:
    a, b = first.edges, second.edges
    return np.array_equal(a.head, b.head) and np.array_equal(a.tail, b.tail)


def as_point(given: Any, space: Space, what: str) -> Solution:
    """Align a result or a matrix to a space by node name. Edges that it forbids are dropped."""
    if not isinstance(given, Result):
        if isinstance(space, FactorSpace):
            raise InputError(f"{what} must be a Result: a matrix does not tell M from Psi.")
        x = space.vector(inputs.aligned_matrix(given, space.nodes, what))
        return Solution(np.maximum(x, 0.0) if isinstance(space, LaplacianSpace) else x)
    source, solution = given._space, given._solution
    if type(source) is not type(space):
        raise InputError(f"{what} is a result for {given._variable!r}, another kind of matrix.")
    if source.nodes == space.nodes:
        if _same_edges(source, space):
            same_rank = getattr(source, "rank", 0) == getattr(space, "rank", 0)
            return solution if same_rank else replace(solution, memory=None)
        return Solution(space.transfer(source, solution.x), duals=solution.duals)
    source, index = source.reordered(inputs.positions(source.nodes, space.nodes, what))
    return Solution(space.transfer(source, solution.x[index]))
