"""CVXPY expressions and constraints as the library keeps them, and CVXPY's own value of each.

A statement is a copy of what the caller wrote, in which every variable is a slot of the library's.
Nothing is ever written to the caller's objects, and no id of theirs reaches CVXPY's compiler.
"""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, cast

import cvxpy as cp
import numpy as np
from scipy import sparse

from structgraph._util import cvxpy_internals as internals
from structgraph._util.arrays import Array, read_only
from structgraph._util.cvxpy_internals import Node, Slot
from structgraph._util.errors import InputError, UnsupportedError
from structgraph._util.floats import ROUNDING
from structgraph._util.inputs import MAX_NODES
from structgraph.modeling.product import AnySpace
from structgraph.modeling.spaces import Space, View

LONGEST_TEXT = 90
# An argument that is this close to a function's domain, for its size, counts as on its boundary.
DOMAIN_TOLERANCE = 1e-6
NUDGE = 1e-5  # of each entry's size: about as far as a point may be off and still count as feasible
MAX_NUDGES = 16

Values = Callable[[Slot], Array]


class GraphView(NamedTuple):
    """The key of a view. `graph` is a variable's identity, or in a statement its position."""

    graph: str | int
    view: View


def view_slot(key: GraphView, space_type: type[Space], n_nodes: int) -> Slot:
    """The CVXPY variable for a view of a graph."""
    if key.view in ("matrix", "loss_matrix"):
        known = ["symmetric", "psd"] if space_type.is_semidefinite else ["symmetric"]
        return Slot(key, (n_nodes, n_nodes), "G.matrix", known)
    size = n_nodes if key.view == "degrees" else n_nodes * (n_nodes - 1) // 2
    known = ["nonneg"] if space_type.has_nonnegative_weights() else []
    return Slot(key, (size,), f"G.{key.view}", known)


class Auxiliary:
    """The key of a caller's own variable. Two keys are equal if they are of the same object."""

    def __init__(self, variable: cp.Variable) -> None:
        self.variable = variable

    def __hash__(self) -> int:
        return id(self.variable)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Auxiliary) and other.variable is self.variable

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self

    def slot(self) -> Slot:
        """A slot for the variable."""
        variable = self.variable
        return Slot(self, variable.shape, variable.name(), internals.known_properties(variable))


def filling(slot: Slot) -> sparse.csr_array:
    """The matrix that gives an auxiliary slot's entries from those that are free."""
    if isinstance(slot.key, Auxiliary):
        return internals.filling(slot.key.variable)
    return sparse.eye_array(slot.size, format="csr")


@dataclass(frozen=True, eq=False)
class ValuesAt:
    """Each slot's value at a point."""

    space: AnySpace
    x: Array
    auxiliaries: Mapping[Hashable, Array]

    def __call__(self, slot: Slot) -> Array:
        if not isinstance(slot.key, GraphView):
            return np.reshape(self.auxiliaries[slot.key], slot.shape, order="F")
        member = int(slot.key.graph)
        return self.space.members[member].view(slot.key.view, self.x[self.space.columns(member)])

    def nudged(self, seed: int) -> Values:
        """The values at a random point that is as near as a solver's error may leave it."""
        rng = np.random.default_rng(seed)
        pairs = zip(self.space.members, self.space.split(self.x), strict=True)
        sizes = np.concatenate([space.units(np.sqrt(space.node_sizes(x))) for space, x in pairs])

        def moved(values: Array, size: Array) -> Array:
            return np.asarray(values + NUDGE * size * rng.uniform(-1, 1, len(values)))

        auxiliaries = {key: moved(v, _sizes_of(v, sizes)) for key, v in self.auxiliaries.items()}
        near = ValuesAt(self.space, moved(self.x[: len(sizes)], sizes), auxiliaries)
        return near.__call__  # which is not nudged again


def shortened(node: Node) -> str:
    """An expression as text, with its arrays left out."""
    with np.printoptions(threshold=0, edgeitems=1):
        text = " ".join(str(node).split())
    text = re.sub(r"\[[-+.ej\d\s\[\]]*\.\.\.[-+.ej\d\s\[\]]*\]", "[...]", text)
    return text if len(text) <= LONGEST_TEXT else text[: LONGEST_TEXT - 3] + "..."


