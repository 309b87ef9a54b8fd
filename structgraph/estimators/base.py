"""What the estimators share."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from structgraph._util import inputs
from structgraph._util.arrays import Array, Nodes
from structgraph._util.driver import Ending, Monitor, Status
from structgraph._util.errors import DataWarning, InputError
from structgraph._util.threads import threads_for
from structgraph.api.backends import Backend
from structgraph.api.problem import Problem, declare
from structgraph.api.result import Result, warn_if_early
from structgraph.estimators.criteria import Tuner
from structgraph.estimators.paths import Path
from structgraph.estimators.scoring import Scoring
from structgraph.estimators.tuning import GRID_SIZE, resolve
from structgraph.estimators.warning import ConvergenceWarning, warn_of_grid_edges
from structgraph.fitting.core import AnyResult
from structgraph.fitting.em import completed, fit_by_em
from structgraph.fitting.expectations import Settings
from structgraph.fitting.fits import Fit, Start
from structgraph.modeling.constraints import DegreeBounds, Support
from structgraph.modeling.terms import Objective, Term
from structgraph.modeling.variables import Variable
from structgraph.preparing.data import Data
from structgraph.preparing.moments import from_covariance, from_ranks, from_samples
from structgraph.preparing.reading import read_rows, read_weights, with_weights
from structgraph.preparing.suspicions import suspicions
from structgraph.preparing.table import full_table, partial_table

SEARCH_SHARE = 0.7  # of a time limit; the rest is kept for the fit itself


@dataclass(eq=False, repr=False, kw_only=True)
class GraphEstimator(Scoring, BaseEstimator):
    """The base class. Rows of X are samples, and columns are nodes.

    Parameters
    ----------
    nu
        Degrees of freedom for heavy tails, ``"auto"`` to estimate them, or None for a Gaussian.
        With `nu`, the mean and the scale are weighted too, and rows that are all zero
        (forward-filled holidays) are dropped.
    constraints
        Further constraints or penalties, on the matrix of the standardised data.
    covariance
        ``"precomputed"`` if X is a covariance or a correlation matrix.
    n_samples
        The number of samples behind a precomputed covariance, which the extended BIC needs.
    standardize
        Whether to scale each column to unit variance. Turn it off only if the columns share one
        unit and their variances are part of the signal, as for a diffusion on a graph.
    assume_centered
        Whether to leave the mean in.
    missing
        For NaN: ``"raise"``; ``"em"``, which fits every value that there is by
        expectation-maximization; ``"drop"`` the rows; or use ``"pairwise"`` correlations. Wholly
        empty rows are always dropped.
    correlation
        ``"pearson"``, or ``"spearman"`` or ``"kendall"`` for skewed counts and ordered answers. A
        rank correlation is turned into that of the Gaussian copula, and the model is then one of
        each column's normal scores, whose variance is 1.
    mean_degree
        A target for the mean number of neighbours. If given, it sets `alpha` or `rho`.
    criterion
        How ``"auto"`` chooses `alpha`, `rho` and `rank`: ``"ebic"`` or ``"cv"``. By default a
        precision is cross-validated if there are samples, and a Laplacian takes the extended BIC.
    ebic_gamma
        The extended BIC's gamma. 0 gives the plain BIC, and higher values give sparser graphs.
    cv
        The number of contiguous folds, or a scikit-learn splitter. By default there are five, of
        which two are used above 1,000 nodes.
    n_jobs
        Workers for the grids and folds. The result does not depend on it.
    backend, method, tol, max_iter, progress
        As for `Problem.solve`.
    time_limit
        Seconds for the whole fit, with its searches.

    Attributes
    ----------
    result_
        The `Result`, on the standardised data.
    problem_
        The `Problem` that was solved last. With `nu`, its loss is that of the weighted samples.
    adjacency_
        Edge weights, or partial correlations.
    node_labels_
        Each node's connected component.
    location_, scale_
        What was subtracted from each column, and what it was divided by.
    selection_
        For each parameter that was chosen from the data, its `Path`.
    """

    sparsity_parameter: ClassVar[str] = "alpha"
    usual_criterion: ClassVar[str] = "ebic"
    fills_gaps: ClassVar[bool] = False  # whether its own model is that of the E-step
    chosen_again: ClassVar[tuple[str, ...]] = ()  # once beta is known
    tunable: ClassVar[tuple[str, ...]] = ("alpha",)

    nu: float | str | None = None
    constraints: Any = ()
    covariance: str | None = None
    n_samples: int | None = None
    standardize: bool = True
    assume_centered: bool = False
    missing: str = "raise"
    correlation: str = "pearson"
    mean_degree: float | None = None
    criterion: str | None = None
    ebic_gamma: float = 0.5
    cv: Any = None
    n_jobs: int | None = None
    backend: str = "fast"
    method: str = "auto"
    tol: float = 1e-6
    max_iter: int | None = None
    time_limit: float | None = None
    progress: bool | str = "auto"

    # What each estimator declares

    def _problem(self, values: dict[str, Any], support: Array | None, data: Data) -> Problem:
        """Declare the problem, with a number for each tunable parameter, within any support."""
        raise NotImplementedError

    def _grid(self, name: str, data: Data, count: int, values: dict[str, Any]) -> Array:
        """A parameter's range on this data, from the values that are quickest to fit."""
        raise NotImplementedError

    def _search_grid(self, name: str, tuner: Tuner, values: dict[str, Any]) -> Array:
        """The values among which ``"auto"`` chooses."""
        return self._grid(name, tuner.data, GRID_SIZE, values)

    def _values(self, data: Data, searching: bool) -> dict[str, Any]:
        """The tunable parameters, some of which may be ``"auto"``. A path is not `searching`."""
        return {name: getattr(self, name) for name in self.tunable}

    def _provisional(self, name: str, data: Data) -> float:
        """What stands for a parameter while an earlier one is being chosen."""
        return 0.0

    def _is_convex(self, name: str) -> bool:
        """Whether the fits along a parameter's grid are convex."""
        return False

    def _count_clusters(self, tuner: Tuner) -> Path:
        """Choose `n_components`."""
        raise NotImplementedError

    def _relax(self, plain: Fit, values: dict[str, Any], limits: Monitor, start: Start) -> Fit:
        """Refit on a fit's edges with a weaker penalty."""
        raise NotImplementedError

    def _matrices(self, fit: Fit) -> dict[str, Any]:
        """The attributes that belong to one kind of matrix."""
        return {}

    @property
    def _extra_terms(self) -> list[Term]:
        given = self.constraints
        given = [given] if isinstance(given, Term | Objective) else given or ()
        return [
            t for part in given for t in (part.terms if isinstance(part, Objective) else [part])
        ]

    def _declare(
        self, data: Data, variable: Variable, terms: Iterable[Term], support: Array | None = None
    ) -> Problem:
        """Declare terms that are given over all the columns, on those that the data has."""
        columns, kept, left = data.table.columns, data.table.kept, getattr(variable, "left", None)
        if not kept.all():
            left = None if left is None else getattr(variable.bind(columns), "left", None)
            terms = [
                term.bind(columns, left) if isinstance(term, DegreeBounds) else term
                for term in terms
            ]
            variable, terms = (
                variable.on_subset(columns, kept),
                [t.on_subset(columns, kept) for t in terms],
            )
        masks = [support, None if data.unpaired is None else ~data.unpaired]
        supports = [Support(mask, allow_isolated=True) for mask in masks if mask is not None]
        return declare(variable, data.loss(keep_samples=left is not None), [*terms, *supports])

    # One fit at given values

    def _fit_declared(
        self,
        problem_on: Callable[[Data], Problem],
        data: Data,
        limits: Monitor,
        start: Start | None = None,
        *,
        canonical: bool = False,
    ) -> Fit:
        """Solve the problem on the data, as the fit itself weighs it and fills it in."""
        iterates = self._iterates(data)

        def solve(data: Data, previous: AnyResult | None, tol: float, settled: bool) -> Fit:
            problem = problem_on(data)
            if not (settled or problem.is_convex or (start and start.required)):
                previous = None
            monitor, solver = (
                limits.inner(tol, self.max_iter),
                Backend(self.backend, self.method),
            )
            monitor.bar = None if iterates else limits.bar
            options = {"canonical": canonical, "keep_support": settled}
            return Fit(data, problem, problem._solve(solver, monitor, previous, **options))

        result = start and start.result
        if not iterates:
            return solve(data, result, limits.tol, False)
        earlier = start.data if start and problem_on(data).is_convex else None
        monitor = replace(limits.inner(limits.tol, self.max_iter), bar=limits.bar)
        return fit_by_em(solve, data, self._settings, monitor, result, earlier)

    def _iterates(self, data: Data) -> bool:
        """Whether the rows are still to be weighed, or filled in, by the fit itself."""
        refills = data.completion is not None and self.fills_gaps
        return data.weights is None and (self.nu is not None or refills)

    @property
    def _settings(self) -> Settings:
        return Settings(self.nu, not self.assume_centered, self.standardize, self.fills_gaps)

    def _fit_plain(
        self, data: Data, values: dict[str, Any], limits: Monitor, start: Start | None = None
    ) -> Fit:
        """Fit without any relaxation."""
        return self._fit_declared(partial(self._problem, values, None), data, limits, start)

    def _fit_at(
        self, data: Data, values: dict[str, Any], limits: Monitor, start: Start | None = None
    ) -> Fit:
        """Fit with a number for each tunable parameter."""
        inputs.check_share(relax := values.get("relax", 1), "relax")
        plain = self._fit_plain(data, values, limits, start)
        return plain if relax == 1 else self._relax(plain, values, limits, plain.as_start())

    # The whole fit

    def _prepare(
        self, values: Array, columns: Nodes, weights: Array | None = None, *, partial: bool = False
    ) -> Data:
        """If `partial`, these are some of the caller's rows, and columns may be left out."""
        inputs.check_choice(self.missing, "missing", ("raise", "em", "drop", "pairwise"))
        inputs.check_choice(self.correlation, "correlation", ("pearson", "spearman", "kendall"))
        choose = partial_table if partial else full_table
        table = choose(values, columns, self.missing, self.nu is not None, weights)
        with threads_for(len(columns)):
            if self.correlation != "pearson":
                if self.nu is not None or self.missing == "em" or weights is not None:
                    raise InputError(
                        "Rank correlations take neither nu, nor weights that are not whole "
                        'numbers, nor missing="em". For gaps, use missing="pairwise".'
                    )
                return self._oriented(from_ranks(table, self.correlation))
            data = from_samples(
                table, not self.assume_centered, self.standardize, self.missing == "em"
            )
            if data.completion is not None:
                data = completed(data, self._settings, self._limits().deadline)
            return self._oriented(data)

    def _oriented(self, data: Data) -> Data:
        """The data with any columns reversed that the model needs reversed."""
        return data

    def _read(self, X: Any, sample_weight: Any = None) -> Data:
        """Prepare the caller's data, and warn at the caller's caller of what may mislead."""
        inputs.check_choice(self.covariance, "covariance", (None, "precomputed"))
        if self.covariance:
            if sample_weight is not None or self.correlation != "pearson":
                raise InputError(
                    "sample_weight and rank correlations need samples, not a covariance."
                )
            return self._oriented(from_covariance(X, self.standardize, self.n_samples))
        values, columns = read_rows(X)
        if sample_weight is None:
            data = self._prepare(values, columns)
        else:
            weights = read_weights(sample_weight, X, len(values))
            rows, kept = with_weights(values, weights)
            data, values = (
                self._prepare(rows, columns, kept),
                np.where(weights[:, None] > 0, values, np.nan),
            )
        self._warn_of_data(X, values, data)
        return data

    def _suspicions(self, values: Array, data: Data) -> Iterable[str]:
        """What may mislead this kind of model alone."""
        return ()

    def _warn_of_data(self, X: Any, values: Array, data: Data) -> None:
        robust = self.nu is not None or self.correlation != "pearson"
        for message in (
            *suspicions(X, values, data, self.missing, robust),
            *self._suspicions(values, data),
        ):
            warnings.warn(message, DataWarning, stacklevel=4)

    def _limits(self) -> Monitor:
        return Monitor.checked(self.tol, self.max_iter, self.time_limit)

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, start: Result | None = None
    ) -> Self:
        """Learn the graph. `y` is ignored, and `start` is an earlier `result_` to start from.

        A row with a whole number as its `sample_weight` counts as that many copies of itself. Other
        weights count in proportion. If the fit fails, the estimator is left unfitted.
        """
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        limits, begin = self._limits(), None if start is None else Start(start, required=True)
        fitted = self._attributes(self._read(X, sample_weight), limits, begin, self.progress)
        warn_of_grid_edges(fitted["selection_"].values())
        warn_if_early(fitted["_endings"], self.tol, category=ConvergenceWarning)
        self.__dict__.update(fitted)
        return self

    def _attributes(
        self, data: Data, limits: Monitor, start: Start | None, progress: bool | str
    ) -> dict[str, Any]:
        """Choose what is left to the data, fit, and return the fitted attributes."""
        reserve = (1 - SEARCH_SHARE) * (self.time_limit or 0.0)
        tuner = Tuner(self, data, replace(limits, deadline=limits.deadline - reserve), progress)
        with threads_for(len(data.nodes)):
            values, paths = resolve(tuner)
            if any(ending.status is Status.TIME_LIMIT for ending in tuner.endings):
                start = _chosen_fit(paths) or start  # there may be no time to repeat it
            with limits.showing(progress):
                fit = self._fit_at(data, values, limits, start)
            return self._described(fit, values, paths, [*tuner.endings, *fit.endings])

    def _described(
        self, fit: Fit, values: dict[str, Any], paths: dict[str, Path], endings: list[Ending]
    ) -> dict[str, Any]:
        """The fitted attributes."""
        result, nodes, signs = fit.result, fit.data.nodes, fit.data.table.recoding.signs
        fitted = {
            **values,
            **self._matrices(fit),
            "selection": paths,
            "problem": fit.problem,
            "result": result,
            "location": fit.data.location * (1.0 if signs is None else signs),
            "scale": fit.data.scale,
            "adjacency": result.adjacency,
            "node_labels": result.labels,
            "nu": result.nu,
            "n_iter": max(result.n_iter, 1),
            "n_features_in": len(nodes),
        }
        if all(isinstance(node, str) for node in nodes):
            fitted["feature_names_in"] = np.array(nodes, dtype=object)
        table = replace(fit.data.table, rows=None, weights=None)
        private = {"_endings": endings, "_table": table, "_location": fit.data.location}
        return {f"{name}_": value for name, value in fitted.items()} | private

    def plot(self, **options: Any) -> Any:
        """Draw the graph and return the axes. See `structgraph.plot.graph` for the options."""
        check_is_fitted(self)
        return self.result_.plot(**options)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "raise"
        return tags


def _chosen_fit(paths: dict[str, Path]) -> Start | None:
    """The fit that won the last search that has fits."""
    for path in reversed(paths.values()):
        if path.results:
            return Start(path.results[path.table.index.get_loc(path.chosen)], required=True)
    return None
