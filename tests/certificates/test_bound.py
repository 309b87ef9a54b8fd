"""What a bound allows for, and how much of the cost an answer's duals leave."""

import numpy as np
import pytest

import structgraph as sg
from structgraph._util.floats import EPS
from structgraph.certificates.bound import rounding_of
from structgraph.certificates.status import imbalance
from structgraph.modeling.point import Point
from structgraph.modeling.solution import Solution
from tests import oracle

S = oracle.covariance(oracle.clustered_samples(5))


def point_of(problem, matrix):
    model = problem._in_full().model
    return Point(model, model.space.vector(matrix))


@pytest.mark.parametrize("size", [1.0, 1e8])
def test_the_allowance_for_rounding_grows_with_the_numbers_that_are_added(size):
    point = point_of(sg.Problem(sg.Precision(), sg.Gaussian(S)), size * np.eye(5))
    assert 10 * EPS < rounding_of(point) / (size * S.trace()) < 1000 * EPS


@pytest.mark.parametrize("stretch", [1.0, 0.5, 1.5])
def test_the_imbalance_is_the_share_of_the_slopes_that_is_left(stretch):
    """On two nodes, the slopes at the one weight w are its cost and -1 / w."""
    problem = sg.Problem(sg.Laplacian(), sg.Gaussian(np.eye(2)))
    weight = stretch / 2
    point = point_of(problem, weight * np.array([[1.0, -1], [-1, 1]]))
    left = abs(2 - 1 / weight)
    expected = max(left / (2 + 1 / weight), left * weight / point.scale)
    assert imbalance(point, Solution(point.x)) == pytest.approx(expected, abs=1e-12)
