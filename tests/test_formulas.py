import itertools
import pickle
import random
import re

import numpy as np
import pytest

import tensorcomp as tc
from tests import exact


def evaluated(formula, tables, field):
    """What a formula's contractions give, by brute force."""
    known = dict(zip("fghklpqrstuv", tables))
    for step in formula.contractions():
        inputs, output = step.equation.split("->")
        assert inputs.split(",") == [known[name].scheme for name, _ in step.operands]
        factors = [exact.inverse(known[n], field) if i else known[n] for n, i in step.operands]
        known[step.name] = exact.marginal(exact.product(factors, field), output, field)
    return known[step.name]


def read(text, tables, field):
    """What a formula's text says, by brute force."""
    known = dict(zip("fghklpqrstuv", tables))

    def product(tokens, closer=None):
        factors = []
        while (token := next(tokens, None)) != closer:
            factors += [] if token == "*" else [factor(token, tokens)]
        return exact.product(factors, field)

    def factor(token, tokens):
        if token == "/":
            return exact.inverse(factor(next(tokens), tokens), field)
        if token == "(":
            return product(tokens, ")")
        if token.startswith("sum_"):
            body = product(tokens, "}")
            return exact.marginal(body, [v for v in body.scheme if v not in token[4:]], field)
        name, scheme = re.split(r"[(\[]", token[:-1])
        assert token.endswith("]") or set(scheme) == set(known[name].scheme)
        return exact.marginal(known[name], scheme, field)

    def parsed(line):
        return product(iter(re.findall(r"sum_\w+\{|\w+[(\[]\w*[)\]]|\S", line)))

    body, *definitions = text.splitlines()
    for name, line in (re.search(r"(S\d+).* = (.*)", each).groups() for each in definitions):
        known[name] = parsed(line)
    return parsed(body)


def right_deep(count):
    return " > (".join(f"{{x{i}, x{i + 1}, x{i + 3}}}" for i in range(count)) + ")" * (count - 1)


@pytest.mark.parametrize("name", exact.FIELDS)
def test_reduction_is_exact_on_valid_interpretations(name):
    rng, field = random.Random(name), exact.FIELDS[name]
    for expression, tables, value in exact.valid_cases(rng, field, 120, most=7):
        for size in rng.sample(range(len(value.scheme) + 1), 2):
            asked = rng.sample(value.scheme, size)
            formula = tc.formula(exact.text(expression), asked)
            assert evaluated(formula, tables, field) == exact.marginal(value, asked, field)


def test_the_text_says_what_is_computed():
    rng, field, named = random.Random(1), exact.MODULAR, 0
    deep = ("AB", ("BC", ("CDA", ("DEB", ("EFC", ("FGD", "GAE"))))))
    tables = exact.random_tables(rng, deep, field)
    cases = [(deep, tables, exact.value(deep, tables, field))] * 5
    for expression, tables, value in cases + list(exact.valid_cases(rng, field, 200, 0.1, 9)):
        asked = rng.sample(value.scheme, rng.randint(0, len(value.scheme)))
        text = str(tc.formula(exact.text(expression), asked))
        found = read(text, tables, field)
        assert set(found.scheme) == set(asked)
        assert exact.marginal(found, asked, field) == exact.marginal(value, asked, field)
        named += "where" in text
    assert named > 5


def test_compound_denominators_cancel():
    assert str(tc.formula("(C > (B > BC)) > AC", "A")) == "sum_C{ f(C) k(AC) / k[C] }"


def test_a_denominator_stays_while_its_variable_is_used_elsewhere():
    assert str(tc.formula("A > AB > BC", "C")) == "sum_AB{ f(A) g(AB) h(BC) / (g[A] h[B]) }"


