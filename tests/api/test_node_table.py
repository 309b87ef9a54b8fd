"""The table of nodes."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError

import structgraph as sg
from structgraph.api.node_table import node_table


def blocks(n=400):
    """Two groups that share a weak factor, one reversed column, and a column of noise."""
    rng = np.random.default_rng(0)
    factors = rng.standard_normal((n, 2)) + 0.5 * rng.standard_normal((n, 1))
    X = factors[:, [0, 0, 0, 0, 0, 1, 1, 1, 1]] + rng.standard_normal((n, 9))
    X = np.column_stack([X, rng.standard_normal(n)])
    X[:, 0] *= -1
    return pd.DataFrame(X, columns=list("abcdefghij"))


def test_predictability_is_the_r_squared_of_each_regression():
    X = blocks()
    table = node_table(sg.GraphicalLasso(0.0, tol=1e-9).fit(X).result_)
    Z = (X - X.mean()) / X.std(ddof=0)
    for name in X:
        residual = np.linalg.lstsq(Z.drop(columns=name), Z[name])[1][0]
        assert table.predictability[name] == pytest.approx(1 - residual / len(Z), abs=1e-6)


def test_degrees_strengths_and_communities():
    result = sg.GraphicalLasso(0.12).fit(blocks()).result_
    table = node_table(result)
    A = result.adjacency.toarray()
    assert list(table.index) == list("abcdefghij")
    assert table.degree.tolist() == (A != 0).sum(axis=1).tolist()
    np.testing.assert_allclose(table.strength, np.abs(A).sum(axis=1))
    assert result.labels[0] == result.labels[5]
    assert table.community.tolist() == [0] * 5 + [1] * 4 + [2]
    assert table.predictability["j"] == 0


def test_the_order_of_the_columns_does_not_matter():
    X = pd.DataFrame(np.random.default_rng(1).standard_normal((60, 30)))
    first = node_table(sg.GraphicalLasso(0.15, tol=1e-9).fit(X).result_)
    second = node_table(sg.GraphicalLasso(0.15, tol=1e-9).fit(X.iloc[:, ::-1]).result_)
    pd.testing.assert_frame_equal(first, second.loc[first.index], atol=1e-6)


@pytest.mark.parametrize(
    "variable", [sg.LatentPrecision(0.2), sg.GeneralizedLaplacian(), sg.Precision()], ids=repr
)
def test_every_precision_predicts_with_its_whole_matrix(variable):
    result = sg.Problem(variable, sg.Gaussian(blocks().corr()) + sg.L1(0.1)).solve()
    expected = 1 - 1 / np.diag(result.precision) / np.diag(np.linalg.inv(result.precision))
    np.testing.assert_allclose(node_table(result).predictability, expected, atol=1e-12)


def test_a_laplacian_has_no_predictability_and_tuples_stay_names():
    X = blocks().set_axis([(name, 1) for name in "abcdefghij"], axis=1)
    table = node_table(sg.Problem(sg.Laplacian(), sg.Gaussian(X.corr())).solve())
    assert list(table) == ["degree", "strength", "community"]
    assert table.index.nlevels == 1 and table.index[0] == ("a", 1)


def test_with_no_edges_each_node_is_its_own_community():
    table = node_table(sg.GraphicalLasso(2.0).fit(blocks()).result_)
    assert table.community.is_unique and not table.predictability.any()


def test_more_nodes_than_a_dense_matrix_can_have():
    p = 12_000
    X = np.random.default_rng(2).standard_normal((30, p))
    pairs = sparse.kron(sparse.eye_array(p // 2), [[0, 1], [1, 0]], format="csr")
    result = sg.Problem(sg.Precision(), sg.Gaussian.from_samples(X), [sg.Support(pairs)]).solve()
    table = node_table(result)
    np.testing.assert_allclose(table.predictability, table.strength**2, atol=1e-9)
    assert table.community.nunique() == p // 2


def test_a_fitted_estimator_has_the_table_of_its_result():
    model = sg.GraphicalLasso(0.15)
    with pytest.raises(NotFittedError):
        model.node_table()
    pd.testing.assert_frame_equal(model.fit(blocks()).node_table(), node_table(model.result_))
