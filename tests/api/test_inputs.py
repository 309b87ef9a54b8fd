"""Awkward input gets the right answer, or an error that names the cause."""

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import clone

import structgraph as sg
from tests import oracle

NAMES = list("abcdefgh")
X = oracle.clustered_samples(8, 120)
FRAME = pd.DataFrame(X, columns=NAMES)
S = oracle.covariance(X)
ESTIMATORS = [
    sg.LaplacianGraph(),
    sg.KComponentGraph(2),
    sg.BipartiteGraph(np.arange(8) % 3 > 0),
    sg.GraphicalLasso(0.1),
    sg.AttractiveGraph(),
    sg.GFA(2, rho=4.0),
]
BUILDERS = [
    lambda loss: sg.Problem(sg.Laplacian(), loss),
    lambda loss: sg.Problem(sg.Laplacian(), loss, [sg.Components(2), sg.Degree(1.0)]),
    lambda loss: sg.Problem(
        sg.Bipartite(np.arange(len(loss.nodes)) % 3 > 0), loss, [sg.Degree(1.0)]
    ),
    lambda loss: sg.Problem(sg.Precision(), loss + sg.L1(0.1)),
    lambda loss: sg.Problem(sg.Precision(), loss, [sg.Attractive()]),
    lambda loss: sg.Problem(
        sg.FactorPrecision(2), loss, [sg.OffDiagonalBudget(len(loss.nodes) / 2)]
    ),
]
SAMPLE_LOSSES = [sg.Gaussian.from_samples, lambda X: sg.StudentT(X, 4), sg.Smoothness]

both_back_ends = pytest.mark.parametrize("backend", ["fast", "reference"])
each_builder = pytest.mark.parametrize(
    "build", BUILDERS, ids=[type(e).__name__ for e in ESTIMATORS]
)


