"""The best overall scale under `StudentT`.

Its surrogate is far more curved in the scale than the loss is: left to reweighting, the error there
falls by only ``nu / (nu + p)`` of itself in a round.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph.canonical.canonicalize import canonicalize
from structgraph.canonical.maps import EDGES
from structgraph.modeling.constraints import DegreeBounds
from structgraph.modeling.losses import StudentT
from structgraph.modeling.majorize import majorize
from structgraph.modeling.model import Model
from structgraph.modeling.solution import Solution

NEWTON_STEPS = 6
LONGEST_STEP = 0.5  # in the logarithm of the scale


class _Along(NamedTuple):
    """Along the scale t, terms add ``linear t + quadratic t^2 / 2 - logs log t``, for t <= most."""

    logs: float
    linear: float = 0.0
    quadratic: float = 0.0
    most: float = np.inf


def _other_terms(model: Model, x: Array) -> _Along | None:
    """How the log-det and the other terms change with the scale, or None if it is not free."""
    space = model.space
    rank = float(len(space.nodes) - space.nullity)
    if not space.is_linear:  # there, the terms see M and the scale is in Psi
        return _Along(rank)
    others = majorize(Model(space, tuple(t for t in model.terms if t is not model.loss)), x)
    if others.has_user_terms:
        return None
    form = canonicalize(others)
    if form.bounds_degrees or np.ndim(form.edge_bounds.high):
        return None
    sizes = np.abs(space.weights(x))
    return _Along(
        rank + form.log_degree * len(space.nodes),
        float(form.cost @ x + 2 * form.l1 @ sizes),
        form.curvature(EDGES) * float(sizes @ sizes),
        max(form.budget / (2 * sizes.sum() or 1.0), 1.0),
    )


def rescale(model: Model, solution: Solution) -> Solution:
    """Multiply the matrix by the number that lowers the objective most, if the scale is free."""
    loss = model.loss
    if not isinstance(loss, StudentT) or model.spectral:
        return solution
    if any(isinstance(term, DegreeBounds) for term in model.terms):
        return solution
    along = _other_terms(model, solution.x)
    if along is None:
        return solution

    energies = loss.energies(model.space, solution.x)
    weight = loss.rank + loss.nu
    log_t = 0.0
    for _ in range(NEWTON_STEPS):  # the objective is convex in the logarithm
        t = np.exp(log_t)
        shares = t * energies / (loss.nu + t * energies)
        slope = weight * shares.mean() + along.linear * t + along.quadratic * t**2 - along.logs
        curvature = weight * (shares * (1 - shares)).mean()
        curvature += abs(along.linear) * t + 2 * along.quadratic * t**2
        if abs(slope) >= LONGEST_STEP * curvature:
            step = np.sign(slope) * LONGEST_STEP
        else:
            step = slope / curvature
        log_t = min(log_t - step, np.log(along.most))
    return replace(solution, x=model.space.scaled(solution.x, float(np.exp(log_t))))
