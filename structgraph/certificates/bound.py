"""Bound how far a point is from the optimum of a canonical form.

Every atom lies above an affine minorant. If the slopes of the minorants cancel the cost, their sum
is a constant below the optimum, and the point's gap is the sum of each atom's height above its
minorant there. A solver's multipliers only suggest the slopes. What they fail to cancel is taken up
by the atoms on the edges or by the log-det, so that poor multipliers give a loose bound and never a
wrong one.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from structgraph._util.arrays import Array
from structgraph.canonical.atoms import (
    Atom,
    Box,
    L1Ball,
    NegativeLog,
    Norm1,
    Quadratic,
    SemidefiniteCone,
    separable_prox,
)
from structgraph.canonical.form import Form, Part
from structgraph.canonical.lowering import Lowered, Lowering
from structgraph.canonical.maps import DEGREES, DIAGONAL, EDGES, LOW_RANK, Map, Rows
from structgraph.certificates.latent import latent_gap
from structgraph.certificates.log_det import LogDetTangent
from structgraph.certificates.minorants import cancelling_minorants, minorant
from structgraph.linalg.projections import project_psd
from structgraph.modeling.latent import LatentSpace
from structgraph.modeling.solution import Solution

NEGLIGIBLE = 1e-9  # of a log-det's gap, per node: not worth a second attempt


@dataclass
class _Minorants:
    """The sum of the minorants of the atoms that couple the entries of x.

    Those of sets and of logarithms stay minorants when they are shrunk, so they are kept apart.
    """

    slope: Array
    height: float
    shrinkable_slope: Array
    shrinkable_height: float = 0.0
    log_weight: float = 0.0

    def shrunk_height(self, t: float) -> float:
        """The height at the point, once the shrinkable slopes are multiplied by t."""
        of_logs = self.log_weight * (t - 1 - np.log(t)) if self.log_weight else 0.0
        return float(self.height + t * self.shrinkable_height + of_logs)


def _adjoint(form: Form, map_: Map, y: Array) -> Array:
    if map_ is DEGREES:
        return form.space.edges.end_sums(y)
    return np.asarray((map_.operator(form.space).T @ y)[: form.space.size])


def _degree_multipliers(form: Form, x: Array, gradient: Array) -> Array:
    """For a bare matrix: those that best cancel the gradient on its edges, by least squares."""
    used, degrees = np.flatnonzero(x), form.space.diagonal(x)
    edges, w = form.space.edges.select(used), x[used]
    at_bound = (degrees < form.low * (1 + 1e-5)) | (degrees > form.high * (1 - 1e-5))
    root = at_bound / np.sqrt(np.where(degrees > 0, degrees, 1.0))
    right = -root * edges.degrees(w * (gradient[used] + form.curvature(EDGES) * w))
    normal = LinearOperator(
        (len(root),) * 2, lambda v: root * edges.degrees(w * edges.end_sums(root * v)), dtype=float
    )
    return np.asarray(root * cg(normal, right, rtol=1e-11, maxiter=200)[0])


def _minorants(form: Form, solution: Solution, tangent: LogDetTangent | None) -> _Minorants:
    space, x = form.space, solution.x
    found = _Minorants(form.cost[: space.size].copy(), 0.0, np.zeros(space.size))
    coupled = []  # with the auxiliary variables
    if tangent is not None:
        found.shrinkable_slope += tangent.slope
        found.log_weight += len(space.nodes) - space.nullity
    # The degree bounds come last, since their multipliers may be estimated from the rest.
    for atom, map_ in sorted(form.parts, key=lambda p: p.map is DEGREES and type(p.atom) is Box):
        if (
            atom is form.log_det
            or map_ in (EDGES, LOW_RANK)
            or (map_ is DIAGONAL and atom.separable)
        ):
            continue
        z = map_.apply(space, x)
        y = solution.duals if map_ is DEGREES else solution.other_duals.get(map_.name)
        if y is None and map_ is DEGREES and isinstance(atom, Box):
            y = _degree_multipliers(form, x[: space.size], found.slope + found.shrinkable_slope)
        if y is None or np.shape(y) != z.shape or not np.isfinite(y).all():
            y = np.zeros(len(z))
        if isinstance(map_, Rows) and map_.matrix[:, space.size :].nnz:
            coupled.append((atom, z, y, map_))
        elif isinstance(atom, Box):
            ends = np.where(y > 0, atom.high, atom.low)
            y, ends = np.where(np.isfinite(ends), y, 0.0), np.where(np.isfinite(ends), ends, 0.0)
            found.shrinkable_height += float(y @ (ends - z))
            found.shrinkable_slope += _adjoint(form, map_, y)
        elif isinstance(atom, NegativeLog):
            found.log_weight += atom.weight * len(z)
            found.shrinkable_slope += _adjoint(form, map_, atom.gradient(z))
        elif isinstance(atom, SemidefiniteCone):
            y = -project_psd(-y.reshape(len(space.nodes), -1)).ravel()
            found.height -= float(y @ z)
            found.slope += _adjoint(form, map_, y)
        elif not hasattr(atom, "gradient"):
            y, height = minorant(atom, z, y)
            found.height += height
            found.slope += _adjoint(form, map_, y)
        else:
            found.slope += _adjoint(form, map_, atom.gradient(z))
    if coupled:
        atoms, points, slopes, maps = map(list, zip(*coupled, strict=True))
        A = sparse.vstack([map_.matrix[:, space.size :] for map_ in maps], format="csr")
        # The size of the objective over that of the auxiliary variables
        size = np.abs(found.slope) @ np.abs(x[: space.size]) / np.abs(x).max()
        pairs = cancelling_minorants(atoms, points, slopes, A, form.cost[space.size :], size)
        for map_, (y, height) in zip(maps, pairs or [], strict=False):
            found.height += height
            found.slope += _adjoint(form, map_, y)
        found.height += 0.0 if pairs else np.inf
    elif form.cost[space.size :].any():
        found.height = np.inf
    return found


def _budget_multiplier(form: Form, solution: Solution, gradient: Array) -> float:
    """The solver's, or else the one under which scaling the edges gains nothing."""
    if "budget" in solution.other_duals:
        return float(np.max(solution.other_duals["budget"], initial=0.0))
    w, gradient = form.space.weights(solution.x), form.space.weights(gradient)
    if not form.budget:
        return float(np.abs(gradient).max(initial=0))
    if 2 * np.abs(w).sum() < 0.999 * form.budget:
        return 0.0
    slope = (gradient + form.curvature(EDGES) * w) @ w + 2 * form.l1 @ np.abs(w)
    return max(-float(slope / np.abs(w).sum()), 0.0)


