"""Which rows and columns of the caller's samples a fit can use."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress

import numpy as np

from structgraph._util import inputs
from structgraph._util.arrays import Array, Nodes
from structgraph._util.errors import InputError
from structgraph.preparing.evidence import Evidence, evidence_of
from structgraph.preparing.polychoric import Polychoric
from structgraph.preparing.recoding import Recoding
from structgraph.preparing.scales import holidays

KEEPS_GAPS = ("em", "pairwise")
ENOUGH_ROWS = 10  # for a correlation of columns with gaps, unless the table itself is short
FEWEST_ROWS = 3  # since the correlations of two rows are always 1 or -1
ROUNDING = 1e-15  # relative; a column whose range is smaller differs only in its last digit


class TooFewColumnsError(InputError):
    """Nothing can be fitted on some of the rows."""


@dataclass(frozen=True, eq=False)
class Table:
    """The caller's `columns`, those of them that are `kept`, and the rows to fit on those.

    The rows are those of the caller's that `used` flags. They have been through `recoding`, and
    count by their `weights` if they have any. If they have lost their own level, `level` is what it
    would add to each node. Ordered answers may have their `polychoric` correlations. A precomputed
    covariance has no rows.
    """

    columns: Nodes
    kept: Array
    rows: Array | None
    weights: Array | None = None
    used: Array | None = None
    recoding: Recoding = field(default_factory=Recoding)
    level: Array | None = None
    polychoric: Polychoric | None = None
    categories: dict[Hashable, tuple[Hashable, ...]] = field(default_factory=dict)

    @cached_property
    def nodes(self) -> Nodes:
        """The names of the columns that are kept."""
        return tuple(compress(self.columns, self.kept))

    @cached_property
    def evidence(self) -> Evidence:
        """What the rows are worth, for each pair of nodes."""
        assert self.rows is not None
        evidence = evidence_of(self.rows, self.weights)
        if self.polychoric is None:
            return evidence
        # An answer hides part of the value behind it, which costs a pair as gaps do.
        shared = evidence.n_rows if evidence.overlaps is None else evidence.overlaps
        return replace(evidence, overlaps=shared * self.polychoric.information)

    @cached_property
    def unpaired(self) -> Array | None:
        """The pairs of nodes that share too few rows to have a correlation, if there are any."""
        if self.rows is None or not np.isnan(self.rows).any():
            return None
        present = (~np.isnan(self.rows)).astype(float)
        unpaired = present.T @ present < fewest_shared_rows(len(self.rows))
        np.fill_diagonal(unpaired, False)
        return unpaired if unpaired.any() else None

    @cached_property
    def coverage(self) -> Array | None:
        """The share of the rows that each pair of nodes is worth, or None if that is all."""
        if self.rows is None or self.evidence.overlaps is None:
            return None
        overlaps = np.maximum(self.evidence.overlaps, 1.0)
        np.fill_diagonal(overlaps, 1.0)  # which is no pair, so it must not be the largest
        return np.asarray(overlaps / self.evidence.n_rows)

    def taken_from(self, rows: Array, columns: Nodes, kept: Array) -> "Table":
        """The same table, given that it was made from the flagged rows and columns of a larger."""
        used = rows.copy()
        used[rows] = self.used
        return replace(self, columns=columns, kept=kept, used=used)

    def on_every_column(self, values: Array) -> Array:
        """Values for the nodes, with NaN for the columns that are left out."""
        widened = np.full((*values.shape[:-1], len(self.columns)), np.nan)
        widened[..., self.kept] = values
        return widened


def fewest_shared_rows(n_rows: int) -> int:
    """How many rows a column with gaps needs, alone or shared with another."""
    return min(ENOUGH_ROWS, max(n_rows // 4, FEWEST_ROWS))


def _usable_rows(values: Array, missing: str, drop_holidays: bool) -> Array:
    gaps = np.isnan(values)
    unusable = gaps.any(axis=1) if missing == "drop" else gaps.all(axis=1)
    if drop_holidays:
        unusable |= holidays(values)
    return np.asarray(~unusable)


def _flagged_rows(values: Array, used: Array) -> Array:
    return values if used.all() else values[used]


def _weights_of(weights: Array | None, used: Array) -> Array | None:
    return None if weights is None else weights[used]


def _constant_columns(rows: Array) -> Array:
    low = np.fmin.reduce(rows, initial=np.inf)
    high = np.fmax.reduce(rows, initial=-np.inf)
    varies = high - low > ROUNDING * np.maximum(-low, high)
    return np.asarray(~varies)


def _short_columns(rows: Array) -> Array:
    counts = (~np.isnan(rows)).sum(axis=0)
    return np.asarray(counts < min(fewest_shared_rows(len(rows)), len(rows)))


def full_table(
    values: Array, columns: Nodes, missing: str, drop_holidays: bool, weights: Array | None = None
) -> Table:
    """Keep every column, or refuse by name. Gaps are treated as `missing` directs."""
    empty = np.isnan(values).all(axis=0)
    if len(values) and empty.any():
        raise InputError(f"Columns {inputs.flagged(columns, empty)} are all NaN.")
    used = _usable_rows(values, missing, drop_holidays)
    rows = _flagged_rows(values, used)
    inputs.check_finite(rows, columns, "X", allow_nan=missing in KEEPS_GAPS)
    if min(rows.shape) < 2:
        advice = ' missing="em" keeps rows that have gaps.' if missing == "drop" else ""
        raise InputError(
            f"X has {len(rows)} sample(s) to use and {len(columns)} feature(s), "
            f"but at least 2 of each are needed.{advice}"
        )
    if missing in KEEPS_GAPS:
        short = _short_columns(rows)
        if short.any():
            raise InputError(
                f"Columns {inputs.flagged(columns, short)} have fewer than "
                f"{fewest_shared_rows(len(rows))} values, too few for a correlation. Drop them."
            )
    constant = _constant_columns(rows)
    if constant.any() and not _constant_columns(values)[constant].any():
        raise InputError(
            f"Columns {inputs.flagged(columns, constant)} vary only in rows that were dropped, and "
            f'{len(rows)} of {len(values)} rows are left. Drop them, or use missing="em".'
        )
    inputs.check_varies(constant, columns)
    return Table(columns, np.ones(len(columns), dtype=bool), rows, _weights_of(weights, used), used)


def _present_columns(values: Array, missing: str) -> Array:
    """A column with gaps counts as absent, unless `missing` can do with it.

    ``"drop"`` leaves out those with the most gaps until half of the rows are complete.
    """
    if missing in KEEPS_GAPS:
        return ~_short_columns(values)
    gaps = np.isnan(values)
    present = np.asarray(~gaps.any(axis=0))
    if missing == "drop":
        order = np.argsort(gaps.sum(axis=0), kind="stable")
        rows_lost = np.logical_or.accumulate(gaps[:, order], axis=1).sum(axis=0)
        present[order] = 2 * rows_lost <= len(values)
    return present


def partial_table(
    values: Array, columns: Nodes, missing: str, drop_holidays: bool, weights: Array | None = None
) -> Table:
    """Leave out the columns that are absent or constant in a fold, a resample or a window."""
    inputs.check_finite(values, columns, "X", allow_nan=True)
    has_value = _usable_rows(values, "raise", drop_holidays=False)
    kept = _present_columns(_flagged_rows(values, has_value), missing)
    # Leaving out a column changes which rows are usable, and so which columns are constant.
    while kept.sum() >= 2:
        narrowed = values if kept.all() else values[:, kept]
        used = _usable_rows(narrowed, missing, drop_holidays)
        rows = np.ascontiguousarray(_flagged_rows(narrowed, used))
        constant = _constant_columns(rows)
        if not constant.any():
            return Table(columns, kept, rows, _weights_of(weights, used), used)
        kept[kept] = ~constant
    raise TooFewColumnsError(
        f"In one set of {has_value.sum()} rows, fewer than 2 columns vary and have no gaps. "
        'Use more rows, or missing="em".'
    )
