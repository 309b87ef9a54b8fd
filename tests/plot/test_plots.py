from itertools import combinations, groupby

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.path import Path
from matplotlib.transforms import Bbox

import structgraph as sg
from structgraph import datasets, plot

RETURNS, SECTORS = datasets.sector_returns(45, 4, 300)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def boxes(ax):
    ax.figure.canvas.draw()
    return [text.get_window_extent() for text in ax.texts]


def test_labels_and_components_do_not_overlap():
    fit = sg.KComponentGraph(4).fit(RETURNS)
    ax = fit.plot(groups=SECTORS)
    labels = boxes(ax)
    assert [text.get_text() for text in ax.texts] == list(RETURNS)
    assert not any(a.overlaps(b) for a, b in combinations(labels, 2))
    hulls = [
        Bbox.union([labels[i] for i in np.flatnonzero(fit.node_labels_ == c)]) for c in range(4)
    ]
    assert not any(a.overlaps(b) for a, b in combinations(hulls, 2))
    assert len(ax.collections[0].get_segments()) == len(fit.result_.edges())
    assert [text.get_text() for text in ax.get_legend().get_texts()][:4] == list("ABCD")


def test_the_two_sides_stand_apart():
    fit = sg.BipartiteGraph(RETURNS.columns[::12]).fit(RETURNS)
    ax = plot.bipartite(fit)
    heights = np.array([text.get_position()[1] for text in ax.texts])
    assert heights[fit.result_.left].max() < heights[~fit.result_.left].min()
    assert not any(a.overlaps(b) for a, b in combinations(boxes(ax), 2))


def test_charts_show_the_results_numbers():
    fitted = sg.KComponentGraph().fit(RETURNS.sample(frac=1, axis=1, random_state=0))
    fit = fitted.result_
    image = plot.matrix(fit).images[0].get_array()
    size = (fit.labels == 0).sum()
    assert image.sum() == pytest.approx(fit.adjacency.sum())
    assert not image[:size, size:].any()
    assert plot.spectrum(fit).lines[1].get_ydata() == pytest.approx(
        np.linalg.eigvalsh(fit.laplacian)
    )
    assert plot.convergence(fit).lines[0].get_ydata() == pytest.approx(fit.residual_history)
    assert fitted.selection_["n_components"].plot().lines[1].get_xdata()[0] == 4
    path = sg.path(sg.GraphicalLasso(), RETURNS, 5)
    assert path.plot().lines[0].get_ydata() == pytest.approx(path.table.ebic)


@pytest.mark.filterwarnings("ignore:Glyph")  # the default font has no Japanese
@pytest.mark.parametrize("draw", [plot.graph, plot.bipartite, plot.matrix])
def test_names_stay_text(draw):
    names = ["$\\oops{$", "<b>", "株式", 7, ("t", 1), "_x"]
    frame = pd.DataFrame(RETURNS.to_numpy()[:, :6], columns=pd.Index(names, tupleize_cols=False))
    ax = draw(sg.BipartiteGraph(names[:2]).fit(frame), groups=["$\\bad{$"] * 3 + ["_y"] * 3)
    ax.figure.canvas.draw()  # maths that does not parse would raise here
    assert {t.get_text() for t in ax.texts or ax.get_xticklabels()} == {str(name) for name in names}


def test_the_notebook_table_escapes_names():
    S = pd.DataFrame([[1, 0.5], [0.5, 1]], columns=["<b>", "a&b"])
    html = sg.Problem(sg.Laplacian(), sg.Gaussian(S)).solve()._repr_html_()
    assert "&lt;b&gt;" in html
    assert "<b>" not in html


def test_the_key_names_unlabelled_nodes_and_both_signs():
    signed = RETURNS.assign(A0=-RETURNS.A0)
    ax = sg.GraphicalLasso(0.1).fit(signed).plot(groups=SECTORS.where(SECTORS != "B"))
    texts = [text.get_text() for text in ax.get_legend().get_texts()]
    assert texts[:4] == ["A", "C", "D", "no group"]
    assert ["\N{MINUS SIGN}" in text for text in texts[4:]] == [False, False, True, True]


