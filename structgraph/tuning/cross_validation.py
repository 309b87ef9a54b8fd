"""The loss of every row, under the fit to the folds that it is not in."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor
from structgraph._util.inputs import MAX_NODES
from structgraph._util.parallel import run_chains
from structgraph._util.wild_values import wild_beside
from structgraph.fitting.fits import Start
from structgraph.preparing.copied_columns import determined_nodes
from structgraph.preparing.data import Data
from structgraph.preparing.folds import HeldOut
from structgraph.tuning.candidates import Losses
from structgraph.tuning.learner import Fitted, Fold, Values
from structgraph.tuning.trials import Refusal, Trial, run_trial
from structgraph.tuning.tuner import Tuner


class HeldOutScore(NamedTuple):
    """Each held-out row's negative log density, and the mean size of the fits that gave them."""

    losses: Losses
    n_distinct_entries: float


class _Task(NamedTuple):
    position: int
    fold: Fold
    start: Start | None


def _joined(parts: Sequence[Losses]) -> Losses:
    values = np.concatenate([part.values for part in parts])
    return Losses(values, sum(part.n_samples for part in parts))


def _scored_rows(rows: Array, fitted: Data, whole: Data) -> Array:
    """Held-out rows in the codes of those that are fitted, less what would decide a score alone."""
    assert fitted.table.rows is not None
    rows = fitted.table.recoding(rows)
    is_unscored = wild_beside(rows, fitted.table.rows)
    is_unscored[:, determined_nodes(fitted, whole)] = True
    if len(fitted.nodes) > MAX_NODES:  # where a row with gaps has no density
        return np.where(is_unscored, fitted.location, rows)
    return np.where(is_unscored, np.nan, rows)


def _as_scored(fold: Fold, groups: Sequence[Data]) -> Fold:
    held_out = []
    for fitted, part, whole in zip(fold.learner.groups, fold.held_out, groups, strict=True):
        held_out.append(part._replace(rows=_scored_rows(part.rows, fitted, whole)))
    return fold._replace(held_out=held_out)


def _score(held_out: Sequence[HeldOut], fitted: Fitted) -> HeldOutScore:
    losses = []
    for fit, (rows, weights, n_samples) in zip(fitted.members, held_out, strict=True):
        losses.append(Losses(-weights * fit.density.of_rows(rows), n_samples))
    return HeldOutScore(_joined(losses), fitted.n_distinct_entries)


def _try_fold(
    values: Values, relaxations: Sequence[float], limits: Monitor, task: _Task, _: object
) -> Trial[HeldOutScore] | None:
    """Once the time is over, the first fold stands for all."""
    if task.position > 0 and limits.seconds_left <= 0:
        return None
    score = partial(_score, task.fold.held_out)
    return run_trial(task.fold.learner, values, relaxations, limits, task.start, score)


def _pooled(scores: list[HeldOutScore]) -> HeldOutScore:
    losses = _joined([score.losses for score in scores])
    return HeldOutScore(losses, float(np.mean([score.n_distinct_entries for score in scores])))


class CrossValidation:
    """Scores one set of values after another. Each fold starts from its own last fit.

    If the values come `simplest_first`, a fold that has had no solution so far will have none at
    all, as when two rare answers coincide. It then has no say. In any other order a stronger
    penalty may yet solve it, so every fold counts.

    `refusal` is the last reason that a fold gave for having no fit.
    """

    def __init__(self, tuner: Tuner, values: Values, *, simplest_first: bool) -> None:
        self.tuner = tuner
        self.simplest_first = simplest_first
        self.tasks = [
            _Task(position, _as_scored(fold, tuner.learner.groups), None)
            for position, fold in enumerate(tuner.folds(values))
        ]
        self.refusal: Refusal | None = None

    def _run(self, values: Values, relaxations: Sequence[float]) -> list[Trial[HeldOutScore]]:
        work = partial(_try_fold, values, relaxations, self.tuner.rough_limits())
        outputs = run_chains(work, self.tasks, 1, self.tuner.settings.n_jobs, progress=False)
        trials = []
        for task, trial in zip(self.tasks, outputs, strict=True):
            if trial is None:
                continue
            self.tasks[task.position] = task._replace(start=trial.start)
            for data, memo in zip(task.fold.learner.groups, trial.memos, strict=True):
                data.memo.update(memo)  # a worker had only a copy of the data
            self.tuner.endings.extend(trial.endings)
            self.refusal = trial.refusal or self.refusal
            trials.append(trial)
        return trials

    def scores(self, values: Values, relaxations: Sequence[float]) -> dict[float, HeldOutScore]:
        """The score of each relaxation for which the folds have a solution."""
        trials = self._run(values, relaxations)
        if self.simplest_first:
            trials = [trial for trial in trials if trial.start is not None]
        return {
            relax: _pooled([trial.scores[relax] for trial in trials])
            for relax in relaxations
            if trials and all(relax in trial.scores for trial in trials)
        }
