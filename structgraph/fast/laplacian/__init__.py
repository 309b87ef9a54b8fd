"""Second-order methods on a Laplacian's edge weights."""
