"""A path over an estimator's sparsity parameter."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from structgraph._util.driver import Ending
from structgraph._util.errors import InputError
from structgraph._util.inputs import check_count
from structgraph._util.parallel import CHAIN, run_chains
from structgraph._util.threads import threads_for
from structgraph.api.result import Result, warn_if_early
from structgraph.estimators.base import GraphEstimator
from structgraph.estimators.criteria import Tuner
from structgraph.estimators.paths import Path, describe, tabulate
from structgraph.estimators.tuning import GRID_SIZE, is_auto, resolve
from structgraph.estimators.warning import ConvergenceWarning, warn_of_grid_edges
from structgraph.fitting.fits import Start
from structgraph.preparing.data import Data


class _Point(NamedTuple):
    row: dict[str, float]
    result: Result
    start: Start
    endings: tuple[Ending, ...]


def _point(
    estimator: GraphEstimator, data: Data, values: dict[str, Any], previous: _Point | None
) -> _Point:
    fit = estimator._fit_at(data, values, estimator._limits(), previous and previous.start)
    return _Point(
        describe(fit, estimator.sparsity_parameter, estimator.ebic_gamma),
        fit.compact_result(),
        fit.as_start(),
        fit.endings,
    )


def path(
    estimator: GraphEstimator,
    X: Any,
    values: Any = GRID_SIZE,
    *,
    n_jobs: int | None = None,
    progress: bool | str = "auto",
) -> Path:
    """Fit along a grid of `alpha`, or of `rho` for `GFA`.

    Each point equals a fresh fit at its value. Convex ones start from the point before.

    Parameters
    ----------
    estimator
        Any estimator of one graph. It is not changed.
    X
        As for its `fit`.
    values
        The number of values, in a range that comes from the data, or the values themselves.
        They are sorted in the direction of that range.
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
    if is_auto(getattr(estimator, "relax", None)):
        raise InputError('relax="auto" depends on alpha, so a path needs a number for it.')
    data = estimator._read(X)
    tuner = Tuner(estimator, data, estimator._limits(), progress)
    with threads_for(len(data.nodes)):
        fixed, chosen = resolve(tuner, skip=name)
        if np.ndim(values) == 0:
            check_count(values, "The number of values")
            grid = estimator._grid(name, data, values, fixed)
        else:
            first, last = estimator._grid(name, data, 2, fixed)
            grid = np.unique(np.asarray(values, dtype=float))[:: 1 if first < last else -1]
            if not len(grid):
                raise InputError("values is empty.")
        tasks = [{**fixed, name: value} for value in grid.tolist()]
        points = run_chains(partial(_point, estimator, data), tasks, CHAIN, n_jobs, progress)
    warn_of_grid_edges(chosen.values())
    warn_if_early(
        [*tuner.endings, *(e for point in points for e in point.endings)],
        estimator.tol,
        category=ConvergenceWarning,
    )
    table = tabulate(
        name, {task[name]: point.row for task, point in zip(tasks, points, strict=True)}
    )
    return Path(name, table, tuple(point.result for point in points))
