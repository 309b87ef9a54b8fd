"""The second derivatives that Newton's method needs: of a smooth atom, and of any other's envelope.

An atom's Moreau envelope has the gradient ``(v - prox v) / step``. So what is needed of an atom
with kinks is ``I - J``, where J is the Jacobian of its prox. That is symmetric, with eigenvalues
from 0 to 1. Where the prox has a kink itself, it is that of one side.
"""

from collections.abc import Callable, Sequence
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from structgraph._util.arrays import Array, symmetrise
from structgraph._util.floats import LONG_ROUNDING, TINY
from structgraph.canonical import atoms, cones, elementwise, vector_atoms
from structgraph.canonical.atoms import Atom, Numbers, as_square
from structgraph.canonical.couplings import TableNorm
from structgraph.canonical.eigenvalues import OfEigenvalues
from structgraph.linalg.curvature import Curvature, InEigenbasis, Layer, LowRank
from structgraph.linalg.projections import lower_eigenvalues

NUDGE = 1e-5  # relative: a central difference is most accurate near the cube root of rounding
NONNEGATIVE = atoms.Box(0.0, np.inf)


class Prox(NamedTuple):
    """An atom's prox, its value there, and a function that gives ``I - J``."""

    point: Array
    value: float
    complement: Callable[[], Curvature]


@singledispatch
def prox_of(atom: Atom, v: Array, step: Numbers) -> Prox:
    """The prox of an atom that `has_jacobian`."""
    z = atom.prox(v, step)
    return Prox(z, atom.value(z), lambda: jacobian(atom, v, z, step).complement())


@singledispatch
def jacobian(atom: Atom, v: Array, z: Array, step: Numbers) -> LowRank:
    """The Jacobian at v of an atom's prox, which is z there."""
    raise NotImplementedError


def has_jacobian(atom: Atom) -> bool:
    """Whether `prox_of` knows an atom."""
    if isinstance(atom, atoms.Rescaled | atoms.Shifted | OfEigenvalues):
        return has_jacobian(atom.atom)
    return any(rule.dispatch(type(atom)) is not rule.dispatch(Atom) for rule in (prox_of, jacobian))


def prox_of_sum(summands: Sequence[Atom], v: Array, step: Numbers) -> Prox:
    """As `separable_prox`. The Jacobians of its parts multiply."""
    if len(summands) == 1:
        return prox_of(summands[0], v, step)
    parts = [prox_of(*link) for link in atoms.prox_chain(summands, v, step)]
    z = parts[-1].point

    def complement() -> Curvature:
        return LowRank(1 - np.prod([1 - part.complement().diagonal for part in parts], axis=0))

    return Prox(z, sum(atom.value(z) for atom in summands), complement)


def hessian(atom: Any, z: Array) -> LowRank:
    """The Hessian of an atom that `has_hessian`."""
    if isinstance(atom, atoms.Shifted):
        return hessian(atom.atom, z + atom.offset)
    if isinstance(atom, vector_atoms.LogSumExp):
        gradient = atom.gradient(z)
        return LowRank(gradient, (Layer.single(gradient, -1 / atom.weight),))
    return LowRank(atom.curvature(z))


def has_hessian(atom: Atom) -> bool:
    """Whether an atom is smooth, and `hessian` knows it."""
    if isinstance(atom, atoms.Shifted):
        return has_hessian(atom.atom)
    return atom.is_smooth and (atom.separable or isinstance(atom, vector_atoms.LogSumExp))


@prox_of.register
def _rescaled(atom: atoms.Rescaled, v: Array, step: Numbers) -> Prox:
    z, value, complement = prox_of(atom.atom, atom.unit * v, step * atom.unit**2 / atom.size)
    return Prox(z / atom.unit, value / atom.size, complement)


@prox_of.register
def _shifted(atom: atoms.Shifted, v: Array, step: Numbers) -> Prox:
    found = prox_of(atom.atom, v + atom.offset, step)
    return found._replace(point=found.point - atom.offset)


# Sums over single entries


@jacobian.register
def _box(atom: atoms.Box, v: Array, z: Array, step: Numbers) -> LowRank:
    return LowRank(1.0 * ((atom.low < v) & (v < atom.high)))


@jacobian.register
def _norm1(atom: atoms.Norm1, v: Array, z: Array, step: Numbers) -> LowRank:
    return LowRank(1.0 * (np.abs(v) >= step * atom.weights))


