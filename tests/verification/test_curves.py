"""The curves of `compare`. Where seconds matter, the clock is one that the test moves by hand."""

import itertools

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pytest

import structgraph as sg
from structgraph.fast import dispatch, dykstra
from structgraph.verification import comparison, runs

P = 9
RETURNS = sg.datasets.sector_returns(n_stocks=P)[0].to_numpy()
S = np.corrcoef(RETURNS.T)
LOSS = sg.Gaussian(S)
LASSO = sg.Problem(sg.Precision(), LOSS + sg.L1(0.05))


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def best():
    return LASSO.solve(tol=1e-10).matrix


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock(monkeypatch):
    """Judging an iterate takes 1,000 seconds on it."""
    clock = Clock()
    judged = comparison._judged

    def slowly(*arguments):
        clock.now += 1000
        return judged(*arguments)

    monkeypatch.setattr(runs, "perf_counter", clock)
    monkeypatch.setattr(comparison, "_judged", slowly)
    return clock


def drawn(table):
    ax = table.plot()
    ax.figure.canvas.draw()
    return ax


def test_a_solver_is_charged_only_for_its_own_time(clock, best):
    def solver(_):
        for k in range(8):
            clock.now += 2
            yield (1 + 0.1**k) * best

    table = sg.compare({"mine": solver}, LASSO, repeats=3, time_limit=100)
    curve = table.curves["mine"]
    assert table.seconds["mine"] == 16 and table.verdict["mine"] == "agree"
    assert curve.seconds.tolist() == list(range(2, 17, 2))
    assert curve.objective.tolist() == [LASSO.evaluate((1 + 0.1**k) * best) for k in range(8)]
    assert table.is_proven and curve.distance.iloc[-1] == table.gap["mine"]
    assert len(drawn(table).lines[0].get_xdata()) == 8


def test_one_array_may_be_yielded_again_and_overwritten(best):
    def solver(_):
        X = np.eye(P)
        for _ in range(70):
            X += (best - X) / 4
            yield X
        X[:] = np.nan

    table = sg.compare({"mine": solver}, LASSO)
    assert table.verdict["mine"] == "agree"
    assert (np.diff(table.curves["mine"].objective[:20]) < 0).all()


def test_a_solver_that_never_ends_is_stopped_and_closed(clock, best):
    closed = []

    def solver(_):
        try:
            for k in itertools.count(1):
                clock.now += 1
                yield (1 + 1 / k) * best
        finally:
            closed.append(k)

    table = sg.compare({"mine": solver}, LASSO, time_limit=5000)
    curve = table.curves["mine"]
    assert closed == [5000] and table.seconds["mine"] == curve.seconds.iloc[-1] == 5000
    assert 100 < len(curve) < 300
    assert curve.objective.iloc[-1] == table.objective["mine"]
    with pytest.warns(sg.ConvergenceWarning, match="stopped after 60 seconds"):
        assert sg.compare({"mine": solver}, LASSO).seconds["mine"] == 60


def test_bad_iterates_are_flagged_and_do_not_count(best):
    problem = sg.Problem(sg.Precision(), LOSS + sg.L1(0.05), [sg.OffDiagonalBudget(1.0)])
    solution = problem.solve(tol=1e-9).matrix
    bad = [None, np.eye(2), np.full((P, P), np.nan), -np.eye(P), np.zeros((P, P)), best]
    table = sg.compare({"mine": lambda _: iter([*bad, np.eye(P), solution])}, problem)
    curve = table.curves["mine"]
    assert curve.feasible.tolist() == [False] * 6 + [True] * 2
    assert curve.objective[:3].isna().all() and np.isinf(curve.objective[3:5]).all()
    assert curve.objective[5] < table.target <= table.objective["mine"]
    solid, dotted = drawn(table).lines
    assert (len(solid.get_xdata()), len(dotted.get_xdata())) == (2, 3)


@pytest.mark.parametrize("iterates", [[], [np.eye(P), None], [-np.eye(P)], [np.zeros((P, P))]])
def test_a_solver_that_ends_with_no_answer_disagrees(iterates):
    table = sg.compare({"mine": lambda _: iter(iterates)}, LASSO)
    assert table.verdict["mine"] == "disagree" and table.gap["mine"] == np.inf
    assert drawn(table).get_legend().get_texts()[0].get_text() == "mine (no gap)"


def test_what_a_generator_returns_is_its_answer(best):
    def solver(_):
        yield np.eye(P)
        return best

    assert sg.compare({"mine": solver}, LASSO).verdict["mine"] == "agree"
    assert sg.verify(solver, LASSO).verdict == "agree"


def test_a_generator_may_yield_results_or_one_matrix_for_each_graph():
    joint = sg.Joint([LASSO, sg.Problem(sg.Precision(), LOSS)], sg.Fused(0.01))

    def solver(problem):
        yield [np.eye(P), np.eye(P)]
        yield problem.solve()

    table = sg.compare({"mine": solver}, joint)
    assert table.verdict["mine"] == "agree" and table.curves["mine"].feasible.tolist() == [True] * 2


