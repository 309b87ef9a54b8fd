"""A large lasso, solved on the pairs that may be edges and then checked on all the others.

A pair outside the support is right to be zero if the fitted covariance is within the penalty of the
data's there. The pairs for which it is not join the support, and the model is solved again.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from structgraph._util.arrays import Array, Nodes
from structgraph._util.inputs import LARGE, MAX_NODES, check_size
from structgraph.linalg.edges import Edges
from structgraph.modeling.concave import MCP, SCAD, SpikeSlab
from structgraph.modeling.constraints import Attractive, OffDiagonalBudget
from structgraph.modeling.model import Model
from structgraph.modeling.penalties import L1, SquaredFrobenius
from structgraph.modeling.screening import large_pairs
from structgraph.modeling.solution import Solution
from structgraph.modeling.spaces import PrecisionSpace
from structgraph.modeling.terms import DataLoss, Term
from structgraph.outer.structure import Fit

# The dense method needs no factorisation either. It takes this times p squared, in the seconds of
# one sparse step, with a margin for the memory that the sparse one saves.
SWEEPS = 3e-9
_TERMS = (L1, MCP, SCAD, SpikeSlab, SquaredFrobenius, Attractive, OffDiagonalBudget)


def _penalty_at_zero(terms: tuple[Term, ...]) -> float:
    """The slope that holds an entry at zero; or 0, unless it is one number for all the pairs."""
    if not all(type(t) in _TERMS and np.ndim(getattr(t, "alpha", 0)) == 0 for t in terms):
        return 0.0
    concave = (t.slope(np.zeros(1), t.alpha)[0] for t in terms if not t.is_convex)
    return float(sum(concave) + sum(t.alpha for t in terms if isinstance(t, L1)))


def screened_space(nodes: Nodes, loss: DataLoss, terms: tuple[Term, ...]) -> PrecisionSpace | None:
    """The precisions on the pairs that pass the penalty, if those leave little fill-in."""
    alpha = _penalty_at_zero(terms)
    if len(nodes) <= LARGE or not (alpha and loss.is_likelihood):
        return None
    if (pairs := loss.large_pairs(alpha)).level <= alpha and (edges := pairs.above(alpha)).is_sparse:
        if len(nodes) > MAX_NODES or edges.elimination.seconds < SWEEPS * len(nodes) ** 2:
            return PrecisionSpace(nodes, edges)
    if len(nodes) > MAX_NODES:
        check_size(len(nodes), advice=f"Too many pairs have a covariance above the penalty, {alpha:g}, for the factor to stay sparse: raise it.")
    return None


def _missing_edges(model: Model, x: Array) -> Array:
    """The keys of the pairs outside the space at which the optimality condition fails."""
    edges, alpha, p = model.space.edges, _penalty_at_zero(model.terms), len(model.space.nodes)
    (loss,) = model.loss.majorize(model, x)
    if (pairs := loss.large_pairs(alpha)).level > alpha:
        pairs = large_pairs(loss.X, None if loss.X is not None else loss.S, alpha, keeps_all=True)
    known, doubtful, fitted = pairs.matrix(), [pairs.above(alpha).keys()], []
    fitted.append(np.full(len(doubtful[0]), np.nan))
    for rows, columns, covariances in edges.sparse_factor(edges, x).inverse_blocks():
        # A covariance that was too small to be kept may be anything up to the level.
        excess = np.abs(covariances) + pairs.level
        near = known[columns][:, rows].tocoo()
        excess[near.col, near.row] = np.abs(covariances[near.col, near.row] - near.data) + pairs.error
        i, j = np.nonzero(excess > alpha)
        doubtful.append(Edges(p, rows[i], columns[j]).keys())
        fitted.append(covariances[i, j])
    # A pair that no block holds has a fitted covariance of zero. Otherwise the later entry counts.
    keys, last = np.unique(np.concatenate(doubtful)[::-1], return_index=True)
    outside = ~np.isin(keys, edges.keys()) & (keys // p != keys % p)
    keys, sigma = keys[outside], np.concatenate(fitted)[::-1][last[outside]]
    wanted = loss.covariances(Edges(p, *np.divmod(keys, p)))[1] - np.nan_to_num(sigma)
    is_signed = any(isinstance(term, Attractive) for term in model.terms)
    return np.asarray(keys[(wanted if is_signed else np.abs(wanted)) > alpha])


def widened(model: Model, solution: Solution) -> Fit:
    """The same point, in a space with the pairs that should not be zero there."""
    space, missing = model.space, _missing_edges(model, solution.x)
    if not len(missing):
        return Fit(model, solution)
    p, keys = len(space.nodes), np.union1d(space.edges.keys(), missing)
    wider = replace(space, edges=Edges(p, *np.divmod(keys, p)))
    x = wider.transfer(space, solution.x)
    return Fit(replace(model, space=wider), replace(solution, x=x, memory=None))


def solve_screened(
    solve: Callable[[Model, Solution | None], Fit], model: Model, start: Solution | None
) -> Fit:
    """Solve and widen in turn, until no pair is missing."""
    while True:
        fit = solve(model, start)
        if not fit.solution.status.solved or (wider := widened(*fit)).model is fit.model:
            return fit
        model, start = replace(model, space=wider.model.space), wider.solution
