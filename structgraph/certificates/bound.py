"""Bound a convex model's optimum from below, by weak duality.

Every atom lies above affine minorants. If one is chosen for each so that their slopes cancel the
cost, their sum is a constant that no point can be below.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.floats import ROUNDING
from structgraph.canonical.atoms import LogDet, UserAtom
from structgraph.canonical.canonicalize import expand
from structgraph.canonical.duals import Duals
from structgraph.canonical.form import Part
from structgraph.canonical.maps import on_graph
from structgraph.canonical.prox_checks import checked_prox
from structgraph.canonical.scaling import with_tail
from structgraph.canonical.translation import Expansion
from structgraph.certificates.audit import Probes, audit, audit_cones
from structgraph.certificates.minorants import Minorants, Supported, Tangent
from structgraph.certificates.repair import on_single_entries, repairs
from structgraph.modeling.domain import MinusLogDet
from structgraph.modeling.point import FEASIBLE, Point, node_sizes
from structgraph.modeling.solution import DualsByName

TIGHT = 1e-7  # of the objective's scale: a gap that is not worth another repair


class Bound(NamedTuple):
    """A number that the optimum is not below.

    `pressure` is how far the optimum can fall, if each constraint gives way by its own size.
    """

    value: float = -np.inf
    pressure: float = 0.0


def _sizes(expansion: Expansion, point: Point, x: Array) -> Array:
    """The size of each entry of x with its tail."""
    model = point.model
    pairs = zip(model.members, model.space.split(point.x), strict=True)
    sizes = np.concatenate([m.space.units(np.sqrt(node_sizes(m, part))) for m, part in pairs])
    sizes = with_tail(expansion.parts, expansion.space, expansion.tail, sizes)
    return np.asarray(np.maximum(sizes, np.abs(x)))


def _minorants(expansion: Expansion, point: Point, duals: Duals) -> tuple[Minorants, list[int]]:
    """A solve's duals as slopes that the atoms can have, and the position of each one's part."""
    space = expansion.space
    pairs = zip(point.model.placed, point.values, strict=True)
    log_dets = {p.member: v / p.weight for p, v in pairs if isinstance(p.term, MinusLogDet)}
    cost = expansion.cost()
    parts = []
    slopes = []
    positions = []
    tangents = []
    for position, (atom, map_) in enumerate(expansion.parts):
        slope = duals.slopes[position]
        if isinstance(atom, LogDet):
            member = on_graph(map_)[1]
            graph = space.members[member]
            found = duals.log_dets[position]
            assert found is not None
            if graph.is_on_edges:
                columns = space.columns(member)
                tangents.append(
                    Tangent(graph, columns, atom.weight, log_dets[member], found.gradient)
                )
                continue
            atom = replace(atom, offset=graph.null_space(np.ones(len(graph.nodes))))
            slope = atom.gradient(map_.apply(space, duals.x))
        elif isinstance(atom, UserAtom):
            touching, slope = checked_prox(atom, map_.apply(space, duals.x), slope)
            atom = Supported(slope, float(slope @ touching) - atom.value(touching), atom.is_set)
        parts.append(Part(atom, map_))
        slopes.append(slope)
        positions.append(position)
    if not all(np.isfinite(slope).all() for slope in slopes):
        slopes = [np.nan_to_num(slope, posinf=0.0, neginf=0.0) for slope in slopes]
    slopes = [part.atom.nearest_slope(y) for part, y in zip(parts, slopes, strict=True)]
    sizes = _sizes(expansion, point, duals.x)
    minorants = Minorants(
        space, duals.x, sizes, point.scale, cost, tuple(parts), tuple(slopes), tuple(tangents)
    )
    return minorants, positions


def shows_conflict(point: Point, given: DualsByName) -> bool:
    """Whether a solve's duals prove that no point meets the constraints, by Farkas's lemma.

    Where none does, the sets' multipliers grow until the objective's slope is small beside them.
    They then bound the objective 0 from below by a positive number.
    """
    expansion = expand(point.model)
    with np.errstate(all="ignore"):
        duals = Duals(expansion, point, given)
        if any(slope is None for slope in duals.log_dets.values()):
            return False
        start = _minorants(expansion, point, duals)[0]
        sets = [k for k, part in enumerate(start.parts) if part.atom.is_set]
        # The slopes on single entries have taken up the objective's, so a repair sets them anew.
        on_entries = on_single_entries(start)
        alone = replace(
            start,
            cost=np.zeros(len(start.cost)),
            parts=tuple(start.parts[k] for k in sets),
            slopes=tuple(0 * start.slopes[k] if k in on_entries else start.slopes[k] for k in sets),
            tangents=(),
        )
        if not any(found.level() > FEASIBLE * found.pressure for found in repairs(alone)):
            return False
    audit(expansion, Probes(expansion, point))
    return True


def rounding_of(point: Point) -> float:
    """The most that rounding is taken to have changed the objective by.

    Sums are pairwise and factorisations stable, so a few dozen units in the last place of the
    numbers that a term adds up cover it at any size.
    """
    terms = (placed for placed in point.model.placed if not placed.is_constraint)
    return ROUNDING * sum(placed.magnitude(point.x, point.auxiliaries) for placed in terms)


def lower_bound(point: Point, given: DualsByName) -> Bound:
    """Bound a convex model's optimum from any point, and any duals that a solve has left."""
    return bound_with_slopes(point, given)[0]


def bound_with_slopes(point: Point, given: DualsByName) -> tuple[Bound, list[Array] | None]:
    """The `lower_bound`, and the slope that it has given each part of the model's expansion."""
    if not np.isfinite(point.objective):
        return Bound(), None
    if not point.model.space.size and not point.auxiliaries:
        return Bound(point.objective), None
    expansion = expand(point.model)
    probes = Probes(expansion, point)
    audit(expansion, probes)

    with np.errstate(all="ignore"):  # an infinite bound is an answer
        duals = Duals(expansion, point, given)
        if any(slope is None for slope in duals.log_dets.values()):
            return Bound(), None
        start, positions = _minorants(expansion, point, duals)
        best = None
        value = -np.inf
        for minorants in repairs(start):
            level = expansion.constant + minorants.level()
            if level > value:
                best = minorants
                value = level
            if point.objective - value <= TIGHT * point.scale:
                break
    if best is None:
        return Bound(), None

    # A log-det is off by the rounding of its matrix, times its gradient.
    used = np.where(best.x != 0, best.sizes, 0.0)
    of_log_dets = sum(t.weight * float(np.abs(t.gradient) @ used[t.columns]) for t in best.tangents)
    allowance = rounding_of(point) + ROUNDING * of_log_dets
    slopes = list(duals.slopes)
    for position, slope in zip(positions, best.slopes, strict=True):
        slopes[position] = slope
    for translation, own in expansion.by_translation(slopes):
        if translation.is_conic:
            audit_cones(translation, own, probes, allowance + TIGHT * point.scale)
    return Bound(value - allowance, best.pressure), slopes