@pytest.fixture(params=ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
def estimator(request):
    return clone(request.param)


def graph(estimator, data, **settings):
    return clone(estimator).set_params(**settings).fit(data).adjacency_.toarray()


def assert_same(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("scale", [1e-13, 1e-6, 1e-2, 1e6, np.r_[1e9, np.ones(7)]], ids=str)
def test_scaled_data_gives_the_same_graph(estimator, scale):
    plain, scaled = clone(estimator).fit(X), estimator.fit(X * scale)
    assert_same(scaled.adjacency_.toarray(), plain.adjacency_.toarray())
    if hasattr(plain, "precision_"):
        assert_same(scaled.precision_ * np.outer(scale, scale), plain.precision_)


@both_back_ends
@pytest.mark.parametrize("scale", [1e-26, 1e-12, 1e-4, 1e12])
@pytest.mark.parametrize("variable", [sg.Laplacian(), sg.Bipartite([0, 5]), sg.Precision()])
def test_a_scaled_covariance_gives_a_scaled_matrix(variable, scale, backend):
    scaled = sg.Problem(variable, sg.Gaussian(scale * S)).solve(backend)
    assert_same(scale * scaled.matrix, sg.Problem(variable, sg.Gaussian(S)).solve().matrix)


WIDE = oracle.clustered_samples(150, 31, groups=4)
SINGULAR = {
    "n < p": WIDE,
    "bootstrap rows": X[np.random.default_rng(0).integers(9, size=40)],
    "rows that sum to zero": X - X.mean(axis=1, keepdims=True),
}


@each_builder
@pytest.mark.parametrize("kind", SINGULAR)
def test_singular_covariances_solve(build, kind):
    problem = build(sg.Gaussian(oracle.covariance(SINGULAR[kind])))
    fit = problem.solve()
    oracle.assert_valid(fit)
    if len(fit.nodes) < 20:
        sg.verify(lambda _: fit, problem).check()


@pytest.mark.parametrize("kind", SINGULAR)
def test_singular_covariances_solve_through_estimators(estimator, kind):
    if kind == "n < p" and isinstance(estimator, sg.BipartiteGraph):
        estimator.set_params(left=range(140))
    assert estimator.fit(SINGULAR[kind]).result_.status.solved


@each_builder
def test_all_correlations_near_one(build):
    problem = build(sg.Gaussian(0.99 + 0.01 * np.eye(8)))
    sg.verify(lambda problem: problem.solve(), problem).check()


def test_all_correlations_near_one_through_estimators(estimator):
    assert (
        estimator.set_params(covariance="precomputed")
        .fit(0.99 + 0.01 * np.eye(8))
        .result_.status.solved
    )


def indefinite():
    values, vectors = np.linalg.eigh(S)
    return S - (values[0] + 0.05) * np.outer(vectors[:, 0], vectors[:, 0])


@each_builder
def test_an_indefinite_covariance_solves_where_bounded(build):
    sg.verify(lambda problem: problem.solve(), build(sg.Gaussian(indefinite()))).check()


@both_back_ends
@pytest.mark.parametrize("alpha", [0.0, 1e-3])
def test_an_indefinite_covariance_is_refused_where_unbounded(alpha, backend):
    with pytest.raises(sg.InputError, match=r"smallest eigenvalue of S is -0\.05"):
        sg.Problem(sg.Precision(), sg.Gaussian(indefinite()) + sg.L1(alpha)).solve(backend)
    with pytest.raises(sg.InputError, match=r"smallest eigenvalue of S is -0\.5"):
        sg.Problem(sg.Laplacian(), sg.Gaussian([[1, 1.5], [1.5, 1]])).solve(backend)


@both_back_ends
@pytest.mark.parametrize("variable", [sg.Precision(), sg.FactorPrecision(2)])
def test_a_singular_covariance_without_a_penalty_is_refused(variable, backend):
    with pytest.raises(sg.InputError, match=r"singular.*L1"):
        sg.Problem(variable, sg.Gaussian.from_samples(X[:5])).solve(backend)


def test_asymmetry(estimator):
    tilt = np.triu(np.ones((8, 8)), 1)
    estimator.set_params(covariance="precomputed")
    for size in 1e-15, 1e-7:
        loss = sg.Gaussian(S + size * tilt)
        assert np.array_equal(loss.S, loss.S.T)
        assert_same(graph(estimator, S + size * tilt), graph(estimator, S))
    for use in sg.Gaussian, sg.Nearest, estimator.fit:
        with pytest.raises(sg.InputError, match="not symmetric"):
            use(S + 0.1 * tilt)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_nan_and_infinity_name_their_columns(estimator, bad):
    frame, matrix = FRAME.copy(), FRAME.corr()
    frame.loc[3, "c"] = matrix.loc["c", "c"] = bad
    uses = [(use, frame) for use in (*SAMPLE_LOSSES, estimator.fit)]
    for use, data in [*uses, (sg.Gaussian, matrix), (sg.Nearest, matrix)]:
        with pytest.raises(sg.InputError, match="columns 'c'"):
            use(data)


def test_missing_values(estimator):
    frame = FRAME.mask(np.random.default_rng(0).random(X.shape) < 0.03)
    assert_same(graph(estimator, frame, missing="drop"), graph(estimator, frame.dropna()))
    options = {"covariance": "precomputed"}
    if isinstance(estimator, sg.GraphicalLasso):  # whose penalty follows each pair's standard error
        present = frame.notna().to_numpy(float)
        shared = present.T @ present
        errors = np.where(np.eye(len(shared), dtype=bool), np.nan, shared**-0.5)
        options["alpha"] = estimator.alpha * np.nan_to_num(errors / np.nanmin(errors))
    expected = graph(estimator, frame.corr(), **options)
    assert_same(graph(estimator, frame, missing="pairwise"), expected)


def test_empty_rows_change_nothing(estimator):
    returns = (100 * (1 + FRAME / 100).cumprod()).pct_change()
    returns.iloc[50] = np.nan
    assert_same(graph(estimator, returns), graph(estimator, returns.dropna()))


def test_zero_rows_with_heavy_tails(estimator):
    holidays = np.r_[X, np.zeros((130, 8))]
    assert_same(graph(estimator, holidays, nu=4), graph(estimator, X, nu=4))
    for variable in sg.Laplacian(), sg.Precision():
        with pytest.raises(sg.InputError, match="130 of the 250 rows are zero"):
            sg.Problem(variable, sg.StudentT(holidays, 4))
    assert (
        sg.Problem(sg.Laplacian(), sg.StudentT(holidays, 4), [sg.Degree(1)]).solve().status.solved
    )


@pytest.mark.parametrize("value", [0.0, 0.1, 1e-7])
def test_a_constant_column_is_named(estimator, value):
    frame = FRAME.assign(e=value)
    for use in (*SAMPLE_LOSSES, estimator.fit, lambda frame: sg.Gaussian(frame.cov())):
        with pytest.raises(sg.InputError, match="'e' are constant"):
            use(frame)


@pytest.mark.parametrize("copy", [lambda b: b, lambda b: 3 * b + 5], ids=["copy", "affine"])
def test_a_copied_column_through_estimators(estimator, copy):
    frame = FRAME.assign(d=copy(FRAME.b))
    if isinstance(estimator, sg.LaplacianGraph | sg.AttractiveGraph):
        with pytest.raises(sg.InputError, match="'b' and 'd' are copies"):
            estimator.fit(frame)
    else:
        assert estimator.fit(frame).adjacency_[1, 3] != 0


@both_back_ends
def test_a_copied_column(backend):
    frame = FRAME.assign(d=FRAME.b)
    gaussian = sg.Gaussian.from_samples(frame)
    for variable, objective in [
        (sg.Laplacian(), gaussian + sg.MCP(0.1)),
        (sg.Laplacian(), sg.StudentT(frame, 4)),
        (sg.Laplacian(), sg.Smoothness(frame) + sg.LogDegree(1)),
        (sg.Bipartite(["b"]), gaussian),
        (sg.Precision(), gaussian),
    ]:
        with pytest.raises(sg.InputError, match="'b' and 'd'"):
            sg.Problem(variable, objective).solve(backend)
    for objective, constraints in [
        (gaussian + sg.L1(0.1), []),
        (gaussian + sg.LogPenalty(0.8, 1.0), []),
        (gaussian, [sg.Degree(1)]),
        (gaussian, [sg.OffDiagonalBudget(20)]),
    ]:
        assert sg.Problem(sg.Laplacian(), objective, constraints).solve(backend).status.solved


WHOLE = np.round(20_000 + 500 * X)


def locked(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("clean", "hold"),
    [
        (WHOLE, lambda X: X.astype(np.float32)),
        (WHOLE, lambda X: X.astype(np.int16)),
        (1.0 * (X > 0), lambda X: X > 0),
        (X, locked),
        (X, np.asfortranarray),
        (X, np.ndarray.tolist),
        (X, np.ma.masked_invalid),
        (X, lambda X: pd.DataFrame(X).astype("Float64")),
        (WHOLE, lambda X: pd.DataFrame(X).astype("Int64")),
        (X, lambda X: pd.DataFrame(X).astype(object)),
        (X, pl.DataFrame),
    ],
)
def test_any_container_is_read_as_float64_and_left_alone(estimator, clean, hold):
    held = hold(clean.copy())
    assert_same(graph(estimator, held), graph(estimator, clean))
    for loss in SAMPLE_LOSSES:
        assert np.array_equal(loss(held).X, clean)
    assert np.array_equal(np.asarray(held, dtype=float), clean)


def test_a_problem_keeps_its_own_copy():
    data, mask = S.copy(), np.ones((8, 8))
    problem = sg.Problem(sg.Laplacian(), sg.Gaussian(data), [sg.Support(mask)])
    expected = problem.solve().objective
    data[:], mask[:] = 0, 0
    assert problem.solve().objective == expected


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (FRAME.assign(when=pd.date_range("2020", periods=120)), "not numbers: 'when'"),
        (FRAME.assign(note="1"), "not numbers: 'note'"),
        (pl.DataFrame(X).with_columns(note=pl.lit("x")), "not numbers: 'note'"),
        (FRAME.rename(columns={"c": "a"}), "repeats the names 'a'"),
    ],
)
def test_stray_and_repeated_columns_are_named(estimator, frame, message):
    for use in (*SAMPLE_LOSSES, estimator.fit):
        with pytest.raises(sg.InputError, match=message):
            use(frame)


