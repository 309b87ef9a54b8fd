from itertools import combinations, groupby

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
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
