"""The kinds of parameter. Each says where to look for its value, and what is simpler."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor
from structgraph._util.inputs import check_share
from structgraph.fitting.fits import Fit
from structgraph.preparing.data import Data
from structgraph.tuning.candidates import SAME, GridCandidate, first_within, lowest
from structgraph.tuning.learner import Values
from structgraph.tuning.paths import Path, Summary, count_loadings

GRID_SIZE = 20  # over two decades, neighbours then differ by about a quarter
FRUITLESS = 2  # values past the best that end a search, since one may be worse by chance
# Two graphs differ if one has a tenth more edges, and an edge more for every four nodes.
MORE_EDGES = 1.1
FEW_EDGES_PER_NODE = 1 / 4
BEYOND_GRID = 10  # a target for the mean degree may be this much denser than any grid's value


def is_auto(value: object) -> bool:
    """Whether a value is left to the data."""
    return isinstance(value, str) and value == "auto"


@dataclass(frozen=True, eq=False, kw_only=True)
class Parameter:
    """A parameter's `name`, and its `value` as it was given, which may be ``"auto"``.

    If it `is_ordered`, its values are tried from the simplest, so that none past one with no
    solution has any. If it `is_revisited`, it is chosen again once another such one has moved.
    """

    is_ordered: ClassVar[bool] = True
    is_revisited: ClassVar[bool] = False

    name: str
    value: object

    @property
    def is_open(self) -> bool:
        """Whether a search is to choose it."""
        return is_auto(self.value)

    def stand_in(self) -> float:
        """Its value while earlier parameters are being chosen."""
        return 0.0

    def first_value(self) -> object:
        """Its value as a search begins."""
        return self.stand_in() if self.is_open else self.value

    def count_free(self, fit: Fit) -> float:
        """The free parameters that the extended BIC charges a fit for, when it chooses this."""
        n_loadings = count_loadings(fit.hidden_rank or 0, len(fit.data.nodes))
        return fit.count_edges_by_chance() + n_loadings

    def count_charged(self, summary: Summary) -> int:
        """The edges that cross-validation charges a fit for, when it chooses this."""
        return 0


@dataclass(frozen=True, eq=False, kw_only=True)
class GridParameter(Parameter):
    """A parameter that is chosen by a walk along a grid. A subclass needs only `grid`.

    If it `prefers_simple`, the choice is the first value within a standard error of the best.
    If it `takes_relaxation`, an open `Relaxation` is chosen in the same walk.
    """

    prefers_simple: ClassVar[bool] = False
    takes_relaxation: ClassVar[bool] = False

    data: Data

    @property
    def grid_size(self) -> int:
        """The usual number of values in its grid."""
        return GRID_SIZE

    def grid(self, count: int, values: Values) -> Array:
        """About `count` values over its range, from those that are simplest or quickest to fit."""
        raise NotImplementedError

    def search_grid(self, criterion: str, values: Values) -> Array:
        """The values among which ``"auto"`` chooses."""
        return self.grid(self.grid_size, values)

    @property
    def stride(self) -> int:
        """The steps along the grid from one value of a walk to the next, which are 1 or 2."""
        return 1

    def choice(self, candidates: Sequence[GridCandidate]) -> int:
        """The position of the candidate to choose."""
        if self.prefers_simple:
            return first_within(candidates, SAME)
        best = lowest(candidates)
        first = candidates[0]
        if self.is_simplest_possible(first) and first.excess_over(candidates[best]) <= SAME:
            return 0  # the data shows nothing
        return best

    def has_turned(self, candidates: Sequence[GridCandidate]) -> bool:
        """Whether the last values were no better, so that later ones need not be tried."""
        return len(candidates) - 1 - self.choice(candidates) >= FRUITLESS

    def may_stop_at(self, value: float, criterion: str) -> bool:
        """Whether a turn of the score at this value can be believed."""
        return True

    def caution(self, chosen: GridCandidate) -> str | None:
        """What to tell the caller of a choice, if there is more to say than where it lies."""
        return None

    def is_simplest_possible(self, candidate: GridCandidate) -> bool:
        """Whether nothing lies beyond a candidate, so that it may end the grid with no warning."""
        return candidate.summary.n_edges == 0


@dataclass(frozen=True, eq=False, kw_only=True)
class Sparsity(GridParameter):
    """The parameter that sets the number of edges. A target `mean_degree` overrides its value."""

    larger_is_sparser: ClassVar[bool] = True

    mean_degree: float | None = None

    @property
    def is_open(self) -> bool:
        return self.mean_degree is not None or is_auto(self.value)

    def bracket(self, values: Values) -> tuple[float, float]:
        """The lowest and the highest value at which to look for a mean degree."""
        grid = self.grid(GRID_SIZE, values)
        if self.larger_is_sparser:  # the grid already ends at about the sparsest graph
            return grid.min() / BEYOND_GRID, grid.max() * 2
        return grid.min() / BEYOND_GRID, grid.max() * BEYOND_GRID

    def has_turned(self, candidates: Sequence[GridCandidate]) -> bool:
        """Near copies make plateaus that keep the same edges, so the graph must change too."""
        position = lowest(candidates)
        best = candidates[position]
        last = candidates[-1]
        fewer, more = sorted([best.summary.n_edges, last.summary.n_edges])
        if more < MORE_EDGES * fewer + FEW_EDGES_PER_NODE * len(self.data.nodes):
            return False
        steps_past = (len(candidates) - 1 - position) * self.stride
        return steps_past >= FRUITLESS or last.is_clearly_worse_than(best)


@dataclass(frozen=True, eq=False, kw_only=True)
class Relaxation(Parameter):
    """The share of its penalties with which a fit is repeated on its own edges.

    Its `options` fall from 1, which is the plain fit.
    """

    options: tuple[float, ...] = (1.0,)

    def __post_init__(self) -> None:
        if not self.is_open:
            check_share(self.value, self.name)

    def stand_in(self) -> float:
        return 1.0

    def around(self, relax: float) -> tuple[float, ...]:
        """The plain fit, the option above `relax`, and that or else the first that relaxes."""
        position = self.options.index(relax)
        return (1.0, *self.options[max(position - 1, 1) : max(position + 1, 2)])

    def to_try(self) -> tuple[float, ...]:
        """Every option, or else the value that was given."""
        return self.options if self.is_open else (float(np.asarray(self.value)),)


@dataclass(frozen=True, eq=False, kw_only=True)
class Ladder(Parameter):
    """A penalty whose `likely` value is known, so that a search can begin there.

    If it `prefers_simple`, a stronger one that scores as well is the better choice.
    """

    likely: float
    prefers_simple: bool = False

    def stand_in(self) -> float:
        return self.likely


@dataclass(frozen=True, eq=False, kw_only=True)
class RuledParameter(Parameter):
    """A parameter that no likelihood can judge, and that has a `rule` of its own."""

    rule: Callable[[Monitor], Path]
