"""The best overall scale under `StudentT`.

Its surrogate is far more curved in the scale than the loss is: left to reweighting, the error there
falls by only ``nu / (nu + p)`` of itself in a round.
"""

from dataclasses import replace

import numpy as np

from structgraph.canonical.canonicalize import canonicalize, convex_part
from structgraph.canonical.maps import EDGES
from structgraph.modeling.discrete import Discrete
from structgraph.modeling.losses import StudentT
from structgraph.modeling.model import Model
from structgraph.modeling.solution import Solution
from structgraph.modeling.spaces import FactorSpace

NEWTON_STEPS = 6
LONGEST_STEP = 0.5  # in the logarithm of the scale


def rescale(model: Model, solution: Solution) -> Solution:
    """Multiply the matrix by the number that lowers the objective most, if the scale is free."""
    loss, space, x = model.loss, model.space, solution.x
    if not isinstance(loss, StudentT) or model.spectral or convex_part(model).bounds_degrees:
        return solution
    # Along the scale t, the other terms add linear * t + quadratic * t^2 / 2 - rank * log t.
    rank, linear, quadratic, most = float(len(space.nodes) - space.nullity), 0.0, 0.0, np.inf
    if not isinstance(space, FactorSpace):  # there, the terms see M and the scale is in Psi
        terms = (t for t in model.terms if not isinstance(t, Discrete))
        others = canonicalize(model, (part for t in terms for part in t.majorize(model, x)))
        if others.has_user_terms or np.ndim(others.edge_bounds.high):
            return solution
        sizes = np.abs(space.weights(x))
        linear = float(others.cost @ x + 2 * others.l1 @ sizes)
        quadratic = others.curvature(EDGES) * float(sizes @ sizes)
        rank += others.log_degree * len(space.nodes)
        most = np.log(max(others.budget / (2 * sizes.sum() or 1.0), 1.0))
    energies, weight, power = space.energies(loss.X, x), loss.rank + loss.nu, 0.0
    for _ in range(NEWTON_STEPS):  # the objective is convex in the logarithm
        t = np.exp(power)
        shares = t * energies / (loss.nu + t * energies)
        slope = weight * shares.mean() + linear * t + quadratic * t**2 - rank
        curvature = weight * (shares * (1 - shares)).mean() + abs(linear) * t + 2 * quadratic * t**2
        power = min(
            power - np.clip(slope / (curvature + 1e-300), -LONGEST_STEP, LONGEST_STEP), most
        )
    return replace(solution, x=space.scaled(x, float(np.exp(power))))
