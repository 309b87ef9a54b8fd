"""Keep the products of a matrix with a dense constant out of what CVXPY compiles.

Each such product becomes a slot, so that CVXPY sees only the sparse maps before and after it.
"""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from structgraph._util import cvxpy_internals as internals
from structgraph._util.cvxpy_internals import Node, Slot
from structgraph.linalg import storage
from structgraph.linalg.operators import Multiplication
from structgraph.modeling.statements import constant_value


@dataclass(frozen=True, eq=False)
class Product:
    """The key of a slot that stands for a multiplication of a linear operand."""

    multiplication: Multiplication
    operand: cp.Expression


def _product(node: Node) -> Product | None:
    if internals.kind(node) != "matmul" or any(argument.ndim != 2 for argument in node.args):
        return None
    on_right = internals.is_constant(node.args[1])
    operand, constant = node.args if on_right else node.args[::-1]
    count = operand.shape[0 if on_right else 1]
    if internals.is_constant(operand) or internals.holds_sparse(constant):
        return None
    factor = np.asarray(constant_value(constant), dtype=float)
    if not storage.keeps_factor(factor, count):
        return None
    factor = np.ascontiguousarray(factor.T if on_right else factor)
    return Product(Multiplication(factor, on_right, count), operand)


def without_products(argument: cp.Expression, found: list[Product]) -> cp.Expression:
    """A linear expression with a slot for each large product, which is added to `found`."""

    def replaced(node: Node) -> Node:
        product = _product(node)
        if product is None:
            return node
        found.append(product)
        return Slot(product, node.shape, f"product {len(found)}")

    return internals.rebuilt(argument, replaced)
