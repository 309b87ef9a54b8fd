"""Problems as functions of their inputs, and the check of each gradient against differences."""

from functools import partial

import cvxpy as cp
import numpy as np

import structgraph as sg

P = 6
M = P * (P - 1) // 2
BANK = {}


def symmetric(rng, p=P):
    E = rng.normal(size=(p, p))
    return (E + E.T) / 2


def hollow(A):
    return A - np.diag(A.diagonal())


def samples(rng, p=P):
    return (rng.normal(size=(4 * p, p)) + 0.8 * rng.normal(size=(4 * p, 1))) * rng.uniform(
        0.7, 1.3, p
    )


def covariance(rng, p=P):
    X = samples(rng, p)
    return X.T @ X / len(X)


DRAWS = {
    "S": covariance,
    "X": samples,
    "L0": lambda rng: symmetric(rng) + np.eye(P),
    "alpha": lambda rng: rng.uniform(0.1, 0.2),
    "alphas": lambda rng: hollow(0.1 + 0.2 * np.abs(symmetric(rng))),
    "beta": lambda rng: rng.uniform(0.1, 0.2),
    "a": lambda rng: rng.uniform(0.2, 0.3),
    "b": lambda rng: rng.uniform(0.8, 1.2),
    "on_edges": lambda rng: rng.uniform(0.1, 0.4, M),
    "on_nodes": lambda rng: rng.uniform(0.8, 1.2, P),
    "W": lambda rng: 0.1 + 0.2 * np.abs(symmetric(rng)),
    "T": lambda rng: covariance(rng),
    "F": lambda rng: rng.normal(size=(3, P)),
}
DRAWS["S2"] = DRAWS["S3"] = covariance
KEYS = {"alphas": "alpha", "S2": "S", "S3": "S"}


class Shrunk(sg.Penalty):
    """A Euclidean norm that is known only by its prox."""

    def __init__(self, weight):
        self.weight = weight

    def value(self, w):
        return self.weight.value * np.linalg.norm(w)

    def prox(self, v, step):
        return v * max(1 - step * self.weight.value / (np.linalg.norm(v) or 1.0), 0.0)


class Capped(sg.Constraint):
    acts_on = "matrix"

    def __init__(self, caps):
        self.caps = caps

    def project(self, A):
        values, vectors = np.linalg.eigh(A)
        return vectors * np.minimum(values, self.caps["top"].value) @ vectors.T


class Stated(sg.Penalty):
    acts_on = "degrees"

    def __init__(self, weight):
        self.weight = weight

    def cvx(self, degrees):
        return self.weight * cp.max(degrees)


class Squares(sg.Loss):
    """It sees a latent precision's low-rank part."""

    def cvx(self, A):
        return 0.1 * cp.sum_squares(A)


class SignlessSpace(sg.Space):
    domain = sg.Domain(nonnegative=("edges",))
    is_semidefinite = True

    def diagonal_operator(self):
        return self.degree_operator()


class Signless(sg.Variable):
    space_type = SignlessSpace


def add(name, build):
    BANK[name] = build


def on(kind, name, penalty=lambda G: 0, rules=lambda G: [], alpha=0.05):
    """A Gaussian lasso with further terms, whose arguments after G name their parameters."""

    def names(function):
        return function.__code__.co_varnames[1 : function.__code__.co_argcount]

    def build(S, **parameters):
        G = kind(nodes=P)
        added = penalty(G, *(parameters[name] for name in names(penalty)))
        constraints = rules(G, *(parameters[name] for name in names(rules)))
        return sg.Problem(G, sg.Gaussian(S) + sg.L1(alpha) + added, constraints)

    build.inputs = ("S", *dict.fromkeys(names(penalty) + names(rules)))
    add(name, build)


def lasso(S, alpha=0.1, kind=sg.Precision, rules=()):
    return sg.Problem(kind(), sg.Gaussian(S) + sg.L1(alpha), rules)


CHAIN = np.abs(np.subtract.outer(np.arange(P), np.arange(P))) <= 2
BLOCKS = np.equal.outer(np.arange(P) < 3, np.arange(P) < 3)

