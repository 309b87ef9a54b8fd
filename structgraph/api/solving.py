"""Run the loops on a declared model, and put their answer into its terms before giving a status."""

import time
import warnings
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor, Status
from structgraph._util.errors import (
    CONFLICT,
    InfeasibleError,
    InternalError,
    SearchError,
    UnboundedError,
)
from structgraph.api.backends import Backend
from structgraph.api.bounds import bound_at
from structgraph.canonical.boundedness import precision_advice
from structgraph.certificates.bound import shows_conflict
from structgraph.certificates.status import ROUGHLY, disagreement, imbalance
from structgraph.linalg import storage
from structgraph.modeling.losses import Gaussian
from structgraph.modeling.model import BaseModel, JointModel, Model
from structgraph.modeling.point import FEASIBLE, Point, Violation, worst
from structgraph.modeling.product import AnySpace, member_prefix
from structgraph.modeling.solution import Solution
from structgraph.modeling.terms import Constraint, Term, unweighted, weighted
from structgraph.outer.majorize import reweight
from structgraph.outer.screening.widening import (
    is_screened_by_prices,
    on_every_pair,
    solve_screened,
)
from structgraph.outer.shared_supports import solve_graphs
from structgraph.outer.structure import Fit, solve_model
from structgraph.outer.subproblem import Subproblem
from structgraph.outer.support.search import ROUGH, Search
from structgraph.outer.tails import solve_with_nu

SLACK = 10.0  # times tol: a residual bounds a violation only up to the constraint's conditioning
TIGHTENINGS = (0.5, 0.03, 1e-3)  # of tol, for further solves of an answer that misses by more
FEW_AUXILIARIES = 5000  # entries, which a cone solver usually minimises out within a second
GRACE = 1.0  # seconds that it may take, once a solve has ended


class Checked(NamedTuple):
    """A point with its status, on the chosen supports, and how far it is from each set."""

    point: Point
    solution: Solution
    violations: list[Violation]


def _explain_unbounded(model: Model, error: UnboundedError) -> None:
    """Add what the data says to the error's message."""
    loss = model.loss
    advises = model.space.diagonal_map == "nodes" and not error.copies
    if isinstance(loss, Gaussian) and model.space.edges.heads is None and not loss.keeps_to_samples:
        note = f"The smallest eigenvalue of S is {np.linalg.eigvalsh(loss.S)[0]:.3g}."
        if advises and not model.has_user_terms:
            note = precision_advice(Subproblem.majorizing(model, None).form, loss.S)
        error.args = (f"{error} {note}",)
    elif advises:
        error.args = (f"{error} Add or raise an L1 penalty, or bound the matrix.",)


def _search_error(model: Model, error: Exception, search: Search) -> SearchError:
    """Only a conflict among convex terms is a proof, which this raises if there is one."""
    message = str(error)
    if isinstance(error, InfeasibleError):
        kept = tuple(t for t in model.terms if t.is_convex or not isinstance(t, Constraint))
        search.solve(Subproblem.majorizing(replace(model, terms=kept), None), None, ROUGH)
        message = "The other constraints cannot be met on the edges that the search chose."
    if search.monitor.limit():
        message += " The search was cut short, so raise time_limit or max_iter first."
    return SearchError(message)


def _is_stationary(point: Point, solution: Solution, limit: float) -> bool:
    """An engine may have to guess its units, and a wild guess would end it too soon."""
    model = point.model
    has_own_units = all(g.has_log_det or g.space.counts_components for g in model.members)
    if not model.is_convex or (has_own_units and not model.has_user_terms):
        return True
    if imbalance(point, solution) <= max(ROUGHLY, limit):
        return True
    scale = point.scale if point.x.any() else abs(point.objective)  # zero has no scale of its own
    return point.objective - bound_at(model, solution).value <= limit * scale


def _check_conflict(checked: Checked) -> None:
    """ADMM can tell that users' constraints conflict, but a large graph is not handed to it."""
    point, solution, violations = checked
    model = point.model
    has_every_edge = not (model.discrete or any(graph.is_screened for graph in model.members))
    if not (model.has_user_terms and has_every_edge) or storage.fits_densely(model.space.width):
        return
    is_stuck = solution.status is Status.STALLED and worst(violations) > FEASIBLE
    if is_stuck and shows_conflict(point, solution.duals):
        raise InfeasibleError(CONFLICT)


