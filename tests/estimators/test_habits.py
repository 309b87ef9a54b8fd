"""What users of scikit-learn, and of questionnaires and counts, expect of the estimators."""

import warnings

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.stats import multivariate_normal
from sklearn import datasets, exceptions
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

import structgraph as sg

RETURNS, SECTORS = sg.datasets.sector_returns(12, 3, 400)
WEIGHTS = np.random.default_rng(0).integers(4, size=400)
ESTIMATORS = [sg.GraphicalLasso(0.1), sg.LaplacianGraph(), sg.KComponentGraph(3, nu=5), sg.GFA(2)]


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_whole_weights_are_repeated_rows(estimator):
    repeated = clone(estimator).fit(RETURNS.to_numpy().repeat(WEIGHTS, axis=0)).result_.matrix
    weighted = clone(estimator).fit(RETURNS, sample_weight=WEIGHTS).result_.matrix
    np.testing.assert_allclose(weighted, repeated, atol=1e-4)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_only_the_ratios_of_weights_matter_at_fixed_parameters(estimator):
    fits = [clone(estimator).fit(RETURNS, sample_weight=WEIGHTS * unit) for unit in (1, 0.7)]
    np.testing.assert_allclose(fits[0].result_.matrix, fits[1].result_.matrix, atol=1e-4)


def test_densities_and_distances_are_those_of_the_precision():
    fit = sg.GraphicalLasso(0.1).fit(RETURNS)
    theta, centred = fit.get_precision(), RETURNS.to_numpy() - fit.location_
    law = multivariate_normal(fit.location_, np.linalg.inv(theta))
    np.testing.assert_allclose(theta, fit.precision_)
    np.testing.assert_allclose(fit.score_samples(RETURNS), law.logpdf(RETURNS))
    np.testing.assert_allclose(fit.mahalanobis(RETURNS), (centred @ theta * centred).sum(axis=1))


def test_scikit_learns_filter_catches_our_warning():
    with warnings.catch_warnings(action="error"):
        with pytest.raises(sg.ConvergenceWarning):
            sg.LaplacianGraph(max_iter=1).fit(RETURNS)
        warnings.simplefilter("ignore", exceptions.ConvergenceWarning)
        assert sg.LaplacianGraph(max_iter=1).fit(RETURNS).result_.status == "max_iter"


def test_joblibs_multiprocessing_back_end():
    alone = sg.edge_stability(sg.GraphicalLasso(0.1), RETURNS, 4)
    with joblib.parallel_config(backend="multiprocessing"):
        shared = sg.edge_stability(sg.GraphicalLasso(0.1), RETURNS, 4, n_jobs=2)
    pd.testing.assert_frame_equal(alone, shared)


@pytest.mark.parametrize("method", ["spearman", "kendall"])
def test_rank_correlations_undo_a_skew(method):
    covariance = 0.6 ** np.abs(np.subtract.outer(np.arange(8), np.arange(8)))
    Z = np.random.default_rng(0).multivariate_normal(np.zeros(8), covariance, 2000)
    plain, skewed = (sg.GraphicalLasso(0.01, correlation=method).fit(X) for X in (Z, np.exp(3 * Z)))
    np.testing.assert_allclose(skewed.precision_, plain.precision_)
    np.testing.assert_allclose(skewed.covariance_, covariance, atol=0.07)


def test_ordered_categories_count_in_their_order():
    names = ["never", "rarely", "sometimes", "often", "always"]
    answers = RETURNS.apply(pd.qcut, q=5, labels=names)
    codes = answers.apply(lambda column: column.cat.codes)
    enums = pl.DataFrame(answers.to_dict("list")).cast(pl.Enum(names))
    fits = [sg.GraphicalLasso(0.1, correlation="spearman").fit(X) for X in (codes, answers, enums)]
    for fit in fits[1:]:
        np.testing.assert_allclose(fit.precision_, fits[0].precision_)
    with pytest.raises(sg.InputError, match="A0"):
        sg.GraphicalLasso(0.1).fit(answers.assign(A0=answers.A0.cat.as_unordered()))


