"""Check a model's translations against its declared terms, so that nothing rests on a misreading.

The two are compared at an answer, and at random points on both sides of it. They are convex, so
where they agree around a point, a minorant that touches one there lies below the other everywhere.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.errors import InternalError
from structgraph.canonical.atoms import LogDet
from structgraph.canonical.translation import Expansion, Translation
from structgraph.modeling.domain import MinusLogDet
from structgraph.modeling.model import Placed
from structgraph.modeling.point import Point, node_sizes
from structgraph.modeling.terms import Auxiliaries

AGREEMENT = 1e-9  # relative to the numbers that are added up; far above their rounding
CONIC_AGREEMENT = 1e-6  # the projections onto some cones are found by iterating
POWER = 3  # of a uniform draw: it spreads the moves over orders of magnitude, up to an entry's size
REACHES = (1.0, 1e-1, 1e-2, 1e-4, 1e-6)  # a move is shortened until it stays in a term's domain


class Probe(NamedTuple):
    """A point of the space, its auxiliary variables, and x with its tail."""

    x: Array
    auxiliaries: Auxiliaries
    extended: Array


def misreading(names: str, what: str) -> InternalError:
    """The error for a disagreement."""
    return InternalError(
        f"structgraph has misread {names}: {what}. No answer or proof is given. This is a fault "
        'in the library, so please report it. backend="reference" does not use that reading.'
    )


class Probes:
    """An answer, and a pair of points on opposite sides of it, at each reach."""

    def __init__(self, expansion: Expansion, point: Point) -> None:
        self.expansion = expansion
        self.point = point
        self.answer = self._probe(point.x, point.auxiliaries)
        self._pairs: dict[float, list[Probe]] = {}
        self._move: Array | None = None

    def _probe(self, x: Array, given: Auxiliaries) -> Probe:
        auxiliaries = self.expansion.defined(x, given)
        return Probe(x, auxiliaries, self.expansion.tail.appended(x, auxiliaries))

    def _random_move(self) -> Array:
        model = self.point.model
        parts = zip(model.members, model.space.split(self.point.x), strict=True)
        sizes = [member.space.units(np.sqrt(node_sizes(member, x))) for member, x in parts]
        tail = self.answer.extended[len(self.point.x) :]
        for place in self.expansion.tail.places.values():
            size = np.nan_to_num(np.abs(tail[place]).max(initial=0)) or np.median(sizes[0])
            sizes.append(np.full(place.stop - place.start, size))
        draws = np.random.default_rng(0).uniform(-1, 1, len(self.answer.extended))
        return np.asarray(np.concatenate(sizes) * draws * np.abs(draws) ** (POWER - 1))

    def _moved(self, move: Array) -> Probe:
        """What is known not to be negative keeps its sign, since the reading may rely on that."""
        start = self.answer.extended
        moved = start + move
        keeps_sign = np.ones(len(start), dtype=bool)
        spaces = self.expansion.space.members
        keeps_sign[: len(self.point.x)] = np.concatenate([s.nonnegative_entries() for s in spaces])
        keeps_sign[len(self.point.x) :] = self._signed_tail()
        moved = np.where(keeps_sign, np.maximum(moved, start / 2), moved)
        return self._probe(moved[: len(self.point.x)], self.expansion.tail.values(moved))

    def _signed_tail(self) -> Array:
        flags = np.zeros(self.expansion.tail.size, dtype=bool)
        for placed in self.point.model.placed:
            for statement in placed.term.cvx_statements:
                for slot in statement.auxiliaries:
                    flags[self.expansion.tail.places[slot.key]] = slot.is_nonneg()
        return flags

    def sides(self) -> Iterator[Iterator[Probe]]:
        """For each side, its points from the farthest to the nearest."""
        for side in 0, 1:
            yield (self._pair(reach)[side] for reach in REACHES)

    def _pair(self, reach: float) -> list[Probe]:
        if self._move is None:
            self._move = self._random_move()
        if reach not in self._pairs:
            self._pairs[reach] = [self._moved(sign * reach * self._move) for sign in (1, -1)]
        return self._pairs[reach]


def _violation(translation: Translation, excesses: Sequence[Array]) -> float:
    return float(translation.violation(np.maximum(np.concatenate([[0.0], *excesses]), 0.0)))


def _compare(translation: Translation, expansion: Expansion, probe: Probe) -> bool:
    """Raise if a translation differs from its terms at a point. Return whether that could tell."""
    x, auxiliaries, extended = probe
    declared = sum(source.value(x, auxiliaries) for source in translation.sources)
    excesses = [source.excess(x, auxiliaries) for source in translation.sources]
    declared_violation = _violation(translation, excesses)
    if not (np.isfinite([declared, declared_violation]).all() and np.isfinite(extended).all()):
        return False

    values = [translation.constant, *(rest.value(x, auxiliaries) for rest in translation.rest)]
    magnitude = 0.0
    for cost in translation.costs:
        values.append(float(cost.slopes @ extended[cost.columns]))
        magnitude += float(np.abs(cost.slopes) @ np.abs(extended[cost.columns]))
    excesses = [rest.excess(x, auxiliaries) for rest in translation.rest]
    size_of_sets = declared_violation
    for atom, map_ in translation.parts:
        z = map_.apply(expansion.space, extended)
        values.append(atom.value(z))
        excesses.append(atom.excess(z))
        size_of_sets += float(np.abs(z).sum()) if atom.is_set else 0.0
    translated = sum(values)
    violation = _violation(translation, excesses)

    def is_close(first: float, second: float, size: float) -> bool:
        return bool(abs(first - second) <= AGREEMENT * size)

    # The cheap sizes leave out what cancels inside a term, so the others are tried before raising.
    magnitude += float(np.abs(values).sum())
    if not is_close(declared, translated, magnitude):
        magnitude += sum(source.magnitude(x, auxiliaries) for source in translation.sources)
        magnitude += _magnitude_of_parts(translation, expansion, extended)
        if not (is_close(declared, translated, magnitude) and np.isfinite(translated)):
            what = f"its value is {declared:.9g}, and was read as {translated:.9g}"
            raise misreading(translation.name, what)
    if not is_close(declared_violation, violation, size_of_sets):
        size_of_sets += _magnitude_of_parts(translation, expansion, extended)
        if not is_close(declared_violation, violation, size_of_sets):
            what = f"it is broken by {declared_violation:.9g}, which was read as {violation:.9g}"
            raise misreading(translation.name, what)
    return True


def _magnitude_of_parts(translation: Translation, expansion: Expansion, x: Array) -> float:
    """How far the parts' values and violations move, if each product in their rows does."""
    total = 0.0
    for atom, map_ in translation.parts:
        z = map_.apply(expansion.space, x)
        nudge = AGREEMENT * (abs(map_.padded(expansion.space, len(x))) @ np.abs(x))
        total += abs(atom.value(z + nudge) - atom.value(z))
        moved = np.maximum(atom.excess(z + nudge), 0.0) - np.maximum(atom.excess(z), 0.0)
        total += float(np.abs(moved).sum())
    return total / AGREEMENT


