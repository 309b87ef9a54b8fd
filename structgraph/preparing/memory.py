"""Tell what the order of the rows means: nothing, a sorting, or a series with memory.

Neighbouring rows are alike in a series, and in a table that is sorted by class or by its own
values. Only the first costs evidence, so what a sorting explains is taken out before the memory is
measured.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.linalg import solve_toeplitz
from scipy.special import ndtri
from scipy.stats import rankdata

from structgraph._util.arrays import Array
from structgraph.preparing.sorting import sort_keys, without_keys

FALSE_ALARMS = 1e-3  # the chance that a test finds order in shuffled rows
LONGEST_LAG = 1 / 4  # of the rows; autocorrelations at longer lags are mostly noise
MEMORIES = 20  # unless the lag is within so many memories, which a slow swing takes to come back
MOST_CLASSES = 12  # more runs than these are repeated measurements, which do cost evidence
SEASON = 24  # the longest lag that is tested, which covers weeks, years of months and days of hours
AUTOREGRESSION = 8  # lags, which are enough to average out the noise on a slow series


class RowOrder(NamedTuple):
    """The first row of each class, and the autocorrelations that the classes do not explain.

    Those have a row for each lag from 1, and no row if there is no memory. The table `is_sorted`
    if its own values explain what would otherwise pass for memory.
    """

    class_starts: list[int]
    autocorrelations: Array
    is_sorted: bool = False
    n_near_lags: int = 0  # beyond which only a very long memory has rows

    @property
    def has_memory(self) -> bool:
        """Whether rows depend on those before them."""
        return len(self.autocorrelations) > 0


def mean_inflation(r: Array) -> float:
    """Bartlett's ``1 + 2 sum r_i r_j`` for the autocorrelations r, averaged over the pairs."""
    p = r.shape[1]
    products = (r.sum(axis=1) ** 2).sum() - (r**2).sum()
    return max(1 + 2 * float(products) / max(p * (p - 1), 1), 1.0)


def _in_standard_errors(terms: Array) -> Array:
    """The size of each column's sum. The terms give their own variance, whatever their tails."""
    lengths = np.sqrt(np.einsum("t...,t...->...", terms, terms))
    return np.asarray(np.abs(terms.sum(axis=0)) / np.maximum(lengths, np.finfo(float).tiny))


def _rows_are_related(Z: Array, n_classes: int = 1) -> bool:
    """Test the autocorrelation of all the columns at each short lag, and of each alone at lag 1."""
    bias = n_classes / (len(Z) - n_classes)  # centring makes every product negative by this share
    squares = np.einsum("ti,ti->t", Z, Z)
    for lag in range(1, min(SEASON, int(LONGEST_LAG * len(Z))) + 1):
        pooled = np.einsum("ti,ti->t", Z[lag:], Z[:-lag]) + bias * squares[lag:]
        false_alarms = FALSE_ALARMS if lag == 1 else FALSE_ALARMS / SEASON
        if _in_standard_errors(pooled) > -ndtri(false_alarms / 2):
            return True
    # Two columns with memory are enough for a false edge, however many others have none.
    products = Z[1:] * Z[:-1] + bias * Z[1:] ** 2
    have_memory = _in_standard_errors(products) > -ndtri(FALSE_ALARMS / 2 / Z.shape[1])
    return bool(have_memory.sum() >= 2)


def _lagged_products(Z: Array, longest_lag: int) -> Array:
    """The sums of ``z[t] z[t + lag]``, in a row for each lag from 0."""
    size = fft.next_fast_len(len(Z) + longest_lag, real=True)  # so that no lag wraps round
    power = np.abs(fft.rfft(Z, size, axis=0)) ** 2
    return np.asarray(fft.irfft(power, size, axis=0)[: longest_lag + 1])


def _autocorrelations(Z: Array, n_near_lags: int) -> Array:
    """A row for each lag from 1, scaled so that Bartlett's sum is right for short series too.

    A lag has only ``n - lag`` products. That shrinks both factors of a term, and should shrink the
    term once. Near a random walk, half of the sum comes from the longest lags.
    """
    n = len(Z)
    lags = np.arange(1, n)
    r = _lagged_products(Z, n - 1)[1:] * np.sqrt(n / (n - lags))[:, None]
    memory = mean_inflation(r[:n_near_lags])
    return np.asarray(r[: max(n_near_lags, int(MEMORIES * (memory - 1)))])


