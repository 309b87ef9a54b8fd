"""Latent and fused gradients: in any units of the nodes, and in few products."""

import numpy as np
import pytest

import structgraph as sg
from structgraph.derivatives import adjoint, linearisation
from structgraph.fast.lagrangian.model import Model
from tests.derivatives.bank import Squares

P = 30
RETURNS = sg.datasets.sector_returns(P, 3, 600)[0].to_numpy()
PERIODS = [np.corrcoef(part.T) for part in np.split(RETURNS, 3)]
DA = np.random.default_rng(0).normal(size=(P, P))


def latent(scale=None):
    scale = np.ones(P) if scale is None else scale
    units = np.outer(scale, scale)
    objective = 3 * sg.Gaussian(PERIODS[0] * units) + sg.L1(0.3 * units * (1 - np.eye(P)))
    return sg.Problem(sg.LatentPrecision(2 * np.diag(scale**2)), objective)


def with_own_loss():
    return sg.Problem(sg.LatentPrecision(0.5), sg.Gaussian(PERIODS[0]) + Squares() + sg.L1(0.1))


def test_a_latent_precisions_nodes_may_have_any_units():
    scale = np.logspace(-3, 3, P)
    units = np.outer(scale, scale)
    found = latent(scale).solve().vjp(DA * units)["S"] * units
    assert found == pytest.approx(latent().solve().vjp(DA)["S"], abs=1e-3)


@pytest.fixture
def products(monkeypatch):
    products = []
    hessian = Model.hessian
    monkeypatch.setattr(Model, "hessian", lambda *given: products.append(1) or hessian(*given))
    return products


def test_the_factors_preconditioner_halves_the_products(products, monkeypatch):
    fit = with_own_loss().solve()
    products.clear()
    found = fit.vjp(DA)["beta"]
    with_it = len(products)
    monkeypatch.setattr(adjoint, "around_factors", lambda point, free, inner: inner)
    assert found == pytest.approx(fit.vjp(DA)["beta"], rel=1e-4, abs=1e-4)
    assert 2 * with_it < len(products) - with_it


@pytest.mark.parametrize("coupling", [sg.Fused, sg.Group])
def test_a_coupling_takes_no_multipliers_and_few_products(coupling, products):
    problems = [sg.Problem(sg.Precision(), sg.Gaussian(S) + sg.L1(0.1)) for S in PERIODS]
    fit = sg.Joint(problems, coupling(0.05)).solve()
    products.clear()
    assert fit.vjp([DA, None, DA])._solved.at.is_definite
    assert 0 < len(products) < 150


def test_minimising_the_factors_out_changes_no_gradient(monkeypatch):
    fit = latent().solve()
    found = fit.vjp(DA)
    assert found._solved.at.hidden and not found._solved.at.envelopes
    monkeypatch.setattr(linearisation, "spare_cones", lambda *_: {})
    expected = fit.vjp(DA)
    for name in "S", "alpha", "beta":
        assert found[name] == pytest.approx(expected[name], rel=1e-4, abs=1e-4)


def test_many_factors_take_few_products(products):
    S = sg.datasets.sector_returns(100, 5, 200)[0].corr()
    fit = sg.Problem(sg.LatentPrecision(0.5), sg.Gaussian(S) + sg.L1(0.05)).solve()
    fit.vjp(S)
    assert 0 < len(products) < 100
