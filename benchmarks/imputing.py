"""Hide a tenth of a table's values, fit on the rest, and fill them in again.

    python benchmarks/imputing.py table.csv [more.csv ...]

Each figure is the root mean square error on the hidden values, in their columns' deviations.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import structgraph as sg

HIDDEN = 0.1
ALPHA = 0.05  # fixed, since a search under EM is slow on long tables with many gaps


def by_neighbours(X):
    steps = make_pipeline(StandardScaler(), KNNImputer(n_neighbors=10))
    filled = steps.fit_transform(X)
    return steps[0].inverse_transform(filled)


def by_graph(**options):
    return lambda X: sg.GraphicalLasso(ALPHA, progress=False, **options).fit(X).impute(X)


METHODS = {
    "column means": lambda X: SimpleImputer().fit_transform(X),
    "10 nearest rows": by_neighbours,
    "em": by_graph(missing="em"),
    "spearman": by_graph(missing="pairwise", correlation="spearman"),
    "polychoric": by_graph(missing="pairwise", correlation="polychoric"),
}


def errors(path):
    X = pd.read_csv(path).select_dtypes("number").to_numpy(float)
    is_hidden = (np.random.default_rng(0).random(X.shape) < HIDDEN) & ~np.isnan(X)
    holed = np.where(is_hidden, np.nan, X)
    misses = {name: (fill(holed) - X) / np.nanstd(X, axis=0) for name, fill in METHODS.items()}
    return {name: np.sqrt(np.mean(miss[is_hidden] ** 2)) for name, miss in misses.items()}


if __name__ == "__main__":
    warnings.simplefilter("ignore", sg.DataWarning)
    table = pd.DataFrame({Path(path).name: errors(path) for path in sys.argv[1:]})
    print(table.T.round(3).to_string())