class _Evaluation:
    """CVXPY's value of each node at one point. It is NaN outside a function's domain."""

    def __init__(self, values: Values, tolerance: float = DOMAIN_TOLERANCE) -> None:
        self.values = values
        self.tolerance = tolerance
        self.known: dict[int, tuple[Node, Any]] = {}  # holding a node keeps its id from reuse

    def __call__(self, node: cp.Expression) -> Any:
        if id(node) not in self.known:
            self.known[id(node)] = (node, self._computed(node))
        return self.known[id(node)][1]

    def arguments(self, node: Node) -> list[Array]:
        return [internals.dense(self(argument)) for argument in node.args]

    def _size(self, node: cp.Expression) -> float:
        """The size of a node or of its arguments, which may cancel in it."""
        values = [internals.dense(self(node)), *self.arguments(node)]
        return max(float(np.abs(value).max(initial=0)) for value in values)

    def _nearly_holds(self, condition: cp.Constraint) -> bool:
        """Whether it is broken by little: for its sides' size, and for each entry's own."""
        excess = internals.excess(condition, self.arguments(condition))
        if not (excess > 0).any():
            return True
        size = max(map(self._size, condition.args))
        if internals.kind(condition) == "==" and excess.max() <= ROUNDING * size:
            return True  # a constant may be symmetric only to its rounding
        if excess.max() > self.tolerance * size:
            return False
        if not isinstance(self.values, ValuesAt):
            return True
        moves = np.zeros(excess.shape)
        for seed in range(MAX_NUDGES):
            sides = _Evaluation(self.values.nudged(seed)).arguments(condition)
            moves = np.fmax(moves, np.abs(internals.excess(condition, sides) - excess))
            if (excess <= moves).all():
                return True
        return False

    def _computed(self, node: cp.Expression) -> Any:
        if isinstance(node, Slot):
            return self.values(node)
        if internals.is_leaf(node):
            return node.value if sparse.issparse(node.value) else np.asarray(node.value)
        arguments = [self(argument) for argument in node.args]
        if node.is_atom_affine():
            return internals.numeric(node, arguments)
        outside = np.full(node.shape, np.nan)
        if any(np.isnan(value).any() for value in self.arguments(node)):
            return outside
        for condition in internals.domain(node):
            if not self._nearly_holds(condition):
                return outside
            for position, argument in enumerate(node.args):
                if internals.kind(condition) == "<=" and argument is condition.args[1]:
                    arguments[position] = np.maximum(*self.arguments(condition))
        try:
            return internals.numeric(node, arguments)
        except np.linalg.LinAlgError:  # CVXPY's domains are closed, so they hold singular matrices
            return outside


def value_of(expression: cp.Expression, values: Values) -> Array:
    """An expression's value, which is NaN outside its domain."""
    with np.errstate(all="ignore"):
        return internals.dense(_Evaluation(values)(expression))


def no_values(slot: Slot) -> Array:
    """The values for a tree that holds no slot."""
    raise AssertionError(f"{slot.name()} is no constant.")


def constant_value(expression: cp.Expression) -> Array:
    """The value of an expression that holds no slot."""
    return value_of(expression, no_values)


def arguments_of(constraint: cp.Constraint, values: Values) -> list[Array]:
    """The values of a constraint's sides."""
    with np.errstate(all="ignore"):
        return _Evaluation(values).arguments(constraint)


def excess_of(constraint: cp.Constraint, values: Values) -> Array:
    """By how much each row or cone of a constraint is broken; infinite outside its domain."""
    arguments = arguments_of(constraint, values)
    if any(np.isnan(argument).any() for argument in arguments):
        return np.array([np.inf])
    with np.errstate(all="ignore"):
        excess = np.ravel(internals.excess(constraint, arguments))
    return np.where(np.isnan(excess), np.inf, excess)


