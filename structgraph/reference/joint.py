"""Several convex models and their ties, as one CVXPY program."""

from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from structgraph._util.driver import Monitor
from structgraph._util.errors import InputError
from structgraph.modeling.expressions import cvx_constraints, remember, values_of
from structgraph.modeling.joint import JointModel
from structgraph.modeling.solution import Solution
from structgraph.modeling.terms import Constraint
from structgraph.reference.programs import Program, program, users_terms, view
from structgraph.reference.solver import MAX_CONE_NODES, Solver, check, read_solution, run_checked
from structgraph.reference.units import Units

MAX_ENTRIES = 4 * MAX_CONE_NODES**2  # of all the matrices together


def check_joint(model: JointModel) -> None:
    """Refuse graphs that are too large together."""
    if (count := len(model.members)) * (p := len(model.nodes)) ** 2 > MAX_ENTRIES:
        raise InputError(
            f"The reference back end takes at most {MAX_ENTRIES:,} matrix entries in all, and "
            f'{count} graphs of {p:,} nodes would take hours. Use backend="fast", and read the gap.'
        )
    for member in model.members:
        check(member)


def joint_program(model: JointModel, literal: bool = False) -> tuple[Program, list[Program]]:
    """The whole program, and each member's. The link's dual is the coupling's subgradient."""
    space, programs = model.space, [program(member, literal) for member in model.members]
    sizes = model.weights * [own.units.objective for own in programs]
    of_x = np.concatenate([own.units.of_x for own in programs])
    units = Units(of_x, np.ones(len(space.nodes)), 1.0 if literal else float(np.median(sizes)))
    xs = [cp.multiply(own.units.of_x, own.variable) for own in programs]
    objective = sum(
        size * own.problem.objective.expr for size, own in zip(sizes, programs, strict=True)
    )
    constraints, link = [part for own in programs for part in own.problem.constraints], None
    if m := len(space.union):
        columns = [
            sparse.csr_array((np.ones(len(rows)), (rows, np.arange(len(rows)))), (m, x.size)) @ x
            for rows, x in zip(space.rows, xs, strict=True)
        ]
        W = cp.Variable((m, len(xs)))
        constraints.append(link := cp.vstack(columns).T / units.typical == W)
        objective += units.typical * model.coupling.cvx(W)
    matrices = [view(member, "matrix", x) for member, x in zip(space.members, xs, strict=True)]
    for term in model.terms:
        if isinstance(term, Constraint):
            constraints += cvx_constraints(term, matrices)
        else:
            objective += term.cvx(matrices)
    copy = None
    if not literal and (model.terms or any(map(users_terms, model.members))):
        copy = cp.Variable(space.size)
        constraints.append(copy == cp.hstack([own.variable for own in programs]))
    whole = cp.Problem(cp.Minimize(objective / units.objective), constraints)
    return Program(whole, None, units, link, copy), programs


def solve_joint(model: JointModel, monitor: Monitor, solver: Solver) -> Solution:
    """Solve a convex model from scratch."""
    check_joint(model)
    stated, programs = joint_program(model)
    space: Any = model.space
    terms = [*model.terms, *(term for member in model.members for term in users_terms(member))]
    outcome = run_checked(stated, terms, space.is_laplacian, monitor, solver)
    size, members = stated.units.objective, []
    for member, own, weight in zip(model.members, programs, model.weights, strict=True):
        own = own._replace(units=own.units._replace(objective=size / weight))
        members.append(read_solution(member, own, outcome, monitor, solver, is_alone=False))
    worst = max(members, key=lambda member: (not member.status.solved, member.residual))
    x, named = np.concatenate([member.x for member in members]), {}
    if np.isfinite(outcome.residual):
        monitor.record(np.nan, worst.residual)
        answer = outcome.answer
        remember(model.terms, space, x, values_of(stated.problem.variables(), answer.primal_vars))
        if stated.link is not None:
            Y = np.reshape(answer.dual_vars[stated.link.id], stated.link.shape, order="F")
            named["coupling"] = Y * size / stated.units.typical
    return replace(worst, x=x, duals=None, other_duals=named, members=tuple(members))
