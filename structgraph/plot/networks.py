"""Draw the graph itself."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Rectangle
from matplotlib.patheffects import withStroke
from matplotlib.transforms import offset_copy
from scipy import sparse

from structgraph._util import inputs
from structgraph._util.arrays import Array, Nodes
from structgraph._util.errors import InputError
from structgraph.linalg.edges import Edges
from structgraph.plot.key import Key
from structgraph.plot.layout import cell_height, packed_layout, two_sided_layout
from structgraph.plot.shapes import Shape, shape_of
from structgraph.plot.sources import (
    Coordinates,
    Drawable,
    Groups,
    Names,
    as_graph,
    as_graphs,
    as_result,
    check_drawable,
    coordinates,
    edge_list,
    grouping,
)
from structgraph.plot.style import GREY, LITERAL, axes, component_colours, group_styles, strokes

MAX_PANELS = 36  # six by six, past which no label can be read
ONE_ROW = 4  # panels
UNCROWDED = 3  # edges per node, past which the light ones fade
MARGIN = 0.7  # cells around the nodes

# In points.
INCH = 72
FONT = 7.0  # when the figure is ours to size
LARGEST_FONT = 10.0
# In font sizes.
HALO = 0.3  # the white around the letters of a name that edges may cross
FILL = 1.15  # cells have room to spare, so the font may be this much larger than they imply
# In inches.
LEAST_SIDE = 4.5
LEAST_WIDTH = 6.4  # matplotlib's default, which leaves room for the key
BORDER = 0.1
PANEL_SIDES = (3, 9)
TITLE_HEIGHT = 0.3


def _edge_sizes(result: Drawable, min_weight: float) -> sparse.csr_array:
    """The sizes of the edges that are drawn."""
    sources, targets, weights = edge_list(result, min_weight)
    return Edges(len(result.nodes), sources, targets).adjacency(np.abs(weights))


class _Layout(NamedTuple):
    """The nodes, their shape and their places, and the height of a cell in those coordinates."""

    nodes: Nodes
    shape: Shape
    points: Array
    cell: float = 1.0

    def places(self, nodes: Nodes) -> Array:
        """The points of some of the nodes."""
        return self.points[_numbers(nodes, self.nodes)]

    def corners(self) -> tuple[Array, Array]:
        """Those of the picture, with a margin."""
        margin = MARGIN * self.cell * np.array([self.shape.aspect, 1.0])
        return self.points.min(axis=0) - margin, self.points.max(axis=0) + margin

    def inches(self) -> Array:
        """The size at which the names can be read."""
        low, high = self.corners()
        return np.asarray((high - low) / self.cell * self.shape.height * FONT / INCH)


def _numbers(some: Nodes, nodes: Nodes) -> Array:
    numbers = {node: number for number, node in enumerate(nodes)}
    return np.array([numbers[node] for node in some])


def _lay_out(
    results: list[Drawable], pos: Coordinates | None, labels: bool, min_weight: float, seed: int
) -> _Layout:
    """The caller's coordinates, or one layout for the edges of all the results."""
    for result in results:
        check_drawable(result)
    nodes = tuple(dict.fromkeys(node for result in results for node in result.nodes))
    shape = shape_of(nodes, labels)
    if pos is not None:
        points = coordinates(pos, nodes)
        return _Layout(nodes, shape, points, cell_height(points, shape))
    identity = sparse.eye_array(len(nodes), format="csr")
    total = sparse.csr_array(identity.shape)
    for result in results:
        own = identity[_numbers(result.nodes, nodes)]
        total += own.T @ _edge_sizes(result, min_weight) @ own
    return _Layout(nodes, shape, packed_layout(total, shape, seed))


