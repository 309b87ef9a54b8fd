"""Put what was read from CVXPY terms on a space.

An atom that turns out to act on the edges or the degrees goes on that map, so that the specialised
engines take it. Any other keeps sparse rows of its own.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

from structgraph._util import cvxpy_internals as internals
from structgraph._util.arrays import Array
from structgraph._util.cvxpy_internals import Node
from structgraph.canonical.atoms import Atom, Box, L1Ball, NegativeLog, Norm1, Quadratic, Shifted
from structgraph.canonical.form import Part, Tail
from structgraph.canonical.maps import DEGREES, EDGES, Map, OnMember, Products, Rows
from structgraph.canonical.products import Product
from structgraph.canonical.reading import Affine, Conic, Entry, Item, Reading, Request, read
from structgraph.canonical.translation import Cost, Expansion, Translation
from structgraph.linalg.operators import Chain, Factored
from structgraph.modeling.cvx_terms import CvxConstraint, CvxPenalty
from structgraph.modeling.model import Placed
from structgraph.modeling.product import AnySpace
from structgraph.modeling.spaces import Space
from structgraph.modeling.statements import GraphView, Statement, shortened
from structgraph.modeling.terms import Auxiliaries

LONG = 8  # times the median row's entries, or times the nodes for rows that mix degrees


class Located(NamedTuple):
    """``matrix @ x + offset``. If `member` is a number, x is that graph's alone.

    `nodes` has the node whose degree each row of the matrix is, or -1 where it is none's.
    """

    matrix: Any  # a sparse array, or a `Factored` if it holds products
    offset: Array
    member: int | None
    nodes: Array

    def rows(self, flags: Array) -> "Located":
        """The flagged rows."""
        if flags.all():
            return self
        return Located(self.matrix[flags], self.offset[flags], self.member, self.nodes[flags])


class Locator:
    """Writes affine arguments in terms of x with its tail."""

    def __init__(self, reading: Reading, space: AnySpace) -> None:
        self.reading = reading
        self.space = space
        items = [item for entry in reading.entries for item in entry.items]
        items += [] if reading.conic is None else reading.conic.items
        blocks = [pair for item in items for pair in item.argument.all_blocks()]
        # Where rows mix many degrees, those get variables, or each row would hold every edge.
        self.mixed = list(dict.fromkeys(key for key, b in blocks if self._mixes_degrees(key, b)))
        fillings = dict(reading.fillings)
        for key in self.mixed:
            fillings[str(key)] = sparse.eye_array(len(self._graph(key).nodes), format="csr")
        self.tail = Tail(fillings)
        self.length = space.size + self.tail.size
        self._views: dict[GraphView, sparse.csr_array] = {}

    @staticmethod
    def _mixes_degrees(key: Hashable, block: sparse.csr_array) -> bool:
        is_degrees = isinstance(key, GraphView) and key.view == "degrees"
        return is_degrees and block.nnz > LONG * block.shape[1]

    def _graph(self, key: Any) -> Space:
        return self.space.members[int(key.graph)]

    def _view(self, key: GraphView) -> sparse.csr_array:
        if key not in self._views:
            self._views[key] = self._graph(key).operator(key.view)
        return self._views[key]

    def _on_whole(self, key: Hashable) -> sparse.csr_array:
        """A slot's entries as a map of x with its tail."""
        if isinstance(key, GraphView):
            operator = self._view(key)
            start = self.space.columns(int(key.graph)).start
        else:
            operator = self.tail.fillings[key]
            start = self.space.size + self.tail.places[key].start
        arrays = (operator.data, operator.indices + start, operator.indptr)
        return sparse.csr_array(arrays, shape=(operator.shape[0], self.length))

    def _nodes(self, blocks: dict[Hashable, sparse.csr_array], n_rows: int) -> Array:
        nodes = np.full(n_rows, -1)
        if len(blocks) != 1:
            return nodes
        ((key, block),) = blocks.items()
        if not (isinstance(key, GraphView) and key.view == "degrees"):
            return nodes
        graph = self._graph(key)
        if graph.has_nonnegative_weights() and graph.edges.heads is None:
            single = np.flatnonzero(np.diff(block.indptr) == 1)
            single = single[block.data[block.indptr[single]] == 1]
            nodes[single] = np.argsort(graph.positions)[block.indices[block.indptr[single]]]
        return nodes

    def _with_products(self, argument: Affine, rest: Located) -> Located:
        chains = []
        offset = rest.offset
        for key, block in argument.blocks.items():
            if isinstance(key, Product):
                operand = self(argument.operands[key], on_whole=True)
                chains.append(Chain(block, key.multiplication, operand.matrix))
                offset = offset + block @ key.multiplication(operand.offset)
        return Located(Factored(rest.matrix, tuple(chains)), offset, None, np.full(len(offset), -1))

    def __call__(self, argument: Affine, on_whole: bool = False) -> Located:
        blocks = {
            str(key) if self._mixes_degrees(key, block) else key: block
            for key, block in argument.blocks.items()
            if not isinstance(key, Product)
        }
        has_products = len(blocks) < len(argument.blocks)
        graphs = {key.graph if isinstance(key, GraphView) else None for key in blocks}
        member = graphs.pop() if len(graphs) == 1 and not (on_whole or has_products) else None
        n_rows = len(argument.offset)
        if member is None:
            matrix = sparse.csr_array((n_rows, self.length))
            operators: Callable[[Any], sparse.csr_array] = self._on_whole
        else:
            matrix = sparse.csr_array((n_rows, self.space.members[int(member)].size))
            operators = self._view
        for key, block in blocks.items():
            matrix = matrix + block @ operators(key)
        matrix.eliminate_zeros()
        nodes = self._nodes(blocks, n_rows)
        rows = Located(matrix, argument.offset, None if member is None else int(member), nodes)
        return self._with_products(argument, rows) if has_products else rows

    def degree_links(self) -> list[Item]:
        """The equalities that define the degrees' own variables."""
        links = []
        for key in self.mixed:
            identity = self.tail.fillings[str(key)]
            zeros = np.zeros(identity.shape[0])
            links.append(
                Item(Box(zeros, zeros), Affine({key: identity, str(key): -identity}, zeros))
            )
        return links

    def define(self, space: AnySpace, x: Array, given: Auxiliaries) -> dict[Hashable, Array]:
        """The auxiliary variables, with each that stands for an expression at its value."""
        auxiliaries = self.reading.define(space, x, given)
        for key in self.mixed:
            assert isinstance(key, GraphView)
            auxiliaries[str(key)] = self._view(key) @ x[space.columns(int(key.graph))]
        return auxiliaries


