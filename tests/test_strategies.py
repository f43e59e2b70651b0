import pickle
import random

import numpy as np
import opt_einsum
import pytest

import tensorcomp as tc
from tests import exact
from tests.exact import model_of

STRATEGIES = ["materialised", "alpha-beta", "graphical", "backtracking", "unreduced"]


def restricted(value, where, field):
    def allowed(states):
        return all(states[value.scheme.index(v)] in np.ravel(where[v]) for v in where)

    cells = {x: weight if allowed(x) else field.zero for x, weight in value.cells.items()}
    return exact.Distribution(value.scheme, cells)


def assert_is(table, value, field):
    expected = exact.array(exact.marginal(value, table.variables, field))
    np.testing.assert_allclose(table.to_numpy(), expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("name", exact.FIELDS)
@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
def test_every_strategy_gives_the_value_s_marginals(name, sparse):
    rng, field = random.Random(f"{name}{sparse}"), exact.FIELDS[name]
    for expression, tables, value in exact.valid_cases(rng, field, 12, most=7):
        model = model_of(expression, tables, name, sparse)
        observed = rng.sample(value.scheme, rng.randint(0, min(2, len(value.scheme))))
        where = {variable: rng.choice([0, 1, [1], [0, 1]]) for variable in observed}
        value = restricted(value, where, field)
        asked = rng.sample(value.scheme, rng.randint(0, len(value.scheme)))
        for strategy in STRATEGIES + ["boolean"] * (name == "boolean"):
            found = [
                model.marginal(asked, where, optimize=strategy),
                model.plan(asked, observed, optimize=strategy)(where),
                *model.marginals(where=where, optimize=strategy),
            ]
            assert found[0].variables == tuple(asked)
            for table in found:
                assert_is(table, value, field)


@pytest.fixture
def figure_1():
    expression = (("ABC", ("BD", "BE")), ("ADF", "FG"))
    tables = exact.random_tables(random.Random(0), expression, exact.FIELDS["sum-product"])
    return model_of(expression, tables)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_strategy_s_plan_prints_pickles_and_exports(figure_1, strategy):
    plan, where = figure_1.plan(["G", "C"], "E", optimize=strategy), {"E": 1}
    expected = figure_1.marginal(["G", "C"], where).to_numpy()
    assert strategy in str(plan.profile(where))
    np.testing.assert_allclose(pickle.loads(pickle.dumps(plan))(where).to_numpy(), expected)
    exported = opt_einsum.contract(plan.equation, *plan.operands(where), optimize=plan.path)
    np.testing.assert_allclose(exported, expected)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_repeats_posteriors_and_batches(figure_1, strategy):
    import pandas as pd

    for state in (0, 1, 0):
        expected = figure_1.posteriors({"G": state})
        for name, found in figure_1.posteriors({"G": state}, optimize=strategy).items():
            np.testing.assert_allclose(found.to_numpy(), expected[name].to_numpy())
    frame = pd.DataFrame({"G": [0, 1]})
    found = figure_1.posterior_batch("B", frame, optimize=strategy)
    np.testing.assert_allclose(found, figure_1.posterior_batch("B", frame))


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_underflow_falls_back_to_logarithms(strategy):
    f, g = tc.Table([1e-200, 1e200], "A"), tc.Table([[1e-200, 1e200], [1, 0]], ["A", "B"])
    model = f >> g >> tc.Table([[1, 3], [1e-300, 1e300]], ["B", "C"])
    found = model.posterior("C", {"A": 0, "B": 0}, optimize=strategy)
    np.testing.assert_allclose(found.to_numpy(), [0.25, 0.75])


@pytest.mark.parametrize("strategy", ["materialised", "alpha-beta", "graphical", "backtracking"])
def test_a_set_beyond_the_node_covering_the_frame(strategy):
    expression, field = (("AB", "AC"), "BC"), exact.FIELDS["sum-product"]
    tables = exact.random_tables(random.Random(1), expression, field)
    last = model_of(expression, tables).marginals(optimize=strategy)[2]
    assert last.variables == ("B", "C")
    assert_is(last, exact.value(expression, tables, field), field)


def test_the_boolean_strategy_joins_supports_and_needs_a_boolean_model(figure_1):
    f, g = (tc.Table(np.eye(2), list(scheme), semifield="boolean") for scheme in ("AB", "BC"))
    steps = (f >> g).plan("C", optimize="boolean").steps
    assert steps[0].einsum == "f(A, B), g(B, C) → t1(A, B, C)"
    with pytest.raises(tc.TensorcompError, match="Boolean models"):
        figure_1.plan("A", optimize="boolean")


@pytest.mark.parametrize("count", [60, 3000])
def test_materialising_a_long_chain_is_refused(count):
    tables = [tc.Table(np.ones((2, 2)), [f"x{i}", f"x{i + 1}"]) for i in range(count)]
    model = tc.Model(" > ".join(f"{{x{i}, x{i + 1}}}" for i in range(count)), tables)
    with pytest.raises(tc.TooLargeError):
        model.marginals(optimize="alpha-beta")
    assert model.marginal("x3", optimize="materialised").to_numpy().tolist() == [2, 2]
