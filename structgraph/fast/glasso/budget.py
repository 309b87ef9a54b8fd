"""A precision under a budget: find the lasso weight, its multiplier, at which it is just spent."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from structgraph._util.driver import Monitor, Progress
from structgraph._util.errors import UnboundedError
from structgraph.canonical.atoms import L1Ball, Norm1
from structgraph.canonical.boundedness import check_bounded
from structgraph.canonical.form import Form, Part
from structgraph.canonical.maps import EDGES
from structgraph.fast.engine import Engine
from structgraph.fast.glasso import dual, selected
from structgraph.modeling.solution import Solution

MAX_ITER = 200
ROUGHEST = 3e-2
LEAD = 0.03  # a solve's residual over its miss of the budget, so that the miss has the right sign
MISS_WEIGHT = 10.0  # in the residual
FIRST_SHARE = 0.2  # of the multiplier that leaves no edge


class _Memory(NamedTuple):
    multiplier: float
    slope: float


class _Trial(NamedTuple):
    """The relative `slack` in the budget rises with the multiplier."""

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
        self.scale, (self.multiplier, self.slope) = scale, memory or (scale, 0.0)
        self.over: _Trial | None = None
        self.under: _Trial | None = None
        self.last: _Trial | None = None
        self.steps = [np.inf, np.inf]

    def advance(self, new: _Trial, total: float) -> Solution | None:
        """Choose the next multiplier, and return a start for it."""
        old, self.last = self.last, new
        self.over, self.under = (new, self.under) if new.slack < 0 else (self.over, new)
        if old is not None and old.multiplier != new.multiplier:
            secant = (new.slack - old.slack) / (new.multiplier - old.multiplier)
            self.slope = secant if secant > 0 else self.slope / 4
        step = -new.slack / self.slope if self.slope else -np.sign(new.slack) * np.inf
        self._forget_rough_end(new)
        if self.over is None:  # the precision is dense or unbounded at zero, so come down in stages
            least = new.multiplier / 4
            self.multiplier = max(new.multiplier + step, least * (least >= 1e-3 * self.scale))
        elif self.under is None:
            self.multiplier = new.multiplier + min(step, max(self.scale, 3 * new.multiplier))
        else:
            low, high = self.over.multiplier, self.under.multiplier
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
        rough = other.solution.residual > 10 * new.solution.residual + 1e-7
        if (
            rough
            and abs(other.multiplier - new.multiplier) < 1e-3 * abs(other.slack) * new.multiplier
        ):
            self.over, self.under = (new, None) if new.slack < 0 else (None, new)


def solve(form: Form, start: Solution | None, monitor: Monitor) -> Solution:
    """Solve at each multiplier only as closely as its miss of the budget calls for."""
    memory = start.memory if start and isinstance(start.memory, _Memory) else None
    space, free, total = form.space, form.without(L1Ball), form.budget / 2
    secant = _Secant(
        FIRST_SHARE * float(np.abs(space.weights(form.cost)).max(initial=1e-300)), memory
    )
    found, spent, final = start, 0.0, 0.5 * monitor.tol

    def trials() -> Iterator[Progress]:
        nonlocal found, spent
        begin, tol = start, max(ROUGHEST * (memory is None), final)
        while True:
            lasso = free.plus([Part(Norm1(secant.multiplier), EDGES)])
            try:
                check_bounded(lasso)
                found = (selected if selected.suits(lasso) else dual).solve(
                    lasso, begin, monitor.inner(tol)
                )
            except UnboundedError:
                begin = secant.advance(_Trial(secant.multiplier, -2.0, np.inf, None), total)
                continue
            spent = float(np.abs(space.weights(found.x)).sum())
            slack = 2 * (total - spent) / (total + spent or 1.0)
            miss = abs(slack) if secant.multiplier else max(-slack, 0.0)
            yield Progress(max(found.residual, MISS_WEIGHT * miss))
            if not found.status.solved:
                return
            if found.residual > max(LEAD * miss, final):
                begin, tol = found, max(0.3 * LEAD * miss, final)
            else:
                begin = secant.advance(_Trial(secant.multiplier, slack, spent, found), total)
                tol = max(min(LEAD * miss * min(miss, 0.3), tol), final)

    status, residual = monitor.run(trials(), MAX_ITER)
    assert found is not None
    x = found.x.copy()
    if spent > total:  # scaling only the weights would upset an ill-conditioned answer
        (x if status.solved else space.weights(x))[:] *= total / spent
    memory, named = _Memory(secant.multiplier, secant.slope), {"budget": secant.multiplier}
    return Solution(x, status, residual, memory=memory, other_duals=named)


ENGINE = Engine(
    "a secant search for the budget's multiplier, around the lasso. "
    "The budget is one constraint, and the lasso's solver takes every other term.",
    solve,
    dual.TAKES | {(L1Ball, EDGES)},
    lambda form: form.budget < np.inf and dual.suits(form.without(L1Ball)),
    dual.ENGINE.hands_over,
)
