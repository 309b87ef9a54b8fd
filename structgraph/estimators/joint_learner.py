"""The parameters of a joint fit, and that fit as a search sees it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from structgraph._util.driver import Monitor
from structgraph._util.errors import UnboundedError
from structgraph.estimators.base import GraphLearner
from structgraph.estimators.components import ClusteredEstimator
from structgraph.estimators.coupled import JointFit, JointFitter
from structgraph.fitting.fits import Start
from structgraph.modeling.couplings import Coupling
from structgraph.preparing.data import Data
from structgraph.preparing.folds import split_rows
from structgraph.tuning.learner import CONVEX_TOL, Fold, Values
from structgraph.tuning.parameters import Ladder, Parameter, Relaxation, Sparsity, is_auto
from structgraph.tuning.search import Selection, search

# The names of the joint's own values, which must differ from the estimator's.
STRENGTH = "coupling__beta"
RELAX = "coupling__relax"

RELAXATIONS = (1.0, 0.3, 0.03)  # fewer than one graph's, since every point tries them all
# A lasso's likely penalty, in covariances of chance. Fused groups pool their rows, so theirs is
# also divided by the root of their number. A group coupling removes most false edges by itself.
FUSED_PENALTY = 1.5
GROUP_PENALTY = 0.3


def _is_chosen_jointly(parameter: Parameter) -> bool:
    """A lasso's penalty and the coupling both remove edges, so neither can be chosen alone."""
    if not isinstance(parameter, Sparsity) or not parameter.takes_relaxation:
        return False
    return is_auto(parameter.value) and parameter.mean_degree is None


def estimator_values(values: Values, relax: float) -> Values:
    """The estimator's own values. Its relaxation, if that is still open, is the joint's."""
    return {
        name: relax if is_auto(value) else value
        for name, value in values.items()
        if name not in (STRENGTH, RELAX)
    }


@dataclass(frozen=True, eq=False)
class JointLearner:
    """A `JointGraph` with its data. `pooled` has all the rows, once each group is standardised.

    A fold has no use for those, and does not carry them to its worker. See `Learner`.
    """

    fitter: JointFitter
    pooled: Data | None
    coupling: type[Coupling]
    beta: float | str
    relax: float | str | None

    @property
    def groups(self) -> Sequence[Data]:
        return self.fitter.groups

    @property
    def search_tol(self) -> float:
        return CONVEX_TOL  # for any model, since a joint's search already takes many slow fits

    # The parameters

    def choose(self, limits: Monitor, progress: bool | str) -> Selection:
        """Choose what can be chosen on the pooled rows, and then the rest on the groups."""
        assert self.pooled is not None
        estimator = self.fitter.estimator
        settings = estimator._search_settings(self.pooled, progress)
        parameters = estimator._parameters(self.pooled)
        penalties = [p for p in parameters if _is_chosen_jointly(p)]
        followers = [p for p in parameters if penalties and isinstance(p, Relaxation) and p.is_open]
        deferred = [*penalties, *followers]

        # What is deferred has only a stand-in on the pooled rows.
        others = [replace(p, value=p.stand_in()) if p in deferred else p for p in parameters]
        first = search(GraphLearner(estimator, self.pooled), others, settings, limits)
        known = first.values | {p.name: p.value for p in deferred}

        ladders = self._ladders(self.pooled, penalties)
        relaxation = self._relaxation(ladders, relaxes_penalty=bool(followers))
        second = search(self, [*ladders, relaxation], settings, limits, known)
        return Selection(second.values, first.paths | second.paths, first.endings + second.endings)

    def _ladders(self, pooled: Data, penalties: list[Parameter]) -> list[Ladder]:
        """Each begins at the value that noise calls for."""
        n_groups = len(self.groups)
        noise = pooled.chance_covariance(float(np.mean([d.assumed_samples for d in self.groups])))
        if self.coupling.is_fused:
            penalty = noise * (FUSED_PENALTY / np.sqrt(n_groups))
            strength = noise
        else:
            penalty = noise * GROUP_PENALTY
            strength = noise * np.sqrt(1 + n_groups / np.log(len(pooled.nodes)))
        ladders = [Ladder(name=p.name, value=p.value, likely=penalty) for p in penalties]
        # A stronger fusion leaves fewer changes.
        coupling = Ladder(
            name=STRENGTH, value=self.beta, likely=strength, prefers_simple=self.coupling.is_fused
        )
        return [*ladders, coupling]

    def _relaxation(self, ladders: list[Ladder], relaxes_penalty: bool) -> Relaxation:
        relax = self.relax
        if relax is None:
            # A group coupling alone only shrinks, so it has no choice to keep in a relaxed fit.
            can_relax = self.coupling.is_fused or relaxes_penalty
            is_searched = any(ladder.is_open for ladder in ladders)
            relax = "auto" if can_relax and is_searched else 1.0
        return Relaxation(name=RELAX, value=relax, options=RELAXATIONS)

    # The fits

    def fit(self, values: Values, limits: Monitor, start: Start | None = None) -> JointFit:
        relax = values[RELAX]
        coupling = self.coupling(values[STRENGTH])
        values = estimator_values(values, relax)
        fitter = self.fitter.settled(values, limits)
        plain = replace(fitter.fit_plain(values, coupling, limits, start), earlier=fitter.endings)
        if relax == 1 and fitter.estimator._relaxation(values) == 1:
            return plain
        return fitter.fit_relaxed(plain, values, coupling, relax, limits)

    def _judged_values(self, values: Values, relax: float = 1.0) -> Values:
        """Likelihoods on different clusters are not comparable, so connected graphs are judged."""
        values = estimator_values(values, relax)
        if isinstance(self.fitter.estimator, ClusteredEstimator):
            values["n_components"] = 1
        return values

    def relaxed_fits(
        self, values: Values, relaxations: Sequence[float], limits: Monitor, start: Start | None
    ) -> Iterator[JointFit]:
        coupling = self.coupling(values[STRENGTH])
        plain = self.fitter.fit_plain(self._judged_values(values), coupling, limits, start)
        yield plain
        for relax in relaxations:
            if relax == 1:
                yield plain
            else:
                judged = self._judged_values(values, relax)
                yield self.fitter.fit_relaxed(plain, judged, coupling, relax, limits)

    def folds(self, values: Values, limits: Monitor) -> Iterator[Fold]:
        estimator = self.fitter.estimator
        tables = [data.table for data in self.groups]
        for splits in split_rows(tables, estimator.cv, estimator._recipe):
            with suppress(UnboundedError):  # a fold whose rows cannot be weighed has no say
                groups = [estimator._prepare(split.train, limits.deadline) for split in splits]
                groups = list(map(estimator._as_fold, groups, self.groups))
                fitter = replace(self.fitter, groups=groups)
                fitter = fitter.settled(self._judged_values(values), limits)
                learner = replace(self, fitter=fitter, pooled=None)
                yield Fold(learner, [split.held_out for split in splits])
