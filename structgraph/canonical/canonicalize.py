"""Write each declared convex term as atoms and a linear cost. A new term needs only a rule here."""

from collections.abc import Iterable
from dataclasses import replace
from functools import singledispatch
from itertools import count
from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph.canonical.atoms import (
    Box,
    FactorLikelihood,
    L1Ball,
    LogDet,
    NegativeLog,
    Norm1,
    Quadratic,
    QuadraticForm,
    SemidefiniteCone,
    UserAtom,
)
from structgraph.canonical.form import Form, Part
from structgraph.canonical.maps import DEGREES, DIAGONAL, EDGES, LOW_RANK, MATRIX, Declared
from structgraph.modeling.constraints import Attractive, DegreeBounds, OffDiagonalBudget, Support
from structgraph.modeling.latent import LatentSpace
from structgraph.modeling.losses import (
    DiagonalLoss,
    EigenvalueLoss,
    Gaussian,
    Nearest,
    NoData,
    Smoothness,
)
from structgraph.modeling.model import Model
from structgraph.modeling.penalties import L1, EdgeCost, LogDegree, SquaredFrobenius
from structgraph.modeling.spaces import FactorSpace, LaplacianSpace, PrecisionSpace, Space
from structgraph.modeling.terms import Term


class Atoms(NamedTuple):
    """A term's parts, and what it adds to the cost."""

    parts: tuple[Part, ...] = ()
    cost: Array | None = None


@singledispatch
def atoms_of(term: Term, space: Space) -> Atoms:
    """A term's canonical form. One without a rule is known by its own `project` or `prox`."""
    atom = UserAtom(term, space.shape(term.acts_on))
    return Atoms((Part(atom, Declared("term", term.acts_on)),))


def trace_cost(space: Space, S: Array) -> Array:
    """The cost for which ``cost'x = tr(S A)``."""
    edges = space.edges
    if isinstance(space, LaplacianSpace):
        return edges.costs(S.diagonal(), edges.entries(S))
    hidden = [-trace_cost(space.low_rank_space, S)] if isinstance(space, LatentSpace) else []
    return np.concatenate([2 * edges.entries(S), S.diagonal(), *hidden])


@atoms_of.register
def _gaussian(term: Gaussian, space: Space) -> Atoms:
    if isinstance(space, FactorSpace):
        return Atoms((Part(FactorLikelihood(term.S), MATRIX),))
    if isinstance(space, LaplacianSpace):
        return Atoms((Part(LogDet(), MATRIX),), space.edges.costs(*term.covariances(space.edges)))
    if type(space) is PrecisionSpace and term.keeps_to_samples and space.edges.is_sparse:
        variances, covariances = term.covariances(space.edges)
        return Atoms((Part(LogDet(), MATRIX),), np.append(2 * covariances, variances))
    return Atoms((Part(LogDet(covariance=term.S), MATRIX),), trace_cost(space, term.S))


@atoms_of.register
def _no_data(term: NoData, space: Space) -> Atoms:
    if term.is_likelihood:
        return Atoms((Part(LogDet(), MATRIX),))
    return Atoms(() if isinstance(space, LaplacianSpace) else (Part(SemidefiniteCone(), MATRIX),))


@atoms_of.register
def _smoothness(term: Smoothness, space: Space) -> Atoms:
    return Atoms((), space.edges.sample_costs(term.X) / len(term.X))


@atoms_of.register
def _nearest(term: Nearest, space: Space) -> Atoms:
    """``|A - A0|^2 = 2 |edges|^2 + |diagonal|^2 - 2 tr(A0 A)``, and a constant."""
    on_edges, on_diagonal = Part(Quadratic(4 * term.weight), EDGES), Quadratic(2 * term.weight)
    if isinstance(space, LaplacianSpace):
        cost = -2 * term.weight * space.edges.distances(term.L0)
        return Atoms((on_edges, Part(on_diagonal, DEGREES)), cost)
    parts = on_edges, Part(on_diagonal, DIAGONAL), Part(SemidefiniteCone(), MATRIX)
    return Atoms(parts, -2 * term.weight * trace_cost(space, term.L0))


@atoms_of.register
def _eigenvalue_loss(term: EigenvalueLoss, space: Space) -> Atoms:
    atoms = Quadratic(term.tau), NegativeLog(1.0, offset=1.0), Box(0.0, np.inf)
    return Atoms(tuple(Part(atom, DIAGONAL) for atom in atoms), -term.tau * term.b)


@atoms_of.register
def _diagonal_loss(term: DiagonalLoss, space: Space) -> Atoms:
    return Atoms((Part(QuadraticForm(term.gamma), DIAGONAL), Part(NegativeLog(2.0), DIAGONAL)))


@atoms_of.register
def _l1(term: L1, space: Space) -> Atoms:
    if isinstance(space, LaplacianSpace):  # the weights have one sign
        return Atoms((), 2 * space.entries(term.alpha))
    weights = space.entries(term.alpha) if np.ndim(term.alpha) else term.alpha
    return Atoms((Part(Norm1(2 * weights), EDGES),))


@atoms_of.register
def _edge_cost(term: EdgeCost, space: Space) -> Atoms:
    return Atoms((), space.embed(np.arange(len(space.edges)), 2 * space.entries(term.alpha)))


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
    return (
        Atoms() if isinstance(space, LaplacianSpace) else Atoms((Part(Box(-np.inf, 0.0), EDGES),))
    )


@atoms_of.register
def _budget(term: OffDiagonalBudget, space: Space) -> Atoms:
    return Atoms((Part(L1Ball(term.rho / 2), EDGES),))


def canonicalize(model: Model, terms: Iterable[Term]) -> Form:
    """The sum of convex terms on a model's space. Those of the model itself are written once."""
    space, own = model.space, {id(term): i for i, term in enumerate((model.loss, *model.terms))}
    parts = [Part(Box(0.0, np.inf), EDGES)] * isinstance(space, LaplacianSpace)
    costs, counter = [], count()
    if isinstance(space, LatentSpace):
        parts.append(Part(SemidefiniteCone(), LOW_RANK))
        of_trace = trace_cost(space.low_rank_space, space.trace_weights)
        costs.append(np.append(np.zeros(space.sparse_size), of_trace))
    for term in terms:
        found = model.memo.get(own.get(id(term), -1)) or atoms_of(term, space)
        if id(term) in own:
            model.memo[own[id(term)]] = found
        for atom, map_ in found.parts:
            if isinstance(map_, Declared):  # its multipliers go by this name
                map_ = replace(map_, name=f"term {next(counter)}")
            parts.append(Part(atom, map_))
        costs += [] if found.cost is None else [found.cost]
    return Form(space, sum(costs[1:], costs[0]) if costs else np.zeros(space.size)).plus(parts)


def convex_part(model: Model) -> Form:
    """The form of a model's convex terms alone."""
    return canonicalize(model, (term for term in (model.loss, *model.terms) if term.is_convex))
