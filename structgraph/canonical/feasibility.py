"""Whether any graph on the allowed edges has the required degrees."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg

from structgraph._util.arrays import Array
from structgraph._util.errors import CONFLICT, InfeasibleError, SearchError
from structgraph._util.floats import TINY
from structgraph._util.inputs import flagged
from structgraph.canonical.atoms import Box
from structgraph.canonical.form import Form
from structgraph.canonical.maps import Rows
from structgraph.linalg.edges import Edges

SCALING_ROUNDS = 100
ROUNDING = 1e-12  # relative: by this much, a sum of degrees may pass its bound
MET = 1e-11  # relative: degrees this close to their bounds count as within them
ROOM = 1e-9  # relative: with less to spare, some weights may have to vanish
MOST_SHRINKAGE = 0.9  # of a weight, in a step that must leave it clearly positive


def widest_weights(form: Form) -> Array:
    """Feasible weights that are positive on every edge that can have any weight."""
    from scipy.optimize import linprog

    edges = form.space.edges
    m = len(edges)
    capped = np.isfinite(form.high)
    unit = form.low.max() or min(form.high.min(), 1.0)
    # The variables are u in [0, 1], v >= 0 and a stretch t >= 1, with weights (u + v) / t.
    D = edges.incidence()
    floors = sparse.hstack([-D, -D, sparse.csr_array(form.low[:, None] / unit)])
    caps = sparse.hstack([D[capped], D[capped], sparse.csr_array(-form.high[capped, None] / unit)])
    rows = sparse.vstack([floors, caps])
    found = linprog(
        np.r_[-np.ones(m), np.zeros(m + 1)],
        A_ub=rows,
        b_ub=np.zeros(rows.shape[0]),
        bounds=[(0, 1)] * m + [(0, None)] * m + [(1, None)],
    )
    if found.status not in (0, 2):  # only 2 proves that there are none
        raise SearchError(f"Could not tell whether these degrees can be met: {found.message}")
    if found.status == 2:
        raise InfeasibleError(
            "No graph on the allowed edges has these degrees: some nodes need more weight than "
            "their neighbours can take. Allow more edges, or loosen the degrees."
        )
    weights = (found.x[:m] + found.x[m:-1]) * (found.x[:m] > 0.5)
    return np.asarray(weights * unit / found.x[-1])


def opposite_pairs(form: Form) -> tuple[Edges, Array]:
    """At most p pairs, with weights that meet the bounds on the degrees if any graph's do.

    Lay the degrees end to end around a circle, and join each point to the opposite one. No node
    meets itself unless its degree is more than the others' sum, which no graph allows.
    """
    degrees = form.low
    if not degrees.any():
        return Edges.none(len(degrees)), np.zeros(0)
    if (lacking := 2 * degrees.max() - degrees.sum()) > 0:
        room = np.minimum(form.high, degrees.max()) - degrees
        degrees = degrees + room * (lacking / max(room.sum(), lacking))
    circle = np.argsort(form.space.positions)
    ends = np.cumsum(degrees[circle])
    half = ends[-1] / 2
    cuts = np.unique(np.concatenate([[0.0], ends % half, [half]]))
    middles = (cuts[:-1] + cuts[1:]) / 2
    head = circle[np.searchsorted(ends, middles)]
    tail = circle[np.searchsorted(ends[:-1], middles + half)]
    is_pair = head != tail
    return Edges(len(ends), head[is_pair], tail[is_pair]), np.diff(cuts)[is_pair]


def opposite_weights(form: Form) -> Array | None:
    """The weights of the `opposite_pairs`, if they are allowed and do meet the bounds."""
    pairs, weights = opposite_pairs(form)
    edges = form.space.edges
    x = edges.entries(pairs.adjacency(weights))
    degrees = edges.degrees(x)
    error = np.abs(degrees - np.clip(degrees, form.low, form.high))
    return x if (error <= ROOM * degrees).all() else None


def _scaling_is_feasible(form: Form) -> bool:
    """Look for positive weights on all the edges, which is far cheaper than a linear program."""
    edges = form.space.edges
    low = form.low
    high = form.high
    if not low.any() or (edges.heads is not None and not np.isfinite(high).all()):
        return True  # a bipartite graph is bounded on one side only
    sizes = np.bincount(edges.components)
    if 2 * len(edges) == sizes @ (sizes - 1):  # each component is complete
        cap = np.minimum(high, 2 * low.sum())
        room = np.bincount(edges.components, cap)[edges.components] - cap
        return bool(((low < room * (1 - ROOM)) | (sizes[edges.components] <= 2)).all())
    weights = np.ones(len(edges))
    for _ in range(SCALING_ROUNDS):
        degrees = np.maximum(edges.degrees(weights), TINY)
        scale = np.sqrt(np.clip(degrees, low, high) / degrees)
        if np.abs(scale - 1).max() < MET:
            return True
        weights = weights * scale[edges.head] * scale[edges.tail]
    # Scaling is slow on a long, thin graph. One Newton step ends it, if weights stay positive.
    degrees = edges.degrees(weights)
    D = edges.incidence()
    wanted = np.clip(degrees, low, high) - degrees
    normal = (D * weights) @ D.T
    with np.errstate(all="ignore"):  # degrees that cannot be met make it diverge
        y = cg(
            normal,
            wanted,
            rtol=MET,
            maxiter=20 * int(np.sqrt(len(low))) + 50,
            M=sparse.diags_array(1 / np.maximum(degrees, TINY)),
        )[0]
    return bool(
        edges.end_sums(y).min(initial=0) > -MOST_SHRINKAGE
        and (np.abs(normal @ y - wanted) < MET * degrees).all()
    )


def check_degrees(form: Form, stays_connected: bool) -> None:
    """Raise `InfeasibleError` unless the degrees can be met, without splitting if it may not."""
    edges = form.space.edges
    nodes = form.space.nodes
    low = form.low
    high = form.high
    if (low > high).any():
        raise InfeasibleError(f"The degree bounds contradict at {flagged(nodes, low > high)}.")
    if not (form.needs_edges.any() or form.budget < np.inf):
        return
    alone = edges.isolated & (
        form.needs_edges if stays_connected else (low > 0) | (form.log_degree > 0)
    )
    if alone.any():
        isolated = flagged(nodes, alone)
        raise InfeasibleError(f"Nodes {isolated} need a positive degree, but may have no edge.")
    least = low.sum() * (1 if edges.heads is None else 2)
    if least > form.budget * (1 + ROUNDING) or (
        form.budget == 0 and (stays_connected or form.log_degree)
    ):
        raise InfeasibleError(
            f"A Laplacian's off-diagonal sum is the sum of its degrees, so a budget of "
            f"{form.budget:g} is too small for this graph."
        )
    if not np.isfinite(high).any():
        return
    supply = np.bincount(edges.head, high[edges.tail], len(low))
    supply += np.bincount(edges.tail, high[edges.head], len(low))
    if (short := low > supply * (1 + ROUNDING)).any():
        raise InfeasibleError(
            f"Nodes {flagged(nodes, short)} need a higher degree than their allowed neighbours "
            "have in total. Allow more edges, or loosen the degrees."
        )
    if not (stays_connected or opposite_weights(form) is None):
        return
    if not _scaling_is_feasible(form):
        widest = edges.select(widest_weights(form) > 0)
        if stays_connected and widest.n_components > edges.n_components:
            cut_off = widest.components != np.bincount(widest.components).argmax()
            raise InfeasibleError(
                f"These degrees can be met only by cutting {flagged(nodes, cut_off)} off from the "
                "rest, which the likelihood forbids. Allow more edges, or loosen the degrees."
            )


def is_feasible(form: Form) -> bool:
    """Whether a form's degrees can be met on its edges."""
    try:
        if form.space.has_nonnegative_weights():
            check_degrees(form, form.log_det is not None and form.space.counts_components)
    except (InfeasibleError, SearchError):
        return False
    return True


