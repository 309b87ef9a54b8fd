"""The protocol that built-in terms and users' terms share."""

import sys
from collections.abc import Callable, Hashable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, cast

import numpy as np

from structgraph._util.arrays import Array, Nodes
from structgraph._util.errors import InputError, UnsupportedError
from structgraph._util.inputs import check_number, positions
from structgraph.linalg.large_pairs import LargePairs, large_pairs
from structgraph.modeling.spaces import VIEWS, Space

Auxiliaries = Mapping[Hashable, Array]
Sizes = Callable[[], Array]  # the size of each entry of x, which is computed only if it is needed
DEFINING = ("cvx", "value", "prox", "project", "surrogate")  # the methods that say what a term is
BELOW_PENALTY = 0.8  # covariances this far below a penalty are kept, since a fit moves them
LossType = TypeVar("LossType", bound="DataLoss")


class Term:
    """A part of a problem.

    A term of your own defines the methods that `Constraint` and `Penalty` describe. The built-in
    terms are faster only because they override the further methods here, as yours may.

    Attributes
    ----------
    acts_on
        The view that the defining methods are given.
    is_entrywise
        Whether the term is known to need no p x p array.
    has_atoms
        Whether the fast back end has a rule for the class, so that its `cvx` need not be read.
    """

    acts_on: ClassVar[str] = "weights"
    is_entrywise: ClassVar[bool] = False
    has_atoms: ClassVar[bool] = False
    is_implied: ClassVar[bool] = False  # by the space or a likelihood, so that no one declared it

    if TYPE_CHECKING:  # the defining methods exist only where they are defined

        def __getattr__(self, name: str) -> Any: ...

    @property
    def display_name(self) -> str:
        """What messages call the term."""
        return str(vars(self).get("_name", type(self).__name__))

    @property
    def seen_view(self) -> str:
        """The view of the space that the term sees."""
        return self.acts_on

    @property
    def is_convex(self) -> bool:
        """Whether the term can enter a convex step as it is."""
        return not hasattr(self, "surrogate")

    @property
    def has_value(self) -> bool:
        """A surrogate alone gives the objective only up to a constant that moves."""
        return self.is_convex or hasattr(self, "value") or type(self).majorize is not Term.majorize

    @property
    def cvx_statements(self) -> tuple[Any, ...]:
        """The CVXPY statements that the term consists of, if it is written in CVXPY."""
        return ()

    @property
    def keeps_nodes(self) -> Array | bool:
        """Flag the nodes whose entries the term keeps from vanishing."""
        return False

    def bind(self, nodes: Nodes) -> "Term":
        """Return the term aligned to the node names."""
        return self

    def on_subset(self, nodes: Nodes, kept: Array) -> "Term":
        """The term for a fit that has only the flagged nodes. `bind` is called on it afterwards."""
        return self

    def objection_to(self, space_type: type[Space]) -> str:
        """Why the term means nothing for a kind of matrix, or an empty string."""
        return ""

    def formula(self) -> str:
        """The term's maths for `Problem.explain`, in which A stands for the matrix."""
        return f"{self.display_name}({self.acts_on})"

    def first_surrogate(self, space: Space, variances: Array | None) -> list["Term"]:
        """The convex terms that stand for this one before there is a point to majorize at.

        `variances` are those of a likelihood's data.
        """
        return [self] if self.is_convex else []

    def majorize(self, space: Space, at: Array) -> list["Term"]:
        """The convex terms that stand for this one at a point."""
        if self.is_convex:
            return [self]
        given = self.surrogate(space.view(self.seen_view, at))
        parts: list[Term] = []
        for part in given if isinstance(given, list | tuple) else [given]:
            parts += part.terms if isinstance(part, Objective) else [part]
        for part in parts:
            if not (isinstance(part, Term) and part.is_convex):
                raise UnsupportedError(
                    f"{self.display_name}.surrogate() must return convex losses, penalties or "
                    f"constraints, but it returned {type(part).__name__}."
                )
        nodes = space.declared_nodes
        return [as_defined(part.bind(nodes)).in_order(space.order) for part in parts]

    def in_order(self, order: Array | None) -> "Term":
        """The term for a space whose nodes are taken in this order. Only data moves."""
        return self

    def stands_for(self, term: "Term") -> bool:
        """Whether this is the term, or what a solve has put in its place."""
        return self is term or vars(self).get("_original") is term

    def with_auxiliaries(self, auxiliaries: Auxiliaries) -> "Term":
        """The term with these values for any auxiliary variables that it has."""
        return self

    def evaluate(self, space: Space, x: Array) -> float:
        """What the term adds to the objective."""
        return 0.0

    def gap_scale(self, space: Space, x: Array) -> float:
        """The term's part in what a gap is measured against."""
        return abs(self.evaluate(space, x))

    def weight_of_logs(self, space: Space) -> float:
        """The weight of the term's logarithms, whose value moves with the units as no gap does."""
        return 0.0

    def rounding_scale(self, space: Space, x: Array) -> float:
        """The size of the numbers that `evaluate` adds up, which sets its rounding error."""
        return abs(self.evaluate(space, x))


