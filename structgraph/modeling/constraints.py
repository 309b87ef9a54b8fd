"""Convex constraints."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from structgraph._util import inputs
from structgraph._util.arrays import Array, Nodes
from structgraph._util.errors import InputError
from structgraph.linalg import storage
from structgraph.linalg.edges import Edges
from structgraph.linalg.projections import project_l1_ball
from structgraph.modeling.penalties import NO_DEGREES, upper_triangle
from structgraph.modeling.spaces import Space
from structgraph.modeling.terms import Constraint, Sizes

if TYPE_CHECKING:
    import cvxpy as cp


def _text(values: Any, symbol: str) -> str:
    return f"{np.max(values):g}" if np.min(values) == np.max(values) else symbol


def _on_edges(excess: Array, sizes: Sizes) -> float:
    """The largest of the edges' violations, each over its size."""
    broken = np.flatnonzero(excess > 0)
    return float((excess[broken] / sizes()[broken]).max()) if len(broken) else 0.0


class DegreeBounds(Constraint):
    """``low <= degree <= high``, on the left side of a `Bipartite` and on every node otherwise."""

    acts_on = "degrees"
    is_entrywise = True
    has_atoms = True

    left: Array | None

    @property
    def keeps_nodes(self) -> Array:
        n_nodes = len(self.low if self.left is None else self.left)
        return self.limits(n_nodes)[0] > 0

    def objection_to(self, space_type: type[Space]) -> str:
        return "" if space_type.has_nonnegative_weights() else NO_DEGREES

    def bind(self, nodes: Nodes, left: Array | None = None) -> Self:
        """Align the bounds to the nodes that they apply to."""
        bounded = nodes if left is None else tuple(nodes[i] for i in np.flatnonzero(left))
        name = type(self).__name__
        given = {key: value for key, value in vars(self).items() if key != "left"}
        vectors = {k: inputs.aligned_vector(v, bounded, f"{name}'s {k}") for k, v in given.items()}
        bound: Self = replace(self, left=left, **vectors)  # type: ignore[type-var]
        bad = (bound.low < 0) | np.isinf(bound.low) | (bound.high <= 0) | (bound.low > bound.high)
        if bad.any():
            raise InputError(
                f"{name} must allow a positive, finite degree, with 0 <= low <= high; "
                f"it does not for {inputs.flagged(bounded, bad)}."
            )
        return bound

    def _map_bounds(self, function: Callable[[Array], Array], left: Array | None) -> Self:
        vectors = {key: function(value) for key, value in vars(self).items() if key != "left"}
        return replace(self, left=left, **vectors)  # type: ignore[type-var]

    def on_subset(self, nodes: Nodes, kept: Array) -> Self:
        bound = self.bind(nodes, self.left)
        if self.left is None:
            return bound._map_bounds(lambda values: values[kept], None)
        among = kept[self.left]
        return bound._map_bounds(lambda values: values[among], self.left[kept])

    def rescaled(self, unit: float, size: float) -> Self:
        return self._map_bounds(lambda bound: bound / unit, self.left)

    def limits(self, n_nodes: int) -> tuple[Array, Array]:
        """The bounds on every node."""
        low = np.zeros(n_nodes)
        high = np.full(n_nodes, np.inf)
        bounded = slice(None) if self.left is None else self.left
        low[bounded] = self.low
        high[bounded] = self.high
        return low, high

    def _groups(self, n_nodes: int) -> tuple[Array, Array, Array]:
        """Flag the nodes whose degree is fixed, and among the others those with each bound."""
        low, high = self.limits(n_nodes)
        fixed = low == high
        return fixed, ~fixed & (low > 0), ~fixed & (high < np.inf)

    def cvx(self, degrees: "cp.Expression") -> list["cp.Constraint"]:
        low, high = self.limits(degrees.shape[0])
        fixed, floored, capped = map(np.flatnonzero, self._groups(len(low)))
        rules = []
        if len(fixed):
            rules.append(degrees[fixed] == low[fixed])
        if len(floored):
            rules.append(degrees[floored] >= low[floored])
        if len(capped):
            rules.append(degrees[capped] <= high[capped])
        return rules

    def cvx_duals(self, space: Space, x: Array, slope: Array) -> list[Any]:
        fixed, floored, capped = self._groups(len(slope))
        duals = [slope[fixed], np.maximum(-slope[floored], 0.0), np.maximum(slope[capped], 0.0)]
        return [dual for dual in duals if len(dual)]

    def excess_at(self, space: Space, x: Array) -> Array:
        degrees = space.view("degrees", x)
        return np.asarray(np.abs(self.project(degrees) - degrees))

    def relative_violation(self, space: Space, x: Array, sizes: Sizes, tol: float) -> float:
        degrees = space.view("degrees", x)
        nearest = self.project(degrees)
        return float((np.abs(degrees - nearest) / np.where(nearest > 0, nearest, 1.0)).max())

    def project(self, degrees: Array) -> Array:
        low, high = self.limits(len(degrees))
        return np.asarray(np.clip(degrees, np.where(low > 0, low, -np.inf), high))


