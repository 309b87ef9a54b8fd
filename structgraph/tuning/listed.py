"""A parameter whose values the caller has listed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Status
from structgraph._util.errors import InputError
from structgraph.fitting.core import FittedMatrix
from structgraph.fitting.density import IndefiniteError
from structgraph.tuning.candidates import GridCandidate
from structgraph.tuning.learner import Values
from structgraph.tuning.parameters import GridParameter


@dataclass(frozen=True, eq=False, kw_only=True)
class Listed(GridParameter):
    """A parameter with some `options`, from the largest down. With only one, it is fixed.

    Nothing is known of what it does to the graph, so every option is tried.
    """

    is_ordered = False
    is_revisited = True

    options: Array

    @property
    def is_open(self) -> bool:
        return len(self.options) > 1

    @property
    def grid_size(self) -> int:
        return len(self.options)

    def stand_in(self) -> float:
        middle: float = self.options[len(self.options) // 2].item()
        return middle

    def first_value(self) -> float:
        return self.stand_in()

    def grid(self, count: int, values: Values) -> Array:
        positions = np.linspace(0, len(self.options) - 1, count).round().astype(int)
        return np.asarray(self.options[np.unique(positions)])

    def has_turned(self, candidates: Sequence[GridCandidate]) -> bool:
        return False

    def is_simplest_possible(self, candidate: GridCandidate) -> bool:
        """No penalty is weaker than 0."""
        return candidate.value == 0 or super().is_simplest_possible(candidate)

    def choice(self, candidates: Sequence[GridCandidate]) -> int:
        is_cut_short = any(c.result.status is Status.TIME_LIMIT for c in candidates)
        if not is_cut_short:  # an unfinished fit says nothing against the model
            self._check_comparable(candidates)
        return super().choice(candidates)

    def _check_comparable(self, candidates: Sequence[GridCandidate]) -> None:
        """Both criteria compare likelihoods, which must exist, and be of one dimension."""
        way_out = (
            f"give one number for {self.name}, which you can choose from sg.path, or by "
            "GridSearchCV with a scoring of your own"
        )
        matrices = {candidate.value: FittedMatrix(candidate.result) for candidate in candidates}
        if not any(matrix.is_definite for matrix in matrices.values()):
            raise IndefiniteError.instead_of(f"choose {self.name} by", way_out)
        if not any(np.isfinite(candidate.score) for candidate in candidates):
            raise InputError(
                f"At every {self.name}, some fold has no solution, or a matrix that is not "
                f'positive definite. List other values, use criterion="ebic", or {way_out}.'
            )
        nullities = {value: matrix.nullity for value, matrix in matrices.items()}
        if len(set(nullities.values())) > 1:
            raise InputError(
                "The likelihoods of Laplacians with different numbers of components cannot be "
                f"compared, and by {self.name} those numbers are {nullities}. List values that "
                f"give the same number, or {way_out}."
            )
