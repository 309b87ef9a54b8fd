"""A Laplacian plus a non-negative diagonal."""

from dataclasses import dataclass
from functools import partial

from scipy import sparse

from structgraph.modeling.spaces import Domain, Fields, Space
from structgraph.variables.base import Variable


class GeneralizedLaplacianSpace(Space):
    """x holds the edge weights, and then each node's self-loop. None of them is negative."""

    off_diagonal_sign = -1.0
    entries_per_node = 1
    domain = Domain(nonnegative=("edges", "nodes"))
    is_semidefinite = True

    def diagonal_operator(self) -> sparse.csr_array:
        return self.degree_operator() + self.node_operator()

    def fields(self) -> Fields:
        return {
            "laplacian": self.loss_matrix,
            "precision": self.loss_matrix,
            "self_loops": partial(self.image, "nodes"),
        }


@dataclass(frozen=True)
class GeneralizedLaplacian(Variable):
    """A Laplacian plus a non-negative diagonal, ``L + Diag(v)`` (Egilmez, Pavez and Ortega).

    It is a precision with no positive entry off the diagonal and no negative row sum. Unlike a
    Laplacian it can be definite, so a likelihood lets the graph split. `weights` and `degrees`
    are those of L, and a result has v as `self_loops`.

    Examples
    --------
    >>> import structgraph as sg
    >>> fit = sg.Problem(sg.GeneralizedLaplacian(), sg.Gaussian([[2, 1], [1, 2]])).solve()
    >>> fit.edges().weight.round(3).tolist(), fit.self_loops.round(3).tolist()
    ([0.333], [0.333, 0.333])
    """

    space_type = GeneralizedLaplacianSpace
    symbol = "Q"

    def formula(self) -> str:
        return "Q = Q', Q 1 >= 0, Q_ij <= 0 for i != j"
