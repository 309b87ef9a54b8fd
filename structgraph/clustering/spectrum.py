"""The lowest eigenpairs of the normalised Laplacian of a sparse graph."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import ArpackNoConvergence, eigsh

from structgraph._util.arrays import Array
from structgraph.linalg.dense import leading_eigenpairs

NODES_PER_VECTOR = 5  # of Lanczos's basis; with fewer, a dense solver is quicker
SPARE_VECTORS = 40  # in that basis, to tell apart the tiny eigenvalues of as many far clusters
RESTARTS = 100  # several times what a graph in many dimensions needs
SHIFT = 1 + 1e-9  # just above the spectrum, so that the shifted matrix has an inverse


class Spectrum(NamedTuple):
    """Eigenvalues in ascending order, and their eigenvectors in columns."""

    values: Array
    vectors: Array


def _leading_eigenpairs(A: sparse.csr_array, count: int) -> tuple[Array, Array]:
    p = A.shape[0]
    basis = 2 * count + SPARE_VECTORS
    if p < NODES_PER_VECTOR * basis:
        return leading_eigenpairs(A.toarray(), min(count, p))
    start = np.random.default_rng(0).standard_normal(p)
    try:
        values, vectors = eigsh(A, count, which="LA", v0=start, ncv=basis, maxiter=RESTARTS)
    except ArpackNoConvergence:
        # Eigenvalues crowd together where a graph has many thin cuts, so its factors are sparse.
        values, vectors = eigsh(A.tocsc(), count, sigma=SHIFT, v0=start, ncv=basis)
    return values, vectors


def _of_component(W: sparse.csr_array, count: int) -> Spectrum:
    if W.shape[0] == 1:
        return Spectrum(np.zeros(1), np.ones((1, 1)))
    scale = W.sum(axis=1) ** -0.5
    values, vectors = _leading_eigenpairs(sparse.csr_array(W * scale * scale[:, None]), count)
    return Spectrum(1 - values, vectors)


def lowest_eigenpairs(W: sparse.csr_array, count: int) -> Spectrum:
    """Each component is solved alone, since Lanczos's method can miss a repeated eigenvalue."""
    n_components, components = connected_components(W)
    members = [np.flatnonzero(components == component) for component in range(n_components)]
    most_in_one = max(count - n_components, 0) + 1  # each of the others has an eigenvalue of 0
    spectra = [_of_component(W[nodes][:, nodes], most_in_one) for nodes in members]
    lowest = sorted(
        (value, component, column)
        for component, spectrum in enumerate(spectra)
        for column, value in enumerate(spectrum.values)
    )[:count]
    values = np.empty(len(lowest))
    vectors = np.zeros((W.shape[0], len(lowest)))
    for position, (value, component, column) in enumerate(lowest):
        values[position] = value
        vectors[members[component], position] = spectra[component].vectors[:, column]
    return Spectrum(values, vectors)
