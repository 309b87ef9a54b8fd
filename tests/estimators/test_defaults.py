"""Right answers at the defaults: penalties, tails, units, order and endings."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import block_diag, toeplitz
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import structgraph as sg
from examples.combinations import catalogue, declare
from structgraph import datasets, metrics
from structgraph._util import driver
from structgraph.fitting import core
from structgraph.tuning import walk
from tests import oracle

RETURNS, _ = datasets.sector_returns(18, 3, 300)
ESTIMATORS = [
    sg.LaplacianGraph(),
    sg.KComponentGraph(3),
    sg.BipartiteGraph(np.arange(18) % 3 > 0),
    sg.GraphicalLasso(0.1),
    sg.AttractiveGraph(),
    sg.GFA(3),
]
each_estimator = pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda e: type(e).__name__)


def chain(p):
    precision = np.round(np.linalg.inv(toeplitz(0.6 ** np.arange(p))), 10)
    return datasets.Planted(precision, np.zeros(p), 0)


def fit(estimator, X, **settings):
    return clone(estimator).set_params(**settings).fit(X)


@pytest.mark.parametrize("criterion", ["cv", "ebic"])
@pytest.mark.parametrize("kind", [sg.GraphicalLasso, sg.AttractiveGraph])
@pytest.mark.parametrize("n", [150, 2000])
def test_the_lasso_finds_a_sparse_truth(kind, criterion, n):
    truth = datasets.Planted(block_diag(*[chain(15).matrix] * 4), np.zeros(60), 0)
    assert (
        metrics.edge_f1(truth, kind("auto", criterion=criterion).fit(truth.sample(n)).result_)
        > 0.85
    )


def test_the_lasso_still_predicts_dense_data():
    returns, _ = datasets.sector_returns(40, 4, 2200)
    train, test = returns[:200], returns[200:]
    best = max(sg.GraphicalLasso(alpha).fit(train).score(test) for alpha in (0.03, 0.05, 0.1, 0.2))
    assert sg.GraphicalLasso().fit(train).score(test) > best - 0.3


def test_the_relaxed_lasso_is_the_lasso_on_its_own_support():
    plain, relaxed = (sg.GraphicalLasso(0.3, relax=r).fit(RETURNS) for r in (None, 0.2))
    support = sg.Support(plain.result_.precision != 0)
    problem = sg.Problem(sg.Precision(), sg.Gaussian(RETURNS.corr()) + sg.L1(0.06), [support])
    sg.verify(lambda _: relaxed.result_, problem).check()
    assert (plain.relax_, relaxed.relax_) == (1, 0.2)
    assert sg.GraphicalLasso(0.4, relax="auto").fit(RETURNS).relax_ < 1
    for bad in -0.1, 2, "best":
        with pytest.raises(sg.InputError, match="relax"):
            sg.GraphicalLasso(0.3, relax=bad).fit(RETURNS)


@pytest.mark.parametrize("correlation", [0.5, 0.8, 0.95])
def test_the_extended_bic_keeps_edges_of_strongly_correlated_data(correlation):
    truth = datasets.Planted(np.linalg.inv(correlation + (1 - correlation) * np.eye(50)), None, 0)
    S = np.corrcoef(truth.sample(100).T)
    assert sg.GraphicalLasso(covariance="precomputed", n_samples=100).fit(S).adjacency_.nnz > 60


def test_a_higher_gamma_gives_a_sparser_graph():
    X = datasets.modular_graph(30, 3).sample(300)
    for kind in sg.GraphicalLasso, sg.LaplacianGraph:
        dense, sparse = (kind("auto", criterion="ebic", ebic_gamma=g).fit(X) for g in (0, 2))
        assert sparse.adjacency_.nnz < dense.adjacency_.nnz


@pytest.mark.filterwarnings("ignore::structgraph.GridEdgeWarning")
@pytest.mark.parametrize("nu", [None, 4])
@pytest.mark.parametrize(
    "estimator",
    [
        sg.LaplacianGraph("auto"),
        sg.LaplacianGraph(mean_degree=4),
        sg.KComponentGraph(alpha="auto"),
        sg.GraphicalLasso(),
        sg.GFA(2, "auto", cv=2),
        sg.GFA(criterion="ebic"),
    ],
    ids=repr,
)
def test_a_tuned_fit_equals_a_fresh_one_at_its_values(estimator, nu):
    tuned = fit(estimator, RETURNS, nu=nu)
    chosen = {name: path.chosen for name, path in tuned.selection_.items()}
    fresh = fit(tuned, RETURNS, mean_degree=None, **chosen)
    assert np.array_equal(tuned.result_.matrix, fresh.result_.matrix)


@pytest.mark.parametrize("p", [10, 120])
@pytest.mark.parametrize("nu", [5, "auto"])
def test_heavy_tails_keep_the_size_of_the_covariance_and_the_meaning_of_alpha(p, nu):
    truth = chain(p)
    fitted = sg.GraphicalLasso(0.2, nu=nu).fit(3 + truth.sample(4000, nu=5))
    assert np.median(fitted.scatter_.diagonal()) == pytest.approx(1, rel=0.1)
    assert np.median(fitted.covariance_.diagonal()) == pytest.approx(5 / 3, rel=0.1)
    assert fitted.location_ == pytest.approx(3, abs=0.1)
    np.testing.assert_allclose(fitted.covariance_ @ fitted.precision_, np.eye(p), atol=1e-9)
    gaussian = sg.GraphicalLasso(0.2).fit(truth.sample(4000))
    assert metrics.relative_error(gaussian.result_, fitted.result_) < 0.02 + 0.5 / p


def test_without_a_covariance_the_scatter_stands_in():
    fitted = sg.AttractiveGraph(nu=1.5).fit(chain(6).sample(4000, nu=1.5))
    assert np.array_equal(fitted.covariance_, fitted.scatter_)
    assert fitted.scatter_.diagonal() == pytest.approx(1, rel=0.15)


@pytest.mark.parametrize("k", [1, 3])
def test_a_heavy_tailed_laplacian_has_the_right_size(k):
    truth = datasets.k_component_graph(15, k)
    X = truth.sample(20_000, nu=3)
    literal = sg.Problem(sg.Laplacian(), sg.StudentT(X, 3), [sg.Components(k)]).solve()
    fitted = sg.KComponentGraph(k, nu=3, degree=None, standardize=False).fit(X)
    for result in literal, fitted.result_:
        assert result.laplacian.trace() == pytest.approx(truth.matrix.trace(), rel=0.04)


@each_estimator
@pytest.mark.parametrize("spoil", ["cell", "rows"])
def test_wild_values_do_not_spoil_a_fit_with_nu(estimator, spoil):
    factors = isinstance(estimator, sg.GFA)
    X = 0.01 * datasets.factor_graph(18, 3).sample(300) if factors else RETURNS.to_numpy()
    dirty = X.copy()
    if spoil == "cell":
        dirty[77, 4] = 9.0
    else:
        dirty[:9] = np.random.default_rng(0).normal(size=(9, 18))
    clean, found = fit(estimator, X, nu=4), fit(estimator, dirty, nu=4)
    assert metrics.relative_error(clean.result_, found.result_) < 0.1
    assert found.scale_ == pytest.approx(clean.scale_, rel=0.2)


def test_a_wild_cell_with_fewer_samples_than_nodes():
    X = datasets.sector_returns(150, 3, 100)[0].to_numpy().copy()
    clean = sg.GraphicalLasso(0.3, nu=4).fit(X)
    X[7, 4] = 9.0
    assert sg.GraphicalLasso(0.3, nu=4).fit(X).scale_ == pytest.approx(clean.scale_, rel=0.2)


@each_estimator
def test_without_nu_a_wild_cell_is_named(estimator):
    dirty = RETURNS.copy()
    dirty.loc["2020-03-02", "A4"] = 9.0
    with pytest.warns(sg.DataWarning, match="row 2020-03-02.* of column 'A4'"):
        fit(estimator, dirty)


@pytest.mark.parametrize(
    "variable", ["Laplacian", "Bipartite(None)", "Precision", "FactorPrecision"]
)
@pytest.mark.parametrize("loss", ["Gaussian", "StudentT"])
def test_the_order_of_the_columns_does_not_matter(variable, loss):
    X, order = oracle.clustered_samples(40, 60, groups=3), np.random.default_rng(0).permutation(40)
    alpha = 0.02 + 0.1 * np.add.outer(*[np.linspace(0, 1, 40)] * 2)
    np.fill_diagonal(alpha, 0)

    def solved(columns):
        variables, losses, _ = catalogue(X[:, columns])
        terms = [sg.MCP(alpha[np.ix_(columns, columns)]), sg.OffDiagonalBudget(60)]
        if variable == "Laplacian":
            terms = [terms[0], sg.Components(5), sg.Degree(np.linspace(1, 1.3, 40)[columns])]
        return (
            declare(variables[variable], losses[loss](), terms).solve_quietly(max_iter=200).matrix
        )

    np.testing.assert_allclose(
        solved(order), solved(np.arange(40))[np.ix_(order, order)], atol=1e-4
    )


@pytest.mark.parametrize("backend", ["fast", "reference"])
@pytest.mark.parametrize(
    ("acts_on", "entry"), [("weights", (1,)), ("degrees", (2,)), ("matrix", (2, 2))]
)
def test_a_users_term_sees_the_callers_order(acts_on, entry, backend):
    class Capped(sg.Constraint):
        def cvx(self, v):
            return [v[entry] <= 0.05]

    class Projected(Capped):
        def project(self, v):
            v[entry] = min(v[entry], 0.05)
            return v

    Capped.acts_on = acts_on
    loss = sg.Gaussian.from_samples(oracle.clustered_samples(6))
    for term, more in (Capped(), sg.MCP(0.01)), (Projected(), sg.MCP(0.01) + sg.KyFan(2, 0.1)):
        L = sg.Problem(sg.Laplacian(), loss + more, [term]).solve(backend).laplacian
        assert (-L[0, 2] if acts_on == "weights" else L[2, 2]) == pytest.approx(0.05, abs=1e-5)


@pytest.mark.parametrize("estimator", [sg.KComponentGraph(7), sg.KComponentGraph(alpha=0.02, nu=4)])
def test_the_order_of_the_columns_does_not_matter_to_clusters(estimator):
    X, order = oracle.clustered_samples(90, 25, groups=6), np.random.default_rng(0).permutation(90)
    expected = fit(estimator, X).laplacian_[np.ix_(order, order)]
    np.testing.assert_allclose(fit(estimator, X[:, order]).laplacian_, expected, atol=1e-4)


@pytest.mark.parametrize("unit", [1e-3, 1e3])
@pytest.mark.parametrize("estimator", ESTIMATORS[:3], ids=lambda e: type(e).__name__)
def test_a_shared_unit_only_rescales_a_laplacian(estimator, unit):
    first, second = (fit(estimator, RETURNS * u, alpha=0.01, standardize=False) for u in (1, unit))
    assert metrics.relative_error(first.laplacian_, second.laplacian_ * unit**2) < 1e-4


@each_estimator
def test_scores_are_comparable_across_nu_and_standardize(estimator):
    X = 100 * oracle.standardise(RETURNS.to_numpy())
    X, test = 100 * oracle.standardise(X[:200]), np.r_[X[200:], np.zeros((100, 18))]
    unit = {"alpha": 0.1 * 100**2} if isinstance(estimator, sg.GraphicalLasso) else {}
    expected = fit(estimator, X).score(test)
    assert fit(estimator, X, standardize=False, **unit).score(test) == pytest.approx(expected)
    assert fit(estimator, X, nu=1e7).score(test) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("cap", [2, 3])
def test_a_path_through_a_lattice_is_found(cap):
    for seed in range(8):
        loss = sg.Gaussian.from_samples(oracle.clustered_samples(30, seed=seed))
        terms = [sg.Support(sg.lattice(5, 6)), sg.MaxNeighbors(cap)]
        result = sg.Problem(sg.Laplacian(), loss, terms).solve()
        assert result.labels.max() == 0 and (result.adjacency != 0).sum(axis=1).max() <= cap


def test_only_a_proof_is_called_infeasible():
    class AtLeast(sg.Constraint):
        def cvx(self, w):
            return [w[4] >= 2]  # between nodes 0 and 5, which the cheapest tree leaves out

    loss = sg.Gaussian.from_samples(oracle.clustered_samples(6))
    with pytest.raises(sg.SearchError):
        sg.Problem(sg.Laplacian(), loss, [sg.Tree(), AtLeast()]).solve()
    with pytest.raises(sg.InfeasibleError):
        sg.Problem(sg.Laplacian(), loss, [sg.Components(2), sg.Degree(1.0), AtLeast()]).solve()


@pytest.mark.parametrize("variance", [1e4, 1e6, 1e8])
@pytest.mark.parametrize(
    "degrees", [sg.Degree(1.0), sg.DegreeRange(0.5, 2.0)], ids=["one", "range"]
)
def test_bounded_degrees_at_large_variances(variance, degrees):
    S = RETURNS.cov() / RETURNS.var().median() * variance
    for more in [], [sg.Components(2)], [sg.Support(np.eye(18, k=5) + np.eye(18, k=-5) == 0)]:
        problem = sg.Problem(sg.Laplacian(), sg.Gaussian(S), [degrees, *more])
        oracle.assert_stationary(problem, problem.solve())


@pytest.mark.parametrize(
    "work",
    [
        lambda X: sg.LatentGraphicalLasso(time_limit=0.0).fit(X),
        lambda X: sg.GraphicalLasso(missing="em", time_limit=0.0).fit(X.mask(X > 0.03)),
        lambda X: sg.path(sg.GraphicalLasso(time_limit=0.0), X),
        lambda X: sg.JointGraph(sg.GraphicalLasso(time_limit=0.0)).fit(X, groups=X.A0 > 0),
    ],
    ids=["latent", "em", "path", "joint"],
)
def test_few_solves_begin_once_the_time_is_over(work, monkeypatch):
    solves = []

    def counted(solve):
        return lambda *given, **options: solves.append(solve) or solve(*given, **options)

    for name in "solve", "solve_jointly":
        monkeypatch.setattr(core, name, counted(getattr(core, name)))
    with pytest.warns(sg.ConvergenceWarning, match="time_limit"):
        work(RETURNS)
    assert 0 < len(solves) <= 6


@pytest.mark.parametrize(
    "estimator",
    [sg.GFA(), sg.GraphicalLasso(nu=4), sg.KComponentGraph(alpha="auto"), sg.GFA(2, mean_degree=3)],
    ids=repr,
)
def test_a_time_limit_covers_the_whole_fit(estimator, monkeypatch):
    class Clock:  # each look at it takes a millisecond
        now = 0.0

        def time(self):
            self.now += 1e-3
            return self.now

        perf_counter = time

    monkeypatch.setattr(driver, "time", clock := Clock())
    with pytest.warns(UserWarning) as caught:
        fitted = fit(estimator, RETURNS, time_limit=0.1)
    assert any("time_limit" in str(warning.message) for warning in caught)
    assert clock.now < 0.25
    oracle.assert_valid(fitted.result_)


@each_estimator
def test_a_failed_fit_leaves_the_estimator_unfitted(estimator):
    fitted = fit(estimator, RETURNS)
    for bad, X in ({}, RETURNS.assign(A0=1.0)), ({"backend": "gpu"}, RETURNS):
        with pytest.raises(sg.InputError):
            fitted.set_params(**bad).fit(X)
        with pytest.raises(NotFittedError):
            fitted.score(RETURNS)


def test_an_indefinite_covariance_gets_advice_that_applies():
    holed = pd.DataFrame(RETURNS[:30]).mask(np.random.default_rng(0).random((30, 18)) < 0.35)
    with pytest.raises(sg.InputError, match=r'raise the L1.*missing="em"'):
        sg.GraphicalLasso(1e-3, missing="pairwise").fit(holed)
    with pytest.raises(sg.InputError, match=r"eigenvalue.*lower the budget.*project_psd") as caught:
        sg.GFA(3, 1e3, missing="pairwise").fit(holed)
    assert "add an OffDiagonalBudget" not in str(caught.value)


@pytest.mark.filterwarnings("ignore::structgraph.GridEdgeWarning")
def test_a_search_goes_on_while_the_lasso_sheds_edges(monkeypatch):
    places = np.random.default_rng(1).random((12, 2))
    distances = np.linalg.norm(places[:, None] - places, axis=2)
    X = datasets.Planted(np.linalg.inv(np.exp(-distances / 3)), None, 0).sample(400)
    short = sg.GraphicalLasso().fit(X).selection_["alpha"]
    assert (np.diff(short.table.n_edges) < 0).sum() >= 3
    monkeypatch.setattr(walk, "_has_turned", lambda *_: False)
    assert sg.GraphicalLasso().fit(X).alpha_ == short.chosen
