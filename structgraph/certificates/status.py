"""Put an answer into the declared terms, before it is given a status."""

import numpy as np

from structgraph.canonical.canonicalize import expand, form_of
from structgraph.canonical.duals import Duals, has_no_cost
from structgraph.canonical.translation import Expansion
from structgraph.certificates.audit import AGREEMENT, Probes, audit, misreading
from structgraph.modeling.domain import MinusLogDet
from structgraph.modeling.model import BaseModel
from structgraph.modeling.point import Point, worst
from structgraph.modeling.solution import DualsByName, Solution

ROUGHLY = 1e-2  # a relative error that only a gross fault exceeds
FARTHER = 1e20


def _on_bounds(expansion: Expansion, point: Point, given: DualsByName) -> DualsByName:
    """The duals, without those of the sets that the point lies well within."""
    x = expansion.tail.appended(point.x, point.auxiliaries)
    duals = dict(given)
    for atom, map_ in expansion.parts:
        if not atom.is_set or map_.name not in duals or map_.degree_rows(expansion.space):
            continue
        z = map_.apply(expansion.space, x)
        is_within = atom.excess(z) < -ROUGHLY * np.abs(z).max(initial=0)
        if len(is_within) and np.shape(duals[map_.name]) == z.shape:
            is_free = is_within if atom.separable else is_within.all()
            duals[map_.name] = np.where(is_free, 0.0, duals[map_.name])
    return duals


def imbalance(point: Point, solution: Solution) -> float:
    """How much of the cost an answer's duals leave, measured without any guess of the units.

    It is the larger of two shares. One is of the objective's scale, if each entry moves by its own
    size. The other is of the slopes that meet at an entry, which shows one that is stuck near zero.
    """
    expansion = expand(point.model)
    with np.errstate(all="ignore"):
        duals = Duals(expansion, point, _on_bounds(expansion, point, solution.duals))
        if not duals.are_complete:
            return 0.0
        leftover = np.abs(duals.leftover)
        sizes = np.abs(duals.x)
        negligible = ROUGHLY * point.scale / len(point.model.space.nodes) / sizes.max()
        at_entries = leftover / (
            duals.magnitudes() + np.where(has_no_cost(duals.cost), negligible, 0.0)
        )
        return float(np.nan_to_num(max(leftover @ sizes / point.scale, at_entries.max())))


def disagreement(point: Point) -> float:
    """How far the canonical form's objective at an answer is from the declared one, for its scale.

    The two may differ only by the error in the form's own auxiliary variables. Any other
    difference raises `InternalError`, and so does a CVXPY term that was misread near the answer.
    """
    model = point.model
    expansion = expand(model)
    probes = Probes(expansion, point)
    if any(placed.term.cvx_statements for placed in model.placed):
        audit(expansion, probes, only_written=True)

    translated = {
        (id(source.term), source.member) for t in expansion.translations for source in t.sources
    }
    pairs = [
        (placed, value)
        for placed, value in zip(model.placed, point.values, strict=True)
        if (id(placed.term), placed.member) in translated
        and not isinstance(placed.term, MinusLogDet)
    ]
    declared = sum(value for _, value in pairs)
    values = form_of(model, expansion).values(point.x, point.auxiliaries)
    difference = abs(declared - sum(values))
    if difference <= AGREEMENT * np.abs(values).sum():
        return 0.0
    magnitude = sum(placed.magnitude(point.x, point.auxiliaries) for placed, _ in pairs)
    if difference <= AGREEMENT * max(magnitude, point.scale):
        return 0.0
    if any(isinstance(key, str) for key in expansion.tail.fillings):
        return float(np.nan_to_num(difference / point.scale, nan=np.inf))
    audit(expansion, probes, only_written=not model.is_convex)  # it names the term, if it can
    raise misreading("the objective", f"it is {declared:.9g}, and was read as {sum(values):.9g}")


def has_fallen(model: BaseModel, far: Solution) -> bool:
    """Whether a far point is roughly feasible, and the objective has not risen with its size.

    A log-det is left out, since it falls only as a logarithm does.
    """
    pairs = zip(model.space.members, model.space.split(far.x), strict=True)
    point = Point(model, np.concatenate([space.clipped(x) for space, x in pairs]), far.auxiliaries)
    terms = [p for p in model.placed if not (p.is_constraint or isinstance(p.term, MinusLogDet))]
    with np.errstate(all="ignore"):
        value = sum(placed.value(point.x, point.auxiliaries) for placed in terms)
        magnitude = sum(placed.magnitude(point.x, point.auxiliaries) for placed in terms)
        if not (value < np.inf and value <= ROUGHLY * magnitude):
            return False
        # What is far for a guess of the units may still be within a wide bound.
        auxiliaries = {key: FARTHER * values for key, values in point.auxiliaries.items()}
        farther = Point(model, FARTHER * point.x, auxiliaries)
        return all(worst(own.violations(ROUGHLY)) <= ROUGHLY for own in (point, farther))
