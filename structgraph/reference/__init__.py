"""The reference back end: CVXPY states each convex problem from its terms, and SCS solves it.

It never sees the canonical form, and shares no numerical routine with the fast back end, so that
agreement means something.
"""
