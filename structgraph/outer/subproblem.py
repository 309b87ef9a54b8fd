"""A convex problem within a loop, as each back end needs it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor
from structgraph.canonical.atoms import ConcaveRemainder, LogDet
from structgraph.canonical.canonicalize import atoms_of, canonicalize, convex_part
from structgraph.canonical.form import Form, Part
from structgraph.canonical.maps import MATRIX
from structgraph.modeling.concave import Tangent
from structgraph.modeling.majorize import majorize
from structgraph.modeling.model import Model
from structgraph.modeling.penalties import L1
from structgraph.modeling.solution import Solution
from structgraph.modeling.spaces import OnEdges, Space

WHOLE_NODES = 30  # below this, a round of majorizing Spectral costs less than Newton's overhead


@dataclass(frozen=True, eq=False)
class Subproblem:
    """The fast back end solves the canonical `form`, and the reference what `declare` returns.

    The two are narrowed side by side, and neither is derived from the other. Declaring waits until
    it is asked for, since a search narrows a problem hundreds of times.
    """

    form: Form
    declare: Callable[[], Model]

    @classmethod
    def of(cls, convex: Model) -> "Subproblem":
        """A model that is convex already."""
        return cls(convex_part(convex), lambda: convex)

    @classmethod
    def majorizing(cls, model: Model, at: Array | None, remainders: bool = False) -> "Subproblem":
        """A model's surrogate at a point, perhaps with the remainders of its concave penalties."""
        convex, space = majorize(model, at), model.space
        form = canonicalize(model, (convex.loss, *convex.terms))
        if remainders:
            tangents = (term for term in convex.terms if isinstance(term, Tangent))
            found = (
                ConcaveRemainder(t.penalty, space.entries(t.penalty.alpha), space.entries(t.alpha))
                for t in tangents
            )
            form, term = replace(form, remainders=tuple(found)), model.spectral
            is_smooth = term and model.loss.is_likelihood and (term.low, term.high) == (0, np.inf)
            if term and is_smooth and len(space.nodes) >= max(WHOLE_NODES, 2 * term.k):
                whole = canonicalize(model, (*model.loss.majorize(model, at), *convex.terms))
                whole = whole.without(LogDet).plus([Part(LogDet(softened=term), MATRIX)])
                form = replace(form, whole=replace(whole, remainders=form.remainders))
        return cls(form, lambda: convex)

    @property
    def space(self) -> Space:
        """The matrices that it ranges over."""
        return self.form.space

    def on(self, space: Space) -> "Subproblem":
        """The same problem, with its edges described in another way."""
        return Subproblem(
            replace(self.form, space=space), lambda: replace(self.declare(), space=space)
        )

    def restrict(self, allowed: Array) -> tuple["Subproblem", Array]:
        """The problem with only the flagged edges, and the index in x of what remains."""
        form, index = self.form.restrict(allowed)
        return Subproblem(form, lambda: self.declare().restrict(allowed)[0]), index

    def within(self, members: Array) -> tuple["Subproblem", Array]:
        """The problem on the flagged nodes alone, and the index in x of its edges."""
        form, index = self.form.within(members)
        return Subproblem(form, lambda: self.declare().within(members)), index

    def with_ky_fan(self, slopes: Array, shift: Array) -> "Subproblem":
        """Add a lasso with these weights on the edges, and let any log-det take this shift."""
        term = L1(OnEdges(self.space.declared_edges, slopes))
        parts, cost = atoms_of(term, self.space)
        form = self.form.plus(parts, cost)
        if form.log_det is not None:
            form = form.without(LogDet).plus([Part(LogDet(shift), MATRIX)])

        def declare() -> Model:
            model = self.declare()
            return replace(model, terms=(*model.terms, term), shift=shift)

        return Subproblem(form, declare)


Solve: TypeAlias = Callable[[Subproblem, Solution | None, Monitor], Solution]
"""A back end: it takes a convex problem, a start if there is one, and the limits."""
