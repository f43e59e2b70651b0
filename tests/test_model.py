"""Models as users meet them: labels, evidence, errors, interventions and immutability."""

import math
import subprocess
import sys

import narwhals as nw
import numpy as np
import pandas as pd
import pytest
import sparse

import tensorcomp as tc
from tests.joint import assert_close

STATES = {"rain": ["yes", "no"], "grass": ["wet", "damp", "dry"], "shoes": ["muddy", "clean"]}


@pytest.fixture
def garden():
    rain = tc.Table([0.2, 0.8], "rain", states=STATES)
    grass = tc.Table([[0.9, 0.1, 0], [0, 0.25, 0.75]], ["rain", "grass"], states=STATES)
    shoes = tc.Table([[1, 0], [0.5, 0.5], [0, 1]], ["grass", "shoes"], states=STATES)
    return rain >> grass >> shoes


def test_evidence_restricts_the_finished_formula():
    model = tc.Table([0.6, 0.4], "A") >> tc.Table([[1, 1], [1, 0]], ["A", "B"])
    assert_close(model.marginal("A", {"B": 0}), [0.3, 0.4])
    assert model.most_probable()[0].assignment == {"A": 1, "B": 0}
    assert model.most_probable(variables="A")[0].assignment == {"A": 0}


def test_kinds_of_evidence(garden):
    either = garden.posterior("rain", {"grass": {"wet", "damp"}})
    assert either["yes"] == pytest.approx(0.5)
    for same in (
        ["wet", "damp"],
        ("damp", "wet"),
        tc.Likelihood([3, 3, 0]),
        tc.Likelihood({"dry": 0, "wet": 1, "damp": 1}),
    ):
        assert_close(garden.posterior("rain", {"grass": same}), either.to_numpy())
    assert_close(
        garden.posterior(["grass", "rain"], {"rain": "no"}), [[0, 0], [0, 0.25], [0, 0.75]]
    )


def test_tables_align_by_label():
    f = tc.Table([1, 3], "A", states={"A": ["x", "y"]})
    g = tc.Table([[5, 5], [0, 2], [1, 1]], ["A", "B"], states={"A": ["z", "y", "x"]})
    model = f >> g
    assert model.states == {"A": ("x", "y", "z"), "B": (0, 1)}
    assert_close(model.marginal(["B", "A"]), [[0.5, 0, 0], [0.5, 3, 0]])
    with pytest.raises(tc.TensorcompError, match="2 states in one table and 3"):
        (tc.Table([1, 1], "A") >> tc.Table([1, 1, 1], "A")).marginal("A")


def test_an_undefined_composition_is_named_even_where_it_would_be_pruned():
    f, g = (
        tc.Table([1, 1], "B", states={"B": ["u", "v"]}),
        tc.Table([[1, 1], [0, 0]], ["B", "D"], states={"B": ["u", "v"]}),
    )
    with pytest.raises(
        tc.UndefinedCompositionError, match="B ▷ BD is undefined: at B='v'"
    ) as caught:
        tc.Model("A > (B > BD)", [tc.Table([1], "A"), f, g])
    assert (caught.value.subexpression, caught.value.states) == ("B ▷ BD", {"B": "v"})
    with pytest.raises(tc.UndefinedCompositionError):
        (f >> g).marginal("B")


def test_a_real_sum_that_cancels_up_to_rounding_is_zero():
    one = tc.Table([1.0], "A", semifield="real")
    with pytest.raises(tc.UndefinedCompositionError):
        tc.Model("A > AB", [one, tc.Table([[0.1, 0.2, -0.3]], ["A", "B"], semifield="real")])
    model = one >> tc.Table([[1, -1 + 2.0**-40]], ["A", "B"], semifield="real")
    assert model.marginal("B")[0] == 2.0**40


def test_a_chain_that_is_valid_only_where_it_can_reach():
    # State 2 has no successors, and follows only state 1, which follows only itself.
    step = [[1, 0, 0], [0, 1, 1], [0, 0, 0]]
    tables = [tc.Table(step, [f"x{k}", f"x{k + 1}"]) for k in range(300)]
    text = " > ".join(["{x0}", *(f"{{x{k}, x{k + 1}}}" for k in range(300))])
    assert_close(tc.Model(text, [tc.Table([1, 0, 0], "x0"), *tables]).marginal("x300"), [1, 0, 0])
    with pytest.raises(tc.UndefinedCompositionError, match="x1=2"):
        tc.Model(text, [tc.Table([1, 1, 0], "x0"), *tables])