@pytest.mark.parametrize(
    "data", [np.ones(5), np.ones((2, 2, 2)), [[1.0, 2.0]], [[1, 2], [3]], "S", None]
)
def test_bad_shapes(estimator, data):
    for use in (*SAMPLE_LOSSES, sg.Gaussian, sg.Nearest, estimator.fit):
        with pytest.raises(sg.InputError):
            use(data)


def test_labels_are_aligned_by_name():
    loss, back = sg.Gaussian(FRAME.corr()), NAMES[::-1]
    mask = pd.DataFrame(
        sg.lattice(8) | np.isin(np.add.outer(range(8), range(8)), [4, 5]), NAMES, NAMES
    )
    degrees = pd.Series(np.linspace(1, 2, 8), NAMES)
    left = pd.Series(np.arange(8) < 3, NAMES)
    L0 = pd.DataFrame(BUILDERS[0](loss).solve().laplacian, NAMES, NAMES)

    def solutions(arrange):
        problems = [
            sg.Problem(sg.Laplacian(), loss, [sg.Support(arrange(mask))]),
            sg.Problem(sg.Laplacian(), loss, [sg.Degree(arrange(degrees))]),
            sg.Problem(sg.Bipartite(arrange(left)), loss, [sg.Degree(arrange(degrees[left]))]),
            sg.Problem(sg.Precision(), loss + sg.L1(arrange(0.1 * mask * (1 - np.eye(len(mask)))))),
        ]
        return [problem.solve().matrix for problem in problems]

    reordered = solutions(lambda held: held.iloc[::-1, ::-1] if held.ndim == 2 else held.iloc[::-1])
    for found, expected in zip(reordered, solutions(lambda held: held.to_numpy()), strict=True):
        assert_same(found, expected)
    assert_same(
        sg.Problem(sg.Laplacian(), sg.Nearest(L0.loc[back])).solve().laplacian, L0.to_numpy()
    )
    assert sg.BipartiteGraph(["c", "a", "b"]).fit(FRAME).result_.left.tolist() == left.tolist()
    assert sg.LaplacianGraph(degree=degrees[back]).fit(
        FRAME
    ).laplacian_.diagonal() == pytest.approx(degrees)
    shuffled = BUILDERS[0](sg.Gaussian(FRAME[back].corr())).solve()
    assert BUILDERS[0](loss).solve(start=shuffled).n_iter == 0
    for variable, constraints, message in [
        (
            sg.Laplacian(),
            [sg.Support(mask.rename(index={"a": "z"}, columns={"a": "z"}))],
            "'z'.*'a'",
        ),
        (sg.Laplacian(), [sg.Degree(degrees.drop("b"))], "lacks the nodes 'b'"),
        (sg.Bipartite(["a", "z"]), [], "unknown names 'z'"),
    ]:
        with pytest.raises(sg.InputError, match=message):
            sg.Problem(variable, loss, constraints)


