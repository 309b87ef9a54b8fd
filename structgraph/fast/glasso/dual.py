"""The graphical lasso, by block coordinate ascent on its dual.

The dual maximises ``log det W`` with each W_ij in an interval around S_ij. A forbidden edge has no
bounds, and an attractive one has no upper bound. A ridge turns the bounds into a quadratic cost for
passing them. Everything is scaled to a unit diagonal.
"""

from collections.abc import Iterator

import numpy as np
from scipy.spatial.distance import squareform

from structgraph._util.arrays import Array, symmetrise
from structgraph._util.driver import Monitor, Progress
from structgraph._util.errors import UnboundedError
from structgraph.canonical.atoms import Box, LogDet, Norm1, Quadratic
from structgraph.canonical.boundedness import NO_PRECISION, SINGULAR
from structgraph.canonical.form import Form
from structgraph.canonical.maps import EDGES, MATRIX
from structgraph.fast.engine import Engine
from structgraph.fast.glasso.kernels import update_columns
from structgraph.linalg.anderson import Anderson
from structgraph.linalg.dense import cholesky, correlation, inverse, log_determinant
from structgraph.modeling.solution import Solution

ROUNDING = 1e-5  # a residual that ill-conditioning alone can explain
MAX_ITER = 5000
PATIENCE = 60  # sweeps without progress before giving up
COLUMNS = 128  # per kernel call, so that limits and Ctrl-C are noticed soon
MEMORY = 5
LARGE, QUICK = (
    1000,
    0.3,
)  # nodes from which extrapolating does not pay while sweeps contract so fast
DENSE_DEGREE = 100  # with more neighbours, a sweep costs more than ADMM's eigendecompositions
LOOSE_BOUND = 30.0  # short of tol, a bound on the error this near the slope is not worth refining
NEAR = 1.5  # times tol: a change so small that the residual is worth measuring
SHRINKAGE = (0.99, 0.95, 0.8, 0.5, 0.0, 0.0)  # of the off-diagonal, after each failure


def suits(form: Form) -> bool:
    """A precision's likelihood, unless single entries are bounded or a ridge leaves it dense."""
    if form.is_laplacian or form.log_det is None or np.ndim(form.edge_bounds.high):
        return False
    few = 2 * len(form.l1) <= DENSE_DEGREE * len(form.space.nodes)
    return bool(not form.curvature(EDGES) or few or _is_attractive(form) or form.l1.any())


def _is_attractive(form: Form) -> bool:
    return bool(form.edge_bounds.high == 0)


def _covariance(form: Form) -> Array:
    """The S for which the cost is ``tr(S A)``. Where there is no edge, it is the data's."""
    space, edges = form.space, form.space.edges
    assert form.log_det is not None
    if edges.is_complete:
        S = squareform(space.weights(form.cost) / 2)
    else:
        S = (
            np.zeros((edges.n_nodes,) * 2)
            if form.log_det.covariance is None
            else form.log_det.covariance.copy()
        )
        S[edges.head, edges.tail] = S[edges.tail, edges.head] = space.weights(form.cost) / 2
    np.fill_diagonal(S, space.diagonal(form.cost))
    return np.asarray(S)


