"""A convex model's optimality conditions at an answer, as Newton's method sees them.

An answer is off by a little, so an entry or a row that is as close as that to a kink may lie on
either side of it. The conditions can therefore be linearised on each of two opposite sides.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph._util.errors import UnsupportedError
from structgraph._util.floats import LONG_ROUNDING
from structgraph.canonical.atoms import Box, L1Ball, LogDet, Shifted, UserAtom
from structgraph.canonical.canonicalize import expand, form_of, joins_coupling, leading_norm
from structgraph.canonical.couplings import TableNorm
from structgraph.canonical.duals import Duals
from structgraph.canonical.form import Form, Part
from structgraph.canonical.jacobians import has_jacobian
from structgraph.canonical.maps import LOW_RANK, Rows, on_graph
from structgraph.canonical.translation import Translation
from structgraph.derivatives.adjoint import Adjoint, Tangent
from structgraph.derivatives.differences import Differenced
from structgraph.derivatives.hidden import OfHidden, minimise_out, spare_cones
from structgraph.derivatives.ties import Ties, coupled_kinks, has_kink_between, ties_at
from structgraph.fast.lagrangian.objective import Objective, Point
from structgraph.fast.lagrangian.terms import Envelope, is_kink
from structgraph.modeling import point as declared
from structgraph.modeling.model import BaseModel
from structgraph.modeling.product import ProductSpace
from structgraph.modeling.solution import Solution

CONDITIONING = 10.0  # how much further than its residual an answer is taken to be off
PENALTY = 100.0  # of the envelopes: a round gains about this factor, and rounding grows by it


class Side(NamedTuple):
    """A tangent, with each envelope's slope and the input of its prox on that side."""

    tangent: Tangent
    slopes: list[Array]
    inputs: list[Array]


def _with_jacobian(
    part: Part, translation: Translation, form: Form, keeps_bounds: bool, is_coupled: bool
) -> Part:
    atom, map_ = part
    if isinstance(atom, UserAtom):
        return Part(Differenced(atom.term, atom.space, atom.weight), map_)
    if not (isinstance(atom, LogDet) or has_jacobian(atom)):
        raise UnsupportedError(f"No derivative is known for {translation.name}.")
    needs_tangent = keeps_bounds and translation.read_duals is not None
    is_no_sign = is_coupled and isinstance(atom, Box) and not joins_coupling(atom)
    if (needs_tangent or is_no_sign) and is_kink(part, form):
        return Part(Shifted(atom, np.zeros(len(map_.apply(form.space, form.full_cost)))), map_)
    return part


def _directions(rng: np.random.Generator, size: int) -> Array:
    """Nudges of about one, whose sums do not cancel."""
    return np.asarray(rng.choice([-1, 1], size) * rng.uniform(0.5, 1, size))


def _in_units(part: Part, form: Form, x: Array) -> tuple[Part, Array | float]:
    """A part with the units that its rows have been divided by.

    A cone has one weight for all its rows. That of a low-rank matrix is the same in any units of
    the nodes, so it is taken in those where the precision's diagonal is one.
    """
    inner, member = on_graph(part.map)
    if inner is not LOW_RANK:
        return part, 1.0
    own = x[form.space.columns(member)]
    scale = np.sqrt(form.space.members[member].loss_matrix(own).diagonal())
    units = np.outer(scale, scale).ravel()
    rows = sparse.diags_array(1 / units) @ part.map.operator(form.space)
    return Part(part.atom, Rows(part.map.name, sparse.csr_array(rows))), units


