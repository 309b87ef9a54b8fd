"""One dual for each atom: the slope y_k for which ``cost + sum_k A_k' y_k = 0``.

A solve leaves the duals that do not follow from its point. A smooth atom's is its gradient, and the
atoms on single entries share what is then left of the equation. `Result.dual` and every proof start
from these.
"""

from typing import Any

import numpy as np
from scipy.sparse.linalg import lsqr

from structgraph._util.arrays import Array
from structgraph._util.floats import ROUNDING
from structgraph.canonical.atoms import Atom, Box, L1Ball, LogDet, Quadratic
from structgraph.canonical.maps import LOW_RANK, Entries, Map, on_graph
from structgraph.canonical.translation import Expansion
from structgraph.modeling.point import FEASIBLE, Point
from structgraph.modeling.solution import DualsByName, usable_dual
from structgraph.modeling.spaces import LogDetSlope

ACCURACY = 1e-12  # of the least squares that estimates a bare matrix's multipliers
SETTLED = 1e-9  # the relative change in a slope at which Dykstra's algorithm ends
MAX_STEPS = 200


def takes_single_entries(atom: Atom) -> bool:
    """Whether an atom's prox can have a step for each entry."""
    return atom.separable or isinstance(atom, L1Ball)


def add_to_entries(total: Array, entries: Entries, values: Array) -> None:
    """Add a value for each row of a map to that row's entry."""
    if isinstance(entries.columns, slice):
        total[entries.columns] += values
    else:
        total += np.bincount(entries.columns, values, len(total))


def copies(entries: Entries) -> Array | int:
    """How many of a map's rows share each row's entry."""
    if isinstance(entries.columns, slice):
        return 1
    return np.bincount(entries.columns)[entries.columns]


def has_no_cost(cost: Array) -> Array:
    """Flag the entries whose cost is zero, or what rounding leaves of a difference."""
    return np.asarray(np.abs(cost) <= ROUNDING * np.abs(cost).max(initial=0))


def _is_close(old: Array, new: Array) -> bool:
    return bool(np.abs(new - old).max(initial=0) <= SETTLED * np.abs(new).max(initial=0))


