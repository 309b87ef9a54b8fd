"""The bound on a tree, against the best of all the trees on five nodes."""

from itertools import combinations

import cvxpy as cp
import numpy as np
import pytest

import structgraph as sg
from tests import oracle

P = 5
SCALES = np.linspace(0.7, 1.6, P)
S = oracle.covariance(oracle.clustered_samples(P) * SCALES)


def trees():
    for edges in combinations(combinations(range(P), 2), P - 1):
        adjacency = np.zeros((P, P))
        adjacency[tuple(zip(*edges, strict=True))] = 1
        if oracle.n_components(adjacency) == 1:
            yield edges


def laplacian_on(edges):
    """Each weight is one over the variance of the difference of its ends."""
    L = np.zeros((P, P))
    for i, j in edges:
        difference = np.eye(P)[i] - np.eye(P)[j]
        L += np.outer(difference, difference) / (difference @ S @ difference)
    return L


def precision_on(edges):
    """The inverses of the pairs' covariances, with each node counted once."""
    theta = np.diag(1 / S.diagonal())
    for edge in edges:
        block = np.ix_(edge, edge)
        theta[block] += np.linalg.inv(S[block]) - np.diag(1 / S[block].diagonal())
    return theta


@pytest.mark.parametrize("weight", [1.0, 3.0])
@pytest.mark.parametrize(
    ("variable", "best_on", "nullity"),
    [(sg.Laplacian, laplacian_on, 1), (sg.Precision, precision_on, 0)],
)
def test_any_tree_gets_the_optimum_as_its_bound(variable, best_on, nullity, weight):
    matrices = [best_on(edges) for edges in trees()]
    values = [weight * (np.sum(S * A) - oracle.log_gdet(A, nullity)) for A in matrices]
    problem = sg.Problem(variable(), weight * sg.Gaussian(S), [sg.Tree()])
    for chosen in np.argmin(values), np.argmax(values):
        proof = sg.certify(problem, matrices[chosen])
        assert min(values) - 1e-9 < proof.lower_bound < min(values)
        assert proof.gap == pytest.approx(values[chosen] - min(values), abs=1e-9)


def test_a_linear_cost_and_a_constant_enter_the_bound():
    G = sg.Laplacian(nodes=P)
    problem = sg.Problem(G, sg.Gaussian(S) + (0.5 * cp.sum(G.weights) - 7), [sg.Tree()])
    costs = S.diagonal()[:, None] + S.diagonal() - 2 * S + 0.5
    best = min(sum(1 + np.log(costs[edge]) for edge in edges) for edges in trees())
    proof = sg.certify(problem, laplacian_on(next(trees())))
    assert proof.lower_bound == pytest.approx(best - np.log(P) - 7)


@pytest.mark.parametrize("penalty", [sg.LogDegree(1.0), sg.MCP(0.1)], ids=repr)
def test_a_tree_without_a_closed_form_has_no_bound(penalty):
    problem = sg.Problem(sg.Laplacian(), sg.Gaussian(S) + penalty, [sg.Tree()])
    assert sg.certify(problem, laplacian_on(next(trees()))).lower_bound == -np.inf
