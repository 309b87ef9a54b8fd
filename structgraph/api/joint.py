"""Several declared problems, as one problem on the product of their spaces."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from structgraph._util import inputs
from structgraph._util.arrays import Nodes
from structgraph._util.errors import InputError
from structgraph._util.inputs import check_number
from structgraph.api.answers import one_for_each
from structgraph.api.base import BaseProblem, Solved
from structgraph.api.declaration import Declaration
from structgraph.api.declaring import as_terms
from structgraph.api.problem import Problem
from structgraph.api.result import BaseResult, Result
from structgraph.modeling.couplings import Coupling
from structgraph.modeling.model import JointModel
from structgraph.modeling.product import ProductSpace
from structgraph.modeling.terms import Objective, Term, is_cvxpy

if TYPE_CHECKING:
    import cvxpy as cp
    import pandas as pd

MAX_ENTRIES = inputs.MAX_NODES**2 // 4  # of the graphs' possible edges together


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class JointResult(BaseResult, Sequence[Result]):
    """A sequence of results, one for each problem of a `Joint`.

    Its `objective` is the sum of the problems' and the coupling. Each result has its own problem's
    `objective`, and the `status` and the gaps of the whole.
    """

    _results: tuple[Result, ...]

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
    def _space(self) -> ProductSpace:
        space = self._proved.fitted.space
        assert isinstance(space, ProductSpace)
        return space

    @property
    def nodes(self) -> Nodes:
        """Every problem's nodes, in the order in which they first appear."""
        return self._space.nodes

    def _for_each_graph(self, dA: Any) -> list[Any]:
        is_list = isinstance(dA, list | tuple) or getattr(dA, "ndim", 0) == 3
        if not is_list or len(dA) != len(self):
            raise InputError(f"dA must be a list of {len(self)} matrices, one for each graph.")
        return list(dA)

    def changes(
        self, min_change: float = 0.0, names: Sequence[Any] | None = None
    ) -> "pd.DataFrame":
        """The edges that differ from one graph to the next, with the largest changes first.

        The columns are source, target, before, after, weight_before, weight_after and change.
        `before` and `after` are the two graphs' positions, or their entries in `names`. A weight
        is the edge's weight, or a precision's partial correlation. An edge is listed if both
        graphs have its nodes, its entry in the matrix differs, and so does its weight by at least
        `min_change`.
        """
        import pandas as pd

        check_number(min_change, "min_change")
        space = self._space
        entries = space.entries(space.with_ties(self._proved.solution.x))
        weights = space.table([fit._space.edge_weights(fit._solution.x) for fit in self])
        differs = np.diff(entries) != 0
        differs &= space.has_pair[:, 1:] & space.has_pair[:, :-1]
        edge, k = np.nonzero(differs & (np.abs(np.diff(weights)) >= min_change))
        order = np.argsort(-np.abs(weights[edge, k + 1] - weights[edge, k]), kind="stable")
        edge = edge[order]
        k = k[order]
        nodes = pd.Index(self.nodes, tupleize_cols=False)
        graphs = pd.Index(list(range(len(self)) if names is None else names), tupleize_cols=False)
        return pd.DataFrame(
            {
                "source": nodes[space.union.head[edge]],
                "target": nodes[space.union.tail[edge]],
                "before": graphs[k],
                "after": graphs[k + 1],
                "weight_before": weights[edge, k],
                "weight_after": weights[edge, k + 1],
                "change": weights[edge, k + 1] - weights[edge, k],
            }
        )

    def plot(self, **options: Any) -> Any:
        """Draw the graphs on one layout, and return the axes. See `structgraph.plot.graphs`."""
        from structgraph import plot

        return plot.graphs(self, **options)


def _checked_problems(problems: object) -> tuple[Problem, ...]:
    given = tuple(problems) if isinstance(problems, Iterable) else ()
    if len(given) < 2 or not all(isinstance(problem, Problem) for problem in given):
        raise InputError("A Joint needs a list of at least two Problems.")
    return given


def _ties(problems: Sequence[Problem], coupling: object, constraints: object) -> list[Term]:
    """The couplings, and the terms in plain CVXPY that lie between the graphs."""
    summands = [] if coupling is None else [coupling]
    if isinstance(coupling, Objective):
        summands = list(coupling.terms)
    if not all(isinstance(part, Coupling) or is_cvxpy(part, "Expression") for part in summands):
        raise InputError(
            f"The coupling is like sg.Fused(0.1), or a CVXPY expression, not {coupling!r}."
        )
    kinds = [type(part) for part in summands if isinstance(part, Coupling)]
    if len(set(kinds)) < len(kinds):
        raise InputError("A Joint takes each of Fused and Group once: add up their weights.")
    sets = list(constraints) if isinstance(constraints, Iterable) else [constraints]
    if not all(is_cvxpy(part, "Constraint") for part in sets):
        raise InputError(
            "A Joint's constraints are CVXPY's, over the problems' variables. Give a built-in "
            "constraint to each Problem."
        )
    return as_terms([problem.variable for problem in problems], [*summands, *sets])


