"""Plain CVXPY terms: both back ends agree, on every convex atom and on random sums of them."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import structgraph as sg
from structgraph.canonical.canonicalize import canonicalize
from structgraph.canonical.maps import Rows
from structgraph.linalg.cones import project_exponential, project_power
from tests import oracle

P = 5
LOSS = sg.Gaussian(S := oracle.covariance(oracle.clustered_samples(P)))
VIEWS = ("weights", "degrees", "matrix")


def flat(e):
    return cp.vec(e, order="F")


def ramp(e):
    return np.linspace(0.2, 1.0, e.size).reshape(e.shape)


def positive(e):
    return e + 3


def square(e):
    """A symmetric matrix that is linear in any of the three expressions."""
    return e if e.ndim == 2 else cp.diag(e[:4]) + e[-1] * np.full((4, 4), 0.1)


def definite(e):
    return square(e) + 3 * np.eye(square(e).shape[0])


ATOMS = {
    "abs": lambda e: cp.sum(cp.multiply(ramp(e), cp.abs(e - 0.3))),
    "cummax": lambda e: cp.sum(cp.cummax(flat(e))),
    "cvar": lambda e: cp.cvar(flat(e), 0.6),
    "dotsort": lambda e: cp.dotsort(flat(e), np.array([2.0, 1.0])),
    "entr": lambda e: -cp.sum(cp.entr(positive(e))),
    "exp": lambda e: cp.sum(cp.exp(e)),
    "geo_mean": lambda e: -cp.geo_mean(positive(flat(e))[:4]),
    "harmonic_mean": lambda e: -cp.harmonic_mean(positive(flat(e))),
    "huber": lambda e: cp.sum(cp.huber(e - ramp(e), 0.2)),
    "inv_pos": lambda e: cp.sum(cp.inv_pos(positive(e))),
    "inv_prod": lambda e: cp.inv_prod(positive(flat(e))[:2]),
    "kl_div": lambda e: cp.sum(cp.kl_div(positive(e), 3 * ramp(e))),
    "lambda_max": lambda e: cp.lambda_max(square(e)),
    "lambda_min": lambda e: -cp.lambda_min(square(e)),
    "lambda_sum_largest": lambda e: cp.lambda_sum_largest(square(e), 2),
    "lambda_sum_smallest": lambda e: -cp.lambda_sum_smallest(square(e), 2),
    "log": lambda e: -cp.sum(cp.log(positive(e))),
    "log1p": lambda e: -cp.sum(cp.log1p(e / 3)),
    "log_det": lambda e: -cp.log_det(definite(e)),
    "log_normcdf": lambda e: -cp.sum(cp.log_normcdf(flat(e)[:3])),
    "log_sum_exp": lambda e: cp.log_sum_exp(e),
    "loggamma": lambda e: cp.sum(cp.loggamma(positive(flat(e))[:3])),
    "logistic": lambda e: cp.sum(cp.logistic(e)),
    "matrix_frac": lambda e: cp.matrix_frac(np.ones(square(e).shape[0]), definite(e)),
    "max": lambda e: cp.max(e),
    "maximum": lambda e: cp.sum(cp.maximum(e, 0.4)),
    "min": lambda e: -cp.min(e),
    "minimum": lambda e: -cp.sum(cp.minimum(e, 0.2)),
    "mixed_norm": lambda e: cp.mixed_norm(square(e), 2, 1),
    "neg": lambda e: cp.sum(cp.neg(e - 0.3)),
    "norm1": lambda e: cp.norm1(e),
    "norm2": lambda e: cp.norm(flat(e) - 0.1),
    "norm by axis": lambda e: ramp(square(e)[0]) @ cp.norm(square(e), axis=0),
    "norm_inf": lambda e: cp.norm_inf(e),
    "nuclear": lambda e: cp.normNuc(square(e)),
    "pnorm": lambda e: cp.pnorm(flat(e), 3),
    "pos": lambda e: cp.sum(cp.pos(e - 0.3)),
    "power": lambda e: cp.sum(cp.power(positive(e), 1.5)),
    "power of a norm": lambda e: cp.sum(cp.power(e if e.is_nonneg() else cp.abs(e), 3)),
    "power cone": lambda e: cp.sum(cp.power(positive(e), 1.7, approx=False)),
    "ptp": lambda e: cp.ptp(e),
    "quad_form": lambda e: cp.quad_form(flat(e), np.eye(e.size) + 0.1),
    "quad_over_lin": lambda e: cp.quad_over_lin(e, positive(flat(e))[0]),
    "rel_entr": lambda e: cp.sum(cp.rel_entr(positive(e), ramp(e))),
    "scalene": lambda e: cp.sum(cp.scalene(e - 0.3, 2, 1)),
    "sigma_max": lambda e: cp.sigma_max(square(e)),
    "sqrt": lambda e: -cp.sum(cp.sqrt(positive(e))),
    "square": lambda e: cp.sum(cp.square(e - ramp(e))),
    "std": lambda e: cp.std(e),
    "sum_largest": lambda e: cp.sum_largest(e, 3),
    "sum_smallest": lambda e: -cp.sum_smallest(e, 3),
    "sum_squares": lambda e: cp.sum_squares(e - 0.1) / 2,
    "tr_inv": lambda e: cp.tr_inv(definite(e)),
    "tv": lambda e: cp.tv(e),
    "var": lambda e: cp.var(e),
    "von_neumann_entr": lambda e: -cp.von_neumann_entr(cp.symmetric_wrap(definite(e)[:2, :2])),
    "xexp": lambda e: cp.sum(cp.xexp(cp.pos(flat(e)[:3]))),
}


def agree(problem):
    fast, reference = problem.solve(), problem.solve("reference")
    assert fast.objective == pytest.approx(reference.objective, abs=1e-5 * P)
    np.testing.assert_allclose(fast.matrix, reference.matrix, atol=2e-4 * fast.matrix.max())
    assert fast.objective - fast.gap <= reference.objective + 1e-6
    assert fast.gap < 1e-4
    return fast


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("name", ATOMS)
def test_each_atom_on_each_expression(name, view):
    G = (sg.Precision if (len(name) + len(view)) % 2 else sg.Laplacian)(nodes=P)
    fit = agree(sg.Problem(G, LOSS + (penalty := 0.1 * ATOMS[name](getattr(G, view)))))
    plain = sg.Problem(G, LOSS).evaluate(fit)
    assert fit.value(penalty) == pytest.approx(fit.objective - plain, abs=1e-9)


@settings(max_examples=25)
@given(st.data())
def test_random_expressions(data):
    G = data.draw(st.sampled_from([sg.Laplacian, sg.Precision]))(nodes=P)
    parts = st.tuples(st.sampled_from(sorted(ATOMS)), st.sampled_from(VIEWS))
    first, second, bounded = (
        ATOMS[name](getattr(G, view)) for name, view in data.draw(st.tuples(parts, parts, parts))
    )
    # The bound lies between two values that solutions have, so it can be met.
    ends = [sg.Problem(G, LOSS + t * bounded).solve().value(bounded) for t in (1e-3, 0.05)]
    built_in = data.draw(st.sampled_from([sg.L1(0.05), sg.SquaredFrobenius(0.1)]))
    objective = LOSS + 0.05 * first + built_in + second / 20
    agree(sg.Problem(G, objective, [bounded <= np.mean(ends) + 1e-3]))


@pytest.mark.parametrize(
    ("write", "built_in", "engine"),
    [
        (lambda G: (0.2 * cp.norm1(G.weights), []), (sg.L1(0.1), []), sg.Precision),
        (lambda G: (cp.sum_squares(G.weights), []), (sg.SquaredFrobenius(0.5), []), sg.Laplacian),
        (lambda G: (-cp.sum(cp.log(G.degrees)), []), (sg.LogDegree(1.0), []), sg.Laplacian),
        (
            lambda G: (0 * G.weights[0], [G.degrees == 1]),
            (sg.L1(0), [sg.Degree(1.0)]),
            sg.Laplacian,
        ),
        (
            lambda G: (0 * G.weights[0], [G.weights <= 0]),
            (sg.L1(0), [sg.Attractive()]),
            sg.Precision,
        ),
        (
            lambda G: (0 * G.weights[0], [cp.norm1(G.weights) <= 0.5]),
            (sg.L1(0), [sg.OffDiagonalBudget(1.0)]),
            sg.Precision,
        ),
    ],
)
def test_what_is_built_in_reaches_its_engine(write, built_in, engine):
    summand, constraints = write(G := engine(nodes=P))
    written, known = (
        sg.Problem(G, LOSS + summand, constraints),
        sg.Problem(G, LOSS + built_in[0], built_in[1]),
    )
    solvers = [[s for s in p.explain().splitlines() if "Solver" in s] for p in (written, known)]
    assert solvers[0] == solvers[1]
    assert "becomes" in written.explain()
    np.testing.assert_allclose(written.solve().matrix, known.solve().matrix, atol=1e-6)


def test_the_projections_meet_moreaus_conditions():
    rng = np.random.default_rng(0)
    v = rng.normal(size=(3000, 3)) * 10.0 ** rng.uniform(-1, 1, (3000, 3))
    z = project_exponential(v)
    (a, b, c), (x, y, top) = (z - v).T, z.T
    assert (y * np.exp(np.minimum(x / np.maximum(y, 1e-300), 700)) <= top + 1e-9).all()
    assert np.abs((z * (z - v)).sum(axis=1)).max() < 1e-9
    curved = a < -1e-6
    assert (-a[curved] * np.exp(b[curved] / a[curved] - 1) <= c[curved] + 1e-7).all()
    z = project_power(v, np.full(3000, 0.3))
    dual = np.maximum(z - v, 0)
    assert (z[:, 0] ** 0.3 * z[:, 1] ** 0.7 >= np.abs(z[:, 2]) - 1e-6).all()
    assert (
        (dual[:, 0] / 0.3) ** 0.3 * (dual[:, 1] / 0.7) ** 0.7 >= np.abs(z - v)[:, 2] - 1e-4
    ).all()
    assert np.abs((z * (z - v)).sum(axis=1)).max() < 1e-9


@pytest.mark.parametrize(
    "write",
    [
        lambda G: (300 * cp.var(G.weights), []),
        lambda G: (cp.quad_form(G.degrees, np.eye(20) + 0.1), []),
        lambda G: (0, [G.weights <= 3 * cp.mean(G.weights)]),
    ],
)
def test_means_and_mixed_degrees_stay_sparse(write):
    summand, constraints = write(G := sg.Laplacian(nodes=20))
    loss = sg.Gaussian.from_samples(oracle.clustered_samples(20))
    agree(problem := sg.Problem(G, loss + summand, constraints))
    parts = canonicalize(problem._model).parts
    assert sum(map_.matrix.nnz for _, map_ in parts if isinstance(map_, Rows)) < 3 * 20**2


@pytest.mark.parametrize(
    "name", ["quad_form", "sum_largest", "lambda_max", "power of a norm", "logistic", "norm2"]
)
def test_the_units_of_the_data_do_not_matter(name):
    G, unit = sg.Precision(nodes=P), 1e4
    expected = sg.Problem(G, LOSS + 0.1 * ATOMS[name](G.degrees)).solve().matrix
    fit = sg.Problem(G, sg.Gaussian(S / unit) + 0.1 * ATOMS[name](G.degrees / unit)).solve()
    np.testing.assert_allclose(fit.matrix / unit, expected, atol=1e-4)


def test_a_function_of_the_weights_in_another_order_keeps_each_ones_parameters():
    rng = np.random.default_rng(0)
    G = sg.Laplacian(nodes=5)
    order = rng.permutation(10)
    factors = rng.uniform(0.5, 2.0, 10)
    offsets = rng.uniform(-0.3, 0.0, 10)
    problem = sg.Problem(G, LOSS + factors @ cp.exp(G.weights[order] + offsets))
    expected = problem.solve("reference")
    np.testing.assert_allclose(problem.solve().matrix, expected.matrix, atol=1e-4)
    assert not canonicalize(problem._model).has_rows


@pytest.mark.parametrize("entry", [(0, 0), (3, 3), (1, 2)], ids=str)
def test_the_size_of_an_entry_that_may_have_either_sign_is_read_wherever_it_stands(entry):
    G = sg.Symmetric(nodes=P)
    target = S - 3 * np.eye(P)
    fit = sg.Problem(G, cp.sum_squares(G.matrix - target) + 0.2 * cp.abs(G.matrix[entry])).solve()
    shrinkage = 0.1 if entry[0] == entry[1] else 0.05
    expected = np.sign(target[entry]) * max(abs(target[entry]) - shrinkage, 0)
    assert fit.matrix[entry] == pytest.approx(expected, abs=1e-5)


def test_the_dual_of_a_bound_on_squares_is_that_of_the_squares():
    """The nearest point in the ball is ``target / (1 + dual / 4)``, here half of it."""
    G = sg.Laplacian(nodes=P)
    target = np.linspace(1, 2, 10)
    bound = cp.quad_over_lin(G.weights, 4) <= target @ target / 16
    fit = sg.Problem(G, cp.sum_squares(G.weights - target), [bound]).solve()
    assert fit.dual(bound) == pytest.approx(4, abs=1e-3)
