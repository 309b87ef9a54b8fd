"""A precision on a sparse support, by Newton's method on selected entries of the inverse."""

from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor
from structgraph._util.jit import inlined, kernel
from structgraph.canonical.form import Form
from structgraph.canonical.maps import EDGES
from structgraph.fast.engine import Engine
from structgraph.fast.glasso import dual
from structgraph.fast.glasso.newton import MAX_ITER, PATIENCE, Newton
from structgraph.linalg import storage
from structgraph.linalg.conjugate_gradients import Product
from structgraph.linalg.edges import Edges
from structgraph.linalg.elimination import is_hub
from structgraph.linalg.projections import soft_threshold
from structgraph.linalg.sparse_cholesky import inverse_derivative
from structgraph.modeling.solution import Solution
from structgraph.variables.precision import PrecisionSpace

STRONGEST = 0.999  # correlation in a start, which keeps its entries finite
LOOKUP = 16  # entries of a row that can be added in the time of one search in it


@inlined
def _computes(starts: Array, i: int, j: int) -> bool:
    """An entry is computed in the longer of its two rows, since it takes a pass over the other."""
    longer_by = (starts[i + 1] - starts[i]) - (starts[j + 1] - starts[j])
    return bool(longer_by > 0 or (longer_by == 0 and i <= j))


@kernel
def _sandwich(starts: Array, others: Array, source: Array, x: Array, v: Array) -> Array:
    """``A D A`` on the pattern, where entry n of the sorted rows is ``x[source[n]]`` in A.

    So it is in D, with v. A row of ``A D`` is needed only in a few columns, which are looked up in
    a hub's row. To add all of that row for each neighbour would take the square of its length.
    """
    p = len(starts) - 1
    A = x[source]
    D = v[source]
    out = np.zeros(len(x))
    row = np.zeros(p)  # of A D, and right only in the columns that are needed
    needed = np.empty(p, np.intp)
    needed_by = np.full(p, -1)
    for i in range(p):
        count = 0
        for j in others[starts[i] : starts[i + 1]]:
            if not _computes(starts, i, j):
                continue
            for column in others[starts[j] : starts[j + 1]]:
                row[column] = 0.0
                if needed_by[column] != i:
                    needed_by[column] = i
                    needed[count] = column
                    count += 1
        for n in range(starts[i], starts[i + 1]):
            begin = starts[others[n]]
            end = starts[others[n] + 1]
            if end - begin <= LOOKUP * count:
                for k in range(begin, end):
                    row[others[k]] += A[n] * D[k]
                continue
            for column in needed[:count]:
                k = begin + int(np.searchsorted(others[begin:end], column))
                if k < end and others[k] == column:
                    row[column] += A[n] * D[k]
        for n in range(starts[i], starts[i + 1]):
            if _computes(starts, i, others[n]):
                for k in range(starts[others[n]], starts[others[n] + 1]):
                    out[source[n]] += row[others[k]] * A[k]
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
        rows.sort_indices()
        starts = rows.indptr.astype(np.intp)
        others = rows.indices.astype(np.intp)
        source = rows.data.astype(np.intp) - 1
        return product, partial(_sandwich, starts, others, source, self.factor.entries_at(places))


def _free_hubs(form: Form) -> Array:
    """Flag the largest hub, and further ones whose entries among each other no term holds."""
    edges = form.space.edges
    counts = edges.degrees(np.ones(len(edges)))
    hubs = np.flatnonzero(is_hub(counts))
    is_free = (form.l1 == 0) & (form.edge_bounds.high > 0) & (form.curvature(EDGES) == 0)
    chosen = np.zeros(edges.n_nodes, dtype=bool)
    for hub in hubs[np.argsort(-counts[hubs], kind="stable")]:
        chosen[hub] = True
        size = int(chosen.sum())
        chosen[hub] = 2 * is_free[edges.within(chosen)[1]].sum() == size * (size - 1)
    return chosen


