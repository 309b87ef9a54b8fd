"""The best overall scale under `StudentT`.

Its surrogate is far stiffer in the scale than the loss is: left to reweighting, the error there
falls by only ``nu / (nu + p)`` of itself in a round.
"""

from dataclasses import replace

import numpy as np

from structgraph.model import Model
from structgraph.spaces import FactorSpace
from structgraph.step import GraphStep, PrecisionStep, Solution
from structgraph.terms.losses import StudentT

NEWTON_STEPS = 6
LONGEST_STEP = 0.5  # in the logarithm of the scale


def rescale(model: Model, solution: Solution) -> Solution:
    """Multiply the matrix by the number that lowers the objective most, if the scale is free."""
    loss, space, x, others = model.loss, model.space, solution.x, model.fixed_step
    held = model.spectral or (isinstance(others, GraphStep) and others.bounds_degrees)
    if held or not isinstance(loss, StudentT):
        return solution
    rank, linear, quadratic, most = float(len(space.nodes) - space.nullity), 0.0, 0.0, np.inf
    if not isinstance(space, FactorSpace):  # there, the terms see M and the scale is in Psi
        for term in model.moving[1:]:
            others = term.fold(others, x)
        if others.general:
            return solution
        sizes = np.abs(space.weights(x))
        quadratic = 2 * others.ridge * float(sizes @ sizes)
        most = np.log(max(others.budget / (2 * sizes.sum() or 1.0), 1.0))
        if isinstance(others, GraphStep):
            linear, rank = float(others.cost @ sizes), rank + others.log_degree * len(space.nodes)
        elif isinstance(others, PrecisionStep):
            linear = 2 * float(others.l1 @ sizes)
    energies, weight, power = space.energies(loss.X, x), loss.rank + loss.nu, 0.0
    for _ in range(NEWTON_STEPS):  # the objective is convex in the logarithm
        t = np.exp(power)
        shares = t * energies / (loss.nu + t * energies)
        slope = weight * shares.mean() + linear * t + quadratic * t**2 - rank
        bend = weight * (shares * (1 - shares)).mean() + abs(linear) * t + 2 * quadratic * t**2
        power = min(power - np.clip(slope / (bend + 1e-300), -LONGEST_STEP, LONGEST_STEP), most)
    return replace(solution, x=space.scaled(x, float(np.exp(power))))
