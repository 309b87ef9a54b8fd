"""An estimator of one graph for each group of rows."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from structgraph._util import inputs
from structgraph._util.arrays import Array
from structgraph._util.errors import InputError
from structgraph.api.result import warn_if_early
from structgraph.estimators.base import GraphEstimator
from structgraph.estimators.coupled import JointFit, JointFitter
from structgraph.estimators.driver import Controls, Outcome, TunedEstimator
from structgraph.estimators.joint_learner import RELAX, STRENGTH, JointLearner, estimator_values
from structgraph.estimators.lasso import GraphicalLasso
from structgraph.estimators.warning import ConvergenceWarning
from structgraph.modeling.couplings import Coupling, Fused, Group
from structgraph.preparing.data import Data
from structgraph.preparing.reading import TableLike, read_rows, rows_by_group
from structgraph.tuning.parameters import is_auto

COUPLINGS: dict[str, type[Coupling]] = {"group": Group, "fused": Fused}


@dataclass(eq=False, repr=False)
class JointGraph(TunedEstimator):
    """One graph for each group of rows, fitted together so that each borrows from the others.

    Each group is centred and scaled on its own, and weighs in proportion to its number of rows.

    Parameters
    ----------
    estimator
        Any of the graph estimators, by default ``GraphicalLasso()``. Its settings apply to the
        whole fit. A lasso's ``alpha="auto"`` is chosen together with `beta`, and any other
        ``"auto"`` on the pooled rows. Heavy tails and gaps are settled within each group first.
    coupling
        ``"group"`` for subjects that share their edges, or ``"fused"`` for periods in order.
    beta
        The strength of `Group` or `Fused`, or ``"auto"`` to cross-validate it within the groups.
    relax
        Refit the edges and changes that were found with ``relax * beta``, as the relaxed lasso
        does. It is a number from 0 to 1, or ``"auto"``. By default it is chosen if `beta` is, and
        is otherwise 1. A lasso whose own `relax` is left to the data takes the same value.

    Attributes
    ----------
    estimators_
        A fitted copy of the estimator for each group, by its label and in order. Numbers, dates
        and ordered categories are sorted, and text keeps the order in which it first appears.
    beta_, relax_
        The values that were used.
    joint_, result_
        The `Joint` that was solved last, and its `JointResult`.
    selection_
        A table of the values that cross-validation judged, or None.

    Examples
    --------
    >>> import structgraph as sg
    >>> returns, _ = sg.datasets.sector_returns(9, 3)
    >>> model = sg.JointGraph(sg.GraphicalLasso(0.1), "fused", 1.0)
    >>> list(model.fit(returns, groups=returns.index.year).estimators_), len(model.changes())
    ([2020, 2021, 2022], 0)
    """

    estimator: GraphEstimator | None = None
    coupling: str = "group"
    beta: float | str = "auto"
    relax: float | str | None = None

    def _wrapped(self) -> GraphEstimator:
        estimator = GraphicalLasso() if self.estimator is None else self.estimator
        if not isinstance(estimator, GraphEstimator):
            raise InputError(
                f"JointGraph wraps an estimator like sg.GraphicalLasso(), not {estimator!r}."
            )
        return estimator

    def _controls(self) -> Controls:
        return self._wrapped()._controls()

    def _check_settings(self) -> None:
        inputs.check_choice(self.coupling, "coupling", tuple(COUPLINGS))
        if not is_auto(self.beta):
            inputs.check_number(self.beta, 'beta, if it is not "auto",')
        if not (self.relax is None or is_auto(self.relax)):
            inputs.check_share(self.relax, "relax")
        if self._wrapped().covariance is not None:
            raise InputError("JointGraph needs samples. For covariances, declare a Joint.")

    def _read(self, X: TableLike, groups: ArrayLike | None, deadline: float) -> JointLearner:
        """Prepare each group's rows on their own, and then all of them pooled."""
        self._check_settings()
        estimator = self._wrapped()
        values, columns = read_rows(X)
        group_rows = rows_by_group(X, groups, len(values))
        if len(group_rows) < 2:
            raise InputError("groups has only one label. Fit the estimator itself.")
        prepared: list[Data] = []
        for label, rows in group_rows.items():
            try:
                table = estimator._recipe.table(values[rows], columns)
                prepared.append(estimator._prepare(table.taken_from(rows, len(values)), deadline))
            except InputError as error:
                raise InputError(f"In the group {label!r}: {error}") from None
        estimator._warn_of_data(X, values, prepared[0])
        scaled = np.vstack([(data.table.rows - data.location) / data.scale for data in prepared])
        return JointLearner(
            JointFitter(estimator, labels=list(group_rows), groups=prepared),
            pooled=estimator._prepare(estimator._recipe.table(scaled, columns), deadline),
            coupling=COUPLINGS[self.coupling],
            beta=self.beta,
            relax=self.relax,
        )

    def fit(self, X: TableLike, y: object = None, *, groups: ArrayLike | None = None) -> Self:
        """Learn the graphs. `groups` has a label for each row of X, and `y` is ignored."""
        outcome = self._tune_and_fit(lambda deadline: self._read(X, groups, deadline))
        warn_if_early(outcome.endings, self._wrapped().tol, category=ConvergenceWarning)
        return self._keep(outcome)

    def _keep(self, outcome: Outcome[JointFit]) -> Self:
        """Set the fitted attributes."""
        relax = float(outcome.values[RELAX])
        values = estimator_values(outcome.values, relax)
        self.estimators_: dict[Hashable, GraphEstimator] = {
            label: clone(self._wrapped())._keep(Outcome(fit, values, paths={}, endings=[]))
            for label, fit in zip(outcome.fit.labels, outcome.fit.members, strict=True)
        }
        self.joint_ = outcome.fit.joint
        self.result_ = outcome.fit.result
        self.beta_ = outcome.values[STRENGTH]
        self.relax_ = relax
        self.selection_ = None
        if outcome.paths:
            table = outcome.paths[RELAX].table
            self.selection_ = table.rename(columns={STRENGTH: "beta", RELAX: "relax"})
        first = next(iter(self.estimators_.values()))
        self.n_features_in_ = first.n_features_in_
        if hasattr(first, "feature_names_in_"):
            self.feature_names_in_ = first.feature_names_in_
        return self

    def changes(self, min_change: float = 0.0) -> pd.DataFrame:
        """The edges that differ from each group to the next; see `JointResult.changes`.

        The group coupling ties no weights together, so give `min_change` to see the large ones.
        """
        check_is_fitted(self)
        return self.result_.changes(min_change, list(self.estimators_))

    def score(self, X: TableLike, y: object = None, *, groups: ArrayLike | None = None) -> float:
        """The mean log density of held-out rows, each under its own group's graph."""
        check_is_fitted(self)
        values, _ = read_rows(X, min_samples=1, min_features=1)
        group_rows = rows_by_group(X, groups, len(values))
        unknown = [label for label in group_rows if label not in self.estimators_]
        if unknown:
            raise InputError(f"The groups {inputs.listing(unknown)} were not fitted.")
        total = 0.0
        for label, rows in group_rows.items():
            part = values[rows]
            if hasattr(X, "columns"):  # so that the columns are matched by name
                part = pd.DataFrame(part, columns=list(X.columns))
            total += len(rows) * self.estimators_[label].score(part)
        return total / len(values)

    def plot(self, **options: Any) -> Array:
        """Draw the graphs on one layout, and return the axes. See `structgraph.plot.graphs`."""
        check_is_fitted(self)
        options.setdefault("titles", list(self.estimators_))
        return np.asarray(self.result_.plot(**options))
