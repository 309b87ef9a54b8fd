"""The PyTorch layer. These tests skip where PyTorch is not installed."""

import re
from copy import deepcopy
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import structgraph as sg
from tests.derivatives.bank import covariance, hollow, lasso, samples
from tests.test_manual import run_example

torch = pytest.importorskip("torch")

from structgraph.torch import Layer  # noqa: E402

P = 4
RNG = np.random.default_rng(0)
S, OTHER = covariance(RNG, P), covariance(RNG, P)
X = samples(RNG, P)[:6]
WEIGHTS = hollow(RNG.uniform(0.1, 0.4, (P, P)))


def written():
    G, weight, degrees = sg.Laplacian(nodes=P), cp.Parameter(nonneg=True), cp.Parameter(P)
    problem = sg.Problem(G, sg.Gaussian(S) + weight * cp.norm(G.weights), [G.degrees == degrees])
    return problem, ["S", weight, degrees], [S, 0.3, [1.0, 1.1, 0.9, 1.2]]


def program():
    A, T = cp.Variable((P, P), PSD=True), cp.Parameter((P, P), symmetric=True)
    objective = cp.trace(T @ A) - cp.log_det(A) + 0.2 * cp.sum(cp.abs(A))
    return sg.from_cvxpy(cp.Problem(cp.Minimize(objective))), [T], [S]


CASES = {
    "lasso": lambda: (lasso(np.eye(P)), ["S", "alpha"], [S, 0.3]),
    "weights": lambda: (lasso(S, np.zeros((P, P))), ["alpha"], [WEIGHTS]),
    "batch": lambda: (lasso(S), ["S", "alpha"], [[S, OTHER], [[0.2], [0.3]]]),
    "samples": lambda: (
        sg.Problem(sg.Laplacian(), 2 * sg.Gaussian.from_samples(X) + sg.L1(1.0), [sg.Degree(1.0)]),
        ["X"],
        [X],
    ),
    "latent": lambda: (lasso(S, 0.2, lambda: sg.LatentPrecision(1.0)), ["beta"], [0.3]),
    "nearest": lambda: (sg.Problem(sg.Laplacian(), sg.Nearest(-S)), ["L0"], [np.eye(P) - S]),
    "joint": lambda: (
        sg.Joint([lasso(S), lasso(S)], sg.Fused(1.0)),
        [("S", 1), ("alpha", 0), "beta"],
        [OTHER, 0.15, 0.1],
    ),
    "written": written,
    "program": program,
}


def tensor(value):
    return torch.tensor(np.array(value), requires_grad=True)


@pytest.mark.parametrize("name", CASES)
def test_gradcheck(name):
    problem, inputs, values = CASES[name]()
    layer = Layer(problem, inputs, tol=1e-9)
    tensors = list(map(tensor, values))
    options = {"eps": 1e-4, "atol": 1e-4, "fast_mode": name not in ("lasso", "weights")}
    assert torch.autograd.gradcheck(layer, tensors, **options)
    outputs = layer(*tensors)
    (outputs[0] ** 2).sum().backward()
    assert all(t.grad.abs().max() > 1e-3 for t in tensors)


def test_a_batch_broadcasts_and_keeps_its_type_and_its_nodes():
    named = lasso(pd.DataFrame(np.eye(P), list("dcba"), list("dcba")))
    layer = Layer(named, ["S", "alpha"])
    found = layer(torch.tensor(np.array([S, OTHER])).float(), np.array([[0.1], [0.2], [0.3]]))
    assert found.shape == (3, 2, P, P) and found.dtype == torch.float32
    np.testing.assert_allclose(found[2, 1], lasso(OTHER, 0.3).solve().matrix, atol=1e-4)
    assert layer.results[-1].nodes == tuple("dcba")


def test_a_copy_of_a_layer_takes_the_same_parameters():
    problem, inputs, _ = program()
    layer = Layer(problem, inputs)
    layer(S)
    torch.testing.assert_close(deepcopy(layer)(OTHER), layer(OTHER), atol=1e-4, rtol=0)


def test_a_warm_start_saves_iterations():
    counts = {}
    for warm_start in True, False:
        layer = Layer(lasso(S, 0.01, sg.Laplacian), warm_start=warm_start)
        layer(np.array([S, OTHER]))
        layer(1.001 * np.array([S, OTHER]))
        counts[warm_start] = sum(fit.n_iter for fit in layer.results)
    assert counts[True] < counts[False]


def test_a_later_call_changes_no_earlier_gradient_and_no_parameter():
    problem, inputs, values = written()
    layer = Layer(problem, inputs)
    weight = tensor(values[1])
    (alone,) = torch.autograd.grad(layer(S, weight, values[2])[0, 1], weight)
    first = layer(S, weight, values[2])
    layer(OTHER, 2.0, values[2])
    assert torch.autograd.grad(first[0, 1], weight)[0].item() == pytest.approx(
        alone.item(), rel=1e-3
    )
    assert inputs[1].value is None


