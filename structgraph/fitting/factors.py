"""Find a given number of hidden factors, beside a sparse graph on what they leave.

A penalty on the trace cannot count factors. Where it is weak enough to leave the true ones whole,
it is too weak to keep others from standing in for edges. So the factors are found first, under a
limit on their number, and each later fit is confined to them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from structgraph._util.arrays import Array, read_only, symmetrise
from structgraph._util.driver import Monitor, Progress
from structgraph.api.problem import Problem
from structgraph.api.result import Result
from structgraph.fitting import core
from structgraph.fitting.em import tamed
from structgraph.fitting.expectations import Settings
from structgraph.linalg.dense import correlation, leading_eigenpairs
from structgraph.linalg.projections import project_psd
from structgraph.modeling.penalties import L1
from structgraph.preparing.copied_columns import determined_columns
from structgraph.preparing.data import Data, gaussian_loss
from structgraph.variables.precision import Precision

EDGELESS_ROUNDS = 10  # of plain factor analysis, which need no solve, before any edge is allowed
MAX_ROUNDS = 50
SETTLED = 0.05  # the change in all the rows' log-likelihood, per node, at which the rounds end
LASSO_TOL = 1e-3
KRYLOV_BLOCKS = 4  # each round begins where the last ended, so a few products with S are enough
# An edge's penalty is the correlation of chance. As in the minimax concave penalty, it fades as the
# partial correlation grows to this many times that, or a further factor would gain by undoing it.
FADING = 3.0
LEAST_PENALTY = 0.02  # as a share of the full one, which keeps a short sample's fit bounded
LEAST_UNIQUENESS = 1e-10  # of a variance: without noise, rounding would leave a negative one
LEAST_RESIDUE = 1e-6  # the share of each factor's variance that still counts against it


class Confinement(NamedTuple):
    """The data of a `LatentPrecision` problem, its B, and the scale of what the factors leave.

    The low-rank part can grow only where ``S - B`` is positive, so that matrix bounds its rank.
    """

    data: Data
    trace_weights: Array
    pair_scales: Array


@dataclass(frozen=True, eq=False)
class Factors:
    """The `weights` whose product with a centred row scores it on each factor.

    The graph that was found with them has these `edges`, and the two have a mean `log_likelihood`.
    They are `improper` if they leave nothing of some columns, as they can where one is a sum of
    others. The likelihood then has no maximum (a Heywood case).
    """

    weights: Array
    edges: tuple[Array, Array]
    log_likelihood: float
    improper: bool

    def _explained(self, data: Data) -> Array:
        """The covariance of the rows' regression on their scores, which has the factors' rank."""
        weights = self.weights * data.scale[:, None]
        loadings = _semidefinite_covariance(data) @ weights
        inverse = np.linalg.pinv(weights.T @ loadings)
        return symmetrise((1 - LEAST_RESIDUE) * loadings @ inverse @ loadings.T)

    def confined(self, data: Data, shrinkage: float) -> Confinement:
        """The terms of a problem that has these factors, with a share of their covariances less."""
        explained = self._explained(data)
        variances = np.diag(explained.diagonal())
        residue = _semidefinite_covariance(data) - explained
        S = data.covariance - shrinkage * (explained - variances)
        spreads = np.sqrt(residue.diagonal() / residue.diagonal().mean())
        return Confinement(
            replace(data, Z=None, S=read_only(S)),
            trace_weights=residue + shrinkage * variances,
            pair_scales=np.outer(spreads, spreads),
        )


def _semidefinite_covariance(data: Data) -> Array:
    if data.Z is not None or data.completion is not None:
        return data.covariance
    return data.memo.recall("semidefinite", lambda: project_psd(data.covariance))


@dataclass(frozen=True, eq=False)
class _BestFactors:
    """The factors of highest likelihood beside a sparse precision, and what they leave of S."""

    weights: Array
    residue: Array
    log_likelihood: float

    @classmethod
    def beside(cls, A: Array, S: Array, rank: int, near: Array | None = None) -> "_BestFactors":
        """With ``A = L L'``, they are the eigenvectors of ``L' S L`` whose values are above 1.

        If there are weights `near` them, they are sought in a small Krylov space around those.
        """
        L = np.linalg.cholesky(A)
        basis = L
        if near is not None and 0 < 2 * KRYLOV_BLOCKS * rank < len(S):
            blocks = [solve_triangular(L, near, lower=True, check_finite=False)]
            for _ in range(KRYLOV_BLOCKS - 1):
                blocks.append(L.T @ (S @ (L @ blocks[-1])))
            basis = L @ np.linalg.qr(np.hstack(blocks)).Q
        values = np.zeros(0)
        weights = np.zeros((len(S), 0))
        if rank:
            values, vectors = leading_eigenpairs(basis.T @ S @ basis, rank)
            values = np.maximum(values, 1.0)
            weights = basis @ vectors
        loadings = S @ weights * (np.sqrt(values - 1) / values)
        gain = (values - 1 - np.log(values)).sum()
        misfit = np.vdot(S, A) - 2 * np.log(L.diagonal()).sum() + len(S) * np.log(2 * np.pi)
        residue = symmetrise(S - loadings @ loadings.T)
        np.fill_diagonal(residue, np.maximum(residue.diagonal(), LEAST_UNIQUENESS * S.diagonal()))
        return cls(weights, residue, float(gain - misfit) / 2)

    def is_improper(self, S: Array) -> bool:
        """Whether they leave next to nothing of some column, beside the others."""
        shares = self.residue.diagonal() / S.diagonal()
        return bool(shares.min() < LEAST_RESIDUE * np.median(shares))


def _penalties(A: Array, full: Array) -> Array:
    partial_correlations = np.abs(correlation(A)[0])
    penalties = full * np.clip(1 - partial_correlations / (FADING * full), LEAST_PENALTY, 1.0)
    np.fill_diagonal(penalties, 0.0)
    return np.asarray(penalties)


def find_factors(data: Data, settings: Settings, rank: int, deadline: float) -> Factors:
    """The factors, which are found once for each data set and rank."""
    return data.memo.recall(
        ("factors", rank), lambda: _alternate(tamed(data, settings), rank, deadline)
    )


def _alternate(data: Data, rank: int, deadline: float) -> Factors:
    """Alternate between the best factors for a graph, and a lasso on what those leave.

    Copies and totals are left to the edges. A factor could explain them at an infinite likelihood.
    """
    whole = _semidefinite_covariance(data)
    kept = np.flatnonzero(~determined_columns(data))
    pairs = np.ix_(kept, kept)
    S = whole[pairs]
    chance = np.broadcast_to(data.chance_by_pair(), whole.shape)[pairs]
    rank = min(rank, len(kept) - 1)
    A = np.diag(1 / S.diagonal())
    best = _BestFactors.beside(A, S, rank)
    monitor = Monitor(SETTLED * len(S) / data.assumed_samples, deadline=deadline)
    for _ in range(EDGELESS_ROUNDS if rank else 0):
        if monitor.seconds_left <= 0:
            break
        A = np.diag(1 / best.residue.diagonal())
        best = _BestFactors.beside(A, S, rank, best.weights)

    def rounds() -> Iterator[Progress]:
        nonlocal A, best
        result: Result | None = None
        while not best.is_improper(S):
            C, scale = correlation(best.residue)
            objective = gaussian_loss(tuple(range(len(C))), S=C) + L1(_penalties(A, chance))
            problem = Problem(Precision(), objective)
            result = core.solve(problem, "fast", "auto", monitor.inner(LASSO_TOL), result)
            A = result.precision / np.outer(scale, scale)
            previous = best
            best = _BestFactors.beside(A, S, rank, previous.weights)
            yield Progress(abs(best.log_likelihood - previous.log_likelihood))

    if monitor.seconds_left > 0 and len(kept) > 1:
        monitor.run(rounds(), MAX_ROUNDS)
    sources, targets = np.nonzero(np.triu(A, 1))
    edges = (kept[sources], kept[targets])
    weights = np.zeros((len(data.nodes), rank))
    weights[kept] = best.weights / data.scale[kept, None]
    return Factors(weights, edges, best.log_likelihood, best.is_improper(S))
