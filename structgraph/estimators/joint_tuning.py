"""Cross-validate the coupling's strength, and with it a lasso's penalty and the relaxation."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from structgraph._util.arrays import Array
from structgraph._util.driver import Ending, Monitor, Status, progress_bar
from structgraph._util.errors import InputError, UnboundedError
from structgraph._util.parallel import run_chains
from structgraph.api.joint_result import JointResult
from structgraph.estimators.base import GraphEstimator
from structgraph.estimators.coupled import Groups
from structgraph.estimators.criteria import SAME, TIE, excess
from structgraph.estimators.folds import splits_of
from structgraph.modeling.couplings import Coupling
from structgraph.preparing.data import Data
from structgraph.preparing.table import TooFewColumnsError, partial_table

STEP, FURTHEST = 1.45, 10  # the grid's ratio, and its steps either way from the start
RELAXATIONS = (1.0, 0.3, 0.03)


class _Fold(NamedTuple):
    train: Groups
    tests: list[Array]


def _folds(
    estimator: GraphEstimator, data: Sequence[Data], values: dict[str, Any], limits: Monitor
) -> list[_Fold]:
    """Split every group alike. A column that is constant in one group's fold is left out of all."""
    folds, columns = [], data[0].table.columns
    rows = [own.table.widened() for own in data]
    for splits in zip(*(splits_of(estimator, own) for own in rows), strict=False):
        trains = [own[train] for own, (train, _) in zip(rows, splits, strict=True)]
        with suppress(TooFewColumnsError, UnboundedError):
            drops = estimator.nu is not None
            kept = np.all(
                [partial_table(own, columns, estimator.missing, drops).kept for own in trains], 0
            )
            parts = [
                estimator._prepare(np.where(kept, own, np.nan), columns, partial=True)
                for own in trains
            ]
            tests = [own[test][:, kept] for own, (_, test) in zip(rows, splits, strict=True)]
            pairs = zip(parts, tests, strict=True)
            tests = [part.table.recoding(own[~np.isnan(own).all(axis=1)]) for part, own in pairs]
            folds.append(_Fold(Groups.of(estimator, parts, values, limits), tests))
    if not folds:
        raise InputError("Cannot cross-validate: in every fold, fewer than 2 columns vary.")
    return folds


def _parameters(found: JointResult) -> int:
    """The number of distinct entries off the diagonal, where those that are tied count once."""
    space = found._model.space
    entries = space.table(space.split(found._solution.x))
    return int(((np.diff(entries, prepend=0.0) != 0) & (entries != 0)).sum())


def _score(
    values: dict[str, Any], coupling: Coupling, relaxations: Sequence[float], limits: Monitor,
    task: tuple[_Fold, JointResult | None], _: Any,
) -> tuple[list[tuple[Array, int, Ending]], JointResult | None]:  # fmt: skip
    """For each relaxation that has a solution, the held-out losses and the number of parameters."""
    (groups, tests), start = task
    scores = []
    with suppress(UnboundedError):
        plain, start = groups.fit(values, coupling, limits, start)
        for relax in relaxations:
            joint, found = plain, start
            if relax != 1:
                own = values | {"relax": relax} if values.get("relax") == "auto" else values
                joint, found = groups.relaxed(plain, start, own, relax, limits)
            pairs = zip(groups.fits(joint, found), tests, strict=True)
            losses = np.concatenate([-fit.density.of_rows(test) for fit, test in pairs])
            scores.append((losses, _parameters(found), found[0]._ending))
    return scores, start


@dataclass
class JointSearch:
    """Descends the held-out loss on a geometric grid, from the penalties that noise calls for.

    `start` holds that value of each parameter to choose, and `values` all the others.
    """

    estimator: GraphEstimator
    kind: type[Coupling]
    values: dict[str, Any]
    start: dict[str, float]
    relaxations: Sequence[float]
    limits: Monitor
    endings: list[Ending] = field(default_factory=list)
    rows: list[dict[str, float]] = field(default_factory=list)
    losses: list[Array] = field(default_factory=list)

    def _judge(self, steps: tuple[int, ...], folds: list[_Fold], starts: list[Any]) -> float:
        point = {
            name: value * STEP**n
            for (name, value), n in zip(self.start.items(), steps, strict=True)
        }
        values = self.values | point
        work = partial(_score, values, self.kind(values["coupling"]), self.relaxations, self.limits)
        outcomes = run_chains(
            work, list(zip(folds, starts, strict=True)), 1, self.estimator.n_jobs, False
        )
        starts[:], best = [start for _, start in outcomes], np.inf
        for relax, *scores in zip(self.relaxations, *(own for own, _ in outcomes), strict=False):
            losses, counts, endings = zip(*scores, strict=True)
            self.losses.append(np.concatenate(losses))
            self.endings += endings
            loss = float(self.losses[-1].mean())
            self.rows.append(
                point | {"relax": relax, "n_parameters": np.mean(counts), "cv_loss": loss}
            )
            best = min(best, loss)
        return best

    def run(
        self, data: Sequence[Data], progress: bool | str
    ) -> tuple[dict[str, float], pd.DataFrame]:
        """The chosen row, and the table of all that were judged."""
        folds = _folds(self.estimator, data, self.values | self.start, self.limits)
        starts, here = [None] * len(folds), (0,) * len(self.start)
        moves = [m for m in product((1, 0, -1), repeat=len(here)) if any(m)]
        moves += [tuple(2 * row) for sign in (1, -1) for row in sign * np.eye(len(here), dtype=int)]
        known = {here: self._judge(here, folds, starts)}
        with closing(progress_bar(progress, desc="beta")) as bar:
            while moves:
                for position, move in enumerate(moves):
                    there = tuple(int(n) for n in np.add(here, move))
                    if self.limits.seconds_left <= 0:
                        self.endings.append(Ending(Status.TIME_LIMIT, np.nan))
                        return self._chosen()
                    if there not in known and max(map(abs, there)) <= FURTHEST:
                        known[there] = self._judge(there, folds, starts)
                        bar.update()
                    if known.get(there, np.inf) < known[here] - TIE:
                        here = there
                        moves.insert(0, moves.pop(position))  # the same way may lead further
                        break
                else:
                    break
        # A stronger coupling may be as good, and is simpler.
        while "coupling" in self.start and self.kind.is_fused and here[-1] < FURTHEST:
            here = (*here[:-1], here[-1] + 1)
            if here not in known and self.limits.seconds_left > 0:
                known[here] = self._judge(here, folds, starts)
                best = min(self.losses, key=np.mean)
                if all(excess(own, best) > SAME for own in self.losses[-len(self.relaxations) :]):
                    break
        return self._chosen()

    def _chosen(self) -> tuple[dict[str, float], pd.DataFrame]:
        """A relaxed fit scores alike over a range of penalties, and the simplest errs least."""
        if not self.rows:
            raise InputError("The problem has no solution at any penalty that was tried.")
        table = pd.DataFrame(self.rows)
        best = int(table.cv_loss.argmin())
        if table.relax[best] < 1 or self.kind.is_fused:
            near = [excess(losses, self.losses[best]) <= SAME for losses in self.losses]
            best = int(table[near].sort_values(["n_parameters", "cv_loss"]).index[0])
        return self.rows[best], table.rename(
            columns={"coupling": "beta", "beta": "estimator__beta"}
        )