@dataclass(frozen=True, eq=False)
class Degree(DegreeBounds):
    """``diag L = d``: a number, a vector, or a Series or dict by node name.

    On a `Bipartite` it is ``B 1 = d``, for the left side only.
    """

    d: Any = 1.0
    left: Array | None = field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        if np.isscalar(self.d):
            inputs.check_number(self.d, "Degree's d", strict=True)

    @property
    def low(self) -> Any:
        """Both bounds are `d`."""
        return self.d

    high = low

    def formula(self) -> str:
        return f"A_ii = {_text(self.d, 'd_i')}" + ("" if self.left is None else " on the left")


@dataclass(frozen=True, eq=False)
class DegreeRange(DegreeBounds):
    """``low <= diag L <= high``, each given as for `Degree`."""

    low: Any = 0.0
    high: Any = np.inf
    left: Array | None = field(default=None, kw_only=True, repr=False)

    def formula(self) -> str:
        bounds = f"{_text(self.low, 'low_i')} <= A_ii <= {_text(self.high, 'high_i')}"
        return bounds + ("" if self.left is None else " on the left")


@dataclass(frozen=True, eq=False, repr=False)
class Support(Constraint):
    """Edges are allowed only where `mask` is not zero.

    Parameters
    ----------
    mask
        A symmetric array, DataFrame, sparse matrix or networkx graph. Its diagonal is ignored.
        If it splits a Laplacian's graph, the components are the components.
    allow_isolated
        Accept a mask that leaves a Laplacian's node with no edge.
    """

    mask: Any
    allow_isolated: bool = field(default=False, kw_only=True)

    is_entrywise = True
    has_atoms = True

    def __repr__(self) -> str:
        return "Support(mask)"

    def bind(self, nodes: Nodes) -> Self:
        return replace(self, mask=inputs.aligned_mask(self.mask, nodes, "Support's mask"))

    def on_subset(self, nodes: Nodes, kept: Array) -> Self:
        return replace(self, mask=self.bind(nodes).mask[kept][:, kept], allow_isolated=True)

    def formula(self) -> str:
        return f"A_ij = 0 outside {len(Edges.of_matrix(self.mask))} allowed edges"

    def cvx(self, w: "cp.Expression") -> list["cp.Constraint"]:
        forbidden = np.flatnonzero(upper_triangle(self.mask) == 0)
        return [w[forbidden] == 0] if len(forbidden) else []

    def project(self, w: Array) -> Array:
        return np.where(upper_triangle(self.mask), w, 0.0)

    def rescaled(self, unit: float, size: float) -> Self:
        return self

    def excess_at(self, space: Space, x: Array) -> Array:
        return np.where(space.entries(self.mask), 0.0, np.abs(space.weights(x)))

    def relative_violation(self, space: Space, x: Array, sizes: Sizes, tol: float) -> float:
        return _on_edges(self.excess_at(space, x), sizes)

    def cvx_duals(self, space: Space, x: Array, slope: Array) -> list[Any]:
        forbidden = upper_triangle(self.mask) == 0
        return [slope[forbidden]] if forbidden.any() else []


