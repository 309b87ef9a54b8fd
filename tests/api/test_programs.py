"""`from_cvxpy`, against CVXPY's own solution of the same program."""

import copy
import pickle
import re
import subprocess
import sys
import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import structgraph as sg
from structgraph.api import splitting

P = 6
RNG = np.random.default_rng(0)
S = np.cov((RNG.normal(size=(40, P)) @ RNG.normal(size=(P, P))).T) / P + 0.2 * np.eye(P)
ROOT = np.linalg.cholesky(S)
SKEW = np.triu(S, 1) - np.tril(S, -1)
OFF = 1 - np.eye(P)
LASSO_ENGINE = "block coordinate ascent on the dual"


def matrix(**attributes):
    return cp.Variable((P, P), name="X", **(attributes or {"PSD": True}))


def likelihood(X):
    return cp.log_det(X) - cp.trace(S @ X)


def assert_agrees(program, fit=None):
    """Solve by both, and compare everything that CVXPY would have written to the program."""
    fit = fit or sg.from_cvxpy(program).solve(tol=1e-8)
    optimum = program.solve("SCS", eps=1e-9, canon_backend="SCIPY")
    assert fit.status == "optimal"
    assert fit.objective == pytest.approx(optimum, rel=1e-6, abs=1e-6)
    assert fit.value(program.objective.expr) == pytest.approx(fit.objective)
    assert fit.history[-1] == fit.objective
    slack = 1e-7 * max(abs(optimum), 1)
    assert fit.lower_bound - slack <= optimum <= fit.upper_bound + slack
    assert fit.gap == fit.upper_bound - fit.lower_bound < 1e3 * slack
    for variable in program.variables():
        np.testing.assert_allclose(fit.value(variable), variable.value, atol=1e-4)
    for constraint in program.constraints:
        np.testing.assert_allclose(fit.dual(constraint), constraint.dual_value, atol=1e-3)
    return fit


@pytest.mark.parametrize("backend", ["fast", "reference"])
@pytest.mark.parametrize("alpha", [10.0, 2.0, 1.0])
def test_a_sparse_inverse_covariance(alpha, backend):
    X = matrix()
    budget = cp.sum(cp.abs(X)) <= alpha
    program = cp.Problem(cp.Maximize(cp.log_det(X) - cp.sum(cp.multiply(X, S))), [budget])
    problem = sg.from_cvxpy(program)
    fit = assert_agrees(program, problem.solve(backend, tol=1e-8))
    assert fit.dual(budget) > 0.01 and (fit.matrix == 0).any()
    assert "conic" not in problem.explain()


LINEAR = {
    "trace(S @ X)": lambda X: cp.trace(S @ X),
    "trace(X @ S)": lambda X: cp.trace(X @ S),
    "trace(S.T @ X.T)": lambda X: cp.trace(S.T @ X.T),
    "multiply": lambda X: cp.sum(cp.multiply(S, X)),
    "vdot(S, X)": lambda X: cp.vdot(S, X),
    "vdot(X, S)": lambda X: cp.vdot(X, S),
    "vec": lambda X: S.ravel() @ cp.vec(X, order="F"),
    "diag": lambda X: cp.sum(cp.diag(S @ X)),
    "Trace": lambda X: cp.Trace(S @ X),
    "samples": lambda X: cp.trace(ROOT.T @ X @ ROOT),
    "scaled inside": lambda X: cp.trace(3 * (S @ X)) / 3,
    "not symmetric": lambda X: cp.trace((S + SKEW) @ X),
    "sparse": lambda X: cp.trace(sparse.csr_array(S) @ X),
    "offset": lambda X: cp.trace(S @ (X - np.eye(P))) + np.trace(S),
    "triangle": lambda X: cp.sum(cp.multiply(S, X)[OFF > 0]) + S.diagonal() @ cp.diag(X),
    "rows": lambda X: sum(row @ X @ row for row in ROOT.T),
}
LASSOS = {
    "norm1": (lambda X: cp.norm1(X), True),
    "sum(abs)": (lambda X: cp.sum(cp.abs(X)), True),
    "norm(vec)": (lambda X: cp.norm(cp.vec(X, order="C"), 1), True),
    "mask inside": (lambda X: cp.norm1(cp.multiply(OFF, X)), False),
    "mask outside": (lambda X: cp.sum(cp.multiply(OFF, cp.abs(X))), False),
    "mask between": (lambda X: cp.sum(cp.abs(cp.multiply(X, OFF))), False),
    "less the diagonal": (lambda X: cp.norm1(X - cp.diag(cp.diag(X))), False),
    "indexed": (lambda X: cp.norm1(X[OFF > 0]), False),
    "triangle": (lambda X: 2 * cp.sum(cp.abs(cp.upper_tri(X))), False),
}


