"""Draw the graph itself."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from structgraph._util import inputs
from structgraph._util.arrays import Array
from structgraph._util.errors import InputError
from structgraph.linalg.edges import Edges
from structgraph.plot.key import Key
from structgraph.plot.layout import packed_layout, two_sided_layout
from structgraph.plot.sources import (
    Drawable,
    Groups,
    as_result,
    check_drawable,
    edge_list,
    grouping,
)
from structgraph.plot.style import GREY, LITERAL, axes, group_styles, strokes

MAX_PANELS = 36  # six by six, past which no label can be read
ONE_ROW = 4  # panels
UNCROWDED = 3  # edges per node, past which the light ones fade
NAME_PERCENTILE = 98  # so that one long name does not spread out every node
MARGIN = 0.7  # cells around the nodes

# In points.
INCH = 72
FONT = 7.0  # when the figure is ours to size
LARGEST_FONT = 10.0
# In font sizes.
CELL = 2.3  # a label's room
LETTER_WIDTH = 0.68
LABEL_PADDING = 1.2
MARKER_SIZE = 1.4
FILL = 1.15  # cells have room to spare, so the font may be this much larger than they imply
# In inches.
LEAST_SIDE = 4.5
LEAST_WIDTH = 6.4  # matplotlib's default, which leaves room for the key
BORDER = 0.1
PANEL_SIDES = (3, 9)
TITLE_HEIGHT = 0.3


def _aspect(result: Drawable, labels: bool) -> float:
    """The width of a node's room over its height."""
    check_drawable(result)
    if not labels:
        return 1.0
    longest = float(np.percentile([len(str(node)) for node in result.nodes], NAME_PERCENTILE))
    return max(1.0, (LETTER_WIDTH * longest + LABEL_PADDING) / CELL)


def _edge_sizes(result: Drawable, min_weight: float) -> sparse.csr_array:
    """The sizes of the edges that are drawn."""
    sources, targets, weights = edge_list(result, min_weight)
    return Edges(len(result.nodes), sources, targets).adjacency(np.abs(weights))


def _inches(cells: Array) -> Array:
    return np.asarray(cells * CELL * FONT / INCH)


@dataclass(frozen=True, eq=False)
class _Picture:
    """One graph, with a place for each node and the caller's options."""

    result: Drawable
    positions: Array
    groups: Groups
    labels: bool
    min_weight: float

    def _corners(self) -> tuple[Array, Array]:
        margin = MARGIN * np.array([_aspect(self.result, self.labels), 1.0])
        return self.positions.min(axis=0) - margin, self.positions.max(axis=0) + margin

    def draw_with_key(self, ax: Axes | None) -> Axes:
        """Draw on the given axes, or on a new figure that is large enough for the labels."""
        low, high = self._corners()
        size = _inches(high - low)
        size *= max(1.0, LEAST_SIDE / size.max())
        width = max(size[0] + BORDER, LEAST_WIDTH) if ax is None else ax.bbox.width / ax.figure.dpi
        key = Key([self.result], self.groups, self.labels, self.min_weight, width)
        key_height = key.height if ax is None else 0.0
        ax = axes(ax, (width, size[1] + BORDER + key_height))
        self.draw(ax, key.heaviest, key_height)
        key.draw(ax, loc="upper center", bbox_to_anchor=(0.5, 0))
        return ax

    def draw(self, ax: Axes, heaviest: float, key_height: float = 0.0) -> None:
        """Draw in a font that fits the axes, of which a key will take `key_height` inches."""
        low, high = self._corners()
        ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
        ax.set_axis_off()
        room = np.array(ax.get_position(original=True).size) * ax.figure.get_size_inches() * INCH
        room[1] -= INCH * key_height
        points_per_cell = float((room / (high - low)).min())
        self._draw_edges(ax, heaviest)
        self._draw_nodes(ax, font=min(points_per_cell / CELL * FILL, LARGEST_FONT))

    def _draw_edges(self, ax: Axes, heaviest: float) -> None:
        sources, targets, weights = edge_list(self.result, self.min_weight)
        segments = np.stack([self.positions[sources], self.positions[targets]], axis=1)
        openness = min(1.0, UNCROWDED * len(self.positions) / max(len(weights), 1))
        colours, widths = strokes(weights, heaviest, openness)
        # In reverse, so that the heaviest lie on top.
        lines = LineCollection(
            segments[::-1], colors=colours[::-1], linewidths=widths[::-1], zorder=1
        )
        ax.add_collection(lines)

    def _draw_nodes(self, ax: Axes, font: float) -> None:
        codes, names = grouping(self.result, self.groups)
        palette, markers = group_styles(names, codes.max() + 1)
        if not names:  # a colour for each lone node would say nothing
            palette[np.bincount(codes) == 1] = GREY
        colours = palette[codes]
        if self.labels:
            for node, (x, y), colour in zip(
                self.result.nodes, self.positions, colours, strict=True
            ):
                pale = 0.5 + 0.5 * colour
                frame = {"boxstyle": "round,pad=0.2", "fc": pale, "ec": colour, "lw": 1.0}
                ax.text(x, y, str(node), size=font, ha="center", va="center", bbox=frame, **LITERAL)
            return
        style = {"s": (MARKER_SIZE * font) ** 2, "ec": "white", "lw": 0.4, "zorder": 2}
        for marker in dict.fromkeys(markers):
            has_marker = np.array(markers)[codes] == marker
            x, y = self.positions[has_marker].T
            ax.scatter(x, y, marker=marker, c=colours[has_marker], **style)


