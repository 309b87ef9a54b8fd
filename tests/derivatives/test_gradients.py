"""Gradients of a solution, against differences of solves."""

import pickle
from copy import deepcopy

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import structgraph as sg
from structgraph.derivatives.adjoint import Adjoint
from structgraph.derivatives.expressions import gradient_in
from structgraph.modeling.statements import constant_value, no_values
from tests.derivatives.bank import BANK, M, P, covariance, hollow, lasso, slopes, symmetric

RNG = np.random.default_rng(0)
S = covariance(RNG)
DA = RNG.normal(size=(P, P))
DS = symmetric(RNG)


def assert_agree(found):
    for name, (by_gradient, by_difference) in found.items():
        assert by_gradient == pytest.approx(by_difference, rel=1e-3, abs=1e-4), name
    assert any(abs(by_difference) > 1e-2 for _, by_difference in found.values())


def difference(solve, dA=DA, h=1e-5):
    ahead, behind = (solve(t).solve(tol=1e-11).matrix for t in (h, -h))
    return np.vdot(dA, ahead - behind) / (2 * h)


@pytest.mark.parametrize("name", BANK)
def test_every_gradient_matches_a_difference(name):
    assert_agree(slopes(name, 1))


@settings(max_examples=20)
@given(st.sampled_from(list(BANK)), st.integers(0, 10**6))
def test_gradients_match_differences_on_any_data(name, seed):
    assert_agree(slopes(name, seed, h=1e-5))


@pytest.mark.parametrize("name", ["lasso", "degrees", "conic set", "fused"])
@pytest.mark.parametrize("options", [{"backend": "reference"}, {"tol": 1e-2}], ids=str)
def test_a_rough_answer_or_the_references_has_the_same_gradients(name, options):
    assert_agree(slopes(name, 2, **options))


@pytest.mark.parametrize("kind", [sg.Precision, sg.Laplacian, sg.LatentPrecision])
@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_gradients_follow_the_units(kind, unit):
    def in_units(unit):
        G = kind(0.3 * unit, nodes=P) if kind is sg.LatentPrecision else kind(nodes=P)
        bound = cp.Parameter(value=3 / unit)
        rules = [cp.trace(G.matrix) <= bound]
        gradients = sg.Problem(G, sg.Gaussian(unit * S) + sg.L1(0.05 * unit), rules).solve().vjp(DA)
        return np.append(gradients["S"] * unit**2, gradients[bound])

    np.testing.assert_allclose(in_units(unit), in_units(1.0), atol=1e-3)


def with_a_near_copy(kind, noise):
    X = np.random.default_rng(0).normal(size=(50, P))
    X[:, 1] = X[:, 0] + noise * X[:, 1]
    return sg.Problem(kind(), sg.Gaussian.from_samples(X)).solve()


def test_a_precision_that_rounding_hides_is_refused():
    with pytest.raises(sg.UnsupportedError, match="closely enough"):
        with_a_near_copy(sg.Precision, 1e-4).vjp(DA)


@pytest.mark.parametrize("kind", [sg.Precision, sg.Laplacian])
@pytest.mark.parametrize("noise", [1e-1, 4e-2, 1e-2])
def test_columns_that_are_nearly_copies(kind, noise):
    fit = with_a_near_copy(kind, noise)
    space, x = fit._space, fit._solution.x
    B = space.operator("matrix").toarray()[:, x != 0]
    root = np.linalg.pinv(np.linalg.cholesky(fit.matrix + space.null_space(np.ones(P))))
    inverse = np.linalg.pinv(np.kron(root, root) @ B)
    expected = -B @ inverse @ inverse.T @ B.T @ DA.ravel()
    error = np.linalg.norm(fit.vjp(DA)["S"].ravel() - expected)
    assert error <= 1e-4 * np.linalg.norm(expected)


def test_a_budgets_zeros_are_held(monkeypatch):
    systems = []
    solve = Adjoint.solve
    monkeypatch.setattr(Adjoint, "solve", lambda self, *a: systems.append(self) or solve(self, *a))
    fit = lasso(S, 0.0, rules=[sg.OffDiagonalBudget(0.3)]).solve()
    fit.vjp(DA)
    assert len(fit.edges()) < P
    assert {len(system.free) for system in systems} == {len(fit.edges()) + P}


