"""The line search of every descent method."""

from collections.abc import Callable
from math import isfinite

MAX_TRIALS = 30  # each at least halves the step, so the last is under 1e-9
LEAST_SHARE = 0.1  # of the last trial; a parabola through a steep wall would fall far short
LENGTHENING = 4
# Shares of the slope that a step must gain. A step from an inexact model is asked for little.
GOOD_GAIN = 0.1
ANY_GAIN = 1e-4


def line_search(
    change: Callable[[float], float],
    slope: float,
    rounding: float,
    *,
    sufficient: float = GOOD_GAIN,
    is_too_short: Callable[[float], bool] | None = None,
) -> float:
    """Find a step length t with ``change(t) <= sufficient * t * slope + rounding`` (Armijo).

    `change(t)` is how much the objective changes, and `slope` is its derivative at 0. The last
    call of `change` is at the length that is returned, which is 0 if none descends. A full step is
    lengthened while `is_too_short` says that Wolfe's condition fails.
    """
    t = 1.0
    shortened = False
    for _ in range(MAX_TRIALS):
        rise = change(t)
        if not (isfinite(rise) and rise <= sufficient * t * slope + rounding):
            share = 0.5
            if isfinite(rise) and rise > t * slope:
                lowest = t * slope / (2 * (t * slope - rise))  # of the parabola through both points
                share = min(max(lowest, LEAST_SHARE), share)
            t *= share
            shortened = True
        elif shortened or is_too_short is None or not is_too_short(t):
            return t
        else:
            t *= LENGTHENING
    change(0.0)
    return 0.0
