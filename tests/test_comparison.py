import pickle
import random
import threading

import numpy as np
import opt_einsum
import pytest

import tensorcomp as tc
from tensorcomp.comparison import measurement
from tensorcomp.kernels.tensor import Dense
from tensorcomp.semifields import SUM_PRODUCT
from tests import exact

QUICK = ["auto", "min-fill", "greedy", "dp", "materialised", "unreduced", "sparse", "dense"]


def grid(side, states=2):
    rng = np.random.default_rng(0)
    cells = [(i, j) for i in range(side) for j in range(side)]
    pairs = [(a, b) for a in cells for b in [(a[0] + 1, a[1]), (a[0], a[1] + 1)] if max(b) < side]
    return tc.Model.from_factors(
        tc.Table(rng.random((states, states)), [f"x{i}_{j}" for i, j in pair]) for pair in pairs
    )


@pytest.mark.parametrize("name", ["sum-product", "min-sum", "boolean", "real"])
def test_all_strategies_give_the_same_answer(name):
    rng = random.Random(name)
    for expression, tables, value in exact.valid_cases(rng, exact.FIELDS[name], 6):
        model = exact.model_of(expression, tables, name, sparse=rng.random() < 0.5)
        for asked in (rng.sample(value.scheme, 1), None):
            where = {rng.choice(value.scheme): rng.choice([1, {0, 1}])}
            strategies = [*QUICK, "graphical", "backtracking"]
            result = tc.compare_plans(model, asked, where, strategies=strategies, measure=True)
            assert [(trial.status, trial.agrees) for trial in result] == [("ok", True)] * 10


def test_a_different_answer_is_noticed():
    def answer(values, exponent=0):
        return {(0,): (Dense((0,), np.array(values)), exponent)}

    assert measurement.agree(answer([1.0, 2.0], 3), answer([8.0, 16.0]), SUM_PRODUCT)
    assert not measurement.agree(answer([1.0, 2.0]), answer([1.0, 2.00001]), SUM_PRODUCT)
    assert not measurement.agree(answer([1.0, 1e-30]), answer([1.0, 0.0]), SUM_PRODUCT)


def test_the_default_strategies_and_the_frame():
    result = tc.compare_plans(grid(2), "x0_0", "x1_1", time_budget=5)
    frame = result.to_frame().set_index("strategy")
    assert {*QUICK, "random-greedy"} <= set(frame.index)
    assert list(frame.columns[:5]) == [
        "status", "planning_seconds", "operations", "largest", "peak_bytes"
    ]  # fmt: skip
    assert set(frame["status"]) == {"ok"}
    assert str(result).splitlines()[0] == "The marginal on x0_0, with evidence on x1_1"
    assert str(pickle.loads(pickle.dumps(result))) == str(result)
    with pytest.raises(tc.TensorcompError, match="Unknown strategy 'gredy'"):
        result["gredy"]


def test_cotengra():
    pytest.importorskip("cotengra")
    result = tc.compare_plans(
        grid(2), "x0_0", strategies=["auto", "cotengra"], measure=True, time_budget=30
    )
    assert result["cotengra"].agrees


def test_figures_are_those_of_the_plan_and_a_user_s_own_orders_count():
    shapes = {"AB": (2, 30), "BC": (30, 40), "CD": (40, 50)}
    model = tc.Model.from_factors(tc.Table(np.ones(s), list(v)) for v, s in shapes.items())
    strategies = {
        "<left>": [(0, 1), (0, 1)],
        "right": ["C", "B"],
        "theirs": opt_einsum.DynamicProgramming(),
    }
    result = tc.compare_plans(model, ["A", "D"], strategies=strategies, measure=True)
    left, right = 2 * 30 * 40 + 2 * 40 * 50, 30 * 40 * 50 + 2 * 30 * 50
    assert [trial.additions for trial in result] == [left, right, left]
    assert [trial.largest for trial in result] == [100, 1500, 100]
    for trial in result:
        plan = model.plan(["A", "D"], optimize=trial.optimize)
        assert (plan.operations, plan.peak_bytes) == (trial.operations, trial.peak_bytes)
        assert plan.steps == trial.plan.steps
    assert "&lt;left&gt;" in result._repr_html_()


def test_skipping_zeros_and_reducing_save_work():
    model = tc.Table(np.eye(300), ["A", "B"])
    for pair in ("BC", "CD", "DE"):
        model >>= tc.Table(np.eye(300), list(pair))
    result = tc.compare_plans(model, ["A", "C"], strategies=QUICK)
    assert result["sparse"].operations * 100 < result["dense"].operations
    assert result["unreduced"].operations > result["auto"].operations


def test_a_hopeless_strategy_is_not_run_and_a_slow_search_is_stopped():
    model = grid(8)
    strategies = {"min-fill": "min-fill", "optimal": "optimal", "all": "materialised"}
    result = tc.compare_plans(model, "x0_0", strategies=strategies, measure=True, time_budget=1e-3)
    assert [trial.status for trial in result] == ["ok", "timed out", "too large"]
    assert result["all"].operations > 2**64 and result["all"].seconds is None
    assert "too large" in str(result)
    for thread in threading.enumerate():
        if thread.name == "path search":
            thread.join(10)
            assert not thread.is_alive()


def test_a_strategy_that_fits_but_is_far_slower_is_not_measured():
    result = tc.compare_plans(
        grid(5), "x0_0", strategies=["auto", "materialised"], measure=True, time_budget=1e-3
    )
    assert [trial.status for trial in result] == ["ok", "not run"]


def test_a_memory_limit_shows_as_slices():
    result = tc.compare_plans(
        grid(4, 6), "x0_0", strategies=["auto", "min-fill"], measure=True, memory_limit=8000
    )
    assert all(t.slices > 1 and t.peak_bytes <= 8000 and t.agrees for t in result)


def test_numbers_beyond_floating_point():
    tables = [tc.Table([[1e-200, 1e200], [1, 1]], list(pair)) for pair in ("AB", "BC", "CD")]
    result = tc.compare_plans(
        tables[0] >> tables[1] >> tables[2], "A", {"D": 0}, strategies=QUICK, measure=True
    )
    assert all(trial.agrees for trial in result)


def test_bad_arguments():
    with pytest.raises(tc.TensorcompError, match="Unknown strategy 'gredy'"):
        tc.compare_plans(grid(2), [], strategies=["gredy"])
    with pytest.raises(tc.TensorcompError, match="seconds"):
        tc.compare_plans(grid(2), [], time_budget=0)
