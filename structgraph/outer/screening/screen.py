"""What a screen answers."""

from typing import NamedTuple

from structgraph.linalg.edges import Edges
from structgraph.modeling.solution import Cleared


class Widening(NamedTuple):
    """Edges that hold every pair which breaks optimality, and what is known of the others.

    If no pair does, they are the very edges that the model has.
    """

    edges: Edges
    cleared: Cleared | None = None
