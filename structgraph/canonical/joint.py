"""The canonical form of several graphs: each one's own form, and the atoms that tie them."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.errors import UnboundedError
from structgraph.canonical.atoms import Atom, Box, Norm1, Quadratic, UserAtom
from structgraph.canonical.boundedness import check_bounded
from structgraph.canonical.canonicalize import convex_part
from structgraph.canonical.form import Form, Part
from structgraph.canonical.lowering import Lowered, Lowering
from structgraph.canonical.maps import EDGES, Map, Rows
from structgraph.modeling.joint import JointModel, JointSpace


@dataclass(frozen=True, eq=False)
class CoupledEdges:
    """The coupling, with every member's lasso, ridge and signs, which share one prox.

    The arrays have a row for each edge and a column for each member; see `linalg.couplings`.
    """

    fused: bool
    beta: Array
    up: Array
    down: Array
    ridge: Array

    def prox(self, v: Array, step: Array) -> tuple[Array, Array]:
        """The prox with a step for each entry, and the coupling's own subgradient there."""
        from structgraph.linalg.couplings import couple_all  # it loads Numba

        return couple_all(
            self.fused, 1 / step + self.ridge, v / step, self.up, self.down, self.beta
        )


class _Stack(Map):
    """The members' matrices, one after another."""

    def apply(self, space: Any, x: Array) -> Array:
        return np.asarray(space.view("matrix", x).ravel())


def _joins_coupling(atom: Atom, map_: Any) -> bool:
    is_sign = isinstance(atom, Box) and not (np.ndim(atom.low) or np.ndim(atom.high))
    return map_ is EDGES and (is_sign or isinstance(atom, Norm1 | Quadratic))


def _without_coupled_atoms(form: Form) -> Form:
    """What is left on single edges cannot share that prox, so it gets rows of its own."""
    parts = []
    for number, (atom, map_) in enumerate(form.parts):
        if not _joins_coupling(atom, map_):
            apart = map_ is EDGES and atom.separable
            rows = Rows(f"edges {number}", EDGES.operator(form.space)) if apart else map_
            parts.append(Part(atom, rows))
    return replace(form, parts=tuple(parts))


@dataclass(frozen=True, eq=False)
class JointForm:
    """The members' lowered forms, and `ties`, which is that of the terms in plain CVXPY."""

    model: JointModel
    members: tuple[Lowered, ...]
    ties: Lowered

    @property
    def space(self) -> JointSpace:
        """The members' spaces."""
        return self.model.space

    @cached_property
    def rest(self) -> list[Form]:
        """Each member's form, less the atoms in `coupled`."""
        return [_without_coupled_atoms(member.form) for member in self.members]

    @cached_property
    def coupled(self) -> CoupledEdges:
        """The coupling and the atoms that join it, with the members' weights."""
        space, weights, coupling = self.space, self.model.weights, self.model.coupling
        forms = [member.form for member in self.members]
        ups = [np.where(form.edge_bounds.high <= 0, np.inf, 2 * form.l1) for form in forms]
        downs = [np.where(form.edge_bounds.low >= 0, np.inf, 2 * form.l1) for form in forms]
        beta = np.zeros((len(space.union), len(forms)))
        beta[:, :-1] = 2 * coupling.beta
        return CoupledEdges(
            coupling.is_fused,
            beta,
            weights * space.table(ups, np.inf),
            weights * space.table(downs, np.inf),
            weights * space.table([form.curvature(EDGES) for form in forms]),
        )


def check_jointly_bounded(model: JointModel) -> None:
    """Raise `UnboundedError` if one graph plainly grows without limit, or all do together."""
    forms, is_tied = [convex_part(member) for member in model.members], np.any(model.coupling.beta)
    if model.terms or (is_tied and not model.coupling.is_fused):
        return
    for form in forms:
        try:
            check_bounded(form)
        except UnboundedError:
            if not is_tied:
                raise
        else:
            if is_tied:
                return
    first = forms[0]
    if is_tied and all(
        m.space.nodes == model.nodes and m.space.size == first.space.size for m in model.members
    ):
        check_bounded(replace(first, cost=np.mean([form.cost for form in forms], axis=0)))


def ties_of(model: JointModel) -> Form:
    """The form of the terms in plain CVXPY that lie between the graphs."""
    space: Any = model.space
    shape = (len(model.members), *model.members[0].space.shape("matrix"))
    parts = (Part(UserAtom(term, shape), _Stack("term")) for term in model.terms)
    return Form(space, np.zeros(space.size), tuple(parts))


class JointLowering:
    """Makes forms of convex joint models, and asks CVXPY about the same terms only once."""

    def __init__(self) -> None:
        self.lowerings: dict[int, Lowering] = defaultdict(Lowering)

    def __call__(self, model: JointModel) -> JointForm:
        members = (self.lowerings[k](convex_part(own)) for k, own in enumerate(model.members))
        return JointForm(model, tuple(members), self.lowerings[-1](ties_of(model)))
