"""The protocol that built-in terms and users' terms share."""

import sys
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from structgraph._util.arrays import Array, Nodes
from structgraph._util.errors import InputError, UnsupportedError
from structgraph._util.inputs import check_number
from structgraph.modeling.expressions import cvx_value, cvx_violation
from structgraph.modeling.screening import LargePairs, large_pairs
from structgraph.modeling.spaces import VIEWS, Space

if TYPE_CHECKING:
    from structgraph.modeling.model import Model


class Term:
    """A part of a problem.

    A term of your own defines the methods that `Constraint` and `Penalty` describe. Built-in
    convex terms also have ``rescaled(unit, size)``: the same term for the matrix over `unit`,
    and the objective over `size`.
    """

    acts_on: ClassVar[str] = "weights"
    is_entrywise: ClassVar[bool] = False  # whether it is known to need no p x p array

    if TYPE_CHECKING:  # cvx, project, prox, surrogate and value exist only where they are defined

        def __getattr__(self, name: str) -> Any: ...

    @property
    def is_convex(self) -> bool:
        """Whether the term can enter a convex step as it is."""
        return not hasattr(self, "surrogate")

    def bind(self, nodes: Nodes) -> "Term":
        """Return the term aligned to the node names."""
        return self

    def on_subset(self, nodes: Nodes, kept: Array) -> "Term":
        """The term for a fit that has only the flagged nodes. `bind` is called on it afterwards."""
        return self

    def formula(self) -> str:
        """The term's maths for `Problem.explain`, in which A stands for the matrix."""
        return f"{type(self).__name__}({self.acts_on})"

    @property
    def has_value(self) -> bool:
        """A surrogate alone gives the objective only up to a constant that moves."""
        return hasattr(self, "value") or type(self).majorize is not Term.majorize

    def majorize(self, model: "Model", at: Array | None) -> list["Term"]:
        """The convex terms that stand for this one at a point, or before there is any."""
        if self.is_convex:
            return [self]
        return [] if at is None else self._surrogate_at(model.space, at)

    def _surrogate_at(self, space: Space, at: Array) -> list["Term"]:
        given = self.surrogate(space.view(self.acts_on, at))
        parts = list(given.terms) if isinstance(given, Objective) else given
        parts = list(parts) if isinstance(parts, list | tuple) else [parts]
        for part in parts:
            if not isinstance(part, Penalty | Constraint) or not part.is_convex:
                raise UnsupportedError(
                    f"{type(self).__name__}.surrogate() must return convex penalties or "
                    f"constraints, but it returned {type(part).__name__}."
                )
        return [part.bind(space.declared_nodes) for part in parts]

    def evaluate(self, space: Space, x: Array) -> float:
        """What the term adds to the objective."""
        return 0.0


def is_cvxpy(given: Any, kind: str) -> bool:
    """Whether it is an ``"Expression"`` or a ``"Constraint"`` of CVXPY's, without an import."""
    return "cvxpy" in sys.modules and isinstance(given, getattr(sys.modules["cvxpy"], kind))


def check_protocol(term: Term) -> None:
    """Refuse a term that no back end could use."""
    name = type(term).__name__
    if term.acts_on not in VIEWS:
        raise InputError(f"{name}.acts_on must be one of {VIEWS}, not {term.acts_on!r}.")
    needed = ("cvx", "surrogate", "project" if isinstance(term, Constraint) else "value")
    if type(term).majorize is Term.majorize and not any(hasattr(term, method) for method in needed):
        raise UnsupportedError(f"{name} needs one of the methods {'(), '.join(needed)}().")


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

    def violation(self, space: Space, x: Array) -> float:
        """How far a point is from meeting the constraint, in the caller's units."""
        if not self.is_convex:
            convex = [part for part in self._surrogate_at(space, x) if isinstance(part, Constraint)]
            return max((part.violation(space, x) for part in convex), default=0.0)
        seen = space.view(self.acts_on, x)
        if hasattr(self, "project"):
            return float(np.abs(self.project(seen.copy()) - seen).max())
        return cvx_violation(self, seen)


class Summand(Term):
    """A term of the objective. Summands add with ``+``, and a number times one weighs it."""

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

    __array_ufunc__ = None  # a NumPy number leaves the product to this class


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

    def scaled(self, factor: float) -> "Penalty":
        """The penalty times a positive number."""
        return Scaled(self, factor)

    def value_of(self, seen: Array) -> float:
        """The penalty at its own argument."""
        return float(self.value(seen)) if hasattr(self, "value") else cvx_value(self, seen)

    def evaluate(self, space: Space, x: Array) -> float:
        if self.is_convex or hasattr(self, "value"):
            return self.value_of(space.view(self.acts_on, x))
        return sum(part.evaluate(space, x) for part in self._surrogate_at(space, x))