def is_cvxpy(given: object, kind: str) -> bool:
    """Whether it is an ``"Expression"`` or a ``"Constraint"`` of CVXPY's, without an import."""
    return "cvxpy" in sys.modules and isinstance(given, getattr(sys.modules["cvxpy"], kind))


def check_protocol(term: Term) -> None:
    """Refuse a term that no back end could use."""
    if term.acts_on not in VIEWS:
        raise InputError(
            f"{term.display_name}.acts_on must be one of {VIEWS}, not {term.acts_on!r}."
        )
    needed = ("cvx", "surrogate", "project" if isinstance(term, Constraint) else "value")
    is_defined = term.cvx_statements or type(term).majorize is not Term.majorize
    if not (is_defined or any(hasattr(term, name) for name in needed)):
        raise UnsupportedError(
            f"{term.display_name} needs one of the methods {'(), '.join(needed)}()."
        )


class Constraint(Term):
    """Base class for a set that the graph must lie in.

    Set `acts_on` to ``"weights"`` (the vector over ``np.triu_indices(p, 1)``), ``"degrees"`` or
    ``"matrix"``, and define any of:

    - ``cvx(v)``: a list of CVXPY constraints. Enough for both back ends.
    - ``project(v)``: the Euclidean projection onto the set. Enough for the fast back end.
    - ``surrogate(at)``: for a set that is not convex, convex terms that stand for it near `at`.
    - ``bind(nodes)``: the term aligned to the node names.

    Examples
    --------
    >>> import structgraph as sg
    >>> class AtMostHalf(sg.Constraint):
    ...     def cvx(self, w):
    ...         return [w <= 0.5]
    >>> fit = sg.Problem(sg.Laplacian(), sg.Gaussian(np.eye(3) / 9), [AtMostHalf()]).solve()
    >>> fit.edges().weight.round(4).tolist()
    [0.5, 0.5, 0.5]
    """

    def _surrogate_sets(self, space: Space, x: Array) -> list["Constraint"]:
        return [part for part in self.majorize(space, x) if isinstance(part, Constraint)]

    def excess_at(self, space: Space, x: Array) -> Array:
        """By how much each of its conditions is broken, in the caller's units. It may be signed."""
        if not self.is_convex:
            return np.array([part.violation(space, x) for part in self._surrogate_sets(space, x)])
        if hasattr(self, "project"):
            view = space.view(self.seen_view, x)
            return np.asarray(np.abs(self.project(view.copy()) - view).ravel())
        from structgraph.modeling.methods import CvxMethod

        return CvxMethod(self.cvx, self.display_name, self.seen_view, space).excess(x)

    def violation(self, space: Space, x: Array) -> float:
        """How far a point is from meeting the constraint, in the caller's units."""
        return float(self.excess_at(space, x).max(initial=0))

    def relative_violation(self, space: Space, x: Array, sizes: Sizes, tol: float) -> float:
        """The violation over the size of what is concerned. Below `tol` it may be overstated."""
        if not self.is_convex:
            parts = self._surrogate_sets(space, x)
            return max(
                (part.relative_violation(space, x, sizes, tol) for part in parts), default=0.0
            )
        if hasattr(self, "cvx"):
            from structgraph.modeling.methods import CvxMethod

            method = CvxMethod(self.cvx, self.display_name, self.seen_view, space)
            if not (method.has_auxiliaries and hasattr(self, "project")):
                return method.miss(x, sizes, tol)
        distance = np.linalg.norm(self.excess_at(space, x))
        size = np.linalg.norm(space.view(self.seen_view, x)) or np.linalg.norm(sizes())
        return float(distance / size)

    def cvx_duals(self, space: Space, x: Array, slope: Array) -> list[Any]:
        """The duals of its `cvx`, in CVXPY's signs and shapes, from its multipliers on its view."""
        from structgraph.modeling.methods import CvxMethod

        return CvxMethod(self.cvx, self.display_name, self.seen_view, space).duals(x, slope)


