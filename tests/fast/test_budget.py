"""The search for a budget's price."""

import numpy as np
import pytest

import structgraph as sg
from tests import oracle

REGULAR = oracle.covariance(oracle.clustered_samples(12, 60))
SINGULAR = oracle.covariance(oracle.clustered_samples(12, 6))
INDEFINITE = 1.15 * SINGULAR - 0.15 * np.eye(12)


def budgeted(variable, S, rho, *more):
    return sg.Problem(variable, sg.Gaussian(S), [sg.OffDiagonalBudget(rho), *more])


@pytest.mark.parametrize("S", [REGULAR, SINGULAR, INDEFINITE])
@pytest.mark.parametrize("rho", [0.0, 1.0, 20.0])
@pytest.mark.parametrize("scale", [1.0, 1e-6])
def test_a_precision_spends_its_budget(S, rho, scale):
    problem = budgeted(sg.Precision(), scale * S, rho / scale)
    fit = problem.solve()
    assert "secant" in problem.explain()
    assert np.abs(oracle.off_diagonal(fit.precision)).sum() * scale == pytest.approx(rho, 1e-6)
    assert oracle.precision_gap(problem, fit.precision) < 1e-6


@pytest.mark.parametrize("variable", [sg.Laplacian(), sg.Precision()])
def test_a_budget_that_is_not_reached_changes_nothing(variable):
    free = sg.Problem(variable, sg.Gaussian(REGULAR)).solve()
    for start in None, budgeted(variable, REGULAR, 2.0).solve():
        fit = budgeted(variable, REGULAR, 1e3).solve(start=start)
        np.testing.assert_allclose(fit.matrix, free.matrix, atol=1e-4)


@pytest.mark.parametrize("variable", [sg.Laplacian(), sg.Precision()])
def test_a_start_brings_its_price(variable):
    problem = budgeted(variable, REGULAR, 4.0)
    cold = problem.solve()
    assert problem.solve(start=cold).n_iter == 1 < cold.n_iter < 12


@pytest.mark.parametrize("variable", [sg.Laplacian(), sg.Precision()])
def test_an_early_stop_is_within_the_budget(variable):
    for max_iter in 1, 2, 3:
        fit = budgeted(variable, SINGULAR, 4.0).solve_quietly(max_iter=max_iter)
        oracle.assert_valid(fit, definite=True)
        assert fit.violations["OffDiagonalBudget"] < 1e-12
