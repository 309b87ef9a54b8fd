"""Every gradient and Hessian product of the engines, against finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

import structgraph as sg
from examples.combinations import declare
from structgraph.canonical.atoms import ConcaveRemainder, LogDet
from structgraph.canonical.canonicalize import canonicalize
from structgraph.canonical.form import Part
from structgraph.canonical.maps import MATRIX
from structgraph.fast.gfa.lagrangian import Lagrangian
from structgraph.fast.laplacian import hubs, interior
from structgraph.fast.laplacian.augmented import Affine, AugmentedTerm
from structgraph.fast.laplacian.objective import Derivatives, SmoothObjective
from tests import oracle


def laplacian_form(p, variable, *terms, loss=sg.Gaussian.from_samples):
    return canonicalize(declare(variable, loss(oracle.clustered_samples(p)), terms)._model)


def shifted(form):
    F = np.random.default_rng(0).normal(size=(form.space.edges.width, 2))
    return form.without(LogDet).plus([Part(LogDet(F), MATRIX)])


SMOOTH = sg.SquaredFrobenius(0.2), sg.LogDegree(0.3)
FORMS = {
    "passes over rows": lambda: laplacian_form(9, sg.Laplacian(), *SMOOTH),
    "matrix products": lambda: laplacian_form(40, sg.Laplacian()),
    "several panels": lambda: laplacian_form(540, sg.Laplacian(), sg.Support(sg.lattice(20, 27))),
    "components": lambda: laplacian_form(
        8, sg.Laplacian(), sg.Support(np.kron(np.eye(2), np.ones((4, 4))))
    ),
    "shift": lambda: shifted(laplacian_form(9, sg.Laplacian())),
    "bipartite": lambda: laplacian_form(11, sg.Bipartite([0, 3, 7]), *SMOOTH),
    "bipartite shift": lambda: shifted(laplacian_form(11, sg.Bipartite([0, 3, 7]))),
    "nearest": lambda: laplacian_form(9, sg.Laplacian(), loss=lambda X: sg.Nearest(-X.T @ X)),
}


class Evaluated:
    """A Laplacian's objective as plain functions of all the weights."""

    def __init__(self, form, augmented=None):
        self.f, self.edges = SmoothObjective(form, augmented), form.space.edges
        self.every, rng = np.arange(len(self.edges)), np.random.default_rng(0)
        self.w, self.direction = (
            rng.uniform(0.2, 1, len(self.edges)),
            rng.normal(size=len(self.edges)),
        )

    def value(self, w):
        return self.f.at(self.every, self.edges, w).value

    def derivatives(self, w):
        self.f.update_slopes(self.every, w)
        return Derivatives(self.f, self.f.at(self.every, self.edges, w))

    def gradient(self, w):
        return self.derivatives(w).gradient(self.every, self.edges, w, np.zeros(self.edges.n_nodes))

    def check(self, hessian):
        w, direction = self.w, self.direction
        assert self.gradient(w) @ direction == pytest.approx(
            oracle.derivative(self.value, w, direction), 1e-5
        )
        expected = oracle.derivative(self.gradient, w, direction)
        np.testing.assert_allclose(hessian(direction), expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("name", FORMS)
def test_a_laplacians_objective(name):
    f = Evaluated(FORMS[name]())
    f.check(f.derivatives(f.w).hessian(f.every, f.edges))


def test_the_augmented_lagrangian_and_the_concave_remainders():
    form, rng = FORMS["passes over rows"](), np.random.default_rng(1)
    rows = Affine(sparse.csr_array(rng.normal(size=(6, 36))), np.full(6, -1.0), np.full(6, 1.0))
    term = AugmentedTerm(rows, rng.normal(size=6), np.full(6, 2.0))
    remainder = ConcaveRemainder(sg.LogPenalty(0.002), np.full(36, 0.002), np.full(36, 0.1))
    f = Evaluated(replace(form, remainders=(remainder,)), term)
    derivatives = f.derivatives(f.w)
    both = derivatives.hessian(f.every, f.edges), derivatives.metric(f.every, f.edges)
    both = f.f.concave.add_to(*both, f.every, f.w, 0.0)[:2]
    f.check(term.add_to(*both, f.every, f.w)[0])


def test_the_interior_point_methods_hessian():
    form = laplacian_form(9, sg.Laplacian(), sg.LogDegree(0.3), sg.Degree(1.0))
    f = Evaluated(form)
    factor = f.f.at(f.every, f.edges, f.w).factor.factor
    path = interior._CentralPath(form, 1e-6)
    f.check(path._exact_block(factor, f.every, f.derivatives(f.w).curvature).dot)


def test_the_gradient_of_the_shares_of_a_bipartite_graph():
    rng = np.random.default_rng(0)
    U, cost, direction = rng.dirichlet(np.ones(3), 7).T.copy(), *rng.normal(size=(2, 3, 7))
    degrees, gradient = rng.uniform(1, 2, 7), np.zeros((3, 7))
    direction -= direction.mean(axis=0)  # the shares stay on their simplices
    expected = oracle.derivative(
        lambda U: hubs._evaluate(U, cost, degrees, gradient)[0], U, direction
    )
    hubs._evaluate(U, cost, degrees, gradient)
    assert np.vdot(gradient, direction) == pytest.approx(expected)


@pytest.mark.parametrize(
    "terms",
    [
        [],
        [sg.OffDiagonalBudget(3)],
        [sg.L1(0.1), sg.SquaredFrobenius(0.2), sg.Attractive()],
        [sg.OffDiagonalBudget(3), sg.SquaredFrobenius(0.2), sg.Support(sg.lattice(2, 4))],
    ],
)
@pytest.mark.parametrize("proximal", [0.0, 0.5])
def test_the_gradient_of_gfas_lagrangian(terms, proximal):
    S, rng = oracle.covariance(oracle.clustered_samples(8)), np.random.default_rng(0)
    form = canonicalize(declare(sg.FactorPrecision(2), sg.Gaussian(S), terms)._model)
    Y, (x, direction, centre) = np.triu(rng.normal(size=(8, 8)), 1), 0.5 * rng.normal(size=(3, 40))
    f = Lagrangian(form, S, x.reshape(8, 5)[:, 1:], 0.1 * (Y + Y.T), 2.0)
    f.proximal, f.centre = proximal, centre
    assert f(x)[1] @ direction == pytest.approx(oracle.derivative(lambda x: f(x)[0], x, direction))