class Summand(Term):
    """A term of the objective. Summands add with ``+``, and a number times one weighs it."""

    __array_ufunc__ = None  # a NumPy number leaves the product to this class

    def __float__(self) -> float:
        """CVXPY asks for this where it takes a term for a constant."""
        raise InputError(
            f"{self.display_name} is no CVXPY expression. It can only be added to one, with +."
        )

    def __add__(self, other: Any) -> "Objective":
        return Objective((self,)).__add__(other)

    def __radd__(self, other: Any) -> "Objective":
        return Objective((self,)).__radd__(other)

    def __sub__(self, other: Any) -> "Objective":
        return Objective((self,)).__sub__(other)

    def __mul__(self, factor: float) -> "Objective":
        return Objective((self,)).__mul__(factor)

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "Objective":
        return Objective((self,)).__truediv__(divisor)

    def scaled(self, factor: float) -> "Summand":
        """The summand times a positive number."""
        return self if factor == 1 else Scaled(self, factor)

    def evaluate(self, space: Space, x: Array) -> float:
        if hasattr(self, "value"):
            return float(self.value(space.view(self.seen_view, x)))
        if not self.is_convex:
            return sum(part.evaluate(space, x) for part in self.majorize(space, x))
        from structgraph.modeling.methods import CvxMethod

        method = CvxMethod(self.cvx, self.display_name, self.seen_view, space)
        return method.value(space.view(self.seen_view, x))


class Penalty(Summand):
    """Base class for a function that is added to the objective.

    Set `acts_on` as for a `Constraint`, and define any of:

    - ``cvx(v)``: a convex CVXPY expression. Enough for both back ends.
    - ``prox(v, step)``: the minimiser of ``step * penalty(u) + |u - v|^2 / 2``. The fast back
      end prefers it to `cvx`.
    - ``surrogate(at)``: for a penalty that is not convex, convex terms that lie above it and
      touch it at `at`, up to a constant.
    - ``value(v)``: the penalty as a number. Without it, `cvx` or the surrogate is evaluated.
    - ``bind(nodes)``: the term aligned to the node names.
    """


class Loss(Summand):
    """Base class for a term that holds data. A problem may have any number of them.

    Define the same methods as for a `Penalty`, a `surrogate` included. `acts_on` is ``"matrix"``
    unless you set it, and for a `LatentPrecision` that is ``A - Z``. Set `nodes` to the names, or
    give the variable ``nodes=``. With ``is_likelihood = True`` the problem adds ``-log gdet A``,
    which is much faster than ``cp.log_det``.

    Examples
    --------
    >>> import cvxpy as cp, structgraph as sg
    >>> class Absolute(sg.Loss):
    ...     def cvx(self, A):
    ...         return cp.sum(cp.abs(A - np.array([[2, -2], [-2, 9]])))
    >>> sg.Problem(sg.Laplacian(nodes=2), Absolute()).solve().edges().weight.round(3).tolist()
    [2.0]
    """

    acts_on = "matrix"
    is_likelihood: ClassVar[bool] = False
    is_strictly_convex: ClassVar[bool] = False  # if so, `verify` compares the matrices too

    @property
    def seen_view(self) -> str:
        return "loss_matrix" if self.acts_on == "matrix" else self.acts_on

    def first_surrogate(self, space: Space, variances: Array | None) -> list[Term]:
        """A penalty can wait for a point, but without its data a problem may have no solution."""
        return self.majorize(space, space.inward())

    def without_log_det(self) -> Self:
        """The same function, to which the problem adds no log-det."""
        plain = copy(self)
        vars(plain)["is_likelihood"] = False
        return plain

    def fingerprints(self) -> Array | None:
        """A number for each node that depends on neither the nodes' order nor the data's units.

        A problem that is not convex is solved with its nodes sorted by them.
        """
        return None

    def node_variances(self) -> Array | None:
        """The mean square of the data at each node, if the loss has such a thing."""
        return None

    def likely_diagonal(self) -> Array | None:
        """A guess of the size of the solution's diagonal."""
        variances = self.node_variances() if self.is_likelihood else None
        return None if variances is None else 1 / np.where(variances > 0, variances, 1.0)

    def data_node_sizes(self) -> Array | None:
        """The sizes that the data gives each node's entries, even where the solution's vanish."""
        return None


