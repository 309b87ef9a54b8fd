"""A convex problem as a PyTorch module. It needs the ``torch`` extra."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np
import torch

from structgraph._util.arrays import Array
from structgraph._util.errors import InfeasibleError, InputError, UnsupportedError
from structgraph._util.inputs import positions
from structgraph.api.base import BaseProblem
from structgraph.api.gradients import check_convex
from structgraph.api.joint import JointResult
from structgraph.api.result import BaseResult
from structgraph.api.substitution import Key, Substitution
from structgraph.modeling.terms import is_cvxpy

ROUNDING = torch.finfo(torch.float32).eps


def _key(given: Any, known: Sequence[Key]) -> Key:
    """The key of a name, or of a name with a position."""
    matches = [key for key in known if given in (key, key[0])]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InputError(f"Several terms have {given!r}: choose among {matches}.")
    raise InputError(f"The problem has no input {given!r}. It has {list(known)}.")


def _is_symmetric(key: Any) -> bool:
    """Whether an input with two axes is a symmetric matrix."""
    return key[0] != "X" if isinstance(key, tuple) else bool(key.is_symmetric())


def _name(key: Any) -> str:
    return str(key[0] if isinstance(key, tuple) else key.name())


def _aligned(frame: Any, key: Key, problem: BaseProblem[Any]) -> Any:
    """A DataFrame in the order of the nodes, if those have names."""
    graphs = problem._declared.model.space.members
    nodes, *others = {tuple(graph.declared_nodes) for graph in graphs}
    if others:
        raise InputError(f"The graphs order their nodes differently, so give {key[0]} as an array.")
    if nodes == tuple(range(len(nodes))) and set(frame.columns) != set(nodes):
        return frame
    columns = positions(frame.columns, nodes, key[0])
    values = np.array(frame)[:, columns]
    if not _is_symmetric(key) or len(values) != len(nodes):
        return values
    has_index = set(getattr(frame, "index", ())) == set(nodes)
    return values[positions(frame.index, nodes, key[0]) if has_index else columns]


def _assign(parameter: Any, value: Array) -> None:
    """A product in float32 is semidefinite only to its rounding, which CVXPY would refuse."""
    is_semidefinite = parameter.is_psd() or parameter.is_nsd()
    if is_semidefinite and value.shape == parameter.shape and np.isfinite(value).all():
        nearest = parameter.project(value)
        if np.abs(nearest - value).max() <= len(value) * ROUNDING * np.abs(value).max():
            value = nearest
    try:
        parameter.value = value
    except ValueError as error:
        raise InputError(f"{parameter.name()} cannot take this value. {error}") from None


@contextmanager
def _at_place(k: int, size: int) -> Iterator[None]:
    """Say which problem of a batch an error is about."""
    try:
        yield
    except (InputError, InfeasibleError, UnsupportedError) as error:
        if size > 1:
            error.args = (f"At position {k} of the flattened batch: {error}",)
        raise


@contextmanager
def _set_to(settings: list[tuple[Any, Array]]) -> Iterator[None]:
    """Give parameters values, and then their own again."""
    before = [(parameter, parameter.value) for parameter, _ in settings]
    try:
        for parameter, value in settings:
            _assign(parameter, value)
        yield
    finally:
        for parameter, value in before:
            parameter.value = value


def _check_held(parameters: list[Any], fit: BaseResult) -> None:
    """Only a solve tells which parameters a term of the caller's own holds."""
    from structgraph.derivatives.parameters import uses_in  # it loads CVXPY

    uses = uses_in(fit._proved.fitted, fit._unsolved())
    for parameter in parameters:
        if not any(use.parameter is parameter for use in uses):
            raise InputError(f"The problem holds no cp.Parameter {parameter.name()}.")


def _as_array(tensor: torch.Tensor) -> Array:
    return np.array(tensor.detach().cpu().double().numpy())