add("lasso", lambda S, alpha: lasso(S, alpha))
add("weighted lasso", lambda S, alphas: lasso(S, alphas))
add(
    "samples",
    lambda X, alpha: sg.Problem(sg.Precision(), sg.Gaussian.from_samples(X) + sg.L1(alpha)),
)
add("scaled", lambda S, alpha: sg.Problem(sg.Precision(), 3 * sg.Gaussian(S) + sg.L1(alpha)))
add("two losses", lambda S, S2: sg.Problem(sg.Precision(), sg.Gaussian(S) + 2 * sg.Gaussian(S2)))
add("support", lambda S, alpha: lasso(S, alpha, rules=[sg.Support(CHAIN)]))
add("attractive", lambda S, alpha: lasso(S, alpha, rules=[sg.Attractive()]))
add("budget", lambda S, alpha: lasso(S, alpha, rules=[sg.OffDiagonalBudget(1.5)]))
add("ridge", lambda S: sg.Problem(sg.Precision(), sg.Gaussian(S) + sg.SquaredFrobenius(0.3)))
add("laplacian", lambda S, alphas: lasso(S, alphas, sg.Laplacian))
add("generalized", lambda S, alpha: lasso(S, alpha, sg.GeneralizedLaplacian))
add("two blocks", lambda S: lasso(S, 0.1, sg.Laplacian, [sg.Support(BLOCKS)]))
add("connected", lambda S: lasso(S, 0.1, sg.Laplacian, [sg.Components(1)]))
add("degrees", lambda S, alphas: lasso(S, alphas, sg.Laplacian, [sg.Degree(1.0)]))
add("degree range", lambda S: lasso(S, 0.1, sg.Laplacian, [sg.DegreeRange(0.7, 0.9)]))
add("bipartite", lambda S: lasso(S, 0.1, lambda: sg.Bipartite([0, 1, 2, 3]), [sg.Degree(1.0)]))
add("own variable", lambda S, alpha: lasso(S, alpha, Signless))
add("latent", lambda S, alpha, beta: lasso(S, alpha, lambda: sg.LatentPrecision(beta)))
add(
    "latent, own loss",
    lambda S, alpha, beta: sg.Problem(
        sg.LatentPrecision(beta), sg.Gaussian(S) + Squares() + sg.L1(alpha)
    ),
)
add(
    "latent joint",
    lambda S, S2, alpha: sg.Joint(
        [
            lasso(S, alpha, lambda: sg.LatentPrecision(0.2)),
            sg.Problem(sg.LatentPrecision(0.5), 3 * sg.Gaussian(S2)),
        ],
        sg.Group(0.05),
    ),
)
add("nearest laplacian", lambda L0: sg.Problem(sg.Laplacian(), 2 * sg.Nearest(L0)))
add(
    "nearest precision", lambda L0, alpha: sg.Problem(sg.Precision(), sg.Nearest(L0) + sg.L1(alpha))
)
add(
    "nearest symmetric", lambda L0, alpha: sg.Problem(sg.Symmetric(), sg.Nearest(L0) + sg.L1(alpha))
)
add(
    "smooth signals",
    lambda X: sg.Problem(
        sg.Laplacian(), sg.Smoothness(X) + sg.LogDegree(1.0) + sg.SquaredFrobenius(0.2)
    ),
)

for kind in sg.Precision, sg.Laplacian:
    name = kind.__name__.lower()
    on(kind, f"norm, {name}", lambda G, a: a * cp.norm(G.weights))
    on(kind, f"weights, {name}", lambda G, W: cp.sum(cp.abs(cp.multiply(W, G.matrix))))
    on(
        kind,
        f"target in a kink, {name}",
        lambda G, a, on_edges: a * cp.norm1(G.weights - on_edges / 3),
    )
    on(kind, f"entry bounds, {name}", rules=lambda G, on_edges: [cp.abs(G.weights) <= on_edges])
    on(kind, f"prox, {name}", lambda G, a: 2 * Shrunk(a))

