"""A joint's coupling as Newton's method takes it: exactly, as it does the other kinks.

Each step minimises the quadratic model plus the coupling, by accelerated proximal gradients (Beck
and Teboulle). So zeros and ties are exact, and only the model's products are dense.
"""

from copy import copy

import numpy as np

from structgraph._util.arrays import Array
from structgraph.canonical.couplings import Coupled
from structgraph.fast.lagrangian.terms import Kinks
from structgraph.linalg.conjugate_gradients import Product
from structgraph.modeling.product import ProductSpace


class CoupledKinks(Kinks):
    """Some kinks, in which a coupling takes the place of those on its own entries.

    Attributes
    ----------
    table
        Where each of the coupling's entries stands in x, or -1 if its graph lacks the edge.
    columns
        The same, for those that are present.
    """

    def __init__(self, kinks: Kinks, atom: Coupled, space: ProductSpace) -> None:
        self.signs = space.signs
        self._place(atom, space.table_columns())
        up = atom.up[self.is_present]
        down = atom.down[self.is_present]
        is_flipped = np.broadcast_to(self.signs < 0, self.table.shape)[self.is_present]
        self.low = kinks.low.copy()
        self.high = kinks.high.copy()
        self.l1 = kinks.l1.copy()
        self.low[self.columns] = np.where(np.isinf(np.where(is_flipped, up, down)), 0.0, -np.inf)
        self.high[self.columns] = np.where(np.isinf(np.where(is_flipped, down, up)), 0.0, np.inf)
        self.l1[self.columns] = 0.0

    def _place(self, atom: Coupled, table: Array) -> None:
        self.atom = atom
        self.table = table
        self.is_present = table >= 0
        self.columns = table[self.is_present]

    def entries(self, x: Array) -> Array:
        """The coupling's table, with comparable signs."""
        return np.asarray(x[self.table] * (self.signs * self.is_present))

    def value(self, x: Array) -> float:
        return super().value(x) + self.atom.value(self.entries(x).ravel())

    def step(self, v: Array, steps: Array) -> tuple[Array, Array]:
        """The prox, and the table of the coupling's own slopes there."""
        entries, slopes = self.atom.step(self.entries(v), steps[self.table])
        z = np.empty(len(v)) if len(self.columns) == len(v) else super().prox(v, steps)
        z[self.columns] = (entries * self.signs)[self.is_present]
        return z, slopes

    def prox(self, v: Array, steps: Array) -> Array:
        return self.step(v, steps)[0]

    def with_whole_rows(self, flags: Array) -> Array:
        """Flag an edge in every graph if it is flagged in one."""
        rows = self.table[(flags[self.table] & self.is_present).any(axis=1)]
        flags = flags.copy()
        flags[rows[rows >= 0]] = True
        return flags

    def select(self, index: Array) -> "CoupledKinks":
        """On some entries, which make up whole rows."""
        places = np.full(len(self.l1) + 1, -1)  # the last stands for an absent entry
        places[index] = np.arange(len(index))
        table = places[self.table]
        rows = np.flatnonzero((table >= 0).any(axis=1))
        selected = copy(self)
        selected._place(self.atom.select(rows), table[rows])
        selected.low = self.low[index]
        selected.high = self.high[index]
        selected.l1 = self.l1[index]
        return selected

    def minimise(
        self, hessian: Product, x: Array, gradient: Array, sizes: Array, reduction: float, most: int
    ) -> Array:
        """Add ``gradient'd + d'Hd/2`` to the kinks at ``x + d``, and minimise that.

        It stops once the slopes have fallen by the factor `reduction`, or after `most` products.
        """
        # A Hessian with no negative entry lies below the diagonal matrix of its rows' sums.
        steps = sizes / hessian(sizes)
        point = ahead = x
        at_point = at_ahead = gradient
        momentum = 1.0
        enough = None
        for _ in range(most):
            new = self.prox(ahead - steps * at_ahead, steps)
            slopes = (ahead - new) / steps
            residual = float(np.linalg.norm(slopes * sizes))
            enough = reduction * residual if enough is None else enough
            if residual <= enough:
                return new
            move = new - point
            change = hessian(move)
            if slopes @ move > 0:  # the momentum leads uphill (O'Donoghue and Candes)
                momentum = 1.0
            grown = (1 + np.sqrt(1 + 4 * momentum**2)) / 2
            share = (momentum - 1) / grown
            momentum = grown
            point = new
            at_point = at_point + change
            ahead = point + share * move
            at_ahead = at_point + share * change
        return point
