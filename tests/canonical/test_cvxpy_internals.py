"""Each thing that the library assumes of CVXPY beyond its documented interface.

If one of these fails after an upgrade of CVXPY, mend `structgraph/_util/cvxpy_internals.py`.
"""

import importlib
import inspect
import pickle
import pkgutil
import re
import tomllib
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.atoms.affine import wraps
from cvxpy.atoms.atom import Atom
from cvxpy.expressions.leaf import Leaf
from scipy import sparse

import structgraph as sg
from structgraph._util import cvxpy_internals as internals
from structgraph.modeling.statements import Copier, value_of
from tests.canonical.test_expressions import ATOMS, LOSS, P

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

ROOT = Path(sg.__file__).parent
RNG = np.random.default_rng(0)
M = RNG.normal(size=(P, P))


def subclasses(kind):
    return {found for child in kind.__subclasses__() for found in (child, *subclasses(child))}


def cvxpys_classes():
    """Every class of expression or constraint that CVXPY can put in a tree."""
    for package in cp.atoms, cp.constraints, cp.transforms:
        for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
            importlib.import_module(module.name)
    found = subclasses(cp.Expression) | subclasses(cp.Constraint)
    return {
        kind.__name__: kind
        for kind in found
        if kind.__module__.startswith("cvxpy.") and not issubclass(kind, Leaf)
    }


# A use of each affine class, as a function of a symmetric matrix
AFFINE = {
    "AddExpression": lambda A: A + M + A.T,
    "NegExpression": lambda A: -A,
    "MulExpression": lambda A: M @ A @ M,
    "multiply": lambda A: cp.multiply(M, A),
    "DivExpression": lambda A: A / (2 + M**2),
    "Sum": lambda A: cp.sum(M @ A, axis=1, keepdims=True),
    "Trace": lambda A: cp.Trace(M @ A),
    "conv": lambda A: cp.conv(M[0], A[0]),
    "convolve": lambda A: cp.convolve(M[0], A[0]),
    "kron": lambda A: cp.kron(M[:2, :3], A) + cp.kron(A, M[:2, :3]),
    "diag_mat": lambda A: cp.diag(M @ A, 1),
    "diag_vec": lambda A: cp.diag(A[0], -1),
    "upper_tri": lambda A: cp.upper_tri(M @ A),
    "Concatenate": lambda A: cp.concatenate([A, M @ A], axis=1),
    "Hstack": lambda A: cp.hstack([A, M @ A]),
    "Vstack": lambda A: cp.vstack([A[0], M @ A]),
    "Promote": lambda A: M + A[0, 1],
    "broadcast_to": lambda A: cp.broadcast_to(A[0], (2, P)),
    "reshape": lambda A: cp.reshape((M @ A)[:2], (P, 2), order="C"),
    "transpose": lambda A: (M @ A).T,
    "index": lambda A: A[::-2, 1:],
    "special_index": lambda A: A[[0, 0, 3], [2, 2, 1]],
    "nonneg_wrap": lambda A: wraps.nonneg_wrap(cp.diag(A)),
    "nonpos_wrap": lambda A: wraps.nonpos_wrap(-cp.diag(A)),
    "psd_wrap": lambda A: cp.psd_wrap(A),
    "nsd_wrap": lambda A: wraps.nsd_wrap(-A),
    "symmetric_wrap": lambda A: cp.symmetric_wrap(A),
    "skew_symmetric_wrap": lambda A: cp.skew_symmetric_wrap(M @ A - A @ M.T),
    "hermitian_wrap": lambda A: cp.hermitian_wrap(A),
    "cumsum": lambda A: cp.cumsum(A, axis=1),
    "real": lambda A: cp.real((M + 1j * M.T) @ A),
    "imag": lambda A: cp.imag((M + 1j * M.T) @ A),
    "conj": lambda A: cp.imag(cp.conj((M + 1j * M.T) @ A)),
}

