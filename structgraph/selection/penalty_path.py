"""A warm-started path over an estimator's sparsity parameter."""

from typing import Any

import numpy as np

from structgraph.errors import InputError
from structgraph.estimators.base import GraphEstimator
from structgraph.estimators.paths import Path, Sweep, tabulate
from structgraph.estimators.tuning import GRID_SIZE, resolve
from structgraph.inputs import check_count
from structgraph.result import warn_if_early
from structgraph.threads import threads_for


def path(
    estimator: GraphEstimator,
    X: Any,
    values: Any = GRID_SIZE,
    *,
    n_jobs: int | None = None,
    progress: bool | str = "auto",
) -> Path:
    """Fit along a grid of `alpha`, or of `rho` for `GFA`, each fit starting from the last.

    Parameters
    ----------
    estimator
        Any of the six. It is not changed.
    X
        As for its `fit`.
    values
        The number of values, in a range that comes from the data, or the values themselves.
        They are solved in the order in which warm starts work.
    n_jobs, progress
        Workers, and whether to show a bar. The result does not depend on `n_jobs`.

    Examples
    --------
    >>> import structgraph as sg
    >>> X = sg.datasets.factor_graph(12, 3).sample(200)
    >>> sg.path(sg.GraphicalLasso(), X, [1.0, 0.0]).table.n_edges.tolist()
    [0, 66]
    """
    name = estimator.sparsity_parameter
    data, rows = estimator._read(X)
    with threads_for(len(data.nodes)):
        fixed, _, endings = resolve(estimator, data, rows, progress, skip=name)
        if np.ndim(values) == 0:
            check_count(values, "The number of values")
            grid = estimator._grid(name, data, values, fixed)
        else:
            first, last = estimator._grid(name, data, 2, fixed)
            grid = np.unique(np.asarray(values, dtype=float))[:: 1 if first < last else -1]
            if not len(grid):
                raise InputError("values is empty.")
        sweep = Sweep(estimator, name, fixed, estimator.tol, progress, endings)
        results = sweep.along(data, grid, n_jobs)
        warn_if_early(endings, estimator.tol)
        return Path(name, tabulate(name, grid, results, data), tuple(results))
