"""Put an answer into the declared terms, before it is given a status."""

import numpy as np

from structgraph.canonical.canonicalize import expand, form_of
from structgraph.canonical.duals import Duals, has_no_cost
from structgraph.certificates.audit import AGREEMENT, Probes, audit, misreading
from structgraph.modeling.domain import MinusLogDet
from structgraph.modeling.model import BaseModel
from structgraph.modeling.point import Point, worst
from structgraph.modeling.solution import Solution

ROUGHLY = 1e-2  # a relative error that only a gross fault exceeds


def imbalance(point: Point, solution: Solution) -> float:
    """How much of the cost an answer's duals leave, measured without any guess of the units.

    It is the larger of two shares. One is of the objective's scale, if each entry moves by its own
    size. The other is of the slopes that meet at an entry, which shows one that is stuck near zero.
    """
    expansion = expand(point.model)
    with np.errstate(all="ignore"):
        duals = Duals(expansion, point, solution.duals)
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
        has_fallen = value < np.inf and value <= ROUGHLY * magnitude
        return bool(has_fallen and worst(point.violations(ROUGHLY)) <= ROUGHLY)
