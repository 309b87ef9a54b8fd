"""The fast solvers of several graphs at once."""