class _NewtonWithHubs(Newton[SelectedLogDet]):
    """Newton's method, with the block of the hubs minimised out at every point.

    That block is a small Schur complement plus a sum over all the hubs' neighbours. A step is right
    about the sum only to first order, so only a very short one would keep the matrix definite.
    """

    def __init__(self, form: Form, start: Array, tol: float) -> None:
        edges = form.space.edges
        hubs = _free_hubs(form)
        self.block, self.among = edges.within(hubs)
        self.on_diagonal = len(edges) + np.flatnonzero(hubs)
        super().__init__(form, partial(SelectedLogDet, edges), [start], tol)
        self.damping = 0.0  # no direction is flat

    def _evaluate(self, index: Array, edges: Edges, x: Array) -> None:
        if not len(self.on_diagonal):
            return super()._evaluate(index, edges, x)
        index = np.union1d(index, self.among)
        edges = self.edges.select(index[: -edges.n_nodes])
        self.x[self.on_diagonal] *= 2  # which makes it definite after any step that is not wild
        raised = self.log_det(edges, self.x[index])
        if np.isfinite(raised.value):
            covariance = np.zeros(len(self.x))
            covariance[index] = raised.covariance(edges)
            # The complement is the inverse of the hubs' covariance, which should be the data's.
            change = self._inverse_block(self.cost) - self._inverse_block(covariance)
            self.x[self.among] += self.block.entries(change)
            self.x[self.on_diagonal] += change.diagonal()
        return super()._evaluate(index, edges, self.x[index])

    def _inverse_block(self, entries: Array) -> Array:
        return np.linalg.pinv(self.block.symmetric(entries[self.among], entries[self.on_diagonal]))


def _correlations(form: Form) -> Array:
    """The correlation that each edge would be fitted with, if it were the only one."""
    space = form.space
    units = space.weights(space.units(np.sqrt(space.diagonal(form.cost))))
    r = soft_threshold(space.weights(form.cost) / 2, form.l1) / units
    return np.asarray(np.clip(r, 0.0 if form.edge_bounds.high == 0 else -STRONGEST, STRONGEST))


def _as_if_a_tree(form: Form, r: Array) -> Array:
    """The solution if the edges with these correlations formed a forest."""
    space = form.space
    entries = np.append(-r / (1 - r**2), 1 + space.edges.degrees(r**2 / (1 - r**2)))
    return np.asarray(entries / space.units(np.sqrt(space.diagonal(form.cost))))


def _on_best_forest(edges: Edges, r: Array) -> Array:
    """The correlations on Chow and Liu's forest, and zero elsewhere."""
    forest = minimum_spanning_tree(edges.adjacency(-np.abs(r)))
    return np.where(edges.entries(forest + forest.T) != 0, r, 0.0)


def _started(form: Form, start: Solution | None, tol: float) -> Newton[SelectedLogDet]:
    """Newton's method at the given start, or else at the better of two guesses.

    To take all the edges as a tree is good while they are weak. But around a hub it counts one
    dependence many times, whereas a true forest is definite and no worse than no edges.
    """
    edges = form.space.edges
    at = partial(_NewtonWithHubs, form, tol=tol)
    if start is not None and np.isfinite((newton := at(start.x)).value):
        return newton
    r = _correlations(form)
    guesses = (at(_as_if_a_tree(form, own)) for own in (r, _on_best_forest(edges, r)))
    return min(guesses, key=lambda newton: newton.value)


def solve(form: Form, start: Solution | None, monitor: Monitor) -> Solution:
    """Solve to the monitor's tolerance. The precision is positive definite at any stop."""
    newton = _started(form, start, monitor.tol)
    ending = monitor.run(newton.iterations(), MAX_ITER, PATIENCE)
    return Solution(newton.x / newton.unit, *ending)


def suits(form: Form) -> bool:
    """A large precision whose factor stays sparse, with no bound on single entries but a sign.

    On fewer nodes the dual's sweeps are cheap, and strong correlations slow them far less.
    """
    if np.ndim(form.edge_bounds.high) or not storage.is_large(len(form.space.nodes)):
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
