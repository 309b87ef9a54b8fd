"""The units that a form's rows and constants imply."""

import numpy as np
import pytest
from scipy import sparse

import structgraph as sg
from structgraph.canonical.atoms import Box
from structgraph.canonical.cones import SecondOrderCones
from structgraph.canonical.form import Part, Tail
from structgraph.canonical.maps import Rows
from structgraph.canonical.scaling import size_of_constants, with_tail

SPACE = sg.Laplacian().space((0, 1, 2), None)


def rows(matrix):
    return Rows("rows", sparse.csr_array(np.array(matrix, dtype=float)))


@pytest.mark.parametrize("floor", [1e-6, 1e6])
def test_a_floor_sets_the_size_of_the_entries_and_a_cap_does_not(floor):
    above = Part(Box(floor, np.inf), rows([[4, 0, 0]]))
    below = Part(Box(-np.inf, 1e9), rows([[0, 1, 0]]))
    assert size_of_constants([above, below], SPACE) == pytest.approx(floor / 4)


def test_an_auxiliary_variable_is_as_large_as_the_rest_of_its_row_or_else_of_its_cone():
    """The cone is ``|(x_0, x_1 - s)| <= 2 t``."""
    tail = Tail({name: sparse.eye_array(1, format="csr") for name in "st"})
    matrix = [[0, 0, 0, 0, 2], [1, 0, 0, 0, 0], [0, 1, 0, -1, 0]]
    cone = Part(SecondOrderCones(np.array([3])), rows(matrix))
    units = with_tail([cone], SPACE, tail, np.array([100.0, 3.0, 1.0]))
    np.testing.assert_allclose(units, [100, 3, 1, 3, 50])
