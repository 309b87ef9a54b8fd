"""The course of every `fit`: forget the last, start the clock, read, choose, and fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, Protocol, TypeVar

from sklearn.base import BaseEstimator

from structgraph._util.driver import Ending, Monitor, Status
from structgraph._util.threads import threads_for
from structgraph.fitting.fits import Start
from structgraph.tuning.learner import Fitted, Learner, Values
from structgraph.tuning.paths import Path
from structgraph.tuning.search import Selection

SEARCH_SHARE = 0.7  # of a time limit; the rest is kept for the fit itself

FitKind = TypeVar("FitKind", bound=Fitted, covariant=True)


class Tunable(Learner, Protocol[FitKind]):
    """A learner that knows its own parameters."""

    def choose(self, limits: Monitor, progress: bool | str) -> Selection:
        """Search for the values that are left to the data."""

    def fit(self, values: Values, limits: Monitor, start: Start | None = None) -> FitKind:
        """The fit that the estimator gives at these values."""


class Controls(NamedTuple):
    """An estimator's settings of the same names."""

    tol: float
    max_iter: int | None
    time_limit: float | None
    progress: bool | str

    def start_clock(self) -> Monitor:
        """Check the limits, and count the time from now."""
        return Monitor.checked(self.tol, self.max_iter, self.time_limit)


@dataclass(frozen=True)
class Outcome(Generic[FitKind]):
    """The final fit, its values, the evidence for them, and how every solve on the way ended."""

    fit: FitKind
    values: Values
    paths: dict[str, Path]
    endings: list[Ending]


class TunedEstimator(BaseEstimator):
    """An estimator, of one graph or of several, that may leave parameters to the data."""

    def _controls(self) -> Controls:
        raise NotImplementedError

    def _tune_and_fit(
        self,
        read: Callable[[float], Tunable[FitKind]],
        start: Start | None = None,
        *,
        show_progress: bool = True,
    ) -> Outcome[FitKind]:
        """Fit the learner that `read` gives by a deadline, and leave the estimator unfitted.

        The caller warns of the outcome and keeps it, so that many fits can share one warning.
        """
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        controls = self._controls()
        progress = controls.progress if show_progress else False
        limits = controls.start_clock()
        reserve = (1 - SEARCH_SHARE) * (controls.time_limit or 0.0)
        search_limits = replace(limits, deadline=limits.deadline - reserve)

        learner = read(search_limits.deadline)
        with threads_for(len(learner.groups[0].nodes)):
            values, paths, endings = learner.choose(search_limits, progress)
            if any(ending.status is Status.TIME_LIMIT for ending in endings):
                start = _winning_fit(paths) or start  # there may be no time to repeat it
            with limits.showing(progress):
                fit = learner.fit(values, limits, start)
        return Outcome(fit, values, paths, [*endings, *fit.endings])


def _winning_fit(paths: dict[str, Path]) -> Start | None:
    """The fit at the chosen value, in the last path that has fits."""
    for path in reversed(paths.values()):
        if path.results:
            position = path.table.index.get_loc(path.chosen)
            return Start(path.results[position], required=True)
    return None
