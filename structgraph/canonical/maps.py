"""The linear maps through which atoms see x."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph.modeling.spaces import Space


@dataclass(frozen=True, eq=False)
class Map:
    """A view of the space's matrix, which engines know by name and need not form."""

    name: str

    def operator(self, space: Space) -> sparse.csr_array:
        """The map as a sparse matrix, on the first entries of x."""
        m = len(space.edges)
        if self.name == "edges":
            return sparse.eye_array(m, space.size, format="csr")
        if self.name == "diagonal":
            return sparse.eye_array(len(space.nodes), space.size, k=m, format="csr")
        return space.own_operator(self.name)

    def apply(self, space: Space, x: Array) -> Array:
        """The image of x."""
        if self.name == "edges":
            return space.weights(x)
        if self.name == "degrees":
            return space.edges.degrees(space.weights(x))
        operator = self.operator(space)
        return np.asarray(operator @ x[: operator.shape[1]])

    def on_columns(self, index: Array) -> "Map":
        """The map on some of the entries of x."""
        return self


EDGES, DIAGONAL, DEGREES, MATRIX = Map("edges"), Map("diagonal"), Map("degrees"), Map("matrix")
LOW_RANK = Map("low_rank")  # the Z of a precision with hidden nodes, whose MATRIX is A - Z


@dataclass(frozen=True, eq=False)
class Declared(Map):
    """What a user's term sees: its `acts_on`, with the nodes as they were declared."""

    acts_on: str

    def operator(self, space: Space) -> sparse.csr_array:
        return space.operator(self.acts_on)


@dataclass(frozen=True, eq=False)
class Rows(Map):
    """Any sparse matrix. It may reach the auxiliary variables, which follow the space's in x."""

    matrix: sparse.csr_array

    def operator(self, space: Space) -> sparse.csr_array:
        return self.matrix

    def on_columns(self, index: Array) -> "Rows":
        return replace(self, matrix=self.matrix[:, index[index < self.matrix.shape[1]]])