class _Builder:
    """Gathers the parts, the costs and the constant of one translation."""

    def __init__(self, space: AnySpace, name: str) -> None:
        self.space = space
        self.name = name
        self.parts: list[Part] = []
        self.costs: list[Cost] = []
        self.constant = 0.0

    def add_cost(self, slopes: Array, member: int | None) -> None:
        self.costs.append(Cost(0 if member is None else self.space.columns(member).start, slopes))

    def add_part(self, atom: Atom, map_: Map, member: int | None) -> None:
        self.parts.append(
            Part(atom, map_ if member is None else OnMember.of(map_, self.space, member))
        )

    def add_rows(self, atom: Atom, rows: Located, are_degrees: bool = False) -> None:
        name = f"{self.name}.{len(self.parts)}"
        if isinstance(rows.matrix, Factored):
            map_: Map = Products(name, rows.matrix)
        else:
            map_ = Rows(name, rows.matrix, rows.nodes if are_degrees else None)
        self.add_part(Shifted.of(atom, rows.offset), map_, rows.member)

    def _on_degrees(self, atom: Atom, rows: Located, graph: Space) -> bool:
        """Take a logarithm or a square of every degree."""
        if not np.array_equal(np.sort(rows.nodes), np.arange(len(graph.nodes))):
            return False
        if isinstance(atom, Quadratic) and np.ptp(atom.weight) == 0:
            self.add_cost(rows.matrix.T @ atom.gradient(rows.offset), rows.member)
            self.constant += atom.value(rows.offset)
            atom = Quadratic(float(atom.weight[0]))
        elif not _is_plain_log(atom) or rows.offset.any():
            return False
        self.add_part(atom, DEGREES, rows.member)
        return True

    def _square_on_edges(self, atom: Quadratic, rows: Located, graph: Space) -> bool:
        """Take squares of single edges, if every edge gets the same weight."""
        weights = _if_even_on_edges(rows.matrix.power(2).T @ atom.weight, graph)
        if weights is None or np.diff(rows.matrix.indptr).max(initial=0) > 1:
            return False
        self.add_cost(rows.matrix.T @ atom.gradient(rows.offset), rows.member)
        self.constant += atom.value(rows.offset)
        self.add_part(Quadratic(weights), EDGES, rows.member)
        return True

    def _norm_on_edges(self, atom: Norm1 | L1Ball, rows: Located, graph: Space) -> bool:
        """Take the sizes of single edges, and of sums whose sign is known."""
        sizes = abs(rows.matrix)
        nonnegative = graph.nonnegative_entries()
        has_one_sign = sizes @ nonnegative == np.abs(rows.matrix @ nonnegative)
        is_signed = has_one_sign & (sizes @ ~nonnegative == 0)
        on_nodes = np.arange(graph.size) >= len(graph.edges)
        is_one_edge = (np.diff(sizes.indptr) == 1) & (sizes @ on_nodes == 0)
        if rows.offset.any() or not (is_signed | is_one_edge).all():
            return False
        if isinstance(atom, L1Ball):
            factor = _if_even_on_edges(sizes.sum(axis=0), graph)
            if factor:
                self.add_part(L1Ball(atom.radius / factor, factor), EDGES, rows.member)
            return bool(factor)
        weights = sizes.T @ atom.weights
        self.add_cost(weights * nonnegative, rows.member)
        if not graph.has_nonnegative_weights():
            self.add_part(Norm1(graph.weights(weights)), EDGES, rows.member)
        return True

    def _entrywise_on_edges(self, atom: Atom, rows: Located, graph: Space) -> bool:
        """Take any other function of each weight. Its prox then joins that of their signs."""
        matrix = rows.matrix
        m = len(graph.edges)
        if isinstance(atom, Norm1 | Quadratic) or not graph.has_nonnegative_weights():
            return False
        if not (matrix.shape[0] == matrix.nnz == m and (matrix.data == 1).all()):
            return False
        order = np.argsort(matrix.indices)
        if not np.array_equal(matrix.indices[order], np.arange(m)):
            return False
        self.add_part(Shifted.of(atom.select(order), rows.offset[order]), EDGES, rows.member)
        return True

    def add(self, atom: Atom | Array, rows: Located) -> str:
        """Take an atom that is not a box, or a linear cost, and say what it became."""
        if not isinstance(atom, Atom):
            self.add_cost(rows.matrix.T @ atom, rows.member)
            self.constant += float(atom @ rows.offset)
            return "a linear cost"
        text = f"the atom {type(atom).__name__}"
        if isinstance(rows.matrix, Factored):
            self.add_rows(atom, rows)
            return f"{text} on a product of matrices"
        if atom.separable:  # an entry that a support has fixed would only slow ADMM
            moves = np.diff(rows.matrix.indptr) > 0
            self.constant += atom.select(~moves).value(rows.offset[~moves])
            atom = atom.select(moves)
            rows = rows.rows(moves)
            if not moves.any():
                return "a constant"
        graph = None if rows.member is None else self.space.members[rows.member]
        if graph is not None and len(graph.edges):
            if self._on_degrees(atom, rows, graph):
                return f"{text} on the degrees"
            if (
                (isinstance(atom, Quadratic) and self._square_on_edges(atom, rows, graph))
                or (isinstance(atom, Norm1 | L1Ball) and self._norm_on_edges(atom, rows, graph))
                or (atom.separable and self._entrywise_on_edges(atom, rows, graph))
            ):
                return f"{text} on the edges"
        self.add_rows(atom, rows)
        return f"{text} on {len(rows.offset):,} rows"

    def _row_groups(self, box: Box, rows: Located) -> dict[str, Array]:
        """Flag the rows that engines treat apart. One with no finite bound is in no group."""
        lengths = np.diff(rows.matrix.indptr)
        is_free = np.isneginf(box.low) & np.isposinf(box.high)
        left = ~is_free & ((lengths > 0) | (box.excess(np.zeros(len(lengths))) > 0))
        groups = {"degrees": left & (rows.nodes >= 0) & (box.high > 0)}
        left = left & ~groups["degrees"]
        if rows.member is not None:
            n_edges = len(self.space.members[rows.member].edges)
            is_on_edges = abs(rows.matrix[:, :n_edges]).sum(axis=1) > 0
            groups["edges"] = left & (lengths == 1) & is_on_edges
            left = left & ~groups["edges"]
        if left.any():
            # A long row's multiplier is of another size, so ADMM needs a weight for it.
            groups["long"] = left & (lengths > LONG * np.median(lengths[left]))
            groups["short"] = left & ~groups["long"]
        return {name: flags for name, flags in groups.items() if flags.any()}

    def add_bounds(
        self, bounds: Sequence[tuple[Box, Located]]
    ) -> Callable[[Sequence[Array]], Array]:
        """Take boxes. What is returned gives their rows' slopes, from those of the new parts."""
        ends = np.cumsum([len(rows.offset) for _, rows in bounds])
        places = []
        by_member: dict[int | None, list[int]] = {}
        indices = np.split(np.arange(ends[-1]), ends[:-1])
        for i, (box, rows) in enumerate(bounds):
            if isinstance(rows.matrix, Factored):
                self.add_rows(*_without_offset(box, rows))
                places.append(indices[i])
            else:
                by_member.setdefault(rows.member, []).append(i)
        for own in by_member.values():
            box, rows = _without_offset(*_stacked([bounds[i] for i in own]))
            index = np.concatenate([indices[i] for i in own])
            for name, flags in self._row_groups(box, rows).items():
                self.add_rows(box.select(flags), rows.rows(flags), name == "degrees")
                places.append(index[flags])
        return partial(_gathered, places, int(ends[-1]))

    def translation(self, sources: Sequence[Placed], **fields: Any) -> Translation:
        return Translation(
            tuple(sources), tuple(self.parts), tuple(self.costs), self.constant, **fields
        )


