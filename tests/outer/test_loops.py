"""Agreement cannot test the shared outer loops: descent, planted graphs and brute force do."""

from functools import cache
from itertools import combinations, product

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import structgraph as sg
from structgraph import datasets, metrics
from structgraph.outer.subproblem import Subproblem
from structgraph.outer.support.attachment import attachments, splitting_floor
from tests import oracle

X = oracle.clustered_samples(14, groups=3)
S = oracle.covariance(X)


@pytest.mark.parametrize("method", ["auto", "bcd"])
@pytest.mark.parametrize(
    ("variable", "objective"),
    [
        (sg.Laplacian(), sg.Gaussian(S) + sg.KyFan(3, 2.0)),
        (sg.Laplacian(), sg.Gaussian(S) + sg.LogPenalty(0.01, 0.05)),
        (sg.Laplacian(), sg.Gaussian(S) + sg.Spectral(3, 3.0)),
        (sg.Laplacian(), sg.StudentT(X, 4)),
        (sg.Precision(), sg.StudentT(X, 4) + sg.SCAD(0.1)),
    ],
)
def test_reweighting_descends(variable, objective, method):
    problem = sg.Problem(variable, objective)
    fit, one_round = problem.solve(method=method), problem.solve_quietly(method="bcd", max_iter=1)
    assert fit.status == "converged"
    assert np.diff(fit.history).max() < 1e-8
    assert fit.history[-1] == fit.objective < one_round.objective - 1e-4


@pytest.mark.parametrize("method", ["auto", "bcd"])
@pytest.mark.parametrize("k", [2, 5])
@pytest.mark.parametrize("scale", [1e-4, 1.0])
def test_planted_clusters(k, method, scale):
    returns, sectors = datasets.sector_returns(40, k, 300, seed=k)
    loss = sg.Gaussian(scale * returns.corr())
    problem = sg.Problem(sg.Laplacian(), loss, [sg.Components(k), sg.Degree(1 / scale)])
    fit = problem.solve(method=method)
    assert adjusted_rand_score(sectors, fit.labels) == 1
    assert fit.laplacian.diagonal() == pytest.approx(1 / scale)
    expected = (loss.S * fit.laplacian).sum() - oracle.log_gdet(fit.laplacian, k)
    assert fit.objective == pytest.approx(expected)


@pytest.mark.parametrize("degrees", [[], [sg.Degree(1.0)]])
@pytest.mark.parametrize("k", [1, 2, 3, 5, 7])
def test_exactly_k_components(k, degrees):
    for covariance in S, np.eye(14):
        fit = sg.Problem(
            sg.Laplacian(), sg.Gaussian(covariance), [sg.Components(k), *degrees]
        ).solve()
        assert oracle.n_components(fit.laplacian) == k
        assert fit.status == ("optimal" if k == 1 else "converged")


@pytest.mark.parametrize("method", ["auto", "bcd"])
def test_nearest_k_component_graph(method):
    truth = datasets.modular_graph(30, 3, 0.7, 0.03)
    L0 = truth.matrix / truth.matrix.diagonal().mean()
    problem = sg.Problem(sg.Laplacian(), sg.Nearest(L0), [sg.Components(3), sg.Degree(1.0)])
    assert adjusted_rand_score(truth.labels, problem.solve(method=method).labels) == 1


def test_without_a_log_det_split_data_stays_split():
    L0 = datasets.k_component_graph(20, 4).matrix
    fit = sg.Problem(sg.Laplacian(), sg.Nearest(L0), [sg.Components(2)]).solve()
    np.testing.assert_allclose(fit.laplacian, L0, atol=1e-5)
    assert fit.labels.max() + 1 == 4


