"""The paper's worked examples: each formula or relation, and its numbers."""

import random

import numpy as np
import pytest

import tensorcomp as tc
from tests import exact

SUM_PRODUCT = exact.FIELDS["sum-product"]
FIGURE_1 = (("ABC", ("BD", "BE")), ("ADF", "FG"))


class Example:
    """A valid interpretation with zeros in it, and its value by the definition."""

    def __init__(self, expression, semifield="sum-product", zeros=0.3):
        rng, self.field = random.Random(0), exact.FIELDS[semifield]
        while True:
            self.tables = exact.random_tables(rng, expression, self.field, zeros)
            try:
                self.value = exact.value(expression, self.tables, self.field)
            except exact.Undefined:
                continue
            if self.value.support(self.field):
                break
        self.model = exact.model_of(expression, self.tables, semifield)

    def check(self, table):
        expected = exact.marginal(self.value, table.variables, self.field)
        np.testing.assert_allclose(table.to_numpy(), exact.array(expected), atol=1e-12)

    def relation(self, scheme, terms):
        """The projection of the join of the supports of the first terms."""
        joined = exact.product(self.tables[:terms], self.field)
        return {
            tuple(x[joined.scheme.index(v)] for v in scheme) for x in joined.support(self.field)
        }


def support(table):
    return set(map(tuple, np.argwhere(table.to_numpy()).tolist()))


def test_the_introduction():
    example = Example((("AB", "AC"), (("BC", "AB"), "CD")), "real")
    model = example.model
    assert str(model.formula()) == "f(AB) g(AC) l(CD) / (g[A] l[C])"
    assert str(model.formula(["A", "C"])) == "f[A] g(AC) / g[A]"
    example.check(model.marginal(list("ABCD")))
    example.check(model.marginal(["A", "C"]))
    assert tc.redundant_terms(model.expression) == (2, 3)
    assert tc.simplify(model.expression) == tc.parse("(AB ▷ AC) ▷ CD")
    f, g, _, _, last = model.tables
    assert tc.equivalent(model, f >> g >> last)
    example.check((f >> g >> last).marginal(list("ABCD")))


def test_example_2_1():
    r1, r2, r3 = (
        tc.Table(cells, list(scheme), semifield="boolean")
        for scheme, cells in [("AB", np.eye(2)), ("AC", [[1, 0]] * 2), ("BC", [[1, 0]] * 2)]
    )
    for joined in (r1 >> r2, r1 >> r3, r1 >> r2 >> r3):
        assert support(joined.marginal(list("ABC"))) == {(0, 0, 0), (1, 1, 0)}
    four = {(0, 0, 0), (0, 1, 0), (1, 0, 0), (1, 1, 0)}
    assert support((r2 >> r3).marginal(list("ABC"))) == four


def test_example_4_1():
    example = Example(FIGURE_1)
    model, tree = example.model, example.model.expression.tree
    assert tc.check(model.expression, model.tables)
    labels = {4: "ABC", 8: "BD", 9: "BE", 5: "BDE", 2: "ABCDE", 6: "ADF", 7: "FG", 3: "ADFG"}
    for number, label in (labels | {1: "ABCDEFG"}).items():
        node = tree[number]
        assert node.label == tuple(label)
        value = tc.Model(node.expression, [model.tables[p] for p in node.positions])
        joined = exact.product([example.tables[p] for p in node.positions], SUM_PRODUCT)
        assert support(value.marginal(node.label)) == joined.support(SUM_PRODUCT)


def test_example_5_1():
    example, asked = Example(FIGURE_1, "real"), ["A", "C", "D"]
    model = example.model
    assert model.expression.tree.covering(asked).number == 2
    example.check(model.marginal(asked, optimize="materialised"))
    (trial,) = tc.compare_plans(model, asked, strategies=["materialised"], measure=True)
    assert trial.additions == len(example.relation("ABCDE", 3)) < 48


@pytest.mark.parametrize("zeros", [0, 0.3])
def test_example_5_2(zeros):
    example = Example(FIGURE_1, zeros=zeros)
    strategies = ["alpha-beta", "graphical"]
    for strategy in strategies:
        for table in example.model.marginals(optimize=strategy):
            example.check(table)
    plain, graphical = tc.compare_plans(example.model, strategies=strategies, measure=True)
    r1, r2 = len(example.relation("ABCDEFG", 5)), len(example.relation("ABCDE", 3))
    m3, m5 = len(example.relation("ADFG", 5)), len(example.relation("BDE", 3))
    assert plain.additions == 2 * (r1 + r2)
    assert graphical.additions == r1 + r2 + 2 * (m3 + m5)
    assert (graphical.additions < plain.additions) == (2 * (m3 + m5) < r1 + r2)


def test_example_6_1():
    example, asked = Example(FIGURE_1), ["A", "C", "D"]
    model = example.model
    assert str(tc.formula("BD ▷ BE", tables="gh")) == "g(BD) h(BE) / h[B]"
    assert str(model.formula(list("ABCDE"))) == "f(ABC) g(BD) h(BE) / (g[B] h[B])"
    assert str(model.formula(asked)) == "sum_B{ f(ABC) g(BD) / g[B] }"
    example.check(model.marginal(asked))
    assert support(model.marginal(asked)) == example.relation(asked, 3)


def test_example_7_1():
    example = Example(FIGURE_1)
    model, shared = example.model, "sum_B{ f[AB] g(BD) / g[B] }"
    formulas = {
        "ABC": "f(ABC)",
        "BDE": "f[B] g(BD) h(BE) / (g[B] h[B])",
        "BD": "f[B] g(BD) / g[B]",
        "BE": "f[B] h(BE) / h[B]",
        "ABCDEFG": "f(ABC) g(BD) h(BE) k(ADF) l(FG) / (g[B] h[B] k[AD] l[F])",
        "ADFG": f"k(ADF) l(FG) / (k[AD] l[F]) * {shared}",
        "ADF": f"k(ADF) / k[AD] * {shared}",
        "FG": "l(FG) / l[F] * sum_ABD{ f[AB] g(BD) k(ADF) / (g[B] k[AD]) }",
    }
    for scheme, text in formulas.items():
        assert str(model.formula(list(scheme))) == text
        example.check(model.marginal(list(scheme)))
    for table in model.marginals() + model.marginals(optimize="backtracking"):
        example.check(table)
    # Backtracking nests the sum for FG around the one for ADF, so f is summed once for each side.
    steps = tc.compare_plans(model, strategies=["backtracking"])[0].plan.steps
    assert sum("f(A, B, C)" in step.einsum for step in steps) == 3


def test_section_8():
    example = Example(FIGURE_1, "boolean")
    found = example.model.marginals(optimize="boolean")
    for table in [*found, example.model.marginal(["A", "C", "D"], optimize="boolean")]:
        assert support(table) == example.relation(table.variables, 5)


@pytest.mark.parametrize("semifield", ["real", "sum-product"])
def test_example_9_1(semifield):
    theta = ("AB", "AC")
    expressions = [theta, (theta, "BC"), (theta, ("AB", "BC"))]
    for expression in expressions:
        example = Example(expression, semifield, zeros=0.1)
        assert str(example.model.formula()) == "f(AB) g(AC) / g[A]"
        f, g = example.model.tables[:2]
        example.check((f >> g).marginal(list("ABC")))
        for other in expressions:
            assert tc.equivalent(example.model, exact.text(other))
