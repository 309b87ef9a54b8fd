"""Catch a user's `project` or `prox` that is not that of the convex term that they declared.

If z is the prox at v with step t, then ``y = (v - z) / t`` is a subgradient at z, so the term lies
above the plane through z with slope y. That is tried at the solution, where a mistake would matter,
against other values of the prox. It needs no solver.
"""

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.errors import InputError
from structgraph.canonical.atoms import UserAtom

TOL = 1e-4  # relative, and loose enough for a prox that is itself found by iterating
SOLVER_ERROR = 1e-8  # relative: a distance that a cone solver cannot tell from none
OUTWARD = 1e-2  # of the point's size: a step along the normal that must leave the set
# The other points are spread over both sides of the solution, near it and far from it.
BESIDE = (1e-2, -1e-2, 0.3, -0.3)
ALONG = (-1.0, 0.0, 0.7, 1.5, 10.0, 1e3)
MULTIPLES = (-1.0, 0.9, 1.1, 3.0)


def natural_step(z: Array, y: Array) -> float:
    """The step at which the slope y moves a point by about the size of z."""
    size = float(np.linalg.norm(z)) or 1.0
    return size / (float(np.linalg.norm(y)) or 1 / size)


def _mistake(atom: UserAtom, what: str) -> InputError:
    return InputError(
        f"{atom.term.display_name}.{atom.method}() {what}. "
        "Correct it; sg.verify_term compares it with cvx() at random points."
    )


def _check_set(atom: UserAtom, z: Array, move: Array) -> None:
    """The projection must lie in the set of `cvx`, and on its boundary if it moved the point."""
    size = float(np.linalg.norm(z) + np.linalg.norm(move)) or 1.0
    if atom.stated.distance(z.reshape(atom.shape), size, TOL) > TOL:
        raise _mistake(atom, "contradicts its cvx(): it returns a point outside that set")
    if np.linalg.norm(move) > OUTWARD * size:
        beyond = (z + OUTWARD * move).reshape(atom.shape)
        if atom.stated.distance(beyond, size, 0.0) <= SOLVER_ERROR:
            raise _mistake(atom, "contradicts its cvx(): it moves a point that is inside that set")


def _other_points(atom: UserAtom, v: Array, z: Array, step: float) -> list[Array]:
    """The prox of points beside v, of points along its move, and of multiples of it."""
    size = float(np.linalg.norm(v) + np.linalg.norm(z))
    noise = np.random.default_rng(0).standard_normal(len(z)) * size / np.sqrt(len(z))
    starts = [v + share * noise for share in BESIDE]
    starts += [z + share * (v - z) for share in ALONG]
    starts += [share * v for share in MULTIPLES]
    return [atom.prox(start, step) for start in starts]


def checked_prox(atom: UserAtom, near: Array, slope: Array) -> tuple[Array, Array]:
    """A point and a subgradient there, which equal the two given if those are such a pair."""
    step = natural_step(near, slope)
    v = near + step * slope
    if len(atom.shape) == 2:
        v = (v + v.reshape(atom.shape).T.ravel()) / 2
    z = atom.prox(v, step)
    move = v - z
    size = float(np.linalg.norm(v) + np.linalg.norm(z))
    has_cvx = hasattr(atom.term, "cvx")

    def value(u: Array) -> float:
        if has_cvx and not atom.is_set:
            return atom.weight * atom.stated.value(u.reshape(atom.shape))
        return atom.value(u)

    at_z = value(z)
    if has_cvx and atom.is_set:
        _check_set(atom, z, move)
    elif has_cvx and not abs(atom.value(z) - at_z) <= TOL * (abs(at_z) + size**2 / step):
        raise InputError(f"{atom.term.display_name}.value() contradicts its cvx().")
    for u in _other_points(atom, v, z, step):
        rise = step * (value(u) - at_z)
        plane = float(move @ (u - z))
        if not rise >= plane - TOL * size * (np.linalg.norm(u - z) + TOL * size):
            if atom.is_set:
                raise _mistake(atom, "is not the Euclidean projection onto a convex set")
            declared = "cvx" if has_cvx else "value"
            raise _mistake(atom, f"contradicts its {declared}(), or the penalty is not convex")
    return z, move / step