def test_a_correlation_matrix_passed_as_data_warns(estimator):
    with pytest.warns(UserWarning, match='covariance="precomputed"'):
        estimator.fit(FRAME.corr())


def test_the_target_must_be_a_laplacian():
    path = nx.path_graph("wxyz")
    with pytest.raises(sg.InputError, match="no Laplacian"):
        sg.Problem(sg.Laplacian(), sg.Nearest(nx.to_numpy_array(path)))
    expected = nx.laplacian_matrix(path).toarray()
    for target in path, sparse.csr_array(expected):
        assert_same(sg.Problem(sg.Laplacian(), sg.Nearest(target)).solve().laplacian, expected)
    assert sg.Nearest(path).nodes == tuple("wxyz")


@pytest.mark.parametrize(
    "declare",
    [
        lambda loss: (sg.Laplacian(), loss, [sg.Components(0)]),
        lambda loss: (sg.Laplacian(), loss, [sg.Components(2.5)]),
        lambda loss: (sg.Laplacian(), loss, [sg.Components(9)]),
        lambda loss: (sg.Laplacian(), loss, [sg.Components(5), sg.Degree(1.0)]),
        lambda loss: (sg.Bipartite([0, 1]), loss, [sg.Components(3), sg.Degree(1.0)]),
        lambda loss: (sg.Laplacian(), loss + sg.KyFan(9)),
        lambda loss: (sg.FactorPrecision(8), loss),
        lambda loss: (sg.FactorPrecision(2, tau=0), loss),
        lambda loss: (sg.Precision(), loss + sg.L1(-0.1)),
        lambda loss: (sg.Precision(), loss + sg.L1(-np.ones((8, 8)))),
        lambda loss: (sg.Precision(), loss + sg.MCP(np.nan)),
        lambda loss: (sg.FactorPrecision(2), loss, [sg.OffDiagonalBudget(-1)]),
        lambda loss: (sg.Laplacian(), sg.StudentT(X, 0)),
        lambda loss: (sg.Laplacian(), loss, [sg.Degree(np.ones(7))]),
        lambda loss: (sg.Laplacian(), loss, [sg.DegreeRange(2, 1)]),
        lambda loss: (sg.Laplacian(), loss, [sg.Tree(), sg.Degree(1.0)]),
        lambda loss: (sg.Laplacian(), loss + sg.Degree(1.0)),
        lambda loss: (sg.Laplacian(), loss, [sg.L1(1.0)]),
        lambda loss: (sg.Laplacian, loss),
    ],
)
def test_impossible_parameters_are_refused_when_built(declare):
    with pytest.raises((sg.InputError, sg.InfeasibleError)):
        sg.Problem(*declare(sg.Gaussian(S)))


