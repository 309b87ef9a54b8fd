"""Rescale a canonical form to numbers near 1, and group its atoms into ADMM's blocks."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph._util.driver import Ending, Status
from structgraph.canonical.atoms import Atom, Box, Quadratic, separable_prox
from structgraph.canonical.form import Form, Part
from structgraph.canonical.maps import DEGREES, DIAGONAL, EDGES, LOW_RANK, Declared, Map, Rows
from structgraph.modeling.latent import LatentSpace
from structgraph.modeling.solution import Solution
from structgraph.modeling.spaces import PrecisionSpace

SIMILAR = 30.0  # sizes within this factor share one unit


class Block(NamedTuple):
    """The prox of some atoms on ``z = operator @ x``. The map's own image is ``unit * z``."""

    operator: sparse.csr_array
    prox: Callable[[Array, Any], Array]
    map: Map | None = None
    unit: Any = 1.0


def _units(form: Form) -> Array:
    """The size of each entry of x."""
    space, cost = form.space, form.cost[: form.space.size]
    if form.is_laplacian:
        typical = max(float(np.median(form.weight_scale(cost))), form.low.max())
        units = np.full(space.size, min(typical, form.budget / len(form.low) or 1.0))
    elif form.log_det is not None:  # the diagonal's cost is the variances
        variances = space.diagonal(cost)
        scale = np.where(variances > 0, variances, np.abs(variances).max() or 1.0) ** -0.5
        assert isinstance(space, PrecisionSpace)
        units = space.units(scale)
    else:
        units = np.full(space.size, np.abs(cost).max() / (form.curvature(DIAGONAL) or 1.0) or 1.0)
    return with_auxiliaries(form, units)


def with_auxiliaries(form: Form, own: Array) -> Array:
    """An auxiliary variable is as large as the other entries or the constants in its rows."""
    if len(form.cost) == len(own):
        return own
    parts = [(atom, map_.matrix) for atom, map_ in form.parts if isinstance(map_, Rows)]
    units, typical = np.append(own, np.zeros(len(form.cost) - len(own))), float(np.median(own))
    if not parts:
        return np.where(units > 0, units, typical)
    A = abs(
        sparse.vstack(
            [rows @ sparse.eye_array(rows.shape[1], len(units)) for _, rows in parts], format="csr"
        )
    )
    given = (getattr(a, "offset", getattr(a, "low", 0.0)) + np.zeros(M.shape[0]) for a, M in parts)
    constants = np.abs(np.nan_to_num(np.concatenate(list(given)), posinf=0.0, neginf=0.0))
    for fallback in 0.0, 0.0, constants, constants:
        sizes = A.multiply(units).max(axis=1).toarray().ravel()
        sizes = np.where(sizes > 0, sizes, fallback)
        found = (A.T @ sizes) / np.maximum(A.power(2).T @ (sizes > 0), 1e-300)
        units = np.where(units > 0, units, found)
    is_usual = (units == 0) | ((units > typical / SIMILAR) & (units < typical * SIMILAR))
    return np.append(own, np.where(is_usual, typical, units)[len(own) :])


