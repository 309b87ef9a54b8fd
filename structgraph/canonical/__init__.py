"""A convex problem as ``c'x + sum_k g_k(A_k x)``, which is all that the fast back end sees."""
