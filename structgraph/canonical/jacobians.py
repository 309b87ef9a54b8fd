"""The Jacobian of each atom's prox, which is what Newton's method needs of a term with kinks.

It is symmetric, with eigenvalues from 0 to 1. Where the prox has a kink itself, the Jacobian is
that of one side.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import singledispatch
from typing import Any

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array, symmetrise
from structgraph._util.floats import LONG_ROUNDING, TINY
from structgraph.canonical import atoms, cones, elementwise, vector_atoms
from structgraph.canonical.atoms import Atom, Numbers, as_square

NUDGE = 1e-5  # relative: a central difference is most accurate near the cube root of rounding


@dataclass(frozen=True)
class LowRank:
    """The matrix ``Diag(diagonal) + columns Diag(weights) columns'``."""

    diagonal: Array
    columns: Any = None
    weights: Numbers = 1.0

    def left_over(self, M: Array) -> Array:
        """``(I - J) M``, for a matrix M."""
        product = (1.0 - self.diagonal)[:, None] * M
        if self.columns is None:
            return product
        weights = np.reshape(self.weights, (-1, 1))
        return np.asarray(product - self.columns @ (weights * (self.columns.T @ M)))


@dataclass(frozen=True)
class OnEigenvalues:
    """The Jacobian of a function of a symmetric matrix's eigenvalues.

    In the basis of the eigenvectors, it multiplies each entry of a direction by a divided
    difference of that function. `unpack` and `pack` go between stacks of vectors and of matrices.
    """

    vectors: Array
    differences: Array
    unpack: Callable[[Array], Array]
    pack: Callable[[Array], Array]

    def left_over(self, M: Array) -> Array:
        """``(I - J) M``, for a matrix M."""
        Q = self.vectors
        rotated = Q.T @ self.unpack(M.T) @ Q
        return self.pack(Q @ ((1.0 - self.differences) * rotated) @ Q.T).T


Jacobian = LowRank | OnEigenvalues


@singledispatch
def jacobian(atom: Atom, v: Array, step: Numbers) -> Jacobian:
    """The Jacobian in v of ``atom.prox(v, step)``."""
    raise NotImplementedError


def has_jacobian(atom: Atom) -> bool:
    """Whether `jacobian` knows an atom."""
    if isinstance(atom, atoms.Rescaled | atoms.Shifted):
        return has_jacobian(atom.atom)
    return jacobian.dispatch(type(atom)) is not jacobian.dispatch(Atom)


def separable_jacobian(summands: Sequence[Atom], v: Array, step: Numbers) -> Jacobian:
    """The Jacobian of `separable_prox`, by the chain rule."""
    if len(summands) == 1:
        return jacobian(summands[0], v, step)
    diagonal = np.ones(len(v))
    for atom, point, own_step in atoms.prox_chain(summands, v, step):
        factor = jacobian(atom, point, own_step)
        assert isinstance(factor, LowRank)
        diagonal *= factor.diagonal
    return LowRank(diagonal)


def _by_group(values: Array, groups: Array, n_groups: int) -> sparse.csc_array:
    """A column for each group, which holds that group's values."""
    return sparse.csc_array((values, (np.arange(len(values)), groups)), (len(values), n_groups))


@jacobian.register
def _rescaled(atom: atoms.Rescaled, v: Array, step: Numbers) -> Jacobian:
    return jacobian(atom.atom, atom.unit * v, step * atom.unit**2 / atom.size)


@jacobian.register
def _shifted(atom: atoms.Shifted, v: Array, step: Numbers) -> Jacobian:
    return jacobian(atom.atom, v + atom.offset, step)


# Sums over single entries


@jacobian.register
def _box(atom: atoms.Box, v: Array, step: Numbers) -> Jacobian:
    return LowRank(1.0 * ((atom.low < v) & (v < atom.high)))


@jacobian.register
def _norm1(atom: atoms.Norm1, v: Array, step: Numbers) -> Jacobian:
    return LowRank(1.0 * (np.abs(v) >= step * atom.weights))


@jacobian.register(atoms.Quadratic)
@jacobian.register(atoms.NegativeLog)
@jacobian.register(elementwise.Huber)
@jacobian.register(elementwise.NegativeEntropy)
@jacobian.register(elementwise.PowerSum)
@jacobian.register(elementwise.FallingPower)
@jacobian.register(elementwise.Exponential)
@jacobian.register(elementwise.Logistic)
def _curved(atom: Any, v: Array, step: Numbers) -> Jacobian:
    return LowRank(1 / (1 + step * atom.curvature(atom.prox(v, step))))


# Norms and their balls


@jacobian.register
def _l1_ball(atom: atoms.L1Ball, v: Array, step: Numbers) -> Jacobian:
    if np.abs(v).sum() <= atom.radius:
        return LowRank(np.ones(len(v)))
    signs = np.sign(atom.prox(v, 1.0))
    return LowRank(np.abs(signs), signs[:, None], -1 / max(float(signs @ signs), 1.0))


