"""The canonical form: the reference catches its faults, it is open, and each atom has a dual."""

from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from scipy import sparse

import structgraph as sg
from examples.combinations import declare
from structgraph import strategies
from structgraph._util.driver import Monitor
from structgraph.canonical import canonicalize
from structgraph.canonical.atoms import Box, LogDet, Norm1
from structgraph.canonical.canonicalize import convex_part
from structgraph.canonical.duals import atom_duals
from structgraph.canonical.form import Part
from structgraph.canonical.maps import DEGREES, EDGES, MATRIX, Rows
from structgraph.fast.dispatch import Dispatcher
from structgraph.modeling.constraints import DegreeBounds
from structgraph.modeling.losses import DiagonalLoss, EigenvalueLoss, NoData
from structgraph.modeling.penalties import EdgeCost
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


# For each rule, problems in which its term matters.
PROBLEMS = {
    sg.Gaussian: [on(v, GAUSSIAN) for v in (sg.Laplacian(), sg.Precision())],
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
    DiagonalLoss: [lambda: FACTORS.convex_step(FACTORS.solve(), "diagonal")],
}


def corrupted(found):
    """Halve the cost, or else the first atom's parameters. A sign or a zero is dropped."""
    if found.cost is not None:
        return found._replace(cost=found.cost / 2)
    (atom, map_), *rest = found.parts
    if isinstance(atom, Box) and map_ is EDGES:
        return found._replace(parts=())
    halved = replace(atom, **{name: value / 2 for name, value in vars(atom).items()})
    return found._replace(parts=(Part(halved, map_), *rest))


def test_every_rule_is_listed():
    # NoData has no parameter, and no user declares an EdgeCost.
    assert set(PROBLEMS) == set(canonicalize.atoms_of.registry) - {object, NoData, EdgeCost}


@pytest.mark.parametrize(
    ("kind", "build"),
    [(kind, build) for kind, builders in PROBLEMS.items() for build in builders],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_fault_in_a_canonical_form_fails_the_agreement(kind, build, monkeypatch):
    sg.verify(lambda problem: problem.solve(), build()).check()
    right = canonicalize.atoms_of

    def wrong(term, space):
        return corrupted(right(term, space)) if isinstance(term, kind) else right(term, space)

    monkeypatch.setattr(canonicalize, "atoms_of", wrong)
    assert (
        sg.verify(lambda problem: problem.solve_quietly(method="bcd"), build()).verdict
        == "disagree"
    )


def solved(form):
    solution = Dispatcher(bcd=False).solve(form, None, Monitor(1e-8))
    assert solution.status.solved
    return solution


def test_an_auxiliary_variable_needs_no_change_to_an_engine():
    """Add ``0.2 |degrees - level|_1`` over a free level."""
    form = convex_part(sg.Problem(sg.Laplacian(), GAUSSIAN)._model)
    rows = sparse.hstack([DEGREES.operator(form.space), -np.ones((7, 1))], format="csr")
    form = replace(form, cost=np.append(form.cost, 0.0)).plus(
        [Part(Norm1(0.2), Rows("spread", rows))]
    )
    w, level = cp.Variable(21, nonneg=True), cp.Variable()
    L = cp.reshape(MATRIX.operator(form.space) @ w, (7, 7), order="C")
    objective = cp.trace(S @ L) - cp.log_det(L + 1 / 7) + 0.2 * cp.norm1(cp.diag(L) - level)
    cp.Problem(cp.Minimize(objective)).solve("SCS", eps=1e-9)
    np.testing.assert_allclose(solved(form).x, np.append(w.value, level.value), atol=1e-5)


def test_a_second_matrix_needs_no_change_to_an_engine():
    """A precision that is tied to another one, which is held in auxiliary variables."""
    first, second = (
        convex_part(sg.Problem(sg.Precision(), sg.Gaussian(M))._model) for M in (S, S**2)
    )
    n, to_matrix = first.space.size, MATRIX.operator(first.space)
    own = sparse.hstack([0 * to_matrix, to_matrix], format="csr")
    ties = sparse.hstack([sparse.eye_array(n), -sparse.eye_array(n)], format="csr")
    parts = [Part(LogDet(), Rows("second", own)), Part(Box(0.0, 0.0), Rows("ties", ties))]
    x = solved(replace(first, cost=np.r_[first.cost, second.cost]).plus(parts)).x
    np.testing.assert_allclose(first.space.matrix(x[n:]), np.linalg.inv((S + S**2) / 2), atol=1e-5)


@given(strategies.problems(max_nodes=7))
def test_each_atom_has_a_dual(problem):
    form = convex_part(problem._model)
    solution = solved(form)
    duals = atom_duals(form, solution)
    images = [
        part.map.operator(form.space).T @ y for part, y in zip(form.parts, duals, strict=True)
    ]
    size = max(np.abs(form.cost).max(), *(np.abs(image).max() for image in images))
    assert np.abs(form.cost + sum(images)).max() <= 1e-5 * size
    unit = np.abs(solution.x).max() or 1 / size
    for (atom, map_), y in zip(form.parts, duals, strict=True):
        if not hasattr(atom, "gradient"):  # y is a subgradient at z exactly if the prox returns z
            z, step = map_.apply(form.space, solution.x), unit / size
            assert np.abs(atom.prox(z + step * y, step) - z).max() <= 1e-5 * unit
