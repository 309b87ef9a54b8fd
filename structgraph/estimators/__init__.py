"""Estimators in the style of scikit-learn, each thin over `Problem`."""

from structgraph.estimators.base import GraphEstimator
from structgraph.estimators.joint import JointGraph
from structgraph.estimators.laplacian import BipartiteGraph, KComponentGraph, LaplacianGraph
from structgraph.estimators.precision import (
    GFA,
    AttractiveGraph,
    GraphicalLasso,
    LatentGraphicalLasso,
)
from structgraph.estimators.rows import GraphClustering

__all__ = [
    "GFA",
    "AttractiveGraph",
    "BipartiteGraph",
    "GraphClustering",
    "GraphEstimator",
    "GraphicalLasso",
    "JointGraph",
    "KComponentGraph",
    "LaplacianGraph",
    "LatentGraphicalLasso",
]
