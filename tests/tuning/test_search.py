"""The search knows parameters only by what they say of themselves, for one graph or several."""

from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold

import structgraph as sg
from structgraph.estimators.precision import PrecisionEstimator
from structgraph.fitting.declaring import declare_on
from structgraph.preparing.folds import split_rows
from structgraph.preparing.recipe import Recipe
from structgraph.tuning.candidates import EDGE_CHARGE, Candidate, Losses, first_within, lowest
from structgraph.tuning.parameters import GridParameter, Ladder

X = sg.datasets.Planted(np.eye(10) - 0.35 * sg.lattice(10), np.zeros(10), 0).sample(120)
HALVES = np.repeat(["first", "second"], 60)
PENALTIES = [0.8, 0.4, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002]


class Listed(GridParameter):
    def grid(self, count, values):
        return np.array(PENALTIES)


@dataclass(eq=False, repr=False)
class Lasso(PrecisionEstimator):
    """A model that declares only its problem and its parameter."""

    name: str = "lam"
    likely: float | None = None

    @property
    def sparsity_parameter(self):
        return self.name

    def _parameters(self, data):
        if self.likely is None:
            return [Listed(name=self.name, value="auto", data=data)]
        return [Ladder(name=self.name, value="auto", likely=self.likely)]

    def _problem(self, values, support, data):
        return declare_on(data, sg.Precision(), [sg.L1(values[self.name])], support)


@pytest.mark.parametrize("name", ["lam", "alpha", "beta", "rank", "rho"])
def test_a_new_parameter_is_tuned_alike_under_any_name(name):
    losses = [
        -np.mean(
            [
                sg.GraphicalLasso(penalty).fit(np.delete(X, test, axis=0)).score(X[test])
                for test in np.split(np.arange(120), 5)
            ]
        )
        for penalty in PENALTIES
    ]
    best = int(np.argmin(losses))
    path = Lasso(name, cv=KFold(5)).fit(X).selection_[name]
    assert path.chosen == PENALTIES[best]
    assert len(path.table) == best + 3 < len(PENALTIES)
    np.testing.assert_allclose(path.table.cv_loss, losses[: best + 3], atol=2e-3)


def test_one_graph_can_descend_as_a_joint_does():
    walked = Lasso().fit(X)
    for likely in 0.01, 0.4:
        descended = Lasso(likely=likely).fit(X)
        assert walked.lam_ / 2 < descended.lam_ < 2 * walked.lam_


def test_a_joint_chooses_a_new_parameter_on_the_pooled_rows():
    joint = sg.JointGraph(Lasso()).fit(X, groups=HALVES)
    assert joint.estimators_["first"].lam_ in PENALTIES
    assert list(joint.selection_) == ["beta", "relax", "n_parameters", "cv_loss"]


def test_the_choice_is_the_first_within_the_margin():
    noise = np.tile([1.0, -1.0], 50)  # a standard error of 0.1
    excesses = [0.5, 0.3, 0.05]
    candidates = [Candidate(1.0, Losses(excess + noise, 100), 0) for excess in excesses]
    candidates.append(Candidate(1.0, Losses(np.zeros(100), 100), 0))
    assert lowest(candidates) == 3
    assert first_within(candidates, 1) == 2
    assert first_within(candidates, 4) == 1


@pytest.mark.parametrize("relax", [1.0, 0.5])
def test_edges_must_earn_their_charge_however_they_are_relaxed(relax):
    sparse = Candidate(1.0, Losses(np.zeros(100), 100), 10)
    for gain_per_edge, chosen in (0.9 * EDGE_CHARGE, 0), (1.1 * EDGE_CHARGE, 1):
        dense = Candidate(relax, Losses(np.full(100, -50 * gain_per_edge / 100), 100), 60)
        assert lowest([sparse, dense]) == chosen