def test_the_matrix_brings_the_clusters_of_a_connected_graph_together():
    fit = sg.LaplacianGraph().fit(RETURNS.sample(frac=1, axis=1, random_state=0))
    sectors = [text.get_text()[0] for text in plot.matrix(fit).get_xticklabels()]
    assert fit.node_labels_.max() == 0 and len(list(groupby(sectors))) == 4


def test_a_graph_with_no_edge_draws():
    empty = sg.GraphicalLasso(5.0).fit(RETURNS)
    for draw in plot.graph, plot.matrix, plot.spectrum, plot.convergence:
        ax = plt.subplots()[1]
        assert draw(empty, ax=ax) is ax
        ax.figure.canvas.draw()
    assert [text.get_text() for text in empty.plot().get_legend().get_texts()] == ["no edges"]


def drawn_points(ax):
    return np.array([text.get_position() for text in ax.texts])


def count_edges_under_names(ax):
    """The edges that cross the name of a node at which they do not end."""
    labels = boxes(ax)
    points = drawn_points(ax)
    count = 0
    for segment in ax.collections[0].get_segments():
        line = Path(ax.transData.transform(segment))
        is_end = (points[:, None] == segment).all(axis=2).any(axis=1)
        count += any(line.intersects_bbox(labels[i]) for i in np.flatnonzero(~is_end))
    return count


@pytest.mark.parametrize("seed", range(3))
def test_the_edges_of_a_sparse_graph_miss_other_nodes(seed):
    X = np.random.default_rng(seed).standard_normal((60, 30))
    fit = sg.GraphicalLasso(mean_degree=4).fit(X)
    assert count_edges_under_names(fit.plot()) <= 0.02 * len(fit.result_.edges())


def test_long_names_stand_above_markers_and_do_not_overlap():
    ax = sg.GraphicalLasso(0.2).fit(RETURNS.add_prefix("a rather long name ")).plot()
    assert not any(a.overlaps(b) for a, b in combinations(boxes(ax), 2))
    np.testing.assert_array_equal(ax.collections[1].get_offsets(), drawn_points(ax))


def test_a_layout_can_be_passed_on_to_another_picture():
    first = sg.GraphicalLasso(0.3).fit(RETURNS)
    pos = plot.positions(first)
    np.testing.assert_array_equal(drawn_points(first.plot()), pos)
    fewer = RETURNS.iloc[:, ::-2]
    ax = sg.GraphicalLasso(0.1).fit(fewer).plot(pos=pos)
    np.testing.assert_array_equal(drawn_points(ax), pos.loc[fewer.columns])
    assert not any(a.overlaps(b) for a, b in combinations(boxes(ax), 2))


@pytest.mark.parametrize("unit", [1e-4, 1e6])
def test_coordinates_are_kept_in_any_container_and_unit(unit):
    fit = sg.GraphicalLasso(0.3).fit(RETURNS.iloc[:, :12])
    xy = np.random.default_rng(0).random((12, 2))
    xy[1] = xy[0]
    size = fit.plot(pos=xy).figure.get_size_inches()
    xy *= unit
    frame = pd.DataFrame(xy, index=RETURNS.columns[:12]).iloc[::-1]
    for pos in xy, xy.tolist(), frame, {name: tuple(row) for name, row in frame.iterrows()}:
        ax = fit.plot(pos=pos)
        np.testing.assert_array_equal(drawn_points(ax), xy)
        np.testing.assert_allclose(ax.figure.get_size_inches(), size)
    assert size.max() < 10


def test_a_graph_is_laid_over_a_map():
    ax = plt.subplots()[1]
    ax.imshow(np.eye(3), extent=(0, 30, 40, 60))
    xy = np.random.default_rng(0).random((45, 2)) * 5 + [10, 45]
    sg.GraphicalLasso(0.3).fit(RETURNS).plot(pos=xy, ax=ax)
    assert ax.axison and ax.get_xlim() == (0, 30) and ax.get_ylim() == (40, 60)


def test_several_graphs_share_the_given_places():
    fit = sg.JointGraph(sg.GraphicalLasso(0.3), beta=0.1).fit([RETURNS[:150], RETURNS[150:]])
    pos = plot.positions(fit)
    np.testing.assert_array_equal(drawn_points(fit.plot()[1]), pos)
    for ax in fit.plot(pos=-pos):
        np.testing.assert_array_equal(drawn_points(ax), -pos)


