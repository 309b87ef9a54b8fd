"""The estimators' warnings."""

import inspect
import warnings
from collections.abc import Iterable

from sklearn import exceptions

from structgraph._util import errors
from structgraph.tuning.paths import Path


class ConvergenceWarning(errors.ConvergenceWarning, exceptions.ConvergenceWarning):
    """A filter for either our warning or scikit-learn's catches this one."""


def warn_caller(message: str, category: type[Warning]) -> None:
    """Warn at the line that called into this package, however deep the cause lies."""
    frame = inspect.currentframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("structgraph."):
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)


def warn_of_grid_edges(paths: Iterable[Path]) -> None:
    """Warn once for each parameter that was chosen at a grid's end, or with a caution."""
    doubtful = {path.parameter: path for path in paths if path.on_edge or path.caution}
    for name, path in doubtful.items():
        message = path.caution or (
            f"The chosen {name} = {path.chosen:.4g} lies on the edge of the range that was "
            "searched, so a better value may lie beyond it. See selection_."
        )
        warn_caller(message, errors.GridEdgeWarning)
