"""The damped Hessian on a working set, and a preconditioner for each graph's part of it."""

import numpy as np

from structgraph._util.arrays import Array
from structgraph.fast.glasso.whole import WholeLogDet
from structgraph.fast.lagrangian.log_dets import (
    SPACES,
    LogDetAt,
    OfLaplacian,
    OfPrecision,
    on_edges_and_degrees,
)
from structgraph.fast.lagrangian.objective import Objective, Point
from structgraph.fast.lagrangian.restricted import restricted
from structgraph.fast.lagrangian.stars import StarInverse, Stars, WeightedRows
from structgraph.linalg.box_quadratic import Preconditioner, block_of
from structgraph.linalg.conjugate_gradients import Product
from structgraph.linalg.curvature import LowRank
from structgraph.modeling.spaces import Space

STAR_FLOPS = 20  # times p cubed: the most that inverting the stars may take, or a few products
# The system of so many rows, which overlap so little, costs a few products to form and factor.
EXACT_ROWS_PER_NODE = 2
EXACT_ROWS_PER_ENTRY = 4


def with_diagonals(objective: Objective, flags: Array) -> Array:
    """Flag each precision's whole diagonal too, which a `Model` needs in its working set."""
    flags = flags.copy()
    for barrier in objective.barriers:
        graph = objective.form.space.members[barrier.member]
        if graph.diagonal_map == "nodes":
            flags[barrier.columns][graph.part("nodes")] = True
    return flags


class _Curvatures:
    """The terms' Hessians on a working set, and what a preconditioner can know of them.

    Attributes
    ----------
    diagonal
        The part that is diagonal, with the damping.
    products
        The rest.
    rows, of_rows
        Of that rest, what is known as sparse rows, and the diagonal of those.
    on_degrees, of_degrees
        For each graph, the curvature of the rows among those that are degrees, and their diagonal.
    of_others
        The diagonal of what is not known as sparse rows.
    """

    def __init__(self, point: Point, index: Array, damping: float) -> None:
        objective = point.objective
        self.products: list[Product] = []
        self.rows: list[WeightedRows] = []
        self.on_degrees = [np.zeros(len(graph.nodes)) for graph in objective.form.space.members]
        diagonal, of_rows, of_degrees, of_others = np.zeros((4, len(point.x)))
        for term, hessian in zip(objective.terms, point.hessians, strict=True):
            if term.has_single_entries and isinstance(hessian, LowRank) and not hessian.layers:
                term.add_adjoint(hessian.diagonal, diagonal, squared=True)
                continue
            if not hessian.diagonal.any():
                continue
            product, rows = restricted(term.matrix, hessian, index)
            self.products.append(product)
            if rows is None:
                # A few eigenvalues' curvature is of low rank, which its diagonal would belie.
                if isinstance(hessian, LowRank):
                    term.add_adjoint(hessian.diagonal, of_others, squared=True)
                continue
            self.rows.append(rows)
            if term.degrees is None:
                term.add_adjoint(hessian.diagonal, of_rows, squared=True)
            else:
                term.add_adjoint(hessian.diagonal, of_degrees, squared=True)
                member, nodes, squares = term.degrees
                np.add.at(self.on_degrees[member], nodes, squares * hessian.diagonal)
        self.diagonal = diagonal[index] + damping * point.curvature[index]
        self.of_rows = of_rows[index]
        self.of_degrees = of_degrees[index]
        self.of_others = of_others[index]


def _are_few(rows: WeightedRows, n_nodes: int) -> bool:
    is_short = rows.matrix.nnz <= EXACT_ROWS_PER_ENTRY * rows.matrix.shape[1]
    return bool(is_short and 0 < np.count_nonzero(rows.weights) <= EXACT_ROWS_PER_NODE * n_nodes)


def _blended(inverse: Product, own: Array, added: Array) -> Product:
    """The inverse of a whole Hessian, from which an added diagonal takes a share."""
    share = own / (own + added)
    rest = share * (1 - share) / own
    return lambda residual: share * inverse(share * residual) + rest * residual


