"""The terms that hold the data."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from structgraph._util import inputs
from structgraph._util.arrays import Array, Nodes, read_only
from structgraph._util.errors import InputError
from structgraph.linalg.dense import correlation
from structgraph.linalg.edges import Edges
from structgraph.modeling.spaces import LaplacianSpace, Space
from structgraph.modeling.terms import DataLoss, Term, build

if TYPE_CHECKING:
    from structgraph.modeling.model import Model


class _Trace(DataLoss):
    """``tr(S A)``, where S is given, or is ``X'X / n``."""

    _covariance: Array | None = None

    @cached_property
    def S(self) -> Array:
        """The covariance."""
        if self._covariance is not None:
            return self._covariance
        assert self.X is not None
        inputs.check_size(len(self.nodes), len(self.X))
        return read_only(self.X.T @ self.X / len(self.X))

    def cvx(self, A: Any) -> Any:
        import cvxpy as cp

        return cp.sum(cp.multiply(self.S, A))

    def evaluate(self, space: Space, x: Array) -> float:
        if self.X is None or not (self.keeps_to_samples or space.edges.heads is not None):
            return space.trace(self.S, x)
        return float(space.energies(self.X, x).mean())

    @property
    def keeps_to_samples(self) -> bool:
        """Whether S is so large that it is formed only if something needs all of it."""
        return self.X is not None and len(self.nodes) > inputs.LARGE

    def covariances(self, edges: Edges) -> tuple[Array, Array]:
        """S on the diagonal and on some edges."""
        if self.X is None:
            return self.S.diagonal(), edges.entries(self.S)
        variances, products = edges.sample_products(self.X)
        return variances / len(self.X), products / len(self.X)


class Gaussian(_Trace):
    """The Gaussian negative log-likelihood, ``tr(S A) - log gdet A``.

    Parameters
    ----------
    S
        A covariance or correlation matrix, as an array or a DataFrame. It may be singular, and
        even indefinite where the problem stays bounded.
    """

    is_likelihood = True

    def __init__(self, S: Any) -> None:
        covariance, nodes = inputs.as_covariance(S)
        vars(self).update(_covariance=covariance, nodes=nodes)

    @classmethod
    def from_samples(cls, X: Any) -> "Gaussian":
        """Take ``S = X'X / n`` without centring X. A large sparse fit never forms S."""
        samples, nodes = inputs.as_samples(X)
        loss: Gaussian = build(cls, X=samples, nodes=nodes)
        return loss

    def fingerprints(self) -> Array:
        if self.X is not None:
            return super().fingerprints()
        scale = self.S.diagonal() ** -0.5
        return np.asarray(self.S @ scale * scale)

    def formula(self) -> str:
        return "tr(S A)"


class StudentT(DataLoss):
    """The Student-t loss, ``(p - k + nu)/n sum_t log(1 + x_t' A x_t / nu) - log gdet A``.

    k is the number of a Laplacian's components, and 0 for a precision. Palomar's book has
    ``p + nu``, which shrinks a Laplacian's free scale to about ``nu / (nu + k)`` of the truth.

    Parameters
    ----------
    X
        Samples in rows and nodes in columns. They are not centred.
    nu
        The degrees of freedom, or ``"auto"`` to estimate them; see `Result.nu`.
    """

    is_likelihood = True
    X: Array
    nu: Any
    nullity: int = 0  # k, which the problem declares

    def __init__(self, X: Any, nu: float | Literal["auto"] = "auto") -> None:
        if not (isinstance(nu, str) and nu == "auto"):
            inputs.check_number(nu, 'StudentT\'s nu, if it is not "auto",', strict=True)
        samples, nodes = inputs.as_samples(X)
        vars(self).update(X=samples, nodes=nodes, nu=nu)

    @property
    def is_convex(self) -> bool:
        return False

    @property
    def rank(self) -> int:
        """The dimension of the density, p - k."""
        return len(self.nodes) - self.nullity

    def formula(self) -> str:
        rank = f"p - {self.nullity}" if self.nullity else "p"
        return f"({rank} + nu)/n sum_t log(1 + x_t' A x_t / nu), nu = {self.nu}"

    def majorize(self, model: "Model", at: Array | None) -> list[Term]:
        X = self.X
        if at is not None:
            weights = (self.rank + self.nu) / (self.nu + model.space.energies(X, at))
            X = read_only(X * np.sqrt(weights)[:, None])
        return [build(Gaussian, X=X, nodes=self.nodes)]

    def evaluate(self, space: Space, x: Array) -> float:
        misfit = np.log1p(space.energies(self.X, x) / self.nu).mean()
        return float((self.rank + self.nu) * misfit)


