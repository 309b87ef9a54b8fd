"""Rescale a canonical form to numbers near 1, and group its atoms into ADMM's blocks."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph.canonical.atoms import Atom, Box, Quadratic, separable_prox
from structgraph.canonical.form import Form
from structgraph.canonical.maps import DEGREES, DIAGONAL, EDGES, Map, Rows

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
        units = space.vector(np.outer(scale, scale))
    else:
        units = np.full(space.size, np.abs(cost).max() / (form.curvature(DIAGONAL) or 1.0) or 1.0)
    return _with_auxiliaries(form, units) if len(form.cost) > space.size else units


def _with_auxiliaries(form: Form, own: Array) -> Array:
    """An auxiliary variable is as large as the other entries or the constants in its rows."""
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

    def __init__(self, form: Form) -> None:
        self.form, self.unit = form, _units(form)
        self.typical, cost = float(np.median(self.unit)), form.cost * self.unit
        self.size = 1.0
        if form.log_det is None:
            self.size = (
                form.curvature(EDGES) * self.typical**2 / 4 + float(np.median(np.abs(cost))) or 1.0
            )
        self.cost = cost / self.size

        shared: dict[Map, list[Atom]] = {EDGES: [], DIAGONAL: [], DEGREES: []}
        others = []
        for atom, map_ in form.parts:
            together = shared.get(map_) if atom.separable else None
            if together is not None and _prox_is_known([*together, atom]):
                together.append(atom)
            else:
                others.append(self._block([atom], map_))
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
        if atoms[0] is form.log_det:
            atoms = [replace(form.log_det, offset=form.offset(self.typical))]
            if not form.is_laplacian:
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


def _prox_is_known(atoms: list[Atom]) -> bool:
    """Whether `separable_prox` can take these atoms together."""
    return sum(not isinstance(atom, Box | Quadratic) for atom in atoms) <= 1