class Linearisation:
    """The conditions of a model whose terms are not merged, so that each keeps its multipliers.

    With `keeps_bounds`, CVXPY's bounds on single entries have envelopes too, and so have tangents.

    Attributes
    ----------
    envelopes
        The position among the expansion's parts of each envelope.
    error
        How far the answer is from meeting the conditions, in the sizes of its entries and rows.
    """

    def __init__(self, model: BaseModel, solution: Solution, keeps_bounds: bool) -> None:
        self.model = model
        self.expansion = expansion = expand(model)
        form = form_of(model, expansion)
        norm = leading_norm(expansion.parts)
        parts = tuple(
            _with_jacobian(part, translation, form, keeps_bounds, norm is not None)
            for translation in expansion.translations
            for part in translation.parts
        )
        answer = declared.Point(model, solution.x, solution.auxiliaries)
        x = expansion.tail.appended(answer.x, answer.auxiliaries)
        cones = spare_cones(form, parts, x)
        positions = [k for k, part in enumerate(parts) if k not in cones and part is not norm]
        scaled = [_in_units(parts[k], form, x) for k in positions]
        kept = tuple(part for part, _ in scaled)
        self.objective = objective = Objective(replace(form, parts=kept), x)
        self.is_low_rank = minimise_out(objective, cones.values(), x)
        self.coupled = None
        if norm is not None:
            assert isinstance(norm.atom, TableNorm) and isinstance(form.space, ProductSpace)
            self.coupled = coupled_kinks(norm.atom, form.space, objective.kinks)
        among_kept = [kept.index(Part(e.atom, e.map)) for e in objective.envelopes]
        self.envelopes = [positions[k] for k in among_kept]
        self.point = point = Point(objective, x)
        pairs = zip(objective.barriers, point.log_dets, strict=True)
        self.hidden = [(barrier, at) for barrier, at in pairs if isinstance(at, OfHidden)]
        self.error = np.inf
        if not np.isfinite(point.value):
            return
        objective.follow(x)
        self.row_sizes = [point.row_sizes(envelope) for envelope in objective.envelopes]
        self.slopes = []
        if self.envelopes:
            slopes = Duals(expansion, answer, solution.duals).slopes
            self.slopes = [slopes[positions[k]] * scaled[k][1] for k in among_kept]
        self._measure()

    def _measure(self) -> None:
        """Take a proximal step in x and in each envelope's rows, and see how far those move."""
        point = self.point
        gradient = point.gradient.copy()
        errors = []
        for k, envelope in enumerate(self.objective.envelopes):
            z, _ = self._on_graph(k, envelope, 0.0)
            errors.append(np.abs((envelope.image(point.x) - z) / self.row_sizes[k]).max())
            envelope.add_adjoint(self.slopes[k], gradient)
        self.steps = 1 / point.curvature
        self.input = point.x - self.steps * gradient
        moved = (self.coupled or self.objective.kinks).prox(self.input, self.steps)
        self.error = float(np.max([*errors, np.abs((moved - point.x) / point.sizes).max()]))

    def _on_graph(self, k: int, envelope: Envelope, nudge: Array | float) -> tuple[Array, Array]:
        """A point and a slope that the atom has exactly, near those of the answer."""
        envelope.weigh(self.point.unit, self.row_sizes[k])
        envelope.multipliers = self.slopes[k]
        v = envelope.input_at(self.point.x) + nudge * self.row_sizes[k]
        z = envelope.prox(v)
        return z, envelope.weights * (v - z)

    @property
    def _margin(self) -> float:
        return CONDITIONING * max(self.error, LONG_ROUNDING)

    @cached_property
    def _coupled_sides(self) -> list[Array]:
        """A coupling's prox on each side."""
        assert self.coupled is not None
        directions = _directions(np.random.default_rng(0), len(self.input))
        nudge = self._margin * self.point.sizes * directions
        return [self.coupled.prox(v, self.steps) for v in (self.input + nudge, self.input - nudge)]

    @cached_property
    def _free_entries(self) -> list[Array]:
        """Flag those of each side. Without a coupling, they are surely free, and may be free."""
        kinks = self.objective.kinks
        nudge = self._margin * self.point.sizes
        below = kinks.prox(self.input - nudge, self.steps)
        above = kinks.prox(self.input + nudge, self.steps)
        crosses_zero = (np.sign(below) != np.sign(above)) & (kinks.l1 > 0)
        sides = [~(kinks.are_met(below) | kinks.are_met(above) | crosses_zero), below != above]
        if self.coupled is not None:
            columns = self.coupled.columns
            for is_free, z in zip(sides, self._coupled_sides, strict=True):
                is_free[columns] = z[columns] != 0
        return sides

    @property
    def is_near_a_kink(self) -> bool:
        """Whether it is in doubt if some bound or lasso holds its entry, or a factor or a tie."""
        if self.coupled is not None and has_kink_between(self.coupled, *self._coupled_sides):
            return True
        if any(at.is_near_a_kink(self._margin) for _, at in self.hidden):
            return True
        return not np.array_equal(self._free_entries[0], self._free_entries[1])

    @property
    def is_definite(self) -> bool:
        """Whether the log-dets make the system definite, and it has no multipliers."""
        form = self.objective.form
        are_curved = all(g.log_det is not None and g.space.is_on_edges for g in form.members)
        return are_curved and not (self.envelopes or form.tail.size)

    def size_of(self, g: Array) -> float:
        """The length of a change in the cost, in the objective's units, where it may move x."""
        point = self.point
        may_move = self._free_entries[1] | self.is_low_rank
        return float(np.linalg.norm((g * point.sizes)[may_move])) / point.unit

    def at_random(self) -> Tangent:
        """A tangent of about unit size."""
        rng = np.random.default_rng(0)
        point = self.point
        is_free = self._free_entries[1]
        length = np.sqrt(is_free.sum() + sum(map(len, self.row_sizes)))
        u = rng.normal(size=len(is_free)) * is_free * point.sizes / length
        slopes = [rng.normal(size=len(s)) * point.unit / s / length for s in self.row_sizes]
        return Tangent(u, slopes)

    def side(self, g: Array, is_second: bool) -> Side | None:
        """Solve for a g of unit size on one side, or give None if there is no solution.

        The second starts at random, so that it differs in whatever the conditions leave open.
        """
        rng = np.random.default_rng(0)
        margin = -self._margin if is_second else self._margin
        slopes = []
        inputs = []
        is_free = self._free_entries[is_second].copy()
        for k, envelope in enumerate(self.objective.envelopes):
            z, y = self._on_graph(k, envelope, margin * _directions(rng, envelope.n_rows))
            envelope.weights = PENALTY * envelope.weights
            envelope.multipliers = y + envelope.weights * (z - envelope.image(self.point.x))
            slopes.append(y)
            inputs.append(z + y / envelope.weights)
            if isinstance(envelope.atom, L1Ball) and envelope.columns is not None and y.any():
                is_free[envelope.columns] &= z != 0  # a budget holds its zeros, as a lasso does
        point = self.point.with_new_envelopes() if self.envelopes else self.point
        vars(point).update(unit=self.point.unit, curvature=self.point.curvature)
        start = Tangent(np.zeros(len(g)), [np.zeros(len(y)) for y in slopes])
        reduced = g.copy()
        for barrier, at in self.hidden:
            at.take_side(margin)
            reduced[barrier.columns] = at.on_sparse_part(g[barrier.columns])
        ties = Ties.none(point.curvature)
        if self.coupled is not None:
            ties = ties_at(self.coupled, self._coupled_sides[is_second], point.curvature)
        system = Adjoint(point, is_free, ties, self.row_sizes, self.is_definite)
        tangent = system.solve(reduced, self.at_random() if is_second else start)
        if tangent is None:
            return None
        for barrier, at in self.hidden:
            own = barrier.columns
            tangent.x[own] = at.with_low_rank(tangent.x[own], g[own] / barrier.weight)
        return Side(tangent, slopes, inputs)
