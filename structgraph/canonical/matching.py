"""Walk CVXPY expressions, and pick out the functions of affine arguments that are atoms."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.elementwise.power import Power
from cvxpy.atoms.pnorm import Pnorm
from cvxpy.atoms.quad_form import QuadForm
from cvxpy.constraints import Equality, Inequality
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph._util.errors import InfeasibleError
from structgraph.canonical.atoms import Atom, Box, L1Ball, NegativeLog, Norm1, Quadratic
from structgraph.canonical.cvx_atoms import (
    Ball,
    Huber,
    LogSumExp,
    NegativeEntropy,
    Norm2,
    PowerSum,
    SumLargest,
    SumLargestAtMost,
)
from structgraph.modeling.expressions import shortened


class Match(NamedTuple):
    """An atom, or the weights of a linear cost, on an affine argument in column-major order."""

    atom: Atom | Array
    argument: Any
    source: Any
    is_apart: bool = False

    @property
    def text(self) -> str:
        """What was written."""
        return shortened(self.source)


def _numbers(constant: Any) -> Array:
    value = constant.value
    return np.asarray(value.toarray() if sparse.issparse(value) else value, dtype=float)


def _flat(values: Any, shape: tuple[int, ...]) -> Array:
    return np.broadcast_to(values, shape).ravel(order="F")


def _over_axis(function: Any, values: Array) -> Array:
    """Spread a value for each output of a sum or a norm over the entries that make that output."""
    if getattr(function, "axis", None) is not None and not function.keepdims:
        values = np.expand_dims(values, function.axis)
    return np.broadcast_to(values, function.args[0].shape)


def _through_linear(part: Any, weights: Array) -> list[tuple[Any, Array]] | None:
    """Write ``sum(weights * part)`` as such sums over the arguments of a sum or a product."""
    if isinstance(part, AddExpression | Promote):
        pairs = [(argument, weights) for argument in part.args]
    elif isinstance(part, NegExpression):
        pairs = [(part.args[0], -weights)]
    elif isinstance(part, Sum):
        return [(part.args[0], _over_axis(part, weights))]
    elif isinstance(part, DivExpression):
        pairs = [(part.args[0], weights / _numbers(part.args[1]))]
    elif isinstance(part, cp.multiply) or (
        isinstance(part, MulExpression) and all(argument.ndim == 1 for argument in part.args)
    ):
        factor, other = sorted(part.args, key=lambda argument: not argument.is_constant())
        pairs = [(other, weights * _numbers(factor))]
    else:
        return None
    if any(argument.size > 1 and argument.shape != w.shape for argument, w in pairs):
        return None
    return [(a, w if a.size > 1 else np.full(a.shape, w.sum())) for a, w in pairs]


def _is_euclidean(part: Any) -> bool:
    return isinstance(part, Pnorm) and part.p == 2


def _is_sum_of_squares(part: Any) -> bool:
    return isinstance(part, cp.quad_over_lin) and part.args[1].is_constant() and part.size == 1


def _is_to_fixed_prior(part: Any) -> bool:
    x, prior = part.args
    return bool(x.shape == part.shape and prior.is_constant() and (_numbers(prior) > 0).all())


def _count_of_largest(part: Any) -> float:
    """How many of its largest entries a function sums, if it does, and they are not all."""
    k = part.k if type(part) is cp.sum_largest else type(part) is cp.max
    return float(k) if part.size == 1 and k < part.args[0].size else 0.0


def _is_dense_form(part: Any) -> bool:
    """A sparse matrix has a sparse factor, which CVXPY finds."""
    x, matrix = part.args
    return bool(x.is_affine() and matrix.is_constant() and not sparse.issparse(matrix.value))


def _atom(part: Any, weights: Array) -> Atom | None:
    """The atom for ``sum(weights * part)`` on the first argument of `part`, if there is one."""
    shape, kind = part.args[0].shape, type(part)
    if kind is cp.norm1:
        return Norm1(_flat(_over_axis(part, weights), shape))
    if _is_euclidean(part):
        groups = _over_axis(part, np.arange(part.size).reshape(part.shape))
        return Norm2(weights.ravel(), _flat(groups, shape))
    if _is_sum_of_squares(part):
        return Quadratic(_flat(2 * weights.sum() / _numbers(part.args[1]).sum(), shape))
    if (k := _count_of_largest(part)) and weights.all():
        return SumLargest(float(weights.sum()), k)
    if kind is cp.log_sum_exp and part.size == 1 and weights.all():
        return LogSumExp(float(weights.sum()))
    if len(part.args) > 1 or part.shape != shape:
        return None
    flat = _flat(weights, shape)
    if kind is cp.abs:
        return Norm1(flat)
    if isinstance(part, Power) and part.p.value == 2:
        return Quadratic(2 * flat)
    if isinstance(part, Power) and (exponent := float(part.p_used)) > 1 and flat.all():
        return PowerSum(flat, exponent) if part.args[0].is_nonneg() else None
    if kind.__name__.lower().startswith("huber"):
        return Huber(flat, float(part.M.value))
    if kind is cp.entr and flat.all():
        return NegativeEntropy(-flat)
    if kind is cp.log and flat.min() == flat.max() < 0:
        return NegativeLog(-float(flat[0]))
    return None


def _set(part: Any, bound: Array) -> Atom | None:
    """The atom for ``part <= bound`` on the first argument of `part`, if there is one."""
    shape, kind = part.args[0].shape, type(part)
    if kind is cp.abs and part.shape == bound.shape:
        return Box(-_flat(bound, shape), _flat(bound, shape))
    if bound.size > 1 or not np.isfinite(limit := float(bound.sum())):
        return None
    if kind in (cp.max, cp.norm_inf):
        return Box(_flat(-np.inf if kind is cp.max else -limit, shape), _flat(limit, shape))
    if k := _count_of_largest(part):
        return SumLargestAtMost(limit, k)
    if limit < 0:
        return None
    if _is_sum_of_squares(part):
        return Ball(float(np.sqrt(limit * _numbers(part.args[1]).sum())))
    return Ball(limit) if _is_euclidean(part) else L1Ball(limit) if kind is cp.norm1 else None


@dataclass
class Matching:
    """The matches, a constant, and the summands and constraints that are left for the cones."""

    matches: list[Match] = field(default_factory=list)
    constant: float = 0.0
    summands: list[Any] = field(default_factory=list)
    constraints: list[Any] = field(default_factory=list)
    epigraphs: list[Any] = field(default_factory=list)  # variables that lie above an inner function

    def add_summand(self, part: Any, weights: Array) -> None:
        """Take ``sum(weights * part)``."""
        if not part.variables():
            self.constant += float((weights * _numbers(part)).sum())
        elif (pairs := _through_linear(part, weights)) is not None and not (
            part.is_affine() and not isinstance(part, AddExpression | MulExpression)
        ):
            for pair in pairs:
                self.add_summand(*pair)
        elif part.is_affine():
            self.matches.append(Match(_flat(weights, part.shape), part, part))
        elif (atom := _atom(part, weights)) is not None and (inner := part.args[0]).is_affine():
            self.matches.append(Match(atom, inner, part))
        elif atom is not None and part.is_convex() and inner.is_convex() and part.is_incr(0):
            self.epigraphs.append(above := cp.Variable(inner.shape))
            self.matches.append(Match(atom, above, part))
            self.add_constraint(inner <= above)
        elif type(part) is QuadForm and _is_dense_form(part):
            values, vectors = np.linalg.eigh(weights.sum() * _numbers(part.args[1]))
            top = float(values[-1]) or 1.0
            root = (vectors * np.sqrt(np.maximum(values, 0.0) / top)).T
            argument = root @ cp.vec(part.args[0], order="F")
            self.matches.append(Match(Quadratic(np.full(len(root), 2 * top)), argument, part))
        elif (
            type(part) in (cp.maximum, cp.minimum)
            and len(part.args) == 2
            and all(a.is_affine() for a in part.args)
        ):
            a, b = part.args
            self.matches.append(Match(_flat(weights / 2, part.shape), a + b, part))
            self.matches.append(Match(Norm1(_flat(abs(weights) / 2, part.shape)), a - b, part))
        elif type(part) in (cp.rel_entr, cp.kl_div) and _is_to_fixed_prior(part):
            x, prior, is_kl = part.args[0], _numbers(part.args[1]), type(part) is cp.kl_div
            self.constant += is_kl * float((weights * prior).sum())
            self.matches.append(Match(_flat(-weights * (np.log(prior) + is_kl), x.shape), x, part))
            self.add_summand(cp.entr(x), -weights)
        else:
            self.summands.append(cp.sum(cp.multiply(weights, part)))

    def add_apart(self, part: Any) -> None:
        """Take a constraint whose dual is wanted: as cones, unless it is one set with a radius."""
        alone = Matching()
        alone.add_constraint(part)
        if any(getattr(match.atom, "radius", 0.0) != 0 for match in alone.matches):
            self.matches.append(alone.matches[0]._replace(is_apart=True))
        else:
            self.constraints.append(part)

    def add_constraint(self, part: Any) -> None:
        """Take a constraint."""
        if not part.variables():
            if np.any(part.violation() > 0):
                raise InfeasibleError(f"{shortened(part)} is false, whatever the graph is.")
            return
        atom: Atom | None = None
        if isinstance(part, Equality | Inequality):
            (left, right), shape, is_equality = part.args, part.shape, isinstance(part, Equality)
            if left.is_affine() and right.is_affine():
                # With the constant side kept apart, a new bound needs no new matrix.
                flipped = left.is_constant() and right.shape == shape
                argument, other = (right, left) if flipped else (left, right)
                if not (other.is_constant() and argument.shape == shape):
                    argument, other = part.expr, cp.Constant(0.0)
                bound = _flat(_numbers(other), shape)
                far = bound if is_equality else _flat(np.inf if flipped else -np.inf, shape)
                atom = Box(bound, far) if flipped else Box(far, bound)
            elif right.is_constant() and left.shape == shape and left.args[0].is_affine():
                atom, argument = _set(left, np.broadcast_to(_numbers(right), shape)), left.args[0]
        if atom is None:
            self.constraints.append(part)
        else:
            self.matches.append(Match(atom, argument, part))
