"""What every variable has: its nodes, its CVXPY views, and a space."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self
from uuid import uuid4

import numpy as np

from structgraph._util import inputs
from structgraph._util.arrays import Array, Nodes
from structgraph._util.errors import InputError
from structgraph.linalg.edges import Edges
from structgraph.modeling.spaces import Fields, Space
from structgraph.modeling.terms import Term

if TYPE_CHECKING:
    import cvxpy as cp


def allowed_edges(n_nodes: int, mask: Any) -> Edges:
    """The edges of a mask, or all of them if there is none."""
    return Edges.complete(n_nodes) if mask is None else Edges.of_matrix(mask)


@dataclass(frozen=True, eq=False)
class Variable:
    """Base class for a kind of matrix. A new one sets `space_type`, and may set `symbol`.

    With `nodes`, which are names or a count, its `matrix`, `weights` and `degrees` are CVXPY
    expressions from which a problem's terms can be written.
    """

    nodes: Any = field(default=None, kw_only=True, repr=False, compare=False)
    # It tells this graph's CVXPY variables from another's, in any process.
    identity: str = field(
        default_factory=lambda: uuid4().hex, init=False, repr=False, compare=False
    )

    space_type: ClassVar[type[Space]]
    symbol: ClassVar[str] = "A"
    stays_sparse: ClassVar[bool] = False  # whether a solve on few edges needs no p x p array

    @cached_property
    def names(self) -> Nodes | None:
        """The names in `nodes`, or None for a count."""
        if self.nodes is None or (
            np.ndim(self.nodes) == 0 and not isinstance(self.nodes, Iterable)
        ):
            return None
        names = tuple(self.nodes)
        if isinstance(self.nodes, str) or len(set(names)) < len(names):
            raise InputError("nodes must be a count, or a list of names that are all different.")
        return names

    @property
    def n_nodes(self) -> int | None:
        """The number of nodes, if they were given."""
        if self.nodes is None:
            return None
        count = self.nodes if self.names is None else len(self.names)
        inputs.check_count(count, "nodes", 2)
        return int(count)

    def _view(self, view: str) -> "cp.Variable":
        from structgraph.modeling.cvx_terms import view_of

        if self.n_nodes is None:
            raise InputError(
                f"To use .{view}, give the variable its nodes, as in "
                f"{type(self).__name__}(nodes=S.columns) or nodes=len(S)."
            )
        return view_of(self.identity, view, self.space_type, self.n_nodes)

    @cached_property
    def matrix(self) -> "cp.Variable":
        """The Laplacian or the precision; GFA's M; or a `LatentPrecision`'s sparse part."""
        return self._view("matrix")

    @cached_property
    def weights(self) -> "cp.Variable":
        """The vector over ``np.triu_indices(p, 1)``. A precision's are its signed entries."""
        return self._view("weights")

    @cached_property
    def degrees(self) -> "cp.Variable":
        """The sum of the weights at each node."""
        return self._view("degrees")

    def bind(self, nodes: Nodes) -> Self:
        """Check the variable against the nodes, and align it to them."""
        return self

    def on_subset(self, nodes: Nodes, kept: Array) -> Self:
        """The variable for a fit that has only the flagged nodes."""
        return self

    def space(self, nodes: Nodes, mask: Any) -> Space:
        """The matrices of this kind whose edges lie within a mask."""
        return self.space_type(nodes, allowed_edges(len(nodes), mask))

    def times(self, factor: float) -> Self:
        """The variable for an objective times a number, with its space's own cost."""
        return self

    def constraints(self) -> list[Term]:
        """Constraints that every problem in this variable has, beside its space's domain."""
        return []

    def objection(self, term: Term) -> str:
        """Why a term means nothing for this variable, or an empty string."""
        return term.objection_to(self.space_type)

    def left_side(self) -> Array | None:
        """For a bipartite graph with known sides, the mask of the left one."""
        return None

    def in_convex_step(self) -> "Variable":
        """The variable of a convex step, in which a `Support` stands for any `constraints`."""
        return self

    def fields(self, space: Space) -> Fields:
        """The attributes that a result has beside `matrix`, each as a function of x."""
        return space.fields()

    def formula(self) -> str:
        """The variable's maths for `Problem.explain`."""
        return f"{self.symbol} is a {type(self).__name__}"

    def implied_summands(self, space: Space) -> list[str] | None:
        """For `Problem.explain`, what stands in the place of a plain log-det, if anything does."""
        return None
