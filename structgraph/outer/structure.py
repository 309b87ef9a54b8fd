"""The top loop: choose a support for the discrete constraints, then solve on it."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Status
from structgraph.modeling.discrete import Components, MaxNeighbors, Tree, TwoSides
from structgraph.modeling.majorize import majorize
from structgraph.modeling.model import Model
from structgraph.modeling.solution import Solution
from structgraph.modeling.terms import Auxiliaries, DataLoss, losses_in
from structgraph.outer.majorize import reweight
from structgraph.outer.subproblem import Subproblem
from structgraph.outer.support.components import choose_components
from structgraph.outer.support.null_space import zero_sum_groups
from structgraph.outer.support.search import ROUGH, Choice, Search, take
from structgraph.outer.support.sides import choose_sides
from structgraph.outer.support.sparsity import choose_neighbours, choose_pairs, choose_tree

MAX_PASSES = 20


class Fit(NamedTuple):
    """A solution, and the model on the support that was chosen for it."""

    model: Model
    solution: Solution


def _groups(model: Model) -> Array | None:
    """The groups within which a likelihood's samples sum to zero, if there are several."""
    loss = model.loss
    if not (isinstance(loss, DataLoss) and loss.is_likelihood):
        return None
    return zero_sum_groups(loss.X, loss.S if loss.X is None else None)


def _choose(model: Model, step: Subproblem, start: Solution | None, search: Search) -> Choice:
    """Let each discrete constraint narrow the edges in turn."""
    kinds = {type(term) for term in model.discrete}
    cap = min((t.m for t in model.discrete if isinstance(t, MaxNeighbors)), default=np.inf)
    k = max((t.k for t in model.discrete if isinstance(t, Components)), default=1)
    stages: list[type] = [kind for kind in (Components, TwoSides, MaxNeighbors) if kind in kinds]
    if Tree in kinds:  # a tree is connected and bipartite as it is
        stages = [Tree]
    elif Components in kinds and cap == 1:  # pairs are bipartite too
        return choose_pairs(step, k, start, search)
    space = step.space
    index = np.arange(space.size)
    for stage in stages:
        if stage is Tree:
            allowed, start = choose_tree(step, cap, search)
        elif stage is MaxNeighbors:
            allowed, start = choose_neighbours(step, int(cap), start, search)
        elif stage is Components:
            allowed, start = choose_components(step, k, start, search, _groups(model))
        else:
            allowed, start = choose_sides(step, start, search)
        step, kept = step.restrict(allowed)
        index = index[kept]
        start = take(start, kept)
    allowed = space.weights(space.embed(index, np.ones(len(index)))) > 0
    return Choice(allowed, start)


def _first_step(model: Model, search: Search) -> tuple[Subproblem, Solution | None]:
    """Weigh the samples before choosing, so that outliers do not steer the choice."""
    if all(loss.is_convex for loss in model.losses):
        return Subproblem.majorizing(model, None), None
    waiting = [t for t in model.terms if not (t.is_convex or losses_in([t]))]
    without = Model(model.space, tuple(t for t in model.terms if t.is_convex or losses_in([t])))
    rough = reweight(without, search.solve_step, None, search.monitor.inner(ROUGH, max_iter=1))
    weighted = replace(model, terms=(*majorize(without, rough.x).terms, *waiting))
    return Subproblem.majorizing(weighted, None), rough


def _objective_on(model: Model, allowed: Array, x: Array, auxiliaries: Auxiliaries) -> float:
    return model.restrict(allowed)[0].objective(x, auxiliaries)


def solve_model(model: Model, start: Solution | None, search: Search) -> Fit:
    """Solve any model. Where surrogates move, the support is chosen again until it stays."""
    monitor = search.monitor
    if not model.discrete:
        return Fit(model, reweight(model, search.solve_step, start, monitor, search.bcd))

    is_provisional = start is not None and bool(model.majorized)
    if start is None:
        step, start = _first_step(model, search)
    else:
        step = Subproblem.majorizing(model, start.x)
    if model.majorized and all(term.has_value for term in model.majorized):
        search = replace(search, objective=partial(_objective_on, model))
    best: Fit | None = None
    value = np.inf
    chosen: Array | None = None
    for _ in range(MAX_PASSES):
        allowed, start = _choose(model, step, start, replace(search, provisional=is_provisional))
        is_provisional = False
        limit = monitor.limit()
        if chosen is not None and np.array_equal(allowed, chosen):
            break
        part, index = model.restrict(allowed)
        inner = monitor.inner(monitor.tol, monitor.max_iter)
        found = reweight(part, search.solve_step, start, inner, search.bcd)
        found_value = part.objective(found.x, found.auxiliaries)
        if best is not None and not found_value < value:
            break
        best = Fit(part, found)
        value = found_value
        chosen = allowed
        if limit:
            break
        monitor.record(value, found.residual)
        if not model.majorized:
            break
        start = replace(found, x=model.space.embed(index, found.x), memory=None)
        step = Subproblem.majorizing(model, start.x)
    else:
        limit = Status.MAX_ITER
    assert best is not None
    return Fit(best.model, replace(best.solution, status=limit)) if limit else best