class Scaled(Summand):
    """A loss or a penalty times a positive number."""

    def __init__(self, term: Summand, factor: float) -> None:
        self.term = term
        self.factor = factor

    def __repr__(self) -> str:
        return f"{self.factor:g} * {self.term!r}"

    @property
    def display_name(self) -> str:
        return self.term.display_name

    @property
    def is_convex(self) -> bool:
        return self.term.is_convex

    @property
    def has_value(self) -> bool:
        return self.term.has_value

    def scaled(self, factor: float) -> Summand:
        return self.term.scaled(self.factor * factor)

    def bind(self, nodes: Nodes) -> Term:
        check_protocol(self.term)
        return weighted(as_defined(self.term.bind(nodes)), self.factor)

    def on_subset(self, nodes: Nodes, kept: Array) -> Term:
        return weighted(self.term.on_subset(nodes, kept), self.factor)

    def in_order(self, order: Array | None) -> Term:
        return weighted(self.term.in_order(order), self.factor)

    def formula(self) -> str:
        return f"{self.factor:g} ({self.term.formula()})"

    def first_surrogate(self, space: Space, variances: Array | None) -> list[Term]:
        if self.is_convex:
            return [self]
        return [weighted(t, self.factor) for t in self.term.first_surrogate(space, variances)]

    def majorize(self, space: Space, at: Array) -> list[Term]:
        if self.is_convex:
            return [self]
        return [weighted(part, self.factor) for part in self.term.majorize(space, at)]

    def evaluate(self, space: Space, x: Array) -> float:
        return self.factor * self.term.evaluate(space, x)


def weighted(term: Term, factor: float) -> Term:
    """A summand times a number. A constraint stays as it is."""
    return term.scaled(factor) if isinstance(term, Summand) and factor != 1 else term


def unweighted(term: Term) -> tuple[Term, float]:
    """Undo `weighted`, as far as the weight has not been folded into the term."""
    return (term.term, term.factor) if isinstance(term, Scaled) else (term, 1.0)


def as_defined(term: Term) -> Term:
    """A subclass that redefines a built-in term is known only by the methods that it defines."""
    methods: dict[str, object] = {}
    for kind in type(term).__mro__:
        if "has_atoms" in vars(kind):
            break
        methods |= {name: getattr(term, name) for name in DEFINING if name in vars(kind)}
    if not (term.has_atoms and methods):
        return term
    plain = next(base for base in (Constraint, Loss, Penalty) if isinstance(term, base))()
    vars(plain).update(methods, acts_on=term.acts_on, _name=term.display_name)
    if isinstance(term, Loss):
        vars(plain).update(is_likelihood=term.is_likelihood, nodes=term.nodes)
    return plain


