"""Bounds are valid at any point and tight at a solution, and no corruption passes at any scale."""

import pickle
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import structgraph as sg
from structgraph.api.bounds import bound_at
from tests import oracle
from tests.verification import cases

X = oracle.clustered_samples(8)
LOSS = sg.Gaussian(S := oracle.covariance(X))
REGULAR = sg.Problem(sg.Laplacian(), LOSS, [sg.Degree(1.0)])
LASSO = sg.Problem(sg.Precision(), LOSS + sg.L1(0.1))
CONVEX = [
    REGULAR,
    LASSO,
    sg.Problem(sg.Bipartite(np.arange(8) < 5), LOSS, [sg.Degree(1.0)]),
    sg.Problem(sg.Laplacian(), LOSS, [sg.Support(np.kron(np.eye(2), np.ones((4, 4))))]),
    sg.Problem(sg.Laplacian(), sg.Smoothness(X) + sg.LogDegree(1.0) + sg.SquaredFrobenius(0.2)),
    sg.Problem(sg.Precision(), LOSS, [sg.OffDiagonalBudget(2.0), sg.Attractive()]),
    sg.Problem(sg.Precision(), sg.Nearest(S - 0.8 * np.eye(8)), [sg.OffDiagonalBudget(5.0)]),
]
NOT_CONVEX = [
    sg.Problem(sg.Laplacian(), LOSS, [sg.Degree(1.0), sg.Components(2)]),
    sg.Problem(sg.Laplacian(), sg.StudentT(X) + sg.LogPenalty(0.02, 0.05)),
    sg.Problem(sg.Laplacian(), LOSS + sg.Spectral(2)),
    sg.Problem(sg.Bipartite(), LOSS),
    sg.Problem(sg.FactorPrecision(2), LOSS, [sg.OffDiagonalBudget(4)]),
]


@pytest.mark.parametrize("seed", range(60))
def test_only_tight_answers_agree_at_any_scale(seed):
    for name, report in cases.verdicts(seed):
        assert report.verdict == ("agree" if name == "tight" else "disagree"), (name, str(report))


@pytest.mark.parametrize("seed", range(60, 100))
def test_a_bound_holds_whatever_the_point_and_its_multipliers(seed):
    problem, answers = cases.answers(rng := np.random.default_rng(seed))
    if problem is None:
        pytest.skip("the drawn terms conflict")
    model = problem._in_full().model
    optimum = problem.evaluate(answers["tight"])
    slack = 1e-7 * model.objective_scale(model.space.vector(answers["tight"]), {})
    for max_iter in 1, 3, 30:
        point = problem.solve_quietly(max_iter=max_iter)._solution
        spoiled = {name: y * rng.normal(1, 1, np.shape(y)) for name, y in point.duals.items()}
        for tried in point, replace(point, duals=spoiled):
            assert bound_at(model, tried).value <= optimum + slack


@pytest.mark.parametrize("backend", ["fast", "reference"])
@pytest.mark.parametrize("problem", CONVEX, ids=repr)
def test_a_solution_has_a_small_gap(problem, backend):
    fit = problem.solve(backend)
    assert 0 <= fit.gap <= 8e-6
    assert problem.evaluate(fit.matrix) == pytest.approx(fit.objective, abs=1e-10)


@pytest.mark.parametrize("problem", NOT_CONVEX, ids=repr)
def test_a_fixed_point_has_a_small_gap_in_its_step(problem):
    proof = sg.certify(problem, fit := problem.solve())
    assert proof.feasible
    assert max(proof.step_gap, fit.step_gap) <= 8e-6
    assert proof.gap == fit.gap == np.inf  # nothing is known of the global optimum
    assert "convex_step" in str(proof)
    assert problem.evaluate(fit) == pytest.approx(fit.objective, abs=1e-9)


def test_the_gap_of_a_rough_answer_is_its_true_error():
    best, rough = LASSO.solve(tol=1e-10), LASSO.solve_quietly(max_iter=1)
    assert rough.gap >= rough.objective - best.objective > 0
    assert sg.certify(LASSO, np.eye(8)).gap == pytest.approx(S.trace() - best.objective, abs=1e-5)


