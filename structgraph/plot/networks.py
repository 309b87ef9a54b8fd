"""Draw the graph itself."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from structgraph._util.arrays import Array
from structgraph._util.errors import InputError
from structgraph.linalg.edges import Edges
from structgraph.plot.layout import packed_layout, two_sided_layout
from structgraph.plot.style import LITERAL, as_result, axes, colours, group_codes

MAX_NODES = 2000
FONT = 7.0  # points, when the figure is ours to size
CELL = 2.3  # a label's room, in font sizes

if TYPE_CHECKING:
    from structgraph.api.result import Result


def _aspect(result: "Result", labels: bool) -> float:
    """The width of a node's room over its height."""
    if len(result.nodes) > MAX_NODES:
        raise InputError(f"At most {MAX_NODES:,} nodes can be drawn: export with to_networkx().")
    longest = np.percentile([len(str(node)) for node in result.nodes], 98)
    return max(1.0, (0.68 * longest + 1.2) / CELL) if labels else 1.0


def _draw_edges(
    ax: Any, result: "Result", positions: Array, min_weight: float, scale: float
) -> None:
    i, j, weights = (values[::-1] for values in result._edge_list(min_weight))
    if not len(weights):
        return
    strength = np.minimum(np.abs(weights) / np.percentile(np.abs(weights), 97), 1.0)
    crowding = min(1.0, 3 * len(positions) / len(weights))
    # Red marks the rarer sign, which only a precision has.
    rare = (weights < 0) == ((weights < 0).mean() < 0.5)
    rgb = np.where(rare[:, None], [0.8, 0.25, 0.2], [0.25, 0.27, 0.3])
    lines = LineCollection(
        np.stack([positions[i], positions[j]], axis=1),
        colors=np.c_[rgb, 0.35 * crowding**1.5 + 0.45 * strength],
        linewidths=scale * (0.4 + 1.2 * strength),
        zorder=1,
    )
    ax.add_collection(lines)


def _draw(
    result: "Result", positions: Array, groups: Any, labels: bool, min_weight: float, ax: Any
) -> Any:
    codes, names = group_codes(result, groups)
    palette, margin = colours(codes.max() + 1), np.array([_aspect(result, labels), 1.0])
    low, high = positions.min(axis=0) - 0.7 * margin, positions.max(axis=0) + 0.7 * margin
    inches = (high - low) * CELL * FONT / 72
    inches *= max(1.0, 4.5 / inches.max())
    legend_columns = max(1, min(len(names), int(inches[0] / 1.9)))
    ax = axes(ax, (inches[0] + 0.1, inches[1] + 0.1 + 0.25 * -(-len(names) // legend_columns)))
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    ax.set_axis_off()
    box = ax.get_position(original=True).size * ax.figure.get_size_inches() * 72
    font = min(float((box / (high - low)).min()) / CELL * 1.15, 10.0)

    _draw_edges(ax, result, positions, min_weight, min(font / FONT, 1.0))
    if labels:
        for node, position, colour in zip(result.nodes, positions, palette[codes], strict=True):
            frame = {"boxstyle": "round,pad=0.2", "fc": 0.6 + 0.4 * colour, "ec": colour, "lw": 0.6}
            ax.text(
                *position, str(node), size=font, ha="center", va="center", bbox=frame, **LITERAL
            )
    else:
        ax.scatter(
            *positions.T, s=(1.3 * font) ** 2, c=palette[codes], ec="white", lw=0.4, zorder=2
        )
    if names:
        handles = [Line2D([], [], marker="o", ls="", color=colour) for colour in palette]
        place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "ncols": legend_columns}
        legend = ax.legend(handles, [" "] * len(names), frameon=False, fontsize=9, **place)
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set(text=str(name), **LITERAL)
    return ax


def graph(
    fit: Any,
    *,
    groups: Any = None,
    labels: bool = True,
    min_weight: float = 0.0,
    seed: int = 0,
    ax: Any = None,
) -> Any:
    """Draw each component apart, with heavier edges darker.

    Where a precision's partial correlations have both signs, those of the rarer sign are red.

    Parameters
    ----------
    fit
        A `Result` or a fitted estimator.
    groups
        What to colour by: one entry per node, or a Series or dict by name. By default, components.
    labels
        Whether to write the node names. A new figure grows so that they stay readable.
    min_weight
        Leave out lighter edges, from the layout too.
    seed
        For the layout.
    ax
        The axes to draw on.
    """
    result = as_result(fit)
    aspect = _aspect(result, labels)
    i, j, weights = result._edge_list(min_weight)
    edges = Edges(len(result.nodes), i, j)
    positions = packed_layout(edges.adjacency(np.abs(weights)), edges.components, aspect, seed)
    return _draw(result, positions, groups, labels, min_weight, ax)


def bipartite(
    fit: Any, *, groups: Any = None, labels: bool = True, min_weight: float = 0.0, ax: Any = None
) -> Any:
    """Draw the smaller side in a line, and the larger above it. See `graph` for the options."""
    result = as_result(fit)
    if not hasattr(result, "left"):
        raise InputError("A two-sided layout needs a result for Bipartite: use plot.graph.")
    larger, B = result.left, result.biadjacency
    if B.shape[0] < B.shape[1]:
        larger, B = ~larger, B.T
    positions = np.zeros((len(larger), 2))
    positions[larger], positions[~larger] = two_sided_layout(B, _aspect(result, labels))
    return _draw(result, positions, groups, labels, min_weight, ax)
