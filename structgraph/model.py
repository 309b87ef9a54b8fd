"""Terms on a space: what the outer loops work with."""

from dataclasses import dataclass
from functools import cached_property

from structgraph.arrays import Array
from structgraph.spaces import LaplacianSpace, PrecisionSpace, Space
from structgraph.step import GraphStep, PrecisionStep, Step
from structgraph.terms.base import Loss, Term
from structgraph.terms.concave import Concave
from structgraph.terms.discrete import Discrete
from structgraph.terms.spectral import Spectral


@dataclass(frozen=True, eq=False)
class Model:
    """A loss and further terms, bound to the nodes of `space`."""

    space: Space
    loss: Loss
    terms: tuple[Term, ...]

    @cached_property
    def moving(self) -> tuple[Term, ...]:
        """The terms whose surrogate moves with the point."""
        every = (self.loss, *self.terms)
        moving = [t for t in every if not t.is_convex and not isinstance(t, Discrete)]
        return tuple(sorted(moving, key=lambda term: not isinstance(term, Loss | Spectral)))

    @cached_property
    def discrete(self) -> tuple[Discrete, ...]:
        """The constraints that choose a support."""
        return tuple(term for term in self.terms if isinstance(term, Discrete))

    @cached_property
    def spectral(self) -> Spectral | None:
        """The term that takes the log-det's place, if there is one."""
        return next((term for term in self.terms if isinstance(term, Spectral)), None)

    @property
    def has_log_det(self) -> bool:
        """Whether the objective holds ``-log gdet``."""
        return self.loss.is_likelihood and self.spectral is None

    @cached_property
    def fixed_step(self) -> Step:
        """The convex terms alone."""
        step: Step
        if isinstance(self.space, LaplacianSpace):
            step = GraphStep.empty(self.space)
        else:
            assert isinstance(self.space, PrecisionSpace)
            step = PrecisionStep.empty(self.space)
        for term in (self.loss, *self.terms):
            if term.is_convex:
                step = term.fold(step, None)
        return step

    def step(self, at: Array | None, bent: bool = False) -> Step:
        """The step that lies above the objective and touches it at `at`; None gives the first.

        If `bent`, it also holds the bends of the concave penalties.
        """
        step = self.fixed_step
        for term in self.moving:
            if bent and at is not None and isinstance(term, Concave):
                step = term.bend(step, at)
            else:
                step = term.fold(step, at)
        return step

    def restrict(self, allowed: Array) -> tuple["Model", Array]:
        """The model with only the flagged edges, and the index in x of what remains."""
        space, index = self.space.restrict(allowed)
        return Model(space, self.loss, self.terms), index

    def reordered(self, order: Array) -> tuple["Model", Array]:
        """The model on the nodes taken in this order, and the index in x of its entries."""
        space, index = self.space.reordered(order)
        return Model(space, self.loss.reordered(order), self.terms), index

    def objective(self, x: Array) -> float:
        """The declared objective. Each piece of the space counts as one component."""
        space = self.space
        value = sum(
            t.evaluate(space, x) for t in (self.loss, *self.terms) if t is not self.spectral
        )
        if self.spectral is not None:
            return value + self.spectral.evaluate(space, x, self.loss.is_likelihood)
        return value - space.log_gdet(x) if self.has_log_det else value
