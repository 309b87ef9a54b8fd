"""A precision with hidden nodes, by Newton's method on its sparse part."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor, Progress
from structgraph._util.errors import UnboundedError
from structgraph._util.floats import TINY
from structgraph.canonical.atoms import SemidefiniteCone
from structgraph.canonical.form import Form
from structgraph.canonical.maps import LOW_RANK
from structgraph.fast.engine import Engine
from structgraph.fast.glasso import dual
from structgraph.fast.glasso.hidden import HiddenLogDet, thin_factor
from structgraph.fast.glasso.newton import MAX_ITER, PATIENCE, Newton
from structgraph.modeling.solution import Solution
from structgraph.variables.latent import LatentSpace
from structgraph.variables.precision import PrecisionSpace

USUAL_PRODUCTS = 150  # with the Hessian; more show that a strong factor is left in the sparse part
PRODUCTS_PER_NODE = 20  # by then ADMM is the cheaper way
FEWEST_PRODUCTS = 1000  # on a small graph, ADMM's overhead is worth this many
NEARLY_DONE = 100  # times tol: a residual from which Newton's method may finish whatever it takes
# The lasso may be the answer itself, so it is solved a little past tol, if that is quick.
LASSO_TOL = 0.3
LASSO_SWEEPS = 40
# Only the trace penalty tells A from Z, so a weak one leaves the objective nearly flat.
WEAK = 0.03  # beta over a variance, below which the residual is scaled up
MAX_FLATNESS = 1e4  # more would ask for a slope that rounding hides


def _lasso(form: Form, space: LatentSpace, monitor: Monitor) -> list[Array]:
    """The solution without hidden nodes, which the dual method finds however strong a factor is."""
    observed = PrecisionSpace(space.nodes, space.edges)
    lasso = Form(observed, form.cost[: observed.size], form.without(SemidefiniteCone).parts)
    with suppress(UnboundedError):
        return [dual.solve(lasso, None, monitor.inner(LASSO_TOL * monitor.tol, LASSO_SWEEPS)).x]
    return []


def _within_products(newton: Newton[HiddenLogDet], most: int) -> Iterator[Progress]:
    """Newton's iterations, until they have taken this many products with the Hessian."""
    for progress in newton.iterations():
        yield progress
        if newton.products > most and progress.residual > NEARLY_DONE * newton.tol:
            return


def solve(form: Form, start: Solution | None, monitor: Monitor) -> Solution:
    """Solve to the monitor's tolerance. The precision is positive definite at any stop."""
    space = form.space
    assert isinstance(space, LatentSpace)
    variances = space.diagonal(form.cost)
    units = np.sqrt(np.outer(variances, variances))
    hidden = space.low_rank_space
    cost = form.cost[space.sparse_size :]
    T = -hidden.edges.symmetric(hidden.weights(cost) / 2, hidden.diagonal(cost)) / units
    least_beta = 1 - T.diagonal().max()
    flatness = float(np.clip(WEAK / (least_beta + TINY), 1.0, MAX_FLATNESS))
    log_det = partial(HiddenLogDet, T, thin_factor(T))
    begin = partial(Newton, form, log_det, tol=monitor.tol, flatness=flatness)
    cold = np.append(np.zeros(len(space.edges)), 1 / variances)
    newton = begin([cold] if start is None else [start.x, cold])

    def iterations() -> Iterator[Progress]:
        nonlocal newton
        yield from _within_products(newton, USUAL_PRODUCTS)
        from_lasso = begin([*_lasso(form, space, monitor), cold])
        if from_lasso.value < newton.value:
            newton = from_lasso
        most = max(PRODUCTS_PER_NODE * len(variances), FEWEST_PRODUCTS)
        yield from _within_products(newton, most)

    ending = monitor.run(iterations(), MAX_ITER, PATIENCE)
    x = np.append(newton.x / newton.unit, hidden.vector(newton.point.low_rank() / units))
    return Solution(x, *ending)


ENGINE = Engine(
    "Newton's method on the sparse part, with the low-rank part minimised out. "
    "The sparse part has only lasso weights, a ridge, a support and signs.",
    solve,
    (LatentSpace,),
    dual.TAKES | {(SemidefiniteCone, LOW_RANK)},
    lambda form: not np.ndim(form.edge_bounds.high),
    dual.ENGINE.hands_over,
)
