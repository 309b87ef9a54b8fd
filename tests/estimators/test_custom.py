"""Any problem as an estimator."""

import pickle
from itertools import product

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.utils.estimator_checks import check_estimator

import structgraph as sg

X, _ = sg.datasets.sector_returns(9, 3, 120)
S = X.corr().to_numpy()
HOLED = X.mask(np.random.default_rng(0).random(X.shape) < 0.1)
LATE = X.assign(A1=X.A1[60:])
LAMS = [0.5, 0.06, 0.001]
at_grid_edge = pytest.mark.filterwarnings("ignore::structgraph.GridEdgeWarning")


def lasso(loss, lam):
    return sg.Problem(sg.Precision(), loss + sg.L1(lam))


def elastic_net(loss, lam, ridge):
    return sg.Problem(sg.Precision(), loss + sg.L1(lam) + sg.SquaredFrobenius(ridge))


def attractive(loss, lam):
    G = sg.Precision(nodes=loss.nodes)
    return sg.Problem(G, loss + 2 * lam * cp.norm1(G.weights), [G.weights <= 0])


def laplacian(loss, lam):
    return sg.Problem(sg.Laplacian(), loss + sg.SquaredFrobenius(lam))


def generalized(loss, lam):
    return sg.Problem(sg.GeneralizedLaplacian(), loss + sg.L1(lam))


def latent(loss, lam):
    return sg.Problem(sg.LatentPrecision(0.3), loss + sg.L1(lam))


def d_trace(loss, lam):
    D = sg.Symmetric(nodes=loss.nodes)
    R = np.linalg.cholesky(loss.S).T
    return sg.Problem(D, cp.sum_squares(R @ D.matrix) / 2 - cp.trace(D.matrix) + sg.L1(lam))


def thresholded(loss, lam, diagonal=0.0):
    """The correlations less lam / 2, which with nothing on the diagonal are indefinite."""
    D = sg.Symmetric(nodes=loss.nodes)
    target = loss.S + (diagonal - 1) * np.eye(len(loss.nodes))
    return sg.Problem(D, cp.sum_squares(D.matrix - target) + sg.L1(lam))


def held_out_loss(build, **params):
    return -cross_val_score(sg.CustomGraph(build, params), X, cv=KFold(3)).mean()


@at_grid_edge
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_checks():
    """In one test, since the names of many would hold an address that differs by worker."""
    check_estimator(sg.CustomGraph(lasso, {"lam": [0.5, 0.1]}))


# The search


@at_grid_edge
@pytest.mark.parametrize("build", [attractive, laplacian, generalized, latent, d_trace])
def test_any_variable_is_cross_validated(build):
    losses = [held_out_loss(build, lam=lam) for lam in LAMS]
    model = sg.CustomGraph(build, {"lam": LAMS}, cv=KFold(3)).fit(X)
    np.testing.assert_allclose(model.selection_["lam"].table.cv_loss, losses, atol=2e-3)
    assert model.params_ == {"lam": LAMS[np.argmin(losses)]}
    expected = build(sg.Gaussian(X.corr()), **model.params_).solve("reference")
    np.testing.assert_allclose(model.result_.matrix, expected.matrix, atol=1e-3)


@pytest.mark.parametrize("options", [{"criterion": "ebic"}, {"covariance": "precomputed"}])
def test_the_extended_bic(options):
    lams = [0.9, 0.3, 0.1, 0.001]
    ebics = []
    for lam in lams:
        fit = sg.GraphicalLasso(lam).fit(X)
        ebics.append(-240 * fit.score(X) + fit.adjacency_.nnz / 2 * np.log(120 * 9**2))
    model = sg.CustomGraph(lasso, {"lam": lams}, n_samples=120, **options)
    model.fit(X.cov(ddof=0) if "covariance" in options else X)
    np.testing.assert_allclose(model.selection_["lam"].table.ebic, ebics, atol=0.1)
    assert model.params_["lam"] == lams[np.argmin(ebics)]


