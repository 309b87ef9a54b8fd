"""A joint's coupling, taken together with the lassos and the signs of its entries.

Their common prox tells which entries are held at zero, so the coupling needs no multipliers. The
other entries fall into runs that are fused, or into groups. Along its own direction, a run or a
group is free. Across it, a group's norm has a curvature C, and a run's is infinite.

For the entries' own curvature D, let ``T = (I + C / D)^(-1/2)``. In the variables ``u = T v``, the
system ``(H + C) u = g`` becomes ``(T H T + (I - T T) D) v = T g``, which is finite and well scaled.
"""

from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph.canonical.couplings import Coupled, EdgeTerms, TableNorm
from structgraph.fast.lagrangian.coupled import CoupledKinks
from structgraph.fast.lagrangian.terms import Kinks
from structgraph.linalg.conjugate_gradients import Product
from structgraph.linalg.curvature import Layer, LowRank
from structgraph.modeling.product import ProductSpace


class Ties(NamedTuple):
    """The change of variables. D is the same throughout a run or a group."""

    T: LowRank
    D: Array

    @classmethod
    def none(cls, curvature: Array) -> "Ties":
        """Those that change nothing."""
        return cls(LowRank(np.ones(len(curvature))), curvature)

    def select(self, index: Array) -> "Ties":
        """On some entries, among which are all that are tied."""
        return Ties(self.T.select(index), self.D[index])

    def rest(self, v: Array) -> Array:
        """The product with ``I - T T``."""
        return np.asarray(v - self.T(self.T(v)))

    def hessian(self, product: Product) -> Product:
        """The system in v, from the product with H."""
        if not self.T.layers:
            return product
        return lambda v: self.T(product(self.T(v))) + self.D * self.rest(v)

    def preconditioner(self, inverse: Product) -> Product:
        """About that system's inverse, from about that of H. It is exact where H is D."""
        return self._replace(D=1 / self.D).hessian(inverse)


def coupled_kinks(norm: TableNorm, space: ProductSpace, kinks: Kinks) -> CoupledKinks:
    """A coupling with some kinks, whose bounds on its entries are only signs."""
    columns = map(space.columns, range(len(space.members)))
    members = [EdgeTerms(kinks.l1[own], kinks.low[own], kinks.high[own]) for own in columns]
    return CoupledKinks(kinks, Coupled.of(norm, space, members), space)


def has_kink_between(coupled: CoupledKinks, first: Array, second: Array) -> bool:
    """Whether a kink lies between two results of the prox."""
    atom = coupled.atom
    A = coupled.entries(first)
    B = coupled.entries(second)
    of_entries = (np.sign(A) != np.sign(B)) & (atom.up + atom.down > 0)
    if atom.fused:
        of_norm = np.sign(np.diff(A)) != np.sign(np.diff(B))
    else:
        is_used = ((A != 0) | (B != 0)).any(axis=1, keepdims=True)
        of_norm = is_used & ((A * B).sum(axis=1, keepdims=True) <= 0)
    return bool(of_entries.any() or (of_norm & (atom.norm.weights > 0)).any())


def ties_at(coupled: CoupledKinks, z: Array, curvature: Array) -> Ties:
    """Those at a result of the prox."""
    norm = coupled.atom.norm
    table = coupled.entries(z)
    is_used = table != 0
    columns = coupled.table[is_used]
    _, first, own = np.unique(norm.runs(table)[is_used], return_index=True, return_inverse=True)
    lengths = np.sqrt(np.bincount(own, z[columns] ** 2))
    common = np.bincount(own, curvature[columns]) / np.bincount(own)
    if norm.fused:
        across = np.zeros(len(lengths))
    else:
        beta = norm.weights[np.nonzero(is_used)[0][first], 0]
        across = 1 / np.sqrt(1 + beta / (lengths * common))

    directions = np.zeros(len(z))
    directions[columns] = z[columns] / lengths[own]
    groups = np.zeros(len(z), dtype=np.intp)
    groups[columns] = own
    diagonal = np.ones(len(z))
    diagonal[columns] = across[own]
    D = curvature.copy()
    D[columns] = common[own]
    layers = (Layer(directions, groups, 1 - across),) if len(columns) else ()
    return Ties(LowRank(diagonal, layers), D)
