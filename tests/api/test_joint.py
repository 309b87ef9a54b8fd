"""Several graphs: both back ends against a program written out by hand, and the loops' choices."""

import itertools
import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import structgraph as sg
from structgraph import strategies
from structgraph.canonical.couplings import TableNorm
from structgraph.linalg.couplings import couple_all
from tests import oracle

X = pd.DataFrame(oracle.clustered_samples(6, 120), columns=list("abcdef"))
PARTS = [X[:40], X[40:80], X[80:]]


def lassos(alpha=0.05):
    return [sg.Problem(sg.Precision(), sg.Gaussian(part.cov()) + sg.L1(alpha)) for part in PARTS]


@pytest.mark.parametrize("fused", [True, False])
def test_the_couplings_prox_and_its_subgradient(fused):
    rng = np.random.default_rng(0)
    a, c = rng.uniform(0.1, 5, (60, 5)), rng.normal(0, 1.5, (60, 5))
    up, down = rng.choice([0, 0.3, 1, np.inf], (2, 60, 5))
    beta = np.repeat(rng.choice([0, 0.2, 1, 5], (60, 1)), 5, axis=1)
    x, y = couple_all(fused, a, c, up, down, beta)
    v = cp.Variable(c.shape)
    tie = cp.sum(cp.abs(cp.diff(v, axis=1)), axis=1) if fused else cp.norm(v, 2, axis=1)
    own = cp.multiply(a / 2, v**2) - cp.multiply(c, v)
    own += cp.multiply(np.minimum(up, 99), cp.pos(v)) + cp.multiply(np.minimum(down, 99), cp.neg(v))
    program = cp.Problem(cp.Minimize(cp.sum(own) + beta[:, 0] @ tie))
    best = program.solve("CLARABEL")
    np.testing.assert_allclose(x, v.value, atol=3e-3)
    v.value = x
    assert program.objective.value <= best + 1e-9
    rest = c - y - a * x  # the slope that is left for each graph's own terms
    assert (rest <= up + 1e-9).all() and (rest >= -down - 1e-9).all()
    norm = TableNorm(fused, beta[:, :-1] if fused else beta[:, :1], 5)
    np.testing.assert_allclose(norm.nearest_slope(y.ravel()), y.ravel(), atol=1e-9)
    assert np.vdot(x, y) == pytest.approx(norm.value(x.ravel()))


@pytest.mark.parametrize("backend", ["fast", "reference"])
@pytest.mark.parametrize("coupling", [sg.Fused(0.03), sg.Group(0.1)])
def test_against_a_program_written_by_hand(coupling, backend):
    A, off = [cp.Variable((6, 6), PSD=True) for _ in PARTS], 1 - np.eye(6)
    entries = cp.vstack([cp.vec(cp.multiply(off, own), order="C") for own in A])
    tie = cp.sum(cp.abs(cp.diff(entries)) if coupling.is_fused else cp.norm(entries, 2, axis=0))
    fit = sum(
        (k + 1)
        * (cp.trace(part.cov().to_numpy() @ own) - cp.log_det(own) + 0.05 * cp.norm1(entries[k]))
        for k, (part, own) in enumerate(zip(PARTS, A, strict=True))
    )
    best = cp.Problem(cp.Minimize(fit + coupling.beta * tie)).solve("SCS", eps=1e-9)
    weighted = [sg.Problem(sg.Precision(), (k + 1) * p.objective) for k, p in enumerate(lassos())]
    fits = sg.Joint(weighted, coupling).solve(backend)
    assert fits.status == "optimal" and fits.objective == pytest.approx(best, abs=1e-6)
    np.testing.assert_allclose([f.precision for f in fits], [own.value for own in A], atol=1e-4)
    assert fits.gap < 1e-6


