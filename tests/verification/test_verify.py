"""`verify` passes right solvers and catches planted faults."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import find

import structgraph as sg
from structgraph import strategies
from structgraph.certificates.bound import Bound
from structgraph.verification import solvers
from tests import oracle

S = oracle.covariance(oracle.clustered_samples(8))
LOSS = sg.Gaussian(S)
REGULAR = sg.Problem(sg.Laplacian(), LOSS, [sg.Degree(1.0)])
LASSO = sg.Problem(sg.Precision(), LOSS + sg.L1(0.1))
CLUSTERS = sg.Problem(sg.Laplacian(), LOSS, [sg.Degree(1.0), sg.Components(2)])
FACTORS = sg.Problem(sg.FactorPrecision(2), LOSS, [sg.OffDiagonalBudget(4)])
SPARSE = sg.Problem(sg.Laplacian(), LOSS + sg.LogPenalty(0.02, 0.05))


@pytest.mark.parametrize("problem", [REGULAR, LASSO, CLUSTERS, FACTORS, SPARSE], ids=repr)
def test_right_solvers_pass(problem):
    report = sg.verify(lambda problem: problem.solve(), problem)
    report.check()
    assert abs(report.objective_gap) < 1e-6
    assert ("discrete choice" in str(report)) == (problem is CLUSTERS)


def test_answers_may_be_plain_arrays():
    sg.verify(lambda problem: problem.solve().laplacian.tolist(), REGULAR).check()
    sg.verify(lambda problem: ((fit := problem.solve()).low_rank, fit.diagonal), FACTORS).check()
    step = FACTORS.convex_step(FACTORS.solve(), "diagonal")
    sg.verify(lambda problem: np.sqrt(problem.solve().diagonal), step).check()


def doubled(A):
    return 2 * A - np.diag(A.diagonal())


@pytest.mark.parametrize(
    ("problem", "solver", "reason"),
    [
        (REGULAR, lambda problem: problem.solve_quietly(max_iter=1), "objective is above"),
        (LASSO, lambda problem: problem.solve_quietly(max_iter=1), "objective is above|differs"),
        (FACTORS, lambda problem: problem.solve_quietly(max_iter=8), "objective is above"),
        (
            SPARSE,
            lambda problem: problem.solve_quietly(method="bcd", max_iter=1),
            "objective is above",
        ),
        (REGULAR, lambda _: sg.Problem(sg.Laplacian(), LOSS).solve(), "violates Degree"),
        (CLUSTERS, lambda _: REGULAR.solve(), "violates Components"),
        (
            LASSO,
            lambda _: sg.Problem(sg.Precision(), LOSS + sg.L1(0.2)).solve(),
            "objective is above",
        ),
        (REGULAR, lambda problem: doubled(problem.solve().laplacian), "violates row sums"),
        (sg.Problem(sg.Laplacian(), LOSS), lambda _: np.linalg.inv(S), "violates"),
        (LASSO, lambda problem: np.triu(problem.solve().precision), "symmetry"),
        (REGULAR, lambda _: np.full((8, 8), np.nan), "NaN"),
        (REGULAR, lambda _: np.eye(7), "shape"),
        (REGULAR, lambda _: None, "malformed"),
        (REGULAR, lambda _: CLUSTERS.solve(), "infinite"),
    ],
)
def test_planted_faults_are_caught(problem, solver, reason):
    report = sg.verify(solver, problem)
    assert report.verdict == "disagree"
    with pytest.raises(AssertionError, match=reason):
        report.check()


def test_an_infeasible_point_with_a_lower_objective_is_caught():
    loose = sg.Problem(sg.Laplacian(), LOSS, [sg.DegreeRange(0.999, 1.001)]).solve()
    assert loose.objective < REGULAR.solve().objective
    report = sg.verify(lambda _: loose, REGULAR)
    assert report.verdict == "disagree"
    assert report.violations["Degree"] == pytest.approx(1e-3, rel=1e-3)


def test_points_are_not_compared_where_the_optimum_is_not_unique():
    problem = sg.Problem(sg.Laplacian(), sg.Smoothness(np.eye(4)), [sg.Degree(1.0)])
    report = sg.verify(lambda _: np.kron(np.eye(2), [[1, -1], [-1, 1]]), problem)
    assert (report.verdict, report.distance) == ("agree", None)


def test_a_reference_that_stops_early_cannot_judge():
    problem = sg.Problem(sg.Laplacian(), sg.Gaussian.from_samples(oracle.clustered_samples(40)))
    report = sg.verify(lambda problem: problem.solve(), problem, time_limit=1e-3)
    assert report.verdict == "inconclusive"
    with pytest.raises(sg.VerificationError):
        report.check()


@pytest.mark.parametrize(
    "term",
    [
        sg.L1(0.3),
        sg.L1(S[:6, :6] ** 2),
        sg.SquaredFrobenius(0.4),
        sg.LogDegree(0.5),
        sg.Degree(2.0),
        sg.DegreeRange(0.2, 1.0),
        sg.Support(sg.lattice(2, 3)),
        sg.Attractive(),
        sg.OffDiagonalBudget(3.0),
    ],
    ids=lambda term: type(term).__name__,
)
def test_built_in_terms_pass_verify_term(term):
    sg.verify_term(term, n_nodes=6).check()


def test_verify_term_catches_faults():
    class Rescaled(sg.OffDiagonalBudget):
        def project(self, w):  # feasible, but not nearest
            return w * min(1, self.rho / 2 / np.abs(w).sum())

    class IgnoresStep(sg.L1):
        def prox(self, v, step):
            return super().prox(v, 1.0)

    class Halved(sg.L1):
        def prox(self, v, step):
            return super().prox(v, step / 2)

    for term in Rescaled(3.0), IgnoresStep(0.3), Halved(0.3):
        assert sg.verify_term(term).verdict == "disagree"


def test_a_failure_shrinks_to_a_small_problem():
    def ignores_degrees(problem):
        return sg.Problem(problem.variable, problem.loss).solve()

    fuzz = strategies.problems("laplacian", "gaussian", terms=[sg.Degree])
    smallest = find(fuzz, lambda problem: sg.verify(ignores_degrees, problem).verdict == "disagree")
    assert len(smallest.nodes) == 2
    assert [type(term) for term in smallest.constraints] == [sg.Degree]


def test_verify_term_measures_a_wrong_prox_of_a_matrix():
    """At v, the prox of the square is v / (1 + 2 step). This one returns v."""

    class Idle(sg.Penalty):
        acts_on = "matrix"

        def cvx(self, A):
            return cp.sum_squares(A)

        def prox(self, A, step):
            return A

    report = sg.verify_term(Idle(), n_nodes=3)
    assert report.reason.endswith("and step 7")
    assert report.distance == pytest.approx(14 / 15, abs=1e-5)
    assert report.objective_gap == pytest.approx(14, rel=1e-4)


def test_a_report_cannot_be_changed():
    report = sg.verify(lambda _: None, LASSO)
    with pytest.raises(AttributeError):
        report.verdict = "agree"


def test_verify_term_reports_an_asymmetric_projection():
    class Lower(sg.Constraint):
        acts_on = "matrix"

        def cvx(self, A):
            return [A >= 0]

        def project(self, A):
            return np.tril(np.maximum(A, 0))

    report = sg.verify_term(Lower(), n_nodes=4)
    assert report.verdict == "disagree"
    assert report.violations == {"Lower": 0}


def test_an_answer_below_the_certified_optimum_is_not_approved(monkeypatch):
    """No true bound is above a feasible answer, so a false one stands in for a hidden violation."""
    best = LASSO.solve()
    monkeypatch.setattr(solvers.Judge, "_by_reference", lambda judge, model: None)
    monkeypatch.setattr(solvers, "bound_at", lambda model, found: Bound(best.objective + 0.01))
    report = sg.verify(lambda _: best, LASSO)
    assert report.verdict == "disagree"
    assert "below the certified optimum" in report.reason
