"""`GraphClustering` is judged by what it recovers, and by what it finds in a single cloud."""

import numpy as np
import pytest
from scipy import sparse
from scipy.signal import lfilter
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import structgraph as sg
from structgraph.clustering import clouds, count

CLOUDS = {
    "round": lambda rng: rng.normal(size=(150, 2)),
    "line": lambda rng: rng.normal(size=(100, 1)),
    "stretched": lambda rng: rng.normal(size=(150, 5)) @ rng.normal(size=(5, 5)),
    "wide": lambda rng: rng.normal(size=(40, 300)),
    "flat": lambda rng: rng.random((150, 2)),
    "heavy tails": lambda rng: rng.normal(size=(150, 4)) / np.sqrt(rng.chisquare(3, (150, 1))),
    "log-normal": lambda rng: rng.lognormal(size=(200, 4)),
    "exponential, skewed left": lambda rng: -rng.exponential(size=(300, 4)),
    "series": lambda rng: lfilter([1], [1, -0.9], rng.normal(size=(200, 20)), axis=0),
    "random walks": lambda rng: rng.normal(size=(150, 8)).cumsum(axis=0),
    "rounded": lambda rng: np.round(rng.normal(size=(1000, 2))),
    "yes or no": lambda rng: rng.random((300, 5)) < 0.4,
    "resampled": lambda rng: rng.normal(size=(80, 3))[rng.integers(80, size=300)],
}


@pytest.mark.parametrize("kind", CLOUDS)
@pytest.mark.parametrize("seed", range(2))
def test_a_cloud_is_one_cluster(kind, seed):
    fitted = sg.GraphClustering().fit(CLOUDS[kind](np.random.default_rng(seed)))
    assert fitted.n_clusters_ == 1
    assert not fitted.labels_.any()


