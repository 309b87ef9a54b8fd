"""What a search needs of a model, whether it has one graph or several."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from structgraph._util.driver import Ending, Monitor
from structgraph.fitting.fits import Fit, Start
from structgraph.preparing.data import Data
from structgraph.preparing.folds import HeldOut

# By name. A search chooses numbers, but a given value is whatever its term takes, such as a matrix.
Values: TypeAlias = dict[str, Any]

CONVEX_TOL = 1e-3  # the criteria are no more exact than this
OTHER_TOL = 1e-4  # at the same residual, a fit that is not convex is further from where it settles
# Among this many nodes the residual is the worst of many errors, and a usual one is far smaller.
MANY_NODES = 100
SHARE_OF_NOISE = 0.1  # of a correlation's standard error, which is then close enough


def search_tolerance(is_convex: bool, data: Data) -> float:
    """How closely a fit must be solved to be judged."""
    if not is_convex:
        return OTHER_TOL
    if len(data.nodes) <= MANY_NODES:
        return CONVEX_TOL
    return max(CONVEX_TOL, SHARE_OF_NOISE / data.assumed_samples**0.5)


class Fitted(Protocol):
    """A fit of one graph, or of several together."""

    @property
    def members(self) -> Sequence[Fit]:
        """The fit of each graph."""

    @property
    def endings(self) -> tuple[Ending, ...]:
        """How each solve ended, with the result's own last."""

    @property
    def n_distinct_entries(self) -> int:
        """The number of entries off the diagonal, where those that are tied count once."""

    def as_start(self) -> Start:
        """What a later fit on the same rows can start from."""


class Learner(Protocol):
    """A model, with the data that it is fitted on."""

    @property
    def groups(self) -> Sequence[Data]:
        """The data of each graph."""

    @property
    def search_tol(self) -> float:
        """How closely a search solves, unless the estimator's own tolerance is looser."""

    def fit(self, values: Values, limits: Monitor, start: Start | None = None) -> Fitted:
        """The fit that the estimator gives at these values."""

    def relaxed_fits(
        self, values: Values, relaxations: Sequence[float], limits: Monitor, start: Start | None
    ) -> Iterator[Fitted]:
        """The plain fit, and then the fit with each relaxation. That of 1 is the plain fit."""

    def folds(self, values: Values, limits: Monitor) -> Iterator["Fold"]:
        """The same model on each fold. What a fold settles once, it settles at these values."""


class Fold(NamedTuple):
    """The model on some of the rows, and each group's other rows."""

    learner: Learner
    held_out: Sequence[HeldOut]
