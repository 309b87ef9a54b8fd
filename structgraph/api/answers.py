"""Read any solver's answer, and evaluate the declared objective there."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from structgraph._util import inputs
from structgraph._util.arrays import Array, symmetrise
from structgraph._util.errors import InputError
from structgraph.api.result import Result
from structgraph.linalg.edges import Edges
from structgraph.modeling.discrete import Components, used_edges
from structgraph.modeling.latent import LatentSpace
from structgraph.modeling.losses import BlockLoss, Nearest
from structgraph.modeling.model import Model
from structgraph.modeling.penalties import LogDegree
from structgraph.modeling.spaces import FactorSpace, LaplacianSpace


def _matrix(given: Any, model: Model) -> Array:
    nodes = model.space.nodes
    if isinstance(model.loss, BlockLoss) and np.ndim(given) == 1:
        given = np.diag(given)
    values, names = inputs.as_table(
        given.toarray() if sparse.issparse(given) else given, "the answer"
    )
    if values.shape != (len(nodes),) * 2:
        raise InputError(f"The answer's shape is {values.shape}, not {(len(nodes),) * 2}.")
    if not np.isfinite(values).all():
        raise InputError("The answer holds NaN or infinity.")
    if hasattr(given, "columns"):
        order = inputs.positions(names, nodes, "the answer")
        values = values[np.ix_(order, order)]
    return values


def read_answer(answer: Any, model: Model) -> tuple[Array, Array]:
    """Return the matrix that the terms see, and x. Raises `InputError` if it is malformed."""
    space = model.space
    inputs.check_size(len(space.nodes), advice="A result's own gap is computed at any size.")
    if isinstance(answer, Result) and answer.nodes != space.nodes:
        raise InputError("The answer is a result over other nodes.")
    if isinstance(space, LatentSpace):
        pair = (answer.sparse_part, answer.low_rank) if hasattr(answer, "sparse_part") else answer
        if not isinstance(pair, tuple) or len(pair) != 2:
            raise InputError("A LatentPrecision's answer is a Result, or the pair (A, Z).")
        A, Z = (_matrix(part, model) for part in pair)
        return A, space.pack(symmetrise(A), symmetrise(Z))
    if not isinstance(space, FactorSpace):
        matrix = _matrix(answer.matrix if isinstance(answer, Result) else answer, model)
        return matrix, space.vector(symmetrise(matrix))
    if hasattr(answer, "low_rank"):
        answer = answer.low_rank, answer.diagonal
    if not isinstance(answer, tuple) or len(answer) != 2:
        raise InputError("A FactorPrecision's answer is a Result, or the pair (M, psi).")
    matrix, psi = _matrix(answer[0], model), inputs.aligned_vector(answer[1], space.nodes, "psi")
    if not (psi.min() > 0 and psi.max() < np.inf):
        raise InputError("psi is not positive and finite.")
    return matrix, space.pack(symmetrise(matrix), np.sqrt(psi))


def objective_at(model: Model, matrix: Array, x: Array) -> float:
    """The declared objective, in which forbidden edges count too."""
    space, p = model.space, len(matrix)
    k = max([space.nullity, *(t.k for t in model.terms if isinstance(t, Components))])
    if np.count_nonzero(np.triu(symmetrise(matrix), 1)) > np.count_nonzero(space.weights(x)):
        on_nodes, space = x[len(space.edges) :], replace(space, edges=Edges.complete(p))
        x = np.append(space.weights(space.vector(symmetrise(matrix))), on_nodes)
    model = replace(model, space=space)
    if not (isinstance(space, LaplacianSpace) and model.has_log_det):
        return model.objective(x)
    used = used_edges(space, x)
    if used.n_components == k:
        model, index = model.restrict(space.edges.joins(used.components))
        return model.objective(x[index])
    eigenvalues = np.linalg.eigvalsh(space.matrix(x))[k:]
    if used.n_components > k or eigenvalues.min(initial=1.0) <= 0:
        return np.inf
    rest = sum(term.evaluate(space, x) for term in (model.loss, *model.terms))
    return rest - float(np.log(eigenvalues).sum())


def objective_scale(model: Model, x: Array) -> float:
    """What a gap is measured against. It changes with the data's units as a gap does.

    A logarithm counts as its weight, since its value moves with the units and its gaps do not.
    """
    space, loss, p = model.space, model.loss, len(model.space.nodes)
    if isinstance(loss, BlockLoss):
        return float(p)
    size = sum(
        abs(t.evaluate(space, x)) for t in (loss, *model.terms) if not isinstance(t, LogDegree)
    )
    logs = p * (model.has_log_det + sum(t.alpha for t in model.terms if isinstance(t, LogDegree)))
    # A distance may be zero at the optimum, so there the data sets a floor.
    floor = 1e-2 * loss.weight * float((loss.L0**2).sum()) if isinstance(loss, Nearest) else 0.0
    return float(max(size, logs, floor)) or 1.0