def test_a_column_that_is_constant_in_one_groups_fold_leaves_all_the_groups():
    recipe = Recipe(
        missing="raise", correlation="pearson", centre=True, standardize=True, has_heavy_tails=False
    )
    rare = X[:60].copy()
    rare[12:, 3] = 0.0
    tables = [recipe.table(rows, tuple(range(10))) for rows in (rare, X[60:])]
    widths = [
        [(len(split.train.nodes), split.held_out.rows.shape[1]) for split in splits]
        for splits in split_rows(tables, KFold(5), recipe)
    ]
    assert widths == [[(9, 9)] * 2] + [[(10, 10)] * 2] * 4


def test_a_descent_compares_only_penalties_that_every_fold_can_fit():
    holed = np.where(np.random.default_rng(0).random((40, 10)) < 0.3, np.nan, X[:40])
    weak = 0.02  # too weak for the indefinite correlations of some of the folds
    refusals = 0
    for test in np.split(np.arange(40), 5):
        try:
            sg.GraphicalLasso(weak, missing="pairwise").fit(np.delete(holed, test, axis=0))
        except sg.InputError:
            refusals += 1
    assert 0 < refusals < 5
    table = Lasso(likely=weak, missing="pairwise").fit(holed).selection_["lam"].table
    assert table.lam.min() > weak


def test_a_joint_with_no_solution_says_why_and_is_left_unfitted():
    model = sg.JointGraph(sg.AttractiveGraph(), "fused").fit(X, groups=HALVES)
    with pytest.raises(sg.InputError, match="columns 0 and 10 are copies"):
        model.fit(np.c_[X, X[:, 0]], groups=HALVES)
    with pytest.raises(NotFittedError):
        model.changes()


def test_a_joint_out_of_time_warns_once_and_still_fits():
    model = sg.JointGraph(sg.GraphicalLasso(time_limit=0.0), "fused")
    with pytest.warns(sg.ConvergenceWarning, match="time_limit") as caught:
        model.fit(X, groups=HALVES)
    assert [warning.filename for warning in caught] == [__file__]
    assert model.selection_.beta.nunique() == 1


def test_a_warning_of_the_data_points_at_the_callers_line():
    wild = X.copy()
    wild[5, 3] = 100.0
    lasso = sg.GraphicalLasso(0.1)
    with pytest.warns(sg.DataWarning) as caught:
        lasso.fit(wild)
        sg.path(lasso, wild, 2)
        sg.JointGraph(lasso, beta=0.1).fit(wild, groups=HALVES)
    assert [warning.filename for warning in caught] == [__file__] * 3


def _held_out(rows, cv=None):
    recipe = Recipe(
        missing="raise", correlation="pearson", centre=True, standardize=True, has_heavy_tails=False
    )
    table = recipe.table(rows, tuple(range(rows.shape[1])))
    return [split.held_out.rows for (split,) in split_rows([table], cv, recipe)]


def test_only_a_large_table_uses_fewer_folds():
    rows = np.random.default_rng(0).standard_normal((500, 400))
    assert len(_held_out(rows)) == 1
    assert len(_held_out(rows[:60])) == 2
    assert len(_held_out(rows, cv=5)) == len(_held_out(X)) == 5


def test_a_few_folds_hold_their_share_of_a_crisis():
    rows = np.random.default_rng(0).standard_normal((1000, 400))
    rows[-100:] *= 3
    folds = _held_out(rows)
    assert len(folds) < 5
    for held_out in folds:
        assert (held_out.std(axis=1) > 2).mean() == pytest.approx(0.1, abs=0.03)


def test_one_fold_recovers_a_large_graph_as_five_do():
    truth = sg.datasets.Planted(np.eye(400) - 0.3 * sg.lattice(400), np.zeros(400), 0)
    rows = truth.sample(400)
    one, five = (sg.GraphicalLasso(cv=cv).fit(rows).result_ for cv in (None, 5))
    assert sg.metrics.edge_f1(truth, one) > max(sg.metrics.edge_f1(truth, five) - 0.02, 0.95)
