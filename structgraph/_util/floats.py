"""The numbers that stand for rounding, or only guard a division. None of them is tuned."""

import sys

EPS = sys.float_info.epsilon
"""The relative error of one operation."""

ROUNDING = 50 * EPS
"""The relative error of a short calculation, about 1e-14."""

LONG_ROUNDING = 10 * ROUNDING
"""The relative error of a long sum or of a factorisation."""

CLEAR_CHANGE = 100 * LONG_ROUNDING
"""A relative change that rounding cannot explain."""

TINY = sys.float_info.min / EPS
"""Keeps a divisor off zero. Anything up to 1 / EPS can be divided by it without overflow."""

SMALLEST = TINY**0.5
"""The same, for a number that is squared or multiplied by another such."""
