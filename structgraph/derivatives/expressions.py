"""The gradient of a CVXPY expression in the numbers that stand for its parameters."""

from collections.abc import Sequence

import cvxpy as cp
import numpy as np

from structgraph._util import cvxpy_internals as internals
from structgraph._util.arrays import Array
from structgraph._util.cvxpy_internals import Node, is_constant, kind
from structgraph.canonical.matching import through_linear
from structgraph.modeling.statements import (
    Statement,
    Values,
    constant_value,
    parameters_in,
    value_of,
)

STEP = 1e-4  # relative, for the few functions whose derivative CVXPY does not give

# These have a gradient wherever a solution can lie.
SMOOTH = ("exp", "huber", "log", "log1p", "log_det", "log_sum_exp", "logistic", "quad_form")


def holds(root: Node, arrays: Sequence[Array]) -> bool:
    """Whether any of the arrays is a constant of a tree."""
    nodes = internals.walk(root)
    return any(internals.holds_array(node, array) for node in nodes for array in arrays)


def _exponents(root: Node) -> list[cp.Expression]:
    return [node.p for node in internals.walk(root) if kind(node) == "power"]


def traced(statement: Statement) -> list[tuple[cp.Parameter, Array | None]]:
    """Each parameter with the array of the constant in its place, or None if that is not clear.

    Those constants are the ones that the caller did not write, and they come in the same order.
    """
    source = statement.source
    exponents = [] if source is None else parameters_in(*_exponents(source))
    written = [] if source is None else list(internals.walk(source))
    others = {id(node) for node in (*written, *_exponents(statement.node))}
    nodes = (node for node in internals.walk(statement.node) if id(node) not in others)
    arrays = [node.value for node in nodes if isinstance(node, cp.Constant)]
    found: list[tuple[cp.Parameter, Array | None]] = []
    for parameter, value in statement.settings:
        candidates = [array for array in arrays if np.array_equal(array, value)]
        rivals = [id(p) for p, other in statement.settings if np.array_equal(other, value)]
        if any(array is value for array in candidates):
            found.append((parameter, value))
        elif not 0 < len(candidates) == len(rivals) or any(parameter is p for p in exponents):
            found.append((parameter, None))
        else:
            found.append((parameter, candidates[rivals.index(id(parameter))]))
    return found


def is_smooth(node: Node) -> bool:
    """Whether a function needs no multiplier to tell its gradient."""
    if not isinstance(node, cp.Expression):
        return False
    if kind(node) == "quad_over_lin":
        return is_constant(node.args[1])
    if kind(node) == "power":
        return internals.setting(node) == 2 or internals.setting(node) < 1
    return kind(node) in SMOOTH or node.is_atom_affine()


def with_weights_outside(node: Node, arrays: Sequence[Array]) -> Node:
    """``|W * e|`` as ``|W| * |e|``, which has a gradient in W even where e is zero.

    A weight of zero is taken to rise.
    """
    is_of_sizes = kind(node) == "abs" or (kind(node) == "norm1" and node.size == 1)
    if not (is_of_sizes and kind(node.args[0]) == "multiply"):
        return node
    weights, other = sorted(node.args[0].args, key=is_constant, reverse=True)
    if not is_constant(weights) or holds(other, arrays):
        return node
    signs = np.where(constant_value(weights) < 0, -1.0, 1.0)
    sizes = cp.multiply(cp.multiply(signs, weights), cp.abs(other))
    return sizes if kind(node) == "abs" else cp.reshape(cp.sum(sizes), node.shape, order="F")


def _by_differences(node: Node, arguments: list[Array], k: int, weights: Array) -> Array:
    value = arguments[k]
    h = STEP * (float(np.abs(value).max()) or 1.0)
    gradient = np.zeros(value.shape)
    for entry in np.ndindex(value.shape):
        for sign in 1, -1:
            moved = value.copy()
            moved[entry] += sign * h
            image = internals.numeric(node, [*arguments[:k], moved, *arguments[k + 1 :]])
            gradient[entry] += sign * np.vdot(weights, internals.dense(image)) / (2 * h)
    return gradient


def _summed_to(shape: tuple[int, ...], values: Array) -> Array:
    """Undo a broadcast."""
    values = values.sum(axis=tuple(range(values.ndim - len(shape))))
    return np.asarray(values.sum(tuple(k for k, n in enumerate(shape) if n == 1), keepdims=True))


def _in_argument(node: Node, arguments: list[Array], k: int, weights: Array) -> Array:
    """The gradient of ``sum(weights * node)`` in one argument. It is NaN where there is none."""
    value = arguments[k]
    if kind(node) == "matmul" and all(1 <= argument.ndim <= 2 for argument in arguments):
        left = np.atleast_2d(arguments[0])
        right = arguments[1].reshape(left.shape[1], -1)
        weights = weights.reshape(len(left), -1)
        return np.reshape(left.T @ weights if k else weights @ right.T, value.shape)
    if kind(node) == "divide" and k:
        return _summed_to(value.shape, -weights * arguments[0] / value**2)
    if kind(node) == "quad_form" and k:
        return np.asarray(weights.sum() * np.outer(arguments[0], arguments[0]))
    if not internals.has_gradient(node, k):
        return _by_differences(node, arguments, k, weights)
    variable = cp.Variable(value.shape)
    variable.value = value
    constants = [cp.Constant(argument) for argument in arguments]
    alone = internals.with_arguments(node, [*constants[:k], variable, *constants[k + 1 :]])
    for argument, spread in through_linear(alone, weights):
        if argument is variable:
            return spread
    jacobian = alone.grad[variable]
    if jacobian is None:
        return np.full(value.shape, np.nan)
    if np.ndim(jacobian) == 0:
        return np.full(value.shape, jacobian * weights.sum())
    return np.reshape(jacobian @ weights.ravel(order="F"), value.shape, order="F")


def gradient_in(array: Array, node: cp.Expression, weights: Array, values: Values) -> Array:
    """The gradient of ``sum(weights * node)`` in one of its constants, by the chain rule."""
    if internals.holds_array(node, array):
        return weights
    total = np.zeros(array.shape)
    if not holds(node, [array]):
        return total
    node = with_weights_outside(node, [array])
    arguments = [value_of(argument, values) for argument in node.args]
    if any(np.iscomplexobj(argument) or np.isnan(argument).any() for argument in arguments):
        return np.full(array.shape, np.nan)
    for k, argument in enumerate(node.args):
        if holds(argument, [array]):
            spread = _in_argument(node, arguments, k, np.asarray(weights))
            total += gradient_in(array, argument, np.asarray(spread), values)
    if kind(node) == "huber":
        beyond = np.maximum(np.abs(arguments[0]) - internals.setting(node), 0.0)
        total += gradient_in(array, node.M, np.asarray(2 * np.vdot(weights, beyond)), values)
    return total