@at_grid_edge
def test_several_lists_settle_where_neither_can_improve():
    lams = [0.4, 0.2, 0.06, 0.02, 0.0]
    ridges = [3.0, 1.0, 0.3, 0.003, 0.0]  # the middle one makes the first choice of lam wrong
    losses = {
        (lam, ridge): held_out_loss(elastic_net, lam=lam, ridge=ridge)
        for lam, ridge in product(lams, ridges)
    }
    lam, ridge = min(losses, key=losses.get)
    assert min(lams, key=lambda value: losses[value, 0.3]) != lam
    model = sg.CustomGraph(elastic_net, {"lam": lams, "ridge": ridges}, cv=KFold(3)).fit(X)
    assert model.params_ == {"lam": lam, "ridge": ridge}
    for name, expected in [
        ("lam", [losses[value, ridge] for value in lams]),
        ("ridge", [losses[lam, value] for value in ridges]),
    ]:
        np.testing.assert_allclose(model.selection_[name].table.cv_loss, expected, atol=2e-3)


@pytest.mark.parametrize("values", [LAMS[::-1], (0.06, 0.5, 0.001, 0.5), np.array(LAMS)])
def test_a_lists_order_and_type_do_not_matter(values):
    params = {"lam": values}
    before = list(values)
    model = sg.CustomGraph(lasso, params).fit(X)
    assert model.selection_["lam"].table.index.tolist() == LAMS
    assert model.params_ == {"lam": 0.06}
    assert list(params["lam"]) == before


def test_every_value_is_tried_past_a_turn():
    def build(loss, step):
        return lasso(loss, [0.5, 0.06, 0.9, 0.8, 0.7, 0.3][step])  # an index must stay whole

    model = sg.CustomGraph(build, {"step": range(6)})
    assert model.fit(X).params_ == {"step": 1}
    assert sg.path(model, X, [1, 2]).table.index.tolist() == [2, 1]


@pytest.mark.parametrize("name", ["alpha", "relax", "nu", "scale", "result", "precision", "params"])
def test_a_parameter_may_have_any_name(name):
    model = sg.CustomGraph(lambda loss, **params: lasso(loss, params[name]), {name: LAMS}).fit(X)
    assert model.params_ == {name: 0.06}
    np.testing.assert_allclose(model.precision_, sg.GraphicalLasso(0.06).fit(X).precision_)
    assert sg.edge_stability(model, X, 2).stability.max() == 1


def test_other_values_are_fixed():
    penalties = 0.1 * (1 - np.eye(9))
    model = sg.CustomGraph(elastic_net, {"lam": penalties, "ridge": [0.0]}).fit(X)
    assert model.selection_ == {}
    assert model.params_["lam"] is penalties
    np.testing.assert_allclose(model.precision_, sg.GraphicalLasso(0.1).fit(X).precision_, atol=0.1)


@pytest.mark.parametrize("criterion", ["cv", "ebic"])
def test_values_with_no_solution_are_named_and_passed_over(criterion):
    def floored(loss, floor):
        G = sg.Laplacian(nodes=loss.nodes)
        return sg.Problem(G, loss, [sg.Degree(1.0), G.weights >= floor])

    model = sg.CustomGraph(floored, {"floor": [0.5, 0.12, 0.01]}, criterion=criterion)
    with pytest.warns(sg.GridEdgeWarning, match="left out floor = 0.5, at"):
        assert model.fit(X).params_ == {"floor": 0.01}
    with pytest.raises(sg.InfeasibleError):
        model.set_params(params={"floor": [0.5, 0.4]}).fit(X)


def test_a_value_that_some_folds_cannot_fit_is_not_chosen():
    short = X[:11]
    with pytest.warns(sg.GridEdgeWarning, match="left out lam = 0.0"):
        assert sg.CustomGraph(lasso, {"lam": [0.3, 0.0]}).fit(short).params_ == {"lam": 0.3}
    with pytest.raises(sg.InputError, match="At every unused, some fold has no solution"):
        sg.CustomGraph(lambda loss, unused: lasso(loss, 0.0), {"unused": [1, 2]}).fit(short)


