"""Draw the graph itself."""

from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from scipy.sparse.csgraph import connected_components

from structgraph._util import inputs
from structgraph._util.arrays import Array
from structgraph._util.errors import InputError
from structgraph.linalg.edges import Edges
from structgraph.plot.layout import packed_layout, two_sided_layout
from structgraph.plot.style import (
    GREY,
    LITERAL,
    as_result,
    axes,
    check_drawable,
    group_codes,
    group_styles,
    weight_name,
)

MAX_PANELS = 36
POSITIVE, NEGATIVE = (0.25, 0.27, 0.3), (0.85, 0.2, 0.15)
FONT = 7.0  # points, when the figure is ours to size
CELL = 2.3  # a label's room, in font sizes

if TYPE_CHECKING:
    from structgraph.api.result import Result


def _aspect(result: "Result", labels: bool) -> float:
    """The width of a node's room over its height."""
    check_drawable(result)
    longest = np.percentile([len(str(node)) for node in result.nodes], 98)
    return max(1.0, (0.68 * longest + 1.2) / CELL) if labels else 1.0


def _weights(result: "Result", min_weight: float) -> Any:
    """The sizes of the edges that are drawn."""
    i, j, weights = result._edge_list(min_weight)
    return Edges(len(result.nodes), i, j).adjacency(np.abs(weights))


def _strokes(weights: Array, heaviest: float, crowding: float) -> tuple[Array, Array]:
    """Each edge's colour and width. Only a precision has negative weights."""
    strength = np.minimum(np.abs(weights) / heaviest, 1.0)
    rgb = np.where(weights[:, None] < 0, NEGATIVE, POSITIVE)
    return np.c_[rgb, 0.35 * crowding**1.5 + 0.45 * strength], 0.4 + 1.6 * strength


class _Key:
    """A legend of the groups, and of the edges' signs and widths, for a picture of some width."""

    def __init__(
        self, results: list["Result"], groups: Any, labels: bool, min_weight: float, width: float
    ) -> None:
        names = group_codes(results[0], groups)[1]
        palette, markers = group_styles(names, len(names))
        pairs = zip(palette, "s" * len(names) if labels else markers, strict=True)
        self.handles = [Line2D([], [], marker=m, ls="", color=colour) for colour, m in pairs]
        self.texts = list(map(str, names))
        weights = np.concatenate([own._edge_list(min_weight)[2] for own in results])
        self.heaviest = float(np.percentile(np.abs(weights), 97)) if len(weights) else 1.0
        signs = [sign for sign in (1, -1) if (sign * weights > 0).any()]
        shown = np.outer(signs, [1, 0.25]).ravel() * float(f"{self.heaviest:.1g}")
        for weight, colour, thickness in zip(
            shown, *_strokes(shown, self.heaviest, 1.0), strict=True
        ):
            self.handles.append(Line2D([], [], color=colour, lw=thickness))
            self.texts.append(
                f"{weight_name(results[0])} {weight:.2g}".replace("-", "\N{MINUS SIGN}")
            )
        if not signs:
            self.handles.append(Line2D([], [], ls=""))
            self.texts.append("no edges")
        self.columns = int(
            np.clip(width / (0.55 + 0.06 * max(map(len, self.texts))), 1, len(self.texts))
        )
        self.height = 0.2 + 0.19 * np.ceil(len(self.texts) / self.columns)  # in inches

    def draw(self, owner: Any, **place: Any) -> None:
        blanks = [" "] * len(self.texts)
        legend = owner.legend(
            self.handles, blanks, frameon=False, fontsize=8, ncols=self.columns, **place
        )
        for text, words in zip(legend.get_texts(), self.texts, strict=True):
            text.set(text=words, **LITERAL)


