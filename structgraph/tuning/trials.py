"""Try one set of values on one set of rows: fit once, and refit with each relaxation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeAlias, TypeVar

from structgraph._util.driver import Ending, Monitor
from structgraph._util.errors import InfeasibleError, InputError, SizeError, UnboundedError
from structgraph.fitting.density import IndefiniteError
from structgraph.fitting.fits import Start
from structgraph.preparing.memo import Memo
from structgraph.tuning.learner import Fitted, Learner, Values

Score = TypeVar("Score")
Refusal: TypeAlias = InputError | InfeasibleError


@dataclass
class Trial(Generic[Score]):
    """What a trial leaves, which is small enough for a worker to send back.

    `scores` has each relaxation up to the first that met a `refusal` or the deadline. `start` is
    the last plain fit on these rows, and is None only if no value has had a solution yet.
    """

    start: Start | None
    memos: list[Memo]
    scores: dict[float, Score] = field(default_factory=dict)
    endings: list[Ending] = field(default_factory=list)
    refusal: Refusal | None = None


def run_trial(
    learner: Learner,
    values: Values,
    relaxations: Sequence[float],
    limits: Monitor,
    start: Start | None,
    score: Callable[[Fitted], Score],
) -> Trial[Score]:
    """Fit and score. A value may leave no solution, or none that can be used; that is no error."""
    trial = Trial[Score](start, [data.memo for data in learner.groups])
    try:
        fits = learner.relaxed_fits(values, relaxations, limits, start)
        plain = next(fits)
        trial.start = plain.as_start()
        trial.endings.extend(plain.endings)
        for relax, fit in zip(relaxations, fits, strict=True):
            if fit is not plain:
                trial.endings.append(fit.endings[-1])
            trial.scores[relax] = score(fit)
            if limits.seconds_left <= 0:  # even a solve that stops at once costs its setting up
                break
    except (UnboundedError, InfeasibleError, SizeError, IndefiniteError) as error:
        trial.refusal = error
    return trial
