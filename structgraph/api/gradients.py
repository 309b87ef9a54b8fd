"""The gradient of a scalar of a solution, in everything that its problem holds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from structgraph._util import inputs
from structgraph._util.arrays import Array, symmetrise
from structgraph._util.errors import InputError, UnsupportedError
from structgraph._util.floats import TINY
from structgraph._util.threads import threads_for
from structgraph.api.bounds import closer_solutions
from structgraph.api.duals import duals_of, in_declared_shapes
from structgraph.derivatives.data import Rule, rules_of
from structgraph.derivatives.linearisation import Linearisation, Side
from structgraph.modeling.model import BaseModel, Placed
from structgraph.modeling.solution import Solution
from structgraph.modeling.spaces import Space
from structgraph.modeling.terms import is_cvxpy

if TYPE_CHECKING:
    from structgraph.derivatives.parameters import Use

NEARLY_SOLVED = 1e-4  # past this error, an answer does not tell where the solution's kinks are
AGREEMENT = 1e-3  # relative: what two sides may differ by, for the errors of the answer
CLOSE_AGREEMENT = 1e-4  # past this, a closer answer is worth its solve
FULLY_HELD = 0.1  # a move of x below this, for a cost of unit size, is judged absolutely
NO_DERIVATIVE = (
    "The solution has no derivative here. Either it is not unique, or all but so, or it lies where "
    "an edge, a factor or a constraint is about to come or go. Change the data or the weights a "
    "little."
)


def check_convex(model: BaseModel) -> None:
    """Refuse a problem that is not convex, and name the cause."""
    if model.is_convex:
        return
    names = [term.display_name for term in (*model.majorized, *model.discrete)]
    raise UnsupportedError(
        f"{names[0] if names else 'FactorPrecision'} is not convex, and only a convex problem has "
        "gradients. Those of problem.convex_step(at=result) hold its surrogates fixed."
    )


def cost_of(space: Space, dA: Any) -> Array:
    """The g for which ``g'x`` is the sum of dA times the matrix, entry by entry."""
    if sparse.issparse(dA) and dA.shape == space.shape("matrix") and space.is_on_edges:
        matrix = sparse.csr_array(dA, dtype=float)
        if not np.isfinite(matrix.data).all():
            raise InputError("dA holds NaN or infinity.")
        return space.trace_cost(matrix.diagonal(), space.edges.entries(matrix + matrix.T) / 2)
    values, names = inputs.as_table(dA.toarray() if sparse.issparse(dA) else dA, "dA")
    if values.shape != space.shape("matrix"):
        raise InputError(f"dA has shape {values.shape}, not the matrix's {space.shape('matrix')}.")
    inputs.check_finite(values, names, "dA")
    if hasattr(dA, "columns"):
        columns = inputs.positions(names, space.nodes, "dA")
        has_index = hasattr(dA, "iloc") and set(dA.index) == set(names)
        rows = inputs.positions(dA.index, space.nodes, "dA") if has_index else columns
        values = values[np.ix_(rows, columns)]
    return space.matrix_cost(symmetrise(values))


@dataclass(frozen=True)
class _Solved:
    """The solutions of the linear system on each side, for the cost over `size`."""

    at: Linearisation
    sides: list[Side]
    size: float

    @property
    def disagreement(self) -> float:
        """How far the sides differ in the graphs' entries. Those may be held, and so be zero."""
        entries = slice(0, self.at.model.space.size)
        moves = [(side.tangent.x / self.at.point.sizes)[entries] for side in self.sides]
        return _disagreement(moves, FULLY_HELD)


def _disagreement(by_side: list[Array], floor: float) -> float:
    first, last = by_side[0], by_side[-1]
    return float(np.linalg.norm(first - last) / (np.linalg.norm(first) + floor + TINY))


def _solved_at(at: Linearisation, cost: Array) -> _Solved | None:
    """None if the system has no solution, or if its sides are sure to differ."""
    if at.is_definite and at.is_near_a_kink:
        return None
    g = np.append(cost, np.zeros(at.expansion.tail.size))
    size = at.size_of(g)
    sides = []
    for is_second in (False,) if at.is_definite else (False, True):
        side = at.side(g / (size or 1.0), is_second)
        if side is None:
            return None
        sides.append(side)
    return _Solved(at, sides, size)


def _solved(
    model: BaseModel, answers: Iterator[Solution], cost: Array, keeps_bounds: bool
) -> _Solved:
    """Solve the linear system at ever closer answers, until its sides leave no doubt."""
    found: list[_Solved | None] = []
    for answer in answers:
        at = Linearisation(model, answer, keeps_bounds)
        if at.error <= NEARLY_SOLVED:
            found.append(solved := _solved_at(at, cost))
            if solved is not None and solved.disagreement <= CLOSE_AGREEMENT:
                return solved
    if not found:
        raise UnsupportedError("The problem could not be solved closely enough to differentiate.")
    best = min(filter(None, found), key=lambda solved: solved.disagreement, default=None)
    if best is None or not best.disagreement <= AGREEMENT:
        raise UnsupportedError(NO_DERIVATIVE)
    return best


