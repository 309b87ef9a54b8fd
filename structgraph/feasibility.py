"""Whether any graph on the allowed edges has the required degrees."""

import numpy as np
from scipy import sparse

from structgraph.arrays import Array
from structgraph.errors import InfeasibleError, SearchError
from structgraph.inputs import flagged
from structgraph.step import GraphStep, Step

SCALING_ROUNDS = 100


def widest_weights(step: GraphStep) -> Array:
    """Feasible weights that are positive on every edge that can have any weight."""
    from scipy.optimize import linprog

    edges, capped = step.space.edges, np.isfinite(step.high)
    m, unit = len(edges), step.low.max() or min(step.high.min(), 1.0)
    # The variables are u in [0, 1], v >= 0 and a stretch t >= 1, with weights (u + v) / t.
    D = edges.incidence()
    floors = sparse.hstack([-D, -D, sparse.csr_array(step.low[:, None] / unit)])
    caps = sparse.hstack([D[capped], D[capped], sparse.csr_array(-step.high[capped, None] / unit)])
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


def _is_plainly_feasible(step: GraphStep) -> bool:
    """Look for positive weights on all the edges, which is far cheaper than a linear program."""
    edges, low, high = step.space.edges, step.low, step.high
    if not low.any() or (edges.heads is not None and not np.isfinite(high).all()):
        return True  # a bipartite graph is bounded on one side only
    sizes = np.bincount(edges.pieces)
    if 2 * len(edges) == sizes @ (sizes - 1):  # each piece is complete
        cap = np.minimum(high, 2 * low.sum())
        room = np.bincount(edges.pieces, cap)[edges.pieces] - cap
        return bool(((low < room * (1 - 1e-9)) | (sizes[edges.pieces] <= 2)).all())
    weights = np.ones(len(edges))
    for _ in range(SCALING_ROUNDS):
        degrees = np.maximum(edges.degrees(weights), 1e-300)
        scale = np.sqrt(np.clip(degrees, low, high) / degrees)
        if np.abs(scale - 1).max() < 1e-11:
            return True
        weights = weights * scale[edges.head] * scale[edges.tail]
    return False


def check_degrees(step: GraphStep) -> None:
    """Raise `InfeasibleError` unless the degrees can be met, and a log-det can be finite."""
    edges, nodes, low, high = step.space.edges, step.space.nodes, step.low, step.high
    if (low > high).any():
        raise InfeasibleError(f"The degree bounds contradict at {flagged(nodes, low > high)}.")
    if not (step.needs_edges.any() or step.budget < np.inf):
        return
    alone = np.bincount(edges.pieces)[edges.pieces] == 1
    alone &= step.needs_edges if step.log_det else (low > 0) | (step.log_degree > 0)
    if alone.any():
        isolated = flagged(nodes, alone)
        raise InfeasibleError(f"Nodes {isolated} need a positive degree, but may have no edge.")
    least = low.sum() * (1 if edges.heads is None else 2)
    if least > step.budget * (1 + 1e-12) or (
        step.budget == 0 and (step.log_det or step.log_degree)
    ):
        raise InfeasibleError(
            f"A Laplacian's off-diagonal sum is the sum of its degrees, so a budget of "
            f"{step.budget:g} is too small for this graph."
        )
    if not np.isfinite(high).any():
        return
    supply = np.bincount(edges.head, high[edges.tail], len(low))
    supply += np.bincount(edges.tail, high[edges.head], len(low))
    if (short := low > supply * (1 + 1e-12)).any():
        raise InfeasibleError(
            f"Nodes {flagged(nodes, short)} need a higher degree than their allowed neighbours "
            "have in total. Allow more edges, or loosen the degrees."
        )
    if not _is_plainly_feasible(step):
        widest = edges.select(widest_weights(step) > 0)
        if step.log_det and widest.n_pieces > edges.n_pieces:
            cut_off = widest.pieces != np.bincount(widest.pieces).argmax()
            raise InfeasibleError(
                f"These degrees can be met only by cutting {flagged(nodes, cut_off)} off from the "
                "rest, which the likelihood forbids. Allow more edges, or loosen the degrees."
            )


def is_feasible(step: Step) -> bool:
    """Whether the step's degrees can be met on its edges."""
    try:
        if isinstance(step, GraphStep):
            check_degrees(step)
    except (InfeasibleError, SearchError):
        return False
    return True