class _Solve(torch.autograd.Function):
    """Every input, and every output, has one axis for the batch."""

    @staticmethod
    def forward(context: Any, layer: "Layer", *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        fits = layer._solve_all([_as_array(tensor) for tensor in inputs])
        context.fits = fits
        context.keys = layer._keys
        context.shapes = [tensor.shape for tensor in inputs]
        by_graph = zip(
            *(fit if isinstance(fit, JointResult) else [fit] for fit in fits), strict=True
        )
        matrices = (np.array([graph.matrix for graph in graphs]) for graphs in by_graph)
        return tuple(torch.from_numpy(stack).to(inputs[0]) for stack in matrices)

    @staticmethod
    def backward(context: Any, *slopes: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        if torch.is_grad_enabled():  # a second derivative would otherwise be taken as zero
            raise RuntimeError("A structgraph Layer has first derivatives only.")
        needs = zip(context.shapes, context.needs_input_grad[1:], strict=True)
        stacks = [np.zeros(shape) if is_needed else None for shape, is_needed in needs]
        rows = zip(context.fits, *map(_as_array, slopes), strict=True)
        for k, (fit, *dAs) in enumerate(rows):
            if not any(dA.any() for dA in dAs):  # the loss ignores it, so it may lie at a kink
                continue
            is_finite = all(np.isfinite(dA).all() for dA in dAs)  # a loss scaler looks for NaN
            with _at_place(k, len(context.fits)):
                dA = dAs if isinstance(fit, JointResult) else dAs[0]
                gradients = fit.vjp(dA) if is_finite else None
                for key, stack in zip(context.keys, stacks, strict=True):
                    if stack is not None:
                        stack[k] = _read(gradients, key) if is_finite else np.nan
        return None, *(s if s is None else torch.from_numpy(s).to(slopes[0]) for s in stacks)


def _read(gradients: Any, key: Any) -> Any:
    if not isinstance(key, tuple):
        return gradients[key]
    name, position = key
    found = gradients[name]
    return found[position] if isinstance(found, list) else found


class Layer(torch.nn.Module):
    """Solves a convex problem for some tensors, and returns its matrix with gradients.

    Leading axes of the tensors are a batch, and broadcast. Of a symmetric matrix the layer takes
    the symmetric part, and of a lasso's weights the part off the diagonal. Solves run in float64 on
    the CPU, one after another, and the answer has the tensors' widest type, and their device.

    Parameters
    ----------
    problem
        A `Problem`, a `Joint`, or what `from_cvxpy` returns. It holds whatever is not an input. For
        a `Joint`, the layer returns a tuple with each graph's matrix.
    inputs
        What each tensor takes the place of: a ``cp.Parameter``, or a name among those of
        `Gradients`. If several terms have a name, give it with a position, as in ``("S", 1)``.
    warm_start
        Whether each solve starts from the last call's answer at its place in the batch.
    tol
        As for `Problem.solve`.

    Attributes
    ----------
    results
        The last call's, in the order of the flattened batch.
    """

    def __init__(
        self,
        problem: BaseProblem[Any],
        inputs: Sequence[Any] = ("S",),
        *,
        warm_start: bool = True,
        tol: float = 1e-6,
    ) -> None:
        super().__init__()
        if not isinstance(problem, BaseProblem):
            raise InputError(f"Expected a Problem or a Joint, not {type(problem).__name__}.")
        if not isinstance(inputs, list | tuple) or not inputs:
            raise InputError('inputs is a list of names and cp.Parameters, such as ["S", "alpha"].')
        known = Substitution(problem, {}).dimensions
        self._keys = [k if is_cvxpy(k, "Parameter") else _key(k, list(known)) for k in inputs]
        if len({k if isinstance(k, tuple) else id(k) for k in self._keys}) < len(inputs):
            raise InputError("An input is listed twice.")
        self._dimensions = [known[k] if isinstance(k, tuple) else k.ndim for k in self._keys]
        self.problem = problem
        self.warm_start = warm_start
        self.tol = tol
        self.results: list[BaseResult] = []

    def __deepcopy__(self, memo: dict[int, object]) -> "Layer":
        """The problem is immutable, and knows its parameters by identity."""
        return Layer(self.problem, self._keys, warm_start=self.warm_start, tol=self.tol)

    def _solve(self, values: Sequence[Array], start: BaseResult | None) -> BaseResult:
        pairs = list(zip(self._keys, values, strict=True))
        named = {key: value[()] for key, value in pairs if isinstance(key, tuple)}
        settings = [(key, value) for key, value in pairs if not isinstance(key, tuple)]
        with _set_to(settings):
            problem = Substitution(self.problem, named).problem if named else self.problem
            check_convex(problem._declared.model)
            fit: BaseResult = problem.solve(tol=self.tol, start=start, progress=False)
        if settings:
            _check_held([parameter for parameter, _ in settings], fit)
        return fit

    def _solve_all(self, stacks: Sequence[Array]) -> list[BaseResult]:
        starts = dict(enumerate(self.results if self.warm_start else []))
        results = []
        for k, values in enumerate(zip(*stacks, strict=True)):
            with _at_place(k, len(stacks[0])):
                results.append(self._solve(values, starts.get(k)))
        self.results = results
        return results

    def _checked(self, tensor: torch.Tensor, key: Any, ndim: int) -> torch.Tensor:
        """An input as its term takes it."""
        name = _name(key)
        if tensor.ndim < ndim:
            raise InputError(f"{name} needs {ndim} axes, but its shape is {tuple(tensor.shape)}.")
        if ndim != 2 or not _is_symmetric(key):
            return tensor
        if tensor.shape[-1] != tensor.shape[-2]:
            raise InputError(f"{name} must be square, but its shape is {tuple(tensor.shape)}.")
        tensor = (tensor + tensor.mT) / 2
        is_lasso = isinstance(key, tuple) and name == "alpha"
        return tensor.triu(1) + tensor.tril(-1) if is_lasso else tensor

    def forward(self, *tensors: Any) -> Any:
        """The solution's matrix, for one tensor, array or number for each of the inputs."""
        if len(tensors) != len(self._keys):
            raise InputError(f"The layer has {len(self._keys)} inputs, not {len(tensors)}.")
        floats = [t for t in tensors if torch.is_tensor(t) and t.is_floating_point()]
        floats = floats or [torch.zeros(0, dtype=torch.float64)]
        like = floats[0].new_zeros(0, dtype=reduce(torch.promote_types, (t.dtype for t in floats)))
        inputs = []
        batches = []
        for given, key, ndim in zip(tensors, self._keys, self._dimensions, strict=True):
            if hasattr(given, "columns") and isinstance(key, tuple) and ndim == 2:
                given = _aligned(given, key, self.problem)
            tensor = given if torch.is_tensor(given) else torch.from_numpy(np.array(given))
            if tensor.is_complex():
                raise InputError("The layer's inputs must be real.")
            inputs.append(self._checked(tensor.to(like.device, torch.float64), key, ndim))
            batches.append(tensor.shape[: tensor.ndim - ndim])
        try:
            batch = torch.broadcast_shapes(*batches)
        except RuntimeError:
            shapes = [(_name(k), tuple(own)) for k, own in zip(self._keys, batches, strict=True)]
            raise InputError(f"The inputs' batches do not broadcast: {shapes}.") from None
        if not batch.numel():
            raise InputError("The batch is empty.")
        stacks = []
        for tensor, own in zip(inputs, batches, strict=True):
            shape = tensor.shape[len(own) :]
            stacks.append(tensor.expand((*batch, *shape)).reshape((-1, *shape)))
        outputs = [A.reshape((*batch, *A.shape[1:])).to(like) for A in _Solve.apply(self, *stacks)]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)
