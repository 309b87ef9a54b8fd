"""A Laplacian under a budget, which bounds the sum of its weights: one more price to find."""

from dataclasses import replace

import numpy as np

from structgraph.boundedness import runaway_edges
from structgraph.fast import newton
from structgraph.monitor import Monitor, Status
from structgraph.step import GraphStep, Solution, Step

DESCRIPTION = "a root search for the budget's price, around Newton's method"
REASON = "The budget is one linear constraint, and every other term suits Newton's method."
MAX_ITER = 200


def accepts(step: Step) -> bool:
    """Newton's steps, with a budget."""
    return step.budget < np.inf and newton.accepts(replace(step, budget=np.inf))


def solve(step: GraphStep, start: Solution | None, monitor: Monitor) -> Solution:
    """Bracket the price, close in on it, and mix the two ends so as to spend the budget exactly."""
    total, floor = step.budget / 2, 0.0
    scale = max(len(step.low) * (step.log_det + step.log_degree) / (total or 1.0), 1e-300)
    scale = max(scale, 0.0 if step.log_det else float(np.abs(step.linear_cost()).max()))
    if (runaway := runaway_edges(replace(step, budget=np.inf))).any():
        floor = 1e-9 * scale - float(step.cost[runaway].min())
    price, over, under, last_side, earlier_side = floor, None, None, 0, 0
    while True:
        priced = replace(step, cost=step.cost + price, budget=np.inf, bends=())
        start = newton.solve(priced, start, monitor.inner(0.1 * monitor.tol))
        excess = float(start.x.sum()) - total
        if excess <= 1e-12 * total and price == floor:
            return start
        side = 1 if excess > 0 else -1
        over, under = ((price, start), under) if side > 0 else (over, (price, start))
        assert over is not None
        if under is None:
            x, residual = start.x * (total / start.x.sum()), excess / (total or 1.0)
            price = price + max(scale, 3 * abs(price - floor))
        else:
            (low, above), (high, below) = over, under
            more, less = float(above.x.sum()), float(below.x.sum())
            x = below.x + (total - less) / (more - less) * (above.x - below.x)
            miss = min(more - total, total - less) / (total or 1.0)
            residual = max(min(miss, (high - low) / scale), 0.1 * start.residual)
            # False position on 1 / sum, which a log-det makes nearly linear in the price.
            share = (more - total) / (more - less) * (less / total if step.log_det else 1.0)
            price = low + (high - low) * (0.5 if side == last_side == earlier_side else share)
        earlier_side, last_side = last_side, side
        monitor.record(np.nan, residual)
        status = monitor.verdict(10 * residual if start.status.solved else np.inf, MAX_ITER)
        if status or not start.status.solved:
            return Solution(x, status or Status.STALLED, residual, start.prices)
