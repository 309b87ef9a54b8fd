"""A program that was written for CVXPY, as a problem over a precision."""

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

import cvxpy as cp
import numpy as np

from structgraph._util import cvxpy_internals as internals
from structgraph._util.arrays import Array
from structgraph._util.cvxpy_internals import Node, Slot, is_constant, is_same, kind
from structgraph._util.errors import InputError, UnsupportedError
from structgraph._util.inputs import has_variance
from structgraph.api.base import BaseProblem, Solved
from structgraph.api.declaration import Declaration
from structgraph.api.declaring import declared
from structgraph.api.result import Result
from structgraph.api.splitting import Weighted, as_linear, is_linear_in, summands
from structgraph.modeling.cvx_terms import CvxPenalty
from structgraph.modeling.domain import Likelihood
from structgraph.modeling.losses import Gaussian
from structgraph.modeling.model import Placed
from structgraph.modeling.statements import (
    Copier,
    constant_value,
    parameters_in,
    present_value,
    shortened,
)
from structgraph.modeling.terms import Objective, Summand
from structgraph.variables.precision import Precision


@dataclass(frozen=True, eq=False)
class Aliases:
    """What stands for the caller's objects in the declared problem.

    Attributes
    ----------
    variable, matrix
        The variable under the log-det, and the precision that takes its place.
    constraints
        Each of the program's constraints with its copy, or with None if the log-det implies it.
    settings
        The likelihood's parameters, each with the number that was put in its place.
    likelihood
        The summands that hold those parameters.
    """

    variable: cp.Variable
    matrix: Slot
    constraints: tuple[tuple[cp.Constraint, cp.Constraint | None], ...] = ()
    settings: tuple[tuple[cp.Parameter, Array], ...] = ()
    likelihood: tuple[cp.Expression, ...] = ()

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self  # the caller's objects are known by identity

    def _replaced(self, node: Node) -> Node:
        if is_same(node, self.variable):
            return self.matrix
        if internals.class_name(node) == "conj" and node.is_real():  # as cp.vdot adds
            return node.args[0]
        numbers = (value for parameter, value in self.settings if is_same(node, parameter))
        number = next(numbers, None)
        return node if number is None else cp.Constant(number)

    def rewritten(self, node: Node) -> Node:
        """A copy of the caller's expression or constraint, in terms of the precision."""
        return internals.rebuilt(node, self._replaced)

    def copy_of(self, constraint: Any) -> cp.Constraint | None:
        """What stands for a constraint. A result that was pickled holds only its like."""
        same = [copy for given, copy in self.constraints if given is constraint]
        same = same or [copy for given, copy in self.constraints if is_same(given, constraint)]
        if not same:
            raise InputError(f"{shortened(constraint)} is not one of the program's constraints.")
        return same[0]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ProgramResult(Result):
    """A `Result` whose `value` and `dual` take the program's own variables and constraints.

    `objective` and `history` have the program's sign. The optimum lies between `lower_bound` and
    `upper_bound`, which are `gap` apart: for a ``Maximize``, the upper one is the proof.
    """

    _aliases: Aliases

    def value(self, expression: Any) -> Any:
        """The value of an expression in the program's variables and parameters."""
        if isinstance(expression, cp.Expression):
            expression = self._aliases.rewritten(expression)
        return super().value(expression)

    def dual(self, constraint: Any) -> Any:
        """The dual of one of the program's constraints, as its ``dual_value`` would be."""
        copy = self._aliases.copy_of(constraint)
        if copy is None:  # the matrix is definite, so its cone exerts no force
            return np.zeros(self.matrix.shape)
        return super().dual(copy)

    def _unsolved(self) -> list[Placed]:
        aliases = self._aliases
        copier = Copier([self._variable.identity])
        found = []
        for summand in aliases.likelihood:
            statement = copier(summand)
            numbers = {id(parameter): value for parameter, value in aliases.settings}
            term = CvxPenalty(statement.with_values(numbers[id(p)] for p in statement.parameters))
            weight = 1 / self._proved.declared.weight
            found.append(Placed(term, weight, self._space, self._space.columns(0), 0))
        return found


def _under_log_det(part: Weighted) -> cp.Expression | None:
    return part.node.args[0] if kind(part.node) == "log_det" else None


