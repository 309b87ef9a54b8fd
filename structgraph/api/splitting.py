"""Find the Gaussian likelihood in an objective that is written in CVXPY.

Only what is recognised with certainty is taken out. Every other summand stays as it was written.
"""

from collections.abc import Iterator
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from structgraph._util import cvxpy_internals as internals
from structgraph._util.arrays import Array, symmetrise
from structgraph._util.cvxpy_internals import Slot, is_constant, kind
from structgraph._util.errors import InputError
from structgraph.canonical.matching import through_linear
from structgraph.modeling.statements import constant_value, shortened, value_of

AGREEMENT = 1e-11  # of the products that a linear function adds up: what rounding can explain


class Weighted(NamedTuple):
    """A scalar expression times a constant, which may hold parameters."""

    factor: cp.Expression
    node: cp.Expression


class Linear(NamedTuple):
    """``tr(slopes X) + offset``, for a symmetric X."""

    slopes: Array
    offset: float


def summands(node: cp.Expression, factor: cp.Expression) -> Iterator[Weighted]:
    """Write ``factor * node``, which is a scalar, as a sum with no brackets."""
    name = kind(node)
    if name and any(argument.size != 1 for argument in node.args):
        yield Weighted(factor, node)
    elif name in ("add", "sum"):
        for argument in node.args:
            yield from summands(argument, factor)
    elif name == "negate":
        yield from summands(node.args[0], -factor)
    elif name == "divide" and is_constant(node.args[1]):
        yield from summands(node.args[0], factor / node.args[1])
    elif name == "multiply" and is_constant(node.args[0]):
        yield from summands(node.args[1], cp.multiply(factor, node.args[0]))
    elif name == "multiply" and is_constant(node.args[1]):
        yield from summands(node.args[0], cp.multiply(factor, node.args[1]))
    else:
        yield Weighted(factor, node)


def _through_product(node: cp.Expression, weights: Array) -> list[tuple[cp.Expression, Array]]:
    """Move a constant factor of a product of two matrices over to the weights."""
    left, right = node.args
    if not (1 <= left.ndim <= 2 and 1 <= right.ndim <= 2):
        return []
    inner = left.shape[-1]
    # A vector is a row on the left, and a column on the right.
    weights = np.reshape(weights, (left.size // inner, right.size // inner))
    if is_constant(left):
        factor = constant_value(left).reshape(-1, inner)
        return [(right, np.reshape(factor.T @ weights, right.shape))]
    if is_constant(right):
        factor = constant_value(right).reshape(inner, -1)
        return [(left, np.reshape(weights @ factor.T, left.shape))]
    return []


def _pulled_back(node: cp.Expression, weights: Array) -> list[tuple[cp.Expression, Array]]:
    """Write ``sum(weights * node)`` as such sums over its arguments, if the rule is known."""
    if pairs := through_linear(node, weights):
        return pairs
    if kind(node) == "matmul":
        return _through_product(node, weights)
    argument = node.args[0]
    if internals.class_name(node) == "Trace" and argument.ndim == 2:
        return [(argument, weights * np.eye(argument.shape[0]))]
    sources = internals.picked_entries(node)
    if sources is None:
        return []
    totals = np.bincount(sources.ravel(), weights.ravel(), argument.size)
    return [(argument, totals.reshape(argument.shape))]


def _slopes(node: cp.Expression, weights: Array, matrix: Slot) -> Array | None:
    """The derivative of ``sum(weights * node)``, without the matrix of any step on the way."""
    if node is matrix:
        return weights
    total = np.zeros(matrix.shape)
    if is_constant(node):
        return total
    pairs = _pulled_back(node, weights)
    for argument, spread in pairs:
        part = _slopes(argument, spread, matrix)
        if part is None:
            return None
        total += part
    return total if pairs else None


def is_linear_in(node: cp.Expression, matrix: Slot) -> bool:
    """Whether an expression is affine in the matrix, and holds no other variable."""
    variables = [leaf for leaf in internals.walk(node) if isinstance(leaf, cp.Variable)]
    return len(variables) == 1 and variables[0] is matrix and internals.is_linear(node)


def as_linear(node: cp.Expression, matrix: Slot) -> Linear | None:
    """A scalar that `is_linear_in` the matrix, if CVXPY's own value of it bears the reading out."""
    with np.errstate(all="ignore"):
        slopes = _slopes(node, np.ones(node.shape), matrix)
    if slopes is None:
        return None
    if not np.isfinite(slopes).all():
        raise InputError(f"{shortened(node)} holds infinity.")
    slopes = symmetrise(slopes)
    offset = float(value_of(node, lambda _: np.zeros(matrix.shape)).sum())
    # In these units a column on a small scale counts as much as one on a large scale.
    scale = np.sqrt(np.abs(slopes.diagonal()))
    scale[scale == 0] = 1.0
    draws = np.random.default_rng(0).normal(size=slopes.shape)
    probe = symmetrise(draws) / np.outer(scale, scale)
    products = slopes * probe
    error = value_of(node, lambda _: probe).sum() - offset - products.sum()
    if abs(error) <= AGREEMENT * (np.abs(products).sum() + abs(offset)):
        return Linear(slopes, offset)
    return None
