"""A budget, which bounds the sum of the weights' sizes: one more price to find."""

from dataclasses import replace
from types import ModuleType
from typing import NamedTuple

import numpy as np

from structgraph.arrays import Array
from structgraph.boundedness import check_bounded, runaway_edges
from structgraph.errors import UnboundedError
from structgraph.fast import lasso, newton
from structgraph.monitor import Monitor, Status
from structgraph.step import GraphStep, PrecisionStep, Solution, Step

DESCRIPTION = "a secant search for the budget's price, around Newton's method or the lasso"
REASON = "The budget is one linear constraint, and a specialised solver takes every other term."
MAX_ITER = 200
ROUGHEST = 3e-2
LEAD = 0.03  # a solve's residual over its miss of the budget, so that the miss has the right sign
# In the residual. A log-det bounds the price, but otherwise a miss can cost far more than its size.
MISS_WEIGHT, PLAIN_MISS_WEIGHT = 10.0, 1e3
FIRST_SHARE = 0.2  # of the price that empties a precision


def _solver(step: Step) -> ModuleType | None:
    free = replace(step, budget=np.inf)
    return next((solver for solver in (newton, lasso) if solver.accepts(free)), None)


def accepts(step: Step) -> bool:
    """Newton's steps and the lasso's, with a budget."""
    return step.budget < np.inf and _solver(step) is not None


class _Memory(NamedTuple):
    price: float
    slope: float


class _Trial(NamedTuple):
    """`room` rises with the price, and is zero where the budget is just spent."""

    price: float
    room: float
    spent: float
    solution: Solution | None


class _Search:
    """Secant steps through the last two trials, kept within the bracket once there is one."""

    def __init__(self, step: GraphStep | PrecisionStep, memory: _Memory | None) -> None:
        self.total, self.floor, self.slope = step.budget / 2, 0.0, 0.0
        # Under a log-det, a Laplacian's 1 / spent is nearly linear in the price.
        self.reciprocal = isinstance(step, GraphStep) and step.log_det
        if isinstance(step, GraphStep):
            self.scale = len(step.low) * (step.log_det + step.log_degree) / (self.total or 1.0)
            if not step.log_det:
                self.scale = max(self.scale, float(np.abs(step.linear_cost()).max()), 1e-300)
            if (runaway := runaway_edges(replace(step, budget=np.inf))).any():
                self.floor = 1e-9 * self.scale - float(step.cost[runaway].min())
            self.price = self.floor
            self.slope = self.reciprocal / self.scale  # exact if the weights only shrink in step
        else:
            assert step.covariance is not None
            pull = np.abs(step.space.edges.entries(step.covariance))
            self.price = self.scale = 2 * FIRST_SHARE * float(pull.max(initial=1e-300))
        if memory is not None:
            self.price, self.slope = max(memory.price, self.floor), memory.slope or self.slope
        self.over: _Trial | None = None
        self.under: _Trial | None = None
        self.last: _Trial | None = None
        self.strides = [np.inf, np.inf]

    def trial(self, solution: Solution | None, weights: Array) -> _Trial:
        """Describe a solution at the current price; None if the problem is unbounded there."""
        spent = np.inf if solution is None else float(np.abs(weights).sum())
        if spent == self.total or solution is None:
            return _Trial(self.price, -2.0 * (solution is None), spent, solution)
        size = spent if self.reciprocal else (spent + self.total) / 2
        return _Trial(self.price, (self.total - spent) / size, spent, solution)

    def advance(self, new: _Trial) -> Solution | None:
        """Choose the next price, and return a start for it."""
        old, self.last = self.last, new
        self.over, self.under = (new, self.under) if new.room < 0 else (self.over, new)
        if old is not None and old.price != new.price:
            secant = (new.room - old.room) / (new.price - old.price)
            self.slope = secant if secant > 0 else self.slope / 4
        stride = -new.room / self.slope if self.slope else -np.sign(new.room) * np.inf
        self._forget_rough_end(new)
        if self.over is None:
            # A precision is dense or unbounded at the floor, so the price comes down in stages.
            least = (new.price - self.floor) / 4
            least = 0.0 if self.reciprocal or least < 1e-3 * self.scale else least
            self.price = max(new.price + stride, self.floor + least)
        elif self.under is None:
            self.price = new.price + min(stride, max(self.scale, 3 * (new.price - self.floor)))
        else:
            low, high = self.over.price, self.under.price
            usable = low < new.price + stride < high and abs(stride) < 0.5 * self.strides[-2]
            self.price = new.price + stride if usable else (low + high) / 2
            self.strides.append(abs(self.price - new.price))
            return self._mix(self.over, self.under)
        return new.solution

    def _forget_rough_end(self, new: _Trial) -> None:
        """The bracket closes on a rough solve only if that one fell on the wrong side."""
        other = self.under if new.room < 0 else self.over
        if other is None or other.solution is None or new.solution is None:
            return
        rough = other.solution.residual > 10 * new.solution.residual + 1e-7
        plausible = 1e-3 * abs(other.room) * (new.price - self.floor)
        if rough and abs(other.price - new.price) < plausible:
            self.over, self.under = (new, None) if new.room < 0 else (None, new)

    def _mix(self, over: _Trial, under: _Trial) -> Solution | None:
        """The point between two solutions that spends the budget."""
        if over.solution is None or under.solution is None:
            return under.solution
        share = (self.total - under.spent) / (over.spent - under.spent)
        nearer = over.solution if share > 0.5 else under.solution
        return replace(nearer, x=under.solution.x + share * (over.solution.x - under.solution.x))


def solve(step: GraphStep | PrecisionStep, start: Solution | None, monitor: Monitor) -> Solution:
    """Solve each price only as closely as its miss of the budget calls for."""
    memory = start.memory if start and isinstance(start.memory, _Memory) else None
    solver, search, space = _solver(step), _Search(step, memory), step.space
    assert solver is not None
    free, final = replace(step, budget=np.inf, bends=()), 0.5 * monitor.tol
    # Only a log-det makes a loose residual mean a small error.
    lead, found = LEAD * step.log_det, start
    tol = max(ROUGHEST * (step.log_det and memory is None), final)
    while True:
        priced = free.with_l1(np.full(len(space.edges), search.price / 2))
        try:
            if search.price == 0:
                check_bounded(priced)
            found = solver.solve(priced, start, monitor.inner(tol))
        except UnboundedError:
            start = search.advance(search.trial(None, np.zeros(0)))
            continue
        trial = search.trial(found, space.weights(found.x))
        miss = abs(trial.room) if search.price > search.floor else max(-trial.room, 0.0)
        residual = max(found.residual, (MISS_WEIGHT if step.log_det else PLAIN_MISS_WEIGHT) * miss)
        monitor.record(np.nan, residual)
        status = monitor.verdict(residual, MAX_ITER)
        if status or not found.status.solved:
            break
        if found.residual > max(lead * miss, final):
            start, tol = found, max(0.3 * lead * miss, final)
        else:
            start, tol = search.advance(trial), max(min(lead * miss * min(miss, 0.3), tol), final)
    x = found.x.copy()
    if trial.spent > search.total:  # scaling only the weights would upset an ill-conditioned answer
        (x if residual <= monitor.tol else space.weights(x))[:] *= search.total / trial.spent
    memory = _Memory(search.price, search.slope)
    return Solution(x, status or Status.STALLED, residual, found.prices, memory)
