"""A fault in a canonical form is never approved, even with the reference switched off."""

from dataclasses import dataclass, fields, replace

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given

import structgraph as sg
from examples.combinations import declare
from structgraph import strategies
from structgraph._util.driver import Monitor
from structgraph.api import solving
from structgraph.canonical import matching, rules
from structgraph.canonical.atoms import Atom, Box, LogDet, SemidefiniteCone
from structgraph.canonical.canonicalize import canonicalize, expand
from structgraph.canonical.duals import Duals
from structgraph.canonical.form import Part
from structgraph.canonical.maps import EDGES, NODES
from structgraph.fast.dispatch import Dispatcher
from structgraph.modeling import domain
from structgraph.modeling.constraints import DegreeBounds
from structgraph.modeling.couplings import Coupling
from structgraph.modeling.losses import Trace
from structgraph.modeling.penalties import EdgeCost
from structgraph.modeling.point import Point
from structgraph.reference import solver as reference
from structgraph.variables.factor_steps import DiagonalLoss, EigenvalueLoss
from tests import oracle

X = oracle.clustered_samples(7) * np.r_[1, -1, np.ones(5)]
S = oracle.covariance(X)
GAUSSIAN, L0 = sg.Gaussian(S), sg.Problem(sg.Laplacian(), sg.Gaussian(S)).solve().laplacian
FACTORS = sg.Problem(sg.FactorPrecision(2), GAUSSIAN, [sg.OffDiagonalBudget(4)])


@dataclass(frozen=True)
class Corner(sg.Constraint):
    def surrogate(self, at):
        return [sg.Support(~np.eye(7, k=1, dtype=bool) & ~np.eye(7, k=-1, dtype=bool))]


def on(variable, loss, *terms):
    return lambda: declare(variable, loss, terms)


def joint(coupling):
    losses = [GAUSSIAN, 2 * sg.Gaussian(S**2)]
    return lambda: sg.Joint([sg.Problem(sg.Precision(), loss) for loss in losses], coupling)


# For each rule, problems in which its term matters.
PROBLEMS = {
    Trace: [on(v, GAUSSIAN) for v in (sg.Laplacian(), sg.Precision())],
    sg.Smoothness: [on(sg.Laplacian(), sg.Smoothness(X), sg.LogDegree(1), sg.SquaredFrobenius(1))],
    sg.Nearest: [on(v, sg.Nearest(L0)) for v in (sg.Laplacian(), sg.Precision())],
    sg.L1: [on(v, GAUSSIAN, sg.L1(0.2)) for v in (sg.Laplacian(), sg.Precision())]
    + [on(sg.Laplacian(), GAUSSIAN, term) for term in (sg.MCP(0.3), sg.KyFan(2, 1.0))],
    sg.SquaredFrobenius: [
        on(v, GAUSSIAN, sg.SquaredFrobenius(0.3)) for v in (sg.Laplacian(), sg.Precision())
    ],
    sg.LogDegree: [on(sg.Laplacian(), GAUSSIAN, sg.LogDegree(0.5))],
    DegreeBounds: [on(sg.Laplacian(), GAUSSIAN, t) for t in (sg.Degree(1), sg.DegreeRange(1, 1.2))],
    sg.Support: [on(sg.Precision(), GAUSSIAN, Corner())],
    sg.Attractive: [on(sg.Precision(), GAUSSIAN, sg.Attractive())],
    sg.OffDiagonalBudget: [
        on(v, GAUSSIAN, sg.OffDiagonalBudget(2)) for v in (sg.Laplacian(), sg.Precision())
    ],
    EigenvalueLoss: [lambda: FACTORS.convex_step(FACTORS.solve(), "eigenvalues")],
    domain.MinusLogDet: [on(sg.GeneralizedLaplacian(), GAUSSIAN)],
    domain.NonNegative: [on(sg.GeneralizedLaplacian(), GAUSSIAN)],
    domain.Semidefinite: [on(sg.Precision(), sg.Nearest(S - np.eye(7)))],
    domain.OwnCost: [on(sg.LatentPrecision(0.1), GAUSSIAN, sg.L1(0.1))],
    Coupling: [joint(sg.Fused(0.05)), joint(sg.Group(0.05))],
    DiagonalLoss: [lambda: FACTORS.convex_step(FACTORS.solve(), "diagonal")],
}


