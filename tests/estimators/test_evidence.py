"""The count of samples is what the rows are worth, under memory, gaps and weights."""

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
    for unit in 50, 50.001, 1e-3:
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
