"""How a node is drawn, and the cell that it needs for that. A cell is one unit high."""

from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Nodes

NAME_PERCENTILE = 98  # so that one long name does not spread out every node
LONGEST_FRAMED = 5  # letters, as in a ticker; no layout can keep edges from under wider frames

# In font sizes.
LETTER_WIDTH = 0.68
PADDING = 1.2
CELL_HEIGHT = 2.3
CELL_HEIGHT_WITH_CAPTION = 2.8
MARKER = 1.2
MARKER_WITH_CAPTION = 1.0

CELLS_PER_NODE = 2.0
LANES = 5.0  # times the product of the half axes below
REACH = 0.55  # of a cell's sides: the half axes of an ellipse that holds a node with a little air


class Shape(NamedTuple):
    """A name in a frame, or a marker that may have the name above it.

    Attributes
    ----------
    aspect
        The cell's width.
    height, marker
        Those of the cell and of the marker, in font sizes. A framed name has no marker.
    obstacle
        The half axes of the ellipse that other nodes' edges should miss.
    """

    aspect: float
    height: float
    marker: float | None
    has_name: bool
    obstacle: tuple[float, float]

    @property
    def room(self) -> float:
        """The area that a layout gives each node: its cell, with lanes for edges beside it."""
        return CELLS_PER_NODE * self.aspect + LANES * self.obstacle[0] * self.obstacle[1]


def shape_of(nodes: Nodes, labels: bool) -> Shape:
    """The shape that suits these names."""
    if not labels:
        return Shape(1.0, CELL_HEIGHT, MARKER, False, (REACH, REACH))
    longest = float(np.percentile([len(str(node)) for node in nodes], NAME_PERCENTILE))
    width = LETTER_WIDTH * longest + PADDING
    if longest <= LONGEST_FRAMED:
        aspect = max(1.0, width / CELL_HEIGHT)
        return Shape(aspect, CELL_HEIGHT, None, True, (REACH * aspect, REACH))
    height = CELL_HEIGHT_WITH_CAPTION
    radius = MARKER_WITH_CAPTION / height
    return Shape(width / height, height, MARKER_WITH_CAPTION, True, (radius, radius))
