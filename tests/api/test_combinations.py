"""Every variable and loss, with every pair of terms, solves and agrees or is refused when built."""

from pathlib import Path

import pytest

import structgraph as sg
from examples.combinations import REFUSALS, catalogue, declare, table, term_sets
from structgraph._util.errors import UnboundedError
from tests import oracle

# The factor model needs data that has such factors: without a budget, it has no minimum otherwise.
SAMPLES = {
    False: oracle.clustered_samples(6, 40),
    True: oracle.standardise(sg.datasets.factor_graph(6, 2, loadings=(0.8, 1.2)).sample(2000)),
}
VARIABLES, LOSSES, TERMS = catalogue(SAMPLES[False])


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("variable", VARIABLES)
def test_every_pair_of_terms(variable, loss):
    variables, losses, terms = catalogue(SAMPLES[variable == "FactorPrecision"])
    for names in term_sets(terms):
        try:
            problem = declare(variables[variable], losses[loss](), [terms[name] for name in names])
        except REFUSALS as refusal:
            assert ":" in str(refusal) or " so " in str(refusal), "a refusal gives its reason"
            continue
        try:
            fit = problem.solve()
        except UnboundedError:
            # A linear loss on a free matrix has a minimum only if another term outgrows it.
            assert (variable, loss) == ("Symmetric", "Smoothness"), names
            with pytest.raises(UnboundedError):
                problem.solve("reference")
            continue
        report = sg.verify(lambda _, fit=fit: fit, problem)
        assert report.verdict == "agree", (names, report)
        assert "Solver: " in problem.explain()
        if variable != "FactorPrecision" and not problem._model.discrete:
            reference = problem.solve("reference", start=fit)
            assert reference.objective == pytest.approx(fit.objective, rel=1e-6, abs=6e-6), names


@pytest.mark.parametrize(
    ("variable", "loss", "names"),
    [
        ("Laplacian", "Gaussian", "LogPenalty Components Degree"),
        ("Laplacian", "Nearest", "Components Degree"),
        ("Laplacian", "StudentT", "Components Degree"),
        ("Laplacian", "Gaussian", "MaxNeighbors Degree"),
        ("Laplacian", "Gaussian", "Tree"),
        ("Laplacian", "Gaussian", "Spectral"),
        ("Laplacian", "Smoothness", "LogDegree SquaredFrobenius"),
        ("Laplacian", "Smoothness", "Degree SquaredFrobenius Components"),
        ("Bipartite(left)", "Gaussian", "LogPenalty Degree Components"),
        ("Bipartite(left)", "StudentT", "Degree Components"),
        ("Bipartite(left)", "Nearest", "Degree"),
        ("Bipartite(None)", "Gaussian", "Components"),
        ("Precision", "StudentT", "SpikeSlab"),
        ("Precision", "Gaussian", "Tree"),
        ("FactorPrecision", "Gaussian", "OffDiagonalBudget"),
    ],
)
def test_named_formulations_solve_from_scratch_on_both_back_ends(variable, loss, names):
    variables, losses, terms = catalogue(SAMPLES[variable == "FactorPrecision"])
    problem = declare(variables[variable], losses[loss](), [terms[name] for name in names.split()])
    fast, reference = problem.solve(), problem.solve("reference")
    assert reference.objective == pytest.approx(fast.objective, rel=1e-6, abs=6e-6)
    assert max(reference.violations.values(), default=0) < 1e-5


def test_the_manual_has_the_current_table():
    assert table() in (Path(__file__).parents[2] / "docs" / "combinations.md").read_text()