def test_a_sparse_support_takes_a_sparse_slope():
    side = 30
    rng = np.random.default_rng(0)
    X, dX = rng.normal(size=(2, 30, side**2))
    weight = cp.Parameter(nonneg=True)

    def problem(t, s):
        G = sg.Laplacian(nodes=side**2)
        weight.value = 0.1 + s
        terms = sg.Gaussian.from_samples(X + t * dX) + weight * cp.sum_squares(G.weights)
        return sg.Problem(G, terms, [sg.Support(sg.lattice(side, side)), G.weights <= 5 * weight])

    dA = sparse.eye_array(side**2, k=1)
    fit = problem(0, 0).solve()
    assert fit._space.edges.is_sparse
    gradients = fit.vjp(dA)
    in_samples = difference(lambda t: problem(t, 0), dA.toarray())
    assert np.vdot(gradients["X"], dX) == pytest.approx(in_samples, rel=1e-3)
    in_weight = difference(lambda s: problem(0, s), dA.toarray(), 1e-6)
    assert gradients[weight] == pytest.approx(in_weight, rel=1e-3)


@pytest.mark.parametrize("kind", [sg.Precision, sg.Laplacian])
def test_a_gradient_takes_few_products_on_the_active_set(kind, monkeypatch):
    systems = []
    solve = Adjoint.solve
    monkeypatch.setattr(Adjoint, "solve", lambda self, *a: systems.append(self) or solve(self, *a))
    C = sg.datasets.sector_returns(100, 5, 400)[0].corr().to_numpy()
    fit = lasso(C, 0.1, kind).solve()
    fit.vjp(C)
    (system,) = systems
    assert len(system.free) <= len(fit.edges()) + len(C) + 1
    assert system.model.n_products < 150


@pytest.mark.parametrize(
    "function",
    [
        lambda T: cp.kron(T, np.ones((2, 2))),
        lambda T: cp.kron(np.arange(4.0).reshape(2, 2), T),
        lambda T: cp.convolve(T[0], np.arange(4.0)),
        lambda T: cp.convolve(np.arange(4.0), T[0]),
        lambda T: cp.cumsum(T, axis=1) @ T.T,
        lambda T: cp.hstack([cp.diag(T), cp.vec(cp.upper_tri(T), order="C")]),
        lambda T: T[0] + T / T[1, 1] - cp.sum(T, axis=1, keepdims=True),
        lambda T: cp.multiply(T[:, :1], T) + cp.trace(T),
        lambda T: cp.sqrt(T) + cp.log(T) + cp.maximum(T, 1.5) + cp.entr(T),
        lambda T: cp.norm(T, axis=0) + cp.log_sum_exp(T, axis=1) + cp.max(T, axis=1),
        lambda T: cp.quad_form(T[0], T @ T.T, assume_PSD=True) + cp.quad_over_lin(T, T[0, 0]),
        lambda T: cp.geo_mean(T[0]) + cp.sigma_max(T) + cp.log_det(T @ T.T),
        lambda T: cp.reshape(T[[0, 2]], (3, 2), order="C"),
    ],
)
def test_the_chain_rule_through_cvxpys_functions(function):
    rng = np.random.default_rng(0)
    T, D = rng.uniform(1, 2, (2, 3, 3))
    constant = cp.Constant(T)
    node = function(constant)
    weights = rng.normal(size=node.shape)
    ahead, behind = (constant_value(function(cp.Constant(T + t * D))) for t in (1e-6, -1e-6))
    found = np.vdot(gradient_in(constant.value, node, weights, no_values), D)
    assert found == pytest.approx(np.vdot(weights, ahead - behind) / 2e-6, rel=1e-5)


def weighted_norms(first, second):
    G = sg.Precision(nodes=P)
    penalty = first * cp.norm1(G.weights) + 0.1 * cp.norm(G.weights) + second * cp.trace(G.matrix)
    return sg.Problem(G, sg.Gaussian(S) + penalty)


def test_parameters_and_constants_of_equal_value_are_told_apart():
    first, second = cp.Parameter(nonneg=True, value=0.1), cp.Parameter(value=0.1)
    gradients = weighted_norms(first, second).solve().vjp(DA)
    in_first = difference(lambda t: weighted_norms(0.1 + t, 0.1))
    in_second = difference(lambda t: weighted_norms(0.1, 0.1 + t))
    assert [gradients[first], gradients[second]] == pytest.approx([in_first, in_second], rel=1e-4)
    assert len(gradients) == 3 and list(gradients)[1] is first
    assert "alpha" not in gradients and cp.Parameter() not in gradients
    with pytest.raises(KeyError, match="holds no alpha"):
        gradients["alpha"]


