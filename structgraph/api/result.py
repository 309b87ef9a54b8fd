"""What a solve returns."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from html import escape
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array, Nodes, read_only
from structgraph._util.driver import Ending, Status
from structgraph._util.errors import ConvergenceWarning
from structgraph._util.inputs import check_number
from structgraph.linalg.dense import leading_eigenpairs
from structgraph.linalg.edges import Edges
from structgraph.modeling.discrete import two_colouring
from structgraph.modeling.latent import LatentSpace
from structgraph.modeling.losses import DiagonalLoss, EigenvalueLoss
from structgraph.modeling.model import Model
from structgraph.modeling.solution import Solution
from structgraph.modeling.spaces import (
    FactorSpace,
    LaplacianSpace,
    PrecisionSpace,
    Space,
    coupled_eigenvalues,
)
from structgraph.modeling.terms import Constraint
from structgraph.modeling.variables import Bipartite, LowRankBlock, Variable

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd


def violations(model: Model, x: Array) -> dict[str, float]:
    """How far a point is from meeting each constraint, by class name."""
    found: dict[str, float] = {}
    for term in model.terms:
        if isinstance(term, Constraint):
            name = type(term).__name__
            found[name] = max(found.get(name, 0.0), term.violation(model.space, x))
    return found


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A learned graph. It is frozen, and its dense arrays are read-only.

    Attributes that do not apply to the variable raise `AttributeError`.

    Attributes
    ----------
    status
        How the solve ended; see `Status`.
    objective
        The declared objective, recomputed from the returned matrix.
    residual
        The scale-free optimality residual that `tol` bounds.
    n_iter
        The number of iterations of the outermost loop.
    history
        The objective at each of those iterations that has one; it ends at `objective`.
    time_history
        The seconds since the solve began, at each entry of `history`.
    residual_history
        The residual at each iteration.
    nu
        The degrees of freedom of a `StudentT` loss, given or estimated; otherwise None.
    """

    status: Status
    objective: float
    residual: float
    n_iter: int
    history: Array
    time_history: Array
    residual_history: Array
    nu: float | None
    _variable: Variable
    _space: Space
    _solution: Solution
    _violations: dict[str, float]
    _problem: Any
    _prove: Callable[[Any, "Result"], float]
    _dual: Callable[[Any, "Result", Any], Any]
    _order: Array | None = None  # of the nodes during the solve, which the solver's memory is in
    _block: type | None = None

    def _require(self, applies: bool, name: str) -> None:
        if not applies:
            raise AttributeError(f"A result for {self._variable!r} has no {name}.")

    @property
    def _ending(self) -> Ending:
        return Ending(self.status, self.residual)

    @property
    def nodes(self) -> Nodes:
        """The node names, in the order of the matrix."""
        return self._space.nodes

    @property
    def violations(self) -> MappingProxyType[str, float]:
        """How far the matrix is from meeting each constraint, by class name."""
        return MappingProxyType(self._violations)

    @cached_property
    def gap(self) -> float:
        """A proven bound on `objective` less the optimum, computed when it is first read.

        For a problem that is not convex, it is that of ``problem.convex_step(at=result)``, and for
        a `FactorPrecision` the largest of its three steps. It is infinite where no bound is found.
        """
        return self._prove(self._problem, self)

    def value(self, expression: Any) -> Any:
        """A CVXPY expression's value: in the graph, the auxiliary variables and the parameters."""
        from structgraph.modeling.cvx_terms import value_at

        problem, matrix = self._problem, self._space.matrix(self._solution.x)
        return value_at(expression, [problem.variable], problem._model.terms, matrix)

    def dual(self, constraint: Any) -> Any:
        """The dual of one of the problem's constraints, with CVXPY's sign and shape.

        A built-in constraint or a class has the dual of its `cvx`, or a list if that has several.
        For a problem that is not convex, it is the dual in ``problem.convex_step(at=result)``.
        Unless the constraint is a `Degree`, this solves that problem again from the result.
        """
        return self._dual(self._problem, self, constraint)

    @cached_property
    def matrix(self) -> Array:
        """The Laplacian or the precision, whichever was solved for."""
        space, x = self._space, self._solution.x
        return read_only(
            space.precision(x) if isinstance(space, PrecisionSpace) else space.matrix(x)
        )

    @property
    def laplacian(self) -> Array:
        """The Laplacian: dense, exactly symmetric, with exact zeros."""
        self._require(isinstance(self._space, LaplacianSpace), "laplacian")
        return self.matrix

    @property
    def precision(self) -> Array:
        """The precision: dense, exactly symmetric, with exact zeros."""
        self._require(isinstance(self._space, PrecisionSpace), "precision")
        return self.matrix

    @cached_property
    def _graph(self) -> tuple[Edges, Array]:
        """The edges that exist, and their weights or partial correlations."""
        space, x = self._space, self._solution.x
        used, index = space.restrict(space.weights(x) != 0)
        return used.edges, used.edge_weights(x[index])

    @property
    def adjacency(self) -> sparse.csr_array:
        """Edge weights, or partial correlations for a precision."""
        edges, weights = self._graph
        return edges.adjacency(weights)

    @cached_property
    def labels(self) -> Array:
        """The connected component of each node, numbered in order of appearance."""
        return read_only(self._graph[0].components.copy())

    @cached_property
    def left(self) -> Array:
        """For `Bipartite`, the mask of the left side, given or learned."""
        self._require(isinstance(self._variable, Bipartite), "left side")
        given = getattr(self._variable, "left", None)
        return read_only(two_colouring(self._graph[0]) if given is None else given.copy())

    @cached_property
    def biadjacency(self) -> Array:
        """For `Bipartite`, B: left nodes in rows and right nodes in columns, in node order."""
        return read_only(self.adjacency[self.left][:, ~self.left].toarray())

    @cached_property
    def low_rank(self) -> Array:
        """For `FactorPrecision`, the paper's M-tilde. For `LatentPrecision`, Z."""
        if isinstance(self._space, LatentSpace):
            return read_only(self._space.low_rank(self._solution.x))
        applies = isinstance(self._space, FactorSpace) or isinstance(self._variable, LowRankBlock)
        self._require(applies, "low_rank")
        return read_only(self._space.matrix(self._solution.x))

    @cached_property
    def sparse_part(self) -> Array:
        """For `LatentPrecision`, A. The edges are its own, and the precision is ``A - Z``."""
        self._require(isinstance(self._space, LatentSpace), "sparse_part")
        return read_only(self._space.matrix(self._solution.x))

    @cached_property
    def diagonal(self) -> Array:
        """For `FactorPrecision`, the vector psi."""
        self._require(
            isinstance(self._space, FactorSpace) or self._block is DiagonalLoss, "diagonal"
        )
        return read_only(self._solution.x[-len(self.nodes) :] ** 2)

    @cached_property
    def eigenvalues(self) -> Array:
        """For `FactorPrecision`, the paper's lambda, in descending order."""
        space = self._space
        if not isinstance(space, FactorSpace):
            self._require(self._block is EigenvalueLoss, "eigenvalues")
            return read_only(self._solution.x.copy())
        top = leading_eigenpairs(self.low_rank, space.rank)[0]
        return read_only(coupled_eigenvalues(top, space.tau))

    @cached_property
    def loadings(self) -> Array:
        """For `FactorPrecision`, the p x r matrix B for which ``B B'`` is nearest `low_rank`.

        These are not the loadings of factor analysis. They factor the *precision*, on the scale of
        psi, so a large one marks a node that the others predict well, not one that a factor drives.
        """
        self._require(isinstance(self._space, FactorSpace), "loadings")
        values, vectors = leading_eigenpairs(self.low_rank, len(self.eigenvalues))
        signs = np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(len(values))])
        return read_only(vectors * signs * np.sqrt(np.maximum(values, 0.0)))

    def _edge_list(self, min_weight: float) -> tuple[Array, Array, Array]:
        check_number(min_weight, "min_weight")
        edges, weights = self._graph
        order = np.argsort(-np.abs(weights), kind="stable")
        order = order[np.abs(weights[order]) >= min_weight]
        i, j = edges.head[order], edges.tail[order]
        backward = i > j if edges.heads is None else ~self.left[i]
        return np.where(backward, j, i), np.where(backward, i, j), weights[order]

    def edges(self, min_weight: float = 0) -> "pd.DataFrame":
        """A table of source, target and weight, heaviest first. `min_weight` bounds the size."""
        import pandas as pd

        i, j, weights = self._edge_list(min_weight)
        names = pd.Index(self.nodes, tupleize_cols=False)
        return pd.DataFrame({"source": names[i], "target": names[j], "weight": weights})

    def to_sparse(self) -> sparse.csr_array:
        """The Laplacian or the precision as a sparse array, which forms no dense one on the way."""
        if isinstance(self._space, FactorSpace | LatentSpace):
            return sparse.csr_array(self.matrix)
        return self._space.sparse_matrix(self._solution.x)

    def to_networkx(self) -> "nx.Graph":
        """A graph over the node names, with edge `weight` and node `component` attributes."""
        import networkx as nx

        graph, nodes = nx.Graph(), self.nodes
        graph.add_nodes_from(
            (n, {"component": int(c)}) for n, c in zip(nodes, self.labels, strict=True)
        )
        triples = zip(*self._edge_list(0), strict=True)
        graph.add_weighted_edges_from((nodes[i], nodes[j], float(w)) for i, j, w in triples)
        return graph

    def plot(self, **options: Any) -> Any:
        """Draw the graph and return the axes. See `structgraph.plot.graph` for the options."""
        from structgraph import plot

        return plot.graph(self, **options)

    def _summary(self) -> dict[str, str]:
        return {
            "status": str(self.status),
            "nodes": str(len(self.nodes)),
            "edges": str(len(self._graph[1])),
            "components": str(self.labels.max() + 1),
            "objective": f"{self.objective:.8g}",
            "residual": f"{self.residual:.1e}",
            "n_iter": str(self.n_iter),
        }

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value}" for name, value in self._summary().items())
        return f"Result({self._variable!r}, {fields})"

    def _repr_html_(self) -> str:
        rows = list(self._summary().items())
        for i, j, weight in list(zip(*self._edge_list(0), strict=True))[:3]:
            rows.append((f"{self.nodes[i]} \N{EN DASH} {self.nodes[j]}", f"{weight:.3g}"))
        body = "".join(f"<tr><th>{escape(k)}</th><td>{escape(v)}</td></tr>" for k, v in rows)
        caption = escape(f"{self._variable!r}, with its heaviest edges")
        # The classes keep MathJax from reading dollar signs in node names as maths.
        table = '<table class="tex2jax_ignore mathjax_ignore">'
        return f"{table}<caption>{caption}</caption>{body}</table>"


def warn_if_early(
    endings: Iterable[Ending],
    tol: float,
    resumable: bool = False,
    category: type[Warning] = ConvergenceWarning,
) -> None:
    """Raise one warning, at the caller's caller, if any of these solves stopped early."""
    endings = list(endings)
    if early := [ending for ending in endings if not ending.status.solved]:
        worst = max(early, key=lambda ending: np.nan_to_num(ending.residual))
        where = "" if np.isnan(worst.residual) else f" at residual {worst.residual:.1e}"
        who = "The solve" if len(endings) == 1 else f"{len(early)} of {len(endings)} solves"
        resumable &= worst.status is not Status.STALLED
        warnings.warn(
            f"{who} stopped early ({worst.status}){where}, "
            f"with tol = {tol:g}. {worst.status.advice}"
            + " Or pass this result as start to go on."
            * resumable,
            category,
            stacklevel=3,
        )
