"""A large lasso, solved on the pairs that may be edges and then checked on all the others.

A pair outside the support is right to be zero if the fitted covariance is within the penalty of the
data's there.
"""

import numpy as np

from structgraph._util.arrays import Array, Nodes
from structgraph._util.inputs import check_enough_samples, check_size
from structgraph.linalg import storage
from structgraph.linalg.edges import Edges
from structgraph.modeling.concave import MCP, SCAD, SpikeSlab
from structgraph.modeling.constraints import Attractive, OffDiagonalBudget
from structgraph.modeling.model import Model
from structgraph.modeling.penalties import L1, SquaredFrobenius
from structgraph.modeling.solution import Solution
from structgraph.modeling.terms import DataLoss, Term
from structgraph.outer.screening.screen import Widening
from structgraph.variables.precision import PrecisionSpace

_TERMS = (L1, MCP, SCAD, SpikeSlab, SquaredFrobenius, Attractive, OffDiagonalBudget)


def _penalty_at_zero(given: tuple[Term, ...]) -> float:
    """The slope that holds an entry at zero; or 0, unless it is one number for all the pairs."""
    terms = [term for term in given if not isinstance(term, DataLoss)]
    if len(terms) != len(given) - 1:
        return 0.0
    if not all(type(t) in _TERMS and np.ndim(getattr(t, "alpha", 0)) == 0 for t in terms):
        return 0.0
    concave = (t.slope(np.zeros(1), t.alpha)[0] for t in terms if not t.is_convex)
    return float(sum(concave) + sum(t.alpha for t in terms if isinstance(t, L1)))


def _factors_sparsely(edges: Edges) -> bool:
    return storage.has_few_edges(edges.n_nodes, len(edges)) and edges.is_sparse


def _refuse_if_huge(p: int, alpha: float) -> None:
    advice = (
        f"So many covariances exceed the penalty, {alpha:g}, that the factor fills in: raise it."
    )
    check_size(p, advice=advice)


def first_space(nodes: Nodes, terms: tuple[Term, ...]) -> PrecisionSpace | None:
    """The precisions on the pairs that pass the penalty, if those leave little fill-in."""
    if not (alpha := _penalty_at_zero(terms)):
        return None
    loss = next(term for term in terms if isinstance(term, DataLoss))
    if not loss.is_likelihood:
        return None
    check_enough_samples(len(nodes), None if loss.X is None else len(loss.X))
    pairs = loss.large_pairs(alpha)
    if pairs.level <= alpha:
        edges = pairs.above(alpha)
        if _factors_sparsely(edges) and storage.screens(len(nodes), edges.elimination):
            return PrecisionSpace(nodes, edges)
    _refuse_if_huge(len(nodes), alpha)
    return None


def _missing_edges(model: Model, x: Array) -> Array | None:
    """The keys of the pairs outside the space that break optimality, or None for too many."""
    edges = model.space.edges
    p = len(model.space.nodes)
    alpha = _penalty_at_zero(model.terms)
    (loss,) = model.losses[0].majorize(model.space, x)
    if (pairs := loss.large_pairs(alpha)).level > alpha:
        return None
    known = pairs.matrix()
    doubtful = [pairs.above(alpha).keys()]
    fitted = [np.zeros(len(doubtful[0]))]
    for rows, columns, covariances in edges.sparse_factor(edges, x).inverse_blocks():
        # A covariance that was too small to be kept may be anything up to the level.
        excess = np.abs(covariances) + pairs.level
        near = known[columns][:, rows].tocoo()
        excess[near.col, near.row] = (
            np.abs(covariances[near.col, near.row] - near.data) + pairs.error
        )
        i, j = np.nonzero(excess > alpha)
        doubtful.append(Edges(p, rows[i], columns[j]).keys())
        fitted.append(covariances[i, j])
    # A pair that no block holds has a fitted covariance of zero. Otherwise the later entry counts.
    keys, last = np.unique(np.concatenate(doubtful)[::-1], return_index=True)
    outside = ~np.isin(keys, edges.keys()) & (keys // p != keys % p)
    keys = keys[outside]
    sigma = np.concatenate(fitted)[::-1][last[outside]]
    wanted = loss.covariances(Edges.of_keys(p, keys))[1] - sigma
    is_signed = any(isinstance(term, Attractive) for term in model.terms)
    return np.asarray(keys[(wanted if is_signed else np.abs(wanted)) > alpha])


def widening(model: Model, solution: Solution) -> Widening:
    """The edges that the fitted covariance asks for."""
    missing = _missing_edges(model, solution.x)
    p = len(model.space.nodes)
    if missing is not None:
        if not len(missing):
            return Widening(model.space.edges)
        edges = Edges.union(model.space.edges, Edges.of_keys(p, missing))
        if _factors_sparsely(edges):
            return Widening(edges)
    _refuse_if_huge(p, _penalty_at_zero(model.terms))
    return Widening(Edges.complete(p))
