"""Bound how far several graphs are from their joint optimum.

The coupling and the other ties lie above affine minorants. With those in their place the problem
falls apart, into one problem for each graph whose cost has been tilted.
"""

import numpy as np

from structgraph.canonical.canonicalize import convex_part
from structgraph.canonical.joint import ties_of
from structgraph.certificates.bound import affine_minorant, duality_gap
from structgraph.modeling.joint import JointModel
from structgraph.modeling.solution import Solution


def joint_gap(model: JointModel, solution: Solution) -> float:
    """A number that a convex model's value at the solution exceeds its optimum by at most."""
    space, coupling = model.space, model.coupling
    entries = space.table(space.split(solution.x))
    Y = coupling.subgradient_near(solution.other_duals.get("coupling", 0 * entries))
    slope, gap = affine_minorant(ties_of(model), solution)
    gap += coupling.value(entries) - float(np.vdot(Y, entries))
    for k, tilt in enumerate(space.split(slope)):
        tilt[: len(space.rows[k])] += Y[space.rows[k], k]
        tilted = convex_part(model.members[k]).plus([], tilt / model.weights[k])
        gap += model.weights[k] * duality_gap(tilted, solution.members[k])
    return float(gap) if np.isfinite(gap) else np.inf