def test_impossible_evidence_that_is_unrelated_to_the_question(garden):
    model = garden >> tc.Table([1, 1], "coin")
    with pytest.raises(tc.ImpossibleEvidenceError, match="rain='yes', grass='dry'"):
        model.posterior("coin", {"rain": "yes", "grass": "dry"})
    assert_close(model.marginal("coin", {"rain": "yes", "grass": "dry"}), [0, 0])
    with pytest.raises(tc.ImpossibleEvidenceError):
        model.sample(1, {"rain": "yes", "grass": "dry"})
    frame = pd.DataFrame({"rain": ["no", "yes", None], "grass": ["dry"] * 3})
    assert_close(model.log_probability(frame), [math.log(0.6), -math.inf, math.log(0.6)])


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_an_impossible_row_has_an_empty_completion(garden, library):
    frame = nw.from_dict(
        {"rain": ["yes", "no"], "grass": ["dry", None]}, backend=library
    ).to_native()
    completed = garden.most_probable_batch(frame, impossible="nan")
    assert type(completed) is type(frame)
    assert nw.from_native(completed).rows() == [(None, None, None), ("no", "dry", "clean")]


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        (lambda m: m.posterior("rian"), "Unknown variable 'rian'. The choices are 'rain'"),
        (lambda m: m.posterior("rain", {"gras": "wet"}), "'grass'"),
        (
            lambda m: m.posterior("rain", {"grass": "Wet"}),
            "Unknown state 'Wet' of 'grass'. The choices are 'wet'",
        ),
        (lambda m: m.posterior("rain", {"grass": 0}), "Unknown state 0"),
        (lambda m: m.posterior("rain", ["grass"]), "maps variables to states"),
        (lambda m: m.posterior(["rain", "rain"]), "twice"),
        (lambda m: m.posterior("rain", {"grass": tc.Likelihood([1, 1])}), "each of its 3 states"),
        (lambda m: m.posterior("rain", {"grass": tc.Likelihood([1, -1, 1])}), "holds -1"),
        (lambda m: m.posterior("rain", memory_limt=5), "'memory_limit'"),
        (lambda m: m.posterior("rain", memory_limit="1 GB"), "number of bytes"),
        (lambda m: m.posteriors()["Rain"], "'rain'"),
        (lambda m: m.most_probable(k=0), "from 1 up"),
        (lambda m: m.sample(-1), "from 0 up"),
        (lambda m: m.plan("rain")({"grass": "wet"}), "`observed`"),
        (lambda m: m >> tc.Table([1], "A", semifield="log"), "right is in log"),
        (lambda m: tc.Model("A > B", m.tables), "2 terms, but there are 3"),
        (lambda m: tc.Model("A > B > C", m.tables), "Term 1 is A"),
    ],
)
def test_errors_name_the_cause(garden, query, cause):
    with pytest.raises(tc.TensorcompError, match=cause):
        query(garden)


@pytest.mark.parametrize(
    ("semifield", "query"),
    [
        ("real", lambda m: m.posterior("A")),
        ("gf2", lambda m: m.most_probable()),
        ("min-sum", lambda m: m.sample(1)),
        ("boolean", lambda m: m.log_total()),
        ("max-product", lambda m: m.entropy()),
        ("max-sum", lambda m: m.log_probability({"A": 0})),
    ],
)
def test_a_query_without_meaning_is_refused_by_name(semifield, query):
    with pytest.raises(tc.TensorcompError, match=f"means nothing in {semifield}"):
        query(tc.Model("A", [tc.Table([1, 1], "A", semifield=semifield)]))


def test_an_intervention_cuts_a_variable_from_its_causes(garden):
    watered = garden.intervene({"grass": "dry"})
    assert watered.variables == garden.variables
    assert_close(watered.posterior("rain"), [0.2, 0.8])  # Though rain never leaves it dry.
    assert_close(watered.posterior("shoes"), [0, 1])
    assert_close(garden.intervene({"rain": "yes"}).marginal("grass"), [0.9, 0.1, 0])
    counts = tc.Table([[10, 30], [20, 40]], ["A", "B"]) >> tc.Table([[1, 1], [1, 3]], ["B", "C"])
    assert_close(counts.intervene({"A": 0}).marginal(["B", "C"]), [[12.5, 12.5], [18.75, 56.25]])
    with pytest.raises(tc.TensorcompError, match="plain product"):
        tc.Model.from_factors(counts.tables).intervene({"A": 0})


def test_changing_an_array_changes_no_answer():
    values = np.array([1.0, 3.0])
    model = tc.Model("A", [tc.Table(values, "A")])
    values[0] = 100
    model.marginal("A").to_numpy()[1] = 100
    assert_close(model.marginal("A"), [1, 3])


def test_every_query_on_sparse_tables_with_a_million_states():
    n = 10**6
    f = tc.Table(sparse.COO([[0, 5, 5], [7, 7, n - 1]], [1.0, 2.0, 5.0], (n, n)), ["A", "B"])
    g = tc.Table(sparse.COO([[7, 7, n - 1], [1, 2, 2]], [1.0, 3.0, 9.0], (n, n)), ["B", "C"])
    model = f >> g
    for _ in range(3):
        assert model.posterior(["A", "C"], {"B": 7})[5, 2] == pytest.approx(0.5)
        assert model.posteriors({"C": 2})["A"][0] == pytest.approx(0.75 / 7.25)
    assert [e.assignment for e in model.most_probable(k=2)] == [
        {"A": 5, "B": n - 1, "C": 2},
        {"A": 5, "B": 7, "C": 2},
    ]
    rows = model.sample(50, {"C": 1}, seed=0).astype(int)
    assert set(map(tuple, rows.to_numpy())) == {(0, 7, 1), (5, 7, 1)}
    assert_close(np.exp(model.log_probability(rows)), np.where(rows["A"] == 0, 0.25, 0.5) / 8)


def test_a_small_first_query_loads_only_numpy():
    program = """if True:
        import sys, tensorcomp as tc
        model = tc.Table([1, 2], "A") >> tc.Table([[1, 0], [1, 1]], ["A", "B"]) >> tc.Table([1], "C")
        model.posterior("A", {"B": 0}), model.posteriors(), model.most_probable(k=2)
        print(*{"numba", "scipy", "pandas", "sparse", "torch", "jax", "sklearn"} & set(sys.modules))
    """
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""
