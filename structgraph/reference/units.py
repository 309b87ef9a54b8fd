"""Guess the size of a model's solution, since SCS is accurate only on numbers near 1.

A poor guess makes the reference slow or inconclusive. It does not change the problem.
"""

from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph.modeling.constraints import DegreeBounds, OffDiagonalBudget
from structgraph.modeling.losses import DiagonalLoss, Nearest
from structgraph.modeling.model import Model
from structgraph.modeling.penalties import L1, LogDegree, SquaredFrobenius
from structgraph.modeling.spaces import LaplacianSpace, PrecisionSpace


class Units(NamedTuple):
    """The size of each entry of x, of the diagonal at each node, and of the objective."""

    of_x: Array
    of_nodes: Array
    objective: float = 1.0

    @property
    def typical(self) -> float:
        """One size for all of x."""
        return float(np.median(self.of_x))


def _of_laplacian(model: Model) -> Units:
    """A lone edge minimises ``a w^2 / 2 + c w - b log w``, within the bounds on the degrees."""
    space, loss, p = model.space, model.loss, len(model.space.nodes)
    a, b, low, high = 0.0, float(model.has_log_det), 0.0, np.inf
    if isinstance(loss, Nearest):
        a, c = 8 * loss.weight, -2 * loss.weight * space.edges.distances(loss.L0)
    else:
        c = space.edges.distances(loss.S)
        c[c < 1e-13 * space.edges.end_sums(loss.S.diagonal())] = 0.0
    for term in model.terms:
        if isinstance(term, L1):
            c = c + 2 * space.entries(term.alpha)
        elif isinstance(term, SquaredFrobenius):
            a += 4 * term.alpha
        elif isinstance(term, LogDegree):
            b += 2 * term.alpha
        elif isinstance(term, DegreeBounds):
            low, high = max(low, np.max(term.low)), min(high, np.max(term.high))
        elif isinstance(term, OffDiagonalBudget):
            high = min(high, term.rho or np.inf)
    with np.errstate(divide="ignore", invalid="ignore"):
        root = np.sqrt(c**2 + 4 * a * b)
        w = np.where(c > 0, 2 * b / (c + root), (root - c) / (2 * np.float64(a)))
    known = np.isfinite(w) & (w > 0)
    typical = float(np.clip(np.median(w[known]) if known.any() else low or 1.0, low, high))
    uniform = low > 0 or not model.has_log_det
    w = np.where(known & (not uniform), np.minimum(w, high), typical)
    on_nodes = space.edges.symmetric(w).max(axis=1)
    size = a * typical**2 / 8 + b / 2 + float(np.median(np.abs(c))) * typical
    return Units(
        w,
        np.where(on_nodes > 0, on_nodes, np.full(p, typical)),
        1.0 if model.has_log_det else size or 1.0,
    )


def natural_units(model: Model) -> Units:
    """The units in which to state a convex model."""
    space, loss = model.space, model.loss
    if isinstance(space, LaplacianSpace):
        return _of_laplacian(model)
    diagonal, size = np.ones(len(space.nodes)), 1.0
    if isinstance(loss, Nearest):
        diagonal *= np.abs(loss.L0).max() or 1.0
        size = loss.weight * diagonal[0] ** 2
    elif isinstance(loss, DiagonalLoss):
        diagonal = loss.gamma.diagonal() ** -0.5
    elif model.has_log_det:
        diagonal = 1 / np.where(loss.S.diagonal() > 0, loss.S.diagonal(), 1.0)
    assert isinstance(space, PrecisionSpace)
    return Units(space.units(np.sqrt(diagonal)), diagonal, size)
