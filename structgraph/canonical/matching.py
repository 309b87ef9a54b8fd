"""Walk CVXPY expressions, and pick out the functions of linear arguments that are atoms.

Matching is an optimisation. Whatever is not recognised with certainty is left for the cones.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from structgraph._util import cvxpy_internals as internals
from structgraph._util.arrays import Array
from structgraph._util.cvxpy_internals import Node, Slot, is_constant, is_linear, kind
from structgraph.canonical.atoms import Atom, Box, L1Ball, NegativeLog, Norm1, Quadratic
from structgraph.canonical.eigenvalues import MatrixInequality, OfEigenvalues
from structgraph.canonical.elementwise import (
    Exponential,
    FallingPower,
    Huber,
    Logistic,
    NegativeEntropy,
    PowerSum,
)
from structgraph.canonical.vector_atoms import (
    Ball,
    BallOfSquares,
    LargestSize,
    LogSumExp,
    Norm2,
    SumLargest,
    SumLargestAtMost,
)
from structgraph.modeling.statements import constant_value

DENSE = 8  # copies of a sum, past which it gets a variable

NORMS_OF_SIZES = {"sum": cp.norm1, "max": cp.norm_inf}


class Match(NamedTuple):
    """An atom, or the weights of a linear cost, on a linear argument in column-major order."""

    atom: Atom | Array
    argument: cp.Expression
    source: Node


@dataclass
class Sum:
    """A summand as matches, a constant, and what is left for the cones."""

    matches: list[Match] = field(default_factory=list)
    constant: float = 0.0
    rest: list[cp.Expression] = field(default_factory=list)


def _flat(values: Array | float, shape: tuple[int, ...]) -> Array:
    return np.broadcast_to(values, shape).ravel(order="F")


def _numbers(constant: cp.Expression) -> Array:
    return np.asarray(constant_value(constant), dtype=float)


def _over_axes(function: cp.Expression, values: Array) -> Array:
    """Spread a value for each output of a sum or a norm over the entries that make that output."""
    shape = function.args[0].shape
    axes = internals.reduced_axes(function)
    kept = [1 if axis in axes else length for axis, length in enumerate(shape)]
    return np.broadcast_to(np.reshape(values, kept), shape)


def through_linear(node: cp.Expression, weights: Array) -> list[tuple[cp.Expression, Array]]:
    """Write ``sum(weights * node)`` as such sums over the arguments of a sum or a product."""
    is_product = kind(node) == "multiply" or (
        kind(node) == "matmul" and all(argument.ndim == 1 for argument in node.args)
    )
    if kind(node) == "sum":
        return [(node.args[0], _over_axes(node, weights))]
    if kind(node) in ("add", "promote"):
        pairs = [(argument, weights) for argument in node.args]
    elif kind(node) == "negate":
        pairs = [(node.args[0], -weights)]
    elif kind(node) == "divide" and is_constant(node.args[1]):
        pairs = [(node.args[0], weights / _numbers(node.args[1]))]
    elif is_product and any(map(is_constant, node.args)):
        factor, other = node.args if is_constant(node.args[0]) else node.args[::-1]
        pairs = [(other, weights * _numbers(factor))]
    else:
        return []
    if any(argument.size > 1 and argument.shape != spread.shape for argument, spread in pairs):
        return []
    return [(a, w if a.size > 1 else np.full(a.shape, w.sum())) for a, w in pairs]


def _is_euclidean(node: cp.Expression) -> bool:
    return kind(node) == "pnorm" and internals.setting(node) == 2


def _divisor_of_squares(node: cp.Expression) -> float:
    """The d of ``sum_squares(x) / d``, or zero for any other function."""
    if kind(node) == "quad_over_lin" and node.size == 1 and is_constant(node.args[1]):
        return max(float(_numbers(node.args[1]).sum()), 0.0)
    return 0.0


def _count_of_largest(node: cp.Expression) -> float:
    """How many of its largest entries a function sums, if it does, and they are not all."""
    if kind(node) not in ("sum_largest", "max") or node.size != 1:
        return 0.0
    k = internals.setting(node) if kind(node) == "sum_largest" else 1.0
    return k if k < node.args[0].size else 0.0


def _power(node: cp.Expression, weights: Array) -> Atom | None:
    exponent = internals.setting(node)
    if exponent == 2 and (weights >= 0).all():
        return Quadratic(2 * weights)
    if exponent > 1 and (weights > 0).all() and node.args[0].is_nonneg():
        return PowerSum(weights, exponent)
    if exponent < 1 and (weights * exponent < 0).all():
        return FallingPower(weights, exponent)
    return None


def _entrywise_atom(node: cp.Expression, weights: Array) -> Atom | None:
    """A weight of zero would drop a function's domain, or divide by zero in its conjugate."""
    name = kind(node)
    if name == "power":
        return _power(node, weights)
    if name == "entr" and (weights < 0).all():
        return NegativeEntropy(-weights)
    if name in ("log", "log1p") and (weights < 0).all():
        common = -weights if np.ptp(weights) else -float(weights[0])
        return NegativeLog(common, offset=float(name == "log1p"))
    if name == "exp" and (weights > 0).all():
        return Exponential(weights)
    if name == "logistic" and (weights > 0).all():
        return Logistic(weights)
    if name == "abs" and (weights >= 0).all():
        return Norm1(weights)
    if name == "huber" and (weights >= 0).all():
        return Huber(weights, internals.setting(node))
    return None


