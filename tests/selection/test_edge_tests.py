"""Tests of edges hold their error rates, and find the edges that are there."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.signal import lfilter

import structgraph as sg
from structgraph.preparing.evidence import evidence_of
from structgraph.selection.draws import filled_tables, standardised, unit_columns
from structgraph.selection.partials import partials


def chain(rng, n, p):
    precision = np.eye(p) - 0.4 * (np.eye(p, k=1) + np.eye(p, k=-1))
    return rng.standard_normal((n, p)) @ np.linalg.cholesky(np.linalg.inv(precision)).T


def with_tails(X, rng):
    return X / np.sqrt(rng.chisquare(4, (len(X), 1)))


def with_gaps(X, rng):
    return np.where(rng.random(X.shape) < 0.15, np.nan, X)


TABLES = {
    "long": lambda rng: chain(rng, 400, 20),
    "wide": lambda rng: chain(rng, 130, 140),
    "memory": lambda rng: lfilter([1], [1, -0.8], chain(rng, 1200, 20), axis=0),
    "tails": lambda rng: with_tails(chain(rng, 500, 20), rng),
    "tails and gaps": lambda rng: with_gaps(with_tails(chain(rng, 600, 15), rng), rng),
    "ranks": lambda rng: np.exp(2 * chain(rng, 400, 20)),
    "lost level": lambda rng: chain(rng, 400, 30) @ (np.eye(30) - 1 / 30),
}


@pytest.mark.parametrize("kind", TABLES)
def test_false_discoveries_are_held_and_intervals_cover(kind):
    rng = np.random.default_rng(0)
    correlation = "spearman" if kind == "ranks" else "pearson"
    table = pd.concat(sg.edge_tests(TABLES[kind](rng), correlation=correlation) for _ in range(6))
    is_edge = table.target - table.source == 1
    chosen = table.q_value < 0.05
    covers = (table.low < 0.4 * is_edge) & (0.4 * is_edge < table.high)
    assert (~is_edge)[chosen].mean() < 0.09
    assert chosen[is_edge].mean() > 0.8
    assert min(covers[is_edge].mean(), covers[~is_edge].mean()) >= 0.9
    assert table.estimate[is_edge].mean() == pytest.approx(0.4, abs=0.025)


def test_a_long_covariance_gets_the_usual_t_test():
    C = np.cov(chain(np.random.default_rng(0), 300, 5).T)
    table = sg.edge_tests(C, covariance="precomputed", n_samples=300)
    P = np.linalg.inv(C)
    r = -(P / np.sqrt(np.outer(P.diagonal(), P.diagonal())))[np.triu_indices(5, 1)]
    np.testing.assert_allclose(table.estimate, r)
    expected = 2 * stats.t.sf(np.abs(r) * np.sqrt(295 / (1 - r**2)), 295)
    np.testing.assert_allclose(table.p_value, expected, atol=2e-3)


def test_the_jackknife_is_that_of_leaving_out_each_row():
    X = with_tails(chain(np.random.default_rng(0), 40, 5), np.random.default_rng(1))
    neighbours = np.abs(np.subtract.outer(range(5), range(5))) == 1
    found = partials(np.corrcoef(X.T), neighbours, unit_columns(X))
    without = [partials(np.corrcoef(np.delete(X, t, 0).T), neighbours).values for t in range(40)]
    squares = ((np.array(without) - found.values) ** 2).sum(axis=0)
    np.testing.assert_allclose(found.variances, squares * (39 - found.n_controls) / 40)


def test_names_units_and_sorting_change_nothing():
    X = chain(np.random.default_rng(0), 300, 5)
    frame = pd.DataFrame(X * [1e-6, 1, 1e6, 2, 3] + 7, columns=list("abcde")).sort_values("c")
    table = sg.edge_tests(frame)
    assert table.loc[0, ["source", "target"]].tolist() == ["a", "b"]
    np.testing.assert_allclose(table.iloc[:, 2:], sg.edge_tests(X).iloc[:, 2:], atol=1e-6)


def test_columns_that_never_meet_have_no_evidence():
    X = chain(np.random.default_rng(0), 300, 4)
    X[:150, 0] = X[150:, 1] = np.nan
    with pytest.warns(sg.DataWarning, match="too few rows"):
        pair = sg.edge_tests(X).iloc[0]
    assert pair.p_value > 0.99 and pair.low < -0.99 and pair.high > 0.99


@pytest.mark.filterwarnings("ignore:.*too few rows")
@pytest.mark.parametrize("seed", range(4))
def test_columns_that_never_meet_leave_the_other_edges_alone(seed):
    X = chain(np.random.default_rng(seed), 600, 7)
    X[:300, 1] = X[300:, 5] = np.nan
    table = sg.edge_tests(X)
    edges = table[table.target - table.source == 1]
    assert edges.estimate.between(0.25, 0.55).all() and (edges.q_value < 0.05).all()


def test_a_rare_answer_beside_a_gap_draws_no_wild_value():
    X = np.column_stack([chain(np.random.default_rng(0), 200, 3), np.arange(200) < 2])
    X[:10, 0] = np.nan
    assert np.abs(next(filled_tables(standardised(X), np.random.default_rng(0)))[:, 0]).max() < 6


@pytest.mark.parametrize("kind", ["plain", "gaps", "memory"])
def test_polychoric_intervals_cover_the_values_behind_the_answers(kind):
    rng = np.random.default_rng(0)
    tables = []
    for _ in range(5):
        X = chain(rng, 1500, 7)
        if kind == "memory":
            X = lfilter([0.6], [1, -0.8], X, axis=0)
        X = np.digitize(X, [0.0, 1.0])
        X = with_gaps(X, rng) if kind == "gaps" else X
        tables.append(sg.edge_tests(X, correlation="polychoric"))
    table = pd.concat(tables)
    is_edge = table.target - table.source == 1
    covers = (table.low < 0.4 * is_edge) & (0.4 * is_edge < table.high)
    assert covers.mean() >= 0.9 and (table.q_value[is_edge] < 0.05).all()
    assert table.estimate[is_edge].mean() == pytest.approx(0.4, abs=0.025)


def test_repeated_measurements_of_many_subjects_keep_the_error_rate():
    rng = np.random.default_rng(0)
    tables = [chain(rng, 800, 20) + chain(rng, 80, 20).repeat(10, axis=0) for _ in range(20)]
    table = pd.concat(sg.edge_tests(X) for X in tables)
    assert (table.p_value[table.target - table.source > 1] < 0.05).mean() < 0.065


def test_each_pair_keeps_its_own_memory_among_many_columns():
    X = np.random.default_rng(0).standard_normal((200, 1001))
    X[:, :100] = lfilter([1], [1, -0.8], X[:, :100], axis=0)
    inflation = evidence_of(X, None).inflation(*np.triu_indices(1001, 1))
    assert inflation[:99].mean() > 3 and inflation[-99:].mean() < 1.3


def test_bad_input_is_refused_by_name():
    X = pd.DataFrame(chain(np.random.default_rng(0), 100, 4), columns=list("abcd"))
    with pytest.raises(sg.InputError, match=r"'a', 'b'.*'total' are linear"):
        sg.edge_tests(X.assign(total=X.a + X.b))
    with pytest.raises(sg.InputError, match="too few for polychoric"):
        sg.edge_tests(X.assign(once=X.index == 0) > 0, correlation="polychoric")
    with pytest.raises(sg.InputError, match="at most 300"):
        sg.edge_tests(np.ones((5, 301)), correlation="polychoric")
    with pytest.raises(sg.InputError, match="n_samples"):
        sg.edge_tests(X.cov(), covariance="precomputed")
    with pytest.raises(sg.InputError, match="at most 3,000"):
        sg.edge_tests(np.ones((5, 3001)))


def test_independent_random_walks_are_worth_a_few_samples_and_have_no_edges():
    tables = np.random.default_rng(0).standard_normal((8, 300, 20)).cumsum(axis=1)
    variance = np.mean([np.corrcoef(X.T)[np.triu_indices(20, 1)] ** 2 for X in tables])
    count = np.mean([evidence_of(X, None).n_independent for X in tables])
    assert count * variance == pytest.approx(1, abs=0.25)
    assert sum(sg.GraphicalLasso().fit(X).adjacency_.nnz > 0 for X in tables) <= 1
    assert sum((sg.edge_tests(X).q_value < 0.05).any() for X in tables) <= 1


@pytest.mark.filterwarnings("ignore::structgraph.GridEdgeWarning")
def test_related_random_walks_keep_their_edges():
    rng = np.random.default_rng(0)
    X = (rng.standard_normal((300, 8)) + rng.standard_normal((300, 1))).cumsum(axis=0)
    assert sg.GraphicalLasso().fit(X).adjacency_.nnz > 0


def test_classes_beside_a_short_memory_cost_little():
    rng = np.random.default_rng(0)
    shocks = rng.standard_normal((300, 10))
    shocks[:, 1:] += 0.5 * shocks[:, :-1]
    X = lfilter([1], [1, -0.25], shocks, axis=0) + 2 * rng.normal(size=(3, 10)).repeat(100, axis=0)
    in_order, shuffled = (sg.edge_tests(rows).q_value <= 0.05 for rows in (X, rng.permutation(X)))
    assert in_order.sum() >= 0.7 * shuffled.sum()


def test_polychoric_tests_warn_of_gaps_that_follow_an_answer():
    rng = np.random.default_rng(0)
    answers = np.digitize(rng.normal(size=(1000, 1)) + rng.normal(size=(1000, 4)), [-1, 0, 1]) * 1.0
    sg.edge_tests(np.where(rng.random((1000, 4)) < 0.2, np.nan, answers), correlation="polychoric")
    answers[answers[:, 2] == 3, 3] = np.nan
    with pytest.warns(sg.DataWarning, match="gaps in 3 depend on the answer to 2"):
        sg.edge_tests(answers, correlation="polychoric")


@pytest.mark.parametrize(
    ("X", "cause"),
    [
        (sg.GraphicalLasso(), "needs no estimator"),
        ([[1, 2, 3], [2, 1, 5]], "X has 2 rows"),
        (np.where(np.eye(9, 3), np.inf, 1.0), "has infinity"),
    ],
)
def test_a_slip_is_named(X, cause):
    with pytest.raises(sg.InputError, match=cause):
        sg.edge_tests(X)
