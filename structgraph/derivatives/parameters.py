"""The gradient in a ``cp.Parameter``, from each term that holds it.

It is minus the derivative, along the tangent, of the Lagrangian's gradient in the parameter.
"""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cache, partial
from types import ModuleType
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from structgraph._util import cvxpy_internals as internals
from structgraph._util.arrays import Array
from structgraph._util.cvxpy_internals import kind
from structgraph._util.errors import UnsupportedError
from structgraph._util.floats import EPS
from structgraph._util.inputs import check_size
from structgraph.canonical.atoms import UserAtom
from structgraph.canonical.translation import Translation
from structgraph.derivatives.differences import STEP as PROX_STEP
from structgraph.derivatives.differences import slope_of
from structgraph.derivatives.expressions import gradient_in, traced
from structgraph.derivatives.linearisation import Linearisation, Side
from structgraph.modeling.cvx_terms import CvxTerm
from structgraph.modeling.model import BaseModel, Placed
from structgraph.modeling.statements import Statement, ValuesAt, parameters_in
from structgraph.modeling.terms import Term

STEP = 1e-6  # along the tangent, in the sizes of the entries
LONGEST_STEP = 1e-4  # past this it grows no more, since the tangent leaves the solutions

ReadDual = Callable[[Placed, list[tuple[Translation, Sequence[Array]]]], Array]
"""A constraint's dual, from the slopes of each translation."""


class Use(NamedTuple):
    """A parameter in a term, and the array that stands for it there, if that is known."""

    parameter: cp.Parameter
    array: Any
    placed: Placed


def _whole(placed: Placed) -> Statement:
    assert isinstance(placed.term, CvxTerm)
    return placed.term.without_support().statement


def _items(value: object) -> list[Any]:
    """What an attribute holds, where that may be parameters."""
    if isinstance(value, cp.Expression):
        return [node for node in internals.walk(value) if internals.is_leaf(node)]
    if type(value) is dict:
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [item for part in value for item in _items(part)]
    return []


def _in_attributes(term: Term) -> Iterator[tuple[cp.Parameter, Array]]:
    """A solve's copy of a user's term has a constant wherever the term has a parameter."""
    for name, value in vars(vars(term).get("_original", Term())).items():
        for live, frozen in zip(_items(value), _items(vars(term).get(name)), strict=False):
            if isinstance(live, cp.Parameter) and isinstance(frozen, cp.Constant):
                yield live, frozen.value


def _within(value: object, seen: set[int]) -> Iterator[cp.Parameter]:
    """The parameters that an object holds, at any depth."""
    if id(value) in seen or isinstance(value, type | ModuleType):
        return
    seen.add(id(value))
    if isinstance(value, cp.Expression):
        yield from parameters_in(value)
        return
    parts = list(getattr(value, "__dict__", {}).values())
    if isinstance(value, dict):
        parts += value.values()
    elif isinstance(value, list | tuple | set):
        parts += value
    for part in parts:
        yield from _within(part, seen)


def _hidden(placed: Placed, uses: Sequence[Use]) -> list[cp.Parameter]:
    """What a user's class holds out of a gradient's reach. To skip it would give a partial sum.

    A `cvx` may have read its number, and a solve's copy of any other term still has it live.
    """
    term = placed.term
    if not isinstance(term, CvxTerm):
        if "_original" not in vars(term):
            return []
        return list(_within(vars(term), {id(vars(term)["_original"])}))
    if term.parent is None:
        return []
    stated = {id(use.parameter) for use in uses if use.placed.term.stands_for(term.parent)}
    held = _items(vars(term.parent))
    return [item for item in held if isinstance(item, cp.Parameter) and id(item) not in stated]


def uses_in(model: BaseModel, unsolved: Sequence[Placed] = ()) -> list[Use]:
    """Every use of a parameter, in a model and in some further terms."""
    uses = []
    for placed in *model.placed, *unsolved:
        is_stated = isinstance(placed.term, CvxTerm)
        pairs = traced(_whole(placed)) if is_stated else _in_attributes(placed.term)
        uses += [Use(parameter, array, placed) for parameter, array in pairs]
    hidden = [Use(p, None, placed) for placed in model.placed for p in _hidden(placed, uses)]
    return uses + hidden


