"""One affine minorant for each atom, and the lower bound that follows if their slopes cancel.

This is all that a proof trusts, beside the audit. Whatever suggests the slopes may be wrong, which
makes the bound loose or infinite but never false.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from structgraph._util.arrays import Array
from structgraph.canonical.atoms import SLOPE_ROUNDING, Atom, Box, zero_if
from structgraph.canonical.duals import has_no_cost
from structgraph.canonical.form import Part
from structgraph.certificates.log_det import height_if_shrunk, height_if_tilted
from structgraph.modeling.product import AnySpace
from structgraph.modeling.spaces import Space

# Slopes cancel if they leave at most this share of the numbers that are added up at an entry.
CANCELLED = 1e-12
# Where an entry has no cost, they may also leave this share of the slopes on all the entries,
# each taken at its entry's size.
NEGLIGIBLE = 1e-13


@dataclass(frozen=True, eq=False)
class Supported(Atom):
    """What one call of a user's prox proves: the term is at least ``slope'z - level``.

    For a set, that holds with both times any positive number.
    """

    slope: Array
    level: float
    is_cone: bool

    def _multiple(self, y: Array) -> float:
        if not self.is_cone:
            return 1.0
        return max(float(y @ self.slope), 0.0) / (float(self.slope @ self.slope) or 1.0)

    def conjugate(self, y: Array) -> float:
        error = np.abs(y - self.nearest_slope(y))
        return zero_if(error <= SLOPE_ROUNDING * np.abs(y)) + self._multiple(y) * self.level

    def nearest_slope(self, y: Array) -> Array:
        return self._multiple(y) * self.slope


class Tangent(NamedTuple):
    """A weighted log-det, with the value and the gradient of ``-log gdet`` at its point."""

    space: Space
    columns: slice
    weight: float
    value: float
    gradient: Array


@dataclass(frozen=True, eq=False)
class Minorants:
    """Slopes for some parts, and for the log-dets.

    Attributes
    ----------
    x, sizes
        The point with its tail, and the size of each of its entries.
    scale
        The objective's.
    shrinkage
        The log-dets' slopes are their gradients times this number. If it is None, each takes
        whatever slope cancels the rest on its member's entries.
    """

    space: AnySpace
    x: Array
    sizes: Array
    scale: float
    cost: Array
    parts: tuple[Part, ...]
    slopes: tuple[Array, ...]
    tangents: tuple[Tangent, ...]
    shrinkage: float | None = None

    def with_slopes(self, slopes: list[Array]) -> Self:
        """The same, with other slopes."""
        return replace(self, slopes=tuple(slopes))

    @cached_property
    def leftover(self) -> Array:
        """What the slopes leave of the cost, before any log-det is tilted."""
        leftover = self.cost.copy()
        for (_, map_), y in zip(self.parts, self.slopes, strict=True):
            map_.add_adjoint(self.space, y, leftover)
        share = 1.0 if self.shrinkage is None else self.shrinkage
        for tangent in self.tangents:
            leftover[tangent.columns] += share * tangent.weight * tangent.gradient
        return leftover

    @cached_property
    def is_rigid(self) -> Array:
        """Flag the entries on which no log-det takes up the leftover."""
        flags = np.ones(len(self.x), dtype=bool)
        for tangent in self.tangents if self.shrinkage is None else ():
            flags[tangent.columns] = False
        return flags

    @cached_property
    def tolerances(self) -> Array:
        """The leftover that rounding can explain at each entry."""
        magnitudes = np.abs(self.cost)
        for (_, map_), y in zip(self.parts, self.slopes, strict=True):
            map_.add_magnitudes(self.space, y, magnitudes)
        for tangent in self.tangents:
            magnitudes[tangent.columns] += tangent.weight * np.abs(tangent.gradient)
        floor = np.where(
            has_no_cost(self.cost), NEGLIGIBLE * (magnitudes @ self.sizes) / self.sizes, 0.0
        )
        return np.asarray(CANCELLED * magnitudes + floor)

    @property
    def cancel(self) -> bool:
        """Whether the slopes cancel the cost, wherever no log-det does that for them."""
        rigid = self.is_rigid
        return not rigid.any() or bool((np.abs(self.leftover) <= self.tolerances)[rigid].all())

    def _is_held_by_sign(self) -> Array:
        """Flag the entries whose bound at zero could take up their leftover, at no cost."""
        flags = np.zeros(len(self.x), dtype=bool)
        for (atom, map_), y in zip(self.parts, self.slopes, strict=True):
            entries = map_.entries(self.space)
            if type(atom) is Box and entries is not None and isinstance(entries.columns, slice):
                is_at_zero = np.where(y < 0, atom.low == 0, atom.high == 0)
                has_room = np.abs(y * entries.factors) > np.abs(self.leftover[entries.columns])
                flags[entries.columns] |= is_at_zero & has_room
        return flags

    def _of_log_det(self, tangent: Tangent) -> float:
        """Minus the conjugate of a log-det at its slope."""
        x = self.x[tangent.columns]
        if self.shrinkage is None:
            tilt = self.leftover[tangent.columns] / tangent.weight
            slope = tangent.gradient - tilt
            height = height_if_tilted(tangent.space, x, tilt)
        else:
            slope = self.shrinkage * tangent.gradient
            height = height_if_shrunk(tangent.space, self.shrinkage)
        return tangent.weight * (tangent.value - float(slope @ x) - height)

    def level(self) -> float:
        """The sum of the minorants, which is a constant, less what rounding may have added."""
        if not self.cancel:
            return -np.inf
        terms = [-part.atom.conjugate(y) for part, y in zip(self.parts, self.slopes, strict=True)]
        terms += map(self._of_log_det, self.tangents)
        # The optimum's entries are taken to be of the size of the point's.
        is_charged = self.is_rigid & ~self._is_held_by_sign()
        of_leftover = float((np.abs(self.leftover) * self.sizes)[is_charged].sum())
        allowance = SLOPE_ROUNDING * self.pressure + of_leftover + CANCELLED * np.abs(terms).sum()
        level = float(sum(terms) - allowance)
        return -np.inf if np.isnan(level) else level

    @cached_property
    def pressure(self) -> float:
        """How much the minorants move, if each entry that is not zero does by its size."""
        used = np.where(self.x != 0, self.sizes, 0.0)
        magnitudes = np.zeros(len(self.x))
        for (_, map_), y in zip(self.parts, self.slopes, strict=True):
            map_.add_magnitudes(self.space, y, magnitudes)
        return float(magnitudes @ used)
