"""Read a solver's answer as a matrix, and measure its feasibility without trusting it."""

from typing import Any

import numpy as np
from scipy import sparse

from structgraph._util import inputs
from structgraph._util.arrays import Array, symmetrise
from structgraph._util.errors import InputError
from structgraph.api.result import Result, violations
from structgraph.modeling.constraints import DegreeBounds
from structgraph.modeling.discrete import Components, Discrete, used_edges
from structgraph.modeling.losses import BlockLoss
from structgraph.modeling.model import Model
from structgraph.modeling.spaces import FactorSpace, LaplacianSpace


def _matrix(given: Any, model: Model) -> Array:
    nodes = model.space.nodes
    if isinstance(model.loss, BlockLoss) and np.ndim(given) == 1:
        given = np.diag(given)
    values, names = inputs.as_table(given.toarray() if sparse.issparse(given) else given, "it")
    if values.shape != (len(nodes),) * 2:
        raise InputError(f"its shape is {values.shape}, not {(len(nodes),) * 2}")
    if not np.isfinite(values).all():
        raise InputError("it holds NaN or infinity")
    if hasattr(given, "columns"):
        order = inputs.positions(names, nodes, "it")
        values = values[np.ix_(order, order)]
    return values


def read_answer(answer: Any, model: Model) -> tuple[Array, Array]:
    """Return the matrix that the terms see, and x. Raises `InputError` if it is malformed."""
    space = model.space
    if isinstance(answer, Result) and answer.nodes != space.nodes:
        raise InputError("it is a result over other nodes")
    if not isinstance(space, FactorSpace):
        matrix = _matrix(answer.matrix if isinstance(answer, Result) else answer, model)
        return matrix, space.vector(symmetrise(matrix))
    if hasattr(answer, "low_rank"):
        answer = answer.low_rank, answer.diagonal
    if not isinstance(answer, tuple) or len(answer) != 2:
        raise InputError("a FactorPrecision's answer is a Result, or the pair (M, psi)")
    matrix, psi = _matrix(answer[0], model), inputs.aligned_vector(answer[1], space.nodes, "psi")
    if not (psi.min() > 0 and psi.max() < np.inf):
        raise InputError("psi is not positive and finite")
    return matrix, space.pack(symmetrise(matrix), np.sqrt(psi))


def feasibility(matrix: Array, x: Array, model: Model) -> tuple[dict[str, float], dict[str, float]]:
    """Each constraint's violation, and the size that it is to be judged against."""
    space = model.space
    allowed = space.edges.symmetric(np.ones(len(space.edges)), 1.0) > 0
    found = {
        "symmetry": float(np.abs(matrix - matrix.T).max()),
        "forbidden edges": float(np.abs(matrix[~allowed]).max(initial=0)),
    }
    if isinstance(space, LaplacianSpace):
        found["row sums"] = float(np.abs(matrix.sum(axis=1)).max())
        found["negative weights"] = max(-float(x.min(initial=0)), 0.0)
    else:
        found["semidefiniteness"] = max(-float(np.linalg.eigvalsh(symmetrise(matrix))[0]), 0.0)
    found |= violations(model, x)
    size = float(np.abs(matrix).max()) + isinstance(space, FactorSpace)
    if not model.loss.is_likelihood:  # the optimum may be zero, so the data sets the size
        size = max(size, float(np.abs(getattr(model.loss, "L0", 0.0)).max()))
    sizes = dict.fromkeys(found, size)
    for term in model.terms:
        name = type(term).__name__
        if isinstance(term, Discrete):
            sizes[name] = 0.0
        elif isinstance(term, DegreeBounds):
            sizes[name] = min(size, float(np.max(term.high)))
        if isinstance(term, Components) and model.has_log_det:
            found[name] = float(abs(used_edges(space, x).n_components - term.k))
    return found, sizes
