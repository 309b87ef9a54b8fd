"""GFA's precision: a diagonal times a sparse matrix of nearly low rank."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from structgraph._util import inputs
from structgraph._util.arrays import Array, Nodes, symmetrise
from structgraph._util.errors import InputError
from structgraph.linalg.dense import leading_eigenpairs
from structgraph.modeling.discrete import MaxNeighbors, Tree
from structgraph.modeling.losses import Gaussian, StudentT
from structgraph.modeling.spaces import Domain, Fields, Space
from structgraph.modeling.terms import Loss, Term
from structgraph.variables.base import Variable, allowed_edges
from structgraph.variables.precision import PrecisionSpace


def coupled_eigenvalues(b: Array, tau: float) -> Array:
    """Lemma 1 of the GFA paper: minimise ``tau/2 (lambda - b)^2 - log(1 + lambda)``."""
    return np.asarray(np.maximum((b - 1 + np.sqrt((b + 1) ** 2 + 4 / tau)) / 2, 0.0))


@dataclass(frozen=True, eq=False)
class FactorSpace(PrecisionSpace):
    """x holds GFA's M as a `PrecisionSpace` does, then ``alpha = sqrt(psi)``.

    Penalties and constraints see M; the likelihood sees ``Diag(alpha) (M + I) Diag(alpha)``. That
    is not linear in x, so no problem on this space is convex. `factor_steps` has those that are.
    """

    rank: int
    tau: float

    entries_per_node = 2
    domain = Domain(semidefinite=("low_rank",))
    is_linear = False

    @property
    def is_on_edges(self) -> bool:
        return False

    @property
    def low_rank_space(self) -> PrecisionSpace:
        """The space of M alone."""
        return PrecisionSpace(self.nodes, self.edges, order=self.order)

    def scales(self, x: Array) -> Array:
        """The vector alpha."""
        return x[self.size - len(self.nodes) : self.size]

    def low_rank(self, x: Array) -> Array:
        """The part of x that holds M."""
        return x[: self.size - len(self.nodes)]

    def pack(self, M: Array, alpha: Array) -> Array:
        """Build x."""
        return np.append(self.low_rank_space.vector(M), alpha)

    def inward(self) -> Array:
        return np.append(self.low_rank_space.inward(), np.ones(len(self.nodes)))

    def admits(self, x: Array) -> bool:
        return bool(self.scales(x).min() > 0)

    def scaled(self, x: Array, factor: float) -> Array:
        return np.append(self.low_rank(x), np.sqrt(factor) * self.scales(x))

    def loss_matrix(self, x: Array) -> Array:
        theta = self.edges.symmetric(self.weights(x), self.diagonal(x) + 1)
        theta *= np.outer(self.scales(x), self.scales(x))
        return theta

    def sparse_matrix(self, x: Array) -> sparse.csr_array:
        return sparse.csr_array(self.loss_matrix(x))

    def image(self, name: str, x: Array) -> Array:
        return self.matrix(x).ravel() if name == "low_rank" else super().image(name, x)

    def node_sizes(self, x: Array) -> Array:
        """The likelihood sees M + I."""
        return np.abs(self.diagonal(x)) + 1

    def units(self, scale: Array) -> Array:
        """alpha has no size of M's, and no term sees it."""
        return np.append(super().units(scale), np.zeros(len(self.nodes)))

    def movement(self, before: Array, after: Array) -> float:
        change = np.abs(after - before)
        of_matrix = self.low_rank(change).max() / (1 + self.diagonal(after).max())
        return float(max(of_matrix, (self.scales(change) / self.scales(after)).max()))

    def log_gdet(self, x: Array, shift: Array | None = None) -> float:
        """What stands for log det in problem (4), with U and lambda at their best for M."""
        M = self.matrix(x)
        top = leading_eigenpairs(M, self.rank)[0]
        coupled = coupled_eigenvalues(top, self.tau)
        distance = np.vdot(M, M) - top @ top + ((top - coupled) ** 2).sum()
        logs = 2 * np.log(self.scales(x)).sum() + np.log1p(coupled).sum()
        return float(logs - self.tau / 2 * distance)

    def read(self, answer: Any) -> tuple[Array, Array]:
        if not isinstance(answer, tuple) or len(answer) != 2:
            raise InputError("A FactorPrecision's answer is a Result, or the pair (M, psi).")
        M = self.read_matrix(answer[0])
        psi = inputs.aligned_vector(answer[1], self.nodes, "psi")
        if not (psi.min() > 0 and psi.max() < np.inf):
            raise InputError("psi is not positive and finite.")
        return M, self.pack(symmetrise(M), np.sqrt(psi))

    def start_from(self, matrix: Array) -> Array:
        raise InputError("A FactorPrecision needs a Result: a matrix does not tell M from Psi.")

    def _psi(self, x: Array) -> Array:
        return self.scales(x) ** 2

    def eigenvalues(self, x: Array) -> Array:
        """The best lambda for M, in descending order."""
        return coupled_eigenvalues(leading_eigenpairs(self.matrix(x), self.rank)[0], self.tau)

    def _loadings(self, x: Array) -> Array:
        values, vectors = leading_eigenpairs(self.matrix(x), self.rank)
        signs = np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(len(values))])
        return np.asarray(vectors * signs * np.sqrt(np.maximum(values, 0.0)))

    def fields(self) -> Fields:
        return super().fields() | {
            "low_rank": self.matrix,
            "diagonal": self._psi,
            "eigenvalues": self.eigenvalues,
            "loadings": self._loadings,
        }


@dataclass(frozen=True)
class FactorPrecision(Variable):
    """GFA's precision, ``Psi^(1/2) (M + I) Psi^(1/2)`` with M near a matrix of low rank.

    Penalties and constraints act on M, which has the same zeros as the precision.

    Parameters
    ----------
    rank
        The number of factors.
    tau
        How hard M is pulled towards that rank.
    """

    rank: int
    tau: float = 10.0

    space_type = FactorSpace
    symbol = "M"

    def __post_init__(self) -> None:
        inputs.check_count(self.rank, "FactorPrecision's rank")
        inputs.check_number(self.tau, "FactorPrecision's tau", strict=True)

    def bind(self, nodes: Nodes) -> Self:
        if self.rank >= len(nodes):
            raise InputError(f"rank = {self.rank} must be below the {len(nodes)} nodes.")
        return self

    def space(self, nodes: Nodes, mask: Any) -> Space:
        return FactorSpace(nodes, allowed_edges(len(nodes), mask), self.rank, self.tau)

    def objection(self, term: Term) -> str:
        if isinstance(term, Loss) and not isinstance(term, Gaussian | StudentT):
            return "the factor model is a form of the Gaussian or the Student-t likelihood"
        if isinstance(term, Tree | MaxNeighbors):
            return "a factor joins all of its nodes to each other, so it cannot limit neighbours"
        return super().objection(term)

    def formula(self) -> str:
        return (
            "Theta = Psi^(1/2) (M + I) Psi^(1/2), M positive semidefinite, Psi diagonal, "
            f"U'U = I_{self.rank}, lambda >= 0"
        )

    def implied_summands(self, space: Space) -> list[str]:
        distance = f"{self.tau:g}/2 |A - U Lambda U'|_F^2"
        return ["-log det Psi - sum_i log(1 + lambda_i)", distance]
