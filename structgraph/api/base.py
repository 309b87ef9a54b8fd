"""What a `Problem` and a `Joint` share, which is all but how they are declared."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import FrozenInstanceError, replace
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

import numpy as np

from structgraph._util.arrays import Array, Nodes, read_only
from structgraph._util.driver import Monitor
from structgraph._util.errors import UnsupportedError
from structgraph._util.threads import threads_for
from structgraph.api.answers import as_start, objective_at, read_answer
from structgraph.api.backends import Backend
from structgraph.api.declaration import Declaration
from structgraph.api.explanation import explain
from structgraph.api.proof import Proof
from structgraph.api.result import BaseResult, Result, warn_if_early
from structgraph.api.solving import Checked, Run, data_order, reordered, through_the_cones
from structgraph.modeling.model import BaseModel, Model
from structgraph.modeling.solution import Solution

if TYPE_CHECKING:
    import cvxpy as cp

Fitted = TypeVar("Fitted", bound=BaseResult)


def _history(
    record: Array, objective: float, weight: float, began: float, has_constants: bool
) -> dict[str, Array]:
    """A result's three histories, from the monitor's record of the objective over its weight."""
    values, _, times = record[np.isfinite(record[:, 0])].T
    values = weight * values
    if len(values) and not has_constants:  # engines drop them
        values += objective - values[-1]
    return {
        "history": read_only(np.append(values[:-1], objective)),
        "time_history": read_only(np.append(times[:-1], time.perf_counter()) - began),
        "residual_history": read_only(record[:, 1].copy()),
    }


def _as_declared(declared: Declaration, checked: Checked) -> Proof:
    """A solve's answer with the nodes as they were declared, and its declaration with every nu."""
    solved = checked.point.model
    declared = declared.with_nus([graph.nu for graph in solved.members])
    if any(p.term.cvx_statements and not p.term.is_matched for p in solved.placed):
        declared = replace(declared, model=declared.model.with_terms(through_the_cones))
    backs = [None if s.order is None else np.argsort(s.order) for s in solved.space.members]
    # The spaces alone are put back, since the declared terms hold the data in that order already.
    bare = (
        solved.on([Model(space, ()) for space in solved.space.members])
        if any(b is not None for b in backs)
        else solved
    )
    restored, solution = reordered(bare, checked.solution, backs)
    assert solution is not None
    graphs = [
        graph if space is graph.space else replace(graph, space=space)
        for graph, space in zip(declared.model.members, restored.space.members, strict=True)
    ]
    solution = replace(solution, auxiliaries={**solution.auxiliaries, **checked.point.auxiliaries})
    return Proof(declared, declared.model.on(graphs), solution)


