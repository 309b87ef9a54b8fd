"""The augmented Lagrangian of several GFA graphs under `Fused` or `Group`.

Each graph's own `Lagrangian` keeps its budget and its support. The coupling shares one prox with
the lassos, ridges and signs, and acts on a second sparse copy W of all the graphs' edges. A single
copy would need every budget's multiplier to be found at once, in each evaluation.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from structgraph._util.arrays import Array
from structgraph.canonical.couplings import Coupled
from structgraph.fast.gfa.lagrangian import Lagrangian
from structgraph.linalg.conjugate_gradients import Product
from structgraph.modeling.product import ProductSpace

TIED_SHARE = 0.5  # of its penalty that a tied entry feels, since the tie moves half way with it
HALVINGS = 50  # of the bracket around a budget's multiplier, which leave only rounding
FIRST_RISE = 1e-9  # of that multiplier, which doubles until the budget holds


class CoupledLagrangian:
    """The function of every graph's x in turn. It has a `Lagrangian`'s part in the solver.

    Attributes
    ----------
    weights
        The graphs' own, which average 1.
    table_Y
        The multipliers of ``M = W``, in the units of each graph's own.
    entries, W, slopes
        At the last point: the tables of M's entries, of their copy, and of the gradient in them.
    """

    def __init__(
        self,
        space: ProductSpace,
        graphs: Sequence[Lagrangian],
        weights: Array,
        coupled: Coupled,
        table_Y: Array,
    ) -> None:
        self.space = space
        self.graphs = graphs
        self.coupled = coupled
        self.unit = float(weights.mean())
        self.weights = weights / self.unit
        self.per_edge = 2 * weights  # an edge is two entries of M
        self.table_Y = table_Y
        self.edges = [member.edges for member in space.members]
        self.proximal = 0.0
        self.centre = np.zeros(0)
        self.set_sigma(max(graph.sigma for graph in graphs))

    def _split(self, x: Array) -> list[Array]:
        sizes = [len(graph.B) + graph.B.size for graph in self.graphs]
        return np.split(x, np.cumsum(sizes)[:-1])

    def _table(self, matrices: Sequence[Array], absent: float = 0.0) -> Array:
        pairs = zip(self.edges, matrices, strict=True)
        return self.space.table([A[edges.head, edges.tail] for edges, A in pairs], absent)

    def _matrix(self, table: Array, k: int) -> Array:
        return self.edges[k].symmetric(table[self.space.rows[k], k])

    @property
    def Y(self) -> Array:
        """All the multipliers, as one vector."""
        return np.concatenate([*(graph.Y for graph in self.graphs), self.table_Y], axis=None)

    @Y.setter
    def Y(self, Y: Array) -> None:
        *own, shared = np.split(Y, np.cumsum([graph.Y.size for graph in self.graphs]))
        for graph, part in zip(self.graphs, own, strict=True):
            graph.Y = part.reshape(graph.Y.shape)
        self.table_Y = shared.reshape(self.table_Y.shape)

    def multipliers(self) -> Array:
        """The multipliers that make the last point stationary in both copies."""
        own = [graph.multipliers() for graph in self.graphs]
        return np.concatenate([*own, self.slopes], axis=None)

    def set_sigma(self, sigma: float) -> None:
        """Give an entry of W the penalty parameter that it has in its graph's own copy."""
        self.sigma = sigma
        for graph in self.graphs:
            graph.set_sigma(sigma)
        self.steps = self._table([graph.slack[:, None] + graph.slack for graph in self.graphs], 1.0)

    def _on_gaps(self) -> Array:
        """What the difference between M and W adds to the value, for each graph."""
        gaps = self.entries - self.W
        return np.asarray(self.weights * (gaps * (self.table_Y + self.slopes)).sum(axis=0))

    def __call__(self, x: Array) -> tuple[float, Array]:
        self.x = x
        if self.proximal and len(self.centre) != len(x):
            self.centre = x
        centres = self._split(self.centre)
        own = []
        for graph, part, centre in zip(self.graphs, self._split(x), centres, strict=True):
            graph.proximal = self.proximal
            graph.centre = centre
            own.append(graph(part))

        self.entries = self._table([graph.M for graph in self.graphs])
        target = self.entries + self.steps * self.table_Y
        self.W = self.coupled.step(target, self.steps / self.per_edge)[0]
        gaps = self.entries - self.W
        self.slopes = self.table_Y + gaps / self.steps

        value = self.coupled.value(self.W) / self.unit + self._on_gaps().sum()
        gradients = []
        true_gradients = []  # without the proximal term
        for k, graph in enumerate(self.graphs):
            graph.coupling_slope = self._matrix(self.slopes, k)
            graph.distance += 2 * float(gaps[:, k] @ gaps[:, k])
            pull = np.zeros((len(graph.B), graph.B.shape[1] + 1))
            pull[:, 1:] = 2 * graph.coupling_slope @ graph.B
            value += self.weights[k] * own[k][0]
            gradients.append(self.weights[k] * (own[k][1] + pull.ravel()))
            true_gradients.append(self.weights[k] * (graph.gradient + pull.ravel()))
        self.gradient = np.concatenate(true_gradients)
        return float(value), np.concatenate(gradients)

    def residuals(self, gradient: Array) -> tuple[float, float]:
        """The largest of the graphs' own, whatever their weights."""
        parts = zip(self.graphs, self._split(gradient), self.weights, strict=True)
        primal, dual = np.max([graph.residuals(part / w) for graph, part, w in parts], axis=0)
        return float(primal), float(dual)

    def inverse_curvature(self) -> Product:
        """Each graph's own, with the penalty on those entries of W that are zero or tied."""
        held = (self.W == 0).astype(float)
        if self.coupled.fused:
            tied = TIED_SHARE * (np.diff(self.W) == 0)
            held[:, 1:] = np.maximum(held[:, 1:], tied)
            held[:, :-1] = np.maximum(held[:, :-1], tied)
        products = [
            graph.inverse_curvature(self._matrix(held / self.steps, k).astype(np.float32))
            for k, graph in enumerate(self.graphs)
        ]

        def product(v: Array) -> Array:
            parts = zip(products, self._split(v), self.weights.tolist(), strict=True)
            return np.concatenate([own(part) / weight for own, part, weight in parts])

        return product

    def rise_at_zero(self) -> float:
        """How much higher the value is with M = 0 in the graphs that are collapsing."""
        flags = np.array([graph.is_collapsing for graph in self.graphs])
        own = np.array([graph.rise_at_zero() for graph in self.graphs])
        coupling = self.coupled.value(self.W * ~flags) - self.coupled.value(self.W)
        rise = coupling / self.unit + (self.weights * own - self._on_gaps())[flags].sum()
        return float(rise / self.weights[flags].mean())

    def sparse_copies(self) -> tuple[list[Array], Array]:
        """One copy of each M with exact zeros and ties, within its budget; and the coupling's dual.

        This is the prox of all the terms together, given the budgets' multipliers. Raising one of
        those makes no entry of any graph larger, so each can be mended in turn.
        """
        slopes = self.slopes + self._table([graph.multipliers() for graph in self.graphs])
        target = self.entries + self.steps * slopes
        levels = np.array([graph.level for graph in self.graphs])

        def prox() -> tuple[Array, Array]:
            extra = self.per_edge * levels
            atom = replace(self.coupled, up=self.coupled.up + extra, down=self.coupled.down + extra)
            return atom.step(target, self.steps / self.per_edge)

        def overspends(k: int, level: float) -> bool:
            levels[k] = level
            return bool(2 * np.abs(prox()[0][:, k]).sum() > self.graphs[k].form.budget)

        for k, graph in enumerate(self.graphs):
            low = high = graph.level
            while overspends(k, high):
                low = high
                high += max(high - graph.level, FIRST_RISE)
            for _ in range(HALVINGS if low < high else 0):
                middle = (low + high) / 2
                low, high = (middle, high) if overspends(k, middle) else (low, middle)
            levels[k] = high

        W, dual = prox()
        diagonals = [np.diag(graph.M.diagonal()) for graph in self.graphs]
        return [self._matrix(W, k) + diagonal for k, diagonal in enumerate(diagonals)], dual
