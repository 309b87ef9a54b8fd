import cvxpy as cp
import numpy as np
import pytest

import structgraph as sg


def nearest(point, constraints):
    x = cp.Variable(point.shape, symmetric=point.ndim == 2)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - point)), constraints(x))
    problem.solve(cp.SCS, eps=1e-10)
    return x.value


def off_diagonal_sum(x):
    return cp.sum(cp.abs(x - cp.diag(cp.diag(x))))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("radius", [0.0, 2.0, 1e3])
def test_against_cvxpy(seed, radius):
    A = np.random.default_rng(seed).normal(size=(6, 6))
    A += A.T
    ball = lambda A: sg.project_off_diagonal_l1(A, radius)  # noqa: E731
    for found, point, constraints in [
        (sg.project_psd(A), A, lambda x: [x >> 0]),
        (ball(A), A, lambda x: [off_diagonal_sum(x) <= radius]),
        (sg.project_simplex(A[0], radius), A[0], lambda x: [x >= 0, cp.sum(x) == radius]),
        (
            sg.dykstra(A, [sg.project_psd, ball]),
            A,
            lambda x: [x >> 0, off_diagonal_sum(x) <= radius],
        ),
    ]:
        np.testing.assert_allclose(found, nearest(point, constraints), atol=1e-5)


def test_dykstra_goes_on_while_its_iterate_stands_still():
    def half_plane(x):
        return x + max(10 - x.sum(), 0) / 2

    found = sg.dykstra([-49.0, 50.0], [half_plane, lambda x: np.clip(x, [3, 0], [10, 4])])
    assert found == pytest.approx([6, 4], abs=1e-6)


def test_dykstra_starts_warm_from_its_corrections():
    A, calls = np.random.default_rng(0).normal(size=(6, 6)), []
    sets = [
        lambda A: calls.append(1) or sg.project_psd(A),
        lambda A: sg.project_off_diagonal_l1(A, 1),
    ]
    corrections = [np.zeros((6, 6)), np.zeros((6, 6))]
    cold = sg.dykstra(A + A.T, sets, corrections=corrections)
    rounds = len(calls)
    warm = sg.dykstra(A + A.T, sets, corrections=corrections)
    assert len(calls) == rounds + 1 > 10
    np.testing.assert_allclose(warm, cold, atol=1e-7)


def test_dykstra_warns_when_the_sets_do_not_meet():
    with pytest.warns(sg.ConvergenceWarning, match="intersect"):
        sg.dykstra([0.0], [lambda x: np.maximum(x, 1), lambda x: np.minimum(x, 0)], max_iter=50)


def test_zeros_stay_exact_when_the_l1_ball_is_missed_by_rounding():
    for seed in range(200):
        A = np.triu(np.random.default_rng(seed).normal(size=(30, 30)), 20)
        radius = np.nextafter(np.abs(A).sum(), 0)
        assert not sg.project_off_diagonal_l1(A, radius)[A == 0].any()