def _sizes_of(auxiliary: Array, of_graph: Array) -> Array:
    """A small entry is as large as its variable's others, but they count only up to the graph's."""
    sizes = np.abs(auxiliary)
    return np.asarray(np.maximum(sizes, min(sizes.max(initial=0), of_graph.max(initial=0))))


def parameters_in(*nodes: Node) -> list[cp.Parameter]:
    """Each parameter of some trees once, in a fixed order."""
    leaves = (leaf for node in nodes for leaf in internals.walk(node))
    return list({id(leaf): leaf for leaf in leaves if isinstance(leaf, cp.Parameter)}.values())


def present_value(parameter: cp.Parameter) -> Array:
    """A copy of a parameter's value."""
    if parameter.value is None:
        raise InputError(f"The cp.Parameter {parameter.name()} has no value yet.")
    value = np.array(internals.dense(parameter.value))
    if np.isnan(value).any():
        raise InputError(f"The cp.Parameter {parameter.name()} holds NaN.")
    return read_only(value)


class Restriction(NamedTuple):
    """The statement that another restates on a sparse support.

    If it is a constraint on single entries, `rows` has the flat positions of all the other's rows
    but the last, which stands for the rest.
    """

    whole: "Statement"
    rows: Array | None

    def spread(self, dual: Array) -> Array | sparse.coo_array:
        """A dual in the whole constraint's shape. It is sparse if a dense one would not fit."""
        if self.rows is None:
            return dual
        shape = self.whole.node.shape
        whole = sparse.coo_array((dual[:-1], np.unravel_index(self.rows, shape)), shape=shape)
        return whole.toarray() if self.whole.node.size <= MAX_NODES**2 else whole