Q, L = sg.Precision, sg.Laplacian
on(Q, "l1", lambda G, on_edges: cp.norm1(cp.multiply(G.weights, on_edges)))
on(Q, "functions of parameters", lambda G, a, b: cp.exp(-b) * cp.norm1(G.weights) / (1 + a**2))
on(Q, "squares", lambda G, a, T: a * cp.sum_squares(G.matrix - T))
on(Q, "factor", lambda G, F: 0.1 * cp.sum_squares(F @ G.matrix))
on(Q, "factor in a kink", lambda G, F: 0.2 * cp.sum(cp.norm(F @ G.matrix, axis=0)))
on(Q, "quadratic form", lambda G, T, on_nodes: cp.quad_form(cp.diag(G.matrix) - on_nodes, T))
on(Q, "huber", lambda G, a, b: b * cp.sum(cp.huber(G.weights, a / 2)))
on(Q, "largest eigenvalue", lambda G, b: b * cp.lambda_max(G.matrix))
on(Q, "nuclear", lambda G, a, T: a * cp.normNuc(G.matrix - T))
on(Q, "largest size", lambda G, b: b * cp.norm_inf(G.weights))
on(Q, "conic p-norm", lambda G, a: a * cp.pnorm(G.weights, 3))
on(Q, "conic ratio", lambda G, b: cp.quad_over_lin(G.weights, G.matrix[0, 0] + b))
on(Q, "conic set", rules=lambda G, a: [cp.norm(G.weights) <= a * G.matrix[0, 0]])
on(Q, "cone", rules=lambda G, a: [cp.SOC(a, G.weights)])
on(Q, "semidefinite", rules=lambda G, T: [G.matrix << T / 2 + 0.6 * np.eye(P)])
on(Q, "diagonal", rules=lambda G, on_nodes: [cp.diag(G.matrix) == on_nodes])
on(Q, "indicator", lambda G, b: cp.transforms.indicator([cp.trace(G.matrix) <= 3 * b]))
on(Q, "other kind", rules=lambda G, a: [cp.NonNeg(G.weights + a / 2)])
on(Q, "trace", rules=lambda G, b: [cp.trace(G.matrix) <= 3 * b])
on(Q, "ball", rules=lambda G, a: [cp.sum_squares(G.weights) <= a / 4])
on(Q, "l1 ball", rules=lambda G, a: [cp.norm1(G.weights) <= 2 * a])
on(Q, "slack", rules=lambda G, b: [cp.norm(G.weights) + cp.norm1(G.weights) <= 100 * b])
on(Q, "projection", rules=lambda G, b: [Capped({"top": b})])
H = partial(sg.LatentPrecision, 0.1)
on(
    H,
    "latent, trace",
    lambda G, a: a * cp.sum_squares(G.weights),
    lambda G, b: [cp.trace(G.matrix) <= 3 * b],
)
on(L, "given degrees", rules=lambda G, on_nodes: [G.degrees == on_nodes])
on(L, "floor", rules=lambda G, a: [G.weights >= a / 3])
on(L, "largest degree", rules=lambda G, b: [cp.max(G.degrees) <= 0.7 * b])
on(L, "hinge", lambda G, a, b: b * cp.sum(cp.maximum(G.weights, a)))
on(L, "nested", lambda G, a, b: cp.square(cp.pos(b * cp.norm(G.weights) - a)))
on(L, "entropy", lambda G, a: -a * cp.sum(cp.entr(G.weights)))
on(L, "divergence", lambda G, on_edges: cp.sum(cp.kl_div(G.weights, on_edges)))
on(L, "soft maximum", lambda G, b: cp.log_sum_exp(3 * b * G.degrees))
on(L, "exponential cones", lambda G, a: a * cp.sum(cp.rel_entr(G.degrees[1:], G.degrees[:-1])))
on(L, "geometric mean", lambda G, b: -b * cp.geo_mean(G.degrees))
on(L, "stated", lambda G, b: Stated(b))


def auxiliary(S, a, b):
    G, hubs = sg.Precision(nodes=P), cp.Variable(M)
    penalty = a * cp.norm1(G.weights - hubs) + b * cp.sum_squares(hubs)
    return sg.Problem(G, 2 * sg.Gaussian(S) + penalty)


def program(T, a, b):
    X = cp.Variable((P, P), PSD=True)
    gain = b * cp.log_det(X) - cp.trace(T @ X) - a * cp.sum(cp.abs(X))
    return sg.from_cvxpy(cp.Problem(cp.Maximize(gain), [X[0, 0] <= 2 * a]))


def written_joint(S, S2, a, b):
    G, H = sg.Precision(nodes=P), sg.Laplacian(nodes=P)
    first = sg.Problem(G, sg.Gaussian(S) + a * cp.norm1(G.weights - 0.1 * b))
    second = sg.Problem(H, 2 * sg.Gaussian(S2) + b * cp.norm(H.weights - a))
    tie = cp.trace(G.matrix) == b * cp.trace(H.matrix)
    return sg.Joint([first, second], a * cp.norm1(G.weights + H.weights), [tie])