@pytest.mark.parametrize("variable", ["laplacian", "precision"])
@settings(max_examples=30)
@given(st.data(), st.sampled_from([sg.Fused, sg.Group]), st.sampled_from([0.003, 0.05, 1.0]))
def test_the_back_ends_agree_and_the_gap_is_a_bound(variable, data, kind, beta):
    p, count = data.draw(st.integers(2, 6)), data.draw(st.integers(2, 4))
    one = strategies.problems(variable, "gaussian", min_nodes=p, max_nodes=p)
    one = one.filter(lambda problem: 0.5 < problem.loss.S[0, 0] < 2)  # one unit for all
    joint = sg.Joint([data.draw(one) for _ in range(count)], kind(beta))
    fits, best = joint.solve(), joint.solve("reference")
    assert fits.objective == pytest.approx(best.objective, abs=1e-5 * p, rel=1e-6)
    np.testing.assert_allclose(
        [f.matrix for f in fits], [f.matrix for f in best], atol=2e-4 * best[0].matrix.max()
    )
    assert joint.evaluate([fit.matrix for fit in fits]) == pytest.approx(fits.objective)
    assert fits.gap < 1e-4 * p
    rough = joint.solve(tol=0.05)
    assert rough.objective - rough.gap <= best.objective + 1e-6 * p


@pytest.mark.parametrize("coupling", [sg.Fused(0.03), sg.Group(0.05)])
@pytest.mark.parametrize(
    "declare",
    [
        lambda X: sg.Problem(sg.Precision(), sg.StudentT(X, 5) + sg.MCP(0.1)),
        lambda X: sg.Problem(sg.LatentPrecision(0.2), sg.Gaussian(X.cov()) + sg.L1(0.05)),
        lambda X: sg.Problem(sg.Laplacian(), sg.StudentT(X, 4), [sg.Components(2), sg.Degree(1.0)]),
        lambda X: sg.Problem(
            sg.Laplacian(), sg.Smoothness(X) + sg.LogDegree(1) + sg.SquaredFrobenius(0.1)
        ),
        lambda X: sg.Problem(sg.Laplacian(), sg.Gaussian(X.cov()), [sg.Tree()]),
        lambda X: sg.Problem(
            sg.Bipartite(["a", "b", "c", "d"]), sg.Gaussian(X.cov()), [sg.Degree(1.0)]
        ),
    ],
    ids=["student", "latent", "components", "smoothness", "tree", "bipartite"],
)
def test_each_problem_keeps_its_terms_and_its_order_of_the_nodes(declare, coupling):
    joint = sg.Joint(
        [declare(PARTS[0]), declare(PARTS[1].iloc[:, ::-1]), declare(PARTS[2])], coupling
    )
    fits, aligned = joint.solve(), sg.Joint(map(declare, PARTS), coupling).solve()
    assert fits[1].nodes == tuple("fedcba")
    np.testing.assert_allclose(fits[1].matrix[::-1, ::-1], aligned[1].matrix, atol=1e-4)
    assert fits.objective == pytest.approx(joint.solve("reference").objective, abs=1e-5)
    assert sg.verify(lambda _: fits, joint).verdict == "agree"
    assert fits.step_gap < 1e-4
    assert pickle.loads(pickle.dumps(fits))[2].step_gap == fits.step_gap


@pytest.mark.parametrize("kind", [sg.Laplacian, sg.Precision])
def test_ties_in_plain_cvxpy(kind):
    G, centre, weight = (
        [kind(nodes=X.columns) for _ in PARTS],
        cp.Variable(15),
        cp.Parameter(nonneg=True),
    )
    problems = [
        sg.Problem(g, sg.Gaussian(p.cov()), [g.weights <= 0.4])
        for g, p in zip(G, PARTS, strict=True)
    ]
    near = cp.abs(G[0].degrees - G[1].degrees) <= 0.01
    joint = sg.Joint(
        problems, sg.Fused(0.01) + weight * sum(cp.norm(g.weights - centre) for g in G), [near]
    )
    for weight.value in 0.05, 0.3:
        fits = joint.solve()
        assert fits.objective == pytest.approx(joint.solve("reference").objective, abs=1e-5)
        assert np.abs(fits.value(G[0].degrees - G[1].degrees)).max() == pytest.approx(
            0.01, abs=1e-5
        )
        assert fits.gap < 1e-4 and fits.value(centre).shape == (15,)
    assert not sg.certify(joint, [problem.solve() for problem in problems]).feasible