def halved(atom):
    """The atom with half of its first number."""
    if isinstance(atom, LogDet):
        return atom.times(0.5)
    if isinstance(atom, Box):
        return Box(atom.low / 2, atom.high / 2)
    name = next(field.name for field in fields(atom) if field.name != "fused")
    return replace(atom, **{name: getattr(atom, name) / 2})


def corrupted(found):
    """Halve the cost, or else the first atom. A sign, a zero or a cone is dropped."""
    if found.cost is not None:
        return found._replace(cost=found.cost / 2)
    (atom, map_), *rest = found.parts
    if isinstance(atom, SemidefiniteCone) or (isinstance(atom, Box) and map_ in (EDGES, NODES)):
        return found._replace(parts=())
    return found._replace(parts=(Part(halved(atom), map_), *rest))


@pytest.fixture
def no_reference(monkeypatch):
    def refuse(model):
        raise sg.UnsupportedError("The reference is switched off.")

    monkeypatch.setattr(reference, "check", refuse)


def is_approved(judge):
    try:
        return judge()
    except sg.InternalError:
        return False


def assert_not_approved(build, monkeypatch):
    """Get the answer that the fault leads to, past the status's own checks, and judge it."""
    with monkeypatch.context() as patch:
        patch.setattr(solving, "disagreement", lambda point: 0.0)
        patch.setattr(solving, "_is_stationary", lambda point, solution, limit: True)
        wrong = build().solve_quietly(method="bcd", max_iter=500)
    assert not is_approved(lambda: wrong.step_gap < 1e-4)
    assert not is_approved(lambda: sg.certify(build(), wrong).step_gap < 1e-4)
    assert not is_approved(lambda: sg.verify(lambda _: wrong, build()).verdict == "agree")


def test_every_rule_is_listed():
    # A Likelihood has no atom, and no user declares an EdgeCost.
    assert set(PROBLEMS) == set(rules.atoms_of.registry) - {object, domain.Likelihood, EdgeCost}


