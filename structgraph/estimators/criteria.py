"""Walk along a parameter's grid until cross-validation or the extended BIC has turned."""

from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from structgraph._util import inputs
from structgraph._util.arrays import Array
from structgraph._util.driver import Ending, Monitor, Status, progress_bar
from structgraph._util.errors import InputError, SizeError, UnboundedError
from structgraph._util.parallel import run_chains
from structgraph.api.result import Result
from structgraph.estimators.folds import Fold, make_folds
from structgraph.estimators.paths import Path, describe, tabulate
from structgraph.fitting.fits import Start
from structgraph.preparing.data import Data

if TYPE_CHECKING:
    from structgraph.estimators.base import GraphEstimator

RELAXATIONS = (1.0, 0.5, 0.2, 0.05, 0.01)
TIE = 1e-3  # in log-likelihood per sample
SAME, LIKELY, CLEARLY = 1.0, 2.0, 4.0  # in standard errors
QUICK = 100  # nodes, up to which a few more fits cost little
FRUITLESS = 2  # values past the best


@dataclass(frozen=True)
class Tuner:
    """What one fit's searches share. `endings` gathers how their solves end."""

    estimator: "GraphEstimator"
    data: Data
    limits: Monitor
    progress: bool | str
    endings: list[Ending] = field(default_factory=list)

    @cached_property
    def folds(self) -> list[Fold]:
        """One split for the whole fit, so that a shuffling `cv` judges all values alike."""
        return make_folds(self.estimator, self.data)

    def criterion(self, name: str) -> str:
        """The criterion that chooses a parameter."""
        estimator, data = self.estimator, self.data
        usual = "ebic" if data.table.rows is None else estimator.usual_criterion
        inputs.check_choice(criterion := estimator.criterion or usual, "criterion", ("ebic", "cv"))
        if criterion == "ebic" and data.n_samples is None:
            raise InputError(
                f'{name}="auto" needs n_samples with a precomputed covariance. '
                f"Give n_samples, or a number for {name}."
            )
        return criterion

    def is_late(self) -> bool:
        """Whether the time for searching is over, which then counts as an early stop."""
        if late := self.limits.seconds_left <= 0:
            self.endings.append(Ending(Status.TIME_LIMIT, np.nan))
        return late


class _Outcome(NamedTuple):
    """For each relaxation, the held-out losses of the rows; or the table's row, with the fit."""

    scores: list[Any]
    start: Start | None
    endings: list[Ending]
    memo: dict[Any, Any]


def _try(
    estimator: "GraphEstimator",
    name: str,
    values: dict[str, Any],
    relaxations: tuple[float, ...],
    limits: Monitor,
    task: tuple[Data, Array | None, Array | float, Start | None],
    _: Any = None,
) -> _Outcome:
    """Fit once, and refit with each relaxation. A fit that is refused scores None."""
    (data, test, weights, start), scores, endings = task, list[Any](), list[Ending]()
    try:
        plain = fit = estimator._fit_plain(data, values, limits, start)
        start, endings = plain.as_start(), [*plain.endings]
        for relax in relaxations:
            if relax != 1:
                fit = estimator._relax(plain, {**values, "relax": relax}, limits, fit.as_start())
                endings.append(fit.result._ending)
            if test is None:
                scores.append((describe(fit, name, estimator.ebic_gamma), fit.as_start().result))
            else:
                scores.append(-weights * fit.density.of_rows(test))
    except (UnboundedError, SizeError):
        if test is None and start is None:  # not even the first value has a solution
            raise
    return _Outcome(scores + [None] * (len(relaxations) - len(scores)), start, endings, data.memo)


class _Candidate(NamedTuple):
    """A fit on all the rows, its row of the table, and the losses that judge it."""

    row: dict[str, float]
    result: Result
    losses: Array


class _Verdict(NamedTuple):
    """At one value: the fit with the first relaxation, that with the best, and each one's loss."""

    first: _Candidate
    best: _Candidate
    by_relax: dict[float, float]


