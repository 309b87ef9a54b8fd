"""The update of the multipliers Y in the factored GFA solver, with restarted momentum."""

import numpy as np

from structgraph.fast.gfa.coupled import CoupledLagrangian
from structgraph.fast.gfa.lagrangian import Lagrangian

# The penalty parameter grows to its usual value unless each update cuts the primal residual well.
USUAL_SIGMA = 20.0  # a stronger penalty costs L-BFGS more than it saves in updates
MAX_SIGMA = 320.0  # which only stagnation leads to
SIGMA_GROWTH = 3
GOOD_FALL = 0.25

# How closely to minimise between two updates
LAG = 5.0  # how far the gradient may trail the distance between M and V, at first
MIN_LAG = 0.5  # and after stagnation
LARGEST_GRADIENT = 0.03  # above this, the point says little about the multipliers
MIN_STEPS = 3  # of L-BFGS, which needs a few to feel the last update
MAX_STEPS = 100

# Momentum amplifies inexactness late on, so each stagnation damps it.
MAX_MOMENTUM = 0.9
MIN_MOMENTUM = 0.6
DAMPING = 0.9

# Stagnation
PROGRESS = 0.8  # of the best primal residual
PATIENCE = 16  # updates without progress before something is changed
OSCILLATION = 2.0  # the ratio of the largest to the smallest residual among those
NEARLY_DONE = 10.0  # times the tolerance
FIRST_PROXIMAL = 0.1  # it doubles while the cycling lasts
MAX_PROXIMAL = 2.0  # about a row's own curvature, beyond which it would stop all movement
CENTRE_RATE = 0.7  # the newest iterate's share of the running mean


class DualAscent:
    """Moves the multipliers, and says how closely to minimise between two moves.

    If the primal residual only creeps down, the penalty parameter sigma is raised. If it
    oscillates, the iterates are cycling between local minima, and a proximal term around their
    running mean ends that.
    """

    def __init__(self, f: Lagrangian | CoupledLagrangian, tol: float) -> None:
        self.f = f
        self.tol = tol
        self.lag = LAG
        self.momentum = MAX_MOMENTUM
        self.since_restart = 0
        self.previous_Y = f.Y
        self.last_primal = 1.0
        self.best = np.inf
        self.without_progress: list[float] = []

    def is_due(self, primal: float, dual: float, steps: int) -> bool:
        """Whether to move again. Once M is near enough to V, only the gradient is left to mend."""
        if dual <= self.tol:
            return True
        enough = min(self.lag * primal * self.f.sigma**0.5, LARGEST_GRADIENT)
        return primal > self.tol and steps >= (MIN_STEPS if dual <= enough else MAX_STEPS)

    def _has_stagnated(self, primal: float) -> bool:
        self.without_progress.append(primal)
        if primal < PROGRESS * self.best:
            self.best = primal
            self.without_progress = []
        return len(self.without_progress) > PATIENCE

    def _change_tactics(self) -> None:
        f = self.f
        least = min(self.without_progress)
        most = max(self.without_progress)
        self.momentum = max(DAMPING * self.momentum, MIN_MOMENTUM)
        if most < NEARLY_DONE * self.tol:  # by now the proximal term only slows the finish
            f.proximal /= 4
            self.lag = max(self.lag / 2, MIN_LAG)
            if least > self.tol:
                f.sigma = min(2 * f.sigma, MAX_SIGMA)
        elif most > OSCILLATION * least:
            f.proximal = min(max(2 * f.proximal, FIRST_PROXIMAL), MAX_PROXIMAL)
            f.centre = f.x
            self.lag = max(self.lag / 2, MIN_LAG)
        else:
            f.sigma = min(2 * f.sigma, MAX_SIGMA)
        self.best = np.inf
        self.without_progress = []

    def step(self, primal: float) -> None:
        """Update the multipliers, and with them the penalty and the proximal term's centre."""
        f = self.f
        Y = f.multipliers()
        stagnated = self._has_stagnated(primal)
        if stagnated:
            self._change_tactics()
        if f.proximal:
            f.centre = f.centre + CENTRE_RATE * (f.x - f.centre)

        too_weak = f.sigma < USUAL_SIGMA and primal > GOOD_FALL * self.last_primal
        is_fast = primal < self.last_primal / 2
        change = Y - self.previous_Y
        if stagnated or too_weak or is_fast or np.vdot(Y - f.Y, change) < 0:
            self.since_restart = 0
            f.Y = Y
        else:
            self.since_restart += 1
            nesterov = self.since_restart / (self.since_restart + 3)
            f.Y = Y + min(nesterov, self.momentum) * change
        f.set_sigma(min(SIGMA_GROWTH * f.sigma, USUAL_SIGMA) if too_weak else f.sigma)
        self.previous_Y = Y
        self.last_primal = primal
