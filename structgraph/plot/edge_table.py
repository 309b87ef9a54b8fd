"""Read a table of edges, such as that of `edge_tests`, as a graph to draw."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from structgraph._util import inputs
from structgraph._util.arrays import Array, Nodes
from structgraph._util.errors import InputError
from structgraph.linalg.edges import Edges

ENDS = ["source", "target"]
WEIGHT_COLUMNS = ("weight", "estimate", "difference")  # the first that a table has is drawn


@dataclass(frozen=True, eq=False)
class EdgeTable:
    """A `Drawable`, whose edges are in order from the heaviest."""

    nodes: Nodes
    edges: Edges
    weights: Array
    weight_name: str

    @property
    def labels(self) -> Array:
        """The connected component of each node."""
        return self.edges.components

    @property
    def adjacency(self) -> sparse.csr_array:
        """The weights as a symmetric matrix."""
        return self.edges.adjacency(self.weights)

    def _edge_list(self, min_weight: float) -> tuple[Array, Array, Array]:
        inputs.check_number(min_weight, "min_weight")
        is_drawn = np.abs(self.weights) >= min_weight
        return self.edges.head[is_drawn], self.edges.tail[is_drawn], self.weights[is_drawn]


def _weight_column(table: pd.DataFrame) -> str:
    present = [name for name in WEIGHT_COLUMNS if name in table]
    if not present or not set(ENDS) <= set(table) or not table.columns.is_unique:
        raise InputError(
            "A table of edges needs the columns 'source', 'target' and one of "
            f"{inputs.listing(WEIGHT_COLUMNS)}, once each, but has {inputs.listing(table)}."
        )
    return present[0]


def _numbered(ends: Array, nodes: Iterable[Hashable] | None) -> tuple[Nodes, Array]:
    """The nodes, and the number of each end among them."""
    named = dict.fromkeys(ends.ravel())
    numbers = {node: k for k, node in enumerate(named if nodes is None else dict.fromkeys(nodes))}
    unknown = [name for name in named if name not in numbers]
    if unknown:
        raise InputError(f"nodes lacks {inputs.listing(unknown)}, which the table names.")
    if not numbers:
        raise InputError("The table has no edges. To draw the nodes alone, pass nodes.")
    pairs = np.array([numbers[name] for name in ends.ravel()], dtype=np.intp)
    return tuple(numbers), pairs.reshape(-1, 2)


def read_edge_table(table: pd.DataFrame, nodes: Iterable[Hashable] | None) -> EdgeTable:
    """Without `nodes`, they are those that the table names, in order of appearance."""
    name = _weight_column(table)
    weights = inputs.as_table(table[[name]], "The table of edges")[0].ravel()
    is_incomplete = ~np.isfinite(weights) | table[ENDS].isna().any(axis=1).to_numpy()
    if is_incomplete.any():
        rows = inputs.listing(table.index[is_incomplete])
        raise InputError(
            f"The rows {rows} of the table lack a source, a target or a finite {name}."
        )
    names, pairs = _numbered(table[ENDS].astype(object).to_numpy(), nodes)
    pairs.sort(axis=1)
    is_extra = (pairs[:, 0] == pairs[:, 1]) | pd.DataFrame(pairs).duplicated().to_numpy()
    if is_extra.any():
        rows = inputs.listing(table.index[is_extra])
        raise InputError(f"The rows {rows} of the table repeat a pair, or join a node to itself.")
    order = np.argsort(-np.abs(weights), kind="stable")
    order = order[weights[order] != 0]
    edges = Edges(len(names), pairs[order, 0], pairs[order, 1])
    return EdgeTable(names, edges, weights[order], name)