def test_an_infeasible_answer_has_no_gap():
    proof = sg.certify(REGULAR, 2 * REGULAR.solve().laplacian)
    assert (proof.feasible, proof.gap) == (False, np.inf)
    assert proof.violations["Degree"] == pytest.approx(1.0)
    with pytest.raises(sg.InputError, match="shape"):
        sg.certify(REGULAR, np.eye(3))


def test_verify_goes_past_the_size_of_the_reference():
    problem = sg.Problem(sg.Laplacian(), sg.Gaussian.from_samples(oracle.clustered_samples(160)))
    fit = problem.solve()
    assert "certified" in sg.verify(lambda _: fit, problem).reason
    assert sg.verify(lambda _: fit, problem).verdict == "agree"
    assert sg.verify(lambda _: 1.01 * fit.laplacian, problem).verdict == "disagree"


def test_a_pickled_result_and_an_estimators_have_a_gap():
    assert pickle.loads(pickle.dumps(REGULAR.solve())).gap < 8e-6
    assert pickle.loads(pickle.dumps(REGULAR)).explain() == REGULAR.explain()
    for estimator in sg.KComponentGraph(2), sg.GraphicalLasso(), sg.LaplacianGraph(nu=4):
        assert estimator.fit(X).result_.gap < 8e-6


def test_evaluate_counts_forbidden_edges_and_declared_components():
    L = REGULAR.solve().laplacian
    expected = np.sum(S * L) - np.log(np.linalg.eigvalsh(L)[2:]).sum()
    assert CONVEX[3].evaluate(L) == pytest.approx(expected)
    assert NOT_CONVEX[0].evaluate(L) == pytest.approx(expected)
    assert REGULAR.evaluate(CONVEX[3].solve()) == LASSO.evaluate(-np.eye(8)) == np.inf


@pytest.mark.parametrize("problem", CONVEX, ids=repr)
def test_the_exported_program_has_the_same_value_and_matrix(problem):
    (program, matrix), fit = problem.to_cvxpy(), problem.solve()
    assert program.solve(cp.SCS, eps=1e-9) == pytest.approx(fit.objective, abs=1e-5)
    np.testing.assert_allclose(matrix.value, fit.matrix, atol=1e-4)


def test_only_a_convex_problem_is_exported():
    with pytest.raises(sg.UnsupportedError, match="convex_step"):
        NOT_CONVEX[0].to_cvxpy()


@pytest.mark.parametrize("problem", CONVEX, ids=repr)
def test_the_reference_takes_another_solver(problem):
    fit = problem.solve("reference", solver="CLARABEL")
    assert fit.objective == pytest.approx(problem.solve().objective, abs=1e-5)


def test_solver_options_reach_the_solver_and_mistakes_are_named():
    for solver, options in ("SCS", {"max_iters": 3}), ("CLARABEL", {"max_iter": 1}):
        with pytest.warns(sg.ConvergenceWarning, match=r"Raise max_iter\.$"):
            REGULAR.solve("reference", solver=solver, solver_options=options)
    with pytest.raises(sg.InputError, match="installed"):
        REGULAR.solve("reference", solver="NONE")
    with pytest.raises(sg.InputError, match="reference"):
        REGULAR.solve(solver="SCS")
    with pytest.raises(sg.UnsupportedError, match="OSQP"):
        REGULAR.solve("reference", solver="OSQP")


def test_the_reference_splits_a_graph_in_silence(capfd):
    assert NOT_CONVEX[0].solve("reference").labels.max() == 1
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("problem", [REGULAR, LASSO, *NOT_CONVEX], ids=repr)
def test_each_entry_of_the_history_has_a_time(problem):
    fit = problem.solve()
    assert fit.time_history.shape == fit.history.shape
    assert (np.diff(fit.time_history, prepend=0) > 0).all()