class Gradients(Mapping[Any, Any]):
    """What `vjp` returns. Each gradient is computed when it is read.

    The keys are the problem's ``cp.Parameter`` objects, and those of these names that apply. If
    several terms have a name, its value is a list, in the order in which they were declared.

    - ``"S"``: the covariance of a `Gaussian`.
    - ``"X"``: the samples of `Gaussian.from_samples` or of `Smoothness`.
    - ``"L0"``: the target of `Nearest`.
    - ``"alpha"``: the weight of `L1`, which is a number or a matrix.
    - ``"beta"``: the weight of `LatentPrecision`, and of `Fused` or `Group`.

    A gradient G in a symmetric matrix is symmetric, so a change D moves the scalar by
    ``(G * D).sum()``. Nodes are in the order of the result.
    """

    def __init__(self, solved: _Solved, weight: float, uses: Sequence["Use"]) -> None:
        self._solved = solved
        self._uses = uses
        self._rules: dict[str, list[tuple[Placed, Rule]]] = {}
        for placed in solved.at.model.placed:
            for name, rule in rules_of(placed, weight):
                self._rules.setdefault(name, []).append((placed, rule))

    def __iter__(self) -> Iterator[Any]:
        parameters = {id(use.parameter): use.parameter for use in self._uses}
        return chain(self._rules, parameters.values())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, key: object) -> bool:
        return key in self._rules if isinstance(key, str) else bool(self._uses_of(key))

    def __repr__(self) -> str:
        names = (repr(key) if isinstance(key, str) else key.name() for key in self)
        return f"Gradients({', '.join(names)})"

    def __getitem__(self, key: Any) -> Any:
        if key not in self:
            raise KeyError(f"The problem holds no {key}. It has {self!r}.")
        with threads_for(self._solved.at.model.space.width), np.errstate(all="ignore"):
            return self._in_data(key) if isinstance(key, str) else self._in_parameter(key)

    def _in_data(self, name: str) -> Any:
        solved = self._solved
        x = solved.at.point.x
        u = solved.size * np.mean([side.tangent.x for side in solved.sides], axis=0)
        found = [rule(x[placed.columns], u[placed.columns]) for placed, rule in self._rules[name]]
        return found[0] if len(found) == 1 else found

    def _uses_of(self, key: object) -> list["Use"]:
        """A result that has been copied, or sent from another process, holds copies of them."""
        if not (self._uses and is_cvxpy(key, "Parameter")):
            return []
        from structgraph._util.cvxpy_internals import is_same

        same = [use for use in self._uses if use.parameter is key]
        return same or [use for use in self._uses if is_same(use.parameter, key)]

    def _dual(self, placed: Placed, pairs: Any) -> Any:
        return in_declared_shapes(duals_of(placed, self._solved.at.point.x, pairs), [placed])[0]

    def _on_side(self, parameter: Any, side: Side) -> Array:
        from structgraph.derivatives.parameters import gradient_of

        uses = self._uses_of(parameter)
        total = np.sum(
            [gradient_of(use, self._solved.at, side, self._dual) for use in uses], axis=0
        )
        is_symmetric = parameter.ndim == 2 and parameter.is_symmetric()
        return symmetrise(total) if is_symmetric else np.asarray(total)

    def _in_parameter(self, parameter: Any) -> Any:
        solved = self._solved
        on_side = partial(self._on_side, parameter)
        found = [on_side(side) for side in solved.sides]
        if not _disagreement(found, 0.0) <= AGREEMENT:  # it may be zero, but for its error
            usual = on_side(solved.sides[0]._replace(tangent=solved.at.at_random()))
            floor = float(np.linalg.norm(np.nan_to_num(usual)))
            if not _disagreement(found, floor) <= AGREEMENT:
                raise UnsupportedError(
                    f"The solution has no derivative in {parameter.name()} here: it lies at a "
                    "kink, or in constraints that repeat each other. If it is a matrix that is "
                    "compared with a symmetric one, declare it with symmetric=True."
                )
        return (solved.size * np.mean(found, axis=0))[()]


def gradients(
    model: BaseModel,
    solution: Solution,
    cost: Array,
    weight: float,
    unsolved: Sequence[Placed],
) -> Gradients:
    """The gradients of ``cost'x`` at the solution of a convex model.

    The declared objective is the model's times `weight`. `unsolved` has further summands, which
    the model holds already as numbers, with the parameters that those came from.
    """
    answers = chain([solution], closer_solutions(model, solution))
    uses = []
    with threads_for(model.space.width), np.errstate(all="ignore"):
        if model.has_user_terms or unsolved:
            from structgraph.derivatives.links import linked
            from structgraph.derivatives.parameters import uses_in

            model, start = linked(model, solution)
            if start is not solution:
                answers = chain(closer_solutions(model, start))
            uses = uses_in(model, unsolved)
        keeps_bounds = any(use.placed.is_constraint for use in uses)
        return Gradients(_solved(model, answers, cost, keeps_bounds), weight, uses)
