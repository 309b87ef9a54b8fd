"""Translate a convex model term by term, and merge the translations into one canonical form."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.errors import UnsupportedError
from structgraph.canonical import rules
from structgraph.canonical.atoms import (
    Atom,
    Box,
    FactorLikelihood,
    LogDet,
    Norm1,
    Quadratic,
    UserAtom,
)
from structgraph.canonical.couplings import Coupled, EdgeTerms, TableNorm
from structgraph.canonical.form import Form, JointForm, Part, merged
from structgraph.canonical.maps import DEGREES, EDGES, MATRIX, Declared, OnMember, Rows, on_graph
from structgraph.canonical.translation import Cost, Expansion, Translation
from structgraph.modeling.domain import MinusLogDet, Semidefinite
from structgraph.modeling.losses import Gaussian
from structgraph.modeling.model import BaseModel, Model, Placed
from structgraph.modeling.product import ProductSpace
from structgraph.modeling.spaces import Space
from structgraph.modeling.terms import Loss


def check_prox(model: BaseModel) -> None:
    """Refuse a convex term that has no rule, no statement in CVXPY, and no `project` or `prox`."""
    for placed in model.placed:
        term = placed.term
        method = "project" if placed.is_constraint else "prox"
        if term.is_convex and not (term.has_atoms or term.cvx_statements or hasattr(term, method)):
            raise UnsupportedError(
                f"The fast back end needs {term.display_name} to define cvx() or {method}()."
            )


def _by_prox(placed: Placed, number: int) -> rules.Atoms:
    term = placed.term
    return rules.Atoms(
        (Part(UserAtom(term, placed.space), Declared(f"term {number}", term.seen_view)),)
    )


def _translated(placed: Placed, atoms: rules.Atoms, model: BaseModel) -> Translation:
    """A term's own atoms, with its weight and on the whole space."""
    weight = placed.weight
    parts = []
    for atom, map_ in atoms.parts:
        if placed.member is not None:
            map_ = OnMember.of(map_, model.space, placed.member)
        parts.append(Part(atom if weight == 1 else atom.times(weight), map_))
    costs = []
    if atoms.cost is not None:
        costs.append(Cost(placed.columns.start, atoms.cost if weight == 1 else weight * atoms.cost))
    return Translation((placed,), tuple(parts), tuple(costs), weight * atoms.constant)


def _is_translated(placed: Placed) -> bool:
    """Where the loss's matrix is not linear in x, one engine takes the likelihood as a whole."""
    if placed.member is not None and not placed.space.is_linear:
        return placed.term.is_convex and not isinstance(
            placed.term, Loss | MinusLogDet | Semidefinite
        )
    return placed.term.is_convex


def _by_rules(terms: Sequence[Placed], memo: dict[int, Any]) -> list[rules.Atoms]:
    """Each term's atoms. The memo keeps these terms' for the next call, and forgets any others."""
    known = {}
    for term, _, space, _, _ in terms:
        # Holding the term keeps its id from being reused.
        known[id(term)] = memo.get(id(term)) or (term, rules.atoms_of(term, space))
    memo.clear()
    memo.update(known)
    return [known[id(placed.term)][1] for placed in terms]


def expand(model: BaseModel, *, built_in_only: bool = False) -> Expansion:
    """Translate a model's convex terms."""
    built_in: dict[int | None, list[Placed]] = {}
    written = []
    by_prox = []
    for placed in filter(_is_translated, model.placed):
        if placed.term.has_atoms:
            built_in.setdefault(placed.member, []).append(placed)
        elif placed.term.cvx_statements and not built_in_only:
            written.append(placed)
        elif not built_in_only:
            by_prox.append(placed)

    translations = []
    for member, terms in built_in.items():
        memo = model.memo if member is None else model.members[member].memo
        for placed, atoms in zip(terms, _by_rules(terms, memo), strict=True):
            translations.append(_translated(placed, atoms, model))
    if by_prox:
        check_prox(model)
    for number, placed in enumerate(by_prox):
        translations.append(_translated(placed, _by_prox(placed, number), model))
    if not written:
        return Expansion(model.space, tuple(translations))
    from structgraph.canonical.lowering import lowered  # it loads CVXPY

    read = lowered(written, model.space)
    return replace(read, translations=(*translations, *read.translations))


def _edge_bounds(box: Box, rows: Rows, space: Space) -> Box:
    """Bounds on rows that hold one edge each, as bounds on the edges, which then hold exactly."""
    edge = rows.matrix.indices
    ends = (box.low / rows.matrix.data, box.high / rows.matrix.data)
    low = np.full(len(space.edges), -np.inf)
    high = np.full(len(space.edges), np.inf)
    np.maximum.at(low, edge, np.where(rows.matrix.data > 0, *ends))
    np.minimum.at(high, edge, np.where(rows.matrix.data < 0, *ends))
    # The specialised engines take a sign, and know it as a number.
    if np.isinf(high).all() and space.has_nonnegative_weights() and (low <= 0).all():
        return Box(0.0, np.inf)
    if np.isinf(low).all() and not high.any() and not space.has_nonnegative_weights():
        return Box(-np.inf, 0.0)
    return Box(low, high)


