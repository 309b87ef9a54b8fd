"""Rescale a canonical form to numbers near 1, and group its atoms into ADMM's blocks."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph._util.floats import SMALLEST
from structgraph.canonical.atoms import Atom, LogDet, Numbers, prox_is_known, separable_prox
from structgraph.canonical.couplings import Coupled
from structgraph.canonical.form import Form, JointForm, Part
from structgraph.canonical.jacobians import prox_of_sum
from structgraph.canonical.maps import Map, on_graph
from structgraph.canonical.scaling import row_units
from structgraph.fast.units import Units
from structgraph.linalg.curvature import Curvature, LowRank
from structgraph.modeling.solution import DualsByName, usable_dual


class Block(NamedTuple):
    """Rescaled atoms on ``z = operator @ x``. The image under their map is ``unit * z``."""

    parts: list[Part]
    atoms: list[Atom]
    operator: sparse.csr_array
    unit: Numbers

    @property
    def map(self) -> Map:
        """The map of its parts."""
        return self.parts[0].map

    def prox(self, v: Array, step: Numbers) -> Array:
        """The prox of the atoms' sum."""
        return separable_prox(self.atoms, v, step)

    def complement(self, v: Array, step: float) -> Curvature:
        """The identity less the Jacobian of that prox."""
        return prox_of_sum(self.atoms, v, step).complement()


class EntryBlock:
    """The atoms on single entries of x, in one prox. Its point has the exact zeros and signs."""

    def __init__(self, form: Form, units: Units) -> None:
        self.space = form.space
        self.units = units
        self.operator = sparse.eye_array(len(units.of_x), format="csr")
        self.groups: dict[str, tuple[slice, list[Atom]]] = {}
        self.originals: dict[str, list[Atom]] = {}
        self.coupled: Part | None = None
        self.coupling_slope = np.zeros(0)  # at the last prox
        couplings = [part for part in form.parts if isinstance(part.atom, Coupled)]
        if couplings:
            self.coupled = couplings[0]
            assert isinstance(form, JointForm)
            self._columns = form.space.table_columns()
            self._signs = form.space.signs

    def take(self, part: Part) -> bool:
        """Take a part, if its prox can join those that are here."""
        atom, map_ = part
        if part is self.coupled:
            return True
        entries = map_.entries(self.space)
        if entries is None or not isinstance(entries.columns, slice):
            return False
        is_coupled = self.coupled is not None and on_graph(map_)[0].name == "edges"
        if is_coupled or not prox_is_known([*self.originals.get(map_.name, []), atom]):
            return False
        self.originals.setdefault(map_.name, []).append(atom)
        rescaled = atom.rescaled(self.units.of_x[entries.columns], self.units.objective)
        self.groups.setdefault(map_.name, (entries.columns, []))[1].append(rescaled)
        return True

    def _couple(self, v: Array, step: Numbers, z: Array) -> None:
        assert self.coupled is not None and isinstance(self.coupled.atom, Coupled)
        columns = self._columns
        is_present = columns >= 0
        unit = self.units.of_x[columns] * self._signs
        steps = (step[columns] if np.ndim(step) else step) * unit**2 / self.units.objective
        entries, self.coupling_slope = self.coupled.atom.step(v[columns] * unit, steps)
        z[columns[is_present]] = (entries / unit)[is_present]

    def prox(self, v: Array, step: Numbers) -> Array:
        """The prox, with one step or with one for each entry."""
        z = v.copy()
        for columns, atoms in self.groups.values():
            z[columns] = separable_prox(atoms, v[columns], step[columns] if np.ndim(step) else step)
        if self.coupled is not None:
            self._couple(v, step, z)
        return z

    def complement(self, v: Array, step: float) -> Curvature:
        """The identity less the Jacobian of that prox, if nothing couples the entries."""
        diagonal = np.zeros(len(v))
        for columns, atoms in self.groups.values():
            diagonal[columns] = prox_of_sum(atoms, v[columns], step).complement().diagonal
        return LowRank(diagonal)


class Blocks:
    """The form's x and its objective are those here times their `units`."""

    def __init__(self, form: Form, units: Units) -> None:
        self.form = form
        self.units = units
        self.cost = form.full_cost * units.of_x / units.objective
        self.entries = EntryBlock(form, units)
        groups: list[list[Part]] = []
        for part in form.parts:
            if self.entries.take(part):
                continue
            alike = (g for g in groups if g[0].map.name == part.map.name)
            group = next((g for g in alike if prox_is_known([a for a, _ in (*g, part)])), None)
            if group is None:
                groups.append([part])
            else:
                group.append(part)
        self.others = [self._block(parts) for parts in groups]

    def _block(self, parts: list[Part]) -> Block:
        space = self.form.space
        of_x = self.units.of_x
        operator = parts[0].map.padded(space, len(of_x)) @ sparse.diags_array(of_x)
        operator = sparse.csr_array(operator)
        unit = row_units(parts[0], operator, space, of_x)
        atoms = []
        for atom, map_ in parts:
            if isinstance(atom, LogDet):
                graph = self.form.members[on_graph(map_)[1]]
                atom = replace(atom, offset=graph.offset(float(np.median(unit))))
            atoms.append(atom.rescaled(unit, self.units.objective))
        on_rows = sparse.diags_array(np.ones(operator.shape[0]) / unit)
        return Block(parts, atoms, sparse.csr_array(on_rows @ operator), unit)

    def _name(self, block: Block) -> str:
        """What a block's dual goes by. Several can be on the edges, so those name their atom."""
        is_on_entries = type(on_graph(block.map)[0]) is Map and block.map.entries(self.form.space)
        return (
            f"{block.map.name} {type(block.parts[0].atom).__name__}"
            if is_on_entries
            else block.map.name
        )

    def _smooth_share(self, block: Block, x: Array) -> Numbers:
        """The degrees' dual is that of their bounds, so the smooth atoms' share is kept out."""
        if block.map.degree_rows(self.form.space) is None:
            return 0.0
        degrees = np.maximum(block.map.apply(self.form.space, x), SMALLEST)
        return sum(atom.gradient(degrees) for atom, _ in block.parts if atom.is_smooth)

    def duals(self, x: Array, multipliers: Sequence[Array]) -> dict[Hashable, Array]:
        """The form's duals, from the other blocks' multipliers. x is in the form's units."""
        duals: dict[Hashable, Array] = {}
        for block, own in zip(self.others, multipliers, strict=True):
            duals[self._name(block)] = own * self.units.objective / block.unit - self._smooth_share(
                block, x
            )
        if self.entries.coupled is not None:
            duals[self.entries.coupled.map.name] = self.entries.coupling_slope.ravel()
        return duals

    def multipliers(self, x: Array, duals: DualsByName) -> list[Array] | None:
        """Undo `duals`, if there is one for every block."""
        found = []
        for block in self.others:
            dual = usable_dual(duals, self._name(block), block.operator.shape[0])
            if dual is None:
                return None
            found.append((dual + self._smooth_share(block, x)) * block.unit / self.units.objective)
        return found
