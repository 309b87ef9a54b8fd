"""Groups are compared by shuffling their rows."""

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import structgraph as sg
from structgraph.preparing.groups import read_groups
from structgraph.selection.batches import variance_ratio
from structgraph.selection.shuffling import aligned_groups, blocks_of

LASSO = sg.GraphicalLasso(0.05)


def chain(rng, n, p=6, cut=False):
    precision = np.eye(p) - 0.4 * (np.eye(p, k=1) + np.eye(p, k=-1))
    if cut:
        precision[2, 3] = precision[3, 2] = 0.0
    return rng.standard_normal((n, p)) @ np.linalg.cholesky(np.linalg.inv(precision)).T


def test_one_change_is_found_among_many_more_pairs_than_shuffles():
    rng = np.random.default_rng(0)
    X = np.vstack([chain(rng, 500, 25), chain(rng, 500, 25, cut=True)])
    test = sg.group_test(LASSO, X, np.repeat(["well", "ill"], 500), 49)
    top = test.edges.loc[test.edges.q_value.idxmin()]
    assert test.p_value <= 0.05
    assert (top.source, top.target) == (2, 3) and top.q_value <= 0.05
    assert (test.edges.q_value <= 0.05).sum() <= 2
    np.testing.assert_allclose(test.edges.difference, test.weights["ill"] - test.weights["well"])
    assert top.difference == pytest.approx(-0.37, abs=0.1)


@pytest.mark.filterwarnings("ignore::structgraph.GridEdgeWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        sg.GraphicalLasso(),
        sg.GraphicalLasso(0.05, correlation="spearman"),
        sg.LatentGraphicalLasso(0.05, rank=1),
        sg.LaplacianGraph(),
        sg.KComponentGraph(1),
    ],
    ids=repr,
)
def test_any_estimator_finds_the_odd_group_of_three(estimator):
    rng = np.random.default_rng(0)
    tables = [chain(rng, 500), chain(rng, 500), chain(rng, 500, cut=True)]
    test = sg.group_test(estimator, tables, n_permutations=9)
    cut = test.edges.query("source == 2 and target == 3")
    assert cut.p_value.item() == 0.1
    assert test.weights.loc[cut.index].idxmin(axis=1).item() == 2


def test_means_scales_and_workers_change_nothing():
    rng = np.random.default_rng(0)
    first, second = chain(rng, 60), chain(rng, 200)
    expected = sg.group_test(LASSO, [first, second], n_permutations=9)
    with joblib.parallel_config("threading"):
        test = sg.group_test(LASSO, [first, second * np.arange(1, 7) + 5], None, 9, n_jobs=2)
    assert test.p_value == expected.p_value
    pd.testing.assert_frame_equal(test.edges, expected.edges, atol=1e-6)


def test_worker_processes_give_the_same_result():
    rng = np.random.default_rng(0)
    tables = [chain(rng, 60), chain(rng, 90)]
    expected = sg.group_test(LASSO, tables, n_permutations=5)
    test = sg.group_test(LASSO, tables, n_permutations=5, n_jobs=2)
    assert test.p_value == expected.p_value
    pd.testing.assert_frame_equal(test.edges, expected.edges)


def test_heavy_tails_in_a_small_group_are_no_difference():
    rng = np.random.default_rng(0)
    p_values = []
    for _ in range(16):
        small = chain(rng, 80, 8) / np.sqrt(rng.chisquare(3, (80, 1)))
        p_values.append(sg.group_test(LASSO, [small, chain(rng, 400, 8)], None, 9).p_value)
    assert np.mean(p_values) > 0.4  # it is 0.55 by chance


def test_noise_counts_tails_and_memory():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((20_000, 6))
    mixed = X * rng.choice([1.0, 3.0], (len(X), 1))
    assert variance_ratio(X, 1, False) == pytest.approx(1, rel=0.05)
    assert variance_ratio(mixed, 1, False) == pytest.approx(41 / 25, rel=0.05)
    assert variance_ratio(mixed, 1, True) == pytest.approx(variance_ratio(X, 1, True), rel=0.05)
    series = lfilter([1], [1, -0.5], X, axis=0)
    assert variance_ratio(series, 50, False) == pytest.approx(1.25 / 0.75, rel=0.1)


