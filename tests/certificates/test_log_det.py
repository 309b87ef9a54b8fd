"""The heights of a log-det above its minorants, against the eigenvalues that define them."""

import numpy as np
import pytest

import structgraph as sg
from structgraph.certificates.log_det import height_if_shrunk, height_if_tilted
from structgraph.linalg import storage
from structgraph.linalg.edges import Edges
from tests import oracle

P = 6
VARIABLES = pytest.mark.parametrize("variable", [sg.Laplacian, sg.Precision])


def tilted(variable, size, on_diagonal=1.0):
    """A space, a point, a tilt, and its height. The nodes differ in scale."""
    rng = np.random.default_rng(0)
    space = variable().space(tuple(range(P)), None)
    scales = np.geomspace(0.5, 4.0, P)
    W = np.triu(rng.uniform(0.2, 1.0, (P, P)), 1) * np.outer(scales, scales)
    A = np.diag((W + W.T).sum(axis=1)) - W - W.T
    E = np.triu(rng.normal(size=(P, P)), 1)
    E = E + E.T
    if variable is sg.Precision:
        A += np.diag(scales**2)
        E += on_diagonal * np.diag(rng.normal(size=P))
    E *= size / np.sqrt(np.outer(A.diagonal(), A.diagonal()))
    eigenvalues = np.linalg.eigvals(E @ A).real
    height = np.inf if eigenvalues.min() <= -1 else np.sum(eigenvalues - np.log1p(eigenvalues))
    return space, space.vector(A), space.matrix_cost(E), height


@VARIABLES
@pytest.mark.parametrize("size", [1e-3, 0.1, 10.0])
def test_the_height_of_a_tilt_is_exact(variable, size):
    space, x, tilt, height = tilted(variable, size)
    assert height_if_tilted(space, x, tilt) == pytest.approx(height)


@VARIABLES
@pytest.mark.parametrize("on_diagonal", [0.0, 1.0, 10.0])
def test_the_cheap_height_of_a_small_tilt_is_not_too_low(variable, on_diagonal):
    space, x, tilt, height = tilted(variable, 1e-6, on_diagonal)
    assert height <= height_if_tilted(space, x, tilt) <= 6 * height


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(Edges, "is_sparse", True)
    monkeypatch.setattr(storage, "is_large", lambda n_nodes: True)


@VARIABLES
@pytest.mark.parametrize("size", [1e-3, 0.03, 10.0])
@pytest.mark.usefixtures("as_if_large")
def test_the_height_on_a_large_sparse_graph_is_not_too_low(variable, size):
    space, x, tilt, height = tilted(variable, size)
    assert height <= height_if_tilted(space, x, tilt) <= 8 * height


@pytest.mark.parametrize("coupling", [0.0, 0.6])
@pytest.mark.usefixtures("as_if_large")
def test_the_cheap_height_is_attained_by_a_tilt_against_the_top_eigenvector(coupling):
    space = sg.Precision().space((0, 1), None)
    scales = np.outer([0.2, 3.0], [0.2, 3.0])
    A = np.array([[1, coupling], [coupling, 1]]) * scales
    E = np.full((2, 2), -0.2) / scales
    eigenvalue = -0.4 * (1 + coupling)
    found = height_if_tilted(space, space.vector(A), space.matrix_cost(E))
    assert found == pytest.approx(eigenvalue - np.log1p(eigenvalue))


@pytest.mark.parametrize(("variable", "nullity"), [(sg.Laplacian, 1), (sg.Precision, 0)])
def test_a_shrunk_minorant_touches_at_the_stretched_point(variable, nullity):
    space, x, _, _ = tilted(variable, 0.0)
    t = 0.7
    A = space.matrix(x)
    touching = A / t
    slope = -t * np.linalg.pinv(A, rcond=1e-10)
    minorant = -oracle.log_gdet(touching, nullity) + np.sum(slope * (A - touching))
    assert height_if_shrunk(space, t) == pytest.approx(-oracle.log_gdet(A, nullity) - minorant)


def test_a_sparse_graph_that_is_not_large_gets_the_exact_height(monkeypatch):
    monkeypatch.setattr(Edges, "is_sparse", True)
    space, x, tilt, height = tilted(sg.Laplacian, 0.1)
    assert height_if_tilted(space, x, tilt) == pytest.approx(height)
