"""What `KComponentGraph` recovers on labelled data, beside the methods that could replace it.

Every method clusters the same standardised columns, and is told the true number of clusters
unless its name says "auto". Scores are adjusted Rand indices, and means over seeds where the data
is generated.
"""

import warnings

import networkx as nx
import numpy as np
import pandas as pd
from harness import header, row, standardise, timed
from sklearn import datasets
from sklearn.cluster import AgglomerativeClustering, KMeans, SpectralClustering
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph

import structgraph as sg

NEIGHBOURS = 10
SEEDS = 5


def louvain(Z, k):
    """Louvain on the nearest-neighbour graph, with its resolution bisected to give k clusters."""
    graph = nx.from_scipy_sparse_array(kneighbors_graph(Z.T, NEIGHBOURS))
    low, high, tried = -6.0, 4.0, []
    while len(tried) < 14 and not (tried and len(tried[-1]) == k):
        middle = (low + high) / 2
        tried.append(nx.community.louvain_communities(graph, resolution=np.exp(middle), seed=0))
        low, high = (middle, high) if len(tried[-1]) < k else (low, middle)
    labels = np.zeros(Z.shape[1], dtype=int)
    for label, members in enumerate(min(tried, key=lambda parts: abs(len(parts) - k))):
        labels[list(members)] = label
    return labels


def lowest_objective(Z, k):
    terms = [sg.Components(k), sg.Degree(1.0)]
    return sg.Problem(sg.Laplacian(), sg.Gaussian(Z.T @ Z / len(Z)), terms).solve().labels


METHODS = {
    "KComponentGraph": lambda Z, k: sg.KComponentGraph(k).fit(Z).node_labels_,
    "The same, auto": lambda Z, k: sg.KComponentGraph().fit(Z).node_labels_,
    "Problem": lowest_objective,
    "Ward": lambda Z, k: AgglomerativeClustering(k).fit_predict(Z.T),
    "Average": lambda Z, k: AgglomerativeClustering(
        k, linkage="average", metric="cosine"
    ).fit_predict(Z.T),
    "k-means": lambda Z, k: KMeans(k, n_init=10, random_state=0).fit_predict(Z.T),
    "Spectral": lambda Z, k: SpectralClustering(
        k, affinity="nearest_neighbors", n_neighbors=NEIGHBOURS, random_state=0
    ).fit_predict(Z.T),
    "Louvain": louvain,
}


def stocks(prices, sectors):
    returns = np.log(pd.read_csv(prices, index_col=0)).diff().dropna()
    sector = pd.read_csv(sectors, index_col=0)["sector"].reindex(returns.columns)
    known = sector.map(sector.value_counts()) > 1
    labels = np.where(known, pd.factorize(sector)[0], -1)
    yield "Stocks", [(returns, labels)]
    yield "Their first 500 days", [(returns[:500], labels)]
    yield "Their last 440 days", [(returns[-440:], labels)]
    three = sector.isin(["Industrials", "Consumer Staples", "Energy"]).to_numpy()
    yield "Three sectors, 2016-2018", [(returns.loc["2016":"2018-12-31", three], labels[three])]


def bundled():
    """scikit-learn's copies of UCI data. Each row becomes a node, and each feature a sample."""
    X, y = datasets.load_digits(return_X_y=True)
    yield "Digits", [(X.T, y)]
    for name, load in ("Wine", datasets.load_wine), ("Breast cancer", datasets.load_breast_cancer):
        X, y = load(return_X_y=True)
        yield name, [(standardise(X).T, y)]
    X, y = datasets.load_iris(return_X_y=True)
    yield "Iris", [(X.T, y)]


def factors(sizes, n, strength, rng):
    labels = np.repeat(range(len(sizes)), sizes)
    loadings = strength * rng.uniform(0.5, 1.5, len(labels))
    X = rng.normal(size=(n, len(sizes)))[:, labels] * loadings + rng.normal(size=(n, len(labels)))
    return X + 0.5 * rng.normal(size=(n, 1)), labels


def questionnaire(rng):
    X, labels = factors([8] * 5, 150, 0.6, rng)
    return np.clip(np.round(X), -2, 2), labels


def heavy_tails(rng):
    X, labels = factors([25] * 6, 250, 0.5, rng)
    return X / np.sqrt(rng.chisquare(3, (len(X), 1))), labels


def planted(truth, n, rng, **options):
    return truth.sample(n, seed=rng.integers(10**6), **options), truth.labels


def generated(seed):
    makers = {
        "Groups of 150, 40, 10, 5 and 3": lambda rng: factors([150, 40, 10, 5, 3], 200, 0.8, rng),
        "Five weak groups": lambda rng: factors([30] * 5, 150, 0.4, rng),
        "Five-point questionnaire": questionnaire,
        "Student-t, nu = 3": heavy_tails,
        "Modular Laplacian": lambda rng: planted(
            sg.datasets.modular_graph(120, 4, 0.2, 0.02), 200, rng
        ),
        "Samples of pinv(L)": lambda rng: planted(
            sg.datasets.k_component_graph(60, 4), 600, rng, levels=False
        ),
    }
    for name, make in makers.items():
        yield name, [make(np.random.default_rng([seed, number])) for number in range(SEEDS)]


def run(args):
    warnings.simplefilter("ignore")
    real = stocks(args.prices, args.sectors) if args.prices and args.sectors else ()
    header("data", "nodes", "k", *METHODS)
    scores, seconds = [], []
    for name, draws in (*real, *bundled(), *generated(args.seed)):
        found = np.zeros((len(draws), len(METHODS), 2))
        for draw, (X, truth) in enumerate(draws):
            Z, known = standardise(X), truth >= 0
            k = len(np.unique(truth[known]))
            for column, method in enumerate(METHODS.values()):
                time, labels = timed(lambda: method(Z, k), 1)
                found[draw, column] = adjusted_rand_score(truth[known], labels[known]), time
        scores.append(found[..., 0].mean(axis=0))
        seconds.append(found[..., 1].mean(axis=0))
        row(name, len(truth), k, *(f"{score:.2f}" for score in scores[-1]))
    row("Mean", "", "", *(f"{score:.2f}" for score in np.mean(scores, axis=0)))
    row("Median seconds", "", "", *(f"{time:.2g}" for time in np.median(seconds, axis=0)))
