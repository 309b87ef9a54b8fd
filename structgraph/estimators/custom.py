"""An estimator of any problem that the caller can build from the data's loss."""

import inspect
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from structgraph._util.arrays import Array
from structgraph._util.errors import InputError
from structgraph._util.inputs import listing
from structgraph.api.problem import Problem
from structgraph.estimators.driver import Outcome
from structgraph.estimators.precision import PrecisionEstimator
from structgraph.fitting import core
from structgraph.fitting.declaring import Mask, extra_terms, supports
from structgraph.fitting.fits import Fit
from structgraph.preparing.data import Data
from structgraph.preparing.table import Table
from structgraph.tuning.learner import Values
from structgraph.tuning.listed import Listed
from structgraph.tuning.parameters import Parameter, is_auto


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _is_list(value: object) -> bool:
    is_vector = isinstance(value, np.ndarray) and value.ndim == 1
    return is_vector or isinstance(value, list | tuple | range)


def _parameter(name: str, value: Any, data: Data) -> Parameter:
    """A number is a list of one, so that a path can vary it too."""
    if is_auto(value):
        raise InputError(f'A CustomGraph knows no range for {name}: list its values, not "auto".')
    if not (_is_list(value) or _is_number(value)):
        return Parameter(name=name, value=value)
    options = list(value) if _is_list(value) else [value]
    if not options or not all(map(_is_number, options)) or np.isnan(options).any():
        raise InputError(
            f"{name} must be a number, or a list of numbers to search, not {value!r}. To search "
            "anything else use GridSearchCV, and to fix it use functools.partial on build."
        )
    return Listed(name=name, value=value, data=data, options=np.unique(options)[::-1])


@dataclass(eq=False, repr=False)
class CustomGraph(PrecisionEstimator):
    """Any `Problem` as an estimator, with its parameters chosen from the data.

    Parameters
    ----------
    build
        ``build(loss, **params)`` returns a `Problem` on ``loss.nodes``, in any variable. `loss` is
        the `Gaussian` loss of one fit's *standardised* data, whose covariance is ``loss.S``. Its
        samples are ``loss.X``, which is None with gaps or a precomputed covariance.
    params
        By name, a list of numbers to search, or a value that is fixed. Several lists are searched
        in turn, until none of the choices changes. By default they are cross-validated.

    Attributes
    ----------
    params_
        The value of each parameter.
    precision_, covariance_, scatter_
        In the caller's units, if the matrix is positive definite.

    See `GraphEstimator` for the other parameters and the attributes. `mean_degree` does not apply.

    Examples
    --------
    >>> import structgraph as sg
    >>> def build(loss, lam):
    ...     return sg.Problem(sg.Precision(), loss + sg.L1(lam))
    >>> X = sg.datasets.factor_graph(12, 3).sample(100)
    >>> sg.CustomGraph(build, {"lam": [1, 0.05, 0.001]}).fit(X).params_
    {'lam': 0.05}
    """

    build: Callable[..., Problem]
    params: Mapping[str, Any] | None = None

    @property
    def _given(self) -> Values:
        """The `params`, once it is checked that `build` takes them."""
        params = {} if self.params is None else self.params
        if not isinstance(params, Mapping):
            raise InputError(f'params is a dict such as {{"lam": [1, 0.1]}}, not {params!r}.')
        if not callable(self.build):
            raise InputError(
                "build is a function, build(loss, **params), that returns a Problem for each "
                f"fit's data, not {self.build!r}."
            )
        try:
            inspect.signature(self.build).bind("loss", **params)
        except TypeError as error:
            raise InputError(
                f"Cannot call build(loss, **params) with the params {list(params)}: {error}."
            ) from None
        return dict(params)

    @property
    def sparsity_parameter(self) -> str:  # type: ignore[override]
        """The parameter that a path varies: the first list, or else the first number."""
        lists = [name for name, value in self._given.items() if _is_list(value)]
        numbers = [name for name, value in self._given.items() if _is_number(value)]
        if not (lists or numbers):
            raise InputError("A path needs a list or a number among the params, to vary.")
        return (lists or numbers)[0]

    def _parameters(self, data: Data) -> list[Parameter]:
        if self.mean_degree is not None:
            raise InputError(
                "A CustomGraph cannot aim at a mean_degree, since it does not know what makes its "
                "graph sparse. Choose a value from the mean_degree column of sg.path's table."
            )
        return [_parameter(name, value, data) for name, value in self._given.items()]

    def _problem(self, values: Values, support: Mask | None, data: Data) -> Problem:
        problem = self.build(data.loss(keep_samples=True), **values)
        if not isinstance(problem, Problem):
            raise InputError(
                f"build must return an unsolved sg.Problem, not {problem!r}. Write a CVXPY "
                "program's terms in the matrix of sg.Precision(nodes=loss.nodes)."
            )
        if problem.nodes != data.nodes:
            raise InputError(
                f"build returned a problem on the nodes {listing(problem.nodes)}, but this fit has "
                f"{listing(data.nodes)}, in that order. Give the variable nodes=loss.nodes."
            )
        graph = replace(problem.variable, nodes=data.nodes)
        extra = extra_terms(self.constraints, graph, data)
        return core.extended(problem, [*extra, *supports(data, support)])

    def _adapted(self, data: Data, table: Table, deadline: float) -> Data:
        """The variable may be a Laplacian, which has no use for a level that the rows have lost."""
        return data

    def _fixed_at(self, values: Values) -> Self:
        fixed = copy(self)
        fixed.params = self._given | values
        return fixed

    def _keep(self, outcome: Outcome[Fit]) -> Self:
        """The values share one attribute, since their names could be those of others."""
        return super()._keep(replace(outcome, values={"params": dict(outcome.values)}))

    def _check_has_inverse(self) -> None:
        check_is_fitted(self)
        matrix = core.FittedMatrix(self.result_)
        if matrix.nullity or not matrix.is_definite:
            cause = "a Laplacian" if matrix.nullity else "not positive definite"
            raise AttributeError(
                f"The fitted matrix is {cause}, so it is the inverse of no covariance. Read "
                "result_.matrix, or build the problem on a Precision or a GeneralizedLaplacian."
            )

    @cached_property
    def precision_(self) -> Array | sparse.csr_array:
        """The inverse of `covariance_`."""
        self._check_has_inverse()
        return super().precision_

    @cached_property
    def scatter_(self) -> Array:
        """The shape matrix of the fitted law."""
        self._check_has_inverse()
        return super().scatter_
