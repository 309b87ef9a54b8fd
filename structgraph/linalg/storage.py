"""Dense or sparse: each such question about a problem, with its threshold.

The answers change only time and memory, never a result.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.inputs import LARGE, MAX_NODES

FEWEST_NODES = 300  # below this, dense algebra costs less than planning or compiling a sparse way
FACTOR_DENSITY = 0.01  # edges over p squared; more fill in so much that ordering them is wasted
# A dense inverse takes this times p cubed, in the seconds of a plan. A sparse solve takes several
# times as many factorisations as a dense one, which is in this figure too.
DENSE_SECONDS = 6e-12

# The dense lasso needs no factorisation either. It takes this times p squared, in the seconds of
# one sparse step, with a margin for the memory that the sparse one saves.
SWEEP_SECONDS = 3e-9
MOST_PER_NODE = 12  # edges of a screened lasso; with more, even the ordering is slow

# A smooth graph's candidate edges. A solve holds about 200 bytes for each, which is then 4 GB.
MOST_EDGES = 20_000_000
CANDIDATE_DENSITY = 0.15  # over p squared; with more, further rounds cost what all pairs would

# Edges over p squared, below which a pass over the edges beats BLAS on the whole matrix
PRODUCTS_DENSITY = 0.005
PRODUCTS_PER_WRITE = 2.0  # gathered in the time that an entry of the whole matrix takes to store
FORMS_DENSITY = 0.02  # higher, since BLAS cannot halve this work by symmetry
SANDWICH_DENSITY = 0.1
HESSIAN_DENSITY = 0.3  # higher still, since each edge works on whole rows, as BLAS does
HESSIAN_NODES = 32  # up to which a row is a few vector instructions, and less than a call of BLAS

# A bipartite graph's whole block of X'X is formed if it is small, or if enough of it is used.
SMALL_BLOCK = 1_000_000
ENTRIES_PER_EDGE = 100

# The system of ADMM's rows is factored densely up to this many, and wherever it would fill anyway.
DENSE_ROWS = 500
FILLED = 10  # the system's entries over those of its rows

# A product with a dense factor is written out as a sparse matrix up to this many entries, which
# cost about as much to apply as the calls that keeping it apart takes.
MOST_WRITTEN_OUT = 20_000
WRITTEN_SHARE = 0.01  # BLAS does about a hundred products in the time of one in a sparse matrix

# Writing down a dense matrix's columns is slow once it outgrows the cache.
MANY_WRITES = 100_000
FEW_NONZERO = 0.25


class Plan(Protocol):
    """What a sparse factorisation would take."""

    @property
    def seconds(self) -> float:
        """About how long."""

    @property
    def fits(self) -> bool:
        """Whether it is within the limit on memory."""


def is_large(n_nodes: int) -> bool:
    """Whether to keep samples or sparse input as they are, and not form a p x p array."""
    return n_nodes > LARGE


def fits_densely(n_nodes: int, width: int | None = None) -> bool:
    """Whether a solve can hold arrays of p x `width` entries, or by default p x p."""
    return n_nodes * (n_nodes if width is None else width) <= MAX_NODES**2


def one_matrix_fits(n_nodes: int) -> bool:
    """Whether a single p x p array can be built, for a caller who asks for it. That is 3 GB."""
    return n_nodes <= 2 * MAX_NODES


def factors_sparsely(n_nodes: int, width: int, n_edges: int, plan: Callable[[], Plan]) -> bool:
    """Whether a sparse factor is the faster, given its fill-in, or the only one that fits.

    `width` is the order of the dense factor. `plan` is called only if the sizes leave a doubt.
    """
    if width < FEWEST_NODES or n_edges > FACTOR_DENSITY * width**2:
        return False
    planned = plan()
    if not planned.fits:
        return False
    return not fits_densely(n_nodes, width) or planned.seconds < DENSE_SECONDS * width**3


def has_few_edges(n_nodes: int, n_edges: int) -> bool:
    """Whether a screened lasso has few enough edges to plan a sparse factor."""
    return n_edges <= MOST_PER_NODE * n_nodes


def screens(n_nodes: int, plan: Plan) -> bool:
    """Whether a lasso is faster on its screened pairs than densely, or only fits that way."""
    return not fits_densely(n_nodes) or plan.seconds < SWEEP_SECONDS * n_nodes**2


def takes_every_pair(n_nodes: int, n_edges: int) -> bool:
    """Whether a smooth graph with so many candidate edges should be solved on all the pairs."""
    return fits_densely(n_nodes) and n_edges > min(CANDIDATE_DENSITY * n_nodes**2, MOST_EDGES)


def forms_bipartite_block(n_nodes: int, width: int, n_edges: int) -> bool:
    """Whether to form every product of a column with one of a bipartite graph's smaller side."""
    return n_nodes * width <= ENTRIES_PER_EDGE * n_edges + SMALL_BLOCK


def gathers_products(n_nodes: int, n_edges: int, n_samples: int) -> bool:
    """Whether to compute X'X edge by edge, rather than form it."""
    if n_nodes < FEWEST_NODES:
        return False
    density = PRODUCTS_DENSITY + PRODUCTS_PER_WRITE / n_samples
    return n_edges < density * n_nodes**2 or not fits_densely(n_nodes)


def gathers_forms(n_nodes: int, entries: Array) -> bool:
    """Whether to sum each row's ``x' A x`` over A's entries on the edges, rather than form A."""
    if n_nodes < FEWEST_NODES:
        return False
    return int(np.count_nonzero(entries)) <= FORMS_DENSITY * n_nodes**2


def multiplies_densely(n_nodes: int, n_edges: int) -> bool:
    """Whether a product ``Sigma L(v) Sigma`` should form L(v), rather than pass over its edges."""
    return n_nodes > HESSIAN_NODES and n_edges > HESSIAN_DENSITY * n_nodes**2


def factors_rows_densely(n_rows: int, n_entries: int) -> bool:
    """Whether to form the Gram matrix of some sparse rows, which have this many entries."""
    return n_rows <= DENSE_ROWS or n_rows**2 <= FILLED * n_entries


def sandwiches_densely(n_nodes: int, n_edges: int) -> bool:
    """Whether a product ``W D W`` should form D, rather than pass over its edges."""
    return n_edges > SANDWICH_DENSITY * n_nodes**2


def writes_out(n_entries: float, factor: Array, count: int) -> bool:
    """Whether a sparse matrix of so many entries is cheaper than a product with a dense factor."""
    return n_entries < WRITTEN_SHARE * factor.size * count


def keeps_factor(factor: Array, count: int) -> bool:
    """Whether a product of a dense factor with `count` vectors should stay a product."""
    n_entries = int(np.count_nonzero(factor))
    return count > 1 and n_entries * count > max(MOST_WRITTEN_OUT, 2 * factor.size)


def lifts_products(n_entries: int) -> bool:
    """Whether ADMM gives products variables of their own, though it then needs more iterations."""
    return n_entries > 10 * MOST_WRITTEN_OUT


def skips_zeros(entries: Array) -> bool:
    """Whether to pick out the entries that are not zero before writing them into a dense matrix."""
    if len(entries) <= MANY_WRITES:
        return False
    return int(np.count_nonzero(entries != 0)) < FEW_NONZERO * len(entries)
