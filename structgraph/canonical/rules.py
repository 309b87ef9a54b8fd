"""Each built-in convex term as atoms and a linear cost. A new one needs only a rule here."""

from functools import singledispatch
from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph.canonical.atoms import (
    Box,
    L1Ball,
    LogDet,
    NegativeLog,
    Norm1,
    Quadratic,
    QuadraticForm,
    SemidefiniteCone,
)
from structgraph.canonical.couplings import TableNorm
from structgraph.canonical.form import Part
from structgraph.canonical.maps import DEGREES, EDGES, MATRIX, NODES, Table, named
from structgraph.modeling.constraints import Attractive, DegreeBounds, OffDiagonalBudget, Support
from structgraph.modeling.couplings import Coupling
from structgraph.modeling.domain import Likelihood, MinusLogDet, NonNegative, OwnCost, Semidefinite
from structgraph.modeling.losses import Nearest, Smoothness, Trace
from structgraph.modeling.penalties import L1, EdgeCost, LogDegree, SquaredFrobenius
from structgraph.modeling.product import ProductSpace
from structgraph.modeling.spaces import Space
from structgraph.modeling.terms import Term
from structgraph.variables.factor_steps import DiagonalLoss, EigenvalueLoss


class Atoms(NamedTuple):
    """A term's parts, and what it adds to the cost and to the constant."""

    parts: tuple[Part, ...] = ()
    cost: Array | None = None
    constant: float = 0.0


@singledispatch
def atoms_of(term: Term, space: Space) -> Atoms:
    """The canonical form of a term whose class `has_atoms`."""
    raise NotImplementedError(
        f"{term.display_name} claims to have atoms, but no rule is registered."
    )


def _edge_cost(space: Space, slopes: Array) -> Array:
    return np.append(slopes, np.zeros(space.size - len(slopes)))


@atoms_of.register
def _non_negative(term: NonNegative, space: Space) -> Atoms:
    return Atoms((Part(Box(0.0, np.inf), named(term.part)),))


@atoms_of.register
def _semidefinite(term: Semidefinite, space: Space) -> Atoms:
    return Atoms((Part(SemidefiniteCone(), named(term.matrix)),))


@atoms_of.register
def _own_cost(term: OwnCost, space: Space) -> Atoms:
    return Atoms((), space.own_cost())


@atoms_of.register
def _minus_log_det(term: MinusLogDet, space: Space) -> Atoms:
    return Atoms((Part(LogDet(term.shift), MATRIX),))


@atoms_of.register
def _likelihood(term: Likelihood, space: Space) -> Atoms:
    return Atoms()


@atoms_of.register
def _trace(term: Trace, space: Space) -> Atoms:
    if term.is_read_on_edges(space):
        return Atoms((), space.trace_cost(*term.covariances(space.edges)))
    return Atoms((), space.matrix_cost(term.S))


@atoms_of.register
def _smoothness(term: Smoothness, space: Space) -> Atoms:
    if space.counts_components:
        return Atoms((), space.edges.sample_distances(term.X) / len(term.X))
    return _trace(term, space)


@atoms_of.register
def _nearest(term: Nearest, space: Space) -> Atoms:
    """``|A - A0|^2 = 2 |edges|^2 + |diagonal|^2 - 2 tr(A0 A) + |A0|^2``."""
    on_edges = Part(Quadratic(4 * term.weight), EDGES)
    on_diagonal = Part(Quadratic(2 * term.weight), named(space.diagonal_map))
    cost = -2 * term.weight * space.matrix_cost(term.L0)
    return Atoms((on_edges, on_diagonal), cost, term.weight * float(np.vdot(term.L0, term.L0)))


@atoms_of.register
def _eigenvalue_loss(term: EigenvalueLoss, space: Space) -> Atoms:
    parts = (Part(Quadratic(term.tau), NODES), Part(NegativeLog(1.0, offset=1.0), NODES))
    return Atoms(parts, -term.tau * term.b, term.tau / 2 * float(term.b @ term.b))


@atoms_of.register
def _diagonal_loss(term: DiagonalLoss, space: Space) -> Atoms:
    return Atoms((Part(QuadraticForm(term.gamma), NODES), Part(NegativeLog(2.0), NODES)))


@atoms_of.register
def _l1(term: L1, space: Space) -> Atoms:
    if space.has_nonnegative_weights():
        return Atoms((), _edge_cost(space, 2 * space.entries(term.alpha)))
    weights = space.entries(term.alpha) if np.ndim(term.alpha) else term.alpha
    return Atoms((Part(Norm1(2 * weights), EDGES),))


@atoms_of.register
def _signed_cost(term: EdgeCost, space: Space) -> Atoms:
    return Atoms((), _edge_cost(space, 2 * space.entries(term.alpha)))


@atoms_of.register
def _squared_frobenius(term: SquaredFrobenius, space: Space) -> Atoms:
    return Atoms((Part(Quadratic(4 * term.alpha), EDGES),))


@atoms_of.register
def _log_degree(term: LogDegree, space: Space) -> Atoms:
    return Atoms((Part(NegativeLog(term.alpha), DEGREES),))


@atoms_of.register
def _degree_bounds(term: DegreeBounds, space: Space) -> Atoms:
    low, high = term.limits(len(space.nodes))
    return Atoms((Part(Box(low[space.positions], high[space.positions]), DEGREES),))


@atoms_of.register
def _support(term: Support, space: Space) -> Atoms:
    allowed = space.entries(term.mask)
    if allowed.all():  # a declared mask has shaped the space already; a surrogate's has not
        return Atoms()
    limit = np.where(allowed, np.inf, 0.0)
    return Atoms((Part(Box(-limit, limit), EDGES),))


@atoms_of.register
def _attractive(term: Attractive, space: Space) -> Atoms:
    if space.off_diagonal_sign > 0:
        return Atoms((Part(Box(-np.inf, 0.0), EDGES),))
    if space.has_nonnegative_weights():
        return Atoms()
    return Atoms((Part(Box(0.0, np.inf), EDGES),))


@atoms_of.register
def _budget(term: OffDiagonalBudget, space: Space) -> Atoms:
    return Atoms((Part(L1Ball(term.rho / 2, factor=2.0), EDGES),))


@atoms_of.register
def _coupling(term: Coupling, space: ProductSpace) -> Atoms:
    norm = TableNorm(term.is_fused, term.weights(space), len(space.members))
    return Atoms((Part(norm, Table(term.display_name)),))