def _is_of_eigenvalues(node: cp.Expression) -> bool:
    """The singular values of a symmetric matrix are the sizes of its eigenvalues."""
    names = ("lambda_max", "lambda_sum_largest", "normNuc", "sigma_max")
    return kind(node) in names and _is_symmetric(node.args[0])


def _is_symmetric(matrix: cp.Expression) -> bool:
    return matrix.ndim == 2 and is_linear(matrix) and internals.is_symmetric(matrix)


def _count_of_eigenvalues(node: cp.Expression) -> float:
    """How many of the largest a function sums, if they are not all."""
    k = internals.setting(node) if kind(node) == "lambda_sum_largest" else 1.0
    return k if k < node.args[0].shape[0] else 0.0


def _atom_of_eigenvalues(node: cp.Expression, weight: float) -> Atom | None:
    if kind(node) == "normNuc":
        return Norm1(weight)
    if kind(node) == "sigma_max":
        return LargestSize(weight)
    k = _count_of_eigenvalues(node)
    return SumLargest(weight, k) if k else None


def _set_of_eigenvalues(node: cp.Expression, limit: float) -> Atom | None:
    if kind(node) == "lambda_max":
        return Box(-np.inf, limit)
    if kind(node) == "lambda_sum_largest":
        k = _count_of_eigenvalues(node)
        return SumLargestAtMost(limit, k) if k else None
    if limit < 0:
        return None
    return L1Ball(limit) if kind(node) == "normNuc" else Box(-limit, limit)


def _atom(node: cp.Expression, weights: Array) -> Atom | None:
    """The atom for ``sum(weights * node)`` on the first argument of `node`, if there is one."""
    shape = node.args[0].shape
    if kind(node) in ("abs", "entr", "exp", "huber", "log", "log1p", "logistic", "power"):
        return _entrywise_atom(node, _flat(weights, shape))
    if (weights < 0).any():
        return None
    total = float(weights.sum())
    if kind(node) == "norm1":
        return Norm1(_flat(_over_axes(node, weights), shape))
    if _is_euclidean(node):
        groups = _over_axes(node, np.arange(node.size).reshape(node.shape))
        return Norm2(weights.ravel(), _flat(groups, shape))
    if divisor := _divisor_of_squares(node):
        return Quadratic(_flat(2 * total / divisor, shape))
    if total and (k := _count_of_largest(node)):
        return SumLargest(total, k)
    if total and kind(node) == "log_sum_exp" and node.size == 1:
        return LogSumExp(total)
    if total and kind(node) == "norm_inf" and node.size == 1:
        return LargestSize(total)
    if total and _is_of_eigenvalues(node) and (atom := _atom_of_eigenvalues(node, total)):
        return OfEigenvalues(atom)
    return None


