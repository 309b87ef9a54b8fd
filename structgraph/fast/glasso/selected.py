"""A precision on a sparse support, by Newton's method on selected entries of the inverse."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor
from structgraph._util.jit import kernel
from structgraph.canonical.form import Form
from structgraph.fast.engine import Engine
from structgraph.fast.glasso import dual
from structgraph.fast.glasso.newton import MAX_ITER, PATIENCE, Newton
from structgraph.linalg.edges import Edges
from structgraph.linalg.projections import soft_threshold
from structgraph.linalg.sparse_cholesky import inverse_derivative
from structgraph.modeling.solution import Solution
from structgraph.modeling.spaces import PrecisionSpace


@kernel
def _sandwich(starts: Array, others: Array, source: Array, x: Array, v: Array) -> Array:
    """``A D A`` on the pattern, where entry n of the rows is ``x[source[n]]`` in A and so in D."""
    out, row = np.zeros(len(x)), np.zeros(len(starts) - 1)
    for i in range(len(row)):
        for n in range(starts[i], starts[i + 1]):
            for k in range(starts[others[n]], starts[others[n] + 1]):
                row[others[k]] += x[source[n]] * v[source[k]]
        for n in range(starts[i], starts[i + 1]):
            for k in range(starts[others[n]], starts[others[n] + 1] * (others[n] >= i)):
                out[source[n]] += row[others[k]] * x[source[k]]
        for n in range(starts[i], starts[i + 1]):
            for k in range(starts[others[n]], starts[others[n] + 1]):
                row[others[k]] = 0.0
    return out


class SelectedLogDet:
    """``-log det A`` at one A, whose edges lie among those that are `allowed`."""

    def __init__(self, allowed: Edges, edges: Edges, x: Array) -> None:
        self.allowed, self.edges, self.x = allowed, edges, x
        self.factor = allowed.sparse_factor(edges, x)
        self.value = np.inf if np.isnan(self.factor.log_det) else -self.factor.log_det

    def covariance(self, edges: Edges) -> Array:
        """The inverse on the edges, and then on the diagonal."""
        self.inverse = self.factor.selected_inverse()
        return np.asarray(self.inverse[self.allowed.places(edges)])

    def hessian(self, edges: Edges) -> tuple[Callable[[Array], Array], Callable[[Array], Array]]:
        """Minus the derivative of `covariance` along a direction, and about its inverse."""
        places, p = self.allowed.places(edges), edges.n_nodes
        variances = self.inverse[places[-p:]]
        sizes = np.append(np.sqrt(variances[edges.head] * variances[edges.tail]), variances)
        rows = edges.adjacency(np.arange(len(edges)) + 1.0) + sparse.diags_array(
            np.arange(p) + len(edges) + 1.0
        )
        starts, others, source = (a.astype(np.intp) for a in (rows.indptr, rows.indices, rows.data))
        x = self.factor.entries_at(places)

        def product(v: Array) -> Array:
            return -inverse_derivative(
                self.factor, self.inverse, places, v, np.abs(v * sizes).max()
            )

        return product, partial(_sandwich, starts, others, source - 1, x)


def _as_if_a_tree(form: Form) -> Array:
    """The solution if the edges formed a forest, which is a good start while they are weak."""
    space, edges = form.space, form.space.edges
    variances = space.diagonal(form.cost)
    units = np.sqrt(variances[edges.head] * variances[edges.tail])
    r = soft_threshold(space.weights(form.cost) / 2, form.l1) / units
    r = np.clip(r, -0.999 * (form.edge_bounds.high != 0), 0.999)
    return np.append(-r / (1 - r**2) / units, (1 + edges.degrees(r**2 / (1 - r**2))) / variances)


def solve(form: Form, start: Solution | None, monitor: Monitor) -> Solution:
    """Solve to the monitor's tolerance. The precision is positive definite at any stop."""
    space = form.space
    starts = [
        _as_if_a_tree(form),
        np.append(np.zeros(len(space.edges)), 1 / space.diagonal(form.cost)),
    ]
    starts = starts if start is None else [start.x, *starts]
    newton = Newton(form, partial(SelectedLogDet, space.edges), starts, monitor.tol)
    newton.damping = 0.0  # no direction is flat
    ending = monitor.run(newton.iterations(), MAX_ITER, PATIENCE)
    return Solution(newton.x / newton.unit, *ending)


def suits(form: Form) -> bool:
    """A plain precision whose factor stays sparse, with no bound on single entries but a sign."""
    is_plain = type(form.space) is PrecisionSpace and not np.ndim(form.edge_bounds.high)
    return bool(is_plain and form.log_det and form.space.edges.is_sparse)


ENGINE = Engine(
    "Newton's method with a sparse factorisation, and only the entries of the inverse on it. "
    "The edges leave little fill-in, and the terms are lasso weights, a ridge and signs.",
    solve,
    dual.TAKES,
    suits,
    dual.ENGINE.hands_over,
)
