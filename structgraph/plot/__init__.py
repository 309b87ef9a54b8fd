"""Pictures of results. Each returns its matplotlib axes, and needs the ``plot`` extra."""

from structgraph.plot.charts import comparison, convergence, matrix, path, spectrum
from structgraph.plot.networks import bipartite, graph, graphs

__all__ = [
    "bipartite",
    "comparison",
    "convergence",
    "graph",
    "graphs",
    "matrix",
    "path",
    "spectrum",
]
