"""What the two clusterers recover, beside the common methods, and what they find in noise.

Every method is told the true number of clusters unless its name says "auto". Scores are adjusted
Rand indices, and means over seeds where the data is generated.
"""

import warnings
from typing import NamedTuple

import networkx as nx
import numpy as np
import pandas as pd
from harness import header, row, standardise
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.signal import lfilter
from sklearn import datasets
from sklearn.cluster import KMeans, SpectralClustering
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph

import structgraph as sg

SEEDS = 5
LARGE_SEEDS = 3
NULL_DRAWS = 100
COLUMN_NEIGHBOURS = 10  # for Louvain, or a fifth of the columns if that is fewer
ROW_NEIGHBOURS = 15  # for Louvain, as is usual for single cells
QUESTIONNAIRES = ("adjectives", "bfi", "spi", "spi70")  # which have reverse-keyed items


class Labelled(NamedTuple):
    X: pd.DataFrame
    truth: np.ndarray
    is_keyed: bool = False


# The methods


def louvain(W):
    communities = nx.community.louvain_communities(nx.from_numpy_array(W), seed=0)
    community_of = {node: c for c, nodes in enumerate(communities) for node in nodes}
    return [community_of[node] for node in range(len(W))]


def are_neighbours(points, count, metric="euclidean"):
    directed = kneighbors_graph(points, count, metric=metric)
    return (directed + directed.T).toarray() > 0


def ward(points_or_distances, k):
    return cut_tree(linkage(points_or_distances, "ward"), k).ravel()


