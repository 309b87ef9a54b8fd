"""What the turns of one search share: the model, its folds, the time and the record of solves."""

from typing import NamedTuple

import numpy as np

from structgraph._util.driver import Ending, Monitor, Status
from structgraph._util.errors import InputError
from structgraph._util.inputs import check_number
from structgraph.tuning.learner import Fold, Learner, Values


class SearchSettings(NamedTuple):
    """An estimator's settings of the same names. The `criterion` judges a walk along a grid."""

    criterion: str
    ebic_gamma: float
    n_jobs: int | None
    progress: bool | str


class Tuner:
    """The state of one search. `endings` gathers how its solves end."""

    def __init__(self, learner: Learner, settings: SearchSettings, limits: Monitor) -> None:
        check_number(settings.ebic_gamma, "ebic_gamma")
        self.learner = learner
        self.settings = settings
        self.limits = limits
        self.endings: list[Ending] = []
        self._folds: list[Fold] = []

    def rough_limits(self) -> Monitor:
        """The limits of a fit that is only to be judged."""
        return self.limits.inner(max(self.limits.tol, self.learner.search_tol))

    def folds(self, values: Values) -> list[Fold]:
        """One split for the whole search, so that a shuffling `cv` judges all values alike."""
        if not self._folds:
            for fold in self.learner.folds(values, self.rough_limits()):
                self._folds.append(fold)
                if self.is_late():
                    break
        if not self._folds:
            raise InputError("Cannot cross-validate: in every fold, fewer than 2 columns vary.")
        return self._folds

    def is_late(self) -> bool:
        """Whether the time for searching is over, which then counts as an early stop."""
        if self.limits.seconds_left > 0:
            return False
        self.endings.append(Ending(Status.TIME_LIMIT, np.nan))
        return True
