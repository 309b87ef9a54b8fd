"""Derivatives of a convex problem's solution, from its optimality conditions."""