def _height(atoms: list[Atom], slope: Array, z: Array, lowest: Array) -> float:
    """How far ``slope'z + atoms(z)`` is above its value at its minimiser, `lowest`."""
    return float(slope @ (z - lowest)) + sum(a.value(z) - a.value(lowest) for a in atoms)


def _separable_gap(atoms: list[Atom], slope: Array, z: Array, cap: Array | float = np.inf) -> float:
    """Minimise a slope and separable atoms exactly. `cap` is implied by other constraints."""
    if not len(z):
        return 0.0
    rest = [atom for atom in atoms if not isinstance(atom, Quadratic)]
    if curvature := sum(atom.weight for atom in atoms if isinstance(atom, Quadratic)):
        return _height(atoms, slope, z, separable_prox(rest, -slope / curvature, 1 / curvature))
    if len(rest) > 1:
        return np.inf
    (atom,) = rest
    if isinstance(atom, Box):
        lowest = np.where(slope < 0, np.minimum(atom.high, cap), atom.low)
    else:
        assert isinstance(atom, NegativeLog)
        lowest = np.where(slope > 0, atom.weight / slope - atom.offset, np.inf)
    return _height(rest, slope, z, lowest) if np.isfinite(lowest).all() else np.inf


def _by_shrinking(form: Form, x: Array, found: _Minorants, on_edges: list[Atom]) -> float:
    """Shrink the multipliers until no weight could grow for ever. The gap is of first order."""
    space, t, cap = form.space, 1.0, np.array(form.budget / 2)
    if form.is_laplacian and not form.curvature(EDGES):
        if form.bounds_degrees:
            cap = np.minimum(
                np.minimum(form.high[space.edges.head], form.high[space.edges.tail]), cap
            )
        falls = (found.slope + found.shrinkable_slope < 0) & (found.shrinkable_slope < 0)
        falls &= np.isinf(np.minimum(cap, form.edge_bounds.high))
        if falls.any():
            t = float((found.slope[falls] / -found.shrinkable_slope[falls]).min()) * (1 - 1e-15)
    if t < 0:
        return np.inf
    slope, m = found.slope + t * found.shrinkable_slope, len(space.edges)
    on_diagonal = [atom for atom in form.on(DIAGONAL) if atom.separable]
    return (
        found.shrunk_height(t)
        + _separable_gap(on_edges, slope[:m], x[:m], cap)
        + _separable_gap(on_diagonal, slope[m:], x[m:])
    )


