"""The colours, markers and lines that the pictures share. Their numbers are a matter of taste."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.legend import Legend

from structgraph._util.arrays import Array
from structgraph.plot.sources import UNLABELLED

LITERAL = {"parse_math": False, "usetex": False}  # users' text is never read as maths
# Hues far apart, and where two are near, one is dark and the other light.
PALETTE = (
    "#1f63c6", "#f28e1c", "#2ca02c", "#d62728", "#7b2fbe", "#19d3e6", "#f2d60f",
    "#ff8ad8", "#6b3d1e", "#3a3a3a", "#a6e65a", "#00786b", "#c4008c", "#9db8ff",
)  # fmt: skip
GOLDEN_STEP = 0.618  # along a colour map, it keeps consecutive groups far apart
GREY = (0.72, 0.72, 0.72)
MARKERS = "osD^v"
FEW_GROUPS = 6  # more are hard to tell apart by colour alone

POSITIVE = (0.25, 0.27, 0.3)
NEGATIVE = (0.85, 0.2, 0.15)
# Those of the lightest edge, and what the heaviest adds. Widths are in points.
LEAST_OPACITY = 0.35
ADDED_OPACITY = 0.45
LEAST_WIDTH = 0.4
ADDED_WIDTH = 1.6
HEAVIEST_PERCENTILE = 97  # so that a few outliers do not make every other edge thin
FADING = 1.5  # the power by which light edges fade as the picture fills up


class GroupStyles(NamedTuple):
    """A colour and a marker for each group."""

    colours: Array
    markers: list[str]


class Strokes(NamedTuple):
    """A colour and a width for each edge."""

    colours: Array
    widths: Array


def axes(ax: Axes | None, size: tuple[float, float]) -> Axes:
    """The given axes, or those of a new figure of this size in inches."""
    if ax is None:
        _, ax = plt.subplots(figsize=size, layout="constrained")
    return ax


def group_styles(names: list[Hashable], count: int) -> GroupStyles:
    """The styles of `count` groups, which have `names` if the caller gave them."""
    if count <= len(PALETTE):
        colours = to_rgba_array(PALETTE)[:count, :3]
    else:
        colours = plt.get_cmap("turbo")(np.arange(count) * GOLDEN_STEP % 1)[:, :3]
    if names and names[-1] is UNLABELLED:
        colours[-1] = GREY
    markers = MARKERS if len(names) > FEW_GROUPS else MARKERS[:1]
    return GroupStyles(colours, [markers[n % len(markers)] for n in range(count)])


def component_colours(labels: Array) -> Array:
    """A colour for each component. Lone nodes are grey, and use up none of the palette."""
    has_edges = np.bincount(labels) > 1
    colours = np.tile(GREY, (len(has_edges), 1))
    colours[has_edges] = group_styles([], has_edges.sum()).colours
    return colours


def heaviest_of(weights: Array) -> float:
    """The size from which an edge has the widest stroke."""
    return float(np.percentile(np.abs(weights), HEAVIEST_PERCENTILE)) if len(weights) else 1.0


def strokes(weights: Array, heaviest: float, openness: float = 1.0) -> Strokes:
    """Heavier edges are darker and wider. `openness` falls from 1 as a picture fills with edges."""
    strength = np.minimum(np.abs(weights) / heaviest, 1.0)
    rgb = np.where(weights[:, None] < 0, NEGATIVE, POSITIVE)
    opacity = LEAST_OPACITY * openness**FADING + ADDED_OPACITY * strength
    return Strokes(np.column_stack([rgb, opacity]), LEAST_WIDTH + ADDED_WIDTH * strength)


def set_literal_texts(legend: Legend, texts: Sequence[str]) -> None:
    """Fill in a legend of blanks. Given at the start, a text that begins with _ would be hidden."""
    for entry, text in zip(legend.get_texts(), texts, strict=True):
        entry.set(text=text, **LITERAL)
