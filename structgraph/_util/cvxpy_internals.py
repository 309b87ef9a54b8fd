"""All that structgraph assumes of CVXPY beyond its documented modelling interface.

CVXPY does not promise which functions are classes, what their nodes hold, or how it lays out a cone
program. No other module relies on any of that, and `tests/canonical/test_cvxpy_internals.py` tests
each assumption that is made here.
"""

import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import wraps as wraps_function
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import cvxpy as cp
import numpy as np
from cvxpy import settings
from cvxpy.atoms.affine import binary_operators, wraps
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.elementwise.elementwise import Elementwise
from cvxpy.atoms.elementwise.huber import HuberAtom
from cvxpy.atoms.elementwise.power import Power, PowerApprox
from cvxpy.atoms.pnorm import Pnorm, PnormApprox
from cvxpy.atoms.quad_form import QuadForm
from cvxpy.expressions.leaf import Leaf
from cvxpy.reductions.solvers.conic_solvers import scs_conif
from scipy import sparse
from scipy.special import rel_entr

from structgraph._util.arrays import Array
from structgraph._util.floats import EPS

# An expression or a constraint. Both have `args`.
Node: TypeAlias = cp.Expression | cp.Constraint

# The nodes that the library reads itself, by their exact class, since a subclass may differ.
_KINDS: dict[type, str] = {
    AddExpression: "add",
    NegExpression: "negate",
    Promote: "promote",
    Sum: "sum",
    binary_operators.DivExpression: "divide",
    binary_operators.MulExpression: "matmul",
    cp.multiply: "multiply",
    cp.abs: "abs",
    cp.entr: "entr",
    cp.exp: "exp",
    HuberAtom: "huber",
    cp.kl_div: "kl_div",
    cp.lambda_max: "lambda_max",
    cp.lambda_sum_largest: "lambda_sum_largest",
    cp.log: "log",
    cp.log1p: "log1p",
    cp.log_det: "log_det",
    cp.logistic: "logistic",
    cp.log_sum_exp: "log_sum_exp",
    cp.max: "max",
    cp.maximum: "maximum",
    cp.minimum: "minimum",
    cp.norm1: "norm1",
    cp.norm_inf: "norm_inf",
    cp.normNuc: "normNuc",
    Pnorm: "pnorm",
    PnormApprox: "pnorm",
    Power: "power",
    PowerApprox: "power",
    QuadForm: "quad_form",
    cp.quad_over_lin: "quad_over_lin",
    cp.rel_entr: "rel_entr",
    cp.sigma_max: "sigma_max",
    cp.sum_largest: "sum_largest",
    cp.transforms.indicator: "indicator",
    cp.constraints.PSD: ">>",
    cp.constraints.Equality: "==",
    cp.constraints.Inequality: "<=",
}

# These compile to a matrix and nothing else. `cumsum` is affine too, but adds variables and rows.
LINEAR = frozenset(
    {
        *("AddExpression", "NegExpression", "MulExpression", "multiply", "DivExpression"),
        *("Sum", "Trace", "conv", "convolve", "kron", "diag_mat", "diag_vec", "upper_tri"),
        *("Concatenate", "Hstack", "Vstack", "Promote", "broadcast_to", "reshape", "transpose"),
        *("index", "special_index"),
        *("nonneg_wrap", "nonpos_wrap", "psd_wrap", "nsd_wrap"),
        *("symmetric_wrap", "skew_symmetric_wrap", "hermitian_wrap"),
    }
)

# Each entry of these is one entry of their only argument.
PICKING = frozenset({"transpose", "reshape", "index", "special_index", "diag_mat", "upper_tri"})

# Attributes of a variable
NOT_REAL_OR_CONTINUOUS = ("integer", "boolean", "complex", "imag", "hermitian")
NOT_OF_A_PRECISION = (*NOT_REAL_OR_CONTINUOUS, "NSD", "diag", "sparsity")

