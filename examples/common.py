"""What the example scripts share: their options, reading prices, and saving a picture."""

import argparse
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd


def options(doc, picture, *files):
    """Parse the command line. Each of `files` is a name and its help; a trailing ? is optional."""
    parser = argparse.ArgumentParser(description=doc, formatter_class=argparse.RawTextHelpFormatter)
    for name, text in files:
        optional = {"nargs": "?"} if name.endswith("?") else {}
        parser.add_argument(name.rstrip("?"), type=Path, help=text, **optional)
    parser.add_argument("--output", type=Path, default=Path(picture), help="the picture to save")
    parser.add_argument("--small", action="store_true", help="run at a small size, as a check")
    if any(name.startswith("prices") for name, _ in files):
        parser.add_argument("--date-format", default="ISO8601", help="such as %%d/%%m/%%Y")
    return parser.parse_args()


PRICES = "a CSV of prices: dates in the first column, then one column per asset"


def _read_prices(path, date_format):
    """The prices by date. Raises ValueError, with the cause, rather than misread a file."""
    layout = "Save it with commas, semicolons or tabs, and with the header on its first line."
    with open(path, errors="replace") as file:
        separator = max(",;\t", key=file.readline().count)
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            table = pd.read_csv(
                path, sep=separator, index_col=False, dtype=str, skipinitialspace=True
            ).dropna(how="all")
    except (pd.errors.ParserError, pd.errors.ParserWarning):
        raise ValueError(f"its rows have more columns than its first line. {layout}") from None
    if table.shape[1] < 3:
        raise ValueError(f"it has fewer than two columns of prices. {layout}")
    labels, cells = table.iloc[:, 0], table.iloc[:, 1:].dropna(axis=1, how="all")
    dates = pd.to_datetime(labels.str.strip(), format=date_format, errors="coerce", utc=True)
    if dates.hasnans:
        example = f"{pd.Timestamp('2014-01-31'):{date_format.replace('ISO8601', '%Y-%m-%d')}}"
        raise ValueError(
            f"the row {labels[dates.isna()].iloc[0]!r} does not start with a date like {example}. "
            "Delete any title or total row, or give the dates' form, as in --date-format %d/%m/%Y."
        )
    if dates.duplicated().any():
        raise ValueError(f"the date {labels[dates.duplicated()].iloc[0]} is there twice.")
    numbers = cells
    # Spreadsheets that part the columns with semicolons write decimals with a comma.
    if separator == ";" and not cells.stack().str.contains(".", regex=False).any():
        numbers = cells.replace(",", ".", regex=True)
    prices = numbers.apply(pd.to_numeric, errors="coerce")
    for row, column in np.argwhere(cells.notna() & ~((prices > 0) & np.isfinite(prices))):
        raise ValueError(
            f"{cells.iloc[row, column]!r} in column {cells.columns[column]!r} on "
            f"{labels.iloc[row]} is not a positive price. Correct it, or leave the cell empty."
        )
    return prices.set_axis(dates.dt.tz_localize(None)).sort_index().dropna(how="all")


def log_returns(args):
    """Daily log returns from the CSV of prices, with NaN where an asset has none."""
    try:
        return np.log(_read_prices(args.prices, args.date_format)).diff().iloc[1:]
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot read {args.prices}: {error}")


def save(figure, path):
    """Save a picture and say where."""
    figure.savefig(path, dpi=110, bbox_inches="tight")
    print(f"Saved {path}")
