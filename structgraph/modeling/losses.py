"""The terms that hold the data."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from structgraph._util import inputs
from structgraph._util.arrays import Array, Nodes, read_only
from structgraph._util.errors import InputError
from structgraph.linalg import storage
from structgraph.linalg.edges import CANCELLED, Edges
from structgraph.modeling.spaces import Space
from structgraph.modeling.terms import DataLoss, Term, build

if TYPE_CHECKING:
    import cvxpy as cp

# A distance may be zero at the optimum, so this share of the target sets a floor on its scale.
OF_TARGET = 1e-2


class Trace(DataLoss):
    """``tr(S A)``, where S is given, or is ``X'X / n``."""

    _covariance: Array | None = None

    has_atoms = True

    @cached_property
    def S(self) -> Array:
        """The covariance."""
        if self._covariance is not None:
            return self._covariance
        assert self.X is not None
        inputs.check_size(len(self.nodes), len(self.X))
        return read_only(self.X.T @ self.X / len(self.X))

    def cvx(self, A: "cp.Expression") -> "cp.Expression":
        import cvxpy as cp

        return cp.sum(cp.multiply(self.S, A))

    def evaluate(self, space: Space, x: Array) -> float:
        if self.X is None or not (self.keeps_to_samples or space.edges.heads is not None):
            return space.trace(self.S, x)
        return float(space.energies(self.X, x).mean())

    def rounding_scale(self, space: Space, x: Array) -> float:
        """Where the columns are alike, the entries off the diagonal cancel those on it."""
        scale = np.sqrt(self.node_variances())
        edges = space.edges
        used = np.flatnonzero(space.weights(x))
        across = np.abs(x[used]) @ (scale[edges.head[used]] * scale[edges.tail[used]])
        return float(scale**2 @ np.abs(space.diagonal(x)) + 2 * across) + self.gap_scale(space, x)

    def node_variances(self) -> Array:
        found = super().node_variances()
        return self.S.diagonal() if found is None else found

    def is_read_on_edges(self, space: Space) -> bool:
        """Whether a solve needs S only on the edges. A dense precision's engines use all of it."""
        if space.counts_components:
            return True
        return space.is_on_edges and self.keeps_to_samples and space.edges.is_sparse

    @property
    def keeps_to_samples(self) -> bool:
        """Whether S is so large that it is formed only if something needs all of it."""
        return self.X is not None and storage.is_large(len(self.nodes))

    def covariances(self, edges: Edges) -> tuple[Array, Array]:
        """S on the diagonal and on some edges."""
        if self.X is None:
            return self.S.diagonal(), edges.entries(self.S)
        variances, products = edges.sample_products(self.X)
        return variances / len(self.X), products / len(self.X)


class Gaussian(Trace):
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
        return build(cls, X=samples, nodes=nodes)

    def fingerprints(self) -> Array | None:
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
    is_estimated: bool = False  # whether nu was "auto" before a solve settled it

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

    def first_surrogate(self, space: Space, variances: Array | None) -> list[Term]:
        return [build(Gaussian, X=self.X, nodes=self.nodes)]

    def majorize(self, space: Space, at: Array) -> list[Term]:
        weights = (self.rank + self.nu) / (self.nu + self.energies(space, at))
        return [build(Gaussian, X=read_only(self.X * np.sqrt(weights)[:, None]), nodes=self.nodes)]

    def energies(self, space: Space, x: Array) -> Array:
        """``x_t' A x_t`` for each sample. Rounding can leave a zero one just below zero."""
        return np.asarray(np.maximum(space.energies(self.X, x), 0.0))

    def evaluate(self, space: Space, x: Array) -> float:
        misfit = np.log1p(self.energies(space, x) / self.nu).mean()
        return float((self.rank + self.nu) * misfit)


