"""Several sparse precisions, by block coordinate ascent on the dual.

As for one precision, each step updates a column of the covariances W. The column's problem ties the
graphs together edge by edge, so coordinate descent solves it, with the coupling's prox as its step.
"""

from collections.abc import Iterator

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor, Progress
from structgraph._util.jit import kernel
from structgraph.canonical.joint import JointForm
from structgraph.linalg.anderson import Anderson
from structgraph.linalg.couplings import couple
from structgraph.linalg.dense import cholesky, inverse
from structgraph.linalg.edges import Edges
from structgraph.modeling.solution import Solution
from structgraph.modeling.spaces import PrecisionSpace

MAX_ITER, PATIENCE = 500, 20
MAX_PASSES, REDUCTION = 30, 0.2  # of coordinate descent, within one column
ENTRIES = 200_000  # per kernel call, so that limits and Ctrl-C are noticed soon
MEMORY = 5
NEAR = 1.0  # times tol: a change so small that the residual is worth measuring


@kernel
def _update_columns(
    W: Array, theta: Array, t: Array, edge: Array, cost: Array, weights: Array, fused: bool,
    beta: Array, up: Array, down: Array, ridge: Array, begin: int, end: int, reduction: float,
) -> float:  # fmt: skip
    """Minimise ``sum_k weights_k (v'Wv / t + W_jj t - log t) + cost'v + penalty(v)`` for each j.

    v is column j of the precisions off the diagonal, ``theta[j]``, and t is their diagonal entry.
    Return the largest change in a correlation.
    """
    count, p, _ = W.shape
    a, c, x, y, slopes = (
        np.zeros(count),
        np.zeros(count),
        np.zeros(count),
        np.zeros(count),
        np.zeros(count),
    )
    Wv, variances, change = np.zeros((count, p)), np.zeros((p, count)), 0.0
    for k in range(count):
        for i in range(p):
            variances[i, k] = W[k, i, i]
    units, active = 1 / np.sqrt(variances.T.copy()), np.zeros(p, np.intp)
    for j in range(begin, end):
        v, size, first, state = theta[j], 0, 0.0, j
        Wv[:] = 0.0
        for i in range(p):
            active[size], size = i, size + (edge[j, i] >= 0)
            for k in range(count):
                if v[i, k] != 0:
                    for n in range(p):
                        Wv[k, n] += v[i, k] * W[k, i, n]
        for sweep in range(MAX_PASSES):
            moved, linear, kept = 0.0, 0.0, 0
            for k in range(count):
                slopes[k] = 2 * weights[k] / t[j, k]
            for position in range(
                size * (sweep > 0)
            ):  # a fixed order is slow under a common factor
                state = (state * 1103515245 + 12345) & 0x7FFFFFFF
                other = (state * (position + 1)) >> 31
                active[position], active[other] = active[other], active[position]
            for position in range(size):
                i = active[position]
                e, used = edge[j, i], False
                for k in range(count):
                    a[k] = slopes[k] * variances[i, k] + ridge[e, k]
                    c[k] = slopes[k] * (variances[i, k] * v[i, k] - Wv[k, i]) - cost[e, k]
                couple(fused, a, c, up, down, beta, e, x, y)
                for k in range(count):
                    used |= x[k] != 0
                    linear += x[k] * (cost[e, k] + c[k] - (a[k] - ridge[e, k]) * x[k])
                    step, v[i, k] = x[k] - v[i, k], x[k]
                    if step != 0:
                        moved += a[k] * step**2
                        for n in range(p):
                            Wv[k, n] += step * W[k, i, n]
                active[kept], kept = i, kept + used
            size = kept
            for k in range(count):
                q = 0.0
                for position in range(size):
                    q += v[active[position], k] * Wv[k, active[position]]
                t[j, k] = (1 + np.sqrt(1 + 4 * variances[j, k] * max(q, 0.0))) / (
                    2 * variances[j, k]
                )
                linear += weights[k] * (2 * variances[j, k] * t[j, k] - 1)
            first = moved if sweep == 0 else first
            if moved <= reduction**2 * first or sweep == MAX_PASSES - 1:
                break
            # The diagonal and the rest follow each other slowly, so scale them together too.
            scale = min(max(weights.sum() / linear, 0.5), 2.0) if linear > 0 else 1.0
            t[j] *= scale
            Wv *= scale
            v *= scale
        for k in range(count):
            for i in range(p):
                if i != j:
                    entry = -Wv[k, i] / t[j, k]
                    change = max(change, abs(entry - W[k, j, i]) * units[k, i] * units[k, j])
                    W[k, i, j] = W[k, j, i] = entry
    return change


def suits(joint: JointForm) -> bool:
    """Every member is a plain precision with only the lasso's atoms, and nothing else ties them."""
    return not joint.ties.replaced and all(
        type(form.space) is PrecisionSpace
        and len(form.parts) == 1
        and form.log_det
        and len(form.cost) == form.space.size
        for form in joint.rest
    )


