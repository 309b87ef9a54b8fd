"""Read statements as atoms on sparse matrices of their slots, whatever the space is.

CVXPY gives the matrix of each argument that `matching` has picked out, and the conic form of the
rest, whose cones are atoms too.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

from structgraph._util import cvxpy_internals as internals
from structgraph._util.arrays import Array
from structgraph._util.cvxpy_internals import Compiled, Node, Slot
from structgraph._util.errors import InfeasibleError, InputError, InternalError, UnsupportedError
from structgraph.canonical import cones
from structgraph.canonical.atoms import Atom, Box
from structgraph.canonical.matching import Match, Matcher, Sum
from structgraph.canonical.products import Product, without_products
from structgraph.modeling.product import AnySpace
from structgraph.modeling.statements import (
    Statement,
    ValuesAt,
    filled,
    filling,
    no_values,
    shortened,
    value_of,
)
from structgraph.modeling.terms import Auxiliaries


class Affine(NamedTuple):
    """``sum(block @ slot) + offset``, with a block for each slot's key.

    A key that is a `Product` has its own operand among the `operands`.
    """

    blocks: dict[Hashable, sparse.csr_array]
    offset: Array
    operands: Mapping[Product, "Affine"] = MappingProxyType({})

    def all_blocks(self) -> Iterator[tuple[Hashable, sparse.csr_array]]:
        """Each key with its block, those within products included."""
        for key, block in self.blocks.items():
            if isinstance(key, Product):
                yield from self.operands[key].all_blocks()
            else:
                yield key, block

    def rows(self, rows: slice) -> "Affine":
        """Some of the rows."""
        blocks = {key: block[rows] for key, block in self.blocks.items()}
        return Affine({key: b for key, b in blocks.items() if b.nnz}, self.offset[rows])


class Item(NamedTuple):
    """An atom, or the weights of a linear cost, on an affine argument."""

    atom: Atom | Array
    argument: Affine
    source: Node | None = None


class Request(NamedTuple):
    """A statement to read, with its weight if it is a summand."""

    statement: Statement
    weight: float
    is_matched: bool


@dataclass
class Entry:
    """What became of one summand or constraint: items, a constant, and a `rest` for the cones."""

    node: Node
    items: list[Item] = field(default_factory=list)
    constant: float = 0.0
    rest: Node | None = None


class _Compilation:
    """One call of CVXPY's compiler, in which every slot is a new variable."""

    def __init__(self, objective: cp.Expression, constraints: Iterable[cp.Constraint]) -> None:
        self.slots: dict[Hashable, cp.Variable] = {}
        self.constraints = [filled(constraint, self._renewed) for constraint in constraints]
        # CVXPY states no program for SCS that lacks a constraint.
        stated = self.constraints or [cp.Constant(0) <= 1]
        problem = cp.Problem(cp.Minimize(filled(objective, self._renewed)), stated)
        self.program = Compiled.without_quadratic(problem)

    def _renewed(self, slot: Slot) -> cp.Expression:
        """A plain variable, since CVXPY would give a semidefinite one a cone of its own."""
        if slot.key not in self.slots:
            self.slots[slot.key] = cp.Variable(slot.shape, name=slot.name())
        return slot.filled(self.slots[slot.key])

    def blocks(self, matrix: Any) -> dict[Hashable, sparse.csr_array]:
        """Split a matrix by variable. Those that CVXPY has added are numbered."""
        by_columns = sparse.csc_array(matrix)
        keys = {slot.id: key for key, slot in self.slots.items()}
        return {
            keys.get(id_, f"cone variable {number}"): sparse.csr_array(by_columns[:, columns])
            for number, (id_, columns) in enumerate(self.program.columns().items())
        }

    def slack(self) -> Affine:
        """``b - A x``, which lies in the cones."""
        return Affine(self.blocks(-self.program.data["A"]), self.program.data["b"])