def _degree_bounds(box: Box, nodes: Array, space: Space) -> Box:
    low = np.zeros(len(space.nodes))
    high = np.full(len(space.nodes), np.inf)
    np.maximum.at(low, nodes, box.low)
    np.minimum.at(high, nodes, box.high)
    return Box(low, high)


def _on_named_map(part: Part, space: Space) -> Part:
    """Bounds on single edges or on degrees join the built-in ones, which engines know."""
    atom, map_ = part
    if not (isinstance(atom, Box) and isinstance(map_, Rows)):
        return part
    if map_.nodes is not None:
        return Part(_degree_bounds(atom, map_.nodes, space), DEGREES)
    if map_.entries(space) is not None and map_.matrix.indices.max() < len(space.edges):
        return Part(_edge_bounds(atom, map_, space), EDGES)
    return part


def _graph_parts(parts: Iterable[Part], model: Model) -> tuple[Part, ...]:
    space = model.space
    found = [_on_named_map(part, space) for part in parts]
    loss = model.loss
    if not isinstance(loss, Gaussian):
        return merged(found)
    if not space.is_linear:
        return merged([Part(FactorLikelihood(loss.S), MATRIX), *found])
    if not loss.is_read_on_edges(space):
        for position, (atom, map_) in enumerate(found):
            if isinstance(atom, LogDet):
                found[position] = Part(replace(atom, covariance=loss.S), map_)
    return merged(found)


def leading_norm(parts: Iterable[Part]) -> Part | None:
    """The coupling that shares the entries' prox. It has exact ties, so a fused one goes first."""
    norms = [part for part in parts if isinstance(part.atom, TableNorm)]
    return max(norms, key=lambda part: getattr(part.atom, "fused", False), default=None)


def joins_coupling(atom: Atom) -> bool:
    """Whether an atom on single entries can share a coupling's prox."""
    if isinstance(atom, Box):
        is_number = np.ndim(atom.low) == 0 and np.ndim(atom.high) == 0
        return is_number and atom.low in (0, -np.inf) and atom.high in (0, np.inf)
    return isinstance(atom, Norm1 | Quadratic)


def _edge_terms(graph: Form) -> EdgeTerms:
    """The atoms on a member's edges that can share a coupling's prox."""
    signs = graph.edge_bounds if joins_coupling(graph.edge_bounds) else Box(-np.inf, np.inf)
    return EdgeTerms(2 * graph.l1, signs.low, signs.high, graph.curvature(EDGES))


def _joint_form(model: BaseModel, expansion: Expansion, form: Form) -> JointForm:
    space = expansion.space
    assert isinstance(space, ProductSpace)
    graphs = []
    for k, member in enumerate(model.members):
        own = (p for p in expansion.parts if isinstance(p.map, OnMember) and p.map.member == k)
        parts = _graph_parts((Part(atom, on_graph(map_)[0]) for atom, map_ in own), member)
        graphs.append(Form(member.space, form.cost[space.columns(k)], parts))
    ties = [part for part in expansion.parts if not isinstance(part.map, OnMember)]
    norm = leading_norm(ties)
    if norm is not None:
        assert isinstance(norm.atom, TableNorm)
        members = [_edge_terms(graph) for graph in graphs]
        coupled = Part(Coupled.of(norm.atom, space, members), norm.map)
        ties = [coupled if part is norm else part for part in ties]
    on_members = [
        Part(atom, OnMember.of(map_, space, k))
        for k, graph in enumerate(graphs)
        for atom, map_ in graph.parts
        if not (norm is not None and map_ is EDGES and joins_coupling(atom))
    ]
    fields: dict[str, Any] = vars(form) | {"parts": (*on_members, *ties)}
    return JointForm(**fields, graphs=tuple(graphs))


def form_of(model: BaseModel, expansion: Expansion) -> Form:
    """Merge a model's translations."""
    cost = expansion.cost()
    size = model.space.size
    has_user_terms = any(
        translation.parts and not any(source.term.has_atoms for source in translation.sources)
        for translation in expansion.translations
    )
    parts = _graph_parts(expansion.parts, model) if isinstance(model, Model) else ()
    form = Form(
        model.space,  # type: ignore[arg-type]
        cost[:size],
        parts,
        expansion.constant,
        expansion.tail,
        cost[size:],
        has_user_terms,
    )
    return form if isinstance(model, Model) else _joint_form(model, expansion, form)


def canonicalize(model: BaseModel) -> Form:
    """The form of a model's convex terms."""
    return form_of(model, expand(model))


def built_in_form(model: Model) -> Form:
    """The form of a model's built-in convex terms alone, which needs no call of CVXPY."""
    return form_of(model, expand(model, built_in_only=True))