@pytest.mark.parametrize("sizes", [[100, 100], [100] * 3, [200, 40, 15], [10] * 9], ids=str)
@pytest.mark.parametrize("given", [True, False])
def test_blobs_that_lie_far_apart(sizes, given):
    centres = [[12 * (c % 3), 12 * (c // 3) + 5 * (c % 3 == 1)] for c in range(len(sizes))]
    X, labels = make_blobs(sizes, centers=centres, random_state=0)
    found = sg.GraphClustering(len(sizes) if given else "auto").fit_predict(X)
    assert adjusted_rand_score(labels, found) == 1


@pytest.mark.parametrize("n_clusters", [5, "auto"])
def test_a_few_noisy_rows_of_many_features_are_not_peeled_off(n_clusters):
    rng = np.random.default_rng(0)
    labels = np.repeat(range(5), [20, 15, 12, 10, 8])
    noise = rng.normal(size=(65, 1000)) * rng.uniform(0.7, 1.4, (65, 1))
    X = 0.4 * rng.normal(size=(5, 1000))[labels] + noise
    assert adjusted_rand_score(labels, sg.GraphClustering(n_clusters).fit_predict(X)) > 0.95


@pytest.mark.parametrize("far", range(3))
def test_the_nearest_components_are_joined(far):
    centres = np.roll([[100, 0], [0, 0], [0, 20]], far, axis=0)
    X, labels = make_blobs(150, centers=centres, random_state=0)
    assert adjusted_rand_score(labels == far, sg.GraphClustering(2).fit_predict(X)) == 1


@pytest.mark.parametrize("n_clusters", [2, 3, "auto"])
@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_sparse_rows_give_the_clusters_of_dense_ones(kind, n_clusters):
    rng = np.random.default_rng(0)
    labels = np.arange(150) % 3
    rates = np.where(np.arange(60) % 3 == labels[:, None], 0.7, 0.02)
    X = (rng.random(rates.shape) < rates) * rng.uniform(0.5, 1, rates.shape)
    found = sg.GraphClustering(n_clusters).fit_predict(kind(X))
    assert np.array_equal(found, sg.GraphClustering(n_clusters).fit_predict(X))
    assert n_clusters == 2 or adjusted_rand_score(labels, found) == 1


def test_order_unit_and_origin_do_not_matter():
    X, _ = make_blobs(200, 4, centers=5, cluster_std=4, random_state=0)
    labels = sg.GraphClustering(5).fit_predict(X)
    order = np.random.default_rng(0).permutation(200)
    assert adjusted_rand_score(labels[order], sg.GraphClustering(5).fit_predict(X[order])) == 1
    for moved in X * 1e-13, X * 1e6, X + 1e8:
        assert np.array_equal(labels, sg.GraphClustering(5).fit_predict(moved))


def test_copies_share_a_cluster_and_count_for_their_number():
    rng = np.random.default_rng(0)
    labels = np.arange(3000) % 2
    X = (rng.random((3000, 5)) < 0.1) ^ (labels[:, None] == 1)
    fitted = sg.GraphClustering(2).fit(X)
    assert len(np.unique(np.c_[X, fitted.labels_], axis=0)) == len(np.unique(X, axis=0))
    assert adjusted_rand_score(labels, fitted.labels_) > 0.9
    A = fitted.affinity_matrix_
    assert A.shape == (3000, 3000)
    assert (A != A.T).nnz == 0
    assert A.sum(axis=1).min() > 0


@pytest.mark.parametrize("n", [2, 3, 4, 12])
def test_every_count_up_to_the_number_of_rows(n):
    X = np.random.default_rng(0).normal(size=(n, 3))
    assert sg.GraphClustering().fit(X).n_clusters_ == 1
    for k in range(1, n + 1):
        assert set(sg.GraphClustering(k).fit_predict(X)) == set(range(k))


def test_more_clusters_than_distinct_rows_are_refused():
    assert sg.GraphClustering().fit(np.ones((10, 2))).n_clusters_ == 1
    with pytest.raises(sg.InputError, match="the 3 distinct rows"):
        sg.GraphClustering(4).fit(np.tile(np.eye(3), (5, 1)))


def test_more_rows_than_a_dense_graph_could_hold():
    X, labels = make_blobs(10_500, 5, centers=4 * np.eye(5)[:3], random_state=0)
    assert adjusted_rand_score(labels, sg.GraphClustering(3).fit_predict(X)) > 0.97


def test_independent_answers_are_one_cluster_and_related_ones_are_not():
    rng = np.random.default_rng(0)
    coins = [1.0 * (rng.random((300, 10)) < 0.5) for _ in range(6)]
    assert sum(sg.GraphClustering().fit(X).n_clusters_ > 1 for X in coins) <= 1
    chances = np.repeat(0.1 + 0.8 * np.kron(np.eye(3), np.ones(6)), 100, axis=0)
    assert sg.GraphClustering().fit(1.0 * (rng.random(chances.shape) < chances)).n_clusters_ == 3


@pytest.mark.parametrize(("k", "size"), [(3, 60), (20, 12)])
def test_a_table_that_is_sorted_by_class_is_no_series(k, size):
    X, labels = make_blobs(k * size, 10, centers=k, cluster_std=2.5, shuffle=False, random_state=0)
    found = sg.GraphClustering().fit_predict(X)
    assert adjusted_rand_score(labels, found) > 0.9
    order = np.random.default_rng(0).permutation(len(X))
    assert adjusted_rand_score(found[order], sg.GraphClustering().fit_predict(X[order])) == 1


def test_rows_that_are_sorted_by_value_keep_their_clusters():
    X, labels = make_blobs(200, centers=[[0, 0], [7, 0]], random_state=0)
    order = np.argsort(X[:, 0])
    assert adjusted_rand_score(labels[order], sg.GraphClustering().fit_predict(X[order])) > 0.95


def test_the_regimes_of_a_series_are_clusters():
    rng = np.random.default_rng(0)
    labels = np.arange(300) // 50 % 3
    X = lfilter([1], [1, -0.8], rng.normal(size=(300, 6)), axis=0) + 12 * np.eye(6)[labels]
    assert adjusted_rand_score(labels, sg.GraphClustering().fit_predict(X)) == 1


def test_skewed_rows_keep_their_clusters():
    labels = np.arange(200) % 2
    logs = 0.4 * np.random.default_rng(0).normal(size=(200, 4)) + 2 * labels[:, None]
    assert adjusted_rand_score(labels, sg.GraphClustering().fit_predict(np.exp(logs))) > 0.95


def on_a_grid(n, jitter):
    rng = np.random.default_rng(0)
    labels = np.arange(n) % 3
    X = np.array([[0, 0], [5, 0], [0, 5]])[labels] + rng.normal(size=(n, 2))
    return np.round(2 * X) / 2 + jitter * rng.normal(size=(n, 2)), labels


@pytest.mark.parametrize("jitter", [1e-14, 1e-6, 0.02, 0.06])
@pytest.mark.parametrize(("n", "kind"), [(3000, sparse.csr_array), (6000, np.asarray)])
def test_near_copies_are_clustered_as_well_as_copies(n, kind, jitter):
    X, labels = on_a_grid(n, jitter)
    fitted = sg.GraphClustering(3).fit(kind(X))
    assert adjusted_rand_score(labels, fitted.labels_) > 0.95
    A = fitted.affinity_matrix_
    assert (A != A.T).nnz == 0
    assert A.sum(axis=1).min() > 0


@pytest.mark.parametrize("k", [2, 5, 50, 60])
def test_many_far_blobs_stay_whole(k):
    X, labels = make_blobs(1800, 10, centers=60, cluster_std=0.3, random_state=0)
    found = sg.GraphClustering(k).fit_predict(X)
    assert len(set(found)) == k
    assert len(set(zip(found, labels, strict=True))) == 60


def test_noise_needs_few_eigenvalues_and_no_score(monkeypatch):
    asked = []
    solve = clouds.lowest_eigenpairs
    monkeypatch.setattr(clouds, "lowest_eigenpairs", lambda W, k: asked.append(k) or solve(W, k))
    monkeypatch.setattr(count, "_rows", lambda *_: pytest.fail("A count was scored."))
    X = np.random.default_rng(0).normal(size=(400, 50))
    assert sg.GraphClustering().fit(X).n_clusters_ == 1
    assert asked == [clouds.FIRST_COUNT] * (clouds.CLOUDS + 1)


@pytest.mark.parametrize("kind", ["round", "log-normal", "blobs"])
def test_the_first_count_of_eigenvalues_changes_no_answer(kind, monkeypatch):
    rng = np.random.default_rng(0)
    blobs, _ = make_blobs(200, 5, centers=8, random_state=0)
    X = blobs if kind == "blobs" else CLOUDS[kind](rng)
    answers = set()
    for first in 2, 4, 30:
        monkeypatch.setattr(clouds, "FIRST_COUNT", first)
        answers.add(clouds.compare_with_clouds(X, np.ones(len(X)), np.arange(len(X)), 30))
    assert len(answers) == 1