def _set(node: cp.Expression, bound: Array) -> Atom | None:
    """The atom for ``node <= bound`` on the first argument of `node`, if there is one."""
    shape = node.args[0].shape
    if kind(node) == "abs":
        return Box(-_flat(bound, shape), _flat(bound, shape))
    limit = float(bound.sum())
    if bound.size > 1 or not np.isfinite(limit):
        return None
    if _is_of_eigenvalues(node):
        atom = _set_of_eigenvalues(node, limit)
        return None if atom is None else OfEigenvalues(atom)
    if kind(node) == "max":
        return Box(_flat(-np.inf, shape), _flat(limit, shape))
    if kind(node) == "norm_inf":
        return Box(_flat(-limit, shape), _flat(limit, shape))
    if k := _count_of_largest(node):
        return SumLargestAtMost(limit, k)
    if limit < 0:
        return None
    if divisor := _divisor_of_squares(node):
        return BallOfSquares(float(np.sqrt(limit * divisor)), divisor)
    if _is_euclidean(node):
        return Ball(limit)
    return L1Ball(limit) if kind(node) == "norm1" else None


def _is_real(node: Node) -> bool:
    return not any(isinstance(n, cp.Expression) and n.is_complex() for n in internals.walk(node))


def _linear_bounds(constraint: cp.Constraint) -> Match:
    """With the constant side kept apart, a new bound needs no new matrix."""
    left, right = constraint.args
    shape = constraint.shape
    is_equality = kind(constraint) == "=="
    if is_constant(left) and right.shape == shape and not is_equality:
        return Match(Box(_flat(_numbers(left), shape), _flat(np.inf, shape)), right, constraint)
    argument = left
    if is_constant(right) and left.shape == shape:
        high = _flat(_numbers(right), shape)
    else:
        argument = left - right
        high = _flat(0.0, shape)
    return Match(Box(high if is_equality else _flat(-np.inf, shape), high), argument, constraint)


