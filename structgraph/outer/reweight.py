"""Majorisation-minimisation: replace each non-convex term by its surrogate, solve, and repeat.

This one loop serves the concave penalties, Student-t, KyFan, Spectral and users' surrogates.
"""

from dataclasses import replace

import numpy as np

from structgraph.acceleration import Extrapolation
from structgraph.errors import UnboundedError
from structgraph.model import Model
from structgraph.monitor import Monitor, Status
from structgraph.outer.scale import rescale
from structgraph.spaces import LaplacianSpace, PrecisionSpace
from structgraph.step import Solution, SolveStep
from structgraph.terms.base import Term

MAX_ROUNDS = 3000
MEMORY = 6
LOOSE = 1e-2  # the tolerance of the first steps
LEAD = 0.02  # each step is solved this much better than the loop's own residual
BENT_LEAD = 0.005  # an edge that is left to vanish in a later round unsettles the others again
STILL = 1e-3  # of a step's tolerance: a move this small only mends the constraints
RUNAWAY = 1e13  # growth of the matrix that only an unbounded problem shows


def has_value(term: Term) -> bool:
    """A surrogate alone gives the objective only up to a constant that moves."""
    return hasattr(term, "value") or type(term).fold is not Term.fold


def reweight(
    model: Model, solve: SolveStep, start: Solution | None, monitor: Monitor, plain: bool = False
) -> Solution:
    """Find a stationary point. Unless `plain`, extrapolate wherever that lowers the objective.

    The residual is the step's own, or how far its solution lies from where it was frozen.
    """
    if not model.moving:
        return solve(model.step(None), start, monitor)
    space = model.space
    # Only a log-det makes a loose residual mean a small error.
    first_tol = max(LOOSE * model.loss.is_likelihood, monitor.tol)
    current = start or solve(model.step(None), None, monitor.inner(first_tol))
    movement = space.movement
    if isinstance(space, PrecisionSpace) and model.has_log_det:
        movement = space.likelihood_movement
    guarded = not plain and all(map(has_value, model.moving))
    extrapolation, limit = (
        Extrapolation(MEMORY),
        RUNAWAY * (np.abs(current.x).max(initial=0) or np.inf),
    )
    at, value, residual, failures, exact = current.x, np.inf, np.inf, 0, False
    while True:
        lead = BENT_LEAD if current.bent else LEAD
        tol = max(0.2 * monitor.tol, 0.0 if plain or exact else min(LOOSE, lead * residual))
        step = model.step(at, bent=not (plain or failures))
        found = solve(step, current, monitor.inner(tol))
        found_value = model.objective(found.x)
        rounding = 1e-10 * (abs(value) + len(space.nodes))
        if at is not current.x and not found_value <= value + rounding:
            at = current.x
            extrapolation.reject()
            continue
        if np.abs(found.x).max(initial=0) > limit:
            raise UnboundedError(
                "The problem has no solution: the matrix grows without limit as it is reweighted."
                " Bound it with a constraint or an L1 penalty, or raise StudentT's nu."
            )
        if exact := found.bent and len(step.bends) == len(model.moving):  # nothing was frozen
            at = found.x
        extrapolates = guarded and not exact and space.movement(current.x, found.x) > STILL * tol
        residual = max(found.residual, movement(at, found.x))
        current, value = found, found_value
        monitor.record(value, residual)
        failures = 0 if found.status.solved else failures + 1
        status = monitor.verdict(residual, MAX_ROUNDS) or (Status.STALLED if failures > 2 else None)
        if status:
            return replace(current, status=status, residual=residual)
        current = current if plain else rescale(model, current)
        if extrapolates:
            at = extrapolation.propose(at, current.x)
            if at is not current.x and isinstance(space, LaplacianSpace):
                at = np.maximum(at, 0.0)
        else:
            at = current.x
