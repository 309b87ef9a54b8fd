"""Both back ends agree on every convex step."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import structgraph as sg
from structgraph import strategies
from tests import oracle


class Tally(Counter):
    """Compares the back ends, and counts the examples that the reference could not judge."""

    def compare(self, problem, method="auto"):
        fast, reference = problem.solve(method=method), problem.solve_quietly("reference")
        assert fast.status == "optimal"
        self["examples"] += 1
        if not reference.status.solved:
            self["discarded"] += 1
            return
        p = len(problem.nodes)
        assert abs(fast.objective - reference.objective) <= 1e-6 * max(p, abs(reference.objective))
        if not isinstance(problem.loss, sg.Smoothness) or oracle.stated(problem).ridge:
            size = max(
                np.abs(reference.matrix).max(), 0.01 * np.abs(getattr(problem.loss, "L0", 0)).max()
            )
            assert np.abs(fast.matrix - reference.matrix).max() <= 1e-4 * size
        self["with edges"] += fast.adjacency.nnz > 0

    def check(self, needs_edges=True):
        assert self["discarded"] <= 0.05 * self["examples"]
        assert not needs_edges or self["with edges"] >= 0.5 * self["examples"]


@pytest.mark.parametrize(
    ("variable", "loss"), [(v, loss) for v, losses in strategies.LOSSES.items() for loss in losses]
)
def test_convex_problems(variable, loss):
    tally = Tally()
    given(strategies.problems(variable, loss, max_nodes=15))(
        lambda problem: tally.compare(problem)
    )()
    tally.check()


@pytest.mark.parametrize(
    ("variable", "terms"),
    [
        ("laplacian", [sg.Degree, sg.DegreeRange, sg.Support, sg.L1]),
        ("bipartite", [sg.Degree, sg.Support]),
        ("precision", [sg.OffDiagonalBudget, sg.Attractive, sg.Support]),
    ],
)
def test_dykstra_route(variable, terms):
    tally = Tally()

    @given(strategies.problems(variable, "nearest", terms=terms))
    def compare(problem):
        assert "Dykstra" in problem.explain(method="bcd")
        tally.compare(problem, method="bcd")

    compare()
    tally.check()


@given(X=strategies.samples(4, 12), which=st.sampled_from(range(5)))
def test_convex_steps(X, which):
    gaussian, degree = sg.Gaussian(oracle.covariance(X)), sg.Degree(1.0)
    objective, constraints = [
        (gaussian, [sg.Components(2), degree]),
        (gaussian + sg.LogPenalty(0.02), [degree]),
        (gaussian + sg.KyFan(2, 0.5), []),
        (sg.StudentT(X, 4), [degree]),
        (gaussian + sg.Spectral(2, 5.0), [degree]),
    ][which]
    problem = sg.Problem(sg.Laplacian(), objective, constraints)
    fit = problem.solve()
    step = problem.convex_step(at=fit)
    assert step.is_convex
    assert not problem.is_convex
    sg.verify(lambda _: fit, step).check()


@pytest.mark.parametrize("method", ["auto", "bcd"])
@pytest.mark.parametrize("block", ["low_rank", "eigenvalues", "diagonal"])
def test_factor_blocks(block, method):
    tally = Tally()

    @given(S=strategies.covariances(3, 12), tau=st.sampled_from([1.0, 10.0]), data=st.data())
    def compare(S, tau, data):
        variable = sg.FactorPrecision(data.draw(st.integers(1, len(S) // 2)), tau)
        problem = sg.Problem(variable, sg.Gaussian(S), [sg.OffDiagonalBudget(len(S) / 2)])
        at = problem.solve_quietly(max_iter=data.draw(st.integers(1, 20)))
        tally.compare(problem.convex_step(at, block), method)

    compare()
    tally.check(needs_edges=block == "low_rank")


@given(strategies.problems(max_nodes=12), st.randoms(use_true_random=False))
def test_warm_and_cold_starts_agree(problem, random):
    cold, p = problem.solve(), len(problem.nodes)
    other = np.array([[random.random() for _ in range(p)] for _ in range(p)])
    other[other < 1e-40] = 0.0  # a start that small is refused, like any other such matrix
    other = other @ other.T + np.eye(p)
    start = np.diag(other.sum(axis=1)) - other if hasattr(cold, "laplacian") else other
    for warm in problem.solve(start=start * np.abs(cold.matrix).max()), problem.solve(start=cold):
        assert warm.objective == pytest.approx(cold.objective, rel=1e-6, abs=1e-6 * p)


@given(X=strategies.samples(3, 12), data=st.data())
def test_permuting_nodes_permutes_the_graph(X, data):
    p, S = X.shape[1], oracle.covariance(X)
    order = np.array(data.draw(st.permutations(range(p))))
    variable, terms = data.draw(
        st.sampled_from(
            [
                (lambda _: sg.Laplacian(), []),
                (lambda _: sg.Laplacian(), [sg.Degree(1.0)]),
                (lambda nodes: sg.Bipartite(nodes < 2), [sg.Degree(1.0)]),
                (lambda _: sg.Precision(), []),
                (lambda _: sg.Precision(), [sg.Attractive()]),
            ]
        )
    )
    plain, shuffled = (
        sg.Problem(
            variable(nodes), sg.Gaussian(S[np.ix_(nodes, nodes)]) + sg.L1(0.05), terms
        ).solve()
        for nodes in (np.arange(p), order)
    )
    expected = plain.matrix[np.ix_(order, order)]
    assert np.abs(shuffled.matrix - expected).max() <= 1e-4 * expected.max()


@given(X=strategies.samples(3, 10, singular=False), scale=st.sampled_from([1e-13, 1e-2, 1e6]))
def test_scaling_the_data_scales_the_matrix(X, scale):
    p = X.shape[1]
    for variable in sg.Laplacian(), sg.Bipartite(np.arange(p) < 2), sg.Precision():
        for loss in sg.Gaussian.from_samples, lambda X: sg.StudentT(X, 5):
            plain, scaled = (sg.Problem(variable, loss(s * X)).solve().matrix for s in (1, scale))
            assert np.abs(scaled * scale**2 - plain).max() <= 1e-4 * plain.max()


def test_a_loosely_solved_step_does_not_end_the_references_loop():
    problem = sg.Problem(sg.Laplacian(), sg.Gaussian(208 * np.eye(2)) + sg.Spectral(2, 3.0))
    assert not problem.solve("reference").laplacian.any()