def _check_nodes(problems: Sequence[Problem], ties: Sequence[Term]) -> None:
    """Refuse the ways in which a tie would quietly compare the wrong edges, or none."""
    if any(isinstance(tie, Coupling) for tie in ties):
        for k, problem in enumerate(problems):
            others = {node for other in (*problems[:k], *problems[k + 1 :]) for node in other.nodes}
            if len(others.intersection(problem.nodes)) < 2:
                raise InputError(
                    f"Problem {k} shares no pair of nodes with the others, so the coupling has "
                    f"nothing to tie. Its labels, {inputs.listing(problem.nodes)}, must match."
                )
    if any(tie.cvx_statements for tie in ties):
        orders = {problem.nodes for problem in problems}
        if len({frozenset(nodes) for nodes in orders}) < len(orders):
            raise InputError(
                "CVXPY terms compare the graphs by position, but the problems hold their nodes in "
                "different orders. Give every variable the same list of names as nodes=."
            )


class Joint(BaseProblem[JointResult]):
    """Several problems, whose objectives are summed with a coupling.

    Each problem keeps its own variable, losses, penalties and constraints, and the graphs may be
    of different kinds and sizes. Nodes are matched by name, and each result keeps its problem's
    order. To weigh a problem, multiply its objective by a number. A `StudentT` with ``nu="auto"``
    takes the nu of its own problem's separate fit.

    Parameters
    ----------
    problems
        Two or more.
    coupling
        `Fused`, `Group`, a convex CVXPY expression in the problems' variables, or a sum of those.
    constraints
        CVXPY constraints in the problems' variables.

    Examples
    --------
    >>> import structgraph as sg
    >>> losses = [sg.Gaussian([[1.0, r], [r, 1.0]]) for r in (0.3, 0.32, 0.7)]
    >>> problems = [sg.Problem(sg.Precision(), loss) for loss in losses]
    >>> fits = sg.Joint(problems, sg.Fused(0.1)).solve()
    >>> [round(float(fit.precision[0, 1]), 3) for fit in fits]
    [-0.414, -0.414, -0.937]
    """

    problems: tuple[Problem, ...]

    def __init__(
        self, problems: Iterable[Problem], coupling: Any = None, constraints: Any = ()
    ) -> None:
        given = _checked_problems(problems)
        ties = _ties(given, coupling, constraints)
        _check_nodes(given, ties)
        self._tie(given, ties)

    def _tie(self, problems: tuple[Problem, ...], ties: Sequence[Term]) -> None:
        graphs = tuple(problem._model for problem in problems)
        count = sum(len(graph.space.edges) for graph in graphs)
        if count > MAX_ENTRIES:
            raise InputError(
                f"These {len(graphs)} graphs have {count:,} possible edges in all, and the limit "
                f"is {MAX_ENTRIES:,}. Use fewer graphs or nodes, or give each a Support."
            )
        nodes = tuple(dict.fromkeys(node for problem in problems for node in problem.nodes))
        weights = np.array([problem._declared.weight for problem in problems])
        given = tuple(
            constraint._replace(member=k)
            for k, problem in enumerate(problems)
            for constraint in problem._declared.given
        )
        variables = tuple(problem.variable for problem in problems)
        model = JointModel(nodes, graphs, weights, tuple(ties))
        self._declare(Declaration(variables, model, 1.0, given))
        vars(self)["problems"] = problems

    @property
    def _model(self) -> JointModel:
        model = self._declared.model
        assert isinstance(model, JointModel)
        return model

    def __repr__(self) -> str:
        ties = "".join(f", {tie!r}" for tie in self._model.ties)
        return f"Joint({len(self.problems)} problems{ties}) on {len(self.nodes)} nodes"

    def convex_step(self, at: Any) -> "Joint":
        """Each problem's `convex_step` at its own answer, under the same ties.

        For a `FactorPrecision` that is the step over M.
        """
        steps = []
        for problem, answer in zip(
            self.problems, one_for_each(at, len(self.problems)), strict=True
        ):
            block = None if problem.variable.space_type.is_linear else "low_rank"
            steps.append(problem._convex_step(answer, block, coupled=True))
        joint = object.__new__(Joint)
        joint._tie(tuple(steps), self._model.ties)
        return joint

    def to_cvxpy(self) -> tuple["cp.Problem", list["cp.Expression"]]:
        """A convex joint problem as a ``cp.Problem``, and each graph's matrix as an expression.

        The program is in the data's own units, and its value is the declared objective.
        """
        return self._program()

    def _result(self, solved: Solved) -> JointResult:
        results = tuple(solved.graph(k) for k in range(len(self.problems)))
        return JointResult(**solved.fields(None), _results=results)
