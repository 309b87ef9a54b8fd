"""Check a kind of matrix that a user has written, before anything is solved in it."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from structgraph._util.errors import InputError
from structgraph.linalg.edges import Edges
from structgraph.modeling.spaces import Domain, Space
from structgraph.variables.base import Variable

N_NODES = 4  # of the space on which it is tried


def _are_among(names: object, allowed: tuple[str, ...]) -> bool:
    return isinstance(names, tuple | list) and all(name in allowed for name in names)


def _malformed(space: Space) -> str:
    """What is wrong with a space's description, or an empty string."""
    if space.off_diagonal_sign not in (1, -1):
        return "off_diagonal_sign must be 1 or -1"
    if space.entries_per_node not in (0, 1):
        return "entries_per_node must be 0 or 1"
    parts = ("edges", "nodes")[: 1 + space.entries_per_node]
    if not (isinstance(space.domain, Domain) and _are_among(space.domain.nonnegative, parts)):
        return f"domain must be a Domain whose nonnegative is a tuple of names among {parts}"
    if not _are_among(space.domain.semidefinite, ("matrix",)):
        return "domain's semidefinite must be () or ('matrix',)"
    operator = space.diagonal_operator()
    if not isinstance(operator, sparse.csr_array) or operator.shape != (N_NODES, space.size):
        return (
            "diagonal_operator() must return a scipy.sparse.csr_array of p rows and len(x) columns"
        )
    of_nodes = operator[:, len(space.edges) :].toarray()
    if space.entries_per_node and not np.array_equal(of_nodes, np.eye(N_NODES)):
        return "diagonal_operator() must add each node's own entry to that node's diagonal, once"
    return ""


def _claims(space: Space) -> Iterator[tuple[str, ArrayLike, ArrayLike]]:
    """What each member gives at a random point, and what follows from the space's description."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0.5, 1, space.size)
    x[len(space.edges) :] += N_NODES
    X = rng.normal(size=(2 * N_NODES, N_NODES))
    S = X.T @ X
    diagonal = Space.diagonal(space, x)
    A = space.edges.symmetric(space.off_diagonal_sign * space.weights(x), diagonal)
    yield "diagonal()", space.diagonal(x), diagonal
    yield "diagonal_map", space.image(space.diagonal_map, x), diagonal
    yield "trace_cost()", space.matrix_cost(S) @ x, np.vdot(S, A)
    yield "trace()", space.trace(S, x), np.vdot(S, A)
    yield "energies()", space.energies(X, x), np.einsum("ti,ij,tj->t", X, A, X)
    if space.counts_components:
        yield "counts_components", A.sum(axis=1), np.zeros(N_NODES)
    eigenvalues = np.linalg.eigvalsh(A)
    if space.is_semidefinite and not space.domain.semidefinite:
        yield "is_semidefinite", min(eigenvalues[0], 0.0), 0.0
    if eigenvalues[space.nullity] > 0.01:
        yield "log_gdet()", space.log_gdet(x), np.log(eigenvalues[space.nullity :]).sum()


@cache
def _check_space_type(space_type: type[Space]) -> None:
    name = space_type.__name__
    space = space_type(tuple(range(N_NODES)), Edges.complete(N_NODES))
    if reason := _malformed(space):
        raise InputError(f"{name}'s {reason}.")
    for member, given, expected in _claims(space):
        if np.shape(given) != np.shape(expected) or not np.allclose(given, expected):
            raise InputError(
                f"{name}'s {member} does not hold for the matrix that its diagonal_operator() and "
                "off_diagonal_sign describe. If it is inherited, derive the class from sg.Space."
            )


def check_variable(variable: Variable) -> None:
    """Raise `InputError` if a variable's space is malformed, or contradicts itself."""
    space_type = getattr(variable, "space_type", None)
    if not (isinstance(space_type, type) and issubclass(space_type, Space)):
        raise InputError(f"{type(variable).__name__}.space_type must be a subclass of sg.Space.")
    if type(variable).space is Variable.space and not space_type.__module__.startswith(
        "structgraph"
    ):
        _check_space_type(space_type)
