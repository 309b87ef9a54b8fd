"""The objective of one round of the method of multipliers, and its derivatives at a point."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.floats import TINY
from structgraph.canonical import jacobians
from structgraph.canonical.atoms import LogDet
from structgraph.canonical.couplings import Coupled
from structgraph.canonical.form import Form, JointForm
from structgraph.fast import units
from structgraph.fast.lagrangian.coupled import CoupledKinks
from structgraph.fast.lagrangian.log_dets import LogDetAt, log_det_on
from structgraph.fast.lagrangian.terms import Envelope, Kinks, Term, TermAt, is_kink
from structgraph.linalg.curvature import Curvature


class Barrier(NamedTuple):
    """One graph's log-det."""

    member: int
    columns: slice
    weight: float
    at: Callable[[Array], LogDetAt]


class Objective:
    """``cost'x`` plus the kinks, the log-dets and the terms.

    A start tells which atoms are smooth.
    """

    def __init__(self, form: Form, start: Array) -> None:
        self.form = form
        self.cost = form.full_cost
        self.kinks = Kinks.of(form)
        for part in form.parts:
            if isinstance(part.atom, Coupled):
                assert isinstance(form, JointForm)
                self.kinks = CoupledKinks(self.kinks, part.atom, form.space)
        self.smooth: list[Term] = []
        self.envelopes: list[Envelope] = []
        for part in form.parts:
            if isinstance(part.atom, LogDet | Coupled) or is_kink(part, form):
                continue
            z = part.map.apply(form.space, self.kinks.clipped(start))
            if jacobians.has_hessian(part.atom) and np.isfinite(part.atom.value(z)):
                self.smooth.append(Term(part, form))
            else:
                self.envelopes.append(Envelope(part, form))
        self.terms = [*self.smooth, *self.envelopes]
        self.barriers = [
            Barrier(k, form.space.columns(k), atom.weight, log_det_on(graph.space, atom.shift))
            for k, graph in enumerate(form.members)
            if (atom := graph.log_det) is not None
        ]

    @cached_property
    def guessed(self) -> units.Units:
        """The sizes of what has no curvature of its own, and may be zero or near it."""
        return units.guessed(self.form)

    def follow(self, x: Array) -> None:
        """Guess the sizes again from a point, since a later one may be zero and show none."""
        if self.form.tail.size or len(self.barriers) < len(self.form.members):
            self.guessed = units.at_iterate(self.form, x, self.guessed)


class Point:
    """The objective at x. Its derivatives are worked out when they are first needed."""

    def __init__(
        self, objective: Objective, x: Array, log_dets: list[LogDetAt] | None = None
    ) -> None:
        self.objective = objective
        self.x = x
        barriers = objective.barriers
        self.log_dets = log_dets or [barrier.at(x[barrier.columns]) for barrier in barriers]
        self.value = sum(b.weight * at.value for b, at in zip(barriers, self.log_dets, strict=True))
        self.terms: list[TermAt] = []
        if np.isfinite(self.value):
            self.terms = [term.at(x) for term in objective.terms]
            self.of_kinks = objective.kinks.value(x)
            self.value += float(objective.cost @ x) + self.of_kinks
            self.value += sum(term.value for term in self.terms)

    def with_new_envelopes(self) -> "Point":
        """The same point, after the envelopes have changed."""
        return Point(self.objective, self.x, self.log_dets)

    @property
    def duals(self) -> list[Array]:
        """Each envelope's slope, which is its next multiplier."""
        return [at.slope for at in self.terms[len(self.objective.smooth) :]]

    @cached_property
    def _of_linear_terms(self) -> float:
        return float(np.abs(self.objective.cost) @ np.abs(self.x)) + self.of_kinks

    @cached_property
    def magnitude(self) -> float:
        """The size of the numbers that the value adds up, which sets its rounding."""
        of_log_dets = self.unit * len(self.objective.form.space.nodes)
        return self._of_linear_terms + sum(abs(term.value) for term in self.terms) + of_log_dets

    @cached_property
    def unit(self) -> float:
        """The objective's size for one node."""
        objective = self.objective
        if objective.barriers:
            return min(barrier.weight for barrier in objective.barriers)
        total = self._of_linear_terms
        for term, at in zip(objective.terms, self.terms, strict=True):
            total += float(np.abs(at.slope) @ np.abs(term.image(self.x)))
        return total / len(objective.form.space.nodes) or objective.guessed.objective

    @cached_property
    def gradient(self) -> Array:
        """The gradient of all but the kinks."""
        objective = self.objective
        gradient = objective.cost.copy()
        for barrier, at in zip(objective.barriers, self.log_dets, strict=True):
            gradient[barrier.columns] += barrier.weight * at.gradient
        for term, here in zip(objective.terms, self.terms, strict=True):
            term.add_adjoint(here.slope, gradient)
        return gradient

    @cached_property
    def slopes(self) -> Array:
        """The objective's slope in each entry, or zero where a bound or a kink holds it."""
        kinks = self.objective.kinks
        if not isinstance(kinks, CoupledKinks):
            return kinks.slopes(self.x, self.gradient)
        return np.asarray((self.x - kinks.prox(*self.gradient_step)) * self.curvature)

    @property
    def gradient_step(self) -> tuple[Array, Array]:
        """The input of the kinks' prox in a proximal gradient step, and that step's lengths."""
        return self.x - self.gradient / self.curvature, 1 / self.curvature

    @cached_property
    def hessians(self) -> list[Curvature]:
        """Each term's, in its rows."""
        return [term.hessian() for term in self.terms]

    @cached_property
    def curvature(self) -> Array:
        """The curvature in each entry, without the envelopes'.

        With no log-det, it is at least such that the largest entry is worth one unit.
        """
        objective = self.objective
        curvature = np.zeros(len(self.x))
        for barrier, at in zip(objective.barriers, self.log_dets, strict=True):
            curvature[barrier.columns] = barrier.weight * at.curvature
        for term, here in zip(objective.smooth, self.terms, strict=False):
            term.add_adjoint(here.hessian().diagonal, curvature, squared=True)
        space = objective.form.space
        for k, graph in enumerate(objective.form.members):
            if graph.log_det is None:
                run = space.columns(k)
                size = np.abs(self.x[run]).max(initial=0) or objective.guessed.of_x[run].max()
                curvature[run] = np.maximum(curvature[run], self.unit / size**2)
        if objective.form.tail.size:
            tail = slice(space.size, None)
            sizes = np.maximum(np.abs(self.x[tail]), objective.guessed.of_x[tail])
            curvature[tail] = np.maximum(curvature[tail], self.unit / sizes**2)
        return curvature + TINY

    @cached_property
    def sizes(self) -> Array:
        """How far each entry moves for one unit of the objective."""
        return np.asarray(np.sqrt(self.unit / self.curvature))

    @cached_property
    def relative_slopes(self) -> Array:
        """What each entry would gain by moving by its own size, in the objective's units."""
        return np.asarray(np.abs(self.slopes) * self.sizes / self.unit)

    def row_sizes(self, envelope: Envelope) -> Array:
        """How far each row moves when the entries in use change by about their own size."""
        squared_sizes = self.sizes**2
        is_used = ~self.objective.kinks.are_met(self.x)
        of_used = envelope.squares @ np.where(is_used, squared_sizes, 0.0)
        squares = np.maximum(of_used, envelope.squares @ squared_sizes / envelope.lengths)
        return np.sqrt(np.where(squares > 0, squares, squares.max() or 1.0))