def best_partition(S, k, degrees):
    @cache
    def cost(nodes):
        if len(nodes) == 1:
            return np.inf if degrees else 0.0
        return (
            sg.Problem(sg.Laplacian(), sg.Gaussian(S[np.ix_(nodes, nodes)]), degrees)
            .solve()
            .objective
        )

    def groups(labels):
        return [tuple(i for i, own in enumerate(labels) if own == label) for label in range(k)]

    every = (groups((0, *rest)) for rest in product(range(k), repeat=len(S) - 1))
    return min(sum(map(cost, parts)) for parts in every if all(parts))


def test_against_every_partition(record_property):
    found = []
    for seed, (p, k), degrees in product(
        range(5), [(6, 2), (7, 3), (8, 2), (8, 3)], [[], [sg.Degree(1)]]
    ):
        S = oracle.covariance(oracle.clustered_samples(p, 12, groups=seed % 3 + 1, seed=seed))
        fit = sg.Problem(sg.Laplacian(), sg.Gaussian(S), [sg.Components(k), *degrees]).solve()
        best = best_partition(S, k, degrees)
        assert fit.objective > best - 1e-6
        found.append(fit.objective < best + 1e-6)
    record_property("global optimum found", f"{sum(found)} of {len(found)}")
    print(f"The global optimum was found in {sum(found)} of {len(found)} problems.")
    assert np.mean(found) >= 0.9


