"""Learn the two sides of a bipartite graph."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.errors import SearchError
from structgraph._util.floats import TINY
from structgraph.canonical.feasibility import is_feasible
from structgraph.linalg.dense import leading_eigenpairs
from structgraph.linalg.edges import Edges
from structgraph.modeling.discrete import two_colouring
from structgraph.modeling.solution import Solution
from structgraph.outer.subproblem import Subproblem
from structgraph.outer.support.attachment import flip_gains
from structgraph.outer.support.forest import Forest
from structgraph.outer.support.search import (
    CLEAR_GAIN,
    CLOSE,
    ROUGH,
    Choice,
    Search,
    preference,
    take,
)

FLIP_TRIES = 12  # flips that may fail in a row before the search ends


class _Trial(NamedTuple):
    """Two sides, the objective under them, and the solution on all the edges."""

    sides: Array
    value: float
    solution: Solution


def _spectral_sides(edges: Edges, x: Array) -> Array:
    """The signs of the normalised adjacency's lowest eigenvector, exact for a bipartite graph."""
    sides = np.zeros(edges.n_nodes, dtype=bool)
    components = edges.select(x > 0).components
    for component in np.flatnonzero(np.bincount(components) > 1):
        inner, index = edges.within(components == component)
        scale = inner.degrees(x[index]) ** -0.5
        W = inner.symmetric(x[index]) * np.outer(scale, scale)
        sides[components == component] = leading_eigenpairs(-W, 1)[1][:, 0] > 0
    return sides


def _solve_sides(
    step: Subproblem, sides: Array, start: Solution, search: Search, tol: float = CLOSE
) -> _Trial:
    edges = step.space.edges
    part, index = step.restrict(~edges.joins(sides))
    split = step.form.log_det and part.space.edges.n_components > edges.n_components
    if split or not len(index) or not is_feasible(part.form):
        return _Trial(sides, np.inf, start)
    found = search.solve(part, take(start, index), tol)
    embedded = replace(found, x=step.space.embed(index, found.x), memory=None)
    return _Trial(sides, part.form.value(found.x, found.auxiliaries), embedded)


def _promise(step: Subproblem, best: _Trial, relaxed: Array) -> Array:
    """A number for each node that is the higher, the likelier it is to be misplaced."""
    if step.form.log_det and not step.form.has_user_terms:
        gains = flip_gains(step, best.sides, best.solution.x)
        if gains is not None:
            return gains
    edges = step.space.edges  # otherwise, how far the node is drawn to its own side
    on_own_side = edges.degrees(relaxed * edges.joins(best.sides))
    return np.asarray(on_own_side / (edges.degrees(relaxed) + TINY))


def _flip_nodes(step: Subproblem, best: _Trial, relaxed: Array, search: Search) -> _Trial:
    """Move single nodes to the other side. `relaxed` holds the weights of the unrestricted fit."""
    edges = step.space.edges
    least_size = edges.n_nodes if step.form.log_det else 0  # a likelihood may be near 0 by chance
    promise = _promise(step, best, relaxed)
    tried = np.zeros(edges.n_nodes, dtype=bool)
    failures = 0
    while failures < FLIP_TRIES and not (search.exhausted or tried.all()):
        node = np.where(tried, -np.inf, promise).argmax()
        flipped = best.sides ^ (np.arange(edges.n_nodes) == node)
        at_node = (edges.head == node) | (edges.tail == node)
        start = Solution(np.where(at_node, relaxed, best.solution.x))
        # The residual is that of a few edges near the node, so a rough one leaves little error.
        trial = _solve_sides(step, flipped, start, search, ROUGH)
        if trial.value < best.value - CLEAR_GAIN * max(abs(best.value), least_size):
            best = trial
            search.monitor.record(np.nan, best.solution.residual)
            promise = _promise(step, best, relaxed)
            failures = 0
            tried[edges.degrees(relaxed * at_node) > 0] = False  # its neighbours may now gain
        else:
            failures += 1
        tried[node] = True
    return best


def choose_sides(step: Subproblem, start: Solution | None, search: Search) -> Choice:
    """Start from the unrestricted fit, then flip nodes while that lowers the objective."""
    edges = step.space.edges
    relaxed = search.solve(step, start, CLOSE)
    tree = Forest(edges, preference(step, relaxed))
    tree.join(edges.n_components)
    # A spanning tree's two colours always keep the graph connected.
    firsts = [_spectral_sides(edges, relaxed.x), two_colouring(edges.select(tree.chosen))]
    trials = [_solve_sides(step, sides, relaxed, search) for sides in firsts]
    if start is not None:
        trials.append(_solve_sides(step, two_colouring(edges.select(start.x > 0)), start, search))
    best = min(trials, key=lambda trial: trial.value)
    if not np.isfinite(best.value):
        raise SearchError("Found no two sides that meet the other constraints.")
    if not search.bcd:
        best = _flip_nodes(step, best, relaxed.x, search)
    return Choice(~edges.joins(best.sides), best.solution)
