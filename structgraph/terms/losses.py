"""The terms that hold the data."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from structgraph import inputs
from structgraph.arrays import Array, read_only
from structgraph.errors import InputError
from structgraph.spaces import LaplacianSpace, Space
from structgraph.step import DiagonalStep, EigenvalueStep, Step
from structgraph.terms.base import Loss, Term, build


class Gaussian(Loss):
    """The Gaussian negative log-likelihood, ``tr(S A) - log gdet A``.

    Parameters
    ----------
    S
        A covariance or correlation matrix, as an array or a DataFrame. It may be singular, and
        even indefinite where the problem stays bounded.
    """

    is_likelihood = True
    _covariance: Array | None = None

    def __init__(self, S: Any) -> None:
        covariance, nodes = inputs.as_covariance(S)
        vars(self).update(_covariance=covariance, nodes=nodes)

    @classmethod
    def from_samples(cls, X: Any) -> "Gaussian":
        """Take ``S = X'X / n`` without centring X. A bipartite fit then never forms all of S."""
        samples, nodes = inputs.as_samples(X)
        loss: Gaussian = build(cls, X=samples, nodes=nodes)
        return loss

    @cached_property
    def S(self) -> Array:
        """The covariance."""
        if self._covariance is not None:
            return self._covariance
        assert self.X is not None
        return read_only(self.X.T @ self.X / len(self.X))

    def fingerprints(self) -> Array:
        if self.X is not None:
            return super().fingerprints()
        scale = self.S.diagonal() ** -0.5
        return np.asarray(self.S @ scale * scale)

    def formula(self) -> str:
        return "tr(S A)"

    def fold(self, step: Step, at: Array | None) -> Step:
        step = step.with_trace(self.S) if self.X is None else step.with_energy(self.X)
        return replace(step, log_det=True)

    def evaluate(self, space: Space, x: Array) -> float:
        if self.X is None or space.edges.heads is None:
            return space.trace(self.S, x)
        return float(space.energies(self.X, x).mean())


class StudentT(Loss):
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

    def freeze(self, space: Space, at: Array | None) -> list[Term]:
        X = self.X
        if at is not None:
            weights = (self.rank + self.nu) / (self.nu + space.energies(X, at))
            X = read_only(X * np.sqrt(weights)[:, None])
        return [build(Gaussian, X=X, nodes=self.nodes)]

    def fold(self, step: Step, at: Array | None) -> Step:
        return self.freeze(step.space, at)[0].fold(step, at)

    def evaluate(self, space: Space, x: Array) -> float:
        misfit = np.log1p(space.energies(self.X, x) / self.nu).mean()
        return float((self.rank + self.nu) * misfit)


class Smoothness(Loss):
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

    def fold(self, step: Step, at: Array | None) -> Step:
        return step.with_energy(self.X)

    def evaluate(self, space: Space, x: Array) -> float:
        return float(space.energies(self.X, x).mean())


class Nearest(Loss):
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

    def fold(self, step: Step, at: Array | None) -> Step:
        return step.pulled_to(self.L0, self.weight)

    def evaluate(self, space: Space, x: Array) -> float:
        return self.weight * float(((space.matrix(x) - self.L0) ** 2).sum())


class BlockLoss(Loss):
    """GFA's (7) or (9), as `Problem.convex_step` gives it. `step` holds its data."""

    step: EigenvalueStep | DiagonalStep

    def formula(self) -> str:
        if isinstance(self.step, EigenvalueStep):
            return f"{self.step.tau:g}/2 |lambda - b|^2 - sum_i log(1 + lambda_i)"
        return "alpha' Gamma alpha - 2 sum_i log alpha_i"

    def fold(self, step: Step, at: Array | None) -> Step:
        return self.step

    def evaluate(self, space: Space, x: Array) -> float:
        return self.step.value(x)
