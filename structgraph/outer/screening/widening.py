"""Solve on the pairs that may be edges, add those that break optimality, and solve again.

A screen knows one kind of model. It guesses the edges, and prices the pairs that were left out.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeGuard

from structgraph._util.arrays import Nodes
from structgraph._util.driver import Status
from structgraph._util.errors import InfeasibleError
from structgraph.linalg import storage
from structgraph.modeling.model import BaseModel, Model
from structgraph.modeling.solution import Solution
from structgraph.modeling.spaces import Space
from structgraph.modeling.terms import Term
from structgraph.outer.screening import lasso, smooth
from structgraph.outer.screening.screen import Widening
from structgraph.outer.structure import Fit
from structgraph.variables.base import Variable
from structgraph.variables.laplacian import Laplacian
from structgraph.variables.precision import Precision


def screened_space(variable: Variable, nodes: Nodes, terms: tuple[Term, ...]) -> Space | None:
    """The matrices on the likely edges, if the problem is large and a screen knows its terms."""
    if not storage.is_large(len(nodes)):
        return None
    if type(variable) is Precision:
        return lasso.first_space(nodes, terms)
    return smooth.first_space(nodes, terms) if type(variable) is Laplacian else None


def is_screened_by_prices(model: BaseModel) -> TypeGuard[Model]:
    """Whether it is a smooth graph that leaves out some pairs, which its duals must price."""
    if not (isinstance(model, Model) and model.is_screened):
        return False
    return not (model.has_log_det or model.space.edges.is_complete)


def on_every_pair(model: Model, start: Solution | None) -> tuple[Model, Solution | None]:
    """A screened model and any start, with no pair left out."""
    edges = smooth.every_pair(len(model.space.nodes), 'Only backend="fast" takes one this large.')
    return (model.on_edges(edges), None) if start is None else moved(model, start, Widening(edges))


def moved(model: Model, solution: Solution, widening: Widening) -> Fit:
    """The same point on other edges. If they are the model's own, so is the model."""
    solution = replace(solution, cleared=widening.cleared)
    if widening.edges is model.space.edges:
        return Fit(model, solution)
    wider = model.on_edges(widening.edges)
    x = wider.space.transfer(model.space, solution.x)
    return Fit(wider, replace(solution, x=x, memory=None))


def widened(model: Model, solution: Solution) -> Fit:
    """The same point, in a space with the pairs that should not be zero there."""
    if model.space.edges.is_complete:
        return Fit(model, solution)
    screen = lasso if model.has_log_det else smooth
    return moved(model, solution, screen.widening(model, solution))


def solve_screened(
    solve: Callable[[Model, Solution | None], Fit], model: Model, start: Solution | None
) -> Fit:
    """Solve and widen in turn, until no pair is missing."""
    fits_densely = storage.fits_densely(len(model.space.nodes))
    while True:
        # Users' constraints on the degrees may be met only with edges that no price has shown yet.
        may_lack_edges = model.has_user_terms and not model.space.edges.is_complete
        try:
            fit = solve(model, start)
        except InfeasibleError:
            if not may_lack_edges:
                raise
            model = model.on_edges(smooth.feasible_edges(model))
            start = None
            continue
        solution = replace(fit.solution, cleared=None if start is None else start.cleared)
        if solution.status.solved:
            wider = widened(fit.model, solution)
            if wider.model is fit.model:
                return wider
            model = model.on_edges(wider.model.space.edges)
            start = wider.solution
        elif solution.status is Status.STALLED and may_lack_edges and fits_densely:
            model = model.on_edges(smooth.feasible_edges(model))
            start = None
        else:
            return fit
