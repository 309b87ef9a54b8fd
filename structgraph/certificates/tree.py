"""The optimum over all trees, which for a likelihood with a linear cost has a closed form."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree

from structgraph._util.arrays import Array
from structgraph._util.floats import ROUNDING
from structgraph.canonical.canonicalize import expand
from structgraph.certificates.audit import Probes, audit
from structgraph.certificates.bound import rounding_of
from structgraph.linalg.edges import Edges
from structgraph.modeling.discrete import Tree
from structgraph.modeling.majorize import majorize
from structgraph.modeling.model import Model
from structgraph.modeling.point import Point


def _lightest_forest(edges: Edges, values: Array) -> Array:
    """The values on the edges of a minimum spanning forest."""
    order = np.argsort(values)
    ranks = np.argsort(order) + 1.0  # SciPy takes a zero for no edge
    graph = sparse.csr_array((ranks, (edges.head, edges.tail)), shape=(edges.n_nodes,) * 2)
    return np.asarray(values[order[minimum_spanning_tree(graph).data.astype(np.intp) - 1]])


def tree_bound(point: Point) -> float:
    """A bound on the optimum of a model with a `Tree`, or minus infinity if none is known.

    On a tree the log-det is a sum over the edges. Every constraint but the tree is left out.
    """
    model = point.model
    if not isinstance(model, Model) or model.majorized or not model.has_log_det:
        return -np.inf
    space = model.space
    if not any(isinstance(term, Tree) for term in model.terms):
        return -np.inf
    convex = Point(majorize(model, None), point.x, point.auxiliaries)
    expansion = expand(convex.model)
    summands = [part for part in expansion.parts if not part.atom.is_set]
    if len(summands) > 1 or expansion.tail.size or not space.is_on_edges:
        return -np.inf
    audit(expansion, Probes(expansion, convex))

    cost = expansion.cost()
    p = len(space.nodes)
    with np.errstate(all="ignore"):
        if space.counts_components and space.has_nonnegative_weights():
            # By the matrix-tree theorem gdet is p times the product of the weights.
            terms = np.append(1 + np.log(_lightest_forest(space.edges, cost)), -np.log(p))
        elif space.entries_per_node:  # Chow and Liu
            variances, covariances = space.cost_entries(cost)
            squares = covariances**2 / (variances[space.edges.head] * variances[space.edges.tail])
            gains = np.log1p(-np.minimum(squares, 1.0))
            terms = np.append(1 + np.log(variances), _lightest_forest(space.edges, gains))
        else:
            return -np.inf
    allowance = rounding_of(convex) + ROUNDING * float(np.abs(terms).sum())
    bound = expansion.constant + float(terms.sum()) - allowance
    return -np.inf if np.isnan(bound) else bound