def lattice(*shape: int, periodic: bool = False) -> Any:
    """The mask of a grid, for `Support`. Nodes are numbered in row-major order.

    It is a boolean array, or past 10,000 nodes a sparse one.

    Parameters
    ----------
    *shape
        The number of nodes along each axis.
    periodic
        Join the two ends of each axis.

    Examples
    --------
    >>> int(lattice(3, 4).sum()) // 2
    17
    """
    for length in shape or (0,):
        inputs.check_count(length, "Each side of a lattice")
    size = int(np.prod(shape))
    index = np.arange(size).reshape(shape)
    ends = slice(None if periodic else -1)
    lines = [np.moveaxis(index, axis, 0) for axis in range(len(shape))]
    head = np.concatenate([line[ends].ravel() for line in lines])
    tail = np.concatenate([np.roll(line, -1, axis=0)[ends].ravel() for line in lines])
    mask = Edges(size, head, tail).adjacency(1.0 * (head != tail)) != 0
    return mask.toarray() if storage.fits_densely(size) else mask


@dataclass(frozen=True)
class Attractive(Constraint):
    """No off-diagonal entry is positive, so no partial correlation is negative (MTP2).

    Every Laplacian meets this already.
    """

    acts_on = "matrix"
    is_entrywise = True
    has_atoms = True

    def formula(self) -> str:
        return "A_ij <= 0 for i != j"

    def cvx(self, A: "cp.Expression") -> list["cp.Constraint"]:
        return [A[np.triu_indices(A.shape[0], 1)] <= 0]

    def project(self, A: Array) -> Array:
        return np.where(np.eye(len(A), dtype=bool), A, np.minimum(A, 0.0))

    def rescaled(self, unit: float, size: float) -> Self:
        return self

    def excess_at(self, space: Space, x: Array) -> Array:
        return space.off_diagonal_sign * space.weights(x)

    def relative_violation(self, space: Space, x: Array, sizes: Sizes, tol: float) -> float:
        return _on_edges(self.excess_at(space, x), sizes)

    def cvx_duals(self, space: Space, x: Array, slope: Array) -> list[Any]:
        return [2 * upper_triangle(slope)]


@dataclass(frozen=True)
class OffDiagonalBudget(Constraint):
    """``sum_{i != j} |A_ij| <= rho``. For a `FactorPrecision`, A is the paper's M-tilde."""

    rho: float

    is_entrywise = True
    has_atoms = True

    def __post_init__(self) -> None:
        inputs.check_number(self.rho, "OffDiagonalBudget's rho")

    def formula(self) -> str:
        return f"sum_(i!=j) |A_ij| <= {self.rho:g}"

    def cvx(self, w: "cp.Expression") -> list["cp.Constraint"]:
        import cvxpy as cp

        return [2 * cp.norm1(w) <= self.rho]

    def project(self, w: Array) -> Array:
        return project_l1_ball(w, self.rho / 2)

    def rescaled(self, unit: float, size: float) -> Self:
        return replace(self, rho=self.rho / unit)

    def excess_at(self, space: Space, x: Array) -> Array:
        return np.array([2 * np.abs(space.weights(x)).sum() - self.rho])

    def relative_violation(self, space: Space, x: Array, sizes: Sizes, tol: float) -> float:
        if self.rho:
            return self.violation(space, x) / self.rho
        return _on_edges(np.abs(space.weights(x)), sizes)

    def cvx_duals(self, space: Space, x: Array, slope: Array) -> list[Any]:
        return [np.abs(slope).max(initial=0) / 2]