class Model:
    """The Hessian counts its products, since they are most of the work."""

    def __init__(self, point: Point, index: Array, damping: float) -> None:
        objective = point.objective
        space = objective.form.space
        self.n_products = 0
        self.terms = terms = _Curvatures(point, index, damping)
        self.added = terms.diagonal + terms.of_others + terms.of_rows + terms.of_degrees
        self.of_log_dets: list[tuple[slice, float, Product]] = []
        self.inverses: list[tuple[slice, Preconditioner]] = []
        pairs = zip(objective.barriers, point.log_dets, strict=True)
        log_dets = {barrier.member: (barrier.weight, at) for barrier, at in pairs}
        for k, graph in enumerate(space.members):
            columns = space.columns(k)
            run = slice(*np.searchsorted(index, [columns.start, columns.stop]))
            own = index[run] - columns.start
            weight, at = log_dets.get(k, (0.0, None))
            if at is not None:
                self.of_log_dets.append((run, weight, at.hessian(own)))
            if type(graph) not in SPACES:
                self.added[run] += 0.0 if at is None else weight * at.curvature[own]
                continue
            if graph.diagonal_map == "nodes":
                inverse = self._of_signed_entries(graph, run, own, weight, at)
            else:
                inverse = self._of_weights(graph, run, own, weight, at, terms.on_degrees[k])
            if inverse is not None:
                self.inverses.append((run, inverse))

    def _of_weights(
        self, graph: Space, run: slice, own: Array, weight: float, at: LogDetAt | None, s: Array
    ) -> Preconditioner | None:
        h = (self.terms.diagonal + self.terms.of_others + self.terms.of_rows)[run]
        if not isinstance(at, OfLaplacian):
            return on_edges_and_degrees(graph.edges.select(own), h, 0 * s, s) if s.any() else None
        edges, own_h, own_s = at.metric(own)
        added = np.pad(s, (0, len(own_s) - len(s)))  # a grounded graph has one more node
        return on_edges_and_degrees(edges, weight * own_h + h, weight * own_s, added)

    def _of_signed_entries(
        self, graph: Space, run: slice, own: Array, weight: float, at: LogDetAt | None
    ) -> Preconditioner | None:
        terms = self.terms
        p = len(graph.nodes)
        head, tail = (
            np.append(end, np.arange(p))[own] for end in (graph.edges.head, graph.edges.tail)
        )
        stars = Stars.of(p, head, tail)
        has_few = stars.flops <= STAR_FLOPS * p**3
        W = (
            at.point.W
            if isinstance(at, OfPrecision) and isinstance(at.point, WholeLogDet)
            else None
        )
        if has_few and (W is not None or (at is None and terms.rows)):
            rows = [WeightedRows(B[:, run], weights) for B, weights in terms.rows]
            diagonal = (terms.diagonal + terms.of_others)[run]
            few = [own_rows for own_rows in rows if _are_few(own_rows, p)]
            others = [own_rows for own_rows in rows if not _are_few(own_rows, p)]
            on_stars = StarInverse(stars, diagonal, others, W, weight)
            return on_stars.with_rows(few) if few else block_of(on_stars, len(own))
        if not isinstance(at, OfPrecision):
            return None
        inverse = at.inverse
        blended = _blended(
            lambda r: inverse(r) / weight, weight * at.curvature[own], self.added[run]
        )
        return block_of(blended, len(own))

    def hessian(self, v: Array) -> Array:
        """The product with a direction."""
        self.n_products += 1
        total: Array = self.terms.diagonal * v
        for run, weight, product in self.of_log_dets:
            total[run] += weight * product(v[run])
        for product in self.terms.products:
            total += product(v)
        return total

    def preconditioner(self, free: Array) -> Product:
        """About the inverse on a face. Entries that no graph covers have their diagonal's."""
        blocks = []
        for run, inverse in self.inverses:
            own = slice(*np.searchsorted(free, [run.start, run.stop]))
            blocks.append((own, inverse(free[own] - run.start)))
        if len(blocks) == 1 and blocks[0][0] == slice(0, len(free)):
            return blocks[0][1]
        diagonal = self.added[free]

        def precondition(residual: Array) -> Array:
            scaled: Array = residual / diagonal
            for own, inverse in blocks:
                scaled[own] = inverse(residual[own])
            return scaled

        return precondition
