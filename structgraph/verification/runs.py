"""Run a solver against the clock, which stops whenever one of its iterates is looked at."""

import warnings
from collections.abc import Callable, Generator, Iterator
from copy import copy, deepcopy
from math import ceil
from time import perf_counter
from typing import Any, NamedTuple

from structgraph._util.driver import Status
from structgraph._util.errors import ConvergenceWarning, SearchError
from structgraph.api.base import BaseProblem
from structgraph.api.result import BaseResult

GENERATOR_SECONDS = 60.0  # unless the caller sets a limit, since a generator need not end
# Judging an iterate can cost far more than making it, and a logarithmic axis needs ever fewer.
WATCH_GROWTH = 1.02  # of the count, from one iterate that is watched to the next
# Each is half as many again as the last, so the iterations add up to about three whole solves'.
RERUN_ITERATIONS = tuple(ceil(1.5**k) for k in range(30))


class Timed(NamedTuple):
    """An answer or an iterate, and the solver's own seconds up to it."""

    seconds: float
    answer: Any


Watch = Callable[[Timed], None]


def _with_returned(iterates: Iterator[Any]) -> Generator[Any, None, None]:
    """The iterates, and then any answer that a generator returns."""
    returned = yield from iterates  # type: ignore[func-returns-value]
    if returned is not None:
        yield returned


def _follow(given: Iterator[Any], seconds: float, limit: float, watch: Watch) -> tuple[Timed, bool]:
    """The last iterate, or None if there is none, and whether the time ran out."""
    iterates = _with_returned(given)
    deadline = perf_counter() + limit - seconds
    answer = None
    count = 0
    next_watched = 1
    while True:
        began = perf_counter()
        try:
            iterate = next(iterates)
        except StopIteration:
            return Timed(seconds + perf_counter() - began, answer), False
        seconds += perf_counter() - began
        # The solver may go on to overwrite its array.
        answer = iterate if isinstance(iterate, BaseResult) else deepcopy(iterate)
        count += 1
        if count == next_watched:
            began = perf_counter()
            watch(Timed(seconds, answer))
            deadline += perf_counter() - began
            next_watched = ceil(WATCH_GROWTH * count)
        if perf_counter() >= deadline:
            iterates.close()
            return Timed(seconds, answer), True


def run_function(
    solver: Callable[[Any], Any],
    problem: BaseProblem[Any],
    time_limit: float | None = None,
    watch: Watch = lambda _: None,
) -> Timed:
    """Run a caller's solver. If it gives iterates, the limit applies and `watch` is shown some."""
    began = perf_counter()
    answer = solver(problem)
    seconds = perf_counter() - began
    if not isinstance(answer, Iterator):
        return Timed(seconds, answer)
    limit = GENERATOR_SECONDS if time_limit is None else time_limit
    last, is_cut_off = _follow(answer, seconds, limit, watch)
    if is_cut_off and time_limit is None:
        warnings.warn(
            f"A generator was stopped after {limit:g} seconds. Set time_limit to choose when.",
            ConvergenceWarning,
            stacklevel=3,
        )
    return last


class OwnSolver(NamedTuple):
    """One of the library's solvers."""

    backend: str
    method: str
    time_limit: float | None

    def run(self, problem: BaseProblem[Any], max_iter: int | None = None) -> Timed:
        """Solve from scratch."""
        fresh = copy(problem)  # a problem with parameters would start from its last solution
        began = perf_counter()
        answer = fresh.solve_quietly(
            self.backend, self.method, max_iter=max_iter, time_limit=self.time_limit
        )
        return Timed(perf_counter() - began, answer)

    def early_stops(self, problem: BaseProblem[Any], whole: Timed) -> Iterator[Timed]:
        """What a caller gets, and after how long, at a growing `max_iter`.

        Most engines hold no matrix of the problem's until they stop, and a cone solver shows none.
        """
        for max_iter in RERUN_ITERATIONS:
            try:
                cut = self.run(problem, max_iter)
            except SearchError:  # it has found no support yet
                continue
            if cut.answer.status is not Status.MAX_ITER:
                return
            if not whole.answer.status.solved and cut.seconds >= whole.seconds:
                return
            yield cut
