"""A path over an estimator's sparsity parameter."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from structgraph._util.arrays import Array
from structgraph._util.driver import Ending, Monitor, Status
from structgraph._util.errors import InputError
from structgraph._util.inputs import check_count
from structgraph._util.parallel import CHAIN, run_chains
from structgraph._util.threads import threads_for
from structgraph.api.result import Result, warn_if_early
from structgraph.estimators.base import GraphEstimator, GraphLearner
from structgraph.estimators.warning import ConvergenceWarning, warn_of_grid_edges
from structgraph.fitting.fits import Start
from structgraph.preparing.data import Data
from structgraph.preparing.reading import TableLike
from structgraph.tuning.learner import Values
from structgraph.tuning.parameters import GridParameter, Relaxation
from structgraph.tuning.paths import Path, Summary, summarise, tabulate


class _Point(NamedTuple):
    """What is kept of a fit on the path."""

    summary: Summary
    result: Result
    weighted: Data | None
    endings: tuple[Ending, ...]


def _fit_point(
    learner: GraphLearner,
    parameter: GridParameter,
    others: Values,
    limits: Monitor,
    first_value: float,
    value: float,
    previous: _Point | None,
) -> _Point | None:
    """Once the time is over, no point but the first is begun."""
    if value != first_value and limits.seconds_left <= 0:
        return None
    estimator = learner.estimator
    start = None if previous is None else Start(previous.result, previous.weighted)
    fit = learner.fit(others | {parameter.name: value}, limits, start)
    summary = summarise(fit, learner.data, parameter.count_free(fit), estimator.ebic_gamma)
    return _Point(summary, fit.compact_result(), fit.as_start().data, fit.endings)


def _varied_parameter(estimator: GraphEstimator, data: Data) -> GridParameter:
    by_name = {parameter.name: parameter for parameter in estimator._parameters(data)}
    parameter = by_name[estimator.sparsity_parameter]
    assert isinstance(parameter, GridParameter)
    return parameter


def _holding(estimator: GraphEstimator, varied: GridParameter) -> GraphEstimator:
    """The estimator with a number for the varied parameter, so that it chooses only the others."""
    held = estimator._fixed_at({varied.name: varied.first_value()})
    for parameter in held._parameters(varied.data):
        if isinstance(parameter, Relaxation) and parameter.is_open:
            raise InputError(
                f'{parameter.name}="auto" depends on {varied.name}, '
                "so a path needs a number for it."
            )
    return held


def _grid(parameter: GridParameter, given: ArrayLike | None, others: Values) -> Array:
    if given is None:
        return parameter.grid(parameter.grid_size, others)
    if np.ndim(given) == 0:
        check_count(given, "The number of values")
        return parameter.grid(int(np.asarray(given)), others)
    grid = np.unique(np.asarray(given, dtype=float))
    if not len(grid):
        raise InputError("values is empty.")
    ends = parameter.grid(2, others)
    if ends.dtype.kind == np.asarray(given).dtype.kind == "i":  # the parameter may be a count
        grid = grid.astype(int)
    return grid if ends[0] < ends[-1] else grid[::-1]


def path(
    estimator: GraphEstimator,
    X: TableLike,
    values: ArrayLike | None = None,
    *,
    n_jobs: int | None = None,
    progress: bool | str = "auto",
) -> Path:
    """Fit along a grid of `alpha`, of `rho` for `GFA`, or of a `CustomGraph`'s first list.

    Each point equals a fresh fit at its value. Convex ones start from the point before. The
    estimator's `time_limit` covers the whole path, which ends early if that runs out.

    Parameters
    ----------
    estimator
        Any estimator of one graph. It is not changed.
    X
        As for its `fit`.
    values
        The number of values, in a range that comes from the data, or the values themselves.
        They are sorted in the direction of that range. By default there are 20, or all of a list.
    n_jobs, progress
        Workers, and whether to show a bar. The result does not depend on `n_jobs`.

    Examples
    --------
    >>> import structgraph as sg
    >>> X = sg.datasets.factor_graph(12, 3).sample(200)
    >>> sg.path(sg.GraphicalLasso(), X, [1.0, 0.0]).table.n_edges.tolist()
    [0, 66]
    """
    limits = estimator._controls().start_clock()
    data = estimator._read(X, limits.deadline)
    parameter = _varied_parameter(estimator, data)
    learner = GraphLearner(_holding(estimator, parameter), data)
    with threads_for(len(data.nodes)):
        selection = learner.choose(limits, progress)
        grid = _grid(parameter, values, selection.values).tolist()
        work = partial(_fit_point, learner, parameter, selection.values, limits, grid[0])
        outputs = run_chains(work, grid, CHAIN, n_jobs, progress)
    points = {value: point for value, point in zip(grid, outputs, strict=True) if point is not None}
    endings = selection.endings + [ending for point in points.values() for ending in point.endings]
    if len(points) < len(grid):
        endings.append(Ending(Status.TIME_LIMIT, np.nan))
    warn_of_grid_edges(selection.paths.values())
    warn_if_early(endings, estimator.tol, category=ConvergenceWarning)
    rows = {value: point.summary.row() for value, point in points.items()}
    results = tuple(point.result for point in points.values())
    return Path(parameter.name, tabulate(parameter.name, rows), results)