_DISCRETE = "it makes a discrete choice. See Components, MaxNeighbors and Tree"
_APPROXIMATE = "CVXPY has only an approximate conic form for it"
REFUSED = {
    "FiniteSet": _DISCRETE,
    "And": _DISCRETE,
    "Not": _DISCRETE,
    "Or": _DISCRETE,
    "Xor": _DISCRETE,
    "PerspectiveAtom": "it hides its function from the problem. Write it with cp.quad_over_lin, "
    "cp.rel_entr or a cone",
    "PartialProblem": "it hides a problem of its own. Put its objective and its constraints in "
    "this problem, which minimises every auxiliary variable out",
    "SuppFuncAtom": "it hides a problem of its own. Write its dual, with auxiliary variables",
    "quantum_rel_entr": _APPROXIMATE,
    "RelEntrConeQuad": _APPROXIMATE,
    "OpRelEntrConeQuad": _APPROXIMATE,
    "PowCone3DApprox": "it rounds its exponent. Use PowCone3D",
    "SvecPSD": "it is CVXPY's own form of a constraint that is written with >>",
}

_WRAPS = {
    "nonneg": wraps.nonneg_wrap,
    "nonpos": wraps.nonpos_wrap,
    "symmetric": wraps.symmetric_wrap,
    "psd": wraps.psd_wrap,
    "nsd": wraps.nsd_wrap,
}


class Slot(cp.Variable):  # type: ignore[misc]
    """A variable that stands for whatever `key` names.

    Its `known` properties count in CVXPY's rules of convexity, but add no constraint. They are
    among "nonneg", "nonpos", "symmetric", "psd" and "nsd".
    """

    def __init__(
        self, key: Hashable, shape: tuple[int, ...], name: str, known: Iterable[str] = ()
    ) -> None:
        self.key = key
        self.known = frozenset(known)
        super().__init__(shape, name=name)

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self

    def is_nonneg(self) -> bool:
        return "nonneg" in self.known

    def is_nonpos(self) -> bool:
        return "nonpos" in self.known

    def is_symmetric(self) -> bool:
        return "symmetric" in self.known or self.is_scalar()

    def is_psd(self) -> bool:
        return "psd" in self.known

    def is_nsd(self) -> bool:
        return "nsd" in self.known

    def filled(self, expression: cp.Expression) -> cp.Expression:
        """An expression to take this slot's place, with the same known properties."""
        for name, wrap in _WRAPS.items():
            if name in self.known:
                expression = wrap(expression)
        return expression


def defer_sums_to(*classes: type) -> None:
    """Let ``expression + term`` reach the term's ``__radd__``.

    CVXPY casts whatever is added to an expression into a constant, and never declines. Sums with
    anything but these classes stay as they were.
    """
    add = cp.Expression.__add__

    @wraps_function(add)
    def add_or_decline(self: cp.Expression, other: object) -> cp.Expression:
        return NotImplemented if isinstance(other, classes) else add(self, other)

    cp.Expression.__add__ = add_or_decline


# Reading a tree


def kind(node: Node) -> str:
    """The name of a node that the library reads itself, or an empty string."""
    return _KINDS.get(type(node), "")


def class_name(node: Node) -> str:
    """CVXPY's name for a node's class, or an empty string for a class of someone else's."""
    is_cvxpys = type(node).__module__.startswith("cvxpy.")
    return type(node).__name__ if is_cvxpys else ""


def is_leaf(node: Node) -> bool:
    """Whether it is a variable, a parameter or a constant."""
    return isinstance(node, Leaf)


def refusal(node: Node) -> str:
    """Why the library cannot take this node, whatever its arguments are; or an empty string."""
    if class_name(node) == "von_neumann_entr" and node.quad_approx:
        return _APPROXIMATE
    return REFUSED.get(class_name(node), "")


def _data(node: Node) -> list[object]:
    """What a node's constructor takes after its arguments. A constraint's ends with its id."""
    data = list(node.get_data() or [])
    return data[:-1] if isinstance(node, cp.Constraint) else data


def _children(node: Node) -> list[Node]:
    """The arguments, and the expressions that sit beside them, such as Huber's M."""
    if is_leaf(node) or refusal(node):
        return []
    return [*node.args, *(item for item in _data(node) if isinstance(item, cp.Expression))]


def walk(root: Node) -> Iterator[Node]:
    """Each node of a tree once, in a fixed order. Nodes are told apart by identity, not by id."""
    visited = set()
    waiting = [root]
    while waiting:
        node = waiting.pop()
        if id(node) not in visited:
            visited.add(id(node))
            yield node
            waiting.extend(reversed(_children(node)))


