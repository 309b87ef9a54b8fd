"""A precision on a sparse support, by Newton's method on selected entries of the inverse."""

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
from structgraph.linalg.conjugate_gradients import Product
from structgraph.linalg.edges import Edges
from structgraph.linalg.projections import soft_threshold
from structgraph.linalg.sparse_cholesky import inverse_derivative
from structgraph.modeling.solution import Solution
from structgraph.variables.precision import PrecisionSpace

STRONGEST = 0.999  # correlation in a start, which keeps its entries finite


@kernel
def _sandwich(starts: Array, others: Array, source: Array, x: Array, v: Array) -> Array:
    """``A D A`` on the pattern, where entry n of the rows is ``x[source[n]]`` in A and so in D."""
    out = np.zeros(len(x))
    row = np.zeros(len(starts) - 1)  # of A D
    for i in range(len(row)):
        for n in range(starts[i], starts[i + 1]):
            for k in range(starts[others[n]], starts[others[n] + 1]):
                row[others[k]] += x[source[n]] * v[source[k]]
        for n in range(starts[i], starts[i + 1]):
            if others[n] >= i:
                for k in range(starts[others[n]], starts[others[n] + 1]):
                    out[source[n]] += row[others[k]] * x[source[k]]
        for n in range(starts[i], starts[i + 1]):
            for k in range(starts[others[n]], starts[others[n] + 1]):
                row[others[k]] = 0.0
    return out


class SelectedLogDet:
    """``-log det A`` at one A, whose edges lie among those that are `allowed`."""

    def __init__(self, allowed: Edges, edges: Edges, x: Array) -> None:
        self.allowed = allowed
        self.factor = allowed.sparse_factor(edges, x)
        self.value = np.inf if np.isnan(self.factor.log_det) else -self.factor.log_det

    def covariance(self, edges: Edges) -> Array:
        """The inverse on the edges, and then on the diagonal."""
        self.inverse = self.factor.selected_inverse()
        return np.asarray(self.inverse[self.allowed.places(edges)])

    def hessian(self, edges: Edges) -> tuple[Product, Product]:
        """Minus the derivative of `covariance` along a direction, and about its inverse."""
        m = len(edges)
        p = edges.n_nodes
        places = self.allowed.places(edges)
        variances = self.inverse[places[-p:]]
        sizes = np.append(np.sqrt(variances[edges.head] * variances[edges.tail]), variances)

        def product(v: Array) -> Array:
            size = np.abs(v * sizes).max()
            return -inverse_derivative(self.factor, self.inverse, places, v, size)

        numbers = np.arange(1.0, m + p + 1)  # from 1, since a sparse array drops a zero
        rows = edges.adjacency(numbers[:m]) + sparse.diags_array(numbers[m:])
        starts = rows.indptr.astype(np.intp)
        others = rows.indices.astype(np.intp)
        source = rows.data.astype(np.intp) - 1
        return product, partial(_sandwich, starts, others, source, self.factor.entries_at(places))


def _as_if_a_tree(form: Form) -> Array:
    """The solution if the edges formed a forest, which is a good start while they are weak."""
    space = form.space
    edges = space.edges
    variances = space.diagonal(form.cost)
    units = np.sqrt(variances[edges.head] * variances[edges.tail])
    r = soft_threshold(space.weights(form.cost) / 2, form.l1) / units
    r = np.clip(r, 0.0 if form.edge_bounds.high == 0 else -STRONGEST, STRONGEST)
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
    if np.ndim(form.edge_bounds.high):
        return False
    return form.log_det is not None and form.space.edges.is_sparse


ENGINE = Engine(
    "Newton's method with a sparse factorisation, and only the entries of the inverse on it. "
    "The edges leave little fill-in, and the terms are lasso weights, a ridge and signs.",
    solve,
    (PrecisionSpace,),
    dual.TAKES,
    suits,
    dual.ENGINE.hands_over,
)
