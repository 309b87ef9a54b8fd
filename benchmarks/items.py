"""Recover a graph from ordered answers, by each kind of correlation.

    python benchmarks/items.py [seeds]

The normal values behind the answers have a chain or a random graph, or no edge at all. `error` is
the root mean square error of the partial correlations, over the pairs.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.special import ndtri

import structgraph as sg

NODES = 20
ROWS = 1000
# For each kind of item, the shares of the rows that lie below its thresholds.
ITEMS = {
    "five steps": lambda rng: np.sort(rng.uniform(0.03, 0.97, (4, NODES)), axis=0),
    "yes/no, 10-90%": lambda rng: rng.uniform(0.1, 0.9, (1, NODES)),
    "yes/no, 5%": lambda rng: np.full((1, NODES), 0.95),
    "yes/no, 0.5-50%": lambda rng: (
        1 - np.geomspace(0.005, 0.5, NODES)[None, rng.permutation(NODES)]
    ),
}
ESTIMATORS = {
    "pearson": {},
    "spearman": {"correlation": "spearman"},
    "polychoric": {"correlation": "polychoric"},
    "polychoric, ebic": {"correlation": "polychoric", "criterion": "ebic"},
}


def partial_correlations(graph, rng):
    if graph == "none":
        return np.zeros((NODES, NODES))
    if graph == "chain":
        return 0.4 * (np.eye(NODES, k=1) + np.eye(NODES, k=-1))
    signs = rng.choice([-1, 0, 1], (NODES, NODES), p=[0.03, 0.88, 0.09])
    A = np.triu(signs, 1) + np.triu(signs, 1).T
    return 0.9 * A / np.linalg.eigvalsh(A)[-1]


def trial(graph, items, options, seed):
    rng = np.random.default_rng(seed)
    truth = partial_correlations(graph, rng)
    covariance = np.linalg.inv(np.eye(NODES) - truth)
    Z = rng.multivariate_normal(np.zeros(NODES), covariance, ROWS) / np.sqrt(covariance.diagonal())
    X = (Z[:, None] > ndtri(ITEMS[items](rng))).sum(axis=1)
    X[0, X.max(axis=0) == 0] = 1  # an answer that nobody gave is no column
    found = sg.GraphicalLasso(progress=False, **options).fit(X).adjacency_.toarray()
    hits = np.count_nonzero(found * truth)
    return {
        "F1": 2 * hits / max(np.count_nonzero(found) + np.count_nonzero(truth), 1),
        "false edges": (np.count_nonzero(found) - hits) / 2,
        "error": np.sqrt(np.mean((found - truth)[np.triu_indices(NODES, 1)] ** 2)),
    }


def main(n_seeds=5):
    warnings.simplefilter("ignore", sg.DataWarning)
    rows = [
        {"graph": graph, "items": items, "by": name, **trial(graph, items, options, seed)}
        for graph in ("chain", "random", "none")
        for items in ITEMS
        for name, options in ESTIMATORS.items()
        for seed in range(n_seeds)
    ]
    table = pd.DataFrame(rows).groupby(["graph", "items", "by"], sort=False).mean()
    print(table.round(3).to_string())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