def slots(root: Node) -> list[Slot]:
    """The slots of a tree."""
    return [node for node in walk(root) if isinstance(node, Slot)]


def is_constant(root: Node) -> bool:
    """Whether a tree holds no variable. CVXPY's own test passes one that is multiplied by zero."""
    return not any(isinstance(node, cp.Variable) for node in walk(root))


def holds_sparse(root: Node) -> bool:
    """Whether any constant of a tree is a sparse array."""
    return any(isinstance(n, cp.Constant) and sparse.issparse(n.value) for n in walk(root))


def holds_array(node: Node, array: Array) -> bool:
    """Whether a node is the constant whose `value` is this very array."""
    return isinstance(node, cp.Constant) and node.value is array


def is_linear(root: cp.Expression) -> bool:
    """Whether an expression is certain to compile to a real matrix and an offset."""
    if is_leaf(root) or is_constant(root):
        return not root.is_complex()
    return class_name(root) in LINEAR and root.is_affine() and all(map(is_linear, root.args))


def has_gradient(node: cp.Expression, position: int) -> bool:
    """Whether the `grad` of a function covers one of its arguments, if that alone is a variable."""
    if class_name(node) in ("conv", "convolve"):
        return position == 1
    return bool(kind(node)) or class_name(node) in LINEAR


def is_entrywise(node: Node) -> bool:
    """Whether each entry of a function or a constraint depends only on its arguments' own."""
    is_arithmetic = kind(node) in ("add", "negate", "multiply", "divide", "<=", "==")
    return is_arithmetic or (isinstance(node, Elementwise) and bool(class_name(node)))


def is_symmetric(root: cp.Expression) -> bool:
    """Whether a linear expression is certain to be a symmetric matrix.

    CVXPY's own test trusts `symmetric_wrap`, and allows a constant some asymmetry.
    """
    if root.size == 1 or class_name(root) in ("Promote", "diag_vec"):
        return root.size == 1 or (root.shape == root.shape[::-1] and not getattr(root, "k", 0))
    if root.ndim != 2:
        return False
    if is_constant(root):
        value = dense(root.value)
        return np.array_equal(value, value.T)
    if is_leaf(root):
        return bool(root.is_symmetric())
    keeps_symmetry = is_entrywise(root) or class_name(root) == "transpose"
    return keeps_symmetry and all(map(is_symmetric, root.args))


def reduced_axes(node: cp.Expression) -> tuple[int, ...]:
    """The axes of its first argument that a sum, a norm or the like runs over."""
    ndim = node.args[0].ndim
    if node.axis is None:
        return tuple(range(ndim))
    return tuple(sorted(int(axis) % ndim for axis in np.atleast_1d(node.axis)))


def reverses_axes(transpose: cp.Expression) -> bool:
    """Whether a transpose of up to two axes swaps them."""
    return transpose.axes is None or tuple(axis % 2 for axis in transpose.axes) == (1, 0)


def order(reshape: cp.Expression) -> Literal["C", "F"]:
    """The order in which a reshape reads and writes."""
    return "C" if reshape.order == "C" else "F"


def picked_positions(node: cp.Expression) -> Array:
    """For each entry of an index or of a diagonal, its row-major position in the argument."""
    shape = node.args[0].shape
    if class_name(node) == "index" and len(shape) == 1:
        (key,) = (key for key in node.key if key is not None)
        return np.arange(key.start, key.stop, key.step).reshape(node.shape)
    grids = (np.broadcast_to(grid, shape) for grid in np.indices(shape, sparse=True))
    if class_name(node) == "diag_mat":  # whose own value would copy the whole argument
        coordinates = [np.diagonal(grid, node.k) for grid in grids]
    else:
        coordinates = [numeric(node, [grid]) for grid in grids]
    return np.asarray(np.ravel_multi_index(coordinates, shape))


def setting(node: cp.Expression) -> float:
    """The p of a norm or a power, Huber's M, or the k of a sum of the largest entries."""
    if kind(node) == "huber":
        return float(node.M.value)
    if kind(node) == "power":
        return float(node.p.value)
    return float(node.k if kind(node).endswith("sum_largest") else node.p)


def is_same(first: Node, second: Node) -> bool:
    """Whether two variables, parameters or constraints are one, or a pickled copy of each other.

    A pickle keeps ids, but they restart in each process, so the two must read alike too.
    """
    if first is second:
        return True
    return type(first) is type(second) and first.id == second.id and str(first) == str(second)


