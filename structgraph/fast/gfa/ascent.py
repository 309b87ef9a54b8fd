"""The update of the multipliers Y in the factored GFA solver, with restarted momentum."""

import numpy as np

from structgraph.fast.gfa.lagrangian import Lagrangian

USUAL_SIGMA = 20.0  # a stronger penalty costs L-BFGS more than it saves in updates
MAX_SIGMA = 320.0
LAG, MIN_LAG = 5.0, 0.5  # how far the gradient may trail the distance between M and V
MIN_STEPS, MAX_STEPS = 3, 100  # of L-BFGS between two updates
MAX_MOMENTUM, MIN_MOMENTUM, DAMPING = 0.9, 0.6, 0.9  # momentum amplifies inexactness late on
PATIENCE = 16  # updates without progress before something is changed
OSCILLATION = 2.0  # the ratio of the largest to the smallest residual among those
NEARLY_DONE = 10.0  # times the tolerance
FIRST_PROXIMAL, MAX_PROXIMAL, CENTRE_RATE = 0.1, 2.0, 0.7


class DualAscent:
    """Moves the multipliers, and says how closely to minimise between two moves.

    If the primal residual only creeps down, the penalty parameter sigma is raised. If it
    oscillates, the iterates are cycling between local minima, and a proximal term around their
    running mean ends that.
    """

    def __init__(self, f: Lagrangian, tol: float) -> None:
        self.f, self.tol, self.previous_Y = f, tol, f.Y
        self.lag, self.momentum, self.last_primal, self.since_restart = LAG, MAX_MOMENTUM, 1.0, 0
        self.best, self.without_progress = np.inf, list[float]()

    def is_due(self, primal: float, dual: float, steps: int) -> bool:
        """Whether to move again. Once M is near enough to V, only the gradient is left to mend."""
        if dual <= self.tol:
            return True
        enough = min(self.lag * primal * self.f.sigma**0.5, 0.03)
        return primal > self.tol and steps >= (MIN_STEPS if dual <= enough else MAX_STEPS)

    def _has_stagnated(self, primal: float) -> bool:
        self.without_progress.append(primal)
        if primal < 0.8 * self.best:
            self.best, self.without_progress = primal, []
        return len(self.without_progress) > PATIENCE

    def _change_tactics(self) -> None:
        f, least, most = self.f, min(self.without_progress), max(self.without_progress)
        self.momentum = max(DAMPING * self.momentum, MIN_MOMENTUM)
        if most < NEARLY_DONE * self.tol:  # by now the proximal term only slows the finish
            f.proximal, self.lag = f.proximal / 4, max(self.lag / 2, MIN_LAG)
            if least > self.tol:
                f.sigma = min(2 * f.sigma, MAX_SIGMA)
        elif most > OSCILLATION * least:
            f.proximal, f.centre = min(max(2 * f.proximal, FIRST_PROXIMAL), MAX_PROXIMAL), f.x
            self.lag = max(self.lag / 2, MIN_LAG)
        else:
            f.sigma = min(2 * f.sigma, MAX_SIGMA)
        self.best, self.without_progress = np.inf, []

    def step(self, primal: float) -> None:
        """Update the multipliers, and with them the penalty and the proximal term's centre."""
        f, Y = self.f, self.f.multipliers()
        if stagnated := self._has_stagnated(primal):
            self._change_tactics()
        if f.proximal:
            f.centre = f.centre + CENTRE_RATE * (f.x - f.centre)
        too_weak = f.sigma < USUAL_SIGMA and primal > 0.25 * self.last_primal
        change, is_fast = Y - self.previous_Y, primal < 0.5 * self.last_primal
        restart = stagnated or too_weak or is_fast or np.vdot(Y - f.Y, change) < 0
        self.since_restart = age = 0 if restart else self.since_restart + 1
        f.Y = Y + min(age / (age + 3), self.momentum) * change if age else Y
        f.set_sigma(min(3 * f.sigma, USUAL_SIGMA) if too_weak else f.sigma)
        self.previous_Y, self.last_primal = Y, primal
