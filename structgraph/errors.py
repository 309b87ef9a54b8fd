"""The errors and the warnings that structgraph raises."""


class InputError(ValueError):
    """The data or a parameter is malformed, too large, or leaves the problem unbounded."""


class UnboundedError(InputError):
    """The objective falls without limit, so the problem has no solution."""


class InfeasibleError(ValueError):
    """No graph meets the constraints."""


class UnsupportedError(Exception):
    """The terms have no meaning together, or the back end lacks a method that it needs."""


class ConvergenceWarning(UserWarning):
    """A solve stopped before it met its tolerance. The matrix is valid, but not optimal."""


class GridEdgeWarning(UserWarning):
    """A parameter that was chosen from the data lies on the edge of the range searched."""