# Variables' attributes


def unsupported_attribute(
    variable: cp.Variable, refused: Sequence[str] = NOT_REAL_OR_CONTINUOUS
) -> str:
    """The first of some attributes that a variable has, or an empty string."""
    for name in refused:
        given = variable.attributes[name]
        is_set = len(given) > 0 if hasattr(given, "__len__") else bool(given)
        if is_set:
            return name
    return ""


def known_properties(variable: cp.Variable) -> list[str]:
    """What a `Slot` for this variable may take as known, given its `domain`."""
    holds = {"nonneg": variable.is_nonneg(), "nonpos": variable.is_nonpos()}
    if variable.ndim == 2:
        holds["symmetric"] = variable.is_symmetric()
        holds["psd"] = variable.is_psd()
        holds["nsd"] = variable.is_nsd()
    return [name for name in holds if holds[name]]


def filling(variable: cp.Variable) -> sparse.csr_array:
    """The matrix that gives a variable's entries, in column-major order, from its free ones."""
    attributes = variable.attributes
    source = np.arange(variable.size).reshape(variable.shape, order="F")
    is_free = np.ones(variable.shape, dtype=bool)
    if attributes["symmetric"] or attributes["PSD"] or attributes["NSD"]:
        source = np.minimum(source, np.swapaxes(source, -1, -2))
    if attributes["diag"]:
        is_free = np.eye(variable.shape[0], dtype=bool)
    if variable.sparse_idx is not None:
        is_free = np.zeros(variable.shape, dtype=bool)
        is_free[variable.sparse_idx] = True
    rows = np.flatnonzero(is_free.ravel(order="F"))
    distinct, columns = np.unique(source.ravel(order="F")[rows], return_inverse=True)
    shape = (variable.size, len(distinct))
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=shape)


# Changing a tree


def with_arguments(node: Node, arguments: Sequence[Node], data: Sequence[object] = ()) -> Node:
    """A copy of a node on other arguments, and perhaps other data. A constraint gets a new id."""
    if isinstance(node, cp.Constraint) or data:
        return type(node)(*arguments, *(data or _data(node)))
    return node.copy(list(arguments))


def rebuilt(root: Node, replace: Callable[[Node], Node]) -> Node:
    """Pass each node through `replace`, from the leaves up. What does not change is shared."""
    done: dict[int, Node] = {}

    def visit(node: Node) -> Node:
        if id(node) not in done:
            done[id(node)] = replace(node if is_leaf(node) else on_new_children(node))
        return done[id(node)]

    def on_new_children(node: Node) -> Node:
        arguments = [visit(argument) for argument in node.args]
        data = _data(node)
        new_data = [visit(item) if isinstance(item, cp.Expression) else item for item in data]
        if any(new is not old for new, old in zip(new_data, data, strict=True)):
            return with_arguments(node, arguments, new_data)
        if any(new is not old for new, old in zip(arguments, node.args, strict=True)):
            return with_arguments(node, arguments)
        return node

    return visit(root)


def exact(node: Node) -> Node:
    """A power as CVXPY evaluates it, where its conic form would round the exponent."""
    if kind(node) != "power" or not isinstance(node.p, cp.Constant):
        return node
    if node.approx_error > EPS:
        return cp.power(node.args[0], setting(node), approx=False)
    if isinstance(_data(node)[0], cp.Expression):  # the rules of convexity want a plain number
        exponent = int(setting(node)) if setting(node).is_integer() else setting(node)
        return type(node)(node.args[0], exponent, node.max_denom)
    return node


# Evaluating a node


def dense(value: Any) -> Array:
    """A value of CVXPY's, which may be sparse or a number, as an array."""
    return np.asarray(value.toarray() if sparse.issparse(value) else value)


def numeric(node: cp.Expression, arguments: Sequence[Any]) -> Any:
    """CVXPY's own value of a function at arrays. No variable is written to."""
    if 0 in node.shape:
        return np.zeros(node.shape)
    if kind(node) not in ("matmul", "multiply"):
        arguments = [dense(argument) for argument in arguments]
    value = node.numeric(list(arguments))
    if kind(node) == "multiply" and not sparse.issparse(value) and np.isnan(value).any():
        first, second = map(dense, arguments)
        is_void = ((first == 0) & np.isinf(second)) | ((second == 0) & np.isinf(first))
        value = np.where(is_void, 0.0, value)  # a term with no weight, at the edge of its domain
    return value if sparse.issparse(value) else np.reshape(value, node.shape)