@pytest.mark.parametrize(
    "bad",
    [
        sg.KComponentGraph(0),
        sg.KComponentGraph(5),
        sg.BipartiteGraph([]),
        sg.GFA(8),
        sg.GFA(2, rho=-1),
        sg.GraphicalLasso(-1),
        sg.GraphicalLasso("best"),
        sg.LaplacianGraph(-1),
        sg.AttractiveGraph(nu=0),
        sg.LaplacianGraph(missing="zero"),
        sg.LaplacianGraph(backend="gpu"),
        sg.LaplacianGraph(tol=0),
    ],
    ids=repr,
)
def test_impossible_parameters_are_refused_by_estimators(bad):
    with pytest.raises((sg.InputError, sg.InfeasibleError)):
        bad.fit(X)


def test_infeasible_masks_and_sides():
    loss = sg.Gaussian(FRAME.corr())
    lonely, star = np.ones((8, 8), dtype=bool), np.zeros((8, 8), dtype=bool)
    lonely[2] = lonely[:, 2] = False
    star[0] = star[:, 0] = True
    for variable, constraints, message in [
        (sg.Laplacian(), [sg.Support(lonely)], "nodes 'c' with no edge"),
        (sg.Laplacian(), [sg.Support(star), sg.Degree(1.0)], "No graph on the allowed edges"),
        (sg.Laplacian(), [sg.Support(sg.lattice(8)), sg.Degree(1.0)], "only by cutting"),
        (sg.Laplacian(), [sg.Degree([9.0] + [1.0] * 7)], "Nodes 'a' need a higher degree"),
        (sg.Bipartite([]), [], "left side is empty"),
        (sg.Bipartite(NAMES), [], "right side is empty"),
    ]:
        with pytest.raises(sg.InfeasibleError, match=message):
            sg.Problem(variable, loss, constraints)
    with pytest.raises(sg.InfeasibleError, match="'c'"):
        sg.LaplacianGraph(constraints=[sg.Support(lonely)]).fit(FRAME)


@both_back_ends
def test_a_mask_that_splits_the_graph(backend):
    side = np.arange(8) % 2
    fit = sg.Problem(sg.Laplacian(), sg.Gaussian(S), [sg.Support(side[:, None] == side)]).solve(
        backend
    )
    halves = [sg.Problem(sg.Laplacian(), sg.Gaussian(S[i::2, i::2])).solve() for i in range(2)]
    assert fit.labels.tolist() == side.tolist()
    assert fit.objective == pytest.approx(halves[0].objective + halves[1].objective)


def test_a_mask_that_splits_the_graph_through_estimators(estimator):
    side = np.arange(8) // 4
    found = graph(estimator, X, constraints=[sg.Support(side[:, None] == side)])
    assert found[:4, :4].any() or found[4:, 4:].any()
    assert not found[:4, 4:].any()