def test_a_function_that_returns_a_result_has_its_history_for_a_curve():
    problem = sg.Problem(sg.Laplacian(), LOSS)
    fit = problem.solve()
    curve = sg.compare({"mine": lambda _: fit}, problem).curves["mine"]
    assert len(curve) > 2 and curve.objective.tolist() == pytest.approx(fit.history)


def test_bad_arguments_are_named():
    with pytest.raises(sg.InputError, match="'mine' has been called already"):
        sg.compare({"mine": iter([np.eye(P)])}, LASSO)
    with pytest.raises(sg.InputError, match="time_limit"):
        sg.compare({"ours": "fast"}, LASSO, time_limit=-1)


def factors():
    return sg.Problem(sg.FactorPrecision(2), LOSS, [sg.OffDiagonalBudget(6)])


def on_a_grid():
    samples = np.random.default_rng(0).normal(size=(40, 1600))
    samples = samples + np.roll(samples, 1, axis=1) + np.roll(samples, 40, axis=1)
    loss = sg.Gaussian.from_samples(samples)
    return sg.Problem(sg.Precision(), loss + sg.L1(0.05), [sg.Support(sg.lattice(40, 40))])


def with_rows():
    G = sg.Laplacian(nodes=P)
    return sg.Problem(G, LOSS, [cp.sum(G.weights[:12]) <= 0.5])


def with_a_ball():
    G = sg.Precision(nodes=P)
    return sg.Problem(G, LOSS, [cp.norm(G.weights) <= 0.5])


def with_a_parameter():
    G = sg.Precision(nodes=P)
    return sg.Problem(G, LOSS + cp.Parameter(nonneg=True, value=0.1) * cp.norm1(G.weights))


HALVES = [sg.Gaussian(np.corrcoef(half.T)) for half in np.array_split(RETURNS, 2)]
ENGINES = {
    "vectors": lambda: factors().convex_step(factors().solve(), "diagonal"),
    "factored": factors,
    "interior": lambda: sg.Problem(sg.Laplacian(), sg.Gaussian(1e4 * S), [sg.Degree(1.0)]),
    "newton": lambda: sg.Problem(sg.Laplacian(), LOSS),
    "multipliers": with_rows,
    "selected": on_a_grid,
    "dual": with_a_parameter,
    "latent": lambda: sg.Problem(sg.LatentPrecision(0.2), LOSS + sg.L1(0.1)),
    "budget": lambda: sg.Problem(sg.Precision(), LOSS, [sg.OffDiagonalBudget(3)]),
    "columns": lambda: sg.Joint([sg.Problem(sg.Precision(), h) for h in HALVES], sg.Fused(0.05)),
    "admm": with_a_ball,
}


def assert_is_a_curve(table):
    curve = table.curves["ours"]
    distances = curve.distance[np.isfinite(curve.distance)]
    assert len(distances) >= 3 and distances.iloc[-1] < distances.iloc[0] / 100
    assert curve.objective.iloc[-1] == table.objective["ours"]
    assert curve.seconds.is_monotonic_increasing
    assert max(len(line.get_xdata()) for line in drawn(table).lines) == len(distances)


@pytest.mark.parametrize("name", ENGINES)
def test_each_engine_gives_a_curve(name):
    problem = ENGINES[name]()
    assert getattr(dispatch, name).ENGINE.description in problem.explain()
    assert_is_a_curve(sg.compare({"ours": "fast"}, problem))


def test_dykstras_algorithm_gives_a_curve():
    problem = sg.Problem(sg.Precision(), sg.Nearest(S - np.eye(P) / 2), [sg.OffDiagonalBudget(9)])
    assert dykstra.ENGINE.description in problem.explain(method="bcd")
    assert_is_a_curve(sg.compare({"ours": "bcd"}, problem))


@pytest.mark.parametrize("name", ["dual", "newton", "admm"])
def test_the_reference_gives_a_curve(name):
    assert_is_a_curve(sg.compare({"ours": "reference"}, ENGINES[name]()))


@pytest.mark.parametrize(
    "problem",
    [
        sg.Problem(sg.Precision(), LOSS + sg.MCP(0.1)),
        sg.Problem(sg.Precision(), sg.StudentT(RETURNS)),
        sg.Problem(sg.Laplacian(), LOSS, [sg.Components(3), sg.Degree(1.0)]),
    ],
    ids=["majorized", "tails", "search"],
)
def test_without_a_bound_curves_are_measured_from_the_best_objective(problem):
    table = sg.compare({"ours": "fast"}, problem)
    assert not table.is_proven and table.target == pytest.approx(table.objective["ours"])
    assert drawn(table).get_ylabel() == "distance from the best objective"
