"""Derivatives that are known only by differences, such as those of a user's `prox` or `project`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.floats import TINY
from structgraph.canonical.atoms import Numbers, UserAtom
from structgraph.canonical.jacobians import Prox, prox_of
from structgraph.linalg.curvature import LowRank

STEP = 1e-7  # relative: it seldom crosses a kink, and rounding leaves nine digits
NOISE = 1e-13  # relative: what rounding may add to a difference
RESOLVED = 1e-10  # relative: a difference this large has six digits in float64
GROWTH = 1e3  # of a step whose difference is not


def slope_of(change: Callable[[float], Array], sizes: Numbers, h: float, longest: float) -> Array:
    """The limit of ``change(h) / h``, where the change is a difference of numbers of some sizes.

    The step grows while rounding hides the change. A longer step that is at odds with the last has
    crossed a kink, and is dropped.
    """
    found = change(h)
    while h < longest and np.all(np.abs(found) < RESOLVED * sizes):
        longer = change(GROWTH * h)
        if not np.all(np.abs(longer / GROWTH - found) <= NOISE * sizes):
            break
        found = longer
        h *= GROWTH
    return found / h


@dataclass(frozen=True, eq=False)
class Differenced(UserAtom):
    """A user's atom with a Jacobian. The engines do without one, since each product is dear."""


@dataclass(frozen=True)
class _ByProducts(LowRank):
    """A matrix that is known by its products. `diagonal` is only a guess, for preconditioners."""

    product: Callable[[Array], Array] = np.zeros_like

    def __call__(self, v: Array) -> Array:
        return self.product(v)

    def times(self, factor: Any) -> "_ByProducts":
        return replace(self, diagonal=factor * self.diagonal, product=lambda v: factor * self(v))

    def select(self, index: Array) -> "_ByProducts":
        def product(v: Array) -> Array:
            padded = np.zeros(len(self.diagonal))
            padded[index] = v
            return self(padded)[index]

        return replace(self, diagonal=self.diagonal[index], product=product)


@prox_of.register
def _differenced(atom: Differenced, v: Array, step: Numbers) -> Prox:
    """The atom's value is left out, since it may take a solve of its own."""
    size = float(np.abs(v).max()) or 1.0

    def product(direction: Array) -> Array:
        h = STEP * size / (float(np.abs(direction).max()) or 1.0)
        change = atom.prox(v + h * direction, step) - atom.prox(v - h * direction, step)
        return np.asarray(direction - change / (2 * h))

    def complement() -> LowRank:
        signs = np.random.default_rng(0).choice([-1.0, 1.0], len(v))
        mean = float(signs @ product(signs)) / len(v)
        return _ByProducts(np.full(len(v), max(mean, TINY)), product=product)

    return Prox(atom.prox(v, step), 0.0, complement)