@pytest.mark.parametrize("name", ["prox, precision", "target in a kink, laplacian", "program"])
@pytest.mark.parametrize(
    "copied", [lambda fit: fit, deepcopy, lambda f: pickle.loads(pickle.dumps(f))]
)
def test_a_result_keeps_its_gradients_when_parameters_change(name, copied):
    a = cp.Parameter(nonneg=True, value=0.2)
    others = {"S": S, "T": cp.Parameter((P, P), value=S), "b": 1.0, "on_edges": np.full(M, 0.3)}
    build = BANK[name]
    names = getattr(build, "inputs", ("T", "a", "b"))
    problem = build(**{key: others.get(key, a) for key in names})
    expected = problem.solve().vjp(DA)[a]
    fit = copied(problem.solve())
    a.value = 0.4
    assert problem.solve().vjp(DA)[a] != pytest.approx(expected, rel=1e-2)
    assert fit.vjp(DA)[a] == pytest.approx(expected, rel=1e-3)


def test_one_graph_of_a_joint_has_gradients_in_all():
    fits = sg.Joint([lasso(S), lasso(covariance(RNG))], sg.Fused(0.1)).solve()
    own = fits[1].vjp(DA)["S"]
    np.testing.assert_allclose(own, fits.vjp([None, DA])["S"])
    assert np.abs(own[0]).max() > 1e-2
    with pytest.raises(sg.InputError, match="list of 2 matrices"):
        fits.vjp(DA)


def test_a_labelled_slope_is_aligned_and_left_unchanged():
    names = list("abcdef")
    fit = lasso(pd.DataFrame(S, names, names)).solve()
    frame = pd.DataFrame(DA, names, names).iloc[::-1, [2, 0, 1, 3, 4, 5]]
    before = frame.copy()
    gradient = fit.vjp(frame)["S"]
    np.testing.assert_allclose(gradient, fit.vjp(DA)["S"])
    np.testing.assert_array_equal(gradient, gradient.T)
    pd.testing.assert_frame_equal(frame, before)
    assert not fit.vjp(np.zeros((P, P)))["S"].any()


@pytest.mark.parametrize(
    ("dA", "cause"),
    [(DA[:3], "shape"), (DA[0], "dA"), (1.0, "dA"), (None, "dA"), (DA * np.nan, "NaN")],
)
def test_a_malformed_slope_is_refused(dA, cause):
    with pytest.raises(sg.InputError, match=cause):
        lasso(S).solve().vjp(dA)


def test_an_unfinished_solve_is_refused():
    with pytest.raises(sg.InputError, match="stopped early"):
        lasso(S, 0.01, sg.Laplacian).solve_quietly(max_iter=1).vjp(DA)


@pytest.mark.parametrize(
    ("problem", "name"),
    [
        (lambda: sg.Problem(sg.Precision(), sg.Gaussian(S) + sg.MCP(0.1)), "MCP"),
        (lambda: lasso(S, 0.1, sg.Laplacian, [sg.Components(2), sg.Degree(1.0)]), "Components"),
        (lambda: sg.Problem(sg.Precision(), sg.StudentT(RNG.normal(size=(30, P)), 4)), "StudentT"),
        (lambda: sg.Problem(sg.FactorPrecision(1), sg.Gaussian(np.eye(3))), "FactorPrecision"),
    ],
)
def test_a_problem_that_is_not_convex_is_refused_by_name(problem, name):
    with pytest.raises(sg.UnsupportedError, match=f"{name} is not convex"):
        problem().solve_quietly(tol=1e-2).vjp(DA)


def at_its_own_bound():
    G = sg.Precision(nodes=P)
    return sg.Problem(G, sg.Gaussian(S), [cp.trace(G.matrix) <= np.linalg.inv(S).trace()])


def with_a_flat_direction():
    G = sg.Symmetric(nodes=P)
    return sg.Problem(G, cp.sum_squares(G.weights - 1) + cp.square(cp.trace(G.matrix) - 1))


