"""Majorize a model: declare a convex one that lies above it, and touches it at a point."""

import numpy as np

from structgraph._util.arrays import Array, Nodes, symmetrise
from structgraph.linalg.dense import leading_eigenpairs
from structgraph.modeling.discrete import Discrete
from structgraph.modeling.losses import DiagonalLoss, EigenvalueLoss, Nearest
from structgraph.modeling.model import Model
from structgraph.modeling.spaces import FactorSpace, coupled_eigenvalues
from structgraph.modeling.terms import DataLoss, Penalty, build
from structgraph.modeling.variables import VectorBlock


def majorize(model: Model, at: Array | None) -> Model:
    """Put each non-convex term's surrogate in its place. With no point, give a first guess.

    The discrete constraints are left out, since the space holds what they have chosen.
    """
    (loss,) = model.loss.majorize(model, at)
    assert isinstance(loss, DataLoss)
    terms = [
        part for t in model.terms if not isinstance(t, Discrete) for part in t.majorize(model, at)
    ]
    if model.spectral is not None and at is not None:
        loss = _with_spectral(model, loss, at)
    return Model(model.space, loss, tuple(terms))


def _with_spectral(model: Model, loss: DataLoss, at: Array) -> DataLoss:
    """Complete the square, to join the loss and ``beta/2 |L - U Lambda U'|^2`` in one distance."""
    assert model.spectral is not None
    weight, nodes = model.spectral.beta / 2, model.space.nodes
    if isinstance(loss, Nearest):
        linear, weight = -2 * loss.weight * loss.L0, weight + loss.weight
    else:
        linear = loss.S
    target = model.spectral.target(model.space, at, linear, loss.is_likelihood)
    return Nearest.derived_from(
        (model.spectral.beta * target - linear) / (2 * weight), nodes, weight
    )


class FactorBlocks:
    """The three convex steps of GFA's Algorithm 2 at a point, with U and lambda at their best."""

    NAMES = ("low_rank", "eigenvalues", "diagonal")

    def __init__(self, model: Model, x: Array) -> None:
        assert isinstance(model.space, FactorSpace)
        self.space, self.S, self.terms = model.space, model.loss.S, model.terms
        self.alpha = self.space.scales(x)
        top, self.U = leading_eigenpairs(self.space.matrix(x), self.space.rank)
        self.lambdas = coupled_eigenvalues(top, self.space.tau)

    def low_rank(self, coupled: bool = False) -> Model:
        """Step (5): the M nearest to Omega, with whatever else acts on M."""
        space = self.space
        gradient = self.S * np.outer(self.alpha, self.alpha)
        omega = symmetrise((self.U * self.lambdas) @ self.U.T - gradient / space.tau)
        # The factor tau/2 matters only beside a penalty, or a coupling to other graphs.
        is_weighed = coupled or any(isinstance(term, Penalty) for term in self.terms)
        weight = space.tau / 2 if is_weighed else 1.0
        loss = Nearest.derived_from(omega, space.nodes, weight)
        return Model(space.low_rank_space, loss, self.terms)

    def eigenvalues(self, M: Array) -> Model:
        """Step (7), where ``b = diag(U' M U)``."""
        b = ((M @ self.U) * self.U).sum(axis=0)
        return _over_a_vector(
            build(EigenvalueLoss, b=b, tau=self.space.tau, nodes=tuple(range(len(b))))
        )

    def diagonal(self, M: Array) -> Model:
        """Step (9), where ``Gamma = S o (M + I)``."""
        return diagonal_step(self.space.nodes, self.S, M)


def diagonal_step(nodes: Nodes, S: Array, M: Array) -> Model:
    """GFA's step (9) for a given M."""
    return _over_a_vector(build(DiagonalLoss, gamma=S * (M + np.eye(len(M))), nodes=nodes))


def _over_a_vector(loss: DataLoss) -> Model:
    return Model(VectorBlock().space(loss.nodes, None), loss, ())