@pytest.mark.usefixtures("no_reference")
@pytest.mark.parametrize(
    ("kind", "build"),
    [(kind, build) for kind, builders in PROBLEMS.items() for build in builders],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_fault_in_a_rule_is_not_approved(kind, build, monkeypatch):
    sg.verify(lambda problem: problem.solve(), build()).check()
    right = rules.atoms_of

    def wrong(term, space):
        return corrupted(right(term, space)) if isinstance(term, kind) else right(term, space)

    monkeypatch.setattr(rules, "atoms_of", wrong)
    assert_not_approved(build, monkeypatch)


def test_a_misread_built_in_term_gets_no_status(monkeypatch):
    right = rules.atoms_of

    def wrong(term, space):
        found = right(term, space)
        return corrupted(found) if isinstance(term, sg.SquaredFrobenius) else found

    monkeypatch.setattr(rules, "atoms_of", wrong)
    with pytest.raises(sg.InternalError, match="misread SquaredFrobenius"):
        sg.Problem(sg.Laplacian(), GAUSSIAN + sg.SquaredFrobenius(0.3)).solve()


RAMP = np.linspace(0.1, 0.5, 7)
# For each way in which CVXPY's functions are matched, a term in the degrees that matters.
MATCHES = {
    "linear cost": lambda d: RAMP @ d,
    "abs": lambda d: RAMP @ cp.abs(d - 1),
    "norm1": lambda d: cp.norm1(d - 1) / 5,
    "square": lambda d: RAMP @ cp.square(d),
    "sum_squares": lambda d: cp.sum_squares(d - RAMP),
    "quad_form": lambda d: cp.quad_form(d, S),
    "power": lambda d: cp.sum(d**1.5),
    "sqrt": lambda d: -cp.sum(cp.sqrt(d)),
    "inv_pos": lambda d: cp.sum(cp.inv_pos(d)),
    "huber": lambda d: cp.sum(cp.huber(d, 0.5)),
    "entr": lambda d: -cp.sum(cp.entr(d)),
    "kl_div": lambda d: cp.sum(cp.kl_div(d, RAMP)),
    "rel_entr": lambda d: cp.sum(cp.rel_entr(d, RAMP)),
    "log": lambda d: -cp.sum(cp.log(d)),
    "log1p": lambda d: -RAMP @ cp.log1p(d),
    "exp": lambda d: cp.sum(cp.exp(d)),
    "logistic": lambda d: cp.sum(cp.logistic(d)),
    "maximum": lambda d: cp.sum(cp.maximum(d, 3 * RAMP)),
    "minimum": lambda d: -cp.sum(cp.minimum(d, 9 * RAMP)) / 9,
    "norm": lambda d: cp.norm(d),
    "max": lambda d: cp.max(d),
    "sum_largest": lambda d: cp.sum_largest(d, 3),
    "log_sum_exp": lambda d: cp.log_sum_exp(d),
    "linear bound": lambda d: RAMP @ d <= 1,
    "linear equality": lambda d: d[0] + d[1] == 1,
    "bound on abs": lambda d: cp.abs(d - 1) <= RAMP,
    "bound on max": lambda d: cp.max(d) <= 1,
    "bound on norm_inf": lambda d: cp.norm_inf(d - 1) <= 0.1,
    "bound on sum_largest": lambda d: cp.sum_largest(d, 2) <= 2,
    "bound on sum_squares": lambda d: cp.sum_squares(d) <= 3,
    "bound on norm": lambda d: cp.norm(d) <= 2,
    "bound on norm1": lambda d: cp.norm1(d - 1) <= 0.5,
}


@pytest.mark.usefixtures("no_reference")
@pytest.mark.parametrize("name", MATCHES)
def test_a_fault_in_a_match_is_not_approved(name, monkeypatch):
    def build():
        G = sg.Laplacian(nodes=7)
        term = MATCHES[name](G.degrees)
        if isinstance(term, cp.Constraint):
            return sg.Problem(G, GAUSSIAN, [term])
        return sg.Problem(G, GAUSSIAN + term)

    best = build().solve()
    assert best.gap < 1e-5 and "conic form" not in build().explain()
    right = matching.Match

    def wrong(atom, argument, source):
        return right(halved(atom) if isinstance(atom, Atom) else atom / 2, argument, source)

    monkeypatch.setattr(matching, "Match", wrong)
    assert_not_approved(build, monkeypatch)
    with pytest.warns(RuntimeWarning, match="misread.*conic form was solved instead"):
        mended = build().solve()
    assert mended.objective == pytest.approx(best.objective, abs=1e-4) and mended.gap < 1e-3


@given(strategies.problems(max_nodes=7))
def test_each_atom_has_a_dual(problem):
    model = problem._model
    solution = Dispatcher(bcd=False).solve(canonicalize(model), None, Monitor(1e-8))
    expansion = expand(model)
    duals = Duals(expansion, Point(model, solution.x), solution.duals)
    pairs = [
        pair for pair in zip(expansion.parts, duals.slopes, strict=True) if pair[1] is not None
    ]
    images = [part.map.operator(model.space).T @ y for part, y in pairs]
    images += [slope.gradient for slope in duals.log_dets.values()]
    size = max(np.abs(image).max() for image in [expansion.cost(), *images])
    assert np.abs(expansion.cost() + sum(images)).max() <= 1e-5 * size
    unit = np.abs(solution.x).max() or 1 / size
    for (atom, map_), y in pairs:  # y is a subgradient at z exactly if the prox returns z
        z, step = map_.apply(model.space, solution.x), unit / size
        assert np.abs(atom.prox(z + step * y, step) - z).max() <= 1e-5 * unit


@pytest.mark.parametrize("ridge", [0.0, 0.3])
@pytest.mark.parametrize("has_log_det", [False, True])
def test_the_scale_of_a_weight_is_the_optimum_on_two_nodes(has_log_det, ridge):
    X = np.array([[0.3, -0.2], [-0.1, 0.4]])
    loss = sg.Gaussian(oracle.covariance(X)) if has_log_det else sg.Smoothness(X)
    problem = sg.Problem(sg.Laplacian(), loss + sg.LogDegree(0.7) + sg.SquaredFrobenius(ridge))
    form = canonicalize(problem._model)
    expected = -problem.solve("reference").matrix[0, 1]
    assert form.weight_scale(form.cost) == pytest.approx([expected], rel=1e-4)
