"""The best column j of several precisions, given the rest of their covariances W.

Let v_k be that column of graph k off the diagonal, and t_k its diagonal entry. They minimise

    sum_k weights_k (v_k' W_k v_k / t_k + W_k,jj t_k - log t_k) + cost'v + penalty(v),

and the new column of W_k is then ``-W_k v_k / t_k``. The penalty ties the graphs together edge by
edge, so coordinate descent takes one edge of all the graphs at a time. Each pass

1. moves each edge to its best, which is the coupling's prox;
2. moves t to its best;
3. scales v and t together, since otherwise they follow each other slowly.
"""

from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.jit import inlined, kernel
from structgraph.linalg.couplings import couple

# The other columns are about to change, so one is solved only until its steps have shrunk this far.
REDUCTION = 0.2
MAX_PASSES = 30
MAX_SCALE = 2.0  # the scaling rests on figures from the middle of a pass, so it is kept modest

# A linear congruential generator, which gives the same order on every run
MULTIPLIER = 1103515245
INCREMENT = 12345
BITS = 31


class Terms(NamedTuple):
    """The problem. Unless stated, an array has a row for each edge and a column for each graph.

    Attributes
    ----------
    edge
        For each pair of nodes, the row of its edge, or -1 if no graph may have it.
    weights
        Of each graph's likelihood.
    variances
        The diagonals of W, with a row for each node.
    cost, ridge
        The linear term, and the weight of half the square.
    fused, beta, up, down
        The rest of the penalty; see `linalg.couplings`.
    """

    edge: Array
    weights: Array
    variances: Array
    cost: Array
    ridge: Array
    fused: bool
    beta: Array
    up: Array
    down: Array


class _Column(NamedTuple):
    """Column j while it is solved. `v` has a row for each node, and `Wv` one for each graph."""

    j: int
    v: Array
    t: Array
    Wv: Array
    active: Array  # the nodes that a pass visits come first


class _Edge(NamedTuple):
    """Room for one edge's problem and its answer, in the letters of `linalg.couplings`."""

    slopes: Array  # 2 weights / t
    a: Array
    c: Array
    x: Array
    y: Array


@inlined
def _add_to_product(W: Array, column: _Column, k: int, i: int, step: float) -> None:
    """Keep ``W_k v_k`` up to date as entry i of v_k takes a step."""
    for n in range(column.Wv.shape[1]):
        column.Wv[k, n] += step * W[k, i, n]


@inlined
def _begin(W: Array, terms: Terms, column: _Column) -> int:
    """Form ``W v``, and make every possible neighbour active. Return their number."""
    n_graphs, p = column.Wv.shape
    for k in range(n_graphs):
        for n in range(p):
            column.Wv[k, n] = 0.0
    n_active = 0
    for i in range(p):
        if terms.edge[column.j, i] >= 0:
            column.active[n_active] = i
            n_active += 1
        for k in range(n_graphs):
            if column.v[i, k] != 0:
                _add_to_product(W, column, k, i, column.v[i, k])
    return n_active


@inlined
def _shuffle(active: Array, n_active: int, state: int) -> int:
    """Fisher and Yates's shuffle. Return the generator's new state."""
    for position in range(n_active):
        state = (state * MULTIPLIER + INCREMENT) & ((1 << BITS) - 1)
        other = (state * (position + 1)) >> BITS
        active[position], active[other] = active[other], active[position]
    return state


@inlined
def _solve_edge(terms: Terms, column: _Column, i: int, e: int, edge: _Edge) -> None:
    """Minimise ``sum_k (a_k x_k^2 / 2 - c_k x_k) + penalty(x)`` over the entries x for node i.

    With ``s = 2 weights / t``, that is ``a = s W_ii + ridge`` and
    ``c = s (W_ii v_i - (W v)_i) - cost``.
    """
    for k in range(len(edge.a)):
        variance = terms.variances[i, k]
        edge.a[k] = edge.slopes[k] * variance + terms.ridge[e, k]
        of_others = column.Wv[k, i] - variance * column.v[i, k]
        edge.c[k] = -edge.slopes[k] * of_others - terms.cost[e, k]
    couple(terms.fused, edge.a, edge.c, terms.up, terms.down, terms.beta, e, edge.x, edge.y)


