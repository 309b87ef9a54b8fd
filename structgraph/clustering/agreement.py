"""How alike partitions are."""

import numpy as np

from structgraph._util.arrays import Array


def _share_joined(labels: Array) -> float:
    """The share of the pairs of nodes that have the same label."""
    n = len(labels)
    sizes = np.bincount(labels)
    return float((sizes @ sizes - n) / max(n * (n - 1), 1))


def adjusted_rand_index(first: Array, second: Array) -> float:
    """Hubert and Arabie's index, without the checks that would dominate thousands of calls."""
    by_first = _share_joined(first)
    by_second = _share_joined(second)
    by_both = _share_joined(first * (second.max() + 1) + second)
    by_chance = by_first * by_second
    at_most = (by_first + by_second) / 2
    return (by_both - by_chance) / (at_most - by_chance) if at_most > by_chance else 1.0


def most_typical(partitions: list[Array]) -> int:
    """The position of the first that agrees best with them all."""
    totals = [sum(adjusted_rand_index(a, b) for b in partitions) for a in partitions]
    return int(np.argmax(totals))
