"""Conjugate gradients on a face, against direct solves."""

import numpy as np
import pytest

from structgraph.linalg.conjugate_gradients import Face, Goal, conjugate_gradients

ROOT = np.random.default_rng(0).normal(size=(30, 8))
H = ROOT.T @ ROOT
FREE = np.array([0, 2, 3, 5, 7])
BLOCK = H[np.ix_(FREE, FREE)]
GRADIENT = np.arange(1.0, 6.0)


def solve(goal, precondition=np.copy):
    """The step, the residual that is left, and the number of products with the Hessian."""
    calls = []
    residual = GRADIENT.copy()
    face = Face(8, FREE, precondition)
    step = conjugate_gradients(lambda v: calls.append(v) or H @ v, face, residual, goal)
    return step, residual, len(calls)


def test_it_reaches_the_minimum_of_the_face():
    step, residual, products = solve(Goal(50, squares=1e-18))
    np.testing.assert_allclose(step.move[FREE], -np.linalg.solve(BLOCK, GRADIENT))
    assert not np.delete(step.move, FREE).any()
    np.testing.assert_allclose(step.change, H @ step.move)
    np.testing.assert_allclose(residual, 0, atol=1e-9)
    assert products == len(FREE)


def test_an_exact_preconditioner_needs_one_product():
    assert solve(Goal(50, reduction=1e-8), np.linalg.inv(BLOCK).dot)[2] == 1


@pytest.mark.parametrize(
    "goal", [Goal(50, squares=0.55), Goal(50, energy=0.55), Goal(50, reduction=0.1)]
)
def test_it_stops_at_the_first_step_that_meets_the_goal(goal):
    _, residual, products = solve(goal)
    _, earlier, _ = solve(Goal(products - 1))
    assert residual @ residual <= 0.55 < earlier @ earlier


@pytest.mark.parametrize(("room", "expected"), [(np.array([3.0, 1.0]), -1.0), (None, 0.0)])
def test_negative_curvature_leads_to_the_first_bound_if_there_is_one(room, expected):
    face = Face(2, np.arange(2), np.copy, room)
    step = conjugate_gradients(np.negative, face, np.ones(2), Goal(10))
    assert step.move == pytest.approx([expected, expected])


def test_a_preconditioner_can_hold_a_linear_constraint():
    def keep_the_sum(residual):
        residual -= residual.mean()
        return residual.copy()

    step, _, _ = solve(Goal(50, reduction=1e-9), keep_the_sum)
    assert step.move.sum() == pytest.approx(0, abs=1e-12)
    assert np.ptp(GRADIENT + step.change[FREE]) < 1e-8