def assert_is_lasso(objective, has_diagonal, constraints=()):
    problem = sg.from_cvxpy(cp.Problem(cp.Minimize(objective), list(constraints)))
    loss = sg.Gaussian(S + 0.1 * has_diagonal * np.eye(P))
    expected = sg.Problem(sg.Precision(), loss + sg.L1(0.1)).solve(tol=1e-9)
    fit = problem.solve(tol=1e-9)
    assert LASSO_ENGINE in problem.explain()
    assert fit.objective == pytest.approx(expected.objective) and fit.gap < 1e-6
    np.testing.assert_allclose(fit.matrix, expected.matrix, atol=1e-7)
    return problem


@pytest.mark.parametrize("name", LINEAR)
def test_each_linear_term_becomes_the_gaussian_loss(name):
    X = matrix()
    problem = assert_is_lasso(LINEAR[name](X) - cp.log_det(X) + 0.1 * cp.norm1(X), True)
    assert "tr(S Theta)" in problem.explain() and "linear cost" not in problem.explain()


@pytest.mark.parametrize("name", LASSOS)
def test_each_lasso_reaches_its_engine(name):
    X = matrix(symmetric=True)
    penalty, has_diagonal = LASSOS[name]
    assert_is_lasso(-likelihood(X) + 0.1 * penalty(X), has_diagonal, [X >> 0])


def test_a_budget_off_the_diagonal_reaches_its_engine():
    X = matrix()
    budget = cp.sum(cp.abs(cp.multiply(OFF, X))) <= 2
    program = cp.Problem(cp.Maximize(likelihood(X)), [budget])
    assert "secant search" in sg.from_cvxpy(program).explain()
    assert assert_agrees(program).dual(budget) > 0.01


@pytest.mark.parametrize("name", ["trace(S @ X)", "Trace", "samples"])
def test_no_matrix_has_p_cubed_entries(name):
    p = 200
    root = np.eye(p) + np.random.default_rng(0).normal(size=(p, p)) / p
    X = cp.Variable((p, p), PSD=True)
    linear = {
        "trace(S @ X)": cp.trace(root @ root.T @ X),
        "Trace": cp.Trace(root @ root.T @ X),
        "samples": cp.trace(root.T @ X @ root),
    }[name]
    program = cp.Problem(cp.Minimize(linear - cp.log_det(X) + 0.1 * cp.norm1(X)))
    sg.from_cvxpy(cp.Problem(cp.Maximize(likelihood(matrix())))).explain()  # the imports
    tracemalloc.start()
    explanation = sg.from_cvxpy(program).explain()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert LASSO_ENGINE in explanation and peak < 8 * p**3 / 2


def with_a_level(X):
    level = cp.Variable(nonneg=True)
    return cp.Maximize(likelihood(X) - 2 * level), [cp.diag(X) <= level]


def with_an_unrelated_variable(X):
    y = cp.Variable(2)
    return cp.Maximize(likelihood(X) - cp.sum_squares(y - 1)), [y[0] <= 0.5]


def with_hidden_factors(X):
    Z = cp.Variable((P, P), PSD=True)
    return cp.Maximize(likelihood(X) - 0.1 * cp.norm1(X + Z) - 0.2 * cp.trace(Z)), []