def _is_plain_log(atom: Atom) -> bool:
    return isinstance(atom, NegativeLog) and np.ndim(atom.weight) == 0 and not atom.offset


def _if_even_on_edges(weights: Array, graph: Space) -> float | None:
    """The one weight that every edge has, if nothing else has any."""
    on_edges = graph.weights(weights)
    if np.ptp(on_edges) or weights[len(on_edges) :].any():
        return None
    return float(on_edges[0])


def _stacked(bounds: Sequence[tuple[Box, Located]]) -> tuple[Box, Located]:
    """All the rows together."""
    low = np.concatenate([box.low for box, _ in bounds])
    high = np.concatenate([box.high for box, _ in bounds])
    matrix = sparse.vstack([rows.matrix for _, rows in bounds], format="csr")
    offset = np.concatenate([rows.offset for _, rows in bounds])
    nodes = np.concatenate([rows.nodes for _, rows in bounds])
    return Box(low, high), Located(matrix, offset, bounds[0][1].member, nodes)


def _without_offset(box: Box, rows: Located) -> tuple[Box, Located]:
    """Move the rows' offset into their bounds."""
    with np.errstate(invalid="ignore"):  # an infinite offset meets the side that has no bound
        low = box.low - rows.offset
        high = box.high - rows.offset
    moved = Box(np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high))
    return moved, rows._replace(offset=np.zeros(len(low)))


