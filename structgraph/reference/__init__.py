"""The reference back end: CVXPY states each convex step, and SCS solves it.

It shares no numerical routine with the fast back end, so that agreement means something.
"""

from structgraph.reference.solver import check, describe, solve_step, takes_factors

__all__ = ["check", "describe", "solve_step", "takes_factors"]
