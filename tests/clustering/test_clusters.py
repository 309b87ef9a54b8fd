"""The estimators' clusters are judged by what they recover."""

import numpy as np
import pytest
from scipy.linalg import block_diag
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

import structgraph as sg
from structgraph import datasets, metrics
from structgraph._util import driver
from structgraph.clustering.choice import Similarity


def grouped(sizes, n, seed, strength=1.0):
    rng, labels = np.random.default_rng(seed), np.repeat(range(len(sizes)), sizes)
    factors = strength * rng.normal(size=(n, len(sizes)))
    return factors[:, labels] + rng.normal(size=(n, len(labels))), labels


def test_digits_beat_the_partition_of_lowest_objective():
    images, digits = (part[200:600] for part in load_digits(return_X_y=True))
    terms = [sg.Components(10), sg.Degree(1.0)]
    literal = sg.Problem(sg.Laplacian(), sg.Gaussian(np.corrcoef(images)), terms).solve()
    fitted = sg.KComponentGraph(10).fit(images.T)
    assert literal.objective < fitted.result_.objective
    assert adjusted_rand_score(digits, fitted.node_labels_) > 0.78
    assert adjusted_rand_score(digits, literal.labels) < 0.78


@pytest.mark.parametrize("sizes", [[80, 20, 8, 4], [40, 20, 10, 5, 3], [100, 6], [6] * 20], ids=str)
@pytest.mark.parametrize("given", [True, False])
def test_uneven_and_many_groups(sizes, given):
    X, labels = grouped(sizes, 400, seed=len(sizes))
    fitted = sg.KComponentGraph(len(sizes) if given else "auto").fit(X)
    assert adjusted_rand_score(labels, fitted.node_labels_) == 1


@pytest.mark.filterwarnings("ignore:One value holds")
@pytest.mark.parametrize("nu", [None, 4])
@pytest.mark.parametrize("strength", [0, 0.5, 3])
@pytest.mark.parametrize(("n", "p"), [(500, 20), (30, 120), (3000, 8)])
def test_one_factor_or_noise_is_one_cluster(n, p, strength, nu):
    rng = np.random.default_rng(p)
    X = rng.normal(size=(n, p)) + strength * rng.normal(size=(n, 1)) * rng.uniform(0.4, 1, p)
    X /= np.sqrt(rng.chisquare(nu, (n, 1)) / nu) if nu else 1
    assert sg.KComponentGraph().fit(X).n_components_ == 1


def test_opposite_loadings_are_two_clusters():
    X, _ = grouped([20], 300, 0)
    assert sg.KComponentGraph(signs="keep").fit(X * np.repeat([1, -1], 10)).node_labels_.sum() == 10


def test_a_crash_does_not_decide_the_clusters():
    X, labels = grouped([15] * 4, 300, 0, strength=0.6)
    X[:6] = 12 * np.tile(np.random.default_rng(1).normal(size=(6, 4)), 15)
    assert adjusted_rand_score(labels, sg.KComponentGraph(4).fit(X).node_labels_) == 1


@pytest.mark.parametrize("nu", [None, 4])
def test_a_penalty_leaves_the_clusters_alone(nu):
    X, _ = grouped([20] * 3, 100, 0, strength=0.4)
    plain = sg.KComponentGraph(5, nu=nu).fit(X)
    for alpha in 1e-4, 5e-3, 0.1:
        sparse = sg.KComponentGraph(5, alpha=alpha, nu=nu).fit(X)
        assert np.array_equal(sparse.node_labels_, plain.node_labels_)
    assert sparse.adjacency_.nnz < plain.adjacency_.nnz / 2


def test_the_fit_is_optimal_on_its_clusters():
    fitted = sg.KComponentGraph(3).fit(grouped([4, 5, 3], 100, 0)[0])
    assert fitted.problem_.is_convex
    sg.verify(lambda _: fitted.result_, fitted.problem_).check()


def test_clusters_respect_the_callers_constraints():
    class Tied(sg.Constraint):
        def cvx(self, w):
            return [w[10] >= 0.05]  # between nodes 0 and 11

    X, _ = grouped([6, 6], 200, 0)
    halves = np.arange(12) % 2
    masked = sg.KComponentGraph(2, constraints=sg.Support(halves[:, None] == halves)).fit(X)
    assert masked.node_labels_.tolist() == halves.tolist()
    with pytest.raises(sg.SearchError):  # a partition exists, but no search looks for it
        sg.KComponentGraph(2, constraints=Tied()).fit(X)


