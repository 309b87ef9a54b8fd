"""Give each product with a dense factor variables of its own, so that ADMM's rows stay sparse."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph.canonical.atoms import Atom, Numbers
from structgraph.canonical.form import Form, Part, Tail
from structgraph.canonical.maps import Products, Rows
from structgraph.linalg import storage
from structgraph.linalg.operators import Factored, Multiplication, Operator, widened


@dataclass(frozen=True, eq=False)
class Graph(Atom):
    """The pairs (X, Y), one after the other, in which Y is the multiplication of X."""

    multiplication: Multiplication

    is_set = True

    @cached_property
    def _inverse(self) -> Multiplication:
        F = self.multiplication.factor
        return self.multiplication.by(np.linalg.inv(np.eye(F.shape[1]) + F.T @ F))

    def prox(self, v: Array, step: Numbers) -> Array:
        forward = self.multiplication
        X, Y = np.split(v, [forward.shape[1]])
        nearest = self._inverse(X + forward.by(forward.factor.T)(Y))
        return np.append(nearest, forward(nearest))

    def rescaled(self, unit: Numbers, size: float) -> "Graph":
        return self


class _Lifting:
    """The new variables and their graphs, for an x of a given length."""

    def __init__(self, length: int) -> None:
        self.length = length
        self.fillings: dict[Hashable, sparse.csr_array] = {}
        self.graphs: list[Part] = []

    def rows(self, operator: Operator) -> sparse.csr_array:
        """An operator as sparse rows, on x with the variables so far."""
        if not isinstance(operator, Factored):
            return operator
        n_entries = sum(m.factor.size * m.n_vectors for _, m, _ in operator.chains)
        if not (operator.is_nested or storage.lifts_products(n_entries)):
            written = operator.written_out(np.arange(operator.shape[0]), if_cheaper=False)
            return sparse.csr_array(written)
        total = operator.rest
        for outer, multiplication, inner in operator.chains:
            operand = self.rows(inner)
            n = multiplication.shape[0]
            product = sparse.eye_array(n, self.length + n, k=self.length, format="csr")
            self.length += n
            name = f"product {len(self.fillings)}"
            self.fillings[name] = sparse.eye_array(n, format="csr")
            # Over this gain, the new variables are as large as the operand.
            factor = multiplication.factor
            gain = float(np.linalg.norm(factor) / np.sqrt(len(factor))) or 1.0
            both = sparse.vstack([widened(operand, self.length), product], format="csr")
            self.graphs.append(Part(Graph(multiplication.by(factor / gain)), Rows(name, both)))
            total = widened(total, self.length) + gain * outer @ product
        return total


def lifted(form: Form) -> Form:
    """The same problem with only sparse maps. Each part keeps its name, and so its dual."""
    lifting = _Lifting(form.space.size + form.tail.size)
    parts = [
        Part(
            atom, Rows(map_.name, lifting.rows(map_.matrix)) if isinstance(map_, Products) else map_
        )
        for atom, map_ in form.parts
    ]
    if not any(isinstance(part.map, Products) for part in form.parts):
        return form
    tail = Tail({**form.tail.fillings, **lifting.fillings})
    tail_cost = np.append(form.tail_cost, np.zeros(tail.size - form.tail.size))
    return replace(form, parts=(*parts, *lifting.graphs), tail=tail, tail_cost=tail_cost)
