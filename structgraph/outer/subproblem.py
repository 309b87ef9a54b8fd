"""A convex problem within a loop, as each back end needs it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeAlias

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor
from structgraph.canonical.atoms import ConcaveRemainder, LogDet
from structgraph.canonical.canonicalize import canonicalize
from structgraph.canonical.form import Form, Part
from structgraph.canonical.maps import MATRIX
from structgraph.canonical.rules import atoms_of
from structgraph.modeling.concave import Tangent
from structgraph.modeling.majorize import majorize
from structgraph.modeling.model import BaseModel, Model
from structgraph.modeling.penalties import L1
from structgraph.modeling.solution import Solution
from structgraph.modeling.spaces import OnEdges, Space

WHOLE_NODES = 30  # below this, majorizing Spectral is quick enough, and often ends lower


def _spectral_form(model: Model, at: Array | None) -> Form | None:
    """The form with a `Spectral` itself in the log-det's place, if that is smooth and worth it."""
    spectral = model.spectral
    if (
        spectral is None
        or not model.is_likelihood
        or spectral.low > 0
        or spectral.high < float("inf")
    ):
        return None
    if len(model.space.nodes) < max(WHOLE_NODES, 2 * spectral.k):
        return None
    form = canonicalize(majorize(model.without_spectral, at))
    return form.without(LogDet).plus([Part(LogDet(softened=spectral), MATRIX)])


def _with_remainders(model: Model, convex: Model, at: Array | None) -> Form:
    space = model.space
    remainders = tuple(
        ConcaveRemainder(term.penalty, space.entries(term.penalty.alpha), space.entries(term.alpha))
        for term in convex.terms
        if isinstance(term, Tangent)
    )
    whole = _spectral_form(model, at)
    if whole is not None:
        whole = replace(whole, remainders=remainders)
    return replace(canonicalize(convex), remainders=remainders, whole=whole)


@dataclass(frozen=True, eq=False)
class Subproblem:
    """The fast back end solves the canonical `form`, and the reference what `declare` returns.

    The two are narrowed side by side, and neither is derived from the other. Each is made only when
    it is asked for, since a search narrows a problem hundreds of times. Only one graph's problem
    can be narrowed.
    """

    space: Any
    canonicalize: Callable[[], Form]
    declare: Callable[[], Any]
    has_user_terms: bool

    @classmethod
    def of(cls, convex: BaseModel) -> "Subproblem":
        """A model that is convex already."""
        return cls(
            convex.space, partial(canonicalize, convex), lambda: convex, convex.has_user_terms
        )

    @classmethod
    def majorizing(
        cls, model: BaseModel, at: Array | None, remainders: bool = False
    ) -> "Subproblem":
        """A model's surrogate at a point, perhaps with the remainders of its concave penalties."""
        convex = majorize(model, at)
        step = cls.of(convex)
        if remainders and isinstance(model, Model) and isinstance(convex, Model):
            return replace(step, canonicalize=partial(_with_remainders, model, convex, at))
        return step

    @cached_property
    def form(self) -> Form:
        """The canonical form."""
        return self.canonicalize()

    @property
    def n_remainders(self) -> int:
        """The number of non-convex terms that the form holds in full."""
        return len(self.form.remainders) + (self.form.whole is not None)

    def _narrowed(self, form: Form, declare: Callable[[], Model]) -> "Subproblem":
        return Subproblem(form.space, lambda: form, declare, self.has_user_terms)

    def on(self, space: Space) -> "Subproblem":
        """The same problem, with its edges described in another way."""
        form = replace(self.form, space=space)
        return self._narrowed(form, lambda: replace(self.declare(), space=space))

    def restrict(self, allowed: Array) -> tuple["Subproblem", Array]:
        """The problem with only the flagged edges, and the index in x of what remains."""
        form, index = self.form.restrict(allowed)
        return self._narrowed(form, lambda: self.declare().restrict(allowed)[0]), index

    def within(self, members: Array) -> tuple["Subproblem", Array]:
        """The problem on the flagged nodes alone, and the index in x of its edges."""
        form, index = self.form.within(members)
        return self._narrowed(form, lambda: self.declare().within(members)), index

    def with_ky_fan(self, slopes: Array, shift: Array) -> "Subproblem":
        """Add a lasso with these weights on the edges, and let any log-det take this shift."""
        term = L1(OnEdges(self.space.declared_edges, slopes))
        atoms = atoms_of(term, self.space)
        form = self.form.plus(atoms.parts, atoms.cost)
        if form.log_det is not None:
            form = form.without(LogDet).plus([Part(LogDet(shift), MATRIX)])

        def declare() -> Model:
            model: Model = self.declare()
            return replace(model, terms=(*model.terms, term), shift=shift)

        return self._narrowed(form, declare)


Solve: TypeAlias = Callable[[Subproblem, Solution | None, Monitor], Solution]
"""A back end: it takes a convex problem, a start if there is one, and the limits."""