@inlined
def _update_edges(
    W: Array, terms: Terms, column: _Column, n_active: int, edge: _Edge
) -> tuple[int, float, float]:
    """Step 1. An edge that is zero in every graph stops being active.

    Returns
    -------
    n_active
        The number that are left.
    progress
        ``sum a step^2``, which is about twice what the objective gained.
    spent
        ``v'(cost + g)``, where g is the penalty's subgradient.
    """
    n_graphs = len(edge.a)
    for k in range(n_graphs):
        edge.slopes[k] = 2 * terms.weights[k] / column.t[k]
    kept = 0
    progress = spent = 0.0
    for position in range(n_active):
        i = column.active[position]
        e = terms.edge[column.j, i]
        _solve_edge(terms, column, i, e, edge)
        is_used = False
        for k in range(n_graphs):
            x = edge.x[k]
            is_used |= x != 0
            spent += x * (terms.cost[e, k] + edge.c[k] - (edge.a[k] - terms.ridge[e, k]) * x)
            step = x - column.v[i, k]
            column.v[i, k] = x
            if step != 0:
                progress += edge.a[k] * step**2
                _add_to_product(W, column, k, i, step)
        if is_used:
            column.active[kept] = i
            kept += 1
    return kept, progress, spent


@inlined
def _update_diagonal(terms: Terms, column: _Column, n_active: int) -> float:
    """Step 2: t is the positive root of ``W_jj t^2 - t = v'Wv``.

    Return ``sum_k weights_k (v'Wv / t + W_jj t)``, in which each bracket is then ``2 W_jj t - 1``.
    """
    spent = 0.0
    for k in range(len(column.t)):
        vWv = 0.0
        for position in range(n_active):
            i = column.active[position]
            vWv += column.v[i, k] * column.Wv[k, i]
        variance = terms.variances[column.j, k]
        column.t[k] = (1 + np.sqrt(1 + 4 * variance * max(vWv, 0.0))) / (2 * variance)
        spent += terms.weights[k] * (2 * variance * column.t[k] - 1)
    return spent


@inlined
def _rescale(terms: Terms, column: _Column, n_active: int, spent: float) -> None:
    """Step 3: times s, the objective is about ``s spent - sum(weights) log s``."""
    s = min(max(terms.weights.sum() / spent, 1 / MAX_SCALE), MAX_SCALE)
    n_graphs, p = column.Wv.shape
    for k in range(n_graphs):
        column.t[k] *= s
        for position in range(n_active):
            column.v[column.active[position], k] *= s
        for n in range(p):
            column.Wv[k, n] *= s


@inlined
def _solve_column(W: Array, terms: Terms, column: _Column, edge: _Edge) -> None:
    n_active = _begin(W, terms, column)
    state = column.j
    enough = 0.0
    for number in range(MAX_PASSES):
        n_active, progress, spent = _update_edges(W, terms, column, n_active, edge)
        spent += _update_diagonal(terms, column, n_active)
        if number == 0:
            enough = REDUCTION**2 * progress
        if progress <= enough or number == MAX_PASSES - 1:
            break
        if spent > 0:
            _rescale(terms, column, n_active, spent)
        state = _shuffle(column.active, n_active, state)  # a fixed order is slow under a factor


@inlined
def _write_column(W: Array, column: _Column, units: Array) -> float:
    """Set column j of each W to ``-W v / t``. Return the largest change in a correlation."""
    j = column.j
    n_graphs, p = column.Wv.shape
    change = 0.0
    for k in range(n_graphs):
        for i in range(p):
            if i != j:
                entry = -column.Wv[k, i] / column.t[k]
                change = max(change, abs(entry - W[k, j, i]) * units[k, i] * units[k, j])
                W[k, i, j] = W[k, j, i] = entry
    return change


@kernel
def update_columns(W: Array, V: Array, T: Array, terms: Terms, begin: int, end: int) -> float:
    """Update some columns in turn. Return the largest change in a correlation.

    ``W[k]`` is graph k's covariance, and ``V[j]`` and ``T[j]`` are column j's v and t.
    """
    n_graphs, p, _ = W.shape
    units = 1 / np.sqrt(terms.variances.T.copy())
    Wv = np.zeros((n_graphs, p))
    active = np.zeros(p, np.intp)
    room = np.zeros((5, n_graphs))
    edge = _Edge(room[0], room[1], room[2], room[3], room[4])
    change = 0.0
    for j in range(begin, end):
        column = _Column(j, V[j], T[j], Wv, active)
        _solve_column(W, terms, column, edge)
        change = max(change, _write_column(W, column, units))
    return change
