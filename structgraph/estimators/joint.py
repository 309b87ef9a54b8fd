"""An estimator of one graph for each group of rows."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from structgraph._util import inputs
from structgraph._util.driver import Ending, Monitor
from structgraph._util.errors import InputError
from structgraph._util.threads import threads_for
from structgraph.api.result import warn_if_early
from structgraph.estimators.base import SEARCH_SHARE, GraphEstimator
from structgraph.estimators.coupled import Groups
from structgraph.estimators.criteria import Tuner
from structgraph.estimators.joint_tuning import RELAXATIONS, JointSearch
from structgraph.estimators.precision import GraphicalLasso
from structgraph.estimators.tuning import CONVEX_TOL, is_auto, resolve
from structgraph.estimators.warning import ConvergenceWarning
from structgraph.modeling.couplings import Coupling, Fused, Group
from structgraph.preparing.data import Data
from structgraph.preparing.reading import read_rows, rows_by_group

COUPLINGS: dict[str, type[Coupling]] = {"group": Group, "fused": Fused}


@dataclass(eq=False, repr=False)
class JointGraph(BaseEstimator):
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

    estimator: Any = None
    coupling: str = "group"
    beta: float | str = "auto"
    relax: float | str | None = None

    def _read(
        self, estimator: GraphEstimator, X: Any, groups: Any
    ) -> tuple[dict[Hashable, Data], Data]:
        """Each group's data, and all the rows once each group is centred and scaled."""
        if estimator.covariance is not None:
            raise InputError("JointGraph needs samples. For covariances, declare a Joint.")
        values, columns = read_rows(X)
        rows, data = rows_by_group(X, groups, len(values)), {}
        if len(rows) < 2:
            raise InputError("groups has only one label. Fit the estimator itself.")
        for name, own in rows.items():
            try:
                data[name] = estimator._prepare(values[own], columns)
            except InputError as error:
                raise InputError(f"In the group {name!r}: {error}") from None
        estimator._warn_of_data(X, values, next(iter(data.values())))
        pooled = np.vstack([(own.table.rows - own.location) / own.scale for own in data.values()])
        return data, estimator._prepare(pooled, columns)

    def _choose(
        self, estimator: GraphEstimator, data: list[Data], pooled: Data, limits: Monitor
    ) -> tuple[dict[str, Any], float, pd.DataFrame | None, list[Ending]]:
        """The chosen values, the relaxation, the evidence and how the searches ended."""
        kind, asked = COUPLINGS[self.coupling], estimator._values(pooled, searching=True)
        with_alpha = "relax" in asked and is_auto(asked["alpha"]) and estimator.mean_degree is None
        tuner = Tuner(estimator, pooled, limits, estimator.progress)
        if with_alpha and "beta" not in asked:
            values = asked
        else:
            values = resolve(tuner)[0] | ({"relax": asked["relax"]} if with_alpha else {})
        relax = (
            ("auto" if is_auto(self.beta) or with_alpha else 1.0)
            if self.relax is None
            else self.relax
        )
        if not (kind.is_fused or is_auto(values.get("relax"))) and self.relax is None:
            relax = 1.0  # a group's coupling then only shrinks
        n, count, p = np.mean([own.n_samples for own in data]), len(data), len(pooled.nodes)
        noise = pooled.typical_variance * np.sqrt(np.log(p) / n)
        start = (
            {"alpha": noise * (1.5 / np.sqrt(count) if kind.is_fused else 0.3)}
            if with_alpha
            else {}
        )
        if is_auto(self.beta):
            start["coupling"] = noise * (1.0 if kind.is_fused else np.sqrt(1 + count / np.log(p)))
        values, table = values | {"coupling": self.beta}, None
        if start or is_auto(relax):
            # Likelihoods on different clusters are not comparable, so judge connected graphs.
            connected = values | ({"n_components": 1} if "n_components" in values else {})
            relaxations = RELAXATIONS if is_auto(relax) else (float(relax),)
            rough = limits.inner(max(CONVEX_TOL, limits.tol))
            search = JointSearch(
                estimator, kind, connected, start, relaxations, rough, tuner.endings
            )
            chosen, table = search.run(data, estimator.progress)
            values, relax = values | {name: chosen[name] for name in start}, chosen["relax"]
        if is_auto(values.get("relax")):
            values["relax"] = relax
        return values, float(relax), table, tuner.endings

    def fit(self, X: Any, y: Any = None, *, groups: Any = None) -> Self:
        """Learn the graphs. `groups` has a label for each row of X, and `y` is ignored."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        estimator = GraphicalLasso() if self.estimator is None else self.estimator
        if not isinstance(estimator, GraphEstimator):
            raise InputError(
                f"JointGraph wraps an estimator like sg.GraphicalLasso(), not {estimator!r}."
            )
        inputs.check_choice(self.coupling, "coupling", tuple(COUPLINGS))
        if not is_auto(self.beta):
            inputs.check_number(self.beta, 'beta, if it is not "auto",')
        if not (self.relax is None or is_auto(self.relax)):
            inputs.check_share(self.relax, "relax")
        limits, (data, pooled) = estimator._limits(), self._read(estimator, X, groups)
        searching = replace(
            limits, deadline=limits.deadline - (1 - SEARCH_SHARE) * (estimator.time_limit or 0.0)
        )
        with threads_for(len(pooled.nodes)):
            values, relax, table, endings = self._choose(
                estimator, list(data.values()), pooled, searching
            )
            beta = values.pop("coupling")
            with limits.showing(estimator.progress):
                parts = Groups.of(estimator, list(data.values()), values, limits)
                joint, found = parts.fit(values, COUPLINGS[self.coupling](beta), limits)
                endings += [*parts.endings, found[0]._ending]
                if relax != 1 or values.get("relax", 1) != 1:
                    joint, found = parts.relaxed(joint, found, values, relax, limits)
                    endings.append(found[0]._ending)
            fitted = {name: clone(estimator) for name in data}
            for own, fit in zip(fitted.values(), parts.fits(joint, found), strict=True):
                vars(own).update(own._described(fit, values, {}, endings))
        warn_if_early(endings, estimator.tol, category=ConvergenceWarning)
        self.estimators_, self.joint_, self.result_, self.selection_ = fitted, joint, found, table
        self.beta_, self.relax_, self.n_features_in_ = beta, relax, len(pooled.nodes)
        if hasattr(own, "feature_names_in_"):
            self.feature_names_in_ = own.feature_names_in_
        return self

    def changes(self, min_change: float = 0.0) -> pd.DataFrame:
        """The edges that differ from each group to the next; see `JointResult.changes`.

        The group coupling ties no weights together, so give `min_change` to see the large ones.
        """
        check_is_fitted(self)
        return self.result_.changes(min_change, list(self.estimators_))

    def score(self, X: Any, y: Any = None, *, groups: Any = None) -> float:
        """The mean log density of held-out rows, each under its own group's graph."""
        check_is_fitted(self)
        values, total = read_rows(X, 1, 1)[0], 0.0
        rows = rows_by_group(X, groups, len(values))
        if unknown := [name for name in rows if name not in self.estimators_]:
            raise InputError(f"The groups {inputs.listing(unknown)} were not fitted.")
        for name, own in rows.items():
            part = (
                pd.DataFrame(values[own], columns=list(X.columns))
                if hasattr(X, "columns")
                else values[own]
            )
            total += len(own) * self.estimators_[name].score(part)
        return total / len(values)

    def plot(self, **options: Any) -> Any:
        """Draw the graphs on one layout, and return the axes. See `structgraph.plot.graphs`."""
        check_is_fitted(self)
        return self.result_.plot(**{"titles": list(self.estimators_), **options})