@pytest.mark.parametrize(
    ("work", "cause"),
    [
        (lambda: Layer(lasso(S), ["X"]), "no input 'X'"),
        (lambda: Layer(lasso(S), "S"), "a list of names"),
        (lambda: Layer(lasso(S), ["S", ("S", 0)]), "twice"),
        (lambda: Layer(lasso(S), [cp.Parameter(name="stray")])(1.0), "no cp.Parameter stray"),
        (lambda: Layer(sg.Joint([lasso(S), lasso(S)])), "Several terms"),
        (lambda: Layer(lasso(S))(S, 0.1), "1 inputs, not 2"),
        (lambda: Layer(lasso(S))(S[0]), "needs 2 axes"),
        (lambda: Layer(lasso(S))(S[:2]), "square"),
        (lambda: Layer(lasso(S))(np.eye(3)), "4 nodes"),
        (lambda: Layer(lasso(S))(np.zeros((0, P, P))), "empty"),
        (lambda: Layer(lasso(S))(S * np.nan), "NaN"),
        (lambda: Layer(lasso(S), ["alpha"])(-0.1), "alpha"),
        (lambda: Layer(lasso(S), ["alpha"])([0.1, -0.1]), "position 1 .* alpha"),
        (lambda: Layer(lasso(S), ["S", "alpha"])([S, S], [0.1] * 3), "do not broadcast"),
        (lambda: Layer(*written()[:2])(S, -1.0, np.ones(P)), "cannot take .* nonnegative"),
    ],
)
def test_bad_input_is_refused(work, cause):
    with pytest.raises(sg.InputError, match=cause):
        work()


def test_a_dataframe_is_aligned_by_name():
    names = list("abcd")
    named, weights = (pd.DataFrame(A, names, names) for A in (S, WEIGHTS + WEIGHTS.T))
    layer = Layer(lasso(named, weights), ["S", "alpha"])
    order = [2, 0, 3, 1]
    shuffled = layer(named.iloc[order, order], weights.iloc[::-1, order])
    assert torch.allclose(shuffled, layer(S, weights.to_numpy()), atol=1e-5)
    with pytest.raises(sg.InputError, match="unknown names"):
        layer(named.rename(columns={"a": "z"}), WEIGHTS)


def test_a_kink_that_the_loss_ignores_is_no_fault():
    alpha = tensor([0.1, np.abs(hollow(S)).max()])
    layer = Layer(lasso(S), ["alpha"])
    layer(alpha)[0].sum().backward()
    assert alpha.grad[0] != 0 == alpha.grad[1]
    with pytest.raises(sg.UnsupportedError, match="position 1"):
        layer(alpha).sum().backward()


def test_an_overflow_passes_on_as_nan():
    alpha = tensor([0.1, 0.2])
    (Layer(lasso(S), ["alpha"])(alpha).sum((1, 2)) @ tensor([1, np.inf])).backward()
    assert alpha.grad.isnan().tolist() == [False, True]


def test_the_answer_has_the_widest_type():
    layer = Layer(lasso(S), ["alpha", "S"])
    assert layer(torch.tensor(0.1, dtype=torch.float32), tensor(S)).dtype == torch.float64


def test_a_product_in_float32_is_semidefinite():
    G, Q = sg.Precision(nodes=P), cp.Parameter((P, P), PSD=True)
    layer = Layer(sg.Problem(G, sg.Gaussian(S) + cp.trace(Q @ G.matrix)), [Q])
    rows = torch.tensor(X[:, None], dtype=torch.float32)
    expected = np.linalg.inv(S + X[:, :, None] * X[:, None])
    assert layer(rows.mT @ rows).numpy() == pytest.approx(expected, abs=1e-3)
    with pytest.raises(sg.InputError, match="semidefinite"):
        layer(-0.01 * S)


def test_what_has_no_gradient_is_refused():
    with pytest.raises(sg.UnsupportedError, match="MCP is not convex"):
        Layer(sg.Problem(sg.Precision(), sg.Gaussian(S) + sg.MCP(0.1)))(S)
    given = tensor(S)
    with pytest.raises(RuntimeError, match="first derivatives only"):
        torch.autograd.grad(Layer(lasso(S))(given).sum(), given, create_graph=True)


def test_the_manuals_blocks_for_pytorch():
    page = (Path(__file__).parents[2] / "docs" / "derivatives.md").read_text()
    (block,) = re.findall(r"^```py\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    names = {}
    exec(block, names)
    assert names["losses"][-1] < names["losses"][0]


def test_the_example_learns_penalties(monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    run_example("learned_penalties", [], monkeypatch)
    printed = capsys.readouterr().out
    assert "from 2018" in printed and "nan" not in printed.lower()
    slopes = re.search(r"of_pair: \[(.*?)\]", printed)[1].split()
    assert any(float(slope) for slope in slopes)
    assert Path("out.png").exists()
