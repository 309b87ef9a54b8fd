"""The three convex steps of GFA's Algorithm 2, as models of their own."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from structgraph._util.arrays import Array, Nodes, symmetrise
from structgraph.linalg.dense import correlation, leading_eigenpairs
from structgraph.linalg.edges import Edges
from structgraph.modeling.losses import Gaussian, Nearest
from structgraph.modeling.model import Model
from structgraph.modeling.spaces import Domain, Fields, Space
from structgraph.modeling.terms import Constraint, DataLoss, build
from structgraph.variables.base import Variable
from structgraph.variables.factor import FactorSpace, coupled_eigenvalues
from structgraph.variables.precision import Precision, PrecisionSpace

if TYPE_CHECKING:
    import cvxpy as cp


class VectorSpace(PrecisionSpace):
    """x is a non-negative vector, which terms see as a diagonal matrix."""

    domain = Domain(nonnegative=("nodes",))

    def read_matrix(self, given: Any) -> Array:
        return super().read_matrix(np.diag(given) if np.ndim(given) == 1 else given)


class LowRankBlock(Precision):
    """The M of step (5)."""

    symbol = "M"

    def fields(self, space: Space) -> Fields:
        return space.fields() | {"low_rank": space.matrix}


@dataclass(frozen=True, repr=False)
class VectorBlock(Variable):
    """The lambda of step (7), or the alpha of step (9)."""

    block: str

    space_type = VectorSpace
    symbol = "x"

    def __repr__(self) -> str:
        return "VectorBlock()"

    def space(self, nodes: Nodes, mask: Any) -> Space:
        return VectorSpace(nodes, Edges.none(len(nodes)))

    def fields(self, space: Space) -> Fields:
        """A result shows psi, which is the square of alpha."""
        return space.fields() | {self.block: np.square if self.block == "diagonal" else np.copy}

    def formula(self) -> str:
        return "no entry is negative"


class EigenvalueLoss(DataLoss):
    """Step (7), over ``lambda >= 0``."""

    b: Array
    tau: float

    has_atoms = True
    is_strictly_convex = True

    def formula(self) -> str:
        return f"{self.tau:g}/2 |lambda - b|^2 - sum_i log(1 + lambda_i)"

    def cvx(self, A: "cp.Expression") -> "cp.Expression":
        import cvxpy as cp

        x = A[np.diag_indices(len(self.b))]
        return self.tau / 2 * cp.sum_squares(x - self.b) - cp.sum(cp.log(1 + x))

    def evaluate(self, space: Space, x: Array) -> float:
        return float(self.tau / 2 * ((x - self.b) ** 2).sum() - np.log1p(np.maximum(x, 0)).sum())

    def gap_scale(self, space: Space, x: Array) -> float:
        return float(len(x))

    def rounding_scale(self, space: Space, x: Array) -> float:
        return float(self.tau * (self.b @ self.b + x @ x) + len(x))

    def data_node_sizes(self) -> Array:
        return np.ones(len(self.b))


class DiagonalLoss(DataLoss):
    """Step (9), over alpha, the square root of psi."""

    gamma: Array

    has_atoms = True
    is_strictly_convex = True
    keeps_nodes = True

    def formula(self) -> str:
        return "alpha' Gamma alpha - 2 sum_i log alpha_i"

    def cvx(self, A: "cp.Expression") -> "cp.Expression":
        import cvxpy as cp

        # Scaling Gamma to a unit diagonal keeps both arguments near 1, whatever the data's units.
        gamma, scale = correlation(self.gamma)
        y = cp.multiply(scale, A[np.diag_indices(len(scale))])
        return cp.quad_form(y, cp.psd_wrap(gamma)) - 2 * cp.sum(cp.log(y) - np.log(scale))

    def evaluate(self, space: Space, x: Array) -> float:
        return float(x @ self.gamma @ x - 2 * np.log(x).sum()) if x.min() > 0 else np.inf

    def gap_scale(self, space: Space, x: Array) -> float:
        return float(len(x))

    def rounding_scale(self, space: Space, x: Array) -> float:
        return float(x @ np.abs(self.gamma) @ x + abs(self.evaluate(space, x)))

    def likely_diagonal(self) -> Array:
        return np.asarray(self.gamma.diagonal() ** -0.5)


def _over_a_vector(loss: DataLoss) -> Model:
    return Model(VectorSpace(loss.nodes, Edges.none(len(loss.nodes))), (loss,))


class FactorSteps:
    """The steps at a point of a model whose terms are convex. U and lambda are at their best."""

    NAMES = ("low_rank", "eigenvalues", "diagonal")

    def __init__(self, model: Model, x: Array) -> None:
        assert isinstance(model.space, FactorSpace) and isinstance(model.loss, Gaussian)
        self.space = model.space
        self.S = model.loss.S
        self.terms = tuple(term for term in model.terms if term is not model.loss)
        self.alpha = self.space.scales(x)
        top, self.U = leading_eigenpairs(self.space.matrix(x), self.space.rank)
        self.lambdas = coupled_eigenvalues(top, self.space.tau)

    def low_rank(self, coupled: bool = False) -> Model:
        """Step (5): the M nearest to Omega, with whatever else acts on M."""
        space = self.space
        gradient = self.S * np.outer(self.alpha, self.alpha)
        omega = symmetrise((self.U * self.lambdas) @ self.U.T - gradient / space.tau)
        # The factor tau/2 matters only beside a penalty, or a coupling to other graphs.
        is_alone = not coupled and all(isinstance(term, Constraint) for term in self.terms)
        loss = Nearest.derived_from(omega, space.nodes, 1.0 if is_alone else space.tau / 2)
        return Model(space.low_rank_space, (loss, *self.terms))

    def eigenvalues(self, M: Array) -> Model:
        """Step (7), where ``b = diag(U' M U)``."""
        b = ((M @ self.U) * self.U).sum(axis=0)
        nodes = tuple(range(len(b)))
        return _over_a_vector(build(EigenvalueLoss, b=b, tau=self.space.tau, nodes=nodes))

    def diagonal(self, M: Array) -> Model:
        """Step (9), where ``Gamma = S o (M + I)``."""
        return diagonal_step(self.space.nodes, self.S, M)


def diagonal_step(nodes: Nodes, S: Array, M: Array) -> Model:
    """Step (9) for a given M."""
    return _over_a_vector(build(DiagonalLoss, gamma=S * (M + np.eye(len(M))), nodes=nodes))
