"""The line searches of the descent methods."""

from collections.abc import Callable
from math import isfinite

MAX_TRIALS = 30  # each at least halves the step, so the last is under 1e-9
LEAST_SHARE = 0.1  # of the last trial; a parabola through a steep wall would fall far short
LENGTHENING = 4
# Shares of the slope that a step must gain. A step from an inexact model is asked for little.
GOOD_GAIN = 0.1
ANY_GAIN = 1e-4
FLAT = 0.1  # of the first slope: where a search by slopes ends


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


def search_by_slope(slope_at: Callable[[float], float], slope: float) -> float:
    """Find a step length up to 1 at which a convex function's slope has all but vanished.

    It needs no values, whose rounding would hide the last gains. The last call of `slope_at` is
    at the length that is returned.
    """
    short, short_slope = 0.0, slope
    long, long_slope = 1.0, slope_at(1.0)
    if long_slope <= -FLAT * slope or not slope < 0:
        return 1.0
    for _ in range(MAX_TRIALS):
        share = short_slope / (short_slope - long_slope) if isfinite(long_slope) else 0.5
        t = short + (long - short) * min(max(share, LEAST_SHARE), 1 - LEAST_SHARE)
        if short and long > LENGTHENING * short:  # a kink may lie at any order of magnitude
            t = max(t, (short * long) ** 0.5)
        found = slope_at(t)
        if abs(found) <= -FLAT * slope:
            return t
        if found < 0:
            short, short_slope = t, found
        else:
            long, long_slope = t, found
    slope_at(short)
    return short
