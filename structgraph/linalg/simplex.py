"""A linear program that grows, which HiGHS solves from its last basis each time."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array

TOLERANCE = 1e-9  # of feasibility, in the primal and in the dual


class Vertex(NamedTuple):
    """An optimum, and the rows' multipliers, which are positive at an upper bound."""

    columns: Array
    multipliers: Array


class Simplex:
    """Minimise a cost of some columns, which lie between bounds, as their rows do."""

    def __init__(self) -> None:
        import highspy

        self.highs = highspy.Highs()
        self.optimal = highspy.HighsModelStatus.kOptimal
        self.highs.setOptionValue("output_flag", False)
        self.highs.setOptionValue("solver", "simplex")
        self.highs.setOptionValue("simplex_strategy", 0)  # primal or dual, whichever is feasible
        self.highs.setOptionValue("primal_feasibility_tolerance", TOLERANCE)
        self.highs.setOptionValue("dual_feasibility_tolerance", TOLERANCE)

    def add_columns(
        self, matrix: sparse.sparray, cost: Array | float, low: Array | float, high: Array | float
    ) -> Array:
        """Add columns, given their entries in every row so far. Return their numbers."""
        A = sparse.csc_array(matrix)
        n = A.shape[1]
        first = self.highs.getNumCol()
        cost, low, high = (np.full(n, values, dtype=float) for values in (cost, low, high))
        self.highs.addCols(n, cost, low, high, A.nnz, A.indptr[:-1], A.indices, A.data)
        return np.arange(first, first + n)

    def add_rows(self, matrix: sparse.sparray, columns: Array, low: Array, high: Array) -> None:
        """Add rows, given their entries in some columns."""
        A = sparse.csr_array(matrix)
        self.highs.addRows(len(low), low, high, A.nnz, A.indptr[:-1], columns[A.indices], A.data)

    def set_costs(self, columns: Array, cost: float) -> None:
        """Give some columns another cost."""
        self.highs.changeColsCost(len(columns), columns, np.full(len(columns), cost))

    def solve(self, seconds: float) -> Vertex | None:
        """The optimum, or None if there is none or the time has run out."""
        # HiGHS counts the time of all its runs.
        self.highs.setOptionValue("time_limit", self.highs.getRunTime() + max(seconds, 0.0))
        self.highs.run()
        if self.highs.getModelStatus() != self.optimal:
            return None
        solution = self.highs.getSolution()
        return Vertex(np.array(solution.col_value), -np.array(solution.row_dual))