def _matrix_variable(parts: list[Weighted], objective: cp.Expression) -> cp.Variable:
    """The one variable whose log-det is a summand."""
    arguments = [_under_log_det(part) for part in parts]
    variables = {id(found): found for found in arguments if isinstance(found, cp.Variable)}
    if len(variables) == 1:
        return variables.popitem()[1]
    if variables:
        names = " and ".join(variable.name() for variable in variables.values())
        raise UnsupportedError(
            f"The objective has the log_det of several variables, {names}. For several graphs, "
            "use sg.Joint."
        )
    for node in internals.walk(objective):
        if kind(node) == "log_det" and not is_constant(node):
            if isinstance(node.args[0], cp.Variable):
                raise UnsupportedError(
                    f"{shortened(node)} lies inside another function. It must be a summand of "
                    "the objective, with any weight."
                )
            raise UnsupportedError(
                f"{shortened(node)} is not the log_det of a variable itself. Give its argument a "
                "symmetric variable of its own, and tie the two with ==."
            )
    raise UnsupportedError(
        f"The objective, {shortened(objective)}, has no log_det of a variable. For other losses, "
        "write the terms in the matrix of sg.Symmetric(nodes=p), and give them to sg.Problem."
    )


def _check_variable(variable: cp.Variable) -> None:
    name = variable.name()
    if attribute := internals.unsupported_attribute(variable, internals.NOT_OF_A_PRECISION):
        raise UnsupportedError(
            f"The variable {name} under log_det has the attribute {attribute!r}. It must be a "
            "real symmetric matrix, with any further structure given as constraints."
        )
    if variable.size == 1:
        raise UnsupportedError(f"The variable {name} under log_det needs at least 2 rows.")
    if not variable.is_symmetric():
        raise UnsupportedError(
            f"The variable {name} under log_det is not symmetric. Declare it with symmetric=True "
            "or PSD=True."
        )


def _is_implied(constraint: cp.Constraint, variable: cp.Variable) -> bool:
    """Whether it is ``variable >> 0``, which would only keep the lasso's engines away."""
    if internals.class_name(constraint) != "PSD" or parameters_in(constraint):
        return False
    (side,) = constraint.args
    parts = side.args if kind(side) == "add" else [side]
    others = [part for part in parts if part is not variable]
    are_zero = all(is_constant(part) and not constant_value(part).any() for part in others)
    return len(others) == len(parts) - 1 and are_zero


def _product(part: Weighted) -> cp.Expression:
    """A summand as one expression. A factor that holds no parameter becomes a plain number."""
    if parameters_in(part.factor):
        return cp.multiply(part.factor, part.node)
    number = constant_value(part.factor).item()
    return part.node if number == 1 else number * part.node


class _Reading(NamedTuple):
    """The declaration at some values of the likelihood's parameters."""

    declared: Declaration
    aliases: Aliases