def test_series_with_the_same_graph_raise_no_more_alarms_than_chance():
    rng = np.random.default_rng(0)
    p_values = []
    for _ in range(12):
        tables = [lfilter([1], [1, -0.8], chain(rng, n), axis=0) for n in (400, 800)]
        p_values.append(sg.group_test(LASSO, tables, n_permutations=9).p_value)
    assert np.mean(p_values) > 0.35  # it is 0.55 by chance, and 0.1 if rows are shuffled singly


def test_groups_whose_memories_differ_are_thinned_to_independent_rows():
    rng = np.random.default_rng(0)
    plain = chain(rng, 900)
    series = lfilter([1], [1, -0.8], chain(rng, 6000), axis=0)
    blocks = blocks_of({"plain": plain, "series": series}, None, rng)
    first, second = blocks.dealt(np.arange(len(blocks.positions)))
    assert blocks.length == 1
    np.testing.assert_array_equal(first, plain)
    assert len(second) >= 500  # one row in 11 leaves an autocorrelation of 0.086
    assert variance_ratio(second[:500], 5) < 1.2  # it is 2.8 in consecutive rows
    assert blocks_of({"a": series, "b": series[::-1]}, None, rng).length > 10


def test_no_pair_is_listed_unless_the_graphs_differ():
    rng = np.random.default_rng(0)
    for _ in range(6):
        test = sg.group_test(LASSO, [chain(rng, 200), chain(rng, 200, cut=True)], None, 9)
        assert test.edges.q_value.min() >= test.p_value


def test_gaps_stay_in_their_group_while_the_values_move():
    rng = np.random.default_rng(0)
    first, second = chain(rng, 50), chain(rng, 70)
    first[:20, 1] = np.nan
    blocks = blocks_of({"a": first, "b": second}, None, rng)
    np.testing.assert_array_equal(blocks.dealt(np.arange(120))[0], first)
    dealt = blocks.dealt(np.arange(120)[::-1])
    np.testing.assert_array_equal(np.isnan(np.vstack(dealt)), np.isnan(np.vstack([first, second])))
    np.testing.assert_array_equal(dealt[0][:, 0], second[::-1][:50, 0])


def test_gaps_that_the_groups_have_alike_move_with_their_rows():
    rng = np.random.default_rng(0)
    X = chain(rng, 100)
    X[::5, 1] = np.nan
    blocks = blocks_of({"a": X[:50], "b": X[50:]}, None, rng)
    np.testing.assert_array_equal(np.vstack(blocks.dealt(np.arange(100)[::-1])), X[::-1])


def test_shuffled_answers_stay_on_their_scale():
    rng = np.random.default_rng(0)
    X = np.where(
        rng.random((200, 6)) < 0.3 * (np.arange(200) % 2)[:, None], np.nan, chain(rng, 200) > 0.5
    )
    recipe = sg.GraphicalLasso(correlation="polychoric", missing="pairwise")._recipe
    tables = aligned_groups(read_groups(X, np.arange(200) % 2), recipe)
    assert set(blocks_of(tables, None, rng).rows.ravel()) == {0, 1}


def test_empty_graphs_do_not_differ():
    tables = list(np.random.default_rng(0).standard_normal((2, 50, 4)))
    test = sg.group_test(sg.GraphicalLasso(0.9), tables, n_permutations=5)
    assert test.p_value == 1 and (test.edges.q_value == 1).all()


def test_bad_input_is_refused_by_name():
    X = chain(np.random.default_rng(0), 200)
    groups = np.arange(200) // 100
    with pytest.raises(sg.InputError, match="two groups"):
        sg.group_test(LASSO, X, np.zeros(200))
    with pytest.raises(sg.InputError, match="not JointGraph"):
        sg.group_test(sg.JointGraph(LASSO), X, groups)
    with pytest.raises(sg.InputError, match="pass their differences"):
        sg.group_test(LASSO, X.cumsum(axis=0), groups)
    X[100:, 2] = 1.0
    with pytest.raises(sg.InputError, match="In the group 1"):
        sg.group_test(LASSO, X, groups)
