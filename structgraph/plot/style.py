"""What the pictures share."""

from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np

from structgraph._util import inputs
from structgraph._util.arrays import Array
from structgraph._util.errors import InputError

LITERAL = {"parse_math": False, "usetex": False}  # users' text is never read as maths

if TYPE_CHECKING:
    from structgraph.api.result import Result


def as_result(fit: Any) -> "Result":
    """A result, or that of a fitted estimator."""
    result: Result = getattr(fit, "result_", fit)
    if not hasattr(result, "residual_history"):
        raise InputError(f"Expected a Result or a fitted estimator, not {type(fit).__name__}.")
    return result


def axes(ax: Any, size: tuple[float, float]) -> Any:
    """The given axes, or those of a new figure of this size in inches."""
    return ax if ax is not None else plt.subplots(figsize=size, layout="constrained")[1]


def group_codes(result: "Result", groups: Any) -> tuple[Array, list[Any]]:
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
