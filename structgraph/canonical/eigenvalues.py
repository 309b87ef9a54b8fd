"""The atoms that are functions of a symmetric matrix's eigenvalues."""

from dataclasses import dataclass, field

import numpy as np

from structgraph._util.arrays import Array, symmetrise
from structgraph.canonical.atoms import SLOPE_ROUNDING, Atom, Box, Numbers, as_square, zero_if
from structgraph.linalg.projections import lower_eigenvalues, map_eigenvalues


def _eigenvalues(z: Array) -> Array:
    return np.linalg.eigvalsh(symmetrise(as_square(z)))


@dataclass(frozen=True, eq=False)
class OfEigenvalues(Atom):
    """An atom of the eigenvalues of a flattened matrix. It must not depend on their order.

    Its prox and its conjugate are then the atom's own on the eigenvalues (Lewis).
    """

    atom: Atom

    @property
    def is_set(self) -> bool:  # type: ignore[override]
        return self.atom.is_set

    def value(self, z: Array) -> float:
        return 0.0 if self.is_set else self.atom.value(_eigenvalues(z))

    def excess(self, z: Array) -> Array:
        """A constraint on all the eigenvalues is broken by as much as the worst of them is."""
        if not self.is_set:
            return np.zeros(0)
        return np.asarray(self.atom.excess(_eigenvalues(z)).max(keepdims=True))

    def prox(self, v: Array, step: Numbers) -> Array:
        """A matrix that stays, or vanishes, does so exactly."""
        matrix = symmetrise(as_square(v))
        values, vectors = np.linalg.eigh(matrix)
        moved = self.atom.prox(values, step)
        if not moved.any():
            return np.zeros(len(v))
        return lower_eigenvalues(matrix, vectors, values - moved).ravel()

    def conjugate(self, y: Array) -> float:
        """Rounding moves every eigenvalue a little, which may not leave the atom's own domain."""
        values = _eigenvalues(y)
        nearest = self.atom.nearest_slope(values)
        is_inside = np.abs(values - nearest) <= SLOPE_ROUNDING * np.abs(values).max()
        return zero_if(is_inside) + self.atom.conjugate(nearest)

    def nearest_slope(self, y: Array) -> Array:
        return map_eigenvalues(as_square(y), self.atom.nearest_slope).ravel()

    def multiplier(self, y: Array) -> float:
        return self.atom.multiplier(_eigenvalues(y))


@dataclass(frozen=True, eq=False)
class MatrixInequality(OfEigenvalues):
    """The set of ``Z >> 0``. Unlike other sets of eigenvalues, it lets each node have a unit."""

    atom: Atom = field(default_factory=lambda: Box(0.0, np.inf))

    def excess(self, z: Array) -> Array:
        return -_eigenvalues(z)

    def rescaled(self, unit: Numbers, size: float) -> Atom:
        """A unit of the form ``outer(d, d)`` leaves the cone as it is."""
        return self