# A use of each class of constraint, which a fit to LOSS alone breaks
CONSTRAINTS = {
    "Inequality": lambda d: d <= 1,
    "Equality": lambda d: d == 1,
    "NonNeg": lambda d: cp.NonNeg(1 - d),
    "NonPos": lambda d: cp.NonPos(d - 1),
    "Zero": lambda d: cp.Zero(d - 1),
    "PSD": lambda d: cp.diag(d) << np.eye(P) + 0.1,
    "SOC": lambda d: cp.SOC(np.ones(2), cp.vstack([d[:2], d[2:4]]), axis=1),
    "RSOC": lambda d: cp.RSOC(2 - d[3], 2 - d[4], d[:3]),
    "ExpCone": lambda d: cp.ExpCone(d[:2], np.ones(2), 3 - d[2:4]),
    "PowCone3D": lambda d: cp.PowCone3D(2 - d[:2], np.ones(2), d[2:4], 0.3),
    "PowConeND": lambda d: cp.PowConeND(2 - d[:3], d[3], np.array([0.2, 0.3, 0.5])),
}

# Convex functions that `ATOMS` does not reach
FURTHER = {
    "PnormExact": lambda A: cp.pnorm(A[0], 2.7, approx=False),
    "GeoMeanExact": lambda A: -cp.geo_mean(cp.diag(A)[:3], [0.2, 0.3, 0.5], approx=False),
    "HuberPerspective": lambda A: cp.sum(cp.huber(A[0], 0.5, t=A[1, 1])),
    "indicator": lambda A: cp.transforms.indicator([cp.diag(A) <= 1]),
}


# Base classes, and one that only CVXPY's compiler makes
NEVER_IN_A_TREE = {"Wrap", "LogicExpression", "_NaryLogicExpression", "SymbolicQuadForm"}


def classes_in(root):
    return {type(node).__name__ for node in internals.walk(root)}


def test_every_class_of_cvxpys_is_tested_or_refused():
    G = sg.Laplacian(nodes=P)
    uses = [use(G.matrix) for use in (*ATOMS.values(), *AFFINE.values(), *FURTHER.values())]
    uses += [use(G.degrees) for use in CONSTRAINTS.values()]
    covered = set().union(*map(classes_in, uses)) | set(internals.REFUSED)
    unknown = set(cvxpys_classes()) - covered - NEVER_IN_A_TREE
    for kind in map(cvxpys_classes().get, unknown):
        # These fail CVXPY's rules of convexity, which the library applies to every term.
        assert inspect.isabstract(kind) or not (
            kind.is_atom_convex(None) or kind.is_atom_concave(None)
        ), kind


def test_the_names_that_are_listed_exist():
    assert internals.LINEAR | set(internals.REFUSED) <= set(cvxpys_classes())
    assert set(AFFINE) >= internals.LINEAR


def plain_optimum(write):
    """The optimum of the same model, in CVXPY alone."""
    A = cp.Variable((P, P), PSD=True)
    term = write(A)
    is_constraint = isinstance(term, cp.Constraint)
    objective = cp.trace(LOSS.S @ A) - cp.log_det(A) + (0 if is_constraint else term)
    program = cp.Problem(cp.Minimize(objective), [term] if is_constraint else [])
    program.solve("SCS", eps=1e-9, canon_backend="SCIPY")
    return program.solution.opt_val  # CVXPY's own value of upper_tri has the wrong shape


def assert_solved(write):
    G = sg.Precision(nodes=P)
    term = write(G.matrix)
    problem = sg.Problem(G, LOSS, [term]) if isinstance(term, cp.Constraint) else None
    problem = problem or sg.Problem(G, LOSS + term)
    expected = plain_optimum(write)
    assert expected != pytest.approx(sg.Problem(G, LOSS).solve().objective, abs=1e-3)
    for backend in "fast", "reference":
        fit = problem.solve(backend)
        assert fit.objective == pytest.approx(expected, abs=2e-5)
        assert fit.lower_bound <= expected + 1e-7 and fit.gap < 1e-3


@pytest.mark.parametrize("name", AFFINE)
def test_each_affine_class_is_read_rightly(name):
    example = AFFINE[name](sg.Precision(nodes=P).matrix)
    assert name in classes_in(example)
    assert internals.is_linear(example) == (name in internals.LINEAR)
    target = np.random.default_rng(1).normal(size=example.shape)
    assert_solved(lambda A: cp.sum(cp.abs(AFFINE[name](A) - target)) / example.size)


@pytest.mark.parametrize("name", CONSTRAINTS)
def test_each_class_of_constraint_is_met(name):
    assert type(CONSTRAINTS[name](cp.Variable(P))).__name__ == name
    assert_solved(lambda A: CONSTRAINTS[name](cp.diag(A)))


@pytest.mark.parametrize("name", FURTHER)
def test_each_further_function_is_solved(name):
    assert_solved(lambda A: FURTHER[name](A) / 10)


