"""What the estimators need of problems and results that the public API does not give.

They reach private members only through this module, so that a change there stops here.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor
from structgraph.api.backends import Backend
from structgraph.api.joint import Joint, JointResult
from structgraph.api.problem import Problem, declare
from structgraph.api.result import Result
from structgraph.canonical.canonicalize import canonicalize
from structgraph.modeling.terms import Term
from structgraph.outer.support.components import is_valid_partition
from structgraph.variables.precision import PrecisionSpace

__all__ = ["declare"]

AnyResult: TypeAlias = Result | JointResult

# One problem


def solve(
    problem: Problem,
    backend: str,
    method: str,
    monitor: Monitor,
    start: AnyResult | None = None,
    *,
    canonical: bool = False,
    keep_support: bool = False,
) -> Result:
    """Solve within the monitor's limits, with no warning.

    If `canonical`, the nodes are taken in an order that the data sets. With `keep_support`, the
    discrete constraints keep the choice that the start made.
    """
    solver = Backend(backend, method)
    return problem._solve(solver, monitor, start, canonical=canonical, keep_support=keep_support)


def extended(problem: Problem, terms: Sequence[Term]) -> Problem:
    """The problem with further penalties and constraints."""
    if not terms:
        return problem
    first, *others = problem.objective.terms
    return declare(problem.variable, first, [*others, *problem.constraints, *terms])


def has_choice_of_clusters(problem: Problem, k: int) -> bool:
    """Whether k is above the components that are forced, and below one for each node.

    In a bipartite graph, that is one for each node of the smaller side.
    """
    edges = problem._model.space.edges
    return edges.n_components < k < edges.width


class PartitionCheck:
    """Whether a problem's degrees can be met within the `k` clusters of a partition."""

    def __init__(self, problem: Problem, k: int) -> None:
        self.form = canonicalize(problem._in_full().model)
        self.k = k

    def __call__(self, labels: Array) -> bool:
        return is_valid_partition(self.form, labels, self.k)


# One result


def count_edges(result: Result) -> int:
    """The number of edges."""
    return int(np.count_nonzero(result._space.weights(result._solution.x)))


def edge_ends(result: Result, min_weight: float) -> tuple[Array, Array]:
    """The positions of the sources and of the targets in ``result.edges(min_weight)``."""
    sources, targets, _ = result._edge_list(min_weight)
    return sources, targets


def energies(result: Result, Z: Array) -> Array:
    """``z' A z`` for each row z."""
    return result._space.energies(Z, result._solution.x)


def nullity(result: Result) -> int:
    """The number of eigenvalues that are zero for every matrix that the problem allows."""
    return result._space.nullity


def is_surely_semidefinite(result: Result) -> bool:
    """Whether every matrix that the problem allows is positive semidefinite."""
    return result._space.is_semidefinite


def canonical_order(result: Result) -> Array:
    """The order of the nodes in a `canonical` solve."""
    assert result._order is not None
    return result._order


def compacted(result: Result) -> Result:
    """The same result, in which a precision keeps only the edges that it has."""
    if type(result._space) is not PrecisionSpace:
        return result
    x = result._solution.x
    space, index = result._space.restrict(result._space.weights(x) != 0)
    solution = replace(result._solution, x=x[index], memory=None)
    return replace(result, _space=space, _solution=solution, _proof=None)


class FittedMatrix:
    """A result's matrix A, held on the edges that it has, so that a sparse one stays sparse."""

    def __init__(self, result: Result) -> None:
        space = result._space
        x = result._solution.x
        self._space, index = space.restrict(space.weights(x) != 0)
        self._x = x[index]
        self.nullity = self._space.nullity
        if not space.is_linear:
            self.log_gdet = float(np.linalg.slogdet(result.precision).logabsdet)
        else:
            self.log_gdet = self._space.log_gdet(self._x)

    @property
    def is_definite(self) -> bool:
        """Whether it is positive definite, apart from the levels of a Laplacian's components."""
        return bool(np.isfinite(self.log_gdet))

    def energies(self, Z: Array) -> Array:
        """``z' A z`` for each row z."""
        return self._space.energies(Z, self._x)

    def trace(self, S: Array) -> float:
        """``tr(S A)``."""
        return self._space.trace(S, self._x)


# Several problems


def weighted(problem: Problem, weight: float) -> Problem:
    """The problem with its whole objective multiplied by a weight."""
    return problem._weighted(weight)


def solve_jointly(
    joint: Joint, backend: str, monitor: Monitor, start: AnyResult | None
) -> JointResult:
    """Solve within the monitor's limits, with no warning."""
    return joint._solve(Backend(backend, "auto"), monitor, start)


def edge_table(result: JointResult) -> Array:
    """The entries off the diagonal: a row for each allowed edge, and a column for each graph."""
    return result._space.entries(result._proved.solution.x)


def rows_in_edge_table(joint: Joint, result: JointResult) -> Array:
    """Where each edge that a joint allows stands in the `edge_table` of a less restricted one."""
    return np.searchsorted(result._space.union.keys(), joint._model.space.union.keys())
