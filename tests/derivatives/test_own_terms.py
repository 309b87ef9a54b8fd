"""Gradients in parameters that are hard to reach: tiny, beside large numbers, or hidden."""

from dataclasses import dataclass
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest

import structgraph as sg
from tests.derivatives.bank import M, P, covariance

RNG = np.random.default_rng(3)
S = covariance(RNG)
DA = RNG.normal(size=(P, P))
TARGET = 0.2 * RNG.normal(size=M)


@dataclass(frozen=True, eq=False)
class Towards(sg.Penalty):
    weight: cp.Expression
    target: cp.Expression

    def cvx(self, w):
        return self.weight * cp.norm1(w - self.target)


class TowardsByProx(Towards):
    def prox(self, v, step):
        assert self.weight.value >= 0
        shrink = step * self.weight.value
        return v - np.clip(v - self.target.value, -shrink, shrink)


@pytest.mark.parametrize(
    ("weight", "shift", "unit"),
    [(0.1, 1e-12, 1), (1e-9, 0.1, 1), (1e-6, 1e-30, 1), (0, 0, 1), (0.1, 0, 1e8), (0.1, 0, 1e-8)],
)
def test_a_prox_has_gradients_in_parameters_of_any_size(weight, shift, unit):
    a = cp.Parameter(nonneg=True, value=weight * unit)
    c = cp.Parameter(value=shift / unit)
    found = []
    for kind in Towards, TowardsByProx:
        objective = sg.Gaussian(S * unit) + sg.L1(0.02 * unit) + kind(a, c + TARGET / unit)
        gradients = sg.Problem(sg.Precision(), objective).solve().vjp(DA)
        found.append([gradients[a] * unit**2, gradients[c]])
    assert found[1] == pytest.approx(found[0], rel=1e-3, abs=1e-4)
    assert abs(found[0][0]) > 0.01


def test_a_large_constant_does_not_blur_a_weights_gradient():
    G = sg.Precision(nodes=P)
    weight = cp.Parameter(nonneg=True, value=0.1)
    found = []
    for constant in 0, 1e8:
        objective = sg.Gaussian(S) + weight * (cp.sum_squares(G.weights) + constant)
        found.append(sg.Problem(G, objective).solve().vjp(DA)[weight])
    assert found[1] == pytest.approx(found[0], rel=1e-4)


@dataclass(frozen=True, eq=False)
class NestedBall(sg.Constraint):
    settings: SimpleNamespace

    def project(self, w):
        radius = self.settings.radius.value
        return w * radius / max(radius, np.linalg.norm(w))


@dataclass(frozen=True, eq=False)
class BallByValue(sg.Constraint):
    radius: cp.Parameter

    def cvx(self, w):
        return [cp.norm(w) <= self.radius.value]


@pytest.mark.parametrize("ball", [lambda r: NestedBall(SimpleNamespace(radius=r)), BallByValue])
def test_a_hidden_use_is_refused_and_not_left_out_of_the_sum(ball):
    G = sg.Precision(nodes=P)
    radius = cp.Parameter(nonneg=True, value=0.2)
    problem = sg.Problem(G, sg.Gaussian(S) + radius * cp.trace(G.matrix), [ball(radius)])
    gradients = problem.solve().vjp(DA)
    assert gradients["S"].any()
    with pytest.raises(sg.UnsupportedError, match="attribute of the term itself"):
        gradients[radius]