class Smoothness(_Trace):
    """The mean variation of signals over the graph, ``tr(X L X') / n``.

    Parameters
    ----------
    X
        Signals in rows and nodes in columns.
    """

    X: Array

    def __init__(self, X: Any) -> None:
        samples, nodes = inputs.as_samples(X)
        vars(self).update(X=samples, nodes=nodes)

    def formula(self) -> str:
        return "tr(X A X') / n"


class Nearest(DataLoss):
    """The squared distance to a given matrix, ``|A - L0|_F^2``.

    Parameters
    ----------
    L0
        A symmetric array, DataFrame or sparse matrix, or a networkx graph, which stands for its
        Laplacian. With `Precision`, the result is the nearest positive semidefinite matrix.
    """

    L0: Array
    weight: float = 1.0
    derived: bool = False  # made by convex_step, so it need not resemble a Laplacian

    def __init__(self, L0: Any) -> None:
        matrix, nodes = inputs.as_symmetric(L0, "L0")
        if inputs.is_networkx(L0):
            matrix = read_only(np.diag(matrix.sum(axis=1)) - matrix)
        vars(self).update(L0=matrix, nodes=nodes)

    @classmethod
    def derived_from(cls, target: Array, nodes: Nodes, weight: float) -> "Nearest":
        """The loss of a convex step."""
        loss: Nearest = build(cls, L0=read_only(target), nodes=nodes, weight=weight, derived=True)
        return loss

    def fingerprints(self) -> Array:
        return np.asarray(np.einsum("ij,ij->i", self.L0, self.L0))

    def check_laplacian(self, space: Space) -> None:
        """Refuse an adjacency matrix where a Laplacian is meant."""
        if isinstance(space, LaplacianSpace) and not self.derived:
            off_diagonal = self.L0 - np.diag(self.L0.diagonal())
            if off_diagonal.min() >= 0 < off_diagonal.max():
                raise InputError(
                    "L0 is no Laplacian: it has positive entries off the diagonal and no negative "
                    "one, as an adjacency matrix W does. Pass np.diag(W.sum(axis=1)) - W."
                )

    def formula(self) -> str:
        return ("" if self.weight == 1 else f"{self.weight:g} ") + "|A - A0|_F^2"

    def cvx(self, A: Any) -> Any:
        import cvxpy as cp

        return self.weight * cp.sum_squares(A - self.L0)

    def rescaled(self, unit: float, size: float) -> "Nearest":
        return self.derived_from(self.L0 / unit, self.nodes, self.weight * unit**2 / size)

    def evaluate(self, space: Space, x: Array) -> float:
        return self.weight * float(((space.matrix(x) - self.L0) ** 2).sum())


class NoData(_Trace):
    """Zero. It stands as the loss where a user's own is solved as one more term."""

    def __init__(self, nodes: Nodes, is_likelihood: bool) -> None:
        zero = read_only(np.zeros((len(nodes),) * 2))
        vars(self).update(_covariance=zero, nodes=nodes, is_likelihood=is_likelihood)

    def fingerprints(self) -> Array:
        return np.arange(len(self.nodes))

    def formula(self) -> str:
        return "0"


class BlockLoss(DataLoss):
    """One of GFA's two steps over a vector, which is held as a diagonal matrix."""


class EigenvalueLoss(BlockLoss):
    """GFA's (7), over ``lambda >= 0``."""

    b: Array
    tau: float

    def formula(self) -> str:
        return f"{self.tau:g}/2 |lambda - b|^2 - sum_i log(1 + lambda_i)"

    def cvx(self, A: Any) -> Any:
        import cvxpy as cp

        x = A[np.diag_indices(len(self.b))]
        return self.tau / 2 * cp.sum_squares(x - self.b) - cp.sum(cp.log(1 + x))

    def evaluate(self, space: Space, x: Array) -> float:
        return float(self.tau / 2 * ((x - self.b) ** 2).sum() - np.log1p(np.maximum(x, 0)).sum())


class DiagonalLoss(BlockLoss):
    """GFA's (9), over alpha, the square root of psi."""

    gamma: Array

    def formula(self) -> str:
        return "alpha' Gamma alpha - 2 sum_i log alpha_i"

    def cvx(self, A: Any) -> Any:
        import cvxpy as cp

        # Scaling Gamma to a unit diagonal keeps both arguments near 1, whatever the data's units.
        gamma, scale = correlation(self.gamma)
        y = cp.multiply(scale, A[np.diag_indices(len(scale))])
        return cp.quad_form(y, cp.psd_wrap(gamma)) - 2 * cp.sum(cp.log(y) - np.log(scale))

    def evaluate(self, space: Space, x: Array) -> float:
        return float(x @ self.gamma @ x - 2 * np.log(x).sum()) if x.min() > 0 else np.inf
