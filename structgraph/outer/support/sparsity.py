"""Choose the edges of a `Tree`, or those that `MaxNeighbors` keeps."""

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.errors import SearchError
from structgraph.canonical.feasibility import is_feasible
from structgraph.modeling.solution import Solution
from structgraph.outer.subproblem import Subproblem
from structgraph.outer.support.forest import Forest
from structgraph.outer.support.search import (
    CLOSE,
    Choice,
    Search,
    preference,
    preference_at_optimum,
    take,
)


def _refuse(what: str) -> SearchError:
    return SearchError(
        f"Found no {what} that is connected and meets the other constraints, although one may "
        "exist. Allow more neighbours or more edges, or loosen the degrees."
    )


def _backbones(step: Subproblem, order: Array, cap: float) -> list[Forest]:
    """The best spanning forest within the cap; then paths, which suit bounded degrees."""
    forests = []
    for limit in dict.fromkeys((cap, min(cap, 2))):
        forest = Forest(step.space.edges, order)
        forest.join(step.space.edges.n_components, limit)
        forest.exchange(step.space.edges.n_components, limit)
        if forest.n_groups == step.space.edges.n_components:
            forests.append(forest)
        if (forests or not step.space.counts_components) and not step.form.bounds_degrees:
            break
    return forests


def _spanning_tree(step: Subproblem, order: Array, cap: float) -> Choice | None:
    for forest in _backbones(step, order, cap):
        if is_feasible(step.form.restrict(forest.chosen)[0]):
            if step.space.entries_per_node:
                return Choice(forest.chosen, None)
            weights = forest.chosen * step.form.weight_scale(step.form.cost)
            return Choice(forest.chosen, Solution(weights))
    return None


def _value_on(step: Subproblem, choice: Choice, search: Search) -> float:
    part, index = step.restrict(choice.allowed)
    found = search.try_solve(part, take(choice.start, index), CLOSE)
    return np.inf if found is None else part.form.value(found.x, found.auxiliaries)


def choose_tree(step: Subproblem, cap: float, search: Search) -> Choice:
    """The minimum spanning tree. On a tree the likelihood is a sum over edges, so it is exact.

    Users' terms may hold costs that the form does not show, so then a second tree competes.
    """
    orders = [preference(step, None)]
    if step.form.has_user_terms:
        orders.append(preference_at_optimum(step, search.solve(step, None, CLOSE)))
    trees = [tree for order in orders if (tree := _spanning_tree(step, order, cap)) is not None]
    if not trees:
        raise _refuse("spanning tree")
    if len(trees) == 1:
        return trees[0]
    return min(trees, key=lambda tree: _value_on(step, tree, search))


def choose_pairs(step: Subproblem, k: int, start: Solution | None, search: Search) -> Choice:
    """With one neighbour each, the components are pairs and single nodes, so take the best pairs.

    A log-det needs exactly k components, and any other objective at least k.
    """
    form = step.form
    relaxed = None if form.log_det else search.solve(step, start, CLOSE)
    forest = Forest(step.space.edges, preference(step, relaxed))
    forest.join(k, 1, form.needs_edges)
    forest.join(k, 1)
    if form.log_det or (form.needs_edges & (forest.neighbours == 0)).any():
        forest.exchange(max(k, (len(form.low) + 1) // 2), 1)
    if (form.log_det and forest.n_groups > k) or not is_feasible(form.restrict(forest.chosen)[0]):
        raise SearchError(
            f"Found no {k} components with one neighbour per node that meet the other constraints. "
            "Allow more neighbours or more edges, or loosen the degrees."
        )
    return Choice(forest.chosen, take(relaxed, np.flatnonzero(forest.chosen)))


def _cores(step: Subproblem, order: Array, cap: int) -> list[Forest]:
    """The edges to take before the heaviest, as alternatives. The first that is feasible wins."""
    edges = step.space.edges
    if not (step.space.counts_components or step.form.needs_edges.any()):
        return [Forest(edges, order)]
    backbones = _backbones(step, order, cap)
    if step.form.log_det and step.space.counts_components:  # which needs the graph connected
        return backbones
    lonely = step.form.needs_edges if edges.heads is None else step.form.needs_edges & edges.heads
    covering = Forest(edges, order)
    covering.join(1, cap, lonely)
    return [Forest(edges, order), *backbones, covering]


def choose_neighbours(step: Subproblem, cap: int, start: Solution | None, search: Search) -> Choice:
    """Keep the heaviest edges of the unrestricted fit, around a backbone that connects them."""
    relaxed = search.solve(step, start, CLOSE)
    for forest in _cores(step, preference(step, relaxed), cap):
        if forest.neighbours.max() == 2:
            forest.fill(2)  # closes each path to a cycle, which can hold equal degrees
        forest.fill(cap)
        if is_feasible(step.form.restrict(forest.chosen)[0]):
            return Choice(forest.chosen, relaxed)
    raise _refuse(f"graph with at most {cap} neighbours per node")
