"""A weight on a problem, or on a member of a joint, reaches its bound and its verdict."""

import numpy as np
import pytest

import structgraph as sg
from structgraph.api.bounds import bound_at
from structgraph.modeling.solution import Solution
from tests import oracle

COVARIANCES = [oracle.covariance(oracle.clustered_samples(5, seed=seed)) for seed in range(2)]
WEIGHTS = (0.3, 4.0)


def weighted(variable, objectives):
    pairs = zip(WEIGHTS, objectives, strict=True)
    return [sg.Problem(variable(), weight * objective) for weight, objective in pairs]


@pytest.mark.parametrize("stretch", [1.0, 0.9, 1.5])
def test_the_bound_at_any_point_weighs_each_member(stretch):
    """With no penalty, the slope that cancels the cost proves the optimum from anywhere."""
    joint = sg.Joint(weighted(sg.Precision, map(sg.Gaussian, COVARIANCES)), sg.Fused(0.0))
    optimum = np.dot(WEIGHTS, [5 + oracle.log_gdet(S, 0) for S in COVARIANCES])
    declared = joint._in_full()
    pairs = zip(declared.model.space.members, COVARIANCES, strict=True)
    x = np.concatenate([space.vector(np.linalg.inv(S)) for space, S in pairs])
    solution = Solution(stretch * x)
    bound = declared.weight * bound_at(declared.model, solution).value
    assert optimum - 1e-7 < bound < optimum


@pytest.mark.parametrize("variable", [sg.Laplacian, sg.Precision])
def test_a_members_weight_multiplies_its_ridge(variable):
    objectives = [sg.Gaussian(S) + sg.SquaredFrobenius(0.4) for S in COVARIANCES]
    alone = [sg.Problem(variable(), objective).solve("reference") for objective in objectives]
    fits = sg.Joint(weighted(variable, objectives), sg.Fused(1e-9)).solve()
    for fit, expected in zip(fits, alone, strict=True):
        np.testing.assert_allclose(fit.matrix, expected.matrix, atol=1e-4)
    assert fits.objective == pytest.approx(np.dot(WEIGHTS, [fit.objective for fit in alone]))
    assert fits.gap < 1e-5


@pytest.mark.parametrize("weights", [(1e-9, 1.0), (1.0, 1e-9)])
def test_a_light_member_is_judged_on_its_own_scale(weights):
    pairs = zip(weights, COVARIANCES, strict=True)
    problems = [sg.Problem(sg.Precision(), weight * sg.Gaussian(S)) for weight, S in pairs]
    answer = [np.linalg.inv(S) for S in COVARIANCES]
    light = np.argmin(weights)
    answer[light] *= 1.5
    report = sg.verify(lambda _: answer, sg.Joint(problems, sg.Fused(0.0)))
    assert report.verdict == "disagree"
    assert report.reason.startswith(f"graph {light} of")


def test_the_gap_of_a_step_is_in_the_declared_units():
    S = COVARIANCES[0]
    problem = sg.Problem(sg.Precision(), 4 * (sg.Gaussian(S) + sg.MCP(1e-9)))
    expected = 4 * (S.trace() - 5 - oracle.log_gdet(S, 0))
    assert sg.certify(problem, np.eye(5)).step_gap == pytest.approx(expected, abs=1e-5)


def test_the_gap_of_a_factor_models_step_has_its_members_weight():
    budget = [sg.OffDiagonalBudget(4)]
    alone = [sg.Problem(sg.FactorPrecision(2), sg.Gaussian(S), budget) for S in COVARIANCES]
    fits = [problem.solve() for problem in alone]
    pairs = zip(WEIGHTS, COVARIANCES, strict=True)
    problems = [sg.Problem(sg.FactorPrecision(2), w * sg.Gaussian(S), budget) for w, S in pairs]
    joint = sg.Joint(problems, sg.Fused(0.0))
    for k, weight in enumerate(WEIGHTS):
        answer = [(fit.low_rank, fit.diagonal) for fit in fits]
        answer[k] = (fits[k].low_rank, 2 * fits[k].diagonal)
        expected = weight * sg.certify(alone[k], answer[k]).step_gap
        assert sg.certify(joint, answer).step_gap == pytest.approx(expected, rel=1e-3)