class _Block:
    """One connected block of the screened problem, with the best precision that was evaluated."""

    def __init__(
        self, C: Array, lower: Array, upper: Array, ridge: Array, start: Array | None, tol: float
    ) -> None:
        self.C, self.lower, self.upper, self.tol, p = C, lower, upper, tol, len(C)
        self.ridge, self.diagonal = ridge, np.ones(p)
        self.theta: Array | None = None
        self.residual = np.inf
        self.B, self.work = np.zeros((p, p)), np.empty((p, p))
        self.anderson, self.inflation = Anderson(MEMORY, np.float32), 0.0
        self.W: Array | None = None
        self.is_stale, self.change = False, np.inf
        if (
            not ridge.any()
            and np.array_equal(lower, upper)
            and (factor := cholesky(C.copy())) is not None
        ):
            start = inverse(factor)  # no penalty
        self.guess = None if start is None else self._evaluate(start)
        if start is not None and self.guess is not None:
            np.divide(start, -start.diagonal()[:, None], out=self.B)
            np.fill_diagonal(self.B, 0.0)
            self.diagonal = start.diagonal().copy()

    def _evaluate(self, theta: Array) -> Array | None:
        """Keep a precision if it is the best yet. Return its inverse, if it is feasible."""
        factor = cholesky(theta.copy())
        used = np.flatnonzero(theta != 0)
        entries = theta.take(used)
        bounds = np.where(entries > 0, self.upper.take(used), self.lower.take(used))
        if factor is None or not np.isfinite(bounds).all():
            return None
        if self.ridge.any():
            i, j = np.divmod(used, len(theta))
            bounds += (i != j) * self.ridge[i] * self.ridge[j] * entries
        sigma = inverse(factor)
        slope = np.minimum(np.maximum(sigma, self.lower), self.upper)
        slope.put(used, bounds)
        slope -= sigma
        residual, p = float(max(slope.max(), -slope.min())), len(theta)
        # For an ill-conditioned precision a small slope does not mean a small error.
        bound = np.bincount(used // p, np.abs(entries)).max() * np.linalg.norm(slope) / p
        if bound > residual * (1 if residual <= self.tol else LOOSE_BOUND):
            scaled = theta @ slope
            residual = max(residual, abs(float(np.vdot(scaled, scaled.T))) ** 0.5 / p)
        if residual < self.residual:
            self.theta, self.residual = theta, residual
        return sigma

    def _first_dual(self) -> Array:
        """A definite W within its bounds, if need be by inflating the diagonal for a while."""
        room = np.minimum(self.upper - self.C, self.C - self.lower)
        np.fill_diagonal(room, np.inf)
        shrink = min(float((room / (np.abs(self.C) + 1e-300)).min()), 1.0)
        cold = (1 - shrink) * self.C
        np.fill_diagonal(cold, 1.0)
        tries = [cold]
        if self.guess is not None:
            warm = np.clip(self.guess, self.lower, self.upper)
            tries = [warm, 0.8 * warm + 0.2 * cold, 0.4 * warm + 0.6 * cold, cold]
        if self.ridge.any():  # every definite W is feasible
            warm = cold if self.guess is None else correlation(self.guess)[0]
            np.fill_diagonal(warm, 1.0)
            tries = [warm, np.eye(len(cold))]
        for W in tries:
            if cholesky(W - 1e-9 * np.eye(len(W))) is not None:
                return W
        self.inflation = 0.1 - min(float(np.linalg.eigvalsh(cold)[0]), 0.0)
        np.fill_diagonal(cold, 1 + self.inflation)
        return cold

    def _deflate(self, W: Array) -> None:
        smallest = float(np.linalg.eigvalsh(W)[0])
        if smallest < SINGULAR * len(W):
            raise UnboundedError(NO_PRECISION)
        done = smallest > 1.5 * self.inflation
        self.inflation = 0.0 if done else self.inflation - 0.5 * smallest
        np.fill_diagonal(W, 1 + self.inflation)

    def evaluate_columns(self) -> None:
        """Evaluate the precision that the columns imply; if it is indefinite, a shrunken one."""
        assert self.W is not None
        self.is_stale, unexplained = False, 1 - np.einsum("ij,ij->i", self.B, self.W)
        if unexplained.min() > 0:
            theta = symmetrise(self.B / -unexplained[:, None])
            for share in SHRINKAGE:
                np.fill_diagonal(theta, 1 / unexplained)
                if self._evaluate(theta) is not None:
                    return
                theta *= share

    def _extrapolate(self, W: Array, before: Array) -> None:
        """Take Anderson's proposal unless it is indefinite, or below the last one taken."""
        image = squareform(W, checks=False)
        proposal = self.anderson.propose(before, image)
        if proposal is image:
            return
        trial = squareform(proposal)
        np.fill_diagonal(trial, 1.0)
        inside, cost = np.minimum(np.maximum(trial, self.lower), self.upper), 0.0
        if self.ridge.any():
            cost = float((1 / self.ridge) @ (trial - inside) ** 2 @ (1 / self.ridge)) / 2
        else:
            trial = inside
        factor = cholesky(trial.copy())
        dual = -np.inf if factor is None else log_determinant(factor) - cost
        if self.anderson.accept(-dual, 1e-13 * len(W)) and factor is not None:
            self.W = trial

    def sweep(self, monitor: Monitor) -> float:
        """Update every column once, and return the best estimate of the residual."""
        if self.W is None:
            self.W, self.guess = self._first_dual(), None
        W, before, change = self.W, squareform(self.W, checks=False), 0.0
        for begin in range(0, len(W), COLUMNS):
            if monitor.seconds_left > 0:
                end = min(begin + COLUMNS, len(W))
                moved = update_columns(
                    W,
                    self.B,
                    self.lower,
                    self.upper,
                    self.ridge,
                    self.diagonal,
                    begin,
                    end,
                    self.work,
                )
                change = max(change, moved)
        if self.inflation:
            self._deflate(W)
            return np.inf
        self.is_stale = True
        if change <= NEAR * self.tol:
            self.evaluate_columns()
        if self.residual > self.tol and (len(W) < LARGE or change > QUICK * self.change):
            self._extrapolate(W, before)
        self.change = change
        return change if self.is_stale else self.residual


def _screen(form: Form) -> list[Array]:
    """Each block's nodes. Two sets separate exactly if every interval between them holds zero."""
    edges, entries = form.space.edges, form.space.weights(form.cost) / 2
    linked = edges.select(
        np.flatnonzero((entries if _is_attractive(form) else np.abs(entries)) > form.l1)
    )
    order = np.argsort(linked.components, kind="stable")
    blocks = np.split(order, np.cumsum(np.bincount(linked.components))[:-1])
    return [nodes for nodes in blocks if len(nodes) > 1]


def _block(
    form: Form, S: Array, nodes: Array, radius: Array, warm: Array | None, tol: float
) -> _Block:
    """The problem on some nodes, scaled to a unit diagonal. `radius` holds the lasso's weights."""
    grid = np.s_[:, :] if len(nodes) == len(radius) else np.ix_(nodes, nodes)
    C, scale = correlation(S[grid])
    np.fill_diagonal(C, 1.0)
    units = np.outer(scale, scale)
    radius = radius[grid] / units
    upper = (
        np.where(np.eye(len(C), dtype=bool), 1.0, np.inf) if _is_attractive(form) else C + radius
    )
    start = None if warm is None else warm[grid] * units
    return _Block(C, C - radius, upper, np.sqrt(form.curvature(EDGES) / 2) / scale**2, start, tol)


def _radius(form: Form) -> Array:
    """How far each entry of W may lie from S: without limit where there is no edge."""
    edges, p = form.space.edges, len(form.space.nodes)
    if edges.is_complete:
        return np.asarray(squareform(np.array(form.l1)))
    radius = np.full((p, p), np.inf)
    radius[edges.head, edges.tail] = radius[edges.tail, edges.head] = form.l1
    np.fill_diagonal(radius, 0.0)
    return radius


def solve(form: Form, start: Solution | None, monitor: Monitor) -> Solution:
    """Solve to the monitor's tolerance. The precision is positive definite at any stop."""
    S, members, radius = _covariance(form), _screen(form), _radius(form)
    warm = None if start is None else form.space.matrix(start.x)
    blocks = [_block(form, S, nodes, radius, warm, monitor.tol) for nodes in members]
    scale = np.sqrt(S.diagonal())
    del S, radius, warm

    def sweeps() -> Iterator[Progress]:
        yield Progress(max((block.residual for block in blocks), default=0.0), counted=False)
        while True:
            residual = max(block.sweep(monitor) for block in blocks if block.residual > monitor.tol)
            yield Progress(residual, improving=residual == np.inf)  # while the diagonal is inflated

    ending = monitor.run(sweeps(), MAX_ITER, PATIENCE)
    theta = np.diag(scale**-2)
    for nodes, block in zip(members, blocks, strict=True):
        if block.is_stale:
            block.evaluate_columns()
        if block.theta is not None and len(nodes) == len(theta):
            theta = block.theta / np.outer(scale, scale)
        elif block.theta is not None:
            theta[np.ix_(nodes, nodes)] = block.theta / np.outer(scale[nodes], scale[nodes])
    return Solution(form.space.vector(theta), *ending)


TAKES = frozenset({(LogDet, MATRIX)} | {(kind, EDGES) for kind in (Norm1, Quadratic, Box)})
ENGINE = Engine(
    "exact screening into blocks, then block coordinate ascent on the dual. "
    "The likelihood has only lasso weights, a ridge, a support and signs.",
    solve,
    TAKES,
    suits,
    # Columns that nearly copy each other hold coordinate ascent back, but not ADMM.
    hands_over=lambda found: found.residual > ROUNDING,
)
