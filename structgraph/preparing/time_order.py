"""Read dates however they are written, and refuse rows whose dates are out of order."""

import numpy as np
import pandas as pd

from structgraph._util.errors import InputError


def _parsed(text: pd.Index, **options: str | bool) -> pd.DatetimeIndex:
    return pd.to_datetime(text, errors="coerce", utc=True, **options)


def date_readings(labels: pd.Index) -> list[pd.Index]:
    """Each usual way to read all the labels as dates. There is none if they are no dates."""
    if isinstance(labels, pd.CategoricalIndex):
        labels = pd.Index(np.asarray(labels))
    if isinstance(labels, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex):
        return [labels]
    if labels.dtype.kind in "biuf":
        return []
    text = labels.astype(str)
    if pd.to_numeric(text, errors="coerce").notna().all():
        return []
    dates = _parsed(text, format="ISO8601")
    if not dates.hasnans:
        return [dates]
    quarters = text.str.replace(r"^(Q\d)\W?(\d{4})$", r"\2\1", regex=True)
    are_quarters = quarters.str.fullmatch(r"\d{4}-?Q[1-4]")
    if are_quarters.any():
        return [pd.PeriodIndex(quarters, freq="Q")] if are_quarters.all() else []
    slashed = text.str.replace(r"[-.]", "/", regex=True)
    readings = [_parsed(slashed, format=form) for form in ("%m/%d/%Y", "%d/%m/%Y")]
    if all(dates.hasnans for dates in readings):
        readings = [
            _parsed(text, format="mixed", dayfirst=day_first) for day_first in (False, True)
        ]
    return [dates for dates in readings if not dates.hasnans]


def check_time_order(index: pd.Index) -> None:
    """The first level that holds dates decides. It is in order if any reading of it is."""
    for level in range(index.nlevels):
        readings = date_readings(index.get_level_values(level))
        if any(dates.is_monotonic_increasing for dates in readings):
            return
        if readings:
            raise InputError(
                "The dates are not in order, so a window would see the future. Sort them."
            )