def test_a_choice_at_the_end_of_a_list_is_reported():
    with pytest.warns(sg.GridEdgeWarning, match="lam = 0.3 lies on the edge"):
        sg.CustomGraph(lasso, {"lam": [0.5, 0.4, 0.3]}).fit(X)


@at_grid_edge
@pytest.mark.parametrize("nu", [None, 4])
@pytest.mark.parametrize("build", [lasso, d_trace])
def test_out_of_time_it_warns_and_still_fits(build, nu):
    with pytest.warns(sg.ConvergenceWarning, match="time_limit"):
        model = sg.CustomGraph(build, {"lam": LAMS}, nu=nu, time_limit=0.0).fit(X)
    assert model.selection_["lam"].table.index.tolist() == [model.params_["lam"]]


def test_workers_pickles_and_grid_searches():
    model = sg.CustomGraph(lambda loss, lam: attractive(loss, lam), {"lam": LAMS})
    parallel = clone(model).set_params(n_jobs=2).fit(X)
    pd.testing.assert_frame_equal(
        parallel.selection_["lam"].table, model.fit(X).selection_["lam"].table
    )
    named = sg.CustomGraph(attractive, {"lam": LAMS}).fit(X)
    assert pickle.loads(pickle.dumps(named)).score(X) == pytest.approx(model.score(X))
    search = GridSearchCV(named, {"params": [{"lam": 0.9}, {"lam": 0.06}]}).fit(X)
    assert search.best_estimator_.params_ == {"lam": 0.06}


# As any other estimator


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (X, {"nu": 4}),
        (X, {"nu": "auto"}),
        (X, {"correlation": "kendall"}),
        (100 * X, {"standardize": False}),
        (HOLED, {"missing": "drop"}),
        (HOLED, {"missing": "em"}),
        (HOLED, {"missing": "em", "nu": 4}),
        (LATE.assign(A0=X.A0[:60]), {"missing": "pairwise"}),
        (X, {"constraints": sg.Support(sg.lattice(9))}),
        (X, {"constraints": lambda G: [G.weights >= -0.2, 0.1 * cp.trace(G.matrix)]}),
    ],
)
@pytest.mark.filterwarnings("ignore::structgraph.DataWarning")
def test_settings_mean_what_they_do_for_a_built_in_estimator(rows, options):
    def build(loss):
        return sg.Problem(sg.Precision(), loss, [sg.Attractive()])

    model = sg.CustomGraph(build, **options).fit(rows)
    expected = sg.AttractiveGraph(**options).fit(rows)
    np.testing.assert_allclose(model.result_.matrix, expected.result_.matrix, atol=1e-4)
    np.testing.assert_allclose(model.covariance_, expected.covariance_, rtol=1e-3, atol=1e-8)
    assert model.score(rows) == pytest.approx(expected.score(rows), abs=1e-4)


def test_constraints_join_a_weighted_problem_in_its_own_units():
    def build(loss):
        G = sg.LatentPrecision(0.6, nodes=loss.nodes)
        return sg.Problem(G, 2 * loss + 0.1 * cp.norm1(G.weights), [G.weights >= -0.2])

    G = sg.LatentPrecision(0.6, nodes=9)
    objective = 2 * sg.Gaussian(S) + 0.1 * cp.norm1(G.weights) + 0.1 * cp.trace(G.matrix)
    expected = sg.Problem(G, objective, [G.weights >= -0.2]).solve()
    model = sg.CustomGraph(build, constraints=lambda G: 0.1 * cp.trace(G.matrix)).fit(X)
    np.testing.assert_allclose(model.result_.matrix, expected.matrix, atol=1e-4)


def test_the_loss_has_the_standardised_samples_and_they_cannot_be_changed():
    losses = []

    def build(loss):
        losses.append(loss)
        return lasso(loss, 0.1)

    sg.CustomGraph(build).fit(X)
    (loss,) = losses
    assert loss.nodes == tuple(X)
    np.testing.assert_allclose(loss.X, stats.zscore(X.to_numpy()))
    np.testing.assert_allclose(loss.S, S)
    assert not loss.X.flags.writeable and not loss.S.flags.writeable


