"""Estimators in the style of scikit-learn, each thin over `Problem`."""

from structgraph.estimators.base import GraphEstimator
from structgraph.estimators.components import BipartiteGraph, KComponentGraph
from structgraph.estimators.custom import CustomGraph
from structgraph.estimators.gfa import GFA
from structgraph.estimators.joint import JointGraph
from structgraph.estimators.laplacian import LaplacianGraph
from structgraph.estimators.lasso import AttractiveGraph, GraphicalLasso
from structgraph.estimators.latent import LatentGraphicalLasso
from structgraph.estimators.rows import GraphClustering

__all__ = [
    "GFA",
    "AttractiveGraph",
    "BipartiteGraph",
    "CustomGraph",
    "GraphClustering",
    "GraphEstimator",
    "GraphicalLasso",
    "JointGraph",
    "KComponentGraph",
    "LaplacianGraph",
    "LatentGraphicalLasso",
]
