"""What a joint solve returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from structgraph._util.arrays import Array, Nodes
from structgraph._util.driver import Monitor, Status
from structgraph._util.errors import UnsupportedError
from structgraph._util.inputs import check_number, positions
from structgraph.api.problem import Problem
from structgraph.api.result import Result
from structgraph.modeling.joint import JointModel
from structgraph.modeling.solution import Solution
from structgraph.outer.structure import Fit

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class JointResult(Sequence[Result]):
    """A sequence of results, one for each problem of a `Joint`.

    Each result has its own problem's `objective`, and the `status` and the `gap` of the whole.

    Attributes
    ----------
    status, residual, n_iter
        As for a `Result`.
    objective
        The sum of the problems' objectives and the coupling.
    """

    status: Status
    objective: float
    residual: float
    n_iter: int
    _results: tuple[Result, ...]
    _model: JointModel
    _solution: Solution

    def __getitem__(self, index: Any) -> Any:
        return self._results[index]

    def __len__(self) -> int:
        return len(self._results)

    def __repr__(self) -> str:
        return (
            f"JointResult({len(self)} graphs, status={self.status}, nodes={len(self.nodes)}, "
            f"objective={self.objective:.8g}, residual={self.residual:.1e}, n_iter={self.n_iter})"
        )

    @property
    def nodes(self) -> Nodes:
        """The node names, in the first problem's order."""
        return self._model.nodes

    @property
    def gap(self) -> float:
        """A proven bound on `objective` less the optimum, computed when it is first read.

        If a problem is not convex, it is that of the convex step at this result, on its supports.
        """
        return self._results[0].gap

    def value(self, expression: Any) -> Any:
        """A CVXPY expression's value: in the graphs, and in the coupling's auxiliary variables."""
        from structgraph.modeling.cvx_terms import value_at

        graphs, A = (
            [fit._variable for fit in self],
            self._model.space.view("matrix", self._solution.x),
        )
        return value_at(expression, graphs, self._model.terms, A)

    def changes(
        self, min_change: float = 0.0, names: Sequence[Any] | None = None
    ) -> "pd.DataFrame":
        """The edges that differ from one graph to the next, with the largest changes first.

        The columns are source, target, before, after, weight_before, weight_after and change.
        `before` and `after` are the two graphs' positions, or their entries in `names`. A weight
        is the edge's weight, or a precision's partial correlation. An edge is listed if its entry
        in the matrix differs, and its weight by at least `min_change`.
        """
        import pandas as pd

        check_number(min_change, "min_change")
        space, union = self._model.space, self._model.space.union
        xs = space.split(self._solution.x)
        entries = space.table(xs)
        weights = space.table(
            [own.edge_weights(x) for own, x in zip(space.members, xs, strict=True)]
        )
        # A solver leaves rounding, at most, between entries that the coupling has tied.
        differs = np.abs(np.diff(entries)) > 1e-9 * np.abs(entries[:, 1:])
        edge, k = np.nonzero(differs & (np.abs(np.diff(weights)) >= min_change))
        order = np.argsort(-np.abs(weights[edge, k + 1] - weights[edge, k]), kind="stable")
        edge, k = edge[order], k[order]
        nodes = pd.Index(self.nodes, tupleize_cols=False)
        graphs = pd.Index(list(range(len(self)) if names is None else names), tupleize_cols=False)
        ends = {"source": nodes[union.head[edge]], "target": nodes[union.tail[edge]]}
        table = pd.DataFrame(ends | {"before": graphs[k], "after": graphs[k + 1]})
        before, after = weights[edge, k], weights[edge, k + 1]
        return table.assign(weight_before=before, weight_after=after, change=after - before)

    def plot(self, **options: Any) -> Any:
        """Draw the graphs on one layout, and return the axes. See `structgraph.plot.graphs`."""
        from structgraph import plot

        return plot.graphs(self, **options)


def _no_dual(*_: Any) -> Any:
    raise UnsupportedError("The results of a Joint have no duals.")


class _Once:
    """A gap that all the results share."""

    def __init__(self, prove: Callable[[], float]) -> None:
        self.prove = prove

    @cached_property
    def gap(self) -> float:
        return self.prove()

    def __call__(self, *_: Any) -> float:
        return self.gap


def joint_result(
    problems: Sequence[Problem],
    model: JointModel,
    solution: Solution,
    monitor: Monitor,
    began: float,
    prove: Callable[[], float],
) -> JointResult:
    """Give each member's solution back to its problem, with the nodes as they were declared."""
    record: Array = np.array(monitor.history).reshape(-1, 3)
    record[:, 0] = np.nan  # it is the whole objective, not a member's
    status, shared, results = solution.status, _Once(prove), []
    if status is Status.OPTIMAL and not all(problem.is_convex for problem in problems):
        status = Status.CONVERGED
    for problem, member, own in zip(problems, model.members, solution.members, strict=True):
        own = replace(own, status=status, residual=solution.residual, memory=None)
        if member.space.nodes != problem.nodes:
            back = positions(member.space.nodes, problem.nodes, "The nodes")
            member, index = member.reordered(back)
            own = own.reordered(index, back)
        result = problem._result(Fit(member, own), record, None, began)
        results.append(replace(result, _prove=shared, _dual=_no_dual))
    status = next((result.status for result in results if not result.status.solved), status)
    objective = sum(result.objective for result in results) + model.ties(solution.x)
    return JointResult(
        status, objective, solution.residual, len(record), tuple(results), model, solution
    )