def test_a_coupling_in_cvxpy_equals_the_built_in_one():
    G = [sg.Precision(nodes=X.columns) for _ in PARTS]
    problems = [sg.Problem(g, p.objective) for g, p in zip(G, lassos(), strict=True)]
    written = 0.06 * sum(cp.norm1(b.weights - a.weights) for a, b in itertools.pairwise(G))
    expected = sg.Joint(problems, sg.Fused(0.03)).solve().objective
    assert sg.Joint(problems, written).solve().objective == pytest.approx(expected, abs=1e-5)


def test_each_problem_estimates_its_own_nu():
    heavy = sg.datasets.factor_graph(6, 2).sample(400, nu=3)
    problems = [sg.Problem(sg.Precision(), sg.StudentT(Z)) for Z in (heavy, X.to_numpy())]
    fits = sg.Joint(problems, sg.Group(0.01)).solve()
    assert fits[0].nu < 4 and fits[1].nu > 10


def test_no_coupling_gives_the_separate_fits_and_a_strong_one_leaves_no_change():
    for fit, problem in zip(sg.Joint(lassos()).solve(), lassos(), strict=True):
        np.testing.assert_allclose(fit.precision, problem.solve().precision, atol=1e-5)
    assert sg.Joint(lassos(), sg.Fused(5.0)).solve().changes().empty


def test_verify_and_certify_catch_the_separate_fits():
    joint, separate = sg.Joint(lassos(), sg.Fused(0.05)), [p.solve().precision for p in lassos()]
    assert sg.verify(lambda _: separate, joint).verdict == "disagree"
    assert sg.verify(lambda _: separate[:2], joint).verdict == "disagree"
    excess = joint.evaluate(separate) - joint.solve().objective
    assert sg.certify(joint, separate).gap == pytest.approx(excess, abs=1e-6) and excess > 0.01


def _windows(labels, n, seed, strength=0.8):
    rng = np.random.default_rng(seed)
    draws = (
        rng.normal(size=(n, len(own))) + strength * rng.normal(size=(n, 3))[:, own]
        for own in labels
    )
    constraints = [sg.Components(len(set(labels[0]))), sg.Degree(1.0)]
    return [sg.Problem(sg.Laplacian(), sg.Gaussian(np.corrcoef(Z.T)), constraints) for Z in draws]


def test_components_in_time_borrow_strength_and_follow_a_change():
    before = np.repeat([0, 1, 2], 5)
    truth = [before] * 4 + [np.r_[1, before[1:]]] * 4
    wrong = np.zeros(2)
    for seed in range(3):
        problems = _windows(truth, 30, seed)
        for k, fits in enumerate(
            [sg.Joint(problems, sg.Fused(0.1)).solve(), [p.solve() for p in problems]]
        ):
            pairs = zip(fits, truth, strict=True)
            wrong[k] += sum(
                ((f.labels[:, None] == f.labels) != (t[:, None] == t)).sum() for f, t in pairs
            )
    assert wrong[0] < 0.4 * wrong[1]


