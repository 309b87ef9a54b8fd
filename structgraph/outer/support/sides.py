"""Learn the two sides of a bipartite graph."""

from dataclasses import replace

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.errors import SearchError
from structgraph.canonical.feasibility import is_feasible
from structgraph.linalg.dense import leading_eigenpairs
from structgraph.linalg.edges import Edges
from structgraph.modeling.discrete import two_colouring
from structgraph.modeling.solution import Solution
from structgraph.outer.subproblem import Subproblem
from structgraph.outer.support.forest import Forest
from structgraph.outer.support.search import CLOSE, Choice, Search, preference, take

FLIP_TRIES = 12  # flips that may fail in a row before the search ends


def _spectral_sides(edges: Edges, x: Array) -> Array:
    """The signs of the normalised adjacency's lowest eigenvector, exact for a bipartite graph."""
    sides, components = np.zeros(edges.n_nodes, dtype=bool), edges.select(x > 0).components
    for component in np.flatnonzero(np.bincount(components) > 1):
        inner, index = edges.within(components == component)
        scale = inner.degrees(x[index]) ** -0.5
        W = inner.symmetric(x[index]) * np.outer(scale, scale)
        sides[components == component] = leading_eigenpairs(-W, 1)[1][:, 0] > 0
    return sides


def _solve_sides(
    step: Subproblem, sides: Array, start: Solution, search: Search
) -> tuple[float, Array, Solution]:
    edges = step.space.edges
    part, index = step.restrict(~edges.joins(sides))
    split = step.form.log_det and part.space.edges.n_components > edges.n_components
    if split or not len(index) or not is_feasible(part.form):
        return np.inf, sides, start
    found = search.solve(part, take(start, index), CLOSE)
    return (
        part.form.value(found.x),
        sides,
        replace(found, x=step.space.embed(index, found.x), memory=None),
    )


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
    value, sides, best = min(trials, key=lambda trial: trial[0])
    if not np.isfinite(value):
        raise SearchError("Found no two sides that meet the other constraints.")
    degrees = edges.degrees(relaxed.x) + 1e-300
    tried = np.zeros(edges.n_nodes, dtype=bool)
    failures = 0
    while failures < FLIP_TRIES and not (search.bcd or search.exhausted or tried.all()):
        # The nodes most drawn to their own side are the likeliest to be misplaced.
        drawn = edges.degrees(relaxed.x * edges.joins(sides)) / degrees
        node = np.where(tried, -1.0, drawn).argmax()
        tried[node] = True
        flipped = sides ^ (np.arange(edges.n_nodes) == node)
        at_node = (edges.head == node) | (edges.tail == node)
        trial = _solve_sides(step, flipped, Solution(np.where(at_node, relaxed.x, best.x)), search)
        failures += 1
        if trial[0] < value - 1e-6 * max(abs(value), edges.n_nodes * bool(step.form.log_det)):
            value, sides, best = trial
            search.monitor.record(np.nan, best.residual)
            failures = 0
            neighbours = edges.degrees(relaxed.x * at_node) > 0
            tried &= ~neighbours | (np.arange(edges.n_nodes) == node)
    return Choice(~edges.joins(sides), best)