def with_a_factor(share):
    """Past a share of 1, the sparse part is the lasso's and there is no factor."""
    beta = np.linalg.eigvalsh(S - np.linalg.inv(lasso(S).solve(tol=1e-12).matrix))[-1]
    return lasso(S, 0.1, lambda: sg.LatentPrecision(share * beta))


KINKS = {
    "a factor about to enter": lambda: with_a_factor(1.0),
    "a factor that costs nothing": lambda: lasso(S, 0.0, lambda: sg.LatentPrecision(0 * S)),
    "an edge about to enter": lambda: lasso(S, np.abs(hollow(S)).max()),
    "a target on the boundary": lambda: sg.Problem(
        sg.Laplacian(), sg.Nearest(lasso(S, 0.0, sg.Laplacian).solve().matrix)
    ),
    "a bound that just touches": at_its_own_bound,
    "many solutions": with_a_flat_direction,
}


@pytest.mark.parametrize("name", KINKS)
def test_a_point_with_no_derivative_is_refused(name):
    with pytest.raises(sg.UnsupportedError, match="no derivative here"):
        KINKS[name]().solve().vjp(DA)


@pytest.mark.parametrize("share", [1 - 1e-7, 1 + 1e-7])
def test_a_point_beside_a_kink_has_that_sides_gradient(share):
    largest = np.abs(hollow(S)).max()
    found = lasso(S, share * largest).solve().vjp(DA)["alpha"]
    further = largest * (1 + 1e3 * (share - 1))
    assert found == pytest.approx(difference(lambda t: lasso(S, further + t)), rel=1e-2, abs=1e-6)


@pytest.mark.parametrize("share", [1 - 1e-6, 1 + 1e-6])
def test_a_point_beside_a_new_factor_has_that_sides_gradient(share):
    found = with_a_factor(share).solve().vjp(DA)["S"]
    further = with_a_factor(1 + 1e2 * (share - 1)).solve().vjp(DA)["S"]
    other_side = with_a_factor(1 - 1e2 * (share - 1)).solve().vjp(DA)["S"]
    assert np.linalg.norm(found - further) < 1e-2 * np.linalg.norm(found - other_side)


def about_to_part(coupling, share):
    """Past a share of 1, the graphs are tied, or else empty."""
    other = covariance(np.random.default_rng(1))
    sizes = np.abs(S - other) / 2 if coupling is sg.Fused else np.hypot(S, other)
    np.fill_diagonal(other, S.diagonal())
    problems = [sg.Problem(sg.Precision(), sg.Gaussian(C)) for C in (S, other)]
    return sg.Joint(problems, coupling(share * hollow(sizes).max()))


@pytest.mark.parametrize("coupling", [sg.Fused, sg.Group])
def test_a_couplings_kink_is_refused_and_each_side_has_its_own_gradient(coupling):
    def in_beta(share):
        return about_to_part(coupling, share).solve().vjp([DA, None])["beta"]

    with pytest.raises(sg.UnsupportedError, match="no derivative here"):
        in_beta(1.0)
    assert in_beta(1 + 1e-6) == pytest.approx(0.0, abs=1e-9)
    assert in_beta(1 - 1e-6) == pytest.approx(in_beta(1 - 1e-4), rel=1e-2)
    assert abs(in_beta(1 - 1e-6)) > 1e-2


def test_a_parameter_without_a_gradient_is_refused_and_spares_the_others():
    G = sg.Precision(nodes=P)
    first, second = cp.Parameter(value=3.0, name="first"), cp.Parameter(value=3.0)
    exponent = cp.Parameter(value=2.0, name="q")
    terms = sg.Gaussian(S) + cp.sum(cp.power(cp.abs(G.weights), exponent))
    rules = [cp.trace(G.matrix) <= first, cp.trace(G.matrix) <= second]
    gradients = sg.Problem(G, terms, rules).solve().vjp(DA)
    with pytest.raises(sg.UnsupportedError, match="no derivative in first"):
        gradients[first]
    with pytest.raises(sg.UnsupportedError, match="No gradient is known in q"):
        gradients[exponent]

    def problem(t):
        terms = sg.Gaussian(S + t * DS) + cp.sum_squares(G.weights)
        return sg.Problem(G, terms, [cp.trace(G.matrix) <= 3])

    assert np.vdot(gradients["S"], DS) == pytest.approx(difference(problem), rel=1e-3)
