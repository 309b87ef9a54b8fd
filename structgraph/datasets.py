"""Seeded graphs with a known truth, and samples from them.

Edge weights are uniform in `weights`. Every generator is deterministic in its `seed`.
"""

from dataclasses import dataclass
from string import ascii_uppercase
from typing import TYPE_CHECKING

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.errors import InputError
from structgraph._util.inputs import check_count, check_number, check_size
from structgraph.linalg.edges import Edges
from structgraph.modeling.constraints import lattice

if TYPE_CHECKING:
    import pandas as pd

WEIGHTS = (0.5, 2.0)  # of unit size, and far enough from zero for every edge to be found
LEVEL = 2.0  # a component's level varies this much more than a node does around it
NODES = (0.5, 1.5)  # of a factor graph
# Beside a stock's own noise of 1, these correlate a sector at about 0.6 and the market at 0.2.
SECTOR_LOADINGS = (0.7, 1.3)
MARKET_LOADINGS = (0.5, 1.0)
DAILY_NOISE = (0.005, 0.015)  # the standard deviation of a stock's own return


@dataclass(frozen=True, eq=False)
class Planted:
    """A true graph.

    Attributes
    ----------
    matrix
        Its Laplacian or its precision.
    labels
        Each node's group: its cluster, its factor, or 0 for left and 1 for right.
    nullity
        The number of zero eigenvalues of `matrix`.
    """

    matrix: Array
    labels: Array
    nullity: int

    @property
    def support(self) -> Array:
        """The boolean mask of its edges."""
        return np.asarray((self.matrix != 0) & ~np.eye(len(self.matrix), dtype=bool))

    def sample(
        self, n_samples: int, *, nu: float | None = None, levels: bool = True, seed: int = 0
    ) -> Array:
        """Draw rows whose scatter is the pseudo-inverse of `matrix`, plus any levels.

        Parameters
        ----------
        n_samples
            The number of rows.
        nu
            The degrees of freedom of Student-t rows, or None for Gaussian ones.
        levels
            For a Laplacian with several components, whether to add a random level to each, which
            makes its nodes move together as real clusters do. False is the sampling of the
            field's papers: the scatter is exactly the pseudo-inverse, so that every row sums to
            zero within each component.
        seed
            For the rows.
        """
        check_count(n_samples, "n_samples")
        rng = np.random.default_rng([seed, 1])  # not the stream that drew the graph
        values, vectors = np.linalg.eigh(self.matrix)
        kept = vectors[:, self.nullity :]
        # The symmetric root does not depend on which eigenvectors LAPACK returns.
        root = kept / np.sqrt(values[self.nullity :]) @ kept.T
        X = rng.standard_normal((n_samples, len(root))) @ root
        if levels and self.nullity > 1:
            spread = LEVEL * np.linalg.norm(root) / np.sqrt(len(root))
            X += spread * rng.standard_normal((n_samples, self.nullity))[:, self.labels]
        if nu is not None:
            check_number(nu, "nu", strict=True)
            X /= np.sqrt(rng.chisquare(nu, (n_samples, 1)) / nu)
        return np.asarray(X)


def _groups(n_nodes: int, n_groups: int) -> Array:
    check_count(n_nodes, "n_nodes", 2)
    check_count(n_groups, "The number of groups")
    check_size(n_nodes)
    if 2 * n_groups > n_nodes:
        raise InputError(f"{n_nodes} nodes cannot form {n_groups} groups of at least two.")
    return np.arange(n_nodes) * n_groups // n_nodes


def _planted(
    mask: Array, labels: Array, weights: tuple[float, float], rng: np.random.Generator
) -> Planted:
    check_number(weights[0], "The lowest weight", strict=True)
    edges = Edges.of_mask(np.triu(mask | mask.T, 1))
    return Planted(edges.laplacian(rng.uniform(*weights, len(edges))), labels, edges.n_components)


def _within_groups(labels: Array, density: float, rng: np.random.Generator) -> Array:
    """Random edges within each group, and a path through it that keeps it connected."""
    p = len(labels)
    mask = np.triu(rng.random((p, p)) < density) | np.eye(p, k=1, dtype=bool)
    return np.asarray(mask & (labels[:, None] == labels))


def k_component_graph(
    n_nodes: int = 60,
    k: int = 3,
    density: float = 0.5,
    *,
    weights: tuple[float, float] = WEIGHTS,
    seed: int = 0,
) -> Planted:
    """`k` connected groups of equal size, with a share `density` of the pairs in each joined."""
    labels = _groups(n_nodes, k)
    rng = np.random.default_rng(seed)
    return _planted(_within_groups(labels, density, rng), labels, weights, rng)


def modular_graph(
    n_nodes: int = 60,
    k: int = 3,
    density: float = 0.5,
    between: float = 0.01,
    *,
    weights: tuple[float, float] = WEIGHTS,
    seed: int = 0,
) -> Planted:
    """A connected graph of `k` communities, with a share `between` of the other pairs joined."""
    labels = _groups(n_nodes, k)
    rng = np.random.default_rng(seed)
    bridges = np.triu(rng.random((n_nodes, n_nodes)) < between) | np.eye(n_nodes, k=1, dtype=bool)
    return _planted(_within_groups(labels, density, rng) | bridges, labels, weights, rng)


