"""What the estimators of one graph share."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from structgraph._util import inputs
from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor
from structgraph._util.errors import DataWarning, InputError
from structgraph._util.threads import threads_for
from structgraph.api.problem import Problem
from structgraph.api.result import Result, warn_if_early
from structgraph.estimators.driver import Controls, Outcome, TunedEstimator
from structgraph.estimators.scoring import Scoring
from structgraph.estimators.warning import ConvergenceWarning, warn_caller, warn_of_grid_edges
from structgraph.fitting.declaring import Constraints, Mask
from structgraph.fitting.em import completed
from structgraph.fitting.expectations import Settings, raised_nu
from structgraph.fitting.fits import Fit, Start
from structgraph.fitting.fitter import Fitter
from structgraph.preparing.data import Data
from structgraph.preparing.folds import Splitter, split_rows
from structgraph.preparing.moments import from_covariance
from structgraph.preparing.reading import TableLike, categories_of, read_rows, read_weights
from structgraph.preparing.recipe import Recipe
from structgraph.preparing.suspicions import suspicions
from structgraph.preparing.table import Table
from structgraph.tuning.learner import Fold, Values, search_tolerance
from structgraph.tuning.parameters import Parameter
from structgraph.tuning.search import Selection, search
from structgraph.tuning.tuner import SearchSettings

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(eq=False, repr=False, kw_only=True)
class GraphEstimator(Scoring, TunedEstimator):
    """The base class. Rows of X are samples, and columns are nodes.

    Parameters
    ----------
    nu
        Degrees of freedom for heavy tails, ``"auto"`` to estimate them, or None for a Gaussian.
        With `nu`, the mean and the scale are weighted too. Rows of zeros among returns
        (forward-filled holidays) are dropped, while in counts and answers they are data.
    constraints
        Further constraints or penalties: terms, or a function of the graph that returns terms or
        CVXPY's, such as ``lambda G: [G.weights >= -0.1]``. G has the nodes of each fit, and is the
        matrix of the *standardised* data.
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
        ``"pearson"``; ``"spearman"`` or ``"kendall"`` for skewed measurements; or ``"polychoric"``
        for yes/no and ordered answers. With the last three the model is a Gaussian copula: one of
        the normal values behind the columns, whose variance is 1.
    mean_degree
        A target for the mean number of neighbours. If given, it sets `alpha` or `rho`.
    criterion
        How ``"auto"`` chooses `alpha`, and GFA's `rho` and `rank`: ``"ebic"`` or ``"cv"``. By
        default a precision is cross-validated if there are samples, and a Laplacian takes the
        extended BIC.
    ebic_gamma
        The extended BIC's gamma. 0 gives the plain BIC, and higher values give sparser graphs.
    cv
        The number of folds, a scikit-learn splitter, or a list of splits of the rows of X. By
        default there are five, of which a large table needs only some. A number cuts a series
        into runs, and deals other rows out by lot, in a way that their order cannot change.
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

    sparsity_parameter: ClassVar[str] = "alpha"  # the one that a path varies
    usual_criterion: ClassVar[str] = "ebic"

    nu: float | str | None = None
    constraints: Constraints = ()
    covariance: str | None = None
    n_samples: int | None = None
    standardize: bool = True
    assume_centered: bool = False
    missing: str = "raise"
    correlation: str = "pearson"
    mean_degree: float | None = None
    criterion: str | None = None
    ebic_gamma: float = 0.5
    cv: Splitter = None
    n_jobs: int | None = None
    backend: str = "fast"
    method: str = "auto"
    tol: float = 1e-6
    max_iter: int | None = None
    time_limit: float | None = None
    progress: bool | str = "auto"

    # What each model must declare

    def _parameters(self, data: Data) -> list[Parameter]:
        """The parameters that can be left to the data, in the order in which they are chosen."""
        raise NotImplementedError

    def _problem(self, values: Values, support: Mask | None, data: Data) -> Problem:
        """The problem at a value of each parameter, within any support."""
        raise NotImplementedError

    # What a model may change

    def _fills_gaps(self) -> bool:
        """Whether its own model is that of the E-step."""
        return False

    def _is_convex(self, data: Data) -> bool:
        """Whether the problem is known to be convex at every value of its parameters."""
        return False

    def _adapted(self, data: Data, table: Table, deadline: float) -> Data:
        """The data of a table, with any change that this kind of model needs."""
        return data

    def _as_fold(self, fold: Data, whole: Data) -> Data:
        """The data of a fold, as this kind of model is fitted on it."""
        return fold

    def _suspicions(self, values: Array, data: Data) -> Iterable[str]:
        """What may mislead this kind of model alone."""
        return ()

    def _with_findings(self, values: Values, data: Data, limits: Monitor) -> Values:
        """The values, with whatever the model finds in the data once, for all its problems."""
        return values

    def _fit_plain(
        self, data: Data, values: Values, limits: Monitor, start: Start | None = None
    ) -> Fit:
        """Fit without any relaxation."""
        return self._fitter.fit(partial(self._problem, values, None), data, limits, start)

    def _relaxation(self, values: Values) -> float:
        """The relaxation that these values ask for. 1 is the plain fit."""
        return 1.0

    def _weakened(self, values: Values, relax: float, plain: Fit) -> Values:
        """The values of a relaxed fit, on the edges of a plain one."""
        return values

    def _model_attributes(self, fit: Fit) -> dict[str, object]:
        """The fitted attributes that belong to one kind of model."""
        return {}

    def _fixed_at(self, values: Values) -> Self:
        """A copy that takes these values as given, and does not search for them."""
        fixed: Self = copy(self).set_params(mean_degree=None, **values)
        return fixed

    # The settings, as each step takes them

    @property
    def _recipe(self) -> Recipe:
        return Recipe(
            missing=self.missing,
            correlation=self.correlation,
            centre=not self.assume_centered,
            standardize=self.standardize,
            has_heavy_tails=self.nu is not None,
        )

    @property
    def _fitter(self) -> Fitter:
        settings = Settings(self.nu, not self.assume_centered, self.standardize, self._fills_gaps())
        return Fitter(self.backend, self.method, self.max_iter, settings)

    def _controls(self) -> Controls:
        return Controls(self.tol, self.max_iter, self.time_limit, self.progress)

    def _search_settings(self, data: Data, progress: bool | str) -> SearchSettings:
        usual = "ebic" if data.table.rows is None else self.usual_criterion
        return SearchSettings(self.criterion or usual, self.ebic_gamma, self.n_jobs, progress)

    # From the caller's table to data

    def _prepare(self, table: Table, deadline: float) -> Data:
        """Centre and scale a table, fill its gaps and adapt it to the model."""
        with threads_for(len(table.columns)):
            data = self._recipe.data(table)
            if data.completion is not None:
                data = completed(data, self._fitter.settings, deadline)
            return self._adapted(data, table, deadline)

    def _data_warnings(self, X: TableLike, values: Array, data: Data) -> list[str]:
        """What may mislead a fit on the caller's table X, which holds `values`."""
        general = suspicions(X, values, data, self.missing, self._recipe.is_robust)
        return [*general, *raised_nu(self.nu, data), *self._suspicions(values, data)]

    def _read(self, X: TableLike, deadline: float, sample_weight: ArrayLike | None = None) -> Data:
        """Prepare the caller's data, and warn of what may mislead."""
        inputs.check_choice(self.covariance, "covariance", (None, "precomputed"))
        if self.covariance:
            if sample_weight is not None or self.correlation != "pearson":
                raise InputError(
                    "sample_weight and rank correlations need samples, not a covariance."
                )
            data = from_covariance(X, self.standardize, self.n_samples)
            return self._adapted(data, data.table, deadline)
        values, columns = read_rows(X)
        if sample_weight is None:
            table = self._recipe.table(values, columns)
        else:
            weights = read_weights(sample_weight, X, len(values))
            values[weights == 0] = np.nan  # such rows are dropped, and draw no warning
            table = self._recipe.table(values, columns, weights)
        data = self._prepare(table, deadline)
        for message in self._data_warnings(X, values, data):
            warn_caller(message, DataWarning)
        return data

    # The whole fit

    def fit(
        self,
        X: TableLike,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        *,
        start: Result | None = None,
    ) -> Self:
        """Learn the graph. `y` is ignored, and `start` is an earlier `result_` to start from.

        Rows count in proportion to their `sample_weight`, of which only the ratios matter. If the
        fit fails, the estimator is left unfitted.
        """
        outcome = self._tune_and_fit(
            lambda deadline: GraphLearner(self, self._read(X, deadline, sample_weight)),
            start=None if start is None else Start(start, required=True),
        )
        warn_of_grid_edges(outcome.paths.values())
        warn_if_early(outcome.endings, self.tol, category=ConvergenceWarning)
        self._keep(outcome)
        self._table = replace(self._table, categories=categories_of(X))
        return self

    def _keep(self, outcome: Outcome[Fit]) -> Self:
        """Set the fitted attributes."""
        fit = outcome.fit
        data = fit.data
        signs = data.table.recoding.signs
        attributes = {
            **outcome.values,
            **self._model_attributes(fit),
            "selection": outcome.paths,
            "problem": fit.problem,
            "result": fit.result,
            "location": data.location * (1.0 if signs is None else signs),
            "scale": data.scale,
            "adjacency": fit.result.adjacency,
            "node_labels": fit.result.labels,
            "nu": fit.result.nu,
            "n_iter": max(fit.result.n_iter, 1),  # as scikit-learn requires
            "n_features_in": len(data.nodes),
        }
        if all(isinstance(node, str) for node in data.nodes):
            attributes["feature_names_in"] = np.array(data.nodes, dtype=object)
        for name, value in attributes.items():
            setattr(self, f"{name}_", value)
        self._table = replace(data.table, rows=None, weights=None, used=None)
        self._location = data.location
        return self

    def plot(self, **options: Any) -> "Axes":
        """Draw the graph and return the axes. See `structgraph.plot.graph` for the options."""
        check_is_fitted(self)
        return self.result_.plot(**options)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "raise"
        return tags