def test_a_path_varies_the_first_list_or_else_the_first_number():
    lams = np.geomspace(0.8, 0.01, 25)
    model = sg.CustomGraph(elastic_net, {"ridge": 0.0, "lam": lams})
    path = sg.path(model, X)
    pd.testing.assert_frame_equal(
        path.table, sg.path(sg.GraphicalLasso(), X, lams).table.rename_axis("lam"), rtol=1e-5
    )
    assert sg.path(model, X, 3).table.index.tolist() == lams[::12].tolist()
    assert model.params["lam"] is lams
    fixed = sg.CustomGraph(lasso, {"lam": 0.1})
    assert sg.path(fixed, X, [0.0, 1.0]).table.n_edges.tolist() == [0, 36]
    with pytest.raises(sg.InputError, match="needs a list or a number"):
        sg.path(sg.CustomGraph(lambda loss: lasso(loss, 0.1)), X)


def test_windows_backtests_and_resamples_match_a_built_in_estimator():
    model = sg.CustomGraph(attractive, {"lam": 0.06})
    built_in = sg.AttractiveGraph(0.06)
    fits = sg.rolling(model, LATE, 60, 60)
    assert [len(fit.result_.nodes) for fit in fits] == [8, 9]
    for fit, expected in zip(fits, sg.rolling(built_in, LATE, 60, 60), strict=True):
        np.testing.assert_allclose(fit.result_.matrix, expected.result_.matrix, atol=1e-4)
    weights = sg.backtest(model, LATE, 50, 30).weights
    np.testing.assert_allclose(weights, sg.backtest(built_in, LATE, 50, 30).weights, atol=1e-4)
    searched = sg.CustomGraph(lasso, {"lam": LAMS})
    pd.testing.assert_frame_equal(
        sg.edge_stability(searched, X, 5), sg.edge_stability(sg.GraphicalLasso(0.06), X, 5)
    )


def test_a_bipartite_graph_on_a_windows_own_nodes():
    def build(loss):
        return sg.Problem(
            sg.Bipartite([node.endswith(("0", "3", "6")) for node in loss.nodes]), loss
        )

    model = sg.CustomGraph(build, constraints=lambda G: G.weights <= 0.2)
    B = sg.rolling(model, LATE, 60, 60).iloc[0].result_.biadjacency
    assert B.shape == (3, 5)
    assert B.max() == pytest.approx(0.2, abs=1e-5)


def test_inside_a_joint():
    halves = np.repeat([0, 1], 60)
    joint = sg.JointGraph(sg.CustomGraph(lasso, {"lam": LAMS}), "fused", 0.05).fit(X, groups=halves)
    assert joint.estimators_[1].params_ == {"lam": 0.06}
    expected = sg.JointGraph(sg.GraphicalLasso(0.06), "fused", 0.05).fit(X, groups=halves)
    np.testing.assert_allclose(joint.result_[1].matrix, expected.result_[1].matrix, atol=1e-4)


@pytest.mark.parametrize("build", [generalized, latent, d_trace])
@pytest.mark.parametrize("nu", [None, 4])
def test_a_definite_matrix_of_any_variable_scores_as_its_law(build, nu):
    model = sg.CustomGraph(build, {"lam": 0.06}, nu=nu).fit(X[:80])
    law = stats.multivariate_t(model.location_, model.scatter_, df=nu or np.inf)
    assert model.score(X[80:]) == pytest.approx(law.logpdf(X[80:]).mean())
    np.testing.assert_allclose(model.precision_ @ model.covariance_, np.eye(9), atol=1e-9)


# What cannot work


def test_an_indefinite_matrix_has_all_that_needs_no_likelihood():
    model = sg.CustomGraph(thresholded, {"lam": 0.6}).fit(X)
    expected = np.sign(S) * np.maximum(np.abs(S) - 0.3, 0) * (1 - np.eye(9))
    np.testing.assert_allclose(model.result_.matrix, expected, atol=1e-5)
    n_edges = np.count_nonzero(expected) // 2
    assert sg.path(model, X, [0.6, 2.0]).table.n_edges.tolist() == [0, n_edges]
    assert len(sg.edge_stability(model, X, 2)) == n_edges
    assert model.plot().collections
    plt.close("all")


