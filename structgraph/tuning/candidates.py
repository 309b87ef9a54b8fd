"""Compare fits by their losses, in standard errors of the difference."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from structgraph._util.arrays import Array
from structgraph.api.result import Result
from structgraph.tuning.paths import Summary

# In standard errors.
SAME = 1.0  # the usual one-standard-error rule
LIKELY = 2.0  # chance passes this once in 40 times
CLEARLY = 4.0  # and this all but never

TIE = 1e-3  # in log-likelihood per sample; a search's fits are no more exact than this


@dataclass(frozen=True, eq=False)
class Candidate:
    """A fit that a search may choose. It has a loss for each held-out row, or one for them all."""

    relax: float
    losses: Array

    @property
    def loss(self) -> float:
        """The mean loss per row."""
        return float(self.losses.mean())

    def excess_over(self, other: "Candidate") -> float:
        """By how many standard errors of their difference these losses exceed another's."""
        if self.losses.shape != other.losses.shape or not np.isfinite(self.losses).all():
            return np.inf
        difference = self.losses - other.losses
        standard_error = difference.std() / np.sqrt(len(difference))
        return float(difference.mean() / max(standard_error, TIE))

    def is_clearly_worse_than(self, other: "Candidate") -> bool:
        """One loss has no standard error, so it is never clearly worse."""
        return len(self.losses) > 1 and self.excess_over(other) > CLEARLY


@dataclass(frozen=True, eq=False)
class GridCandidate(Candidate):
    """A candidate at one `value` of a grid, with its fit on all the rows."""

    value: float
    summary: Summary
    result: Result


def lowest(candidates: Sequence[Candidate]) -> int:
    """The position of the lowest loss."""
    return int(np.argmin([candidate.loss for candidate in candidates]))


def choose(candidates: Sequence[Candidate], prefers_simple: bool, margin: float = SAME) -> int:
    """The position of the best, or of the first that is within `margin` of it.

    A relaxed fit scores alike over a range of penalties, and the strongest of those makes the
    fewest errors. So if the best is relaxed, the first is preferred in any case.
    """
    best = lowest(candidates)
    if prefers_simple or candidates[best].relax < 1:
        for position in range(best):
            if candidates[position].excess_over(candidates[best]) <= margin:
                return position
    return best