def picked_entries(node: cp.Expression) -> Array | None:
    """Where each entry of a node stands in its argument, in row-major order, if it is `PICKING`."""
    if class_name(node) not in PICKING:
        return None
    (argument,) = node.args
    places = np.arange(argument.size).reshape(argument.shape)
    return dense(numeric(node, [places])).astype(np.intp)


def domain(node: cp.Expression) -> list[cp.Constraint]:
    """What a function asks of its own arguments, beside what they ask of theirs."""
    # CVXPY lists a domain for some even powers whose conic form takes any number.
    is_even = kind(node) == "power" and setting(node) > 0 and setting(node) % 2 == 0
    if is_even and (type(node) is Power or np.log2(setting(node)) % 1 == 0):
        return []
    return list(node._domain())


def _exponential_excess(x: Array, y: Array, z: Array) -> Array:
    """Either form of ``y exp(x / y) <= z`` is infinite on a part of the boundary."""
    y_inside = np.maximum(y, 0.0)
    in_x = x + rel_entr(y_inside, np.maximum(z, 0.0))
    in_z = y_inside * np.exp(x / y_inside) - z
    return np.asarray(np.maximum(np.fmin(in_x, in_z), -np.minimum(y, z)))


def _power_excess(bases: Array, powers: Array, z: Array, axis: int) -> Array:
    mean = np.prod(np.maximum(bases, 0.0) ** powers, axis=axis)
    return np.asarray(np.maximum(np.abs(z) - mean, -bases.min(axis=axis)))


def excess(constraint: cp.Constraint, arguments: Sequence[Array]) -> Array:
    """By how much each row or cone of a constraint is broken. It is not positive where it holds."""
    first, *others = arguments
    match class_name(constraint):
        case "Inequality":
            return np.asarray(first - others[0])
        case "Equality":
            return np.asarray(np.abs(first - others[0]))
        case "NonPos":
            return first
        case "NonNeg":
            return -first
        case "Zero":
            return np.asarray(np.abs(first))
        case "PSD":
            hermitian = (first + np.swapaxes(first, -1, -2).conj()) / 2
            # All of them, since one among small nodes may be broken by more, for its size.
            return np.asarray(-np.linalg.eigvalsh(hermitian))
        case "SOC":
            return np.asarray(
                np.linalg.norm(np.atleast_1d(others[0]), axis=constraint.axis) - first
            )
        case "RSOC":
            u, X = others
            squares = np.sum(np.abs(X) ** 2, axis=constraint.axis if u.size > 1 else None)
            return np.asarray(np.sqrt(2 * squares + (first - u) ** 2) - first - u)
        case "ExpCone":
            return _exponential_excess(first, *others)
        case "PowCone3D":
            alpha = np.reshape(constraint.alpha.value, first.shape)
            powers = np.stack([alpha, 1 - alpha])
            return _power_excess(np.stack([first, others[0]]), powers, others[1], 0)
        case "PowConeND":
            return _power_excess(first, constraint.alpha.value, others[0], constraint.axis)
    raise NotImplementedError(f"the constraint {type(constraint).__name__}")


def lagrangian_term(constraint: cp.Constraint, arguments: Sequence[Array], dual: Any) -> float:
    """What a constraint adds to the Lagrangian, which is not positive where it holds."""
    if kind(constraint) in ("<=", "=="):
        difference = arguments[0] - arguments[1]
        products = np.where(dual == 0, 0.0, np.conj(dual) * difference)
        return float(np.real(products.sum()))
    duals = dual if isinstance(dual, list) else [dual]
    pairs = zip(duals, arguments, strict=True)
    product = float(sum(np.real(np.vdot(one, argument)) for one, argument in pairs))
    return product if class_name(constraint) in ("Zero", "NonPos") else -product


# Cone programs


