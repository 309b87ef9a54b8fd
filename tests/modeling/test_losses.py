"""Several losses add, and a user's loss can do whatever a built-in one does."""

import cvxpy as cp
import numpy as np
import pytest

import structgraph as sg
from tests import oracle

P = 6
X = oracle.clustered_samples(P, 80)
Y = oracle.clustered_samples(P, 40)[:, ::-1]
S = oracle.covariance(X)


class OwnGaussian(sg.Loss):
    is_likelihood = True
    nodes = P

    def cvx(self, A):
        return cp.trace(S @ A)


class OwnStudent(sg.Loss):
    """It is not convex. A Laplacian's null space is left out of its constant."""

    is_likelihood = True
    nodes = P

    def __init__(self, nullity):
        self.factor = (P - nullity + 5) / len(X)

    def value(self, A):
        return self.factor * np.log1p(np.einsum("ti,ij,tj->t", X, A, X) / 5).sum()

    def surrogate(self, at):
        weights = self.factor / (5 + np.einsum("ti,ij,tj->t", X, at, X))
        return sg.Gaussian((X.T * weights) @ X)


SETTINGS = [
    (sg.Precision(), [], 0),
    (sg.Laplacian(), [], 1),
    (sg.Laplacian(), [sg.Tree()], 1),
    (sg.Laplacian(), [sg.Components(2), sg.Degree(1.0)], 2),
    (sg.LatentPrecision(0.2), [], 0),
]


@pytest.mark.parametrize(("variable", "constraints", "nullity"), SETTINGS, ids=repr)
@pytest.mark.parametrize("is_student", [False, True])
@pytest.mark.parametrize("backend", ["fast", "reference"])
def test_a_users_loss_gives_the_built_in_ones_answer(
    variable, constraints, nullity, is_student, backend
):
    built_in = sg.StudentT(X, 5.0) if is_student else sg.Gaussian(S)
    own = OwnStudent(nullity) if is_student else OwnGaussian()
    expected = sg.Problem(variable, built_in + sg.L1(0.05), constraints).solve()
    fit = sg.Problem(variable, own + sg.L1(0.05), constraints).solve(backend)
    np.testing.assert_allclose(fit.matrix, expected.matrix, atol=1e-3)
    assert fit.objective == pytest.approx(expected.objective, abs=1e-5)
    assert fit.step_gap < 1e-4


@pytest.mark.parametrize("variable", [sg.Precision(), sg.Laplacian()], ids=repr)
def test_two_likelihoods_are_one_of_the_pooled_data(variable):
    other = oracle.covariance(Y)
    fit = sg.Problem(variable, sg.Gaussian(S) + 3 * sg.Gaussian(other) + sg.L1(0.2)).solve()
    pooled = sg.Problem(variable, sg.Gaussian((S + 3 * other) / 4) + sg.L1(0.05)).solve()
    np.testing.assert_allclose(fit.matrix, pooled.matrix, atol=1e-5)
    assert fit.objective == pytest.approx(4 * pooled.objective) and fit.gap < 1e-5 * P


def test_a_likelihood_and_a_smoothness_add():
    problem = sg.Problem(sg.Laplacian(), sg.Gaussian(S) + 0.1 * sg.Smoothness(Y))
    expected = sg.Problem(sg.Laplacian(), sg.Gaussian(S + 0.1 * Y.T @ Y / len(Y))).solve()
    for backend in "fast", "reference":
        np.testing.assert_allclose(problem.solve(backend).matrix, expected.matrix, atol=1e-4)


def test_a_cvxpy_expression_may_come_first():
    G = sg.Precision(nodes=P)
    plain = sg.Problem(G, cp.trace(S @ G.matrix) - cp.log_det(G.matrix) + sg.L1(0.1)).solve()
    expected = sg.Problem(G, sg.Gaussian(S) + sg.L1(0.1)).solve()
    np.testing.assert_allclose(plain.matrix, expected.matrix, atol=1e-4)
    assert plain.gap < 1e-4
