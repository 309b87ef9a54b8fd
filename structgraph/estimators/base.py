"""What the six estimators share."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from structgraph import inputs
from structgraph.arrays import Array, Nodes
from structgraph.errors import InputError
from structgraph.estimators import data as prepare
from structgraph.estimators.data import Data
from structgraph.estimators.tuning import chosen_fit, resolve
from structgraph.problem import Problem
from structgraph.result import Result, warn_if_early
from structgraph.terms.base import Term
from structgraph.threads import threads_for


@dataclass(eq=False, repr=False, kw_only=True)
class GraphEstimator(BaseEstimator):
    """The base class. Rows of X are samples, and columns are nodes.

    Parameters
    ----------
    nu
        Degrees of freedom for heavy tails, ``"auto"`` to estimate them, or None for a Gaussian.
        With `nu`, rows that are all zero (forward-filled holidays) are dropped.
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
        For NaN: ``"raise"``, ``"drop"`` the rows, or use ``"pairwise"`` correlations. Wholly
        empty rows are always dropped.
    mean_degree
        A target for the mean number of neighbours. If given, it sets `alpha` or `rho`.
    criterion
        How ``"auto"`` chooses `alpha`, `rho` and `rank`: ``"ebic"`` or ``"cv"``. By default a
        precision is cross-validated if there are samples, since on a few months of returns the
        extended BIC keeps no edge. A Laplacian, which stays connected, takes the extended BIC.
    cv
        The number of contiguous folds, or a scikit-learn splitter.
    n_jobs
        Workers for the grids and folds. The result does not depend on it.
    backend, method, tol, max_iter, time_limit, progress
        As for `Problem.solve`.

    Attributes
    ----------
    result_
        The `Result`, on the standardised data.
    problem_
        The `Problem` that was solved.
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
    tunable: ClassVar[tuple[str, ...]] = ("alpha",)

    nu: float | str | None = None
    constraints: Any = ()
    covariance: str | None = None
    n_samples: int | None = None
    standardize: bool = True
    assume_centered: bool = False
    missing: str = "raise"
    mean_degree: float | None = None
    criterion: str | None = None
    cv: Any = 5
    n_jobs: int | None = None
    backend: str = "fast"
    method: str = "auto"
    tol: float = 1e-6
    max_iter: int | None = None
    time_limit: float | None = None
    progress: bool | str = "auto"

    def _problem(self, data: Data, **values: Any) -> Problem:
        """Declare the problem, with a number for each tunable parameter."""
        raise NotImplementedError

    def _grid(self, name: str, data: Data, count: int, values: dict[str, Any]) -> Array:
        """A parameter's range on this data, in the order in which warm starts work."""
        raise NotImplementedError

    def _values(self, data: Data) -> dict[str, Any]:
        """The tunable parameters, some of which may be ``"auto"``."""
        return {name: getattr(self, name) for name in self.tunable}

    def _provisional(self, name: str, data: Data) -> float:
        """What stands for a parameter while an earlier one is being chosen."""
        return 0.0

    def _expose(self, result: Result) -> None:
        """Set the attributes that belong to one kind of matrix."""

    def _log_jacobian(self) -> float:
        """What turns a density of the standardised data into one in the caller's units."""
        return 0.0

    @property
    def _extra_terms(self) -> list[Term]:
        given = self.constraints
        return [given] if isinstance(given, Term) else list(given or ())

    def _solve(self, problem: Problem, start: Any, tol: float, progress: Any = False) -> Result:
        limits = (self.max_iter, self.time_limit)
        return problem.solve_quietly(self.backend, self.method, tol, *limits, start, progress)

    def _prepare_rows(self, values: Array, nodes: Nodes) -> Data:
        return prepare.from_samples(values, nodes, not self.assume_centered, self.standardize)

    def _read(self, X: Any) -> tuple[Data, Array | None]:
        """The prepared data, and the rows that it came from."""
        inputs.check_choice(self.covariance, "covariance", (None, "precomputed"))
        if self.covariance:
            return prepare.from_covariance(X, self.standardize, self.n_samples), None
        values, nodes = prepare.read_rows(X)
        prepare.warn_if_covariance(values)
        rows = prepare.usable_rows(values, nodes, self.missing, self.nu is not None)
        return self._prepare_rows(rows, nodes), rows

    def fit(self, X: Any, y: Any = None, *, start: Result | None = None) -> Self:
        """Learn the graph. `y` is ignored, and `start` is an earlier `result_` to start from."""
        self._fit(X, start, self.progress)
        warn_if_early(self._endings, self.tol)
        return self

    def _fit(self, X: Any, start: Result | None, progress: Any) -> None:
        data, rows = self._read(X)
        self.location_, self.scale_ = data.location, data.scale
        with threads_for(len(data.nodes)):
            values, self.selection_, endings = resolve(self, data, rows, progress)
            self.problem_ = self._problem(data, **values)
            start = chosen_fit(self.selection_) if start is None else start
            self.result_ = result = self._solve(self.problem_, start, self.tol, progress)
            self._expose(result)
        self._endings = [*endings, result._ending]
        self.__dict__.update({f"{name}_": value for name, value in values.items()})
        self.adjacency_, self.node_labels_ = result.adjacency, result.labels
        self.nu_, self.n_iter_ = result.nu, max(result.n_iter, 1)
        self.n_features_in_ = len(data.nodes)
        self.__dict__.pop("feature_names_in_", None)
        if all(isinstance(node, str) for node in data.nodes):
            self.feature_names_in_ = np.array(data.nodes, dtype=object)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-likelihood of held-out samples, or of a covariance if precomputed.

        A Laplacian's is that of the standardised data on its range. It always rises with the
        number of components, so it cannot choose that number.
        """
        check_is_fitted(self)
        nodes, units = self.result_.nodes, self.scale_
        if self.covariance:
            S = inputs.aligned_matrix(X, nodes, "X") / np.outer(units, units)
            return prepare.log_likelihood(self.result_, None, S) + self._log_jacobian()
        values, names = prepare.read_rows(X, 1) if np.shape(X)[1:] != (1,) else (np.asarray(X), ())
        if values.shape[1] != len(nodes):
            raise InputError(
                f"X has {values.shape[1]} features, but {type(self).__name__} "
                f"is expecting {len(nodes)} features as input."
            )
        if hasattr(X, "columns") and nodes != tuple(range(len(nodes))):
            values = values[:, inputs.positions(names, nodes, "X")]
        missing = "raise" if self.missing == "raise" else "drop"
        rows = prepare.usable_rows(values, nodes, missing, self.nu is not None)
        if not len(rows):
            raise InputError("X has no whole row to score.")
        Z = (rows - self.location_) / units
        return prepare.log_likelihood(self.result_, Z) + self._log_jacobian()

    def plot(self, **options: Any) -> Any:
        """Draw the graph and return the axes. See `structgraph.plot.graph` for the options."""
        check_is_fitted(self)
        return self.result_.plot(**options)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "raise"
        return tags
