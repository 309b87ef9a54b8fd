"""A precision under a budget: find the lasso weight, its multiplier, at which it is just spent."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from structgraph._util.driver import Monitor, Progress
from structgraph._util.errors import UnboundedError
from structgraph._util.floats import TINY
from structgraph.canonical.atoms import L1Ball, Norm1
from structgraph.canonical.boundedness import check_bounded
from structgraph.canonical.form import Form, Part
from structgraph.canonical.maps import EDGES
from structgraph.fast.engine import Engine
from structgraph.fast.glasso import dual, selected
from structgraph.modeling.solution import Solution
from structgraph.variables.precision import PrecisionSpace

MAX_ITER = 200
MISS_WEIGHT = 10.0  # in the residual, since a miss of the budget shows in the objective in full

# How closely each lasso is solved
ROUGHEST = 3e-2  # enough to tell on which side of the budget a first trial lies
LEAD = 0.03  # a solve's residual over its miss of the budget, so that the miss has the right sign
EXPECTED = 0.3  # the next miss is at most about this share of the last

# The multiplier
FIRST_SHARE = 0.2  # of the multiplier that leaves no edge
STRIDE = 4  # the most that it changes by, as a factor, before there is a bracket
AS_ZERO = 1e-3  # of the first multiplier: from here, try zero itself

# An end of the bracket is doubted if it was solved far more roughly than the newest trial, and lies
# far nearer to that than its slack suggests.
ROUGHER = 10
EXACT = 1e-7  # a residual that is never rough
TOO_NEAR = 1e-3


class _Memory(NamedTuple):
    multiplier: float
    slope: float


class _Trial(NamedTuple):
    """The relative `slack` in the budget rises with the multiplier, from -2 to 2."""

    multiplier: float
    slack: float
    spent: float
    solution: Solution | None


def _between(over: _Trial, under: _Trial, total: float) -> Solution | None:
    """The point between two solutions that spends the total."""
    if over.solution is None or under.solution is None:
        return under.solution
    share = (total - under.spent) / (over.spent - under.spent)
    return Solution(under.solution.x + share * (over.solution.x - under.solution.x))


class _Secant:
    """Secant steps through the last two trials, kept within the bracket once there is one."""

    def __init__(self, scale: float, memory: _Memory | None) -> None:
        self.scale = scale
        self.multiplier, self.slope = memory or _Memory(scale, 0.0)
        self.over: _Trial | None = None
        self.under: _Trial | None = None
        self.last: _Trial | None = None
        self.steps = [np.inf, np.inf]

    def advance(self, new: _Trial, total: float) -> Solution | None:
        """Choose the next multiplier, and return a start for it."""
        old = self.last
        self.last = new
        if new.slack < 0:
            self.over = new
        else:
            self.under = new
        if old is not None and old.multiplier != new.multiplier:
            secant = (new.slack - old.slack) / (new.multiplier - old.multiplier)
            self.slope = secant if secant > 0 else self.slope / STRIDE
        step = -new.slack / self.slope if self.slope else -np.sign(new.slack) * np.inf
        self._forget_rough_end(new)
        if self.over is None:  # the precision is dense or unbounded at zero, so come down in stages
            least = new.multiplier / STRIDE
            if least < AS_ZERO * self.scale:
                least = 0.0
            self.multiplier = max(new.multiplier + step, least)
        elif self.under is None:
            longest = max(self.scale, (STRIDE - 1) * new.multiplier)
            self.multiplier = new.multiplier + min(step, longest)
        else:
            low = self.over.multiplier
            high = self.under.multiplier
            usable = low < new.multiplier + step < high and abs(step) < 0.5 * self.steps[-2]
            self.multiplier = new.multiplier + step if usable else (low + high) / 2
            self.steps.append(abs(self.multiplier - new.multiplier))
            return _between(self.over, self.under, total)
        return new.solution

    def _forget_rough_end(self, new: _Trial) -> None:
        """The bracket closes on a rough solve only if that one fell on the wrong side."""
        other = self.under if new.slack < 0 else self.over
        if other is None or other.solution is None or new.solution is None:
            return
        is_rough = other.solution.residual > ROUGHER * new.solution.residual + EXACT
        width = abs(other.multiplier - new.multiplier)
        if is_rough and width < TOO_NEAR * abs(other.slack) * new.multiplier:
            if new.slack < 0:
                self.under = None
            else:
                self.over = None


def solve(form: Form, start: Solution | None, monitor: Monitor) -> Solution:
    """Solve at each multiplier only as closely as its miss of the budget calls for."""
    memory = start.memory if start and isinstance(start.memory, _Memory) else None
    space = form.space
    free = form.without(L1Ball)
    total = form.budget / 2
    largest_cost = float(np.abs(space.weights(form.cost)).max(initial=TINY))
    secant = _Secant(FIRST_SHARE * largest_cost, memory)
    final_tol = monitor.tol / 2
    found = start
    spent = 0.0

    def trials() -> Iterator[Progress]:
        nonlocal found, spent
        begin = start
        tol = max(ROUGHEST, final_tol) if memory is None else final_tol
        while True:
            lasso = free.plus([Part(Norm1(secant.multiplier), EDGES)])
            try:
                check_bounded(lasso)
                solve_lasso = selected.solve if selected.suits(lasso) else dual.solve
                found = solve_lasso(lasso, begin, monitor.inner(tol))
            except UnboundedError:
                begin = secant.advance(_Trial(secant.multiplier, -2.0, np.inf, None), total)
                continue
            spent = float(np.abs(space.weights(found.x)).sum())
            slack = 2 * (total - spent) / (total + spent or 1.0)
            miss = abs(slack) if secant.multiplier else max(-slack, 0.0)
            yield Progress(max(found.residual, MISS_WEIGHT * miss))
            if not found.status.solved:
                return
            if found.residual > max(LEAD * miss, final_tol):  # too rough to trust: solve it again
                begin = found
                tol = max(EXPECTED * LEAD * miss, final_tol)
            else:
                begin = secant.advance(_Trial(secant.multiplier, slack, spent, found), total)
                tol = max(min(LEAD * miss * min(miss, EXPECTED), tol), final_tol)

    status, residual = monitor.run(trials(), MAX_ITER)
    assert found is not None
    x = found.x.copy()
    if spent > total:  # scaling only the weights would upset an ill-conditioned answer
        shrunk = x if status.solved else space.weights(x)
        shrunk *= total / spent
    memory = _Memory(secant.multiplier, secant.slope)
    return Solution(x, status, residual, memory=memory)


ENGINE = Engine(
    "a secant search for the budget's multiplier, around the lasso. "
    "The budget is one constraint, and the lasso's solver takes every other term.",
    solve,
    (PrecisionSpace,),
    dual.TAKES | {(L1Ball, EDGES)},
    lambda form: form.budget < np.inf and dual.suits(form.without(L1Ball)),
    dual.ENGINE.hands_over,
)
