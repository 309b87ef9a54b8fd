"""What a solve returns."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array, Nodes, read_only
from structgraph._util.driver import Ending, Status
from structgraph._util.errors import ConvergenceWarning, InputError
from structgraph._util.inputs import check_number
from structgraph.api.proof import Proof
from structgraph.linalg.edges import Edges
from structgraph.modeling.model import Placed
from structgraph.modeling.solution import Solution
from structgraph.modeling.spaces import Space
from structgraph.variables.base import Variable

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd

    from structgraph.api.gradients import Gradients


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BaseResult:
    """How a solve ended, and what can be proved of it, for one graph or for several.

    A result is a value. It keeps the parameters as they were, and can be copied, pickled and sent
    to another process.

    Attributes
    ----------
    status
        How the solve ended; see `Status`. It is solved only if the declared terms bear that out.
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
    """

    status: Status
    objective: float
    residual: float
    n_iter: int
    history: Array
    time_history: Array
    residual_history: Array
    _violations: dict[str, float]
    _proof: Proof | None  # a search drops it from the results that it keeps only to start from
    _member: int | None = None

    @property
    def _ending(self) -> Ending:
        return Ending(self.status, self.residual)

    @property
    def _proved(self) -> Proof:
        assert self._proof is not None
        return self._proof

    @property
    def violations(self) -> MappingProxyType[str, float]:
        """How far the matrix is from meeting each constraint, by class name."""
        return MappingProxyType(self._violations)

    @property
    def gap(self) -> float:
        """A proven bound on how far `objective` is from the declared problem's optimum.

        It is computed when it is first read. It is infinite if the answer is not feasible, if no
        bound is found, and if the problem is not convex, except that a `Tree` may have a bound.
        """
        return float(self._proved.bounds.gap)

    @property
    def lower_bound(self) -> float:
        """A number that the declared problem's optimum is not below. It may be minus infinity."""
        return float(self._proved.bounds.interval(self._proved.declared.sign)[0])

    @property
    def upper_bound(self) -> float:
        """`lower_bound` plus `gap`. In a minimisation it is the objective, if that is feasible."""
        return float(self._proved.bounds.interval(self._proved.declared.sign)[1])

    @property
    def step_gap(self) -> float:
        """The gap in ``problem.convex_step(at=result)``, which is `gap` if the problem is convex.

        For a `FactorPrecision` it is the largest of its three steps'. A small one shows that the
        answer is stationary, and not that it is the best.
        """
        return float(self._proved.step_bounds.gap)

    def value(self, expression: Any) -> Any:
        """A CVXPY expression's value: in the graphs, the auxiliary variables and the parameters."""
        return self._proved.value(expression, self._member)

    def dual(self, constraint: Any) -> Any:
        """The dual of one of the problem's constraints, with CVXPY's sign and shape.

        A built-in constraint or a class has the dual of its `cvx`, or a list if that has several.
        For a problem that is not convex, it is the dual in ``problem.convex_step(at=result)``.
        """
        return self._proved.dual(constraint, self._member)

    def vjp(self, dA: Any) -> "Gradients":
        """The gradient of a scalar of the solution, in the problem's data and its parameters.

        Parameters
        ----------
        dA
            The scalar's gradient in `matrix`. For the result of a `Joint`, give a list with one
            for each graph, and None where it is zero.

        Returns
        -------
        Gradients
            A mapping, with keys such as ``"S"``, ``"alpha"`` and any ``cp.Parameter``.

        Raises
        ------
        UnsupportedError
            If the problem is not convex, or its solution has no derivative at this point.

        Examples
        --------
        >>> import numpy as np, structgraph as sg
        >>> fit = sg.Problem(sg.Precision(), sg.Gaussian(np.diag([1.0, 2.0]))).solve()
        >>> fit.vjp(np.eye(2))["S"].diagonal().round(4).tolist()  # of the trace of the inverse
        [-1.0, -0.25]
        """
        return self._proved.vjp(self._for_each_graph(dA), self._unsolved())

    def _for_each_graph(self, dA: Any) -> list[Any]:
        if dA is None:
            raise InputError("dA must be a matrix, not None.")
        count = len(self._proved.fitted.members)
        return [dA if k == self._member else None for k in range(count)]

    def _unsolved(self) -> list[Placed]:
        """The summands with parameters that the solve has seen only as numbers."""
        return []


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(BaseResult):
    """A learned graph. It is frozen, and its dense arrays are read-only.

    Attributes that do not apply to the variable raise `AttributeError`.

    Attributes
    ----------
    nu
        The degrees of freedom of a `StudentT` loss, given or estimated; otherwise None.
    """

    nu: float | None
    _variable: Variable
    _space: Space
    _solution: Solution
    _order: Array | None = None  # of the nodes during the solve, which the solver's memory is in
    _fields: dict[str, Array] = field(default_factory=dict, init=False)

    def _field(self, name: str) -> Array:
        """One of the attributes that the variable gives its results."""
        if name not in self._fields:
            fields = self._variable.fields(self._space)
            if name not in fields:
                raise AttributeError(f"A result for {self._variable!r} has no {name}.")
            is_matrix = fields[name] == self._space.loss_matrix
            value = self.matrix if is_matrix else np.array(fields[name](self._solution.x))
            self._fields[name] = read_only(value)
        return self._fields[name]

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            """A new kind of variable brings attributes of its own."""
            if name.startswith("_") or hasattr(type(self), name):
                return object.__getattribute__(self, name)
            return self._field(name)

    @property
    def nodes(self) -> Nodes:
        """The node names, in the order of the matrix."""
        return self._space.nodes

    @cached_property
    def matrix(self) -> Array:
        """The matrix that was solved for: dense, exactly symmetric, with exact zeros."""
        return read_only(self._space.loss_matrix(self._solution.x))

    @property
    def laplacian(self) -> Array:
        """The matrix, if it is a Laplacian."""
        return self._field("laplacian")

    @property
    def precision(self) -> Array:
        """The matrix, if it is a precision."""
        return self._field("precision")

    @cached_property
    def _graph(self) -> tuple[Edges, Array]:
        """The edges that exist, and their weights or partial correlations."""
        x = self._solution.x
        used, index = self._space.restrict(self._space.weights(x) != 0)
        return used.edges, used.edge_weights(x[index])

    @property
    def weight_name(self) -> str:
        """What the weights in `edges` and `adjacency` are, such as ``"partial correlation"``."""
        return self._space.weight_name

    @property
    def adjacency(self) -> sparse.csr_array:
        """Edge weights, or partial correlations for a precision."""
        edges, weights = self._graph
        return edges.adjacency(weights)

    @cached_property
    def labels(self) -> Array:
        """The connected component of each node, numbered in order of appearance."""
        return read_only(self._graph[0].components.copy())

    @property
    def left(self) -> Array:
        """For `Bipartite`, the mask of the left side, given or learned."""
        return self._field("left")

    @property
    def biadjacency(self) -> Array:
        """For `Bipartite`, B: left nodes in rows and right nodes in columns, in node order."""
        return self._field("biadjacency")

    @property
    def self_loops(self) -> Array:
        """For `GeneralizedLaplacian`, what each diagonal entry has beyond its degree."""
        return self._field("self_loops")

    @property
    def low_rank(self) -> Array:
        """For `FactorPrecision`, the paper's M-tilde. For `LatentPrecision`, Z."""
        return self._field("low_rank")

    @property
    def sparse_part(self) -> Array:
        """For `LatentPrecision`, A. The edges are its own, and the precision is ``A - Z``."""
        return self._field("sparse_part")

    @property
    def diagonal(self) -> Array:
        """For `FactorPrecision`, the vector psi."""
        return self._field("diagonal")

    @property
    def eigenvalues(self) -> Array:
        """For `FactorPrecision`, the paper's lambda, in descending order."""
        return self._field("eigenvalues")

    @property
    def loadings(self) -> Array:
        """For `FactorPrecision`, the p x r matrix B for which ``B B'`` is nearest `low_rank`.

        These are not the loadings of factor analysis. They factor the *precision*, on the scale of
        psi, so a large one marks a node that the others predict well, not one that a factor drives.
        """
        return self._field("loadings")

    def _edge_list(self, min_weight: float) -> tuple[Array, Array, Array]:
        check_number(min_weight, "min_weight")
        edges, weights = self._graph
        order = np.argsort(-np.abs(weights), kind="stable")
        order = order[np.abs(weights[order]) >= min_weight]
        i = edges.head[order]
        j = edges.tail[order]
        backward = i > j if edges.heads is None else ~self.left[i]
        return np.where(backward, j, i), np.where(backward, i, j), weights[order]

    def edges(self, min_weight: float = 0) -> "pd.DataFrame":
        """A table of source, target and weight, heaviest first. `min_weight` bounds the size."""
        import pandas as pd

        i, j, weights = self._edge_list(min_weight)
        names = pd.Index(self.nodes, tupleize_cols=False)
        return pd.DataFrame({"source": names[i], "target": names[j], "weight": weights})

    def node_table(self) -> "pd.DataFrame":
        """A row for each node, indexed by its name.

        `degree` counts its edges, and `strength` sums their absolute weights. `community` is its
        Louvain community under those, numbered from the largest. A precision adds
        `predictability`, the share of the node's variance that the others explain in the model.
        """
        from structgraph.api.node_table import node_table

        return node_table(self)

    def to_sparse(self) -> sparse.csr_array:
        """The matrix as a sparse array. Where it is sparse, no dense one is formed on the way."""
        return self._space.sparse_matrix(self._solution.x)

    def to_networkx(self) -> "nx.Graph":
        """A graph over the node names, with edge `weight` and node `component` attributes."""
        import networkx as nx

        graph = nx.Graph()
        nodes = self.nodes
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
    early = [ending for ending in endings if not ending.status.solved]
    if not early:
        return
    worst = max(early, key=lambda ending: np.nan_to_num(ending.residual))
    where = "" if np.isnan(worst.residual) else f" at residual {worst.residual:.1e}"
    who = "The solve" if len(endings) == 1 else f"{len(early)} of {len(endings)} solves"
    message = (
        f"{who} stopped early ({worst.status}){where}, with tol = {tol:g}. {worst.status.advice}"
    )
    if resumable and worst.status is not Status.STALLED:
        message += " Or pass this result as start to go on."
    warnings.warn(message, category, stacklevel=3)
