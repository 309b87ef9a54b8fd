"""Terms that the library has never seen."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from scipy.spatial.distance import squareform

import structgraph as sg
from structgraph import strategies
from structgraph.api.problem import declare
from tests import oracle

X = oracle.clustered_samples(8)
LOSS = sg.Gaussian(oracle.covariance(X))


@dataclass(frozen=True)
class MaxWeight(sg.Constraint):
    limit: float

    def cvx(self, w):
        return [w <= self.limit, w >= -self.limit]


class Ball(sg.Constraint):
    def cvx(self, w):
        return [cp.norm2(w) <= 0.7]


class Clip(sg.Constraint):
    def project(self, w):
        return np.clip(w, -0.2, 0.2)


class Cubes(sg.Penalty):
    def cvx(self, w):
        return cp.sum(cp.abs(w) ** 3)


class Trace(sg.Constraint):
    acts_on = "matrix"

    def cvx(self, A):
        return cp.trace(A) == 5


class FirstDegree(sg.Constraint):
    acts_on = "degrees"

    def cvx(self, degrees):
        return [degrees[0] == 0.3]


def disguised(term):
    """A built-in term that the library can use only through the public protocol."""
    kind = sg.Constraint if isinstance(term, sg.Constraint) else sg.Penalty
    methods = {
        n: staticmethod(getattr(term, n)) for n in ("cvx", "project", "prox") if hasattr(term, n)
    }
    return type("Disguised", (kind,), {"acts_on": term.acts_on, **methods})()


@given(strategies.problems(loss="gaussian", max_nodes=8))
def test_built_in_terms_give_the_same_answer_through_the_protocol(problem):
    terms = [*problem.objective.terms[1:], *problem.constraints]
    general = declare(problem.variable, problem.loss, [disguised(term) for term in terms])
    expected, found = problem.solve(), general.solve()
    assert np.abs(found.matrix - expected.matrix).max() <= 1e-4 * expected.matrix.max()
    assert found.objective == pytest.approx(expected.objective, rel=1e-6, abs=8e-6)


@pytest.mark.parametrize("term", [MaxWeight(0.2), Trace(), FirstDegree()])
@pytest.mark.parametrize(
    "variable", [sg.Laplacian(), sg.Bipartite([0, 2, 5]), sg.Precision(), sg.FactorPrecision(2)]
)
def test_an_affine_constraint_needs_only_cvx(variable, term):
    budget = [sg.OffDiagonalBudget(4)] * isinstance(variable, sg.FactorPrecision)
    problem = sg.Problem(variable, LOSS, [term, *budget])
    fit = problem.solve()
    sg.verify(lambda _: fit, problem).check()
    assert fit.objective > sg.Problem(variable, LOSS, budget).solve().objective + 1e-4


def test_projections_are_not_merely_applied_in_turn():
    L0 = sg.Problem(sg.Laplacian(), LOSS).solve().laplacian
    found = sg.Problem(sg.Laplacian(), sg.Nearest(L0), [Clip(), sg.Degree(1.0)]).solve()
    expected = sg.Problem(sg.Laplacian(), sg.Nearest(L0), [MaxWeight(0.2), sg.Degree(1.0)])
    np.testing.assert_allclose(found.laplacian, expected.solve("reference").laplacian, atol=1e-4)


def test_the_reference_names_a_missing_cvx():
    problem = sg.Problem(sg.Laplacian(), LOSS, [Clip()])
    with pytest.raises(sg.UnsupportedError, match=r"Clip to define cvx\(\)"):
        problem.solve("reference")
    assert "to define" in problem.explain("reference")


@pytest.mark.parametrize(("objective", "constraints"), [(LOSS, [Ball()]), (LOSS + Cubes(), [])])
def test_cvx_is_enough_for_the_fast_back_end(objective, constraints):
    sg.verify(lambda p: p.solve(), sg.Problem(sg.Laplacian(), objective, constraints)).check()


@pytest.mark.parametrize(("term", "backend"), [(Ball(), "reference"), (MaxWeight(0.3), "fast")])
def test_a_users_term_runs_inside_the_outer_loops(term, backend):
    loss = sg.StudentT(X[:, 1:7], 5)
    problem = sg.Problem(sg.Laplacian(), loss + sg.MCP(0.01), [sg.Components(2), term])
    fit = problem.solve(backend)
    assert fit.labels.max() == 1
    sg.verify(lambda _: fit, problem).check()


class Root(sg.Penalty):
    def surrogate(self, at):
        return [sg.L1(squareform(0.02 / np.sqrt(np.abs(at) + 0.01)))]


class ValuedRoot(Root):
    def value(self, w):
        return 0.08 * np.sqrt(np.abs(w) + 0.01).sum()


@pytest.mark.parametrize("variable", [sg.Laplacian(), sg.Precision()])
def test_a_users_surrogate(variable):
    problem = sg.Problem(variable, LOSS + ValuedRoot())
    fast, reference = problem.solve(), problem.solve("reference")
    bare = sg.Problem(variable, LOSS + Root()).solve()
    assert np.diff(fast.history).max() < 1e-8
    assert len(fast.edges()) < len(sg.Problem(variable, LOSS).solve().edges())
    for other in reference, bare:
        np.testing.assert_allclose(other.matrix, fast.matrix, atol=1e-4)


def test_bind_receives_the_node_names():
    @dataclass(frozen=True)
    class Cap(sg.Constraint):
        node: object
        acts_on = "degrees"

        def bind(self, nodes):
            return Cap(nodes.index(self.node))

        def cvx(self, degrees):
            return [degrees[self.node] <= 0.1]

    loss = sg.Gaussian(pd.DataFrame(X, columns=list("abcdefgh")).corr())
    assert sg.Problem(sg.Laplacian(), loss, [Cap("d")]).solve().laplacian[3, 3] == pytest.approx(
        0.1, 1e-4
    )


@pytest.mark.parametrize("backend", ["fast", "reference"])
def test_constraints_that_contradict(backend):
    with pytest.raises(sg.InfeasibleError):
        sg.Problem(sg.Laplacian(), LOSS, [sg.Degree(1.0), MaxWeight(0.05)]).solve(backend)


def test_malformed_terms():
    class Empty(sg.Constraint):
        pass

    class Misspelt(MaxWeight):
        acts_on = "edges"

    class Short(sg.Constraint):
        def project(self, w):
            return w[1:]

    with pytest.raises(sg.UnsupportedError, match="Empty needs"):
        sg.Problem(sg.Laplacian(), LOSS, [Empty()])
    with pytest.raises(sg.InputError, match="acts_on"):
        sg.Problem(sg.Laplacian(), LOSS, [Misspelt(1)])
    with pytest.raises(sg.InputError, match=r"Short.project\(\) must return"):
        sg.Problem(sg.Laplacian(), LOSS, [Short()]).solve()


def test_a_constant_may_be_symmetric_only_to_its_rounding():
    G = sg.Precision(nodes=8)
    shift = np.corrcoef(X.T)
    shift = (shift + shift.T) / 2
    rounded = shift.copy()
    rounded[0, 1] = np.nextafter(shift[0, 1], 2)
    fits = [sg.Problem(G, LOSS + cp.lambda_max(G.matrix + A)).solve() for A in (shift, rounded)]
    assert fits[1].objective == pytest.approx(fits[0].objective)
