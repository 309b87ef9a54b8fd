"""Read the groups of a joint fit: rows with a label each, or a table for each group."""

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from structgraph._util.arrays import Array, Nodes
from structgraph._util.errors import InputError
from structgraph.preparing.reading import TableLike, in_row_order, read_rows
from structgraph.preparing.time_order import date_readings

GroupedTables: TypeAlias = TableLike | Sequence[TableLike] | Mapping[Hashable, TableLike]

NUMBER = re.compile(r"(\d+(?:\.\d+)?)")


class Group(NamedTuple):
    """One group's rows on its own columns, and their `positions` among all the caller's rows."""

    frame: pd.DataFrame
    positions: Array


class Groups(NamedTuple):
    """The groups by label. Their order is a guess unless it `is_ordered`.

    Their `columns` are positions unless they `are_named`.
    """

    by_label: dict[Hashable, Group]
    columns: Nodes
    are_named: bool
    is_ordered: bool

    @property
    def n_rows(self) -> int:
        """The caller's rows, of all the groups."""
        return sum(len(group.positions) for group in self.by_label.values())


def _as_frame(X: TableLike, min_samples: int) -> pd.DataFrame:
    values, columns = read_rows(X, min_samples, min_features=min_samples)
    index = X.index if isinstance(X, pd.DataFrame) else None
    return pd.DataFrame(values, index, pd.Index(columns, tupleize_cols=False))


def _places_of_numbers(numbers: Sequence[str], prefix: str) -> Array | None:
    """Their values, unless a dash before them may be a sign, or 1.10 may come after 1.9."""
    values = np.array(numbers, dtype=float)
    as_versions = [tuple(map(int, numbers[k].split("."))) for k in np.argsort(values)]
    return None if prefix.endswith("-") or as_versions != sorted(as_versions) else values


def _places_of_text(labels: pd.Index) -> Array | None:
    """Keys that sort labels which are all dates, or differ only in one number."""
    # A month without its year may come after any other.
    readings = [dates for dates in date_readings(labels) if dates.year.min() > 1]
    if len({tuple(dates.argsort()) for dates in readings}) == 1:
        return np.asarray(readings[0])
    pieces = [NUMBER.split(label) for label in labels]
    parts = list(zip(*pieces, strict=False))
    varying = [k for k, part in enumerate(parts) if len(set(part)) > 1]
    is_alike = len({len(label) for label in pieces}) == 1
    if is_alike and len(varying) == 1 and all(map(NUMBER.fullmatch, parts[varying[0]])):
        return _places_of_numbers(parts[varying[0]], prefix=parts[varying[0] - 1][0])
    return None


def _as_labels(groups: ArrayLike, X: TableLike) -> pd.Series:
    kind = getattr(groups, "dtype", None)
    if kind is not None and type(kind).__name__ == "Enum":  # polars' ordered categorical
        return pd.Series(pd.Categorical(np.asarray(groups), list(kind.categories), ordered=True))
    return pd.Series(in_row_order(groups, X)).infer_objects()


def _by_labels(X: TableLike, groups: ArrayLike | None, min_samples: int) -> Groups:
    frame = _as_frame(X, min_samples)
    if groups is None or np.shape(groups) != (len(frame),):
        raise InputError(
            f"groups must have one label for each of the {len(frame)} rows of X, "
            "unless X is a list of tables."
        )
    labels = _as_labels(groups, X)
    if labels.hasnans:
        raise InputError(f"groups has no label for {labels.isna().sum()} of the rows. Drop them.")
    is_text = pd.api.types.is_string_dtype(pd.Series(np.asarray(labels)))
    is_ordered = getattr(labels.dtype, "ordered", False) or not is_text
    codes, names = pd.factorize(labels, sort=is_ordered)
    order = np.arange(len(names))
    if not is_ordered:
        places = _places_of_text(pd.Index(names.tolist()))
        if places is not None:
            order = np.argsort(places, kind="stable")
        come_in_turn = bool((np.diff(codes) >= 0).all())
        is_ordered = places is not None or come_in_turn
    by_label = {}
    for code in order:
        positions = np.flatnonzero(codes == code)
        by_label[names.tolist()[code]] = Group(frame.iloc[positions], positions)
    return Groups(by_label, tuple(frame.columns), hasattr(X, "columns"), is_ordered)


def _by_tables(tables: Mapping[Hashable, TableLike], min_samples: int) -> Groups:
    """Tables with names for their columns may each have their own."""
    by_label: dict[Hashable, Group] = {}
    first = 0
    for label, table in tables.items():
        try:
            frame = _as_frame(table, min_samples)
        except InputError as error:
            raise InputError(f"In the group {label!r}: {error}") from None
        by_label[label] = Group(frame, first + np.arange(len(frame)))
        first += len(frame)
    headers = [tuple(group.frame.columns) for group in by_label.values()]
    are_named = all(hasattr(table, "columns") for table in tables.values())
    if not are_named and len(set(headers)) > 1:
        raise InputError(
            "The tables have different columns, and not all of them have names to match them by. "
            "Pass DataFrames."
        )
    columns = tuple(dict.fromkeys(column for header in headers for column in header))
    return Groups(by_label, columns, are_named, is_ordered=True)


def read_groups(X: GroupedTables, groups: ArrayLike | None, min_samples: int = 2) -> Groups:
    """Tables keep their order. Labels are sorted, or else are as they first appear.

    Text is sorted if it holds dates, or differs only in one number.
    """
    if isinstance(X, Mapping):
        if groups is not None:
            raise InputError("X has a label for each table already, so it takes no groups.")
        return _by_tables(X, min_samples)
    if not (isinstance(X, list | tuple) and len(X) and np.ndim(X[0]) == 2):
        return _by_labels(X, groups, min_samples)
    labels = list(range(len(X))) if groups is None else pd.Index(groups).tolist()
    if len(labels) != len(X) or len(set(labels)) != len(X):
        raise InputError(f"groups must have a label of its own for each of the {len(X)} tables.")
    return _by_tables(dict(zip(labels, X, strict=True)), min_samples)