@pytest.mark.parametrize(
    ("pos", "message"),
    [
        (np.zeros((3, 3)), "choose two"),
        (np.zeros((2, 2)), "each of 3 nodes"),
        ({"A0": (0, 0), "A1": (1, 1)}, "lacks the nodes 'A2'"),
        ({"A0": (0, 0), "A1": (1, 1), "A2": (1,)}, "real numbers"),
        ([[0, 0], [1, np.nan], [2, 2]], "NaN or infinity for 'A1'"),
        (pd.DataFrame(np.zeros((4, 2)), index=["A0", "A1", "A2", "A2"]), "repeats"),
    ],
)
def test_bad_coordinates_are_refused(pos, message):
    with pytest.raises(sg.InputError, match=message):
        sg.GraphicalLasso(0.3).fit(RETURNS.iloc[:, :3]).plot(pos=pos)


EDGES = pd.DataFrame({"source": list("abc"), "target": list("bcd"), "weight": [0.2, -0.3, 0.0]})


def key_texts(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize("column", ["weight", "estimate", "difference"])
def test_a_table_of_edges_is_drawn_as_its_result_is(column):
    result = sg.GraphicalLasso(0.3).fit(RETURNS.iloc[:, ::4]).result_
    table = result.edges().rename(columns={"weight": column})[::-1]
    ax = plot.graph(table, nodes=result.nodes)
    lines, expected = ax.collections[0], result.plot().collections[0]
    np.testing.assert_allclose(lines.get_segments(), expected.get_segments())
    np.testing.assert_allclose(lines.get_linewidths(), expected.get_linewidths())
    assert key_texts(ax)[0].startswith(column)


def test_tested_edges_are_drawn_with_or_without_the_lone_nodes():
    X = np.random.default_rng(0).standard_normal((300, 4))
    X[:, 2] += X[:, 1]
    found = sg.edge_tests(X).query("q_value < 0.001")
    assert [text.get_text() for text in plot.graph(found).texts] == ["1", "2"]
    assert list(plot.positions(found, nodes=range(4)).index) == [0, 1, 2, 3]
    panels = plot.graphs([found, found[:0]], nodes=iter(range(4)))
    assert [len(ax.texts) for ax in panels] == [4, 4]
    shown = plot.matrix(found, nodes=range(4)).images[0].get_array()
    assert shown.shape == (4, 4) and shown.max() == found.estimate.item()


@pytest.mark.parametrize(
    ("table", "nodes", "cause"),
    [
        (RETURNS, None, "needs the columns"),
        (EDGES, list("abc"), "nodes lacks 'd'"),
        (EDGES[:0], None, "no edges"),
        (EDGES.assign(weight=[1, np.nan, 1]), None, "rows 1 .* finite weight"),
        (EDGES.assign(target=list("bad")), None, "rows 1 .* repeat a pair"),
        (EDGES.assign(target=list("bcc")), None, "rows 2 .* to itself"),
    ],
)
def test_a_bad_table_of_edges_is_refused_by_name(table, nodes, cause):
    with pytest.raises(sg.InputError, match=cause):
        plot.graph(table, nodes=nodes)


@pytest.mark.parametrize(
    ("weights", "min_weight", "shown"),
    [
        ([0.3, 0.3, 0.1], 0.0, [0.3, 0.075]),
        ([0.3, 0.3, 0.1], 0.15, [0.3, 0.15]),
        ([0.14, 0.14, 0.1], 0.12, [0.14, 0.12]),
        ([0.3, 0.3, 0.1], 0.3, [0.3]),
    ],
)
def test_the_key_shows_no_weight_that_is_left_out(weights, min_weight, shown):
    ax = plot.graph(EDGES.assign(weight=weights), min_weight=min_weight)
    assert key_texts(ax) == [f"weight {weight}" for weight in shown]


def test_the_key_shares_the_groups_evenly_among_its_columns():
    ax = plot.graph(EDGES, nodes=list("abcde"), groups=list("VWXYZ"))
    assert key_texts(ax)[:8] == ["V", "W", "X", "", "Y", "Z", "", ""]
