"""Turn "auto" and a target mean degree into numbers."""

from typing import Any

import numpy as np

from structgraph._util import inputs
from structgraph._util.arrays import Array
from structgraph.estimators.criteria import Tuner, by_criterion
from structgraph.estimators.paths import Path, count_edges, describe, tabulate

GRID_SIZE = 20
CONVEX_TOL = 1e-3  # the criteria are no more exact than this
OTHER_TOL = 1e-4  # at the same residual, a fit that is not convex is further from where it settles
BISECTIONS = 14
DEGREE_SLACK = 0.02  # relative


def is_auto(value: Any) -> bool:
    """Whether a parameter is left to the data."""
    return isinstance(value, str) and value == "auto"


def _by_mean_degree(tuner: Tuner, name: str, grid: Array, values: dict[str, Any]) -> Path:
    """Bisect on a log scale. Each fit is cold, so that a fit at the chosen value repeats it."""
    estimator, p = tuner.estimator, len(tuner.data.nodes)
    target = estimator.mean_degree
    assert target is not None
    inputs.check_number(target, "mean_degree", strict=True)
    low, high = np.log([grid.min() / 10, grid.max() * (10 if name == "rho" else 2)])
    rows, results, misses = {}, {}, dict[float, float]()
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        value = float(np.exp(middle))
        fit = estimator._fit_at(tuner.data, {**values, name: value}, tuner.limits)
        tuner.endings.extend(fit.endings)
        rows[value], results[value] = (
            describe(fit, name, estimator.ebic_gamma),
            fit.compact_result(),
        )
        misses[value] = 2 * count_edges(fit.result) / p - target
        if abs(misses[value]) <= max(DEGREE_SLACK * target, 1 / p) or tuner.is_late():
            break
        too_dense = misses[value] > 0
        low, high = (middle, high) if too_dense == (name == "alpha") else (low, middle)
    chosen = min(misses, key=lambda value: abs(misses[value]))
    one_sided = len({miss > 0 for miss in misses.values()}) == 1 and len(rows) == BISECTIONS
    table = tabulate(name, rows).sort_index()
    return Path(name, table, tuple(results[value] for value in table.index), chosen, one_sided)


def resolve(tuner: Tuner, skip: str = "") -> tuple[dict[str, Any], dict[str, Path]]:
    """Choose each open parameter but `skip` in turn. Return all the values, and the evidence."""
    estimator, data = tuner.estimator, tuner.data
    inputs.check_number(estimator.ebic_gamma, "ebic_gamma")
    values = estimator._values(data, searching=not skip)
    targeted = estimator.sparsity_parameter if estimator.mean_degree is not None else None
    pending = [name for name in values if is_auto(values[name]) or name == targeted]
    values |= {name: estimator._provisional(name, data) for name in pending}
    paths: dict[str, Path] = {}
    again = [name for name in estimator.chosen_again if name in pending and "beta" in pending]
    for position, name in enumerate(pending + again):
        if name == skip or (name in paths and position < len(pending)):
            continue
        if name == "n_components":
            paths[name] = estimator._count_clusters(tuner)
        elif name == targeted:
            grid = estimator._grid(name, data, GRID_SIZE, values)
            paths[name] = _by_mean_degree(tuner, name, grid, values)
        else:
            grid = estimator._search_grid(name, tuner, values)
            relaxing = "relax" in pending and name in ("alpha", "relax")
            convex = estimator._is_convex(name)
            limits = tuner.limits.inner(max(estimator.tol, CONVEX_TOL if convex else OTHER_TOL))
            paths |= by_criterion(tuner, name, grid, values, limits, relaxing)
        values |= {key: path.chosen for key, path in paths.items()}
    return values, paths
