"""The legend of a graph: its groups, and the signs and widths of its edges."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from structgraph._util.arrays import Array
from structgraph.plot.shapes import Shape
from structgraph.plot.sources import Drawable, Groups, edge_list, grouping
from structgraph.plot.style import group_styles, heaviest_of, set_literal_texts, strokes

FONT = 8  # points
LIGHT_SHARE = 0.25  # of the heavy sample line's weight
# In inches, at that font.
SYMBOL_WIDTH = 0.55
LETTER_WIDTH = 0.06
ROW_HEIGHT = 0.19
PADDING = 0.2


class Key:
    """The legend of one or several graphs, in a picture that is `width` inches wide.

    It also sets the `heaviest` weight, which puts all their edges on one scale.
    """

    def __init__(
        self, results: list[Drawable], groups: Groups, shape: Shape, min_weight: float, width: float
    ) -> None:
        weights = np.concatenate([edge_list(result, min_weight).weights for result in results])
        self.heaviest = heaviest_of(weights)
        self.handles: list[Line2D] = []
        self.texts: list[str] = []
        self._add_groups(results[0], groups, shape)
        n_groups = len(self.texts)
        self._add_edges(weights, results[0].weight_name, min_weight)
        entry_width = SYMBOL_WIDTH + LETTER_WIDTH * max(map(len, self.texts))
        n_rows = math.ceil(len(self.texts) / max(int(width / entry_width), 1))
        if n_rows > 1:  # blanks let the edges start a column of their own
            n_rows = max(n_rows, len(self.texts) - n_groups)
            self._spread_groups(n_groups, n_rows)
            self._add_blanks(len(self.texts), -len(self.texts) % n_rows)
        self.columns = len(self.texts) // n_rows
        self.height = PADDING + ROW_HEIGHT * n_rows

    def _spread_groups(self, n_groups: int, n_rows: int) -> None:
        """Give the groups whole columns, whose lengths differ by one at most."""
        n_columns = math.ceil(n_groups / n_rows)
        for column in range(n_columns):
            length = len(range(column, n_groups, n_columns))
            self._add_blanks(column * n_rows + length, n_rows - length)

    def _add_blanks(self, position: int, count: int) -> None:
        self.handles[position:position] = [Line2D([], [], ls="") for _ in range(count)]
        self.texts[position:position] = [""] * count

    def _add(self, text: str, **style: object) -> None:
        self.handles.append(Line2D([], [], **style))
        self.texts.append(text)

    def _add_groups(self, result: Drawable, groups: Groups, shape: Shape) -> None:
        names = grouping(result, groups).names
        colours, markers = group_styles(names, len(names))
        for name, colour, marker in zip(names, colours, markers, strict=True):
            self._add(str(name), marker=marker if shape.marker else "s", ls="", color=colour)

    def _sample_sizes(self, min_weight: float) -> list[float]:
        """A round, heavy weight and a light one, neither of which `min_weight` leaves out."""
        heavy = float(f"{self.heaviest:.1g}")
        if heavy <= min_weight:
            heavy = max(float(f"{self.heaviest:.2g}"), min_weight)
        light = max(LIGHT_SHARE * heavy, min_weight)
        return [heavy, light] if light < heavy else [heavy]

    def _add_edges(self, weights: Array, name: str, min_weight: float) -> None:
        signs = [sign for sign in (1, -1) if (sign * weights > 0).any()]
        if not signs:
            self._add("no edges", ls="")
            return
        shown = np.outer(signs, self._sample_sizes(min_weight)).ravel()
        colours, widths = strokes(shown, self.heaviest)
        for weight, colour, width in zip(shown, colours, widths, strict=True):
            text = f"{name} {weight:.3g}".replace("-", "\N{MINUS SIGN}")
            self._add(text, color=colour, lw=width)

    def draw(self, owner: Axes | Figure, **place: object) -> None:
        """Add the legend, where matplotlib's options `place` it."""
        blanks = [" "] * len(self.texts)
        legend = owner.legend(
            self.handles, blanks, frameon=False, fontsize=FONT, ncols=self.columns, **place
        )
        set_literal_texts(legend, self.texts)
