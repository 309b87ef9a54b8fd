"""The manual's code blocks and the example scripts run."""

import ast
import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from structgraph import datasets

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PAGES = [page for page in PAGES if BLOCK.search(page.read_text())]


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks(page):
    Path("page.py").write_text("\n".join(BLOCK.findall(page.read_text())))
    assert "sg" in runpy.run_path("page.py", run_name="__main__")


def test_the_tutorials_terms_take_ten_lines_or_fewer():
    blocks = BLOCK.findall((ROOT / "docs" / "new-terms.md").read_text())
    classes = [n for block in blocks for n in ast.parse(block).body if isinstance(n, ast.ClassDef)]
    assert len(classes) >= 3
    for node in classes:
        assert node.end_lineno - node.lineno + 1 + len(node.decorator_list) <= 10, node.name


@pytest.mark.parametrize(
    ("script", "files", "expected"),
    [
        ("quickstart", [], "Cluster 3 (4 stocks): C8 C9 C10 C11\n  Against CVXPY: agree"),
        ("quickstart", ["prices.csv"], "Not checked: above 40 nodes"),
        ("gfa_recovery", [], "BAGUS"),
        ("gfa_backtest", ["prices.csv"], "Chosen before 2018"),
        ("structures", [], "tree         edge F1 1.000"),
        ("sectors", ["prices.csv", "sectors.csv"], "adjusted Rand index  1.000"),
        ("digits", [], "10-component graph"),
    ],
)
def test_examples(script, files, expected, monkeypatch, capsys):
    returns, sectors = datasets.sector_returns(124, 3, 600)
    if script == "quickstart":  # one large cluster, and two that are quick to check
        returns = returns.iloc[:, [*range(50), *range(-8, 0)]]
    np.exp(returns.cumsum()).set_axis(pd.bdate_range("2017", periods=600)).to_csv("prices.csv")
    names = {"A": "Industrials", "B": "Energy", "C": "Consumer Staples"}
    sectors.map(names).rename("sector").to_csv("sectors.csv")
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr(sys, "argv", [script, *files, "--small", "--output", "out.png"])
    runpy.run_path(str(ROOT / "examples" / f"{script}.py"))
    assert expected in capsys.readouterr().out
    assert plt.imread("out.png").std() > 0
