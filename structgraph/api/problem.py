"""A declared problem over one graph."""

from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from structgraph._util.errors import InputError, UnsupportedError
from structgraph._util.inputs import check_choice
from structgraph.api.answers import as_start, with_nus_of
from structgraph.api.base import BaseProblem, Solved
from structgraph.api.declaring import declared
from structgraph.api.result import Result
from structgraph.api.steps import Step
from structgraph.modeling.majorize import majorize
from structgraph.modeling.model import Model
from structgraph.modeling.terms import Constraint, Loss, Objective, Summand, Term, weighted
from structgraph.variables.base import Variable
from structgraph.variables.factor_steps import FactorSteps, LowRankBlock, VectorBlock

if TYPE_CHECKING:
    import cvxpy as cp


class Problem(BaseProblem[Result]):
    """A graph learning problem. It is immutable, and holds no solver setting.

    It is literal: it never centres or standardises the data. The estimators do that.

    Parameters
    ----------
    variable
        `Laplacian`, `Bipartite`, `GeneralizedLaplacian`, `Precision`, `LatentPrecision`,
        `FactorPrecision`, `Symmetric`, or one of your own. With ``nodes=``, its `matrix`,
        `weights` and `degrees` are CVXPY expressions.
    objective
        A sum of losses, penalties and convex CVXPY expressions, each with any weight.
    constraints
        Any constraints, built in or CVXPY's.

    Examples
    --------
    >>> import numpy as np, structgraph as sg
    >>> S = np.kron(np.eye(2), np.full((3, 3), 0.5)) + 0.5 * np.eye(6)
    >>> problem = sg.Problem(sg.Laplacian(), sg.Gaussian(S), [sg.Components(2), sg.Degree(1.0)])
    >>> problem.solve().labels.tolist()
    [0, 0, 0, 1, 1, 1]
    """

    def __init__(
        self,
        variable: Variable,
        objective: "Summand | Objective | cp.Expression",
        constraints: Iterable[Any] | Constraint = (),
    ) -> None:
        self._declare(declared(variable, objective, constraints))

    def __repr__(self) -> str:
        names = ", ".join(term.display_name for term in self.constraints)
        summands = " + ".join(term.display_name for term in self.objective.terms)
        return f"Problem({self.variable!r}, {summands}, [{names}]) on {len(self.nodes)} nodes"

    @property
    def _model(self) -> Model:
        """The objective over its weight, on every edge that is allowed."""
        return self._declared.on_every_edge().model.members[0]

    @property
    def variable(self) -> Variable:
        """The variable, bound to the nodes."""
        return self._declared.variables[0]

    @property
    def objective(self) -> Objective:
        """The summands, bound to the nodes."""
        terms = self._declared.model.members[0].terms
        summands = (term for term in terms if not isinstance(term, Constraint))
        return Objective(tuple(weighted(term, self._declared.weight) for term in summands))

    @property
    def constraints(self) -> tuple[Term, ...]:
        """The constraints, bound to the nodes."""
        return tuple(given.bound for given in self._declared.given)

    @property
    def loss(self) -> Loss | None:
        """The term that holds the data. If there are several it is the first, and if none, None."""
        losses = self._declared.model.members[0].losses
        return losses[0] if losses else None

    @property
    def step(self) -> Step:
        """A convex problem as plain arrays, for a solver of your own."""
        if not self.is_convex:
            raise UnsupportedError("The problem is not convex: take convex_step(at).step.")
        return Step.of(self._model)

    def convex_step(self, at: Any, block: str | None = None) -> "Problem":
        """Majorize the non-convex parts at a result or a matrix, to get an ordinary convex problem.

        Discrete constraints and learned sides become a `Support`, concave penalties and `KyFan`
        a weighted `L1`, `StudentT` a `Gaussian` of weighted samples, and `Spectral` a `Nearest`.

        Parameters
        ----------
        at
            Where to majorize.
        block
            For a `FactorPrecision`: ``"low_rank"``, ``"eigenvalues"`` or ``"diagonal"``, which
            are the GFA paper's steps (5), (7) and (9).
        """
        return self._convex_step(at, block, coupled=False)

    def _convex_step(self, at: Any, block: str | None, coupled: bool) -> "Problem":
        model = with_nus_of(self._declared.on_every_edge(), at).model.members[0]
        x = as_start(at, model, "at").x
        convex = majorize(model, x)
        variable = self.variable.in_convex_step()
        if not model.space.is_linear:
            check_choice(block, "For a FactorPrecision, block", FactorSteps.NAMES)
            steps = FactorSteps(convex, x)
            M = model.space.matrix(x)
            if block == "low_rank":
                variable = LowRankBlock()
                convex = steps.low_rank(coupled)
            else:
                variable = VectorBlock(str(block))
                convex = steps.eigenvalues(M) if block == "eigenvalues" else steps.diagonal(M)
        elif block is not None:
            raise InputError("Only a FactorPrecision has blocks: leave block as None.")
        supports = [part for term in model.discrete for part in term.majorize(model.space, x)]
        if variable is not self.variable:  # the CVXPY terms still mean this graph
            vars(variable)["identity"] = self.variable.identity
        return _from_terms(variable, [*convex.terms, *supports], self._declared.weight)

    def to_cvxpy(self) -> tuple["cp.Problem", "cp.Expression"]:
        """A convex problem as a ``cp.Problem``, and its matrix as a CVXPY expression.

        The program is in the data's own units, and its value is the declared objective.
        """
        program, (matrix,) = self._program()
        return program, matrix

    def _weighted(self, weight: float) -> Self:
        """The problem whose loss has this weight, with the other terms in proportion."""
        variable = self.variable.times(weight / self._declared.weight)
        problem = copy(self)
        problem._declare(replace(self._declared, variables=(variable,), weight=weight))
        return problem

    def _result(self, solved: Solved) -> Result:
        return solved.graph(0)


def declare(variable: Variable, loss: Term, terms: Iterable[Term]) -> Problem:
    """Build a problem from a loss, and from penalties and constraints in one list."""
    return _from_terms(variable, [loss, *terms], 1.0)


def _from_terms(variable: Variable, terms: list[Term], weight: float) -> Problem:
    summands = (weighted(term, weight) for term in terms if not isinstance(term, Constraint))
    constraints = [term for term in terms if isinstance(term, Constraint)]
    return Problem(variable, Objective(tuple(summands)), constraints)
