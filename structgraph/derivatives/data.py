"""The gradients in what the built-in terms hold: their data and their weights.

If x moves at the rate u as the cost falls along g, then the gradient of ``g'x`` in anything that a
term holds is minus the derivative, along u, of the term's own gradient in it.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph.linalg import storage
from structgraph.modeling.couplings import Coupling
from structgraph.modeling.domain import OwnCost
from structgraph.modeling.losses import Gaussian, Nearest, Trace
from structgraph.modeling.model import Placed
from structgraph.modeling.penalties import L1
from structgraph.modeling.spaces import Space
from structgraph.modeling.terms import Term
from structgraph.variables.latent import LatentSpace

Rule = Callable[[Array, Array], Any]
"""A gradient, from the x and the u of the term's own space."""


def _matrix(space: Space, u: Array) -> Array | sparse.csr_array:
    """It is sparse if a dense one would not fit."""
    return (
        space.loss_matrix(u) if storage.fits_densely(len(space.nodes)) else space.sparse_matrix(u)
    )


def _in_covariance(placed: Placed, x: Array, u: Array) -> Any:
    return _matrix(placed.space, -placed.weight * u)


def _in_samples(placed: Placed, x: Array, u: Array) -> Any:
    X = placed.term.X
    return X @ _in_covariance(placed, x, u) * (2 / len(X))


def _in_target(placed: Placed, x: Array, u: Array) -> Any:
    return _matrix(placed.space, 2 * placed.weight * placed.term.weight * u)


def _in_lasso(placed: Placed, weight: float, x: Array, u: Array) -> Any:
    space = placed.space
    on_edges = -np.sign(space.weights(x)) * space.weights(u) / weight
    if np.ndim(placed.term.alpha) == 0:
        return 2 * float(on_edges.sum())
    if storage.fits_densely(len(space.nodes)):
        return space.edges.symmetric(on_edges)
    return space.edges.adjacency(on_edges)


def _in_trace_weight(space: LatentSpace, weight: float, x: Array, u: Array) -> Any:
    gradient = space.low_rank(-u / weight)
    return gradient if np.ndim(space.beta) else float(gradient.trace())


def _in_coupling(placed: Placed, x: Array, u: Array) -> float:
    """Entries that are tied move together, so their jump adds nothing."""
    space = placed.space
    term: Any = placed.term
    W = space.entries(x)
    U = space.entries(u)
    if term.is_fused:
        rates = np.sign(np.diff(W)) * np.diff(U)
    else:
        norms = term.sizes(W)
        rates = (W * U).sum(axis=1, keepdims=True) / np.where(norms > 0, norms, 1.0)
    return -float((replace(term, beta=1.0).weights(space) * rates).sum())


def names_of(term: Term) -> tuple[str, ...]:
    """What a loss or a lasso holds that has a gradient."""
    if isinstance(term, Trace):
        covariance = ("S",) if isinstance(term, Gaussian) else ()
        return covariance if term.X is None else (*covariance, "X")
    if isinstance(term, Nearest):
        return ("L0",)
    return ("alpha",) if type(term) is L1 else ()


def rules_of(placed: Placed, weight: float) -> Iterator[tuple[str, Rule]]:
    """The gradients that a term has, by name. The declared objective is the model's times `weight`.

    A penalty's own weight has been divided by that, while a loss keeps its data as it was given.
    """
    rules: dict[str, Rule] = {
        "S": partial(_in_covariance, placed),
        "X": partial(_in_samples, placed),
        "L0": partial(_in_target, placed),
        "alpha": partial(_in_lasso, placed, weight),
    }
    for name in names_of(placed.term):
        yield name, rules[name]
    if isinstance(placed.term, OwnCost) and isinstance(placed.space, LatentSpace):
        yield "beta", partial(_in_trace_weight, placed.space, weight)
    if isinstance(placed.term, Coupling):
        yield "beta", partial(_in_coupling, placed)
