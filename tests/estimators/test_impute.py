"""Gaps are filled with their conditional means."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr, ndtri
from scipy.stats import rankdata
from sklearn.exceptions import NotFittedError

import structgraph as sg

P = 6
C = 0.7 ** np.abs(np.subtract.outer(np.arange(P), np.arange(P)))


def normal_rows(n, seed=0):
    return np.random.default_rng(seed).multivariate_normal(np.zeros(P), C, n)


def holed(X, share=0.3):
    return np.where(np.random.default_rng(1).random(X.shape) < share, np.nan, X)


def by_regression(X, mean, covariance):
    filled = X.copy()
    for row in filled:
        m = np.isnan(row)
        slopes = np.linalg.solve(covariance[~m][:, ~m], covariance[~m][:, m])
        row[m] = mean[m] + (row[~m] - mean[~m]) @ slopes
    return filled


@pytest.mark.parametrize(
    "model",
    [
        sg.GraphicalLasso(0.05, missing="em"),
        sg.GraphicalLasso(0.05, missing="pairwise"),
        sg.GraphicalLasso(0.05, missing="em", nu=5),
        sg.LatentGraphicalLasso(0.05, rank=1, missing="em"),
        sg.GFA(rank=2, rho=0.01, missing="em"),
    ],
    ids=["em", "pairwise", "nu", "latent", "gfa"],
)
def test_a_precision_regresses_each_gap_on_its_row(model):
    X = holed(normal_rows(200) * np.geomspace(1e-3, 1e3, P) + np.arange(P))
    X[0] = np.nan
    given = X.copy()
    filled = model.fit(X).impute(X)
    np.testing.assert_array_equal(X, given)
    np.testing.assert_array_equal(filled[~np.isnan(X)], X[~np.isnan(X)])
    expected = by_regression(X, model.location_, model.covariance_)
    np.testing.assert_allclose(filled / model.scale_, expected / model.scale_, atol=1e-8)


def test_a_laplacian_averages_the_neighbours_with_their_signs():
    X = normal_rows(500) * [1, 1, -1, 1, 1, 1] + 10
    model = sg.LaplacianGraph(signs="learn").fit(X)
    Z = (X - model.location_) / model.scale_ * model.signs_
    weights = model.adjacency_.toarray()[2]
    expected = model.location_[2] - model.scale_[2] * Z @ weights / weights.sum()
    filled = model.impute(np.where(np.arange(P) == 2, np.nan, X))
    np.testing.assert_allclose(filled[:, 2], expected)


@pytest.mark.parametrize("correlation", ["pearson", "spearman", "polychoric"])
def test_a_component_that_is_wholly_missing_gets_its_means(correlation):
    X = np.exp(np.column_stack([normal_rows(300), normal_rows(300, seed=1)]) / 2)
    model = sg.KComponentGraph(2, correlation=correlation).fit(X)
    filled = model.impute(np.where(np.arange(2 * P) < P, np.nan, X[:3]))
    np.testing.assert_allclose(filled[:, :P], np.tile(X[:, :P].mean(axis=0), (3, 1)))


def test_rows_that_lost_their_level_are_filled_whatever_level_they_have():
    X = normal_rows(400)
    X -= X.mean(axis=1, keepdims=True)
    model = sg.GraphicalLasso(0.02).fit(X)
    rows = holed(X[:20], 0.2)
    np.testing.assert_allclose(model.impute(rows + 5), model.impute(rows) + 5, atol=1e-8)


@pytest.mark.parametrize("correlation", ["spearman", "kendall", "polychoric"])
def test_a_skewed_column_gets_its_mean_and_not_its_median(correlation):
    Z = normal_rows(2500)
    model = sg.GraphicalLasso(0.001, correlation=correlation).fit(np.exp(Z))
    filled = model.impute(np.where(np.arange(P) == 0, np.nan, np.exp(Z[:300])))
    ratios = filled[:, 0] / np.exp(0.7 * Z[:300, 1] + (1 - 0.7**2) / 2)
    assert np.median(ratios) == pytest.approx(1, abs=0.06)  # the median would give 0.77
    assert ratios.std() < 0.1


def test_a_missing_answer_gets_its_probability():
    Z = normal_rows(20_000)[:, :2]
    X = np.column_stack([Z[:, 0] > 1, Z[:, 1]])
    model = sg.GraphicalLasso(0.0, correlation="polychoric").fit(X)
    filled = model.impute(np.where([True, False], np.nan, X[:200]))
    rho = model.covariance_[0, 1]
    assert rho == pytest.approx(0.7, abs=0.02)
    scores = ndtri(rankdata(Z[:, 1]) / (len(Z) + 1))
    expected = ndtr((rho * scores[:200] + ndtri(X[:, 0].mean())) / np.sqrt(1 - rho**2))
    np.testing.assert_allclose(filled[:, 0], expected, atol=0.001)


def questionnaire():
    Z = normal_rows(300)
    scale = pd.CategoricalDtype(["low", "middle", "high"], ordered=True)
    columns = {
        "answer": pd.Categorical.from_codes(np.digitize(Z[:, 0], [-0.5, 0.5]), dtype=scale),
        "single": Z[:, 1].astype(np.float32),
        "count": pd.array(np.rint(3 * Z[:, 2]), dtype="Int64"),
        "yes": pd.array(Z[:, 3] > 0, dtype="boolean"),
        "nullable": pd.array(Z[:, 4], dtype="Float64"),
    }
    X = pd.DataFrame(columns).mask(np.isnan(holed(Z[:, :5], 0.1)))
    return X.assign(whole=np.rint(Z[:, 5]).astype(int)).set_axis(np.arange(300) // 2)


def test_a_frame_keeps_its_labels_its_order_and_its_cells():
    X = questionnaire()
    model = sg.GraphicalLasso(0.02, missing="em").fit(X)
    filled = model.impute(X)
    pd.testing.assert_frame_equal(X, questionnaire())
    kinds = ["category", "float32", "float64", "float64", "Float64", "int64"]
    assert filled.dtypes.astype(str).tolist() == kinds
    assert filled.index.equals(X.index) and filled.notna().all(axis=None)
    for name in X:
        is_seen = X[name].notna().to_numpy()
        assert filled[name][is_seen].tolist() == X[name][is_seen].tolist()
    assert filled.answer[X.answer.isna()].nunique() == 3
    pd.testing.assert_frame_equal(model.impute(X.iloc[:, ::-1]), filled.iloc[:, ::-1])


def test_a_polars_frame_stays_one():
    pl = pytest.importorskip("polars")
    X = questionnaire()[["answer", "single", "count"]]
    scale = pl.Enum(["low", "middle", "high"])
    columns = {name: [None if pd.isna(v) else v for v in X[name].tolist()] for name in X}
    frame = pl.DataFrame(columns, schema={"answer": scale, "single": pl.Float32, "count": pl.Int64})
    model = sg.GraphicalLasso(0.02, missing="em").fit(X)
    filled = model.impute(frame)
    assert filled.dtypes == [scale, pl.Float32, pl.Float64]
    assert filled.to_dict(as_series=False) == model.impute(X).to_dict("list")


def test_more_nodes_than_a_dense_matrix_can_have():
    X = np.random.default_rng(0).standard_normal((100, 10_002))
    X[:, 1] += 3 * X[:, 0]
    model = sg.GraphicalLasso(0.7).fit(X)
    filled = model.impute(np.where(np.isin(np.arange(10_002), [1, 5]), np.nan, X[:4]))
    slope = -model.precision_[0, 1] / model.precision_[1, 1]
    expected = model.location_[1] + slope * (X[:4, 0] - model.location_[0])
    assert slope > 0
    np.testing.assert_allclose(filled[:, [1, 5]].T, [expected, [model.location_[5]] * 4])


def test_what_cannot_be_filled_is_refused():
    X = normal_rows(50)
    with pytest.raises(NotFittedError):
        sg.GraphicalLasso().impute(X)
    with pytest.raises(sg.InputError, match="no means"):
        sg.GraphicalLasso(0.1, covariance="precomputed").fit(C).impute(X)
    with pytest.raises(sg.InputError, match="infinity"):
        sg.GraphicalLasso(0.1).fit(X).impute(np.where(X > 2, np.inf, X))


def test_a_table_with_no_rows_comes_back_as_it_is():
    X = pd.DataFrame(normal_rows(100))
    pd.testing.assert_frame_equal(sg.GraphicalLasso(0.1).fit(X).impute(X[:0]), X[:0])


def test_other_categories_than_the_fitted_ones_are_refused():
    kind = pd.CategoricalDtype([0, 1, 2], ordered=True)
    X = pd.DataFrame(np.digitize(normal_rows(200), [-0.5, 0.5])).astype(kind)
    model = sg.GraphicalLasso(0.1).fit(X)
    X[0] = X[0].cat.remove_categories(0)
    for method in model.impute, model.score:
        with pytest.raises(sg.InputError, match="Column 0 has the categories"):
            method(X)


def test_a_column_of_none_is_a_column_of_gaps():
    X = pd.DataFrame(normal_rows(100), columns=list("abcdef"))
    model = sg.GraphicalLasso(0.1).fit(X)
    np.testing.assert_allclose(model.impute(X.assign(a=None)), model.impute(X.assign(a=np.nan)))