def graph(
    fit: object,
    *,
    groups: Groups = None,
    labels: bool = True,
    min_weight: float = 0.0,
    seed: int = 0,
    ax: Axes | None = None,
) -> Axes:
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
    sizes = _edge_sizes(result, min_weight)
    _, components = connected_components(sizes)
    positions = packed_layout(sizes, components, aspect, seed)
    return _Picture(result, positions, groups, labels, min_weight).draw_with_key(ax)


def graphs(
    fits: Iterable[object],
    *,
    titles: Iterable[Hashable] | None = None,
    groups: Groups = None,
    labels: bool = True,
    min_weight: float = 0.0,
    seed: int = 0,
) -> Array:
    """Draw several graphs on one layout, and return an array of axes.

    `fits` is a joint result or a list of results, and `titles` has a name for each. Widths are on
    one scale. See `graph` for the other options.
    """
    results = [as_result(fit) for fit in fits]
    if not 0 < len(results) <= MAX_PANELS:
        raise InputError(f"From 1 to {MAX_PANELS} graphs can be drawn together: pass a slice.")
    first = results[0]
    every_node = dict.fromkeys(node for result in results for node in result.nodes)
    numbers = {node: number for number, node in enumerate(every_node)}
    places = [np.array([numbers[node] for node in result.nodes]) for result in results]
    identity = sparse.eye_array(len(numbers), format="csr")
    total = sum(
        identity[own].T @ _edge_sizes(result, min_weight) @ identity[own]
        for result, own in zip(results, places, strict=True)
    )
    _, components = connected_components(total, directed=False)
    positions = packed_layout(total, components, _aspect(first, labels), seed)
    if groups is not None and not inputs.is_labelled(groups):  # the others may have another order
        entries = inputs.one_per_node(groups, first.nodes, "groups")
        groups = dict(zip(first.nodes, entries, strict=True))

    count = len(results)
    columns = count if count <= ONE_ROW else math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    width, height = np.clip(_inches(np.ptp(positions, axis=0)), *PANEL_SIDES)
    key = Key(results, groups, labels, min_weight, width * columns)
    size = (width * columns, height * rows + (key.height + TITLE_HEIGHT * rows))
    figure, grid = plt.subplots(rows, columns, figsize=size, layout="constrained", squeeze=False)
    panels: Array = grid.ravel()

    names = list(range(count) if titles is None else titles)
    for k, (result, own) in enumerate(zip(results, places, strict=True)):
        picture = _Picture(result, positions[own], groups, labels, min_weight)
        picture.draw(panels[k], key.heaviest)
        panels[k].set_title(str(names[k]), **LITERAL)
    for unused in panels[count:]:
        unused.remove()
    key.draw(figure, loc="outside lower center")
    return panels[:count]


def bipartite(
    fit: object,
    *,
    groups: Groups = None,
    labels: bool = True,
    min_weight: float = 0.0,
    ax: Axes | None = None,
) -> Axes:
    """Draw the smaller side in a line, and the larger above it. See `graph` for the options."""
    result = as_result(fit)
    if not hasattr(result, "left"):
        raise InputError("A two-sided layout needs a result for Bipartite: use plot.graph.")
    is_above = result.left
    B = result.biadjacency
    if B.shape[0] < B.shape[1]:
        is_above = ~is_above
        B = B.T
    above, below = two_sided_layout(B, _aspect(result, labels))
    positions = np.zeros((len(is_above), 2))
    positions[is_above] = above
    positions[~is_above] = below
    return _Picture(result, positions, groups, labels, min_weight).draw_with_key(ax)
