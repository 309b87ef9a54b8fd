"""One dual for each atom: the subgradient y_k for which ``cost + sum_k A_k' y_k = 0``."""

from dataclasses import replace

import numpy as np

from structgraph._util.arrays import Array
from structgraph.canonical.atoms import Box, L1Ball, Norm1
from structgraph.canonical.form import Form
from structgraph.canonical.maps import DEGREES, EDGES
from structgraph.modeling.solution import Solution


def atom_duals(form: Form, solution: Solution) -> list[Array]:
    """Complete the multipliers that an engine has returned, from the conditions for an optimum.

    An engine gives those of the degree bounds, the budget's under the name ``"budget"``, and those
    of other maps under their names. A smooth atom's dual is its gradient, and the atoms on the
    edges share what is left.
    """
    space, x, duals = form.space, solution.x, dict[int, Array]()
    left = -form.cost
    for position, (atom, map_) in enumerate(form.parts):
        if atom is form.log_det:
            atom = replace(atom, offset=form.offset(float(space.diagonal(x).mean())))
        if hasattr(atom, "gradient"):
            duals[position] = atom.gradient(map_.apply(space, x))
        elif map_ is DEGREES:
            duals[position] = (
                np.zeros(len(space.nodes)) if solution.duals is None else solution.duals
            )
        elif map_ is not EDGES:
            duals[position] = solution.other_duals[map_.name]
        if position in duals:
            image = map_.operator(space).T @ duals[position]
            left = left - np.pad(image, (0, len(left) - len(image)))
    left, w = space.weights(left), space.weights(x)
    for kind in Norm1, L1Ball, Box:
        for position, (atom, map_) in enumerate(form.parts):
            if map_ is EDGES and isinstance(atom, kind):
                duals[position] = left
                if kind is not Box:
                    level = (
                        atom.weights if isinstance(atom, Norm1) else solution.other_duals["budget"]
                    )
                    duals[position] = np.where(
                        w == 0, np.clip(left, -level, level), np.sign(w) * level
                    )
                left = left - duals[position]
    return [duals[position] for position in range(len(form.parts))]