def _gathered(places: Sequence[Array], n_rows: int, slopes: Sequence[Array]) -> Array:
    gathered = np.zeros(n_rows)
    for place, slope in zip(places, slopes, strict=False):
        gathered[place] = slope
    return gathered


def _dual_of_bounds(constraint: cp.Constraint, slopes: Array) -> Any:
    """The dual of a constraint that was read as a box. An inequality's is never negative."""
    duals = slopes if internals.kind(constraint) == "==" else np.abs(slopes)
    if len(duals) != constraint.size:  # a bound on the largest entry
        duals = duals.sum()
    return np.reshape(duals, constraint.shape, order="F")[()]


class _Lowering:
    """The translations of one reading on one space."""

    def __init__(self, reading: Reading, written: Sequence[Placed], space: AnySpace) -> None:
        self.space = space
        self.locate = Locator(reading, space)
        self.translations: list[Translation] = []
        self.rests: list[Placed] = []
        links = [self._placed(entry.node) for entry in reading.entries[len(written) :]]
        linear = []
        for source, entry in zip([*written, *links], reading.entries, strict=True):
            if not (entry.items and isinstance(entry.items[0].atom, Box)):
                self._add(source, entry)
            elif internals.kind(entry.node.args[0]) in ("max", "norm_inf"):
                self._add_bounds([(source, entry)], [], np.max)
            else:
                linear.append((source, entry))
        if linear or self.locate.mixed:
            self._add_bounds(linear, self.locate.degree_links(), np.sum)
        if reading.conic is not None:
            self._add_conic(reading.conic)

    def _placed(self, node: Node) -> Placed:
        """A term for what matching has made."""
        kind = CvxConstraint if isinstance(node, cp.Constraint) else CvxPenalty
        return Placed(kind(Statement(node)), 1.0, self.space, slice(0, self.space.size), None)

    def _builder(self) -> _Builder:
        return _Builder(self.space, f"rows {len(self.translations)}")

    def _add(self, source: Placed, entry: Entry) -> None:
        builder = self._builder()
        builder.constant = entry.constant
        notes = []
        for item in entry.items:
            became = builder.add(item.atom, self.locate(item.argument))
            notes.append((item.source, became))
        rest = () if entry.rest is None else (self._placed(entry.rest),)
        self.rests += rest

        def read_duals(slopes: Sequence[Array]) -> list[Any]:
            """A constraint that is constant has no part, and no dual."""
            if slopes and internals.kind(entry.node) == ">>":
                return [-slopes[0].reshape(entry.node.shape)]
            dual = builder.parts[0].atom.multiplier(slopes[0]) if slopes else 0.0
            return [np.full(entry.node.shape, dual)[()]]

        self.translations.append(
            builder.translation(
                [source],
                rest=rest,
                read_duals=read_duals if source.is_constraint and not rest else None,
                notes=partial(_notes, notes),
            )
        )

    def _add_bounds(
        self, pairs: Sequence[tuple[Placed, Entry]], links: list[Item], violation: Any
    ) -> None:
        builder = self._builder()
        items = [entry.items[0] for _, entry in pairs] + links
        bounds: Any = [(item.atom, self.locate(item.argument)) for item in items]
        gathered = builder.add_bounds(bounds)
        ends = np.cumsum([len(item.argument.offset) for item in items])

        def read_duals(slopes: Sequence[Array]) -> list[Any]:
            by_item = np.split(gathered(slopes), ends[:-1])
            return [_dual_of_bounds(e.node, y) for (_, e), y in zip(pairs, by_item, strict=False)]

        notes = [(entry.node, "linear bounds") for _, entry in pairs]
        self.translations.append(
            builder.translation(
                [source for source, _ in pairs],
                violation=violation,
                read_duals=read_duals,
                notes=partial(_notes, notes),
            )
        )

    def _add_conic(self, conic: Conic) -> None:
        builder = self._builder()
        builder.constant = conic.constant
        builder.add(conic.cost.atom, self.locate(conic.cost.argument))
        gathered = None
        n_linear_parts = 0
        for item in conic.items:
            assert isinstance(item.atom, Atom)
            if isinstance(item.atom, Box):
                gathered = builder.add_bounds([(item.atom, self.locate(item.argument))])
                n_linear_parts = len(builder.parts)
            else:
                builder.add_rows(item.atom, self.locate(item.argument))

        def read_duals(slopes: Sequence[Array]) -> list[Any]:
            linear = np.zeros(0) if gathered is None else gathered(slopes)
            return conic.duals(np.concatenate([linear, *slopes[n_linear_parts:]]))

        n_rows = sum(len(item.argument.offset) for item in conic.items)
        notes = [(node, f"part of a conic form of {n_rows:,} rows") for node in conic.nodes]
        self.translations.append(
            builder.translation(
                self.rests, read_duals=read_duals, is_conic=True, notes=partial(_notes, notes)
            )
        )


def _notes(pairs: Sequence[tuple[Node, str]]) -> list[str]:
    return [f"{shortened(node)} becomes {became}." for node, became in pairs]


def lowered(written: Sequence[Placed], space: AnySpace) -> Expansion:
    """Translate terms that are written in CVXPY. The last translation of them is remembered."""
    requests = [
        Request(p.term.statement.on_member(p.member), p.weight, p.term.is_matched) for p in written
    ]
    reading = read(requests)
    memory = requests[0].statement.compiled
    terms = [placed.term for placed in written]
    known = memory.get("lowered")
    if known is None or known[0] is not reading or known[1] is not space or known[2] != terms:
        lowering = _Lowering(reading, written, space)
        translations = tuple(lowering.translations)
        expansion = Expansion(space, translations, lowering.locate.tail, lowering.locate.define)
        known = (reading, space, terms, expansion)
        memory["lowered"] = known
    return known[3]
