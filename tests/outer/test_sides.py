"""The estimate by which a bipartite graph's nodes are flipped."""

import numpy as np
import pytest

import structgraph as sg
from structgraph.outer.subproblem import Subproblem
from structgraph.outer.support.attachment import flip_gains


@pytest.mark.parametrize("misplaced", [0, 17, 33])
def test_a_misplaced_node_promises_the_largest_gain(misplaced):
    rng, left = np.random.default_rng(misplaced), np.arange(40) < 20
    W = np.triu(
        rng.uniform(0.5, 2, (40, 40)) * (rng.random((40, 40)) < 0.4) * (left[:, None] ^ left)
    )
    loss = sg.Gaussian(np.linalg.pinv(np.diag((W + W.T).sum(axis=1)) - W - W.T, hermitian=True))
    sides = left ^ (np.arange(40) == misplaced)
    fit = sg.Problem(sg.Laplacian(), loss, [sg.Support(sides[:, None] != sides)]).solve()
    step = Subproblem.of(sg.Problem(sg.Laplacian(), loss)._model)
    gains = flip_gains(step, sides, step.space.vector(fit.matrix))
    assert gains.argmax() == misplaced and gains[misplaced] > 0 > np.median(gains)