class Matcher:
    """Matches the statements of one problem.

    Attributes
    ----------
    definitions
        New slots, each with the expression that it stands for, which holds only earlier ones.
    links
        The constraints that tie those slots to their expressions, and are yet to be matched.
    """

    def __init__(self) -> None:
        self.definitions: list[tuple[Slot, cp.Expression]] = []
        self.links: list[cp.Constraint] = []

    def _defined(self, expression: cp.Expression) -> Slot:
        """A slot that equals an affine expression, or lies above a convex one."""
        name = f"part {len(self.definitions)}"
        signs = {"nonneg": expression.is_nonneg(), "nonpos": expression.is_nonpos()}
        if not expression.is_affine():
            signs["nonpos"] = False
        slot = Slot(name, expression.shape, name, [sign for sign in signs if signs[sign]])
        self.definitions.append((slot, expression))
        self.links.append(expression == slot if expression.is_affine() else expression <= slot)
        return slot

    def with_linked_scalars(self, root: Node) -> Node:
        """Give a variable to each sum that is spread over many entries, such as a mean.

        Its matrix would otherwise be dense.
        """

        def is_sum(node: cp.Expression) -> bool:
            is_scalar = node.size == 1 and not internals.is_leaf(node)
            return is_scalar and is_linear(node) and not is_constant(node)

        def linked(node: Node) -> Node:
            spreads = kind(node) in ("promote", "<=", "==") and node.size > DENSE
            if not (spreads and any(map(is_sum, node.args))):
                return node
            arguments = [self._defined(a) if is_sum(a) else a for a in node.args]
            return internals.with_arguments(node, arguments)

        return internals.rebuilt(root, linked)

    def summand(self, node: cp.Expression, weight: float) -> Sum:
        """Match ``weight * node``."""
        found = Sum()
        if _is_real(node):
            self._add(node, np.full(node.shape, weight), found)
        else:
            found.rest.append(weight * cp.sum(node))
        return found

    def _add(self, node: cp.Expression, weights: Array, found: Sum) -> None:
        """Take ``sum(weights * node)``."""
        if is_constant(node):
            found.constant += float((weights * _numbers(node)).sum())
            return
        # Splitting a linear sum or product keeps a parameter out of what has to be compiled.
        if is_linear(node) and kind(node) not in ("add", "multiply", "matmul"):
            found.matches.append(Match(_flat(weights, node.shape), node, node))
        elif pairs := through_linear(node, weights):
            for argument, spread in pairs:
                self._add(argument, spread, found)
        elif is_linear(node):
            found.matches.append(Match(_flat(weights, node.shape), node, node))
        elif not (
            self._add_atom(node, weights, found) or self._add_rewritten(node, weights, found)
        ):
            found.rest.append(cp.sum(cp.multiply(weights, node)))

    def _add_atom(self, node: cp.Expression, weights: Array, found: Sum) -> bool:
        atom = _atom(node, weights)
        if atom is None:
            return False
        inner = node.args[0]
        if not is_linear(inner):
            rises_with_it = node.is_atom_convex() and node.is_incr(0) and inner.is_convex()
            if not (inner.is_affine() or rises_with_it):
                return False
            inner = self._defined(inner)
        found.matches.append(Match(atom, inner, node))
        return True

    def _add_rewritten(self, node: cp.Expression, weights: Array, found: Sum) -> bool:
        """Take a function of two linear arguments that is a sum of known ones."""
        if len(node.args) != 2 or not all(map(is_linear, node.args)):
            return False
        first, second = node.args
        is_convex = bool((weights >= 0).all())
        is_concave = bool((weights <= 0).all())
        if (kind(node) == "maximum" and is_convex) or (kind(node) == "minimum" and is_concave):
            half = _flat(weights / 2, node.shape)
            found.matches.append(Match(half, first + second, node))
            found.matches.append(Match(Norm1(np.abs(half)), first - second, node))
            return True
        if not (is_convex and is_constant(second)):
            return False
        # For a sparse matrix, CVXPY finds a sparse factor.
        if kind(node) == "quad_form" and not internals.holds_sparse(second):
            values, vectors = np.linalg.eigh(weights.sum() * _numbers(second))
            top = float(values[-1])
            if top <= 0:
                return False
            root = (vectors * np.sqrt(np.maximum(values, 0.0) / top)).T
            atom = Quadratic(np.full(len(root), 2 * top))
            found.matches.append(Match(atom, root @ cp.vec(first, order="F"), node))
            return True
        if kind(node) in ("rel_entr", "kl_div") and first.shape == node.shape:
            prior = _numbers(second)
            if not (prior > 0).all():
                return False
            slopes = -weights * np.log(prior)
            if kind(node) == "kl_div":
                slopes = slopes - weights
                found.constant += float((weights * prior).sum())
            found.matches.append(Match(_flat(slopes, first.shape), first, node))
            self._add(cp.entr(first), -weights, found)
            return True
        return False

    def constraint(self, node: cp.Constraint) -> Match | None:
        """Match a constraint, if it is linear or bounds a known function."""
        if kind(node) == ">>" and node.args[0].ndim == 2 and is_linear(node.args[0]):
            (matrix,) = node.args
            symmetric = matrix if _is_symmetric(matrix) else (matrix + matrix.T) / 2
            return Match(MatrixInequality(), symmetric, node)
        if kind(node) not in ("<=", "=="):
            return None
        left, right = node.args
        if is_constant(left) and kind(right) == "negate" and kind(node) == "<=":
            left, right = right.args[0], -left  # CVXPY writes the smallest as minus a largest
        if is_linear(left) and is_linear(right):
            return _linear_bounds(node)
        if kind(left) in NORMS_OF_SIZES and left.shape == () and kind(left.args[0]) == "abs":
            left = NORMS_OF_SIZES[kind(left)](left.args[0].args[0])
        is_bound = kind(node) == "<=" and is_constant(right) and left.shape == node.shape
        if not (is_bound and kind(left) and is_linear(left.args[0]) and _is_real(node)):
            return None
        atom = _set(left, np.broadcast_to(_numbers(right), node.shape))
        return None if atom is None else Match(atom, left.args[0], node)
