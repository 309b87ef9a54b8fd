"""What the estimators of several graphs, of hidden factors and of gaps recover."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import optimize, stats
from sklearn.base import clone

import structgraph as sg
from structgraph.metrics import edge_f1
from structgraph.tuning import descent

pytestmark = pytest.mark.filterwarnings("ignore::structgraph.GridEdgeWarning")
RETURNS, SECTORS = sg.datasets.sector_returns(12, 3, 500)


def chain(p, strength):
    return np.eye(p) - strength * sg.lattice(p)


def draw(precision, n, seed):
    return sg.datasets.Planted(precision, np.zeros(len(precision)), 0).sample(n, seed=seed)


@pytest.mark.parametrize("seed", range(3))
def test_a_fused_fit_finds_when_and_which_edges_change(seed):
    before, after = chain(12, 0.35), chain(12, 0.35)
    after[[2, 3, 5, 9], [3, 2, 9, 5]] = 0, 0, -0.35, -0.35
    X = np.vstack([draw(before if k < 3 else after, 300, 10 * seed + k) for k in range(6)])
    order = np.random.default_rng(seed).permutation(len(X))
    model = sg.JointGraph(coupling="fused").fit(
        X[order], groups=np.repeat(range(2015, 2021), 300)[order]
    )
    changes = model.changes()
    assert {*map(tuple, changes[["source", "target", "after"]][:2].to_numpy())} == {
        (2, 3, 2018),
        (5, 9, 2018),
    }
    assert len(changes) <= 4


def test_subjects_borrow_strength():
    truth, subjects = chain(20, 0.35), ["ann", "bo", "cy", "di", "ed"]
    parts = [draw(truth, 40, seed) for seed in range(5)]
    model = sg.JointGraph().fit(np.vstack(parts), groups=np.repeat(subjects, 40))
    together = np.mean([edge_f1(truth, model.estimators_[name].result_) for name in subjects])
    assert together > 0.2 + np.mean(
        [edge_f1(truth, sg.GraphicalLasso().fit(X).result_) for X in parts]
    )


def test_groups_weigh_by_their_size():
    groups = np.repeat(["long", "short"], [400, 100])
    model = sg.JointGraph(sg.GraphicalLasso(0.1), "fused", 0.05).fit(RETURNS, groups=groups)
    problems = [
        sg.Problem(sg.Precision(), weight * (sg.Gaussian(part.corr()) + sg.L1(0.1)))
        for weight, part in ((1.6, RETURNS[:400]), (0.4, RETURNS[400:]))
    ]
    expected = sg.Joint(problems, sg.Fused(0.05)).solve()[1].precision
    np.testing.assert_allclose(model.estimators_["short"].result_.precision, expected, atol=1e-5)


@pytest.mark.parametrize(
    "estimator",
    [
        sg.GraphicalLasso(0.1, nu=5, missing="em"),
        sg.AttractiveGraph(),
        sg.LatentGraphicalLasso(0.1, 0.5),
        sg.LaplacianGraph(),
        sg.KComponentGraph(3, nu=5),
        sg.BipartiteGraph(["A0", "B4", "C8"]),
    ],
    ids=repr,
)
def test_around_any_estimator(estimator):
    X = RETURNS.mask(np.eye(500, 12, dtype=bool) & (estimator.missing == "em"))
    years = pd.Series(X.index.year, X.index)
    apart = sg.JointGraph(estimator, "fused", 0.0).fit(X, groups=years[::-1])
    alone = clone(estimator).fit(X[years == 2021])
    np.testing.assert_allclose(
        apart.estimators_[2021].result_.matrix, alone.result_.matrix, atol=1e-3
    )
    tuned = pickle.loads(
        pickle.dumps(sg.JointGraph(estimator, "fused").fit(X[::8], groups=years[::8]))
    )
    assert len(tuned.changes(0.02)) < len(apart.changes(0.02))
    untied = clone(apart).fit(X[::8], groups=years[::8])
    assert tuned.score(X[1::2], groups=years[1::2]) > untied.score(X[1::2], groups=years[1::2])


@pytest.mark.filterwarnings("ignore:.*One value holds")
@pytest.mark.parametrize("nu", [None, 4])
@pytest.mark.parametrize(
    "estimator", [sg.GraphicalLasso(), sg.LaplacianGraph(), sg.AttractiveGraph(nu=4)], ids=repr
)
def test_groups_drawn_by_lot_have_no_changes(estimator, nu):
    X = sg.datasets.Planted(chain(10, 0.4), np.zeros(10), 0).sample(500, nu=nu)
    model = sg.JointGraph(estimator).fit(X, groups=np.arange(500) % 5 > 0)
    assert model.changes().empty
    assert len(model.changes(0.0)) >= 9


def test_a_group_coupling_lists_what_differs():
    before, after = chain(12, 0.35), chain(12, 0.35)
    after[[2, 3, 5, 9], [3, 2, 9, 5]] = 0, 0, -0.35, -0.35
    changes = sg.JointGraph().fit({"a": draw(before, 600, 0), "b": draw(after, 600, 1)}).changes()
    assert {*zip(changes.source, changes.target, changes.after, strict=True)} == {
        (2, 3, "b"),
        (5, 9, "b"),
    }


def test_a_list_of_tables_is_a_table_for_each_group():
    model = sg.JointGraph(sg.GraphicalLasso(0.1), "fused", 0.05)
    labels = np.repeat([0, 1], [300, 200])
    stacked = clone(model).fit(RETURNS, groups=labels)
    tables = [RETURNS[:300], RETURNS.iloc[300:, ::-1]]
    for X in tables, [RETURNS[:300].to_numpy(), RETURNS[300:].to_numpy()]:
        listed = model.fit(X)
        np.testing.assert_array_equal(listed.result_[1].matrix, stacked.result_[1].matrix)
        assert listed.score(X) == pytest.approx(stacked.score(RETURNS, groups=labels))
    assert list(model.fit(tables, groups=["then", "now"]).estimators_) == ["then", "now"]
    with pytest.raises(sg.InputError, match="each of the 2 tables"):
        model.fit(tables, groups=labels)
    with pytest.raises(sg.InputError, match="different columns"):
        model.fit([np.asarray(RETURNS[:300]), np.asarray(RETURNS)[300:, 1:]])


@pytest.mark.parametrize("coupling", ["group", "fused"])
def test_groups_may_lack_some_columns(coupling):
    tables = [RETURNS[:250].drop(columns="A1"), RETURNS[250:].drop(columns=["B5", "C8"])]
    listed = sg.JointGraph(coupling=coupling).fit(tables)
    stacked = pd.concat(tables)
    padded = sg.JointGraph(coupling=coupling).fit(stacked, groups=np.arange(500) // 250)
    for number, table in enumerate(tables):
        assert set(listed.estimators_[number].result_.nodes) == set(table)
        np.testing.assert_array_equal(listed.result_[number].matrix, padded.result_[number].matrix)
    assert not listed.changes(0.0)[["source", "target"]].isin(["A1", "B5", "C8"]).any(axis=None)
    assert listed.score(tables) == pytest.approx(
        listed.score(stacked, groups=np.arange(500) // 250)
    )


@pytest.mark.parametrize(
    "periods",
    [
        ["2019Q4", "2020Q1", "2020Q2"],
        ["Q4 2019", "Q1 2020", "Q2 2020"],
        ["week 9", "week 10", "week 11"],
        ["Dec 2019", "Jan 2020", "Feb 2020"],
        ["31/12/2019", "15/01/2020", "01/02/2020"],
        pl.Series(["low", "mid", "high"], dtype=pl.Enum(["low", "mid", "high"])),
    ],
    ids=lambda periods: periods[0],
)
def test_periods_do_not_follow_the_order_of_the_rows(periods):
    steps = [2, 0, 1] * 100
    groups = periods[steps] if isinstance(periods, pl.Series) else np.array(periods)[steps]
    model = sg.JointGraph(sg.GraphicalLasso(0.1), "fused", 0.05).fit(RETURNS[:300], groups=groups)
    assert list(model.estimators_) == list(periods)


def test_periods_in_no_known_order_are_refused():
    names = np.array(["before", "during", "after"])
    model = sg.JointGraph(sg.GraphicalLasso(0.1), "fused", 0.05)
    assert list(model.fit(RETURNS[:300], groups=names.repeat(100)).estimators_) == list(names)
    with pytest.raises(sg.InputError, match="ordered categorical"):
        model.fit(RETURNS[:300], groups=np.tile(names, 100))


def test_every_group_is_checked_on_its_own():
    X = RETURNS.copy()
    X.iloc[250:380, 0] = X.iloc[380:, 1] = np.nan
    model = sg.JointGraph(sg.GraphicalLasso(0.1, missing="pairwise"), beta=0.1)
    with pytest.warns(sg.DataWarning, match=r"In the group 1: .*\('A0', 'A1'\)"):
        model.fit(X, groups=np.arange(500) // 250)


def test_a_joint_warns_of_the_edge_of_its_range(monkeypatch):
    monkeypatch.setattr(descent, "FURTHEST", 1)
    tables = [draw(chain(8, 0.45), 300, 0), draw(chain(8, -0.45), 300, 1)]
    with pytest.warns(sg.GridEdgeWarning, match="beta"):
        sg.JointGraph(sg.GraphicalLasso(0.01), "fused", relax=1).fit(tables)


def test_the_graphs_are_drawn_on_one_layout():
    model = sg.JointGraph(sg.GraphicalLasso(0.1), beta=0.1).fit(
        RETURNS, groups=np.repeat(["$a$", "b"], 250)
    )
    first, second = model.plot(groups=SECTORS)
    assert [text.get_position() for text in first.texts] == [
        text.get_position() for text in second.texts
    ]
    assert first.get_title() == "$a$" and not first.title.get_parse_math()


@pytest.mark.parametrize(
    ("groups", "cause"),
    [
        (None, "one label for each"),
        ([0] * 500, "only one label"),
        ([0] * 499 + [None], "no label"),
        ([0] * 499 + [7], "group 7"),
    ],
)
def test_bad_groups_are_named(groups, cause):
    with pytest.raises(sg.InputError, match=cause):
        sg.JointGraph().fit(RETURNS, groups=groups)


@pytest.mark.parametrize("rank", [0, 2])
def test_the_latent_lasso_sees_through_factors(rank):
    rng, truth = np.random.default_rng(rank), chain(40, 0.35)
    X = draw(truth, 3000, 0) + 0.5 * rng.normal(size=(3000, rank)) @ rng.normal(size=(rank, 40))
    fitted = sg.LatentGraphicalLasso().fit(X[:1000])
    assert fitted.rank_ == rank and edge_f1(truth, fitted.sparse_part_) > 0.75
    np.testing.assert_allclose(
        fitted.sparse_part_ - fitted.low_rank_, fitted.precision_, atol=1e-12
    )
    if rank:
        lasso = sg.GraphicalLasso().fit(X[:1000])
        assert edge_f1(truth, lasso.result_) < 0.4 and fitted.score(X[1000:]) > lasso.score(
            X[1000:]
        )


def with_factors(truth, n, rank):
    rng = np.random.default_rng(rank)
    return draw(truth, n, 0) + rng.normal(size=(n, rank)) @ rng.normal(size=(rank, len(truth)))


@pytest.mark.parametrize(
    "options", [{}, {"criterion": "ebic"}, {"nu": 5}, {"correlation": "spearman"}], ids=repr
)
@pytest.mark.parametrize("rank", [1, 4])
def test_strong_edges_do_not_pass_for_factors(rank, options):
    truth = chain(30, 0.45)
    fitted = sg.LatentGraphicalLasso(**options).fit(with_factors(truth, 600, rank))
    assert fitted.rank_ == rank == np.linalg.matrix_rank(fitted.low_rank_, 1e-6)
    assert edge_f1(truth, fitted.sparse_part_) > 0.7


@pytest.mark.parametrize("rank", [0, 1, 2, 3])
def test_a_given_rank_is_kept(rank):
    X = with_factors(chain(20, 0.4), 400, 2)
    fitted = sg.LatentGraphicalLasso(0.05, rank=rank).fit(X)
    assert fitted.rank_ == rank and "rank" not in fitted.selection_
    for bad in -1, 1.5, 20:
        with pytest.raises(sg.InputError, match="rank"):
            sg.LatentGraphicalLasso(0.05, rank=bad).fit(X)


@pytest.mark.filterwarnings("ignore::structgraph.DataWarning")
@pytest.mark.parametrize("nu", [None, 5])
@pytest.mark.parametrize(
    "estimator",
    [
        sg.GraphicalLasso(0.02),
        sg.LatentGraphicalLasso(0.05, 0.2),
        sg.AttractiveGraph(),
        sg.GFA(3),
        sg.LaplacianGraph(),
        sg.KComponentGraph(3),
        sg.BipartiteGraph([0, 4, 8]),
    ],
    ids=repr,
)
def test_em_beats_pairwise_and_drop_when_gaps_depend_on_other_columns(estimator, nu):
    X = sg.datasets.sector_returns(12, 3, 2000, nu=nu)[0].to_numpy()
    if isinstance(estimator, sg.GFA):  # on returns it has several local optima, far apart
        X = sg.datasets.factor_graph(12, 3).sample(2000, nu=nu)
    holed = X.copy()
    holed[:, 1::4][(X[:, 0::4] > 0) & (np.random.default_rng(0).random((2000, 3)) < 0.8)] = np.nan

    def matrix(data, **options):
        fitted = clone(estimator).set_params(**options).fit(data)
        return getattr(fitted, "precision_", fitted.result_.matrix)

    whole = matrix(X, nu=nu)
    em, drop = (np.linalg.norm(matrix(holed, nu=nu, missing=way) - whole) for way in ("em", "drop"))
    assert em < drop and em < np.linalg.norm(matrix(holed, missing="pairwise") - whole)
    np.testing.assert_array_equal(matrix(X, nu=nu, missing="em"), whole)


def test_em_maximises_the_likelihood_of_the_values_that_there_are():
    """With one incomplete column the maximum is a regression on the others (Anderson, 1957)."""
    X = RETURNS.iloc[:, :4].to_numpy() * 100
    seen = X[:, 0] < 0.3
    design = np.c_[np.ones(500), X[:, :3]]
    slopes, (squares,) = np.linalg.lstsq(design[seen], X[seen, 3])[:2]
    expected = np.cov(np.c_[X[:, :3], design @ slopes].T, bias=True)
    expected[3, 3] += squares / seen.sum()
    X[~seen, 3] = np.nan
    fitted = sg.GraphicalLasso(0.0, missing="em").fit(X)
    np.testing.assert_allclose(fitted.covariance_, expected, atol=1e-5)
    assert fitted.location_[3] == pytest.approx((design @ slopes).mean(), abs=1e-5)


def test_em_with_heavy_tails_gives_each_row_the_dimension_of_its_own_values():
    """The fit maximises the sum of the rows' marginal Student-t densities."""
    X = sg.datasets.Planted(chain(3, 0.5), np.zeros(3), 0).sample(400, nu=4)
    gaps = np.random.default_rng(0).random(X.shape) < [0.0, 0.4, 0.6]

    def location_and_scatter(point):
        root = np.zeros((3, 3))
        root[np.tril_indices(3)] = point[3:]
        return point[:3], root @ root.T

    def misfit(point):
        location, scatter = location_and_scatter(point)
        total = 0.0
        for present in np.unique(~gaps, axis=0):
            rows = X[(gaps != present).all(axis=1)][:, present]
            law = stats.multivariate_t(location[present], scatter[np.ix_(present, present)], df=4)
            total -= law.logpdf(rows).sum()
        return total / len(X)

    best = optimize.minimize(misfit, [0, 0, 0, 1, 0, 1, 0, 0, 1], tol=1e-7)
    location, scatter = location_and_scatter(best.x)
    fitted = sg.GraphicalLasso(0.0, nu=4, missing="em").fit(np.where(gaps, np.nan, X))
    np.testing.assert_allclose(fitted.scatter_, scatter, atol=1e-4)
    np.testing.assert_allclose(fitted.location_, location, atol=1e-4)