class _Solver:
    """The covariances W, the columns of the precisions, and the best point that was evaluated."""

    def __init__(self, joint: JointForm, start: Solution | None) -> None:
        self.space, self.coupled, self.weights = joint.space, joint.coupled, joint.model.weights
        space, forms, p = joint.space, joint.rest, len(joint.space.nodes)
        self.edges, self.backs = space.union, [np.argsort(number) for number in space.numbers]
        self.cost = self.weights * space.table([form.cost for form in forms])
        self.variances = self._on_nodes([form.cost for form in forms])
        self.units = np.sqrt(self.variances[self.edges.head] * self.variances[self.edges.tail])
        self.edge = self.edges.symmetric(np.arange(len(self.edges)) + 1.0).astype(np.intp) - 1
        self.theta, self.t = np.zeros((p, p, len(forms))), 1 / self.variances
        self.best, self.residual = (0 * self.cost, self.t.copy(), 0 * self.cost), np.inf
        W = None
        if start is not None:
            own = space.split(start.x)
            X, t = space.table(own), self._on_nodes(own)
            X[np.isinf(np.where(X > 0, self.coupled.up, self.coupled.down))] = 0.0
            if (W := self._evaluate(X, t)) is not None:
                self.theta[self.edges.head, self.edges.tail] = X
                self.theta[self.edges.tail, self.edges.head], self.t = X, t.copy()
        if W is None:  # shrink the covariances as far as the penalties allow
            S = self.cost / self.weights / 2
            room = np.minimum(self.coupled.up, self.coupled.down) + 1e-300
            share = 1 - np.clip(1 / (np.abs(self.cost) / room).max(axis=0, initial=1.0), 0.05, 1.0)
            W = np.array(
                [
                    self.edges.symmetric(*pair)
                    for pair in zip((share * S).T, self.variances.T, strict=True)
                ]
            )
        self.pairs = Edges.complete(p)
        self.scales = np.sqrt(self.variances.T[:, :, None] * self.variances.T[:, None, :])
        sizes = np.sqrt(np.einsum("kii->ki", W))
        self.W = W / (sizes[:, :, None] * sizes[:, None, :]) * self.scales
        for own, variances in zip(self.W, self.variances.T, strict=True):
            if cholesky(own.copy()) is None:
                own[:] = np.diag(variances)
        self.scales = self.scales[:, self.pairs.head, self.pairs.tail]

    def _on_nodes(self, vectors: list[Array]) -> Array:
        parts = zip(self.space.members, vectors, self.backs, strict=True)
        return np.column_stack([member.diagonal(x)[back] for member, x, back in parts])

    def _evaluate(self, X: Array, t: Array) -> Array | None:
        """Keep a point if it is the best yet. Return the inverses, if all are definite."""
        inverses = []
        for entries, diagonal in zip(X.T, t.T, strict=True):
            if (factor := cholesky(self.edges.symmetric(entries, diagonal))) is None:
                return None
            inverses.append(inverse(factor))
        W = np.array(inverses)
        gradient = self.cost - 2 * self.weights * W[:, self.edges.head, self.edges.tail].T
        step = 1 / (2 * self.weights * self.units**2)
        moved, Y = self.coupled.prox(X - step * gradient, step)
        on_diagonal = np.abs(np.einsum("kii->ik", W) / self.variances - 1).max()
        slope = max((np.abs(moved - X) * self.units).max(initial=0), on_diagonal)
        # For an ill-conditioned precision a small slope does not mean a small error.
        residual = float(slope * max((t * self.variances).max() / 10, 1.0))
        if residual < self.residual:
            self.best, self.residual = (X, t.copy(), Y), residual
        return W

    def evaluate_columns(self) -> None:
        """Evaluate the mean of the two copies of each entry, with either's zeros and ties."""
        head, tail = self.edges.head, self.edges.tail
        self._evaluate((self.theta[head, tail] + self.theta[tail, head]) / 2, self.t)

    def _correlations(self) -> Array:
        return np.asarray((self.W[:, self.pairs.head, self.pairs.tail] / self.scales).ravel())

    def sweeps(self, monitor: Monitor) -> Iterator[Progress]:
        """Update every column in turn, and extrapolate wherever that keeps W definite."""
        yield Progress(self.residual, counted=False)
        anderson, coupled, (count, p, _) = Anderson(MEMORY, np.float32), self.coupled, self.W.shape
        columns, before = max(ENTRIES // (p * count), 1), self._correlations()
        while True:
            change = 0.0
            for begin in range(0, p, columns):
                if monitor.seconds_left > 0:
                    moved = _update_columns(
                        self.W, self.theta, self.t, self.edge, self.cost, self.weights,
                        coupled.fused, coupled.beta, coupled.up, coupled.down, coupled.ridge,
                        begin, min(begin + columns, p), REDUCTION,
                    )  # fmt: skip
                    change = max(change, moved)
            if is_near := change <= NEAR * monitor.tol:
                self.evaluate_columns()
            yield Progress(self.residual if is_near else max(change, 2 * monitor.tol))
            image = self._correlations()
            anderson.accept(change / 2)
            anderson.merit = change
            before = anderson.propose(before, image)
            if before is not image:
                trial, entries = self.W.copy(), before.reshape(count, -1) * self.scales
                trial[:, self.pairs.head, self.pairs.tail] = entries
                trial[:, self.pairs.tail, self.pairs.head] = entries
                if all(cholesky(own.copy()) is not None for own in trial):
                    self.W = trial
                else:
                    before = image
                    anderson.reset()


def solve(joint: JointForm, start: Solution | None, monitor: Monitor) -> Solution:
    """Solve to the monitor's tolerance. The precisions are positive definite at any stop."""
    solver, space = _Solver(joint, start), joint.space
    status, residual = monitor.run(solver.sweeps(monitor), MAX_ITER, PATIENCE)
    if not status.solved:
        solver.evaluate_columns()
    X, t, Y = solver.best
    members = [
        Solution(np.append(X[rows, k], t[number, k]))
        for k, (rows, number) in enumerate(zip(space.rows, space.numbers, strict=True))
    ]
    x = np.concatenate([member.x for member in members])
    return Solution(x, status, residual, other_duals={"coupling": Y}, members=tuple(members))


DESCRIPTION = (
    "block coordinate ascent on the dual, with the coupling's prox in each column. "
    "Every graph is a precision with only lasso weights, a ridge, a support and signs."
)