@jacobian.register
def _norm2(atom: vector_atoms.Norm2, v: Array, step: Numbers) -> Jacobian:
    norms = np.maximum(atom.norms(v), TINY)
    lost = np.minimum(step * atom.weights / norms, 1.0)
    directions = _by_group(v / norms[atom.groups], atom.groups, len(norms))
    return LowRank(1 - lost[atom.groups], directions, np.where(lost < 1, lost, 0.0))


@jacobian.register
def _ball(atom: vector_atoms.Ball, v: Array, step: Numbers) -> Jacobian:
    length = float(np.linalg.norm(v))
    if length <= atom.radius:
        return LowRank(np.ones(len(v)))
    kept = atom.radius / length
    return LowRank(np.full(len(v), kept), v[:, None] / length, -kept)


# Functions of the largest entries


@jacobian.register
def _log_sum_exp(atom: vector_atoms.LogSumExp, v: Array, step: Numbers) -> Jacobian:
    moves = v - atom.prox(v, step)
    shares = moves / (1 + moves)
    return LowRank(1 - shares, shares[:, None], 1 / (shares.sum() + TINY))


def _tied(v: Array, z: Array) -> Array:
    """Flag the entries that have fallen to one common level, and so move together."""
    has_moved = z < v
    level = z[has_moved].min(initial=np.inf)
    return np.asarray(has_moved & (z <= level + LONG_ROUNDING * np.abs(v)))


@jacobian.register
def _sum_largest(atom: vector_atoms.SumLargest, v: Array, step: Numbers) -> Jacobian:
    is_tied = _tied(v, atom.prox(v, step))
    return LowRank(1.0 * ~is_tied, 1.0 * is_tied[:, None], 1 / max(is_tied.sum(), 1))


@jacobian.register
def _sum_largest_at_most(atom: vector_atoms.SumLargestAtMost, v: Array, step: Numbers) -> Jacobian:
    """The ties hold as they do in `SumLargest`, and so does the sum, whose normal this finds."""
    z = atom.prox(v, step)
    is_tied = _tied(v, z)
    if not is_tied.any():
        return LowRank(np.ones(len(v)))
    normal = v - z
    normal[is_tied] = normal[is_tied].mean()
    columns = np.column_stack([is_tied, normal / np.linalg.norm(normal)])
    return LowRank(1.0 * ~is_tied, columns, np.array([1 / is_tied.sum(), -1.0]))


# Cones


@jacobian.register
def _second_order(atom: cones.SecondOrderCones, v: Array, step: Numbers) -> Jacobian:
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
    columns = sparse.hstack([_by_group(outward, groups, len(t)), _by_group(ray, groups, len(t))])
    return LowRank(diagonal, columns, np.append(-around * is_on_boundary, is_on_boundary / 2))


def _unit_rows(rows: Array) -> tuple[Array, Array]:
    lengths = np.linalg.norm(rows, axis=1)
    return rows / np.maximum(lengths, TINY)[:, None], lengths


@jacobian.register(cones.ExponentialCones)
@jacobian.register(cones.PowerCones)
def _in_three_dimensions(atom: cones.Cones, v: Array, step: Numbers) -> Jacobian:
    """A move along the ray is kept, and one along the normal is lost.

    That leaves one direction in each cone, along which a difference is taken.
    """
    z = atom.prox(v, step)
    rays, lengths = _unit_rows(z.reshape(-1, 3))
    normals, distances = _unit_rows((v - z).reshape(-1, 3))
    is_inside = distances <= LONG_ROUNDING * lengths
    across = _unit_rows(np.cross(rays, normals))[0]
    nudges = NUDGE * np.maximum(lengths, LONG_ROUNDING * distances) + TINY
    nudge = (across * nudges[:, None]).ravel()
    change = (atom.prox(v + nudge, step) - atom.prox(v - nudge, step)).reshape(-1, 3)
    kept = np.clip((change * across).sum(axis=1) / (2 * nudges), 0.0, 1.0)
    groups = np.arange(len(v)) // 3
    columns = sparse.hstack([_by_group(rows.ravel(), groups, len(rays)) for rows in (rays, across)])
    return LowRank(1.0 * is_inside[groups], columns, np.append(~is_inside, kept * ~is_inside))


def _of_positive_part(values: Array) -> Array:
    """The divided differences of ``max(value, 0)``."""
    positive = np.maximum(values, 0.0)
    sizes = np.abs(values)
    return np.asarray((positive[:, None] + positive) / (sizes[:, None] + sizes + TINY))


@jacobian.register
def _semidefinite(atom: atoms.SemidefiniteCone, v: Array, step: Numbers) -> Jacobian:
    values, vectors = np.linalg.eigh(symmetrise(as_square(v)))
    p = len(values)
    return OnEigenvalues(
        vectors,
        _of_positive_part(values),
        unpack=lambda M: M.reshape(-1, p, p),
        pack=lambda M: M.reshape(-1, p * p),
    )


@jacobian.register
def _packed_semidefinite(atom: cones.PackedSemidefiniteCone, v: Array, step: Numbers) -> Jacobian:
    values, vectors = np.linalg.eigh(atom.unpack(v))
    return OnEigenvalues(vectors, _of_positive_part(values), atom.unpack, atom.pack)
