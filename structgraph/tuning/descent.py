"""Descend the held-out loss from the likely values of several penalties at once.

Penalties that can stand in for each other leave a slanting valley, which a walk along one at a
time would not follow.
"""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import permutations
from typing import TypeAlias

import numpy as np
import pandas as pd

from structgraph._util.driver import progress_bar
from structgraph.tuning.candidates import SAME, TIE, Candidate, first_within, lowest
from structgraph.tuning.cross_validation import CrossValidation
from structgraph.tuning.learner import Values
from structgraph.tuning.parameters import Ladder, Relaxation
from structgraph.tuning.paths import Path
from structgraph.tuning.tuner import Tuner

RUNG = 1.45  # the ratio of neighbouring values, so that two rungs about double a penalty
FURTHEST = 10  # rungs either way, which is a factor of 40

Point: TypeAlias = tuple[int, ...]  # for each ladder, the rungs above its likely value


@dataclass(frozen=True, eq=False)
class _PointCandidate(Candidate):
    penalties: dict[str, float]


def _moves(n_ladders: int) -> list[Point]:
    """One rung along each ladder, and then up one ladder and down another."""
    moves = [_along(axis, rungs, n_ladders) for rungs in (1, -1) for axis in range(n_ladders)]
    for up, down in permutations(range(n_ladders), 2):
        moves.append(_moved(_along(up, 1, n_ladders), _along(down, -1, n_ladders)))
    return moves


def _along(axis: int, rungs: int, n_ladders: int) -> Point:
    return tuple(rungs if other == axis else 0 for other in range(n_ladders))


def _moved(point: Point, move: Point) -> Point:
    return tuple(rung + change for rung, change in zip(point, move, strict=True))


class _Descent:
    """The candidates at each point that has been judged, and the point that the search is at.

    The best relaxation changes slowly, so other points are judged only with the one that is best
    `here`, and with the first, which is usually the plain fit that they need anyway.
    """

    def __init__(
        self, tuner: Tuner, ladders: Sequence[Ladder], relaxation: Relaxation, values: Values
    ) -> None:
        self.tuner = tuner
        self.ladders = ladders
        self.relaxations = relaxation.to_try()
        self.values = values
        self.cross_validation = CrossValidation(tuner, values, simplest_first=False)
        self.judged: dict[Point, list[_PointCandidate]] = {}
        self.tried: dict[Point, set[float]] = {}
        self.here: Point = (0,) * len(ladders)
        self.bar = progress_bar(tuner.settings.progress, desc="penalties")

    @property
    def candidates(self) -> list[_PointCandidate]:
        """In the order in which they were judged."""
        return [candidate for at_point in self.judged.values() for candidate in at_point]

    def _judge(self, point: Point, relaxations: Sequence[float]) -> None:
        tried = self.tried.setdefault(point, set())
        untried = [relax for relax in relaxations if relax not in tried]
        if not untried:
            return
        tried.update(untried)
        penalties = {
            ladder.name: ladder.likely * RUNG**rung
            for ladder, rung in zip(self.ladders, point, strict=True)
        }
        scores = self.cross_validation.scores(self.values | penalties, untried)
        self.judged.setdefault(point, []).extend(
            _PointCandidate(relax, score.losses, score.n_distinct_entries, penalties)
            for relax, score in scores.items()
        )
        self.bar.update()

    def _likely_relaxations(self) -> list[float]:
        candidates = self.judged[self.here]
        best = candidates[lowest(candidates)].relax if candidates else None
        return [relax for relax in self.relaxations if relax in (self.relaxations[0], best)]

    def _score_at(self, point: Point) -> float:
        if any(abs(rung) > FURTHEST for rung in point):
            return np.inf
        self._judge(point, self._likely_relaxations())
        return min((candidate.score for candidate in self.judged[point]), default=np.inf)

    def _better_move(self, moves: list[Point]) -> Point | None:
        """The first move that lowers the score. One that changes nothing is taken twice."""
        self._judge(self.here, self.relaxations)
        score = self._score_at(self.here)
        if score == np.inf:  # only stronger penalties can give it a solution
            can_rise = self.ladders and max(self.here) < FURTHEST and not self.tuner.is_late()
            return (1,) * len(self.ladders) if can_rise else None
        for move in moves:
            for step in move, _moved(move, move):
                if self.tuner.is_late():
                    return None
                other = self._score_at(_moved(self.here, step))
                if other < score - TIE:
                    return step
                if other > score + TIE:
                    break
        return None

    def descend(self) -> None:
        """Take the first move that lowers the score, until none does."""
        moves = _moves(len(self.ladders))
        while (move := self._better_move(moves)) is not None:
            self.here = _moved(self.here, move)
            moves.sort(key=lambda other: -np.dot(other, move))  # the same way may lead further

    def climb(self, axis: int) -> None:
        """Strengthen one penalty for as long as that simplifies, and scores about as well."""
        while self.here[axis] < FURTHEST and self.tuner.limits.seconds_left > 0:
            size = self._size_at(self.here)
            self.here = _moved(self.here, _along(axis, 1, len(self.ladders)))
            self._judge(self.here, self.relaxations)
            is_near_best = any(map(self._is_near_best, self.judged[self.here]))
            if not is_near_best or self._size_at(self.here) >= size:
                return

    def _size_at(self, point: Point) -> float:
        return min((candidate.n_charged for candidate in self.judged[point]), default=np.inf)

    def _is_near_best(self, candidate: Candidate) -> bool:
        candidates = self.candidates
        return candidate.excess_over(candidates[lowest(candidates)]) <= SAME


def descend(
    tuner: Tuner, ladders: Sequence[Ladder], relaxation: Relaxation, values: Values
) -> list[Path]:
    """Choose the open ladders and the relaxation together. Their paths share one table."""
    open_ladders = [ladder for ladder in ladders if ladder.is_open]
    descent = _Descent(tuner, open_ladders, relaxation, values)
    with closing(descent.bar):
        descent.descend()
        # A climb may end anywhere, but a descent reaches the furthest rung only if it still gains.
        cut_short = {
            ladder.name
            for ladder, rung in zip(open_ladders, descent.here, strict=True)
            if abs(rung) == FURTHEST
        }
        for axis, ladder in enumerate(open_ladders):
            if ladder.prefers_simple:
                descent.climb(axis)
    if not descent.candidates:
        assert descent.cross_validation.refusal is not None
        raise descent.cross_validation.refusal

    simplest_first = sorted(descent.candidates, key=lambda c: (c.n_charged, c.loss))
    margin = SAME if any(ladder.prefers_simple for ladder in ladders) else 0.0
    chosen = simplest_first[first_within(simplest_first, margin)]
    table = pd.DataFrame([_row(candidate, relaxation) for candidate in descent.candidates])
    choices = chosen.penalties | {relaxation.name: chosen.relax}
    return [
        Path(name, table, chosen=value, on_edge=name in cut_short)
        for name, value in choices.items()
    ]


def _row(candidate: _PointCandidate, relaxation: Relaxation) -> dict[str, float]:
    return candidate.penalties | {
        relaxation.name: candidate.relax,
        "n_parameters": candidate.n_charged,
        "cv_loss": candidate.loss,
    }