@pytest.mark.parametrize(
    ("semifield", "text", "operator"),
    [
        ("real", "sum_B{ f(AB) g(BC) / g[B] }", r"\sum"),
        ("max-product", "max_B{ f(AB) g(BC) / g[B] }", r"\max"),
        ("min-sum", "min_B{ f(AB) + g(BC) - g[B] }", r"\min"),
        ("log", "logsumexp_B{ f(AB) + g(BC) - g[B] }", r"\operatorname"),
        ("boolean", "or_B{ f(AB) g(BC) / g[B] }", r"\bigvee"),
    ],
)
def test_formulas_use_the_semifield_s_operations(semifield, text, operator):
    formula = tc.formula("AB > BC", ["A", "C"], semifield=semifield)
    assert str(formula) == text
    assert formula.latex().startswith(operator)


def test_latex():
    formula = tc.formula("AB > AC", ["A", "C"])
    assert formula.latex() == r"\frac{f^{\downarrow A} \, g(AC)}{g^{\downarrow A}}"
    assert formula._repr_latex_() == rf"$\displaystyle {formula.latex()}$"


def test_users_names_stay_text():
    formula = tc.formula(r'{"a$b", x1} > {x1, "<b>\\input{c}%"}', tables=["my_t", "t}^"])
    assert str(formula) == r'my_t("a$b", x1) "t}^"(x1, "<b>\\input{c}%") / "t}^"[x1]'
    latex = formula.latex()
    assert r"\mathrm{my\_t}(\mathrm{a\$b}, x_{1})" in latex
    assert r"\mathrm{{<}b{>}{\backslash}input\{c\}\%}" in latex
    assert r"\mathrm{t\}{\wedge}}" in latex


def test_tables_keep_distinct_names():
    chain = "AB > BC > CD > DE"
    assert tc.formula(chain, tables=["g", None, "t", "t"]).tables == ("g", "g_", "t.3", "t.4")
    assert tc.formula(chain, "C").tables == ("f", "g")
    steps = tc.formula(chain, tables=["S1", "m", "S2", "S3"]).contractions()
    assert not {step.name for step in steps} & {"S1", "m", "S2", "S3"}
    with pytest.raises(tc.TensorcompError, match="4 terms"):
        tc.formula(chain, tables=["f"])


def test_contractions_run_in_numpy():
    rng = np.random.default_rng(0)
    f, g = rng.random((2, 3)), rng.random((3, 4))
    known = {"f": f, "g": g}
    steps = tc.formula("{rain, wet} > {wet, slip}", ["slip", "rain"]).contractions()
    for step in steps:
        operands = [1 / known[name] if inverse else known[name] for name, inverse in step.operands]
        known[step.name] = np.einsum(step.equation, *operands)
    np.testing.assert_allclose(known["m"], (f @ (g / g.sum(1, keepdims=True))).T)
    assert str(steps[1]) == 'm(slip, rain) = einsum("ab,bc,b->ca", f, g, 1/S1)'


def test_shared_sums_are_written_once():
    small, large = (str(tc.formula(right_deep(count))) for count in (64, 128))
    assert len(large) < 5 * len(small)
    bodies = [line.split(" = ")[1] for line in large.splitlines()[1:]]
    assert len(set(bodies)) == len(bodies) > 100


def test_deep_formulas_pickle_and_print():
    formula = tc.formula(right_deep(350))
    text = str(formula)
    assert str(pickle.loads(pickle.dumps(formula))) == text
    assert len(repr(formula)) < 21_000
    assert formula._repr_latex_() is None


def test_a_formula_past_the_limit_is_refused():
    with pytest.raises(tc.TooLargeError, match="regroup"):
        str(tc.formula(right_deep(20_000)))


def test_a_formula_does_not_depend_on_earlier_ones():
    from tensorcomp.algebra.formula import Formula

    first = tc.formula(right_deep(7))
    for need in itertools.combinations(range(10), 2):
        warm = Formula(first._reducer, need, first.variables, [None] * 7, first._semifield)
        assert str(warm) == str(tc.formula(right_deep(7), warm.variables))
