"""The line search of every descent method."""

from collections.abc import Callable
from math import isfinite

MAX_TRIALS = 30


def line_search(
    change: Callable[[float], float],
    slope: float,
    rounding: float,
    *,
    sufficient: float = 0.1,
    is_too_short: Callable[[float], bool] | None = None,
) -> float:
    """Find a step length t with ``change(t) <= sufficient * t * slope + rounding`` (Armijo).

    `change(t)` is how much the objective changes, and `slope` is its derivative at 0. The last
    call of `change` is at the length that is returned, which is 0 if none descends. A full step is
    lengthened while `is_too_short` says that Wolfe's condition fails.
    """
    t, shortened = 1.0, False
    for _ in range(MAX_TRIALS):
        rise = change(t)
        if not (isfinite(rise) and rise <= sufficient * t * slope + rounding):
            # Go to the minimum of the parabola through the two points, within limits.
            curved = isfinite(rise) and rise > t * slope
            t *= min(max(t * slope / (2 * (t * slope - rise)), 0.1), 0.5) if curved else 0.5
            shortened = True
        elif shortened or is_too_short is None or not is_too_short(t):
            return t
        else:
            t *= 4
    change(0.0)
    return 0.0
