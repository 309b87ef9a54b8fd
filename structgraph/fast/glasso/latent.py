"""A precision with hidden nodes, by Newton's method on its sparse part."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor, Progress
from structgraph._util.errors import UnboundedError
from structgraph.canonical.atoms import SemidefiniteCone
from structgraph.canonical.form import Form
from structgraph.canonical.maps import LOW_RANK
from structgraph.fast.engine import Engine
from structgraph.fast.glasso import dual
from structgraph.fast.glasso.hidden import HiddenLogDet
from structgraph.fast.glasso.newton import MAX_ITER, PATIENCE, Newton
from structgraph.modeling.latent import LatentSpace
from structgraph.modeling.solution import Solution
from structgraph.modeling.spaces import PrecisionSpace

USUAL_PRODUCTS = 150  # with the Hessian; more show that a strong factor is left in the sparse part
PRODUCTS_PER_NODE = 20  # by then ADMM is the cheaper way
LASSO_SWEEPS = 40
WEAK = 0.03  # beta over a variance


def _lasso(form: Form, space: LatentSpace, monitor: Monitor) -> list[Array]:
    """The solution without hidden nodes, which the dual method finds however strong a factor is."""
    plain = PrecisionSpace(space.nodes, space.edges)
    lasso = Form(plain, form.cost[: plain.size], form.without(SemidefiniteCone).parts)
    with suppress(UnboundedError):
        return [dual.solve(lasso, None, monitor.inner(0.3 * monitor.tol, LASSO_SWEEPS)).x]
    return []


def solve(form: Form, start: Solution | None, monitor: Monitor) -> Solution:
    """Solve to the monitor's tolerance. The precision is positive definite at any stop."""
    space = form.space
    assert isinstance(space, LatentSpace)
    variances, hidden = space.diagonal(form.cost), space.low_rank_space
    units, cost = np.sqrt(np.outer(variances, variances)), form.cost[space.sparse_size :]
    T = -hidden.edges.symmetric(hidden.weights(cost) / 2, hidden.diagonal(cost)) / units
    # Only the trace penalty tells A from Z, so a weak one leaves the objective nearly flat.
    flatness = float(np.clip(WEAK / (1 - T.diagonal().max() + 1e-300), 1.0, 1e4))
    begin = partial(Newton, form, partial(HiddenLogDet, T), tol=monitor.tol, flatness=flatness)
    cold = np.append(np.zeros(len(space.edges)), 1 / variances)
    newton = begin([cold] if start is None else [start.x, cold])

    def iterations() -> Iterator[Progress]:
        nonlocal newton
        for most in USUAL_PRODUCTS, PRODUCTS_PER_NODE * max(len(variances), 50):
            for progress in newton.iterations():
                yield progress
                if newton.products > most and progress.residual > 100 * monitor.tol:
                    break
            if most == USUAL_PRODUCTS:
                other = begin([*_lasso(form, space, monitor), cold])
                newton = min(newton, other, key=lambda state: state.value)

    ending = monitor.run(iterations(), MAX_ITER, PATIENCE)
    x = np.append(newton.x / newton.unit, hidden.vector(newton.point.low_rank() / units))
    return Solution(x, *ending)


ENGINE = Engine(
    "Newton's method on the sparse part, with the low-rank part minimised out. "
    "The sparse part has only lasso weights, a ridge, a support and signs.",
    solve,
    dual.TAKES | {(SemidefiniteCone, LOW_RANK)},
    lambda form: isinstance(form.space, LatentSpace) and not np.ndim(form.edge_bounds.high),
    dual.ENGINE.hands_over,
)
