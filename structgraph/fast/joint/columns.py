"""Several sparse precisions, by block coordinate ascent on the dual.

As for one precision, each step updates a column of the covariances W; `column_descent` does that.
This module finds the first W, extrapolates between sweeps, and measures the residual.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor, Progress
from structgraph._util.floats import TINY
from structgraph.canonical.atoms import LogDet
from structgraph.canonical.couplings import Coupled
from structgraph.canonical.form import Form, JointForm, Part
from structgraph.fast.engine import Engine
from structgraph.fast.joint.column_descent import Terms, update_columns
from structgraph.linalg.anderson import Anderson
from structgraph.linalg.dense import cholesky, inverse
from structgraph.linalg.edges import Edges
from structgraph.modeling.product import ProductSpace
from structgraph.modeling.solution import Solution
from structgraph.variables.precision import PrecisionSpace

MAX_ITER = 500
PATIENCE = 20  # sweeps without progress before handing over to ADMM
ENTRIES = 200_000  # per kernel call, so that limits and Ctrl-C are noticed soon
MEMORY = 5  # sweeps that Anderson's method looks back on, each of which holds a copy of W
LEAST_SHRINKAGE = 0.05  # of the first W, which makes it definite even if the data's is singular
USUAL_DIAGONAL = 10.0  # above this a precision is ill-conditioned, and a small slope counts more


class _Point(NamedTuple):
    """The precisions, and the coupling's subgradient there. Each graph has a column."""

    entries: Array  # a row for each edge
    diagonals: Array  # a row for each node
    subgradient: Array  # a row for each edge


def _suits(joint: Form) -> bool:
    """Plain precisions on the same nodes, whose only atoms are log-dets and the coupled edges."""
    graphs = joint.members
    are_plain = all(type(graph.space) is PrecisionSpace and graph.log_det for graph in graphs)
    are_whole = all(len(graph.space.nodes) == len(joint.space.nodes) for graph in graphs)
    others = [atom for atom, _ in joint.parts if not isinstance(atom, LogDet)]
    is_coupled = len(others) == 1 and isinstance(others[0], Coupled)
    return are_plain and are_whole and is_coupled and not joint.tail.size


def _product(joint: Form) -> ProductSpace:
    assert isinstance(joint, JointForm)
    return joint.space


def _coupling(joint: Form) -> Part:
    return next(part for part in joint.parts if isinstance(part.atom, Coupled))


def _coupled(joint: Form) -> Coupled:
    atom = _coupling(joint).atom
    assert isinstance(atom, Coupled)
    return atom


def _diagonals(space: ProductSpace, vectors: list[Array]) -> Array:
    """The diagonal part of each member's vector, as a column in the joint's order of nodes."""
    table = np.empty((len(space.nodes), len(vectors)))
    for k, member in enumerate(space.members):
        table[space.numbers[k], k] = member.diagonal(vectors[k])
    return table


def _terms(joint: Form) -> Terms:
    space = _product(joint)
    coupled = _coupled(joint)
    costs = [graph.cost for graph in joint.members]
    weights = np.array([graph.log_det.weight for graph in joint.members if graph.log_det])
    numbers = np.arange(1.0, len(space.union) + 1)
    return Terms(
        edge=space.union.symmetric(numbers).astype(np.intp) - 1,
        weights=weights,
        variances=_diagonals(space, costs) / weights,
        cost=space.table(costs),
        ridge=coupled.ridge,
        fused=coupled.fused,
        beta=coupled.beta,
        up=coupled.up,
        down=coupled.down,
    )


def _cold_covariances(terms: Terms, edges: Edges) -> Array:
    """The data's covariances, shrunk towards their diagonals as far as the lassos allow."""
    S = terms.cost / terms.weights / 2
    room = np.minimum(terms.up, terms.down) + TINY
    allowed = 1 / (np.abs(terms.cost) / room).max(axis=0, initial=1.0)
    shrunk = (1 - np.maximum(allowed, LEAST_SHRINKAGE)) * S
    graphs = zip(shrunk.T, terms.variances.T, strict=True)
    return np.array([edges.symmetric(entries, diagonal) for entries, diagonal in graphs])


def _with_variances(W: Array, variances: Array) -> Array:
    """Rescale each W to its graph's variances. One that is not definite keeps only those."""
    scales = np.sqrt(variances.T / np.einsum("kii->ki", W))
    scaled: Array = W * scales[:, :, None] * scales[:, None, :]
    for k, covariance in enumerate(scaled):
        if cholesky(covariance.copy()) is None:
            scaled[k] = np.diag(variances[:, k])
    return scaled