@pytest.mark.parametrize("seed", range(3))
def test_the_choice_of_components_is_the_best_of_all(seed):
    problems = _windows([np.array([0, 0, 1, 1])] * 2, 12, seed, strength=0.4)
    fits = sg.Joint(problems, sg.Fused(0.08)).solve()

    def on(problem, labels):
        support = sg.Support(np.equal.outer(labels, labels))
        return sg.Problem(sg.Laplacian(), problem.loss, [sg.Degree(1.0), support])

    splits = itertools.product([[0, 0, 1, 1], [0, 1, 0, 1], [0, 1, 1, 0]], repeat=2)
    best = min(
        sg.Joint(map(on, problems, pair), sg.Fused(0.08)).solve().objective for pair in splits
    )
    assert fits.objective == pytest.approx(best, abs=1e-5)


def test_an_early_stop_warns_once_and_can_go_on():
    joint = sg.Joint(lassos(), sg.Group(0.05))
    with pytest.warns(sg.ConvergenceWarning) as caught:
        early = joint.solve(max_iter=1)
    assert len(caught) == 1 and early.status == "max_iter"
    assert all(np.linalg.eigvalsh(fit.precision)[0] > 0 for fit in early)
    assert joint.solve(start=early).objective == pytest.approx(joint.solve().objective, abs=1e-8)


def test_what_cannot_be_joined_is_refused_by_name():
    renamed = sg.Problem(sg.Precision(), sg.Gaussian(X.rename(columns=str.upper).cov()))
    G, H = sg.Precision(nodes=X.columns), sg.Precision(nodes=X.columns[::-1])
    on = lambda g, *more: sg.Problem(g, sum(more, sg.Gaussian(X.cov())))  # noqa: E731
    for arguments, cause in [
        (([lassos()[0], renamed], sg.Fused(0.1)), "Problem 0 shares no pair.*'a'"),
        ((lassos()[:1],), "at least two"),
        ((lassos(), sg.L1(0.1)), "coupling is like"),
        ((lassos(), None, [sg.Attractive()]), "each Problem"),
        (([on(G), on(G)], cp.norm1(G.weights)), "2 problems share"),
        (([on(G), on(H)], cp.norm1(G.weights - H.weights)), "different orders"),
    ]:
        with pytest.raises((sg.InputError, sg.UnsupportedError), match=cause):
            sg.Joint(*arguments)
    with pytest.raises(sg.InputError, match="beta"):
        sg.Fused(-1)


@pytest.mark.parametrize("coupling", [sg.Fused(1e-9), sg.Group(0.0)])
def test_a_singular_covariance_without_a_penalty_has_no_solution(coupling):
    problems = [sg.Problem(sg.Precision(), sg.Gaussian(X[:4].cov()))] * 2
    with pytest.raises(sg.InputError, match="no solution"):
        sg.Joint(problems, coupling).solve()


def mixed_joint():
    """A precision on six nodes and a Laplacian on four of them, with weights of their own."""
    G, H = sg.Precision(nodes=list("abcdef")), sg.Laplacian(nodes=list("fdba"))
    bound = H.degrees <= 0.8 * cp.diag(G.matrix)[:4]
    first = sg.Problem(G, 2 * sg.Gaussian(PARTS[0].cov()) + sg.SquaredFrobenius(0.3))
    second = sg.Problem(
        H, 0.5 * sg.Gaussian(PARTS[1][list("abdf")].cov()) + sg.SquaredFrobenius(0.2)
    )
    return sg.Joint([first, second], sg.Fused(0.05), [bound]), bound


