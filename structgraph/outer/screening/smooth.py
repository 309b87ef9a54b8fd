"""A large smooth graph, solved among near neighbours and then checked on all the other pairs.

With no log-det, the terms see an absent edge only through its length and the degrees at its ends.
It is right to be absent if its squared length plus the prices of those two nodes is not negative.
"""

import numpy as np

from structgraph._util.arrays import Array, Nodes
from structgraph._util.errors import SizeError
from structgraph._util.inputs import check_size
from structgraph.canonical.canonicalize import built_in_form, canonicalize, expand
from structgraph.canonical.duals import Duals
from structgraph.canonical.feasibility import opposite_pairs
from structgraph.canonical.prices import node_prices, triangles
from structgraph.linalg import storage
from structgraph.linalg.edges import Edges
from structgraph.modeling.constraints import Attractive, DegreeBounds, OffDiagonalBudget
from structgraph.modeling.losses import Smoothness
from structgraph.modeling.model import Model
from structgraph.modeling.penalties import L1, SquaredFrobenius
from structgraph.modeling.point import Point
from structgraph.modeling.solution import Cleared, Solution
from structgraph.modeling.terms import Term, likelihood_weight, losses_in, unweighted
from structgraph.outer.screening.screen import Widening
from structgraph.variables.laplacian import LaplacianSpace

NEIGHBOURS = 20  # of each node at first: enough for rough prices, which then choose the edges
FEWEST_ADMITTED = 64  # pairs for each node in a pass, or as many as a node has on average
MARGIN = 0.01  # of a price: it may fall this far before its node's pairs are searched again

_ALIKE_ON_EVERY_PAIR = (Smoothness, SquaredFrobenius, Attractive, OffDiagonalBudget)


def _is_priced(term: Term) -> bool:
    """Whether the slope of a term at an absent edge is the sum of a number for each end."""
    if type(term) is L1:
        return np.ndim(term.alpha) == 0
    if term.cvx_statements:
        return all(statement.views <= {"degrees"} for statement in term.cvx_statements)
    return type(term) in _ALIKE_ON_EVERY_PAIR or (term.is_convex and term.acts_on == "degrees")


def _signals(terms: tuple[Term, ...]) -> tuple[tuple[Array, float], ...]:
    """Each set of signals, with its weight."""
    return tuple((loss.X, w) for loss, w in losses_in(terms) if isinstance(loss, Smoothness))


def _points(terms: tuple[Term, ...]) -> Array:
    """A row for each node, so that the squared distance between two is the cost of their edge."""
    return np.hstack([X.T * np.sqrt(weight / len(X)) for X, weight in _signals(terms)])


def first_space(nodes: Nodes, terms: tuple[Term, ...]) -> LaplacianSpace | None:
    """The Laplacians among near neighbours, if the other pairs can be priced."""
    are_priced = all(_is_priced(unweighted(term)[0]) for term in terms)
    if likelihood_weight(terms) or not (are_priced and _signals(terms)):
        return None
    from structgraph.linalg.near_pairs import Points

    ring = LaplacianSpace(nodes, Edges.union(*triangles(np.arange(len(nodes)))))
    bounds = tuple(term for term in terms if isinstance(term, DegreeBounds))
    carrying = opposite_pairs(built_in_form(Model(ring, bounds)))[0]
    near = Points(_points(terms)).neighbours(NEIGHBOURS)
    return LaplacianSpace(nodes, Edges.union(ring.edges, carrying, near))


def every_pair(n_nodes: int, advice: str) -> Edges:
    """All the edges, or an error with this advice if they are too many."""
    check_size(n_nodes, advice=advice)
    return Edges.complete(n_nodes)


def feasible_edges(model: Model) -> Edges:
    """More edges, for constraints on the degrees that were not met on the model's own."""
    edges = model.space.edges
    wider = Edges.union(edges, opposite_pairs(canonicalize(model))[0])
    if len(wider) > len(edges):
        return wider
    advice = "The constraints cannot be met among near neighbours, and may not be on any edges."
    return every_pair(edges.n_nodes, advice)


def widening_at(model: Model, prices: Array, cleared: Cleared | None) -> Widening:
    """Search the pairs of the nodes whose prices are below what earlier passes have cleared."""
    from structgraph.linalg.near_pairs import Points

    edges = model.space.edges
    p = edges.n_nodes
    signals = _signals(model.terms)
    floors = np.full(p, np.inf)
    if cleared is not None and cleared.is_about(edges, signals):
        floors = cleared.floors
    is_doubtful = prices < floors
    if not is_doubtful.any():
        return Widening(edges, cleared)
    lowered = np.where(is_doubtful, prices - MARGIN * np.abs(prices), floors)
    count = max(FEWEST_ADMITTED, 2 * len(edges) // p)
    found = Points(_points(model.terms)).gainful_pairs(lowered, is_doubtful, edges, count)
    if len(found.edges):
        edges = Edges.union(edges, found.edges)
    if storage.takes_every_pair(p, len(edges)):
        return Widening(Edges.complete(p))
    if len(edges) > storage.MOST_EDGES:
        raise SizeError(
            f"This graph on {p:,} nodes would need more than {storage.MOST_EDGES:,} candidate "
            "edges. Make it sparser: scale the signals up, or lower SquaredFrobenius's alpha."
        )
    return Widening(edges, Cleared(edges, signals, found.floors))


def widening(model: Model, solution: Solution) -> Widening:
    """The edges that a solve's duals ask for."""
    expansion = expand(model)
    with np.errstate(all="ignore"):
        duals = Duals(expansion, Point(model, solution.x, solution.auxiliaries), solution.duals)
        prices = node_prices(expansion, duals.slopes)
    if prices is None:  # the point is far from a solution, and a proof will find no bound there
        return Widening(model.space.edges)
    return widening_at(model, prices, solution.cleared)