class DataLoss(Loss):
    """A loss whose data names the nodes, and is held in the order of the space. It is immutable."""

    nodes: Nodes
    X: Array | None = None

    @property
    def is_entrywise(self) -> bool:  # type: ignore[override]
        return self.X is not None

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{self.display_name} is immutable: build a new one.")

    def __repr__(self) -> str:
        samples = "" if self.X is None else f"{len(self.X)} samples, "
        return f"{self.display_name}({samples}{len(self.nodes)} nodes)"

    def bind(self, nodes: Nodes) -> Self:
        """Put the data in the order of the nodes. Data without names takes theirs."""
        if self.nodes == nodes:
            return self
        if len(self.nodes) != len(nodes):
            raise InputError(
                f"The problem has {len(nodes)} nodes, but {self.display_name} has "
                f"{len(self.nodes)}."
            )
        if self.nodes == tuple(range(len(nodes))) and set(nodes) != set(self.nodes):
            return self.evolve(nodes=nodes)
        return self.in_order(positions(self.nodes, nodes, "The data"))

    def in_order(self, order: Array | None) -> Self:
        if order is None:
            return self
        fields: dict[str, object] = {"nodes": tuple(self.nodes[i] for i in order)}
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):  # the samples, or a matrix over the nodes
                fields[name] = (value if name == "X" else value[order]).take(order, axis=1)
        return self.evolve(**fields)

    def on_subset(self, nodes: Nodes, kept: Array) -> Self:
        members = {node for node, is_kept in zip(nodes, kept, strict=True) if is_kept}
        return self.in_order(np.flatnonzero([node in members for node in self.nodes]))

    def node_variances(self) -> Array | None:
        return None if self.X is None else np.einsum("ti,ti->i", self.X, self.X) / len(self.X)

    def fingerprints(self) -> Array | None:
        if self.X is None:
            return None
        lengths = np.sqrt(np.einsum("ti,ti->i", self.X, self.X))
        return np.asarray(self.X @ (1 / lengths) @ self.X / lengths)

    def large_pairs(self, penalty: float = 0.0) -> LargePairs:
        """The pairs with the largest covariances. From samples, one pass serves every penalty."""
        if self.X is None:
            return large_pairs(None, self.S, BELOW_PENALTY * penalty)
        screened, pairs = vars(self).get("_pairs", (None, None))
        if screened is not self.X:
            pairs = large_pairs(self.X, None)
            vars(self)["_pairs"] = (self.X, pairs)
        return cast(LargePairs, pairs)

    def evolve(self, **fields: object) -> Self:
        """A copy with some fields changed, and unchecked."""
        return build(type(self), **{**vars(self), **fields})


def build(kind: type[LossType], **fields: object) -> LossType:
    """Make a loss from data that has been checked already."""
    loss = object.__new__(kind)
    vars(loss).update(fields)
    return loss


@dataclass(frozen=True)
class Objective:
    """A sum of losses, penalties and CVXPY expressions."""

    terms: tuple[Any, ...]

    __array_ufunc__ = None

    def __add__(self, other: Any) -> "Objective":
        if isinstance(other, int) and other == 0:  # an empty sum()
            return self
        if isinstance(other, Objective):
            return Objective(self.terms + other.terms)
        if not (isinstance(other, Summand) or is_cvxpy(other, "Expression")):
            raise InputError(
                "Only losses, penalties and CVXPY expressions add with +, not "
                f"{type(other).__name__}. Constraints go in a list, as Problem's third argument."
            )
        return Objective((*self.terms, other))

    def __radd__(self, other: Any) -> "Objective":
        return self.__add__(other)

    def __sub__(self, other: Any) -> "Objective":
        if not is_cvxpy(other, "Expression"):
            raise InputError("Only a concave CVXPY expression can be subtracted.")
        return self.__add__(-other)

    def __mul__(self, factor: float) -> "Objective":
        if is_cvxpy(factor, "Expression"):
            raise UnsupportedError(
                "A built-in term's weight is a number. To weigh by a cp.Parameter, write the term "
                "in CVXPY, as in alpha * cp.norm1(G.weights)."
            )
        check_number(factor, "A term's weight", strict=bool(losses_in(self.terms)))
        if factor == 0:
            return Objective(())
        return Objective(
            tuple(t.scaled(factor) if isinstance(t, Summand) else factor * t for t in self.terms)
        )

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "Objective":
        check_number(divisor, "A term's divisor", strict=True)
        return self * (1 / divisor)

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.terms))


def losses_in(terms: Iterable[Term]) -> list[tuple[Loss, float]]:
    """The losses among some terms, each with its weight."""
    return [(term, weight) for term, weight in map(unweighted, terms) if isinstance(term, Loss)]


def likelihood_weight(terms: Iterable[Term]) -> float:
    """The weight of the log-det that some terms bring with them."""
    return sum(weight for loss, weight in losses_in(terms) if loss.is_likelihood)