def _compiled(arguments: Sequence[cp.Expression]) -> list[Affine]:
    """The matrices of linear expressions, from one call of CVXPY."""
    equalities = [cp.Zero(cp.vec(argument, order="F")) for argument in arguments]
    compilation = _Compilation(cp.Constant(0.0), equalities)
    slack = compilation.slack()
    ends = np.cumsum([argument.size for argument in arguments])
    if len(slack.offset) != ends[-1] or not slack.blocks.keys() <= compilation.slots.keys():
        raise InternalError("A linear expression has compiled to further variables or rows.")
    negated = Affine({key: -block for key, block in slack.blocks.items()}, -slack.offset)
    pairs = zip(ends, arguments, strict=True)
    return [negated.rows(slice(end - argument.size, end)) for end, argument in pairs]


def _as_affine(arguments: Sequence[cp.Expression]) -> list[Affine]:
    """Linear expressions, with their products kept apart. A bare slot needs no compiling."""
    products: list[Product] = []
    stated = [without_products(argument, products) for argument in arguments]
    stated += [product.operand for product in products]
    others = [expression for expression in stated if not isinstance(expression, Slot)]
    compiled = iter(_compiled(others) if others else ())
    operands: dict[Product, Affine] = {}
    found = []
    for expression in stated:
        if isinstance(expression, Slot):
            identity = sparse.eye_array(expression.size, format="csr")
            affine = Affine({expression.key: identity}, np.zeros(expression.size))
        else:
            affine = next(compiled)
        found.append(affine._replace(operands=operands))
    operands.update(zip(products, found[len(arguments) :], strict=True))
    return found[: len(arguments)]


