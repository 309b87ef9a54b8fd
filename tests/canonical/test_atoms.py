"""Each atom's prox and conjugate against CVXPY, and its derivatives against finite differences."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

import structgraph as sg
from structgraph.canonical import atoms, cones, couplings, elementwise, jacobians, vector_atoms
from structgraph.canonical.eigenvalues import MatrixInequality, OfEigenvalues
from structgraph.canonical.prox_checks import checked_prox
from structgraph.derivatives.differences import Differenced
from structgraph.fast.admm.lifting import Graph
from structgraph.linalg.edges import Edges
from structgraph.variables.symmetric import SymmetricSpace
from tests import oracle

WEIGHTS = np.linspace(0.1, 2, 9)
GAMMA = oracle.covariance(oracle.clustered_samples(9))
OFFSET = np.full((3, 3), 0.4)
SPACE = SymmetricSpace((0, 1, 2), Edges.complete(3))
JUMPS = WEIGHTS[:6].reshape(3, 2) / 3


class Ridge(sg.Penalty):
    acts_on = "matrix"

    def value(self, A):
        return 0.3 * np.sum(A**2)

    def prox(self, A, step):
        return A / (1 + 0.6 * step)


def square(z):
    return cp.reshape(z, (3, 3), order="C")


SWAP = np.arange(9).reshape(3, 3).T.ravel()


def symmetric(z):
    return (square(z) + square(z).T) / 2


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
    (atoms.UserAtom(Ridge(), SPACE, 2.0), lambda z: (0.6 * cp.sum_squares(z), [])),
    (atoms.Shifted(atoms.Norm1(1.0), WEIGHTS), lambda z: (cp.norm1(z + WEIGHTS), [])),
    (elementwise.Huber(WEIGHTS, 0.4), lambda z: (WEIGHTS @ cp.huber(z, 0.4), [])),
    (elementwise.NegativeEntropy(WEIGHTS + 1), lambda z: (-(WEIGHTS + 1) @ cp.entr(z), [])),
    (
        vector_atoms.Norm2(WEIGHTS[:3], np.arange(9) // 3),
        lambda z: (WEIGHTS[:3] @ cp.norm(square(z), axis=1), []),
    ),
    (elementwise.PowerSum(WEIGHTS, 1.5), lambda z: (WEIGHTS @ cp.power(cp.abs(z), 1.5), [z >= 0])),
    (vector_atoms.LogSumExp(0.7), lambda z: (0.7 * cp.log_sum_exp(z), [])),
    (vector_atoms.SumLargest(0.7, 2.5), lambda z: (0.7 * cp.sum_largest(z, 2.5), [])),
    (vector_atoms.SumLargestAtMost(0.2, 3), lambda z: (0, [cp.sum_largest(z, 3) <= 0.2])),
    (vector_atoms.LargestSize(0.7), lambda z: (0.7 * cp.norm_inf(z), [])),
    (OfEigenvalues(atoms.Norm1(0.7)), lambda z: (0.7 * cp.normNuc(symmetric(z)), [z == z[SWAP]])),
    (MatrixInequality(), lambda z: (0, [symmetric(z) >> 0, z == z[SWAP]])),
    (vector_atoms.Ball(0.7), lambda z: (0, [cp.norm(z) <= 0.7])),
    (
        cones.SecondOrderCones(np.array([4, 5])),
        lambda z: (0, [cp.norm(z[1:4]) <= z[0], cp.norm(z[5:]) <= z[4]]),
    ),
    (cones.ExponentialCones(), lambda z: (0, [cp.ExpCone(z[::3], z[1::3], z[2::3])])),
    (
        cones.PowerCones(np.full(3, 0.3)),
        lambda z: (0, [cp.PowCone3D(z[::3], z[1::3], z[2::3], 0.3)]),
    ),
    (vector_atoms.BallOfSquares(0.7, 2.0), lambda z: (0, [cp.sum_squares(z) / 2 <= 0.245])),
    (elementwise.FallingPower(-WEIGHTS, 0.5), lambda z: (-WEIGHTS @ cp.sqrt(z), [])),
    (elementwise.FallingPower(WEIGHTS, -1.0), lambda z: (WEIGHTS @ cp.inv_pos(z), [])),
    (elementwise.Exponential(WEIGHTS), lambda z: (WEIGHTS @ cp.exp(z), [])),
    (elementwise.Logistic(WEIGHTS), lambda z: (WEIGHTS @ cp.logistic(z), [])),
    (atoms.NegativeLog(WEIGHTS), lambda z: (-WEIGHTS @ cp.log(z), [])),
    (atoms.Rescaled(atoms.Norm1(WEIGHTS), 2.0, 5.0), lambda z: (0.4 * WEIGHTS @ cp.abs(z), [])),
    (
        couplings.TableNorm(True, JUMPS, 3),
        lambda z: (cp.sum(cp.multiply(JUMPS, cp.abs(cp.diff(square(z), axis=1)))), []),
    ),
    (
        couplings.TableNorm(False, JUMPS[:, :1], 3),
        lambda z: (JUMPS[:, 0] @ cp.norm(square(z), axis=1), []),
    ),
]
NAMES = [type(atom).__name__ for atom, _ in CASES]
PACKED = cones.PackedSemidefiniteCone(3)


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


def subclasses(kind):
    return {found for child in kind.__subclasses__() for found in (child, *subclasses(child))}


def test_every_atom_with_a_prox_is_listed():
    kinds = {kind for kind in subclasses(atoms.Atom) if kind.prox is not atoms.Atom.prox}
    kinds.remove(cones.PackedSemidefiniteCone)  # nine entries are no triangle: see below
    kinds.remove(Graph)  # it is ADMM's own, and tested with the products
    kinds.remove(couplings.Coupled)  # its kernel is tested with the joint problems
    kinds.remove(Differenced)  # it only wraps another atom, and is tested with the gradients
    assert {type(atom) for atom, _ in CASES} == kinds


@pytest.mark.parametrize(("atom", "state"), CASES, ids=NAMES)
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
    [atom for atom, _ in CASES if atom.is_smooth] + REMAINDERS,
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
    found = cones.PackedSemidefiniteCone(3).prox(V[upper] * scale, 1.0)
    np.testing.assert_allclose(found, sg.project_psd(V)[upper] * scale)
    np.testing.assert_allclose(PACKED.unpack(PACKED.pack(V)), V)
    assert PACKED.conjugate(PACKED.pack(V)) == np.inf
    assert PACKED.conjugate(PACKED.nearest_slope(PACKED.pack(V))) == 0


HAVE_CONJUGATES = [case for case in CASES if not isinstance(case[0], atoms.UserAtom)]


@pytest.mark.parametrize(("atom", "state"), HAVE_CONJUGATES, ids=lambda case: type(case).__name__)
@pytest.mark.parametrize("seed", range(4))
def test_the_conjugate_is_the_height_of_the_minorant_that_a_prox_gives(atom, state, seed):
    z = atom.prox(point(seed), 0.5)
    y = (point(seed) - z) / 0.5
    np.testing.assert_allclose(atom.nearest_slope(y), y, atol=1e-7)
    assert atom.conjugate(atom.nearest_slope(y)) == pytest.approx(y @ z - atom.value(z), abs=1e-6)
    tripled = atom.times(3.0)
    expected = 3 * (y @ z - atom.value(z))
    assert tripled.conjugate(tripled.nearest_slope(3 * y)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("atom", "state"), HAVE_CONJUGATES, ids=lambda case: type(case).__name__)
def test_no_slope_has_too_low_a_conjugate(atom, state):
    """A slope outside the domain is met by points that are ever farther along it."""
    for seed in range(6):
        inside = atom.nearest_slope(point(seed))
        for y in point(seed), inside, 1.001 * inside, inside + 1e-3 * point(seed + 1):
            for reach in 0.1, 10.0, 1e6:
                z = atom.prox(reach * y, reach)
                assert atom.conjugate(y) >= y @ z - atom.value(z) - 1e-7 * (1 + reach)


SETS = [(atom, state) for atom, state in CASES if atom.is_set and not isinstance(atom, cones.Cones)]


@pytest.mark.parametrize(("atom", "state"), SETS, ids=lambda case: type(case).__name__)
def test_a_sets_excess_is_the_declared_violation(atom, state):
    constraints = state(cp.Variable(9, value=point(0)))[1]
    expected = max(np.max(constraint.violation()) for constraint in constraints)
    assert atom.excess(point(0)).max() == pytest.approx(expected)
    assert atom.excess(atom.prox(point(0), 1.0)).max() < 1e-12


@pytest.mark.parametrize(
    "atom",
    [atom for atom, _ in CASES if jacobians.has_jacobian(atom)] + [PACKED],
    ids=lambda atom: type(atom).__name__,
)
@pytest.mark.parametrize("seed", range(6))
def test_the_jacobian_of_the_prox(atom, seed):
    step = [0.1, 3.0][seed % 2]
    size = [1.0, 1.0, 0.1][seed % 3]
    v = size * point(seed) + 0.05 * np.random.default_rng(seed).normal(size=9)
    direction = point(seed + 1)
    if atom is PACKED:
        v, direction = v[:6], direction[:6]
    expected = oracle.derivative(lambda u: u - atom.prox(u, step), v, direction)
    found = jacobians.prox_of(atom, v, step).complement()(direction[:, None])
    np.testing.assert_allclose(found[:, 0], expected, atol=1e-5)


def test_the_jacobian_of_a_separable_sum():
    summands = [atom for atom, _ in CASES[:3]]
    direction = point(1)
    expected = oracle.derivative(
        lambda v: v - atoms.separable_prox(summands, v, 0.3), point(2), direction
    )
    found = jacobians.prox_of_sum(summands, point(2), 0.3).complement()(direction[:, None])
    np.testing.assert_allclose(found[:, 0], expected, atol=1e-6)


@pytest.mark.parametrize("size", [1e-8, 1e-3, 1e3, 1e8])
@pytest.mark.parametrize("step", [1e-9, 1.0, 1e9])
@pytest.mark.parametrize(
    ("atom", "slope"),
    [
        (elementwise.FallingPower(-WEIGHTS, 0.5), lambda z: -WEIGHTS * 0.5 * z**-0.5),
        (elementwise.FallingPower(WEIGHTS, -2.0), lambda z: -2 * WEIGHTS * z**-3.0),
        (elementwise.Exponential(WEIGHTS), lambda z: WEIGHTS * np.exp(z)),
        (elementwise.Logistic(WEIGHTS), lambda z: WEIGHTS * np.exp(-np.logaddexp(0, -z))),
    ],
)
def test_a_prox_by_newtons_method_holds_at_any_size(atom, slope, size, step):
    v = size * point(0)
    z = atom.prox(v, step)
    np.testing.assert_array_less(np.abs(z + step * slope(z) - v), 1e-9 * (np.abs(v) + np.abs(z)))


@pytest.mark.parametrize(
    ("atom", "inside", "outside"),
    [
        (vector_atoms.SumLargest(2.0, 2), [2, 1.5, 0.5], [2.001, 1.5, 0.499]),
        (vector_atoms.SumLargest(2.0, 2), [2, 2, 0, 0], [2, 1.501, 0.5, -0.001]),
        (vector_atoms.SumLargestAtMost(0.0, 2), [2, 1.5, 0.5], [2.001, 1.5, 0.499]),
        (cones.ExponentialCones(), [1, -1, -np.exp(-2)], [1, -1, -0.999 * np.exp(-2)]),
        (cones.ExponentialCones(), [0, 0, -1], [-1, 0, -1]),
        (cones.ExponentialCones(), [0, -1, 0], [0, 0.001, -1]),
        (cones.PowerCones(np.array([0.5])), [-1, -4, 4], [-1, -4, 4.001]),
        (cones.PowerCones(np.array([0.5])), [-1, 0, 0], [-1, 0.001, 0]),
        (cones.SecondOrderCones(np.array([3])), [-5, 3, 4], [-4.999, 3, 4]),
    ],
)
def test_a_conjugate_is_finite_up_to_the_edge_of_its_domain(atom, inside, outside):
    assert atom.conjugate(np.array(inside, dtype=float)) == 0
    assert atom.conjugate(np.array(outside, dtype=float)) == np.inf


@pytest.mark.parametrize(
    "atom",
    [atom for atom, _ in CASES if jacobians.has_jacobian(atom)],
    ids=lambda atom: type(atom).__name__,
)
@pytest.mark.parametrize("size", [1e-6, 1.0])
def test_a_jacobian_takes_several_directions_at_any_size(atom, size):
    v = size * point(0)
    directions = [point(seed) for seed in (1, 2, 3)]
    expected = [
        oracle.derivative(lambda u: u - atom.prox(u, size), v, direction, 1e-5 * size)
        for direction in directions
    ]
    found = jacobians.prox_of(atom, v, size).complement()(np.transpose(directions))
    np.testing.assert_allclose(found.T, expected, atol=1e-4)


def test_a_checked_prox_keeps_a_matrix_and_its_true_slope():
    z = point(0)
    touching, slope = checked_prox(atoms.UserAtom(Ridge(), SPACE, 2.0), z, 1.2 * z)
    np.testing.assert_allclose(touching, z)
    np.testing.assert_allclose(slope, 1.2 * z)