def test_local_moves_mend_a_wrong_start():
    returns, sectors = datasets.sector_returns(30, 3, 300)
    loss, wrong = sg.Gaussian(returns.corr()), np.roll(np.arange(30) // 10, 3)
    start = sg.Problem(
        sg.Laplacian(), loss, [sg.Support(wrong[:, None] == wrong), sg.Degree(1)]
    ).solve()
    problem = sg.Problem(sg.Laplacian(), loss, [sg.Components(3), sg.Degree(1)])
    assert adjusted_rand_score(sectors, problem.solve(start=start).labels) == 1
    assert problem.solve(start=start, method="bcd").objective == pytest.approx(start.objective)


@pytest.mark.parametrize("variable", [sg.Laplacian(), sg.Precision()])
@pytest.mark.parametrize("seed", range(3))
def test_tree_against_every_tree(variable, seed):
    S = oracle.covariance(oracle.clustered_samples(5, seed=seed) * [1, 2, -1, 0.5, 1])
    values = []
    for chosen in combinations(combinations(range(5), 2), 4):
        mask = np.zeros((5, 5), dtype=bool)
        mask[tuple(np.transpose(chosen))] = True
        if oracle.n_components(mask | mask.T) == 1:
            fit = sg.Problem(variable, sg.Gaussian(S), [sg.Support(mask | mask.T)]).solve()
            values.append(fit.objective)
    tree = sg.Problem(variable, sg.Gaussian(S), [sg.Tree()]).solve()
    assert (len(values), len(tree.edges())) == (125, 4)
    assert tree.objective == pytest.approx(min(values), abs=1e-8)


@pytest.mark.parametrize("k", [3, 6, 10])
def test_components_with_unequal_degrees(k):
    loss, degrees = sg.Gaussian.from_samples(oracle.clustered_samples(30)), np.linspace(0.5, 2, 30)
    fit = sg.Problem(sg.Laplacian(), loss, [sg.Components(k), sg.Degree(degrees)]).solve()
    assert oracle.n_components(fit.laplacian) == k
    assert fit.laplacian.diagonal() == pytest.approx(degrees)


@pytest.mark.parametrize("penalty", [sg.LogPenalty(0.03), sg.MCP(0.4), sg.SCAD(0.3)])
def test_descending_a_concave_penalty_keeps_the_edges_that_reweighting_does(penalty):
    samples = datasets.modular_graph(40, 4, 0.3, 0.02).sample(200)
    problem = sg.Problem(sg.Laplacian(), sg.Gaussian.from_samples(samples) + penalty)
    direct, plain = problem.solve(), problem.solve(method="bcd")
    oracle.assert_stationary(problem, direct)
    assert direct.n_iter <= 3 < plain.n_iter
    assert len(direct.edges()) == pytest.approx(len(plain.edges()), rel=0.03)
    assert metrics.edge_f1(plain, direct) > 0.9


@pytest.mark.parametrize(
    ("variable", "penalties"),
    [
        (sg.Laplacian(), []),
        (sg.Laplacian(), [sg.LogDegree(0.02), sg.SquaredFrobenius(0.01)]),
        (sg.Precision(), [sg.L1(0.02)]),
    ],
)
def test_student_t_does_not_crawl_along_its_scale(variable, penalties):
    loss = sg.StudentT(oracle.clustered_samples(40, 300), 3)
    problem = sg.Problem(variable, sum(penalties, loss))
    fit, plain = problem.solve(), problem.solve(method="bcd", tol=1e-8)
    np.testing.assert_allclose(fit.matrix, plain.matrix, atol=1e-5 * plain.matrix.max())
    assert fit.n_iter <= 12


@pytest.mark.parametrize("degrees", [[], [sg.Degree(1.0)]])
def test_the_floor_on_a_merge_is_the_cost_of_a_weak_join(degrees):
    labels = np.arange(14) % 3 == 0
    apart = labels[:, None] != labels
    objective = sg.Gaussian(S) + sg.L1(30.0 * apart)
    whole = sg.Problem(sg.Laplacian(), objective, degrees)
    split = sg.Problem(sg.Laplacian(), objective, [sg.Support(~apart), *degrees]).solve()
    step = Subproblem.of(whole._model)
    x, duals = step.space.vector(split.laplacian), split._solution.duals["degrees"]
    floor = attachments(step, labels.astype(int), x, duals).merging[0, 1]
    assert whole.solve().objective - split.objective == pytest.approx(floor, abs=0.02)


def test_reweighting_does_not_creep_towards_a_linear_programs_vertex():
    objective = sg.Smoothness(oracle.clustered_samples(20, 80, groups=2)) + sg.Spectral(2, 3.0)
    fit = sg.Problem(sg.Laplacian(), objective, [sg.Degree(1.0)]).solve(max_iter=20)
    assert fit.status == "converged"


@pytest.mark.parametrize("time_limit", [None, 0])
def test_a_search_that_finds_nothing_says_whether_it_was_cut_short(time_limit):
    star = np.zeros((14, 14), dtype=bool)
    star[0] = star[:, 0] = True
    problem = sg.Problem(sg.Laplacian(), sg.Gaussian(S), [sg.Support(star), sg.MaxNeighbors(2)])
    with pytest.raises(sg.SearchError, match="Found no graph") as caught:
        problem.solve(time_limit=time_limit)
    assert ("cut short" in str(caught.value)) == (time_limit == 0)


@pytest.mark.parametrize("terms", [[], [sg.Degree(1.0)]], ids=["free", "unit"])
def test_the_bounds_on_splits_and_merges_hold_and_are_close(terms):
    X, _ = datasets.sector_returns(12, 3, 200)
    S = X.corr().to_numpy()

    def solved(labels):
        within = sg.Support(labels[:, None] == labels, allow_isolated=True)
        return sg.Problem(sg.Laplacian(), sg.Gaussian(S), [*terms, within]).solve(tol=1e-9)

    labels, step = (
        np.arange(12) // 4,
        Subproblem.of(sg.Problem(sg.Laplacian(), sg.Gaussian(S), terms)._model),
    )
    fit = solved(labels)
    x = step.space.vector(fit.laplacian)
    floors = attachments(step, labels, x, fit._solution.duals["degrees"]).merging
    for a, b in (0, 1), (0, 2), (1, 2):
        loss = solved(np.where(labels == b, a, labels)).objective - fit.objective
        assert loss - 2 < floors[a, b] <= loss
    for half in [0, 1], [4, 7], [9, 10]:
        gain = solved(np.where(np.isin(np.arange(12), half), 3, labels)).objective - fit.objective
        floor = splitting_floor(step, x, labels == labels[half[0]], np.array(half))
        assert gain - 0.5 < floor <= gain