@jacobian.register(atoms.Quadratic)
@jacobian.register(atoms.NegativeLog)
@jacobian.register(elementwise.Huber)
@jacobian.register(elementwise.NegativeEntropy)
@jacobian.register(elementwise.PowerSum)
@jacobian.register(elementwise.FallingPower)
@jacobian.register(elementwise.Exponential)
@jacobian.register(elementwise.Logistic)
def _curved(atom: Any, v: Array, z: Array, step: Numbers) -> LowRank:
    return LowRank(1 / (1 + step * atom.curvature(z)))


# Norms and their balls


@jacobian.register
def _l1_ball(atom: atoms.L1Ball, v: Array, z: Array, step: Numbers) -> LowRank:
    if np.abs(v).sum() <= atom.radius:
        return LowRank(np.ones(len(v)))
    signs = np.sign(z)
    return LowRank(np.abs(signs), (Layer.single(signs, -1 / max(float(signs @ signs), 1.0)),))


@jacobian.register
def _norm2(atom: vector_atoms.Norm2, v: Array, z: Array, step: Numbers) -> LowRank:
    norms = np.maximum(atom.norms(v), TINY)
    lost = np.minimum(step * atom.weights / norms, 1.0)
    along = Layer(v / norms[atom.groups], atom.groups, np.where(lost < 1, lost, 0.0))
    return LowRank(1 - lost[atom.groups], (along,))


@jacobian.register
def _ball(atom: vector_atoms.Ball, v: Array, z: Array, step: Numbers) -> LowRank:
    length = float(np.linalg.norm(v))
    if length <= atom.radius:
        return LowRank(np.ones(len(v)))
    kept = atom.radius / length
    return LowRank(np.full(len(v), kept), (Layer.single(v / length, -kept),))


@jacobian.register
def _table_norm(atom: TableNorm, v: Array, z: Array, step: Numbers) -> LowRank:
    """A run of entries that are fused moves with its mean."""
    runs = atom.runs(atom.table(z)).ravel()
    if not atom.fused:
        return _norm2(vector_atoms.Norm2(atom.weights.ravel(), runs), v, z, step)
    lengths = np.bincount(runs)
    is_alone = lengths == 1
    return LowRank(1.0 * is_alone[runs], (Layer(np.ones(len(v)), runs, ~is_alone / lengths),))


# Functions of the largest entries


@jacobian.register
def _log_sum_exp(atom: vector_atoms.LogSumExp, v: Array, z: Array, step: Numbers) -> LowRank:
    shares = (v - z) / (1 + v - z)
    return LowRank(1 - shares, (Layer.single(shares, 1 / (shares.sum() + TINY)),))


@jacobian.register
def _largest_size(atom: vector_atoms.LargestSize, v: Array, z: Array, step: Numbers) -> LowRank:
    if not z.any():
        return LowRank(np.zeros(len(v)))
    signs = np.sign(v - z)
    return LowRank(1 - np.abs(signs), (Layer.single(signs, 1 / max(float(signs @ signs), 1.0)),))


def _tied(v: Array, z: Array) -> Array:
    """1 for the entries that have fallen to one common level, and so move together; or else 0."""
    has_moved = z < v
    level = z[has_moved].min(initial=np.inf)
    return np.asarray(1.0 * (has_moved & (z <= level + LONG_ROUNDING * np.abs(v))))


@jacobian.register
def _sum_largest(atom: vector_atoms.SumLargest, v: Array, z: Array, step: Numbers) -> LowRank:
    tied = _tied(v, z)
    return LowRank(1 - tied, (Layer.single(tied, 1 / max(float(tied.sum()), 1.0)),))


@jacobian.register
def _sum_at_most(atom: vector_atoms.SumLargestAtMost, v: Array, z: Array, step: Numbers) -> LowRank:
    """The ties hold as they do in `SumLargest`, and so does the sum, whose normal this finds."""
    tied = _tied(v, z)
    if not tied.any():
        return LowRank(np.ones(len(v)))
    normal = np.where(tied, (v - z) @ tied / tied.sum(), v - z)
    of_sum = Layer.single(normal / np.linalg.norm(normal), -1.0)
    return LowRank(1 - tied, (Layer.single(tied, 1 / tied.sum()), of_sum))


# Cones


