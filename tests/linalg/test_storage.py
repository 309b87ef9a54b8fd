"""The choice between dense and sparse, which must never change an answer."""

import numpy as np
import pytest

import structgraph as sg
from structgraph.linalg import storage
from structgraph.linalg.edges import Edges

X = np.random.default_rng(0).normal(size=(7, 12))
GRID = Edges.of_matrix(sg.lattice(3, 4))


def test_only_a_large_graph_with_little_fill_in_is_factored_sparsely():
    scattered = np.triu(np.random.default_rng(0).random((900, 900)) < 0.015, 1)
    assert Edges.of_matrix(sg.lattice(30, 30)).is_sparse
    assert not Edges.of_mask(scattered).is_sparse
    assert not GRID.is_sparse


@pytest.mark.parametrize(("n_nodes", "n_edges"), [(100, 99), (2000, 1_000_000)])
def test_no_ordering_is_sought_for_a_small_or_a_dense_graph(n_nodes, n_edges):
    assert not storage.factors_sparsely(n_nodes, n_nodes, n_edges, pytest.fail)


def test_the_limits_on_size():
    assert storage.is_large(1001) and not storage.is_large(1000)
    assert storage.fits_densely(10_000) and not storage.fits_densely(10_001)
    assert storage.fits_densely(1_000_000, width=100)


@pytest.mark.parametrize("edges", [GRID, Edges.across(np.arange(12) < 3)])
@pytest.mark.parametrize("answer", [False, True])
@pytest.mark.parametrize(
    "question", ["forms_bipartite_block", "gathers_products", "gathers_forms", "skips_zeros"]
)
def test_either_answer_gives_the_same_products(edges, question, answer, monkeypatch):
    monkeypatch.setattr(storage, question, lambda *_: answer)
    entries = np.arange(len(edges)) % 3 - 1.0
    diagonal = np.arange(12.0)
    A = np.diag(diagonal)
    A[edges.head, edges.tail] = A[edges.tail, edges.head] = entries
    np.testing.assert_array_equal(edges.symmetric(entries, diagonal), A)
    np.testing.assert_allclose(edges.sample_products(X)[1], (X.T @ X)[edges.head, edges.tail])
    np.testing.assert_allclose(edges.quadratic_forms(entries, diagonal, X), np.diag(X @ A @ X.T))