class _Walk:
    """Judges one value after another, each fit starting from the last on the same rows."""

    def __init__(self, tuner: Tuner, name: str, limits: Monitor) -> None:
        self.tuner, self.name, self.limits = tuner, name, limits
        self.start: Start | None = None
        self.folds = tuner.folds if tuner.criterion(name) == "cv" else []
        self.starts: list[Start | None] = [None] * len(self.folds)

    def _held_out(self, values: dict[str, Any], relaxations: tuple[float, ...]) -> list[Array]:
        """The held-out loss of every row, for each relaxation."""
        estimator = self.tuner.estimator
        work = partial(_try, estimator, self.name, values, relaxations, self.limits)
        tasks = [(*fold, start) for fold, start in zip(self.folds, self.starts, strict=True)]
        outcomes = run_chains(work, tasks, 1, estimator.n_jobs, False)
        self.starts = [outcome.start for outcome in outcomes]
        for fold, outcome in zip(self.folds, outcomes, strict=True):
            fold.train.memo.update(outcome.memo)
            self.tuner.endings.extend(outcome.endings)
        # A fold with no solution at any value, as when two rare answers coincide, has no say.
        scores = [outcome.scores for outcome in outcomes if outcome.start is not None]
        return [
            np.array([np.inf]) if any(s is None for s in parts) else np.concatenate(parts)
            for parts in zip(*scores or [[None] * len(relaxations)], strict=True)
        ]

    def judge(self, values: dict[str, Any], relaxations: tuple[float, ...]) -> _Verdict | None:
        """Judge one value, unless the problem has no solution there."""
        tuner, data, held_out = self.tuner, self.tuner.data, {}
        if self.folds:
            held_out = dict(zip(relaxations, self._held_out(values, relaxations), strict=True))
            best = min(held_out, key=lambda relax: round(held_out[relax].mean(), 9))
            relaxations = tuple(dict.fromkeys((relaxations[0], best)))
        work = partial(_try, tuner.estimator, self.name, values, relaxations, self.limits)
        (outcome,) = run_chains(work, [(data, None, 1.0, self.start)], 1, 1, False)
        self.start = outcome.start
        tuner.endings.extend(outcome.endings)
        candidates, by_relax = [], {relax: float(part.mean()) for relax, part in held_out.items()}
        for relax, (row, result) in zip(relaxations, filter(None, outcome.scores), strict=False):
            if self.folds:
                row, losses = {**row, "cv_loss": by_relax[relax]}, held_out[relax]
            else:
                by_relax[relax] = row["ebic"]
                losses = np.array([row["ebic"] / (2 * (data.n_samples or 1))])
            candidates.append(_Candidate({**row, "relax": relax}, result, losses))
        if not candidates:
            return None
        return _Verdict(candidates[0], min(candidates, key=lambda c: c.losses.mean()), by_relax)


def excess(losses: Array, other: Array) -> float:
    """By how many standard errors of their difference one fit's losses exceed another's."""
    if losses.shape != other.shape or not np.isfinite(losses).all():
        return np.inf
    difference = losses - other
    return float(difference.mean() / max(difference.std() / np.sqrt(len(difference)), TIE))


def _excess(candidate: _Candidate, other: _Candidate) -> float:
    return excess(candidate.losses, other.losses)


def _lowest(candidates: list[_Candidate]) -> int:
    return int(np.argmin([candidate.losses.mean() for candidate in candidates]))


def _simplest(candidates: list[_Candidate], name: str = "") -> int:
    """The first fit that is within one standard error of the best.

    Weak hidden factors always gain a little, by standing in for edges, so they must gain clearly.
    """
    best, margin = _lowest(candidates), CLEARLY if name == "beta" else SAME
    return next(
        (n for n in range(best) if _excess(candidates[n], candidates[best]) <= margin), best
    )


def _contenders(verdicts: list[_Verdict]) -> list[_Candidate]:
    """The plain fits, unless a relaxed one is likely to be better than all of them.

    Shrinkage also guards against a change of regime, which the folds cannot foresee.
    """
    relaxed, plain = [v.best for v in verdicts], [v.first for v in verdicts]
    return plain if _excess(plain[_lowest(plain)], relaxed[_lowest(relaxed)]) <= LIKELY else relaxed


def _has_turned(name: str, candidates: list[_Candidate], p: int) -> bool:
    """Whether the last values were worse. Near copies make plateaus, which keep the same edges."""
    if name in ("rank", "beta"):
        without = sum(candidate.row.get("rank") == 0 for candidate in candidates)  # these all tie
        return len(candidates) - max(_simplest(candidates, name), without - 1) > FRUITLESS
    position, last = _lowest(candidates), candidates[-1]
    best, fruitless = candidates[position], len(candidates) - 1 - position
    fewer, more = sorted((best.row["n_edges"], last.row["n_edges"]))
    clearly = len(last.losses) > 1 and _excess(last, best) > CLEARLY
    return more >= 1.1 * fewer + p / 4 and (fruitless >= FRUITLESS or clearly)


