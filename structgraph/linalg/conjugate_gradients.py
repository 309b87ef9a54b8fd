"""Preconditioned conjugate gradients, which find the step of each of Newton's methods."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from structgraph._util.arrays import Array

DIVERGED = 1e8  # growth of the squared residual, which an inexact preconditioner can cause
LAST_RESIDUAL = 0.2  # times tol: what the last Newton step aims at, to be sure of meeting tol

Product: TypeAlias = Callable[[Array], Array]
"""A linear map, known by its product with a vector."""


class Face(NamedTuple):
    """The entries that may move, among `size` in all.

    Attributes
    ----------
    free
        Their index.
    precondition
        Gives ``M r`` for a residual r on them, where M stands for the inverse Hessian. Under linear
        constraints, it may remove from r, in place, the part that their multipliers absorb.
    room
        How far each of all the entries can fall before a bound, if the Hessian may be indefinite.
    """

    size: int
    free: Array
    precondition: Product
    room: Array | None = None


class Goal(NamedTuple):
    """When to stop: after `max_steps`, or as soon as the residual r meets any of the others.

    Attributes
    ----------
    squares
        A value for ``r'r``. Meeting this one spares the last use of the preconditioner.
    energy
        A value for ``r'Mr``.
    reduction
        A factor for the root of ``r'Mr``, from where it began.
    weights
        What r is multiplied by for `squares`, if its entries are of different sizes.
    """

    max_steps: int
    squares: float = 0.0
    energy: float = 0.0
    reduction: float = 0.0
    weights: Array | None = None


class Step(NamedTuple):
    """The step d; ``H d``, which is the change in the whole gradient; and the last ``r'Mr``."""

    move: Array
    change: Array
    energy: float


def weighted_squares(residual: Array, weights: Array | None) -> float:
    """The squared length of a residual, as a `Goal` measures it."""
    weighted = residual if weights is None else weights * residual
    return float(weighted @ weighted)


def forcing_term(residual: float, tol: float, loosest: float) -> float:
    """The factor by which to cut a Newton model's residual.

    The residual itself keeps the convergence quadratic, but nothing is gained far below `tol`.
    """
    return min(loosest, max(residual, LAST_RESIDUAL * tol / residual))


def conjugate_gradients(hessian: Product, face: Face, residual: Array, goal: Goal) -> Step:
    """Minimise ``g'd + d'Hd/2`` over the d that are zero off a face.

    `residual` is g on the face. It is updated in place to the gradient at the end of the step. A
    direction that curves downwards is the last, and is followed to the first bound if there is one.
    """
    free = face.free
    move, change, direction = np.zeros((3, face.size))
    search = np.zeros(len(free))
    energy = 0.0
    previous = np.inf
    for iteration in range(goal.max_steps):
        if goal.squares and weighted_squares(residual, goal.weights) <= goal.squares:
            break
        scaled = face.precondition(residual)
        energy = float(scaled @ residual)
        if iteration == 0:
            floor = max(goal.energy, goal.reduction**2 * energy)
            ceiling = DIVERGED * energy
        if not floor < energy < ceiling:
            break

        search = energy / previous * search - scaled
        direction[free] = search
        product = hessian(direction)
        curvature = float(direction @ product)
        if curvature > 0:
            length = -float(search @ residual) / curvature
        elif curvature < 0 and face.room is not None and search.min() < 0:
            length = -1 / float((search / face.room[free]).min())
            floor = np.inf  # stop, once the preconditioner has seen the last residual
        else:
            break

        move += length * direction
        product *= length
        change += product
        residual += product[free]
        previous = energy
    return Step(move, change, energy)
