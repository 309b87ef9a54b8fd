"""Learn graphs with a known structure from data, fast, and check the answer against CVXPY."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from structgraph._util.driver import Status
from structgraph._util.errors import (
    ConvergenceWarning,
    DataWarning,
    GridEdgeWarning,
    InfeasibleError,
    InputError,
    InternalError,
    SearchError,
    UnsupportedError,
)
from structgraph.api.joint import Joint, JointResult
from structgraph.api.problem import Problem
from structgraph.api.result import Result
from structgraph.linalg.projections import (
    dykstra,
    project_l1_ball,
    project_off_diagonal_l1,
    project_psd,
    project_simplex,
)
from structgraph.modeling.concave import MCP, SCAD, LogPenalty, SpikeSlab
from structgraph.modeling.constraints import (
    Attractive,
    Degree,
    DegreeRange,
    OffDiagonalBudget,
    Support,
    lattice,
)
from structgraph.modeling.couplings import Fused, Group
from structgraph.modeling.discrete import Components, MaxNeighbors, Tree
from structgraph.modeling.losses import Gaussian, Nearest, Smoothness, StudentT
from structgraph.modeling.penalties import L1, LogDegree, SquaredFrobenius
from structgraph.modeling.spaces import Domain, Space
from structgraph.modeling.spectral import KyFan, Spectral
from structgraph.modeling.terms import Constraint, Loss, Penalty
from structgraph.variables.base import Variable
from structgraph.variables.factor import FactorPrecision
from structgraph.variables.generalized_laplacian import GeneralizedLaplacian
from structgraph.variables.laplacian import Bipartite, Laplacian
from structgraph.variables.latent import LatentPrecision
from structgraph.variables.precision import Precision
from structgraph.variables.symmetric import Symmetric
from structgraph.verification import (
    Certificate,
    Report,
    VerificationError,
    certify,
    verify,
    verify_term,
)

if TYPE_CHECKING:
    from structgraph import datasets, metrics, plot, strategies  # noqa: F401
    from structgraph.api.program import from_cvxpy
    from structgraph.estimators import (
        GFA,
        AttractiveGraph,
        BipartiteGraph,
        CustomGraph,
        GraphClustering,
        GraphicalLasso,
        JointGraph,
        KComponentGraph,
        LaplacianGraph,
        LatentGraphicalLasso,
    )
    from structgraph.selection import (
        Backtest,
        GroupTest,
        Path,
        backtest,
        cluster_stability,
        edge_stability,
        edge_tests,
        group_test,
        path,
        rolling,
    )
    from structgraph.verification.comparison import compare

__version__ = "0.3.0"

__all__ = [
    "GFA",
    "L1",
    "MCP",
    "SCAD",
    "Attractive",
    "AttractiveGraph",
    "Backtest",
    "Bipartite",
    "BipartiteGraph",
    "Certificate",
    "Components",
    "Constraint",
    "ConvergenceWarning",
    "CustomGraph",
    "DataWarning",
    "Degree",
    "DegreeRange",
    "Domain",
    "FactorPrecision",
    "Fused",
    "Gaussian",
    "GeneralizedLaplacian",
    "GraphClustering",
    "GraphicalLasso",
    "GridEdgeWarning",
    "Group",
    "GroupTest",
    "InfeasibleError",
    "InputError",
    "InternalError",
    "Joint",
    "JointGraph",
    "JointResult",
    "KComponentGraph",
    "KyFan",
    "Laplacian",
    "LaplacianGraph",
    "LatentGraphicalLasso",
    "LatentPrecision",
    "LogDegree",
    "LogPenalty",
    "Loss",
    "MaxNeighbors",
    "Nearest",
    "OffDiagonalBudget",
    "Path",
    "Penalty",
    "Precision",
    "Problem",
    "Report",
    "Result",
    "SearchError",
    "Smoothness",
    "Space",
    "Spectral",
    "SpikeSlab",
    "SquaredFrobenius",
    "Status",
    "StudentT",
    "Support",
    "Symmetric",
    "Tree",
    "UnsupportedError",
    "Variable",
    "VerificationError",
    "backtest",
    "certify",
    "cluster_stability",
    "compare",
    "dykstra",
    "edge_stability",
    "edge_tests",
    "from_cvxpy",
    "group_test",
    "lattice",
    "path",
    "project_l1_ball",
    "project_off_diagonal_l1",
    "project_psd",
    "project_simplex",
    "rolling",
    "verify",
    "verify_term",
]

_SUBMODULES = ("datasets", "estimators", "metrics", "plot", "selection", "strategies")
_HOMES = {"compare": "verification.comparison", "from_cvxpy": "api.program"}


def __getattr__(name: str) -> Any:
    """Load CVXPY, pandas, scikit-learn, matplotlib and hypothesis only when they are used."""
    if name in _SUBMODULES:
        return import_module(f"structgraph.{name}")
    if name in _HOMES:
        return getattr(import_module(f"structgraph.{_HOMES[name]}"), name)
    if name in __all__:
        estimators = import_module("structgraph.estimators")
        home = estimators if name in estimators.__all__ else import_module("structgraph.selection")
        return getattr(home, name)
    raise AttributeError(f"module 'structgraph' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_SUBMODULES])