def bounded_auxiliary(S, a):
    G, slack = sg.Precision(nodes=P), cp.Variable(M, bounds=[-a / 2, a / 2])
    return sg.Problem(G, sg.Gaussian(S) + 2 * cp.sum_squares(G.weights - slack))


def shared_parameter(S, a):
    G = sg.Precision(nodes=P)
    problem = sg.Problem(G, sg.Gaussian(S) + Shrunk(a) + 0.2 * cp.norm1(G.weights + a))
    return sg.Joint([problem, sg.Problem(sg.Precision(), sg.Nearest(np.eye(P)))], sg.Group(0.1))


add("bounded auxiliary", bounded_auxiliary)
add("shared parameter", shared_parameter)
add("auxiliary", auxiliary)
add("program", program)
add("written joint", written_joint)
add("fused", lambda S, S2, S3, beta: sg.Joint([lasso(S), lasso(S2), lasso(S3)], sg.Fused(beta)))
add("group", lambda S, S2, beta: sg.Joint([lasso(S), lasso(S2)], sg.Group(beta)))
add(
    "fused laplacians",
    lambda S, S2, alpha, beta: sg.Joint(
        [
            sg.Problem(sg.Laplacian(), 2 * sg.Gaussian(S) + sg.L1(alpha), [sg.Degree(1.0)]),
            sg.Problem(sg.Laplacian(), sg.Gaussian(S2)),
        ],
        sg.Fused(beta),
    ),
)


def unlike_graphs(S, S2, S3, coupling):
    """They differ in their signs, their nodes and their allowed edges."""
    problems = [
        sg.Problem(sg.Precision(nodes=P), sg.Gaussian(S)),
        sg.Problem(sg.Laplacian(nodes=range(P, 0, -1)), 3 * sg.Gaussian(S2) + sg.L1(0.02)),
        lasso(S3, 0.05, rules=[sg.Support(CHAIN)]),
    ]
    return sg.Joint(problems, coupling)


def bounded_joint(S, S2, a, beta):
    G = sg.Precision(nodes=P)
    bounded = sg.Problem(G, sg.Gaussian(S) + sg.L1(0.02), [G.weights <= a / 2, G.weights >= -0.2])
    return sg.Joint([bounded, lasso(S2, 0.02)], sg.Fused(beta))


add("unlike, fused", lambda S, S2, S3, beta: unlike_graphs(S, S2, S3, sg.Fused(beta)))
add("unlike, group", lambda S, S2, S3, beta: unlike_graphs(S, S2, S3, sg.Group(beta)))
add("two couplings", lambda S, S2, S3: unlike_graphs(S, S2, S3, sg.Group(0.05) + sg.Fused(0.1)))
add("bounded joint", bounded_joint)

PARAMETERS = ("a", "b", "on_edges", "on_nodes", "W", "T", "F")


def matrices(fit):
    return np.array([f.matrix for f in fit]) if isinstance(fit, sg.JointResult) else fit.matrix


def slopes(name, seed, h=1e-4, **options):
    """Each input's slope along a random direction: from its gradient, and by a difference."""
    build = BANK[name]
    names = getattr(build, "inputs", build.__code__.co_varnames[: build.__code__.co_argcount])
    rng = np.random.default_rng(seed)
    values = {name: np.asarray(DRAWS[name](rng)) for name in names}
    parameters = {
        name: cp.Parameter(values[name].shape, PSD=name == "T", nonneg=name not in ("T", "F"))
        for name in names
        if name in PARAMETERS
    }

    def solve(values, **options):
        for name, parameter in parameters.items():
            parameter.value = values[name]
        return build(**{name: parameters.get(name, values[name][()]) for name in names}).solve(
            **options
        )

    fit = solve(values, **options)
    dA = rng.normal(size=matrices(fit).shape)
    gradients = fit.vjp(dA)
    covariances = [name for name in names if name[0] == "S"]
    found = {}
    for name, value in values.items():
        direction = rng.normal(size=value.shape) * (value != 0)
        if value.shape == (P, P) and name != "W":
            direction = (direction + direction.T) / 2
        gradient = gradients[parameters.get(name, KEYS.get(name, name))]
        if name in covariances and len(covariances) > 1:
            gradient = gradient[covariances.index(name)]
        assert np.shape(gradient) == value.shape
        ahead, behind = (
            matrices(solve(values | {name: value + t * direction}, tol=1e-10, start=fit))
            for t in (h, -h)
        )
        found[name] = (np.vdot(gradient, direction), np.vdot(dA, ahead - behind) / (2 * h))
    return found
