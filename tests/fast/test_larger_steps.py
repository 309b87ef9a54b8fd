"""Methods that take over only at sizes where they pay, checked against their definitions."""

import numpy as np

import structgraph as sg


def correlations(p, n):
    return sg.datasets.sector_returns(p, 3, n)[0].corr()


def test_newtons_method_for_spectral_ends_at_a_fixed_point_of_the_reference():
    problem = sg.Problem(sg.Laplacian(), sg.Gaussian(correlations(36, 400)) + sg.Spectral(3, 3.0))
    sg.verify(lambda problem: problem.solve(), problem).check()


def test_scad_within_the_sweeps_ends_at_a_stationary_point():
    S, alpha = correlations(120, 400).to_numpy(), 0.15
    theta = sg.Problem(sg.Precision(), sg.Gaussian(S) + sg.SCAD(alpha, 3.7)).solve().precision
    slopes = np.clip((3.7 * alpha - np.abs(theta)) / 2.7, 0, alpha) * (1 - np.eye(120))
    gradient = S - np.linalg.inv(theta)
    assert np.abs(gradient + slopes * np.sign(theta))[theta != 0].max() < 1e-5
    assert np.abs(gradient[theta == 0]).max() < alpha + 1e-5


def test_gfa_converges_with_fewer_samples_than_nodes():
    loss = sg.Gaussian(correlations(60, 30))
    fit = sg.Problem(sg.FactorPrecision(4), loss, [sg.OffDiagonalBudget(120)]).solve()
    assert fit.status == "converged"
    assert fit.step_gap < 1e-3
