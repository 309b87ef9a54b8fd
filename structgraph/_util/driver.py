"""The driver of every iteration: it owns the limits, the history and the progress bar."""

import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from enum import StrEnum
from math import inf, nan
from typing import NamedTuple, Protocol

from structgraph._util.inputs import check_choice, check_count, check_number

PROGRESS_DELAY = 2.0  # seconds before an automatic bar appears
GAIN = 0.9  # of the best residual; a smaller fall may be a crawl or noise, so it does not count


class Status(StrEnum):
    """How a solve ended. Each member equals its lower-case name."""

    OPTIMAL = "optimal"
    """The problem is convex and the residual met the tolerance."""
    CONVERGED = "converged"
    """The problem is not convex and the result is stationary."""
    MAX_ITER = "max_iter"
    TIME_LIMIT = "time_limit"
    STALLED = "stalled"
    """The solver could not lower the residual further, usually because of rounding."""

    @property
    def solved(self) -> bool:
        """Whether the tolerance was met."""
        return self in (Status.OPTIMAL, Status.CONVERGED)

    @property
    def advice(self) -> str:
        """What to try after an early stop."""
        return {
            Status.MAX_ITER: "Raise max_iter.",
            Status.TIME_LIMIT: "Raise time_limit.",
            Status.STALLED: "The data may be too ill-conditioned for this tol: standardise it, "
            "drop near copies, add a penalty, or raise tol.",
        }.get(self, "")


class Bar(Protocol):
    """What is used of a tqdm bar."""

    def update(self, count: int = 1, /) -> object: ...
    def set_postfix_str(self, text: str, /, refresh: bool) -> None: ...
    def close(self) -> None: ...


class _NoBar:
    """Stands in for a bar that is not shown."""

    def update(self, count: int = 1) -> None: ...
    def set_postfix_str(self, text: str, refresh: bool) -> None: ...
    def close(self) -> None: ...


def progress_bar(progress: bool | str, **options: object) -> Bar:
    """Open a tqdm bar, if one is wanted. "auto" needs a terminal or a notebook, and waits."""
    check_choice(progress, "progress", ("auto", True, False))
    interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    is_automatic = progress == "auto"
    if not progress or (is_automatic and not interactive):
        return _NoBar()
    from tqdm.auto import tqdm

    bar: Bar = tqdm(delay=PROGRESS_DELAY if is_automatic else 0, leave=False, **options)
    return bar


class Progress(NamedTuple):
    """What an iteration reports.

    A starting point is no iteration, so it is not `counted`. An iteration may be `improving` the
    objective although its residual does not fall.
    """

    residual: float
    objective: float = nan
    counted: bool = True
    improving: bool = False


class Ending(NamedTuple):
    """How a loop ended."""

    status: Status
    residual: float


@dataclass
class Monitor:
    """The limits of one loop, and its objective, residual and time at each iteration."""

    tol: float
    max_iter: int | None = None
    deadline: float = float("inf")
    bar: Bar | None = None
    history: list[tuple[float, float, float]] = field(default_factory=list)

    @classmethod
    def checked(cls, tol: float, max_iter: int | None, time_limit: float | None) -> "Monitor":
        """Check a caller's limits, and start the clock."""
        check_number(tol, "tol", strict=True)
        if max_iter is not None:
            check_count(max_iter, "max_iter")
        if time_limit is None:
            return cls(tol, max_iter)
        check_number(time_limit, "time_limit")
        deadline = time.time() + time_limit  # workers on other hosts share this clock
        return cls(tol, max_iter, deadline)

    @contextmanager
    def showing(self, progress: bool | str) -> Iterator[None]:
        """Show the iterations on a bar for a while."""
        with closing(progress_bar(progress, desc="structgraph")) as self.bar:
            yield

    def inner(self, tol: float, max_iter: int | None = None) -> "Monitor":
        """A monitor for a loop within this one, with the same deadline."""
        return Monitor(tol, max_iter, self.deadline)

    def record(self, objective: float, residual: float) -> None:
        """Count one iteration."""
        self.history.append((objective, residual, time.perf_counter()))
        if self.bar is not None:
            self.bar.set_postfix_str(f"residual {residual:.1e}", refresh=False)
            self.bar.update()

    @property
    def seconds_left(self) -> float:
        """Time to the deadline."""
        return self.deadline - time.time()

    def limit(self, default_max_iter: int = sys.maxsize) -> Status | None:
        """The limit that has been reached, if any."""
        if self.seconds_left <= 0:
            return Status.TIME_LIMIT
        if len(self.history) >= (self.max_iter or default_max_iter):
            return Status.MAX_ITER
        return None

    def run(self, iterations: Iterator[Progress], max_iter: int, patience: float = inf) -> Ending:
        """Take iterations until one meets the tolerance or a limit is reached.

        `max_iter` applies unless the caller has set one. The loop has stalled if the iterations run
        out, or if more than `patience` of them in a row gain nothing. Control comes back here
        between any two, so Ctrl-C is noticed within one.
        """
        residual = inf
        best = inf
        idle = 0
        for residual, objective, counted, improving in iterations:
            if counted:
                self.record(objective, residual)
            if residual <= self.tol:
                return Ending(Status.OPTIMAL, residual)
            status = self.limit(max_iter)
            if status is not None:
                return Ending(status, residual)
            idle += 1
            if improving or residual < GAIN * best:
                best = min(best, residual)
                idle = 0
            if idle > patience:
                break
        return Ending(Status.STALLED, residual)
