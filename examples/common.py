"""What the example scripts share: their options, reading prices, and saving a picture."""

import argparse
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
    return parser.parse_args()


PRICES = "a CSV of prices: dates in the first column, then one column per asset"


def log_returns(path):
    """Daily log returns from a CSV of prices, without the days on which any is missing."""
    return np.log(pd.read_csv(path, index_col=0, parse_dates=True).sort_index()).diff().dropna()


def save(figure, path):
    """Save a picture and say where."""
    figure.savefig(path, dpi=110, bbox_inches="tight")
    print(f"Saved {path}")