@dataclass(frozen=True, eq=False)
class GraphLearner:
    """An estimator of one graph with its data, as a search sees it. See `Learner`."""

    estimator: GraphEstimator
    data: Data

    @property
    def groups(self) -> Sequence[Data]:
        return (self.data,)

    @property
    def search_tol(self) -> float:
        return search_tolerance(self.estimator._is_convex(self.data), self.data)

    def choose(self, limits: Monitor, progress: bool | str) -> Selection:
        settings = self.estimator._search_settings(self.data, progress)
        return search(self, self.estimator._parameters(self.data), settings, limits)

    def fit(self, values: Values, limits: Monitor, start: Start | None = None) -> Fit:
        relax = self.estimator._relaxation(values)
        _, fit = self.relaxed_fits(values, [relax], limits, start)
        return fit

    def relaxed_fits(
        self, values: Values, relaxations: Sequence[float], limits: Monitor, start: Start | None
    ) -> Iterator[Fit]:
        values = self.estimator._with_findings(values, self.data, limits)
        plain = self.estimator._fit_plain(self.data, values, limits, start)
        yield plain
        has_nothing_to_relax = plain.n_edges == 0 and plain.hidden_rank is None
        fit = plain
        for relax in relaxations:
            if relax == 1 or has_nothing_to_relax:
                fit = plain
            else:
                fit = self._relaxed(plain, values, relax, limits, fit.as_start())
            yield fit

    def _relaxed(
        self, plain: Fit, values: Values, relax: float, limits: Monitor, start: Start
    ) -> Fit:
        """Refit on the plain fit's edges, and on the rows as it weighed them.

        What it filled in would carry its shrinkage over, so the gaps are as they were before it.
        """
        data = plain.data
        if self.estimator._fitter.settings.fills_in(data):
            data = replace(self.data, weights=data.weights)
        weaker = self.estimator._weakened(values, relax, plain)
        problem_on = partial(self.estimator._problem, weaker, plain.result.adjacency)
        fit = self.estimator._fitter.fit(problem_on, data, limits, start)
        return replace(fit, result=replace(fit.result, nu=plain.result.nu), earlier=plain.endings)

    def folds(self, values: Values, limits: Monitor) -> Iterator[Fold]:
        estimator = self.estimator
        for (split,) in split_rows([self.data.table], estimator.cv, estimator._recipe):
            data = estimator._prepare(split.train, limits.deadline)
            data = estimator._as_fold(data, self.data)
            yield Fold(GraphLearner(estimator, data), [split.held_out])
