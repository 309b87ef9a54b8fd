"""The two criteria that judge a value on a grid: cross-validation and the extended BIC.

Each gives a verdict on one value after another. A verdict comes with fits on all the rows, which
describe the value in `selection_`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from structgraph._util.errors import InputError
from structgraph._util.inputs import check_choice
from structgraph._util.threads import single_threaded
from structgraph.api.result import Result
from structgraph.fitting.fits import Start
from structgraph.tuning.candidates import GridCandidate, Losses, lowest
from structgraph.tuning.cross_validation import CrossValidation
from structgraph.tuning.learner import Fitted, Values
from structgraph.tuning.parameters import Parameter
from structgraph.tuning.paths import Summary, summarise
from structgraph.tuning.trials import Refusal, run_trial
from structgraph.tuning.tuner import Tuner

DIGITS = 9  # of a loss; relaxations that differ only past these gave the same fit


class Verdict(NamedTuple):
    """At one value: the best fit, and the score of each relaxation."""

    best: GridCandidate
    scores: dict[float, float]


class _FullFit(NamedTuple):
    """What is kept of a fit on all the rows."""

    summary: Summary
    result: Result


class Criterion(ABC):
    """Judges the values of one parameter. Each fit starts from the last on the same rows.

    `refusal` is the last reason why all the rows had no fit.
    """

    column: ClassVar[str]  # of its scores, in a path's table
    has_held_out_rows: ClassVar[bool]

    def __init__(self, tuner: Tuner, parameter: Parameter) -> None:
        self.tuner = tuner
        self.parameter = parameter
        self.start: Start | None = None
        self.refusal: Refusal | None = None

    @abstractmethod
    def judge(self, values: Values, relaxations: Sequence[float]) -> Verdict | None:
        """The verdict on these values, or None if there is no solution, or no time for it."""

    def _describe(self, fitted: Fitted) -> _FullFit:
        (fit,) = fitted.members
        (data,) = self.tuner.learner.groups
        n_free = self.parameter.count_free(fit)
        summary = summarise(fit, data, n_free, self.tuner.settings.ebic_gamma)
        return _FullFit(summary, fit.compact_result())

    def _fit_all_rows(self, values: Values, relaxations: Sequence[float]) -> dict[float, _FullFit]:
        learner = self.tuner.learner
        limits = self.tuner.rough_limits()
        with single_threaded():  # as in the folds, so that rounding does not depend on the cores
            trial = run_trial(learner, values, relaxations, limits, self.start, self._describe)
        self.refusal = trial.refusal or self.refusal
        self.start = trial.start
        self.tuner.endings.extend(trial.endings)
        return trial.scores

    def _verdict(
        self,
        values: Values,
        fits: dict[float, _FullFit],
        losses: dict[float, Losses],
        scores: dict[float, float],
    ) -> Verdict | None:
        value = values[self.parameter.name]
        candidates = []
        for relax, (summary, result) in fits.items():
            n_charged = self.parameter.count_charged(summary) if self.has_held_out_rows else 0
            candidates.append(
                GridCandidate(relax, losses[relax], n_charged, value, summary, result)
            )
        if not candidates:
            return None
        return Verdict(candidates[lowest(candidates)], scores)


class HeldOutLoss(Criterion):
    """The mean negative log density of the rows, each under the fit that did not have it."""

    column = "cv_loss"
    has_held_out_rows = True

    def __init__(self, tuner: Tuner, parameter: Parameter, values: Values) -> None:
        super().__init__(tuner, parameter)
        self.cross_validation = CrossValidation(tuner, values, simplest_first=parameter.is_ordered)

    def judge(self, values: Values, relaxations: Sequence[float]) -> Verdict | None:
        held_out = self.cross_validation.scores(values, relaxations)
        unsolved = Losses(np.array([np.inf]), 1.0)
        losses = {
            relax: held_out[relax].losses if relax in held_out else unsolved
            for relax in relaxations
        }
        scores = {relax: float(losses[relax].values.mean()) for relax in relaxations}

        if self.start is not None and self.tuner.is_late():
            return None
        first = relaxations[0]
        best = min(relaxations, key=lambda relax: round(scores[relax], DIGITS))
        (data,) = self.tuner.learner.groups
        if best == first or data.Z is None:
            # If the best has no solution on all the rows, the first stands in.
            fits = self._fit_all_rows(values, list(dict.fromkeys([first, best])))
        else:  # complete rows have a solution at any relaxation, which only keeps the plain edges
            fits = self._fit_all_rows(values, [first])
            if fits:
                fits[best] = fits[first]
        return self._verdict(values, fits, losses, scores)


class ExtendedBic(Criterion):
    """The fit's own likelihood, with a charge for each free parameter."""

    column = "ebic"
    has_held_out_rows = False

    def __init__(self, tuner: Tuner, parameter: Parameter) -> None:
        super().__init__(tuner, parameter)
        (data,) = tuner.learner.groups
        if data.n_samples is None:
            raise InputError(
                f"Choosing {parameter.name} needs n_samples with a precomputed covariance. "
                f"Give n_samples, or a number for {parameter.name}."
            )
        self.n_samples = data.n_samples

    def judge(self, values: Values, relaxations: Sequence[float]) -> Verdict | None:
        fits = self._fit_all_rows(values, relaxations)
        scores = {relax: fit.summary.row()[self.column] for relax, fit in fits.items()}
        # Over 2 n it is in the unit of a held-out loss, so the same margins apply.
        losses = {
            relax: Losses(np.array([ebic / (2 * self.n_samples)]), self.n_samples)
            for relax, ebic in scores.items()
        }
        return self._verdict(values, fits, losses, scores)


def criterion_for(tuner: Tuner, parameter: Parameter, values: Values) -> Criterion:
    """The criterion that the search's settings name."""
    check_choice(tuner.settings.criterion, "criterion", ("ebic", "cv"))
    if tuner.settings.criterion == "cv":
        return HeldOutLoss(tuner, parameter, values)
    return ExtendedBic(tuner, parameter)