def _by_tilting(x: Array, found: _Minorants, on_edges: list[Atom], tangent: LogDetTangent) -> float:
    """Tilt the log-det's tangent by what is left of the slope. The gap is of second order."""
    m, slope = len(tangent.curvature), found.slope + found.shrinkable_slope
    # One proximal step finds weights, and a slope that they minimise exactly.
    step = 1 / tangent.curvature
    lowest = separable_prox(on_edges, x[:m] - step * slope[:m], step)
    tilt = np.append((x[:m] - lowest) / step, slope[m:])
    of_edges = _height(on_edges, slope[:m] - tilt[:m], x[:m], lowest)
    return found.shrunk_height(1.0) + of_edges + tangent.height_if_tilted(tilt)


def _lowering_error(lowered: Lowered, whole: Solution) -> float:
    """An epigraph variable need not equal what it stands for."""
    if lowered.added is None:
        return 0.0
    space = lowered.form.space
    declared = Form(space, np.zeros(space.size), lowered.replaced).value(whole.x[: space.size])
    return declared - lowered.added.value(whole.x) - lowered.constant


def affine_minorant(form: Form, solution: Solution) -> tuple[Array, float]:
    """The slope of a minorant of users' terms, and their height above it at the solution."""
    lowered = Lowering()(form)
    found = _minorants(lowered.form, whole := lowered.extended(solution), None)
    height = found.shrunk_height(1.0) + _lowering_error(lowered, whole)
    return found.slope + found.shrinkable_slope, height


def _with_hidden_nodes(form: Form, space: LatentSpace, solution: Solution) -> float:
    on_edges, w = [a for a in form.on(EDGES) if a.separable], space.weights(solution.x)
    unspent = 0.0
    if form.budget < np.inf:
        gradient = 2 * space.edges.entries(np.linalg.pinv(space.precision(solution.x)))
        level = _budget_multiplier(form, solution, space.weights(form.cost) - gradient)
        on_edges = [a for a in form.plus([Part(Norm1(level), EDGES)]).on(EDGES) if a.separable]
        unspent = level * (form.budget / 2 - float(np.abs(w).sum()))

    def others(t: float) -> tuple[Array, float]:
        shrunk = {name: t * y for name, y in solution.other_duals.items()}
        found = _minorants(form, replace(solution, other_duals=shrunk), None)
        return found.slope + found.shrinkable_slope, found.shrunk_height(1.0)

    return unspent + latent_gap(space, solution.x[: space.size], on_edges, others)


def duality_gap(form: Form, solution: Solution) -> float:
    """A number that the form's value at the solution's point exceeds its optimum by at most.

    The point need not meet the constraints, and the gap may then be negative.
    """
    lowered, x, space = Lowering()(form), solution.x, form.space
    form, whole = lowered.form, lowered.extended(solution)
    if not space.size:
        return 0.0
    with np.errstate(all="ignore"):  # an infinite bound is an answer
        tangent = None
        is_latent = isinstance(space, LatentSpace)
        if form.log_det and not is_latent and (tangent := LogDetTangent.at(space, x)) is None:
            return np.inf
        found, lowering = _minorants(form, whole, tangent), _lowering_error(lowered, whole)
        if isinstance(space, LatentSpace):
            return lowering + _with_hidden_nodes(form, space, whole)
        found.height += lowering
        if form.budget < np.inf:
            level = _budget_multiplier(form, solution, found.slope + found.shrinkable_slope)
            found.height += level * (form.budget / 2 - float(np.abs(space.weights(x)).sum()))
            if form.is_laplacian:
                found.slope += level
            else:
                form = form.plus([Part(Norm1(level), EDGES)])
        on_edges = [atom for atom in form.on(EDGES) if not isinstance(atom, L1Ball)]
        gaps = [np.inf]
        if tangent is None or form.is_laplacian:
            gaps.append(_by_shrinking(form, x, found, on_edges))
        if tangent is not None and not gaps[-1] < NEGLIGIBLE * len(space.nodes):
            gaps.append(_by_tilting(x, found, on_edges, tangent))
    return float(np.nanmin(gaps))
