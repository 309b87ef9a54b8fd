"""A kind of matrix describes itself, and then works on both back ends, with a proof."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pytest

import structgraph as sg
from tests import oracle

P = 6
X = oracle.clustered_samples(P, 80) * np.r_[1, -1, np.ones(P - 2)]
S = oracle.covariance(X)
OFF_DIAGONAL = 1 - np.eye(P)


class HollowSpace(sg.Space):
    """Adjacency matrices: no entry is negative, and the diagonal is zero."""

    domain = sg.Domain(nonnegative=("edges",))

    def diagonal_operator(self):
        return 0 * self.degree_operator()


@dataclass(frozen=True)
class Adjacency(sg.Variable):
    space_type = HollowSpace


class SignlessSpace(sg.Space):
    """Signless Laplacians, with self-loops."""

    entries_per_node = 1
    domain = sg.Domain(nonnegative=("edges", "nodes"))
    is_semidefinite = True

    def diagonal_operator(self):
        return self.degree_operator() + self.node_operator()

    def fields(self):
        return {"slack": lambda x: x[self.part("nodes")]}


@dataclass(frozen=True)
class Signless(sg.Variable):
    space_type = SignlessSpace


def off_diagonal(A):
    return cp.multiply(OFF_DIAGONAL, A)


# What each variable asks of a symmetric matrix
DOMAINS = {
    sg.GeneralizedLaplacian: lambda A: [off_diagonal(A) <= 0, cp.sum(A, axis=1) >= 0],
    sg.Symmetric: lambda A: [],
    Adjacency: lambda A: [A >= 0, cp.diag(A) == 0],
    Signless: lambda A: [A >= 0, cp.diag(A) >= cp.sum(off_diagonal(A), axis=1)],
}
TARGET = np.linalg.inv(S) - 0.5
MASK = np.abs(np.subtract.outer(np.arange(P), np.arange(P))) % 3 != 2

# Each model, in the library's terms and in plain CVXPY
MODELS = {
    "a likelihood": (
        lambda G: (sg.Gaussian(S) + sg.L1(0.02), []),
        lambda A: (cp.trace(S @ A) - cp.log_det(A) + 0.02 * cp.norm1(off_diagonal(A)), []),
    ),
    "a projection": (
        lambda G: (sg.Nearest(TARGET), [sg.Support(MASK), sg.OffDiagonalBudget(1.0)]),
        lambda A: (
            cp.sum_squares(A - TARGET),
            [cp.multiply(~MASK, A) == 0, cp.norm1(off_diagonal(A)) <= 1],
        ),
    ),
    "no built-in loss": (
        lambda G: (cp.norm(G.matrix @ S - OFF_DIAGONAL, "fro") + sg.SquaredFrobenius(0.1), []),
        lambda A: (
            cp.norm(A @ S - OFF_DIAGONAL, "fro") + 0.1 * cp.sum_squares(off_diagonal(A)),
            [],
        ),
    ),
}
CASES = [(k, m) for k in DOMAINS for m in MODELS if (k, m) != (Adjacency, "a likelihood")]


@pytest.mark.parametrize(("kind", "name"), CASES, ids=lambda v: getattr(v, "__name__", v))
def test_a_variable_is_solved_as_it_describes_itself(kind, name):
    ours, plain = MODELS[name]
    A = cp.Variable((P, P), symmetric=True)
    objective, constraints = plain(A)
    program = cp.Problem(cp.Minimize(objective), constraints + DOMAINS[kind](A))
    expected = program.solve("SCS", eps=1e-10)

    G = kind(nodes=P)
    problem = sg.Problem(G, *ours(G))
    for backend in "fast", "reference":
        fit = problem.solve(backend)
        np.testing.assert_allclose(fit.matrix, A.value, atol=1e-4)
        assert fit.lower_bound <= expected + 1e-8 and fit.gap < 1e-5 * P
    assert sg.verify(lambda _: A.value, problem).verdict == "agree"
    assert sg.verify(lambda _: 1.01 * A.value, problem).verdict == "disagree"
    assert problem.to_cvxpy()[0].solve("SCS", eps=1e-9) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("kind", [sg.GeneralizedLaplacian, Adjacency, Signless])
def test_a_matrix_outside_the_domain_is_infeasible(kind):
    problem = sg.Problem(kind(), sg.Nearest(TARGET))
    assert not sg.certify(problem, TARGET).feasible


def test_a_result_has_its_variables_own_attributes():
    fit = sg.Problem(Signless(), sg.Gaussian(S)).solve()
    np.testing.assert_allclose(fit.slack, 2 * fit.matrix.diagonal() - fit.matrix.sum(axis=1))
    assert not hasattr(fit, "laplacian")
    fit = sg.Problem(sg.GeneralizedLaplacian(), sg.Gaussian(S)).solve()
    np.testing.assert_allclose(fit.self_loops, fit.matrix.sum(axis=1), atol=1e-12)
    assert fit.edges().weight.min() > 0


def test_a_likelihood_on_matrices_that_are_never_definite_is_refused():
    with pytest.raises(sg.UnsupportedError, match="definite"):
        sg.Problem(Adjacency(), sg.Gaussian(S))


@pytest.mark.parametrize("kind", [sg.GeneralizedLaplacian, sg.Symmetric, Signless])
@pytest.mark.parametrize(
    "objective", [sg.StudentT(X, 5.0) + sg.L1(0.05), sg.Gaussian(S) + sg.MCP(0.1)], ids=repr
)
def test_a_variable_works_in_the_outer_loops(kind, objective):
    problem = sg.Problem(kind(), objective)
    fit = problem.solve()
    assert fit.objective == pytest.approx(problem.solve("reference").objective, abs=1e-4)
    assert fit.step_gap < 1e-4


def variable_with(base=sg.Space, **members):
    members = {"diagonal_operator": lambda space: space.degree_operator(), **members}
    return type("Mine", (sg.Variable,), {"space_type": type("MySpace", (base,), members)})()


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"off_diagonal_sign": 0.5}, "off_diagonal_sign"),
        ({"entries_per_node": 2}, "entries_per_node"),
        ({"domain": sg.Domain(nonnegative="edges")}, "nonnegative"),
        ({"domain": sg.Domain(nonnegative=("nodes",))}, "nonnegative"),
        ({"domain": sg.Domain(semidefinite=True)}, "semidefinite"),
        ({"diagonal_operator": lambda space: space.degree_operator().toarray()}, "csr_array"),
        ({"entries_per_node": 1}, "each node's own entry"),
        ({"counts_components": True}, "counts_components"),
        ({"base": sg.Laplacian.space_type, "off_diagonal_sign": 1}, "trace_cost.*sg.Space"),
        ({"base": sg.Symmetric.space_type, "entries_per_node": 0}, "does not hold"),
    ],
)
def test_a_space_that_contradicts_itself_is_refused(members, cause):
    with pytest.raises(sg.InputError, match=cause):
        sg.Problem(variable_with(**members), sg.Nearest(TARGET))


def test_signs_with_a_free_diagonal_are_an_attractive_precision():
    variable = variable_with(
        off_diagonal_sign=-1,
        entries_per_node=1,
        is_semidefinite=True,
        domain=sg.Domain(nonnegative=("edges",), semidefinite=("matrix",)),
        diagonal_operator=lambda space: space.node_operator(),
    )
    expected = sg.Problem(sg.Precision(), sg.Gaussian(S), [sg.Attractive()]).solve().matrix
    found = sg.Problem(variable, sg.Gaussian(S)).solve().matrix
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_smoothness_can_reward_an_edge_of_a_matrix_that_is_not_semidefinite():
    assert (
        sg.Problem(Adjacency(), sg.Smoothness(X) + sg.SquaredFrobenius(1.0)).solve().objective < 0
    )


@pytest.mark.parametrize("seed", [5, 10, 12])
@pytest.mark.parametrize("penalty", [sg.L1(0.0), sg.SCAD(0.1)])
def test_a_generalized_laplacian_is_solved_beside_a_near_copy(seed, penalty):
    X = np.random.default_rng(seed).normal(size=(36, 6))
    X[:, 1] = X[:, 0] + 1e-4 * X[:, 1]
    fit = sg.Problem(sg.GeneralizedLaplacian(), sg.Gaussian(np.corrcoef(X.T)) + penalty).solve()
    assert fit.step_gap < 1e-3