class Blocks:
    """The form's x is ``unit * x``, and its objective is `size` times the one here.

    The first block is x itself, with the separable atoms on the edges and the diagonal. Its z has
    the exact zeros and signs.
    """

    def __init__(
        self,
        form: Form,
        parts: Sequence[Part] | None = None,
        unit: Array | None = None,
        size: float | None = None,
    ) -> None:
        """Among several graphs, only some `parts` are its own, and the units may be given."""
        self.form, self.unit = form, _units(form) if unit is None else unit
        self.typical, cost = float(np.median(self.unit)), form.cost * self.unit
        if size is None and form.log_det is None:
            size = form.curvature(EDGES) * self.typical**2 / 4 + float(np.median(np.abs(cost)))
        self.size = size or 1.0
        self.cost = cost / self.size

        shared: dict[Map, list[Atom]] = {EDGES: [], DIAGONAL: [], DEGREES: []}
        others = []
        for atom, map_ in form.parts if parts is None else parts:
            together = shared.get(map_) if atom.separable else None
            if together is not None and _prox_is_known([*together, atom]):
                together.append(atom)
            else:
                others.append(self._block([atom], map_))
        self.acts_on_entries = bool(shared[EDGES] or shared[DIAGONAL])
        self.blocks = [self._entries(shared), *others]
        if shared[DEGREES]:
            self.blocks.append(self._block(shared[DEGREES], DEGREES))

    def _entries(self, shared: dict[Map, list[Atom]]) -> Block:
        m = len(self.form.space.edges)
        ranges = {EDGES: slice(m), DIAGONAL: slice(m, self.form.space.size)}
        groups = [
            (where, [atom.rescaled(self.unit[where], self.size) for atom in shared[map_]])
            for map_, where in ranges.items()
        ]

        def prox(v: Array, step: Any) -> Array:
            z = v.copy()
            for where, atoms in groups:
                z[where] = separable_prox(atoms, v[where], step[where] if np.ndim(step) else step)
            return z

        return Block(sparse.eye_array(len(self.unit), format="csr"), prox)

    def _block(self, atoms: list[Atom], map_: Map) -> Block:
        form = self.form
        operator = map_.operator(form.space).copy()
        operator.resize(operator.shape[0], len(self.unit))
        operator = sparse.csr_array(operator @ sparse.diags_array(self.unit))
        unit: Any = self.typical
        if atoms[0] is form.log_det or map_ is LOW_RANK:
            if form.is_laplacian and form.log_det:
                atoms = [replace(form.log_det, offset=form.offset(self.typical))]
            else:
                diagonal = form.space.diagonal(self.unit)
                unit = np.sqrt(np.outer(diagonal, diagonal)).ravel()
        elif isinstance(map_, Rows):
            unit = np.sqrt(operator.multiply(operator).sum(axis=1))
            usual = float(np.median(unit[unit > 0])) if unit.any() else 1.0
            unit = np.where(unit > 0, unit, usual) if atoms[0].separable else usual
        operator = sparse.csr_array(
            sparse.diags_array(np.ones(operator.shape[0]) / unit) @ operator
        )
        rescaled = [atom.rescaled(unit, self.size) for atom in atoms]
        return Block(operator, partial(separable_prox, rescaled), map_, unit)

    def _point(self, x: Array, states: Sequence[tuple[Array, Array]]) -> Array:
        """The form's x, with the zeros that the blocks have settled on."""
        space, x = self.form.space, x.copy()
        weights = x[: len(space.edges)]
        for block, (z, _) in zip(self.blocks[1:], states, strict=True):
            if block.map is EDGES:
                weights[z == 0] = 0.0
            elif block.map is LOW_RANK:  # only the cone's own point has a low rank
                assert isinstance(space, LatentSpace)
                Z = z.reshape(len(space.nodes), -1)
                x[space.sparse_size : space.size] = space.low_rank_space.vector(Z)
            elif isinstance(block.map, Declared) and block.map.acts_on != "degrees":
                edges = space.declared_edges
                in_matrix = edges.head * edges.n_nodes + edges.tail
                where = in_matrix if block.map.acts_on == "matrix" else edges.triangle_index()
                weights[z[where] == 0] = 0.0
            elif isinstance(block.map, Rows):
                starts = block.operator.indptr
                zeros = block.operator.indices[starts[:-1][(np.diff(starts) == 1) & (z == 0)]]
                weights[zeros[zeros < len(weights)]] = 0.0
        x *= self.unit
        weights *= min(self.form.budget / (2 * np.abs(weights).sum() or 1.0), 1.0)
        return x

    def solution(self, x: Array, states: Sequence[tuple[Array, Array]], ending: Ending) -> Solution:
        """The solution in the form's own units, given z and the multipliers of the later blocks."""
        form, x, status = self.form, self._point(x, states), ending.status
        own = x[: form.space.size]
        if form.log_det and (inside := form.space.definite(own, self.unit[: len(own)])) is not own:
            own[:], status = inside, Status.STALLED if status.solved else status
        named = {
            block.map.name: multipliers * self.size / block.unit
            for block, (_, multipliers) in zip(self.blocks[1:], states, strict=True)
            if block.map is not None
        }
        named["budget"] = np.abs(named.pop(EDGES.name, 0.0)).max()
        if (duals := named.pop(DEGREES.name, None)) is not None:  # less the smooth atoms' share
            degrees = np.maximum(DEGREES.apply(form.space, x), 1e-300)
            duals = duals - sum(
                a.gradient(degrees) for a in form.on(DEGREES) if hasattr(a, "gradient")
            )
        return Solution(x, status, ending.residual, duals, other_duals=named)


def _prox_is_known(atoms: list[Atom]) -> bool:
    """Whether `separable_prox` can take these atoms together."""
    return sum(not isinstance(atom, Box | Quadratic) for atom in atoms) <= 1
