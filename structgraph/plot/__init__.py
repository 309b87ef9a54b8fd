"""Pictures of results. Each picture returns its matplotlib axes, and needs the ``plot`` extra."""

from structgraph.plot.charts import comparison, convergence, path, spectrum
from structgraph.plot.heatmap import matrix
from structgraph.plot.networks import bipartite, graph, graphs, positions

__all__ = [
    "bipartite",
    "comparison",
    "convergence",
    "graph",
    "graphs",
    "matrix",
    "path",
    "positions",
    "spectrum",
]
