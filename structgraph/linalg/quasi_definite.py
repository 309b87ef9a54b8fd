"""Solve sparse systems ``[[P, B], [B', -Q]]`` in which P and Q are positive and diagonal."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from structgraph._util.arrays import Array


def quasi_definite_solver(
    P: Array, B: sparse.csr_array, Q: Array, least_pivot: float = 0.0
) -> Callable[[Array], Array]:
    """Factor the system, which needs no pivoting unless a diagonal is tiny beside its column.

    Taking the sparsest rows first leaves the few dense ones, such as the degrees, to the end.
    SuperLU's own order would fill the factor in.
    """
    blocks = [[sparse.diags_array(P), B], [B.T, sparse.diags_array(-Q)]]
    system = sparse.block_array(blocks, format="csr")
    order = np.argsort(np.diff(system.indptr), kind="stable")
    lu = splu(system[order][:, order].tocsc(), "NATURAL", diag_pivot_thresh=least_pivot)
    back = np.argsort(order)
    return lambda rhs: lu.solve(rhs[order])[back]
