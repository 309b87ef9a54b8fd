"""Choose the edges of a `Tree`, or those that `MaxNeighbors` keeps."""

from structgraph.arrays import Array
from structgraph.errors import SearchError
from structgraph.feasibility import is_feasible
from structgraph.outer.forest import Forest
from structgraph.outer.search import CLOSE, Choice, Search, preference
from structgraph.step import GraphStep, Solution, Step


def _refuse(what: str) -> SearchError:
    return SearchError(
        f"Found no {what} that is connected and meets the other constraints, although one may "
        "exist. Allow more neighbours or more edges, or loosen the degrees."
    )


def _backbones(step: Step, order: Array, cap: float) -> list[Forest]:
    """The best spanning forest within the cap; then paths, which suit bounded degrees."""
    forests = []
    for limit in dict.fromkeys((cap, min(cap, 2))):
        forest = Forest(step.space.edges, order)
        forest.join(step.space.edges.n_pieces, limit)
        forest.exchange(step.space.edges.n_pieces, limit)
        if forest.n_groups == step.space.edges.n_pieces:
            forests.append(forest)
        if not isinstance(step, GraphStep) or (forests and not step.bounds_degrees):
            break
    return forests


def choose_tree(step: Step, cap: float) -> Choice:
    """The minimum spanning tree. On a tree the likelihood is a sum over edges, so it is exact."""
    for forest in _backbones(step, preference(step, None), cap):
        if is_feasible(step.restrict(forest.chosen)[0]):
            if not isinstance(step, GraphStep):
                return Choice(forest.chosen, None)
            return Choice(forest.chosen, Solution(forest.chosen * step.weight_scale(step.cost)))
    raise _refuse("spanning tree")


def choose_neighbours(step: Step, cap: int, start: Solution | None, search: Search) -> Choice:
    """Keep the heaviest edges of the unrestricted fit, around a backbone that connects them."""
    relaxed = search.solve(step, start, CLOSE)
    edges, order = step.space.edges, preference(step, relaxed)
    is_graph = isinstance(step, GraphStep)
    forests = [] if is_graph and step.log_det else [Forest(edges, order)]
    if is_graph:
        forests += _backbones(step, order, cap)
    if isinstance(step, GraphStep) and not step.log_det:
        forests.append(covering := Forest(edges, order))
        covering.join(
            1, cap, lonely=step.needs_edges & (True if edges.heads is None else edges.heads)
        )
    for forest in forests:
        if forest.neighbours.max() == 2:
            forest.fill(2)  # closes each path to a cycle, which can hold equal degrees
        forest.fill(cap)
        if is_feasible(step.restrict(forest.chosen)[0]):
            return Choice(forest.chosen, relaxed)
    raise _refuse(f"graph with at most {cap} neighbours per node")