def regular_graph(
    n_nodes: int = 60, n_neighbors: int = 4, *, weights: tuple[float, float] = (1, 1), seed: int = 0
) -> Planted:
    """A ring lattice: each node has the same, even, number of neighbours."""
    labels = _groups(n_nodes, 1)
    check_count(n_neighbors, "n_neighbors", 2)
    if n_neighbors % 2 or n_neighbors >= n_nodes:
        raise InputError(f"n_neighbors must be even and below n_nodes, not {n_neighbors}.")
    ahead = (np.arange(n_nodes) - np.arange(n_nodes)[:, None]) % n_nodes
    return _planted(ahead <= n_neighbors // 2, labels, weights, np.random.default_rng(seed))


def bipartite_graph(
    n_left: int = 40,
    n_right: int = 24,
    density: float = 0.15,
    *,
    weights: tuple[float, float] = WEIGHTS,
    seed: int = 0,
) -> Planted:
    """A connected bipartite graph whose left nodes come first."""
    check_count(n_left, "n_left")
    check_count(n_right, "n_right")
    rng = np.random.default_rng(seed)
    B = rng.random((n_left, n_right)) < density
    # A zigzag through the smaller side connects the graph, and the rest hang from it.
    walk = np.arange(max(n_left, n_right))
    B[walk % n_left, walk % n_right] = True
    zigzag = walk[1 : min(n_left, n_right)]
    B[zigzag, zigzag - 1] = True
    mask = np.pad(B, ((0, n_right), (n_left, 0)))
    return _planted(mask, np.repeat([0, 1], [n_left, n_right]), weights, rng)


def grid_graph(
    n_rows: int = 8, n_columns: int = 8, *, weights: tuple[float, float] = WEIGHTS, seed: int = 0
) -> Planted:
    """A rectangular lattice, numbered by rows."""
    mask = lattice(n_rows, n_columns)
    return _planted(mask, _groups(len(mask), 1), weights, np.random.default_rng(seed))


def tree_graph(
    n_nodes: int = 64, *, weights: tuple[float, float] = WEIGHTS, seed: int = 0
) -> Planted:
    """A random recursive tree: each node joins one earlier node."""
    labels = _groups(n_nodes, 1)
    rng = np.random.default_rng(seed)
    children = np.arange(1, n_nodes)
    mask = np.zeros((n_nodes, n_nodes), dtype=bool)
    mask[rng.integers(children), children] = True
    return _planted(mask, labels, weights, rng)


def factor_graph(
    n_nodes: int = 100,
    rank: int = 5,
    *,
    connected: bool = False,
    loadings: tuple[float, float] = (0.5, 1.5),
    seed: int = 0,
) -> Planted:
    """A precision that is diagonal plus one factor per group, as in the GFA paper's experiments.

    If `connected`, each group's first node loads on the previous group's factor too. The paper's
    own generator is not published with it; this one draws the diagonal from [0.5, 1.5].
    """
    labels = _groups(n_nodes, rank)
    rng = np.random.default_rng(seed)
    B = np.zeros((n_nodes, rank))
    B[np.arange(n_nodes), labels] = rng.uniform(*loadings, n_nodes)
    if connected:
        factors = np.arange(rank)
        B[np.searchsorted(labels, factors), factors - 1] = rng.uniform(*loadings, rank)
    return Planted(B @ B.T + np.diag(rng.uniform(*NODES, n_nodes)), labels, 0)


def _sector_name(label: int) -> str:
    """A to Z, then AA to ZZ, and so on."""
    laps, letter = divmod(label, len(ascii_uppercase))
    return ascii_uppercase[letter] * (1 + laps)


def sector_returns(
    n_stocks: int = 36,
    n_sectors: int = 3,
    n_days: int = 750,
    *,
    nu: float | None = None,
    seed: int = 0,
) -> tuple["pd.DataFrame", "pd.Series"]:
    """Daily returns with a market factor and one factor per sector, and each stock's sector."""
    import pandas as pd

    labels = _groups(n_stocks, n_sectors)
    rng = np.random.default_rng(seed)
    B = np.zeros((n_stocks, n_sectors + 1))
    B[np.arange(n_stocks), labels] = rng.uniform(*SECTOR_LOADINGS, n_stocks)
    B[:, -1] = rng.uniform(*MARKET_LOADINGS, n_stocks)
    truth = Planted(np.linalg.inv(B @ B.T + np.eye(n_stocks)), labels, 0)
    returns = truth.sample(n_days, nu=nu, seed=seed) * rng.uniform(*DAILY_NOISE, n_stocks)
    letters = [_sector_name(label) for label in labels]
    names = [f"{letter}{number}" for number, letter in enumerate(letters)]
    days = pd.bdate_range("2020-01-01", periods=n_days)
    return pd.DataFrame(returns, index=days, columns=names), pd.Series(letters, index=names)
