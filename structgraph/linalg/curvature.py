"""Symmetric matrices in the forms that a prox's Jacobian, or an atom's Hessian, has."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array


class Layer(NamedTuple):
    """The sum over some groups of entries of ``weight * u u'``, where u holds a group's values."""

    values: Array
    groups: Array
    weights: Array

    @classmethod
    def single(cls, values: Array, weight: float) -> "Layer":
        """One group of all the entries."""
        return cls(values, np.zeros(len(values), dtype=np.intp), np.array([weight]))

    def __call__(self, v: Array) -> Array:
        if v.ndim == 2:
            U = sparse.csr_array((self.values, self.groups, np.arange(len(v) + 1)))
            return np.asarray(U @ (self.weights[: U.shape[1], None] * (U.T @ v)))
        if len(self.weights) == 1:
            return np.asarray(self.values * (self.weights[0] * (self.values @ v)))
        sums = np.bincount(self.groups, self.values * v, len(self.weights))
        return np.asarray(self.values * (self.weights * sums)[self.groups])


@dataclass(frozen=True)
class LowRank:
    """A diagonal matrix plus some layers."""

    diagonal: Array
    layers: tuple[Layer, ...] = ()

    def __call__(self, v: Array) -> Array:
        """The product with a vector, or with each column of a matrix."""
        product: Array = (self.diagonal * v.T).T
        for layer in self.layers:
            product += layer(v)
        return product

    def complement(self) -> "LowRank":
        """The identity less this matrix."""
        layers = (layer._replace(weights=-layer.weights) for layer in self.layers)
        return LowRank(1.0 - self.diagonal, tuple(layers))

    def times(self, factor: Any) -> "LowRank":
        """The matrix times a number. A diagonal one may have a number for each entry."""
        layers = (layer._replace(weights=factor * layer.weights) for layer in self.layers)
        return LowRank(factor * self.diagonal, tuple(layers))

    def select(self, index: Array) -> "LowRank":
        """Some rows, and the same columns."""
        layers = (Layer(u[index], groups[index], weights) for u, groups, weights in self.layers)
        return LowRank(self.diagonal[index], tuple(layers))


@dataclass(frozen=True)
class InEigenbasis:
    """A map of symmetric matrices that is simple in the basis of some eigenvectors.

    There it multiplies each entry off the diagonal by a number, and it is zero unless the entry's
    row or column is among the `active` ones. So a product costs p^2 for each active eigenvalue.

    Attributes
    ----------
    multipliers
        Those numbers, with a column for each active eigenvalue.
    on_diagonal
        What it does to the diagonal entries of the active eigenvalues.
    unpack, pack
        These go between vectors and matrices, or stacks of them.
    """

    vectors: Array
    active: Array
    multipliers: Array
    on_diagonal: LowRank
    unpack: Callable[[Array], Array]
    pack: Callable[[Array], Array]

    @cached_property
    def active_vectors(self) -> Array:
        """The eigenvectors of the active eigenvalues."""
        return np.ascontiguousarray(self.vectors[:, self.active])

    def half(self, product: Array) -> Array:
        """Given ``D U`` for the active vectors U, the H for which D maps to ``H U' + U H'``."""
        columns = np.arange(len(self.active))
        rotated = self.vectors.T @ product
        diagonal = self.on_diagonal(rotated[..., self.active, columns].T).T
        rotated *= self.multipliers
        rotated[..., self.active, columns] = diagonal
        rotated[..., self.active, :] /= 2  # the transpose adds this block again
        return np.asarray(self.vectors @ rotated)

    def __call__(self, v: Array) -> Array:
        """The product with a vector, or with each column of a matrix."""
        half = self.half(self.unpack(v.T) @ self.active_vectors) @ self.active_vectors.T
        return self.pack(half + np.swapaxes(half, -1, -2)).T

    def in_single_precision(self) -> "InEigenbasis":
        """The same map, twice as fast and to seven digits."""
        return replace(self, vectors=self.vectors.astype(np.float32))

    @cached_property
    def diagonal(self) -> Array:
        """About the map's diagonal."""
        squares = self.vectors**2
        multipliers = self.multipliers.copy()
        multipliers[self.active] /= 2
        half = squares @ multipliers @ squares[:, self.active].T
        return self.pack(half + half.T) / self.pack(np.ones_like(half))

    def times(self, factor: float) -> "InEigenbasis":
        """The map times a number."""
        on_diagonal = self.on_diagonal.times(factor)
        return replace(self, multipliers=factor * self.multipliers, on_diagonal=on_diagonal)


Curvature: TypeAlias = LowRank | InEigenbasis
