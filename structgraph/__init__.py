"""Learn graphs with a known structure from data, fast, and check the answer against CVXPY."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from structgraph.errors import ConvergenceWarning, InfeasibleError, InputError, UnsupportedError
from structgraph.monitor import Status
from structgraph.problem import Problem
from structgraph.projections import (
    dykstra,
    project_l1_ball,
    project_off_diagonal_l1,
    project_psd,
    project_simplex,
)
from structgraph.result import Result
from structgraph.terms.base import Constraint, Penalty
from structgraph.terms.concave import MCP, SCAD, LogPenalty, SpikeSlab
from structgraph.terms.constraints import (
    Attractive,
    Degree,
    DegreeRange,
    OffDiagonalBudget,
    Support,
    lattice,
)
from structgraph.terms.discrete import Components, MaxNeighbors, Tree
from structgraph.terms.losses import Gaussian, Nearest, Smoothness, StudentT
from structgraph.terms.penalties import L1, LogDegree, SquaredFrobenius
from structgraph.terms.spectral import KyFan, Spectral
from structgraph.variables import Bipartite, FactorPrecision, Laplacian, Precision
