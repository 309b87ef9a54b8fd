"""Any symmetric matrix."""

from dataclasses import dataclass

from scipy import sparse

from structgraph._util.arrays import Array
from structgraph.modeling.spaces import Space
from structgraph.variables.base import Variable


class SymmetricSpace(Space):
    """x holds a symmetric matrix's signed entries on the edges, and then its diagonal."""

    entries_per_node = 1
    diagonal_map = "nodes"
    weight_name = "entry"

    def diagonal_operator(self) -> sparse.csr_array:
        return self.node_operator()

    def diagonal(self, x: Array) -> Array:
        return x[self.part("nodes")]


@dataclass(frozen=True)
class Symmetric(Variable):
    """Any symmetric matrix: a difference of two networks, a pseudo-likelihood's, Ising couplings.

    It need not be definite. A result's edges are its entries off the diagonal.

    Examples
    --------
    >>> import cvxpy as cp, numpy as np, structgraph as sg
    >>> D = sg.Symmetric(nodes=2)
    >>> distance = cp.sum_squares(D.matrix - np.array([[0, -3], [-3, 0]])) / 2
    >>> sg.Problem(D, distance + sg.L1(1.0)).solve().edges().weight.round(3).tolist()
    [-2.0]
    """

    space_type = SymmetricSpace

    def formula(self) -> str:
        return "A = A'"