def _check_log_det(translation: Translation) -> bool:
    """A log-det is the space's own on both sides, so only its weight can differ."""
    declared = [s.weight for s in translation.sources if isinstance(s.term, MinusLogDet)]
    read = [atom.weight for atom, _ in translation.parts if isinstance(atom, LogDet)]
    has_more = len(translation.parts) > 1 or translation.costs or translation.constant
    if declared != read or (declared and has_more):
        raise misreading(translation.name, "its log-det differs")
    return bool(declared)


def _check_coverage(expansion: Expansion, terms: Sequence[Placed]) -> None:
    """Each declared summand, and each rest, must be the source of exactly one translation."""

    def summands(placed: Sequence[Placed]) -> list[tuple[int, int, float]]:
        found = (p for p in placed if not p.is_constraint)
        return sorted((id(p.term), p.columns.start, p.weight) for p in found)

    rests = [rest for translation in expansion.translations for rest in translation.rest]
    sources = [source for translation in expansion.translations for source in translation.sources]
    if summands([*terms, *rests]) != summands(sources):
        raise misreading("the objective", "a term is missing, or counted twice")


def audit(expansion: Expansion, probes: Probes, *, only_written: bool = False) -> None:
    """Raise `InternalError` unless each translation equals its terms around a point.

    CVXPY's conic form equals its terms only at its own best variables, so `audit_cones` has it.
    """
    if not only_written:
        _check_coverage(expansion, probes.point.model.placed)
    for translation in expansion.translations:
        is_built_in = any(source.term.has_atoms for source in translation.sources)
        if translation.is_conic or _check_log_det(translation) or (only_written and is_built_in):
            continue
        with np.errstate(all="ignore"):
            _compare(translation, expansion, probes.answer)
            for side in probes.sides():
                any(_compare(translation, expansion, probe) for probe in side)


def audit_cones(
    translation: Translation, slopes: Sequence[Array], probes: Probes, allowance: float
) -> None:
    """Raise `InternalError` if the conic form's minorant rises above its terms' Lagrangian."""
    from structgraph._util.cvxpy_internals import kind, lagrangian_term
    from structgraph.modeling.statements import ValuesAt, arguments_of

    space = probes.expansion.space
    slope = np.zeros(probes.expansion.length)
    level = translation.constant
    for cost in translation.costs:
        slope[cost.columns] += cost.slopes
    for (atom, map_), y in zip(translation.parts, slopes, strict=True):
        map_.add_adjoint(space, y, slope)
        level -= atom.conjugate(y)
    assert translation.read_duals is not None
    constraints = [s.term.statement.node for s in translation.sources if s.is_constraint]
    duals = translation.read_duals(slopes)

    def check(probe: Probe) -> bool:
        x, auxiliaries, extended = probe
        values = ValuesAt(space, x, auxiliaries)
        # A domain has multipliers of its own, so outside it the minorant may rise.
        if not all(source.term.statement.is_in_domain(values) for source in translation.sources):
            return False
        terms = [source.value(x, auxiliaries) for source in translation.sources]
        for constraint, dual in zip(constraints, duals, strict=True):
            signed = np.maximum(dual, 0.0) if kind(constraint) == "<=" else dual
            terms.append(lagrangian_term(constraint, arguments_of(constraint, values), signed))
        if not np.isfinite([*terms, *extended]).all():
            return False
        minorant = level + float(slope @ extended)
        magnitude = float(np.abs(terms).sum() + np.abs(slope) @ np.abs(extended)) + abs(level)
        if minorant > sum(terms) + CONIC_AGREEMENT * magnitude + allowance:
            what = f"a minorant of its conic form lies {minorant - sum(terms):.3g} above it"
            raise misreading(translation.name, what)
        return True

    with np.errstate(all="ignore"):
        check(probes.answer)
        for side in probes.sides():
            for probe in side:
                check(probe)
