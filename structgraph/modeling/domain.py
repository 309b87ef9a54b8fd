"""The terms that a problem has without being told: its space's domain and cost, and the log-det."""

from dataclasses import dataclass

import numpy as np

from structgraph._util.arrays import Array
from structgraph.linalg.dense import diagonal_blocks
from structgraph.modeling.spaces import Space
from structgraph.modeling.terms import Constraint, Loss, Penalty, Sizes, Term


@dataclass(frozen=True, eq=False)
class MinusLogDet(Penalty):
    """``-log gdet A``. With a `shift` F it is ``-log det(A + F F')``, as in `Model`."""

    shift: Array | None = None

    has_atoms = True
    is_implied = True

    def evaluate(self, space: Space, x: Array) -> float:
        return -space.log_gdet(x, self.shift)

    def gap_scale(self, space: Space, x: Array) -> float:
        return 0.0

    def weight_of_logs(self, space: Space) -> float:
        return len(space.nodes)

    def rounding_scale(self, space: Space, x: Array) -> float:
        """The logarithms of the pivots may have both signs."""
        sizes = space.node_sizes(x)
        return float(len(sizes) + np.abs(np.log(sizes[sizes > 0])).sum())


class Likelihood(Loss):
    """Zero. It brings the log-det where a likelihood's surrogate does not."""

    is_likelihood = True
    is_entrywise = True
    has_atoms = True

    def formula(self) -> str:
        return "0"

    def cvx(self, A: object) -> float:
        return 0.0

    def evaluate(self, space: Space, x: Array) -> float:
        return 0.0


class OwnCost(Penalty):
    """What the variable itself adds to the objective."""

    has_atoms = True
    is_implied = True

    def evaluate(self, space: Space, x: Array) -> float:
        cost = space.own_cost()
        assert cost is not None
        return float(cost @ x)


@dataclass(frozen=True)
class NonNegative(Constraint):
    """No entry of x is negative on the ``"edges"``, or on the ``"nodes"``."""

    part: str

    has_atoms = True
    is_implied = True

    @property
    def display_name(self) -> str:
        return "negative weights" if self.part == "edges" else "negative entries"

    def excess_at(self, space: Space, x: Array) -> Array:
        return -space.image(self.part, x)

    def violation(self, space: Space, x: Array) -> float:
        return 0.0 - float(space.image(self.part, x).min(initial=0))

    def relative_violation(self, space: Space, x: Array, sizes: Sizes, tol: float) -> float:
        if not self.violation(space, x):
            return 0.0
        return float((self.excess_at(space, x) / sizes()[space.part(self.part)]).max())


def _eigenvalues(A: Array) -> Array:
    return np.sort(np.concatenate([np.linalg.eigvalsh(block) for block in diagonal_blocks(A)]))


@dataclass(frozen=True)
class Semidefinite(Constraint):
    """One of the space's matrices is positive semidefinite."""

    matrix: str

    has_atoms = True
    is_implied = True

    @property
    def display_name(self) -> str:
        return "semidefiniteness"

    def _matrix(self, space: Space, x: Array) -> Array:
        return space.image(self.matrix, x).reshape(space.shape("matrix"))

    def excess_at(self, space: Space, x: Array) -> Array:
        return -_eigenvalues(self._matrix(space, x))

    def relative_violation(self, space: Space, x: Array, sizes: Sizes, tol: float) -> float:
        """The most negative eigenvalue over the largest, with every node brought to unit size."""
        scale = np.sqrt(space.diagonal(sizes()))
        values = _eigenvalues(self._matrix(space, x) / np.outer(scale, scale))
        return max(0.0, -float(values[0])) / max(float(values[-1]), 1.0)


def implied_terms(space: Space, has_log_det: bool, shift: Array | None) -> list[Term]:
    """The terms of a space. A log-det keeps its own matrix definite."""
    terms: list[Term] = [NonNegative(part) for part in space.domain.nonnegative]
    for matrix in space.domain.semidefinite:
        if not (has_log_det and matrix == "matrix"):
            terms.append(Semidefinite(matrix))
    if type(space).own_cost is not Space.own_cost:
        terms.append(OwnCost())
    if has_log_det:
        terms.append(MinusLogDet(shift))
    return terms
