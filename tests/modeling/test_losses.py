"""Several losses add, and a user's loss can do whatever a built-in one does."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pytest

import structgraph as sg
from structgraph.fast.admm import solver as admm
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


@pytest.mark.parametrize("kind", [sg.Laplacian, sg.GeneralizedLaplacian, sg.Precision])
def test_a_log_det_in_cvxpy_of_a_matrix_plus_a_constant(kind):
    G = kind(nodes=P)
    problem = sg.Problem(G, cp.trace(S @ G.matrix) - cp.log_det(G.matrix + 1 / P))
    assert problem.solve().objective == pytest.approx(
        problem.solve("reference").objective, abs=1e-5
    )


@pytest.mark.parametrize("backend", ["fast", "reference"])
@pytest.mark.parametrize(("size", "weight"), [(1e-6, 1), (1e-4, 1), (1, 1e-8), (1, 1e8), (1e8, 1)])
@pytest.mark.parametrize("kind", [sg.Laplacian, sg.GeneralizedLaplacian, sg.Symmetric])
@pytest.mark.parametrize("distance", [cp.sum_squares, lambda E: cp.norm(E, "fro")])
def test_an_objective_in_cvxpy_alone_at_any_scale(distance, kind, size, weight, backend):
    G = kind(nodes=P)
    target = np.linalg.inv(S)
    bound = sg.OffDiagonalBudget if kind is sg.Symmetric else sg.Degree
    expected = sg.Problem(G, sg.Nearest(target), [bound(1.0)]).solve().matrix
    problem = sg.Problem(G, weight * distance(G.matrix - size * target), [bound(size)])
    np.testing.assert_allclose(problem.solve(backend).matrix / size, expected, atol=1e-4)


def test_an_engine_that_stops_far_from_the_optimum_gets_no_status(monkeypatch):
    monkeypatch.setattr("structgraph.fast.units._objective", lambda *_: 1e12)
    monkeypatch.setattr("structgraph.fast.dispatch.ENGINES", (admm.ENGINE,))
    G = sg.Laplacian(nodes=P)
    problem = sg.Problem(G, cp.sum_squares(G.matrix - np.linalg.inv(S)), [sg.Degree(1.0)])
    assert problem.solve_quietly().status == "stalled"


@pytest.mark.parametrize("variable", [sg.Precision(), sg.LatentPrecision(1e-5)], ids=repr)
def test_a_users_surrogate_is_taken_only_at_definite_matrices(variable):
    samples = 0.01 * X

    class Laplace(sg.Loss):
        is_likelihood = True
        nodes = P

        def roots(self, A):
            np.linalg.cholesky(A)
            return np.sqrt(np.einsum("ti,ij,tj->t", samples, A, samples))

        def value(self, A):
            return 6 * self.roots(A).mean()

        def surrogate(self, at):
            return sg.Gaussian(3 * (samples.T / self.roots(at)) @ samples / len(X))

    assert sg.Problem(variable, Laplace()).solve().step_gap < 1e-4


def test_the_nu_of_a_result_is_the_one_that_was_estimated():
    losses = [sg.StudentT(Y, 30.0), sg.StudentT(X * np.random.default_rng(0).normal(size=(80, 1)))]
    problems = [sg.Problem(sg.Precision(), sum(order)) for order in (losses, losses[::-1])]
    fits = [problem.solve() for problem in problems]
    assert fits[0].nu == pytest.approx(fits[1].nu) and fits[0].nu < 10
    assert problems[0].evaluate(fits[0]) == pytest.approx(fits[0].objective)
    with pytest.raises(sg.UnsupportedError, match="Only one loss"):
        sg.Problem(sg.Precision(), sg.StudentT(X) + sg.StudentT(Y))


def test_a_term_may_have_attributes_with_common_names():
    @dataclass(frozen=True)
    class Named(sg.Penalty):
        name: str
        scale: float
        view: int
        variances: tuple

        def cvx(self, w):
            return self.scale * cp.sum_squares(w)

    fit = sg.Problem(sg.Laplacian(), sg.Gaussian(S) + Named("ridge", 0.4, 0, ())).solve()
    expected = sg.Problem(sg.Laplacian(), sg.Gaussian(S) + sg.SquaredFrobenius(0.2)).solve()
    assert fit.objective == pytest.approx(expected.objective) and fit.gap < 1e-5


@pytest.mark.parametrize("seed", range(8))
def test_a_conic_form_that_relies_on_a_semidefinite_matrix_has_a_proof(seed):
    target = np.random.default_rng(seed).normal(size=(P, P))
    G = sg.Precision(nodes=P)
    objective = cp.sum_squares(G.matrix - target - target.T) + cp.normNuc(G.matrix)
    assert sg.Problem(G, objective).solve().gap < 1e-3