@dataclass(frozen=True, eq=False)
class _Picture:
    """One graph, with a layout that covers its nodes, and the caller's options."""

    result: Drawable
    layout: _Layout
    groups: Groups
    min_weight: float

    @property
    def points(self) -> Array:
        return self.layout.places(self.result.nodes)

    def draw_with_key(self, ax: Axes | None, *, keep_frame: bool = False) -> Axes:
        """Draw on the given axes, or on a new figure that is large enough for the labels."""
        size = self.layout.inches()
        size *= max(1.0, LEAST_SIDE / size.max())
        width = max(size[0] + BORDER, LEAST_WIDTH) if ax is None else ax.bbox.width / ax.figure.dpi
        key = Key([self.result], self.groups, self.layout.shape, self.min_weight, width)
        key_height = key.height if ax is None else 0.0
        ax = axes(ax, (width, size[1] + BORDER + key_height))
        self.draw(ax, key.heaviest, key_height, keep_frame=keep_frame)
        below_ticks = -ax.xaxis.get_tightbbox().height / ax.bbox.height if ax.axison else 0
        key.draw(ax, loc="upper center", bbox_to_anchor=(0.5, below_ticks))
        return ax

    def draw(
        self, ax: Axes, heaviest: float, key_height: float = 0.0, *, keep_frame: bool = False
    ) -> None:
        """Draw in a font that fits the axes, of which a key will take `key_height` inches."""
        low, high = self.layout.corners()
        if not keep_frame:
            ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
            ax.set_axis_off()
        self._draw_edges(ax, heaviest)
        ax.autoscale_view()  # which changes no limits that were set
        room = np.array(ax.get_position(original=True).size) * ax.figure.get_size_inches() * INCH
        room[1] -= INCH * key_height
        cell = self.layout.cell * float((room / np.abs(ax.viewLim.size)).min())
        self._draw_nodes(ax, font=min(cell / self.layout.shape.height * FILL, LARGEST_FONT))

    def _draw_edges(self, ax: Axes, heaviest: float) -> None:
        sources, targets, weights = edge_list(self.result, self.min_weight)
        points = self.points
        segments = np.stack([points[sources], points[targets]], axis=1)
        openness = min(1.0, UNCROWDED * len(points) / max(len(weights), 1))
        colours, widths = strokes(weights, heaviest, openness)
        # In reverse, so that the heaviest lie on top.
        lines = LineCollection(
            segments[::-1], colors=colours[::-1], linewidths=widths[::-1], zorder=1
        )
        ax.add_collection(lines)
        ax.update_datalim(points)

    def _draw_nodes(self, ax: Axes, font: float) -> None:
        codes, names = grouping(self.result, self.groups)
        palette, markers = group_styles(names, codes.max() + 1)
        if not names:  # a colour for each lone node would say nothing
            palette = component_colours(codes)
        colours = palette[codes]
        shape = self.layout.shape
        if shape.marker is None:
            self._draw_framed_names(ax, font, colours)
            return
        diameter = shape.marker * font
        style = {"s": diameter**2, "ec": "white", "lw": 0.4, "zorder": 2}
        for marker in dict.fromkeys(markers):
            has_marker = np.array(markers)[codes] == marker
            x, y = self.points[has_marker].T
            ax.scatter(x, y, marker=marker, c=colours[has_marker], **style)
        if shape.has_name:
            self._draw_captions(ax, font, rise=diameter / 2)

    def _draw_framed_names(self, ax: Axes, font: float, colours: Array) -> None:
        for node, (x, y), colour in zip(self.result.nodes, self.points, colours, strict=True):
            pale = 0.5 + 0.5 * colour
            frame = {"boxstyle": "round,pad=0.2", "fc": pale, "ec": colour, "lw": 1.0}
            ax.text(x, y, str(node), size=font, ha="center", va="center", bbox=frame, **LITERAL)

    def _draw_captions(self, ax: Axes, font: float, rise: float) -> None:
        style = {
            "transform": offset_copy(ax.transData, ax.figure, y=rise, units="points"),
            "path_effects": [withStroke(linewidth=HALO * font, foreground="white")],
        }
        for node, (x, y) in zip(self.result.nodes, self.points, strict=True):
            ax.text(x, y, str(node), size=font, ha="center", va="bottom", **style, **LITERAL)


