"""The manual's code blocks and the example scripts run."""

import ast
import re
import runpy
import sys
import warnings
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


def run_example(script, arguments, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)
    monkeypatch.setattr(sys, "argv", [script, *arguments, "--small", "--output", "out.png"])
    runpy.run_path(str(ROOT / "examples" / f"{script}.py"))


PRICES = np.exp(datasets.sector_returns(9, 3, 300)[0].cumsum()).round(6).rename_axis("Date")
CSV = PRICES.to_csv()


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CSV, []),
        (PRICES[::-1].to_csv(), []),
        (CSV.replace("\n", ",\n"), []),
        (CSV.replace("\n", ",\n").replace(",\n", "\n", 1), []),
        (PRICES.assign(A0=PRICES.A0[200:]).to_csv(), []),
        (PRICES.to_csv(date_format="%d.%m.%Y"), ["--date-format", "%d.%m.%Y"]),
        (PRICES.to_csv(sep=";"), []),
        (PRICES.to_csv(sep=";", decimal=","), []),
        (PRICES.to_csv(sep="\t"), []),
    ],
    ids=[
        "clean",
        "newest first",
        "trailing commas",
        "all but the header",
        "late",
        "day first",
        "semicolons",
        "decimal commas",
        "tabs",
    ],
)
def test_the_quickstart_reads_a_csv(text, options, monkeypatch, capsys):
    Path("prices.csv").write_text(text)
    run_example("quickstart", ["prices.csv", *options], monkeypatch)
    printed = capsys.readouterr().out
    assert "3 cluster(s) among 9 stocks, from 299 days" in printed
    assert "A0 A1 A2\n  Against CVXPY: agree" in printed


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PRICES.to_csv(date_format="%d/%m/%Y"), "'01/01/2020' does not start with a date"),
        (CSV + "Total" + ",1" * 9, "'Total' does not start with a date"),
        (PRICES.to_csv(sep="|"), "commas, semicolons or tabs"),
        ("My prices\n" + CSV, "header on its first line"),
        (CSV.replace(str(PRICES.B3.iloc[5]), "halted"), "'halted' in column 'B3' on 2020-01-08"),
        (CSV + CSV.splitlines()[-1], "twice"),
        (PRICES.assign(B3=1.0).to_csv(), "'B3' are constant"),
    ],
    ids=["day first", "total", "bars", "title", "text", "repeat", "constant"],
)
def test_the_quickstart_names_what_it_cannot_read(text, cause, monkeypatch):
    Path("prices.csv").write_text(text)
    with pytest.raises(SystemExit, match=cause) as caught:
        run_example("quickstart", ["prices.csv"], monkeypatch)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("script", "files", "expected"),
    [
        ("quickstart", [], "Cluster 3 (4 stocks): C8 C9 C10 C11\n  Against CVXPY: agree"),
        ("quickstart", ["prices.csv"], "By duality: feasible"),
        ("gfa_recovery", [], "BAGUS"),
        ("gfa_backtest", ["prices.csv"], "Chosen before 2018"),
        ("structures", [], "tree         edge F1 1.000"),
        ("sectors", ["prices.csv", "sectors.csv"], "adjusted Rand index  1.000"),
        ("market", ["prices.csv", "sectors.csv"], "pairs split or joined"),
        ("validate_sklearn", [], "verdict"),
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
    run_example(script, files, monkeypatch)
    assert expected in capsys.readouterr().out
    assert plt.imread("out.png").std() > 0