PROGRAMS = {
    "no penalty": lambda X: (cp.Minimize(-likelihood(X)), []),
    "weights": lambda X: (cp.Maximize(40 / 2 * (likelihood(X) - 3) - cp.norm1(X) + 7), []),
    "a weight of its own": lambda X: (cp.Minimize(cp.trace(S @ X) - cp.log_det(X) / 4), []),
    "twice": lambda X: (cp.Maximize(cp.sum([likelihood(X), cp.log_det(X) * 2])), []),
    "equalities": lambda X: (cp.Maximize(3 * likelihood(X)), [X[0, 1] == 0, cp.trace(X) == 4]),
    "equalities, minimised": lambda X: (cp.Minimize(-likelihood(X)), [cp.diag(X) == 1]),
    "cones": lambda X: (cp.Maximize(likelihood(X)), [X << 2 * np.eye(P), X >> 0.5 * np.eye(P)]),
    "implied": lambda X: (cp.Maximize(likelihood(X)), [X >> 0, X == X.T]),
    "no linear term": lambda X: (cp.Maximize(cp.log_det(X)), [cp.diag(X) == S.diagonal()]),
    "an ellipsoid": lambda X: (cp.Maximize(cp.log_det(X)), [cp.norm(X @ ROOT, axis=0) <= 1]),
    "no covariance": lambda X: (cp.Maximize(cp.log_det(X) + X[0, 0] - cp.sum_squares(X)), []),
    "a second log_det": lambda X: (cp.Maximize(likelihood(X) + cp.log_det(np.eye(P) - X)), []),
    "a matrix norm": lambda X: (cp.Maximize(likelihood(X) - 0.3 * cp.norm(X, 1)), []),
    "an unknown linear map": lambda X: (
        cp.Maximize(likelihood(X) - cp.sum(cp.kron(np.eye(2), X))),
        [],
    ),
    "a level": with_a_level,
    "an unrelated variable": with_an_unrelated_variable,
    "hidden factors": with_hidden_factors,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_has_cvxpys_answer(name):
    assert_agrees(cp.Problem(*PROGRAMS[name](matrix())))


@pytest.mark.parametrize("attributes", [{"nonneg": True}, {"bounds": [-0.2, 1.5]}], ids=str)
def test_the_variables_bounds_hold(attributes):
    program = cp.Problem(cp.Maximize(likelihood(matrix(symmetric=True, **attributes))))
    assert assert_agrees(program).matrix.min() > -0.2001 > np.linalg.inv(S).min()


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_data_may_have_any_scale(unit):
    X = matrix()

    def solve(scale):
        objective = cp.Maximize(cp.log_det(X) - cp.trace(scale * S @ X))
        return sg.from_cvxpy(cp.Problem(objective, [cp.sum(cp.abs(X)) <= 3 / scale])).solve()

    fit = solve(unit)
    np.testing.assert_allclose(unit * fit.matrix, solve(1.0).matrix, atol=1e-5)
    assert fit.status == "optimal" and fit.gap < 1e-4


def test_parameters_are_read_at_each_solve():
    X = matrix()
    data = cp.Parameter((P, P), symmetric=True, name="data")
    count = cp.Parameter(nonneg=True, name="count")
    weight = cp.Parameter(nonneg=True, name="weight")
    objective = count * cp.log_det(X) - cp.trace(data @ X) - weight * cp.norm1(X)
    program = cp.Problem(cp.Maximize(objective), [cp.trace(X) <= 4 * count])
    problem = sg.from_cvxpy(program)
    with pytest.raises(sg.InputError, match="count has no value"):
        problem.solve()
    fits = []
    for data.value, count.value, weight.value in (S, 1, 0.1), (S, 1, 0.2), (2 * S, 3, 0.2):
        fits.append(assert_agrees(program, problem.solve(tol=1e-8)))
    assert [fit.value(count + weight) for fit in fits] == [1.1, 1.2, 3.2]
    assert fits[0].value(objective) == pytest.approx(fits[0].objective)
    assert sg.certify(problem, fits[0]).gap > 0.1
    count.value = 0
    with pytest.raises(sg.UnsupportedError, match="must be positive in a Maximize"):
        problem.solve()


def test_the_program_is_left_as_it_was():
    X = matrix()
    program = cp.Problem(*with_a_level(X))
    text = str(program)
    fit = sg.from_cvxpy(program).solve()
    assert fit.gap < 1e-4 and fit.dual(program.constraints[0]).max() > 0
    assert str(program) == text and program.value is None and program.status is None
    assert all(variable.value is None for variable in program.variables())
    assert program.constraints[0].dual_value is None


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_knows_the_programs_objects(clone):
    X = matrix()
    count = cp.Parameter(nonneg=True, value=2.0)
    objective, constraints = with_a_level(X)
    program = cp.Problem(cp.Maximize(count * objective.expr), [*constraints, X >> 0])
    problem = sg.from_cvxpy(program)
    assert_agrees(program, clone(problem.solve(tol=1e-8)))
    assert_agrees(program, clone(problem).solve(tol=1e-8))


def test_every_check_speaks_in_the_programs_sense():
    X = matrix()
    program = cp.Problem(cp.Maximize(likelihood(X) - 0.1 * cp.norm1(X)))
    problem = sg.from_cvxpy(program, nodes=list("abcdef"))
    fit = problem.solve()
    assert fit.nodes == tuple("abcdef") and "maximises" in problem.explain()
    at_identity = -np.trace(S) - 0.1 * P
    assert problem.evaluate(np.eye(P)) == pytest.approx(at_identity)
    proof = sg.certify(problem, np.eye(P))
    assert proof.objective == proof.lower_bound == pytest.approx(at_identity)
    assert proof.upper_bound == pytest.approx(fit.objective) and "upper bound" in str(proof)
    assert proof.gap == pytest.approx(fit.objective - at_identity)
    assert "objective is below" in sg.verify(lambda _: np.eye(P), problem).reason
    table = sg.compare({"ours": "fast", "guess": lambda _: np.eye(P)}, problem)
    assert table.verdict.tolist() == ["agree", "disagree"]
    assert table.objective.tolist() == pytest.approx([fit.objective, at_identity])
    assert table.curves["guess"].distance.item() == pytest.approx(proof.gap)


def test_an_early_stop_still_brackets_the_optimum():
    X = matrix()
    program = cp.Problem(cp.Maximize(likelihood(X) - 0.02 * cp.norm1(X)))
    with pytest.warns(sg.ConvergenceWarning):
        fit = sg.from_cvxpy(program).solve(max_iter=1)
    assert fit.objective == fit.lower_bound < program.solve("SCS", eps=1e-9) < fit.upper_bound


def test_a_misread_linear_term_stays_as_it_was_written(monkeypatch):
    honest = splitting._through_product
    monkeypatch.setattr(splitting, "_through_product", lambda n, w: honest(n, 1.001 * w))
    X = matrix()
    assert_agrees(cp.Problem(cp.Maximize(cp.log_det(X) - cp.Trace(S @ X))))


def test_a_program_without_a_solution_raises():
    X = matrix()
    with pytest.raises(sg.InputError, match="no solution"):
        sg.from_cvxpy(cp.Problem(cp.Maximize(cp.log_det(X)))).solve()
    with pytest.raises(sg.InfeasibleError):
        sg.from_cvxpy(cp.Problem(cp.Maximize(likelihood(X)), [X[0, 1] >= 1, X[1, 0] <= 0])).solve()


def partially_optimised(X):
    from cvxpy.transforms.partial_optimize import partial_optimize

    y = cp.Variable()
    inner = cp.Problem(cp.Minimize(y), [y >= X[0, 0]])
    return likelihood(X) - 2 * partial_optimize(inner, opt_vars=[y])


REFUSED = {
    "has no log_det": lambda X: -cp.sum_squares(X - S),
    "log_det(X + [...]) is not the log_det of a variable": lambda X: cp.log_det(X + S),
    "log_det(X) lies inside": lambda X: cp.minimum(cp.log_det(X), 1),
    "several variables, X and Y": lambda X: (
        likelihood(X) + likelihood(cp.Variable((P, P), PSD=True, name="Y"))
    ),
    "is -2, but it must be positive": lambda X: -2 * cp.log_det(X),
    "norm1(X) is not convex": lambda X: likelihood(X) + cp.norm1(X),
    "is not symmetric": lambda _: likelihood(cp.Variable((P, P))),
    "'hermitian'": lambda _: cp.log_det(matrix(hermitian=True)),
    "'diag'": lambda _: likelihood(matrix(diag=True)),
    "'NSD'": lambda _: likelihood(matrix(NSD=True)),
    "'boolean'": lambda X: likelihood(X) - cp.Variable(boolean=True),
    "at least 2 rows": lambda _: cp.log_det(cp.Variable((1, 1))),
    "PartialProblem": partially_optimised,
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_taken_is_refused_by_name(message):
    with pytest.raises(sg.UnsupportedError, match=re.escape(message)):
        sg.from_cvxpy(cp.Problem(cp.Maximize(REFUSED[message](matrix()))))


def test_bad_input_is_named():
    X = matrix()
    program = cp.Problem(cp.Maximize(likelihood(X)))
    with pytest.raises(sg.InputError, match="not Maximize"):
        sg.from_cvxpy(program.objective)
    with pytest.raises(sg.InputError, match="2 nodes, but X has 6 rows"):
        sg.from_cvxpy(program, nodes=["a", "b"])
    with pytest.raises(sg.InputError, match="NaN"):
        sg.from_cvxpy(cp.Problem(cp.Maximize(cp.log_det(X) - cp.trace(np.nan * S @ X))))
    with pytest.raises(sg.InputError, match="infinity"):
        sg.from_cvxpy(cp.Problem(cp.Maximize(cp.log_det(X) - cp.trace(np.inf * S @ X))))
    fit = sg.from_cvxpy(program).solve()
    with pytest.raises(sg.InputError, match="not one of the program's constraints"):
        fit.dual(X >> 0)
    with pytest.raises(sg.InputError, match="X is not in the problem"):
        fit.value(matrix())


def test_cvxpy_is_loaded_only_when_it_is_needed():
    script = "import sys, structgraph as sg; assert 'cvxpy' not in sys.modules; sg.from_cvxpy"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
