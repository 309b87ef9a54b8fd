"""The driver, the line search and the accelerator."""

import numpy as np
import pytest

from structgraph._util.driver import Monitor, Progress
from structgraph.linalg.anderson import Anderson
from structgraph.linalg.line_search import line_search


@pytest.mark.parametrize(
    ("residuals", "limits", "status", "n_iter"),
    [
        ([1, 0.1, 1e-7, 1e-9], {}, "optimal", 3),
        ([1, 0.1, 0.01], {"max_iter": 2}, "max_iter", 2),
        ([1, 0.1], {"deadline": 0.0}, "time_limit", 1),
        ([1, 0.1], {}, "stalled", 2),
        ([1, 0.5, *[0.49] * 50], {}, "stalled", 6),
        (0.9 ** np.arange(0, 100, 2), {}, "max_iter", 20),
    ],
)
def test_the_driver_says_why_it_stopped(residuals, limits, status, n_iter):
    monitor = Monitor(1e-6, **limits)
    ending = monitor.run(map(Progress, residuals), max_iter=20, patience=3)
    assert (ending.status, len(monitor.history)) == (status, n_iter)
    assert ending.residual == residuals[n_iter - 1]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda t: t * t / 2 - t, 1.0),
        (lambda t: 2 * t * t - t, 0.25),
        (lambda t: -t if t < 0.3 else np.inf, 0.25),
        (lambda t: t, 0.0),
    ],
    ids=["full step", "parabola", "domain", "no descent"],
)
def test_the_line_search(change, expected):
    calls = []
    assert line_search(lambda t: calls.append(t) or change(t), -1.0, 0.0) == expected == calls[-1]


def test_the_line_search_lengthens_a_step_that_is_too_short():
    assert line_search(lambda t: -t, -1.0, 0.0, is_too_short=lambda t: t < 10) == 16


def test_anderson_solves_a_linear_map_and_refuses_a_worse_point():
    rates, anderson, x = np.array([0.99, 0.9, -0.95]), Anderson(4), np.zeros(3)
    for _ in range(8):
        x = anderson.propose(x, rates * x + 1)
    assert x == pytest.approx(1 / (1 - rates), rel=1e-4)
    assert anderson.accept(1.0) and anderson.accept(2.0)  # only an extrapolated point is judged
    anderson.propose(x, x + 1)
    assert not anderson.accept(2.5)
