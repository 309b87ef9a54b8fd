"""The outcome of a check."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import isnan
from typing import Literal, TypeAlias

Verdict: TypeAlias = Literal["agree", "disagree", "inconclusive"]


class VerificationError(AssertionError):
    """A check did not end in agreement."""


@dataclass(frozen=True)
class Report:
    """What `verify` or `verify_term` found.

    Attributes
    ----------
    verdict
        ``"agree"``, ``"disagree"``, or ``"inconclusive"`` if the optimum was not found closely
        enough.
    reason
        Why, in a sentence.
    objective_gap
        The answer's objective less the optimum, over the objective's scale. NaN if not reached.
    distance
        The largest difference of an entry from the optimum's, over that entry's size. None where
        the optimum need not be unique.
    violations
        How far the answer is from each constraint, in the caller's units.
    notes
        What the check does not vouch for.
    """

    verdict: Verdict
    reason: str
    objective_gap: float = float("nan")
    distance: float | None = None
    violations: Mapping[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        figures = []
        if not isnan(self.objective_gap):
            figures.append(f"objective gap {self.objective_gap:.1e}")
        if self.distance is not None:
            figures.append(f"distance {self.distance:.1e}")
        brackets = f" ({', '.join(figures)})" if figures else ""
        return " ".join([f"{self.verdict}: {self.reason}{brackets}.", *self.notes])

    def check(self) -> None:
        """Raise `VerificationError`, an `AssertionError`, unless the verdict is ``"agree"``."""
        if self.verdict != "agree":
            raise VerificationError(str(self))


def worst(reports: list[Report]) -> Report:
    """The report with the gravest verdict, and among those the largest distance."""
    order = ("agree", "inconclusive", "disagree")
    return max(reports, key=lambda report: (order.index(report.verdict), report.distance or 0.0))
