"""Change a solve's duals a little, so that they cancel the cost as a proof needs them to."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, lsqr

from structgraph._util.arrays import Array
from structgraph._util.floats import ROUNDING, TINY
from structgraph.canonical.atoms import Atom, Shifted
from structgraph.canonical.duals import add_to_entries, copies
from structgraph.canonical.maps import Products
from structgraph.canonical.scaling import row_units
from structgraph.certificates.minorants import Minorants, Supported
from structgraph.linalg import storage
from structgraph.linalg.anderson import Anderson
from structgraph.linalg.quasi_definite import quasi_definite_solver

MAX_PROJECTIONS = 400
MEMORY = 10
PATIENCE = 60  # projections in which the leftover does not halve
MAX_FACES = 6
MAX_STEPS = 1000  # of the least squares on one face
DWARFED = 1e-6  # about where rounding in a slope comes to matter as much as a solve's tolerance
EASINGS = (1e-9, 1e-7, 1e-5)  # the relative errors that a solve may have left in its slopes
RIDGE = 1e-13  # relative: it keeps the least squares solvable where the rows depend on each other
LEAST_PIVOT = 1e-8  # of its column, so that the ridge alone is never one


def on_single_entries(minorants: Minorants) -> list[int]:
    """The parts that are a sum over single entries, with the smooth ones first."""
    parts = minorants.parts
    positions = [
        position
        for position, (atom, map_) in enumerate(parts)
        if atom.separable and map_.entries(minorants.space) is not None
    ]
    return sorted(positions, key=lambda position: not parts[position].atom.is_smooth)


def absorbed(minorants: Minorants, kinks_first: bool = False) -> Minorants:
    """Let each atom on single entries take up as much of the leftover as it can."""
    if not minorants.is_rigid.any():
        return minorants
    leftover = minorants.leftover * minorants.is_rigid
    slopes = list(minorants.slopes)
    positions = on_single_entries(minorants)
    rounding = ROUNDING * np.abs(minorants.cost)
    for position in reversed(positions) if kinks_first else positions:
        leftover[np.abs(leftover) <= rounding] = 0.0  # a ridge would charge for its square
        atom, map_ = minorants.parts[position]
        entries = map_.entries(minorants.space)
        assert entries is not None
        wanted = slopes[position] - leftover[entries.columns] / entries.factors / copies(entries)
        slope = atom.nearest_slope(wanted)
        add_to_entries(leftover, entries, entries.factors * (slope - slopes[position]))
        slopes[position] = slope
    return minorants.with_slopes(slopes)


def shrunk(minorants: Minorants) -> Minorants | None:
    """Shrink all other slopes until the atoms on single entries can take up the rest.

    That holds however far the point is from the optimum, but the gap is then of first order.
    """
    start = absorbed(replace(minorants, shrinkage=1.0))
    kept = on_single_entries(start)
    without = [y if position in kept else 0 * y for position, y in enumerate(start.slopes)]
    of_others = start.leftover - replace(start.with_slopes(without), shrinkage=0.0).leftover
    is_left = np.abs(start.leftover) > start.tolerances
    if not is_left.any():
        return start
    shares = start.leftover[is_left] / of_others[is_left]
    if not ((shares > 0) & (shares <= 1)).all():
        return None
    t = 1 - float(shares.max())
    slopes = [y if position in kept else t * y for position, y in enumerate(start.slopes)]
    return absorbed(replace(start.with_slopes(slopes), shrinkage=t))


def _eased(minorants: Minorants) -> Iterator[Minorants]:
    """Shrink the other slopes a little, and leave a ridge only what the kinks cannot take up.

    A ridge that is weak beside an entry's cost would charge dearly for the error in that entry.
    """
    kept = on_single_entries(minorants)
    smooth = [position for position in kept if minorants.parts[position].atom.is_smooth]
    if minorants.tangents or not smooth:
        return
    for share in EASINGS:
        slopes = [y if k in kept else (1 - share) * y for k, y in enumerate(minorants.slopes)]
        slopes = [0 * y if k in smooth else y for k, y in enumerate(slopes)]
        yield absorbed(minorants.with_slopes(slopes), kinks_first=True)


class _Projections:
    """The slopes of the parts that reach a rigid entry, as one vector of numbers near 1."""

    def __init__(self, minorants: Minorants) -> None:
        self.minorants = minorants
        self.rigid = np.flatnonzero(minorants.is_rigid)
        self.positions: list[int] = []
        self.atoms: list[Atom] = []
        self.units: list[Array] = []
        blocks = []
        on_sizes = sparse.diags_array(minorants.sizes)
        for position, part in enumerate(minorants.parts):
            operator = sparse.csr_array(
                part.map.padded(minorants.space, len(minorants.x)) @ on_sizes
            )
            is_fixed = isinstance(part.atom, Supported) and not part.atom.is_cone
            if is_fixed or not operator[:, self.rigid].nnz:
                continue
            unit = row_units(part, operator, minorants.space, minorants.sizes)
            self.positions.append(position)
            self.atoms.append(part.atom.rescaled(unit, 1.0))
            self.units.append(unit + np.zeros(operator.shape[0]))
            blocks.append(sparse.diags_array(1 / self.units[-1]) @ operator[:, self.rigid])
        self.ends = np.cumsum([len(unit) for unit in self.units])[:-1]
        empty = sparse.csr_array((0, len(self.rigid)))
        self.matrix = sparse.vstack([empty, *blocks], format="csr")

    def packed(self, minorants: Minorants) -> Array:
        pairs = zip(self.positions, self.units, strict=True)
        return np.concatenate([minorants.slopes[position] * unit for position, unit in pairs])

    def nearest(self, packed: Array) -> Minorants:
        """The slopes that the atoms can have, nearest to some that they may not."""
        slopes = list(self.minorants.slopes)
        pieces = np.split(packed, self.ends)
        for position, atom, unit, y in zip(
            self.positions, self.atoms, self.units, pieces, strict=True
        ):
            slopes[position] = atom.nearest_slope(y) / unit
        return self.minorants.with_slopes(slopes)

    def least_squares(self) -> Callable[[Array], Array]:
        """A function that gives the shortest change of the slopes which cancels a leftover.

        A dense row would fill the normal equations, so those that mix entries stay apart.
        """
        A = self.matrix
        mixes = np.diff(A.indptr) > 1
        B = A[mixes]
        squares = A.power(2)
        diagonal = squares.T @ ~mixes + RIDGE * squares.sum(axis=0)
        diagonal[diagonal == 0] = 1.0
        solve = quasi_definite_solver(np.ones(B.shape[0]), B, diagonal, LEAST_PIVOT)

        def change(leftover: Array) -> Array:
            scaled = (leftover * self.minorants.sizes)[self.rigid]
            multipliers = solve(np.append(np.zeros(B.shape[0]), scaled))[B.shape[0] :]
            return np.asarray(A @ multipliers)

        return change


def projected(minorants: Minorants) -> Minorants | None:
    """Project the slopes in turn onto those that cancel the cost, and those that atoms can have."""
    projections = _Projections(minorants)
    if not projections.positions:
        return None
    change = projections.least_squares()
    anderson = Anderson(MEMORY)
    point = projections.packed(minorants)
    best = np.inf
    idle = 0
    for _ in range(MAX_PROJECTIONS):
        current = projections.nearest(point)
        if (finished := absorbed(current)).cancel:
            return finished
        image = projections.packed(current) + change(current.leftover)
        distance = float(np.linalg.norm(image - point))
        idle += 1
        if distance < best / 2:
            best = distance
            idle = 0
        if idle > PATIENCE or not np.isfinite(distance):
            break
        point = anderson.propose(point, image) if anderson.accept(distance) else anderson.image
    return None


def _least_change(minorants: Minorants, positions: list[int], entries: Array) -> Minorants:
    """Change some parts' slopes to cancel the leftover on some entries. A kink's zeros stay."""
    space = minorants.space
    maps = [minorants.parts[position].map for position in positions]
    slopes = list(minorants.slopes)
    # A slope moves by a share of its part's typical one.
    units = []
    for position in positions:
        may_move = minorants.parts[position].atom.is_smooth | (slopes[position] != 0)
        units.append(np.abs(slopes[position]).max(initial=0) * may_move)
    ends = np.cumsum([len(unit) for unit in units])
    scales = minorants.tolerances[entries] + TINY

    def effect(change: Array) -> Array:
        total = np.zeros(len(minorants.x))
        for map_, unit, own in zip(maps, units, np.split(change, ends[:-1]), strict=True):
            map_.add_adjoint(space, unit * own, total)
        return np.asarray(total[entries] / scales)

    def adjoint(errors: Array) -> Array:
        x = np.zeros(len(minorants.x))
        x[entries] = errors / scales
        return np.concatenate([u * m.apply(space, x) for m, u in zip(maps, units, strict=True)])

    wanted = -minorants.leftover[entries] / scales
    operator = LinearOperator((len(entries), ends[-1]), effect, adjoint, dtype=float)
    if not any(isinstance(map_, Products) for map_ in maps):  # then only those entries are read
        rows = sparse.vstack([m.padded(space, len(minorants.x))[:, entries] for m in maps])
        operator = sparse.csr_array(rows.T * np.concatenate(units) / scales[:, None])
    change = lsqr(operator, wanted, atol=0, btol=1 / np.linalg.norm(wanted), iter_lim=MAX_STEPS)[0]
    for position, unit, own in zip(positions, units, np.split(change, ends[:-1]), strict=True):
        slopes[position] = minorants.parts[position].atom.nearest_slope(
            slopes[position] + unit * own
        )
    return minorants.with_slopes(slopes)


def on_face(minorants: Minorants) -> Minorants | None:
    """Let the other parts cancel what those on single entries cannot, by least squares.

    Unlike `projected`, this needs only products with the maps.
    """
    on_entries = on_single_entries(minorants)
    positions = [k for k in range(len(minorants.parts)) if k not in on_entries]
    is_held = minorants.is_rigid & (minorants.x != 0)
    current = minorants
    for _ in range(MAX_FACES):
        nearly = absorbed(current)
        if nearly.cancel:
            return nearly
        is_held |= nearly.is_rigid & (np.abs(nearly.leftover) > nearly.tolerances)
        current = _least_change(nearly, positions, np.flatnonzero(is_held))
    return None


def _sharpened(minorants: Minorants) -> Minorants | None:
    """Give each atom whose offset dwarfs its rows the slope that it has near its point.

    Such an atom has next to no effect on a solve, which therefore leaves its slope to rounding.
    """
    slopes = list(minorants.slopes)
    for position, (atom, map_) in enumerate(minorants.parts):
        if not isinstance(atom, Shifted) or atom.is_set:
            continue
        z = map_.apply(minorants.space, minorants.x)
        if np.linalg.norm(z) < DWARFED * np.linalg.norm(atom.offset):
            size = max(abs(atom.value(z)), minorants.scale)
            step = DWARFED * float(atom.offset @ atom.offset) / size
            slopes[position] = atom.nearest_slope((z - atom.prox(z, step)) / step)
    is_same = all(new is old for new, old in zip(slopes, minorants.slopes, strict=True))
    return None if is_same else minorants.with_slopes(slopes)


def _can_be_factored(minorants: Minorants) -> bool:
    """Products have no sparse matrix, and a large graph's may fill in to far more than it holds."""
    if any(isinstance(part.map, Products) for part in minorants.parts):
        return False
    lists = (graph.edges for graph in minorants.space.members)
    return all(
        not storage.is_large(edges.width) or edges.is_complete or edges.is_sparse for edges in lists
    )


def _cancelled(minorants: Minorants) -> Iterator[Minorants]:
    nearly = absorbed(minorants)
    if nearly.cancel:
        yield nearly
    if (smaller := shrunk(minorants)) is not None:
        yield smaller
    if nearly.cancel:
        return
    repair = projected if _can_be_factored(minorants) else on_face
    if (found := repair(minorants)) is not None:
        yield found


def repairs(minorants: Minorants) -> Iterator[Minorants]:
    """Slopes that may cancel the cost, from the cheapest to find to the dearest."""
    yield from _cancelled(minorants)
    if (sharper := _sharpened(minorants)) is not None:
        yield from _cancelled(sharper)
    yield from _eased(minorants)