class Cones(NamedTuple):
    """The cones of a program's rows, in this order. A semidefinite one is given by its order."""

    zero: int
    nonnegative: int
    second_order: list[int]
    semidefinite: list[int]
    exponential: int
    powers: list[float]

    def lengths(self) -> list[int]:
        """The number of rows of each cone."""
        linear = [1] * (self.zero + self.nonnegative)
        triangles = [n * (n + 1) // 2 for n in self.semidefinite]
        triples = [3] * (self.exponential + len(self.powers))
        return [*linear, *self.second_order, *triangles, *triples]


class Answer(NamedTuple):
    """A solver's answer in terms of the program's own variables and constraints."""

    status: str
    value: float
    values: Mapping[int, Any]
    duals: Mapping[int, Any]

    @property
    def has_point(self) -> bool:
        """Whether the variables have values."""
        return self.status in settings.SOLUTION_PRESENT

    def value_of(self, variable: cp.Variable) -> Array:
        """A variable's value. One that the program does not hold is zero."""
        value = self.values.get(variable.id, np.zeros(variable.size))
        return np.reshape(np.asarray(value, dtype=float), variable.shape, order="F")

    def dual_of(self, constraint: cp.Constraint) -> Any:
        """A constraint's dual in CVXPY's shape, which is a list for a cone of several arguments."""
        copy = with_arguments(constraint, constraint.args)
        copy.save_dual_value(self.duals[constraint.id])
        return copy.dual_value


class Compiled:
    """A program as a solver takes it. For a cone solver, `data` has the arrays of the program

    minimise ``x'Px/2 + c'x`` with ``b - A x`` in the cones.
    """

    def __init__(
        self, problem: cp.Problem, solver: str = cp.SCS, options: Mapping[str, Any] | None = None
    ) -> None:
        self._problem = problem
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # they advise on a program that no user has written
            compiled = problem.get_problem_data(solver, solver_opts=dict(options or {}))
        self.data: dict[str, Any] = compiled[0]
        self._chain = compiled[1]
        self._inverse = compiled[2]

    @classmethod
    def without_quadratic(cls, problem: cp.Problem) -> Self:
        """The program for SCS, with a linear objective."""
        return cls(problem, cp.SCS, {"use_quad_obj": False})

    @property
    def offset(self) -> float:
        """The objective's constant."""
        return float(self._inverse[-1][settings.OFFSET])

    @property
    def cones(self) -> Cones:
        """The cones. SCS and Clarabel both take them in this order."""
        dims = self.data["dims"]
        return Cones(dims.zero, dims.nonneg, list(dims.soc), list(dims.psd), dims.exp, dims.p3d)

    def columns(self) -> dict[int, slice]:
        """Each variable's columns, by its id. One that has attributes goes by another id."""
        starts = sorted(self.data["param_prob"].var_id_to_col.items(), key=lambda pair: pair[1])
        ends = [start for _, start in starts[1:]] + [len(self.data["c"])]
        return {id_: slice(start, end) for (id_, start), end in zip(starts, ends, strict=False)}

    def scs_arguments(self, options: Mapping[str, Any]) -> tuple[dict[str, Any], ...]:
        """The arrays, the cones and the options, as ``scs.SCS`` takes them."""
        arrays: dict[str, Any] = {
            name: self.data[name] for name in ("A", "b", "c", "P") if name in self.data
        }
        cones = scs_conif.dims_to_solver_dict(self.data["dims"])
        return arrays, cones, scs_conif.SCS.parse_solver_options(dict(options))

    def run(self, options: Mapping[str, Any]) -> Any:
        """Run the solver on `data`, and return whatever it does."""
        options = dict(options)
        verbose = options.pop("verbose", False)
        return self._chain.solve_via_data(
            self._problem, self.data, verbose=verbose, solver_opts=options
        )

    def read(self, raw: Any) -> Answer:
        """Read what the solver returned. Unlike ``Problem.solve``, this writes to no variable."""
        found = self._chain.invert(raw, self._inverse)
        value = np.inf if found.opt_val is None else float(found.opt_val)
        return Answer(found.status, value, found.primal_vars, found.dual_vars)

    def read_multipliers(self, y: Array) -> Answer:
        """Read multipliers of the rows, in the dual cones, as if SCS had returned them."""
        info = {"status_val": 1, "pobj": 0, "solve_time": 0, "setup_time": 0, "iter": 0}
        return self.read({"x": np.zeros(len(self.data["c"])), "y": y, "info": info})