class Duals:
    """The slopes of an expansion's parts at a point, given those that a solve has left.

    Attributes
    ----------
    x
        The point with its tail.
    slopes
        One for each part. A log-det's is None, since its p x p entries are seldom needed.
    log_dets
        For each of those, by the part's position, its slope in its member's x, without its weight.
        It is None where the matrix is singular.
    leftover
        What the slopes leave of the cost.
    are_complete
        Whether the solve has left every slope that does not follow from the point.
    """

    def __init__(self, expansion: Expansion, point: Point, given: DualsByName) -> None:
        self.space = expansion.space
        self.parts = expansion.parts
        self.given = given
        self.x = expansion.tail.appended(point.x, point.auxiliaries)
        self.slopes: list[Any] = [None] * len(self.parts)
        self.log_dets: dict[int, LogDetSlope | None] = {}
        self.cost = expansion.cost()
        self.leftover = self.cost.copy()
        self.curvature_of_log_dets = np.zeros(len(self.x))
        self.curvature = np.zeros(len(self.x))
        self.are_complete = True

        for position, (atom, _) in enumerate(self.parts):
            if isinstance(atom, LogDet):
                self._add_log_det(position, atom)
        on_degrees: dict[str, list[int]] = {}
        on_entries = []
        for position, (atom, map_) in enumerate(self.parts):
            degrees = map_.degree_rows(self.space)
            if isinstance(atom, LogDet):
                continue
            if isinstance(atom, Box) and degrees is not None:
                on_degrees.setdefault(degrees[0], []).append(position)
            elif not self._add_known(position):
                on_entries.append(position)
        for name, positions in on_degrees.items():
            self._share_degrees(name, positions)
        self._share_entries(on_entries, point)

    def magnitudes(self) -> Array:
        """The size of the numbers that are added up in each entry of `leftover`."""
        total = np.abs(self.cost)
        for position, (_, map_) in enumerate(self.parts):
            if position not in self.log_dets:
                map_.add_magnitudes(self.space, self.slopes[position], total)
        return np.asarray(total + np.sqrt(self.curvature_of_log_dets))

    def _set(self, position: int, slope: Array) -> None:
        self.slopes[position] = slope
        self.parts[position].map.add_adjoint(self.space, slope, self.leftover)

    def _add_log_det(self, position: int, atom: LogDet) -> None:
        member = on_graph(self.parts[position].map)[1]
        columns = self.space.columns(member)
        slope = self.space.members[member].log_det_slope(self.x[columns])
        self.log_dets[position] = slope
        if slope is not None:
            self.leftover[columns] += atom.weight * slope.gradient
            self.curvature[columns] += atom.weight * slope.curvature
            self.curvature_of_log_dets[columns] = atom.weight**2 * slope.curvature

    def _add_known(self, position: int) -> bool:
        """Take the solve's slope or the gradient. An atom on single entries waits its turn."""
        atom, map_ = self.parts[position]
        z = map_.apply(self.space, self.x)
        entries = map_.entries(self.space)
        given = usable_dual(self.given, map_.name, len(z))
        is_own = map_.degree_rows(self.space) is None  # on the degrees, it belongs to the bounds
        if is_own and given is not None:
            self._set(position, given)
        elif atom.is_smooth:
            self._set(position, atom.gradient(z))
        elif entries is not None and takes_single_entries(atom):
            return False
        elif on_graph(map_)[0] is LOW_RANK:
            self._set(position, atom.nearest_slope(self._cancelling(map_)))
        else:
            self._set(position, np.zeros(len(z)))
            self.are_complete = False
        if isinstance(atom, Quadratic) and entries is not None:
            add_to_entries(self.curvature, entries, entries.factors**2 * atom.curvature(z))
        return True

    def _cancelling(self, map_: Map) -> Array:
        """The slope that leaves nothing on a map's entries, if each row is one entry of x."""
        operator = map_.padded(self.space, len(self.x))
        counts = np.maximum(operator.sum(axis=0), 1.0)
        return np.asarray(-operator @ (self.leftover / counts))

    def _share_degrees(self, name: str, positions: list[int]) -> None:
        """Each node's multiplier goes to the bound that is the tightest on its side."""
        member = on_graph(self.parts[positions[0]].map)[1]
        p = len(self.space.members[member].nodes)
        boxes: Any = [self.parts[position].atom for position in positions]
        rows: Any = [self.parts[position].map.degree_rows(self.space) for position in positions]
        nodes = np.concatenate([own for _, own in rows])
        low = np.concatenate([box.low for box in boxes])
        high = np.concatenate([box.high for box in boxes])
        multipliers = usable_dual(self.given, name, p)
        if multipliers is None:
            multipliers = self._estimated_multipliers(member, nodes, Box(low, high))

        tightness = np.where(multipliers[nodes] > 0, high, -low)
        order = np.lexsort((tightness, nodes))
        tightest = order[np.diff(nodes[order], prepend=-1) > 0]
        shares = np.zeros(len(nodes))
        shares[tightest] = multipliers[nodes[tightest]]
        ends = np.cumsum([len(own) for _, own in rows])
        for position, box, share in zip(positions, boxes, np.split(shares, ends), strict=False):
            self._set(position, box.nearest_slope(share))

    def _estimated_multipliers(self, member: int, nodes: Array, bounds: Box) -> Array:
        """For a bare matrix: those that best cancel what is left on its edges, by least squares."""
        graph = self.space.members[member]
        columns = self.space.columns(member)
        w = graph.weights(self.x[columns])
        degrees = graph.edges.degrees(w)
        is_at_bound = np.zeros(len(degrees), dtype=bool)
        is_at_bound[nodes[bounds.excess(degrees[nodes]) > -FEASIBLE * degrees[nodes]]] = True
        used = np.flatnonzero(w > 0)
        scale = is_at_bound / np.sqrt(np.where(degrees > 0, degrees, 1.0))
        root = np.sqrt(w[used])
        matrix = graph.edges.select(used).incidence().T.multiply(root[:, None]).multiply(scale)
        target = -root * self.leftover[columns][used]
        if not (len(used) and np.isfinite(target).all()):
            return np.zeros(len(degrees))
        found = lsqr(matrix.tocsr(), target, atol=ACCURACY, btol=ACCURACY, iter_lim=MAX_STEPS)
        return np.asarray(scale * found[0])

    def _steps(self, point: Point) -> Array:
        """One over each entry's curvature. Where there is none, the objective's scale serves."""
        is_flat = self.curvature == 0
        if not is_flat.any():
            return 1 / self.curvature
        tail = self.x[len(point.x) :]
        sizes = np.append(point.sizes, np.full(len(tail), np.abs(tail).max(initial=0) or 1.0))
        per_node = point.scale / len(self.space.nodes)
        return np.where(is_flat, sizes**2 / per_node, 1 / np.where(is_flat, 1.0, self.curvature))

    def _refit(self, position: int, steps: Array) -> None:
        """Give an atom the slope of a proximal gradient step, with every other slope held."""
        atom, map_ = self.parts[position]
        entries = map_.entries(self.space)
        assert entries is not None
        columns, factors = entries
        old = self.slopes[position]
        step = factors**2 * copies(entries) * steps[columns]
        v = factors * (self.x[columns] - steps[columns] * self.leftover[columns])
        if old is not None:
            v += step * old
        slope = atom.nearest_slope((v - atom.prox(v, step)) / step)
        self.slopes[position] = slope
        map_.add_adjoint(self.space, slope if old is None else slope - old, self.leftover)

    def _share_bounds(self, positions: list[int], steps: Array) -> None:
        """As `_refit`, for all the boxes at once. An entry's tightest rows take its slope."""
        rows = []
        for position in positions:
            atom, map_ = self.parts[position]
            entries = map_.entries(self.space)
            assert isinstance(atom, Box) and entries is not None
            if self.slopes[position] is not None:
                map_.add_adjoint(self.space, -self.slopes[position], self.leftover)
            rows.append((np.arange(len(self.x))[entries.columns], atom, entries.factors))
        v = self.x - steps * self.leftover
        moves = [(f * v[c] - box.prox(f * v[c], 1.0)) / f for c, box, f in rows]
        longest = np.zeros(len(v))
        for (columns, _, _), move in zip(rows, moves, strict=True):
            np.maximum.at(longest, columns, np.abs(move))
        tightest = [
            (move != 0) & (np.abs(move) >= (1 - ROUNDING) * longest[columns])
            for (columns, _, _), move in zip(rows, moves, strict=True)
        ]
        counts = sum(np.bincount(c, t, len(v)) for (c, _, _), t in zip(rows, tightest, strict=True))
        shares = 1 / (steps * np.maximum(counts, 1))
        for position, (c, box, f), move, t in zip(positions, rows, moves, tightest, strict=True):
            self._set(position, box.nearest_slope(t * move * shares[c] / f))

    def _share_entries(self, positions: list[int], point: Point) -> None:
        """Take one proximal gradient step, in which each atom's move gives its slope.

        The prox of their sum is found by Dykstra's algorithm. Penalties come before bounds, and a
        ball last, so for built-in terms its first pass is exact.
        """
        if not positions:
            return
        steps = self._steps(point)
        atoms = {position: self.parts[position].atom for position in positions}
        boxes = [position for position in positions if isinstance(atoms[position], Box)]
        penalties = [position for position in positions if not atoms[position].is_set]
        balls = [position for position in positions if position not in (*boxes, *penalties)]
        is_built_in = not point.model.has_user_terms
        for _ in range(1 if is_built_in or len(positions) == 1 else MAX_STEPS):
            before = [self.slopes[position] for position in positions]
            for position in penalties:
                self._refit(position, steps)
            if is_built_in:
                for position in boxes:
                    self._refit(position, steps)
            elif boxes:
                self._share_bounds(boxes, steps)
            for position in balls:
                self._refit(position, steps)
            pairs = zip(before, positions, strict=True)
            if all(old is not None and _is_close(old, self.slopes[k]) for old, k in pairs):
                break
