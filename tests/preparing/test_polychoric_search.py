"""A search on polychoric correlations recovers the graph behind the answers."""

import numpy as np
import pytest

import structgraph as sg
from tests.preparing.test_polychoric import chain


def test_cross_validation_keeps_the_strength_of_the_values_behind():
    model = sg.GraphicalLasso(correlation="polychoric").fit(chain(2000) > np.linspace(-1, 1, 8))
    np.testing.assert_allclose(model.covariance_.diagonal(1), 0.6, atol=0.1)
    assert model.adjacency_.nnz <= 2 * 8


@pytest.mark.parametrize("criterion", ["cv", "ebic"])
def test_rare_answers_that_are_related_get_their_edges(criterion):
    model = sg.GraphicalLasso(correlation="polychoric", criterion=criterion)
    assert (model.fit(chain(1500) > 1.65).adjacency_.diagonal(1) > 0).all()