def test_reversed_items_are_named_and_learned():
    signs = np.where(RETURNS.columns.isin(["A1", "B5", "C8"]), -1, 1)
    with pytest.warns(sg.DataWarning, match="A1.*B5.*C8"):
        sg.KComponentGraph(3).fit(RETURNS * signs)
    fit, clean = sg.KComponentGraph(3, signs="learn").fit(RETURNS * signs), sg.KComponentGraph(3)
    assert fit.signs_.tolist() == signs.tolist()
    assert adjusted_rand_score(SECTORS, fit.node_labels_) == 1
    assert fit.score(RETURNS * signs) == pytest.approx(clean.fit(RETURNS).score(RETURNS))


def test_intervals_cover_the_planted_weights():
    truth = sg.datasets.grid_graph(5, 5)
    edges = sg.edge_stability(sg.LaplacianGraph(standardize=False), truth.sample(1000), 80)
    weights = -truth.matrix[edges.source, edges.target]
    assert ((edges.low <= weights) & (weights <= edges.high))[weights > 0].mean() >= 0.85
    assert ((edges.high - edges.low)[weights > 0] / weights[weights > 0]).median() < 0.6


def test_cluster_stability_separates_the_sectors():
    shares = sg.cluster_stability(sg.KComponentGraph(3), RETURNS, 10).to_numpy()
    same = SECTORS.to_numpy()[:, None] == SECTORS.to_numpy()
    assert shares[same].min() >= 0.8
    assert shares[~same].max() <= 0.2


def test_graph_clustering_finds_moons_and_nothing_in_noise():
    X, labels = datasets.make_moons(200, noise=0.05, random_state=0)
    assert adjusted_rand_score(labels, sg.GraphClustering(2).fit_predict(X)) == 1
    noise = np.random.default_rng(0).standard_normal((200, 4))
    assert sg.GraphClustering().fit(noise).n_clusters_ == 1


@pytest.mark.parametrize("relax", [1, 0.5, 0.01])
def test_the_extended_bic_looks_past_the_cost_of_the_first_edges(relax):
    S = sg.datasets.sector_returns()[0].corr()
    lasso = sg.GraphicalLasso(covariance="precomputed", n_samples=500, relax=relax)
    best_on_a_path = sg.path(lasso, S, 20).table.ebic.min()
    assert lasso.fit(S).selection_["alpha"].table.ebic.min() <= best_on_a_path + 5


def test_measurements_may_oppose_each_other_in_silence():
    rng = np.random.default_rng(0)
    pathways = rng.standard_normal((400, 3))
    pathways[:, 1] -= pathways[:, 0]
    pathways[:, 2] -= pathways.sum(axis=1) / 2 - pathways[:, 2]
    X = pathways.repeat(4, axis=1) + 0.5 * rng.standard_normal((400, 12))
    X[:, 3] *= -1
    sg.LaplacianGraph().fit(X)
    with pytest.warns(sg.DataWarning, match="Columns 3 .*reverse-keyed"):
        sg.LaplacianGraph().fit(X.round().clip(-2, 2))


@pytest.mark.parametrize("kind", ["yes or no", "counts", "amounts", "centred scale"])
@pytest.mark.filterwarnings("ignore:So many rows give the same answers")
def test_rows_of_zeros_are_data_in_counts_and_answers(kind):
    rng = np.random.default_rng(0)
    Z = rng.standard_normal((400, 1)) + rng.standard_normal((400, 4))
    X = {
        "yes or no": (Z > 0.5).astype(float),
        "counts": rng.poisson(np.exp(Z)).astype(float),
        "amounts": np.maximum(Z, 0),
        "centred scale": (Z / 2).round(),
    }[kind]
    assert (~X.any(axis=1)).mean() > 0.05
    plain, shifted = (sg.GraphicalLasso(0.02, nu=8).fit(X + shift) for shift in (0, 1))
    np.testing.assert_allclose(plain.precision_, shifted.precision_, atol=1e-4)
