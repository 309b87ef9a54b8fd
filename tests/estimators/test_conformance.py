import pickle

import numpy as np
import pytest
from scipy import stats
from sklearn.base import clone
from sklearn.covariance import LedoitWolf
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import RobustScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import structgraph as sg
from structgraph import datasets
from structgraph.tuning import candidates, learner, walk
from tests import oracle

KINDS = [
    sg.LaplacianGraph,
    sg.KComponentGraph,
    sg.BipartiteGraph,
    sg.GraphicalLasso,
    sg.AttractiveGraph,
    sg.GFA,
    sg.LatentGraphicalLasso,
]
RETURNS, SECTORS = datasets.sector_returns(12, 3, 400)
at_grid_edge = pytest.mark.filterwarnings("ignore::structgraph.GridEdgeWarning")


@at_grid_edge
@parametrize_with_checks([kind() for kind in (*KINDS, sg.GraphClustering)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@at_grid_edge
@pytest.mark.parametrize("kind", KINDS)
def test_defaults_on_raw_returns_pickle_and_take_a_covariance(kind):
    fitted = kind().fit(RETURNS)
    assert fitted.result_.nodes == tuple(fitted.feature_names_in_) == tuple(RETURNS)
    assert pickle.loads(pickle.dumps(fitted)).score(RETURNS) == fitted.score(RETURNS.iloc[:, ::-1])
    chosen = {name: path.chosen for name, path in fitted.selection_.items()}
    given = kind(covariance="precomputed", n_samples=400, **chosen).fit(RETURNS.cov(ddof=0))
    np.testing.assert_allclose(given.adjacency_.toarray(), fitted.adjacency_.toarray(), atol=1e-4)
    assert given.score(RETURNS.cov(ddof=0)) == pytest.approx(fitted.score(RETURNS), abs=1e-4)


@pytest.mark.parametrize("nu", [None, 4])
@pytest.mark.parametrize("estimator", [sg.GraphicalLasso(0.1), sg.GFA(2)])
def test_a_precisions_score_is_its_density(estimator, nu):
    fitted, held_out = clone(estimator).set_params(nu=nu).fit(RETURNS[:300]), RETURNS[300:]
    law = stats.multivariate_t(fitted.location_, fitted.scatter_, df=nu or np.inf)
    assert fitted.score(held_out) == pytest.approx(law.logpdf(held_out).mean())


@pytest.mark.parametrize("nu", [None, 4])
def test_a_laplacians_score_is_its_density_on_its_range(nu):
    fitted = sg.KComponentGraph(3, nu=nu).fit(RETURNS[:300])
    values, vectors = np.linalg.eigh(fitted.laplacian_ / np.outer(fitted.scale_, fitted.scale_))
    Z = (RETURNS[300:] - fitted.location_).to_numpy() @ vectors[:, 3:]
    law = stats.multivariate_t(shape=np.diag(1 / values[3:]), df=nu or np.inf)
    assert fitted.score(RETURNS[300:]) == pytest.approx(law.logpdf(Z).mean())


def test_in_a_pipeline_and_a_grid_search():
    pipeline = make_pipeline(RobustScaler(), sg.GraphicalLasso())
    search = GridSearchCV(pipeline, {"graphicallasso__alpha": [1e-6, 0.05, 0.9]}).fit(RETURNS[:60])
    assert search.best_params_ == {"graphicallasso__alpha": 0.05}


def test_auto_finds_the_planted_k():
    found = [
        sg.KComponentGraph().fit(datasets.sector_returns(40, 4, 250, seed=s)[0]) for s in range(10)
    ]
    assert sum(fit.n_components_ == 4 for fit in found) >= 9


def test_auto_finds_the_planted_rank():
    samples = [datasets.factor_graph(18, 3, seed=s).sample(300, seed=s) for s in range(10)]
    assert sum(sg.GFA("auto").fit(X).rank_ == 3 for X in samples) >= 9


@pytest.mark.parametrize("criterion", ["ebic", "cv"])
@pytest.mark.parametrize(
    ("estimator", "truth"),
    [
        (
            sg.GraphicalLasso("auto"),
            datasets.Planted(np.eye(20) - 0.3 * sg.lattice(20), np.zeros(20), 0),
        ),
        (sg.LaplacianGraph("auto", standardize=False), datasets.grid_graph(4, 5)),
        (sg.GFA(3, "auto"), datasets.factor_graph(18, 3)),
    ],
    ids=["lasso", "laplacian", "gfa"],
)
def test_auto_beats_both_ends_of_its_range(estimator, truth, criterion):
    X, fresh = truth.sample(200), truth.sample(5000, seed=1)
    fitted = clone(estimator).set_params(criterion=criterion).fit(X)
    name = estimator.sparsity_parameter

    def merit(fit):  # cross-validation aims at prediction, and the extended BIC at the edges
        return fit.score(fresh) if criterion == "cv" else sg.metrics.edge_f1(truth, fit.result_)

    for end in sg.path(estimator, X, 2).table.index:
        assert merit(fitted) > merit(clone(estimator).set_params(**{name: end}).fit(X))


@at_grid_edge
def test_stopping_once_the_score_has_turned_costs_no_likelihood(monkeypatch):
    rng, skipped = np.random.default_rng(0), 0
    for seed in range(12):
        X = datasets.sector_returns(20, 4, 3080 + 40 * (seed % 3), seed=seed)[0].to_numpy().copy()
        copies = seed % 4
        X[:, :copies] = X[:, 10 : 10 + copies] + rng.choice([0.02, 0.3]) * X[:, :copies]
        estimator = (sg.GraphicalLasso, sg.AttractiveGraph)[seed > 7]("auto")
        short = clone(estimator).fit(X[3000:])
        with monkeypatch.context() as patch:
            patch.setattr(walk, "_has_turned", lambda *_: False)
            whole = estimator.fit(X[3000:])
        assert len(whole.selection_["alpha"].table) == 20
        assert short.score(X[:3000]) > whole.score(X[:3000]) - 0.25
        skipped += len(short.selection_["alpha"].table) < 20
    assert skipped >= 3


@pytest.mark.parametrize("estimator", [sg.GraphicalLasso(relax=1), sg.GFA(3, "auto")])
def test_the_search_scores_fits_as_if_they_had_converged(estimator, monkeypatch):
    X = datasets.sector_returns(40, 4, 200)[0]
    quick = estimator.fit(X).selection_[estimator.sparsity_parameter]
    monkeypatch.setattr(learner, "CONVEX_TOL", 0.0)
    monkeypatch.setattr(learner, "OTHER_TOL", 0.0)
    exact = estimator.fit(X).selection_[estimator.sparsity_parameter]
    assert quick.chosen == exact.chosen
    assert np.abs(quick.table.cv_loss - exact.table.cv_loss).max() <= candidates.TIE


def test_a_choice_on_the_edge_of_the_grid_is_reported():
    X = datasets.factor_graph(8, 1, loadings=(2, 3)).sample(20_000)
    with pytest.warns(sg.GridEdgeWarning, match="alpha"):
        assert sg.GraphicalLasso(relax=1).fit(X).selection_["alpha"].on_edge


def test_gfa_reaches_what_common_factors_need_and_names_the_model_for_them():
    X = datasets.sector_returns(8, 1, 4000)[0]
    with pytest.warns(sg.GridEdgeWarning, match="not suit.*rank = 7.*LatentGraphicalLasso"):
        fitted = sg.GFA().fit(X[:2000])
    assert fitted.score(X[2000:]) > LedoitWolf().fit(X[:2000]).score(X[2000:]) - 0.02


def test_gfa_finds_a_high_rank_in_silence():
    assert sg.GFA(criterion="ebic").fit(datasets.factor_graph(56, 14).sample(2000)).rank_ == 14


@pytest.mark.parametrize(
    "estimator", [sg.GraphicalLasso(), sg.LaplacianGraph(), sg.AttractiveGraph(), sg.GFA(3)]
)
def test_a_target_mean_degree(estimator):
    fitted = estimator.set_params(mean_degree=4).fit(oracle.clustered_samples(30, groups=3))
    assert fitted.adjacency_.nnz / 30 == pytest.approx(4, abs=0.5)


def test_auto_on_a_covariance_needs_the_number_of_samples():
    with pytest.raises(sg.InputError, match="n_samples"):
        sg.GraphicalLasso(covariance="precomputed").fit(RETURNS.corr())
    given = sg.GraphicalLasso(covariance="precomputed", n_samples=400).fit(RETURNS.corr())
    assert given.alpha_ == pytest.approx(sg.GraphicalLasso(criterion="ebic").fit(RETURNS).alpha_)


@at_grid_edge
def test_auto_keeps_to_penalties_that_bound_an_indefinite_covariance():
    holed = RETURNS[:25].mask(np.random.default_rng(0).random((25, 12)) < 0.3)
    assert np.linalg.eigvalsh(holed.corr())[0] < -0.1
    path = sg.GraphicalLasso(missing="pairwise").fit(holed).selection_["alpha"].table
    assert np.isfinite(path.cv_loss).all()
    assert path.n_edges[path.cv_loss.idxmin()] >= 12


@at_grid_edge
def test_short_windows_with_gaps_mostly_keep_their_edges():
    has_edges = []
    for window in range(8):
        gaps = np.random.default_rng(window).random((25, 12)) < 0.3
        holed = RETURNS[25 * window :][:25].mask(gaps)
        has_edges.append(sg.GraphicalLasso(missing="pairwise").fit(holed).adjacency_.nnz > 0)
    assert np.mean(has_edges) > 0.5


def test_the_default_lasso_keeps_edges_on_a_short_sample():
    returns, _ = datasets.sector_returns(40, 4, 60)
    assert sg.GraphicalLasso().fit(returns).node_labels_.max() < 4