@pytest.mark.parametrize("backend", ["fast", "reference"])
def test_graphs_of_different_kinds_and_sizes(backend):
    A, L = cp.Variable((6, 6), symmetric=True), cp.Variable((4, 4), symmetric=True)
    shared = [5, 3, 1, 0]
    off = lambda M: cp.multiply(1 - np.eye(M.shape[0]), M)  # noqa: E731
    objective = 2 * (cp.trace(PARTS[0].cov().to_numpy() @ A) - cp.log_det(A))
    objective += (cp.trace(PARTS[1][list("fdba")].cov().to_numpy() @ L) - cp.log_det(L + 1 / 4)) / 2
    objective += 0.3 * cp.sum_squares(off(A)) + 0.2 * cp.sum_squares(off(L))
    objective += 0.05 * cp.norm1(off(A[shared][:, shared] - L))
    own_bound = cp.diag(L) <= 0.8 * cp.diag(A)[:4]
    program = cp.Problem(cp.Minimize(objective), [own_bound, off(L) <= 0, cp.sum(L, axis=1) == 0])
    expected = program.solve("SCS", eps=1e-10)

    joint, bound = mixed_joint()
    fits = joint.solve(backend)
    np.testing.assert_allclose(fits[1].laplacian, L.value, atol=1e-4)
    assert fits.objective == pytest.approx(expected, abs=1e-5)
    assert expected - 1e-4 < fits.lower_bound <= expected + 1e-8
    assert own_bound.dual_value.max() > 1e-3
    np.testing.assert_allclose(fits.dual(bound), own_bound.dual_value, atol=1e-4)


def test_a_joint_is_exported_and_compared_as_a_problem_is():
    joint = mixed_joint()[0]
    fits = joint.solve()
    program, matrices = joint.to_cvxpy()
    assert program.solve("SCS", eps=1e-9) == pytest.approx(fits.objective, abs=1e-5)
    answers = [matrix.value for matrix in matrices]
    nudged = [answers[0] * np.where(np.eye(6)[::-1], 1.02, 1.0), answers[1]]
    table = sg.compare({"ours": "fast", "scs": lambda _: answers, "off": lambda _: nudged}, joint)
    assert table.verdict.tolist() == ["agree", "agree", "disagree"]


def test_each_problems_own_constraint_has_a_dual():
    degree = sg.Degree(1.0)
    problems = [sg.Problem(sg.Laplacian(), sg.Gaussian(part.cov()), [degree]) for part in PARTS]
    fits = sg.Joint(problems, sg.Fused(0.0)).solve()
    for problem, fit in zip(problems, fits, strict=True):
        np.testing.assert_allclose(fit.dual(degree), problem.solve().dual(degree), atol=1e-4)


@pytest.mark.parametrize("coupling", [sg.Fused(5.0), sg.Group(5.0)], ids=repr)
def test_a_pair_that_one_graph_alone_has_is_not_coupled(coupling):
    losses = [sg.Gaussian(X.cov()), sg.Gaussian(X[["a", "b"]].cov())]
    fits = sg.Joint([sg.Problem(sg.Precision(), loss) for loss in losses], coupling).solve()
    assert len(fits[0].edges()) >= 14
    assert len(fits.plot()) == 2


@pytest.mark.parametrize("coupling", [sg.Fused(0.05), sg.Group(0.01) + sg.Fused(0.05)], ids=repr)
def test_ties_are_exact_under_a_budget(coupling):
    budgets = [[sg.OffDiagonalBudget(1.5)], [], [sg.OffDiagonalBudget(2.0)]]
    pairs = zip(PARTS, budgets, strict=True)
    problems = [sg.Problem(sg.Precision(), sg.Gaussian(part.cov()), own) for part, own in pairs]
    fits = sg.Joint(problems, coupling).solve()
    jumps = np.abs(np.diff([np.triu(fit.matrix, 1) for fit in fits], axis=0))
    assert len(fits.changes()) == (jumps > 1e-5).sum() < 30


def test_a_graph_that_the_others_swamp_is_judged_as_it_is_alone():
    bounds = [sg.DegreeRange(1, 2)]
    problems = [sg.Problem(sg.Laplacian(), sg.Smoothness(u * X), bounds) for u in (1, 1000)]
    joint = sg.Joint(problems, sg.Fused(0.0))
    small, large = (problem.solve().matrix for problem in problems)
    assert sg.verify(lambda _: [1.5 * small, large], joint).verdict == "disagree"
    assert sg.verify(lambda _: [small, large], joint).verdict != "disagree"
