"""An estimator of one graph for each group of rows."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from structgraph._util import inputs
from structgraph._util.arrays import Array
from structgraph._util.errors import DataWarning, InputError
from structgraph.api.result import warn_if_early
from structgraph.estimators.base import GraphEstimator
from structgraph.estimators.changes import FALSE_DISCOVERIES, tested_changes
from structgraph.estimators.coupled import JointFit, JointFitter
from structgraph.estimators.driver import Controls, Outcome, TunedEstimator
from structgraph.estimators.joint_learner import RELAX, STRENGTH, JointLearner, estimator_values
from structgraph.estimators.lasso import GraphicalLasso
from structgraph.estimators.warning import ConvergenceWarning, warn_caller, warn_of_grid_edges
from structgraph.modeling.couplings import Coupling, Fused, Group
from structgraph.preparing.data import Data
from structgraph.preparing.groups import GroupedTables, Groups, read_groups
from structgraph.tuning.parameters import is_auto
from structgraph.tuning.paths import Path

COUPLINGS: dict[str, type[Coupling]] = {"group": Group, "fused": Fused}
PUBLIC_NAMES = {STRENGTH: "beta", RELAX: "relax"}


def _as_named(path: Path) -> Path:
    return replace(path, parameter=PUBLIC_NAMES.get(path.parameter, path.parameter))


@dataclass(eq=False, repr=False)
class JointGraph(TunedEstimator):
    """One graph for each group of rows, fitted together so that each borrows from the others.

    Each group is centred and scaled on its own, and weighs by its effective sample size.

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
        and ordered categories are sorted, and so is text that holds dates or differs in one number.
        Other text keeps the order in which it first appears. Each has in its own `selection_` what
        was chosen on the pooled rows.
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

    def _prepare_group(self, label: Hashable, given: Groups, deadline: float) -> Data:
        """Prepare one group's rows on the columns that it has, and warn of what may mislead."""
        estimator = self._wrapped()
        frame, positions = given.by_label[label]
        frame = frame.reindex(columns=pd.Index(given.columns, tupleize_cols=False))
        kept = frame.notna().any().to_numpy()
        frame = frame.loc[:, kept]
        values = np.ascontiguousarray(frame.to_numpy())
        rows = np.isin(np.arange(given.n_rows), positions)
        try:
            table = estimator._recipe.table(values, tuple(frame.columns))
            data = estimator._prepare(table.taken_from(rows, given.columns, kept), deadline)
        except InputError as error:
            raise InputError(f"In the group {label!r}: {error}") from None
        for message in estimator._data_warnings(frame, values, data):
            warn_caller(f"In the group {label!r}: {message}", DataWarning)
        return data

    def _pool(self, groups: list[Data], deadline: float) -> Data:
        """All the rows, once each group is standardised, on the columns that every group has."""
        estimator = self._wrapped()
        first = groups[0].table
        assert first.used is not None
        shared = np.logical_and.reduce([data.table.kept for data in groups])
        if shared.sum() < 2:
            return max(groups, key=lambda data: data.assumed_samples)
        values = np.full((len(first.used), len(shared)), np.nan)
        weights = np.ones(len(values))
        for data in groups:
            table = data.table
            values[table.used] = table.on_every_column((table.rows - data.location) / data.scale)
            weights[table.used] = 1.0 if table.weights is None else table.weights
        nodes = tuple(compress(first.columns, shared))
        pooled = estimator._recipe.table(
            values[:, shared], nodes, weights if np.ptp(weights) else None
        )
        pooled = replace(pooled, columns=first.columns, kept=shared)
        # Rows of several series may take turns, which would hide their memory.
        n_samples = sum(data.assumed_samples for data in groups)
        return replace(estimator._prepare(pooled, deadline), n_samples=n_samples)

    def _read(self, X: GroupedTables, groups: ArrayLike | None, deadline: float) -> JointLearner:
        """Prepare each group's rows on their own, and then all of them pooled."""
        self._check_settings()
        given = read_groups(X, groups)
        labels = list(given.by_label)
        if len(labels) < 2:
            raise InputError("groups has only one label. Fit the estimator itself.")
        coupling = COUPLINGS[self.coupling]
        if coupling.is_fused and len(labels) > 2 and not given.is_ordered:
            raise InputError(
                f"A fused coupling needs the order of the groups {inputs.listing(labels)}, but "
                "their rows are mixed. Sort the rows, or make groups an ordered categorical."
            )
        prepared = [self._prepare_group(label, given, deadline) for label in labels]
        absent = ~np.logical_or.reduce([data.table.kept for data in prepared])
        if absent.any():
            raise InputError(f"Columns {inputs.flagged(given.columns, absent)} are all NaN.")
        return JointLearner(
            JointFitter(self._wrapped(), labels=labels, groups=prepared),
            pooled=self._pool(prepared, deadline),
            coupling=coupling,
            beta=self.beta,
            relax=self.relax,
        )

    def fit(self, X: GroupedTables, y: object = None, *, groups: ArrayLike | None = None) -> Self:
        """Learn the graphs. `y` is ignored.

        X is one table with a label for each row in `groups`, or a dict of tables, or a list of
        them with any labels in `groups`. A group may lack some columns, or have only NaN in them.
        """
        outcome = self._tune_and_fit(lambda deadline: self._read(X, groups, deadline))
        warn_of_grid_edges(_as_named(path) for path in outcome.paths.values())
        warn_if_early(outcome.endings, self._wrapped().tol, category=ConvergenceWarning)
        return self._keep(outcome)

    def _keep(self, outcome: Outcome[JointFit]) -> Self:
        """Set the fitted attributes."""
        fit = outcome.fit
        relax = float(outcome.values[RELAX])
        values = estimator_values(outcome.values, relax)
        paths = {name: path for name, path in outcome.paths.items() if RELAX not in path.table}
        self.estimators_: dict[Hashable, GraphEstimator] = {
            label: clone(self._wrapped())._keep(Outcome(member, values, paths, endings=[]))
            for label, member in zip(fit.labels, fit.members, strict=True)
        }
        self.joint_ = fit.joint
        self.result_ = fit.result
        self.beta_ = outcome.values[STRENGTH]
        self.relax_ = relax
        self.selection_ = None
        if RELAX in outcome.paths:
            self.selection_ = outcome.paths[RELAX].table.rename(columns=PUBLIC_NAMES)
        columns = fit.groups[0].table.columns
        self.n_features_in_ = len(columns)
        if all(isinstance(column, str) for column in columns):
            self.feature_names_in_ = np.array(columns, dtype=object)
        self._changes = tested_changes(fit.result.changes(), fit.members, fit.labels)
        return self

    def changes(self, min_change: float | None = None) -> pd.DataFrame:
        """The edges that differ from each group to the next, with the largest changes first.

        The columns are those of `JointResult.changes`, and the `q_value` of a test that compares
        the two groups alone. A fused coupling has chosen its changes, so they are all listed. A
        group coupling ties no weights, so only those beyond chance are, at a false discovery rate
        of 5%. Under either, a `min_change` lists every change of that size or more.
        """
        check_is_fitted(self)
        if min_change is None and not COUPLINGS[self.coupling].is_fused:
            is_listed = self._changes["q_value"] <= FALSE_DISCOVERIES
        else:
            min_change = 0.0 if min_change is None else min_change
            inputs.check_number(min_change, "min_change")
            is_listed = self._changes["change"].abs() >= min_change
        return self._changes[is_listed].reset_index(drop=True)

    def score(
        self, X: GroupedTables, y: object = None, *, groups: ArrayLike | None = None
    ) -> float:
        """The mean log density of held-out rows, each under its own group's graph."""
        check_is_fitted(self)
        given = read_groups(X, groups, min_samples=1)
        unknown = [label for label in given.by_label if label not in self.estimators_]
        if unknown:
            raise InputError(f"The groups {inputs.listing(unknown)} were not fitted.")
        total = 0.0
        for label, (frame, _) in given.by_label.items():
            rows = frame if given.are_named else frame.to_numpy()
            total += len(rows) * self.estimators_[label].score(rows)
        return total / given.n_rows

    def plot(self, **options: Any) -> Array:
        """Draw the graphs on one layout, and return the axes. See `structgraph.plot.graphs`."""
        check_is_fitted(self)
        options.setdefault("titles", list(self.estimators_))
        return np.asarray(self.result_.plot(**options))
