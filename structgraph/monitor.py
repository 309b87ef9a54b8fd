"""Tolerances, limits, history and progress: what every iteration reports to."""

import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from structgraph.inputs import check_choice, check_count, check_number

PROGRESS_DELAY = 2.0  # seconds before an automatic bar appears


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
            Status.MAX_ITER: "Raise max_iter, or pass this result as start to go on.",
            Status.TIME_LIMIT: "Raise time_limit, or pass this result as start to go on.",
            Status.STALLED: "The data may be too ill-conditioned for this tol: standardise it, "
            "drop near copies, add a penalty, or raise tol.",
        }.get(self, "")


class _NoBar:
    """Stands in for a bar that is not shown."""

    def update(self, count: int = 1) -> None: ...
    def set_postfix_str(self, text: str, refresh: bool) -> None: ...
    def close(self) -> None: ...


def progress_bar(progress: bool | str, **options: Any) -> Any:
    """Open a tqdm bar, if one is wanted. "auto" needs a terminal or a notebook, and waits."""
    check_choice(progress, "progress", ("auto", True, False))
    interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (interactive if progress == "auto" else progress):
        return _NoBar()
    from tqdm.auto import tqdm

    return tqdm(delay=PROGRESS_DELAY if progress == "auto" else 0, leave=False, **options)


@dataclass
class Monitor:
    """The limits and the record of one loop."""

    tol: float
    max_iter: int | None = None
    deadline: float = float("inf")
    bar: Any = None
    history: list[tuple[float, float]] = field(default_factory=list)

    @classmethod
    def checked(cls, tol: float, max_iter: int | None, time_limit: float | None) -> "Monitor":
        """Check a caller's limits, and start the clock."""
        check_number(tol, "tol", strict=True)
        if max_iter is not None:
            check_count(max_iter, "max_iter")
        if time_limit is None:
            return cls(tol, max_iter)
        check_number(time_limit, "time_limit")
        return cls(
            tol, max_iter, time.time() + time_limit
        )  # workers on other hosts share this clock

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
        self.history.append((objective, residual))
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

    def verdict(self, residual: float, default_max_iter: int) -> Status | None:
        """The reason to stop at this residual, if any."""
        return Status.OPTIMAL if residual <= self.tol else self.limit(default_max_iter)