@pytest.mark.parametrize(
    ("use", "way_out"),
    [
        (lambda model: model.fit(X).score(HOLED), "score result_.matrix yourself"),
        (lambda model: model.fit(X).mahalanobis(X), "score result_.matrix yourself"),
        (lambda model: model.set_params(nu=4).fit(X), "leave nu as None"),
        (lambda model: model.set_params(params={"lam": LAMS}).fit(X), "one number for lam"),
        (lambda model: model.set_params(params={"lam": LAMS}, nu=4).fit(X), "leave nu as None"),
    ],
)
def test_an_indefinite_matrix_has_no_likelihood(use, way_out):
    with pytest.raises(sg.InputError, match=f"not positive definite.*{way_out}"):
        use(sg.CustomGraph(thresholded, {"lam": 0.1}))


@at_grid_edge
def test_the_constraint_that_the_error_offers_gives_a_likelihood():
    model = sg.CustomGraph(thresholded, {"lam": [1.0, 0.1]}, cv=2)
    model.set_params(constraints=lambda G: G.matrix >> 0.01 * np.eye(G.n_nodes)).fit(X)
    assert np.isfinite(model.selection_["lam"].table.cv_loss).all()


def test_only_the_indefinite_values_are_left_out():
    model = sg.CustomGraph(thresholded, {"lam": 0.1, "diagonal": [2.0, 0.0]})
    with pytest.warns(sg.GridEdgeWarning, match="left out diagonal = 0.0"):
        assert model.fit(X).params_ == {"lam": 0.1, "diagonal": 2.0}


@pytest.mark.parametrize(
    ("build", "cause"), [(laplacian, "a Laplacian"), (thresholded, "not positive definite")]
)
def test_a_matrix_with_no_inverse_has_no_covariance_and_no_portfolio(build, cause):
    model = sg.CustomGraph(build, {"lam": 0.1}).fit(X)
    for name in "precision_", "covariance_":
        with pytest.raises(AttributeError, match=cause):
            getattr(model, name)
    with pytest.raises(sg.UnsupportedError, match=cause):
        sg.backtest(model, X, 100)


def test_a_likelihood_cannot_choose_the_number_of_components():
    def build(loss, k):
        return sg.Problem(sg.Laplacian(), loss, [sg.Components(k), sg.Degree(1.0)])

    with pytest.raises(sg.InputError, match="different numbers of components"):
        sg.CustomGraph(build, {"k": [2, 3]}, criterion="ebic").fit(X)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (sg.CustomGraph(lasso(sg.Gaussian(S), 0.1)), "build is a function"),
        (sg.CustomGraph(lasso), "missing a required argument: 'lam'"),
        (sg.CustomGraph(lasso, {"lam": 0.1, "mu": 1}), "unexpected keyword argument 'mu'"),
        (sg.CustomGraph(lasso, LAMS), "params is a dict"),
        (sg.CustomGraph(lasso, {"lam": "auto"}), "list its values"),
        (sg.CustomGraph(lasso, {"lam": []}), "list of numbers"),
        (sg.CustomGraph(lasso, {"lam": [0.1, np.nan]}), "list of numbers"),
        (sg.CustomGraph(lasso, {"lam": ["weak", "strong"]}), "use GridSearchCV"),
        (sg.CustomGraph(lasso, {"lam": LAMS}, mean_degree=3), "cannot aim at a mean_degree"),
        (sg.CustomGraph(lambda loss: lasso(loss, 0.1).solve()), "unsolved sg.Problem"),
        (sg.CustomGraph(lambda loss: lasso(sg.Gaussian(loss.S), 0.1)), "nodes=loss.nodes"),
        (
            sg.CustomGraph(lambda loss: sg.Problem(sg.Precision(nodes=loss.nodes[::-1]), loss)),
            "in that order",
        ),
    ],
)
def test_bad_input_is_named(model, cause):
    with pytest.raises(sg.InputError, match=cause):
        model.fit(X)
