"""The estimators' warnings."""

import warnings
from collections.abc import Iterable

from sklearn import exceptions

from structgraph._util import errors
from structgraph.estimators.paths import Path


class ConvergenceWarning(errors.ConvergenceWarning, exceptions.ConvergenceWarning):
    """A filter for either our warning or scikit-learn's catches this one."""


def warn_of_grid_edges(paths: Iterable[Path]) -> None:
    """Warn, at the caller's caller, once for each parameter that was chosen at a grid's end."""
    for name, path in {path.parameter: path for path in paths if path.on_edge}.items():
        warnings.warn(
            f"The chosen {name} = {path.chosen:.4g} lies on the edge of the range that was "
            f"searched, so a better value may lie beyond it. See selection_[{name!r}].",
            errors.GridEdgeWarning,
            stacklevel=3,
        )
