"""Compare fits by their losses, in standard errors of the difference."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph.api.result import Result
from structgraph.tuning.paths import Summary

# In standard errors.
SAME = 1.0  # the usual one-standard-error rule
CLEARLY = 4.0  # chance all but never passes this

TIE = 1e-3  # in log-likelihood per sample; a search's fits are no more exact than this
# What an edge must add to the held-out log-likelihood of all the rows. A false edge that is well
# shrunk loses almost nothing, so without a charge the score is flat from sparse graphs to dense.
EDGE_CHARGE = 0.1


class Losses(NamedTuple):
    """A loss for each held-out row, or one for them all, and how many samples those are worth."""

    values: Array
    n_samples: float


@dataclass(frozen=True, eq=False)
class Candidate:
    """A fit that a search may choose, and the `n_charged` edges that it must pay for."""

    relax: float
    losses: Losses
    n_charged: float

    @property
    def loss(self) -> float:
        """The mean loss per row."""
        return float(self.losses.values.mean())

    @property
    def score(self) -> float:
        """The loss with the charge for the edges, which a search minimises."""
        return self.loss + EDGE_CHARGE * self.n_charged / self.losses.n_samples

    def excess_over(self, other: "Candidate") -> float:
        """By how many standard errors of their difference this score exceeds another's."""
        losses = self.losses.values
        if losses.shape != other.losses.values.shape or not np.isfinite(losses).all():
            return np.inf
        standard_error = (losses - other.losses.values).std() / np.sqrt(self.losses.n_samples)
        return float((self.score - other.score) / max(standard_error, TIE))

    def is_clearly_worse_than(self, other: "Candidate") -> bool:
        """One loss has no standard error, so it is never clearly worse."""
        return len(self.losses.values) > 1 and self.excess_over(other) > CLEARLY


@dataclass(frozen=True, eq=False)
class GridCandidate(Candidate):
    """A candidate at one `value` of a grid, with its fit on all the rows."""

    value: float
    summary: Summary
    result: Result


def lowest(candidates: Sequence[Candidate]) -> int:
    """The position of the lowest score."""
    return int(np.argmin([candidate.score for candidate in candidates]))


def first_within(candidates: Sequence[Candidate], margin: float) -> int:
    """The position of the first that is within `margin` standard errors of the lowest score."""
    best = lowest(candidates)
    for position in range(best):
        if candidates[position].excess_over(candidates[best]) <= margin:
            return position
    return best