def positions(
    fit: object, *, nodes: Names = None, labels: bool = True, min_weight: float = 0.0, seed: int = 0
) -> pd.DataFrame:
    """Where `graph` puts each node under these options: a table of x and y, to pass on as `pos`.

    For a joint fit or a list of fits, it is the layout that `graphs` gives them.
    """
    fit = getattr(fit, "result_", fit)
    fits = fit if isinstance(fit, Iterable) else [fit]
    layout = _lay_out(as_graphs(fits, nodes), None, labels, min_weight, seed)
    names = pd.Index(layout.nodes, name="node", tupleize_cols=False)
    return pd.DataFrame(layout.points, index=names, columns=["x", "y"])


def graph(
    fit: object,
    *,
    nodes: Names = None,
    pos: Coordinates | None = None,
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
        A `Result`, a fitted estimator, or a DataFrame of edges with the columns source, target, and
        weight, estimate or difference.
    nodes
        For a table of edges, all the nodes in order, so that those with no edge are drawn too.
    pos
        Each node's x and y, as on a map: a dict or a DataFrame by name, or an array in the order of
        the nodes. `positions` gives another picture's. If `ax` already shows something in these
        coordinates, the graph is laid over it.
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
    result = as_graph(fit, nodes)
    picture = _Picture(
        result, _lay_out([result], pos, labels, min_weight, seed), groups, min_weight
    )
    is_overlay = pos is not None and ax is not None and ax.has_data()
    return picture.draw_with_key(ax, keep_frame=is_overlay)


def graphs(
    fits: Iterable[object],
    *,
    nodes: Names = None,
    titles: Iterable[Hashable] | None = None,
    pos: Coordinates | None = None,
    groups: Groups = None,
    labels: bool = True,
    min_weight: float = 0.0,
    seed: int = 0,
) -> Array:
    """Draw several graphs on one layout, and return an array of axes.

    `fits` is a joint result or a list of results or tables, and `titles` has a name for each.
    Widths are on one scale. See `graph` for the other options.
    """
    results = as_graphs(fits, nodes)
    if not 0 < len(results) <= MAX_PANELS:
        raise InputError(f"From 1 to {MAX_PANELS} graphs can be drawn together: pass a slice.")
    first = results[0]
    layout = _lay_out(results, pos, labels, min_weight, seed)
    if groups is not None and not inputs.is_labelled(groups):  # the others may have another order
        entries = inputs.one_per_node(groups, first.nodes, "groups")
        groups = dict(zip(first.nodes, entries, strict=True))

    count = len(results)
    columns = count if count <= ONE_ROW else math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    width, height = np.clip(layout.inches(), *PANEL_SIDES)
    key = Key(results, groups, layout.shape, min_weight, width * columns)
    size = (width * columns, height * rows + (key.height + TITLE_HEIGHT * rows))
    figure, grid = plt.subplots(rows, columns, figsize=size, layout="constrained", squeeze=False)
    panels: Array = grid.ravel()

    names = list(range(count) if titles is None else titles)
    for k, result in enumerate(results):
        _Picture(result, layout, groups, min_weight).draw(panels[k], key.heaviest)
        # Without a frame, a panel's components could be read as its neighbour's.
        frame = {"transform": panels[k].transAxes, "fill": False, "ec": GREY, "clip_on": False}
        panels[k].add_patch(Rectangle((0, 0), 1, 1, **frame))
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
    check_drawable(result)
    is_above = result.left if 2 * result.left.sum() >= len(result.nodes) else ~result.left
    shape = shape_of(result.nodes, labels)
    points = two_sided_layout(_edge_sizes(result, 0.0), is_above, shape)
    layout = _Layout(result.nodes, shape, points)
    return _Picture(result, layout, groups, min_weight).draw_with_key(ax)
