"""One joint fit to several groups of rows, at given values of the parameters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Ending, Monitor
from structgraph.api.backends import Backend
from structgraph.api.joint import Joint
from structgraph.api.joint_result import JointResult
from structgraph.api.problem import Problem
from structgraph.estimators.base import GraphEstimator
from structgraph.estimators.clusters import SIMILARITY_TOL, clusters_from, connected_fit
from structgraph.fitting.fits import Fit
from structgraph.modeling.couplings import Coupling
from structgraph.preparing.data import Data

HELD = 30.0  # times beta, on the differences that a relaxed fit keeps at zero


@dataclass(frozen=True, eq=False)
class Groups:
    """Each group's data, as its own fit weighs it and fills it in, and that fit's nu."""

    estimator: Any
    data: tuple[Data, ...]
    nus: tuple[float | None, ...]
    endings: tuple[Ending, ...] = ()

    @classmethod
    def of(
        cls,
        estimator: GraphEstimator,
        data: Sequence[Data],
        values: dict[str, Any],
        limits: Monitor,
    ) -> "Groups":
        """Heavy tails and gaps take a separate fit to each group first."""
        if not any(map(estimator._iterates, data)):
            return cls(estimator, tuple(data), (None,) * len(data))
        fits = [estimator._fit_plain(own, values, limits) for own in data]
        endings = tuple(ending for fit in fits for ending in fit.endings)
        return cls(
            estimator, tuple(f.data for f in fits), tuple(f.result.nu for f in fits), endings
        )

    def _joint(self, problems: Sequence[Problem], coupling: Coupling) -> Joint:
        sizes = np.array([own.n_samples for own in self.data], dtype=float)
        weighted = (
            problem._weighted(float(weight))
            for problem, weight in zip(problems, sizes / sizes.mean(), strict=True)
        )
        return Joint(weighted, coupling)

    def _solve(self, joint: Joint, limits: Monitor, start: JointResult | None) -> JointResult:
        monitor = replace(limits.inner(limits.tol, self.estimator.max_iter), bar=limits.bar)
        return joint._solve(Backend(self.estimator.backend, "auto"), monitor, start)

    def _supports(
        self, values: dict[str, Any], coupling: Coupling, limits: Monitor
    ) -> list[Array | None]:
        """The clusters of each group, from the connected graphs as they are fitted together."""
        if (k := values.get("n_components", 1)) == 1:
            return [None] * len(self.data)
        fits = [connected_fit(self.estimator, own, limits) for own in self.data]
        joint = self._joint([fit.problem for fit in fits], coupling)
        supports = []
        results = self._solve(joint, limits.inner(SIMILARITY_TOL), None)
        for own, fit, result in zip(self.data, fits, results, strict=True):
            clusters = clusters_from(
                own, replace(fit, result=replace(result, _order=fit.result._order))
            )
            labels = clusters.labels(k, self.estimator._problem(values, None, own))
            supports.append(None if labels is None else labels[:, None] == labels)
        return supports

    def fit(
        self,
        values: dict[str, Any],
        coupling: Coupling,
        limits: Monitor,
        start: JointResult | None = None,
    ) -> tuple[Joint, JointResult]:
        """Fit without any relaxation."""
        pairs = zip(self._supports(values, coupling, limits), self.data, strict=True)
        joint = self._joint([self.estimator._problem(values, *pair) for pair in pairs], coupling)
        return joint, self._solve(joint, limits, start if joint.is_convex else None)

    def relaxed(
        self,
        plain: Joint,
        found: JointResult,
        values: dict[str, Any],
        relax: float,
        limits: Monitor,
    ) -> tuple[Joint, JointResult]:
        """Refit with weaker penalties, on the edges and the changes that the plain fit has.

        The estimator's own penalty is relaxed only if its `values` ask for it.
        """
        problems, coupling = list(plain.problems), plain._model.coupling
        if values.get("relax", 1) != 1:
            for k, fit in enumerate(self.fits(plain, found)):
                weaker, support = (
                    self.estimator._weaker(fit, values),
                    fit.result.adjacency,
                )
                problems[k] = self.estimator._problem(weaker, support, fit.data)
        space = found._model.space
        is_used = coupling.sizes(space.table(space.split(found._solution.x))) > 0
        union = self._joint(problems, coupling)._model.space.union
        rows = np.searchsorted(space.union.keys(), union.keys())
        beta = coupling.beta * np.where(is_used[rows], relax, HELD)
        joint = self._joint(problems, replace(coupling, beta=beta))
        return joint, self._solve(joint, limits, found)

    def fits(self, joint: Joint, found: JointResult) -> list[Fit]:
        """Each group's part of a joint fit."""
        parts = zip(self.data, joint.problems, found, self.nus, strict=True)
        return [Fit(data, problem, replace(result, nu=nu)) for data, problem, result, nu in parts]