class Program(BaseProblem[ProgramResult]):
    """What `from_cvxpy` returns. It has a `Problem`'s `solve`, `explain` and `evaluate`."""

    _precision: Precision
    _aliases: Aliases
    _sign: float
    _log_det_weights: list[cp.Expression]
    _linear: list[Weighted]
    _others: list[cp.Expression]
    _constraints: list[cp.Constraint]
    _parameters: list[cp.Parameter]  # of the likelihood; the other terms keep their own
    _reading: _Reading | None

    def __init__(self, program: cp.Problem, nodes: Any = None) -> None:
        if not isinstance(program, cp.Problem):
            raise InputError(f"Expected a cp.Problem, not {type(program).__name__}.")
        objective = program.objective.expr
        sign = -1.0 if isinstance(program.objective, cp.Maximize) else 1.0
        parts = list(summands(objective, cp.Constant(sign)))
        variable = _matrix_variable(parts, objective)
        _check_variable(variable)
        for node in objective, *program.constraints:
            Copier([])(node)  # it refuses by name what no term may hold
        precision = Precision(nodes=variable.shape[0] if nodes is None else nodes)
        if precision.n_nodes != variable.shape[0]:
            raise InputError(
                f"There are {precision.n_nodes} nodes, but {variable.name()} has "
                f"{variable.shape[0]} rows."
            )
        # Messages then use the caller's name, and CVXPY's rules still know any sign.
        known = [*precision.matrix.known, *internals.known_properties(variable)]
        matrix = Slot(precision.matrix.key, variable.shape, variable.name(), known)
        vars(self).update(_precision=precision, _sign=sign, _reading=None, _last=[])
        self._take_constraints(Aliases(variable, matrix), program.constraints)
        self._take_summands(parts)
        if all(parameter.value is not None for parameter in self._parameters):
            self._read()

    def _take_constraints(self, aliases: Aliases, given: list[cp.Constraint]) -> None:
        pairs = []
        for constraint in *given, *aliases.variable.domain:
            is_implied = _is_implied(constraint, aliases.variable)
            pairs.append((constraint, None if is_implied else aliases.rewritten(constraint)))
        vars(self)["_aliases"] = replace(aliases, constraints=tuple(pairs))
        vars(self)["_constraints"] = [copy for _, copy in pairs if copy is not None]

    def _take_summands(self, parts: list[Weighted]) -> None:
        weights = []
        linear = []
        others = []
        for part in parts:
            copy = Weighted(part.factor, self._aliases.rewritten(part.node))
            if _under_log_det(part) is self._aliases.variable:
                weights.append(-part.factor)
            elif is_linear_in(copy.node, self._aliases.matrix):
                linear.append(copy)
            else:
                others.append(_product(copy))
        vars(self).update(_log_det_weights=weights, _linear=linear, _others=others)
        log_dets = [cp.multiply(-weight, cp.log_det(self._aliases.matrix)) for weight in weights]
        likelihood = tuple(filter(parameters_in, [*log_dets, *map(_product, linear)]))
        vars(self)["_aliases"] = replace(self._aliases, likelihood=likelihood)
        vars(self)["_parameters"] = parameters_in(*likelihood)

    def __repr__(self) -> str:
        sense = "Minimize" if self._sign > 0 else "Maximize"
        variable = self._aliases.variable
        return f"Program({sense}, with log_det({variable.name()})) on {variable.shape[0]} nodes"

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self  # it is immutable, and CVXPY's deep copy confuses nodes with equal ids

    def _log_det_weight(self, aliases: Aliases) -> float:
        weight = sum(constant_value(aliases.rewritten(w)).item() for w in self._log_det_weights)
        if not (np.isreal(weight) and 0 < weight < np.inf):
            sign = "negative in a Minimize" if self._sign > 0 else "positive in a Maximize"
            raise UnsupportedError(
                f"The weight of log_det({aliases.variable.name()}) is {0 - self._sign * weight:g}, "
                f"but it must be {sign}."
            )
        return float(weight)

    def _likelihood(self, aliases: Aliases) -> tuple[Summand, list[cp.Expression]]:
        """The loss that holds the log-det, and the linear summands that it does not hold."""
        weight = self._log_det_weight(aliases)
        written = [aliases.rewritten(_product(part)) for part in self._linear]
        S = np.zeros(aliases.matrix.shape)
        left = []
        for node in written:
            linear = as_linear(node, aliases.matrix) if internals.is_linear(node) else None
            if linear is None:
                left.append(node)
                continue
            S += linear.slopes / weight
            if linear.offset:
                left.append(cp.Constant(linear.offset))
        if not has_variance(S).all():  # it is no covariance, so it says nothing of the units
            return Likelihood().scaled(weight), written
        return Gaussian(S).scaled(weight), left

    def _declaration(self, aliases: Aliases) -> Declaration:
        loss, left = self._likelihood(aliases)
        terms = [*left, *self._others]
        written = [*terms, *self._constraints]
        if not all(map(is_constant, written)) and not any(map(internals.slots, written)):
            terms.append(0 * aliases.matrix[0, 0])  # a problem refuses terms that all ignore it
        found = declared(self._precision, Objective((loss, *terms)), self._constraints)
        return replace(found, sign=self._sign)

    def _read(self) -> _Reading:
        """The declaration, which is made again whenever a parameter of the likelihood changes."""
        values = [present_value(parameter) for parameter in self._parameters]
        reading = self._reading
        if reading is not None:
            before = [value for _, value in reading.aliases.settings]
            if all(map(np.array_equal, values, before)):
                return reading
        settings = tuple(zip(self._parameters, values, strict=True))
        aliases = replace(self._aliases, settings=settings)
        reading = _Reading(self._declaration(aliases), aliases)
        vars(self)["_reading"] = reading
        return reading

    @property
    def _declared(self) -> Declaration:  # type: ignore[override]
        return self._read().declared

    def _result(self, solved: Solved) -> ProgramResult:
        graph = solved.graph(0)
        values = {field.name: getattr(graph, field.name) for field in fields(graph) if field.init}
        return ProgramResult(**values, _aliases=self._read().aliases)


def from_cvxpy(program: cp.Problem, *, nodes: Any = None) -> Program:
    """Take a CVXPY program whose objective has the ``log_det`` of one symmetric variable.

    That variable becomes a `Precision`, and the log-det with the linear summands a `Gaussian`. The
    other terms, variables and parameters are taken as a `Problem` takes them. Nothing is written to
    the program, so read the answer with the result's `value` and `dual`.

    Parameters
    ----------
    program
        A ``cp.Problem``. Its parameters are read at each solve.
    nodes
        Names for the variable's rows.

    Raises
    ------
    UnsupportedError
        With the name of whatever cannot be taken.

    Examples
    --------
    >>> import cvxpy as cp, numpy as np, structgraph as sg
    >>> X = cp.Variable((2, 2), PSD=True)
    >>> program = cp.Problem(cp.Maximize(cp.log_det(X) - cp.trace(np.diag([2.0, 4.0]) @ X)))
    >>> fit = sg.from_cvxpy(program).solve()
    >>> round(fit.objective, 3), fit.value(X).round(3).tolist()
    (-4.079, [[0.5, 0.0], [0.0, 0.25]])
    """
    return Program(program, nodes)
