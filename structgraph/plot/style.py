"""What the pictures share."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from structgraph import inputs
from structgraph.arrays import Array
from structgraph.errors import InputError
from structgraph.result import Result

LITERAL = {"parse_math": False, "usetex": False}  # users' text is never read as maths


def as_result(fit: Any) -> Result:
    """A result, or that of a fitted estimator."""
    result = getattr(fit, "result_", fit)
    if not isinstance(result, Result):
        raise InputError(f"Expected a Result or a fitted estimator, not {type(fit).__name__}.")
    return result


def axes(ax: Any, size: tuple[float, float]) -> Any:
    """The given axes, or those of a new figure of this size in inches."""
    return ax if ax is not None else plt.subplots(figsize=size, layout="constrained")[1]


def group_codes(result: Result, groups: Any) -> tuple[Array, list[Any]]:
    """Each node's group number, and the names of given groups. The default is its component."""
    if groups is None:
        return result.labels, []
    return inputs.aligned_groups(groups, result.nodes, "groups")


def colours(count: int) -> Array:
    """As many distinct colours."""
    pairs = np.array(plt.get_cmap("tab20").colors)
    if count <= len(pairs):
        return np.concatenate([pairs[::2], pairs[1::2]])[:count]
    return np.asarray(plt.get_cmap("turbo")(np.arange(count) * 0.618 % 1)[:, :3])
