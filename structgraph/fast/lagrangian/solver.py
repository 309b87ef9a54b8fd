"""The method of multipliers, for any atoms that are smooth or whose prox has a Jacobian.

Bounds, lasso weights and a coupling on single entries are met exactly, and smooth atoms and
log-dets enter as they are. Every other atom enters by its Moreau envelope, whose slope is its next
multiplier (Li, Sun and Toh). Each round minimises that sum by Newton's method, and then moves the
multipliers.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph._util.driver import Ending, Monitor, Progress, Status
from structgraph.canonical import jacobians
from structgraph.canonical.atoms import LogDet
from structgraph.canonical.couplings import Coupled
from structgraph.canonical.form import Form, Part
from structgraph.canonical.maps import NODES, Products, on_graph
from structgraph.fast.active_rows import are_active, onto_rows
from structgraph.fast.engine import Engine
from structgraph.fast.lagrangian import log_dets
from structgraph.fast.lagrangian.coupled import CoupledKinks
from structgraph.fast.lagrangian.newton import Newton
from structgraph.fast.lagrangian.objective import Objective, Point
from structgraph.fast.lagrangian.start import starts
from structgraph.fast.lagrangian.terms import is_kink
from structgraph.fast.units import RUNAWAY
from structgraph.linalg.operators import Factored
from structgraph.modeling.solution import RunawayError, Solution, usable_dual
from structgraph.variables.generalized_laplacian import GeneralizedLaplacianSpace

# What takes more is usually infeasible or unbounded, which ADMM can tell.
MAX_ROUNDS = 25
ROUND_STEPS = 60
PRODUCTS_PER_NODE = 100  # with the Hessian; where stiff rows need more, ADMM is the cheaper way

# An envelope's weight, over the objective's own curvature along its rows
FIRST_PENALTY = 5.0
MAX_PENALTY = 1e7
GROWTH = 5.0
PROGRESS = 0.1  # a penalty grows unless its violation falls to this share in a round

ROUGHEST = 0.1  # the first round's tolerance
LEAD = 0.02  # a later round's tolerance, over the relative change in the multipliers
MARGIN = 0.2  # times tol: the violation to end at

FEWEST_ENTRIES = 200  # of x; with fewer, the calls in a step cost more than ADMM's whole solve
FEW_ROWS_PER_NODE = 4


class _Rounds:
    """Newton's method, and each envelope's multipliers and penalty."""

    def __init__(self, point: Point, start: Solution | None, tol: float) -> None:
        self.tol = tol
        self.limit = RUNAWAY * point.objective.guessed.of_x
        self.envelopes = point.objective.envelopes
        for envelope in self.envelopes:
            given = usable_dual(start.duals, envelope.name, envelope.n_rows) if start else None
            if given is not None:
                envelope.multipliers = given
        self.penalties = np.full(len(self.envelopes), FIRST_PENALTY)
        self.previous = np.full(len(self.envelopes), np.inf)
        self.newton = Newton(self._weighed(point))

    def _weighed(self, point: Point) -> Point:
        """Give the envelopes their weights in a point's units, and evaluate it again."""
        point.objective.follow(point.x)
        self.sizes = [point.row_sizes(envelope) for envelope in self.envelopes]
        for k, envelope in enumerate(self.envelopes):
            envelope.weigh(self.penalties[k] * point.unit, self.sizes[k])
        return point.with_new_envelopes()

    def _violations(self) -> Array:
        """How far each envelope's rows are from its own point: for their size, or in effect."""
        point = self.newton.point
        n_nodes = len(point.objective.form.space.nodes)
        violations = []
        for envelope, slope, sizes in zip(self.envelopes, point.duals, self.sizes, strict=True):
            mismatch = np.abs(slope - envelope.multipliers) / envelope.weights
            if envelope.atom.separable:
                relative = (mismatch / sizes).max()
            else:
                relative = np.linalg.norm(mismatch) / sizes.max()
            effect = mismatch @ np.abs(slope) / point.unit / n_nodes
            violations.append(max(relative, effect))
        return np.array(violations)

    def _next_round(self, violations: Array) -> None:
        for envelope, slope in zip(self.envelopes, self.newton.point.duals, strict=True):
            envelope.multipliers = slope
        is_slow = violations > PROGRESS * np.maximum(self.previous, violations.max())
        self.penalties = np.minimum(self.penalties * np.where(is_slow, GROWTH, 1.0), MAX_PENALTY)
        self.previous = violations
        self.newton.point = self._weighed(self.newton.point)

    def _goal(self, violations: Array) -> float:
        """The residual at which a round ends. It is at `tol` once the violations are."""
        worst = violations.max(initial=0)
        if worst <= MARGIN * self.tol:
            return self.tol / 2
        change = float((self.penalties * violations).max())
        return max(min(LEAD * change, ROUGHEST), self.tol / 2)

    def _is_far(self, point: Point) -> bool:
        return not (np.abs(point.x) <= self.limit).all()

    def far_point(self) -> Solution | None:
        """A point far beyond the sizes of the data, if the objective falls all the way to it."""
        point = self.newton.point
        objective = point.objective
        while not self._is_far(point):
            farther = Point(objective, objective.kinks.clipped(10 * point.x))
            if not farther.value < point.value:
                return None
            point = farther
        form = objective.form
        return Solution(point.x[: form.space.size], auxiliaries=form.tail.values(point.x))

    def iterations(self) -> Iterator[Progress]:
        """Report after each step of Newton's method."""
        newton = self.newton
        most_products = PRODUCTS_PER_NODE * len(newton.point.objective.form.space.nodes)
        n_rounds = 0
        n_steps = 0
        while True:
            violations = self._violations()
            residual = max(newton.residual, violations.max(initial=0) / MARGIN)
            yield Progress(residual, counted=n_steps > 0)
            goal = self._goal(violations)
            if self.envelopes and n_steps and newton.residual <= goal:
                n_rounds += 1
                n_steps = 0
                self._next_round(violations)
            if n_rounds > MAX_ROUNDS or n_steps > ROUND_STEPS or newton.n_products > most_products:
                return
            if not newton.step(goal) or self._is_far(newton.point):
                return
            n_steps += 1

    def polished(self, residual: float) -> Array:
        """The point on its active rows, which makes the zeros that they force exact."""
        point = self.newton.point
        rows = [sparse.csr_array((0, len(point.x)))]
        targets = [np.zeros(0)]
        for envelope, sizes in zip(self.envelopes, self.sizes, strict=True):
            if isinstance(envelope.matrix, Factored):
                continue
            v = envelope.input_at(point.x)
            active = np.flatnonzero(are_active(envelope.prox, v, sizes))
            rows.append(sparse.csr_array(envelope.matrix)[active] / sizes[active, None])
            targets.append(envelope.prox(v)[active] / sizes[active])
        A = sparse.csr_array(sparse.vstack(rows) * point.sizes)
        kinks = point.objective.kinks
        scaled = point.x / point.sizes
        moved = onto_rows(scaled, A, np.concatenate(targets), ~kinks.are_met(point.x), residual)
        return kinks.clipped(np.where(moved == scaled, point.x, moved * point.sizes))

    def answer(self, ending: Ending) -> Solution:
        """The last point, with each envelope's slope as its dual."""
        point = self.newton.point
        form = point.objective.form
        if ending.status.solved and not point.x.any() and any(y.any() for y in point.duals):
            ending = Ending(Status.STALLED, ending.residual)  # zero has no size to judge rows by
        x = self.polished(ending.residual) if ending.status.solved else point.x.copy()
        form.scale_into_budgets(x)
        duals = {e.name: slope for e, slope in zip(self.envelopes, point.duals, strict=True)}
        for atom, map_ in form.parts:
            if isinstance(atom, Coupled):
                assert isinstance(point.objective.kinks, CoupledKinks)
                duals[map_.name] = point.objective.kinks.step(*point.gradient_step)[1].ravel()
        return Solution(x[: form.space.size], *ending, duals, auxiliaries=form.tail.values(x))