@pytest.mark.parametrize("name", ATOMS)
def test_a_value_is_cvxpys_own_and_writes_to_no_variable(name):
    value = np.abs(M @ M.T)
    A = cp.Variable((P, P), symmetric=True)
    statement = Copier([])(ATOMS[name](A))
    found = value_of(statement.node, lambda slot: value)
    assert A.value is None
    assert found == pytest.approx(ATOMS[name](cp.Constant(value)).value)


@pytest.mark.parametrize("name", ATOMS)
def test_a_rebuilt_tree_says_the_same(name):
    A = cp.Variable((P, P), symmetric=True, name="A")
    B = cp.Variable((P, P), symmetric=True, name="A")
    original = ATOMS[name](A)
    copy = internals.rebuilt(original, lambda node: B if node is A else node)
    assert copy.variables() == [B] and str(copy) == str(original)


def test_a_pickled_copy_is_known_by_its_id():
    x = cp.Variable(2, name="x")
    for node, twin in (x, cp.Variable(2, name="x")), (x <= 1, x <= 1):
        assert internals.is_same(node, pickle.loads(pickle.dumps(node)))
        assert not internals.is_same(node, twin)


def test_parameters_beside_the_arguments_are_found():
    x, k = cp.Variable(3, nonneg=True), cp.Parameter(pos=True, value=2.0)
    for node in cp.huber(x, k), cp.power(x, k):
        assert any(found is k for found in internals.walk(node))
        assert internals.setting(node) == 2


def test_kinds_and_settings():
    x = cp.Variable((2, 3))
    for name, node in {
        "add": x + 1,
        "negate": -x,
        "sum": cp.sum(x),
        "divide": x / 2,
        "matmul": x @ np.ones(3),
        "huber": cp.huber(x, 3),
        "log_det": cp.log_det(x[:, :2]),
        "pnorm": cp.pnorm(x, 3),
        "power": cp.power(x, 3),
        "quad_over_lin": cp.sum_squares(x),
        "sum_largest": cp.sum_largest(x, 3),
        "quad_form": cp.quad_form(x[0], np.eye(3)),
        "<=": x >= 0,
        "==": x == 0,
    }.items():
        assert internals.kind(node) == name
        if name in ("huber", "pnorm", "power", "sum_largest"):
            assert internals.setting(node) == 3
    assert (x >= 1).args[1] is x
    assert internals.reduced_axes(cp.sum(x, axis=-1)) == (1,)
    assert internals.reduced_axes(cp.norm1(x)) == (0, 1)


@pytest.mark.parametrize("name", sorted(internals.PICKING))
def test_a_picking_node_takes_each_entry_from_its_argument(name):
    example = AFFINE[name](cp.Constant(M))
    nodes = [node for node in internals.walk(example) if internals.class_name(node) == name]
    assert nodes
    for node in nodes:
        picked = np.ravel(node.args[0].value)[internals.picked_entries(node)]
        np.testing.assert_array_equal(picked, np.reshape(node.value, node.shape))
    assert internals.picked_entries(cp.diag(cp.Variable(3))) is None


def test_a_trace_of_a_product_never_forms_the_product():
    trace = cp.trace(M @ cp.Variable((P, P)))
    assert "matmul" not in map(internals.kind, internals.walk(trace))


def test_the_attributes_that_are_listed_exist():
    assert set(internals.NOT_OF_A_PRECISION) <= set(cp.Variable().attributes)
    for attributes in {"diag": True}, {"NSD": True}, {"sparsity": ([0], [1])}:
        variable = cp.Variable((2, 2), **attributes)
        assert internals.unsupported_attribute(variable, internals.NOT_OF_A_PRECISION) in attributes
        assert not internals.unsupported_attribute(variable)


def test_a_semidefinite_constraint_holds_the_difference_of_its_sides():
    X = cp.Variable((2, 2), PSD=True)
    for constraint in X >> 0, *X.domain:
        (side,) = constraint.args
        assert internals.class_name(constraint) == "PSD" and internals.kind(side) == "add"
        assert side.args[0] is X and not side.args[1].value.any()


def test_a_subclass_is_not_taken_for_its_base():
    class Doubled(cp.abs):
        pass

    assert issubclass(Doubled, Atom)
    assert not internals.kind(Doubled(cp.Variable())) and not internals.class_name(Doubled(1.0))