class _Solver:
    """The covariances W, the precisions' columns V and diagonals T, and the `best` point yet.

    V holds each entry twice, once in the column of each end. The two agree only in the limit.
    """

    def __init__(self, joint: Form, start: Solution | None) -> None:
        self.coupled = _coupled(joint)
        self.terms = terms = _terms(joint)
        self.edges = edges = _product(joint).union
        self.pairs = pairs = Edges.complete(edges.n_nodes)
        variances = terms.variances
        self.edge_units = np.sqrt(variances[edges.head] * variances[edges.tail])
        self.pair_units = np.sqrt(variances[pairs.head] * variances[pairs.tail]).T.copy()

        self.V = np.zeros((edges.n_nodes, *variances.shape))
        self.T = 1 / variances
        self.best = _Point(np.zeros_like(terms.cost), self.T.copy(), np.zeros_like(terms.cost))
        self.residual = np.inf
        W = None if start is None else self._start_from(_product(joint), start)
        if W is None:
            W = _cold_covariances(terms, edges)
        self.W = _with_variances(W, variances)

    def _start_from(self, space: ProductSpace, start: Solution) -> Array | None:
        """Take a start's columns and return its covariances, if it is definite."""
        vectors = space.split(start.x)
        entries = space.table(vectors)
        diagonals = _diagonals(space, vectors)
        is_forbidden = np.isinf(np.where(entries > 0, self.terms.up, self.terms.down))
        entries[is_forbidden] = 0.0
        W = self._evaluate(entries, diagonals)
        if W is not None:
            self.V[self.edges.head, self.edges.tail] = entries
            self.V[self.edges.tail, self.edges.head] = entries
            self.T = diagonals
        return W

    def _inverses(self, entries: Array, diagonals: Array) -> Array | None:
        inverses = []
        for off_diagonal, diagonal in zip(entries.T, diagonals.T, strict=True):
            factor = cholesky(self.edges.symmetric(off_diagonal, diagonal))
            if factor is None:
                return None
            inverses.append(inverse(factor))
        return np.array(inverses)

    def _evaluate(self, entries: Array, diagonals: Array) -> Array | None:
        """Keep a point if it is the best yet. Return the inverses, if all are definite.

        The residual is the longest move of a proximal gradient step, on the scale of correlations.
        """
        W = self._inverses(entries, diagonals)
        if W is None:
            return None
        terms = self.terms
        gradient = terms.cost - 2 * terms.weights * W[:, self.edges.head, self.edges.tail].T
        step = 1 / (2 * terms.weights * self.edge_units**2)
        moved, subgradient = self.coupled.step(entries - step * gradient, step)
        on_edges = (np.abs(moved - entries) * self.edge_units).max(initial=0)
        on_diagonal = np.abs(np.einsum("kii->ik", W) / terms.variances - 1).max()
        size = (diagonals * terms.variances).max() / USUAL_DIAGONAL
        residual = float(max(on_edges, on_diagonal) * max(size, 1.0))
        if residual < self.residual:
            self.best = _Point(entries, diagonals.copy(), subgradient)
            self.residual = residual
        return W

    def evaluate_columns(self) -> None:
        """Evaluate the mean of the two copies of each entry."""
        at_heads = self.V[self.edges.head, self.edges.tail]
        at_tails = self.V[self.edges.tail, self.edges.head]
        self._evaluate((at_heads + at_tails) / 2, self.T)

    def _sweep(self, monitor: Monitor) -> float:
        """Update every column. Return the largest change in a correlation."""
        n_graphs, p, _ = self.W.shape
        at_once = max(ENTRIES // (p * n_graphs), 1)
        change = 0.0
        for begin in range(0, p, at_once):
            if monitor.seconds_left > 0:
                end = min(begin + at_once, p)
                change = max(change, update_columns(self.W, self.V, self.T, self.terms, begin, end))
        return change

    def _correlations(self) -> Array:
        """All of W's, as one vector."""
        return np.asarray((self.W[:, self.pairs.head, self.pairs.tail] / self.pair_units).ravel())

    def _move_to(self, correlations: Array) -> bool:
        """Give W these correlations, if that keeps it definite."""
        entries = correlations.reshape(len(self.W), -1) * self.pair_units
        trial = self.W.copy()
        trial[:, self.pairs.head, self.pairs.tail] = entries
        trial[:, self.pairs.tail, self.pairs.head] = entries
        if any(cholesky(covariance.copy()) is None for covariance in trial):
            return False
        self.W = trial
        return True

    def _extrapolate(self, anderson: Anderson, before: Array, change: float) -> Array:
        """Take Anderson's step after a sweep from `before`. Return the correlations that W has."""
        anderson.accept(change / 2)  # it forgets its past if its last step doubled the change
        anderson.merit = change
        after = self._correlations()
        proposal = anderson.propose(before, after)
        if proposal is after or self._move_to(proposal):
            return proposal
        anderson.reset()
        return after

    def sweeps(self, monitor: Monitor) -> Iterator[Progress]:
        """Report on the start, and then after each sweep."""
        yield Progress(self.residual, counted=False)
        anderson = Anderson(MEMORY, np.float32)
        correlations = self._correlations()
        while True:
            change = self._sweep(monitor)
            if change <= monitor.tol:
                self.evaluate_columns()
                yield Progress(self.residual)
            else:
                yield Progress(max(change, 2 * monitor.tol))  # only a measured residual may end it
            correlations = self._extrapolate(anderson, correlations, change)


def solve(joint: Form, start: Solution | None, monitor: Monitor) -> Solution:
    """Solve to the monitor's tolerance. The precisions are positive definite at any stop."""
    solver = _Solver(joint, start)
    status, residual = monitor.run(solver.sweeps(monitor), MAX_ITER, PATIENCE)
    if not status.solved:
        solver.evaluate_columns()
    best = solver.best
    places = zip(_product(joint).rows, _product(joint).numbers, strict=True)
    xs = [np.append(best.entries[e, k], best.diagonals[i, k]) for k, (e, i) in enumerate(places)]
    duals = {_coupling(joint).map.name: best.subgradient.ravel()}
    return Solution(np.concatenate(xs), status, residual, duals)


ENGINE = Engine(
    "block coordinate ascent on the dual, with the coupling's prox in each column. "
    "Every graph is a precision with only lasso weights, a ridge, a support and signs.",
    solve,
    (ProductSpace,),
    takes=None,
    suits=_suits,
    # Columns that nearly copy each other hold coordinate descent back, but not ADMM.
    hands_over=lambda _: True,
)