def solve(form: Form, start: Solution | None, monitor: Monitor) -> Solution:
    """Solve to the monitor's tolerance. Bounds on single entries hold exactly."""
    with np.errstate(all="ignore"):  # a trial step may overflow, and is then shortened
        for x in starts(form, start, monitor):
            objective = Objective(form, x)
            point = Point(objective, objective.kinks.clipped(x))
            if np.isfinite(point.value):
                rounds = _Rounds(point, start, monitor.tol)
                limit = (MAX_ROUNDS + 1) * (ROUND_STEPS + 1)  # the rounds end first, as if stalled
                found = rounds.answer(monitor.run(rounds.iterations(), limit))
                if found.status is Status.STALLED and (far := rounds.far_point()) is not None:
                    raise RunawayError(far, found)
                return found
    return Solution(x[: form.space.size], Status.STALLED, np.inf, auxiliaries=form.tail.values(x))


def _has_many_envelope_rows(part: Part, form: Form) -> bool:
    if isinstance(part.atom, LogDet) or jacobians.has_hessian(part.atom) or is_kink(part, form):
        return False
    n_rows = len(part.map.apply(form.space, np.zeros(len(form.full_cost))))
    return n_rows > FEW_ROWS_PER_NODE * len(form.space.nodes)


def _caps_a_precision(graph: Form) -> bool:
    """Clipped to such bounds, the lasso's solution is too poor a start."""
    if graph.log_det is None or graph.space.has_nonnegative_weights():
        return False
    bounds = np.append(graph.edge_bounds.low, graph.edge_bounds.high)
    return bool(bounds[np.isfinite(bounds)].any())