def _forbidden_edges(form: Form) -> Array:
    """Flag the non-negative weights that a bound of zero, alone or on a sum, keeps at zero."""
    m = len(form.space.edges)
    forbidden = np.broadcast_to(form.edge_bounds.high <= 0, m)
    for atom, map_ in form.parts:
        if isinstance(atom, Box) and isinstance(map_, Rows):
            sizes = abs(map_.matrix)
            total = sizes.sum(axis=1)
            signed = map_.matrix[:, :m].sum(axis=1)
            vanishes = ((signed == total) & (atom.high <= 0)) | (
                (signed == -total) & (atom.low >= 0)
            )
            forbidden = forbidden | ((sizes.T @ vanishes)[:m] > 0)
    return forbidden


def check_bounds(form: Form) -> None:
    """Raise `InfeasibleError` if the bounds that users' terms set plainly leave no graph."""
    for atom, map_ in form.parts:
        if not isinstance(atom, Box):
            continue
        if np.any(atom.low > atom.high + ROUNDING * np.abs(atom.high)):
            raise InfeasibleError(CONFLICT)
        if np.any(np.isposinf(atom.low) | np.isneginf(atom.high)):
            raise InfeasibleError(CONFLICT)
        if isinstance(map_, Rows):
            is_empty = np.diff(map_.matrix.indptr) == 0
            if (atom.excess(np.zeros(len(is_empty)))[is_empty] > 0).any():
                raise InfeasibleError(CONFLICT)
    for graph in form.members:
        edges = graph.space.edges
        if graph.stays_connected:
            forbidden = _forbidden_edges(graph)
            if forbidden.any() and edges.select(~forbidden).n_components > edges.n_components:
                raise InfeasibleError(
                    "The constraints split the graph, which a likelihood does not allow. To "
                    "declare components, use Support."
                )
        if graph.bounds_degrees and not is_feasible(graph):
            raise InfeasibleError(CONFLICT)