@dataclass(frozen=True, eq=False)
class Statement:
    """One expression or constraint over slots.

    Attributes
    ----------
    source
        What the caller wrote, by which they may ask for its dual.
    where
        The start of a message about it.
    parameters
        Where each parameter of `node` gets its value. A deep copy has copies here.
    settings
        The parameters that have been replaced by numbers, each with its number.
    restriction
        If it is on a sparse support, what it restates.
    compiled
        The fast back end's matrices, which stay the same as long as no parameter is in them.
    """

    node: Node
    source: Node | None = None
    where: str = ""
    parameters: tuple[cp.Parameter, ...] = ()
    settings: tuple[tuple[cp.Parameter, Array], ...] = ()
    restriction: Restriction | None = None
    compiled: dict[Hashable, Any] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"compiled": {}}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """CVXPY's deep copy confuses nodes with equal ids, so only the parameters are copied."""
        if not self.parameters:
            return self
        return replace(self, parameters=deepcopy(self.parameters, memo), compiled={})

    @property
    def text(self) -> str:
        """The statement in a line."""
        return shortened(self.node) if self.restriction is None else self.restriction.whole.text

    @cached_property
    def slots(self) -> list[Slot]:
        """The views and the auxiliary variables."""
        return internals.slots(self.node)

    @property
    def auxiliaries(self) -> list[Slot]:
        """The slots that are not views."""
        return [slot for slot in self.slots if not isinstance(slot.key, GraphView)]

    @property
    def views(self) -> set[View]:
        """The views that it holds, of any graph."""
        return {slot.key.view for slot in self.slots if isinstance(slot.key, GraphView)}

    def with_values(self, values: Iterable[Array | None]) -> Self:
        """The statement with numbers for its parameters. None stands for the present value."""
        pairs = zip(self.parameters, values, strict=True)
        numbers = [present_value(live) if value is None else value for live, value in pairs]
        settings = tuple(zip(parameters_in(self.node), numbers, strict=True))
        constants = {id(parameter): cp.Constant(value) for parameter, value in settings}
        node = internals.rebuilt(self.node, lambda n: internals.exact(constants.get(id(n), n)))
        return replace(self, node=node, parameters=(), settings=settings)

    def fixed(self) -> Self:
        """The statement at its parameters' present values."""
        if not self.parameters:
            return self
        fixed = self.with_values([None] * len(self.parameters))
        fixed.check_convex()
        return fixed

    def on_member(self, member: int | None) -> Self:
        """One graph's statement, as one about that member of a product."""
        if not member:
            return self

        def moved(slot: Slot) -> Slot:
            if not isinstance(slot.key, GraphView):
                return slot
            return Slot(GraphView(member, slot.key.view), slot.shape, slot.name(), slot.known)

        known = self.compiled.get(("member", member))
        if known is None or known[0] is not self.node:
            known = (self.node, replace(self, node=self.filled(moved), compiled={}))
            self.compiled["member", member] = known
        return cast(Self, known[1])

    def check_convex(self) -> None:
        """Refuse what is not convex by CVXPY's rules, and name the smallest part at fault."""
        node = self.node
        if node.is_convex() if isinstance(node, cp.Expression) else node.is_dcp():
            return
        if self.parameters:  # their values may settle it
            if all(parameter.value is not None for parameter in self.parameters):
                self.fixed()
            return
        while True:
            faulty = [argument for argument in node.args if not argument.is_dcp()]
            if internals.kind(node) == "add":
                faulty += [argument for argument in node.args if not argument.is_convex()]
            if not faulty:
                break
            node = faulty[0]
        raise UnsupportedError(
            f"{self.where}{shortened(node)} is not convex by CVXPY's rules. Rewrite it, or make "
            "it a class with a surrogate() that returns convex terms."
        )

    def excess(self, values: Values) -> Array:
        """By how much each row or cone of a constraint is broken."""
        return excess_of(self.node, values)

    def is_in_domain(self, values: Values) -> bool:
        """Whether every function's argument lies in its domain, with no tolerance."""
        parts = [self.node] if isinstance(self.node, cp.Expression) else self.node.args
        evaluation = _Evaluation(values, tolerance=0.0)
        with np.errstate(all="ignore"):
            return not any(np.isnan(internals.dense(evaluation(part))).any() for part in parts)

    def value(self, values: Values) -> float:
        """A summand's value, which is infinite outside its domain."""
        value = float(np.real(value_of(self.node, values)).sum())
        return np.inf if np.isnan(value) else value

    def miss(
        self,
        space: AnySpace,
        x: Array,
        auxiliaries: Mapping[Hashable, Array],
        sizes: Callable[[], Array],
        tol: float,
    ) -> float:
        """A constraint's violation, over how far it moves when the point does by its own size.

        No rescaling of the data or of the constraint changes that. The moves are found by nudging
        the point at random, only as often as it takes to get below `tol`. Exact zeros stay.
        """
        excess = self.excess(ValuesAt(space, x, auxiliaries))
        broken = excess > 0
        if not broken.any():
            return 0.0
        if np.isinf(excess[broken]).any():
            return np.inf
        rng = np.random.default_rng(0)

        def nudged(values: Array, size: Array | float) -> Array:
            draws = rng.uniform(-1, 1, len(values))
            return np.asarray(values + NUDGE * size * (values != 0) * draws)

        moves = np.zeros(broken.sum())
        miss = np.inf
        for _ in range(MAX_NUDGES):
            near = {key: nudged(v, _sizes_of(v, sizes())) for key, v in auxiliaries.items()}
            moved = self.excess(ValuesAt(space, space.clipped(nudged(x, sizes())), near))
            if np.isfinite(moved[broken] if moved.shape == excess.shape else np.inf).all():
                moves = np.maximum(moves, np.abs(moved[broken] - excess[broken]) / NUDGE)
            with np.errstate(divide="ignore"):
                miss = float((excess[broken] / moves).max())
            if miss <= tol:
                break
        return miss

    def filled(self, expressions: Callable[[Slot], cp.Expression]) -> Node:
        """The node with an expression in each slot, ready for CVXPY's compiler."""
        return filled(self.node, expressions)


def filled(node: Node, expressions: Callable[[Slot], cp.Expression]) -> Node:
    """A node with an expression in each slot. A constraint is always a new one."""
    new = internals.rebuilt(node, lambda n: expressions(n) if isinstance(n, Slot) else n)
    if new is node and isinstance(node, cp.Constraint):
        return internals.with_arguments(node, node.args)
    return new