def _is_faster_than_admm(form: Form) -> bool:
    """ADMM's iterations are dense, and see a product only through further variables.

    But on signed entries it needs few of them, while an envelope on all those entries hides the
    zeros that keep Newton's steps small.
    """
    graphs = form.space.members
    has_products = any(isinstance(part.map, Products) for part in form.parts)
    if has_products or any(graph.edges.is_sparse for graph in graphs):
        return True
    if form.space.size < FEWEST_ENTRIES:
        return False
    if all(graph.has_nonnegative_weights() for graph in graphs):
        return True
    if any(map(_caps_a_precision, form.members)):
        return False
    return not any(_has_many_envelope_rows(part, form) for part in form.parts)


def _may_join_coupling(part: Part, form: Form) -> bool:
    """The steps under a coupling need a Hessian with no negative entry, and no stiff rows."""
    if isinstance(part.atom, LogDet | Coupled):
        return True
    if part.map.degree_rows(form.space):
        return part.atom.is_smooth and part.atom.separable
    return is_kink(part, form) and on_graph(part.map)[0] is NODES


def _suits_with_coupling(form: Form) -> bool:
    if form.has_user_terms:
        return False
    if not all(graph.space.has_nonnegative_weights() for graph in form.members):
        return False
    return all(_may_join_coupling(part, form) for part in form.parts)


def _suits(form: Form) -> bool:
    if not all(type(graph.space) in log_dets.SPACES for graph in form.members):
        return False
    if any(isinstance(atom, Coupled) for atom, _ in form.parts):
        return _suits_with_coupling(form)
    if not (form.has_user_terms or type(form.space) is GeneralizedLaplacianSpace):
        return False  # the specialised engines have then handed it over, for ADMM's robustness
    if not all(isinstance(atom, LogDet) or jacobians.has_jacobian(atom) for atom, _ in form.parts):
        return False
    # On built-in terms of any size, Newton's method does not mind near copies or far groups.
    return _is_faster_than_admm(form) or not form.has_user_terms


ENGINE = Engine(
    "Newton's method within the method of multipliers, and ADMM if that does not settle. "
    "Every term is smooth, or has a prox whose Jacobian is known.",
    solve,
    spaces=None,
    takes=None,
    suits=_suits,
    hands_over=lambda _: True,
)
