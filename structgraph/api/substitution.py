"""The same problem with other data or weights, which go by the names of their gradients."""

from collections import Counter
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from structgraph._util.errors import InputError
from structgraph.api.base import BaseProblem
from structgraph.api.joint import Joint
from structgraph.api.problem import Problem
from structgraph.derivatives.data import names_of
from structgraph.modeling.couplings import Coupling
from structgraph.modeling.losses import Gaussian, Nearest, Smoothness
from structgraph.modeling.penalties import L1
from structgraph.modeling.terms import DataLoss, Objective, Term, unweighted, weighted
from structgraph.variables.base import Variable
from structgraph.variables.latent import LatentPrecision

Key = tuple[str, int]
"""A name, and the position of a term among those that have it."""


def _holding(term: Term, name: str, value: Any) -> Term:
    """A term like another, over the same nodes in the same order."""
    if name == "alpha":
        return L1(value)
    loss: DataLoss
    if name == "S":
        loss = Gaussian(value)
    elif name == "L0":
        loss = Nearest(value).evolve(weight=term.weight, derived=term.derived)
    else:
        loss = Gaussian.from_samples(value) if isinstance(term, Gaussian) else Smoothness(value)
    if len(loss.nodes) != len(term.nodes):
        raise InputError(
            f"The problem has {len(term.nodes)} nodes, but {name} has {len(loss.nodes)}."
        )
    return loss.evolve(nodes=term.nodes)


class Substitution:
    """A problem with new values under some keys.

    Attributes
    ----------
    problem
        The new problem.
    dimensions
        The number of axes of each value that could be replaced.
    """

    def __init__(self, problem: BaseProblem[Any], values: Mapping[Key, Any]) -> None:
        self._values = values
        self._counts: Counter[str] = Counter()
        self.dimensions: dict[Key, int] = {}
        self.problem = problem
        if isinstance(problem, Problem):
            self.problem = self._one_graph(problem)
        elif isinstance(problem, Joint):
            problems = tuple(map(self._one_graph, problem.problems))
            self.problem = object.__new__(Joint)
            self.problem._tie(problems, list(map(self._tie, problem._model.ties)))

    def _next(self, name: str, dimensions: int) -> Any:
        """The new value of the next term that has a name, if it has one."""
        key = (name, self._counts[name])
        self._counts[name] += 1
        self.dimensions[key] = dimensions
        return self._values.get(key)

    def _variable(self, variable: Variable) -> Variable:
        if not isinstance(variable, LatentPrecision):
            return variable
        beta = self._next("beta", np.ndim(variable.beta))
        if beta is None:
            return variable
        changed = copy(variable)  # it keeps its identity
        vars(changed)["beta"] = LatentPrecision(beta).beta
        return changed

    def _summand(self, given: Term) -> Term:
        term, weight = unweighted(given)
        if not names_of(term):
            return given
        *derived, name = names_of(term)  # a covariance follows from any samples
        self._counts.update(derived)
        value = self._next(name, np.ndim(term.alpha) if name == "alpha" else 2)
        return given if value is None else weighted(_holding(term, name, value), weight)

    def _tie(self, tie: Term) -> Term:
        beta = self._next("beta", 0) if isinstance(tie, Coupling) else None
        return tie if beta is None else replace(tie, beta=beta)  # type: ignore[type-var]

    def _one_graph(self, problem: Problem) -> Problem:
        variable = self._variable(problem.variable)
        summands = tuple(map(self._summand, problem.objective.terms))
        return Problem(variable, Objective(summands), problem.constraints)