def test_compare_judges_and_draws_each_solver():
    solvers = {"_$x^$": lambda _: np.eye(8), "broken": lambda _: None, "ours": "fast"}
    table = sg.compare(solvers | {"CVXPY": "reference"}, LASSO)
    assert isinstance(table, pd.DataFrame)
    assert table.verdict.tolist() == ["disagree", "disagree", "agree", "agree"]
    assert table.gap["ours"] < 8e-6 < table.gap["_$x^$"] < table.gap["broken"]
    ax = table.plot()
    ax.figure.canvas.draw()
    assert ax.get_legend().get_texts()[0].get_text() == "_$x^$"
    assert len(sg.compare({"ours": "fast"}, REGULAR).plot().lines[0].get_xdata()) > 1


UNIFORM = 8 * np.eye(8) - 1


@pytest.mark.parametrize("size", [0, 1e-8, 1e-13, 1e-20])
def test_an_answer_that_has_collapsed_to_noise_gets_a_true_bound(size):
    G = sg.Laplacian(nodes=8)
    problem = sg.Problem(G, cp.sum_squares(G.matrix - UNIFORM))
    assert sg.certify(problem, size * UNIFORM).lower_bound <= 0
    assert problem.solve(start=size * UNIFORM).objective < 1e-6


def test_a_large_auxiliary_entry_hides_no_violation():
    G, t = sg.Laplacian(nodes=8), cp.Variable(2)
    problem = sg.Problem(G, sg.Gaussian(S), [t[0] == 1e6, t[1] <= 0.1, G.weights <= t[1]])
    assert not sg.certify(problem, UNIFORM / 8).feasible


def test_an_unused_slack_leaves_the_optimum_feasible():
    G, slack = sg.Laplacian(nodes=8), cp.Variable(nonneg=True)
    problem = sg.Problem(G, sg.Gaussian(S) + 5 * slack, [G.degrees <= 50 + slack])
    free = sg.Problem(G, sg.Gaussian(S)).solve()
    assert sg.verify(lambda _: free.matrix, problem).verdict == "agree"


def test_a_domain_is_judged_entry_by_entry():
    G, scales = sg.Precision(nodes=8), np.r_[1e-4, np.ones(7)]
    covariance = S * np.outer(scales, scales)
    roots = cp.sqrt(cp.diag(G.matrix) - 20)
    problem = sg.Problem(G, sg.Gaussian(covariance) - cp.sum(roots) / 1e6)
    assert problem.evaluate(np.linalg.inv(covariance)) == np.inf


@pytest.mark.parametrize(
    "write",
    [
        lambda w: (0 * w[0], [w >= 0.05]),
        lambda w: (-cp.sum(cp.sqrt(w + 0.5)) / 10, []),
        lambda w: (cp.sum(cp.inv_pos(w + 0.5)) / 10, []),
        lambda w: (0 * w[0], [w <= 0.2, sg.OffDiagonalBudget(5.0)]),
        lambda w: (-0 * cp.sum(cp.sqrt(w - 0.05)), []),
        lambda w: (-cp.Parameter(nonneg=True, value=0) * cp.sum(cp.log(w + 1)), []),
    ],
)
def test_atoms_on_the_same_entries_share_the_cost_rightly(write):
    G = sg.Laplacian(nodes=8)
    summand, constraints = write(G.weights)
    problem = sg.Problem(G, sg.Gaussian(S) + summand, constraints)
    fit = problem.solve()
    assert fit.gap < 1e-4
    for constraint in constraints[:1]:
        expected = problem.solve("reference").dual(constraint)
        np.testing.assert_allclose(fit.dual(constraint), expected, atol=1e-3)


def test_a_constant_does_not_loosen_the_verdict():
    G = sg.Laplacian(nodes=8)
    problem = sg.Problem(G, cp.norm1(G.weights - np.linspace(0, 0.3, 28)) + 1e6, [sg.Degree(1.0)])
    assert sg.verify(lambda _: UNIFORM / 7, problem).verdict == "disagree"


def test_a_faint_reward_is_not_left_unclaimed_by_an_optimal_answer():
    G, t = sg.Precision(nodes=8), cp.Variable()
    problem = sg.Problem(G, sg.Gaussian(S) - t / 1e8, [G.matrix[0, 0] <= t, t <= 1e8])
    fit = problem.solve_quietly(max_iter=400)
    assert fit.value(t) > 0.99e8 or not fit.status.solved