@pytest.mark.parametrize("exponent", [2, 3, 4, 6, 8, 1.5, 0.5, -1])
@pytest.mark.parametrize("approx", [True, False])
def test_a_power_has_the_domain_of_its_conic_form(exponent, approx):
    x = cp.Variable()
    power = cp.power(x, exponent, approx=approx)
    program = cp.Problem(cp.Minimize(power if power.is_convex() else -power), [x == -1])
    program.solve("CLARABEL")
    assert (program.status == "infeasible") == bool(internals.domain(power))


@pytest.mark.parametrize(
    "attributes",
    [{}, {"symmetric": True}, {"PSD": True}, {"diag": True}, {"sparsity": ([0, 2], [1, 1])}],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:.*sparse:RuntimeWarning")
def test_a_filling_spans_a_variables_values(attributes):
    variable = cp.Variable((3, 3), **attributes)
    filling = internals.filling(variable).toarray()
    target = M[:3, :3] + 9 * np.eye(3)
    cp.Problem(cp.Minimize(cp.sum_squares(variable - target))).solve("CLARABEL")
    nearest = filling @ np.linalg.lstsq(filling, target.ravel(order="F"))[0]
    expected = internals.dense(variable.value).ravel(order="F")
    np.testing.assert_allclose(nearest, expected, atol=1e-6)


def test_a_slots_properties_count_for_convexity_but_add_no_constraint():
    slot = internals.Slot("key", (2,), "x", ["nonneg"])
    assert cp.square(cp.square(slot) + slot).is_convex()
    assert cp.Problem(cp.Minimize(cp.sum(slot)), [slot >= -1]).solve() == pytest.approx(-2)


def test_the_layout_of_a_cone_program():
    x, X = cp.Variable(3), cp.Variable((2, 2))
    constraints = [
        cp.PowCone3D(x[0], x[1], x[2], 0.3),
        cp.ExpCone(x[0], x[1], x[2]),
        X >> 0,
        cp.SOC(x[0], x[1:]),
        x[1] <= 7,
        x[0] == 5,
    ]
    program = internals.Compiled.without_quadratic(cp.Problem(cp.Minimize(x[2] + 4), constraints))
    assert program.cones == (1, 1, [3], [2], 1, [0.3]) and program.offset == 4
    point = np.zeros(7)
    point[program.columns()[x.id]] = [1, 2, 3]
    point[program.columns()[X.id]] = [10, 20, 20, 30]
    slack = program.data["b"] - sparse.csr_array(program.data["A"]) @ point
    expected = [4, 5, 1, 2, 3, 10, 20 * np.sqrt(2), 30, 1, 2, 3, 1, 2, 3]
    np.testing.assert_allclose(slack, expected)


def test_answers_and_multipliers_are_read_without_writing_to_the_program():
    x = cp.Variable(2)
    constraints = [x[0] >= 1, cp.SOC(x[1], x[:1])]
    problem = cp.Problem(cp.Minimize(x[0] + 2 * x[1]), constraints)
    program = internals.Compiled(problem)
    raw = program.run({"eps": 1e-9})
    answers = [program.read(raw), program.read_multipliers(raw["y"])]
    assert x.value is None and constraints[0].dual_value is None
    np.testing.assert_allclose(answers[0].value_of(x), 1, atol=1e-6)
    for answer in answers:
        assert answer.dual_of(constraints[0]) == pytest.approx(3, abs=1e-6)
        np.testing.assert_allclose(np.hstack(answer.dual_of(constraints[1])).ravel(), [2, -2], 1e-5)


def test_sums_with_anything_but_a_term_are_cvxpys_own():
    G = sg.Precision(nodes=P)
    assert isinstance(cp.trace(G.matrix) + 1, cp.Expression)
    assert not isinstance(cp.trace(G.matrix) + sg.L1(1.0), cp.Expression)


def test_no_other_module_reaches_into_cvxpy():
    inside = re.compile(
        r"from cvxpy|import cvxpy\.|\bcp\.(atoms|reductions|expressions|constraints)\b"
        r"|get_problem_data|\.get_data\(|\.attributes\b|\.numeric\(\[|\._domain\b"
    )
    users = {path.name for path in ROOT.rglob("*.py") if inside.search(path.read_text())}
    assert users == {"cvxpy_internals.py"}


def test_cvxpy_has_an_upper_pin():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    (pin,) = (line for line in project["dependencies"] if line.startswith("cvxpy"))
    assert "<" in pin
