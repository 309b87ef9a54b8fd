"""The Student-t density, and the loop that estimates its degrees of freedom."""

import numpy as np
from scipy.special import gammaln

from structgraph._util.arrays import Array
from structgraph.modeling.model import Model
from structgraph.modeling.solution import Solution
from structgraph.outer.structure import Fit, solve_model
from structgraph.outer.support.search import Search

NU_RANGE = (1.0, 200.0)  # beyond the top, Student-t and Gaussian fits are alike
FIRST_NU = 5.0
SETTLED = 0.01  # relative change in nu; its standard error is larger for any usual n
MAX_ROUNDS = 12


def log_density(energies: Array, dimension: Array | int, nu: float | None) -> Array:
    """The log density at samples with these values of ``x' A x``, less ``log gdet A / 2``.

    `dimension` is the rank of A, or of the part that each sample has. A `nu` of None gives the
    Gaussian.
    """
    if nu is None:
        return np.asarray(-(energies + dimension * np.log(2 * np.pi)) / 2)
    constant = gammaln((nu + dimension) / 2) - gammaln(nu / 2) - dimension / 2 * np.log(nu * np.pi)
    return np.asarray(constant - (nu + dimension) / 2 * np.log1p(energies / nu))


def estimate_nu(energies: Array, dimension: Array | int, counts: Array | None = None) -> float:
    """Maximise the true density over nu and a free scale, which constraints may have fixed."""
    from scipy.optimize import minimize

    has_energy = energies > 0
    weights = None if counts is None else counts[has_energy]
    ranks = np.broadcast_to(dimension, len(energies))[has_energy]
    relative = energies[has_energy] / np.median(energies[has_energy] / ranks)

    def misfit(logs: Array) -> float:
        nu, scale = np.exp(logs)
        densities = log_density(scale * relative, ranks, nu) + ranks * logs[1] / 2
        return -float(np.average(densities, weights=weights))

    found = minimize(misfit, [np.log(FIRST_NU), 0.0], bounds=[np.log(NU_RANGE), (-10, 10)])
    return float(np.exp(found.x[0]))


def solve_with_nu(model: Model, start: Solution | None, search: Search) -> Fit:
    """Fit the graph and nu in turn. The result is the fit at the nu that its loss holds."""
    student = model.student
    assert student is not None
    nu = FIRST_NU
    for _ in range(MAX_ROUNDS):
        fit = solve_model(model.with_nu(nu), start, search)
        space = fit.model.space
        energies = student.energies(space, fit.solution.x)
        if not fit.solution.status.solved or not energies.any():
            break
        previous = nu
        nu = estimate_nu(energies, len(space.nodes) - space.nullity)
        if abs(np.log(nu / previous)) < SETTLED:
            break
        start = Solution(model.space.transfer(space, fit.solution.x))
    return fit