def _still_worth_trying(verdicts: list[_Verdict], p: int) -> tuple[float, ...]:
    """The plain lasso, and the relaxations next to the last best. It changes slowly with alpha."""
    rows = [verdict.best.row for verdict in verdicts[-2:]]
    if rows[-1]["n_edges"] <= p / 4:
        return RELAXATIONS
    if all(row["relax"] == 1 and row["n_edges"] > p / 4 for row in rows):
        return RELAXATIONS[:1]  # more edges only need more shrinkage
    position = RELAXATIONS.index(rows[-1]["relax"])
    return (1.0, *RELAXATIONS[max(position - 1, 1) : position + 2])


def _paths(name: str, grid: Array, verdicts: list[_Verdict], relaxing: bool) -> dict[str, Path]:
    """Choose among the values that were judged, and keep the evidence."""
    candidates = _contenders(verdicts)
    # A relaxed fit scores alike over a range of penalties, and the strongest has the fewest errors.
    relaxed = candidates[_lowest(candidates)].row["relax"] < 1
    prefers_simple = relaxed or name in ("rank", "beta")
    best = _simplest(candidates, name) if prefers_simple else _lowest(candidates)
    row = candidates[best].row
    table = tabulate(name, {v: c.row for v, c in zip(grid.tolist(), candidates, strict=False)})
    # Nothing lies beyond rank 1, no hidden factor, or an empty graph.
    final = (name == "rank" and best == 0) or row["rank" if name == "beta" else "n_edges"] == 0
    on_edge = best in (0, len(grid) - 1) and not final
    table = table if relaxing else table.drop(columns="relax")
    results = tuple(candidate.result for candidate in candidates)
    paths = {name: Path(name, table, results, grid[best].item(), on_edge)}
    if relaxing:
        column = "cv_loss" if "cv_loss" in row else "ebic"
        losses = {relax: {column: loss} for relax, loss in verdicts[best].by_relax.items()}
        paths["relax"] = Path("relax", tabulate("relax", losses), (), row["relax"])
    return paths


def by_criterion(
    tuner: Tuner, name: str, grid: Array, values: dict[str, Any], limits: Monitor, relaxing: bool
) -> dict[str, Path]:
    """Choose a value from the grid, and with it the relaxation if `relaxing`."""
    criterion, p = tuner.criterion(name), len(tuner.data.nodes)
    walk, verdicts = _Walk(tuner, name, limits), list[_Verdict]()
    options: tuple[float, ...] = (values.get("relax", 1.0),)
    if relaxing:  # without held-out rows, the least shrinkage always scores best
        options = RELAXATIONS if criterion == "cv" or len(grid) == 1 else RELAXATIONS[-1:]
    # A lasso's new edge costs the BIC in full at once, and gains only as the penalty falls. So a
    # rise means nothing until the penalty is down to the covariances that chance can give.
    noise = np.inf
    if criterion == "ebic" and name == "alpha" and grid[0] > grid[-1]:
        noise = 2 * np.sqrt(np.log(p) / (tuner.data.n_samples or 1)) * tuner.data.typical_variance
    with closing(progress_bar(tuner.progress, total=len(grid), desc=name)) as bar:
        for value in grid.tolist():
            verdict = walk.judge({**values, name: value}, options)
            late = tuner.is_late()
            if verdict is None or (late and verdicts):  # late fits were cut short
                break
            verdicts.append(verdict)
            # Near copies can make the score fall again, where the plain lasso catches up.
            is_slow = p > QUICK or "beta" in values
            plain_is_done = is_slow or _has_turned(name, [v.first for v in verdicts], p)
            may_stop = plain_is_done and value <= noise
            if late or (may_stop and _has_turned(name, _contenders(verdicts), p)):
                break
            if relaxing and criterion == "cv":
                options = _still_worth_trying(verdicts, p)
            bar.update()
    if not verdicts:
        raise InputError(f"The problem has no solution at any {name} that was tried.")
    return _paths(name, grid, verdicts, relaxing)