class _Step(NamedTuple):
    """The squares that a step in the means explains, and the first row after it."""

    gain: float
    row: int


def _best_step(Z: Array, start: int, stop: int) -> _Step:
    n = stop - start
    if n < 2:
        return _Step(0.0, start)
    rows = Z[start:stop]
    sums = np.cumsum(rows - rows.mean(axis=0), axis=0)[:-1]
    before = np.arange(1, n)
    gains = (sums**2).sum(axis=1) * n / (before * (n - before))
    return _Step(float(gains.max()), start + 1 + int(gains.argmax()))


def _share_left_by_autoregression(Z: Array) -> float:
    """The share of the variance that one autoregression for all the columns leaves."""
    order = min(AUTOREGRESSION, int(LONGEST_LAG * len(Z)))
    covariances = _lagged_products(Z, order).sum(axis=1)
    slopes = solve_toeplitz(covariances[:-1], covariances[1:])
    return float(1 - slopes @ covariances[1:] / covariances[0])


def _class_starts(Z: Array) -> list[int]:
    """The steps in the means that the BIC prefers to an autoregression, by binary segmentation."""
    n = len(Z)
    total = float((Z**2).sum())
    lowest = n * np.log(_share_left_by_autoregression(Z))
    best = [0]
    starts = [0]
    explained = 0.0
    while len(starts) < MOST_CLASSES:
        step = max(_best_step(Z, start, stop) for start, stop in pairwise([*starts, n]))
        if step.gain == 0:
            break
        starts = sorted([*starts, step.row])
        explained += step.gain
        share_left = max(1 - explained / total, np.finfo(float).eps)
        bic = n * np.log(share_left) + (len(starts) - 1) * np.log(n)
        if bic < lowest:
            lowest = bic
            best = starts
    return best


def _centred(rows: Array) -> Array:
    """Zeros in the gaps thin the autocorrelations just as the gaps thin the memory."""
    gaps = np.isnan(rows)
    if not gaps.any():
        return np.asarray(rows - rows.mean(axis=0))
    means = np.nansum(rows, axis=0) / np.maximum((~gaps).sum(axis=0), 1)
    return np.where(gaps, 0.0, rows - means)


def without_class_means(rows: Array, class_starts: list[int]) -> Array:
    """Centre each class on its own. Gaps become zeros."""
    return np.vstack([_centred(part) for part in np.split(rows, class_starts[1:])])


def _order_of(Z: Array, gaps: Array) -> RowOrder:
    """For centred rows, which are zero in the gaps."""
    no_memory = np.zeros((0, Z.shape[1]))
    Z = Z / np.sqrt(np.einsum("ti,ti->i", Z, Z))
    if not _rows_are_related(Z):
        return RowOrder([0], no_memory)
    starts = _class_starts(Z)
    Z = without_class_means(np.where(gaps, np.nan, Z), starts)
    if not _rows_are_related(Z, len(starts)):
        return RowOrder(starts, no_memory)
    near = int(LONGEST_LAG * len(Z))
    return RowOrder(starts, _autocorrelations(Z, near), n_near_lags=near)


def _is_only_sorted(rows: Array) -> bool:
    """Whether the rows are sorted by their own values, and have no memory beside that."""
    keys = sort_keys(rows)
    if not keys.shape[1]:
        return False
    rest = without_keys(_centred(rows), _centred(keys))
    return not rest.shape[1] or not _order_of(rest, np.zeros(rest.shape, bool)).has_memory


def row_order(rows: Array) -> RowOrder:
    """Find the classes and the memory in rows that may have gaps."""
    order = _order_of(_centred(rows), np.isnan(rows))
    if order.has_memory and _is_only_sorted(rows):
        return RowOrder(order.class_starts, order.autocorrelations[:0], is_sorted=True)
    return order


def volatility_has_memory(sizes: Array) -> bool:
    """Whether large rows come in runs, as returns do although they have no other memory."""
    return _rows_are_related(_centred(rankdata(sizes)[:, None]))
