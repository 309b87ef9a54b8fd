"""Penalties on a Laplacian's eigenvalues."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from structgraph._util import inputs
from structgraph._util.arrays import Array, Nodes, symmetrise
from structgraph._util.errors import InputError
from structgraph.linalg.dense import leading_eigenpairs, pair_distances
from structgraph.linalg.projections import prox_of_minus_log
from structgraph.modeling.penalties import L1, SquaredFrobenius
from structgraph.modeling.spaces import Space
from structgraph.modeling.terms import Penalty, Term

NO_COMPONENTS = "only a Laplacian's zero eigenvalues count components, and this matrix has none"
ZERO = 1e-12  # of the mean degree: an eigenvalue that rounding can explain
FIRST_RIDGE = 5e-7  # times beta: it keeps a first fit finite, and changes little else


def check_component_count(term: Term, nodes: Nodes) -> None:
    """Refuse more components than nodes."""
    if term.k > len(nodes):
        raise InputError(
            f"{type(term).__name__} asks for k = {term.k} components, "
            f"but there are only {len(nodes)} nodes."
        )


@dataclass(frozen=True)
class KyFan(Penalty):
    """`gamma` times the sum of the `k` smallest eigenvalues.

    This is the soft form of `Components`. Under a likelihood the graph stays connected, and
    gains `k` communities.
    """

    k: int
    gamma: float = 1.0
    acts_on = "matrix"

    def __post_init__(self) -> None:
        inputs.check_count(self.k, "KyFan's k")
        inputs.check_number(self.gamma, "KyFan's gamma")

    def objection_to(self, space_type: type[Space]) -> str:
        return "" if space_type.counts_components else NO_COMPONENTS

    def bind(self, nodes: Nodes) -> Self:
        check_component_count(self, nodes)
        return self

    def formula(self) -> str:
        return f"{self.gamma:g} (sum of the {self.k} smallest eigenvalues of A)"

    def value(self, L: Array) -> float:
        return -self.gamma * float(leading_eigenpairs(-L, self.k)[0].sum())

    def surrogate(self, at: Array) -> list[Term]:
        """Ky Fan's bound ``gamma tr(F' L F)``, which is linear in the weights."""
        F = leading_eigenpairs(-at, self.k)[1]
        return [L1(self.gamma / 2 * np.maximum(pair_distances(symmetrise(F @ F.T)), 0.0))]


@dataclass(frozen=True)
class Spectral(Penalty):
    """``beta/2 |L - U Lambda U'|_F^2`` at its best U and Lambda (Kumar et al.).

    Lambda has `k` zeros, and its other entries lie in ``[low, high]``. Under a likelihood,
    ``-sum log lambda_i`` replaces ``-log gdet L``. The larger `beta` is, the nearer L comes to
    having `k` components.
    """

    k: int
    beta: float = 10.0
    low: float = 0.0
    high: float = np.inf
    has_logs: bool = field(default=False, kw_only=True, repr=False)  # set under a likelihood

    acts_on = "matrix"

    def __post_init__(self) -> None:
        inputs.check_count(self.k, "Spectral's k")
        inputs.check_number(self.beta, "Spectral's beta", strict=True)
        inputs.check_number(self.low, "Spectral's low")
        if self.high != np.inf:
            inputs.check_number(self.high, "Spectral's high", self.low, strict=self.low == 0)

    @property
    def is_convex(self) -> bool:
        return False

    def objection_to(self, space_type: type[Space]) -> str:
        return "" if space_type.counts_components else NO_COMPONENTS

    def bind(self, nodes: Nodes) -> Self:
        check_component_count(self, nodes)
        return self

    def formula(self) -> str:
        return (
            f"{self.beta:g}/2 |A - U Lambda U'|_F^2, Lambda with {self.k} zeros "
            f"and the rest in [{self.low:g}, {self.high:g}]"
        )

    def scaled(self, factor: float) -> Self:
        return replace(self, beta=factor * self.beta)

    def _spectrum(self, eigenvalues: Array) -> Array:
        rest = eigenvalues[self.k :]
        if self.has_logs:
            rest = prox_of_minus_log(rest, 1 / self.beta)
        return np.concatenate([np.zeros(self.k), np.clip(rest, self.low, self.high)])

    def target(self, space: Space, at: Array, linear: Array) -> Array:
        """The best ``U Lambda U'`` at a point, for a loss whose slope there is about `linear`."""
        L = space.matrix(at)
        # The shift keeps the constant vector first when other eigenvalues are zero too.
        shift = (1 + L.trace()) / len(L)
        eigenvalues, U = np.linalg.eigh(L - shift / len(L))
        nullity = int((eigenvalues < ZERO * shift).sum())
        if nullity > self.k:  # any U would do, but only one along the cheapest edges can descend
            ranks = np.argsort(np.argsort(space.edges.distances(linear)))
            tied = U[:, 1:nullity]
            tied[:] = tied @ np.linalg.eigh(tied.T @ space.matrix(1 / (1.0 + ranks) ** 2) @ tied)[1]
        return symmetrise((U * self._spectrum(eigenvalues)) @ U.T)

    def first_surrogate(self, space: Space, variances: Array | None) -> list[Term]:
        """A finite `high` must bound the first fit."""
        return [SquaredFrobenius(FIRST_RIDGE * self.beta)] if self.high < np.inf else []

    def majorize(self, space: Space, at: Array) -> list[Term]:
        """Its surrogate joins the loss; see `modeling.majorize`."""
        return []

    def evaluate(self, space: Space, x: Array) -> float:
        eigenvalues = np.linalg.eigvalsh(space.matrix(x))
        spectrum = self._spectrum(eigenvalues)
        barrier = np.log(spectrum[self.k :]).sum() if self.has_logs else 0.0
        return float(self.beta / 2 * ((eigenvalues - spectrum) ** 2).sum() - barrier)
