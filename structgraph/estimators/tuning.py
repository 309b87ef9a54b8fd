"""Turn "auto" and a target mean degree into numbers."""

import warnings
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from structgraph import inputs
from structgraph.arrays import Array, leading_eigenpairs
from structgraph.errors import GridEdgeWarning, InputError
from structgraph.estimators.data import Data
from structgraph.estimators.folds import Folds
from structgraph.estimators.paths import COUNTS, Path, Sweep, count_edges, tabulate
from structgraph.result import Ending, Result

if TYPE_CHECKING:
    from structgraph.estimators.base import GraphEstimator

GRID_SIZE = 20
CONVEX_TOL = 1e-3  # the criteria are no more exact than this
OTHER_TOL = 1e-4  # at the same residual, a fit that is not convex is further from where it settles
TIE = 1e-3  # in log-likelihood per sample; among ties the simplest model wins
FRUITLESS_COUNTS = 2
DENSEST = 5  # penalties that take about half of a precision's search
BISECTIONS = 14
DEGREE_SLACK = 0.02  # relative


class Tuning(NamedTuple):
    """A number for each parameter, the evidence for those that were chosen, and how fits ended."""

    values: dict[str, Any]
    paths: dict[str, Path]
    endings: list[Ending]


def _by_eigengap(sweep: Sweep, data: Data, grid: Array) -> Path:
    """Likelihoods with different k are not comparable, but the connected fit shows its clusters."""
    connected = sweep.fit(data, 1)
    if hasattr(connected, "left"):
        grid = grid[: min(connected.left.sum(), (~connected.left).sum())]
    gaps = -np.diff(leading_eigenpairs(-connected.laplacian, len(grid) + 1)[0])
    if len(grid) > 1:  # the gap above the constant vector is large in any graph
        grid, gaps = grid[1:], gaps[1:]
    table = pd.DataFrame({"eigengap": gaps}, index=pd.Index(grid, name=sweep.name))
    return Path(sweep.name, table, (), int(grid[gaps.argmax()]), gaps.argmax() == len(grid) - 1)


def _stages(name: str, grid: Array, criterion: str) -> list[Array]:
    """The parts of a grid after which a search may stop, since what follows is slow to fit."""
    if name in COUNTS:
        return np.array_split(grid, len(grid))
    ends_dense = name == "alpha" and grid[0] > grid[-1]
    return np.split(grid, [-DENSEST]) if ends_dense and criterion == "cv" else [grid]


def _overfits(losses: Array) -> bool:
    """Whether the loss rises ever faster. One that levels off can fall again, for near copies."""
    before, last = np.diff(losses[-3:])
    return bool(0 < before < last)


def _by_criterion(sweep: Sweep, data: Data, folds: Folds, grid: Array) -> Path:
    estimator = sweep.estimator
    criterion = estimator.criterion or ("ebic" if folds.rows is None else estimator.usual_criterion)
    inputs.check_choice(criterion, "criterion", ("ebic", "cv"))
    if criterion == "ebic" and data.n_samples is None:
        raise InputError(
            f'{sweep.name}="auto" needs n_samples with a precomputed covariance. '
            f"Give n_samples, or a number for {sweep.name}."
        )
    counts, results, parts = sweep.name in COUNTS, list[Result](), []
    for values in _stages(sweep.name, grid, criterion):
        results += (fits := sweep.along(data, values, estimator.n_jobs))
        parts.append(part := tabulate(sweep.name, values, fits, data))
        if criterion == "cv":
            part["cv_loss"] = folds.loss(sweep, values)
        table = pd.concat(parts)
        losses = table.get("cv_loss", table.get("ebic", 0) / (2 * (data.n_samples or 1)))
        best = int((losses <= losses.min() + TIE * counts).argmax())
        if len(table) - best > FRUITLESS_COUNTS if counts else _overfits(losses.to_numpy()):
            break
    # Nothing lies beyond rank 1 or an empty graph.
    final = (sweep.name in COUNTS and best == 0) or table["n_edges"].iloc[best] == 0
    on_edge = best in (0, len(grid) - 1) and not final
    return Path(sweep.name, table, tuple(results), grid[best].item(), on_edge)


def _by_mean_degree(sweep: Sweep, data: Data, grid: Array) -> Path:
    """Bisect on a log scale. Each fit is cold, so that a fit at the chosen value repeats it."""
    target, p = sweep.estimator.mean_degree, len(data.nodes)
    assert target is not None
    inputs.check_number(target, "mean_degree", strict=True)
    low, high = np.log([grid.min() / 10, grid.max() * (10 if sweep.name == "rho" else 2)])
    fits: dict[float, Result] = {}
    misses: dict[float, float] = {}
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        value = float(np.exp(middle))
        fits[value] = sweep.fit(data, value)
        misses[value] = 2 * count_edges(fits[value]) / p - target
        if abs(misses[value]) <= max(DEGREE_SLACK * target, 1 / p):
            break
        too_dense = misses[value] > 0
        low, high = (middle, high) if too_dense == (sweep.name == "alpha") else (low, middle)
    tried, chosen = sorted(fits), min(misses, key=lambda value: abs(misses[value]))
    results = [fits[value] for value in tried]
    one_sided = len({miss > 0 for miss in misses.values()}) == 1 and len(fits) == BISECTIONS
    table = tabulate(sweep.name, np.array(tried), results, data)
    return Path(sweep.name, table, tuple(results), chosen, one_sided)


def chosen_fit(paths: dict[str, Path]) -> Result | None:
    """The fit that won the last search. Going on from it returns the graph that was judged."""
    last = [*paths.values()][-1] if paths else None
    if last is None or not last.results:
        return None
    return dict(zip(last.table.index, last.results, strict=True))[last.chosen]


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def resolve(
    estimator: "GraphEstimator", data: Data, rows: Array | None, progress: Any, skip: str = ""
) -> Tuning:
    """Choose each parameter that is left open, but `skip`, in turn."""
    values = estimator._values(data)
    targeted = estimator.sparsity_parameter if estimator.mean_degree is not None else None
    pending = [name for name in values if _is_auto(values[name]) or name == targeted]
    values |= {name: estimator._provisional(name, data) for name in pending}
    paths, endings, folds = {}, list[Ending](), Folds(estimator.cv, rows, data.nodes)
    for name in pending:
        if name == skip:
            continue
        grid = estimator._grid(name, data, GRID_SIZE, values)
        tol = estimator.tol
        if name != targeted:
            convex = estimator._problem(data, **{**values, name: grid[0].item()}).is_convex
            tol = max(tol, CONVEX_TOL if convex else OTHER_TOL)
        sweep = Sweep(estimator, name, values, tol, progress, endings)
        if name == targeted:
            path = _by_mean_degree(sweep, data, grid)
        elif name == "n_components":
            path = _by_eigengap(sweep, data, grid)
        else:
            path = _by_criterion(sweep, data, folds, grid)
        paths[name], values[name] = path, path.chosen
        # No count lies beyond half the nodes.
        if path.on_edge and not (name in COUNTS and 2 * values[name] + 1 >= len(data.nodes)):
            warnings.warn(
                f"The chosen {name} = {path.chosen:.4g} lies on the edge of the range that was "
                f"searched, so a better value may lie beyond it. See selection_[{name!r}].",
                GridEdgeWarning,
                stacklevel=4,
            )
    return Tuning(values, paths, endings)