class BaseProblem(ABC, Generic[Fitted]):
    """A declared problem. It is immutable, and holds no solver setting."""

    _declared: Declaration
    _last: list[Fitted]  # the latest solve, from which a sweep over parameters goes on

    def __setattr__(self, name: str, value: object) -> None:
        raise FrozenInstanceError(f"A {type(self).__name__} is immutable: build a new one.")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": []}

    def _declare(self, declared: Declaration) -> None:
        vars(self).update(_declared=declared, _last=[])

    def _in_full(self) -> Declaration:
        """The declaration at its parameters' present values, on every edge that it allows."""
        return self._declared.on_every_edge().as_it_stands()

    @property
    def nodes(self) -> Nodes:
        """The node names: the data's columns, or 0 to p - 1."""
        return self._declared.model.space.nodes

    @property
    def is_convex(self) -> bool:
        """Whether the problem is a single convex step."""
        return self._declared.model.is_convex

    def explain(self, backend: str = "fast", *, method: str = "auto") -> str:
        """Describe the formulation, each convex step, and which solver takes it and why."""
        return explain(self._declared, Backend(backend, method))

    def evaluate(self, answer: Any) -> float:
        """The declared objective at a result or any matrix, feasible or not.

        A Laplacian is read from its entries off the diagonal. For a `FactorPrecision`, give a
        result or the pair ``(M, psi)``; for a `LatentPrecision`, a result or the pair ``(A, Z)``;
        and for a `Joint`, one answer for each problem. Auxiliary variables take their best values.
        The value is infinite where a likelihood's matrix is singular.
        """
        declared = self._in_full()
        return declared.sign * objective_at(read_answer(declared, answer))

    def _program(self) -> tuple["cp.Problem", list["cp.Expression"]]:
        """The problem in CVXPY, and each graph's matrix."""
        import cvxpy as cp

        from structgraph.modeling.majorize import majorize
        from structgraph.reference.programs import Program, check_cvx
        from structgraph.reference.units import literal_units

        if not self.is_convex:
            raise UnsupportedError("The problem is not convex: take convex_step(at).to_cvxpy().")
        model = majorize(self._in_full().model, None)
        check_cvx(model)
        program = Program(model, [literal_units(graph) for graph in model.members], literal=True)
        objective = self._declared.weight * program.problem.objective
        matrices = [program.view(k, "matrix") for k in range(len(model.members))]
        return cp.Problem(objective, program.problem.constraints), matrices

    def solve(
        self,
        backend: Literal["fast", "reference"] = "fast",
        *,
        method: Literal["auto", "bcd"] = "auto",
        tol: float = 1e-6,
        max_iter: int | None = None,
        time_limit: float | None = None,
        start: Any = None,
        progress: bool | Literal["auto"] = "auto",
        solver: str | None = None,
        solver_options: Mapping[str, Any] | None = None,
    ) -> Fitted:
        """Solve the problem.

        Parameters
        ----------
        backend
            ``"reference"`` has CVXPY solve every convex step. Neither stands in for the other.
        method
            ``"bcd"`` runs the sources' own block coordinate descent, with Dykstra's algorithm
            for the projections and nothing added. ``"auto"`` is the fastest.
        tol
            The bound on the scale-free optimality residual.
        max_iter, time_limit
            Limits on the outermost loop's iterations, and on seconds. A solve that stops early
            returns a valid matrix, and raises one `ConvergenceWarning`.
        start
            An earlier result over the same nodes, or a matrix; for a `Joint`, one for each
            problem. The reference solves each convex step from scratch, so there it only chooses
            where a non-convex problem begins.
        progress
            Whether to show a bar. ``"auto"`` does in a terminal or notebook, after two seconds.
        solver, solver_options
            For the reference: any installed solver of CVXPY's in place of ``"SCS"``, and its own
            options. `tol` and the limits reach SCS and Clarabel; give others theirs as options.
        """
        result = self.solve_quietly(
            backend, method, tol, max_iter, time_limit, start, progress, solver, solver_options
        )
        warn_if_early([result._ending], tol, resumable=backend == "fast")
        return result

    def solve_quietly(
        self,
        backend: str = "fast",
        method: str = "auto",
        tol: float = 1e-6,
        max_iter: int | None = None,
        time_limit: float | None = None,
        start: Any = None,
        progress: bool | str = False,
        solver: str | None = None,
        solver_options: Mapping[str, Any] | None = None,
    ) -> Fitted:
        """As `solve`, but an early stop shows only in the status."""
        monitor = Monitor.checked(tol, max_iter, time_limit)
        # Only a convex problem's answer is the same from any start.
        is_sweep = self.is_convex and any(s.parameters for s in self._declared.statements)
        if start is None and is_sweep and self._last:
            start = self._last[0]
        with monitor.showing(progress):
            result = self._solve(Backend(backend, method, solver, solver_options), monitor, start)
        if is_sweep:
            self._last[:] = [result] if result.status.solved else []
        return result

    def _orders(self, model: BaseModel, start: Any, canonical: bool) -> list[Array | None]:
        """For each graph, the order of its nodes during a solve, or None for the declared one."""
        orders: list[Array | None] = []
        for graph in model.members:
            if not canonical and (graph.is_convex or graph.is_screened):
                orders.append(None)
            elif (
                isinstance(start, Result) and start.nodes == self.nodes and start._order is not None
            ):
                orders.append(start._order)
            else:
                orders.append(data_order(graph))
        return orders

    def _solve(
        self,
        backend: Backend,
        monitor: Monitor,
        start: Any,
        *,
        canonical: bool = False,
        keep_support: bool = False,
    ) -> Fitted:
        """Solve within the monitor's limits.

        A non-convex graph, or any if `canonical`, is solved with its nodes in an order that the
        data sets. With `keep_support`, the discrete constraints keep the choice of `start`, which
        is one graph's result.
        """
        began = time.perf_counter()
        declared = self._declared.as_it_stands()
        model = declared.model
        if keep_support and model.discrete:
            model = model.on([replace(model.members[0], space=start._space)])
        orders = self._orders(model, start, canonical)
        point = None if start is None else as_start(start, model, "start")
        if point is not None and orders[0] is not getattr(start, "_order", None):
            point = replace(point, memory=None)
        with threads_for(model.space.width):
            checked = Run(backend, monitor, keep_support).solve(*reordered(model, point, orders))
            record = np.array(monitor.history).reshape(-1, 3)
            return self._result(
                Solved(_as_declared(declared, checked), checked, record, began, orders)
            )

    @abstractmethod
    def _result(self, solved: "Solved") -> Fitted:
        """What a solve returns."""


class Solved:
    """A finished solve, from which the results are made."""

    def __init__(
        self,
        proof: Proof,
        checked: Checked,
        record: Array,
        began: float,
        orders: list[Array | None],
    ) -> None:
        self.proof = proof
        self.checked = checked
        self.record = record
        self.began = began
        self.orders = orders

    def _violations(self, member: int | None) -> dict[str, float]:
        """The largest violation of each kind of declared constraint: one graph's, or all."""
        model = self.checked.point.model
        found: dict[str, float] = {}
        for placed, absolute, _ in self.checked.violations:
            if not placed.term.is_implied and member in (None, placed.member):
                name = placed.term.display_name if member is not None else model.label(placed)
                found[name] = max(found.get(name, 0.0), absolute)
        return found

    def fields(self, member: int | None) -> dict[str, Any]:
        """What a `BaseResult` holds, for one graph or for the whole."""
        point = self.checked.point
        model = point.model
        weight = self.proof.declared.sign * self.proof.declared.weight
        pairs = zip(model.placed, point.values, strict=True)
        objective = weight * sum(
            value for placed, value in pairs if member in (None, placed.member)
        )
        record = self.record.copy()
        if member is not None and len(model.members) > 1:
            record[:, 0] = np.nan  # it is the whole objective, not the member's
        has_constants = bool(model.majorized or model.discrete)
        return {
            "status": self.checked.solution.status,
            "objective": float(objective),
            "residual": self.checked.solution.residual,
            "n_iter": len(record),
            **_history(record, objective, weight, self.began, has_constants),
            "_violations": self._violations(member),
            "_proof": self.proof,
            "_member": member,
        }

    def graph(self, member: int) -> Result:
        """One graph's result."""
        fitted = self.proof.fitted
        graph = fitted.members[member]
        solution = self.proof.solution
        if len(fitted.members) > 1:
            solution = Solution(solution.x[fitted.space.columns(member)])
        return Result(
            **self.fields(member),
            nu=graph.nu,
            _variable=self.proof.declared.variables[member],
            _space=graph.space,
            _solution=solution,
            _order=self.orders[member],
        )
