import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

os.environ["MPLBACKEND"] = "Agg"

quiet = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("seeded", derandomize=True, max_examples=60, **quiet)
settings.register_profile("long", max_examples=1600, **quiet)
settings.load_profile("seeded")

DATA = Path(os.environ.get("STRUCTGRAPH_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(scope="session")
def data_folder():
    if not DATA.is_dir():
        pytest.skip("real prices are not part of the project: set STRUCTGRAPH_DATA to their folder")
    return DATA


@pytest.fixture(scope="session")
def log_returns(data_folder):
    def load(name):
        return np.log(pd.read_csv(data_folder / f"{name}.csv.gz", index_col=0)).diff().dropna()

    return load


@pytest.fixture(scope="session")
def sectors(data_folder):
    return pd.read_csv(data_folder / "sectors.csv", index_col=0)["sector"]