class Copier:
    """Makes statements of what a caller has written in the variables of some graphs.

    `implied` gathers the constraints that come with them: those of the variables' attributes, and
    those inside an indicator.
    """

    def __init__(self, identities: list[str | int], where: str = "") -> None:
        self.identities = identities
        self.where = where
        self.slots: dict[Hashable, Slot] = {}
        self.implied: list[Statement] = []

    def _check(self, root: Node) -> None:
        for node in internals.walk(root):
            if reason := internals.refusal(node):
                name = type(node).__name__
                raise UnsupportedError(f"{self.where}CVXPY's {name} is not supported: {reason}.")
            if isinstance(node, cp.Constraint) and not internals.class_name(node):
                raise UnsupportedError(f"{self.where}{type(node).__name__} is no kind of CVXPY's.")
            if isinstance(node, cp.Constant):
                values = node.value.data if sparse.issparse(node.value) else node.value
                if np.isnan(values).any():
                    raise InputError(f"{self.where}{shortened(root)} holds NaN.")

    def _view(self, slot: Slot, root: Node) -> Slot:
        assert isinstance(slot.key, GraphView)
        count = self.identities.count(slot.key.graph)
        if count == 0:
            raise InputError(
                f"{self.where}{shortened(root)} holds another graph's {slot.name()}. Build it "
                "from the variable that is the problem's first argument."
            )
        if count > 1:
            raise InputError(
                f"{shortened(root)} holds the {slot.name()} of a variable that {count} problems "
                "share, so it could mean any of them. Give each problem a variable of its own."
            )
        key = GraphView(self.identities.index(slot.key.graph), slot.key.view)
        if key not in self.slots:
            self.slots[key] = Slot(key, slot.shape, slot.name(), slot.known)
        return self.slots[key]

    def _auxiliary(self, variable: cp.Variable) -> Slot:
        key = Auxiliary(variable)
        if key in self.slots:
            return self.slots[key]
        if attribute := internals.unsupported_attribute(variable):
            raise UnsupportedError(
                f"{self.where}the variable {variable.name()} has the attribute {attribute!r}. "
                "Auxiliary variables must be real and continuous. For a discrete choice, see "
                "Components, MaxNeighbors and Tree."
            )
        self.slots[key] = key.slot()
        for condition in variable.domain:
            self.implied.append(self(condition))
        return self.slots[key]

    def __call__(self, root: Node) -> Statement:
        """The statement for an expression or a constraint, which need not be convex."""
        self._check(root)

        def copied(node: Node) -> Node:
            if isinstance(node, Slot):
                return self._view(node, root)
            if isinstance(node, cp.Variable):
                return self._auxiliary(node)
            if internals.kind(node) == "indicator":
                for condition in node.args:
                    parameters = tuple(parameters_in(condition))
                    self.implied.append(Statement(condition, None, self.where, parameters))
                return cp.Constant(0.0)
            is_of_nothing = isinstance(node, cp.Expression) and any(not a.size for a in node.args)
            if is_of_nothing and all(not a.size or internals.is_constant(a) for a in node.args):
                return cp.Constant(np.zeros(node.shape)) if node.size else node
            return internals.exact(node)

        node = internals.rebuilt(root, copied)
        return Statement(node, root, self.where, tuple(parameters_in(node)))

    def convex(self, root: Node) -> Statement:
        """The statement for a convex summand or constraint."""
        statement = self(root)
        if isinstance(root, cp.Expression) and root.size != 1:
            raise InputError(
                f"{self.where}{shortened(root)} has shape {root.shape}, but an objective is a "
                "number. Wrap it in cp.sum."
            )
        if isinstance(root, cp.Expression) and root.is_complex():
            raise InputError(f"{self.where}{shortened(root)} is complex, but an objective is real.")
        if not root.is_dcp() or (isinstance(root, cp.Expression) and not root.is_convex()):
            # An indicator is gone from the statement, and may have had the wrong sign.
            replace(statement, node=root, parameters=tuple(parameters_in(root))).check_convex()
        return statement
