"""Which rows and columns of the caller's samples a fit can use."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from structgraph._util import inputs
from structgraph._util.arrays import Array, Nodes
from structgraph._util.errors import InputError
from structgraph.preparing.recoding import Recoding

KEEPS_GAPS = ("em", "pairwise")
MOST_REPEATED = 5e7  # cells
ENOUGH_ROWS = 10  # for a correlation; those of two rows are always 1 or -1


@dataclass(frozen=True, eq=False)
class Table:
    """The caller's `columns`, those of them that are `kept`, and the rows to fit on those.

    The rows have been through `recoding`, and count by their `weights` if they have any.
    """

    columns: Nodes
    kept: Array
    rows: Array | None
    weights: Array | None = None
    recoding: Recoding = field(default_factory=Recoding)
    memo: dict[Any, Any] = field(default_factory=dict, init=False)

    @cached_property
    def nodes(self) -> Nodes:
        """The names of the columns that are kept."""
        return tuple(compress(self.columns, self.kept))

    def widened(self) -> Array:
        """The rows on all the columns, with NaN in those that are left out."""
        assert self.rows is not None
        values = np.full((len(self.rows), len(self.columns)), np.nan)
        values[:, self.kept] = self.rows
        return values


def read_rows(X: Any, min_samples: int = 2, min_features: int = 2) -> tuple[Array, Nodes]:
    """Convert samples, in which NaN may remain."""
    if not hasattr(X, "columns") and not np.ma.isMaskedArray(X):
        least = {"ensure_min_samples": min_samples, "ensure_min_features": min_features}
        try:
            X = check_array(X, ensure_all_finite=False, **least)
        except ValueError as error:
            raise InputError(str(error)) from error
    return inputs.as_table(X, "X")


def in_row_order(given: Any, X: Any) -> Any:
    """Match a Series to a DataFrame's rows by its index, if that names each of them."""
    if not (isinstance(given, pd.Series) and isinstance(X, pd.DataFrame)):
        return given
    is_shuffled = given.index.is_unique and not given.index.equals(X.index)
    return given.loc[X.index] if is_shuffled and X.index.isin(given.index).all() else given


def read_weights(given: Any, X: Any, count: int) -> Array:
    """Convert one weight for each row."""
    weights = np.asarray(in_row_order(given, X)).astype(float)
    weights = weights if weights.ndim else np.full(count, weights)
    if weights.shape != (count,):
        raise InputError(f"sample_weight has shape {weights.shape}, but X has {count} rows.")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise InputError(
            "sample_weight must be finite and not negative, and its weights not all zero."
        )
    return weights


def with_weights(values: Array, weights: Array) -> tuple[Array, Array | None]:
    """Whole numbers repeat their rows, so that every search and every median treats them so."""
    if (weights == weights.round()).all() and weights.sum() * values.shape[1] <= MOST_REPEATED:
        return np.repeat(values, weights.astype(np.intp), axis=0), None
    return values[weights > 0], weights[weights > 0]


def fewest_shared_rows(n_rows: int) -> int:
    """How many rows a column with gaps needs, alone or shared with another."""
    return min(ENOUGH_ROWS, max(n_rows // 4, 3))


def _usable_rows(
    values: Array, weights: Array | None, missing: str, drop_zero_rows: bool
) -> tuple[Array, Array | None]:
    gaps = np.isnan(values)
    unusable = gaps.any(axis=1) if missing == "drop" else gaps.all(axis=1)
    if drop_zero_rows:
        unusable |= (gaps | (values == 0)).all(axis=1) & ((~gaps).sum(axis=1) > gaps.sum(axis=1))
    if not unusable.any():
        return values, weights
    return values[~unusable], None if weights is None else weights[~unusable]


def _constant(rows: Array) -> Array:
    low, high = np.fmin.reduce(rows, initial=np.inf), np.fmax.reduce(rows, initial=-np.inf)
    return np.asarray(~(high - low > 1e-15 * np.maximum(-low, high)))


def _too_short(rows: Array) -> Array:
    counts = (~np.isnan(rows)).sum(axis=0)
    return np.asarray(counts < min(fewest_shared_rows(len(rows)), len(rows)))


def whole_table(
    values: Array, columns: Nodes, missing: str, drop_zero_rows: bool, weights: Array | None = None
) -> Table:
    """Keep every column, or refuse by name. Gaps are treated as `missing` directs."""
    if len(values) and (empty := np.isnan(values).all(axis=0)).any():
        raise InputError(f"Columns {inputs.flagged(columns, empty)} are all NaN.")
    rows, weights = _usable_rows(values, weights, missing, drop_zero_rows)
    inputs.check_finite(rows, columns, "X", allow_nan=missing in KEEPS_GAPS)
    if min(rows.shape) < 2:
        cause = ' missing="em" keeps rows that have gaps.' * (missing == "drop")
        raise InputError(
            f"X has {len(rows)} sample(s) to use and {len(columns)} feature(s), "
            f"but at least 2 of each are needed.{cause}"
        )
    if missing in KEEPS_GAPS and (short := _too_short(rows)).any():
        raise InputError(
            f"Columns {inputs.flagged(columns, short)} have fewer than "
            f"{fewest_shared_rows(len(rows))} values, too few for a correlation. Drop them."
        )
    constant = _constant(rows)
    if constant.any() and not _constant(values)[constant].any():
        raise InputError(
            f"Columns {inputs.flagged(columns, constant)} vary only in rows that were dropped, and "
            f'{len(rows)} of {len(values)} rows are left. Drop them, or use missing="em".'
        )
    inputs.check_varies(constant, columns)
    return Table(columns, np.ones(len(columns), dtype=bool), rows, weights)


def partial_table(
    values: Array, columns: Nodes, missing: str, drop_zero_rows: bool, weights: Array | None = None
) -> Table:
    """Leave out the columns that are absent or constant in a fold, a resample or a window.

    A column with gaps counts as absent, unless `missing` can do with it. ``"drop"`` leaves out
    those with the most gaps until half of the rows are whole.
    """
    inputs.check_finite(values, columns, "X", allow_nan=True)
    values, weights = _usable_rows(values, weights, "raise", False)
    gaps = np.isnan(values)
    counts = gaps.sum(axis=0)
    kept = ~_too_short(values) if missing in KEEPS_GAPS else counts == 0
    if missing == "drop":
        order = np.argsort(counts, kind="stable")
        kept[order] = 2 * np.logical_or.accumulate(gaps[:, order], axis=1).sum(axis=0) <= len(
            values
        )
    while kept.sum() >= 2:
        rows, own = _usable_rows(
            values if kept.all() else values[:, kept], weights, missing, drop_zero_rows
        )
        if not (constant := _constant(rows)).any():
            return Table(columns, kept, np.ascontiguousarray(rows), own)
        kept[kept] = ~constant
    raise TooFewColumnsError(
        f"In one set of {len(values)} rows, fewer than 2 columns vary and have no gaps. "
        'Use more rows, or missing="em".'
    )


class TooFewColumnsError(InputError):
    """Nothing can be fitted on some of the rows."""
