"""The errors and the warnings that structgraph raises."""

from collections.abc import Hashable

CONFLICT = "No matrix meets all the constraints together."
FALLS = "The problem has no solution: its objective falls without limit."
GROWS = "The problem has no solution: the matrix grows without limit."


class InputError(ValueError):
    """The data or a parameter is malformed, too large, or leaves the problem unbounded."""


class UnboundedError(InputError):
    """The objective falls without limit, so the problem has no solution.

    If two columns are copies, `copies` holds their names.
    """

    copies: tuple[Hashable, ...] = ()


class SizeError(InputError):
    """The problem is past a stated limit on size."""


class InfeasibleError(ValueError):
    """It is proven that no graph meets the constraints."""


class UnsupportedError(Exception):
    """The terms have no meaning together, or the back end lacks a method that it needs."""


class SearchError(UnsupportedError):
    """A search found no graph that meets the non-convex constraints, although one may exist."""


class InternalError(RuntimeError):
    """The library has caught itself in a contradiction, so it gives no answer and no proof.

    The message names the term. This is a fault in structgraph, and not in the problem.
    """


class DataWarning(UserWarning):
    """The data can be fitted, but something in it is likely to mislead the fit."""


class ConvergenceWarning(UserWarning):
    """A solve stopped before it met its tolerance. The matrix is valid, but not optimal."""


class GridEdgeWarning(UserWarning):
    """A parameter that was chosen from the data lies on the edge of the range searched."""