@pytest.mark.parametrize("method", ["spearman", "kendall"])
def test_a_rank_correlation_uses_only_the_rows_that_a_pair_shares(method):
    holed = RETURNS.iloc[:, :2].copy()
    holed.iloc[:200, 1] = np.nan
    shared = holed.dropna().to_numpy().T
    if method == "spearman":
        expected = 2 * np.sin(np.pi / 6 * stats.spearmanr(*shared).statistic)
    else:
        expected = np.sin(np.pi / 2 * stats.kendalltau(*shared).statistic)
    lasso = sg.GraphicalLasso(0.0, correlation=method, missing="pairwise")
    assert lasso.fit(holed).covariance_[0, 1] == pytest.approx(expected, abs=1e-5)
    with pytest.raises(sg.InputError, match='use missing="pairwise"'):
        lasso.set_params(missing="em").fit(holed)


@pytest.mark.parametrize(
    "estimator", [sg.GraphicalLasso(), sg.GraphicalLasso(0.02, nu="auto"), sg.KComponentGraph()]
)
def test_em_is_never_indefinite(estimator):
    holed = RETURNS[:25].mask(np.random.default_rng(0).random((25, 12)) < 0.3)
    assert np.linalg.eigvalsh(holed.corr())[0] < -0.1
    fitted = clone(estimator).set_params(missing="em").fit(holed)
    assert np.linalg.eigvalsh(fitted.problem_.loss.S)[0] > 0 and fitted.result_.status.solved


@pytest.mark.parametrize(
    "estimator", [sg.AttractiveGraph(), sg.GraphicalLasso(0.02), sg.GFA(5, 100)], ids=repr
)
def test_em_keeps_the_size_of_correlations_when_most_cells_are_gaps(estimator):
    rng = np.random.default_rng(0)
    X = np.sqrt(0.5) * (rng.standard_normal((2000, 1)) + rng.standard_normal((2000, 6)))
    X[rng.random(X.shape) < 0.7] = np.nan
    covariance = estimator.set_params(missing="em").fit(X).covariance_
    assert covariance[np.triu_indices(6, 1)].mean() == pytest.approx(0.5, abs=0.06)


def test_gaps_do_not_undo_the_relaxed_lasso():
    truth = chain(15, 0.45)
    X = draw(truth, 400, 0)
    X[np.random.default_rng(0).random(X.shape) < 0.15] = np.nan
    assert edge_f1(truth, sg.GraphicalLasso(missing="em").fit(X).result_) > 0.9