class Conic:
    """CVXPY's conic form of some summands and constraints."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes = list(nodes)
        self.text = ", ".join(map(shortened, nodes))
        summands = [node for node in nodes if isinstance(node, cp.Expression)]
        constraints = [node for node in nodes if isinstance(node, cp.Constraint)]
        try:
            self._compilation = _Compilation(sum(summands, cp.Constant(0.0)), constraints)
        except (cp.SolverError, cp.DCPError, NotImplementedError) as error:
            raise UnsupportedError(f"CVXPY has no conic form for {self.text}. {error}") from None
        except ValueError as error:
            raise InputError(f"CVXPY cannot compile {self.text}. {error}") from None
        program = self._compilation.program
        self.constant = program.offset
        self.items = self._cones()
        cost = Affine(self._compilation.blocks(program.data["c"][None, :]), np.zeros(1))
        self.cost = Item(np.ones(1), cost.rows(slice(None)))

    def _cones(self) -> list[Item]:
        kinds = self._compilation.program.cones
        slack = self._compilation.slack()
        n_linear = kinds.zero + kinds.nonnegative
        high = np.where(np.arange(n_linear) < kinds.zero, 0.0, np.inf)
        atoms: list[tuple[int, Atom]] = [
            (n_linear, Box(np.zeros(n_linear), high)),
            (sum(kinds.second_order), cones.SecondOrderCones(np.array(kinds.second_order))),
            *((n * (n + 1) // 2, cones.PackedSemidefiniteCone(n)) for n in kinds.semidefinite),
            (3 * kinds.exponential, cones.ExponentialCones()),
            (3 * len(kinds.powers), cones.PowerCones(np.array(kinds.powers))),
        ]
        items = []
        start = 0
        for n_rows, atom in atoms:
            if n_rows:
                items.append(Item(atom, slack.rows(slice(start, start + n_rows))))
            start += n_rows
        if start != len(slack.offset):
            raise UnsupportedError(f"{self.text} needs a cone that the fast back end lacks.")
        return items

    def duals(self, slopes: Array) -> list[Any]:
        """The dual of each constraint, from the slopes of all the items in turn."""
        answer = self._compilation.program.read_multipliers(-slopes)
        return [answer.dual_of(constraint) for constraint in self._compilation.constraints]


class Reading:
    """The items of some statements.

    Attributes
    ----------
    entries
        One for each statement in turn, and then one for each constraint that matching has added.
    conic
        The conic form of all the entries' rests, if there are any.
    fillings
        The auxiliary variables, as a `Tail` has them.
    """

    def __init__(self, requests: Sequence[Request], known: dict[int, Any]) -> None:
        self._matcher = Matcher()
        self._matches: list[tuple[Entry, Match]] = []
        self.entries = [self._entry(request) for request in requests]
        while self._matcher.links:
            self.entries.append(self._constraint(self._matcher.links.pop(0)))
        self._compile(known)
        rests = [entry.rest for entry in self.entries if entry.rest is not None]
        self.conic = Conic(rests) if rests else None
        self.definitions = self._matcher.definitions

        slots = [slot for request in requests for slot in request.statement.auxiliaries]
        slots += [slot for slot, _ in self.definitions]
        self.fillings = {slot.key: filling(slot) for slot in slots}
        for item in [] if self.conic is None else [*self.conic.items, self.conic.cost]:
            for key, block in item.argument.blocks.items():
                if isinstance(key, str):
                    self.fillings[key] = sparse.eye_array(block.shape[1], format="csr")

    def _entry(self, request: Request) -> Entry:
        node = request.statement.node
        if isinstance(node, cp.Constraint) and internals.is_constant(node):
            if (request.statement.excess(no_values) > 0).any():
                raise InfeasibleError(f"{shortened(node)} is false, whatever the graph is.")
            return Entry(node)
        if not request.is_matched:
            is_summand = isinstance(node, cp.Expression)
            return Entry(node, rest=request.weight * cp.sum(node) if is_summand else node)
        linked = self._matcher.with_linked_scalars(node)
        if isinstance(node, cp.Constraint):
            return self._constraint(linked)
        found: Sum = self._matcher.summand(linked, request.weight)
        entry = Entry(linked, constant=found.constant)
        self._matches += [(entry, match) for match in found.matches]
        if found.rest:
            entry.rest = sum(found.rest[1:], found.rest[0])
        return entry

    def _constraint(self, node: cp.Constraint) -> Entry:
        match = self._matcher.constraint(node)
        if match is None:
            return Entry(node, rest=node)
        entry = Entry(node)
        self._matches.append((entry, match))
        return entry

    def _compile(self, known: dict[int, tuple[cp.Expression, Affine]]) -> None:
        """Give each match its matrix. `known` holds each argument, so that its id is not reused."""
        arguments = {id(match.argument): match.argument for _, match in self._matches}
        found = {key: known[key] for key in arguments if key in known}
        new = [argument for key, argument in arguments.items() if key not in found]
        for argument, affine in zip(new, _as_affine(new), strict=True):
            found[id(argument)] = (argument, affine)
        known.clear()
        known.update(found)
        for entry, match in self._matches:
            entry.items.append(Item(match.atom, found[id(match.argument)][1], match.source))

    def define(self, space: AnySpace, x: Array, given: Auxiliaries) -> dict[Hashable, Array]:
        """The auxiliary variables, with each that stands for an expression at its value."""
        auxiliaries = dict(given)
        values = ValuesAt(space, x, auxiliaries)
        for slot, expression in self.definitions:
            auxiliaries[slot.key] = np.ravel(value_of(expression, values), order="F")
        return auxiliaries


def read(requests: Sequence[Request]) -> Reading:
    """Read some statements. The first one remembers the last reading, and its matrices."""
    memory = requests[0].statement.compiled
    keys = [(id(r.statement.node), r.weight, r.is_matched) for r in requests]
    known = memory.get("reading")
    if known is None or known[0] != keys:
        reading = Reading(requests, memory.setdefault("arguments", {}))
        known = (keys, reading, requests)  # holding the nodes keeps their ids from reuse
        memory["reading"] = known
    return known[1]
