"""Affine minorants of the atoms that are known by their prox, near a point and suggested slopes."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from structgraph._util.arrays import Array
from structgraph.canonical.atoms import Atom, UserAtom
from structgraph.canonical.prox_checks import checked_prox, natural_step
from structgraph.linalg.anderson import Anderson

MAX_REPAIRS, MEMORY = 400, 10
LONG_STEP = 1e12  # natural steps, at which a prox moves a slope only as far as it must
ROUNDING = 1e-11


def minorant(atom: Atom, z: Array, y: Array) -> tuple[Array, float]:
    """The slope of a minorant that is near y, and the atom's height above it at z."""
    if isinstance(atom, UserAtom):
        touching, slope = checked_prox(atom, z, y)
    else:
        touching = atom.prox(v := z + (step := natural_step(z, y)) * y, step)
        slope = (v - touching) / step
    return slope, _height(atom, z, touching, slope)


def _height(atom: Atom, z: Array, touching: Array, slope: Array) -> float:
    return atom.value(z) - atom.value(touching) - float(slope @ (z - touching))


def cancelling_minorants(
    atoms: list[Atom],
    points: list[Array],
    slopes: list[Array],
    A: sparse.csr_array,
    cost: Array,
    slope_size: float,
) -> list[tuple[Array, float]] | None:
    """Minorants whose slopes y also cancel the auxiliary variables' cost: ``cost + A'y = 0``.

    Those variables are free, so any slope left on them would leave no bound. This projects the
    slopes in turn onto that equation and onto those that the atoms can have. Rounding is judged
    against `slope_size` too, since the slopes of an inactive constraint are all zero.
    """
    ends = np.cumsum([len(z) for z in points])[:-1]
    steps = [LONG_STEP * natural_step(z, y) for z, y in zip(points, slopes, strict=True)]
    # The equations of the dense rows would fill A'A, so this solves the larger, sparser system.
    ridge = 1e-13 * A.power(2).sum(axis=0) + 1e-300
    whole = sparse.block_array(
        [[sparse.eye_array(A.shape[0]), A], [A.T, sparse.diags_array(-ridge)]]
    )
    nearest = splu(whole.tocsc())
    usual = max(float(np.abs(cost).max()), slope_size)
    anderson, point = Anderson(MEMORY), np.concatenate(slopes)
    for _ in range(MAX_REPAIRS):
        slopes = np.split(point, ends)
        touching = [a.prox(t * y, t) for a, y, t in zip(atoms, slopes, steps, strict=True)]
        slopes = [(t * y - u) / t for y, u, t in zip(slopes, touching, steps, strict=True)]
        left = cost + A.T @ (y := np.concatenate(slopes))
        if np.abs(left).max() <= ROUNDING * max((abs(A).T @ np.abs(y)).max(), usual):
            heights = map(_height, atoms, points, touching, slopes)
            return list(zip(slopes, heights, strict=True))
        image = y - nearest.solve(np.append(np.zeros(len(y)), left))[: len(y)]
        if anderson.accept(float(np.linalg.norm(image - point))):
            point = anderson.propose(point, image)
        else:
            point = anderson.image
    return None
