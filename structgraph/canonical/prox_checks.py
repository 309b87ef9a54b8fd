"""Catch a user's `project` or `prox` that is not that of the convex term that they declared.

If z is the prox at v with step t, then ``y = (v - z) / t`` is a subgradient at z, so the term lies
above the plane through z with slope y. That is tried at the solution, where a mistake would matter,
against other values of the prox. It needs no solver.
"""

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.errors import InputError
from structgraph.canonical.atoms import UserAtom
from structgraph.modeling.expressions import cvx_value, cvx_violation, distance_to_set

TOL = 1e-4  # relative, and loose enough for a prox that is itself found by iterating
OUTWARD = 1e-2  # of the point's size: a step along the normal that must leave the set


def natural_step(z: Array, y: Array) -> float:
    """The step at which the slope y moves a point by about the size of z."""
    size = float(np.linalg.norm(z)) or 1.0
    return size / (float(np.linalg.norm(y)) or 1 / size)


def _mistake(atom: UserAtom, what: str) -> InputError:
    return InputError(
        f"{type(atom.term).__name__}.{atom.method}() {what}. "
        "Correct it; sg.verify_term compares it with cvx() at random points."
    )


def _check_set(atom: UserAtom, z: Array, move: Array) -> None:
    """The projection must lie in the set of `cvx`, and on its boundary if it moved the point."""
    size = float(np.linalg.norm(z) + np.linalg.norm(move)) or 1.0
    if distance_to_set(atom.term, z.reshape(atom.shape), size, TOL) > TOL:
        raise _mistake(atom, "contradicts its cvx(): it returns a point outside that set")
    if np.linalg.norm(move) > OUTWARD * size:
        beyond = (z + OUTWARD * move).reshape(atom.shape)
        if cvx_violation(atom.term, beyond) <= 0:
            raise _mistake(atom, "contradicts its cvx(): it moves a point that is inside that set")


def checked_prox(atom: UserAtom, near: Array, slope: Array) -> tuple[Array, Array]:
    """A point and a subgradient there, which equal the two given if those are such a pair."""
    step, has_cvx = natural_step(near, slope), hasattr(atom.term, "cvx")
    v = near + step * slope
    if len(atom.shape) == 2:
        v = (v + v.reshape(atom.shape).T.ravel()) / 2
    z = atom.prox(v, step)
    move, size = v - z, float(np.linalg.norm(v) + np.linalg.norm(z))
    is_set = atom.method == "project"

    def value(u: Array) -> float:
        return (
            cvx_value(atom.term, u.reshape(atom.shape)) if has_cvx and not is_set else atom.value(u)
        )

    if is_set and has_cvx:
        _check_set(atom, z, move)
    noise = np.random.default_rng(0).standard_normal(len(z)) * size / np.sqrt(len(z))
    others = [atom.prox(v + share * noise, step) for share in (1e-2, -1e-2, 0.3, -0.3)]
    others += [atom.prox(z + share * move, step) for share in (-1.0, 0.0, 0.7, 1.5, 10.0, 1e3)]
    others += [atom.prox(share * v, step) for share in (-1.0, 0.9, 1.1, 3.0)]
    at_z = value(z)
    has_both = not is_set and has_cvx and hasattr(atom.term, "value")
    if has_both and not abs(atom.value(z) - at_z) <= TOL * (abs(at_z) + size**2 / step):
        raise InputError(f"{type(atom.term).__name__}.value() contradicts its cvx().")
    for u in others:
        rise, plane = step * (value(u) - at_z), float(move @ (u - z))
        if not rise >= plane - TOL * size * (np.linalg.norm(u - z) + TOL * size):
            if is_set:
                raise _mistake(atom, "is not the Euclidean projection onto a convex set")
            declared = "cvx" if has_cvx else "value"
            raise _mistake(atom, f"contradicts its {declared}(), or the penalty is not convex")
    return z, move / step
