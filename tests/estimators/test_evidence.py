"""The count of samples is what the rows are worth, under memory, gaps and weights."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn.base import clone
from sklearn.model_selection import KFold, PredefinedSplit

import structgraph as sg
from structgraph.preparing.evidence import evidence_of


def series(rng, n, p, persistence):
    return lfilter([1], [1, -persistence], rng.standard_normal((n + 100, p)), axis=0)[100:]


def with_gaps(rng, X, share):
    return np.where(rng.random(X.shape) < share, np.nan, X)


INDEPENDENT_COLUMNS = {
    "no memory": lambda rng: series(rng, 300, 20, 0.0),
    "short memory": lambda rng: series(rng, 300, 20, 0.5),
    "long memory": lambda rng: series(rng, 300, 20, 0.9),
    "alternating": lambda rng: series(rng, 300, 20, -0.8),
    "under noise": lambda rng: series(rng, 300, 20, 0.9) + series(rng, 300, 20, 0.0),
    "some with memory": lambda rng: np.c_[series(rng, 300, 8, 0.9), series(rng, 300, 12, 0.0)],
    "gaps": lambda rng: with_gaps(rng, series(rng, 300, 20, 0.0), 0.6),
    "gaps and memory": lambda rng: with_gaps(rng, series(rng, 300, 20, 0.9), 0.3),
}


@pytest.mark.parametrize("kind", INDEPENDENT_COLUMNS)
def test_chance_correlations_have_the_variance_that_the_count_implies(kind):
    rng = np.random.default_rng(0)
    tables = [INDEPENDENT_COLUMNS[kind](rng) for _ in range(10)]
    pairs = np.triu_indices(20, 1)
    variance = np.mean([pd.DataFrame(X).corr().to_numpy()[pairs] ** 2 for X in tables])
    count = np.median([evidence_of(X, None).count() for X in tables])
    assert count * variance == pytest.approx(1, abs=0.25)


def test_each_pair_has_its_own_count():
    rng = np.random.default_rng(0)
    X = np.c_[series(rng, 2000, 2, 0.9), series(rng, 2000, 18, 0.0)]
    X[100:, 19] = np.nan
    counts = evidence_of(X, None).of_pairs(np.array([0, 0, 2]), np.array([1, 2, 19]))
    assert counts == pytest.approx([2000 * 0.19 / 1.81, 2000, 100], rel=0.25)


@pytest.mark.parametrize("n_classes", [2, 6])
def test_sorting_the_rows_costs_no_evidence(n_classes):
    rng = np.random.default_rng(0)
    centres = 2 * rng.standard_normal((n_classes, 15))
    X = centres.repeat(60, axis=0) + rng.standard_normal((60 * n_classes, 15))
    for rows in X, X[np.argsort(X[:, 0])], rng.permutation(X):
        assert evidence_of(rows, None).count() == len(X)


@pytest.mark.parametrize(
    "estimator",
    [
        sg.GraphicalLasso(),
        sg.GraphicalLasso(criterion="ebic"),
        sg.GraphicalLasso(correlation="spearman"),
        sg.LaplacianGraph("auto"),
    ],
    ids=repr,
)
def test_only_the_ratios_of_weights_matter_to_a_search(estimator):
    X = sg.datasets.sector_returns(12, 3, 150)[0]
    weights = np.random.default_rng(0).integers(1, 4, size=150)
    first = clone(estimator).fit(X, sample_weight=weights).result_.matrix
    for unit in 50, 50.001, 1e-3, 1e-160, 1e160:
        scaled = clone(estimator).fit(X, sample_weight=unit * weights).result_.matrix
        np.testing.assert_allclose(scaled, first, atol=1e-4)


@pytest.mark.parametrize("correlation", ["pearson", "spearman", "kendall"])
@pytest.mark.parametrize("share_of_gaps", [0.0, 0.2])
def test_weighted_correlations_are_those_of_repeated_rows(correlation, share_of_gaps):
    rng = np.random.default_rng(0)
    X = with_gaps(rng, sg.datasets.factor_graph(5, 1).sample(120).round(1), share_of_gaps)
    weights = rng.integers(4, size=120)
    model = sg.GraphicalLasso(0.0, correlation=correlation, missing="pairwise")
    repeated = clone(model).fit(X.repeat(weights, axis=0)).covariance_
    np.testing.assert_allclose(model.fit(X, sample_weight=weights / 7).covariance_, repeated, 1e-4)


@pytest.mark.parametrize("kind", ["positions", "masks", "predefined", "once"])
def test_listed_folds_index_the_callers_rows(kind):
    X = sg.datasets.sector_returns(9, 3, 200)[0].to_numpy().copy()
    X[[0, 50, 51]] = np.nan
    is_kept = ~np.isnan(X[:, 0])
    numbers = np.arange(200) * 7 % 3
    groups = np.arange(200) // 100

    def listed(numbers):
        splitter = PredefinedSplit(numbers)
        return {
            "positions": list(splitter.split()),
            "masks": [(numbers != fold, numbers == fold) for fold in range(3)],
            "predefined": splitter,
            "once": iter(list(splitter.split())),
        }[kind]

    def losses(rows):
        single = sg.GraphicalLasso(cv=listed(numbers[rows])).fit(X[rows])
        lasso = sg.GraphicalLasso(0.1, cv=listed(numbers[rows]))
        joint = sg.JointGraph(lasso).fit(X[rows], groups=groups[rows])
        return np.r_[single.selection_["alpha"].table.cv_loss, joint.selection_.cv_loss]

    np.testing.assert_allclose(losses(slice(None)), losses(is_kept))
    with pytest.raises(sg.InputError, match="cv lists rows that X lacks"):
        sg.GraphicalLasso(cv=listed(numbers)).fit(X[:150])


@pytest.mark.parametrize("criterion", ["cv", "ebic"])
def test_a_search_takes_repeated_rows_as_it_takes_weights(criterion):
    X = sg.datasets.sector_returns(12, 3, 150)[0].to_numpy()
    weights = np.random.default_rng(0).integers(4, size=150)
    model = sg.GraphicalLasso(criterion=criterion)
    repeated = clone(model).fit(X.repeat(weights, axis=0)).precision_
    np.testing.assert_allclose(model.fit(X, sample_weight=weights).precision_, repeated)


def test_answers_that_coincide_by_chance_are_no_copies():
    X = np.random.default_rng(0).random((2000, 3)) < 0.1
    assert sg.GraphicalLasso()._read(X, np.inf).n_samples == 2000


def test_neither_shuffling_nor_sorting_the_rows_changes_a_search():
    rng = np.random.default_rng(0)
    X = 2 * rng.standard_normal((3, 15)).repeat(50, axis=0) + rng.standard_normal((150, 15))
    by_class = sg.GraphicalLasso().fit(X)
    assert by_class.adjacency_.nnz > 30
    for rows in rng.permutation(X), X[np.argsort(X[:, 0])]:
        np.testing.assert_allclose(sg.GraphicalLasso().fit(rows).precision_, by_class.precision_)


@pytest.mark.parametrize("kind", ["memory", "volatility"])
def test_a_series_is_held_out_in_runs(kind):
    rng = np.random.default_rng(0)
    X = series(rng, 200, 20, 0.8 if kind == "memory" else 0.0)
    if kind == "volatility":
        X *= np.exp(0.1 * series(rng, 200, 1, 0.95))
    default, runs = (sg.GraphicalLasso(cv=cv).fit(X).selection_["alpha"] for cv in (None, KFold()))
    pd.testing.assert_frame_equal(default.table, runs.table)


def related_answers(rng, n):
    groups = np.repeat(range(3), 4)
    scores = rng.normal(size=(n, 3))[:, groups] + rng.normal(size=(n, 12))
    return pd.DataFrame(1.0 * (scores > 0))


@pytest.mark.parametrize("keys", [[0], [3, 0, 7, 9], list(range(12)), "total"])
def test_sorting_a_table_by_its_own_values_costs_no_evidence(keys):
    X = related_answers(np.random.default_rng(0), 800)
    ordered = X.loc[X.sum(axis=1).sort_values().index] if keys == "total" else X.sort_values(keys)
    model = sg.GraphicalLasso(criterion="ebic")
    expected = model.fit(X).precision_
    np.testing.assert_allclose(model.fit(ordered).precision_, expected, atol=1e-4)
    assert sg.KComponentGraph().fit(ordered).n_components_ == 3


def test_a_column_that_only_rises_does_not_hide_the_memory_of_the_others():
    X = np.c_[np.arange(300), series(np.random.default_rng(0), 300, 10, 0.9)]
    assert evidence_of(X, None).count() < 60


@pytest.mark.parametrize("season", [2, 7, 12])
def test_memory_counts_at_the_lag_of_a_season(season):
    shocks = np.random.default_rng(season).standard_normal((900, 20))
    X = lfilter([1], np.r_[1, np.zeros(season - 1), -0.8], shocks, axis=0)[300:]
    assert evidence_of(X, None).count() == pytest.approx(600 * 0.36 / 1.64, rel=0.3)


@pytest.mark.parametrize("criterion", ["cv", "ebic"])
def test_heavy_tails_alone_seldom_give_edges(criterion):
    rng = np.random.default_rng(0)
    tables = rng.normal(size=(10, 300, 20)) / np.sqrt(rng.chisquare(6, (10, 300, 1)))
    model = sg.GraphicalLasso(criterion=criterion)
    assert sum(model.fit(X).adjacency_.nnz > 0 for X in tables) <= 2


def test_nu_does_not_shrink_onto_the_commonest_answer():
    X = 1.0 * (np.random.default_rng(0).random((600, 10)) < 0.05)
    with pytest.warns(sg.DataWarning, match="same answers"):
        model = sg.GraphicalLasso(0.1, nu=4).fit(X)
    assert model.result_.nu > 40
    assert (model.covariance_.diagonal() > 0.6 * X.var(axis=0)).all()


def test_a_gap_does_not_hide_heavy_tails_from_the_test_of_changes():
    n_changes = 0
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = lfilter([1], [1, -0.5], rng.normal(size=(1200, 15)), axis=1)
        X /= np.sqrt(rng.chisquare(4, (1200, 1)))
        X[4:6, 3] = np.nan
        model = sg.JointGraph(sg.GraphicalLasso(0.05, missing="em"), beta=0.02)
        with warnings.catch_warnings(action="ignore", category=sg.DataWarning):  # of wild cells
            n_changes += len(model.fit(X, groups=np.arange(1200) % 2).changes())
    assert n_changes <= 2


def one_factor_with_short_columns(seed):
    rng = np.random.default_rng(seed)
    loadings = rng.uniform(0.35, 0.85, 20)
    X = loadings * rng.normal(size=(300, 1)) + np.sqrt(1 - loadings**2) * rng.normal(size=(300, 20))
    for column in range(0, 20, 5):
        X[rng.permutation(300) >= 40, column] = np.nan
    return with_gaps(rng, X, 0.1)


@pytest.mark.filterwarnings("ignore::structgraph.DataWarning")
def test_short_columns_add_no_clusters_to_one_factor():
    model = sg.KComponentGraph(missing="pairwise")
    counts = [model.fit(one_factor_with_short_columns(seed)).n_components_ for seed in range(12)]
    assert np.count_nonzero(np.array(counts) > 1) <= 1


@pytest.mark.filterwarnings("ignore::structgraph.DataWarning")
def test_hidden_factors_do_not_inflate_short_columns():
    for seed in range(6):
        model = sg.LatentGraphicalLasso(0.1, rank=2, missing="em")
        assert model.fit(one_factor_with_short_columns(seed)).scale_.max() < 1.4


@pytest.mark.parametrize("periods", [["T-3", "T-2", "T-1"], ["v1.9", "v1.10", "v1.11"]])
def test_periods_that_could_be_read_two_ways_keep_their_order(periods):
    X = np.random.default_rng(0).normal(size=(300, 5))
    model = sg.JointGraph(sg.GraphicalLasso(0.1), "fused", 0.05)
    assert list(model.fit(X, groups=np.repeat(periods, 100)).estimators_) == periods


@pytest.mark.parametrize("cv", [[], [1, 2, 3]])
def test_a_list_for_cv_must_hold_folds(cv):
    with pytest.raises(sg.InputError, match="pairs of the rows"):
        sg.GraphicalLasso(cv=cv).fit(np.random.default_rng(0).normal(size=(50, 4)))


def test_fused_laplacians_with_fixed_degrees_have_exact_ties():
    X, _ = sg.datasets.sector_returns(12)
    halves = np.array_split(X.to_numpy(), 2)
    problems = [
        sg.Problem(sg.Laplacian(), sg.Gaussian(np.corrcoef(half.T)), [sg.Degree(1.0)])
        for half in halves
    ]
    first, second = sg.Joint(problems, sg.Fused(0.03)).solve()
    differences = np.abs(np.triu(first.matrix - second.matrix, 1))
    assert differences[differences > 0].min() > 1e-6
