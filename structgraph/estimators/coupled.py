"""One joint fit to several groups of rows, at given values of the parameters."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from structgraph._util.driver import Ending, Monitor
from structgraph.api.joint import Joint, JointResult
from structgraph.api.problem import Problem
from structgraph.estimators.base import GraphEstimator
from structgraph.estimators.clusters import SIMILARITY_TOL, clusters_from, connected_fit
from structgraph.estimators.components import ClusteredEstimator
from structgraph.fitting import core
from structgraph.fitting.declaring import Mask
from structgraph.fitting.fits import Fit, Start, ending_of
from structgraph.modeling.couplings import Coupling
from structgraph.preparing.data import Data
from structgraph.tuning.learner import Values

HELD = 30.0  # times beta, on the differences that a relaxed fit keeps at zero


@dataclass(frozen=True, eq=False)
class JointFit:
    """A joint's result, each group's label, data and nu, and how the solves before it ended."""

    labels: Sequence[Hashable]
    groups: Sequence[Data]
    nus: Sequence[float | None]
    joint: Joint
    result: JointResult
    earlier: tuple[Ending, ...] = ()

    @cached_property
    def members(self) -> Sequence[Fit]:
        """Each group's part of the fit."""
        parts = zip(self.groups, self.joint.problems, self.result, self.nus, strict=True)
        return [Fit(data, problem, replace(result, nu=nu)) for data, problem, result, nu in parts]

    @property
    def endings(self) -> tuple[Ending, ...]:
        """How each solve ended, with the result's own last."""
        return (*self.earlier, ending_of(self.result))

    @property
    def n_distinct_entries(self) -> int:
        """The entries off the diagonal that are neither zero nor tied to the last group's."""
        entries = core.edge_table(self.result)
        has_changed = np.diff(entries, prepend=0.0) != 0
        return int((has_changed & (entries != 0)).sum())

    def as_start(self) -> Start:
        """The result as a start."""
        return Start(self.result)


@dataclass(frozen=True, eq=False)
class JointFitter:
    """Fits an estimator's problem to each group, with a coupling between them.

    Once it is `settled`, it has each group's nu, and the endings of the fits that settled it.
    """

    estimator: GraphEstimator
    labels: Sequence[Hashable]
    groups: Sequence[Data]
    nus: Sequence[float | None] | None = None
    endings: tuple[Ending, ...] = ()

    def settled(self, values: Values, limits: Monitor) -> "JointFitter":
        """Weigh the rows and fill their gaps under a separate fit to each group, once for all."""
        if not any(self.estimator._fitter.settings.needs_em(data) for data in self.groups):
            return self
        estimator = self.estimator
        fits = [
            estimator._fit_plain(data, estimator._with_findings(values, data, limits), limits)
            for data in self.groups
        ]
        return replace(
            self,
            groups=[fit.data for fit in fits],
            nus=[fit.result.nu for fit in fits],
            endings=tuple(ending for fit in fits for ending in fit.endings),
        )

    def _joint(self, problems: Sequence[Problem], coupling: Coupling) -> Joint:
        sizes = np.array([data.n_samples for data in self.groups], dtype=float)
        weights = (sizes / sizes.mean()).tolist()
        return Joint(map(core.weighted, problems, weights), coupling)

    def _solve(self, joint: Joint, limits: Monitor, start: core.AnyResult | None) -> JointFit:
        fitter = self.estimator._fitter
        result = core.solve_jointly(joint, fitter.backend, fitter.outer_monitor(limits), start)
        nus = self.nus or [None] * len(self.groups)
        return JointFit(self.labels, self.groups, nus, joint, result)

    def _supports(self, values: Values, coupling: Coupling, limits: Monitor) -> list[Mask | None]:
        """The clusters of each group, from the connected graphs as they are fitted together."""
        estimator = self.estimator
        if not isinstance(estimator, ClusteredEstimator) or values["n_components"] == 1:
            return [None] * len(self.groups)
        separate = [connected_fit(estimator._connected_model(d), d, limits) for d in self.groups]
        joint = self._joint([fit.problem for fit in separate], coupling)
        together = self._solve(joint, limits.inner(SIMILARITY_TOL), None).result
        supports: list[Mask | None] = []
        for data, fit, result in zip(self.groups, separate, together, strict=True):
            order = core.canonical_order(fit.result)
            clusters = clusters_from(data, replace(fit, result=result), order)
            problem = estimator._problem(values, None, data)
            supports.append(clusters.support(values["n_components"], problem))
        return supports

    def fit_plain(
        self, values: Values, coupling: Coupling, limits: Monitor, start: Start | None = None
    ) -> JointFit:
        """Fit without any relaxation."""
        supports = self._supports(values, coupling, limits)
        estimator = self.estimator
        problems = [
            estimator._problem(estimator._with_findings(values, data, limits), support, data)
            for support, data in zip(supports, self.groups, strict=True)
        ]
        joint = self._joint(problems, coupling)
        previous = start.result if start is not None and joint.is_convex else None
        return self._solve(joint, limits, previous)

    def fit_relaxed(
        self, plain: JointFit, values: Values, coupling: Coupling, relax: float, limits: Monitor
    ) -> JointFit:
        """Refit with a weaker coupling, on the edges and the changes that the plain fit has.

        The estimator's own penalty is relaxed only if its `values` ask for it.
        """
        problems = [self._relaxed_problem(fit, values, limits) for fit in plain.members]
        is_used = coupling.sizes(core.edge_table(plain.result)) > 0
        rows = core.rows_in_edge_table(self._joint(problems, coupling), plain.result)
        beta = coupling.beta * np.where(is_used[rows], relax, HELD)
        joint = self._joint(problems, replace(coupling, beta=beta))
        return replace(self._solve(joint, limits, plain.result), earlier=plain.endings)

    def _relaxed_problem(self, plain: Fit, values: Values, limits: Monitor) -> Problem:
        relax = self.estimator._relaxation(values)
        if relax == 1:
            return plain.problem
        values = self.estimator._with_findings(values, plain.data, limits)
        weaker = self.estimator._weakened(values, relax, plain)
        return self.estimator._problem(weaker, plain.result.adjacency, plain.data)