def _with_array(value: Any, old: Array, new: Array) -> Any:
    """An attribute in which one constant has another value."""
    if isinstance(value, cp.Expression):
        constant = cp.Constant(new)
        return internals.rebuilt(value, lambda n: constant if internals.holds_array(n, old) else n)
    if type(value) is dict:
        return {key: _with_array(item, old, new) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_with_array(item, old, new) for item in value)
    return value


def _through_prox(use: Use, at: Linearisation, side: Side) -> Array:
    """``(A u + t w)' dprox / t``, by a difference in each entry of the parameter.

    A step leads away from zero, so it keeps the entry's sign. An entry at or near zero does not
    tell its own unit, which may be one, or that of the prox's input, or of a weight on its square.
    """
    term = use.placed.term
    translations = at.expansion.translations
    own = next(t.parts[0] for t in translations if any(p is use.placed for p in t.sources))
    k, envelope = next((k, e) for k, e in enumerate(at.objective.envelopes) if e.map is own.map)
    atom = own.atom
    assert isinstance(atom, UserAtom)
    force = envelope.weights * envelope.image(side.tangent.x) + side.tangent.slopes[k]
    v = side.inputs[k]
    here = atom.prox(v, 1 / envelope.weights)
    sizes = np.maximum(np.abs(v), at.row_sizes[k])
    units = [1.0, sizes.min(), sizes.max(), sizes.min() ** -2.0, sizes.max() ** -2.0]
    longest = PROX_STEP * max(*units, np.abs(use.array).max())

    def change(entry: tuple[int, ...], sign: float, h: float) -> Array:
        array = use.array.astype(float)
        array[entry] += sign * h
        moved = copy(term)
        vars(moved).update({n: _with_array(a, use.array, array) for n, a in vars(term).items()})
        z = replace(atom, term=moved).prox(v, 1 / envelope.weights)
        return np.asarray(sign * (z - here))

    gradient = np.zeros(use.array.shape)
    for entry, value in np.ndenumerate(use.array):
        sign = -1.0 if value < 0 or use.parameter.is_nonpos() else 1.0
        h = PROX_STEP * max(abs(value), EPS * min(units))
        gradient[entry] = force @ slope_of(partial(change, entry, sign), sizes, h, longest)
    return gradient


def _of_lagrangian(use: Use, at: Linearisation, side: Side, t: float, read: ReadDual) -> Array:
    """The gradient of a statement's part of the Lagrangian, at a step along the tangent."""
    placed = use.placed
    x = at.point.x + t * side.tangent.x
    values = ValuesAt(placed.space, x[placed.columns], at.expansion.tail.values(x))
    node = _whole(placed).node
    if not placed.is_constraint:
        return gradient_in(use.array, node, np.full(node.shape, placed.weight), values)
    slopes: list[Any] = [None] * len(at.expansion.parts)
    for position, y, w in zip(at.envelopes, side.slopes, side.tangent.slopes, strict=True):
        slopes[position] = y + t * w
    if kind(node) not in ("<=", "==", ">>"):  # its parameters are in its links
        return np.zeros(use.array.shape)
    excess = -node.args[0] if kind(node) == ">>" else node.args[0] - node.args[1]
    dual = np.reshape(read(placed, at.expansion.by_translation(slopes)), excess.shape)
    return gradient_in(use.array, excess, dual, values)


def gradient_of(use: Use, at: Linearisation, side: Side, read: ReadDual) -> Array:
    """What one use adds to its parameter's gradient."""
    if use.array is None or use.parameter.is_complex():
        raise UnsupportedError(
            f"No gradient is known in {use.parameter.name()}, as it is used in "
            f"{use.placed.term.formula()}. An exponent has none, nor has a complex parameter. In a "
            "class, it must be an attribute of the term itself, and cvx must not read its value."
        )
    if not isinstance(use.placed.term, CvxTerm):
        return _through_prox(use, at, side)
    check_size(len(use.placed.space.nodes), advice="A parameter's gradient needs them.")
    point = at.point
    rates = [np.abs(side.tangent.x / point.sizes).max()]
    for w, sizes in zip(side.tangent.slopes, at.row_sizes, strict=True):
        rates.append(np.abs(w * sizes).max() / point.unit if use.placed.is_constraint else 0.0)
    t = STEP / max(*rates, 1.0)
    along = cache(partial(_of_lagrangian, use, at, side, read=read))
    size = float(np.abs(along(t)).max())
    longest = t * LONGEST_STEP / STEP
    return np.asarray(slope_of(lambda h: (along(-h) - along(h)) / 2, size, t, longest))
