"""What the pictures share."""

from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.colors import to_rgba_array

from structgraph._util import inputs
from structgraph._util.arrays import Array
from structgraph._util.errors import InputError
from structgraph.modeling.spaces import PrecisionSpace

MAX_NODES = 2000
LITERAL = {"parse_math": False, "usetex": False}  # users' text is never read as maths
# Hues far apart, and where two are near, one is dark and the other light.
PALETTE = (
    "#1f63c6", "#f28e1c", "#2ca02c", "#d62728", "#7b2fbe", "#19d3e6", "#f2d60f",
    "#ff8ad8", "#6b3d1e", "#3a3a3a", "#a6e65a", "#00786b", "#c4008c", "#9db8ff",
)  # fmt: skip
GREY, UNLABELLED, MARKERS = (0.72, 0.72, 0.72), "no group", "osD^v"

if TYPE_CHECKING:
    from structgraph.api.result import Result


def as_result(fit: Any) -> "Result":
    """A result, or that of a fitted estimator."""
    result: Result = getattr(fit, "result_", fit)
    if not hasattr(result, "residual_history"):
        raise InputError(f"Expected a Result or a fitted estimator, not {type(fit).__name__}.")
    return result


def check_drawable(result: "Result") -> None:
    """Refuse more nodes than a picture can show."""
    if len(result.nodes) > MAX_NODES:
        raise InputError(f"At most {MAX_NODES:,} nodes can be drawn: export with to_networkx().")


def axes(ax: Any, size: tuple[float, float]) -> Any:
    """The given axes, or those of a new figure of this size in inches."""
    return ax if ax is not None else plt.subplots(figsize=size, layout="constrained")[1]


def group_codes(result: "Result", groups: Any) -> tuple[Array, list[Any]]:
    """Each node's group number, and the names of given groups. The default is its component."""
    if groups is None:
        return result.labels, []
    codes, names = inputs.aligned_groups(groups, result.nodes, "groups")
    is_missing = np.array([pd.isna(name) is True for name in names])
    number = np.where(is_missing, (~is_missing).sum(), np.cumsum(~is_missing) - 1)
    given = [name for name, missing in zip(names, is_missing, strict=True) if not missing]
    return number[codes], given + [UNLABELLED] * bool(is_missing.any())


def group_styles(names: list[Any], count: int) -> tuple[Array, list[str]]:
    """A colour and a marker for each group. Many colours alone are hard to tell apart."""
    palette = to_rgba_array(PALETTE)[:count, :3]
    if count > len(PALETTE):
        palette = plt.get_cmap("turbo")(np.arange(count) * 0.618 % 1)[:, :3]
    if names and names[-1] is UNLABELLED:
        palette[-1] = GREY
    return palette, [MARKERS[n % len(MARKERS) * (len(names) > 6)] for n in range(count)]


def weight_name(result: "Result") -> str:
    """What the graph's weights are."""
    return "partial correlation" if isinstance(result._space, PrecisionSpace) else "edge weight"
