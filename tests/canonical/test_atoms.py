"""Each atom's prox against CVXPY, and its derivatives against finite differences."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

import structgraph as sg
from structgraph.canonical import atoms, cvx_atoms
from tests import oracle

WEIGHTS = np.linspace(0.1, 2, 9)
GAMMA = oracle.covariance(oracle.clustered_samples(9))
OFFSET = np.full((3, 3), 0.4)


def square(z):
    return cp.reshape(z, (3, 3), order="C")


# Each atom, its expression and its constraints, written from its docstring.
CASES = [
    (atoms.Box(-WEIGHTS, 0.5), lambda z: (0, [z >= -WEIGHTS, z <= 0.5])),
    (atoms.Norm1(WEIGHTS), lambda z: (WEIGHTS @ cp.abs(z), [])),
    (atoms.Quadratic(WEIGHTS), lambda z: (WEIGHTS @ cp.square(z) / 2, [])),
    (atoms.NegativeLog(0.7, 1.0), lambda z: (-0.7 * cp.sum(cp.log(1 + z)), [])),
    (atoms.L1Ball(2.0), lambda z: (0, [cp.norm1(z) <= 2])),
    (atoms.QuadraticForm(GAMMA), lambda z: (cp.quad_form(z, GAMMA), [])),
    (atoms.SemidefiniteCone(), lambda z: (0, [square(z) >> 0])),
    (atoms.LogDet(offset=OFFSET), lambda z: (-cp.log_det(square(z) + OFFSET), [])),
    (atoms.UserAtom(sg.SquaredFrobenius(0.3), (9,)), lambda z: (0.6 * cp.sum_squares(z), [])),
    (cvx_atoms.Shifted(atoms.Norm1(1.0), WEIGHTS), lambda z: (cp.norm1(z + WEIGHTS), [])),
    (cvx_atoms.Huber(WEIGHTS, 0.4), lambda z: (WEIGHTS @ cp.huber(z, 0.4), [])),
    (cvx_atoms.NegativeEntropy(WEIGHTS + 1), lambda z: (-(WEIGHTS + 1) @ cp.entr(z), [])),
    (
        cvx_atoms.Norm2(WEIGHTS[:3], np.arange(9) // 3),
        lambda z: (WEIGHTS[:3] @ cp.norm(square(z), axis=1), []),
    ),
    (cvx_atoms.PowerSum(WEIGHTS, 1.5), lambda z: (WEIGHTS @ cp.power(cp.abs(z), 1.5), [z >= 0])),
    (cvx_atoms.LogSumExp(0.7), lambda z: (0.7 * cp.log_sum_exp(z), [])),
    (cvx_atoms.SumLargest(0.7, 2.5), lambda z: (0.7 * cp.sum_largest(z, 2.5), [])),
    (cvx_atoms.SumLargestAtMost(0.2, 3), lambda z: (0, [cp.sum_largest(z, 3) <= 0.2])),
    (cvx_atoms.Ball(0.7), lambda z: (0, [cp.norm(z) <= 0.7])),
    (
        cvx_atoms.SecondOrderCones(np.array([4, 5])),
        lambda z: (0, [cp.norm(z[1:4]) <= z[0], cp.norm(z[5:]) <= z[4]]),
    ),
    (cvx_atoms.ExponentialCones(), lambda z: (0, [cp.ExpCone(z[::3], z[1::3], z[2::3])])),
    (
        cvx_atoms.PowerCones(np.full(3, 0.3)),
        lambda z: (0, [cp.PowCone3D(z[::3], z[1::3], z[2::3], 0.3)]),
    ),
]


def point(seed):
    V = np.random.default_rng(seed).normal(size=(3, 3))
    return (V + V.T).ravel()


def by_cvxpy(statements, v, step, unit=1.0, size=1.0):
    z = cp.Variable(9)
    values, constraints = zip(*(state(unit * z) for state in statements), strict=True)
    objective = step * sum(values) / size + cp.sum_squares(z - v) / 2
    cp.Problem(cp.Minimize(objective), [c for part in constraints for c in part]).solve(
        "SCS", eps=1e-10
    )
    return z.value, sum(getattr(value, "value", 0) for value in values)


def test_every_atom_with_a_prox_is_listed():
    kinds = {kind for kind in atoms.Atom.__subclasses__() if kind.prox is not atoms.Atom.prox}
    kinds.remove(cvx_atoms.PackedSemidefiniteCone)  # nine entries are no triangle: see below
    assert {type(atom) for atom, _ in CASES} == {k for k in kinds if k.__name__[0] != "_"}


@pytest.mark.parametrize(("atom", "state"), CASES, ids=lambda case: type(case).__name__)
@pytest.mark.parametrize("step", [0.1, 3.0])
def test_the_prox_and_the_value(atom, state, step):
    expected, value = by_cvxpy([state], point(0), step)
    np.testing.assert_allclose(atom.prox(point(0), step), expected, atol=1e-6)
    assert atom.value(expected) == pytest.approx(value, abs=1e-6)
    assert not np.allclose(expected, point(0))
    expected, _ = by_cvxpy([state], point(1), step, unit=3.0, size=2.0)
    np.testing.assert_allclose(atom.rescaled(3.0, 2.0).prox(point(1), step), expected, atol=1e-6)


@pytest.mark.parametrize("chosen", [(0, 1, 2), (2, 3, 0), (1, 2), (3, 0)], ids=str)
def test_the_prox_of_a_separable_sum(chosen):
    found = atoms.separable_prox([CASES[n][0] for n in chosen], point(0), 0.8)
    np.testing.assert_allclose(
        found, by_cvxpy([CASES[n][1] for n in chosen], point(0), 0.8)[0], atol=1e-6
    )


@pytest.mark.parametrize("case", range(5))
def test_merging_two_atoms_adds_them(case):
    (atom, state), other = CASES[case], {
        0: (atoms.Box(-0.5, 2.0), lambda z: (0, [z >= -0.5, z <= 2])),
        4: (atoms.L1Ball(1.0), lambda z: (0, [cp.norm1(z) <= 1])),
    }.get(case, CASES[case])  # fmt: skip
    expected, _ = by_cvxpy([state, other[1]], point(0), 0.5)
    np.testing.assert_allclose(atom.merged(other[0]).prox(point(0), 0.5), expected, atol=1e-6)
    assert atoms.NegativeLog(1.0).merged(replace(atoms.NegativeLog(1.0), offset=1.0)) is None


REMAINDERS = [
    atoms.ConcaveRemainder(penalty, np.full(9, penalty.alpha), WEIGHTS)
    for penalty in (sg.LogPenalty(0.3, 0.1), sg.MCP(0.4), sg.SCAD(0.4), sg.SpikeSlab(0.2))
]


@pytest.mark.parametrize(
    "atom",
    [atom for atom, _ in CASES if hasattr(atom, "gradient")] + REMAINDERS,
    ids=lambda atom: type(atom).__name__,
)
def test_derivatives(atom):
    z, direction = (2 * np.eye(3) + 0.3 + 0.02 * point(0).reshape(3, 3)).ravel(), point(1)
    assert atom.gradient(z) @ direction == pytest.approx(
        oracle.derivative(atom.value, z, direction)
    )
    if hasattr(atom, "curvature"):
        expected = oracle.derivative(atom.gradient, z, direction)
        np.testing.assert_allclose(atom.curvature(z) * direction, expected, rtol=1e-3, atol=1e-8)


def test_the_packed_semidefinite_cone_is_the_full_one():
    upper = np.triu_indices(3)
    scale = np.where(np.eye(3), 1, np.sqrt(2))[upper]
    V = point(0).reshape(3, 3)
    found = cvx_atoms.PackedSemidefiniteCone(6).prox(V[upper] * scale, 1.0)
    np.testing.assert_allclose(found, sg.project_psd(V)[upper] * scale)
