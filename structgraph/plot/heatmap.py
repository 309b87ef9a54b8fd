"""Draw a graph's weights as a matrix."""

from collections.abc import Hashable, Sequence

import numpy as np
from matplotlib.axes import Axes
from scipy.cluster.hierarchy import leaves_list, linkage

from structgraph._util.arrays import Array
from structgraph.plot.sources import Groups, Names, as_graph, check_drawable, grouping
from structgraph.plot.style import LITERAL, axes

WALK = 6  # steps, which spread over a cluster and seldom leave it
MOST_FINELY_ORDERED = 600  # nodes; the best order of a dendrogram's leaves takes cubic time
NAMED_TICKS = 130  # more node names than this do not fit along a matrix
MOST_OUTLINED = 30  # groups; more lines would hide the matrix
DARKEST_PERCENTILE = 95  # so that a few outliers do not make every other edge pale
# In inches.
SIDE_PER_NODE = 0.075
SIDES = (4.5, 9.0)
BAR_WIDTH = 1.2
BAR_LENGTH = 0.6  # of the side
FONT = 8  # points, at most
FONT_PER_INCH = 52  # of a row's height, which leaves a gap between names


def _leaf_positions(weights: Array) -> Array:
    """Each node's place in a dendrogram of where a few steps of a lazy random walk from it end."""
    degrees = weights.sum(axis=1)
    stays = np.where(degrees > 0, degrees, 1.0)
    step = (weights + np.diag(stays)) / (degrees + stays)[:, None]
    ends = np.sqrt(np.linalg.matrix_power(step, WALK))
    tree = linkage(ends, "ward", optimal_ordering=len(ends) <= MOST_FINELY_ORDERED)
    return np.argsort(leaves_list(tree))


def _show_weights(ax: Axes, weights: Array, name: str) -> None:
    darkest = 1.0
    if weights.any():
        darkest = float(np.percentile(np.abs(weights[weights != 0]), DARKEST_PERCENTILE))
    is_signed = weights.min() < 0
    image = ax.imshow(
        weights,
        cmap="RdBu" if is_signed else "Blues",
        vmin=-darkest if is_signed else 0.0,
        vmax=darkest,
        interpolation="none",
    )
    extend = "both" if is_signed else "max"
    ax.figure.colorbar(image, ax=ax, shrink=BAR_LENGTH, label=name, extend=extend)


def _name_ticks(ax: Axes, ticks: Array, names: Sequence[Hashable], font: float) -> None:
    texts = [str(name) for name in names]
    ax.set_xticks(ticks, texts, rotation=90, size=font, **LITERAL)
    ax.set_yticks(ticks, texts, size=font, **LITERAL)
    ax.tick_params(length=0)


def matrix(
    fit: object, *, nodes: Names = None, groups: Groups = None, ax: Axes | None = None
) -> Axes:
    """Show the edge weights or partial correlations, with each cluster's nodes together.

    The nodes are ordered by `groups`, or else by component, and within each by hierarchical
    clustering of the graph. See `graph` for a table of edges and its `nodes`.
    """
    result = as_graph(fit, nodes)
    codes, names = grouping(result, groups)
    check_drawable(result)
    p = len(codes)
    weights = result.adjacency.toarray()
    order = np.lexsort((_leaf_positions(np.abs(weights)), codes))
    side = float(np.clip(SIDE_PER_NODE * p, *SIDES))
    ax = axes(ax, (side + BAR_WIDTH, side))
    _show_weights(ax, weights[np.ix_(order, order)], result.weight_name)

    sizes = np.bincount(codes)
    ends = np.cumsum(sizes)
    if not weights.any():
        ax.text(0.5, 0.5, "no edges", transform=ax.transAxes, ha="center", va="center")
    elif len(sizes) <= MOST_OUTLINED:
        for end in ends[:-1]:
            ax.axhline(end - 0.5, color="0.4", lw=0.5)
            ax.axvline(end - 0.5, color="0.4", lw=0.5)

    if p <= NAMED_TICKS:
        font = min(FONT, FONT_PER_INCH * side / p)
        _name_ticks(ax, np.arange(p), [result.nodes[i] for i in order], font)
    elif names:
        _name_ticks(ax, ends - sizes / 2, names, FONT)
    return ax