@both_back_ends
def test_limiting_cases(backend):
    pair = sg.Gaussian([[2.0, 0.5], [0.5, 1.0]])
    unit = np.array([[1, -1], [-1, 1]])
    for variable in sg.Laplacian(), sg.Bipartite([0]), sg.Bipartite():
        assert_same(sg.Problem(variable, pair).solve(backend).laplacian, unit / 2)
    assert_same(
        sg.Problem(sg.Laplacian(), pair, [sg.Degree(3), sg.Tree()]).solve(backend).matrix, 3 * unit
    )
    assert not sg.Problem(sg.Laplacian(), pair, [sg.Components(2)]).solve(backend).laplacian.any()
    assert_same(sg.Problem(sg.Precision(), pair).solve(backend).precision, np.linalg.inv(pair.S))
    loss = sg.Gaussian(4 * S)
    for objective, constraints in (loss + sg.L1(10), []), (loss, [sg.OffDiagonalBudget(0)]):
        empty = sg.Problem(sg.Precision(), objective, constraints).solve(backend)
        assert (len(empty.edges()), empty.labels.max()) == (0, 7)
        assert_same(empty.precision, np.eye(8) / 4)
    factors = sg.Problem(sg.FactorPrecision(2), loss, [sg.OffDiagonalBudget(0)]).solve(backend)
    assert_same(factors.precision, np.eye(8) / 4)
    assert factors.adjacency.nnz == 0
    one = sg.Problem(sg.Laplacian(), loss, [sg.Components(1)]).solve(backend)
    assert_same(one.laplacian, sg.Problem(sg.Laplacian(), loss).solve().laplacian)


@pytest.mark.parametrize(
    "kind", [sg.LaplacianGraph, sg.KComponentGraph, sg.BipartiteGraph, sg.AttractiveGraph, sg.GFA]
)
def test_two_nodes_through_estimators(kind):
    assert kind().fit(X[:, :2]).adjacency_.nnz == 2


@pytest.mark.parametrize("seed", range(5))
def test_a_noise_column_is_not_isolated(seed):
    data = np.c_[
        oracle.clustered_samples(10, seed=seed), np.random.default_rng(seed + 9).normal(size=60)
    ]
    labels = sg.KComponentGraph(2).fit(data).node_labels_
    assert sorted(np.bincount(labels)) == [5, 6]


LARGER = oracle.clustered_samples(24, groups=3)
LIMITS = [({"max_iter": 2, "tol": 1e-13}, "max_iter"), ({"time_limit": 1e-9}, "time_limit")]


@both_back_ends
@each_builder
@pytest.mark.parametrize("loss", SAMPLE_LOSSES[:2], ids=["Gaussian", "StudentT"])
@pytest.mark.parametrize(("limit", "status"), LIMITS)
def test_early_stops(build, loss, limit, status, backend):
    problem = build(loss(LARGER[:, ::2] if backend == "reference" else LARGER))
    with pytest.warns(sg.ConvergenceWarning) as caught:
        fit = problem.solve(backend, **limit)
    assert (len(caught), fit.status) == (1, status)
    assert caught[0].filename == __file__
    assert fit.n_iter <= 2
    oracle.assert_valid(fit)
    assert fit.violations.get("Components", 0) == 0


@pytest.mark.parametrize(("limit", "status"), LIMITS)
def test_early_stops_through_estimators(estimator, limit, status):
    with pytest.warns(sg.ConvergenceWarning) as caught:
        estimator.set_params(**limit).fit(oracle.clustered_samples(8, groups=3))
    assert (len(caught), estimator.result_.status) == (1, status)
    if hasattr(estimator, "precision_"):
        np.testing.assert_allclose(
            estimator.covariance_ @ estimator.precision_, np.eye(8), atol=1e-9
        )


def test_permuted_columns_through_estimators(estimator):
    if isinstance(estimator, sg.BipartiteGraph):
        estimator.set_params(left=list("bcefh"))
    order = np.random.default_rng(0).permutation(8)
    assert_same(
        graph(estimator, FRAME.iloc[:, order]), graph(estimator, FRAME)[np.ix_(order, order)]
    )


@pytest.mark.parametrize(
    "names",
    [
        ["$A$", "<b>", "株式", "_x", 7, ("t", 1), "$\\", "a&b"],
        [(i, "x") for i in range(8)],
        range(80, 0, -10),
    ],
)
def test_node_names_are_kept(estimator, names):
    frame = pd.DataFrame(X, columns=pd.Index(list(names), tupleize_cols=False))
    fit = estimator.fit(frame).result_
    table, network = fit.edges(), fit.to_networkx()
    assert fit.nodes == tuple(names) == tuple(network)
    assert len(table) == network.number_of_edges() > 0
    for source, target, weight in table.itertuples(index=False):
        assert network[source][target]["weight"] == weight
        assert fit.adjacency[fit.nodes.index(source), fit.nodes.index(target)] == weight
