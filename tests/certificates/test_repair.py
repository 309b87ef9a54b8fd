"""Minorants and their repairs, on programs that are small enough to solve by hand."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

import structgraph as sg
from structgraph.canonical.atoms import Box
from structgraph.canonical.form import Part
from structgraph.canonical.maps import Rows
from structgraph.certificates.minorants import Minorants, Supported
from structgraph.certificates.repair import absorbed, projected, shrunk

SPACE = sg.Laplacian().space((0, 1, 2), None)
COST = np.array([1.0, 2.0, 3.0])


def above(matrix, floors, slopes):
    """Minorants for the least ``COST @ x`` with ``matrix @ x >= floors``."""
    rows = Rows("rows", sparse.csr_array(np.array(matrix)))
    part = Part(Box(np.array(floors), np.inf), rows)
    return Minorants(SPACE, np.ones(3), np.ones(3), 1.0, COST, (part,), (np.array(slopes),), ())


def test_slopes_that_do_not_cancel_the_cost_prove_nothing():
    assert above(np.eye(3), np.ones(3), -COST).level() == pytest.approx(6)
    assert above(np.eye(3), np.ones(3), -COST * (1 + 1e-9)).level() == -np.inf


def test_a_bound_allows_for_rounding_downwards():
    assert 6 - 1e-8 < above(np.eye(3), np.ones(3), -COST).level() < 6


def test_multiples_of_single_entries_absorb_the_cost_at_once():
    matrix = [[2.0, 0, 0], [0, 0.5, 0], [0, 0, 4.0], [0, 0, 0.1]]
    repaired = absorbed(above(matrix, [2.0, 1.0, 12.0, 0.3], np.full(4, -0.2)))
    assert repaired.level() == pytest.approx(COST @ [1, 2, 3])


def test_rows_that_mix_entries_are_projected_onto_the_dual_solution():
    matrix = np.array([[1.0, 1, 0], [0, 2, 2], [0.5, 0, 3]])
    floors = np.array([2.0, 5.0, 3.0])
    repaired = projected(above(matrix, floors, -np.ones(3)))
    assert repaired.level() == pytest.approx(COST @ np.linalg.solve(matrix, floors))


def test_slopes_that_overshoot_are_shrunk_until_the_signs_take_up_the_rest():
    """With ``sum(x) >= 2`` and ``x >= 0``, all goes to the cheapest entry."""
    total = above([[1.0, 1, 1]], [2.0], [-5.0])
    signs = above(np.eye(3), np.zeros(3), np.zeros(3))
    both = replace(total, parts=total.parts + signs.parts, slopes=total.slopes + signs.slopes)
    assert shrunk(both).level() == pytest.approx(2 * COST.min())


def test_no_repair_bounds_a_program_that_falls_without_limit():
    assert projected(above([[1.0, 1, 1]], [2.0], [-1.0])) is None


@pytest.mark.parametrize(
    ("is_cone", "slope", "expected"),
    [
        (False, [3.0, -4.0], 5.0),
        (False, [6.0, -8.0], np.inf),
        (True, [6.0, -8.0], 10.0),
        (True, [0.0, 0.0], 0.0),
        (True, [-3.0, 4.0], np.inf),
        (True, [3.0, -4.000001], np.inf),
    ],
)
def test_one_prox_proves_only_its_own_slope_or_for_a_set_its_ray(is_cone, slope, expected):
    atom = Supported(np.array([3.0, -4.0]), 5.0, is_cone)
    assert atom.conjugate(np.array(slope)) == pytest.approx(expected)