class Scaled(Penalty):
    """A penalty times a positive number. It has whichever methods the penalty has."""

    def __init__(self, term: Any, factor: float) -> None:
        self.term, self.factor = term, factor
        vars(self)["acts_on"] = term.acts_on
        for name in ("cvx", "value", "prox"):
            if hasattr(term, name):
                setattr(self, name, partial(self._call, name))

    def scaled(self, factor: float) -> Penalty:
        is_whole = self.factor * factor == 1 and isinstance(self.term, Penalty)
        return self.term if is_whole else Scaled(self.term, self.factor * factor)

    def _call(self, name: str, v: Any, step: Any = None) -> Any:
        if name == "prox":
            return self.term.prox(v, self.factor * step)
        return self.factor * getattr(self.term, name)(v)

    def __repr__(self) -> str:
        return f"{self.factor:g} * {self.term!r}"

    @property
    def is_convex(self) -> bool:
        return bool(self.term.is_convex)

    @property
    def has_value(self) -> bool:
        return bool(self.term.has_value)

    def bind(self, nodes: Nodes) -> "Scaled":
        check_protocol(self.term)
        return Scaled(self.term.bind(nodes), self.factor)

    def on_subset(self, nodes: Nodes, kept: Array) -> "Scaled":
        return Scaled(self.term.on_subset(nodes, kept), self.factor)

    def formula(self) -> str:
        return f"{self.factor:g} ({self.term.formula()})"

    def majorize(self, model: "Model", at: Array | None) -> list[Term]:
        if self.is_convex:
            return [self]
        parts = self.term.majorize(model, at)
        return [part.scaled(self.factor) if isinstance(part, Penalty) else part for part in parts]

    def evaluate(self, space: Space, x: Array) -> float:
        if isinstance(self.term, Loss):
            return self.value_of(space.view(self.acts_on, x))
        return float(self.factor * self.term.evaluate(space, x))


class Loss(Summand):
    """Base class for the term that holds the data. A problem has exactly one.

    Define ``cvx(A)``, and ``prox`` or ``value`` if you wish, as for a convex `Penalty`. `acts_on`
    is ``"matrix"`` unless you set it. Set `nodes` to the names, or give the variable ``nodes=``.
    With ``is_likelihood = True`` the problem adds ``-log gdet A``, which is much faster than
    ``cp.log_det``.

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


class DataLoss(Loss):
    """A built-in loss. Its data names the nodes, and it is immutable."""

    nodes: Nodes
    X: Array | None = None

    @property
    def is_entrywise(self) -> bool:  # type: ignore[override]
        return self.X is not None

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable: build a new one.")

    def __repr__(self) -> str:
        samples = "" if self.X is None else f"{len(self.X)} samples, "
        return f"{type(self).__name__}({samples}{len(self.nodes)} nodes)"

    def fingerprints(self) -> Array:
        """A number for each node that depends on neither the nodes' order nor the data's units."""
        assert self.X is not None
        lengths = np.sqrt(np.einsum("ti,ti->i", self.X, self.X))
        return np.asarray(self.X @ (1 / lengths) @ self.X / lengths)

    def large_pairs(self, penalty: float = 0.0) -> LargePairs:
        """The pairs with the largest covariances. From samples, one pass serves every penalty."""
        if self.X is None:
            return large_pairs(None, self.S, 0.8 * penalty)
        if (known := vars(self).get("_pairs")) is None or known[0] is not self.X:
            known = vars(self)["_pairs"] = self.X, large_pairs(self.X, None)
        return known[1]

    def reordered(self, order: Array) -> "DataLoss":
        """The loss on the nodes taken in this order."""
        fields: dict[str, Any] = {"nodes": tuple(self.nodes[i] for i in order)}
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):  # the samples, or a matrix over the nodes
                fields[name] = (value if name == "X" else value[order]).take(order, axis=1)
        return self.evolve(**fields)  # type: ignore[no-any-return]

    def evolve(self, **fields: Any) -> Any:
        """A copy with some fields changed, and unchecked."""
        return build(type(self), **{**vars(self), **fields})


def build(kind: type, **fields: Any) -> Any:
    """Make a loss from data that has been checked already."""
    loss: Any = object.__new__(kind)
    vars(loss).update(fields)
    return loss


@dataclass(frozen=True)
class Objective:
    """A sum of terms and CVXPY expressions. `weight` multiplies the loss alone."""

    terms: tuple[Any, ...]
    weight: float = 1.0
    __array_ufunc__ = None

    def __add__(self, other: Any) -> "Objective":
        if isinstance(other, int) and other == 0:  # an empty sum()
            return self
        if isinstance(other, Objective):
            return Objective(self.terms + other.terms, self.weight * other.weight)
        if not (isinstance(other, Summand) or is_cvxpy(other, "Expression")):
            raise InputError(
                "Only losses, penalties and CVXPY expressions add with +, not "
                f"{type(other).__name__}. Constraints go in a list, as Problem's third argument."
            )
        return Objective((*self.terms, other), self.weight)

    def __sub__(self, other: Any) -> "Objective":
        if not is_cvxpy(other, "Expression"):
            raise InputError("Only a concave CVXPY expression can be subtracted.")
        return self.__add__(-other)

    def __mul__(self, factor: float) -> "Objective":
        has_loss = any(isinstance(term, Loss) for term in self.terms)
        if is_cvxpy(factor, "Expression"):
            raise UnsupportedError(
                "A built-in term's weight is a number. To weigh by a cp.Parameter, write the term "
                "in CVXPY, as in alpha * cp.norm1(G.weights)."
            )
        check_number(factor, "A term's weight", strict=has_loss)
        terms = (
            t if isinstance(t, Loss) else t.scaled(factor) if isinstance(t, Penalty) else factor * t
            for t in self.terms
        )
        return Objective(tuple(terms) if factor else (), self.weight * factor if has_loss else 1.0)

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "Objective":
        check_number(divisor, "A term's divisor", strict=True)
        return self * (1 / divisor)

    def __radd__(self, other: Any) -> "Objective":
        return self.__add__(other)

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.terms))
