"""Smooth graphs on points as users hold them."""

import numpy as np
import pytest

import structgraph as sg

RNG = np.random.default_rng(0)
X = RNG.normal(size=(10, 300))


def smooth(X, ridge=0.5):
    objective = sg.Smoothness(X) + sg.LogDegree(1.0) + sg.SquaredFrobenius(ridge)
    return sg.Problem(sg.Laplacian(), objective).solve()


def test_a_common_offset_changes_nothing():
    far = smooth(X + 1e7 * RNG.normal(size=(10, 1)))
    np.testing.assert_allclose(far.matrix, smooth(X).matrix, atol=1e-6)
    assert far.gap < 1e-4


@pytest.mark.parametrize("points", [np.indices((5, 5)), np.indices((2, 2, 2, 2))])
def test_a_grids_points_may_have_equal_coordinates(points):
    points = points.reshape(len(points), -1)
    fit = smooth(points, 1e-3)
    distances = np.abs(points[:, :, None] - points[:, None, :]).sum(axis=0)
    assert (distances[fit.adjacency.nonzero()] == 1).all()
    assert fit.gap < 1e-4


POINTS = {
    "large units": 1e3 * X,
    "an outlier": X + 1e6 * (np.arange(300) == 0),
    "heavy tails": RNG.standard_cauchy(size=(5, 300)),
}


@pytest.mark.parametrize("name", POINTS)
def test_a_ridge_that_is_weak_beside_some_distances_is_solved_and_proved(name):
    fit = smooth(POINTS[name], 1e-3)
    assert fit.status == "optimal"
    assert fit.n_iter < 50
    assert fit.gap < 1e-3


@pytest.mark.parametrize("offset", [1e7, 1e9])
def test_the_distance_between_far_groups_changes_nothing(offset):
    is_moved = np.arange(60) < 20
    near, far = (smooth(X[:2, :60] + each * is_moved) for each in (1e2, offset))
    assert far.objective == pytest.approx(near.objective, abs=1e-4)
    np.testing.assert_allclose(far.matrix, near.matrix, atol=1e-4)
    assert far.gap < 1e-4


def test_far_outliers_leave_the_rest_solved():
    assert smooth(X[:2] * np.where(np.arange(300) < 3, 1e8, 1e2)).gap < 1e-3


def test_many_copies_of_a_point_are_solved_under_a_weak_ridge():
    fit = smooth(100 * X[:, np.maximum(np.arange(300), 100)], 1e-3)
    assert fit.status == "optimal" and fit.gap < 1e-3


@pytest.mark.parametrize("p", [6, 200])
def test_self_loops_change_nothing_on_far_groups(p):
    objective = sg.Smoothness(X[:, :p] + 1e4 * (np.arange(p) < p // 2)) + sg.LogDegree(1.0)
    fit = sg.Problem(sg.GeneralizedLaplacian(), objective).solve()
    plain = sg.Problem(sg.Laplacian(), objective).solve()
    assert fit.status == "optimal"
    assert fit.objective == pytest.approx(plain.objective, abs=1e-4 * p)
