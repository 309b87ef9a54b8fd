"""Measure how far an answer is from each constraint, in a way that no rescaling can hide."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array, symmetrise
from structgraph.api.result import violations
from structgraph.canonical.affine import affine_rows
from structgraph.canonical.canonicalize import convex_part
from structgraph.linalg.determinant import resistances
from structgraph.linalg.edges import Edges
from structgraph.modeling.constraints import Attractive, DegreeBounds, OffDiagonalBudget, Support
from structgraph.modeling.discrete import Components, Discrete, used_edges
from structgraph.modeling.expressions import distance_to_set
from structgraph.modeling.latent import LatentSpace
from structgraph.modeling.losses import DiagonalLoss, EigenvalueLoss, Nearest
from structgraph.modeling.model import Model
from structgraph.modeling.spaces import FactorSpace, LaplacianSpace
from structgraph.modeling.terms import Constraint, Term

SMALLEST_NODE = 1e-4  # of the largest, where nothing keeps a node's entries from vanishing


class Feasibility(NamedTuple):
    """Each constraint's violation in the caller's units, and the names of those that are broken."""

    violations: dict[str, float]
    broken: list[str]


def overall_size(matrix: Array, model: Model) -> float:
    """The largest entry. The nearest matrix may be zero, so there the data counts too."""
    data = np.abs(model.loss.L0).max() if isinstance(model.loss, Nearest) else 0.0
    return float(max(np.abs(matrix).max(), data)) or 1.0


def entry_sizes(matrix: Array, model: Model) -> Array:
    """What each entry is measured against: the diagonal entries in its row and its column."""
    space, loss = model.space, model.loss
    nodes = np.abs(matrix.diagonal())
    if isinstance(space, FactorSpace) or isinstance(loss, EigenvalueLoss):
        nodes = nodes + 1  # the likelihood sees M + I
    elif not (model.has_log_det or isinstance(loss, DiagonalLoss)):
        floor = SMALLEST_NODE * overall_size(matrix, model) * ~convex_part(model).needs_edges
        nodes = np.maximum(nodes, floor)
        if isinstance(loss, Nearest):
            nodes = np.maximum(nodes, np.abs(loss.L0).max(axis=1))
    nodes = np.maximum(nodes, 1e-150)
    if isinstance(space, LaplacianSpace):
        return np.minimum.outer(nodes, nodes)
    return np.outer(np.sqrt(nodes), np.sqrt(nodes))


def _with_bridges(sizes: Array, x: Array, model: Model) -> Array:
    """Between weakly joined clusters, a log-det feels a weight that is small beside the degrees."""
    space, edges = model.space, model.space.edges
    if not (isinstance(space, LaplacianSpace) and model.has_log_det) or edges.heads is not None:
        return sizes
    w = np.maximum(x, 0.0)
    pairs = Edges.of_mask(np.triu(used_edges(space, w).joins_nodes(), 1))
    R = resistances(pairs, pairs.entries(edges.symmetric(w)))
    if R is None:
        return sizes
    return np.asarray(sizes / np.maximum(sizes * pairs.symmetric(R), 1.0))


def _of_structure(
    matrix: Array, x: Array, sizes: Array, model: Model
) -> Iterator[tuple[str, Array, Array]]:
    """Each condition on the variable, with its errors and their sizes."""
    space, p = model.space, len(matrix)
    allowed = space.edges.symmetric(np.ones(len(space.edges)), 1.0) > 0
    yield "symmetry", np.abs(matrix - matrix.T), sizes
    yield "forbidden edges", np.abs(matrix) * ~allowed, sizes
    if isinstance(space, LaplacianSpace):
        yield "row sums", np.abs(matrix.sum(axis=1)), sizes.diagonal()
        yield "negative weights", np.maximum(matrix, 0) * ~np.eye(p, dtype=bool), sizes
        return
    if isinstance(model.loss, Nearest):  # its error is spread evenly over the entries
        sizes = np.full((p, p), overall_size(matrix, model))
    if isinstance(space, LatentSpace):  # A is definite wherever the objective is finite
        matrix = space.low_rank(x)
    lowest = max(-np.linalg.eigvalsh(symmetrise(matrix) / sizes)[0], 0.0)
    yield "semidefiniteness", lowest * sizes.diagonal().min(), sizes.diagonal().min()


def _of_users_term(term: Term, model: Model, x: Array, sizes: Array, tol: float) -> float:
    seen = model.space.view(term.acts_on, x)
    upper = np.triu_indices(len(sizes), 1)
    unit = {"matrix": sizes, "degrees": sizes.diagonal(), "weights": sizes[upper]}[term.acts_on]
    if (affine := affine_rows(term, seen.shape)) is not None:
        rows, v = abs(affine.matrix), seen.ravel()
        image = affine.matrix @ v
        misses = np.maximum(np.maximum(affine.low - image, image - affine.high), 0.0)
        one_entry = rows.multiply(unit.ravel()).max(axis=1).toarray().ravel() if len(misses) else 0
        return float((misses / (np.maximum(rows @ np.abs(v), one_entry) + 1e-300)).max(initial=0))
    if hasattr(term, "cvx"):
        return distance_to_set(term, seen, unit, 0.1 * tol)
    return float((np.abs(term.project(seen.copy()) - seen) / unit).max())


def _relative_violation(term: Term, model: Model, x: Array, sizes: Array, tol: float) -> float:
    space = model.space
    if isinstance(term, Discrete):
        return np.inf if term.violation(space, x) else 0.0
    if not term.is_convex:
        parts = (part for part in term.majorize(model, x) if isinstance(part, Constraint))
        return max((_relative_violation(part, model, x, sizes, tol) for part in parts), default=0.0)
    w, beside = space.weights(x), space.edges.entries(sizes)
    if isinstance(term, DegreeBounds):
        degrees = space.diagonal(x)
        nearest = term.project(degrees)
        return float((np.abs(degrees - nearest) / np.where(nearest > 0, nearest, 1.0)).max())
    if isinstance(term, OffDiagonalBudget) and term.rho:
        return term.violation(space, x) / term.rho
    if isinstance(term, OffDiagonalBudget):
        return float((np.abs(w) / beside).max(initial=0))
    if isinstance(term, Support):
        return float((np.abs(w) / beside)[~space.entries(term.mask)].max(initial=0))
    if isinstance(term, Attractive):
        return 0.0 if isinstance(space, LaplacianSpace) else float((w / beside).max(initial=0))
    return _of_users_term(term, model, x, sizes, tol)


def feasibility(matrix: Array, x: Array, model: Model, tol: float) -> Feasibility:
    """Check the variable's structure and every constraint, each to a relative tolerance."""
    sizes = _with_bridges(entry_sizes(matrix, model), x, model)
    found, broken = {}, []
    for name, errors, size in _of_structure(matrix, x, sizes, model):
        found[name] = float(np.max(errors))
        broken += [name] * bool(np.any(errors > tol * size))
    found |= violations(model, x)
    for term in model.terms:
        name = type(term).__name__
        if isinstance(term, Components) and model.has_log_det:
            found[name] = float(abs(used_edges(model.space, x).n_components - term.k))
            broken += [name] * bool(found[name])
        elif isinstance(term, Constraint):
            broken += [name] * (not _relative_violation(term, model, x, sizes, tol) <= tol)
    return Feasibility(found, list(dict.fromkeys(broken)))