def cluster_columns(data, k):
    """The peers get the correlations, or their sizes where items may be reversed."""
    options = {"missing": "pairwise", "signs": "learn" if data.is_keyed else "keep"}
    model = sg.KComponentGraph(k, **options).fit(data.X)
    C = data.X.corr().fillna(0).to_numpy()
    oriented = C * np.outer(model.signs_, model.signs_)
    literal = sg.Problem(sg.Laplacian(), sg.Gaussian(oriented), [sg.Components(k), sg.Degree(1.0)])
    similarities = np.abs(C) if data.is_keyed else C
    distances = np.sqrt(2 * np.maximum(1 - similarities, 0))
    np.fill_diagonal(distances, 0)
    affinities = np.maximum(similarities, 0)
    spectral = SpectralClustering(k, affinity="precomputed", random_state=0)
    are_near = are_neighbours(distances, min(COLUMN_NEIGHBOURS, len(C) // 5), "precomputed")
    return {
        "`KComponentGraph`": model.node_labels_,
        "`Problem`": literal.solve().labels,
        "Ward": ward(distances[np.triu_indices(len(C), 1)], k),
        "Spectral": spectral.fit_predict(affinities),
        "`KComponentGraph`, auto": sg.KComponentGraph(**options).fit(data.X).node_labels_,
        "Louvain, auto": louvain(affinities * are_near),
    }


def cluster_rows(data, k):
    points = data.X.fillna(data.X.mean()).to_numpy()
    spectral = SpectralClustering(k, affinity="nearest_neighbors", random_state=0)
    return {
        "`GraphClustering`": sg.GraphClustering(k).fit_predict(points),
        "Ward": ward(points, k),
        "k-means": KMeans(k, n_init=10, random_state=0).fit_predict(points),
        "Spectral": spectral.fit_predict(points),
        "`GraphClustering`, auto": sg.GraphClustering().fit_predict(points),
        "Louvain, auto": louvain(are_neighbours(points, ROW_NEIGHBOURS).astype(float)),
    }


# Data with clusters. Each function yields a name and a list of draws.


def from_files(folder):
    for labels in sorted(folder.glob("*.labels.csv")):
        name = labels.name.removesuffix(".labels.csv")
        X = pd.read_csv(folder / f"{name}.csv.gz")
        yield name, [Labelled(X, pd.read_csv(labels)["label"].to_numpy(), name in QUESTIONNAIRES)]


def stocks(prices, sectors):
    returns = np.log(pd.read_csv(prices, index_col=0)).diff().dropna()
    sector = pd.read_csv(sectors, index_col=0)["sector"].reindex(returns.columns)
    has_peers = sector.map(sector.value_counts()) > 1
    returns = returns.loc[:, has_peers]
    truth = sector[has_peers].to_numpy()
    yield "stocks", [Labelled(returns, truth)]
    yield "their last 440 days", [Labelled(returns.tail(440), truth)]


def bundled():
    """scikit-learn's copies of UCI data, standardised where the units differ, and its moons."""
    iris = datasets.load_iris()
    yield "iris", [Labelled(pd.DataFrame(iris.data), iris.target)]
    for name, load in ("wine", datasets.load_wine), ("breast cancer", datasets.load_breast_cancer):
        X, truth = load(return_X_y=True)
        yield name, [Labelled(pd.DataFrame(standardise(X)), truth)]
    digits = datasets.load_digits()
    yield "digits", [Labelled(pd.DataFrame(digits.data[:900]), digits.target[:900])]
    X, truth = datasets.make_moons(300, noise=0.06, random_state=0)
    yield "moons", [Labelled(pd.DataFrame(X), truth)]


def factors(sizes, n, strength, rng):
    labels = np.repeat(range(len(sizes)), sizes)
    loadings = strength * rng.uniform(0.5, 1.5, len(labels))
    X = rng.normal(size=(n, len(sizes)))[:, labels] * loadings + rng.normal(size=(n, len(labels)))
    return Labelled(pd.DataFrame(X + 0.5 * rng.normal(size=(n, 1))), labels)


def with_tails(X, rng):
    return X / np.sqrt(rng.chisquare(3, (len(X), 1)))


def questionnaire(rng):
    data = factors([8] * 5, 150, 0.6, rng)
    return Labelled(data.X.round().clip(-2, 2), data.truth)


def heavy_tails(rng):
    data = factors([25] * 6, 250, 0.5, rng)
    return Labelled(with_tails(data.X, rng), data.truth)


def planted(truth, n, rng, **options):
    X = truth.sample(n, seed=rng.integers(10**6), **options)
    return Labelled(pd.DataFrame(X), truth.labels)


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


def many_columns(seed):
    """One column more than is fitted densely."""
    makers = {
        "8 groups": lambda rng: factors([126] + [125] * 7, 200, 0.45, rng),
        "50 groups": lambda rng: factors([21] + [20] * 49, 200, 0.6, rng),
        "Groups of 601 down to 20": lambda rng: factors([601, 220, 110, 50, 20], 200, 0.6, rng),
        "Modular Laplacian": lambda rng: planted(
            sg.datasets.modular_graph(1001, 6, 0.03, 0.002), 400, rng
        ),
    }
    for name, make in makers.items():
        yield name, [make(np.random.default_rng([seed, number])) for number in range(LARGE_SEEDS)]


def cluster_either_side(data):
    """With one column fewer, and with them all. Both are scored on the columns that they share."""
    k = len(set(data.truth))
    scores = {}
    for count, suffix in (k, ""), ("auto", ", auto"):
        for name, X in ("1,000 columns", data.X.iloc[:, 1:]), ("1,001 columns", data.X):
            labels = sg.KComponentGraph(count).fit(X).node_labels_[-1000:]
            scores[name + suffix] = adjusted_rand_score(data.truth[1:], labels)
    return scores


def excess_objective(data):
    """For each node, over that of the fit that may use every pair within the same clusters."""
    model = sg.KComponentGraph(len(set(data.truth))).fit(data.X)
    within = sg.Support(model.node_labels_[:, None] == model.node_labels_)
    loss = sg.Gaussian(data.X.corr().to_numpy())
    exact = sg.Problem(sg.Laplacian(), loss, [sg.Degree(1.0), within]).solve()
    return (model.result_.objective - exact.objective) / len(data.truth)


def either_side(seed):
    for number, (name, draws) in enumerate(many_columns(seed)):
        scores = pd.DataFrame([cluster_either_side(data) for data in draws]).mean()
        if number == 0:
            header("Data", *scores.index, "Excess objective")
        row(name, *scores.map("{:.2f}".format), f"{excess_objective(draws[0]):.0e}")


# Data with none


def one_factor(n, p, rng):
    loadings = rng.uniform(0.35, 0.85, p)
    return loadings * rng.normal(size=(n, 1)) + np.sqrt(1 - loadings**2) * rng.normal(size=(n, p))


def with_gaps(X, rng):
    return np.where(rng.random(X.shape) < 0.2, np.nan, X)


def yes_or_no(X, rng):
    return np.greater(X, rng.uniform(-1.3, 1.3, X.shape[1])).astype(float)


NULL_COLUMNS = {
    "Noise, 30 x 120": lambda rng: rng.normal(size=(30, 120)),
    "One factor, 500 x 20": lambda rng: one_factor(500, 20, rng),
    "The same, with Student-t tails and gaps": lambda rng: with_gaps(
        with_tails(one_factor(500, 20, rng), rng), rng
    ),
    "One factor behind yes/no items, 1,500 x 18": lambda rng: yes_or_no(
        one_factor(1500, 18, rng), rng
    ),
    "Series with an autocorrelation of 0.9, 300 x 30": lambda rng: lfilter(
        [1], [1, -0.9], rng.normal(size=(300, 30)), axis=0
    ),
    "Random walks, 300 x 30": lambda rng: rng.normal(size=(300, 30)).cumsum(axis=0),
}
NULL_ROWS = {
    "Gaussian, 200 x 2": lambda rng: rng.normal(size=(200, 2)),
    "Gaussian, 50 x 500": lambda rng: rng.normal(size=(50, 500)),
    "Student-t, 200 x 4": lambda rng: with_tails(rng.normal(size=(200, 4)), rng),
    "Uniform, 200 x 5": lambda rng: rng.random((200, 5)),
    "Yes/no answers, 200 x 12": lambda rng: yes_or_no(rng.normal(size=(200, 12)), rng),
    "Log-normal, 200 x 4": lambda rng: rng.lognormal(size=(200, 4)),
    "The same, rotated": lambda rng: (
        rng.lognormal(size=(200, 4)) @ np.linalg.qr(rng.normal(size=(4, 4))).Q
    ),
    "Random walks, 200 x 8": lambda rng: rng.normal(size=(200, 8)).cumsum(axis=0),
    "The same, under twice as much noise as a step": lambda rng: (
        rng.normal(size=(200, 8)).cumsum(axis=0) + 2 * rng.normal(size=(200, 8))
    ),
}


# The tables


def scores_of(data, cluster):
    found = cluster(data, len(set(data.truth)))
    return {method: adjusted_rand_score(data.truth, labels) for method, labels in found.items()}


def recovery(sets, cluster):
    means = []
    for name, draws in sets:
        scores = pd.DataFrame([scores_of(data, cluster) for data in draws]).mean()
        if not means:
            header("Data", "Nodes", "k", *scores.index)
        means.append(scores)
        truth = draws[0].truth
        row(name, len(truth), len(set(truth)), *scores.map("{:.2f}".format))
    if means:
        row("Mean", "", "", *pd.DataFrame(means).mean().map("{:.2f}".format))


def false_clusters(makers, count_clusters, title, seed):
    header(title, f"Draws of {NULL_DRAWS} with clusters")
    for name, make in makers.items():
        draws = (make(np.random.default_rng([seed, number])) for number in range(NULL_DRAWS))
        row(name, sum(count_clusters(X) > 1 for X in draws))


def run(args):
    warnings.simplefilter("ignore")
    columns = []
    rows = []
    if args.labelled:
        columns += from_files(args.labelled / "columns")
        rows += from_files(args.labelled / "rows")
    if args.prices and args.sectors:
        columns += stocks(args.prices, args.sectors)
    recovery(columns, cluster_columns)
    recovery([*rows, *bundled()], cluster_rows)
    recovery(generated(args.seed), cluster_columns)
    either_side(args.seed)
    by_column = sg.KComponentGraph(missing="pairwise")
    false_clusters(NULL_COLUMNS, lambda X: by_column.fit(X).n_components_, "Columns", args.seed)
    by_row = sg.GraphClustering()
    false_clusters(NULL_ROWS, lambda X: by_row.fit(X).n_clusters_, "Rows", args.seed)