def _draw(
    result: "Result", positions: Array, groups: Any, labels: bool, min_weight: float, ax: Any,
    shared: _Key | None = None,
) -> Any:  # fmt: skip
    codes, names = group_codes(result, groups)
    palette, markers = group_styles(names, codes.max() + 1)
    if not names:  # a colour for each lone node would say nothing
        palette[np.bincount(codes) == 1] = GREY
    margin = np.array([_aspect(result, labels), 1.0])
    low, high = positions.min(axis=0) - 0.7 * margin, positions.max(axis=0) + 0.7 * margin
    inches = (high - low) * CELL * FONT / 72
    inches *= max(1.0, 4.5 / inches.max())
    width = max(inches[0] + 0.1, 6.4) if ax is None else ax.bbox.width / ax.figure.dpi
    key = shared or _Key([result], groups, labels, min_weight, width)
    is_ours, ax = ax is None, axes(ax, (width, inches[1] + 0.1 + key.height))
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    ax.set_axis_off()
    box = np.array(ax.get_position(original=True).size) * ax.figure.get_size_inches() * 72
    box[1] -= 72 * key.height * is_ours
    font = min(float((box / (high - low)).min()) / CELL * 1.15, 10.0)

    i, j, weights = (values[::-1] for values in result._edge_list(min_weight))
    colours, widths = _strokes(
        weights, key.heaviest, min(1.0, 3 * len(positions) / max(len(weights), 1))
    )
    segments = np.stack([positions[i], positions[j]], axis=1)
    ax.add_collection(LineCollection(segments, colors=colours, linewidths=widths, zorder=1))
    if labels:
        for node, position, colour in zip(result.nodes, positions, palette[codes], strict=True):
            frame = {"boxstyle": "round,pad=0.2", "fc": 0.5 + 0.5 * colour, "ec": colour, "lw": 1.0}
            ax.text(
                *position, str(node), size=font, ha="center", va="center", bbox=frame, **LITERAL
            )
    for marker in dict.fromkeys(markers) if not labels else ():
        own = np.array(markers)[codes] == marker
        style = {"s": (1.4 * font) ** 2, "ec": "white", "lw": 0.4, "zorder": 2}
        ax.scatter(*positions[own].T, marker=marker, c=palette[codes[own]], **style)
    if shared is None:
        key.draw(ax, loc="upper center", bbox_to_anchor=(0.5, 0))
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
    """Draw each component apart, with heavier edges darker and wider.

    Negative partial correlations are red. A key below gives the groups, the signs and the widths.

    Parameters
    ----------
    fit
        A `Result` or a fitted estimator.
    groups
        What to colour by: one entry per node, or a Series or dict by name. By default, components.
        Nodes whose entry is missing are grey.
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
    weights = _weights(result, min_weight)
    positions = packed_layout(weights, connected_components(weights)[1], aspect, seed)
    return _draw(result, positions, groups, labels, min_weight, ax)


def graphs(
    fits: Any,
    *,
    titles: Any = None,
    groups: Any = None,
    labels: bool = True,
    min_weight: float = 0.0,
    seed: int = 0,
) -> Any:
    """Draw several graphs over the same nodes on one layout, and return an array of axes.

    `fits` is a joint result or a list of results, and `titles` has a name for each. Widths are on
    one scale. See `graph` for the other options.
    """
    results = [as_result(fit) for fit in fits]
    if not 0 < len(results) <= MAX_PANELS:
        raise InputError(f"From 1 to {MAX_PANELS} graphs can be drawn together: pass a slice.")
    first = results[0]
    orders = [inputs.positions(own.nodes, first.nodes, "A graph") for own in results]
    total = sum(
        _weights(own, min_weight)[order][:, order]
        for own, order in zip(results, orders, strict=True)
    )
    components = connected_components(total, directed=False)[1]
    shared = packed_layout(total, components, _aspect(first, labels), seed)
    columns = int(np.ceil(np.sqrt(len(results)))) if len(results) > 4 else len(results)
    rows, size = (
        -(-len(results) // columns),
        np.clip(np.ptp(shared, axis=0) * CELL * FONT / 72, 3, 9),
    )
    key = _Key(results, groups, labels, min_weight, size[0] * columns)
    inches = size * [columns, rows] + [0, key.height + 0.3 * rows]
    panels = plt.subplots(rows, columns, figsize=inches, layout="constrained", squeeze=False)[
        1
    ].ravel()
    if groups is not None and not inputs.is_labelled(groups):
        groups = dict(
            zip(first.nodes, inputs.one_per_node(groups, first.nodes, "groups"), strict=True)
        )
    for k, (own, order) in enumerate(zip(results, orders, strict=True)):
        _draw(own, shared[np.argsort(order)], groups, labels, min_weight, panels[k], key)
        panels[k].set_title(str(k if titles is None else list(titles)[k]), **LITERAL)
    for unused in panels[len(results) :]:
        unused.remove()
    key.draw(panels[0].figure, loc="outside lower center")
    return panels[: len(results)]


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
