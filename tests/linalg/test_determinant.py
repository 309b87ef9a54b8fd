"""The generalised determinant of a Laplacian, against its eigenvalues and a closed form."""

import numpy as np
import pytest
from scipy.linalg import block_diag

import structgraph as sg
from structgraph.linalg.determinant import LaplacianFactor, SparseLaplacianFactor
from structgraph.linalg.edges import Edges
from tests import oracle


@pytest.mark.parametrize("shapes", [[(4, 5)], [(4, 5), (2, 3), (1, 1)]], ids=["one", "three"])
@pytest.mark.parametrize("scale", [1e-3, 1.0, 1e3])
def test_both_factors_give_the_product_of_the_positive_eigenvalues(shapes, scale):
    grids = [sg.lattice(*shape) if shape != (1, 1) else np.zeros((1, 1)) for shape in shapes]
    edges = Edges.of_matrix(block_diag(*grids))
    weights = scale * np.random.default_rng(0).uniform(0.5, 2, len(edges))
    expected = oracle.log_gdet(edges.laplacian(weights), nullity=len(shapes))
    assert SparseLaplacianFactor(edges, edges, weights).log_gdet == pytest.approx(expected)
    assert LaplacianFactor(edges, weights, edges.components).log_gdet == pytest.approx(expected)


def test_the_objective_on_a_long_path():
    """A tree's gdet is p times the product of its weights, and the best weight is 1 / cost."""
    p = 1200
    X = np.random.default_rng(0).normal(size=(40, p))
    X -= X.mean(axis=0)
    costs = np.mean(np.diff(X, axis=1) ** 2, axis=0)
    problem = sg.Problem(sg.Laplacian(), sg.Gaussian.from_samples(X), [sg.Support(sg.lattice(p))])
    assert Edges.of_matrix(sg.lattice(p)).is_sparse
    expected = p - 1 + np.log(costs).sum() - np.log(p)
    assert problem.solve().objective == pytest.approx(expected, abs=1e-6)