@jacobian.register
def _second_order(atom: cones.SecondOrderCones, v: Array, z: Array, step: Numbers) -> LowRank:
    """On the boundary, moves along the cone's ray are kept, and those around its axis shrink."""
    t = v[atom.first]
    norms = np.maximum(atom.norms(v), TINY)
    groups = np.repeat(np.arange(len(t)), atom.sizes)
    around = np.clip((t + norms) / (2 * norms), 0.0, 1.0)
    diagonal = around[groups]
    diagonal[atom.first] = t >= norms
    outward = v / norms[groups]
    outward[atom.first] = 0.0
    ray = outward.copy()
    ray[atom.first] = 1.0
    is_on_boundary = np.abs(t) < norms
    not_around = Layer(outward, groups, -around * is_on_boundary)
    return LowRank(diagonal, (not_around, Layer(ray, groups, is_on_boundary / 2)))


def _unit_rows(rows: Array) -> tuple[Array, Array]:
    lengths = np.linalg.norm(rows, axis=1)
    return rows / np.maximum(lengths, TINY)[:, None], lengths


@jacobian.register(cones.ExponentialCones)
@jacobian.register(cones.PowerCones)
def _in_three_dimensions(atom: cones.Cones, v: Array, z: Array, step: Numbers) -> LowRank:
    """A move along the ray is kept, and one along the normal is lost.

    That leaves one direction in each cone, along which a difference is taken.
    """
    rays, lengths = _unit_rows(z.reshape(-1, 3))
    normals, distances = _unit_rows((v - z).reshape(-1, 3))
    is_outside = distances > LONG_ROUNDING * lengths
    across = _unit_rows(np.cross(rays, normals))[0]
    nudges = NUDGE * np.maximum(lengths, LONG_ROUNDING * distances) + TINY
    nudge = (across * nudges[:, None]).ravel()
    change = (atom.prox(v + nudge, step) - atom.prox(v - nudge, step)).reshape(-1, 3)
    kept = np.clip((change * across).sum(axis=1) / (2 * nudges), 0.0, 1.0)
    groups = np.arange(len(v)) // 3
    along = Layer(rays.ravel(), groups, 1.0 * is_outside)
    around = Layer(across.ravel(), groups, kept * is_outside)
    return LowRank(1.0 - is_outside[groups], (along, around))


# Functions of the eigenvalues


def _of_eigenvalues(
    atom: Atom,
    v: Array,
    step: Numbers,
    unpack: Callable[[Array], Array],
    pack: Callable[[Array], Array],
) -> Prox:
    """Off the diagonal, the Jacobian has the divided differences of the eigenvalues' own prox."""
    matrix = symmetrise(unpack(v))
    values, vectors = np.linalg.eigh(matrix)
    inner = prox_of(atom, values, step)
    moves = values - inner.point
    active = np.flatnonzero(moves)

    def complement() -> Curvature:
        own = inner.complement()
        assert isinstance(own, LowRank)
        apart = values[:, None] - values[active]
        are_tied = np.abs(apart) <= NUDGE**2 * np.abs(values).max()
        differences = (moves[:, None] - moves[active]) / np.where(are_tied, 1.0, apart)
        multipliers = np.where(are_tied, own.diagonal[active], np.clip(differences, 0.0, 1.0))
        return InEigenbasis(vectors, active, multipliers, own.select(active), unpack, pack)

    return Prox(pack(lower_eigenvalues(matrix, vectors, moves)), inner.value, complement)


def _of_flat_matrix(atom: Atom, v: Array, step: Numbers) -> Prox:
    p = len(as_square(v))

    def unpack(rows: Array) -> Array:
        return rows.reshape(*rows.shape[:-1], p, p)

    def pack(matrices: Array) -> Array:
        return matrices.reshape(*matrices.shape[:-2], p * p)

    return _of_eigenvalues(atom, v, step, unpack, pack)


prox_of.register(OfEigenvalues, lambda atom, v, step: _of_flat_matrix(atom.atom, v, step))
prox_of.register(atoms.SemidefiniteCone, lambda _, v, step: _of_flat_matrix(NONNEGATIVE, v, step))


@prox_of.register
def _packed_semidefinite(atom: cones.PackedSemidefiniteCone, v: Array, step: Numbers) -> Prox:
    return _of_eigenvalues(NONNEGATIVE, v, step, atom.unpack, atom.pack)