class Smoothness(Trace):
    """The mean variation of signals over the graph, ``tr(X L X') / n``.

    Parameters
    ----------
    X
        Signals in rows and nodes in columns.
    """

    X: Array

    def __init__(self, X: Any) -> None:
        samples, nodes = inputs.as_samples(X, are_points=True)
        vars(self).update(X=samples, nodes=nodes)

    def formula(self) -> str:
        return "tr(X A X') / n"

    def evaluate(self, space: Space, x: Array) -> float:
        """Where neighbours are far nearer than they are long, the trace has lost its digits."""
        value = super().evaluate(space, x)
        if not space.counts_components:
            return value
        if value > CANCELLED * float(self.node_variances() @ space.diagonal(x)):
            return value
        used = np.flatnonzero(x)
        return float(space.edges.select(used).sample_distances(self.X) @ x[used] / len(self.X))

    def rounding_scale(self, space: Space, x: Array) -> float:
        scale = super().rounding_scale(space, x)
        if not space.counts_components:
            return scale
        return min(scale, self.evaluate(space, np.abs(x)) / CANCELLED)

    def without_offsets(self) -> "Smoothness":
        """The same loss on a Laplacian. A common offset would round the distances away."""
        return self.evolve(X=read_only(self.X - np.median(self.X, axis=1, keepdims=True)))

    def fingerprints(self) -> Array:
        return np.asarray(np.linalg.norm(self.X - self.X.mean(axis=1, keepdims=True), axis=0))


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

    has_atoms = True
    is_strictly_convex = True

    def __init__(self, L0: Any) -> None:
        matrix, nodes = inputs.as_symmetric(L0, "L0")
        if inputs.is_networkx(L0):
            matrix = read_only(np.diag(matrix.sum(axis=1)) - matrix)
        vars(self).update(L0=matrix, nodes=nodes)

    @classmethod
    def derived_from(cls, target: Array, nodes: Nodes, weight: float) -> "Nearest":
        """The loss of a convex step."""
        return build(cls, L0=read_only(target), nodes=nodes, weight=weight, derived=True)

    def fingerprints(self) -> Array:
        return np.asarray(np.einsum("ij,ij->i", self.L0, self.L0))

    def check_laplacian(self, space: Space) -> None:
        """Refuse an adjacency matrix where a Laplacian is meant."""
        if space.has_nonnegative_weights() and space.off_diagonal_sign < 0 and not self.derived:
            off_diagonal = self.L0 - np.diag(self.L0.diagonal())
            if off_diagonal.min() >= 0 < off_diagonal.max():
                raise InputError(
                    "L0 is no Laplacian: it has positive entries off the diagonal and no negative "
                    "one, as an adjacency matrix W does. Pass np.diag(W.sum(axis=1)) - W."
                )

    def formula(self) -> str:
        return ("" if self.weight == 1 else f"{self.weight:g} ") + "|A - A0|_F^2"

    def cvx(self, A: "cp.Expression") -> "cp.Expression":
        import cvxpy as cp

        return self.weight * cp.sum_squares(A - self.L0)

    def rescaled(self, unit: float, size: float) -> "Nearest":
        return self.derived_from(self.L0 / unit, self.nodes, self.weight * unit**2 / size)

    def evaluate(self, space: Space, x: Array) -> float:
        return self.weight * float(((space.matrix(x) - self.L0) ** 2).sum())

    def _at_zero(self) -> float:
        return self.weight * float(np.vdot(self.L0, self.L0))

    def gap_scale(self, space: Space, x: Array) -> float:
        return max(self.evaluate(space, x), OF_TARGET * self._at_zero())

    def rounding_scale(self, space: Space, x: Array) -> float:
        return self.evaluate(space, x) + self._at_zero()

    def likely_diagonal(self) -> Array:
        return np.full(len(self.nodes), np.abs(self.L0).max() or 1.0)

    def data_node_sizes(self) -> Array:
        return np.asarray(np.abs(self.L0).max(axis=1))