def test_as_many_clusters_as_there_can_be():
    labels = sg.KComponentGraph(9).fit(grouped([9, 9], 100, 0)[0]).node_labels_
    assert np.bincount(labels).tolist() == [2] * 9


@pytest.mark.parametrize("n_components", [4, "auto"])
def test_bipartite_clusters(n_components):
    X, labels = grouped([15] * 4, 300, 0)
    fitted = sg.BipartiteGraph(np.arange(60) % 5 > 0, n_components=n_components).fit(X)
    assert adjusted_rand_score(labels, fitted.node_labels_) == 1


@pytest.mark.parametrize("n", [2000, 40, 22])
@pytest.mark.parametrize("seed", range(3))
def test_samples_from_the_pseudo_inverse(n, seed):
    sizes, order = [4, 14, 2, 10], np.random.default_rng(seed).permutation(30)
    L = block_diag(*(datasets.k_component_graph(size, 1, 0.8, seed=seed).matrix for size in sizes))
    truth = datasets.Planted(L[np.ix_(order, order)], np.repeat(range(4), sizes)[order], 4)
    X = truth.sample(n, levels=False, seed=seed)
    assert np.abs(X @ np.eye(4)[truth.labels]).max() < 1e-10
    losses = [sg.Gaussian(X.T @ X / n), sg.StudentT(X, 30), sg.Gaussian.from_samples(X.round(7))]
    fits = [sg.Problem(sg.Laplacian(), loss, [sg.Components(4)]).solve() for loss in losses]
    estimators = [sg.KComponentGraph(4), sg.KComponentGraph(), sg.KComponentGraph(4, nu=5)]
    for fit in fits + [estimator.fit(X).result_ for estimator in estimators]:
        assert adjusted_rand_score(truth.labels, fit.labels) == 1
    assert n < 2000 or metrics.relative_error(truth, fits[0]) < 0.15


@pytest.mark.parametrize("k", [2, 4])
def test_no_component_cuts_or_crosses_more_groups_of_zero_sum_than_it_must(k):
    truth = datasets.k_component_graph(24, 3)
    X = truth.sample(500, levels=False)
    literal = sg.Problem(sg.Laplacian(), sg.Gaussian.from_samples(X), [sg.Components(k)]).solve()
    for labels in literal.labels, sg.KComponentGraph(k).fit(X).node_labels_:
        assert len(set(zip(labels, truth.labels, strict=True))) == max(k, 3)


def test_the_chosen_count_gives_the_same_clusters_as_when_it_is_given():
    X, _ = grouped([25, 15, 10, 10], 80, 0, strength=0.6)
    chosen = sg.KComponentGraph().fit(X)
    table = chosen.selection_["n_components"].table
    assert table["score"].idxmax() == chosen.n_components_ > 1
    assert np.array_equal(
        chosen.node_labels_, sg.KComponentGraph(chosen.n_components_).fit(X).node_labels_
    )


def test_no_count_is_scored_for_noise(monkeypatch):
    monkeypatch.setattr(Similarity, "ranked", lambda *_: pytest.fail("A count was scored."))
    fitted = sg.KComponentGraph().fit(np.random.default_rng(0).normal(size=(100, 60)))
    assert fitted.n_components_ == 1
    assert fitted.selection_["n_components"].table.index.tolist() == [1]


def test_the_scoring_of_counts_stops_at_the_deadline(monkeypatch):
    class Clock:  # only the ranking of a count's candidates takes time
        now = 0.0

        def time(self):
            return self.now

        perf_counter = time

    def ranked(*arguments, original=Similarity.ranked):
        clock.now += 1
        return original(*arguments)

    monkeypatch.setattr(driver, "time", clock := Clock())
    monkeypatch.setattr(Similarity, "ranked", ranked)
    X, _ = grouped([10] * 6, 300, 0)
    with pytest.warns(sg.ConvergenceWarning, match="time_limit"):
        fitted = sg.KComponentGraph(time_limit=10).fit(X)
    assert fitted.selection_["n_components"].table.index.tolist() == list(range(1, 9))
    assert fitted.n_components_ == 6
    assert fitted.result_.status.solved
