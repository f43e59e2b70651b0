"""Answers whose intermediates leave the range of floating point."""

import functools
import math
import operator

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp

import tensorcomp as tc

pytestmark = pytest.mark.usefixtures("executor")


def sensors(count, error):
    """A fair coin C, read by many sensors that each err with a small probability."""
    reading = [[1 - error, error], [error, 1 - error]]
    tables = [tc.Table([0.5, 0.5], "C"), *(tc.Table(reading, ["C", f"s{k}"]) for k in range(count))]
    return functools.reduce(operator.rshift, tables)


@pytest.mark.parametrize(("count", "error"), [(9, 1e-200), (401, 1e-4)])
def test_findings_that_oppose_each_other(count, error):
    # Half of the findings make C = 1 less likely than any float, and then the rest outvote them.
    model = sensors(count + 1, error)
    evidence = {f"s{k}": int(k >= count // 2) for k in range(count)}
    expected = [error, 1 - error]
    log = math.log(0.5) + count // 2 * (math.log(error) + math.log1p(-error))
    for _ in range(3):
        np.testing.assert_allclose(model.posterior("C", evidence).to_numpy(), expected, 1e-9)
        np.testing.assert_allclose(model.posteriors(evidence)["C"].to_numpy(), expected, 1e-9)
        assert model.log_probability(evidence) == pytest.approx(log, 1e-12)
    first, second = model.most_probable(evidence, variables="C", k=2)
    assert (first.assignment, second.assignment) == ({"C": 1}, {"C": 0})
    assert second.log_probability == pytest.approx(log + math.log(error), 1e-12)
    assert model.most_probable(evidence)[0].assignment[f"s{count}"] == 1
    assert set(model.sample(5, evidence, seed=0)["C"]) == {1}
    frame = pd.DataFrame([evidence, {"s0": 0}] * 5)
    np.testing.assert_allclose(
        model.posterior_batch("C", frame), [expected, expected[::-1]] * 5, 1e-9
    )
    np.testing.assert_allclose(model.log_probability(frame), [log, math.log(0.5)] * 5, 1e-12)
    with pytest.raises(tc.TensorcompError, match="log_total"):
        model.marginal("C", evidence)


@pytest.mark.parametrize("scale", [1e20, 1e-20])
def test_partition_functions_beyond_any_float(scale):
    rng = np.random.default_rng(0)
    links = rng.random((30, 3, 3))
    model = tc.Model.from_factors(
        tc.Table(x * scale, [f"x{k}", f"x{k + 1}"]) for k, x in enumerate(links)
    )
    last = functools.reduce(np.matmul, links).sum(axis=0)
    for _ in range(3):
        assert model.log_total() == pytest.approx(
            math.log(last.sum()) + 30 * math.log(scale), 1e-12
        )
        np.testing.assert_allclose(model.posterior("x30").to_numpy(), last / last.sum())
        np.testing.assert_allclose(model.posteriors()["x30"].to_numpy(), last / last.sum())
    np.testing.assert_allclose(
        model.posterior("x30", memory_limit=100).to_numpy(), last / last.sum()
    )


def test_a_denominator_beyond_any_float():
    huge = tc.Model.from_factors(tc.Table([[1e200, 3e200]] * 2, ["A", name]) for name in "BCD")
    model = tc.Table([0.25, 0.75], "A") >> huge
    np.testing.assert_allclose(
        model.marginal(["A", "D"]).to_numpy(), np.outer([0.25, 0.75], [0.25, 0.75])
    )
    extreme = tc.Table([1, 1], "A") >> tc.Table([[1e308, 1e308], [5e-324, 0]], ["A", "B"])
    np.testing.assert_allclose(extreme.marginal("B").to_numpy(), [1.5, 0.5])


def test_thousands_of_findings_that_agree():
    model, evidence = sensors(1200, 0.2), {f"s{k}": 1 for k in range(1199)}
    frame = pd.DataFrame([evidence] * 2)
    np.testing.assert_allclose(model.posterior_batch("s1199", frame), [[0.2, 0.8]] * 2)
    np.testing.assert_allclose(model.log_probability(frame), math.log(0.5) + 1199 * math.log(0.8))
    assert set(model.sample(2, evidence)["C"]) == {1}


def test_real_products_that_leave_the_range_and_return():
    scales = [2.0**900, 2.0**900, 2.0**-900, 2.0**-900] * 2
    tables = [
        tc.Table([[x, 0], [0, -x]], [f"x{k}", f"x{k + 1}"], semifield="real")
        for k, x in enumerate(scales)
    ]
    model = tc.Model.from_factors(tables)
    for name in model.variables:
        assert model.marginal(name).to_numpy().tolist() == [1, 1]


def test_tiny_evidence_is_not_impossible_evidence():
    model = tc.Table([1e-200, 1], "A") >> tc.Table([[1e-200, 1], [0, 1]], ["A", "B"])
    for _ in range(3):
        assert model.posterior("A", {"B": 0}).to_numpy().tolist() == [1, 0]
        assert model.log_probability({"B": 0}) == pytest.approx(400 * math.log(0.1))
        assert model.log_probability({"A": 1, "B": 0}) == -math.inf


def test_a_product_semifield_keeps_its_small_entries():
    logs = np.array([[0.0, -400], [-400, 0], [0, -400], [-400, -1]])
    for semifield, total in [
        ("sum-product", logsumexp),
        ("max-product", np.max),
        ("min-product", np.min),
    ]:
        model = tc.Model.from_factors(tc.Table(np.exp(x), "A", semifield=semifield) for x in logs)
        expected = np.exp(logs.sum(axis=0) - total(logs.sum(axis=0)))
        np.testing.assert_allclose(model.posterior("A").to_numpy(), expected)
