"""The parts of the search, against independent implementations."""

import networkx as nx
import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import laplacian
from sklearn.metrics import adjusted_rand_score

from structgraph.clustering.agreement import adjusted_rand_index, most_typical
from structgraph.clustering.choice import NEAR_TIE, Similarity
from structgraph.clustering.flows import cluster_flows, ever_coarser, modularity, normalised_cut
from structgraph.clustering.louvain import louvain
from structgraph.clustering.margins import bends, hermite_coefficients
from structgraph.clustering.spectrum import lowest_eigenpairs

KARATE = nx.karate_club_graph()
WEIGHTS = nx.to_scipy_sparse_array(KARATE, dtype=float)
W = WEIGHTS / WEIGHTS.sum()


def parts_of(labels):
    return [set(np.flatnonzero(labels == c)) for c in range(labels.max() + 1)]


def cut_by_networkx(labels):
    return sum(
        nx.cut_size(KARATE, part, weight="weight") / nx.volume(KARATE, part, weight="weight")
        for part in parts_of(labels)
    )


def test_louvain_and_the_criteria_against_networkx():
    labels = louvain(W, 1.0, np.random.default_rng(0))
    flows = cluster_flows(W, labels)
    assert modularity(flows) == pytest.approx(nx.community.modularity(KARATE, parts_of(labels)))
    theirs = nx.community.modularity(KARATE, nx.community.louvain_communities(KARATE, seed=0))
    assert modularity(flows) > theirs - 0.01
    assert normalised_cut(flows) == pytest.approx(cut_by_networkx(labels))
    assert normalised_cut(np.eye(4) / 4) == 0  # the walk never leaves


def test_each_merge_joins_the_pair_with_the_most_flow_for_its_volumes():
    labels = louvain(W, 3.0, np.random.default_rng(0))
    steps = list(ever_coarser(cluster_flows(W, labels), 2))
    assert [step.labels.max() for step in steps] == list(range(labels.max(), 0, -1))
    for step in steps:
        assert step.cut == pytest.approx(cut_by_networkx(step.labels[labels]))

    def flow_for_volumes(pair):
        volumes = [nx.volume(KARATE, part, weight="weight") for part in pair]
        return nx.cut_size(KARATE, *pair, weight="weight") / np.prod(volumes)

    parts = parts_of(labels)
    first, second = max(((a, b) for a in parts for b in parts if a != b), key=flow_for_volumes)
    assert first | second in parts_of(steps[1].labels[labels])


@pytest.mark.parametrize("k", [2, 5, 12])
def test_candidates_have_k_clusters_and_rising_cuts(k):
    candidates = Similarity(W).partitions(k)
    assert {len(set(labels)) for labels in candidates} == {k}
    cuts = [cut_by_networkx(labels) for labels in candidates]
    assert cuts[0] <= (1 + NEAR_TIE) * min(cuts)
    assert np.diff(cuts[1:]).min() > -1e-12


def test_the_most_typical_partition_lies_between_the_others():
    assert most_typical([(np.arange(20) < border).astype(int) for border in (8, 12, 10)]) == 2


@pytest.mark.parametrize("count", [2, 4, 9, 60])
def test_the_spectrum_keeps_repeated_eigenvalues(count):
    piece = nx.to_scipy_sparse_array(nx.connected_watts_strogatz_graph(300, 6, 0.1, seed=0))
    graph = sparse.block_diag([piece, [[0]], piece, piece], format="csr", dtype=float)
    L = laplacian(graph.toarray(), normed=True)
    values, vectors = lowest_eigenpairs(sparse.csr_array(graph), count)
    assert values == pytest.approx(np.linalg.eigvalsh(L)[:count], abs=1e-10)
    assert L @ vectors == pytest.approx(vectors * values, abs=1e-8)
    assert vectors.T @ vectors == pytest.approx(np.eye(count), abs=1e-8)


def test_the_crowded_spectrum_of_a_long_path():
    p = 5000
    path = sparse.diags_array([np.ones(p - 1)] * 2, offsets=[-1, 1], format="csr")
    expected = 1 - np.cos(np.pi * np.arange(4) / (p - 1))
    assert lowest_eigenpairs(path, 4).values == pytest.approx(expected, abs=1e-12)


def test_the_spectrum_of_many_pieces_that_barely_touch():
    sizes = np.random.default_rng(0).integers(5, 12, 60)
    graph = sparse.block_diag([1 - np.eye(size) for size in sizes]).toarray()
    for end in np.cumsum(sizes)[:-1]:
        graph[end - 1, end] = graph[end, end - 1] = 1e-7
    expected = np.linalg.eigvalsh(laplacian(graph, normed=True))[:3]
    values, _ = lowest_eigenpairs(sparse.csr_array(graph), 3)
    assert values == pytest.approx(expected, abs=1e-13)


def test_the_adjusted_rand_index_against_scikit_learn():
    rng = np.random.default_rng(0)
    partitions = [rng.integers(k, size=30) for k in (1, 2, 7)] + [np.arange(30)]
    for first in partitions:
        for second in partitions:
            expected = adjusted_rand_score(first, second)
            assert adjusted_rand_index(first, second) == pytest.approx(expected)


def test_bends_complete_the_correlations_of_yes_no_items():
    rng = np.random.default_rng(0)
    n = 100_000
    latent = np.array([0.8, 0.8, -0.7, 0.6])
    Z = latent * rng.normal(size=(n, 1)) + np.sqrt(1 - latent**2) * rng.normal(size=(n, 4))
    X = np.greater(Z, [1.3, 1.0, -1.2, 0.0])
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    coefficients = hermite_coefficients(X, np.full(X.shape, 1 / n))
    loadings = coefficients[0] * latent
    B = bends(coefficients, loadings)
    residuals = np.triu(X.T @ X / n - np.outer(loadings, loadings), 1)
    assert np.abs(residuals).max() > 0.05
    assert np.abs(residuals - np.triu(B.T @ B, 1)).max() < 0.01
