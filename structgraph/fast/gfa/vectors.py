"""GFA's two small steps: Lemma 1 for (7), and Newton's method for (9)."""

import itertools
from collections.abc import Iterator

import numpy as np
from scipy.linalg import cho_solve

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor, Progress, Status
from structgraph._util.errors import UnboundedError
from structgraph.canonical.atoms import Box, NegativeLog, Quadratic, QuadraticForm, separable_prox
from structgraph.canonical.form import Form
from structgraph.canonical.maps import NODES
from structgraph.fast.engine import Engine
from structgraph.linalg.dense import cholesky, correlation
from structgraph.modeling.solution import Solution
from structgraph.variables.factor_steps import VectorSpace

MAX_ITER = 200
FULL_STEP = 0.25  # a Newton decrement below which a self-concordant function needs no damping


def _diagonal_step(gamma: Array, start: Solution | None, monitor: Monitor) -> Solution:
    """Minimise ``alpha' gamma alpha - 2 sum log alpha``, where ``alpha_i (gamma alpha)_i = 1``."""
    gamma, scale = correlation(gamma)
    alpha = np.ones(len(scale)) if start is None else start.x * scale

    def steps() -> Iterator[Progress]:
        for count in itertools.count():
            excess = alpha * (gamma @ alpha) - 1
            yield Progress(float(np.abs(excess).max()), counted=count > 0)
            factor = cholesky(gamma * np.outer(alpha, alpha) + np.eye(len(alpha)))
            if factor is None:
                raise UnboundedError(
                    "The problem has no solution: the covariance is too indefinite."
                )
            relative = cho_solve((factor, True), -excess, check_finite=False)
            # Damping by the Newton decrement keeps alpha positive, and needs no line search.
            decrement = np.sqrt(abs(relative @ excess))
            if decrement > FULL_STEP:
                relative /= 1 + decrement
            alpha[:] *= 1 + relative

    ending = monitor.run(steps(), MAX_ITER)
    return Solution(alpha / scale, *ending)


def solve(form: Form, start: Solution | None, monitor: Monitor) -> Solution:
    """Step (7) is separable, so the prox of its logarithm and its bound solves it."""
    quadratic = form.find(QuadraticForm, NODES)
    if quadratic is not None:
        return _diagonal_step(quadratic.matrix, start, monitor)
    step = 1 / form.curvature(NODES)
    x = separable_prox(form.without(Quadratic).on(NODES), -step * form.cost, step)
    return Solution(x, Status.OPTIMAL, 0.0)


ENGINE = Engine(
    "Lemma 1 for the eigenvalues, or Newton's method for the diagonal. The step is over a vector.",
    solve,
    (VectorSpace,),
    frozenset((kind, NODES) for kind in (Quadratic, QuadraticForm, NegativeLog, Box)),
)