@dataclass(frozen=True)
class Run:
    """One solve. With `keep_support`, the discrete constraints keep the model's space."""

    backend: Backend
    monitor: Monitor
    keep_support: bool = False

    @property
    def search(self) -> Search:
        """What the loops need of it."""
        return Search(self.backend, self.monitor, self.backend.bcd)

    def _one_graph(self, model: Model, start: Solution | None) -> Fit:
        """Run the loops, and make sure that an error claims no more than is known."""
        try:
            if self.keep_support:
                return Fit(
                    model, reweight(model, self.backend, start, self.monitor, self.backend.bcd)
                )
            return (solve_with_nu if model.estimates_nu else solve_model)(model, start, self.search)
        except UnboundedError as error:
            _explain_unbounded(model, error)
            raise
        except (InfeasibleError, SearchError) as error:
            if all(term.is_convex for term in model.terms if isinstance(term, Constraint)):
                raise
            raise _search_error(model, error, self.search) from None

    def _round(self, model: Model, start: Solution | None) -> Fit:
        """One of a screened model's solves. Only the caller's `max_iter` is for all together."""
        monitor = self.monitor
        if monitor.limit():
            return self._one_graph(model, start)
        left = monitor.max_iter and monitor.max_iter - len(monitor.history)
        own = replace(monitor, max_iter=left, history=[])
        fit = replace(self, monitor=own)._one_graph(model, start)
        monitor.history += own.history
        return fit

    def _with_own_nu(self, graph: Model) -> Model:
        """Among several graphs, each takes the nu of its own separate fit."""
        if not graph.estimates_nu:
            return graph
        alone = replace(self, monitor=self.monitor.inner(self.monitor.tol))
        nu = alone._one_graph(graph, None).model.nu
        assert nu is not None
        return graph.with_nu(nu)

    def _loops(self, model: BaseModel, start: Solution | None) -> tuple[BaseModel, Solution]:
        if isinstance(model, JointModel):
            settled = model.on([self._with_own_nu(graph) for graph in model.graphs])
            return solve_graphs(settled, start, self.search)
        assert isinstance(model, Model)
        if model.is_screened:
            return solve_screened(self._round, model, start)
        return self._one_graph(model, start)

    def _checked(self, model: BaseModel, solution: Solution) -> tuple[Checked, bool]:
        """An answer in the declared terms, and whether they bear out a status of solved."""
        limit = max(FEASIBLE, SLACK * self.monitor.tol)
        point = Point(model, solution.x, solution.auxiliaries)
        checked = Checked(point, solution, point.violations(limit))
        # A residual can miss a tiny node, and the objective is then infinite.
        if not (solution.status.solved and np.isfinite(point.objective)):
            return checked, False
        if self.backend.fast is None:
            return checked, worst(checked.violations) <= limit
        is_read_rightly = max(disagreement(point), worst(checked.violations)) <= limit
        return checked, is_read_rightly and _is_stationary(point, solution, limit)

    def _with_best_auxiliaries(self, checked: Checked) -> Checked:
        """An unfinished solve's auxiliary variables may not suit its matrix, so take the best."""
        model = checked.point.model
        statements = (s for placed in model.placed for s in placed.term.cvx_statements)
        sizes = {slot.key: slot.size for statement in statements for slot in statement.auxiliaries}
        if not 0 < sum(sizes.values()) <= FEW_AUXILIARIES:
            return checked
        try:
            best = model.best_auxiliaries(checked.solution.x, deadline=time.time() + GRACE)
        except TimeoutError:
            return checked
        if not all(np.isfinite(values).all() for values in best.values()):
            return checked
        solution = replace(checked.solution, auxiliaries={**checked.solution.auxiliaries, **best})
        return self._checked(model, solution)[0]

    def _solve(self, declared: BaseModel, start: Solution | None) -> Checked:
        model, solution = self._loops(declared, start)
        checked, is_borne_out = self._checked(model, solution)
        for share in TIGHTENINGS if self.backend.fast is not None else ():
            if is_borne_out or not checked.solution.status.solved or self.monitor.limit():
                break
            closer = replace(self.monitor, tol=share * self.monitor.tol)  # it shares the history
            found = reweight(model, self.backend, checked.solution, closer, self.backend.bcd)
            if found.residual <= self.monitor.tol:
                found = replace(found, status=Status.OPTIMAL)
            checked, is_borne_out = self._checked(model, found)
        if is_borne_out:
            status = Status.OPTIMAL if declared.is_convex else Status.CONVERGED
        else:
            _check_conflict(checked)
            checked = self._with_best_auxiliaries(checked)
            status = checked.solution.status
            if status.solved:
                status = self.monitor.limit() or Status.STALLED
        return checked._replace(solution=replace(checked.solution, status=status))

    def solve(self, model: BaseModel, start: Solution | None) -> Checked:
        """Solve a model as it stands. If a CVXPY term turns out misread, go through the cones."""
        if self.backend.fast is None and is_screened_by_prices(model):
            model, start = on_every_pair(model, start)  # the reference trusts no canonical form
        self.backend.check(model)
        try:
            return self._solve(model, start)
        except InternalError as error:
            unmatched = model.with_terms(through_the_cones)
            if unmatched is model:
                raise
            fault = str(error).partition(". ")[0]
        checked = self._solve(unmatched, None)
        warnings.warn(
            f"{fault}. CVXPY's conic form was solved instead, which is slower. Please report this.",
            RuntimeWarning,
            stacklevel=2,
        )
        return checked


def through_the_cones(given: Term, space: AnySpace) -> list[Term]:
    """A term that is written in CVXPY, with none of its functions read as an atom."""
    term, weight = unweighted(given)
    if not (term.cvx_statements and term.is_matched):
        return [given]
    return [weighted(replace(term, is_matched=False), weight)]  # type: ignore[type-var]


def data_order(graph: Model) -> Array | None:
    """An order of the nodes that the data sets, so that the caller's picks no local optimum."""
    fingerprints = graph.from_losses(lambda loss: loss.fingerprints())
    return None if fingerprints is None else np.argsort(fingerprints)


def reordered(
    model: BaseModel, solution: Solution | None, orders: list[Array | None]
) -> tuple[BaseModel, Solution | None]:
    """A model and its point, with each graph's nodes taken in an order, if it has one."""
    graphs = list(model.members)
    for k, order in enumerate(orders):
        if order is None:
            continue
        graphs[k], own = graphs[k].reordered(order)
        if solution is not None:
            columns = model.space.columns(k)
            index = np.arange(model.space.size)
            index[columns] = columns.start + own
            solution = solution.reordered(index, order, member_prefix(model.space, k))
    return model.on(graphs), solution
